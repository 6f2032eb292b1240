"""Plan one table: create it, bring it up to date in place, or rebuild it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from bqsync.model import actions
from bqsync.model.actions import Piece
from bqsync.model.fingerprints import Evidence
from bqsync.model.names import ObjectName
from bqsync.model.objects import Kind, Object, Partitions, RowPolicy
from bqsync.model.partitioning import WHOLE, is_special
from bqsync.model.plan import MINIMUM_BILLED_BYTES, PartitionState, Risk, State
from bqsync.model.schema import Json, without
from bqsync.model.stamps import DataState, Stamp
from bqsync.planning import diff, guards, row_policies, schema, swaps
from bqsync.planning.changes import Changes, Comparison, by_presence, origin
from bqsync.planning.context import Context, destination_query
from bqsync.planning.desired import Desired
from bqsync.planning.drafts import Draft, UnsyncableError, batches, counted
from bqsync.planning.matches import Match
from bqsync.planning.resources import has_expired, normal_table, partition_expiry_ms
from bqsync.planning.routes import JOBS_PER_TABLE, PARTITIONS_PER_JOB, Move
from bqsync.sql import transfer

# A table that a job creates gets these from its dataset, with rows already in it.
_INHERITED = (
    "defaultCollation",
    "defaultPartitionExpirationMs",
    "defaultRoundingMode",
    "defaultTableExpirationMs",
)
# A job sets these, or a patch can afterwards.
_SET_BY_JOB_OR_PATCH = {
    "clustering",
    "description",
    "encryptionConfiguration",
    "expirationTime",
    "friendlyName",
    "labels",
    "rangePartitioning",
    "requirePartitionFilter",
    "schema",
    "tableConstraints",
    "timePartitioning",
}


@dataclass(frozen=True, kw_only=True)
class TablePlanner:
    """`held_back` is the reason why this table must not be emptied, if a guard gave one."""

    context: Context
    match: Match
    source: Object
    desired: Desired
    draft: Draft
    evidence: Evidence | None
    held_back: str | None

    def plan(self) -> None:
        current = self.match.current
        self._refuse_the_unknown()
        self._warn()
        if current is None:
            self._create()
        elif current.kind is not Kind.TABLE:
            self._rebuild(current, f"it was a {current.kind}")
        elif reasons := self._replacement_reasons(current):
            self._rebuild(current, reasons)
        else:
            self._update(current)

    def _create(self) -> None:
        draft, reason = self.draft, "missing at the destination"
        changes = self._everything()
        move = self._move(self.match.name, {}, changes, self.desired.row_policies, reason)
        resource = _without_foreign_keys(self.desired.resource)
        by_job = move is not None and move.truncates and self._job_may_create
        if not by_job:
            create = actions.CreateTable(self.match.name, Kind.TABLE, resource)
            draft.then("create", create, reason, Risk.ADD)
            row_policies.put(draft, self.match.name, self.desired.row_policies, held=())
        if move:
            move.plan(draft, resource if by_job else None)
        draft.conclude(State.CREATED, reason, partitions=changes.states)
        self._finish(self.desired.resource, changes, written={})

    def _rebuild(self, current: Object, reason: str) -> None:
        draft, changes = self.draft, self._everything()
        guards.check_replacement(self.context.settings, self.source, current, reason)
        if refusal := self.held_back or self._too_many_removals(current):
            raise UnsyncableError("mass-delete", refusal)
        staging = self.context.run.staging(self.match.name, "rebuild")
        # A table with a primary key cannot be renamed, so keys come after the swap.
        resource = without(self.desired.resource, "tableConstraints", "labels", "expirationTime")
        create = actions.CreateTable(staging, Kind.TABLE, resource, staging=True)
        draft.then("create replacement", create, reason, Risk.ADD)
        policies = row_policies.to_keep(self.context.settings, self.desired, current, draft)
        row_policies.put(draft, staging, policies, held=())
        if move := self._move(staging, {}, changes, policies, reason):
            replace(move, fresh=True).plan(draft)
        swaps.swap(draft, self.match.sides, staging=staging, current=current, reason=reason)
        draft.conclude(State.REPLACED, reason, partitions=changes.states)
        self._finish(self.desired.resource, changes, written={})

    def _update(self, current: Object) -> None:
        draft, name = self.draft, self.match.name
        changes = self._compare(current)
        moving = changes.having(PartitionState.COPIED, PartitionState.UNDECIDED)
        undecided = bool(changes.having(PartitionState.UNDECIDED))
        in_order = schema.same_order(current=current.fields, desired=self.desired.fields)
        if moving and not undecided and not in_order:
            self._rebuild(current, "its columns are in another order")
            return
        gone = changes.having(PartitionState.REMOVED)
        refusal = self.held_back or (self._too_many_removals(current) if gone else None)
        resource = self._sparing_expiry(current) if refusal or self._partial(changes) else None
        resource = resource or self.desired.resource
        patch = diff.table_patch(Kind.TABLE, current=current.resource, desired=resource)
        held = current.row_policies or ()
        policies = row_policies.to_keep(self.context.settings, self.desired, current, draft)
        new_policies = {*policies} != {*held}
        if patch and (moving or new_policies):
            self._patch_first(current, self._sparing_expiry(current) or resource)
        row_policies.put(draft, name, policies, held=held)
        draft.conditional = undecided
        reason = _why(changes, gone) if moving or gone else diff.describe(patch)
        move = self._move(name, current.partitions, changes, policies, reason, whole=not refusal)
        if move:
            move.plan(draft)
        if gone and not refusal and not (move and move.truncates):
            self._remove_partitions(current, gone)
        written = bool(move or draft.removals)
        if refusal:
            changes.states.update(dict.fromkeys(gone, PartitionState.FAILED))
            draft.conclude(State.REFUSED, refusal, code="mass-delete")
        elif written:
            draft.conclude(State.UNDECIDED if undecided else State.COPIED, reason)
        elif patch or new_policies:
            parts = filter(None, (reason, "row policies" if new_policies else ""))
            draft.conclude(State.UPDATED, f"changed: {', '.join(parts)}")
        draft.outcome = replace(draft.outcome, partitions=changes.states)
        self._finish(resource, changes, written=current.partitions if written else None)

    def _compare(self, current: Object) -> Changes:
        if not self.context.settings.spec.copy_data:
            return Changes()
        changes = by_presence(self.context, self.source, current.partitions)
        Comparison(
            context=self.context,
            sides=self.match.sides,
            source=self.source,
            current=current,
            will_stamp=self._may_stamp(changes),
        ).decide(changes, self.draft, self.evidence)
        return changes

    def _everything(self) -> Changes:
        copies = self.context.settings.spec.copy_data
        return by_presence(self.context, self.source, {}) if copies else Changes()

    def _move(
        self,
        table: ObjectName,
        held: Partitions,
        changes: Changes,
        policies: Sequence[RowPolicy],
        reason: str,
        whole: bool = True,
    ) -> Move | None:
        partitions = changes.having(PartitionState.COPIED, PartitionState.UNDECIDED)
        if not partitions:
            return None
        return Move(
            context=self.context,
            sides=self.match.sides,
            source=self.source,
            desired=self.desired,
            table=table,
            held=held,
            partitions=partitions,
            policies=policies,
            may_truncate=whole and not self._partial(changes),
            reason=reason,
            copyable=self.match.name not in self.context.uncopyable,
        )

    def _patch_first(self, current: Object, resource: Json) -> None:
        """New columns, tags and keys go on before the rows that need them."""
        if patch := diff.table_patch(Kind.TABLE, current=current.resource, desired=resource):
            update = actions.UpdateTable(
                self.match.name,
                Kind.TABLE,
                resource,
                patch,
                current.resource,
                modified_ms=current.modified_ms,
            )
            self.draft.then("patch", update, f"changed: {diff.describe(patch)}", Risk.OVERWRITE)

    def _finish(self, resource: Json, changes: Changes, written: Partitions | None) -> None:
        """Restore what jobs reset, and stamp. `written` is what the table held before them."""
        draft, current = self.draft, self.match.current
        stamp = self._stamp(changes)
        draft.settled = draft.settled and stamp is not None
        in_place = current is not None and draft.outcome.state is not State.REPLACED
        before = current.resource if current and in_place else {}
        patch = diff.table_patch(Kind.TABLE, current=before, desired=resource) if before else {}
        if any(isinstance(step.action, actions.UpdateTable) for step in draft.steps):
            patch = {}
        labels = diff.our_labels_patch(current=before, desired=resource, stamp=stamp)
        if written is None and not patch and not labels:
            return
        update = actions.UpdateTable(
            self.match.name,
            Kind.TABLE,
            resource,
            patch,
            before if patch else {},
            stamp,
            written,
            current.modified_ms if current else 0,
        )
        reason = f"changed: {diff.describe(patch)}" if patch else "record what is in sync"
        risk = Risk.OVERWRITE if patch else Risk.ADD
        if written is None:
            draft.then("finish", update, reason, risk)
        else:
            needs = (*draft.ready, *(step.id for step in draft.removals))
            draft.finish = draft.step("finish", update, reason, risk, needs=needs)

    def _stamp(self, changes: Changes) -> Stamp | None:
        if not self._may_stamp(changes) or self.draft.outcome.state is State.REFUSED:
            return None
        current = self.match.current
        old = Stamp.read(current.labels) if current else None
        return Stamp(
            origin=origin(source=self.source.name, destination=self.match.name),
            source_created_ms=self.source.created_ms,
            schema=schema.columns_digest(self.desired.fields),
            source=DataState.of(self.source.partitions),
            destination=DataState.of(current.partitions if current else {}),
            shallow=changes.shallow,
            inherited_key=bool(old and old.inherited_key and not self.source.key),
            retried=changes.retried,
        )

    def _remove_partitions(self, current: Object, names: Sequence[str]) -> None:
        draft, table, reason = self.draft, self.match.name, "gone from the source"
        few = len(names) <= JOBS_PER_TABLE
        by_call = [name for name in names if few and name != WHOLE and not is_special(name)]
        for name in by_call:
            drop = actions.Drop(Piece(table, name), Kind.TABLE)
            draft.removals.append(draft.step(f"remove {name}", drop, reason, Risk.DESTROY))
        by_statement = [name for name in names if name not in by_call]
        for number, batch in enumerate(batches(by_statement, PARTITIONS_PER_JOB), 1):
            ids = batch if current.partitioning else None
            sql = transfer.delete_statement(table, current.partitioning, ids)
            query = destination_query(self.context.settings, self.match.sides, sql)
            delete = actions.ChangeRows(table, replace(query, key=self.desired.key), tuple(batch))
            billed = max(sum(current.partitions[n].size_bytes for n in batch), MINIMUM_BILLED_BYTES)
            draft.removals.append(
                draft.step(
                    f"delete rows {number}", delete, reason, Risk.DESTROY, bytes_billed=billed
                )
            )

    def _sparing_expiry(self, current: Object) -> Json | None:
        """Keep the old partition expiry where the new one would delete rows at once."""
        resource = self.desired.resource
        now, partitioning = self.context.now, current.partitioning
        if not any(has_expired(resource, partitioning, name, now) for name in current.partitions):
            return None
        timed = resource["timePartitioning"] | {
            "expirationMs": partition_expiry_ms(current.resource)
        }
        return normal_table(resource | {"timePartitioning": timed})

    def _too_many_removals(self, current: Object) -> str | None:
        return guards.partition_refusal(self.context.settings, self.source, current)

    def _replacement_reasons(self, current: Object) -> str:
        found = diff.replacement_reasons(
            Kind.TABLE, current=current.resource, desired=self.desired.resource
        )
        first, *others = [*found] or [""]
        return f"{first}, and {counted(len(others), 'more change')}" if others else first

    def _partial(self, changes: Changes) -> bool:
        outside = changes.having(PartitionState.OUTSIDE)
        return bool(outside) or not self.context.settings.spec.copy_data

    def _may_stamp(self, changes: Changes) -> bool:
        return not self._partial(changes) and diff.has_room_for_stamp(self.desired.resource)

    @property
    def _job_may_create(self) -> bool:
        """Then the table appears with its rows, and spares the slow tables.insert quota."""
        resource = self.desired.resource
        inherits = any(self.match.sides.destination.get(key) for key in _INHERITED)
        return not inherits and resource.keys() <= _SET_BY_JOB_OR_PATCH

    def _refuse_the_unknown(self) -> None:
        current = self.match.current
        for table in filter(None, (self.source, current)):
            if unknown := transfer.unknown_properties(table.fields):
                reason = f"{table.name} has what bqsync cannot carry safely: {'; '.join(unknown)}"
                raise UnsyncableError("unknown-property", reason)
        if current and current.row_policies is None:
            raise UnsyncableError(
                "row-policy",
                f"the row policies of {current.name} could not be read, and a write might strip "
                "them; grant bigquery.rowAccessPolicies.list and .getIamPolicy",
            )

    def _warn(self) -> None:
        for table in filter(None, (self.source, self.match.current)):
            if table.streaming and self.context.settings.spec.copy_data:
                self.draft.settled = False
                self.draft.warn(
                    f"behind: {table.name} has rows in its streaming buffer, which no job can "
                    "copy or replace; a later run catches up once they are stored"
                )


def _without_foreign_keys(resource: Json) -> Json:
    constraints = without(resource.get("tableConstraints", {}), "foreignKeys")
    rest = without(resource, "tableConstraints")
    return rest | {"tableConstraints": constraints} if constraints else rest


def _why(changes: Changes, gone: Sequence[str]) -> str:
    undecided = changes.having(PartitionState.UNDECIDED)
    causes = {**changes.causes, "may differ": len(undecided), "gone from the source": len(gone)}
    if WHOLE in changes.states:
        cause = next(cause for cause, count in causes.items() if count)
        return {"missing": "empty at the destination"}.get(cause, cause)
    found = (f"{counted(count, 'partition')}: {cause}" for cause, count in causes.items() if count)
    return "; ".join(found)
