"""Choose the route of a table's rows.

Copy, extract and load jobs are free and atomic, so they come first. What they cannot do, or would
strip of protection, passes through an unpartitioned staging table and is published by MERGE. A
clone serves only where the copy is to be exactly what its source is now.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from bqsync.compare import schema
from bqsync.compare.diff import foreign_keys
from bqsync.config.settings import Settings
from bqsync.model.objects import Object, Partitions
from bqsync.model.partitioning import WHOLE, is_special
from bqsync.model.plan import UnsyncableError
from bqsync.model.schema import policy_tags
from bqsync.model.scratch import RunId
from bqsync.planning.access import is_public
from bqsync.planning.security import require_full_access, resource_tags
from bqsync.read.resources import a_job_can_create, inherits_defaults
from bqsync.sql.transfer import Transport, choose_format
from bqsync.transfer.routes import (
    PARTITIONS_PER_JOB,
    BatchRoute,
    CopyRoute,
    FileRoute,
    MergeRoute,
    Move,
    Route,
    Statement,
)

# A table takes 1,500 jobs a day; this leaves room for retries and for a second run.
JOBS_PER_TABLE = 500
# Jobs may change a table's partitions this many times a day, in all.
_CHANGES_PER_DAY = 30_000
_CROSS_REGION_COPY_BYTES = 20 * 2**40
_TOO_MANY, _SPECIAL = "too many partitions for jobs", "no job can replace a special partition"
_FEWEST_BATCHES_A_DAY = 10


def choose_routes(move: Move) -> list[Route]:
    """Return the routes that together move the rows. Raises UnsyncableError if none can."""
    if move.policies:
        require_full_access(move.policies)
    if move.needs_files:
        _check_buckets(move)
    if not move.context.runner.starts_jobs:
        return [_route_without_jobs(move)]
    if move.context.crosses and not move.context.settings.buckets:
        _check_cross_region_copy(move)
        return [CopyRoute([WHOLE], crosses=True)]
    transport = _transport(move) if move.needs_files else None
    if transport and _is_batched(move, transport):
        return _in_batches(move, transport)
    by_jobs, by_merge, why_merge = _divide(move, transport)
    routes: list[Route] = []
    if by_jobs and transport and transport.format:
        routes.append(FileRoute(by_jobs, transport.format, transport.why))
    elif by_jobs:
        routes.append(CopyRoute(by_jobs))
    if by_merge:
        routes.append(MergeRoute(by_merge, _fill(move, transport, by_merge), why_merge))
    return routes


def _check_buckets(move: Move) -> None:
    """Refuse a public or keyless bucket, since files have only its key and its readers."""
    inventory, source = move.context.inventory, move.source
    is_open = is_public(move.sides.source) and not (
        source.row_policies or policy_tags(source.fields)
    )
    if inventory.public_buckets and not is_open:
        raise UnsyncableError(
            "public",
            f"its rows would pass through gs://{min(inventory.public_buckets)}, which is public; "
            "use another bucket, or give --allow-public-access",
        )
    if inventory.keyless_buckets and source.key:
        bucket = f"gs://{min(inventory.keyless_buckets)}"
        raise UnsyncableError(
            "keyless-bucket",
            f"it has a customer's key, and {bucket} shows no default key for its files; run "
            f"`gcloud storage buckets update {bucket} --default-encryption-key KEY`",
        )


def _route_without_jobs(move: Move) -> Route:
    """Choose the route in SQL: a copy of a whole new table, or else staging and MERGE."""
    if move.needs_files and not move.context.settings.buckets:
        reason = "in a script, rows can cross only as exported files; add --src-bucket"
        raise UnsyncableError("needs-bucket", reason)
    source, desired = move.source, move.desired
    is_exact = source.fields == desired.fields and source.key == desired.key
    # A copy would leave buffered rows behind, and keep the source's resource tags and foreign keys.
    has_tags = move.has_resource_tags or resource_tags(source)
    is_plain = not (source.streaming or has_tags or foreign_keys(source.resource))
    may_copy = move.is_new and not move.needs_files and not _why_no_jobs(move, None)
    fits = a_job_can_create(desired.resource, move.sides)
    if may_copy and fits and is_exact and is_plain and _is_worth_truncating(move):
        return CopyRoute([WHOLE])
    fill = Statement.EXPORT if move.needs_files else Statement.INSERT
    return MergeRoute(move.partitions, fill, "a script runs no jobs")


def _transport(move: Move) -> Transport:
    """Choose the file format, or EXPORT DATA if an extract that cannot resume passes the quota."""
    transport = choose_format(move.source.fields)
    parts = [partition.size_bytes for partition in move.covered(move.partitions).values()]
    at_once = sum(parts) if RunId.of_staging(move.table.name) else max(parts, default=0)
    if transport.format and at_once > move.context.settings.extract_bytes_per_day:
        return Transport(None, "it is more than a day's extract quota")
    return transport


def _is_batched(move: Move, transport: Transport) -> bool:
    """Whether a table goes in batches: it is large, and one extract is impossible or worse.

    That is free where batches would be billed. For a rebuild, which no rerun can keep, it uses
    the quota only if it can finish.
    """
    source, settings = move.source, move.context.settings
    if not source.partitioning or source.size_bytes <= _most_batch_bytes(settings):
        return False
    many = sum(map(move.overwrites, move.partitions)) > JOBS_PER_TABLE
    is_better = many or RunId.of_staging(move.table.name)
    # Each share may have rows of every partition.
    changes = move.shares([WHOLE]) * len(source.partitions)
    fits = source.size_bytes <= settings.extract_bytes_per_day and changes <= _CHANGES_PER_DAY
    is_possible = fits and not _why_no_jobs(move, transport) and _is_worth_truncating(move)
    return not (is_better and is_possible)


def _in_batches(move: Move, transport: Transport) -> list[Route]:
    most_bytes = _most_batch_bytes(move.context.settings)
    split = _split(move.covered(move.partitions), most_bytes=most_bytes, most=JOBS_PER_TABLE)
    batches = [_batch_routes(move, transport, names) for names in split]
    return [BatchRoute(move.partitions, batches)] if batches[1:] else [*batches[0]]


def _batch_routes(
    move: Move, transport: Transport, names: Sequence[str]
) -> list[FileRoute | MergeRoute]:
    """Return one batch's routes. Of very many partitions, only those to append are free."""
    obstacle, many = _why_no_jobs(move, transport), len(move.partitions) > JOBS_PER_TABLE
    by_jobs = [name for name in names if not obstacle and not is_special(name)]
    if many:
        by_jobs = [name for name in by_jobs if not (move.by_ingestion or move.overwrites(name))]
    routes: list[FileRoute | MergeRoute] = []
    if by_jobs and transport.format:
        routes.append(FileRoute(by_jobs, transport.format, transport.why, together=many))
    if by_merge := [name for name in names if name not in by_jobs]:
        fill = _fill(move, transport, by_merge)
        if isinstance(fill, FileRoute):
            fill = replace(fill, partitions=by_merge)
        routes.append(MergeRoute(by_merge, fill, obstacle or (_TOO_MANY if many else _SPECIAL)))
    return routes


def _divide(move: Move, transport: Transport | None) -> tuple[Sequence[str], Sequence[str], str]:
    """Return what goes by jobs, what goes by MERGE, and why the latter has to."""
    if obstacle := _why_no_jobs(move, transport):
        return [], move.partitions, obstacle
    if _is_worth_truncating(move):
        return [WHOLE], [], ""
    regular = [name for name in move.partitions if not is_special(name)]
    if len(regular) > JOBS_PER_TABLE:
        return [], move.partitions, _TOO_MANY
    special = [name for name in move.partitions if is_special(name)]
    return regular, special, _SPECIAL


def _why_no_jobs(move: Move, transport: Transport | None) -> str | None:
    source, desired = move.source.fields, move.desired.fields
    if move.source.reading:
        return f"read by a query: {str(move.source.reading) or 'no job can copy it'}"
    if move.policies:
        return "a job would strip its row policies"
    if move.unseen_policies:
        return "its row policies cannot be listed, and a job would strip any"
    if not move.copyable:
        return "BigQuery refused a copy job"
    if move.fine_grained or (move.source.fine_grained and not transport):
        return "it has fine-grained DML"
    if transport:
        return None if transport.format else transport.why
    rekeys = move.source.key != move.desired.key and inherits_defaults(move.sides.destination)
    if rekeys and move.is_windowed:
        return "a copy job could change the key only of the whole table"
    if policy_tags(source) != policy_tags(desired):
        return "a copy job would overwrite its policy tags"
    if not schema.same_order(destination=source, desired=desired):
        return "its columns are in another order"
    return None


def _is_worth_truncating(move: Move) -> bool:
    by_files = move.needs_files
    too_large = len({*move.source.partitions, *move.existing}) > PARTITIONS_PER_JOB
    # Files do not say when their rows were ingested.
    if not move.may_truncate or too_large or (by_files and move.by_ingestion):
        return False
    return move.is_most(move.partitions) or (not by_files and len(move.partitions) > JOBS_PER_TABLE)


def _fill(move: Move, transport: Transport | None, names: Sequence[str]) -> Statement | FileRoute:
    if transport is None:
        return Statement.INSERT
    most = move.is_most(names) and not move.is_windowed
    if (
        move.source.reading
        or move.by_ingestion
        or not transport.format
        or (len(names) > JOBS_PER_TABLE and not most)
    ):
        return Statement.EXPORT
    # For most of a table, one extract of everything serves, and the MERGE picks from it.
    return FileRoute([WHOLE] if most else names, transport.format, transport.why)


def _check_cross_region_copy(move: Move) -> None:
    source, desired = move.source, move.desired
    obstacles = {
        "it would replace the whole table": not move.may_truncate,
        "it cannot apply rules, or read the past": source.reading,
        "it cannot carry row policies": move.policies,
        "it cannot carry policy tags": policy_tags([*source.fields, *desired.fields]),
        "it would remove the table's resource tags": move.has_resource_tags,
        "it cannot add a key": desired.key and not source.key,
        "the table is over 20 TiB": source.size_bytes > _CROSS_REGION_COPY_BYTES,
        "there are over 4,000 partitions": len(source.partitions) > PARTITIONS_PER_JOB,
        "BigQuery refuses to copy this table": not move.copyable,
    }
    if found := [obstacle for obstacle, applies in obstacles.items() if applies]:
        raise UnsyncableError(
            "needs-bucket",
            f"with no bucket, only a cross-region copy job can move rows, and {found[0]}; "
            "add --src-bucket and --dst-bucket",
        )


def why_no_clone(move: Move, old: Object | None) -> str | None:
    """Say why a clone cannot take the place of the table `old`, if it cannot."""
    context, source, desired = move.context, move.source, move.desired
    refusal = context.unclonable.get(move.table)
    tags, old_tags = resource_tags(source), resource_tags(old) if old else {}
    obstacles = {
        "the destination is in another location": move.sides.crosses,
        "no one identity can both read and write": move.needs_files,
        "a script cannot swap a clone in": not context.runner.starts_jobs,
        "it has rules, or is read as of an instant": source.reading,
        "its source is in a linked dataset": move.sides.source.get("linkedDatasetSource"),
        "its source has fine-grained DML": source.fine_grained,
        "some partitions are to be left out or kept": not move.may_truncate,
        "its key is not the source's": source.key != desired.key,
        "its policy tags are not the source's": (
            policy_tags(source.fields) != policy_tags(desired.fields)
        ),
        "its row policies are not the source's": {*move.policies} != {*(source.row_policies or ())},
        "its row policies cannot be listed": move.unseen_policies and desired.row_policies,
        "its resource tags are not the source's": tags != old_tags,
        "its columns are in another order": not schema.same_order(
            destination=source.fields, desired=desired.fields
        ),
        "rows are streamed into the destination": old and old.streaming,
        "a clone could inherit its dataset's defaults": inherits_defaults(move.sides.destination),
        f"the clone failed: {refusal}": refusal,
    }
    return next((obstacle for obstacle, applies in obstacles.items() if applies), None)


def _most_batch_bytes(settings: Settings) -> int:
    """Return the size of a batch. It is small, as one is lost if the extract quota ends."""
    return min(settings.max_load_bytes, settings.extract_bytes_per_day // _FEWEST_BATCHES_A_DAY)


def _split(partitions: Partitions, *, most_bytes: int, most: int) -> Iterator[list[str]]:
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
