"""Find, in a few calls a dataset, which tables have row policies, even unlisted ones."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial

from bqsync.errors import ServiceError
from bqsync.model.names import DatasetName, ObjectName
from bqsync.model.objects import Kind, Object, Sides
from bqsync.model.ordering import batches
from bqsync.model.source import Source
from bqsync.session.scheduler import Task, Work
from bqsync.session.session import Session
from bqsync.sql import metadata

# Below this many tables, asking about each is quicker than the query.
MANY_TABLES = 20
_TO_LIST = ("bigquery.rowAccessPolicies.get", "bigquery.rowAccessPolicies.list")


def tables_without_policies(
    session: Session, all_sides: Iterable[Sides], objects: Sequence[Object]
) -> set[ObjectName]:
    """Return those of the objects that surely have no row policy. A failure shortens the list.

    INFORMATION_SCHEMA may show no policies to a caller who lacks the right to list them. So that
    right is tested first, and a dry run has to agree.
    """
    found: set[ObjectName] = set()

    def find(sides: Sides, tables: Sequence[Object]) -> Work[None]:
        if session.connection.catalog.missing_permissions(tables[0].name, _TO_LIST):
            return
        dataset = tables[0].name.parent
        query = session.settings.query(sides, dataset, metadata.row_policies_query(dataset))
        rows = yield from session.jobs.metadata(sides.destination.name, query)
        protected = {row["table_name"].casefold() for row in rows}
        plain = [table for table in tables if table.name.name.casefold() not in protected]
        if not may_have_policies(session, sides, plain):
            found.update(table.name for table in plain)

    tasks = []
    for sides in all_sides:
        for dataset in (sides.source.name, sides.destination.name):
            tables = [o for o in objects if o.kind is Kind.TABLE and o.name.parent == dataset]
            if len(tables) >= MANY_TABLES and not dataset.is_hidden:
                work = partial(find, sides, tables)
                tasks.append(Task(id=f"{sides.destination.name}: policies of {dataset}", work=work))
    if tasks:
        session.run_all("reading", tasks)
    return found


def probed(session: Session, all_sides: Iterable[Sides]) -> list[Object]:
    """Return the tables whose row policies cannot be listed, and that a probe does not clear.

    Such a source has a problem, since its copy could not be given its policies.
    """
    found: list[Object] = []

    def probe(sides: Sides, tables: Sequence[Object]) -> None:
        why = "a dry run shows some"
        try:
            if not may_have_policies(session, sides, tables):
                return
        except ServiceError as error:
            if not session.settings.copy_data:
                return
            why = f"a dry run failed ({error})"
        table, half = tables[0], len(tables) // 2
        if half:
            probe(sides, tables[:half])
            probe(sides, tables[half:])
        elif table.name.parent == sides.destination.name:
            found.append(replace(table, hides_policies=True))
        else:
            problem = (
                f"its row policies cannot be listed, and {why}; grant "
                f"{', '.join(_TO_LIST)} and .getIamPolicy on {table.name.parent}"
            )
            found.append(replace(table, problem=problem))

    tasks = [
        Task(
            id=f"{sides.destination.name}: probe {dataset.name}", work=partial(probe, sides, unseen)
        )
        for sides in all_sides
        for dataset in (sides.source, sides.destination)
        if (unseen := [*filter(_is_unseen, dataset.objects)])
    ]
    for error in filter(None, session.run_all("reading", tasks).values() if tasks else ()):
        raise error
    return found


def may_have_policies(
    session: Session, sides: Sides, tables: Sequence[Object], like: DatasetName | None = None
) -> bool:
    """Whether a free dry run shows any sign of a row policy on these tables.

    They lie in one dataset of the pair, or in several that are queried `like` one of them.
    """
    for batch in batches(tables, metadata.TABLES_PER_QUERY):
        sql = metadata.row_policy_probe([(table.name, _filter_column(table)) for table in batch])
        query = session.settings.query(sides, like or batch[0].name.parent, sql)
        job = session.jobs.dry_run(sides.destination.name, query)
        if job.error or job.row_filtered or job.figure("query", "totalBytesProcessed") is None:
            return True
    return False


def _is_unseen(table: Object) -> bool:
    """Whether a table needs a probe and can have one. A backup's record has its policies."""
    is_unseen = table.row_policies is None and table.kind is Kind.TABLE
    return is_unseen and bool(table.fields) and not Source.of(table).backup_of


def _filter_column(table: Object) -> str | None:
    return (table.partitioning.column or "_PARTITIONTIME") if table.partitioning else None
