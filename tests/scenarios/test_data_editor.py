"""A caller that is Data Viewer at the source and Data Editor at the destination."""

from contextlib import suppress
from itertools import product
from threading import Lock

import pytest

from bqsync import State, Verdict
from bqsync.errors import PreflightError
from bqsync.gcp.endpoint import Endpoint
from tests.support.changed_source import sample
from tests.support.changes import BY_DAY, seed_days
from tests.support.identities import Account
from tests.support.moving_source import MovingSource
from tests.support.site import LEDGER, outcome
from tests.support.tables import DAYS, daily_rows, patch_dataset, recreate

READER = {"role": "READER", "userByEmail": "analyst@example.com"}


def as_editor(site):
    editor = Account(site.sandbox, "editor").grant("bigquery.jobUser", "new-p")
    editor.grant("bigquery.dataViewer", site.src).grant("bigquery.dataEditor", site.dst)
    editor.grant("storage.admin", *(f"gs://{bucket}" for bucket in site.buckets))
    site.credentials = editor.credentials
    return editor


def protect(site, table, *members):
    grantees = ", ".join(f"'{member}'" for member in (site.sandbox.caller, *members))
    site.sql(
        f"CREATE ROW ACCESS POLICY mine ON `{table}` GRANT TO ({grantees}) FILTER USING (TRUE)"
    )


def policies(site, table):
    path = "/projects/{}/datasets/{}/tables/{}".format(*site.name(table).split("."))
    listed = site.bq._connection.api_request("GET", f"{path}/rowAccessPolicies")
    return [p["rowAccessPolicyReference"]["policyId"] for p in listed.get("rowAccessPolicies", ())]


def test_a_nightly_replica_runs_three_nights(site):
    seed_days(site)
    site.table("{src}.steady", DAYS, daily_rows())
    site.table("{src}.reshaped", DAYS, daily_rows())
    site.sql("CREATE VIEW `{src}.v` AS SELECT id FROM `{src}.t`")
    site.sql("CREATE FUNCTION `{src}.f`() AS (1)")
    as_editor(site)

    first = site.assert_synced()
    assert sum("Data Editor is enough" in warning for warning in first.warnings) == 1

    site.sql("UPDATE `{src}.t` SET total = 2, updated_at = 2 WHERE day = '2024-01-02'")
    site.sql("DELETE FROM `{src}.t` WHERE day = '2024-01-01'")
    site.load("{src}.t", [{"id": 90, "day": "2024-01-09"}])
    site.sql("CREATE OR REPLACE VIEW `{src}.v` AS SELECT id, day FROM `{src}.t`")
    site.sql("CREATE OR REPLACE FUNCTION `{src}.f`() AS (2)")
    second = site.assert_synced()
    states = [outcome(second, name).state for name in ("t", "steady", "v", "f")]
    assert states == [State.COPIED, State.UNCHANGED, State.UPDATED, State.UPDATED]

    recreate(site, "{src}.reshaped", "id:STRING", [{"id": "a"}])
    site.sql("ALTER TABLE `{src}.t` ADD COLUMN note STRING")
    site.bq.delete_table(site.name("{src}.steady"))
    assert outcome(site.assert_synced(), "reshaped").state is State.REPLACED
    assert site.verify().verdict is Verdict.EQUAL


@pytest.mark.parametrize("layout", [BY_DAY, {"description": "whole"}], ids=["days", "whole"])
def test_a_policy_that_cannot_be_listed_survives_and_fails_new_rows(site, layout):
    seed_days(site, **layout)
    editor = as_editor(site)
    site.sync()
    protect(site, "{dst}.t", editor.member)
    site.sql("UPDATE `{src}.t` SET updated_at = 2 WHERE TRUE")
    site.sql("DELETE FROM `{src}.t` WHERE day = '2024-01-01'")

    rows = site.rows("{dst}.t")

    assert outcome(site.try_sync(), "t").state is State.FAILED
    assert (policies(site, "{dst}.t"), site.rows("{dst}.t")) == (["mine"], rows)


def test_a_table_with_a_policy_that_cannot_be_listed_is_not_rebuilt(near):
    near.table("{src}.t", DAYS, daily_rows())
    as_editor(near)
    near.sync()
    protect(near, "{dst}.t")
    assert outcome(near.sync(), "t").state is State.UNCHANGED
    recreate(near, "{src}.t", "id:STRING", [{"id": "a"}])

    assert "could not be read" in outcome(near.try_sync(), "t").reason
    assert (policies(near, "{dst}.t"), near.names("{dst}")) == (["mine"], ["t"])
    assert near.rows("{dst}.t").total() == 4


def test_with_no_bucket_only_a_table_without_a_policy_is_copied_over(far):
    for name in ("open", "closed"):
        far.table(f"{{src}}.{name}", DAYS, daily_rows())
    editor, no_buckets = as_editor(far), {"src_bucket": None, "dst_bucket": None}
    far.sync(**no_buckets)
    protect(far, "{dst}.closed", editor.member)
    for name in ("open", "closed"):
        far.load(f"{{src}}.{name}", daily_rows())

    result = far.try_sync(**no_buckets)

    far.assert_same_rows("open")
    assert outcome(result, "closed").state is State.FAILED
    assert policies(far, "{dst}.closed") == ["mine"]


@pytest.mark.parametrize("may_list", [True, False])
def test_protected_rows_never_arrive_without_their_policy(site, may_list):
    site.table("{src}.t", DAYS, daily_rows())
    editor = as_editor(site)
    if may_list:
        editor.grant("bigquery.dataOwner", site.src)
    protect(site, "{src}.t", editor.member)

    for _ in range(2):
        assert outcome(site.try_sync(), "t").state.is_fault
        assert all(not site.rows(f"{{dst}}.{name}") for name in site.names("{dst}"))


def test_access_entries_are_skipped_and_named_but_a_revocation_fails(near):
    near.table("{src}.t", DAYS, daily_rows())
    entries = near.bq.get_dataset(near.src).to_api_repr()["access"]
    patch_dataset(near, "{src}", access=[*entries, READER])
    as_editor(near)

    skipped = outcome(near.sync(), "sales_eu")

    assert (skipped.state, skipped.code) == (State.SKIPPED, "access-denied")
    assert "READER for analyst@example.com" in skipped.reason
    assert READER not in near.bq.get_dataset(near.dst).to_api_repr()["access"]
    near.assert_same_rows()
    patch_dataset(near, "{dst}", access=[*entries, READER | {"userByEmail": "old@example.com"}])
    assert outcome(near.try_sync(access="mirror"), "sales_eu").state is State.FAILED


def before_request(monkeypatch, nth, work):
    """Stop the next run before its nth request, and go on once `work` has returned."""
    send, lock, sessions = Endpoint.request, Lock(), []

    def request(endpoint, *arguments, **options):
        if not sessions or endpoint.session is sessions[0]:
            with lock:
                sessions.append(endpoint.session)
                if len(sessions) == nth:
                    work()
        return send(endpoint, *arguments, **options)

    monkeypatch.setattr(Endpoint, "request", request)


OVERLAPS = product(["partitions", "first copy", "rebuild"], range(8, 52, 2))


@pytest.mark.parametrize(("work", "nth"), sorted({("rebuild", 24), *sample(OVERLAPS, 1)}))
def test_runs_that_overlap_lose_nothing_and_hold_nothing(near, monkeypatch, work, nth):
    # The first run is stopped, so it cannot renew a lease. The other gives up waiting for one.
    monkeypatch.setattr("bqsync.session.leases.LEASE_SECONDS", 10**6)
    monkeypatch.setattr("bqsync.session.leases._LONGEST_WAIT_MINUTES", 0)
    table = MovingSource(near, work)
    as_editor(near)
    states = [table.partitions(table.copy), table.partitions(table.source)]

    def other_run():
        table.append()
        states.append(table.partitions(table.source))
        with suppress(PreflightError):
            near.try_sync()

    before_request(monkeypatch, nth, other_run)
    near.try_sync()

    held = table.partitions(table.copy)
    for day in {*held, *states[1]}:
        assert held.get(day) in [(state or {}).get(day) for state in states]
    near.sync()
    near.assert_same_rows("t")


def test_the_lease_is_on_the_ledger_while_rows_are_written(near, sandbox, clock):
    seed_days(near)
    as_editor(near)
    near.sync()
    near.sql("UPDATE `{src}.t` SET total = 2 WHERE TRUE")
    other = f"v1-1700000000r0000abcd-{int(clock.now()) + 45}"
    near.patch(f"{{dst}}.{LEDGER}", labels={"bqsync-lease": other})
    began, seen = clock.now(), []

    def note(call):
        if call.mutates and call.resource == f"{near.dst}.t":
            seen.append((clock.now(), sandbox.table(f"{near.dst}.{LEDGER}")["labels"]))

    sandbox.before_call.append(note)
    result = near.assert_synced()

    assert seen and not any("no lease" in warning for warning in result.warnings)
    for at, labels in seen:
        assert at >= began + 44 and result.run in labels["bqsync-lease"]
    assert "bqsync-lease" not in near.get(f"{{dst}}.{LEDGER}").labels
