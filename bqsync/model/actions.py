"""Everything that a step can do, but for the actions that the files in `kinds/` define."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, ClassVar, Literal

from bqsync.errors import BqsyncError
from bqsync.model.ledger import Record
from bqsync.model.names import DatasetName, Folder, ObjectName, Pair
from bqsync.model.objects import Grant, Kind, Object, RowPolicy
from bqsync.model.partitioning import WHOLE
from bqsync.model.schema import Fields, Json

if TYPE_CHECKING:
    from bqsync.session.scheduler import Work
    from bqsync.session.session import Session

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
    """The number of rows that a job must move from `source`.

    More rows pass only if `source` has changed since `modified_ms`. `protected` is false if
    the table that receives the rows has no row policy; a read that meets one must then stop.
    """

    source: ObjectName
    modified_ms: int
    rows: int
    protected: bool = False


@dataclass(frozen=True, slots=True)
class Share:
    """The `number`th, from 1, of `count` equal parts of the files that one job wrote."""

    number: int = 1
    count: int = 1


@dataclass(frozen=True, slots=True)
class Query:
    """SQL, and where and under which key it runs.

    `key_on_demand` is sent only if there is no `key`, and an organisation policy demands one.
    A query that only `reads_source` runs as the source's identity, in the project for that.
    `session` is the id of its BigQuery session, or empty to start one.
    """

    sql: str
    location: str
    key: str | None = None
    key_on_demand: str | None = None
    reads_source: bool = False
    session: str | None = None


@dataclass(frozen=True, slots=True)
class TakeFingerprints:
    table: ObjectName
    query: Query


@dataclass(frozen=True, slots=True)
class Checkpoint:
    """A step that does nothing, so that others can wait for a group of steps, or for a check."""


@dataclass(frozen=True, slots=True)
class CreateDataset:
    dataset: DatasetName
    resource: Json


@dataclass(frozen=True, slots=True)
class CreateTable:
    """Create a table or view, and undo the defaults that it inherits from its dataset.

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
    both are empty when the step only restores what a job may have reset.
    """

    table: ObjectName
    kind: Kind
    resource: Json
    changes: Json = field(default_factory=dict)
    before: Json = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class SetForeignKeys:
    table: ObjectName
    foreign_keys: tuple[Json, ...]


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
    """A copy job that replaces `destination`. With `creates`, it also makes that table.

    With a `statement`, that makes the table instead, and the table is then held to `creates`.
    """

    source: Piece
    destination: Piece
    location: str
    key: str | None
    expected: Expected | None = None
    creates: Json | None = None
    append: bool = False
    statement: Query | None = None


@dataclass(frozen=True, kw_only=True, slots=True)
class Clone:
    """A statement that makes `table` a zero-copy clone of `source`."""

    source: ObjectName
    table: ObjectName
    query: Query


@dataclass(frozen=True, kw_only=True, slots=True)
class CopyToStaging:
    """A copy job of a whole table, or of some partitions, into an empty staging table."""

    sources: tuple[Piece, ...]
    table: ObjectName
    location: str
    key: str | None
    expected: Expected
    creates: bool


@dataclass(frozen=True, slots=True)
class Extract:
    """An extract job. Each attempt writes to a folder of its own below `folder`."""

    source: Piece
    folder: Folder
    format: FileFormat
    location: str
    expected: Expected
    size_bytes: int = 0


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
    share: Share = Share()
    size_bytes: int = 0


@dataclass(frozen=True, kw_only=True, slots=True)
class Load:
    """A load job of the files in `folders`. With `creates`, it also makes that table.

    Of several shares, the last counts the rows of all. An append to a table that is not a staging
    table names the `partitions` that it fills.
    """

    folders: tuple[Folder, ...]
    destination: Piece
    format: FileFormat
    fields: Fields
    location: str
    key: str | None
    expected: Expected
    creates: Json | None = None
    append: bool = False
    share: Share = Share()
    partitions: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class ChangeRows:
    """A DML statement on these partitions of `table`. `expected` is set if it reads the source."""

    table: ObjectName
    query: Query
    partitions: tuple[str, ...] = (WHOLE,)
    expected: Expected | None = None


@dataclass(frozen=True, kw_only=True, slots=True)
class RestoreIam:
    """Give a table or view the IAM policy of its ready `staging`, which then is ready no more."""

    staging: ObjectName
    table: ObjectName


@dataclass(frozen=True, kw_only=True, slots=True)
class MarkReady:
    """Give `staging` the IAM policy of what it replaces, label it as ready, and clear its expiry.

    A trial view only keeps that policy safe, and is left alone if there is none. A table that
    `is_new` takes a name that nothing has yet.
    """

    staging: ObjectName
    replaces: ObjectName
    kind: Kind = Kind.TABLE
    is_new: bool = False


@dataclass(frozen=True, kw_only=True, slots=True)
class Rename:
    """Give a ready staging table the name of the table that it replaces."""

    staging: ObjectName
    table: ObjectName
    query: Query


@dataclass(frozen=True, kw_only=True, slots=True)
class CopyIntoPlace:
    """A copy job that does what a refused rename would have done, and keeps the staging table."""

    staging: ObjectName
    table: ObjectName
    location: str
    key: str | None


@dataclass(frozen=True, slots=True)
class Drop:
    """Delete a table, view or routine, or one partition.

    With `successor`, it is deleted only if that staging table is ready to replace it.
    """

    piece: Piece
    kind: Kind
    successor: ObjectName | None = None
    routine_type: str = ""


@dataclass(frozen=True, slots=True)
class DropStaging:
    """Delete a staging table, unless it is marked as ready."""

    table: ObjectName
    kind: Kind = Kind.TABLE


@dataclass(frozen=True, slots=True)
class RemoveFiles:
    folder: Folder


@dataclass(frozen=True, slots=True)
class ChangeAccess:
    """Edit a dataset's access list under its etag. Entries in `renew` are granted afresh."""

    dataset: DatasetName
    add: tuple[Json, ...] = ()
    remove: tuple[Json, ...] = ()
    renew: tuple[Json, ...] = ()


@dataclass(frozen=True, slots=True)
class ChangeGrants:
    """Edit the IAM policy of a table, view or routine under its etag."""

    name: ObjectName
    kind: Kind
    add: tuple[Grant, ...] = ()
    remove: tuple[Grant, ...] = ()


@dataclass(frozen=True, kw_only=True, slots=True)
class WriteRecords:
    """Append records to the ledger, which `like` says how to query.

    With `as_results`, each intent is first settled by what the run did, and an object whose steps
    did not all succeed is left out. With `ends`, the record of that pair's run is added too, which
    counts the `refused` objects.
    """

    ledger: ObjectName
    like: Query
    records: tuple[Record, ...]
    as_results: bool = False
    ends: Pair | None = None
    refused: int = 0


@dataclass(frozen=True, slots=True)
class CreateLedger:
    table: ObjectName
    resource: Json


@dataclass(frozen=True, slots=True)
class CompactLedger:
    """A statement that deletes the ledger's superseded rows."""

    ledger: ObjectName
    query: Query


@dataclass(frozen=True, slots=True)
class RecordRun:
    """Create the table in the backup dataset which says that this run changes a destination."""

    record: ObjectName
    resource: Json


@dataclass(frozen=True, kw_only=True, slots=True)
class BackUp:
    """Keep an object as it is now in `record`. If it is a table, `query` makes its `clone`.

    `copy_of` is its source, if all of it is as a sync left it.
    """

    name: ObjectName
    is_routine: bool
    record: ObjectName
    clone: ObjectName
    query: Query
    expires_ms: int
    authorized_in: tuple[DatasetName, ...] = ()
    copy_of: ObjectName | None = None


@dataclass(frozen=True, slots=True)
class SetIam:
    table: ObjectName
    bindings: tuple[Json, ...]


@dataclass(frozen=True, slots=True)
class SetLabels:
    """A patch of bqsync's own labels on a dataset. None removes a label."""

    dataset: DatasetName
    labels: Json


@dataclass(frozen=True, slots=True)
class Gap:
    """A change that has no SQL form. `text` describes it, and is not yet escaped.

    It `blocks` what needs the object, if that would then be missing or lack columns.
    """

    text: str
    blocks: bool = False


Ddl = list[str | Gap]


class NotAllowedError(BqsyncError):
    """An `OwnAction` that the caller may not do, and that no copy needs. Its object is skipped."""


class OwnAction(ABC):
    """An action that a file in `kinds/` defines, and that describes, renders and runs itself."""

    starts_job: ClassVar[bool] = False

    @abstractmethod
    def describe(self) -> tuple[str, str]:
        """Return its name in JSON, such as "create", and what it does in words."""

    @abstractmethod
    def perform(self, session: "Session", step: str) -> "Work[None] | None":
        """Carry it out. `step` is the id of its step, which names its jobs."""

    def sql(self, *, repeatable: bool) -> Ddl:
        """Return its SQL, or by default a gap. If `repeatable`, it must be safe to run twice."""
        return [Gap(self.describe()[1])]

    def overwrites(self, found: Object) -> bool:
        """Whether it replaces this object's definition, which is then looked at once more."""
        return False


Action = (
    TakeFingerprints
    | Checkpoint
    | CreateDataset
    | CreateTable
    | UpdateTable
    | SetForeignKeys
    | PutRowPolicy
    | DropRowPolicy
    | Copy
    | Clone
    | CopyToStaging
    | Extract
    | Export
    | MoveFiles
    | Load
    | ChangeRows
    | RestoreIam
    | MarkReady
    | Rename
    | CopyIntoPlace
    | Drop
    | DropStaging
    | RemoveFiles
    | ChangeAccess
    | ChangeGrants
    | OwnAction
    | WriteRecords
    | CreateLedger
    | CompactLedger
    | SetLabels
    | RecordRun
    | BackUp
    | SetIam
)
LEDGER_ACTIONS = (CreateLedger, WriteRecords, CompactLedger)
_JOB_ACTIONS = (
    TakeFingerprints,
    WriteRecords,
    CompactLedger,
    Copy,
    Clone,
    CopyToStaging,
    Extract,
    Export,
    Load,
    ChangeRows,
    Rename,
)


def starts_job(action: Action) -> bool:
    return action.starts_job if isinstance(action, OwnAction) else isinstance(action, _JOB_ACTIONS)


def partitions_written(action: Action, table: ObjectName | DatasetName) -> tuple[str, ...]:
    """Return the partitions of `table` that an action writes or deletes. `WHOLE` is all of them."""
    match action:
        case Load(destination=piece, partitions=partitions) if partitions:
            return partitions if piece.table == table else ()
        case Copy(destination=piece) | Load(destination=piece) | Drop(piece):
            return (piece.partition,) if piece.table == table else ()
        case ChangeRows(table=changed, partitions=partitions):
            return partitions if changed == table else ()
        case Rename(table=renamed) | CopyIntoPlace(table=renamed):
            return (WHOLE,) if renamed == table else ()
        case _:
            return ()
