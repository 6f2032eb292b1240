"""One call serves many jobs or datasets, and where it fails, each is asked about by itself."""

import pytest

from bqsync.read import unchanged
from bqsync.sandbox import Fault
from bqsync.session.job_list import MANY_JOBS

TABLES = [f"t{number}" for number in range(2 * MANY_JOBS)]


def count(sandbox, method):
    return sum(call.method == method for call in sandbox.calls)


@pytest.fixture
def slow(near, sandbox):
    for name in TABLES:
        sandbox.create_table(f"{near.src}.{name}", "id:INT64", [{"id": 1}])
    sandbox.inject(Fault("slow_job", resource=f"{near.dst}.t[!3]", seconds=1))
    return near


def test_many_jobs_are_polled_by_listing_them(slow, sandbox):
    slow.sync()
    listed = count(sandbox, "jobs.list")
    assert listed and count(sandbox, "jobs.get") + listed < 3 * len(TABLES)
    slow.assert_same_rows(*TABLES)


def test_a_caller_who_may_not_list_jobs_is_refused_once(slow, sandbox):
    sandbox.inject(Fault("error", method="jobs.list", reason="accessDenied"))
    slow.sync()
    assert count(sandbox, "jobs.list") == 1
    slow.assert_same_rows(*TABLES)


def test_a_listed_job_that_failed_fails_its_table(slow, sandbox):
    sandbox.inject(Fault("job_error", resource=f"{slow.dst}.t3", reason="accessDenied"))
    result = slow.try_sync()
    assert [str(o.subject.name) for o in result.outcomes if o.state.is_fault] == [f"{slow.dst}.t3"]


@pytest.fixture
def pairs(near, sandbox, monkeypatch):
    """Two synced pairs whose tables have the same names."""
    monkeypatch.setattr(unchanged, "MANY_OBJECTS", 1)
    for name in ("a", "b"):
        sandbox.create_dataset(f"old-p.{name}")
        sandbox.create_dataset(f"new-p.{name}")
        sandbox.create_table(f"old-p.{name}.t", "id:INT64", [{"id": 1}])
    pairs = ["old-p.a=new-p.a", "old-p.b=new-p.b"]
    near.sync(pairs=pairs)
    return pairs


def fetched(sandbox):
    gets = (call.resource for call in sandbox.calls if call.method == "tables.get")
    return {name for name in gets if name.startswith("old-p.")}


def test_unchanged_datasets_share_their_queries(near, sandbox, pairs):
    near.sync(pairs=pairs)
    assert (count(sandbox, "jobs.query"), count(sandbox, "jobs.insert")) == (2, 1)
    assert not fetched(sandbox)


@pytest.mark.parametrize("refused", [False, True])
def test_a_change_is_found_in_its_own_dataset(near, sandbox, pairs, refused):
    def refuse(call):
        if refused and "dataset_number" in call.body.get("query", ""):
            sandbox.inject(Fault("error", method="jobs.query", reason="accessDenied", times=1))

    sandbox.query("UPDATE `old-p.b.t` SET id = 2 WHERE TRUE")
    sandbox.before_call.append(refuse)
    near.sync(pairs=pairs)
    assert (fetched(sandbox), sandbox.rows("new-p.b.t")) == ({"old-p.b.t"}, [{"id": 2}])


def test_a_row_policy_that_moved_no_time_is_found_among_datasets(near, sandbox, pairs, monkeypatch):
    with monkeypatch.context() as patched:
        patched.setattr("bqsync.sandbox.warehouse.table.StoredTable.touch", lambda *_: None)
        sandbox.query(
            "CREATE ROW ACCESS POLICY everyone ON `old-p.b.t` "
            "GRANT TO ('allAuthenticatedUsers') FILTER USING (TRUE)"
        )
    near.try_sync(pairs=pairs)
    assert fetched(sandbox) == {"old-p.b.t"}
    assert len(sandbox.row_policies("new-p.b.t")) == 1
