"""Everything that a step can do. An action holds final SQL or the settings of a call or job."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from bqsync.model.names import DatasetName, Folder, ObjectName
from bqsync.model.objects import Kind, Partitions, RowPolicy
from bqsync.model.partitioning import WHOLE
from bqsync.model.schema import Fields, Json
from bqsync.model.stamps import Stamp

FileFormat = Literal["AVRO", "NEWLINE_DELIMITED_JSON"]


@dataclass(frozen=True, slots=True)
class Piece:
    """A whole table, or one partition of it."""

    table: ObjectName
    partition: str = WHOLE

    @property
    def decorated(self) -> ObjectName:
        suffix = f"${self.partition}" if self.partition else ""
        return self.table.parent.child(self.table.name + suffix)

    def __str__(self) -> str:
        return str(self.decorated)


@dataclass(frozen=True, slots=True)
class Expected:
    """What a job that moves rows must account for.

    Another count passes only if `source` has changed since `modified_ms`. Unless `protected`,
    the rows' new home has no row policy, so a read that met one must not go on.
    """

    source: ObjectName
    modified_ms: int
    rows: int
    protected: bool = False


@dataclass(frozen=True, slots=True)
class Query:
    """SQL, and where and under which key it runs."""

    sql: str
    location: str
    key: str | None = None


@dataclass(frozen=True, slots=True)
class TakeFingerprints:
    table: ObjectName
    query: Query


@dataclass(frozen=True, slots=True)
class ReadPartitions:
    """Read the destination's partitions once they are written, for the stamps."""

    dataset: DatasetName
    query: Query
    tables: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Checkpoint:
    """Does nothing. It succeeds when all that it needs has."""


@dataclass(frozen=True, slots=True)
class CreateDataset:
    dataset: DatasetName
    resource: Json


@dataclass(frozen=True, slots=True)
class CreateTable:
    """Create a table or view, and patch away what it inherits from its dataset.

    A `staging` table gets an expiry, counted from its creation.
    """

    table: ObjectName
    kind: Kind
    resource: Json
    staging: bool = False


@dataclass(frozen=True, slots=True)
class UpdateTable:
    """Re-read a table or view and patch whatever differs from `resource`.

    `changes` is the patch as planned, and `before` the resource that it was planned against;
    both are empty when the step only restores what a job may have reset. With `written`, the
    stamp's destination state is read afresh, and held against the partitions as they were.
    `modified_ms` is the table's time when it was read.
    """

    table: ObjectName
    kind: Kind
    resource: Json
    changes: Json = field(default_factory=dict)
    before: Json = field(default_factory=dict)
    stamp: Stamp | None = None
    written: Partitions | None = None
    modified_ms: int = 0


@dataclass(frozen=True, slots=True)
class SetForeignKeys:
    table: ObjectName
    foreign_keys: tuple[Json, ...]


@dataclass(frozen=True, slots=True)
class PutRoutine:
    routine: ObjectName
    resource: Json
    exists: bool


@dataclass(frozen=True, slots=True)
class PutRowPolicy:
    table: ObjectName
    policy: RowPolicy
    exists: bool = False


@dataclass(frozen=True, slots=True)
class DropRowPolicy:
    table: ObjectName
    name: str


@dataclass(frozen=True, kw_only=True, slots=True)
class Copy:
    """A copy job that replaces `destination`. With `creates`, it also makes that table."""

    source: Piece
    destination: Piece
    location: str
    key: str | None
    expected: Expected | None = None
    creates: Json | None = None
    append: bool = False


@dataclass(frozen=True, slots=True)
class Extract:
    """An extract job. Each attempt writes to a folder of its own below `folder`."""

    source: Piece
    folder: Folder
    format: FileFormat
    location: str
    expected: Expected


@dataclass(frozen=True, slots=True)
class Export:
    """`EXPORT DATA` of a SELECT, as Avro. Each attempt writes below `folder`, as an extract."""

    select: Query
    folder: Folder
    expected: Expected


@dataclass(frozen=True, kw_only=True, slots=True)
class MoveFiles:
    """Rewrite the files of an extract or export into the other bucket."""

    source: Folder
    destination: Folder


@dataclass(frozen=True, kw_only=True, slots=True)
class Load:
    """A load job of the files in `folders`. With `creates`, it also makes that table."""

    folders: tuple[Folder, ...]
    destination: Piece
    format: FileFormat
    fields: Fields
    location: str
    key: str | None
    expected: Expected
    creates: Json | None = None
    append: bool = False


@dataclass(frozen=True, slots=True)
class ChangeRows:
    """A DML statement on these partitions of `table`. `expected` is set if it reads the source."""

    table: ObjectName
    query: Query
    partitions: tuple[str, ...] = (WHOLE,)
    expected: Expected | None = None


@dataclass(frozen=True, kw_only=True, slots=True)
class MarkReady:
    """Give a filled staging table the IAM of the one it replaces, clear its expiry, label it."""

    staging: ObjectName
    replaces: ObjectName


@dataclass(frozen=True, kw_only=True, slots=True)
class Rename:
    staging: ObjectName
    table: ObjectName
    query: Query


@dataclass(frozen=True, slots=True)
class Drop:
    """Delete a table, view or routine, or one partition.

    With `successor`, only while that staging table stands ready to take its place. With
    `keep_iam`, its IAM passes to the object that is next created under its name.
    """

    piece: Piece
    kind: Kind
    successor: ObjectName | None = None
    keep_iam: bool = False
    routine_type: str = ""


@dataclass(frozen=True, slots=True)
class DropStaging:
    """Delete a staging table, unless it is marked as ready."""

    table: ObjectName


@dataclass(frozen=True, slots=True)
class RemoveFiles:
    folder: Folder


@dataclass(frozen=True, slots=True)
class ChangeAccess:
    """Edit a dataset's access list under its etag. Entries in `renew` are granted afresh.

    With `only`, for a dataset that is yet to be created, all other entries are removed too.
    """

    dataset: DatasetName
    add: tuple[Json, ...] = ()
    remove: tuple[Json, ...] = ()
    renew: tuple[Json, ...] = ()
    only: tuple[Json, ...] | None = None


@dataclass(frozen=True, slots=True)
class WriteMark:
    """Record how far a dataset is in sync.

    `times` holds the modified times, source first, of the tables and views that were found in sync
    or are brought into it. The mark says nothing of those in `ignored`. The queries read both
    sides' times again.
    """

    dataset: DatasetName
    settings: str
    times: Mapping[str, tuple[int, int]]
    ignored: frozenset[str]
    source_query: Query
    query: Query


Action = (
    TakeFingerprints
    | ReadPartitions
    | Checkpoint
    | CreateDataset
    | CreateTable
    | UpdateTable
    | SetForeignKeys
    | PutRoutine
    | PutRowPolicy
    | DropRowPolicy
    | Copy
    | Extract
    | Export
    | MoveFiles
    | Load
    | ChangeRows
    | MarkReady
    | Rename
    | Drop
    | DropStaging
    | RemoveFiles
    | ChangeAccess
    | WriteMark
)
JOB_ACTIONS = (TakeFingerprints, ReadPartitions, Copy, Extract, Export, Load, ChangeRows, Rename)
