"""Read both sides into values. What cannot be read is recorded as a problem, never as absent."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from bqsync.errors import Failure, ServiceError
from bqsync.model.actions import Query
from bqsync.model.names import DatasetName, ObjectName
from bqsync.model.objects import Dataset, Inventory, Kind, Object, RowPolicy, Sides
from bqsync.model.partitioning import Partitioning
from bqsync.model.schema import Json
from bqsync.model.scratch import RunId
from bqsync.model.stamps import Mark
from bqsync.planning import marks
from bqsync.planning.context import destination_query, source_query
from bqsync.planning.drafts import batches
from bqsync.planning.matches import Match, match_objects
from bqsync.planning.resources import stored_partitions
from bqsync.run.scheduler import Task, Work
from bqsync.run.session import Session
from bqsync.sql import metadata

_KINDS = {
    "TABLE": Kind.TABLE,
    "VIEW": Kind.VIEW,
    "MATERIALIZED_VIEW": Kind.MATERIALIZED_VIEW,
    "EXTERNAL": Kind.EXTERNAL,
    "SNAPSHOT": Kind.SNAPSHOT,
}
_LISTED_ONLY = (Kind.MODEL, Kind.SNAPSHOT, Kind.UNKNOWN)
_Key = tuple[Kind, ObjectName]


def read_inventory(
    session: Session, datasets: Inventory, *, trust_marks: bool, sources_only: bool = False
) -> Inventory:
    """Fill in the objects of the datasets that preflight found."""
    reader = _Reader(session, datasets.sides, destinations=not sources_only)
    reader.list_objects()
    if trust_marks:
        reader.find_quiet_objects()
    reader.read_objects()
    if not sources_only:
        reader.read_partitions()
    warnings = (*datasets.warnings, *sorted(reader.warnings))
    return replace(datasets, sides=tuple(reader.current_sides()), warnings=warnings)


class _Reader:
    """Each stage runs its calls side by side, and each call writes to keys of its own."""

    def __init__(self, session: Session, sides: Sequence[Sides], destinations: bool) -> None:
        self._session, self._settings = session, session.settings
        self._catalog = session.connection.catalog
        self._sides = sides
        self._destinations = destinations
        self._objects: dict[DatasetName, dict[_Key, Object]] = {
            dataset.name: {} for s in sides for dataset in (s.source, s.destination)
        }
        self._problems: dict[DatasetName, str] = {}
        self.warnings: list[str] = []

    def current_sides(self) -> Iterator[Sides]:
        for sides in self._sides:
            yield Sides(
                source=self._filled(sides.source), destination=self._filled(sides.destination)
            )

    def list_objects(self) -> None:
        listings: dict[str, tuple[DatasetName, Callable[[DatasetName], None]]] = {}
        for sides in self._sides:
            both = (sides.source, sides.destination) if self._destinations else (sides.source,)
            for name in (dataset.name for dataset in both if dataset.resource):
                listings[f"the tables of {name}"] = name, self._list_tables
                if Kind.ROUTINE in self._settings.kinds:
                    listings[f"the routines of {name}"] = name, self._list_routines
            if Kind.TABLE in self._settings.kinds:
                listings[f"the models of {sides.source.name}"] = (
                    sides.source.name,
                    self._list_models,
                )
        tasks = [Task(id=what, work=partial(call, name)) for what, (name, call) in listings.items()]
        for what, error in self._session.run_all("reading", tasks).items():
            if error and listings[what][1] == self._list_models:
                self.warnings.append(f"{what} could not be listed, so none is named: {error}")
            elif error:
                self._problems[listings[what][0]] = f"{what} could not be listed: {error}"

    def find_quiet_objects(self) -> None:
        """Any failure here only means that more is read in full."""
        marked = {
            sides.destination.name: (sides, mark)
            for sides in self._readable_sides()
            if (mark := marks.usable_mark(self._settings, sides))
            and marks.applies(self._settings, self._matches(sides))
        }
        tasks = []
        for name, (sides, _) in marked.items():
            for dataset in (sides.source, sides.destination):
                times = partial(self._read_times, sides, dataset)
                tasks.append(Task(id=f"times of {dataset.name}", work=times))
            tasks.append(Task(id=str(name), work=partial(self._probe_row_policies, sides)))
        endings = self._session.run_all("reading", tasks)
        self._mark_quiet({n: mark for n, (_, mark) in marked.items() if not endings[str(n)]})

    def read_objects(self) -> None:
        wanted = {
            f"{found.kind} {found.name}": found
            for found in self._objects_to_read()
            if found.kind not in _LISTED_ONLY
        }
        tasks = [Task(id=name, work=partial(self._read, found)) for name, found in wanted.items()]
        for name, error in self._session.run_all("reading", tasks).items():
            if error:
                self._put(replace(wanted[name], problem=str(error)))

    def read_partitions(self) -> None:
        tables: dict[DatasetName, list[Object]] = {}
        for found in self._objects_to_read():
            if found.kind is Kind.TABLE and not found.problem:
                tables.setdefault(found.name.parent, []).append(found)
        wanted, tasks = {}, []
        for sides in self._sides:
            for dataset in (sides.source, sides.destination):
                for batch in batches(tables.get(dataset.name, []), metadata.TABLES_PER_QUERY):
                    wanted[str(batch[0].name)] = batch
                    work = partial(self._read_partitions, sides, dataset, batch)
                    tasks.append(Task(id=str(batch[0].name), work=work))
        for name, error in self._session.run_all("reading", tasks).items():
            for table in wanted[name] if error else ():
                self._put(replace(table, problem=f"INFORMATION_SCHEMA.PARTITIONS: {error}"))

    def _list_tables(self, dataset: DatasetName) -> None:
        for entry in self._catalog.tables(dataset):
            name = dataset.child(entry["tableReference"]["tableId"])
            self._put(Object(name, _KINDS.get(entry.get("type", ""), Kind.UNKNOWN), entry))

    def _list_routines(self, dataset: DatasetName) -> None:
        for entry in self._catalog.routines(dataset):
            name = dataset.child(entry["routineReference"]["routineId"])
            self._put(Object(name, Kind.ROUTINE, entry))

    def _list_models(self, dataset: DatasetName) -> None:
        for entry in self._catalog.models(dataset):
            self._put(Object(dataset.child(entry["modelReference"]["modelId"]), Kind.MODEL, entry))

    def _read_times(self, sides: Sides, dataset: Dataset) -> Work[None]:
        query = self._query(sides, dataset, metadata.modified_times_query(dataset.name))
        rows = yield from self._session.jobs.metadata(sides.destination.name, query)
        figures = {
            row["table_id"]: {
                "lastModifiedTime": row["last_modified_time"],
                "numRows": row["row_count"],
            }
            for row in rows
        }
        for table in dataset.objects:
            if table.kind not in (Kind.ROUTINE, Kind.MODEL) and table.name.name in figures:
                self._put(replace(table, resource=table.resource | figures[table.name.name]))

    def _probe_row_policies(self, sides: Sides) -> None:
        """Fail if any table has a row policy: adding one may leave the table's time alone."""
        tables = [
            (match.source_name, _filter_column(match.source.resource))
            for match in self._matches(sides)
            if match.source and match.kind is Kind.TABLE
        ]
        project = self._settings.job_project(sides.destination.name)
        for batch in batches(tables, metadata.TABLES_PER_QUERY):
            query = source_query(self._settings, sides, metadata.row_policy_probe(batch))
            job = self._session.connection.jobs.dry_run(project, query)
            if job.error or job.row_filtered or job.figure("query", "totalBytesProcessed") is None:
                raise ServiceError("a table may have row policies", Failure.PERMANENT)

    def _mark_quiet(self, usable: dict[DatasetName, Mark]) -> None:
        matches = [m for sides in self._readable_sides() for m in self._matches(sides) if m.source]
        quiet = {
            (m.kind, m.name): m
            for m in matches
            if m.name.parent in usable and marks.is_quiet(m, usable[m.name.parent])
        }
        # To put one view in order takes the definitions of those that lie between it and a table.
        views = all((m.kind, m.name) in quiet for m in matches if m.kind is Kind.VIEW)
        for match in quiet.values():
            if views or match.kind is Kind.TABLE:
                for found in filter(None, (match.source, match.current)):
                    self._put(replace(found, quiet=True))

    def _read(self, listed: Object) -> None:
        is_routine = listed.kind is Kind.ROUTINE
        resource = (self._catalog.routine if is_routine else self._catalog.table)(listed.name)
        if resource is None or not (is_routine or _KINDS.get(resource["type"]) is listed.kind):
            reason = "it was dropped while the run was reading it; run again"
            raise ServiceError(reason, Failure.NOT_FOUND)
        policies = self._row_policies(listed.name) if listed.kind is Kind.TABLE else ()
        self._put(Object(listed.name, listed.kind, resource, row_policies=policies))

    def _row_policies(self, table: ObjectName) -> tuple[RowPolicy, ...] | None:
        try:
            return self._catalog.row_policies(table)
        except ServiceError as error:
            if error.failure is not Failure.DENIED:
                raise
            return None

    def _read_partitions(
        self, sides: Sides, dataset: Dataset, tables: Sequence[Object]
    ) -> Work[None]:
        sql = metadata.partitions_query(dataset.name, [table.name.name for table in tables])
        query = self._query(sides, dataset, sql)
        rows = yield from self._session.jobs.metadata(sides.destination.name, query)
        listed, now = metadata.read_partitions(rows), self._session.connection.clock.now()
        for table in tables:
            partitions = listed.get(table.name.name, {})
            if not partitions and int(table.resource.get("numRows", 0)):
                # Taking this for an empty table would empty its copy.
                reason = "INFORMATION_SCHEMA.PARTITIONS shows none of its rows; run again"
                self._put(replace(table, problem=reason))
            else:
                stored = stored_partitions(table.resource, partitions, now)
                self._put(replace(table, partitions=stored))

    def _objects_to_read(self) -> Iterator[Object]:
        for sides in self._readable_sides():
            for match in self._matches(sides):
                if match.source and not match.source.quiet:
                    yield from filter(None, (match.source, match.current))

    def _readable_sides(self) -> list[Sides]:
        return [s for s in self.current_sides() if not (s.source.problem or s.destination.problem)]

    def _matches(self, sides: Sides) -> list[Match]:
        return [match for match in match_objects(sides) if match.in_scope(self._settings)]

    def _query(self, sides: Sides, dataset: Dataset, sql: str) -> Query:
        query = source_query if dataset.name == sides.source.name else destination_query
        return query(self._settings, sides, sql)

    def _put(self, found: Object) -> None:
        self._objects[found.name.parent][found.kind, found.name] = found

    def _filled(self, dataset: Dataset) -> Dataset:
        found = sorted(self._objects[dataset.name].values(), key=lambda o: (o.name.name, o.kind))
        return replace(
            dataset,
            objects=tuple(o for o in found if not RunId.of_staging(o.name.name)),
            staging=tuple(o for o in found if RunId.of_staging(o.name.name)),
            problem=self._problems.get(dataset.name),
        )


def _filter_column(listed: Json) -> str | None:
    partitioning = Partitioning.of(listed)
    return partitioning and (partitioning.column or "_PARTITIONTIME")
