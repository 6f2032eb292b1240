"""Table snapshots. No job is sure to copy one, so its rows fill a staging table, of which a new
snapshot is taken. That has the same rows, but its own time and base table.
"""

from dataclasses import dataclass, replace
from typing import ClassVar

from bqsync.compare.changes import by_presence
from bqsync.kinds import Handler
from bqsync.kinds.table import MINOR, desired_table, minor_in, patch_to
from bqsync.kinds.view import NO_COPY
from bqsync.model import actions
from bqsync.model.actions import Ddl, OwnAction
from bqsync.model.ledger import columns_digest, definition_digest
from bqsync.model.matches import Match
from bqsync.model.names import ObjectName
from bqsync.model.objects import Kind, Object
from bqsync.model.plan import Risk, State, UnsyncableError, skipped
from bqsync.model.schema import Json, policy_tags, without
from bqsync.model.scratch import RunId
from bqsync.model.source import Reading, Source
from bqsync.planning import security
from bqsync.planning.builder import PlanBuilder
from bqsync.planning.context import ObjectSync, no_sql
from bqsync.planning.desired import Desired, Translator
from bqsync.planning.swaps import drop_of
from bqsync.read.extras import is_outdated_snapshot
from bqsync.session.jobs import JobOrder
from bqsync.session.scheduler import Work
from bqsync.session.session import Session
from bqsync.sql.templates import identifier
from bqsync.transfer.choose import choose_routes
from bqsync.transfer.tables import TablePlanner

_NOT_CARRIED = ("snapshotDefinition", "snapshotContent", "isCopy", "definitionBody")
_OUTDATED = "the source's is another snapshot"


@dataclass(frozen=True, kw_only=True, slots=True)
class TakeSnapshot(OwnAction):
    """A statement that takes a snapshot of a staging table."""

    staging: ObjectName
    snapshot: ObjectName
    location: str
    starts_job: ClassVar[bool] = True

    def describe(self) -> tuple[str, str]:
        return "create", "take the snapshot"

    def perform(self, session: Session, step: str) -> Work[None]:
        order = JobOrder(step=step, dataset=self.snapshot.parent, location=self.location)
        settings = {"query": self.sql(repeatable=False)[0], "useLegacySql": False}
        yield from session.jobs.job(order, lambda _: {"query": settings})

    def sql(self, *, repeatable: bool) -> Ddl:
        return [
            f"CREATE SNAPSHOT TABLE {identifier(self.snapshot)} CLONE {identifier(self.staging)}"
        ]


class Snapshots(Handler):
    def get(self, session: Session, name: ObjectName) -> Json | None:
        """Add what tells snapshots apart. Only one that was taken of staging is bqsync's."""
        resource = super().get(session, name)
        if not resource or resource["type"] != "SNAPSHOT":
            return resource
        base = resource.get("snapshotDefinition", {}).get("baseTableReference", {})
        is_copy = RunId.of_staging(base.get("tableId", "")) is not None
        columns = columns_digest(Object(name, Kind.SNAPSHOT, resource).fields)
        content = f"{columns} {resource.get('numRows', 0)}"
        body = content if is_copy else f"{content} {resource.get('creationTime')}"
        return resource | {"snapshotContent": content, "isCopy": is_copy, "definitionBody": body}

    def desired(self, translator: Translator, match: Match, source: Source) -> Desired:
        settings, copy = translator.settings, match.destination
        if not settings.copies(Kind.SNAPSHOT):
            reason = "snapshots are not synced unless --copy-types names SNAPSHOT"
            raise skipped("unsupported", reason)
        if settings.rules or settings.require_masks:
            raise UnsyncableError("unmasked", "rules cannot filter or mask a snapshot; exclude it")
        if any(found.row_policies for found in match.objects):
            raise skipped("row-policy", "it has row policies; restore it to a table to copy it")
        if copy and copy.kind is not Kind.SNAPSHOT:
            reason = f"the destination has a {copy.kind} of this name; drop or rename it"
            raise UnsyncableError("name-taken", reason)
        security.check_columns(match)
        desired = desired_table(translator, match, replace(source, kind=Kind.TABLE))
        resource = without(desired.resource, *_NOT_CARRIED, "tableConstraints")
        if timed := resource.get("timePartitioning"):
            resource["timePartitioning"] = without(timed, "expirationMs")
        body = {"definitionBody": source.resource["snapshotContent"]}
        is_kept = copy and match.is_own and not is_outdated_snapshot(source, copy)
        digest = definition_digest(copy if copy and is_kept else replace(source, resource=body))
        identity = {"creationTime": source.created_ms}
        return replace(desired, resource=resource, digest=digest, identity=identity)

    def plan(self, builder: PlanBuilder, sync: ObjectSync) -> None:
        old, name = sync.match.destination, sync.match.destination_name
        if old is None or is_outdated_snapshot(sync.source, old):
            source = replace(sync.source, reading=Reading(table=sync.source.name))
            SnapshotPlanner(builder=builder, **vars(replace(sync, source=source))).plan()
        elif patch := {k: v for k, v in patch_to(old, sync.desired).items() if k in MINOR}:
            resource, reason = sync.desired.resource, f"{minor_in(patch)} changed"
            update = actions.UpdateTable(name, Kind.SNAPSHOT, resource, patch, old.resource)
            builder.then("patch", update, reason, Risk.OVERWRITE)
            builder.conclude(State.UPDATED, reason)

    def differences(self, source: Source, destination: Object, desired: Desired) -> list[str]:
        found = [_OUTDATED] if is_outdated_snapshot(source, destination) else []
        is_tagged = policy_tags(destination.fields) == policy_tags(desired.fields)
        return found + ([] if is_tagged else ["its policy tags differ"])

    def minor_differences(self, destination: Object, desired: Desired) -> str:
        return minor_in(patch_to(destination, desired))


HANDLER = Snapshots()


class SnapshotPlanner(TablePlanner):
    """Adds the steps that create or replace one snapshot, whole, whatever the date window."""

    def plan(self) -> None:
        builder, context, match = self.builder, self.context, self.match
        old, name, dataset = match.destination, match.destination_name, match.sides.destination
        resource, reason = self.desired.resource, _OUTDATED if old else NO_COPY
        if not context.settings.copy_data:
            raise skipped("unsupported", "a snapshot cannot be made without its rows")
        if "timePartitioning" in resource and dataset.get("defaultPartitionExpirationMs"):
            raise skipped(
                "would-lose-rows",
                f"it would take the default partition expiry of {dataset.name}, and so lose rows",
            )
        if not context.runner.calls_api:
            raise no_sql("a script cannot undo the expiry that a snapshot may inherit")
        staging = context.run.staging(name, "snapshot")
        create = actions.CreateTable(staging, Kind.TABLE, without(resource, *MINOR), staging=True)
        builder.then("create base", create, "a snapshot is taken of a table", Risk.ADD)
        changes = by_presence(
            replace(context.settings, window=None), self.source, None, context.now
        )
        if move := self._move(staging, {}, changes, (), reason):
            self._fill(move, choose_routes(move))
        if old:
            builder.then("drop old", drop_of(old), reason, Risk.DESTROY)
        take = TakeSnapshot(staging=staging, snapshot=name, location=dataset.location)
        builder.then("create", take, reason, Risk.ADD)
        update = actions.UpdateTable(name, Kind.SNAPSHOT, resource)
        builder.then("describe", update, "it may have inherited an expiry", Risk.ADD)
        builder.tidy("drop base", actions.DropStaging(staging), "no longer needed", builder.ready)
        builder.conclude(State.REPLACED if old else State.CREATED, reason)
