"""Assumptions on which rules and `--as-of` rest."""

from datetime import UTC, datetime, timedelta

from bqsync.diagnosis.assumptions.registry import assumption, expect, refusal
from bqsync.diagnosis.assumptions.scratch import Scratch
from bqsync.errors import Failure
from bqsync.model.actions import Piece
from bqsync.sql.masks import MASKS, SALT_PARAMETER
from bqsync.sql.readings import current_time_query
from bqsync.sql.templates import identifier, string

_MASK_FAILS = "A table with a hashed mask fails"
_AS_IT_IS_NOW = "`--as-of` copies a table as it is now"
_PARAMETER = {
    "name": "word",
    "parameterType": {"type": "STRING"},
    "parameterValue": {"value": "given"},
}


@assumption("parameter-in-insert", if_wrong=_MASK_FAILS)
def parameter_in_insert(scratch: Scratch) -> None:
    """`INSERT` accepts a named query parameter."""
    scratch.table("t", "word STRING")
    scratch.run_with("INSERT INTO {t} (word) SELECT @word", _PARAMETER)
    expect(scratch.rows("SELECT word FROM {t}") == [{"word": "given"}], "another value arrived")


@assumption("parameter-in-export", if_wrong=_MASK_FAILS)
def parameter_in_export(scratch: Scratch) -> None:
    """`EXPORT DATA` accepts a named query parameter."""
    options = f"OPTIONS (uri = {string(f'{scratch.folder}*.avro')}, format = 'AVRO')"
    scratch.table("t", "id INT64", "(1)")
    scratch.run_with(f"EXPORT DATA {options} AS SELECT id, @word AS word FROM {{t}}", _PARAMETER)
    expect(scratch.connection.storage.files(scratch.folder), "no file was written")


@assumption("rules-sync", if_wrong="A table with rules fails, or `verify` cannot check it")
def rules_sync(scratch: Scratch) -> None:
    """A filter and a mask can be applied to a table that requires a partition filter."""
    scratch.patch(scratch.days(), requirePartitionFilter=True)
    rules = [{"tables": "t", "where": "id != 2", "mask": {"id": "sql:-id"}, "keep": ["*"]}]
    scratch.sync(scratch.destination, rules=rules)
    expect(_copied_ids(scratch) == [-3, -1], "other rows arrived")
    scratch.verify(scratch.destination, rules=rules)


@assumption("subset-sync", if_wrong="A table that refers to a filtered one fails")
def subset_sync(scratch: Scratch) -> None:
    """A subquery can read a parent at the instant of its child."""
    scratch.days()
    scratch.table("parent", "id INT64", "(1), (2)")
    rules = [
        {"tables": "^parent$", "where": "id = 1", "mask": {"id": "sql:-id"}},
        {"tables": "^t$", "references": {"id": "parent.id"}, "keep": ["*"]},
    ]
    scratch.sync(scratch.destination, rules=rules)
    expect(_copied_ids(scratch) == [-1], "other rows arrived")


@assumption("mask-subqueries", if_wrong="A table with a `card` or `digits` mask fails")
def mask_subqueries(scratch: Scratch) -> None:
    """The correlated subqueries of `card` and `digits` run, also on each element of an array."""
    one = {"name": "one", "type": "STRING", "mode": "NULLABLE"}
    many = {"name": "many", "type": "STRING", "mode": "REPEATED"}
    scratch.table("t", [one, many], "('12-34', ['12-34'])")
    for name, length in (("card", 16), ("digits", 5)):
        columns = (f"{MASKS[name].sql(f['name'], f, 0)} AS {f['name']}" for f in (one, many))
        salt = _PARAMETER | {"name": SALT_PARAMETER}
        job = scratch.run_with(f"SELECT {', '.join(columns)} FROM {{t}}", salt)
        (row,) = scratch.connection.jobs.rows(job.id)
        expect(len(row["one"]) == length and row["many"] == [row["one"]], "it gave other values")


@assumption("as-of-sync", if_wrong="A table that has changed since the instant fails")
def as_of_sync(scratch: Scratch) -> None:
    """A sync with `--as-of` copies the rows of that instant, from a table that has changed."""
    scratch.days()
    instant = datetime.fromtimestamp(0, UTC) + timedelta(milliseconds=_now_ms(scratch))
    scratch.run("DELETE FROM {t} WHERE id = 1")
    scratch.sync(scratch.destination, as_of=instant)
    expect(_copied_ids(scratch) == [1, 2, 3], "other rows arrived")


@assumption("as-of-clock", if_wrong=_AS_IT_IS_NOW)
def as_of_clock(scratch: Scratch) -> None:
    """A write is not dated before a `CURRENT_TIMESTAMP()` that was read before it."""
    table = scratch.table("t", "id INT64")
    instant_ms = _now_ms(scratch)
    scratch.run("INSERT INTO {t} VALUES (1)")
    expect(instant_ms <= scratch.read(table).modified_ms, "the write was dated earlier")


@assumption("as-of-too-early", if_wrong="The table fails during the run, and not in the plan")
def as_of_too_early(scratch: Scratch) -> None:
    """A dry run refuses an instant before the table was created."""
    then = _as_of(scratch.read(scratch.table("t", "id INT64")).created_ms - 60_000)
    with refusal(Failure.PERMANENT, Failure.NOT_FOUND, otherwise="the dry run passed"):
        if error := scratch.dry_run(f"SELECT * FROM {{t}} {then}").error:
            raise error


@assumption("as-of-schema", if_wrong="The table fails or is refused")
def as_of_schema(scratch: Scratch) -> None:
    """A dry run with `FOR SYSTEM_TIME AS OF` gives the columns of that instant."""
    scratch.table("t", "id INT64", "(1)")
    then = _as_of(_now_ms(scratch))
    scratch.run("ALTER TABLE {t} ADD COLUMN added STRING")
    fields = scratch.dry_run(f"SELECT * FROM {{t}} {then}").statistics["query"]["schema"]["fields"]
    expect([field["name"] for field in fields] == ["id"], "it gave today's columns")


@assumption("as-of-ingestion-time", if_wrong="The table fails or is refused")
def as_of_ingestion_time(scratch: Scratch) -> None:
    """`_PARTITIONTIME` works with `FOR SYSTEM_TIME AS OF`."""
    scratch.table("t", "id INT64", timePartitioning={"type": "DAY"})
    insert = "INSERT INTO {t} (_PARTITIONTIME, id) VALUES (TIMESTAMP '2024-01-01', 1)"
    scratch.run(insert)
    then = _as_of(_now_ms(scratch))
    scratch.run(insert)
    condition = "_row._PARTITIONTIME = TIMESTAMP '2024-01-01'"
    rows = scratch.rows(f"SELECT id FROM {{t}} AS _row {then} WHERE {condition}")
    expect(len(rows) == 1, "it did not give the rows of that instant")


@assumption("deletion-times", if_wrong=_AS_IT_IS_NOW)
def deletion_times(scratch: Scratch) -> None:
    """A table's modified time follows the deletion of a whole partition, by DML or by the API."""
    table = scratch.days()
    created = scratch.read(table).modified_ms
    scratch.run("DELETE FROM {t} WHERE day = DATE '2024-01-01'")
    emptied = scratch.read(table).modified_ms
    expect(created < emptied, "a DELETE did not move the time")
    scratch.catalog.delete_table(Piece(table, "20240102"))
    expect(emptied < scratch.read(table).modified_ms, "tables.delete did not move the time")


def _now_ms(scratch: Scratch) -> int:
    return int(scratch.rows(current_time_query())[0]["now_ms"])


def _as_of(instant_ms: int) -> str:
    return f"FOR SYSTEM_TIME AS OF TIMESTAMP_MILLIS({instant_ms})"


def _copied_ids(scratch: Scratch) -> list[int]:
    copy = identifier(scratch.destination.child("t"))
    rows = scratch.rows(f"SELECT id FROM {copy} WHERE day IS NULL OR day >= DATE '0001-01-01'")
    return sorted(row["id"] for row in rows)
