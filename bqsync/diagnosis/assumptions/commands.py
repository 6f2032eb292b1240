"""Assumptions on which `diff`, `scan` and `destroy` rest."""

from dataclasses import replace

from bqsync.diagnosis.assumptions.registry import assumption, expect, refusal
from bqsync.diagnosis.assumptions.scratch import Scratch
from bqsync.errors import Failure
from bqsync.model.names import ObjectName
from bqsync.sql.templates import render, string

_NOT_CHECKED = "Across locations, `diff` reports the table as not checked"

_SAMPLED = "AS _row TABLESAMPLE SYSTEM (99.500000 PERCENT)"


@assumption("diff-sessions", if_wrong=_NOT_CHECKED)
def diff_sessions(scratch: Scratch) -> None:
    """A session's temporary table serves later queries and dry runs."""
    _count_in_session(scratch, key=None)


@assumption("diff-session-key", if_wrong=f"{_NOT_CHECKED}, if its queries have a key")
def diff_session_key(scratch: Scratch) -> None:
    """A session's queries accept a job key, and its temporary table the option `kms_key_name`."""
    _count_in_session(scratch, scratch.key)


@assumption("dry-run-tables", if_wrong="`diff` hides the values of every view")
def dry_run_tables(scratch: Scratch) -> None:
    """The `referencedTables` of a dry run name the tables behind a view of a view."""
    table = scratch.table("t", "id INT64", "(1)")
    scratch.run("CREATE VIEW {v} AS SELECT id FROM {t}")
    scratch.run("CREATE VIEW {w} AS SELECT id FROM {v}")
    found = scratch.dry_run("SELECT * FROM {w}").statistics["query"].get("referencedTables", ())
    expect(table in map(ObjectName.of, found), "the table was not named")


@assumption("sample-snapshot", if_wrong="`scan` reads all of a large snapshot, and not a sample")
def sample_snapshot(scratch: Scratch) -> None:
    """`TABLESAMPLE` can read a snapshot."""
    scratch.table("t", "id INT64", "(1)")
    scratch.run("CREATE SNAPSHOT TABLE {s} CLONE {t}")
    scratch.run(f"SELECT _row.id FROM {{s}} {_SAMPLED}")


@assumption(
    "delete-with-routine", if_wrong="`destroy` removes a routine that was added while it ran"
)
def delete_with_routine(scratch: Scratch) -> None:
    """Without `deleteContents`, a dataset that holds only a routine is not deleted."""
    function = {"routineType": "SCALAR_FUNCTION", "language": "SQL", "definitionBody": "1"}
    scratch.catalog.put_routine(scratch.source.child("f"), function, exists=False)
    with refusal(Failure.PERMANENT, otherwise="the dataset was deleted"):
        scratch.catalog.delete_empty_dataset(scratch.source)


def _count_in_session(scratch: Scratch, key: str | None) -> None:
    scratch.table("t", "id INT64", "(1), (2)")
    options = f"OPTIONS (kms_key_name = {string(key)}) " if key else ""
    with scratch.bigquery_session(key) as in_session:
        hashes = "SELECT id AS row_hash FROM {t}"
        scratch.query(in_session(f"CREATE TEMP TABLE row_hashes {options}AS {hashes}"))
        sql = render("diff/buckets", bits=12, parent_bits=0, parents=(), by_key=False)
        buckets = replace(in_session(sql), key=key)
        if error := scratch.dry_run(buckets).error:
            raise error
        rows = scratch.connection.jobs.rows(scratch.query(buckets).id)
        expect([row["row_count"] for row in rows] == [2], "the table had other rows")
