"""Judge a round of a sync: what became of each object, and whether to plan again."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from bqsync.errors import BqsyncError, Failure, ServiceError
from bqsync.gcp.failures import is_uncopyable
from bqsync.model import actions
from bqsync.model.names import ObjectName, Pair
from bqsync.model.objects import Inventory, Kind
from bqsync.model.partitioning import WHOLE
from bqsync.model.plan import (
    EDITED,
    GONE,
    Outcome,
    PartitionState,
    Plan,
    State,
    Step,
    Subject,
    gone_outcome,
)
from bqsync.model.source import Source, sources_of
from bqsync.session.scheduler import BlockedError, Ending, StoppedError, Task
from bqsync.session.session import Session
from bqsync.state.labels import DETACHED_LABEL
from bqsync.transfer.checks import (
    DestinationChangedError,
    SourceChangedError,
    SourceChecker,
    UnlikeSourceError,
)
from bqsync.transfer.jobs import ShortfallError

SOURCE_CHANGED = "source-changed"
_TOUCHED = (PartitionState.COPIED, PartitionState.REMOVED)
# How often a run plans again because either side changed under it.
_REPLANS = 3
# A step that fails in one of these ways would fail again, so its fallback is tried.
LASTING = (Failure.PERMANENT, Failure.QUOTA, Failure.DENIED)


def final_outcomes(plan: Plan, endings: Mapping[str, Ending]) -> tuple[list[Outcome], list[str]]:
    """Return the outcomes as they turned out, and warnings about bookkeeping that failed."""
    steps = {step.id: step for step in plan.steps}
    unfinished: dict[Subject, list[Step]] = {}
    done: dict[Subject, list[Step]] = {}
    not_granted: dict[Subject, str] = {}
    not_allowed: dict[Subject, str] = {}
    warnings = []
    for step in (step for step in plan.steps if not endings[step.id]):
        done.setdefault(step.subject, []).append(step)
    for step in (step for step in plan.steps if endings[step.id]):
        if _is_denied_grant(step, endings[step.id]):
            not_granted[step.subject] = f"its access entries were not copied: {endings[step.id]}"
        elif isinstance(endings[step.id], actions.NotAllowedError):
            if step.tidy:
                warnings.append(f"{step.id} was not made again: {endings[step.id]}")
            else:
                not_allowed[step.subject] = str(endings[step.id])
        elif step.precondition or not (step.tidy or _is_bookkeeping(step)):
            unfinished.setdefault(step.subject, []).append(step)
        elif is_own_failure(endings[step.id]):
            warnings.append(f"{step.id} is left to the next run: {endings[step.id]}")
    outcomes = {outcome.subject: outcome for outcome in plan.outcomes}
    for subject, why in not_allowed.items():
        outcomes[subject] = replace(
            outcomes[subject], state=State.SKIPPED, reason=why, code="not-allowed"
        )
    for subject, why in not_granted.items():
        reason = f"{why}; grant BigQuery Data Owner on it, or give --access none"
        outcomes[subject] = replace(
            outcomes[subject], state=State.SKIPPED, reason=reason, code="access-denied"
        )
    for subject, failed in unfinished.items():
        planned = outcomes.get(subject) or Outcome(subject=subject, source=None, state=State.FAILED)
        errors = [error for step in failed if (error := endings[step.id])]
        outcome = _explained(planned, errors, steps).with_losses(done.get(subject, ()))
        outcomes[subject] = replace(
            outcome,
            reason="; ".join([outcome.reason, *_rows_in_staging(failed, endings)]),
            partitions=dict(_partitions(planned, failed)),
        )
    return list(outcomes.values()), warnings


def merged_outcomes(earlier: Sequence[Outcome], later: Iterable[Outcome]) -> list[Outcome]:
    """Join two rounds of one run. An object that the first one changed stays reported so."""
    changed = {outcome.subject: outcome for outcome in earlier if outcome.state.is_change}
    # What the later round does not mention is no longer at the source.
    vanished = (outcome for outcome in earlier if outcome.code in (SOURCE_CHANGED, GONE))
    outcomes = changed | {o.subject: gone_outcome(o.subject, o.source) for o in vanished}
    destroyed = {outcome.subject: outcome for outcome in earlier if outcome.destructive}
    for outcome in later:
        if outcome.subject not in changed or outcome.state.is_fault or outcome.destructive:
            outcomes[outcome.subject] = outcome
    for subject, before in destroyed.items():
        if subject in outcomes and outcomes[subject] is not before:
            outcomes[subject] = outcomes[subject].after(before)
    return list(outcomes.values())


def cut_short(
    earlier: Iterable[Outcome], pairs: Iterable[Pair], error: BqsyncError
) -> list[Outcome]:
    """Keep what the run has done, and say of each destination why it went no further."""
    outcomes = {outcome.subject: outcome for outcome in earlier}
    for pair in pairs:
        subject = Subject(Kind.DATASET, pair.destination)
        failed = Outcome(subject=subject, source=pair.source, state=State.FAILED)
        outcomes[subject] = _explained(failed, [error], {})
    return list(outcomes.values())


def is_own_failure(ending: Ending) -> bool:
    """Whether a step was tried and failed, rather than held back or stopped."""
    return ending is not None and not isinstance(ending, BlockedError | StoppedError)


def _is_bookkeeping(step: Step) -> bool:
    """Whether the next run has more to read if this step fails, while nothing is out of sync."""
    match step.action:
        case actions.WriteRecords(as_results=as_results):
            return as_results
        case actions.SetLabels(labels=labels):
            return DETACHED_LABEL not in labels
        case _:
            return isinstance(step.action, actions.Checkpoint | actions.CompactLedger)


def _is_denied_grant(step: Step, ending: Ending) -> bool:
    """Whether all that failed is to add access entries, which Data Editor may not do."""
    change = step.action
    if not isinstance(change, actions.ChangeAccess) or not isinstance(ending, ServiceError):
        return False
    only_adds = not (change.remove or change.renew)
    return only_adds and ending.failure is Failure.DENIED and ending.reason == "accessDenied"


def _explained(planned: Outcome, errors: list[BqsyncError], steps: Mapping[str, Step]) -> Outcome:
    for edit in (error for error in errors if isinstance(error, DestinationChangedError)):
        return replace(planned, state=State.FAILED, reason=str(edit), code=EDITED)
    for change in (error for error in errors if isinstance(error, SourceChangedError)):
        return replace(planned, state=State.FAILED, reason=str(change), code=SOURCE_CHANGED)
    for error in filter(is_own_failure, errors):
        quota = isinstance(error, ServiceError) and error.failure is Failure.QUOTA
        return replace(
            planned, state=State.FAILED, reason=str(error), code="quota" if quota else ""
        )
    error = errors[0]
    if not isinstance(error, BlockedError):
        return replace(planned, state=State.BLOCKED, reason=str(error), code="stopped")
    cause = steps[error.task].subject
    if planned.state is State.REMOVED or planned.count(PartitionState.REMOVED):
        reason = f"deletions wait for a run in which {cause} does not fail"
        return replace(planned, state=State.BLOCKED, reason=reason, code="earlier-failure")
    reason = f"it needs {cause}, which failed"
    return replace(planned, state=State.BLOCKED, reason=reason, code="dependency")


def _rows_in_staging(failed: Iterable[Step], endings: Mapping[str, Ending]) -> Iterator[str]:
    """Say where the rows are of a table that was dropped and not yet replaced."""
    for step in failed:
        if isinstance(step.action, actions.Rename) and not any(endings[n] for n in step.needs):
            yield f"its rows are safe in {step.action.staging}, which the next run puts in place"


def _partitions(planned: Outcome, failed: list[Step]) -> Iterator[tuple[str, PartitionState]]:
    table = planned.subject.name
    undone = {name for step in failed for name in actions.partitions_written(step.action, table)}
    for name, state in planned.partitions.items():
        missed = state in _TOUCHED and (name in undone or WHOLE in undone)
        yield name, PartitionState.FAILED if missed else state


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
        sources = {o.name: o for s in inventory.sides for o in sources_of(s.source) if _was_read(o)}
        # Only these failures can be caused by a change of rows alone.
        counted = {o.subject for o in plan.outcomes if o.state is State.FAILED}
        counted |= {s.subject for s in plan.steps if isinstance(endings[s.id], ShortfallError)}
        changes: dict[Subject, SourceChangedError] = {}

        def look(subject: Subject, source: Source) -> None:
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
        """Yield the tables that BigQuery refused to copy, and that a query may still read."""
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
    """Yield the tables whose clone failed, as in a chain that is too deep, and why."""
    changed = {outcome.subject for outcome in outcomes if outcome.code == SOURCE_CHANGED}
    for step in plan.steps:
        name, error = step.subject.name, endings[step.id]
        # A pin has a fallback of its own.
        is_clone = isinstance(step.action, actions.Clone) and not step.fallback
        refused = is_clone and isinstance(error, ServiceError) and error.failure in LASTING
        if (refused or isinstance(error, UnlikeSourceError)) and step.subject not in changed:
            assert isinstance(name, ObjectName)
            yield name, str(error)


def _was_read(source: Source) -> bool:
    return source.kind is Kind.TABLE and not source.unchanged and bool(source.modified_ms)


def _is_copy_statement(step: Step) -> bool:
    return isinstance(step.action, actions.Copy) and step.action.statement is not None


def _copies(step: Step) -> bool:
    return isinstance(step.action, actions.Copy | actions.Clone | actions.CopyToStaging)


def _swaps_need_another_round(
    plan: Plan, endings: Mapping[str, Ending], inventory: Inventory
) -> bool:
    """Whether a resumed table is yet to be compared, or a failed swap left one absent."""
    found = {table.name for sides in inventory.sides for table in sides.destination.staging}
    for step in plan.steps:
        if isinstance(step.action, actions.Rename):
            ending = endings[step.id]
            if ending is None if step.action.staging in found else is_own_failure(ending):
                return True
    return False
