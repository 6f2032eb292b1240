"""Assumptions by which the records in `_bqsync_ledger` tell bqsync's writes from edits."""

from bqsync.diagnosis.assumptions.registry import assumption, expect
from bqsync.diagnosis.assumptions.scratch import Scratch
from bqsync.gcp.jobs import Job
from bqsync.model.actions import Piece
from bqsync.model.names import ObjectName
from bqsync.sql import metadata

_LIKE_AN_EDIT = "bqsync's own write looks like an edit, so the table is compared, or held"


@assumption("listed-rows", if_wrong="A run misses the latest records, and compares or holds tables")
def listed_rows(scratch: Scratch) -> None:
    """`tabledata.list` shows the rows of an `INSERT` as soon as its job is done."""
    table = scratch.table("t", "id INT64")
    for count in range(1, 4):
        scratch.run(f"INSERT INTO {{t}} VALUES ({count})")
        expect(len(scratch.catalog.table_rows(table) or ()) == count, "a new row was not listed")


@assumption("job-end-times", if_wrong=_LIKE_AN_EDIT)
def job_end_times(scratch: Scratch) -> None:
    """A partition that a copy, DML or rename job wrote is dated no later than the job's end."""
    source = scratch.days()
    copy, renamed = (scratch.source.child(name) for name in ("copied", "renamed"))
    _expect_dated_by(scratch, copy, scratch.copy(source, copy), "a copy")
    ends = (Piece(table, "20240101").decorated for table in (source, copy))
    job = scratch.copy(*ends, writeDisposition="WRITE_TRUNCATE")
    _expect_dated_by(scratch, copy, job, "a partition's copy")
    job = scratch.run(
        "MERGE {copied} USING {t} ON FALSE WHEN NOT MATCHED BY SOURCE THEN DELETE "
        "WHEN NOT MATCHED THEN INSERT ROW"
    )
    _expect_dated_by(scratch, copy, job, "a MERGE")
    job = scratch.run(metadata.rename_statement(staging=copy, table=renamed))
    _expect_dated_by(scratch, renamed, job, "a rename")


@assumption("load-end-times", if_wrong=_LIKE_AN_EDIT)
def load_end_times(scratch: Scratch) -> None:
    """A partition that a load job wrote is dated no later than the job's end."""
    scratch.needs(scratch.folder)
    source = scratch.table("t", "id INT64", "(1)")
    table = scratch.table("u", "id INT64", timePartitioning={"type": "DAY"})
    _expect_dated_by(scratch, table, scratch.load(source, table), "a load")


@assumption("script-clock", if_wrong=_LIKE_AN_EDIT)
def script_clock(scratch: Scratch) -> None:
    """In a script, `CURRENT_TIMESTAMP()` is not before the time of an earlier statement's write."""
    table = scratch.days()
    (row,) = scratch.rows(
        "INSERT INTO {t} VALUES (UNIX_MILLIS(CURRENT_TIMESTAMP()), DATE '2024-01-01'); "
        "SELECT UNIX_MILLIS(CURRENT_TIMESTAMP()) AS now_ms"
    )
    written_ms = scratch.partitions(table)["20240101"].modified_ms
    expect(written_ms <= row["now_ms"], "the partition was dated later")
    expect(scratch.read(table).modified_ms <= row["now_ms"], "the table was dated later")


@assumption("patch-times", if_wrong=_LIKE_AN_EDIT)
def patch_times(scratch: Scratch) -> None:
    """A patch of a table's description or schema keeps partition times."""
    for table in (scratch.days(), scratch.table("plain", "id INT64", "(1)")):
        before = {name: found.modified_ms for name, found in scratch.partitions(table).items()}
        described = [field | {"description": "new"} for field in scratch.read(table).fields]
        scratch.patch(table, description="new")
        scratch.patch(table, schema={"fields": [*described, {"name": "note", "type": "STRING"}]})
        after = {name: found.modified_ms for name, found in scratch.partitions(table).items()}
        expect(before, "no partition was listed")
        expect(after == before, "a patch moved a partition's time")


def _expect_dated_by(scratch: Scratch, table: ObjectName, job: Job, what: str) -> None:
    times = [partition.modified_ms for partition in scratch.partitions(table).values()]
    expect(times, f"no partition was listed after {what}")
    expect(max(times) <= job.ended_ms, f"{what} was dated after its job's end")
