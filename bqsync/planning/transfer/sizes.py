"""How large a move's files can be, and how it is cut up to fit BigQuery's limits."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from math import ceil

from bqsync.config.settings import Settings
from bqsync.model import actions
from bqsync.model.objects import Partitions, Sides
from bqsync.model.plan import Step
from bqsync.model.schema import Fields, walk
from bqsync.model.words import counted

# Gzip finds a column's name in the row before only if that is this near.
_GZIP_WINDOW_BYTES = 32 * 1024
_GZIP_FILE_BYTES = 100
_FEWEST_BATCHES_A_DAY = 10
_TIME_TRAVEL_HOURS, _FAIL_SAFE_DAYS = 168, 7


def most_batch_bytes(settings: Settings) -> int:
    """A batch is lost if the quota ends during its extracts, and tables extract side by side."""
    spec = settings.spec
    return min(spec.max_load_bytes, spec.extract_bytes_per_day // _FEWEST_BATCHES_A_DAY)


def split(partitions: Partitions, *, most_bytes: int, most: int) -> Iterator[list[str]]:
    """Yield the partitions in batches, in order. One that is too large is a batch of its own."""
    batch: list[str] = []
    size_bytes = 0
    for name, partition in partitions.items():
        if batch and (len(batch) == most or size_bytes + partition.size_bytes > most_bytes):
            yield batch
            batch, size_bytes = [], 0
        batch.append(name)
        size_bytes += partition.size_bytes
    yield batch


def json_bytes(fields: Fields, partitions: Partitions) -> int:
    """Return what these rows take at most as gzipped JSON, even if their values are random.

    Each column of each row takes a few bytes to refer back to its name. Wide rows spell it out.
    """
    names = [len(field["name"]) + len('"":false,') for _, field in walk(fields)]
    # A DATETIME has more digits than any other value of its size.
    digits = 3 * sum(field["type"] == "DATETIME" for _, field in walk(fields))
    total, growth = 0, _growth(fields)
    for partition in partitions.values():
        row_text = sum(names) + 6 * partition.size_bytes // max(partition.rows, 1)
        per_row = sum(names) if row_text > _GZIP_WINDOW_BYTES else 3 * len(names)
        total += ceil(partition.size_bytes * growth) + partition.rows * (per_row + digits)
        total += sum(names) + _GZIP_FILE_BYTES
    return total


def _growth(fields: Fields) -> float:
    """Return the most bytes of digits and escapes for each byte that BigQuery counts.

    No metadata counts the elements of arrays, so their commas and names are part of this.
    """
    arrays = [field for _, field in walk(fields) if field["mode"] == "REPEATED"]
    members = (member for array in arrays for _, member in walk(array.get("fields", ())))
    growths = (5 if member["type"] == "BOOLEAN" else 3 for member in members)
    return max(growths, default=2 if arrays else 1.5)


def extract_quota_warnings(settings: Settings, steps: Iterable[Step]) -> Iterator[str]:
    """Say how many days each project needs for its extracts, if that is more than one."""
    extracted: Counter[str] = Counter()
    for step in steps:
        if isinstance(step.action, actions.Extract):
            extracted[settings.job_project(step.subject.dataset, True)] += step.action.size_bytes
    for project, size_bytes in extracted.items():
        quotas = size_bytes / settings.spec.extract_bytes_per_day
        if quotas > 1:
            yield (
                f"the extracts need {quotas:.1f} times the daily quota of {project}, so the copy "
                f"takes about {ceil(quotas)} days; run the sync each day, and it keeps the tables "
                "and partitions that are done; if the quota is higher, give --extract-bytes-per-day"
            )


def physical_billing_warnings(all_sides: Iterable[Sides], steps: Sequence[Step]) -> Iterator[str]:
    """Name the destinations that go on paying for staging tables after they are dropped."""
    datasets = [s.destination for s in all_sides]
    if not (physical := [d for d in datasets if d.get("storageBillingModel") == "PHYSICAL"]):
        return
    planned = [step.action for step in steps]
    staged = {action.table for action in planned if isinstance(action, actions.DropStaging)}
    staged -= {action.staging for action in planned if isinstance(action, actions.MarkReady)}
    counts = Counter(table.parent for table in staged)
    for dataset in (dataset for dataset in physical if counts[dataset.name]):
        hours = int(str(dataset.get("maxTimeTravelHours") or _TIME_TRAVEL_HOURS))
        days = hours // 24 + _FAIL_SAFE_DAYS
        yield (
            f"{dataset.name} has physical storage billing, so the rows that this run replaces, and "
            f"the {counted(counts[dataset.name], 'staging table')} that it drops, are billed for "
            f"up to {days} days more; the estimate leaves that out"
        )
