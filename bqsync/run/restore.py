"""A restore: a sync whose source objects are a run's backups, under their original names."""

from collections.abc import Container, Iterator, Sequence
from dataclasses import replace
from functools import partial

from bqsync.errors import BqsyncError, PreflightError, UsageError
from bqsync.model.backups import Backup
from bqsync.model.matches import Match, match_objects
from bqsync.model.names import DatasetName, ObjectName, Pair
from bqsync.model.objects import Inventory, Kind, Object, Sides
from bqsync.model.plan import Outcome, Plan, State, Subject
from bqsync.model.schema import Json
from bqsync.model.scratch import RunId
from bqsync.planning.context import Context
from bqsync.planning.restore import BackupTranslator, RestoreFinisher, authorization
from bqsync.run.backups import check_backup_dataset, with_backups
from bqsync.run.inventory import read_inventory
from bqsync.run.prepare import RoundPlanner, decide, make_context
from bqsync.run.restore_point import RestorePoint, RestorePointReader
from bqsync.run.scheduler import Task
from bqsync.run.session import Session
from bqsync.state.stamps import stamps_of


class RestorePlanner(RoundPlanner):
    """Plans the rounds of a restore. It is made from a session whose settings have no pairs yet.

    Its own `session` pairs the backup dataset with each dataset that the restore may change.
    """

    def __init__(self, unpaired: Session, run: str | None) -> None:
        if not run:
            raise UsageError("give the run to undo, or last")
        settings, dataset = unpaired.settings, unpaired.settings.backup_dataset
        assert dataset
        self._reader = RestorePointReader(run, settings.only)
        self._point = self._reader.read(unpaired)
        destinations = _destinations(unpaired, self._point)
        pairs = tuple(Pair(source=dataset, destination=name) for name in destinations)
        paired = replace(settings, pairs=pairs, only=None)
        super().__init__(Session(paired, unpaired.connection, unpaired.report))

    def read(
        self, datasets: Inventory, run: RunId, uncopyable: frozenset[ObjectName] = frozenset()
    ) -> Context:
        session = self.session
        check_backup_dataset(session, datasets.sides)
        # The run may have been writing until this one got its leases.
        point = self._point = self._reader.read(session)
        if point.started_ms.keys() - {pair.destination for pair in session.settings.pairs}:
            raise PreflightError(f"run {point.run} has gone on to more datasets; restore it again")
        all_sides = tuple(_read_sides(session, point, sides) for sides in datasets.sides)
        inventory = replace(datasets, sides=all_sides)
        # A copy job cannot remove the key that a clone took from the backup dataset.
        uncopyable = uncopyable.union(
            clone.known_as
            for sides in all_sides
            for clone in sides.source.objects
            if clone.key and clone.backup_of and not clone.backup_of.key
        )
        translator = BackupTranslator(session.settings, session.bigquery_time())
        context = make_context(session, inventory, translator, run, uncopyable)
        return replace(context, copy_of=dict(_copies(point, all_sides)))

    def plan(self, context: Context, *, scan: bool = True) -> Plan:
        session, point, inventory = self.session, self._point, context.inventory
        backups = {Subject(b.original.kind, b.original.name): b for b in point.backups.values()}
        finisher = RestoreFinisher(
            inventory=inventory,
            backups=backups,
            iam=_read_iam(session, inventory, backups),
            left=[*point.failed, *(o for s in inventory.sides for o in self._created_since(s))],
        )
        plan = finisher.finish(decide(session, context, scan=scan))
        return with_backups(session, context, plan)

    def _created_since(self, sides: Sides) -> Iterator[Outcome]:
        point = self._point
        only, failed = self._reader.only, {outcome.subject.name for outcome in point.failed}
        backed_up = {backup.clone or record for record, backup in point.backups.items()}
        for match in match_objects(sides):
            found = match.destination
            if not found or match.source_name in backed_up or found.name in failed:
                continue
            if point.is_newer(found) and (only is None or found.name in only):
                yield Outcome(
                    subject=match.subject,
                    source=None,
                    state=State.SKIPPED,
                    reason=f"created by or after run {point.run}, so it is left in place",
                    code="created-since",
                )


def _copies(
    point: RestorePoint, all_sides: Sequence[Sides]
) -> Iterator[tuple[Subject, ObjectName]]:
    """Yield the source of each object that was a copy. An earlier release's backup has a stamp."""
    backups = {(b.original.kind, b.original.name): b for b in point.backups.values()}
    for match in (match for sides in all_sides for match in match_objects(sides)):
        if backup := backups.get((match.kind, match.destination_name)):
            recorded = match.record.source if match.record else None
            if backup.copy_of:
                yield match.key, backup.copy_of
            elif isinstance(recorded, ObjectName) and backup.predates_ledger:
                # Views and routines had no stamps, and every sync overwrote them.
                has_stamp = bool(stamps_of(backup.original, source=recorded))
                if has_stamp or match.kind is not Kind.TABLE:
                    yield match.key, recorded


def _destinations(session: Session, point: RestorePoint) -> list[DatasetName]:
    """Return the datasets that the run changed, and those that authorized something in them."""
    authorizing = (name for backup in point.backups.values() for name in backup.authorized_in)
    named = sorted({*point.started_ms, *authorizing})
    found = [name for name in named if session.connection.catalog.dataset(name)]
    if missing := sorted(point.started_ms.keys() - found):
        raise PreflightError(*(f"{name} no longer exists; create it again" for name in missing))
    return found


def _read_sides(session: Session, point: RestorePoint, sides: Sides) -> Sides:
    name = sides.destination.name
    backups = {n: b for n, b in point.backups.items() if b.original.name.parent == name}
    sources = [_as_source(record, backup) for record, backup in backups.items()]
    sources += _other_materialized_views(session, sides, sources)
    # The destination keeps its own access list, and regains what it authorized.
    regained = (b.original for b in point.backups.values() if name in b.authorized_in)
    access = [*(sides.destination.resource or {}).get("access", ()), *map(authorization, regained)]
    source = replace(sides.source, resource=(sides.source.resource or {}) | {"access": access})
    alone = Inventory((replace(sides, source=source),))
    (read,) = read_inventory(session, alone, backups=sources).sides
    rows = {backup.clone: backup.rows for backup in backups.values() if backup.clone}
    objects = tuple(_checked(found, rows.get(found.name)) for found in read.source.objects)
    return replace(read, source=replace(read.source, objects=objects))


def _as_source(record: ObjectName, backup: Backup) -> Object:
    """A clone is read as any table is. Other objects are whole in their records."""
    return replace(backup.original, name=backup.clone or record, backup_of=backup.original)


def _other_materialized_views(
    session: Session, sides: Sides, sources: Sequence[Object]
) -> list[Object]:
    """Let each be its own source, so that it is made again if its base table is rebuilt."""
    catalog, dataset = session.connection.catalog, sides.destination.name
    known = {source.known_as for source in sources if source.kind is not Kind.ROUTINE}
    views = []
    for entry in catalog.tables(dataset):
        name = ObjectName.of(entry["tableReference"])
        wanted = entry.get("type") == Kind.MATERIALIZED_VIEW.name and name not in known
        if wanted and not RunId.of_staging(name.name) and (resource := catalog.table(name)):
            view = Object(name, Kind.MATERIALIZED_VIEW, resource)
            views.append(replace(view, name=sides.source.name.child(name.name), backup_of=view))
    return views


def _checked(clone: Object, rows: int | None) -> Object:
    """A clone can be written to. Its partitions expire as its table's would have."""
    expires = "expirationMs" in clone.resource.get("timePartitioning", {})
    found = int(clone.resource.get("numRows", 0))
    if rows is None or clone.problem or found == rows or (expires and found < rows):
        return clone
    return replace(
        clone, problem=f"someone has changed it: it had {rows:,} rows, and has {found:,}"
    )


def _read_iam(
    session: Session, inventory: Inventory, wanted: Container[Subject]
) -> dict[Subject, Sequence[Json]]:
    """Return the IAM bindings of the wanted tables and views that exist."""
    found: dict[Subject, Sequence[Json]] = {}

    def read(match: Match) -> None:
        policy = session.connection.catalog.table_iam(match.destination_name)
        found[match.subject] = policy.get("bindings", ())

    tasks = [
        Task(id=str(match.subject), work=partial(read, match))
        for sides in inventory.sides
        for match in match_objects(sides)
        if match.subject in wanted and match.destination and match.kind is not Kind.ROUTINE
    ]
    for name, error in session.run_all("reading", tasks).items():
        if error:
            raise BqsyncError(f"the IAM policy of {name} could not be read: {error}") from error
    return found
