"""The guards: refusals that keep a mistake, such as a swapped pair, from costing data.

A guard raises UnsyncableError with a stable code, or returns the reason for one. Call one that
needs only the two objects from `check_object` or `check_removal`, which run before any scan. Call
one that reads plans from `loss_refusals`; the objects that it refuses are then left out.
"""

import re
import shlex
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime

from bqsync.compare.changes import expired_at_source, is_in_window, left_alone
from bqsync.config.settings import Settings
from bqsync.kinds import handler
from bqsync.model.actions import TakeFingerprints
from bqsync.model.ledger import record_key
from bqsync.model.matches import Match
from bqsync.model.names import ObjectName, same_location
from bqsync.model.objects import Kind, Object, Sides
from bqsync.model.partitioning import partitioned_alike
from bqsync.model.plan import HeldError, State, Subject, UnsyncableError, skipped
from bqsync.model.source import Source
from bqsync.model.words import counted
from bqsync.planning.builder import ObjectPlan
from bqsync.planning.context import Context
from bqsync.planning.desired import Desired
from bqsync.planning.exposure import check_masks_kept
from bqsync.planning.losses import Losses, pruned_series, routine_partitions, within_window
from bqsync.planning.ownership import held, is_unknown, may_overwrite
from bqsync.read.recorded import bare_rules_label
from bqsync.read.selection import is_pruned_shard, is_removed
from bqsync.state.labels import replaced_by
from bqsync.state.rules import rules_of

MANY_PARTITIONS = 10
_WAY_OUT = (
    "the destination may be the good copy, so check the source, and that the two are not swapped; "
    "if the loss is meant, give --allow-mass-delete"
)
_WAY_OUT_OF_PRUNE = "check the date window, or give --allow-mass-delete once"
# With no --max-shrink, a table of this many rows must keep this share of them.
_MANY_ROWS, _LEAST_PERCENT_KEPT = 100, 10


def check_object(context: Context, match: Match, desired: Desired) -> None:
    """Run the guards on an object that is to be created or updated."""
    check_masks_kept(context.settings, match)
    _check_references(context, match, desired)
    _check_name(context.settings, match)


def check_removal(context: Context, match: Match) -> None:
    """Run the guards on an object that is to be dropped."""
    if any(replaced_by(table) == match.source_name for table in match.sides.source.staging):
        reason = "another sync is replacing it at the source, so its copy is kept"
        raise skipped("being-replaced", reason)
    if match.destination and (why := handler(match.kind).why_kept(match.destination)):
        raise HeldError("in-use", why, State.SKIPPED)
    is_pruned = is_pruned_shard(context.settings, match)
    is_saved = context.saved is not None and match.key in context.saved
    if isinstance(context.settings.as_of, datetime) and not (is_pruned or is_saved):
        reason = "it is gone from the source, but may have existed at --as-of, so it is kept"
        raise HeldError("as-of", reason, State.SKIPPED)


def check_conflicts(desired: Desired) -> None:
    """Hold an object whose own protection stands in the way of its source's."""
    if desired.conflicts:
        raise HeldError(
            "own-protection",
            f"{desired.conflicts[0]}, but bqsync did not put it there; make the two "
            "sides agree, or give --access mirror",
        )


def deletions(
    context: Context, matches: Sequence[Match], plans: Mapping[Subject, ObjectPlan]
) -> dict[Subject, str]:
    """Return the objects that would be dropped or emptied, each with the start of a refusal."""
    settings, lost = context.settings, {}
    for match in (match for match in matches if _is_counted(context, match)):
        plan, table = plans[match.key], match.destination
        if plan.outcome.state is State.SKIPPED or plan.is_held or not table:
            continue
        if plan.outcome.code == "name-taken":
            continue
        if is_removed(settings, match) or _is_emptied(context, match):
            lost[match.key] = (
                f"it would lose its {counted(table.rows, 'row')}, and " if table.rows else ""
            )
    return lost


def loss_refusals(
    context: Context, matches: Sequence[Match], plans: Mapping[Subject, ObjectPlan]
) -> dict[Subject, UnsyncableError]:
    """Return the objects whose plans lose too much, by `Match.key`."""
    refusals: dict[Subject, UnsyncableError] = {}
    for key, reason in _mass_deletions(context, matches, deletions(context, matches, plans)):
        refusals[key] = HeldError("mass-delete", reason)
    for key, reason in _mass_prunes(context.settings, matches, plans):
        refusals[key] = HeldError("mass-delete", reason)
    for match in (match for match in matches if match.key not in refusals):
        plan = plans[match.key]
        is_replaced = plan.outcome.state is State.REPLACED
        if is_replaced and (refusal := partition_refusal(context, match)):
            refusals[match.key] = HeldError("mass-delete", refusal)
        elif refusal := _shrink_refusal(context, match, plan):
            refusals[match.key] = HeldError("shrink", refusal)
        elif _changes_unknown_table(context, plan):
            refusals[match.key] = held(match, "its rows")
    return refusals


def refused_since_ms(sides: Sides) -> int:
    """Return the time after which a dataset's new objects do not count towards its halves.

    It is fixed at the first refusal, so that what a refused run adds gets no retry through.
    """
    record = sides.records.get(record_key(Kind.DATASET, sides.destination.name))
    newest_ms = max((found.created_ms for found in sides.destination.objects), default=0)
    return (record and record.refused_ms) or newest_ms


def partition_refusal(context: Context, match: Match) -> str | None:
    """Say why this table must not lose the partitions that are to go, if it must not."""
    source, destination, settings = match.source, match.destination, context.settings
    assert source and destination
    if destination.partitioning is None:
        return None
    routine, removed = 0, set[str]()
    if partitioned_alike(source.partitioning, destination.partitioning):
        removed = _gone(context, source, destination)
        gone, routine = len(removed), len(routine_partitions(settings, source, destination))
    else:
        gone = Losses.of(context, match).of_everything.partitions
    # What a refused run added must not get its retry through.
    since_ms = match.record.refused_ms if match.record else 0
    existing = sum(
        name in removed or not 0 < since_ms < partition.modified_ms
        for name, partition in destination.partitions.items()
    )
    if gone and (earlier := context.earlier.get(Subject(Kind.TABLE, destination.name))):
        gone, existing = gone + earlier.loss.partitions, existing + earlier.loss.partitions
    limit = settings.max_delete
    if limit is not None and gone > limit:
        return f"it would lose {counted(gone, 'partition')}; {_over(limit)}"
    if _is_most(settings, gone - routine, existing - routine) and not _may_shrink(settings, match):
        by_window = settings.pruned(destination.partitioning, destination.partitions)
        way_out = _WAY_OUT_OF_PRUNE if by_window else _WAY_OUT
        return f"it would lose {gone:,} of its {existing:,} partitions; {way_out}"
    return None


def why_no_rebuild(settings: Settings, source: Source, destination: Object) -> str | None:
    """Name the option under which a rebuild would drop rows and not copy them again."""
    if destination.partitions and not settings.copy_data:
        return "--no-copy-data"
    keeps_outside = settings.window and not settings.prune_outside_window
    if destination.partitions and keeps_outside and _leaves_out(settings, source, destination):
        return "the date window"
    return None


def check_replacement(settings: Settings, source: Source, destination: Object, reason: str) -> None:
    if option := why_no_rebuild(settings, source, destination):
        prune = ", or give --prune-outside-window" if settings.copy_data else ""
        raise UnsyncableError(
            "would-lose-rows",
            f"it must be replaced ({reason}), which under {option} would lose rows; "
            f"run once without {option}{prune}",
        )


def _check_name(settings: Settings, match: Match) -> None:
    """Refuse an object whose name at the destination belongs to something that must stay."""
    if match.ambiguous:
        raise UnsyncableError(
            "name-taken",
            "another source object differs from it only in letter case, which the "
            "destination ignores; rename one, or sync to a case-sensitive dataset",
        )
    kind = match.destination.kind if match.destination else match.kind
    allowed = settings.in_scope(kind, match.source_name)
    if kind is not match.kind and (not allowed or kind in (Kind.SNAPSHOT, Kind.UNKNOWN)):
        raise UnsyncableError(
            "name-taken",
            f"the destination has a {kind} of this name, which this run must leave "
            "alone; drop or rename it, or widen --copy-types",
        )


def _check_references(context: Context, match: Match, desired: Desired) -> None:
    """Refuse what could not run at the destination, or could write to the source side."""
    here = match.sides.destination.location
    for reference in desired.references:
        dataset = reference.destination.parent
        location = context.inventory.locations.get(dataset, here)
        if not same_location(location, here):
            raise UnsyncableError(
                "other-location",
                f"line {reference.line} names {dataset}, which lies in {location}; add "
                f"--ref {reference.source.parent}=PROJECT.DATASET, naming its copy in {here}",
            )
    if desired.hazards and not context.settings.allow_unsafe_routines:
        raise UnsyncableError(
            "unsafe-routine",
            f"it could write outside the destinations: {desired.hazards[0]} "
            "(or give --allow-unsafe-routines)",
        )


def _shrink_refusal(context: Context, match: Match, plan: ObjectPlan) -> str | None:
    settings, outcome = context.settings, plan.outcome
    if outcome.loss.rows and (earlier := context.earlier.get(outcome.subject)):
        outcome = outcome.after(earlier)
    if not outcome.loss.rows or _may_shrink(settings, match):
        return None
    limit, lost, before = settings.max_shrink, outcome.loss.rows, outcome.rows_before
    if limit is None:
        return None if settings.allow_mass_delete else _accident_refusal(context, match)
    if 100 * lost <= limit * before:
        return None
    return (
        f"it would lose {lost:,} of its {counted(before, 'row')} ({100 * lost / before:.4g}%); "
        f"--max-shrink allows {limit:g}%, so raise it if that is meant"
    )


def _accident_refusal(context: Context, match: Match) -> str | None:
    """Refuse a table that would keep few of its rows, unless an expiry or a rule explains that."""
    source, table, settings = match.source, match.destination, context.settings
    if not (source and table and source.kind is Kind.TABLE):
        return None
    if rules_of(table.labels) != (bare_rules_label(source) or None):
        return None
    explained = expired_at_source(source, table, context.now)
    if partitioned_alike(source.partitioning, table.partitioning):
        explained |= routine_partitions(settings, source, table)
    untouched = left_alone(settings, source, table, context.now)
    before = sum(p.rows for name, p in table.partitions.items() if name not in explained)
    after = sum(table.partitions[name].rows for name in untouched)
    after += sum(p.rows for n, p in source.partitions.items() if is_in_window(settings, source, n))
    if before < _MANY_ROWS or 100 * after >= _LEAST_PERCENT_KEPT * before:
        return None
    only = shlex.quote(f"^{re.escape(match.source_name.name)}$")
    return (
        f"it would fall from {before:,} to {counted(after, 'row')}; check the source, and "
        f"if that is meant, give --allow-shrink {only}"
    )


def _may_shrink(settings: Settings, match: Match) -> bool:
    name = match.source_name.name
    return any(pattern.search(name) for pattern in settings.allow_shrink)


def _changes_unknown_table(context: Context, plan: ObjectPlan) -> bool:
    """Whether the plan changes someone else's table, of which it compares no row."""
    match = plan.match
    if match is None or not plan.outcome.state.is_change or not is_unknown(match):
        return False
    is_hashed = any(isinstance(step.action, TakeFingerprints) for step in plan.steps)
    return not (is_hashed or may_overwrite(context, match))


def _mass_deletions(
    context: Context, matches: Sequence[Match], lost: Mapping[Subject, str]
) -> Iterator[tuple[Subject, str]]:
    """Yield those of `lost` that are too many, counting what this run has already deleted."""
    settings = context.settings
    earlier = {subject for subject, outcome in context.earlier.items() if outcome.deletion}
    deleted = earlier | {match.subject for match in matches if match.key in lost}
    since_ms = {s.destination.name: refused_since_ms(s) for s in context.inventory.sides}
    existing = deleted | {
        match.subject
        for match in matches
        if match.destination and _is_counted(context, match)
        if match.destination.created_ms <= since_ms[match.subject.dataset]
    }
    may_go = {m.subject for m in matches if m.source and _may_shrink(context.settings, m)}
    if settings.allow_overwrite and settings.only:
        # The command that a refusal prints selects nothing but what is to go.
        may_go |= {
            m.subject for m in matches if m.source_name in settings.only and not _is_intact(m)
        }
    routine = _routine_shards(context.settings, matches, earlier) | (may_go & deleted)
    deleted_in, existing_in = (
        Counter(subject.dataset for subject in each - routine) for each in (deleted, existing)
    )
    for key, own_loss in lost.items():
        dataset, start = key.dataset, f"{own_loss}the run would drop or empty"
        if settings.max_delete is not None and len(deleted) > settings.max_delete:
            yield key, f"{start} {counted(len(deleted), 'object')}; {_over(settings.max_delete)}"
        elif key in routine:
            continue
        elif 2 * deleted_in[dataset] > existing_in[dataset] and not settings.allow_mass_delete:
            share = f"{deleted_in[dataset]:,} of {counted(existing_in[dataset], 'object')}"
            yield key, f"{start} {share} in {dataset}; {_WAY_OUT}"


def _is_intact(match: Match) -> bool:
    """Whether the destination's object is as this pair left it."""
    found, record = match.destination, match.record
    if not (found and record and record.describes(found)):
        return False
    return not found.streaming and found.partitions.keys() <= match.own_partitions.keys()


def _routine_shards(
    settings: Settings, matches: Sequence[Match], dropped: Iterable[Subject]
) -> set[Subject]:
    """Return the shards whose pruning is routine, with those that an earlier round has pruned."""
    if not (settings.window and settings.prune_outside_window):
        return set()
    series = pruned_series(settings, matches)
    return {key for each in series for key in each.routine(settings.window)} | {
        subject
        for subject in dropped
        if isinstance(subject.name, ObjectName)
        and settings.is_outside_shard(subject.kind, subject.name)
    }


def _mass_prunes(
    settings: Settings, matches: Sequence[Match], plans: Mapping[Subject, ObjectPlan]
) -> Iterator[tuple[Subject, str]]:
    """Yield the shards of each series that would lose most of them, however large its dataset."""
    all_sides = {match.sides.destination.name: match.sides for match in matches}
    for series in pruned_series(settings, matches):
        assert settings.window
        since_ms = refused_since_ms(all_sides[series.prefix.parent])
        copies = sum(copy.created_ms <= since_ms for copy in series.copies)
        pruned = [key for key in series.pruned.values() if not plans[key].is_held]
        routine = len(series.routine(settings.window).intersection(pruned))
        if _is_most(settings, len(pruned) - routine, copies - routine):
            share = f"{len(pruned):,} of the {copies:,} shards {series.prefix.name}*"
            reason = f"the run would drop {share}; {_WAY_OUT_OF_PRUNE}"
            yield from ((key, reason) for key in pruned)


def _is_most(settings: Settings, lost: int, existing: int) -> bool:
    """Whether a table or a series of shards would lose more of its partitions than it may."""
    is_most = existing >= MANY_PARTITIONS and 2 * lost > existing
    return is_most and not settings.allow_mass_delete


def _is_counted(context: Context, match: Match) -> bool:
    """Whether an object counts towards its dataset's halves. Other people's extra ones do not."""
    found = match.destination
    if found is None or found.kind is Kind.INDEX:
        return False
    if found.kind is Kind.SNAPSHOT and not context.settings.copies(found.kind):
        return False
    return match.source is not None or match.is_own or may_overwrite(context, match)


def _leaves_out(settings: Settings, source: Source, destination: Object) -> bool:
    def outside(table: Object) -> bool:
        window = settings.window
        return any(window and not window.covers(table.partitioning, p) for p in table.partitions)

    return outside(destination) or (
        source.partitioning != destination.partitioning and outside(source)
    )


def _is_emptied(context: Context, match: Match) -> bool:
    """Whether a table would lose all its rows, which it also does by becoming a view."""
    source, destination, settings = match.source, match.destination, context.settings
    if not (source and destination and settings.copy_data) or match.problem:
        return False
    if source.kind is not Kind.TABLE:
        return destination.kind is Kind.TABLE
    if within_window(settings, source).partitions:
        return False
    routine = routine_partitions(settings, source, destination)
    return len(routine) < len(destination.partitions) == len(_gone(context, source, destination))


def _gone(context: Context, source: Source, destination: Object) -> set[str]:
    settings, existing = context.settings, destination.partitions
    gone = existing.keys() - source.partitions.keys()
    gone -= left_alone(settings, source, destination, context.now)
    return gone | settings.pruned(destination.partitioning, existing)


def _over(limit: int) -> str:
    return f"--max-delete allows {limit:,}, so raise it if that is meant"
