"""Plan one table: create it, bring it up to date in place, or rebuild it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from bqsync.compare import diff, schema
from bqsync.compare.changes import Changes, by_presence
from bqsync.model import actions
from bqsync.model.names import ObjectName
from bqsync.model.objects import Kind, Object, Partitions, RowPolicy
from bqsync.model.plan import (
    MOVING,
    HeldError,
    PartitionState,
    Risk,
    SourceAsPlanned,
    State,
    UnsyncableError,
)
from bqsync.model.schema import Json
from bqsync.planning import guards, kept_labels, security
from bqsync.planning.access import check_private
from bqsync.planning.builder import PlanBuilder
from bqsync.planning.context import (
    Context,
    ObjectSync,
    check_defaults_by_sql,
    check_protection_by_sql,
    why_no_alter,
)
from bqsync.planning.desired import Desired
from bqsync.planning.exposure import rules_changed
from bqsync.planning.given import Given
from bqsync.planning.patches import Patches
from bqsync.planning.saved.file import Intention
from bqsync.planning.swaps import create_replacement, swap
from bqsync.read.resources import a_job_can_create
from bqsync.transfer import removals
from bqsync.transfer.choose import choose_routes, why_no_clone
from bqsync.transfer.routes import CloneRoute, Move, Route, truncates
from bqsync.transfer.steps import RouteSteps

_REORDERED = "its columns are in another order"
_CAUSES_SHOWN = 3


@dataclass(frozen=True, kw_only=True)
class TablePlanner(ObjectSync):
    """Adds the steps of one table."""

    builder: PlanBuilder

    def plan(self) -> None:
        destination = self.match.destination
        check_table(self)
        self._warn_of_streaming()
        # Only reading a table shows its foreign keys, and its parents' rules can reach it.
        if self.source.is_volatile or self.source.links:
            self.builder.leave_unfinished()
        if destination is None:
            self._create()
        elif destination.kind is not Kind.TABLE:
            self._rebuild(destination, f"it was a {destination.kind}")
        else:
            desired = with_column_order(self, destination)
            replace(self, desired=desired)._update_or_rebuild(destination)
        if self.context.settings.keep_labels:
            for holder in kept_labels.left_holders(self.match):
                kept_labels.release(self.builder, holder.name)

    def _create(self) -> None:
        builder, name = self.builder, self.match.destination_name
        reason = "missing at the destination"
        self._check_creation()
        changes, policies = self._everything(), self.desired.row_policies
        if self._clone(changes, State.CREATED, reason):
            return
        move = self._move(name, {}, changes, policies, reason)
        routes = choose_routes(move) if move else []
        resource = diff.without_foreign_keys(self.desired.resource)
        # A job that creates the table saves a tables.insert call, whose rate limit is low.
        by_job = truncates(routes) and a_job_can_create(resource, self.match.sides)
        # A table that a copy job creates would get the source's resource tags.
        by_job = by_job and not security.resource_tags(self.source)
        steps = move and RouteSteps(
            builder, replace(move, creates=resource if by_job else None), routes
        )
        # The source is read first, so that one that has gone leaves no empty table behind.
        if steps:
            steps.stage()
            steps.check()
        if not by_job:
            create = actions.CreateTable(name, Kind.TABLE, resource)
            builder.then("create", create, reason, Risk.ADD)
            security.put_row_policies(builder, name, policies, existing=())
        if steps:
            steps.publish()
        if truncates(routes):
            self._patches.after_replacement(resource)
        builder.conclude(State.CREATED, reason, partitions=changes.states)
        self._patches.after_rows(self.desired.resource, None)

    def _rebuild(self, destination: Object, reason: str) -> None:
        builder, changes = self.builder, self._everything()
        self._check_creation()
        guards.check_replacement(self.context.settings, self.source, destination, reason)
        security.check_policies_seen((), destination, writes=True)
        if self._clone(changes, State.REPLACED, reason):
            return
        self._require_no_row_policy(destination, "check row policies")
        staging = self.context.run.staging(self.match.destination_name, "rebuild")
        resource = create_replacement(
            builder, staging, self.desired, destination, reason, self._kept_labels
        )
        policies = self._row_policies(destination)
        security.put_row_policies(builder, staging, policies, existing=())
        if move := self._move(staging, {}, changes, policies, reason):
            self._fill(move, choose_routes(move))
        else:
            gone = (name for name in destination.partitions if name not in self.source.partitions)
            assumed = SourceAsPlanned(planned=self.source, absent=tuple(gone))
            builder.then(
                "check source", actions.Checkpoint(), reason, Risk.READ, precondition=assumed
            )
        replacement = Object(staging, Kind.TABLE, resource, row_policies=policies)
        self._swap_in(replacement, reason)
        builder.conclude(State.REPLACED, reason, partitions=changes.states)

    def _clone(self, changes: Changes, state: State, reason: str) -> bool:
        """Make or replace the table by a clone, if that is asked for and can be done."""
        builder, old, policies = self.builder, self.match.destination, self.desired.row_policies
        if not (self.context.settings.clone and changes.having(*MOVING)):
            return False
        if old:
            policies = self._row_policies(old)
        move = self._move(self.match.destination_name, {}, changes, policies, reason)
        assert move
        if obstacle := why_no_clone(move, old):
            builder.explain_route(f"not a clone: {obstacle}")
            return False
        if _is_undecided(changes):
            builder.make_conditional()
        if old:
            self._require_no_row_policy(old, "check row policies")
        staging = self.context.run.staging(move.table, "clone")
        self._fill(replace(move, table=staging), [CloneRoute(self._kept_labels)])
        resource = self.desired.resource
        self._swap_in(
            Object(staging, Kind.TABLE, resource, row_policies=self.source.row_policies), reason
        )
        builder.conclude(state, reason, partitions=changes.states)
        return True

    def _swap_in(self, replacement: Object, reason: str) -> None:
        if old := self.match.destination:
            self._require_no_row_policy(old, "check row policies again")
        swap(self.builder, self.match, replacement, reason)
        self._patches.after_replacement(self.desired.resource)
        self._patches.after_rows(self.desired.resource, None)

    def _update_or_rebuild(self, destination: Object) -> None:
        if rules_changed(destination=destination.resource, desired=self.desired.resource):
            self.builder.warn("time travel holds its earlier rows for up to 7 days")
        if reason := why_rebuild(self.context, destination, self.desired):
            self._rebuild(destination, reason)
            return
        changes = self._compared()
        in_order = schema.same_order(destination=destination.fields, desired=self.desired.fields)
        # The order of columns is worth a rebuild only when rows have to move anyway.
        if not in_order and changes.having(PartitionState.COPIED) and not _is_undecided(changes):
            self._rebuild(destination, _REORDERED)
            return
        fields = self.source.fields
        patched = schema.in_order_of(destination=destination.fields, desired=fields)
        if not schema.same_order(destination=patched, desired=fields):
            self.builder.warn(f"{_REORDERED} than the source's, until it is next copied in full")
        self._update(destination, changes)

    def _update(self, destination: Object, changes: Changes) -> None:
        builder, gone = self.builder, changes.having(PartitionState.REMOVED)
        refusal = guards.partition_refusal(self.context, self.match) if gone else None
        if refusal:
            changes.keep(destination.partitions)
        state = State.UNDECIDED if _is_undecided(changes) else State.REPLACED
        if not refusal and self._clone(changes, state, changes.reason()):
            return
        cautious = removals.keeping_expiry(self.desired.resource, destination, self.context.now)
        final = (
            cautious
            if refusal or changes.having(PartitionState.DEFERRED)
            else self.desired.resource
        )
        if final != cautious and not self.context.settings.copy_data:
            raise HeldError(
                "would-lose-rows",
                "its source's partition expiry would remove rows, which --no-copy-data must leave "
                "alone; run once without it",
            )
        policies = self._row_policies(destination)
        old_policies = destination.row_policies or ()
        new_policies = {*policies} != {*old_policies}
        before = destination.resource
        if changes.having(*MOVING) or new_policies:
            # Until the old rows are gone, they keep their tags and their expiry.
            before = security.keeping_tags(cautious, destination.fields)
            self._patches.before_rows(destination, before)
        security.put_row_policies(
            builder, destination.name, policies, old_policies, SourceAsPlanned(planned=self.source)
        )
        if _is_undecided(changes):
            builder.make_conditional()
        writes = self._write(destination, changes, policies, before, may_remove=not refusal)
        patch = diff.table_patch(Kind.TABLE, destination=destination.resource, desired=final)
        if refusal:
            builder.conclude(State.REFUSED, refusal, code="mass-delete")
        elif writes:
            state = State.UNDECIDED if _is_undecided(changes) else State.COPIED
            builder.conclude(state, changes.reason())
        elif patch or new_policies:
            parts = filter(None, (diff.describe(patch), "row policies" if new_policies else ""))
            builder.conclude(State.UPDATED, f"{', '.join(parts)} changed")
        shallow = any(entry.shallow for entry in changes.equal.values())
        builder.describe(partitions=changes.states, shallow=shallow)
        if refusal:
            builder.leave_unfinished()
        finish = self._patches.after_rows if writes else self._patches.without_rows
        finish(final, before)

    def _write(
        self,
        destination: Object,
        changes: Changes,
        policies: Sequence[RowPolicy],
        resource: Json,
        may_remove: bool,
    ) -> bool:
        """Add the steps that copy and remove rows, and tell whether there are any."""
        gone = changes.having(PartitionState.REMOVED)
        reason = changes.reason()
        if move := self._move(destination.name, destination.partitions, changes, policies, reason):
            move = replace(move, may_truncate=move.may_truncate and may_remove)
            try:
                security.check_policies_seen((), destination, writes=True)
                routes = choose_routes(move)
            except UnsyncableError as error:
                if not _is_undecided(changes):
                    raise
                # The fingerprints may yet show that no row has to move.
                self.builder.warn(f"if its rows differ, it will be refused: {error}")
                return True
            if truncates(routes):
                self._overwrite(destination, move, routes, resource)
                gone = []
            else:
                self._fill(move, routes)
        pruned = self.context.settings.pruned(destination.partitioning, gone)
        removals.remove_partitions(
            self.builder,
            self.match,
            gone,
            self.desired.key,
            pruned,
            calls_api=self.context.runner.calls_api,
        )
        return bool(move or gone)

    def _overwrite(
        self, table: Object, move: Move, routes: Sequence[Route], resource: Json
    ) -> None:
        """Fill a table by a truncating job, and put back at once what that may remove."""
        builder, labels = self.builder, self._kept_labels
        self._require_no_row_policy(table, "check row policies")
        holder = kept_labels.hold(builder, self.context.run, table.name, labels) if labels else None
        self._fill(move, routes)
        self._patches.after_replacement(resource, keeps_labels=bool(labels))
        if holder:
            kept_labels.release(builder, holder)

    def _fill(self, move: Move, routes: Sequence[Route]) -> None:
        steps = RouteSteps(self.builder, move, routes)
        steps.stage()
        steps.check()
        steps.publish()

    def _compared(self) -> Changes:
        if self.changes is None:
            return Changes()
        # A table can be planned twice, and planning edits the states.
        changes = replace(self.changes, states=dict(self.changes.states))
        # Which partitions are to be hashed depends on who wrote the unproven ones.
        self.builder.extend(
            replace(step, conditional=bool(self.unproven)) for step in changes.scans
        )
        self.builder.warn(*changes.warnings)
        return self._as_saved(changes)

    def _everything(self) -> Changes:
        settings = self.context.settings
        changes = by_presence(settings, self.source, None, self.context.now)
        return self._as_saved(changes if settings.copy_data else Changes())

    def _as_saved(self, changes: Changes) -> Changes:
        if self._saved:
            changes.defer(self._saved.copy, self._saved.remove)
        if changes.having(PartitionState.DEFERRED) or not self.context.settings.copy_data:
            self.builder.leave_unfinished()
        self.builder.note(changes=changes)
        return changes

    @property
    def _saved(self) -> Intention | None:
        """The work that a saved plan has for this table. With none, `review.py` skips the table."""
        saved = (self.context.saved or {}).get(self.match.key)
        return saved if saved and saved.is_work else None

    def _move(
        self,
        table: ObjectName,
        existing: Partitions,
        changes: Changes,
        policies: Sequence[RowPolicy],
        reason: str,
    ) -> Move | None:
        if not (partitions := changes.having(*MOVING)):
            return None
        destination, saved = self.match.destination, self._saved
        check_private(self.context.settings, self.match.sides)
        if not self.context.runner.calls_api:
            check_protection_by_sql(self.source, self.desired.resource, destination)
        return Move(
            context=self.context,
            sides=self.match.sides,
            source=self.source,
            desired=self.desired,
            table=table,
            existing=existing,
            partitions=partitions,
            policies=policies,
            may_truncate=not self._is_partial(changes) and (not saved or saved.whole_table),
            reason=reason,
            is_new=not destination or destination.name != table,
            copyable=self.match.destination_name not in self.context.uncopyable,
            unseen_policies=bool(
                destination and destination.name == table and destination.row_policies is None
            ),
            fine_grained=bool(
                destination and destination.name == table and destination.fine_grained
            ),
            has_resource_tags=bool(destination and security.resource_tags(destination)),
        )

    def _check_creation(self) -> None:
        if not self.context.runner.calls_api:
            check_defaults_by_sql(self.match.sides, self.desired.resource)

    def _is_partial(self, changes: Changes) -> bool:
        """Whether some rows are left alone: outside the date window or a saved plan, or all."""
        outside = changes.outside or changes.having(PartitionState.DEFERRED)
        return bool(outside) or not self.context.settings.copy_data

    def _row_policies(self, destination: Object) -> tuple[RowPolicy, ...]:
        given, desired = Given.of(self.context.settings, self.match), self.desired.row_policies
        policies = security.row_policies_to_keep(given, desired, destination)
        if own := {policy.name for policy in policies if policy not in desired}:
            listed = ", ".join(sorted(own))
            kept = (policy for policy in destination.row_policies or () if policy.name in own)
            self.builder.warn(
                *security.without_deleted_grantees(kept)[1],
                f"it keeps row policies that the source does not have: {listed}",
            )
        return policies

    def _require_no_row_policy(self, destination: Object, label: str) -> None:
        settings, sides = self.context.settings, self.match.sides
        security.require_no_row_policy(self.builder, settings, sides, destination, label)

    @property
    def _kept_labels(self) -> Json:
        return kept_labels.kept(self.context.settings, self.desired.resource.get("labels"))

    @property
    def _patches(self) -> Patches:
        return Patches(self.builder, self.match)

    def _warn_of_streaming(self) -> None:
        for table in self.match.objects:
            if table.streaming and self.context.settings.copy_data:
                self.builder.leave_unfinished()
                self.builder.warn(
                    f"behind: {table.name} has rows in its streaming buffer, which no job can "
                    "copy or replace; a later run catches up once they are stored"
                )


def check_table(sync: ObjectSync) -> None:
    """Refuse a table whose protection cannot be known."""
    security.check_columns(sync.match)
    if destination := sync.match.destination:
        security.check_policies_seen(sync.desired.row_policies, destination, writes=False)


def with_column_order(sync: ObjectSync, table: Object) -> Desired:
    """Return the desired table, with the columns where they are if `table` cannot be rebuilt."""
    desired, unseen = sync.desired, table.row_policies is None
    if not (unseen or guards.why_no_rebuild(sync.context.settings, sync.source, table)):
        return desired
    fields = schema.in_order_of(destination=table.fields, desired=desired.fields)
    return replace(desired, resource=desired.resource | {"schema": {"fields": fields}})


def why_rebuild(context: Context, table: Object, desired: Desired) -> str:
    """Say why a table cannot be changed in place, or return nothing."""
    sides = {"destination": table.resource, "desired": desired.resource}
    causes = ["its rules changed"] if rules_changed(**sides) else []
    causes += diff.replacement_reasons(Kind.TABLE, **sides)
    if not (causes or context.runner.calls_api):
        return why_no_alter(destination=table, desired=desired.resource)
    shown, more = "; ".join(causes[:_CAUSES_SHOWN]), len(causes) - _CAUSES_SHOWN
    return f"{shown}; and {more:,} more" if more > 0 else shown


def _is_undecided(changes: Changes) -> bool:
    return bool(changes.having(PartitionState.UNDECIDED))
