"""The self-test names the assumption that breaks, and leaves nothing behind."""

import json
from threading import Event

import pytest

import bqsync
from bqsync.diagnosis.assumptions import ASSUMPTIONS
from bqsync.report.self_test import self_test_document
from bqsync.sandbox import Fault
from bqsync.sandbox.gateway import Gateway
from tests.support.broken_assumptions import BREAKS
from tests.support.changed_source import sample
from tests.support.estate import transfers
from tests.support.identities import Account

KEY = "projects/k/locations/us/keyRings/r/cryptoKeys/a"
TAG = "projects/t/locations/us/taxonomies/1/policyTags/2"
CONNECTIONS = {"lab-p.us.lake": "lab-p.eu.lake"}
BYSTANDER = "json-member-order"
BY_CONNECTION = ("connection-reads-back", "iceberg-by-query")
ACROSS = {"dst_location": "EU", "src_bucket": "us-stage", "dst_bucket": "eu-stage"}


@pytest.fixture
def run(sandbox):
    def run(*ids, stop=None, on_start=lambda _: None, **options):
        spec = bqsync.SelfTestSpec(
            project="lab-p", endpoint=sandbox.url, assumptions=ids, **options
        )
        return bqsync.self_test(spec, stop=stop, on_start=on_start)

    return run


def datasets(near):
    return [dataset.dataset_id for dataset in near.bq.list_datasets("lab-p")]


def schedules(near):
    path = "projects/lab-p/locations/us/transferConfigs"
    return transfers(near, "GET", path).get("transferConfigs", [])


def results(test):
    return {trial.id: trial.result for trial in test.trials}


def test_each_check_has_a_way_to_break_it():
    assert list(BREAKS) == [id for id, each in ASSUMPTIONS.items() if each.check]


@pytest.mark.parametrize("broken", sample(BREAKS, 5))
def test_a_broken_assumption_is_named(far, run, monkeypatch, broken):
    real = Gateway._answer_call
    monkeypatch.setattr(Gateway, "_answer_call", lambda *call: BREAKS[broken](real, *call))
    other = "stale-etag" if broken == BYSTANDER else BYSTANDER

    test = run(broken, other, test_key=KEY, test_tag=TAG, connections=CONNECTIONS, **ACROSS)

    assert results(test) == {broken: "failed", other: "held"}
    assert (test.ok, test.count("failed")) == (False, 1)
    assert datasets(far) == far.files() == schedules(far) == []
    document = json.dumps(self_test_document(test))
    assert not [name for name in ("lab-p", "bqsync_self_test", "stage", "@") if name in document]


def test_a_check_that_needs_an_option_is_not_tried_and_creates_nothing(sandbox, run):
    test = run("rename-keeps-key", "types-by-avro", "load-by-name", "drive-scope", *BY_CONNECTION)

    assert [trial.reason for trial in test.trials] == [
        "it needs --src-bucket",
        "it needs --dst-location, --src-bucket and --dst-bucket",
        "it needs --test-key",
        *["it needs --connection, with one in the source's location"] * 2,
        "it needs a file in Drive",
    ]
    assert test.ok
    assert [call.method for call in sandbox.writes].count("datasets.insert") == 1


def test_a_connection_that_cannot_be_used_is_named(sandbox, run):
    sandbox.inject(Fault("error", "routines.insert", reason="accessDenied"))

    with pytest.raises(bqsync.BqsyncError, match="--connection cannot be used in US"):
        run(*BY_CONNECTION, connections={"lab-p.eu.lake": "lab-p.us.lake"})


@pytest.mark.parametrize("stopped_at", ["", "transferConfigs.create"])
def test_its_scheduled_query_is_never_enabled_and_is_deleted(near, sandbox, run, stopped_at):
    stop = Event()
    theirs = {"displayName": "theirs", "dataSourceId": "scheduled_query", "params": {"query": "1"}}
    transfers(near, "POST", "projects/lab-p/locations/us/transferConfigs", theirs)
    sandbox.reset_usage()
    sandbox.after_call.append(lambda call: call.method == stopped_at and stop.set())

    run("schedule-reads-back", stop=stop)

    sent = [call.body for call in sandbox.calls if "displayName" in (call.body or {})]
    assert sent and all(body["disabled"] for body in sent)
    assert [config["displayName"] for config in schedules(near)] == ["theirs"]
    assert datasets(near) == []


@pytest.mark.parametrize("denied", ["get", "update"])
def test_without_the_transfer_api_that_check_is_not_tried(near, sandbox, run, denied):
    sandbox.deny(f"bigquery.transfers.{denied}")

    test = run("schedule-reads-back")

    assert test.ok and "the Data Transfer API" in test.trials[0].reason
    assert datasets(near) == []


def test_a_scheduled_query_that_stays_is_named_and_a_later_run_deletes_it(
    near, sandbox, clock, run
):
    sandbox.inject(Fault("error", "transferConfigs.delete", reason="accessDenied"))
    test = run("schedule-reads-back")
    (left,) = schedules(near)
    assert not test.ok and f"the scheduled query {left['displayName']} was not" in test.left[0]
    sandbox.clear_faults()
    clock.sleep(25 * 3600)

    run(BYSTANDER)

    assert schedules(near) == datasets(near) == []


def test_the_role_bigquery_user_is_enough(near, sandbox):
    account = Account(sandbox, "new").grant("bigquery.user", "lab-p")
    ids = ("small-sync", "partition-delete-policies")
    spec = bqsync.SelfTestSpec(project="lab-p", endpoint=sandbox.url, assumptions=ids)

    test = bqsync.self_test(spec, account.credentials)

    assert results(test) == dict.fromkeys(ids, "held")
    assert datasets(near) == []


def test_an_unusable_option_is_not_blamed_on_bigquery(near, run):
    with pytest.raises(bqsync.BqsyncError) as raised:
        run(test_key=KEY.replace("/us/", "/europe/"), src_bucket="absent")

    assert [text.split()[0] for text in raised.value.problems] == ["--test-key", "--src-bucket"]
    assert datasets(near) == []


@pytest.mark.parametrize("id", ["partition-delete-policies", "small-sync"])
def test_a_denial_does_not_count_against_an_assumption(sandbox, run, id):
    sandbox.deny("bigquery.rowAccessPolicies.create")
    sandbox.deny("bigquery.tables.updateData", "lab-p.*_destination")

    test = run(id)

    (trial,) = test.trials
    assert (trial.result, trial.prevented, test.ok) == ("not tried", True, False)
    assert "Denied" in trial.detail


@pytest.mark.parametrize(
    ("reason", "message"),
    [
        ("billingNotEnabled", "Billing has not been enabled for this project"),
        ("policyViolation", "VPC Service Controls: Request is prohibited"),
        ("jobInternalError", "An internal error occurred"),
    ],
)
def test_nor_does_a_sync_that_fails_as_any_would(sandbox, run, reason, message):
    sandbox.inject(Fault("error", "jobs.insert", job_kind="copy", reason=reason, message=message))

    (trial,) = run("small-sync").trials

    assert (trial.result, trial.prevented) == ("not tried", True)


def test_it_says_what_it_will_create_before_any_call(sandbox, run):
    calls = []

    run(BYSTANDER, on_start=lambda _: calls.append(len(sandbox.calls)))

    assert calls == [0]


@pytest.mark.parametrize("writes", sample(range(1, 23), 2))
def test_a_stopped_self_test_removes_what_it_made(far, sandbox, run, writes):
    stop = Event()
    sandbox.reset_usage()
    sandbox.after_call.append(lambda _: len(sandbox.writes) >= writes and stop.set())

    test = run("types-by-json", "small-sync", stop=stop, **ACROSS)

    assert (test.interrupted, test.ok, test.count("failed")) == (True, False, 0)
    assert datasets(far) == far.files() == []


def test_what_is_not_removed_is_named_and_expires_and_the_next_run_removes_the_rest(
    near, sandbox, clock, run
):
    sandbox.create_dataset("lab-p.bqsync_self_test_notes")
    sandbox.inject(Fault("error", "datasets.delete", reason="accessDenied"))
    test = run("small-sync", "clone-options", "deep-clone")
    left = datasets(near)
    assert not test.ok and len(test.left) == len(left) - 1
    assert all("run `bq rm -r -f -d lab-p:bqsync_self_test_" in text for text in test.left)
    sandbox.clear_faults()

    run(BYSTANDER)
    assert datasets(near) == left
    clock.sleep(25 * 3600)
    assert [name for dataset in left for name in near.names(f"lab-p.{dataset}")] == []
    run(BYSTANDER)

    assert datasets(near) == ["bqsync_self_test_notes"]


def test_the_cap_on_billed_bytes_holds(sandbox, run):
    test = run("small-sync", "tables-listing", max_bytes_billed=60 * 2**20)

    assert [trial.prevented for trial in test.trials] == [False, True]
    assert sandbox.usage.bytes_billed <= 60 * 2**20
