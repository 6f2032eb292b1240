"""Work out what each step removes from the destination, from its action and the two objects."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from bqsync.model import actions
from bqsync.model.matches import Match
from bqsync.model.objects import Object
from bqsync.model.partitioning import WHOLE, partitioned_alike
from bqsync.model.plan import Loss, Risk, Step
from bqsync.planning.builder import ObjectPlan
from bqsync.planning.context import Context
from bqsync.planning.pruning import within_window


@dataclass(frozen=True, kw_only=True)
class Losses:
    """What `destination` loses where it is made to match `source`.

    `own` names its partitions that are as bqsync left them.
    """

    source: Object | None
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
