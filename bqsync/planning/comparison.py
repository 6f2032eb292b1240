"""Compare every selected object with its copy, running the scans that this needs.

An object that a guard refuses is not scanned, and neither is a table that is to be rebuilt.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from bqsync.compare.ownership import Ownership
from bqsync.compare.scans import Comparing, RunScans, conclude, together
from bqsync.config.settings import Settings
from bqsync.kinds import handler
from bqsync.model.ledger import definition_digest
from bqsync.model.matches import Match, match_objects
from bqsync.model.names import DatasetName
from bqsync.model.objects import Object, Sides
from bqsync.model.plan import State, Step, Subject, UnsyncableError
from bqsync.model.scratch import LEDGER
from bqsync.planning import guards
from bqsync.planning.builder import ObjectPlan
from bqsync.planning.context import Context, ObjectSync
from bqsync.planning.datasets import plan_dataset, with_new_datasets
from bqsync.planning.desired import Desired
from bqsync.planning.ownership import check_ownership, reversal_refusal
from bqsync.planning.records import with_proven
from bqsync.planning.saved.review import within_saved_plan
from bqsync.planning.security import resource_tag_warnings
from bqsync.planning.swaps import unfinished_swaps
from bqsync.read.selection import is_removed


@dataclass(frozen=True, kw_only=True)
class Compared:
    """What is known of one object. `error` says why it cannot be synced, if it cannot.

    `sync` is set for one that is to be created or updated. `definition` is the digest that it is to
    have. `scans` were not run, and would show who wrote its rows.
    """

    match: Match
    sync: ObjectSync | None = None
    definition: str = ""
    scans: Sequence[Step] = ()
    warnings: tuple[str, ...] = ()
    error: UnsyncableError | None = None


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """What a plan is made from. `matches` are the selected objects, and `objects` is by their key.

    The plans of the `datasets`, and of the swaps that are `resumed`, need no comparison.
    """

    context: Context
    datasets: Mapping[DatasetName, ObjectPlan]
    resumed: Sequence[ObjectPlan]
    matches: Sequence[Match]
    objects: Mapping[Subject, Compared]


def compare(context: Context, run: RunScans | None = None) -> Comparison:
    """Compare both sides. Without `run`, what only a scan could decide stays undecided."""
    datasets = {
        sides.destination.name: within_saved_plan(context, plan_dataset(context, sides))
        for sides in context.inventory.sides
    }
    context = with_new_datasets(context)
    resumed: list[ObjectPlan] = []
    matches: list[Match] = []
    for sides in (s for s in context.inventory.sides if datasets[s.destination.name].usable):
        swaps = [within_saved_plan(context, plan) for plan in unfinished_swaps(context, sides)]
        resumed += swaps
        selected = _selected(context.settings, sides, swaps)
        if refusal := reversal_refusal(context, sides, selected):
            datasets[sides.destination.name] = datasets[sides.destination.name].given_up(refusal)
        else:
            matches += (m for m in selected if m.source or is_removed(context.settings, m))
    found = conclude(together([_compare(context, match) for match in matches]), run)
    objects = {each.match.key: each for each in found}
    return Comparison(
        context=context, datasets=datasets, resumed=resumed, matches=matches, objects=objects
    )


def _selected(settings: Settings, sides: Sides, resumed: Sequence[ObjectPlan]) -> list[Match]:
    """Return the objects of a pair, the largest tables first, without those being resumed."""
    busy = {plan.subject for plan in resumed}
    matches = (m for m in match_objects(sides) if m.key not in busy and settings.selects(m))
    return sorted(
        matches, key=lambda m: (-(m.source.size_bytes if m.source else 0), m.destination_name)
    )


def _compare(context: Context, match: Match) -> Comparing[Compared]:
    found, source = Compared(match=match), match.source
    try:
        if match.problem and (source or match.is_own):
            raise UnsyncableError("unreadable", match.problem, State.FAILED)
        if source is None:
            guards.check_removal(context, match)
            return _with_ownership(found, (yield from check_ownership(context, match, "")))
        if source.unchanged:
            return found
        desired = context.translator.desired(match, source)
        warnings = (*desired.warnings, *_wildcard_warnings(context.settings, desired))
        wanted = Object(match.destination_name, match.kind, desired.resource)
        found = replace(
            found,
            warnings=(*warnings, *resource_tag_warnings(match)),
            definition=desired.digest or definition_digest(wanted),
        )
        guards.check_object(context, match, desired)
        checking = check_ownership(context, match, found.definition)
        # An object with a conflict is held whoever wrote its rows, so it is not worth a scan.
        ownership = conclude(checking, None) if desired.conflicts else (yield from checking)
        guards.check_conflicts(desired)
        found = _with_ownership(found, ownership)
        sync = ObjectSync(
            context=context,
            match=found.match,
            source=source,
            desired=desired,
            unproven=ownership.unproven,
        )
        changes = yield from handler(match.kind).compare(sync)
        return replace(found, sync=replace(sync, changes=changes))
    except UnsyncableError as error:
        return replace(found, error=error)


def _with_ownership(found: Compared, ownership: Ownership) -> Compared:
    return replace(found, match=with_proven(found.match, ownership.proven), scans=ownership.scans)


def _wildcard_warnings(settings: Settings, desired: Desired) -> Iterator[str]:
    for name in (reference.destination for reference in desired.references):
        matches = name.name.endswith("*") and LEDGER.startswith(name.name[:-1])
        is_synced = any(pair.destination == name.parent for pair in settings.pairs)
        if matches and is_synced and not settings.state_dataset:
            yield f"{name} takes in {LEDGER} too; keep that elsewhere, with --state-dataset"
