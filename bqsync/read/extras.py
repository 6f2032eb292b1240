"""Read what only a query of its own shows: indexes, property graphs, and the partitions of
snapshots and Iceberg tables. A pair that is in sync, and has none of these, takes no such query.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from bqsync.config.settings import Settings
from bqsync.errors import Failure, ServiceError
from bqsync.model.actions import Query
from bqsync.model.ledger import Version
from bqsync.model.matches import Match
from bqsync.model.names import DatasetName, ObjectName
from bqsync.model.objects import Dataset, Kind, Object, Sides
from bqsync.model.plan import MINIMUM_BILLED_BYTES
from bqsync.model.schema import Json
from bqsync.model.source import Reading, Source
from bqsync.read.partitions import count_partitions
from bqsync.session.scheduler import Task, Work
from bqsync.session.session import Session
from bqsync.sql.indexes import extras_query, index_body

# Each pair, with its selected objects.
Listed = Sequence[tuple[Sides, Sequence[Match]]]


def table_of(index: ObjectName) -> ObjectName:
    """An index is called TABLE:search or TABLE:vector, as a table has at most one of each."""
    return index.parent.child(index.name.partition(":")[0])


def list_extras(
    session: Session, like: Query, dataset: DatasetName, destination: DatasetName, *, graphs: bool
) -> Work[list[Object]]:
    """List a dataset's indexes, and perhaps its graphs. The query takes the place of `like`."""
    query = replace(like, sql=extras_query(dataset, with_graphs=graphs))
    # Each view that a query reads may be billed the minimum.
    cost = MINIMUM_BILLED_BYTES * (3 if graphs else 2)
    rows = yield from session.jobs.select(destination, query, cost)
    return [_object(dataset, row) for row in rows]


def listing_tasks(
    session: Session, listed: Listed, put: Callable[[Object], None], warnings: list[str]
) -> list[Task]:
    """Return tasks that `put` the indexes of the selected tables, and the sources' graphs."""

    def read(sides: Sides, matches: Sequence[Match]) -> Work[None]:
        for found in (yield from _unlisted_objects(session, sides, matches, warnings)):
            put(found)

    return [
        Task(id=str(sides.pair), work=partial(read, sides, matches))
        for sides, matches in listed
        if _may_have_news(session.settings, sides, matches)
    ]


def counted_tables(session: Session, listed: Listed) -> list[Object]:
    """Return the Iceberg tables and snapshots whose rows this run needs, with their partitions."""
    found: list[Object] = []

    def count(sides: Sides, table: Object) -> Work[None]:
        like = session.settings.query(sides, table.name.parent, "")
        listing = yield from count_partitions(session, table.name, like, sides.destination.name)
        counted = listing.added_to(table, session.bigquery_time())
        if table.is_iceberg:
            # Only a query can read it, and its metadata is not sure to show a change.
            reading = Reading(table=table.name, volatile=True)
            counted = replace(Source.of(counted), reading=reading, live=Source.of(counted))
        found.append(counted)

    tables: dict[str, tuple[Object, Callable[[], Work[None]]]] = {
        str(table.name): (table, partial(count, sides, table))
        for sides, matches in listed
        for match in matches
        for table in _uncounted(session.settings, match)
    }
    tasks = [Task(id=name, work=work) for name, (_, work) in tables.items()]
    for name, error in session.run_all("reading", tasks).items() if tasks else ():
        found += [replace(tables[name][0], problem=str(error))] if error else []
    return found


def _unlisted_objects(
    session: Session, sides: Sides, matches: Sequence[Match], warnings: list[str]
) -> Work[list[Object]]:
    def of(dataset: Dataset, graphs: bool = False) -> Work[list[Object]]:
        like, home = session.settings.query(sides, dataset.name, ""), sides.destination.name
        return list_extras(session, like, dataset.name, home, graphs=graphs)

    try:
        found = yield from of(sides.source, graphs=True)
    except ServiceError as error:
        if error.failure not in (Failure.DENIED, Failure.PERMANENT, Failure.NOT_FOUND):
            raise
        found = yield from of(sides.source)
        warnings.append(f"the property graphs of {sides.source.name} were not listed: {error}")
    is_due = any(o.kind is Kind.INDEX for o in found) or _has_indexes(sides)
    is_due |= any(_may_be_swapped(session.settings, match) for match in matches)
    if is_due and any(o.kind is Kind.TABLE for o in sides.destination.objects):
        found += yield from of(sides.destination)
    tables = {
        table.name
        for match in matches
        if match.source and match.kind is Kind.TABLE
        for table in match.objects
    }
    return [o for o in found if o.kind is not Kind.INDEX or table_of(o.name) in tables]


def _uncounted(settings: Settings, match: Match) -> Iterator[Object]:
    source, copy = match.source, match.destination
    if source is None or source.unchanged or match.problem:
        return
    if source.is_iceberg and settings.copies(Kind.ICEBERG):
        yield source
    if copy and copy.is_iceberg and match.record and match.record.is_reversed:
        # Uncounted, it would seem to have been emptied, and so refuse a whole failback.
        yield copy
    if source.kind is Kind.SNAPSHOT and settings.copies(Kind.SNAPSHOT):
        if match.sides.destination.ledger is None:
            yield from (found for found in match.objects if found.kind is Kind.SNAPSHOT)
        elif copy is None or is_outdated_snapshot(source, copy):
            yield source


def is_outdated_snapshot(source: Object, copy: Object) -> bool:
    """Whether a snapshot differs from its source, or is a copy that is older than it."""
    one, other = (each.resource.get("snapshotContent") for each in (source, copy))
    return one != other or (
        bool(copy.resource.get("isCopy")) and source.created_ms > copy.created_ms
    )


def _may_have_news(settings: Settings, sides: Sides, matches: Sequence[Match]) -> bool:
    """Whether to look. Without a ledger, as in `verify`, always."""
    if sides.source.name.is_hidden or sides.destination.name.is_hidden:
        return False
    tables = [m for m in matches if m.source and m.kind is Kind.TABLE and not m.source.is_iceberg]
    is_asked = Kind.INDEX in settings.copy_types or sides.destination.ledger is None
    return bool(tables) and (
        is_asked
        or _has_indexes(sides)
        or any(m.destination is None or _may_be_swapped(settings, m) for m in tables)
    )


def _has_indexes(sides: Sides) -> bool:
    return any(r.kind is Kind.INDEX and (r.copy or r.intent) for r in sides.records.values())


def _may_be_swapped(settings: Settings, match: Match) -> bool:
    source, record = match.source, match.record
    if not (source and match.destination and record) or source.unchanged:
        return False
    now, then = Version.of(source), record.original
    is_other = (now.definition, now.created_ms) != (then.definition, then.created_ms)
    return source.kind is Kind.TABLE and (is_other or (settings.clone and now != then))


def _object(dataset: DatasetName, row: Json) -> Object:
    if row["kind"] == "GRAPH":
        return Object(dataset.child(row["name"]), Kind.PROPERTY_GRAPH, {})
    body = index_body(row["ddl"] or "")
    resource = {
        "indexType": row["kind"],
        "indexName": row["index_name"],
        "body": body,
        "definitionBody": " ".join([row["index_name"], *body.split()]),
        "creationTime": row["modified_ms"] or 0,
    }
    return Object(dataset.child(f"{row['name']}:{row['kind'].lower()}"), Kind.INDEX, resource)
