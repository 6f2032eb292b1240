"""Choose how rows get from a source table into a destination table.

Copy, extract and load jobs are free and atomic, so they come first. What they cannot do, or would
strip of protection, passes through an unpartitioned staging table and is published by MERGE.

A route is a class here, a member of `Route`, and a case in `RouteSteps.read` and `.write`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum
from math import ceil

from bqsync.compare import schema
from bqsync.compare.diff import foreign_keys
from bqsync.compare.resources import a_job_can_create
from bqsync.model.actions import Expected, FileFormat
from bqsync.model.names import ObjectName
from bqsync.model.objects import Object, Partitions, RowPolicy, Sides
from bqsync.model.partitioning import WHOLE, is_special
from bqsync.model.plan import UnsyncableError
from bqsync.model.preconditions import NoNewRowPolicy
from bqsync.model.schema import Fields, Json, policy_tags, without
from bqsync.model.scratch import RunId
from bqsync.model.words import counted
from bqsync.planning.context import Context
from bqsync.planning.desired import Desired
from bqsync.planning.security import require_full_access, resource_tags
from bqsync.planning.transfer import sizes
from bqsync.sql.transfer import Transport, choose_format

PARTITIONS_PER_JOB = 4000
# A table takes 1,500 jobs a day; this leaves room for retries and for a second run.
JOBS_PER_TABLE = 500
# Jobs may change a table's partitions this many times a day, in all.
_CHANGES_PER_DAY = 30_000
_CROSS_REGION_COPY_BYTES = 20 * 2**40
# A copy job needs both of its tables to agree in these.
_LAYOUT = ("timePartitioning", "rangePartitioning", "clustering")
_STAGED = (*_LAYOUT, "schema", "encryptionConfiguration")
_TOO_MANY, _SPECIAL = "too many partitions for jobs", "no job can replace a special partition"
_FORMAT_NAMES = {"AVRO": "Avro", "NEWLINE_DELIMITED_JSON": "JSON"}


@dataclass(frozen=True, kw_only=True)
class Move:
    """The rows to move: `partitions` of `source`, into `table`, which now has `existing`.

    `may_truncate` allows replacing the whole table. `policies` are those on the table when the
    rows arrive. A table is not `copyable` once BigQuery has refused a copy job for it. `creates`
    is the table's resource, if the job that fills it is also to create it. With
    `unseen_policies`, the caller may not list the table's row policies, so it may have some.
    It `is_new` if this plan creates it. `batch` numbers a part of a larger move, from 1.
    It is `fine_grained` if it has fine-grained DML.
    """

    context: Context
    sides: Sides
    source: Object
    desired: Desired
    table: ObjectName
    existing: Partitions
    partitions: Sequence[str]
    policies: Sequence[RowPolicy]
    may_truncate: bool
    reason: str
    copyable: bool = True
    fine_grained: bool = False
    has_resource_tags: bool = False
    unseen_policies: bool = False
    is_new: bool = False
    creates: Json | None = None
    batch: int = 0

    @property
    def location(self) -> str:
        return self.sides.destination.location

    @property
    def needs_files(self) -> bool:
        return self.context.settings.needs_files(self.sides)

    @property
    def by_ingestion(self) -> bool:
        return self.source.partitioning is not None and self.source.partitioning.by_ingestion

    def label(self, text: str) -> str:
        """Return a name for a step or a staging table that no other batch has."""
        return f"{text} of batch {self.batch}" if self.batch else text

    def shares(self, names: Sequence[str]) -> int:
        """Return how many loads the files of these partitions need."""
        most = self.context.settings.spec.max_load_bytes
        return 1 if self.context.settings.by_script else max(ceil(self.size_bytes(names) / most), 1)

    def ids(self, names: Sequence[str]) -> Sequence[str] | None:
        """Return the partitions for a statement to name, or None for every row."""
        return names if self.source.partitioning else None

    def size_bytes(self, names: Sequence[str]) -> int:
        return sum(partition.size_bytes for partition in self.covered(names).values())

    def expected(self, names: Sequence[str]) -> Expected:
        rows = sum(partition.rows for partition in self.covered(names).values())
        return Expected(self.source.name, self.source.modified_ms, rows, bool(self.policies))

    def is_most(self, names: Sequence[str]) -> bool:
        """Whether these are most of the source, both by number and by size."""
        by_number = 2 * len(names) > len(self.source.partitions)
        return by_number and 2 * self.size_bytes(names) >= self.source.size_bytes

    @property
    def before_truncating(self) -> NoNewRowPolicy | None:
        """What a truncating job assumes. Policies that cannot be listed have their own check."""
        return None if self.is_new or self.unseen_policies else NoNewRowPolicy(self.table)

    def overwrites(self, name: str) -> bool:
        return bool(self.existing) if name == WHOLE else name in self.existing

    def covered(self, names: Sequence[str]) -> Partitions:
        """Return these partitions of the source, or all of them for `WHOLE`."""
        partitions = self.source.partitions
        return partitions if WHOLE in names else {name: partitions[name] for name in names}

    def staging_resource(self, fields: Fields | None = None) -> Json:
        """Describe a staging table like the destination, or an unpartitioned one with `fields`."""
        like = {key: value for key, value in self.desired.resource.items() if key in _STAGED}
        return like if fields is None else without(like, *_LAYOUT) | {"schema": {"fields": fields}}


@dataclass(frozen=True)
class CopyRoute:
    """A copy job for each of `partitions`. The id `WHOLE` stands for the whole table."""

    partitions: Sequence[str]
    crosses: bool = False

    def __str__(self) -> str:
        return f"{'cross-region ' if self.crosses else ''}copy job for {_scope(self.partitions)}"


@dataclass(frozen=True)
class FileRoute:
    """An extract job and a load job for each of `partitions`. `why` explains the format.

    If they go `together`, one load appends them all; the table has no rows in any of them.
    """

    partitions: Sequence[str]
    format: FileFormat
    why: str
    together: bool = False

    @property
    def jobs(self) -> str:
        return f"extract and load as {_FORMAT_NAMES[self.format]} ({self.why})"

    def __str__(self) -> str:
        return f"{self.jobs} for {_scope(self.partitions)}"


class Statement(Enum):
    """A billed statement that reads the source."""

    INSERT = "INSERT"
    EXPORT = "EXPORT DATA"


@dataclass(frozen=True)
class MergeRoute:
    """One staging table, filled by `fill`, and a MERGE of `partitions` from it."""

    partitions: Sequence[str]
    fill: Statement | FileRoute
    why: str

    def __str__(self) -> str:
        fill = self.fill.jobs if isinstance(self.fill, FileRoute) else self.fill.value
        return f"{fill} into staging, then MERGE, billed ({self.why})"


@dataclass(frozen=True)
class CloneRoute:
    """A zero-copy clone of the whole source, made as a staging table with these `labels`."""

    labels: Json
    partitions: Sequence[str] = (WHOLE,)

    def __str__(self) -> str:
        return "zero-copy clone"


@dataclass(frozen=True)
class BatchRoute:
    """The routes of each batch of `partitions`. A batch that is done stays, if the next fails."""

    partitions: Sequence[str]
    batches: Sequence[Sequence[FileRoute | MergeRoute]]

    def __str__(self) -> str:
        routes = [route for batch in self.batches for route in batch]
        by_jobs = [name for r in routes if isinstance(r, FileRoute) for name in r.partitions]
        kinds = {type(route): replace(route, partitions=by_jobs) for route in routes}
        return f"{len(self.batches):,} batches: {'; '.join(map(str, kinds.values()))}"


Route = CopyRoute | CloneRoute | FileRoute | MergeRoute | BatchRoute


def truncates(routes: Sequence[Route]) -> bool:
    """Whether one job replaces the whole table."""
    return any(not isinstance(r, MergeRoute) and WHOLE in r.partitions for r in routes)


def choose_routes(move: Move) -> list[Route]:
    """Return the routes that together move the rows. Raises UnsyncableError if none can."""
    if move.policies:
        require_full_access(move.policies)
    if move.context.settings.by_script:
        return [_script_route(move)]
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


def _script_route(move: Move) -> Route:
    """SQL copies only a whole table that is new, and has no extract job or cross-region copy."""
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
    """What a rerun could not keep must fit one day's extract quota. EXPORT DATA has none."""
    transport = choose_format(move.source.fields)
    parts = [partition.size_bytes for partition in move.covered(move.partitions).values()]
    at_once = sum(parts) if RunId.of_staging(move.table.name) else max(parts, default=0)
    if transport.format and at_once > move.context.settings.spec.extract_bytes_per_day:
        return Transport(None, "it is more than a day's extract quota")
    return transport


def _is_batched(move: Move, transport: Transport) -> bool:
    """A large table goes in batches, unless one extract of all of it is possible and better.

    That is free where batches would be billed. For a rebuild, which no rerun can keep, it uses
    the quota only if it can finish.
    """
    source, settings = move.source, move.context.settings
    if not source.partitioning or source.size_bytes <= sizes.most_batch_bytes(settings):
        return False
    many = sum(map(move.overwrites, move.partitions)) > JOBS_PER_TABLE
    is_better = many or RunId.of_staging(move.table.name)
    # Each share may have rows of every partition.
    changes = move.shares([WHOLE]) * len(source.partitions)
    fits = source.size_bytes <= settings.spec.extract_bytes_per_day and changes <= _CHANGES_PER_DAY
    is_possible = fits and not _why_no_jobs(move, transport) and _is_worth_truncating(move)
    return not (is_better and is_possible)


def _in_batches(move: Move, transport: Transport) -> list[Route]:
    most_bytes = sizes.most_batch_bytes(move.context.settings)
    split = sizes.split(move.covered(move.partitions), most_bytes=most_bytes, most=JOBS_PER_TABLE)
    batches = [_batch_routes(move, transport, names) for names in split]
    return [BatchRoute(move.partitions, batches)] if batches[1:] else [*batches[0]]


def _batch_routes(
    move: Move, transport: Transport, names: Sequence[str]
) -> list[FileRoute | MergeRoute]:
    """With too many partitions for a job each, only those that an append can fill are free."""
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
        return f"read by a query: {move.source.reading}"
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
    most = move.is_most(names)
    if (
        move.source.reading
        or move.by_ingestion
        or not transport.format
        or (len(names) > JOBS_PER_TABLE and not most)
    ):
        return Statement.EXPORT
    # For most of a table, one extract of everything serves, and the MERGE picks from it.
    return FileRoute([WHOLE] if most else names, transport.format, transport.why)


def _scope(partitions: Sequence[str]) -> str:
    return "the whole table" if WHOLE in partitions else counted(len(partitions), "partition")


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
