"""Read both sides into values. What cannot be read is recorded as a problem, never as absent."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from bqsync.config.parsers import KINDS
from bqsync.errors import Failure, ServiceError
from bqsync.kinds import handler
from bqsync.model.matches import Match, match_objects
from bqsync.model.names import DatasetName, ObjectName
from bqsync.model.objects import Dataset, Inventory, Kind, Object, RowPolicy, Sides
from bqsync.model.ordering import batches
from bqsync.model.source import Source
from bqsync.read.extras import Listed, counted_tables, listing_tasks
from bqsync.read.ledger import with_ledgers, with_settled_records
from bqsync.read.partitions import hidden_dataset_warning, list_partitions
from bqsync.read.row_policies import probed, tables_without_policies
from bqsync.read.selection import is_removed
from bqsync.read.unchanged import unchanged_objects, views_between
from bqsync.session.scheduler import Task, Work
from bqsync.session.session import Session
from bqsync.sql import metadata
from bqsync.state.labels import is_ready, replaced_by
from bqsync.state.stamps import stamps_of

_Key = tuple[Kind, ObjectName]

# Given both sides as listed, returns a function that names what an object's SQL refers to.
References = Callable[[Sequence[Sides]], Callable[[Match], Iterable[ObjectName]]]


def read_inventory(
    session: Session,
    datasets: Inventory,
    *,
    references: References | None = None,
    with_ledger: bool = True,
    sources_only: bool = False,
    finds_streams: bool = False,
    backups: Sequence[Source] | None = None,
) -> Inventory:
    """Fill in the objects of the datasets that preflight found.

    With `references`, what the ledger shows to be unchanged is skipped, but for the views that a
    changed definition names.

    For a restore, `backups` are the source's objects, in place of what it lists.
    """
    reader = _Reader(session, datasets.sides, destinations=not sources_only)
    reader.list_objects(backups)
    if with_ledger and not sources_only:
        reader.read_ledgers()
    if references:
        reader.skip_unchanged_objects(finds_streams)
    reader.read_objects()
    if references:
        reader.read_views_between(references)
    if not sources_only:
        reader.read_partitions(with_indexes=backups is None)
        if backups is None:
            reader.count_rows()
    all_sides = tuple(with_settled_records(session, s, reader.read) for s in reader.current_sides())
    warnings = (*datasets.warnings, *sorted(reader.warnings))
    return replace(datasets, sides=all_sides, warnings=warnings)


class _Reader:
    """Reads in stages. The calls of a stage run in parallel, each writing to its own keys."""

    def __init__(self, session: Session, sides: Sequence[Sides], destinations: bool) -> None:
        self._session, self._settings = session, session.settings
        self._catalog = session.connection.catalog
        self._sides = sides
        self._sources, self._destinations = {s.source.name for s in sides}, destinations
        self._objects: dict[DatasetName, dict[_Key, Object]] = {
            dataset.name: {} for s in sides for dataset in (s.source, s.destination)
        }
        self._problems: dict[DatasetName, str] = {}
        self._gone: list[Object] = []
        self._without_policies: set[ObjectName] = set()
        self.read: set[ObjectName] = set()
        self.warnings: list[str] = []

    def current_sides(self) -> Iterator[Sides]:
        for sides in self._sides:
            source, destination = self._filled(sides.source), self._filled(sides.destination)
            yield replace(sides, source=source, destination=destination)

    def list_objects(self, backups: Sequence[Source] | None) -> None:
        for backup in backups or ():
            self._put(backup)
        types = self._settings.copy_types
        copied = [k for k in Kind if k is Kind.TABLE or (k in types and k is k.namespace)]
        copied = [kind for kind in copied if kind is not Kind.INDEX]
        named = [k for k in KINDS.values() if k not in types and handler(k).is_named_if_skipped]
        listings: dict[str, tuple[Kind, DatasetName]] = {}
        for sides in self._sides:
            both = [sides.source] if backups is None else []
            both += [sides.destination] if self._destinations else []
            wanted = [(k, dataset.name) for dataset in both if dataset.resource for k in copied]
            if Kind.TABLE in types and backups is None:
                wanted += [(kind, sides.source.name) for kind in named]
            listings |= {f"the {kind}s of {name}": (kind, name) for kind, name in wanted}
        tasks = [Task(id=what, work=partial(self._list, *each)) for what, each in listings.items()]
        for what, error in self._session.run_all("reading", tasks).items():
            kind, name = listings[what]
            if error and kind in named:
                self.warnings.append(f"{what} could not be listed, so none is named: {error}")
            elif error:
                self._problems[name] = f"{what} could not be listed: {error}"

    def read_ledgers(self) -> None:
        self._sides = with_ledgers(self._session, [*self.current_sides()])

    def skip_unchanged_objects(self, finds_streams: bool) -> None:
        for found in unchanged_objects(self._session, self._listed(), finds_streams):
            self._put(found)

    def read_objects(self) -> None:
        staging = (table for sides in self._readable_sides() for table in sides.destination.staging)
        ready = (table for table in staging if is_ready(table.resource))
        objects = list(self._objects_to_read())
        if self._destinations:
            self._without_policies = tables_without_policies(self._session, self._sides, objects)
        self._read_all((*objects, *ready))
        for table in probed(self._session, self._readable_sides() if self._destinations else ()):
            self._put(table)

    def read_views_between(self, references: References) -> None:
        """Read the unchanged views under the definitions that were read, one level at a time."""
        named_by = references(self._sides)
        while True:
            matches = [match for s in self._readable_sides() for match in self._matches(s)]
            if not (views := views_between(named_by, matches)):
                return
            self._read_all(replace(o, unchanged=False) for view in views for o in view.objects)

    def _read_all(self, objects: Iterable[Object]) -> None:
        wanted = {
            f"{found.kind} {found.name}": found
            for found in objects
            if self._settings.copies(found.kind)
            # Of a backup, only a clone is left to read.
            if found.kind is Kind.TABLE or not Source.of(found).backup_of
        }
        tasks = [Task(id=name, work=partial(self._read, found)) for name, found in wanted.items()]
        for name, error in self._session.run_all("reading", tasks).items():
            is_gone = isinstance(error, ServiceError) and error.failure is Failure.NOT_FOUND
            if is_gone and not Source.of(wanted[name]).backup_of:
                self._forget(wanted[name])
                self._gone.append(wanted[name])
            elif error:
                self._put(replace(wanted[name], problem=str(error)))

    def read_partitions(self, with_indexes: bool) -> None:
        """List partitions, and at the same time indexes and graphs: each takes a query."""
        tables: dict[DatasetName, list[Object]] = {}
        for found in self._objects_to_read():
            if found.kind is Kind.TABLE and not (found.problem or found.is_iceberg):
                tables.setdefault(found.name.parent, []).append(found)
        wanted, tasks = {}, []
        for sides in self._sides:
            for dataset in (sides.source, sides.destination):
                if dataset.name.is_hidden and dataset.name in tables:
                    is_source = dataset is sides.source
                    self.warnings.append(hidden_dataset_warning(dataset.name, is_source=is_source))
                for batch in batches(tables.get(dataset.name, []), metadata.TABLES_PER_QUERY):
                    wanted[str(batch[0].name)] = batch
                    work = partial(self._read_partitions, sides, dataset, batch)
                    tasks.append(Task(id=str(batch[0].name), work=work))
        if with_indexes:
            tasks += listing_tasks(self._session, self._listed(), self._put_read, self.warnings)
        for name, error in self._session.run_all("reading", tasks).items():
            if error and name not in wanted:
                self.warnings.append(f"the indexes of {name} could not be listed: {error}")
            for table in wanted.get(name, ()) if error else ():
                self._put(replace(table, problem=f"its partitions could not be listed: {error}"))

    def count_rows(self) -> None:
        """Add the partitions of snapshots and Iceberg tables, which no listing shows."""
        for found in counted_tables(self._session, self._listed()):
            self._put_read(found)

    def _list(self, kind: Kind, dataset: DatasetName) -> None:
        for found in handler(kind).listing(self._session, dataset):
            self._put(found)

    def _read(self, listed: Object) -> None:
        resource = handler(listed.kind).get(self._session, listed.name)
        if resource is None:
            raise ServiceError(f"{listed.name} was not found", Failure.NOT_FOUND)
        # A table may have become a view since it was listed.
        kind = Kind.of_table(resource["type"]) if "type" in resource else listed.kind
        found = replace(listed, kind=kind, resource=resource)
        asks = found.may_have_row_policies and found.name not in self._without_policies
        policies = self._row_policies(found.name) if asks else ()
        if self._settings.table_access and handler(kind).has_grants:
            found = replace(found, grants=self._catalog.grants(found.name, kind)[0])
        self._forget(listed)
        self._put_read(replace(found, row_policies=policies))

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
        names, like = (
            [table.name for table in tables],
            self._settings.query(sides, dataset.name, ""),
        )
        listed = yield from list_partitions(self._session, names, like, sides.destination.name)
        now = self._session.bigquery_time()
        for table in tables:
            listing = listed[table.name]
            if listing.warning:
                self.warnings.append(listing.warning)
            self._put(listing.added_to(table, now))

    def _objects_to_read(self) -> Iterator[Object]:
        for sides in self._readable_sides():
            swapped = set(filter(None, map(replaced_by, sides.destination.staging)))
            for match in match_objects(sides):
                if match.destination_name in swapped or self._must_be_read(match):
                    yield from match.objects

    def _must_be_read(self, match: Match) -> bool:
        if not self._settings.selects(match):
            return False
        if match.source:
            return not match.source.unchanged
        settings, ledger = self._settings, match.sides.destination.ledger
        # Someone else's object is only named, unless an option or an old stamp may let it go.
        is_foreign = (
            ledger
            and ledger.exists
            and not match.record
            and not stamps_of(match.destination, source=None)
        )
        is_kept = is_foreign and not (settings.allow_overwrite or settings.allow_reverse)
        return is_removed(self._settings, match) and not is_kept

    def _readable_sides(self) -> list[Sides]:
        return [s for s in self.current_sides() if not s.problem]

    def _listed(self) -> Listed:
        return [(sides, self._matches(sides)) for sides in self._readable_sides()]

    def _matches(self, sides: Sides) -> list[Match]:
        return [match for match in match_objects(sides) if self._settings.selects(match)]

    def _put(self, found: Object) -> None:
        dataset = found.name.parent
        found = Source.of(found) if dataset in self._sources else found
        self._objects[dataset][found.kind, found.name] = found

    def _put_read(self, found: Object) -> None:
        self._put(found)
        self.read.add(found.name)

    def _forget(self, found: Object) -> None:
        del self._objects[found.name.parent][found.kind, found.name]

    def _filled(self, dataset: Dataset) -> Dataset:
        found = sorted(self._objects[dataset.name].values(), key=lambda o: (o.name.name, o.kind))
        return replace(
            dataset.holding(found),
            gone=tuple(o for o in self._gone if o.name.parent == dataset.name),
            pruned=frozenset(o.name for o in found if self._is_pruned(o)),
            problem=self._problems.get(dataset.name) or dataset.problem,
        )

    def _is_pruned(self, found: Object) -> bool:
        prunes = self._settings.prune_outside_window
        return prunes and self._settings.is_outside_shard(found.kind, found.name)
