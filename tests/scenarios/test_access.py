"""Dataset access is applied last, renamed, and never wider than was asked for."""

import pytest

from bqsync import State
from bqsync.gcp.catalog import Catalog
from bqsync.report.sync.steps import describe
from bqsync.sandbox import Fault
from tests.support.site import LEDGER, outcome
from tests.support.tables import patch_dataset

OWNER = {"role": "OWNER", "userByEmail": "boss@example.com"}
ANN = {"role": "READER", "userByEmail": "ann@example.com"}
BOB = {"role": "WRITER", "groupByEmail": "bobs@example.com"}
UNTIL = {"title": "until", "expression": "request.time < timestamp('2099-01-01T00:00:00Z')"}
TEMP = {"role": "READER", "userByEmail": "temp@example.com", "condition": UNTIL}
PUBLIC = [
    {"role": "READER", "specialGroup": "allAuthenticatedUsers"},
    {"role": "READER", "iamMember": "allUsers"},
]
READERS = {"role": "READER", "specialGroup": "projectReaders"}
WRITERS = {"role": "WRITER", "specialGroup": "projectWriters"}


def set_access(site, dataset, *entries):
    patch_dataset(site, dataset, access=list(entries))


def assert_access(site, *entries):
    held = site.sandbox.access_in_force(site.dst)
    assert (len(held), [entry for entry in entries if entry not in held]) == (len(entries), [])


def reference(dataset, **name):
    return dict(zip(("projectId", "datasetId"), dataset.split("."), strict=True)) | name


def authorized(dataset):
    return [
        {"view": reference(dataset, tableId="v")},
        {"routine": reference(dataset, routineId="f")},
        {"dataset": {"dataset": reference(dataset), "targetTypes": ["VIEWS"]}},
    ]


def define(site, dataset, number=1):
    site.sql(f"CREATE OR REPLACE VIEW `{dataset}.v` AS SELECT {number} AS n")
    site.sql(f"CREATE OR REPLACE FUNCTION `{dataset}.f`() AS ({number})")


@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        ("merge", [OWNER, BOB, WRITERS, ANN, TEMP]),
        ("mirror", [OWNER, WRITERS, ANN, TEMP]),
        ("none", [OWNER, BOB, WRITERS]),
    ],
)
def test_each_mode_does_what_it_says(near, sandbox, mode, expected):
    set_access(near, "{src}", OWNER, ANN, TEMP, READERS)
    set_access(near, "{dst}", OWNER, BOB, WRITERS)

    near.assert_synced(access=mode)

    assert_access(near, *expected)


def test_mirror_keeps_the_last_owner(near, sandbox):
    set_access(near, "{src}", {"role": "OWNER", "specialGroup": "projectOwners"}, ANN)
    set_access(near, "{dst}", OWNER, BOB)

    near.assert_synced(access="mirror")

    assert_access(near, OWNER, ANN)


def test_project_groups_are_copied_within_a_project(near, sandbox):
    near.dst = near.dataset(near.source_project, "copy", "US")
    set_access(near, "{src}", OWNER, READERS)
    set_access(near, "{dst}", OWNER)

    near.assert_synced(pairs=[f"{near.src}={near.dst}"])

    assert_access(near, OWNER, READERS)


def test_a_new_dataset_can_mirror_too(near, sandbox):
    set_access(near, "{src}", OWNER, ANN)
    near.bq.delete_dataset(near.dst)

    near.assert_synced(access="mirror", dst_location="US")

    held = sandbox.dataset(near.dst)["access"]
    assert held == [OWNER | {"userByEmail": "sandbox@example.com"}, OWNER, ANN]


def test_public_grants_are_reported_and_copied_only_if_allowed(near, sandbox):
    set_access(near, "{src}", OWNER, *PUBLIC)
    set_access(near, "{dst}", OWNER)

    warnings = outcome(near.sync(), "sales_eu").warnings
    assert ["--allow-public-access" in warning for warning in warnings] == [True, True]
    assert_access(near, OWNER)

    near.assert_synced(allow_public_access=True)
    assert_access(near, OWNER, *PUBLIC)


def test_the_plan_lists_each_grant_and_they_come_last(near, sandbox):
    near.table("{src}.t", "id:INT64", [{"id": 1}])
    set_access(near, "{src}", OWNER, ANN, BOB)
    set_access(near, "{dst}", OWNER)

    result = near.sync()

    (step,) = (step for step in result.plan.steps if step.id.endswith(": access"))
    ann, bob = describe(step.action).details
    assert "ann@example.com" in ann
    assert "bobs@example.com" in bob
    writes = [c for c in sandbox.writes if c.method != "datasets.patch" or "access" in c.body]
    writes = [call for call in writes if LEDGER not in f"{call.resource} {call.body}"]
    assert "access" in writes[-1].body


def test_a_grant_made_during_the_run_is_not_overwritten(near, sandbox, monkeypatch):
    set_access(near, "{src}", OWNER, ANN)
    set_access(near, "{dst}", OWNER)
    write, races = Catalog.set_access, [BOB]

    def lose_the_race(*arguments):
        if races:
            set_access(near, "{dst}", OWNER, races.pop())
        return write(*arguments)

    monkeypatch.setattr(Catalog, "set_access", lose_the_race)

    near.assert_synced()

    assert_access(near, OWNER, ANN, BOB)


@pytest.fixture
def shared(far, sandbox):
    """A second pair holds a view and a function, both authorized on the main pair."""
    far.reports = far.dataset("old-p", "reports", "US"), far.dataset("new-p", "reports_eu", "EU")
    define(far, far.reports[0])
    set_access(far, "{src}", OWNER, *authorized(far.reports[0]))
    set_access(far, "{dst}", OWNER)
    return far


def test_authorizations_are_renamed_and_renewed_after_a_change(shared):
    source, destination = shared.reports
    shared.options["pairs"].append(f"{source}={destination}")
    shared.assert_synced()
    assert_access(shared, OWNER, *authorized(destination))
    define(shared, source, 2)
    set_access(shared, "{src}", OWNER, *authorized(source))

    shared.assert_synced()

    assert_access(shared, OWNER, *authorized(destination))


@pytest.mark.parametrize("effect", ["kill", "kill_after", "error"])
def test_a_run_that_dies_while_renewing_is_finished_by_the_next(shared, sandbox, effect):
    source, destination = shared.reports
    shared.options["pairs"].append(f"{source}={destination}")
    shared.sync()
    define(shared, source, 2)
    set_access(shared, "{src}", OWNER, *authorized(source))
    # The first patch takes the lease.
    sandbox.inject(Fault(effect, "datasets.patch", shared.dst, nth=2, reason="invalid"))
    shared.try_sync()
    assert any("access" in call.body for call in sandbox.calls if call.method == "datasets.patch")
    sandbox.clear_faults()

    shared.assert_synced()

    assert_access(shared, OWNER, *authorized(destination))


def test_the_entry_of_a_dropped_view_does_not_block_other_grants(shared):
    source, destination = shared.reports
    shared.options["pairs"].append(f"{source}={destination}")
    shared.sync()
    shared.bq.delete_table(f"{source}.v")
    shared.sync()
    set_access(shared, "{src}", OWNER, ANN, *authorized(source)[1:])

    shared.assert_synced()

    assert_access(shared, OWNER, ANN, *authorized(destination)[1:])


def test_an_authorization_outside_the_pairs_needs_a_ref(shared):
    source, destination = shared.reports
    refs = [f"{source}={destination}"]

    assert all("--ref" in warning for warning in outcome(shared.sync(), "sales_eu").warnings)
    assert_access(shared, OWNER)

    missing = outcome(shared.try_sync(refs=refs), "sales_eu")
    assert missing.state is State.FAILED
    assert f"{destination}.v" in missing.reason

    define(shared, destination)
    shared.assert_synced(refs=refs)
    assert_access(shared, OWNER, *authorized(destination))
