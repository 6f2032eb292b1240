"""Find what a row policy reads through the sources' views and routines."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from bqsync.errors import SqlError
from bqsync.model.names import ObjectName
from bqsync.model.objects import Inventory, Kind, Object, Sides
from bqsync.session.scheduler import Task
from bqsync.session.session import Session
from bqsync.sql.rewrite import find_references

_DEFINED_BY_SQL = (Kind.VIEW, Kind.MATERIALIZED_VIEW, Kind.ROUTINE)


def sql_of(found: Object) -> str | None:
    """Return the SQL of a view or routine, or None if it was only listed."""
    resource = found.resource
    if resource.get("language", "SQL") != "SQL" or "remoteFunctionOptions" in resource:
        return ""
    section = resource.get("view") or resource.get("materializedView") or {}
    sql: str | None = section.get("query") or resource.get("definitionBody")
    return sql


def named_in(sql: str, project: str, all_sides: Sequence[Sides]) -> Iterator[Object]:
    """Yield the source objects that SQL names, or that its wildcards match. Raises SqlError."""
    sources = {sides.source.name: sides.source for sides in all_sides}
    for reference in find_references(sql, default_project=project):
        if (dataset := sources.get(reference.name.parent)) is None:
            continue
        kind = Kind.ROUTINE if reference.kind == "routine" else Kind.TABLE
        space, wanted = dataset.identity(kind, reference.name.name)
        for found in dataset.objects:
            found_space, name = dataset.identity(found.kind, found.name.name)
            matches = name.startswith(wanted[:-1]) if wanted.endswith("*") else name == wanted
            if found_space == space and matches:
                yield found


def definitions_under(sql: str, project: str, all_sides: Sequence[Sides]) -> list[Object]:
    """Return the views and routines that SQL reads, to any depth. Raises SqlError."""
    found: dict[tuple[Kind, ObjectName], Object] = {}
    waiting = [(sql, project)]
    while waiting:
        for each in named_in(*waiting.pop(), all_sides):
            if each.kind in _DEFINED_BY_SQL and (each.kind, each.name) not in found:
                found[each.kind, each.name] = each
                waiting.append((sql_of(each) or "", each.name.project))
    return [*found.values()]


def with_policy_definitions(session: Session, inventory: Inventory) -> Inventory:
    """Read the definitions under row policies that were skipped. One that fails stays unread."""
    catalog, read = session.connection.catalog, dict[tuple[Kind, ObjectName], Object]()

    def load(found: Object) -> None:
        get = catalog.routine if found.kind is Kind.ROUTINE else catalog.table
        read[found.kind, found.name] = replace(found, resource=get(found.name) or found.resource)

    def updated(sides: Sides) -> Sides:
        objects = tuple(read.get((o.kind, o.name), o) for o in sides.source.objects)
        return replace(sides, source=replace(sides.source, objects=objects))

    while unread := {
        (o.kind, o.name): o for o in _unread(inventory) if (o.kind, o.name) not in read
    }:
        read |= unread
        tasks = [Task(id=f"{o.kind} {o.name}", work=partial(load, o)) for o in unread.values()]
        session.run_all("reading", tasks)
        inventory = replace(inventory, sides=tuple(map(updated, inventory.sides)))
    return inventory


def _unread(inventory: Inventory) -> Iterator[Object]:
    tables = (table for sides in inventory.sides for table in sides.source.objects)
    for sql, project in {
        (p.predicate, t.name.project) for t in tables for p in t.row_policies or ()
    }:
        # Planning refuses the table whose policy this is.
        with suppress(SqlError):
            under = definitions_under(sql, project, inventory.sides)
            yield from (found for found in under if sql_of(found) is None)
