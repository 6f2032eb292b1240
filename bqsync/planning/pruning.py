"""What `--prune-outside-window` removes, and how much of that is a window's ordinary move."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import date, timedelta

from bqsync.config.settings import Settings
from bqsync.model.matches import Match
from bqsync.model.names import ObjectName
from bqsync.model.objects import Kind, Object
from bqsync.model.partitioning import DAILY, Partitioning, Window
from bqsync.model.plan import Subject
from bqsync.model.shards import Shard
from bqsync.state.stamps import stamps_of


def within_window(settings: Settings, source: Object) -> Object:
    """Return the source with only the partitions that its copy is to hold."""
    pruned = settings.pruned(source.partitioning, source.partitions)
    if not pruned:
        return source
    kept = {name: p for name, p in source.partitions.items() if name not in pruned}
    rows = str(sum(partition.rows for partition in kept.values()))
    return replace(source, partitions=kept, resource=source.resource | {"numRows": rows})


def is_pruned_shard(settings: Settings, match: Match) -> bool:
    """Whether to drop a shard. One that neither is nor was a copy counts as any extra table."""
    if match.source or not (match.destination and settings.spec.prune_outside_window):
        return False
    is_copy = (
        match.pruned or match.is_own or bool(stamps_of(match.destination, source=match.source_name))
    )
    return is_copy and settings.is_outside_shard(match.kind, match.source_name)


def routine_partitions(settings: Settings, source: Object, destination: Object) -> set[str]:
    """Return the partitions whose pruning is routine. Both tables are partitioned alike."""
    partitioning = destination.partitioning
    pruned = settings.pruned(partitioning, destination.partitions)
    if not (pruned and partitioning and settings.window):
        return set()
    return _routine(settings.window, partitioning, pruned, source.partitions)


@dataclass(frozen=True)
class Series:
    """The selected shards that share a prefix, by day. The guards treat them as one table."""

    prefix: ObjectName
    at_source: list[str]
    copies: list[Object]
    pruned: dict[str, Subject]

    def routine(self, window: Window) -> set[Subject]:
        return {self.pruned[day] for day in _routine(window, DAILY, self.pruned, self.at_source)}


def pruned_series(settings: Settings, matches: Sequence[Match]) -> Iterator[Series]:
    """Yield each series that loses a shard to the window."""
    if not (settings.spec.window_shards and settings.spec.prune_outside_window):
        return
    members: dict[ObjectName, dict[str, Match]] = defaultdict(dict)
    for match in (match for match in matches if match.kind is Kind.TABLE):
        if shard := Shard.of(match.destination_name.name):
            members[match.destination_name.parent.child(shard.prefix)][shard.day] = match
    for prefix, days in members.items():
        outside = (
            day
            for day, match in days.items()
            if settings.is_outside_shard(match.kind, match.source_name)
        )
        if pruned := {day: days[day].key for day in outside}:
            at_source = [day for day, match in days.items() if match.source]
            copies = [match.destination for match in days.values() if match.destination]
            yield Series(prefix, at_source, copies, pruned)


def _routine(
    window: Window, partitioning: Partitioning, pruned: Collection[str], source: Collection[str]
) -> set[str]:
    """Return what is older than the window, unless that is more than a refresh leaves behind.

    That is the day that has just left, and as many partitions again as the window holds. This does
    not depend on what has been copied so far, so a run that follows a kill judges as the first did.
    """
    if window.first is None or window.first == date.min:
        return set()
    day_before = window.first - timedelta(days=1)
    earlier, just_left = Window(None, day_before), Window(day_before, day_before)
    older = {name for name in pruned if earlier.covers(partitioning, name)}
    backlog = sum(not just_left.covers(partitioning, name) for name in older)
    held = sum(window.covers(partitioning, name) for name in source)
    return older if backlog <= held else set()
