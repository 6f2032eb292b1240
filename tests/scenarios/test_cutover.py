"""A cutover detaches only a copy that it has proved, of a source that is at rest."""

import json
import shlex
from contextlib import suppress
from datetime import date, timedelta
from itertools import product

import pytest

import bqsync
from bqsync import BqsyncError, UsageError, Verdict
from bqsync.migration.writes import writes_since
from bqsync.sandbox import Fault
from tests.support.changed_source import sample
from tests.support.estate import ALL_TYPES, schedules, seed_estate

SCHEMA = "id:INT64,day:DATE,note:STRING"
BY_DAY = {"timePartitioning": {"type": "DAY", "field": "day"}}
SHAPES = {"whole": {}, "by day": BY_DAY, "by ingestion": {"timePartitioning": {"type": "DAY"}}}
MOST_WRITES = 20


def rows(*days):
    first = date(2024, 1, 1)
    return [{"id": n, "day": str(first + timedelta(n)), "note": "x" * 1000} for n in days]


def cut_over(site, rehearse=False, **options):
    return bqsync.cutover(site.spec(**options), rehearse=rehearse)


def is_detached(site):
    return "bqsync-detached" in site.bq.get_dataset(site.dst).labels


def stream(site, *days):
    assert site.bq.insert_rows_json(site.name("{src}.t"), rows(*days)) == []


def ids(site):
    return sorted(row["id"] for row in site.sql("SELECT id FROM `{dst}.t`"))


@pytest.mark.parametrize(("crosses", "shape"), sample(product([False, True], SHAPES), 1))
def test_buffered_rows_arrive_once(make_site, sandbox, crosses, shape):
    site = make_site(crosses)
    site.table("{src}.t", SCHEMA, rows(1, 2), **SHAPES[shape])
    site.sync()
    stream(site, 2, 3)

    assert cut_over(site, rehearse=True).obstacles == ()
    assert (ids(site), is_detached(site)) == ([1, 2, 2, 3], False)
    assert site.verify().verdict is Verdict.EQUAL

    sandbox.flush_streaming_buffer()
    stream(site, 4)
    sandbox.reset_usage()
    assert cut_over(site).obstacles == ()
    assert not [call for call in sandbox.writes if call.resource.startswith(f"{site.src}.")]
    assert (ids(site), is_detached(site)) == ([1, 2, 2, 3, 4], True)


WRITES = {
    "update": lambda site: site.sandbox.query("UPDATE `old-p.sales.t` SET id = 9 WHERE id = 1"),
    "stream": lambda site: stream(site, 5),
    "create": lambda site: site.sandbox.create_table("old-p.sales.t2", SCHEMA),
}


@pytest.mark.parametrize(("write", "buffered"), sample(product(WRITES, [False, True]), 1))
def test_a_write_after_the_proof_stops_it(near, monkeypatch, write, buffered):
    near.table("{src}.t", SCHEMA, rows(1, 2), **BY_DAY)
    if buffered:
        stream(near, 3)

    def write_and_check(*arguments):
        WRITES[write](near)
        return writes_since(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr("bqsync.migration.stages.writes_since", write_and_check)
        result = cut_over(near)

    (obstacle,) = result.obstacles
    assert (result.failed, is_detached(near)) == ("check", False)
    assert obstacle.name.name == ("t2" if write == "create" else "t")
    assert cut_over(near).ok
    assert near.verify().verdict is Verdict.EQUAL


@pytest.mark.parametrize("streams", sample([False, True], 1))
def test_after_a_rehearsal_only_what_changed_is_scanned(far, sandbox, streams):
    sandbox.create_table(f"{far.src}.t", SCHEMA, rows(*range(100)), **BY_DAY)
    far.sql("CREATE TABLE `{src}.small` AS SELECT 1 AS id")
    rehearsal = cut_over(far, rehearse=True, src_bucket=None, dst_bucket=None)
    if streams:
        stream(far, 4)
    else:
        far.sql("UPDATE `{src}.t` SET id = 0 WHERE day = '2024-01-05'")

    result = cut_over(far)

    assert result.ok
    size = far.get("{src}.t").num_bytes
    # Only a query finds buffered rows, so a table that has some is also counted twice.
    assert 0 < result.cost.bytes_scanned <= (0.1 if streams else 0.05) * size
    partitions = [p for each in result.proof.objects for p in each.partitions]
    assert [p.id for p in partitions if p.checked > rehearsal.ended] == ["20240105"]
    assert len(partitions) == 101
    assert far.verify().cost.bytes_scanned >= size


def test_a_rehearsal_vouches_for_no_later_edit_of_a_detached_copy(near):
    near.table("{src}.t", SCHEMA, rows(1, 2), **BY_DAY)
    assert cut_over(near).ok
    near.sql("UPDATE `{dst}.t` SET id = 9 WHERE id = 1")

    assert cut_over(near).failed == "verify"
    assert ids(near) == [2, 9]


def test_a_date_window_does_not_narrow_the_proof(near):
    near.table("{src}.t", SCHEMA, rows(1, 9), **BY_DAY)

    result = cut_over(near, latest_date="2024-01-10", days_before_latest_day=1)

    assert (result.failed, is_detached(near)) == ("verify", False)


@pytest.mark.parametrize("options", [{"copy_data": False}, {"as_of": "2024-01-01T00:00Z"}])
def test_options_that_leave_rows_behind_are_refused(options):
    with pytest.raises(UsageError, match="a cutover"):
        bqsync.cutover(bqsync.Spec(pairs=["a.b=c.d"], **options))


@pytest.mark.parametrize(
    ("effect", "nth"), sample(product(["kill", "kill_after"], range(1, MOST_WRITES + 1)), 1)
)
def test_a_kill_at_any_write_converges(near, sandbox, effect, nth):
    near.table("{src}.t", SCHEMA, rows(1, 2), **BY_DAY)
    near.sync()
    stream(near, 3)
    sandbox.reset_usage()
    sandbox.inject(Fault(effect, mutating=True, nth=nth))
    with suppress(BqsyncError):
        if cut_over(near).ok:
            assert len(sandbox.writes) <= MOST_WRITES
    sandbox.clear_faults()

    assert cut_over(near).obstacles == ()

    assert (ids(near), near.names("{dst}")) == ([1, 2, 3], ["t"])
    assert list(near.bq.get_dataset(near.dst).labels) == ["bqsync-detached"]


def test_an_estate_moves_once_its_writer_has_stopped(far, sandbox, clock):
    seed_estate(far)
    clock.sleep(60)
    orders, writer = f"{far.src}.orders", "etl@old-p.iam.gserviceaccount.com"

    def write(job):
        if f"`{far.src}`.INFORMATION_SCHEMA.PARTITIONS" in str(job["configuration"]):
            sandbox.append_rows(orders, [{"id": 0, "day": "2024-01-01"}])
            sql = f"INSERT `{orders}` (id) VALUES (0)"
            sandbox.seed_job(project="old-p", user=writer, query=sql, destination=orders)

    sandbox.after_job.append(write)
    failed = cut_over(far)
    sandbox.after_job.clear()

    assert [(str(o.name), o.writers) for o in failed.obstacles] == [(orders, (writer,))]
    assert not is_detached(far)

    clock.sleep(2 * 86_400)
    result = cut_over(far)

    assert (result.obstacles, is_detached(far)) == ((), True)
    assert any(writer in user for user in result.repoint)
    proof = far.verify()
    assert (proof.verdict, len(proof.objects), proof.out_of_scope) == (Verdict.EQUAL, 11, ())
    (schedule,) = result.schedules
    for command in (schedule.stop, schedule.start):
        *_, body, url = shlex.split(command)
        path = url.removeprefix("https://bigquerydatatransfer.googleapis.com")
        assert far.bq._http.patch(sandbox.url + path, json=json.loads(body)).ok
    states = [bool(schedules(far, side)[0].get("disabled")) for side in ("{src}", "{dst}")]
    assert states == [True, False]
    history = bqsync.HistorySpec(since="1d", endpoint=sandbox.url)
    gate = bqsync.impact(history, pairs=far.options["pairs"], exit_code=True, copy_types=ALL_TYPES)
    assert gate.can_retire, (gate.uncopied, gate.unseen, gate.usage.users)
