"""Assumptions on which the scripts of `render-sql --with-data` rest."""

from bqsync.compare.diff import foreign_keys
from bqsync.diagnosis.assumptions.registry import assumption, expect
from bqsync.diagnosis.assumptions.scratch import Scratch
from bqsync.sql.templates import render
from bqsync.sql.transfer import export_statement


@assumption("copy-statement", if_wrong="The script stops, or the next sync copies the table again")
def copy_statement(scratch: Scratch) -> None:
    """`CREATE TABLE COPY` copies a table that has dropped a column, and can leave its labels."""
    scratch.table("t", "id INT64, old INT64", "(1, 2)", labels={"kind": "source"})
    scratch.run("ALTER TABLE {t} DROP COLUMN old")
    scratch.run("CREATE TABLE {u} COPY {t} OPTIONS (labels = [])")
    copy = scratch.read(scratch.source.child("u"))
    expect(copy.rows == 1, "the copy lacks the rows")
    expect(not copy.labels, "the copy kept its table's labels")


@assumption("load-statement", if_wrong="The script stops before it replaces any row")
def load_statement(scratch: Scratch) -> None:
    """`LOAD DATA` appends exported Avro files to a table, with the column types that it lists."""
    uri = f"{scratch.folder}script-*.avro"
    scratch.table("t", "n BIGNUMERIC, seen TIMESTAMP", "(1, TIMESTAMP '2024-01-01')")
    table = scratch.table("u", "n BIGNUMERIC, seen TIMESTAMP")
    scratch.run(export_statement("SELECT n, seen FROM {t}", uri))
    columns = ["n BIGNUMERIC", "seen TIMESTAMP"]
    scratch.run(render("script/load_rows", name=table, columns=columns, options={}, uri=uri))
    expect(scratch.read(table).rows == 1, "the row was not loaded")


@assumption("unnamed-key", if_wrong="A script's second run repeats a foreign key, or stops")
def unnamed_key(scratch: Scratch) -> None:
    """A table's first foreign key with no name can be dropped as `fk$1`."""
    scratch.table("parent", "id INT64", tableConstraints={"primaryKey": {"columns": ["id"]}})
    table = scratch.table("t", "id INT64")
    scratch.run("ALTER TABLE {t} ADD FOREIGN KEY (id) REFERENCES {parent} (id) NOT ENFORCED")
    scratch.run(render("script/drop_foreign_keys", name=table, constraints=["fk$1"]))
    expect(not foreign_keys(scratch.read(table).resource), "the key is still there")


@assumption("alter-many-columns", if_wrong="The script stops; a sync does not use it")
def alter_many_columns(scratch: Scratch) -> None:
    """One `ALTER TABLE` makes the same kind of change to several columns."""
    table = scratch.table("t", [{"name": n, "type": "INT64", "mode": "REQUIRED"} for n in "ab"])
    described = {name: {"description": "'new'"} for name in "ab"}
    scratch.run(render("ddl/set_column_options", noun="TABLE", name=table, columns=described))
    scratch.run(render("ddl/drop_not_null", name=table, columns=["a", "b"]))
    scratch.run(render("ddl/set_default", name=table, defaults={"a": "1", "b": "2"}))
    for field in scratch.read(table).fields:
        expect("description" in field, "a column has no description")
        expect(field["mode"] == "NULLABLE", "a column is still required")
        expect("defaultValueExpression" in field, "a column has no default")


@assumption("script-wait", if_wrong="A script stops at a table's sixth update; run it again")
def script_wait(scratch: Scratch) -> None:
    """A script can wait by an empty `WHILE` loop on `CURRENT_TIMESTAMP()`."""
    scratch.table("t", "began INT64")
    (row,) = scratch.rows(
        "INSERT INTO {t} VALUES (UNIX_MILLIS(CURRENT_TIMESTAMP()));\n"
        f"{render('script/wait', updates=5, seconds=5)};\n"
        "SELECT UNIX_MILLIS(CURRENT_TIMESTAMP()) - began AS waited_ms FROM {t}"
    )
    expect(row["waited_ms"] >= 5000, "the script did not wait")
