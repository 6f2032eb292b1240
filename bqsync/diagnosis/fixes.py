"""The problems that missing permissions and a plan's faults amount to, each with its fix."""

import re
import shlex
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence

from bqsync.errors import Problem
from bqsync.model import commands
from bqsync.model.diagnosis import Finding, Permission, Side
from bqsync.model.names import DatasetName, ObjectName
from bqsync.model.plan import Outcome, Plan, State
from bqsync.model.words import counted

_BY_CODE = {
    "needs-bucket": "add --src-bucket BUCKET --dst-bucket BUCKET",
    "unmapped-tag": "add --policy-tag SOURCE_TAG=TAG",
    "other-location": "add --ref SOURCE_DATASET=DATASET",
    "unmasked": "add --config FILE, with a rule that masks or keeps it; or the option named",
    "shrink": "add --max-shrink PERCENT, if the loss is meant",
    "mass-delete": "add --no-remove-deleted-tables or, if the loss is meant, the option named",
}


def from_preflight(problems: Iterable[str]) -> Iterator[Finding]:
    """Denials are left out, as the permissions cover them."""
    for problem in problems:
        if not isinstance(problem, Problem):
            yield Finding(problem)
        elif not problem.is_denial:
            yield Finding(str(problem), problem.fix)


def from_permissions(
    permissions: Iterable[Permission], members: Mapping[Side, str], *, required: bool
) -> Iterator[Finding]:
    """Yield one finding for each role that has to be granted."""
    lacking: dict[object, list[Permission]] = {}
    for each in permissions:
        if each.held is False and each.required is required:
            lacking.setdefault((each.side, each.resource, each.role), []).append(each)
    for group in lacking.values():
        first, names = group[0], ", ".join(each.name for each in group)
        purposes = " and ".join(dict.fromkeys(each.purpose for each in group))
        yield Finding(
            f"{members[first.side]} lacks {names} on {first.resource}, needed {purposes}",
            commands.grant(members[first.side], first.role, first.resource),
        )


def from_plan(
    plan: Plan, permissions: Sequence[Permission], *, explained: Container[object]
) -> Iterator[Finding]:
    """Yield one finding for each cause. `explained` holds sources that already have a problem.

    Faults that only follow from another problem are left out.
    """
    missing = {each.name for each in permissions if each.held is False and each.required}
    faults = [outcome for outcome in plan.outcomes if outcome.state.is_fault]
    by_cause: dict[object, list[Outcome]] = {}
    for outcome in [o for o in faults if o.state is not State.BLOCKED] or faults:
        if outcome.source not in explained and not any(name in outcome.reason for name in missing):
            cause = outcome.reason.replace(str(outcome.source), "")
            by_cause.setdefault((outcome.state, cause), []).append(outcome)
    for first, *others in by_cause.values():
        more = f" and {counted(len(others), 'other object')}" if others else ""
        verb = "fail" if first.state is State.FAILED else f"be {first.state}"
        yield Finding(f"{first.subject}{more} would {verb}: {first.reason}", _fix(first, others))


def _fix(outcome: Outcome, others: Sequence[Outcome]) -> str | None:
    source, destination = outcome.source, outcome.subject.name
    if outcome.code == "detached":
        return f"bqsync detach --undo {source}={destination}"
    if outcome.code == "reversed" and isinstance(destination, DatasetName):
        return f"bqsync doctor {destination}={source}"
    if outcome.code in _BY_CODE:
        return _BY_CODE[outcome.code]
    # What fails many objects alike is not a fault of theirs, so leaving them out is no fix.
    if not isinstance(destination, ObjectName) or (others and outcome.state is State.FAILED):
        return None
    names = "|".join(re.escape(str(o.subject.name).rpartition(".")[2]) for o in (outcome, *others))
    pattern = shlex.quote(f"^({names})$" if others else f"^{names}$")
    return (
        f"add --table-or-views-to-exclude {pattern} to go on without {'them' if others else 'it'}"
    )
