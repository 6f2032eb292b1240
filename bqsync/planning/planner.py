"""Make the whole plan: datasets, objects, then deletions, access and the ledger."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

from bqsync.model import actions
from bqsync.model.fingerprints import QueryResults
from bqsync.model.matches import Match, match_objects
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
from bqsync.planning.context import Context
from bqsync.planning.datasets import (
    dataset_record,
    extract_quota_warnings,
    physical_billing_warnings,
    plan_dataset,
    with_new_datasets,
)
from bqsync.planning.exposure import stale_shards
from bqsync.planning.guards import deletions, loss_refusals
from bqsync.planning.ledger import LedgerPlanner
from bqsync.planning.objects import ObjectPlanner
from bqsync.planning.ownership import reversal_refusal
from bqsync.planning.protection import grants_left_out
from bqsync.planning.saved.review import beyond_saved_plan, within_saved_plan
from bqsync.planning.swaps import unfinished_swaps
from bqsync.read.selection import is_removed

_Part = TypeVar("_Part", ObjectPlan, Step)


def make_plan(context: Context, results: QueryResults | None = None) -> Plan:
    """Plan a sync. Without `results`, the plan holds the fingerprint queries that it needs."""
    datasets = {
        sides.destination.name: within_saved_plan(context, plan_dataset(context, sides))
        for sides in context.inventory.sides
    }
    context = with_new_datasets(context)
    all_sides = context.inventory.sides
    usable = [sides for sides in all_sides if datasets[sides.destination.name].usable]
    resumed = [within_saved_plan(context, p) for s in usable for p in unfinished_swaps(context, s)]
    matches = {s.destination.name: _matches(s, datasets, resumed) for s in all_sides}
    for sides in all_sides:
        name = sides.destination.name
        selected = [match for match in matches[name] if context.settings.selects(match)]
        if refusal := reversal_refusal(context, sides, selected):
            datasets[name], matches[name] = datasets[name].given_up(refusal), []
    planned = [m for found in matches.values() for m in found if _is_planned(context, m)]
    first = {name: plan.ready for name, plan in datasets.items()}
    plans = _without_blocked_removals(_plan_objects(context, planned, results or {}, first))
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
        """No row arrives while a reader whom the source has shut out can still see it."""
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
    context: Context,
    matches: Sequence[Match],
    results: QueryResults,
    first: Mapping[DatasetName, tuple[str, ...]],
) -> dict[Subject, ObjectPlan]:
    """Plan the objects, and then again without those that would lose too much."""
    held: dict[Subject, UnsyncableError] = {}

    def without(refused: Mapping[Subject, UnsyncableError]) -> dict[Subject, ObjectPlan]:
        # Leaving one object out can change the plans of others, so those are checked again.
        while True:
            plans = ObjectPlanner(context, matches, results, first, {**refused, **held}).plan()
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
            # The plan that is made from the fingerprints starts without the guards too.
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


def _matches(
    sides: Sides, datasets: Mapping[DatasetName, ObjectPlan], resumed: Sequence[ObjectPlan]
) -> list[Match]:
    """Return the objects of a pair, the largest tables first, without those being resumed."""
    if not datasets[sides.destination.name].usable:
        return []
    busy = {plan.subject for plan in resumed}
    matches = (match for match in match_objects(sides) if match.key not in busy)
    return sorted(
        matches, key=lambda m: (-(m.source.size_bytes if m.source else 0), m.destination_name)
    )


def _is_planned(context: Context, match: Match) -> bool:
    wanted = match.source is not None or is_removed(context.settings, match)
    return wanted and context.settings.selects(match)


def _without_blocked_removals(plans: Mapping[Subject, ObjectPlan]) -> dict[Subject, ObjectPlan]:
    """A table that failed blocks its dataset's deletions. Refused or skipped objects do not."""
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
