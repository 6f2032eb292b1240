"""Plan and make a backup before the first step that changes each object."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cached_property

from bqsync.backups.store import (
    Backup,
    BackupListing,
    RunCommand,
    RunRecord,
    clone_name,
    record_name,
    record_resource,
)
from bqsync.errors import BqsyncError, Failure, ServiceError
from bqsync.gcp.jobs import encrypted_with
from bqsync.gcp.rest import CREATE_RATE
from bqsync.model import actions
from bqsync.model.actions import Piece
from bqsync.model.matches import match_objects
from bqsync.model.names import DatasetName, ObjectName
from bqsync.model.objects import Kind, Object
from bqsync.model.plan import Loss, Outcome, Plan, Risk, Step, Subject
from bqsync.model.schema import Json
from bqsync.planning.access import granted
from bqsync.planning.context import Context
from bqsync.planning.records import is_change
from bqsync.read.resources import normal_table
from bqsync.session.jobs import JobOrder
from bqsync.session.scheduler import StoppedError, Work
from bqsync.session.session import Session
from bqsync.sql.metadata import backup_statement
from bqsync.transfer.checks import UnlikeSourceError, check_clone

# A backup must not expire before the change that it is made for has ended.
_SHORTEST_LIFE_SECONDS = 600


def loss_in(dataset: DatasetName, outcomes: Iterable[Outcome]) -> Loss:
    return sum((each.loss for each in outcomes if each.subject.dataset == dataset), Loss())


@dataclass(frozen=True, kw_only=True)
class BackupPlanner:
    """Adds backups to a plan. `run` stays the same in each round, unlike the context's."""

    context: Context
    listing: BackupListing
    run: str
    command: RunCommand
    expires_ms: int

    def with_backups(self, plan: Plan) -> Plan:
        steps: list[Step] = []
        # For each dataset and object, the steps that its changes need.
        first: dict[Subject, tuple[str, ...]] = {}
        for step in plan.steps:
            if not is_change(step):
                steps.append(step)
                continue
            dataset = Subject(Kind.DATASET, step.subject.dataset)
            if dataset not in first:
                added = list(self._record_run(dataset, plan))
                first[dataset] = tuple(each.id for each in added)
                steps += added
            if step.subject not in first:
                added = list(self._back_up(step, first[dataset]))
                first[step.subject] = (*first[dataset], *(each.id for each in added))
                steps += added
            steps.append(replace(step, needs=(*step.needs, *first[step.subject])))
        return replace(plan, steps=tuple(steps))

    def _record_run(self, subject: Subject, plan: Plan) -> Iterator[Step]:
        """Yield the step that records the run, even one that only creates, for `restore last`."""
        destination = subject.dataset
        if any(
            r.run == self.run and r.destination == destination for r in self.listing.run_records
        ):
            return
        record = RunRecord(
            run=self.run,
            first_run=self._first_run,
            command=self.command,
            destination=destination,
            expires_ms=self.expires_ms,
            loss=loss_in(destination, plan.outcomes),
        )
        created = (s for s in plan.steps if isinstance(s.action, actions.CreateDataset))
        yield Step(
            id=f"{subject}: record run",
            subject=subject,
            action=actions.RecordRun(record.name(self.listing.dataset), record.resource()),
            reason="so that it can be undone",
            risk=Risk.ADD,
            needs=tuple(step.id for step in created if step.subject == subject),
        )

    def _back_up(self, change: Step, needs: tuple[str, ...]) -> Iterator[Step]:
        """Yield the backup, unless the object is new or an earlier round has made one."""
        subject, name = change.subject, change.subject.name
        assert isinstance(name, ObjectName)
        key = Subject(subject.kind.namespace, name)
        record = record_name(self.listing.dataset, self.run, subject.kind, name)
        if key not in self._existing or record in self._recorded:
            return
        clone = clone_name(record, self.context.run)
        sql = backup_statement(table=name, clone=clone, expires_ms=self.expires_ms)
        action = actions.BackUp(
            name=name,
            is_routine=subject.kind is Kind.ROUTINE,
            record=record,
            clone=clone,
            query=actions.Query(sql, self.context.inventory.sides[0].destination.location),
            expires_ms=self.expires_ms,
            authorized_in=tuple(self._authorized.get(key, ())),
            copy_of=self._copies.get(key),
        )
        # It waits as the change does, so that it is made as late as possible.
        yield Step(
            id=f"{subject}: back up",
            subject=subject,
            action=action,
            reason="it is about to change",
            risk=Risk.ADD,
            needs=(*change.needs, *needs),
            after=change.after,
            conditional=change.conditional,
        )

    @cached_property
    def _first_run(self) -> str:
        """Return the run that was cut short and that this one finishes, or else this one."""
        records = self.listing.run_records
        own = (r for r in records if r.run == self.run)
        cut_short = (
            r
            for r in records
            if not r.ended and r.command == self.command
            if r.destination in self.context.taken_over
        )
        return next((record.first_run for record in (*own, *cut_short)), self.run)

    @cached_property
    def _existing(self) -> set[Subject]:
        all_sides = self.context.inventory.sides
        return {
            Subject(o.kind.namespace, o.name)
            for sides in all_sides
            for o in sides.destination.objects
        }

    @cached_property
    def _copies(self) -> dict[Subject, ObjectName]:
        """The source of each object that is wholly as a sync left it."""
        return {
            match.key: record.source
            for sides in self.context.inventory.sides
            for match in match_objects(sides)
            if (record := match.record) and (found := match.destination)
            if record.describes(found) and isinstance(record.source, ObjectName)
            if len(match.own_partitions) == len(found.partitions)
        }

    @cached_property
    def _recorded(self) -> set[ObjectName]:
        return {record.name for record in self.listing.records}

    @cached_property
    def _authorized(self) -> dict[Subject, list[DatasetName]]:
        found: dict[Subject, list[DatasetName]] = {}
        for dataset in (sides.destination for sides in self.context.inventory.sides):
            for subject in filter(None, map(granted, (dataset.resource or {}).get("access", ()))):
                found.setdefault(subject, []).append(dataset.name)
        return found


class BackupWriter:
    """Makes backups. An object's record is written last, so a backup with a record is complete."""

    def __init__(self, session: Session, warnings: list[str]) -> None:
        self._session, self._jobs, self._warnings = session, session.jobs, warnings
        self._catalog = session.connection.catalog

    def create_table(self, name: ObjectName, resource: Json) -> Work[None]:
        yield from self._jobs.wait(self._jobs.pacer.reserve("tables.insert", CREATE_RATE))
        try:
            self._catalog.create_table(name, resource)
        except ServiceError as error:
            # Only this run uses the name, so the reply to an earlier attempt was lost.
            if error.failure is not Failure.EXISTS:
                raise

    def back_up(self, step: Step, action: actions.BackUp) -> Work[None]:
        try:
            yield from self._back_up(step, action)
        except StoppedError:
            raise
        except BqsyncError as error:
            reason = f"it was not touched, as no backup could be made: {error}"
            raise BqsyncError(reason) from error

    def _back_up(self, step: Step, action: actions.BackUp) -> Work[None]:
        if action.expires_ms / 1000 < self._session.bigquery_time() + _SHORTEST_LIFE_SECONDS:
            raise BqsyncError("the run has lasted as long as --keep-backups; raise that")
        original = self._read(action)
        if original is None:
            return
        iam = {} if action.is_routine else self._catalog.table_iam(action.name)
        clone = None
        if original.kind is Kind.TABLE:
            yield from self._clone(step, action, original)
            clone = self._checked_clone(action, original)
        backup = Backup(
            original=original,
            clone=clone.name if clone else None,
            rows=int(clone.resource.get("numRows", 0)) if clone else 0,
            iam=tuple(iam.get("bindings", ())),
            authorized_in=action.authorized_in,
            copy_of=action.copy_of,
        )
        yield from self.create_table(action.record, record_resource(backup, action.expires_ms))

    def _read(self, action: actions.BackUp) -> Object | None:
        name, catalog = action.name, self._catalog
        resource = catalog.routine(name) if action.is_routine else catalog.table(name)
        if resource is None:
            return None
        kind = Kind.ROUTINE if action.is_routine else Kind.of_table(resource["type"])
        has_policies = Object(name, kind, resource).may_have_row_policies
        policies = catalog.row_policies(name) if has_policies else ()
        return Object(name, kind, resource, row_policies=policies)

    def _clone(self, step: Step, action: actions.BackUp, table: Object) -> Work[None]:
        if table.streaming:
            raise BqsyncError(
                "a clone lacks the rows in its streaming buffer; run again once they are stored"
            )
        if not table.fields:
            # No job takes a table that has no columns, and so no rows.
            expiry = {"expirationTime": str(action.expires_ms)}
            yield from self.create_table(action.clone, normal_table(table.resource) | expiry)
            return
        order = JobOrder(step=step.id, dataset=step.subject.dataset, location=action.query.location)
        statement = {"query": action.query.sql, "useLegacySql": False}
        try:
            yield from self._jobs.job(order, lambda _: {"query": statement})
        except ServiceError as error:
            # A clone of a clone can go only so deep, and cannot leave its organization.
            if error.failure not in (Failure.PERMANENT, Failure.QUOTA):
                raise
            yield from self._jobs.job(order, lambda _: {"copy": _full_copy(action, table)})
            self._warnings.append(
                f"the backup of {table.name} is a full copy, billed as storage, since BigQuery "
                f"refused a clone: {error}"
            )

    def _checked_clone(self, action: actions.BackUp, table: Object) -> Object:
        """Name the clone's table, set the expiry that a copy job may ignore, and check the rest."""
        patch = {"expirationTime": str(action.expires_ms), "friendlyName": table.name.name}
        resource = self._catalog.patch_table(action.clone, patch, etag=None)
        policies = self._catalog.row_policies(action.clone)
        clone = Object(action.clone, Kind.TABLE, resource, row_policies=policies)
        try:
            check_clone(clone, table, is_exact=False)
        except UnlikeSourceError:
            self._catalog.delete_table(Piece(action.clone))
            raise
        return clone


def _full_copy(action: actions.BackUp, table: Object) -> Json:
    expires = datetime.fromtimestamp(action.expires_ms // 1000, UTC)
    return {
        "sourceTables": [table.name.reference()],
        "destinationTable": action.clone.reference(),
        "destinationExpirationTime": f"{expires:%Y-%m-%dT%H:%M:%SZ}",
        "writeDisposition": "WRITE_EMPTY",
        **encrypted_with(table.key),
    }
