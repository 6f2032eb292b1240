"""Correct a plan's outcomes by how its steps ended."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from bqsync.errors import BqsyncError, Failure, ServiceError
from bqsync.model import actions
from bqsync.model.names import Pair
from bqsync.model.objects import Kind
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
from bqsync.run.execute.destinations import DestinationChangedError
from bqsync.run.execute.preconditions import SourceChangedError
from bqsync.run.scheduler import BlockedError, Ending, StoppedError
from bqsync.state.labels import DETACHED_LABEL

SOURCE_CHANGED = "source-changed"
_TOUCHED = (PartitionState.COPIED, PartitionState.REMOVED)


def final_outcomes(plan: Plan, endings: Mapping[str, Ending]) -> tuple[list[Outcome], list[str]]:
    """Return the outcomes as they turned out, and warnings about bookkeeping that failed."""
    steps = {step.id: step for step in plan.steps}
    unfinished: dict[Subject, list[Step]] = {}
    done: dict[Subject, list[Step]] = {}
    not_granted: dict[Subject, str] = {}
    warnings = []
    for step in (step for step in plan.steps if not endings[step.id]):
        done.setdefault(step.subject, []).append(step)
    for step in (step for step in plan.steps if endings[step.id]):
        if _is_denied_grant(step, endings[step.id]):
            not_granted[step.subject] = f"its access entries were not copied: {endings[step.id]}"
        elif step.precondition or not (step.tidy or _is_bookkeeping(step)):
            unfinished.setdefault(step.subject, []).append(step)
        elif is_own_failure(endings[step.id]):
            warnings.append(f"{step.id} is left to the next run: {endings[step.id]}")
    outcomes = {outcome.subject: outcome for outcome in plan.outcomes}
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


def merged(earlier: Sequence[Outcome], later: Iterable[Outcome]) -> list[Outcome]:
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
