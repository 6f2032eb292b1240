"""Decide which failures of a round call for planning again, and remember what was learned."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from bqsync.errors import Failure, ServiceError
from bqsync.gcp.failures import is_uncopyable
from bqsync.model import actions
from bqsync.model.names import ObjectName
from bqsync.model.objects import Inventory, Kind, Object
from bqsync.model.plan import Outcome, Plan, State, Step, Subject
from bqsync.run.execute.destinations import DestinationChangedError
from bqsync.run.execute.executor import LASTING
from bqsync.run.execute.outcomes import SOURCE_CHANGED, is_own_failure
from bqsync.run.execute.preconditions import SourceChangedError, SourceChecker, UnlikeSourceError
from bqsync.run.execute.rows import ShortfallError
from bqsync.run.scheduler import Ending, Task
from bqsync.run.session import Session

# How often a run plans again because either side changed under it.
_REPLANS = 3


class Replanner:
    """Judges each round.

    `uncopyable` names the tables for which BigQuery refused a copy job. `unclonable` says why
    tables that were to be clones must take their ordinary route.
    """

    def __init__(self, session: Session) -> None:
        self._session = session
        self._replans = 0
        self.uncopyable: frozenset[ObjectName] = frozenset()
        self.unclonable: dict[ObjectName, str] = {}
        self.warnings: list[str] = []

    def blame_sources(
        self,
        plan: Plan,
        endings: Mapping[str, Ending],
        inventory: Inventory,
        outcomes: Sequence[Outcome],
    ) -> list[Outcome]:
        """Find the tables that failed because their source changed, and say so in the outcome."""
        checker = SourceChecker(self._session)
        sources = {o.name: o for s in inventory.sides for o in s.source.objects if _was_read(o)}
        # Only these failures can be caused by a change of rows alone.
        counted = {o.subject for o in plan.outcomes if o.state is State.FAILED}
        counted |= {s.subject for s in plan.steps if isinstance(endings[s.id], ShortfallError)}
        changes: dict[Subject, SourceChangedError] = {}

        def look(subject: Subject, source: Object) -> None:
            try:
                with suppress(ServiceError):
                    checker.check_unchanged(source, rows=subject in counted)
            except SourceChangedError as change:
                changes[subject] = change

        tasks = [
            Task(id=str(o.subject), work=partial(look, o.subject, sources[o.source]))
            for o in outcomes
            if o.state is State.FAILED and o.code not in ("quota", SOURCE_CHANGED)
            if isinstance(o.source, ObjectName) and o.source in sources
        ]
        self._session.scheduler.run(tasks)
        return [
            replace(o, code=SOURCE_CHANGED, reason=f"{changes[o.subject]} ({o.reason})")
            if o.subject in changes
            else o
            for o in outcomes
        ]

    def needs_another_round(
        self,
        plan: Plan,
        endings: Mapping[str, Ending],
        inventory: Inventory,
        outcomes: Sequence[Outcome],
    ) -> bool:
        refused = dict(self._refused_copies(plan, endings))
        self.uncopyable = self.uncopyable.union(refused)
        self.warnings += [f"no copy job can fill {name}: {why}" for name, why in refused.items()]
        failed_clones = dict(_failed_clones(plan, endings, outcomes))
        self.unclonable |= failed_clones
        self.warnings += [f"{name} is not a clone: {why}" for name, why in failed_clones.items()]
        changed = any(outcome.code == SOURCE_CHANGED for outcome in outcomes)
        changed |= any(isinstance(ending, DestinationChangedError) for ending in endings.values())
        self._replans += changed
        return (
            bool(refused or failed_clones)
            or (changed and self._replans <= _REPLANS)
            or any(_is_copy_statement(s) and is_own_failure(endings[s.id]) for s in plan.steps)
            or _swaps_need_another_round(plan, endings, inventory)
        )

    def _refused_copies(
        self, plan: Plan, endings: Mapping[str, Ending]
    ) -> Iterator[tuple[ObjectName, ServiceError]]:
        """Some tables cannot be copied for reasons that no metadata shows, but can be queried."""
        merged = {s.subject for s in plan.steps if isinstance(s.action, actions.ChangeRows)}
        copied = {s.subject for s in plan.steps if isinstance(s.action, actions.Copy)}
        for step in filter(_copies, plan.steps):
            name, error = step.subject.name, endings[step.id]
            if not isinstance(error, ServiceError) or not isinstance(name, ObjectName):
                continue
            # A pin that only a statement reads is not worth failing for, whatever the cause.
            optional = step.subject in merged - copied and error.failure is not Failure.NOT_FOUND
            if name not in self.uncopyable and (is_uncopyable(error) or optional):
                yield name, error


def _failed_clones(
    plan: Plan, endings: Mapping[str, Ending], outcomes: Sequence[Outcome]
) -> Iterator[tuple[ObjectName, str]]:
    """No metadata shows that a chain of clones is too deep, or crosses organizations."""
    changed = {outcome.subject for outcome in outcomes if outcome.code == SOURCE_CHANGED}
    for step in plan.steps:
        name, error = step.subject.name, endings[step.id]
        # A pin has a fallback of its own.
        is_clone = isinstance(step.action, actions.Clone) and not step.fallback
        refused = is_clone and isinstance(error, ServiceError) and error.failure in LASTING
        if (refused or isinstance(error, UnlikeSourceError)) and step.subject not in changed:
            assert isinstance(name, ObjectName)
            yield name, str(error)


def _was_read(source: Object) -> bool:
    return source.kind is Kind.TABLE and not source.unchanged and bool(source.modified_ms)


def _is_copy_statement(step: Step) -> bool:
    return isinstance(step.action, actions.Copy) and step.action.statement is not None


def _copies(step: Step) -> bool:
    return isinstance(step.action, actions.Copy | actions.Clone | actions.CopyToStaging)


def _swaps_need_another_round(
    plan: Plan, endings: Mapping[str, Ending], inventory: Inventory
) -> bool:
    """A table that was resumed is yet to be compared, and one whose swap failed is absent."""
    found = {table.name for sides in inventory.sides for table in sides.destination.staging}
    for step in plan.steps:
        if isinstance(step.action, actions.Rename):
            ending = endings[step.id]
            if ending is None if step.action.staging in found else is_own_failure(ending):
                return True
    return False
