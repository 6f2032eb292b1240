"""Tables that are too large for one load or one day's extracts, with the limits scaled down."""

import base64
import random
from collections import Counter
from contextlib import suppress
from datetime import datetime, timedelta

import pytest

import bqsync
from bqsync import State
from bqsync.errors import PreflightError
from bqsync.sandbox import Fault
from tests.support.changed_source import is_job, leftovers, sample
from tests.support.moving_source import MovingSource, at_call
from tests.support.site import outcome
from tests.support.tables import BY_DAY

DAY = 24 * 3600
SCHEMA = "id:INT64,day:DATE,noise:BYTES"
# A row takes about this much, both in its table and in a file, since noise does not compress.
ROW = 1018


def rows(days=6, a_day=1, seed=0):
    dice = random.Random(seed)
    return [
        {
            "id": n,
            "day": f"2024-01-{day:02}",
            "noise": base64.b64encode(dice.randbytes(1000)).decode(),
        }
        for day in range(1, days + 1)
        for n in range(a_day)
    ]


@pytest.fixture
def small(far, sandbox):
    """A load takes two rows, and not four."""
    sandbox.rows_per_file = 1
    sandbox.enable_quotas(load_bytes_per_job=4 * ROW)
    far.options["max_load_bytes"] = 2 * ROW
    return far


def create(site, content, **resource):
    site.sandbox.create_table(f"{site.src}.t", SCHEMA, content, **resource)


def few_jobs(monkeypatch):
    monkeypatch.setattr("bqsync.transfer.choose.JOBS_PER_TABLE", 3)


def by_day(site, dataset):
    found = {}
    for row in site.sandbox.rows(f"{dataset}.t") if site.sandbox.table(f"{dataset}.t") else ():
        found.setdefault(row["day"], Counter())[repr(row)] += 1
    return found


def test_one_load_of_such_a_table_would_fail(small):
    create(small, rows())

    assert "exceeds the limit" in outcome(small.try_sync(max_load_bytes=2**40), "t").reason


@pytest.mark.parametrize("one_bucket", [False, True])
def test_an_unpartitioned_table_is_loaded_in_shares_and_appears_whole(small, sandbox, one_bucket):
    create(small, rows())
    if one_bucket:
        del small.options["dst_bucket"]
    seen = set()
    sandbox.after_job.append(lambda _: seen.add(len(by_day(small, small.dst))))

    small.sync()

    assert (sandbox.usage.jobs["extract"], sandbox.usage.jobs["load"], seen) == (1, 3, {0, 6})
    small.assert_synced()


@pytest.mark.parametrize("many", [False, True])
def test_a_partitioned_table_arrives_in_batches_by_free_jobs(small, sandbox, monkeypatch, many):
    create(small, rows(), timePartitioning=BY_DAY)
    if many:
        few_jobs(monkeypatch)

    result = small.sync()

    assert outcome(result, "t").route.startswith("3 batches: extract and load as Avro")
    assert sandbox.usage.jobs["load"] == (3 if many else 6)
    assert "MERGE" not in outcome(result, "t").route
    small.assert_same_rows()
    small.assert_converged()


@pytest.mark.parametrize(
    ("work", "many"),
    sample(
        [(w, m) for w in ("new rows", "rebuild", "large days", "row policy") for m in (0, 1)], 3
    ),
)
def test_every_route_keeps_to_the_limit(small, sandbox, monkeypatch, work, many):
    create(small, rows(4), timePartitioning=BY_DAY)
    if many:
        few_jobs(monkeypatch)
    small.sync()
    content = rows(4, a_day=5) if work == "large days" else [*rows(seed=1), {"id": 0}]
    schema = SCHEMA.replace("INT64", "NUMERIC") if work == "rebuild" else SCHEMA
    sandbox.query(f"DROP TABLE `{small.src}.t`")
    sandbox.create_table(f"{small.src}.t", schema, content, timePartitioning=BY_DAY)
    if work == "row policy":
        grant = "GRANT TO ('allAuthenticatedUsers') FILTER USING (TRUE)"
        sandbox.query(f"CREATE ROW ACCESS POLICY everyone ON `{small.src}.t` {grant}")

    small.assert_synced()


@pytest.mark.parametrize("layout", [{}, {"timePartitioning": BY_DAY}])
def test_files_move_while_earlier_ones_load(small, sandbox, layout):
    create(small, rows(4), **layout)
    sandbox.inject(Fault("slow_job", job_kind="load", seconds=20))
    moved = []

    def count(job):
        if "load" in job["configuration"]:
            moved.append(sandbox.usage.calls["objects.rewrite"])

    sandbox.after_job.append(count)

    small.sync()

    assert moved[0] == 4


@pytest.mark.parametrize("many", [False, True])
def test_a_copy_takes_the_days_that_its_plan_says(small, sandbox, clock, monkeypatch, many):
    create(small, rows(), timePartitioning=BY_DAY)
    if many:
        few_jobs(monkeypatch)
    small.options["extract_bytes_per_day"] = 2 * ROW + 100
    sandbox.enable_quotas(extract_bytes_per_day=2 * ROW + 100)
    assert "takes about 3 days" in "".join(small.plan().warnings)

    for held in (2, 4):
        assert outcome(small.try_sync(), "t").code == "quota"
        assert (len(by_day(small, small.dst)), leftovers(small)) == (held, [])
        clock.sleep(DAY)
    result = small.sync()

    assert (sandbox.usage.jobs["extract"], result.warnings) == (2, ())
    small.assert_synced()


def test_tables_that_share_the_quota_do_not_waste_it(far, sandbox):
    for name in "ab":
        sandbox.create_table(f"{far.src}.{name}", SCHEMA, rows(3), timePartitioning=BY_DAY)
    sandbox.enable_quotas(extract_bytes_per_day=4 * ROW)

    far.try_sync(extract_bytes_per_day=4 * ROW)

    assert sum(sandbox.row_count(f"{far.dst}.{name}") for name in far.names("{dst}")) == 4


def test_rebuilds_that_share_the_quota_finish_one_by_one(far, sandbox):
    for name in "ab":
        sandbox.create_table(f"{far.src}.{name}", SCHEMA, rows(3), timePartitioning=BY_DAY)
        sandbox.create_table(f"{far.dst}.{name}", SCHEMA)
    sandbox.enable_quotas(extract_bytes_per_day=4 * ROW)

    far.try_sync(extract_bytes_per_day=4 * ROW)

    assert sorted(sandbox.row_count(f"{far.dst}.{name}") for name in "ab") == [0, 3]


def test_shares_that_could_change_too_many_partitions_give_way_to_batches(small, monkeypatch):
    create(small, rows(), timePartitioning=BY_DAY)
    small.sandbox.create_table(f"{small.dst}.t", SCHEMA)
    assert outcome(small.plan(), "t").route.endswith("for the whole table")

    monkeypatch.setattr("bqsync.transfer.choose._CHANGES_PER_DAY", 3 * 6 - 1)

    assert outcome(small.assert_synced(), "t").route.startswith("3 batches")


def test_what_one_days_extracts_cannot_hold_is_exported_by_a_query(small, sandbox):
    create(small, rows())
    small.options["extract_bytes_per_day"] = 3 * ROW
    sandbox.enable_quotas(extract_bytes_per_day=3 * ROW, load_bytes_per_job=4 * ROW)

    assert "more than a day's extract quota" in outcome(small.assert_synced(), "t").route


@pytest.mark.parametrize(
    ("partitioned", "nth"), sample([(p, n) for p in (0, 1) for n in range(1, 32)], 2)
)
def test_a_kill_leaves_old_rows_or_new(small, sandbox, clock, monkeypatch, partitioned, nth):
    layout = {"timePartitioning": BY_DAY} if partitioned else {}
    few_jobs(monkeypatch)
    create(small, rows(2), **layout)
    small.sync()
    old = by_day(small, small.dst)
    sandbox.query(f"DROP TABLE `{small.src}.t`")
    create(small, rows(seed=1), **layout)
    new = by_day(small, small.src)

    def is_due(call):
        return call.mutates and len(sandbox.writes) >= nth

    at_call(sandbox, is_due, lambda: sandbox.inject(Fault("kill_after")))

    with suppress(PreflightError):
        small.try_sync()

    sandbox.before_call.clear()
    sandbox.clear_faults()
    sandbox.finish_jobs()
    held = by_day(small, small.dst)
    if partitioned:
        assert all(held.get(day) in (old.get(day), new[day]) for day in new)
    else:
        assert held in (old, new)
    small.assert_synced()


@pytest.mark.parametrize("change", sample(["reload_one_day", "gain_tag", "gain_row_policy"], 1))
def test_the_source_is_checked_for_each_batch(far, sandbox, change):
    table = MovingSource(far, "first copy")
    # Four partitions make a batch, and the second batch ends with the eighth.
    far.options["max_load_bytes"] = 4 * 21

    def is_due(call):
        return is_job(call, "extract") and "$20240108" in str(call.body)

    at_call(sandbox, is_due, getattr(table, change))

    far.assert_synced()

    assert table.exposures == []


@pytest.mark.parametrize("layout", [{}, {"timePartitioning": BY_DAY}])
def test_loads_that_lack_rows_leave_none(small, sandbox, monkeypatch, layout):
    few_jobs(monkeypatch)
    create(small, rows(4), **layout)
    sandbox.after_job.append(lambda job: job["statistics"].get("load", {}).update(outputRows="1"))

    assert outcome(small.try_sync(), "t").state is State.FAILED

    assert (by_day(small, small.dst), leftovers(small)) == ({}, [])


def test_many_batches_of_files_are_all_removed_though_some_deletions_fail(far, sandbox):
    sandbox.rows_per_file = 1
    sandbox.create_table(f"{far.src}.t", "id:INT64", [{"id": n} for n in range(220)])
    fault = sandbox.inject(Fault("error", "objects.delete", times=5))

    far.sync()

    assert (sandbox.usage.calls["objects.rewrite"], fault.hits, leftovers(far)) == (220, 5, [])
    far.assert_synced()


def test_progress_shows_bytes_within_a_table(far, sandbox):
    sandbox.rows_per_file = 1
    create(far, rows())
    reports = []

    bqsync.sync(far.spec(), on_progress=reports.append)

    writing = [report for report in reports if report.phase == "writing"]
    assert [r.bytes_done for r in writing if not r.objects_done] == [ROW * n for n in range(1, 7)]
    assert writing[-1].bytes_done == writing[-1].bytes_total


RANDOM = {
    "INT64": lambda dice: dice.getrandbits(64) - 2**63,
    "DATETIME": lambda dice: str(datetime.max - timedelta(microseconds=dice.getrandbits(57))),
    "BOOL": lambda dice: dice.choice([True, False, None]),
    "STRING": lambda dice: "".join(chr(dice.randrange(1, 128)) for _ in range(300)),
    "BYTES": lambda dice: base64.b64encode(dice.randbytes(300)).decode(),
}


@pytest.mark.parametrize(
    ("kind", "columns", "count", "in_array"),
    [
        *((kind, 8, 100, False) for kind in RANDOM),
        ("BOOL", 500, 4, False),
        ("BOOL", 8, 1000, True),
        ("DATETIME", 8, 100, True),
    ],
)
def test_json_files_are_smaller_than_the_plan_says(far, sandbox, kind, columns, count, in_array):
    dice = random.Random(0)
    fields = [{"name": f"c{dice.randbytes(50).hex()}", "type": kind} for _ in range(columns)]
    content = [{field["name"]: RANDOM[kind](dice) for field in fields} for _ in range(count)]
    if in_array:
        fields = [{"name": "items", "type": "RECORD", "mode": "REPEATED", "fields": fields}]
        content = [{"items": content[start : start + 10]} for start in range(0, count, 10)]
    sandbox.create_table(f"{far.src}.t", [{"name": "seen", "type": "DATETIME"}, *fields], content)

    result = far.sync()

    assert "as JSON" in outcome(result, "t").route
    assert 0 < sandbox.usage.file_bytes_copied <= result.plan.estimate.bytes_moved
    far.assert_same_rows()
