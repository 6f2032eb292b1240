"""Make a diagnosis, with fixes, from the preflight, a plan that scans nothing, and probes."""

import re
import shlex
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress

from bqsync.diagnosis.files import check_files
from bqsync.diagnosis.needs import needed_permissions, uses_buckets
from bqsync.diagnosis.probes import Prober
from bqsync.diagnosis.protection import check_keys, check_row_policies, check_tags
from bqsync.diagnosis.quotas import daily_quotas
from bqsync.errors import BqsyncError, PreflightError, Problem, ServiceError, UsageError
from bqsync.model import commands
from bqsync.model.diagnosis import Billed, Diagnosis, Finding, Permission, Resource, Side
from bqsync.model.names import DatasetName, Folder, ObjectName
from bqsync.model.objects import Inventory
from bqsync.model.plan import Outcome, Plan, State, Step, Subject
from bqsync.model.words import counted, listed
from bqsync.read.preflight import survey
from bqsync.read.source import Purpose
from bqsync.run.pipeline import Pipeline
from bqsync.session.session import Session

_UNKNOWN_MEMBER = "user:YOUR_EMAIL"
_NAMES_SHOWN = 3
_BY_CODE = {
    "needs-bucket": "add --src-bucket BUCKET --dst-bucket BUCKET",
    "unmapped-tag": "add --policy-tag SOURCE_TAG=TAG",
    "other-location": "add --ref SOURCE_DATASET=DATASET",
    "unmasked": "add --config FILE, with a rule that masks or keeps it; or the option named",
    "shrink": "add --max-shrink PERCENT, if the loss is meant",
    "mass-delete": "add --no-remove-deleted-tables or, if the loss is meant, the option named",
}


def diagnose(session: Session) -> Diagnosis:
    """The connection's write guard stays shut throughout."""
    settings = session.settings
    datasets, found = survey(session, moves_rows=settings.copy_data)
    inventory, plan, unplanned = _plan(session, datasets)
    prober = Prober(session, datasets.sides)
    callers = prober.callers()
    members: dict[Side, str] = {
        "source": callers[0].member or _UNKNOWN_MEMBER,
        "destination": callers[-1].member or _UNKNOWN_MEMBER,
    }
    needs = needed_permissions(
        settings, inventory.sides, plan, creates_backups=prober.creates_backups
    )
    permissions = prober.tested(needs)
    protection = [
        *check_keys(session, prober, inventory.sides),
        *check_tags(session, prober, inventory.sides, members),
    ]
    hidden = check_row_policies(session, inventory.sides, callers)
    quotas = daily_quotas(settings, plan) if plan else []
    problems = [
        *_from_preflight([*found, *unplanned]),
        *_from_permissions(permissions, members, required=True),
        *map(_enable_transfers, sorted(prober.without_transfer_api)),
        *filter(None, (problem for _, problem in (*protection, *quotas))),
        *hidden.values(),
        *check_files(session, inventory.sides),
        *(_from_plan(plan, permissions, explained=hidden) if plan else ()),
        *_over_budget(session, plan),
    ]
    # A denial that no probe could place must still be reported.
    problems = problems or [Finding(str(problem)) for problem in (*found, *unplanned)]
    buckets = (
        _buckets(session, permissions, found) if uses_buckets(settings, datasets.sides) else ()
    )
    return Diagnosis(
        pairs=settings.pairs,
        callers=tuple(callers),
        permissions=tuple(permissions),
        resources=(*buckets, *(resource for resource, _ in protection)),
        skipped=tuple(o for o in plan.outcomes if o.state is State.SKIPPED) if plan else (),
        billed=_billed(plan) if plan else (),
        quotas=tuple(quota for quota, _ in quotas),
        problems=tuple(problems),
        warnings=(
            *_from_permissions(permissions, members, required=False),
            *map(Finding, _warnings(plan) if plan else inventory.warnings),
        ),
        estimate=plan.estimate if plan else None,
        spent=session.spent,
    )


def _plan(session: Session, datasets: Inventory) -> tuple[Inventory, Plan | None, Sequence[str]]:
    """Return what was read, and the plan or else any new problems that prevent one."""
    usable = [s for s in datasets.sides if s.source.resource and s.destination.location]
    locations = {(s.source.location.lower(), s.destination.location.lower()) for s in usable}
    if len(usable) < len(session.settings.pairs) or len(locations) > 1:
        return datasets, None, ()
    pipeline = Pipeline(session, Purpose.PREVIEW)
    try:
        context = pipeline.read(datasets)
        return context.inventory, pipeline.plan(context), ()
    except UsageError:
        raise
    except BqsyncError as error:
        return datasets, None, error.problems if isinstance(error, PreflightError) else [str(error)]


def _buckets(
    session: Session, permissions: Sequence[Permission], problems: Sequence[str]
) -> Iterator[Resource]:
    for folder in session.settings.buckets:
        name, use = f"gs://{folder.bucket}", "could not be read"
        with suppress(ServiceError):
            use = f"in {session.connection.storage.bucket(folder.bucket).location}"
        held = {p.held for p in permissions if p.resource == Folder(folder.bucket) and p.required}
        is_faulty = False in held or any(f"the bucket {name} " in text for text in problems)
        yield Resource("bucket", name, use, False if is_faulty else None if None in held else True)


def _billed(plan: Plan) -> tuple[Billed, ...]:
    """The dearest come first."""
    steps: dict[Subject, list[Step]] = {}
    for step in plan.steps:
        steps.setdefault(step.subject, []).append(step)
    found = []
    for outcome in plan.outcomes:
        billed = sum(step.bytes_billed for step in steps.get(outcome.subject, ()))
        moved = sum(step.bytes_moved for step in steps.get(outcome.subject, ()))
        dollars = plan.prices.dollars(billed=billed, moved=moved)
        if billed or dollars:
            found.append(Billed(outcome.subject, billed, moved, dollars, outcome.route))
    return tuple(sorted(found, key=lambda each: -each.dollars))


def _over_budget(session: Session, plan: Plan | None) -> Iterator[Finding]:
    """Steps that fingerprints may prove needless are not counted."""
    if plan and (cap := session.settings.max_bytes_billed) is not None:
        certain = sum(step.bytes_billed for step in plan.steps if not step.conditional)
        if certain > cap:
            message = f"the run would bill {certain:,} bytes, and may bill only {cap:,}"
            most = plan.estimate.bytes_billed + plan.spent.bytes_billed
            yield Finding(message, f"add --max-bytes-billed {most + most // 10}")


def _warnings(plan: Plan) -> list[str]:
    """A warning that many objects share is given once."""
    objects: dict[str, list[str]] = {}
    for outcome in plan.outcomes:
        for warning in outcome.warnings:
            objects.setdefault(warning, []).append(str(outcome.subject.name))
    shared = (f"{listed(names, _NAMES_SHOWN)}: {text}" for text, names in objects.items())
    return [*plan.warnings, *shared]


def _from_preflight(problems: Iterable[str]) -> Iterator[Finding]:
    """Denials are left out, as the permissions cover them."""
    for problem in problems:
        if not isinstance(problem, Problem):
            yield Finding(problem)
        elif not problem.is_denial:
            yield Finding(str(problem), problem.fix)


def _from_permissions(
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


def _enable_transfers(project: str) -> Finding:
    return Finding(
        f"the Data Transfer API is not enabled for {project}, and scheduled queries need it",
        f"gcloud services enable bigquerydatatransfer.googleapis.com --project={project}",
    )


def _from_plan(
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
    return f"add --exclude {pattern} to go on without {'them' if others else 'it'}"
