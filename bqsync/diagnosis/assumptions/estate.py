"""Assumptions about indexes, snapshots and a dataset's own settings."""

from bqsync.diagnosis.assumptions.registry import assumption, expect
from bqsync.diagnosis.assumptions.scratch import Scratch
from bqsync.sql.indexes import extras_query


@assumption("index-statement", if_wrong="The index is skipped, or made again on each run")
def index_statement(scratch: Scratch) -> None:
    """An index's `ddl` makes the same index again, and its view joins `PROPERTY_GRAPHS`."""
    scratch.table("t", "text STRING", "('a')")
    scratch.run("CREATE SEARCH INDEX IF NOT EXISTS `words` ON {t}(text)")
    scratch.sync(scratch.destination)
    made = scratch.rows(extras_query(scratch.destination, with_graphs=True))
    expect([row["index_name"] for row in made] == ["words"], "the index was not made")
    scratch.verify(scratch.destination)


@assumption("snapshot-of-staging", if_wrong="The snapshot fails, or is refused as edited")
def snapshot_of_staging(scratch: Scratch) -> None:
    """A snapshot shows its rows, and still names its base table once that is dropped."""
    scratch.table("t", "id INT64", "(1), (2)")
    scratch.run("CREATE SNAPSHOT TABLE {s} CLONE {t}")
    scratch.sync(scratch.destination, copy_types=["SNAPSHOT"])
    copy = scratch.read(scratch.destination.child("s")).resource
    expect(copy.get("numRows") == "2", "it does not show its rows")
    base = copy.get("snapshotDefinition", {}).get("baseTableReference")
    expect(base, "it does not name its base table")
