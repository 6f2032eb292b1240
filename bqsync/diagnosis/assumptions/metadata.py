"""Assumptions about schemas, views and routines."""

from bqsync.diagnosis.assumptions.registry import assumption, expect, refusal
from bqsync.diagnosis.assumptions.scratch import Scratch
from bqsync.errors import Failure
from bqsync.model.names import ObjectName
from bqsync.model.objects import Grant, Kind
from bqsync.model.plan import State


@assumption("empty-collation", if_wrong="The table fails before it gets rows")
def empty_collation(scratch: Scratch) -> None:
    """An empty collation overrides the dataset's."""
    table = scratch.dataset("collated", defaultCollation="und:ci").child("t")
    fields = [{"name": "word", "type": "STRING", "collation": ""}]
    scratch.catalog.create_table(table, {"schema": {"fields": fields}})
    expect(not scratch.read(table).fields[0].get("collation"), "the column took the dataset's")


@assumption("patch-clears-defaults", if_wrong="The table fails")
def patch_clears_defaults(scratch: Scratch) -> None:
    """A schema patch clears an omitted default or rounding mode."""
    plain = {"name": "n", "type": "NUMERIC", "mode": "NULLABLE"}
    extras = {"defaultValueExpression": "1", "roundingMode": "ROUND_HALF_EVEN"}
    table = scratch.table("t", [plain | extras])
    scratch.patch(table, schema={"fields": [plain]})
    for extra in extras:
        expect(extra not in scratch.read(table).fields[0], f"the column kept its {extra}")


@assumption("view-patch-columns", if_wrong="Its stored schema stays stale, unreported")
def view_patch_columns(scratch: Scratch) -> None:
    """Patching a view with the same query renews its columns."""
    scratch.table("t", "id INT64")
    view = scratch.source.child("v")
    definition = {"query": scratch.sql("SELECT * FROM {t}"), "useLegacySql": False}
    scratch.catalog.create_table(view, {"view": definition})
    scratch.run("ALTER TABLE {t} ADD COLUMN added STRING")
    scratch.patch(view, view=definition)
    expect(_columns(scratch, view) == ["id", "added"], "the view lacks the new column")


@assumption("view-column-names", if_wrong="Every run replaces the view")
def view_column_names(scratch: Scratch) -> None:
    """`tables.insert` either keeps a view's explicit column names, or refuses them."""
    scratch.run("CREATE VIEW {v} (named) AS SELECT 1 AS id")
    scratch.sync(scratch.destination)
    expect(_columns(scratch, scratch.destination.child("v")) == ["named"], "the names were lost")
    again = scratch.sync(scratch.destination, do_day_partition_deep_check=True)
    expect(again["v"].state is State.UNCHANGED, "a second sync changed the view")


@assumption("view-of-missing", if_wrong="A broken view is created silently")
def view_of_missing(scratch: Scratch) -> None:
    """A view of a missing object is refused."""
    definition = {"query": scratch.sql("SELECT id FROM {absent}"), "useLegacySql": False}
    with refusal(Failure.NOT_FOUND, Failure.PERMANENT, otherwise="the view was created"):
        scratch.catalog.create_table(scratch.source.child("v"), {"view": definition})


@assumption(
    "routine-update-iam",
    if_wrong="The destination's own grants are lost; the next run restores the source's",
)
def routine_update_iam(scratch: Scratch) -> None:
    """Updating a routine keeps its IAM policy."""
    routine = _put_function(scratch, "1", exists=False)
    grant = Grant("roles/bigquery.dataViewer", scratch.caller)
    _, etag = scratch.catalog.grants(routine, Kind.ROUTINE)
    scratch.catalog.set_grants(routine, Kind.ROUTINE, [grant], etag)
    _put_function(scratch, "2", exists=True)
    expect(scratch.catalog.grants(routine, Kind.ROUTINE)[0], "the grant has gone")


@assumption("reauthorization", if_wrong="Readers are denied until you authorize it")
def reauthorization(scratch: Scratch) -> None:
    """A changed routine's access entry can be removed and added again at once."""
    entry = {"routine": _put_function(scratch, "1", exists=False).reference("routineId")}
    dataset = scratch.catalog.dataset(scratch.source) or {}
    scratch.catalog.set_access(scratch.source, [*dataset["access"], entry], dataset["etag"])
    scratch.sync(scratch.destination)
    _put_function(scratch, "2", exists=True)
    # An update ends the authorization at the source too.
    for entries in ([], [entry]):
        etag = (scratch.catalog.dataset(scratch.source) or {})["etag"]
        scratch.catalog.set_access(scratch.source, [*dataset["access"], *entries], etag)
    scratch.sync(scratch.destination)
    access = (scratch.catalog.dataset(scratch.destination) or {})["access"]
    expect(any("routine" in each for each in access), "the copy's entry has gone")


def _columns(scratch: Scratch, view: ObjectName) -> list[str]:
    return [field["name"] for field in scratch.read(view).fields]


def _put_function(scratch: Scratch, body: str, *, exists: bool) -> ObjectName:
    name = scratch.source.child("f")
    resource = {"routineType": "SCALAR_FUNCTION", "language": "SQL", "definitionBody": body}
    scratch.catalog.put_routine(name, resource, exists=exists)
    return name
