"""The guards tell what a killed run wrote from what someone else did."""

from contextlib import suppress

import pytest

import bqsync
from bqsync.sandbox import Fault
from tests.support.changed_source import sample

ROW = [{"id": 1}]
WRITES = range(1, 13)


def killed(site, fault, **options):
    site.sandbox.inject(fault)
    with suppress(bqsync.BqsyncError):
        bqsync.sync(site.spec(**options))
    site.sandbox.clear_faults()


def test_rows_that_two_killed_runs_left_without_a_result_are_the_pairs_own(near, clock):
    near.table("{src}.t", "id:INT64", ROW)
    for _ in range(2):
        killed(near, Fault("kill_after", "jobs.insert", "*.t", job_kind="copy"))
        near.sandbox.finish_jobs()
        near.assert_same_rows()
        clock.sleep(3600)
        near.load("{src}.t", ROW)

    near.assert_synced(max_delete=0)


def test_a_killed_run_does_not_make_older_tables_the_pairs_own(near, clock):
    near.table("{dst}.t", "id:INT64", [{"id": 7}])
    for name in ("t", "new"):
        near.table(f"{{src}}.{name}", "id:INT64", ROW)
    clock.sleep(3600)
    killed(near, Fault("kill", mutating=True, nth=3), max_delete=0)

    assert not near.try_sync(max_delete=0).ok
    assert near.sql("SELECT id FROM `{dst}.t`") == [{"id": 7}]


@pytest.mark.parametrize("nth", sample(WRITES, 2))
def test_a_killed_failback_is_finished_by_the_next(near, clock, nth):
    near.table("{src}.t", "id:INT64", ROW)
    near.sql("CREATE VIEW `{src}.v` AS SELECT 1 AS n")
    near.sync()
    near.load("{dst}.t", ROW)
    near.sql("CREATE OR REPLACE VIEW `{dst}.v` AS SELECT 2 AS n")
    clock.sleep(3600)
    pairs = [f"{near.dst}={near.src}"]
    killed(near, Fault("kill_after", mutating=True, nth=nth), pairs=pairs)
    near.load("{dst}.t", ROW)

    assert bqsync.sync(near.spec(pairs=pairs)).ok
    assert near.sql("SELECT COUNT(*) AS rows_, MAX(n) AS n FROM `{src}.t`, `{src}.v`") == [
        {"rows_": 3, "n": 2}
    ]


@pytest.mark.parametrize("nth", sample(WRITES[:4], 2))
def test_a_killed_detach_is_finished_by_the_next(near, sandbox, nth):
    near.table("{src}.t", "id:INT64", ROW)
    near.sync()
    sandbox.inject(Fault("kill_after", mutating=True, nth=nth))
    with suppress(bqsync.BqsyncError):
        bqsync.detach(near.spec())
    sandbox.clear_faults()

    assert bqsync.detach(near.spec()).ok
    assert near.get("{dst}.t").labels == {}
    assert list(near.bq.get_dataset(near.dst).labels) == ["bqsync-detached"]
