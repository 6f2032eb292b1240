"""Put a backup in front of the first step that changes each object."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from bqsync.model import actions
from bqsync.model.backups import RunCommand
from bqsync.model.matches import match_objects
from bqsync.model.names import DatasetName, ObjectName
from bqsync.model.objects import Kind
from bqsync.model.plan import Plan, Risk, Step, Subject
from bqsync.model.scratch import RunId
from bqsync.planning.access import granted
from bqsync.planning.context import Context
from bqsync.sql.metadata import backup_statement
from bqsync.state.backups import BackupListing, RunRecord, clone_name, record_name


def is_change(step: Step) -> bool:
    """Whether a step changes a table, view or routine in more than bqsync's own labels."""
    if step.risk is Risk.READ or step.tidy or step.subject.kind is Kind.DATASET:
        return False
    match step.action:
        case actions.Extract() | actions.Export() | actions.MoveFiles():
            return False
        case actions.UpdateTable(changes=changes):
            return bool(changes)
        case actions.Copy(destination=piece) | actions.Load(destination=piece):
            return not RunId.of_staging(piece.table.name)
        case (
            actions.CreateTable(table=table)
            | actions.Clone(table=table)
            | actions.CopyToStaging(table=table)
            | actions.ChangeRows(table=table)
            | actions.PutRowPolicy(table=table)
        ):
            return not RunId.of_staging(table.name)
        case _:
            return True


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
        """A run that only creates objects is recorded too, or `last` would mean an older one."""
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
        key = _key(subject.kind, name)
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
        return {_key(o.kind, o.name) for sides in all_sides for o in sides.destination.objects}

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


def _key(kind: Kind, name: ObjectName) -> Subject:
    return Subject(kind if kind is Kind.ROUTINE else Kind.TABLE, name)
