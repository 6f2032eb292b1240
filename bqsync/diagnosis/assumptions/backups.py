"""Assumptions on which backups and restores rest."""

from bqsync.diagnosis.assumptions.registry import NotHeldError, assumption, expect
from bqsync.diagnosis.assumptions.scratch import Scratch
from bqsync.errors import Failure, ServiceError
from bqsync.model.actions import Piece

# One more than the documented limit.
_CLONE_DEPTH = 4


@assumption("clone-keeps-layout", if_wrong="The table is not backed up, and so not touched")
def clone_keeps_layout(scratch: Scratch) -> None:
    """A clone in another dataset keeps its table's columns, partitioning and rows."""
    table = scratch.read(scratch.days())
    clone = scratch.read(scratch.clone(table.name))
    expect(clone.fields == table.fields, "the columns differ")
    expect(clone.partitioning == table.partitioning, "the partitioning differs")
    expect(clone.rows == 3, "the clone lacks rows")


@assumption("clone-partitions", if_wrong="A restore fails, or compares more by billed queries")
def clone_partitions(scratch: Scratch) -> None:
    """`PARTITIONS` gives a clone its table's rows and sizes, and a partition can be put back."""
    table = scratch.days()
    clone = scratch.clone(table)
    kept, cloned = (
        {name: (p.rows, p.size_bytes) for name, p in scratch.partitions(each).items()}
        for each in (table, clone)
    )
    expect(kept == cloned, "the clone's partitions differ")
    scratch.run("INSERT INTO {t} VALUES (4, DATE '2024-01-01')")
    ends = (Piece(each, "20240101").decorated for each in (clone, table))
    scratch.copy(*ends, writeDisposition="WRITE_TRUNCATE")
    expect(scratch.read(table).rows == 3, "the partition was not put back")


@assumption("table-time-latest", if_wrong="A restore compares more partitions, by billed queries")
def table_time_latest(scratch: Scratch) -> None:
    """No partition's modified time is later than its table's."""
    table = scratch.days()
    scratch.run("INSERT INTO {t} VALUES (4, DATE '2024-01-02')")
    newest = max(partition.modified_ms for partition in scratch.partitions(table).values())
    expect(newest <= scratch.read(table).modified_ms, "a partition's time is later")


@assumption("table-without-columns", if_wrong="The run changes nothing, or a restore finds no run")
def table_without_columns(scratch: Scratch) -> None:
    """A table with no columns can be created, and lists its friendly name and labels."""
    resource = {"friendlyName": "a record", "labels": {"kind": "record"}}
    scratch.catalog.create_table(scratch.source.child("t"), resource)
    (listed,) = scratch.catalog.tables(scratch.source)
    for key, value in resource.items():
        expect(listed.get(key) == value, f"the listing lacks the {key}")


@assumption("deep-clone", if_wrong="The table fails, where a full copy would work")
def deep_clone(scratch: Scratch) -> None:
    """A clone that is too deep is refused, and not as denied."""
    table = scratch.clone(scratch.table("t", "id INT64", "(1)"))
    try:
        for _ in range(_CLONE_DEPTH - 1):
            table = scratch.clone(table)
    except ServiceError as error:
        if error.failure is Failure.TRANSIENT:
            raise
        if error.failure not in (Failure.PERMANENT, Failure.QUOTA):
            raise NotHeldError(f"it was refused as {error.failure.value}", str(error)) from error
