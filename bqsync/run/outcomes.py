"""Correct a plan's outcomes by how its steps ended."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from bqsync.model import actions
from bqsync.model.partitioning import WHOLE
from bqsync.model.plan import Outcome, PartitionState, Plan, State, Step, Subject
from bqsync.run.scheduler import BlockedError, Ending, StoppedError

# If one of these fails, the next run has more to read, but nothing is out of sync.
_BOOKKEEPING = (actions.Checkpoint, actions.ReadPartitions, actions.WriteMark)
_TOUCHED = (PartitionState.COPIED, PartitionState.REMOVED)


def settle(plan: Plan, endings: Mapping[str, Ending]) -> tuple[list[Outcome], list[str]]:
    """Return the outcomes as they turned out, and warnings about bookkeeping that failed."""
    steps = {step.id: step for step in plan.steps}
    troubled: dict[Subject, list[Step]] = {}
    warnings = []
    for step in (step for step in plan.steps if endings[step.id]):
        if not step.tidy and not isinstance(step.action, _BOOKKEEPING):
            troubled.setdefault(step.subject, []).append(step)
        elif not isinstance(endings[step.id], BlockedError | StoppedError):
            warnings.append(f"{step.id} failed, and is left to the next run: {endings[step.id]}")
    outcomes = {outcome.subject: outcome for outcome in plan.outcomes}
    for subject, failed in troubled.items():
        planned = outcomes.get(subject) or Outcome(subject=subject, source=None, state=State.FAILED)
        errors = [error for step in failed if (error := endings[step.id])]
        outcomes[subject] = replace(
            _explained(planned, errors, steps), partitions=dict(_partitions(planned, failed))
        )
    return list(outcomes.values()), warnings


def merged(earlier: Iterable[Outcome], later: Iterable[Outcome]) -> list[Outcome]:
    """Join two rounds of one run. What the first changed is not unchanged for being left alone."""
    changed = {outcome.subject: outcome for outcome in earlier if outcome.state.is_change}
    outcomes = dict(changed)
    for outcome in later:
        if outcome.subject not in changed or outcome.state.is_fault:
            outcomes[outcome.subject] = outcome
    return list(outcomes.values())


def _explained(planned: Outcome, errors: list[Exception], steps: Mapping[str, Step]) -> Outcome:
    for error in errors:
        if not isinstance(error, BlockedError | StoppedError):
            return replace(planned, state=State.FAILED, reason=str(error))
    error = errors[0]
    if not isinstance(error, BlockedError):
        return replace(planned, state=State.BLOCKED, reason=str(error), code="stopped")
    culprit = steps[error.task].subject
    if planned.state is State.REMOVED or planned.count(PartitionState.REMOVED):
        reason = f"deletions wait for a run in which {culprit} does not fail"
        return replace(planned, state=State.BLOCKED, reason=reason, code="earlier-failure")
    reason = f"it needs {culprit}, which failed"
    return replace(planned, state=State.BLOCKED, reason=reason, code="dependency")


def _partitions(planned: Outcome, failed: list[Step]) -> Iterator[tuple[str, PartitionState]]:
    undone = {name for step in failed for name in _written_by(step, planned.subject)}
    for name, state in planned.partitions.items():
        missed = state in _TOUCHED and (name in undone or WHOLE in undone)
        yield name, PartitionState.FAILED if missed else state


def _written_by(step: Step, subject: Subject) -> tuple[str, ...]:
    match step.action:
        case (
            actions.Copy(destination=piece) | actions.Load(destination=piece) | actions.Drop(piece)
        ):
            return (piece.partition,) if piece.table == subject.name else ()
        case actions.ChangeRows(table=table, partitions=partitions):
            return partitions if table == subject.name else ()
        case actions.Rename():
            return (WHOLE,)
        case _:
            return ()
