"""Assumptions on which finding changes rests."""

from bqsync.diagnosis.assumptions.registry import assumption, expect
from bqsync.diagnosis.assumptions.scratch import Scratch
from bqsync.sql import metadata
from bqsync.sql.partitions import partition_filter

_MISSED = "A change is missed until a deep check, or copied again"
# A reply's date is in whole seconds, and comes from another server than a table's time.
_CLOCK_TOLERANCE_SECONDS = 5


@assumption("write-times", if_wrong=_MISSED)
def write_times(scratch: Scratch) -> None:
    """A write shows in `PARTITIONS` at once, dated after earlier writes and by its job's end."""
    table = scratch.days()
    newest = max(partition.modified_ms for partition in scratch.partitions(table).values())
    job = scratch.run("INSERT INTO {t} VALUES (4, DATE '2024-01-01')")
    written = scratch.partitions(table)["20240101"]
    expect(written.rows == 2, "the new row was not listed at once")
    expect(newest < written.modified_ms, "the write was not dated after the earlier ones")
    expect(written.modified_ms <= job.ended_ms, "the write was dated after its job's end")


@assumption("copy-times", if_wrong=_MISSED)
def copy_times(scratch: Scratch) -> None:
    """A copy into a partition makes it the newest."""
    source, copy = scratch.days("t"), scratch.days("u")
    ends = (table.parent.child(f"{table.name}$20240101") for table in (source, copy))
    scratch.copy(*ends, writeDisposition="WRITE_TRUNCATE")
    listed = scratch.partitions(copy)
    expect(listed["20240101"].modified_ms > listed["20240102"].modified_ms, "it kept an older time")


@assumption(
    "fine-grained-listing", if_wrong="Such a table fails, or its deletions are missed for days"
)
def fine_grained_listing(scratch: Scratch) -> None:
    """The query of `PARTITIONS` can also say which tables have fine-grained DML."""
    tables = [scratch.table(name, "id INT64", "(1)").name for name in "tu"]
    scratch.run("ALTER TABLE {t} SET OPTIONS (enable_fine_grained_mutations = TRUE)")
    rows = scratch.rows(metadata.partitions_query(scratch.source, tables, finds_fine_grained=True))
    found = {row["table_name"]: row["fine_grained"] for row in rows}
    expect(found == {"t": True, "u": False}, "the tables were not told apart")


@assumption("equal-sizes", if_wrong="A needless copy")
def equal_sizes(scratch: Scratch) -> None:
    """Equal rows have equal logical sizes, whatever was done to their table before."""
    kept = scratch.table("t", "id INT64, word STRING", "(1, 'one'), (2, NULL)")
    edited = scratch.table("u", "id INT64, word STRING", "(2, NULL), (3, 'three'), (1, 'one')")
    scratch.run("DELETE FROM {u} WHERE id = 3")
    one, other = (scratch.partitions(table)[""].size_bytes for table in (kept, edited))
    expect(one == other, "the sizes differ")


@assumption("label-patch-times", if_wrong="A new label looks like a change of rows, or an edit")
def label_patch_times(scratch: Scratch) -> None:
    """A label patch keeps partition times."""
    for table in (scratch.days(), scratch.table("plain", "id INT64", "(1)")):
        before = scratch.partitions(table)
        scratch.patch(table, labels={"checked": "yes"})
        expect(before, "no partition was listed")
        expect(scratch.partitions(table) == before, "the patch moved a partition's time")


@assumption(
    "tables-listing", if_wrong="Each table is read, or a change is missed until a deep check"
)
def tables_listing(scratch: Scratch) -> None:
    """`__TABLES__` exists, and its times follow row, schema and description changes."""
    table = scratch.days()
    changes = {
        "an update": "MERGE {t} AS t USING (SELECT 1 AS id) AS s ON t.id = s.id "
        "WHEN MATCHED THEN UPDATE SET id = 9",
        "a deletion": "DELETE FROM {t} WHERE id = 2",
        "a new column": "ALTER TABLE {t} ADD COLUMN note STRING",
        "a description": "ALTER TABLE {t} SET OPTIONS (description = 'new')",
    }
    for change, statement in changes.items():
        before = scratch.read(table).modified_ms
        scratch.run(statement)
        listed = scratch.rows(metadata.modified_times_query(table.parent))[0]["last_modified_time"]
        expect(before < listed, f"{change} did not move the time")
        expect(listed == scratch.read(table).modified_ms, "tables.get gave another time")


@assumption("tables-union", if_wrong="Each dataset is read by a query of its own")
def tables_union(scratch: Scratch) -> None:
    """One query can read the `__TABLES__` of several datasets, by `UNION ALL`."""
    scratch.clone(scratch.table("t", "id INT64"))
    rows = scratch.rows(metadata.all_modified_times_query([scratch.source, scratch.destination]))
    expect(sorted(row["dataset_number"] for row in rows) == [0, 1], "it listed other tables")


@assumption("view-times", if_wrong="A changed view is missed until a deep check")
def view_times(scratch: Scratch) -> None:
    """A view's time in `__TABLES__` follows a change to its query."""
    view = scratch.source.child("v")
    scratch.run("CREATE VIEW {v} AS SELECT 1 AS id")
    before = scratch.read(view).modified_ms
    scratch.patch(view, view={"query": "SELECT 2 AS id", "useLegacySql": False})
    (listed,) = scratch.rows(metadata.modified_times_query(view.parent))
    expect(before < listed["last_modified_time"], "the change did not move the time")


@assumption("creation-times", if_wrong="No table is skipped by its record, so each is read")
def creation_times(scratch: Scratch) -> None:
    """`__TABLES__` and `tables.list` give the same creation time."""
    table = scratch.table("t", "id INT64")
    (queried,) = scratch.rows(metadata.modified_times_query(table.parent))
    (listed,) = scratch.catalog.tables(table.parent)
    expect(queried["creation_time"] == int(listed["creationTime"]), "the times differ")


@assumption("streaming-timelines", if_wrong="`status` reads each table")
def streaming_timelines(scratch: Scratch) -> None:
    """One query can read `__TABLES__` and the streaming timelines."""
    table = scratch.read(scratch.table("t", "id INT64"))
    query = metadata.streamed_times_query(scratch.source, scratch.location, table.created_ms)
    found = [(row["table_id"], row["streamed"]) for row in scratch.rows(query)]
    expect(found == [("t", False)], "a table with no stream was not listed as such")


@assumption("partition-filter", if_wrong="The table fails")
def required_filter(scratch: Scratch) -> None:
    """`c IS NULL OR c >= lowest`, and `OR`ed ranges, satisfy a required partition filter."""
    table = scratch.days()
    scratch.patch(table, requirePartitionFilter=True)
    partitioning = scratch.read(table).partitioning
    for ids, rows in ((None, 3), (["20240101", "20240105", "__NULL__"], 2)):
        found = scratch.rows(
            f"SELECT id FROM {{t}} AS _row WHERE {partition_filter(partitioning, ids)}"
        )
        expect(len(found) == rows, "the filter kept other rows than it should")


@assumption("json-member-order", if_wrong="`verify` reports a false difference")
def json_member_order(scratch: Scratch) -> None:
    """`TO_JSON_STRING` ignores JSON member order."""
    (row,) = scratch.rows(
        """SELECT TO_JSON_STRING(JSON '{"a": 1, "b": 2}') AS one,
        TO_JSON_STRING(JSON '{"b": 2, "a": 1}') AS other"""
    )
    expect(row["one"] == row["other"], "the two texts differ")


@assumption("reply-dates", if_wrong="Expired partitions and backups are misjudged")
def reply_dates(scratch: Scratch) -> None:
    """The `Date` of a reply agrees with the clock that dates tables."""
    scratch.table("first", "id INT64")
    before = scratch.session.bigquery_time()
    created = scratch.read(scratch.table("t", "id INT64")).created_ms / 1000
    after = scratch.session.bigquery_time()
    tolerance = _CLOCK_TOLERANCE_SECONDS
    expect(before - tolerance <= created <= after + tolerance, "the two clocks disagree")
