"""Plan every object of every pair, each after those that it depends on."""

import sys
from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

from bqsync.compare import diff
from bqsync.kinds import handler
from bqsync.model import actions
from bqsync.model.matches import Match
from bqsync.model.names import DatasetName, ObjectName
from bqsync.model.objects import Kind, Object
from bqsync.model.ordering import components, cycle_through
from bqsync.model.plan import (
    MOVING,
    Outcome,
    Risk,
    SourceAbsent,
    State,
    Subject,
    UnsyncableError,
)
from bqsync.planning.builder import ObjectPlan, PlanBuilder
from bqsync.planning.comparison import Compared, Comparison
from bqsync.planning.context import ObjectSync
from bqsync.planning.losses import Losses
from bqsync.planning.protection import note_given, plan_grants, plan_revocations, tightened
from bqsync.planning.swaps import drop_of, restore_kept_iam
from bqsync.read.selection import is_pruned_shard
from bqsync.sql.rewrite import Reference

_REFERENCE_KINDS = {"table": Kind.TABLE, "routine": Kind.ROUTINE, "model": Kind.MODEL}
_Graph = Mapping[Subject, list[Subject]]


class ObjectPlanner:
    """Plans objects in the order of their dependencies. Objects are known by `Match.key`.

    `first` holds, for each destination, the steps that everything in it needs. `refusals`
    holds the objects that the guards refuse, having read an earlier plan.
    """

    def __init__(
        self,
        comparison: Comparison,
        first: Mapping[DatasetName, tuple[str, ...]],
        refusals: Mapping[Subject, UnsyncableError],
    ) -> None:
        self._context, self._first, self._refusals = comparison.context, first, refusals
        self._compared = dict(comparison.objects)
        for match in (match for match in comparison.matches if match.key in refusals):
            if not (match.problem and self._compared[match.key].error):
                self._compared[match.key] = Compared(match=match, error=refusals[match.key])
        self._matches = {key: each.match for key, each in self._compared.items()}
        self._syncs = {key: each.sync for key, each in self._compared.items() if each.sync}
        self._plans: dict[Subject, ObjectPlan] = {}
        self._folded = {
            Subject(key.kind, _folded(match.destination_name)): key
            for key, match in self._matches.items()
            if match.sides.destination.case_insensitive
        }

    def plan(self) -> dict[Subject, ObjectPlan]:
        """Return the objects' plans, in an order in which their steps could run."""
        self._plans = {key: self._start(each) for key, each in self._compared.items()}
        graph = {key: list(self._dependencies(key)) for key in self._matches}
        groups = components(graph)
        for group in groups:
            if group[0] in self._syncs:
                self._plan_group(group, graph)
        for key in self._syncs:
            self._plans[key] = self._with_foreign_keys(key)
        for key in [key for key, plan in self._plans.items() if _is_given_up(plan)]:
            self._plans[key] = tightened(self._context, self._plans[key], self._first[key.dataset])
        return {key: self._with_losses(key) for group in groups for key in group}

    def _with_losses(self, key: Subject) -> ObjectPlan:
        match = self._matches[key]
        losses = match.destination and Losses.of(self._context, match)
        plan = self._plans[key]
        plan = replace(plan, outcome=replace(plan.outcome, size_bytes=_size(match, plan.outcome)))
        return losses.added_to(plan) if losses else plan

    def _start(self, compared: Compared) -> ObjectPlan:
        """Return a plan with what the comparison found. That of a removal is complete."""
        match = compared.match
        builder = PlanBuilder(_unchanged(match))
        builder.warn(*compared.warnings)
        if error := compared.error:
            plan = builder.build().given_up(error)
            # What a guard holds back stays as it is, so others can still depend on it.
            stays = plan.is_held or error.state is State.SKIPPED or match.key in self._refusals
            return replace(plan, usable=stays and match.destination is not None)
        builder.note(definition=compared.definition)
        builder.extend(compared.scans)
        if compared.scans:
            builder.make_conditional()
        if match.source is None:
            self._plan_removal(builder, match)
        elif match.source.unchanged:
            builder.describe(shallow=bool(match.record and match.record.shallow))
        return builder.build()

    def _plan_removal(self, builder: PlanBuilder, match: Match) -> None:
        assert match.destination
        reason = "gone from the source" if match.is_own else "only at the destination"
        assumed: SourceAbsent | None = SourceAbsent(match.source_name, match.kind)
        if is_pruned_shard(self._context.settings, match):
            reason, assumed = "outside the date window", None
        builder.remove("drop", drop_of(match.destination), reason, precondition=assumed)
        builder.conclude(State.REMOVED, reason)

    def _dependencies(self, key: Subject) -> Iterator[Subject]:
        references = self._syncs[key].desired.references if key in self._syncs else ()
        made_here = {reference.destination for reference in references if reference.is_created}
        named = (r for r in references if r.kind in _REFERENCE_KINDS)
        found = (k for r in named if r.destination not in made_here for k in self._resolve(r))
        return (other for other in dict.fromkeys(found) if self._matches[other].source)

    def _resolve(self, reference: Reference) -> Iterator[Subject]:
        name, kind = reference.destination, _REFERENCE_KINDS[reference.kind]
        if name.name.endswith("*"):
            yield from self._shards(replace(name, name=name.name[:-1]))
        elif (key := Subject(kind, name)) in self._matches:
            yield key
        elif (key := Subject(kind, _folded(name))) in self._folded:
            yield self._folded[key]

    def _shards(self, prefix: ObjectName) -> Iterator[Subject]:
        beyond = replace(prefix, name=prefix.name + chr(sys.maxunicode))
        tables = self._sorted_tables
        found = tables[bisect_left(tables, prefix) : bisect_left(tables, beyond)]
        return (Subject(Kind.TABLE, name) for name in found)

    @cached_property
    def _sorted_tables(self) -> list[ObjectName]:
        return sorted(m.destination_name for m in self._matches.values() if m.kind is Kind.TABLE)

    def _plan_group(self, group: list[Subject], graph: _Graph) -> None:
        """Plan one object, or several that depend on each other."""
        circular = len(group) > 1 or group[0] in graph[group[0]]
        outside = [*dict.fromkeys(n for key in group for n in graph[key] if n not in group)]
        needs = dict.fromkeys(step for need in outside for step in self._plans[need].ready)
        builders = {
            key: PlanBuilder(self._plans[key], (*self._first[key.dataset], *needs)) for key in group
        }
        try:
            self._check_dependencies(outside)
            if circular:
                self._check_cycle(group, graph)
                for key, builder in builders.items():
                    handler(key.kind).declare(builder, self._syncs[key])
            declared = dict.fromkeys(step for b in builders.values() for step in b.ready)
            for key, builder in builders.items():
                builder.wait_for(declared)
                self._plan_one(builder, self._syncs[key], outside)
        except UnsyncableError as error:
            self._plans |= {key: b.build().given_up(error) for key, b in builders.items()}
        else:
            self._plans |= {key: builder.build() for key, builder in builders.items()}

    def _check_dependencies(self, needs: Sequence[Subject]) -> None:
        for plan in (self._plans[need] for need in needs):
            if not plan.usable:
                reason = f"it needs {plan.subject}, which is {plan.outcome.state}"
                raise UnsyncableError("dependency", reason, State.BLOCKED)

    def _check_cycle(self, group: list[Subject], graph: _Graph) -> None:
        for key in group:
            if self._syncs[key].desired.resource.get("routineType") != "PROCEDURE":
                path = " -> ".join(str(node.name) for node in cycle_through(key, graph))
                reason = f"it is part of a cycle: {path}; break it at the source"
                raise UnsyncableError("cycle", reason)

    def _plan_one(self, builder: PlanBuilder, sync: ObjectSync, needs: Sequence[Subject]) -> None:
        match, settings = sync.match, self._context.settings
        if sync.unproven:
            builder.make_conditional()
        plan_revocations(builder, settings, match)
        newer_base = self._replaced_base(match.destination, needs)
        handler(match.kind).plan(builder, replace(sync, newer_base=newer_base))
        if match.kind.namespace is Kind.TABLE:
            restore_kept_iam(builder, match)
        plan_grants(builder, settings, match)
        note_given(builder, self._context, match, sync.desired)

    def _replaced_base(self, view: Object | None, needs: Sequence[Subject]) -> str | None:
        """Name a table under the view that is, or will be, newer than the view."""
        for key in (need for need in needs if need.kind is Kind.TABLE):
            base = self._matches[key].destination
            replaced = self._plans[key].outcome.state is State.REPLACED
            # Creation times show a replacement by a run that was killed before it reached the view.
            if view and (base is None or replaced or base.created_ms > view.created_ms):
                return str(key.name)
        return None

    def _with_foreign_keys(self, key: Subject) -> ObjectPlan:
        """Add the step that sets foreign keys. It comes last, as they need others' primary keys."""
        match, plan = self._matches[key], self._plans[key]
        if match.kind is not Kind.TABLE or not plan.usable or plan.is_held:
            return plan
        builder, wanted, needs = PlanBuilder(plan), [], [*_last_steps(plan)]
        for foreign in diff.foreign_keys(self._syncs[key].desired.resource):
            table = ObjectName.of(foreign["referencedTable"])
            other = self._plans.get(Subject(Kind.TABLE, table))
            if other.usable if other else self._can_refer_to(table):
                wanted.append(foreign)
                needs.extend(_last_steps(other) if other else ())
            else:
                builder.warn(f"its foreign key to {table} is left out, as that table is not synced")
        old = diff.foreign_keys(match.destination.resource if match.destination else {})
        # A copy job brings the source's keys along, and a load removes them.
        reset = plan.finish and match.source and diff.foreign_keys(match.source.resource)
        if wanted == old and not reset:
            return builder.build()
        action = actions.SetForeignKeys(match.destination_name, tuple(wanted))
        reason = "a job resets foreign keys" if wanted == old else "foreign keys changed"
        builder.wait_for(dict.fromkeys(needs))
        builder.note_change(reason)
        step = builder.step(
            "foreign keys", action, reason, Risk.ADD, conditional=_is_conditional(plan)
        )
        return replace(builder.build(), ready=plan.ready, foreign_keys=step)

    def _can_refer_to(self, table: ObjectName) -> bool:
        """Whether a table that this run does not plan exists in the destination's location."""
        for sides in self._context.inventory.sides:
            if sides.destination.name == table.parent:
                return any(found.name == table for found in sides.destination.objects)
        return table.parent in self._context.settings.mapping.values() or not self._context.crosses


def _size(match: Match, outcome: Outcome) -> int:
    if match.source is None:
        return match.objects[0].size_bytes
    stored = match.source.partitions.items()
    return sum(found.size_bytes for name, found in stored if outcome.partitions.get(name) in MOVING)


def _is_given_up(plan: ObjectPlan) -> bool:
    return plan.is_held or (plan.outcome.state.is_fault and not plan.all_steps and not plan.usable)


def _last_steps(plan: ObjectPlan) -> tuple[str, ...]:
    return (plan.finish.id,) if plan.finish else plan.ready


def _is_conditional(plan: ObjectPlan) -> bool:
    return bool(plan.finish and plan.finish.conditional)


def _folded(name: ObjectName) -> ObjectName:
    return replace(name, name=name.name.casefold())


def _unchanged(match: Match) -> ObjectPlan:
    return ObjectPlan(
        outcome=Outcome(
            subject=match.subject,
            source=match.source.name if match.source else None,
            state=State.UNCHANGED,
            description=match.objects[0].resource.get("description", ""),
        ),
        match=match,
    )
