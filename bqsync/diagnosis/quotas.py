"""How much of BigQuery's default daily quotas a plan would use."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from bqsync.config.settings import Settings
from bqsync.config.spec import Spec
from bqsync.kinds.model import CopyModel
from bqsync.model import actions
from bqsync.model.diagnosis import Finding, Quota
from bqsync.model.names import same_location
from bqsync.model.plan import Plan, Step


class _Limit(NamedTuple):
    name: str
    amount: int
    fix: str
    is_bytes: bool = False


_SPLIT = "add --include REGEX to copy a part each day, or run again the next day"
_BUCKETS = "add --src-bucket BUCKET --dst-bucket BUCKET"
_WINDOW = "add --days-before-latest-day N to copy a part each day, or run again the next day"
_LOADS = _Limit("load jobs", 100_000, _SPLIT)
_COPIES = _Limit("copy jobs", 100_000, _SPLIT)
_EXTRACTS = _Limit("extract jobs", 100_000, _SPLIT)
_CROSSINGS = _Limit("cross-region copy jobs", 2000, _BUCKETS)
_EXTRACTED = _Limit("bytes extracted", Spec.extract_bytes_per_day, _SPLIT, is_bytes=True)
_QUERIED = _Limit("bytes queried", 200 * 2**40, _SPLIT, is_bytes=True)
_TABLE_CROSSINGS = _Limit("cross-region copy jobs into one table", 100, _BUCKETS)
_TABLE_WRITES = _Limit("jobs into one table", 1500, _WINDOW)
_PER_TABLE = (_TABLE_CROSSINGS, _TABLE_WRITES)


def daily_quotas(settings: Settings, plan: Plan) -> list[tuple[Quota, Finding | None]]:
    """Of the quotas on tables, only the highest use and those exceeded are listed."""
    used: Counter[tuple[_Limit, str]] = Counter()
    crosses = not same_location(plan.source_location, plan.destination_location)
    for step in plan.steps:
        for limit, scope, amount in _uses(settings, step, crosses):
            used[limit, scope] += amount
    found: list[tuple[Quota, Finding | None]] = []
    seen = set()
    for (limit, scope), needed in (+used).most_common():
        quota = Quota(limit.name, scope, needed, limit.amount, limit.is_bytes)
        message = (
            f"the run needs {needed:,} {limit.name} for {scope}, and the quota is "
            f"{limit.amount:,} a day"
        )
        if quota.exceeded or limit not in _PER_TABLE or limit not in seen:
            found.append((quota, Finding(message, limit.fix) if quota.exceeded else None))
        seen.add(limit)
    return sorted(found, key=lambda each: -each[0].needed / each[0].limit)


def _uses(settings: Settings, step: Step, crosses: bool) -> Iterator[tuple[_Limit, str, int]]:
    action, dataset = step.action, step.subject.dataset
    query = action.select if isinstance(action, actions.Export) else getattr(action, "query", None)
    reads_source = isinstance(action, actions.Extract) or bool(query and query.reads_source)
    project = settings.job_project(dataset, reads_source)
    yield _QUERIED, project, step.bytes_billed
    match action:
        case actions.Extract(size_bytes=size_bytes):
            yield _EXTRACTS, project, 1
            limit = _EXTRACTED._replace(amount=settings.extract_bytes_per_day)
            yield limit, project, size_bytes
        case actions.Load(destination=piece):
            yield _LOADS, project, 1
            yield _TABLE_WRITES, str(step.subject.name), piece.table == step.subject.name
        case actions.Copy(source=source, destination=piece):
            yield _COPIES, project, 1
            yield _TABLE_WRITES, str(step.subject.name), piece.table == step.subject.name
            if crosses and source.table.parent != dataset:
                yield _CROSSINGS, project, 1
                yield _TABLE_CROSSINGS, str(step.subject.name), 1
        case actions.CopyToStaging() | CopyModel():
            yield _COPIES, project, 1
            yield _CROSSINGS, project, crosses
