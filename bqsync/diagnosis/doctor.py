"""Put a diagnosis together from the preflight, a plan that scans nothing, and the probes."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from bqsync.diagnosis import fixes
from bqsync.diagnosis.needs import needed_permissions, uses_buckets
from bqsync.diagnosis.probes import Prober
from bqsync.diagnosis.protection import check_keys, check_row_policies, check_tags
from bqsync.diagnosis.quotas import daily_quotas
from bqsync.errors import BqsyncError, PreflightError, ServiceError, UsageError
from bqsync.model.diagnosis import Billed, Diagnosis, Finding, Permission, Resource, Side
from bqsync.model.names import Folder
from bqsync.model.objects import Inventory
from bqsync.model.plan import Plan, Prices, State, Step, Subject
from bqsync.model.words import listed
from bqsync.read.preflight import survey
from bqsync.read.source import Purpose
from bqsync.run.pipeline import Pipeline
from bqsync.session.session import Session

_UNKNOWN_MEMBER = "user:YOUR_EMAIL"
_NAMES_SHOWN = 3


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
    permissions = prober.tested(needed_permissions(settings, inventory.sides, plan))
    protection = [
        *check_keys(session, prober, inventory.sides),
        *check_tags(session, prober, inventory.sides, members),
    ]
    hidden = check_row_policies(session, inventory.sides, callers)
    quotas = daily_quotas(settings, plan) if plan else []
    problems = [
        *fixes.from_preflight([*found, *unplanned]),
        *fixes.from_permissions(permissions, members, required=True),
        *filter(None, (problem for _, problem in (*protection, *quotas))),
        *hidden.values(),
        *(fixes.from_plan(plan, permissions, explained=hidden) if plan else ()),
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
            *fixes.from_permissions(permissions, members, required=False),
            *map(Finding, _warnings(plan) if plan else inventory.warnings),
        ),
        estimate=plan.estimate if plan else None,
        spent=session.budget.cost(Prices(settings.price_per_tib, 0)),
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
