"""Plan every object of every pair, each after those that it depends on."""

import sys
from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from functools import cached_property

from bqsync.compare import diff
from bqsync.kinds.model import plan_model
from bqsync.kinds.view import DefinitionPlanner
from bqsync.model import actions
from bqsync.model.fingerprints import QueryResults
from bqsync.model.ledger import definition_digest
from bqsync.model.matches import Match
from bqsync.model.names import DatasetName, ObjectName
from bqsync.model.objects import Kind, Object
from bqsync.model.ordering import components, cycle_through
from bqsync.model.plan import (
    HeldError,
    Outcome,
    PartitionState,
    Risk,
    State,
    Subject,
    UnsyncableError,
)
from bqsync.model.preconditions import SourceAbsent
from bqsync.model.scratch import LEDGER
from bqsync.planning import guards
from bqsync.planning.builder import ObjectPlan, PlanBuilder
from bqsync.planning.context import Context
from bqsync.planning.desired import Desired
from bqsync.planning.exposure import check_masks_kept
from bqsync.planning.ledger import with_proven
from bqsync.planning.losses import Losses
from bqsync.planning.ownership import check_ownership
from bqsync.planning.protection import note_given, plan_grants, plan_revocations, tightened
from bqsync.planning.security import resource_tag_warnings
from bqsync.planning.swaps import drop_of, restore_kept_iam
from bqsync.read.selection import is_pruned_shard
from bqsync.sql.rewrite import Reference
from bqsync.state.labels import replaced_by
from bqsync.transfer.tables import TablePlanner

_REFERENCE_KINDS = {"table": Kind.TABLE, "routine": Kind.ROUTINE, "model": Kind.MODEL}
_Graph = Mapping[Subject, list[Subject]]


class ObjectPlanner:
    """Plans objects in the order of their dependencies. Objects are known by `Match.key`.

    `first` holds, for each destination, the steps that everything in it needs. `refusals`
    holds the objects that the guards refuse, having read an earlier plan.
    """

    def __init__(
        self,
        context: Context,
        matches: Sequence[Match],
        results: QueryResults,
        first: Mapping[DatasetName, tuple[str, ...]],
        refusals: Mapping[Subject, UnsyncableError],
    ) -> None:
        self._context, self._results, self._first = context, results, first
        self._matches = {match.key: match for match in matches}
        self._refusals = refusals
        self._desired: dict[Subject, Desired] = {}
        self._unproven: dict[Subject, Sequence[str]] = {}
        self._plans: dict[Subject, ObjectPlan] = {}
        self._folded = {
            Subject(key.kind, _folded(match.destination_name)): key
            for key, match in self._matches.items()
            if match.sides.destination.case_insensitive
        }

    def plan(self) -> dict[Subject, ObjectPlan]:
        """Return the objects' plans, in an order in which their steps could run."""
        self._plans = {key: self._start(match) for key, match in [*self._matches.items()]}
        graph = {key: list(self._dependencies(key)) for key in self._matches}
        groups = components(graph)
        for group in groups:
            if group[0] in self._desired:
                self._plan_group(group, graph)
        for key in self._desired:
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

    def _start(self, match: Match) -> ObjectPlan:
        """Plan a removal, or work out what the object should be and whether it may be."""
        builder = PlanBuilder(_unchanged(match))
        try:
            if match.problem and (match.source or match.is_own):
                raise UnsyncableError("unreadable", match.problem, State.FAILED)
            if match.key in self._refusals:
                raise self._refusals[match.key]
            if match.source is None:
                self._plan_removal(builder, match)
            elif match.source.unchanged:
                builder.describe(shallow=bool(match.record and match.record.shallow))
            else:
                desired = self._context.translator.desired(match, match.source)
                builder.warn(*desired.warnings, *self._wildcard_warnings(desired))
                builder.warn(*resource_tag_warnings(match))
                check_masks_kept(self._context.settings, match)
                guards.check_references(self._context, match, desired)
                guards.check_name(self._context.settings, match)
                wanted = Object(match.destination_name, match.kind, desired.resource)
                definition = definition_digest(match.source if match.kind is Kind.MODEL else wanted)
                self._check_ownership(builder, match, definition)
                if desired.conflicts:
                    raise HeldError(
                        "own-protection",
                        f"{desired.conflicts[0]}, but bqsync did not put it there; make the two "
                        "sides agree, or give --access mirror",
                    )
                self._desired[match.key] = desired
        except UnsyncableError as error:
            plan = builder.build().given_up(error)
            # What a guard holds back stays as it is, so others can still depend on it.
            stays = plan.is_held or error.state is State.SKIPPED or match.key in self._refusals
            return replace(plan, usable=stays and match.destination is not None)
        return builder.build()

    def _check_ownership(self, builder: PlanBuilder, match: Match, definition: str) -> None:
        ownership = check_ownership(self._context, match, definition, self._results)
        match = self._matches[match.key] = with_proven(match, ownership.proven)
        builder.note(match=match, definition=definition)
        if ownership.scans:
            self._unproven[match.key] = ownership.unproven
            builder.extend(ownership.scans)
            builder.make_conditional()

    def _wildcard_warnings(self, desired: Desired) -> Iterator[str]:
        settings = self._context.settings
        for name in (reference.destination for reference in desired.references):
            matches = name.name.endswith("*") and LEDGER.startswith(name.name[:-1])
            is_synced = any(pair.destination == name.parent for pair in settings.pairs)
            if matches and is_synced and not settings.state_dataset:
                yield f"{name} takes in {LEDGER} too; keep that elsewhere, with --state-dataset"

    def _plan_removal(self, builder: PlanBuilder, match: Match) -> None:
        assert match.destination
        if any(replaced_by(table) == match.source_name for table in match.sides.source.staging):
            reason = "another sync is replacing it at the source, so its copy is kept"
            raise UnsyncableError("being-replaced", reason, State.SKIPPED)
        is_pruned = is_pruned_shard(self._context.settings, match)
        is_saved = self._context.saved is not None and match.key in self._context.saved
        if isinstance(self._context.settings.as_of, datetime) and not (is_pruned or is_saved):
            reason = "it is gone from the source, but may have existed at --as-of, so it is kept"
            raise HeldError("as-of", reason, State.SKIPPED)
        self._check_ownership(builder, match, "")
        reason = "gone from the source" if match.is_own else "only at the destination"
        assumed: SourceAbsent | None = SourceAbsent(match.source_name, match.kind)
        if is_pruned:
            reason, assumed = "outside the date window", None
        builder.remove("drop", drop_of(match.destination), reason, precondition=assumed)
        builder.conclude(State.REMOVED, reason)

    def _dependencies(self, key: Subject) -> Iterator[Subject]:
        references = self._desired[key].references if key in self._desired else ()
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
                    self._definition(builder, key).plan_stub()
            declared = dict.fromkeys(step for b in builders.values() for step in b.ready)
            for key, builder in builders.items():
                builder.wait_for(declared)
                if key in self._unproven:
                    builder.make_conditional()
                plan_revocations(builder, self._context.settings, self._matches[key])
                self._plan_one(builder, key, outside)
                plan_grants(builder, self._context.settings, self._matches[key])
                note_given(builder, self._context, self._matches[key], self._desired[key])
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
            if self._desired[key].resource.get("routineType") != "PROCEDURE":
                path = " -> ".join(str(node.name) for node in cycle_through(key, graph))
                reason = f"it is part of a cycle: {path}; break it at the source"
                raise UnsyncableError("cycle", reason)

    def _plan_one(self, builder: PlanBuilder, key: Subject, needs: Sequence[Subject]) -> None:
        match = self._matches[key]
        assert match.source
        if match.kind is Kind.MODEL:
            plan_model(builder, self._context.settings, match, self._desired[key].resource)
            return
        if match.kind is Kind.ROUTINE:
            self._definition(builder, key).plan_routine()
            return
        if match.kind is Kind.TABLE:
            TablePlanner(
                builder=builder,
                context=self._context,
                match=match,
                source=match.source,
                desired=self._desired[key],
                results=self._results,
                unproven=self._unproven.get(key, ()),
            ).plan()
        else:
            self._definition(builder, key).plan_view(self._replaced_base(match.destination, needs))
        restore_kept_iam(builder, match)

    def _definition(self, builder: PlanBuilder, key: Subject) -> DefinitionPlanner:
        match = self._matches[key]
        assert match.source
        return DefinitionPlanner(
            builder=builder,
            context=self._context,
            match=match,
            source=match.source,
            desired=self._desired[key],
        )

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
        """Foreign keys are set last, since each needs the primary key of another table."""
        match, plan = self._matches[key], self._plans[key]
        if match.kind is not Kind.TABLE or not plan.usable or plan.is_held:
            return plan
        builder, wanted, needs = PlanBuilder(plan), [], [*_last_steps(plan)]
        for foreign in diff.foreign_keys(self._desired[key].resource):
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
    moving = (PartitionState.COPIED, PartitionState.UNDECIDED)
    stored = match.source.partitions.items()
    return sum(found.size_bytes for name, found in stored if outcome.partitions.get(name) in moving)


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
