"""Make the whole plan from a comparison: objects, then deletions, access and the ledger."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

from bqsync.model import actions
from bqsync.model.names import DatasetName
from bqsync.model.objects import Kind, Sides
from bqsync.model.plan import (
    Outcome,
    Plan,
    Risk,
    State,
    Step,
    Subject,
    UnsyncableError,
    gone_outcome,
)
from bqsync.planning.access import plan_access
from bqsync.planning.builder import ObjectPlan, PlanBuilder, work_ids
from bqsync.planning.comparison import Comparison
from bqsync.planning.datasets import (
    dataset_record,
    extract_quota_warnings,
    physical_billing_warnings,
    plan_metadata,
)
from bqsync.planning.exposure import stale_shards
from bqsync.planning.guards import deletions, loss_refusals
from bqsync.planning.ledger import LedgerPlanner
from bqsync.planning.objects import ObjectPlanner
from bqsync.planning.protection import grants_left_out
from bqsync.planning.saved.review import beyond_saved_plan

_Part = TypeVar("_Part", ObjectPlan, Step)


def make_plan(comparison: Comparison) -> Plan:
    """Plan a sync, and guard it. The scans that the comparison did not run become steps."""
    context, datasets, resumed = comparison.context, dict(comparison.datasets), comparison.resumed
    all_sides = context.inventory.sides
    # A pair that is refused as reversed still has its shards named.
    usable = [
        s
        for s in all_sides
        if (d := datasets[s.destination.name]).usable or d.outcome.code == "reversed"
    ]
    first = {name: plan.ready for name, plan in datasets.items()}
    plans = _without_blocked_removals(_plan_objects(comparison, first))
    members = _by_dataset((*resumed, *plans.values()))

    opening = [step for plan in datasets.values() for step in plan.steps]
    steps = [step for plan in (*resumed, *plans.values()) for step in plan.steps]
    for name, dataset in datasets.items():
        steps += _removals(dataset, members[name])
        steps += [plan.finish for plan in members[name] if plan.finish]
    steps += [plan.foreign_keys for plan in plans.values() if plan.foreign_keys]
    steps_in = _by_dataset(steps)
    ledgers: dict[DatasetName, LedgerPlanner] = {}
    revoking: dict[DatasetName, tuple[str, ...]] = {}
    for sides in (sides for sides in all_sides if datasets[sides.destination.name].usable):
        name = sides.destination.name
        builder = PlanBuilder(replace(datasets[name], steps=()))
        revoking[name] = plan_access(builder, context, sides, plans, after=work_ids(steps_in[name]))
        if not context.settings.is_restore:
            plan_metadata(builder, context, sides, after=work_ids(steps_in[name]))
            builder.note(record=dataset_record(sides, builder.build(), members[name]))
        datasets[name] = builder.build()
        ledgers[name] = LedgerPlanner(
            context, sides, replace(datasets[name], ready=first[name]), members[name]
        )
        opening += ledgers[name].first_steps()
        opening += (ledgers[name].guarded(s) for s in builder.steps if s.id in revoking[name])
        steps += (step for step in builder.steps if step.id not in revoking[name])
        steps += ledgers[name].last_steps([*steps_in[name], *builder.steps])

    def guarded(step: Step) -> Step:
        """Make a step wait for revocations, so that no new row reaches a former reader."""
        name = step.subject.dataset
        if name not in ledgers:
            return step
        if step.subject.kind is Kind.TABLE and step.risk is not Risk.READ and not step.tidy:
            step = replace(step, needs=(*step.needs, *revoking[name]))
        return ledgers[name].guarded(step)

    steps = [*opening, *map(guarded, steps)]

    outcomes = [plan.outcome for name in datasets for plan in (datasets[name], *members[name])]
    outcomes += [outcome for sides in all_sides for outcome in _gone(sides)]
    outcomes += [outcome for sides in usable for outcome in stale_shards(context.settings, sides)]
    return Plan(
        pairs=context.settings.pairs,
        source_location=all_sides[0].source.location,
        destination_location=all_sides[0].destination.location,
        outcomes=tuple(filter(_is_reported, outcomes)),
        steps=tuple(steps),
        prices=context.prices,
        notes=tuple(grants_left_out(context.settings, outcomes)),
        warnings=(
            *context.inventory.warnings,
            *extract_quota_warnings(context.settings, steps),
            *physical_billing_warnings(all_sides, steps),
        ),
    )


def _plan_objects(
    comparison: Comparison, first: Mapping[DatasetName, tuple[str, ...]]
) -> dict[Subject, ObjectPlan]:
    """Plan the objects, and then again without those that would lose too much."""
    context, matches = comparison.context, comparison.matches
    held: dict[Subject, UnsyncableError] = {}

    def without(refused: Mapping[Subject, UnsyncableError]) -> dict[Subject, ObjectPlan]:
        # Leaving one object out can change the plans of others, so those are checked again.
        while True:
            plans = ObjectPlanner(comparison, first, {**refused, **held}).plan()
            beyond = beyond_saved_plan(context, matches, plans)
            if beyond.keys() <= held.keys():
                return plans
            held.update(beyond | held)

    unguarded = without({})
    refusals = loss_refusals(context, matches, unguarded)
    plans = without(refusals) if refusals else unguarded
    deleted = deletions(context, matches, unguarded)
    for key, plan in plans.items():
        if key in deleted and plan.outcome.destructive:
            plans[key] = replace(plan, outcome=replace(plan.outcome, deletion=True))
        elif refusals and (plan.is_held or not plan.steps):
            # A sync scans before these guards, so its preview shows those scans.
            steps = unguarded[key].steps
            scans = (step for step in steps if isinstance(step.action, actions.TakeFingerprints))
            plans[key] = replace(plan, steps=(*plan.steps, *scans))
    return plans


def _gone(sides: Sides) -> Iterator[Outcome]:
    """Name what was dropped as the run read it. One with a copy is planned as a deletion."""
    copies = {found.name.name for found in sides.destination.objects}
    for source in (found for found in sides.source.gone if found.name.name not in copies):
        subject = Subject(source.kind, sides.destination.name.child(source.name.name))
        yield gone_outcome(subject, source.name)


def _by_dataset(parts: Iterable[_Part]) -> dict[DatasetName, list[_Part]]:
    grouped: dict[DatasetName, list[_Part]] = defaultdict(list)
    for part in parts:
        grouped[part.subject.dataset].append(part)
    return grouped


def _without_blocked_removals(plans: Mapping[Subject, ObjectPlan]) -> dict[Subject, ObjectPlan]:
    """Block the deletions of a dataset in which a table failed. A refusal blocks none."""
    failed: dict[DatasetName, Subject] = {}
    for plan in plans.values():
        if plan.subject.kind is Kind.TABLE and plan.outcome.state is State.FAILED:
            failed.setdefault(plan.subject.dataset, plan.subject)

    def checked(plan: ObjectPlan) -> ObjectPlan:
        if not plan.removals or plan.subject.dataset not in failed:
            return plan
        reason = f"deletions wait for a run in which {failed[plan.subject.dataset]} does not fail"
        blocked = plan.concluded(State.BLOCKED, reason, code="earlier-failure")
        finish = _finish_without_removals(plan)
        outcome = blocked.outcome.with_losses(plan.steps)
        return replace(blocked, outcome=outcome, removals=(), in_sync=False, finish=finish)

    return {key: checked(plan) for key, plan in plans.items()}


def _finish_without_removals(plan: ObjectPlan) -> Step | None:
    """Return the last step of a table whose deletions are blocked, if it still needs one."""
    if not plan.finish or not plan.outcome.route:
        return None
    assert isinstance(plan.finish.action, actions.UpdateTable)
    # The source's resource may shorten the partition expiry, which deletes too.
    resource = plan.finish.action.resource
    for step in plan.steps:
        if isinstance(step.action, actions.UpdateTable):
            resource = step.action.resource
    return replace(
        plan.finish, action=replace(plan.finish.action, resource=resource), needs=plan.ready
    )


def _removals(dataset: ObjectPlan, plans: Sequence[ObjectPlan]) -> list[Step]:
    """Return a dataset's deletions, which wait until each of its tables has been copied."""
    removals = [step for plan in plans for step in plan.removals]
    if not removals:
        return []
    checkpoint = PlanBuilder(dataset).step(
        "checkpoint",
        actions.Checkpoint(),
        "deletions wait for every copy",
        Risk.READ,
        needs=work_ids(s for plan in plans if plan.subject.kind is Kind.TABLE for s in plan.steps),
        after=work_ids(step for plan in plans for step in plan.steps),
    )
    return [checkpoint, *(replace(step, needs=(*step.needs, checkpoint.id)) for step in removals)]


def _is_reported(outcome: Outcome) -> bool:
    is_dataset = outcome.subject.kind is Kind.DATASET
    return not is_dataset or outcome.state is not State.UNCHANGED or bool(outcome.warnings)
