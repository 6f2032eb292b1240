"""Find the run that a restore is to undo, and read the records of its backups."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import partial

from bqsync.backups.dataset import read_listing
from bqsync.backups.store import (
    Backup,
    BackupListing,
    ListedRecord,
    object_key,
    read_record,
    record_name,
)
from bqsync.config.commands import LAST
from bqsync.errors import BqsyncError, PreflightError, UsageError
from bqsync.kinds import handler
from bqsync.model.names import DatasetName, ObjectName
from bqsync.model.objects import Kind, Object
from bqsync.model.plan import Outcome, State, Subject
from bqsync.model.schema import Json
from bqsync.session.scheduler import Task
from bqsync.session.session import Session


@dataclass(frozen=True, kw_only=True)
class RestorePoint:
    """The backups of a run, by their records. `failed` are those that could not be read.

    `started_ms` is when the run began to change each destination. `dropped` are the objects that
    had grants or were authorized, and lost that by being dropped, so that no one revoked it.
    With `--to`, `origins` has the name that each table had, by the one that it gets.
    """

    run: str
    started_ms: dict[DatasetName, int]
    backups: dict[ObjectName, Backup]
    failed: list[Outcome]
    dropped: frozenset[Subject] = frozenset()
    origins: dict[ObjectName, ObjectName] = field(default_factory=dict)

    def is_newer(self, found: Object) -> bool:
        """Whether an object was created by the run, or after it."""
        started_ms = self.started_ms.get(found.name.parent)
        return started_ms is not None and found.created_ms >= started_ms


class RestorePointReader:
    """Reads a restore point, perhaps several times: a run that is not over keeps adding to it.

    `asked` is a run's id or "last". `only`, if given, names the objects that are wanted.
    """

    def __init__(self, asked: str, only: Collection[ObjectName] | None) -> None:
        self._asked, self.only = asked, only
        self._read: dict[ObjectName, Backup] = {}

    def read(self, session: Session) -> RestorePoint:
        listing = find_backups(session)
        run = self._asked = _chosen_run(listing, self._asked)
        started_ms: dict[DatasetName, int] = {}
        for part in listing.parts_of(run):
            if self.only is None or part.destination in {name.parent for name in self.only}:
                started_ms.setdefault(part.destination, part.created_ms)
        records = {r: name for name in started_ms for r in listing.first_records(run, name)}
        if self.only is not None:
            records = _selected(records, self.only, run)
        tasks = [
            Task(id=str(record.name), work=partial(self._read_record, session, record.name))
            for record in records
            if record.name not in self._read
        ]
        endings = session.run_all("reading", tasks)
        failed = [
            Outcome(
                subject=Subject(Kind.UNKNOWN, destination.child(record.title)),
                source=record.name,
                state=State.FAILED,
                reason=str(error),
                code="unreadable",
            )
            for record, destination in records.items()
            if (error := endings.get(str(record.name)))
        ]
        backups = {r.name: self._read[r.name] for r in records if r.name in self._read}
        point = RestorePoint(run=run, started_ms=started_ms, backups=backups, failed=failed)
        # A run that finished another's work may have backed up what the first one created.
        wanted = {
            name: backup
            for name, backup in backups.items()
            if not (point.is_newer(backup.original) and _now(session, backup.original))
        }
        granted = (b.original for b in wanted.values() if b.iam or b.authorized_in)
        dropped = (Subject(o.kind, o.name) for o in granted if _was_dropped(session, listing, o))
        return replace(point, backups=wanted, dropped=frozenset(dropped))

    def _read_record(self, session: Session, name: ObjectName) -> None:
        catalog = session.connection.catalog
        backup = read_record(name, catalog.table(name) or {})
        if backup.clone and catalog.table(backup.clone) is None:
            raise BqsyncError(f"its backup {backup.clone} has been deleted")
        self._read[name] = backup


def find_backups(session: Session) -> BackupListing:
    connection, dataset = session.connection, session.settings.backup_dataset
    assert dataset
    if connection.catalog.dataset(dataset) is None:
        raise PreflightError(f"the backup dataset {dataset} does not exist; check its name")
    return read_listing(connection, dataset)


def _chosen_run(listing: BackupListing, asked: str) -> str:
    runs, dataset = listing.runs(), listing.dataset
    run = asked.strip().lower()
    if run == LAST:
        # Never a restore: repeating a restore that was killed must finish it, not undo it.
        syncs = [found for found in runs if found.command == "sync"]
        later = [name for name in listing.unreadable if not syncs or name > syncs[-1].run]
        if not syncs and not later:
            raise PreflightError(f"{dataset} holds the backups of no sync; they may have expired")
        run = max(later) if later else syncs[-1].first_run
    if run in listing.unreadable:
        raise PreflightError(
            f"the record of run {run} in {dataset} is damaged, or was made by a later bqsync"
        )
    if run not in {found.run for found in runs}:
        raise PreflightError(
            f"{dataset} holds no backups of a run {asked!r}; they may have expired. "
            f"`bqsync restore --backup-dataset {dataset}` lists the runs"
        )
    return run


def _selected(
    records: dict[ListedRecord, DatasetName], only: Collection[ObjectName], run: str
) -> dict[ListedRecord, DatasetName]:
    kinds = (Kind.TABLE, Kind.ROUTINE)
    names = {(name.parent, object_key(kind, name)): name for name in only for kind in kinds}
    selected = {record: d for record, d in records.items() if (d, record.key) in names}
    if unknown := {*only} - {names[d, record.key] for record, d in selected.items()}:
        raise UsageError(
            *(f"--only: run {run} has no backup of {name}" for name in sorted(unknown))
        )
    return selected


def _was_dropped(session: Session, listing: BackupListing, original: Object) -> bool:
    """Whether an object is missing, or was until a restore that has not ended made it again."""
    if (now := _now(session, original)) is None:
        return True
    name, created_ms = original.name, int(now.get("creationTime", 0))
    runs = [r for r in listing.run_records if r.destination == name.parent]
    maker = next((r for r in reversed(runs) if r.created_ms <= created_ms), None)
    if maker is None or maker.command != "restore" or maker.ended:
        return False
    # A restore backs up what it replaces.
    record = record_name(listing.dataset, maker.run, original.kind, name)
    return all(each.name != record for each in listing.records)


def _now(session: Session, original: Object) -> Json | None:
    return handler(original.kind).get(session, original.name)
