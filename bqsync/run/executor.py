"""Carry out a plan's steps, and report their progress."""

import logging
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial
from typing import assert_never

from bqsync.backups.keep import BackupWriter
from bqsync.errors import BqsyncError, Failure, ServiceError
from bqsync.gcp.failures import insert_or_update
from bqsync.model import actions
from bqsync.model.actions import Piece
from bqsync.model.names import DatasetName
from bqsync.model.objects import Inventory, Kind, Sides
from bqsync.model.plan import NoNewRowPolicy, NoRowPolicy, Step, Subject
from bqsync.model.results import Progress
from bqsync.model.schema import Json
from bqsync.model.scratch import RunId
from bqsync.run.access import change_access, change_grants
from bqsync.run.outcomes import LASTING, is_own_failure
from bqsync.run.records import LedgerWriter
from bqsync.run.tables import TableWriter
from bqsync.session.scheduler import Ending, Task, Work
from bqsync.session.session import Session
from bqsync.state.labels import with_created_label
from bqsync.transfer.checks import (
    DestinationChecker,
    SourceChecker,
    check_no_new_row_policy,
    check_no_row_policy,
)
from bqsync.transfer.files import FileMover
from bqsync.transfer.jobs import RowMover, ShortfallError

_log = logging.getLogger(__name__)
# Without a lease, only its age shows that a run is dead.
_ABANDONED_SECONDS = 24 * 3600


class Executor:
    """Runs steps on the scheduler.

    `own_runs` are the run ids in the names of this process's staging tables and files.
    """

    def __init__(self, session: Session, own_runs: Collection[RunId], inventory: Inventory) -> None:
        self._sides: dict[object, Sides] = {
            sides.destination.name: sides for sides in inventory.sides
        }
        self._sources = SourceChecker(session)
        self._destinations = DestinationChecker(session, self._sides)
        self._session, self._own_runs = session, own_runs
        self._steps: dict[str, Step] = {}
        self._in_use: set[Subject] = set()
        self._catalog = session.connection.catalog
        self._files, self._progress = FileMover(session), ProgressCounter(session, ())
        self._tables, self._rows = TableWriter(session), RowMover(session, self._files)
        self._backups = BackupWriter(session, self._tables.warnings)
        self._ledger = LedgerWriter(session, self._tables)
        self.created: dict[DatasetName, Json] = {}

    @property
    def warnings(self) -> list[str]:
        return self._tables.warnings

    def run(self, steps: Sequence[Step]) -> dict[str, Ending]:
        """Run these steps. Dependencies outside the list count as done."""
        known = self._steps = {step.id: step for step in steps}
        ranks: dict[Subject, int] = {}
        tasks = [
            Task(
                id=step.id,
                work=partial(self._run_step, step),
                needs=[need for need in step.needs if need in known],
                after=[need for need in step.after if need in known],
                # An object that has been started is finished before others are.
                rank=0 if step.subject.kind is Kind.DATASET else ranks.setdefault(step.subject, at),
                essential=step.tidy or self._follows_a_drop(step),
            )
            for at, step in enumerate(steps)
        ]
        self._progress = ProgressCounter(self._session, steps)

        def on_end(name: str, ending: Ending) -> None:
            if name in self._session.jobs.maybe_running:
                self._in_use.add(known[name].subject)
            self._progress.add(known[name], ending)
            self._ledger.note_ending(known[name], ending)

        return self._session.scheduler.run(tasks, on_end)

    def _follows_a_drop(self, step: Step) -> bool:
        """Whether a step puts back a dropped object, and so must run despite an interrupt."""
        if isinstance(step.action, actions.RestoreIam):
            return True
        if not isinstance(step.action, actions.Rename | actions.CreateTable | actions.OwnAction):
            return False
        needed = (self._steps[need] for need in step.needs if need in self._steps)
        return any(isinstance(s.action, actions.Drop) and s.subject == step.subject for s in needed)

    def _run_step(self, step: Step) -> Work[None]:
        try:
            yield from self._perform(step)
        except ShortfallError:
            for undo in step.undo:
                yield from self._act(undo)
            raise
        except ServiceError as error:
            if not step.fallback or error.failure not in LASTING:
                raise
            for fallback in step.fallback:
                yield from self._perform(fallback)

    def _perform(self, step: Step) -> Work[None]:
        _log.debug("Starting %s", step.id)
        if isinstance(step.action, actions.Drop):
            # The wait comes first, so that the source is looked at just before the deletion.
            yield from self._session.jobs.pace(step.action.piece)
        if isinstance(step.precondition, NoRowPolicy):
            yield from check_no_row_policy(self._session, step.precondition)
        elif isinstance(step.precondition, NoNewRowPolicy):
            check_no_new_row_policy(self._session, step.precondition)
        elif step.precondition:
            yield from self._sources.check(self._sides[step.subject.dataset], step.precondition)
        yield from self._destinations.check(step)
        yield from self._act(step)

    def _act(self, step: Step) -> Work[None]:
        tables, rows, catalog, ledger = self._tables, self._rows, self._catalog, self._ledger
        match action := step.action:
            case actions.TakeFingerprints() | actions.Checkpoint():
                pass
            case actions.CreateDataset():
                self._create_dataset(action)
            case actions.CreateTable():
                yield from tables.create(action)
            case actions.UpdateTable():
                yield from tables.update(action)
            case actions.SetForeignKeys():
                yield from tables.set_foreign_keys(action)
            case actions.PutRowPolicy():
                yield from self._session.jobs.pace(Piece(action.table))
                insert_or_update(
                    partial(catalog.put_row_policy, action.table, action.policy), action.exists
                )
            case actions.DropRowPolicy():
                catalog.delete_row_policy(action.table, action.name)
            case actions.Copy(destination=piece) if action.statement:
                job, made = yield from rows.copy_by_statement(step, action)
                ledger.note_job(step, job)
                tables.record_read(piece.table, made)
            case actions.Copy():
                ledger.note_job(step, (yield from rows.copy(step, action)))
            case actions.Clone():
                yield from rows.run_ddl(step, action.query)
                tables.record_clone(action.table)
            case actions.CopyToStaging():
                yield from rows.copy_to_staging(step, action)
            case actions.Extract():
                yield from rows.extract(step, action)
            case actions.Export():
                yield from rows.export(step, action)
            case actions.MoveFiles():
                yield from self._files.move(action, partial(self._progress.add_bytes, step))
            case actions.Load():
                if load := (yield from rows.load(step, action)):
                    ledger.note_job(step, load)
            case actions.ChangeRows():
                ledger.note_job(step, (yield from rows.change_rows(step, action)))
            case actions.MarkReady():
                yield from tables.mark_ready(action)
            case actions.Rename():
                tables.check_rename(action.staging)
                ledger.note_job(step, (yield from rows.run_ddl(step, action.query)))
            case actions.CopyIntoPlace():
                ledger.note_job(step, (yield from rows.copy_into_place(step, action)))
            case actions.RestoreIam():
                tables.restore_iam(action)
            case actions.Drop():
                tables.drop(action)
            case actions.DropStaging():
                if self._may_remove(step, RunId.of_staging(action.table.name)):
                    tables.drop_staging(action.table)
            case actions.RemoveFiles():
                if self._may_remove(step, RunId.of_folder(action.folder)):
                    yield from self._files.remove(action.folder)
            case actions.ChangeAccess():
                change_access(catalog, action)
            case actions.ChangeGrants():
                change_grants(catalog, action)
            case actions.OwnAction():
                yield from action.perform(self._session, step.id) or ()
            case actions.CreateLedger():
                yield from tables.create_ledger(action)
            case actions.WriteRecords():
                yield from ledger.write(step, action, self._sides[step.subject.dataset])
            case actions.CompactLedger():
                yield from ledger.run(step, action.ledger, action.query)
            case actions.RecordRun():
                yield from self._backups.create_table(action.record, action.resource)
            case actions.BackUp():
                yield from self._backups.back_up(step, action)
            case actions.SetIam():
                catalog.set_table_iam(action.table, action.bindings)
            case actions.SetLabels():
                catalog.label_dataset(action.dataset, action.labels, etag=None)
            case _:
                assert_never(action)

    def _create_dataset(self, action: actions.CreateDataset) -> None:
        sides = self._sides.get(action.dataset)
        resource = with_created_label(action.resource, sides.pair) if sides else action.resource
        try:
            self.created[action.dataset] = self._catalog.create_dataset(action.dataset, resource)
        except ServiceError as error:
            if error.failure is not Failure.EXISTS:
                raise

    def _may_remove(self, step: Step, owner: RunId | None) -> bool:
        session = self._session
        if owner is None:
            return False
        if owner in self._own_runs:
            if step.subject in self._in_use:
                raise BqsyncError("a job that uses it may still be running")
            return True
        abandoned = session.bigquery_time() > owner.started + _ABANDONED_SECONDS
        leases, dataset = session.leases, step.subject.dataset
        # A lease on the ledger does not keep out a Data Owner's run, or a first one.
        is_alone = leases.holds(dataset) and dataset not in leases.denied and not leases.lost
        return abandoned or is_alone


class ProgressCounter:
    """Counts finished objects and bytes, for progress, for the log and for the bill."""

    def __init__(self, session: Session, steps: Sequence[Step]) -> None:
        self._session = session
        objects = (s for s in steps if s.subject.kind is not Kind.DATASET and not s.tidy)
        self._counted = {step.id: step for step in objects}
        self._left = Counter(step.subject for step in self._counted.values())
        self._failed: set[Subject] = set()
        # Bytes that were shown as their files moved, and that a load has yet to claim.
        self._shown: Counter[Subject] = Counter()
        total = sum(step.bytes_moved for step in steps)
        self._progress = Progress("writing", 0, len(self._left), 0, total)

    def add_bytes(self, step: Step, size_bytes: int) -> None:
        """Show part of the bytes of a load that is still to come."""
        self._shown[step.subject] += size_bytes
        self._report(0, size_bytes)

    def add(self, step: Step, ending: Ending) -> None:
        if step.id not in self._counted:
            return
        if ending is None:
            self._session.budget.spend(moved=step.bytes_moved)
        else:
            self._failed.add(step.subject)
        if is_own_failure(ending):
            _log.info("Failed %s: %s", step.id, ending)
        self._left[step.subject] -= 1
        finished = self._left[step.subject] == 0
        if finished and step.subject not in self._failed:
            _log.info("Finished %s", step.subject)
        shown = min(self._shown[step.subject], step.bytes_moved)
        self._shown[step.subject] -= shown
        self._report(finished, step.bytes_moved - shown)

    def _report(self, objects: int, size_bytes: int) -> None:
        if objects or size_bytes:
            self._progress = replace(
                self._progress,
                objects_done=self._progress.objects_done + objects,
                bytes_done=self._progress.bytes_done + size_bytes,
            )
            self._session.report(self._progress)
