"""Measure what a plan removes, and how much of that is a date window's ordinary pruning."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import date, timedelta
from functools import cached_property
from typing import Self

from bqsync.config.settings import Settings
from bqsync.model import actions
from bqsync.model.matches import Match
from bqsync.model.names import ObjectName
from bqsync.model.objects import Kind, Object
from bqsync.model.partitioning import DAILY, WHOLE, Partitioning, Shard, Window, partitioned_alike
from bqsync.model.plan import Loss, Risk, Step, Subject
from bqsync.model.source import Source
from bqsync.planning.builder import ObjectPlan
from bqsync.planning.context import Context


@dataclass(frozen=True, kw_only=True)
class Losses:
    """What `destination` loses where it is made to match `source`.

    `own` names its partitions that are as bqsync left them.
    """

    source: Source | None
    destination: Object
    own: Collection[str] = ()

    @classmethod
    def of(cls, context: Context, match: Match) -> Self:
        assert match.destination
        source = match.source and within_window(context.settings, match.source)
        return cls(source=source, destination=match.destination, own=match.own_partitions)

    def added_to(self, plan: ObjectPlan) -> ObjectPlan:
        """Give each step its loss, and the outcome their sum. A step with a loss is destructive."""
        if not (plan.steps or plan.removals):
            return plan

        def measured(step: Step) -> Step:
            loss = self._of_action(step.action)
            return replace(step, loss=loss, risk=Risk.DESTROY) if loss else step

        steps, removals = tuple(map(measured, plan.steps)), tuple(map(measured, plan.removals))
        outcome = replace(plan.outcome, rows_before=self.destination.rows)
        outcome = outcome.with_losses((*steps, *removals))
        return replace(plan, outcome=outcome, steps=steps, removals=removals)

    def _of_action(self, action: actions.Action) -> Loss:
        written = actions.partitions_written(action, self.destination.name)
        if not written or isinstance(action, actions.Rename | actions.CopyIntoPlace):
            return Loss()
        if WHOLE not in written:
            return self._of_partitions(written)
        return self.of_everything + Loss(objects=int(self.source is None))

    @cached_property
    def of_everything(self) -> Loss:
        """The loss if the whole object is overwritten, rebuilt or dropped."""
        source, destination = self.source, self.destination
        before = destination.partitions
        if source and before and partitioned_alike(source.partitioning, destination.partitioning):
            return self._of_partitions(before)
        rows = max(destination.rows - (source.rows if source else 0), 0)
        # Partitions of two layouts cannot be paired, so they are lost in the same share as rows.
        share = len(before) * rows // destination.rows if rows and destination.partitioning else 0
        return Loss(rows=rows, partitions=share, edits=len(self._edited))

    def _of_partitions(self, names: Collection[str]) -> Loss:
        before, after = self.destination.partitions, self.source.partitions if self.source else {}
        existing = [name for name in names if name in before]
        kept = {name: after[name].rows for name in existing if name in after}
        return Loss(
            rows=sum(max(before[name].rows - kept.get(name, 0), 0) for name in existing),
            partitions=sum(name not in kept and name != WHOLE for name in existing),
            edits=len(self._edited.intersection(existing)),
        )

    @cached_property
    def _edited(self) -> frozenset[str]:
        return frozenset(name for name in self.destination.partitions if name not in self.own)


def within_window(settings: Settings, source: Source) -> Source:
    """Return the source with only the partitions that its copy is to hold."""
    pruned = settings.pruned(source.partitioning, source.partitions)
    if not pruned:
        return source
    kept = {name: p for name, p in source.partitions.items() if name not in pruned}
    rows = str(sum(partition.rows for partition in kept.values()))
    return replace(source, partitions=kept, resource=source.resource | {"numRows": rows})


def routine_partitions(settings: Settings, source: Source, destination: Object) -> set[str]:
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
    if not (settings.window_shards and settings.prune_outside_window):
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
