"""What was read from BigQuery: datasets and the objects in them."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property
from typing import TYPE_CHECKING

from bqsync.model.names import DatasetName, Folder, ObjectName, Pair, same_location
from bqsync.model.partitioning import Partitioning
from bqsync.model.schema import Json, normal_fields
from bqsync.model.scratch import LEDGER, RunId

if TYPE_CHECKING:
    from bqsync.model.ledger import Ledger, Record, RecordKey

_EVERY_ROW = re.compile(r"[\s(]*(TRUE|1\s*=\s*1)[\s)]*", re.IGNORECASE)


class Kind(StrEnum):
    """A kind of object. Each but `DATASET` and `BUCKET` has a file of the same name in `kinds/`."""

    TABLE = "table"
    VIEW = "view"
    ROUTINE = "routine"
    MATERIALIZED_VIEW = "materialized view"
    EXTERNAL = "external table"
    SNAPSHOT = "snapshot"
    MODEL = "model"
    SCHEDULED_QUERY = "scheduled query"
    INDEX = "index"
    # Only a word of --copy-types: such a table is listed and synced as a `TABLE`.
    ICEBERG = "Iceberg table"
    PROPERTY_GRAPH = "property graph"
    DATASET = "dataset"
    BUCKET = "bucket"
    UNKNOWN = "object"

    @classmethod
    def of_table(cls, api_type: str) -> "Kind":
        """Read the `type` of a table resource."""
        return next((kind for kind in _LISTED_AS_TABLES if kind.name == api_type), cls.UNKNOWN)

    @property
    def namespace(self) -> "Kind":
        """The kind that stands for all that share names with this one, as views and tables do."""
        return Kind.TABLE if self in _LISTED_AS_TABLES else self


_LISTED_AS_TABLES = frozenset(
    {Kind.TABLE, Kind.VIEW, Kind.MATERIALIZED_VIEW, Kind.EXTERNAL, Kind.SNAPSHOT, Kind.UNKNOWN}
    | {Kind.ICEBERG}
)


@dataclass(frozen=True, slots=True)
class Partition:
    rows: int
    size_bytes: int
    modified_ms: int


Partitions = Mapping[str, Partition]


@dataclass(frozen=True, slots=True)
class RowPolicy:
    name: str
    predicate: str
    grantees: tuple[str, ...]

    @property
    def shows_every_row(self) -> bool:
        return bool(_EVERY_ROW.fullmatch(self.predicate))


@dataclass(frozen=True, slots=True, order=True)
class Grant:
    """One member of one role in the IAM policy of a table, view or routine."""

    role: str
    member: str

    def __str__(self) -> str:
        return f"{self.role} to {self.member}"


@dataclass(frozen=True)
class Object:
    """A table, view, routine or model, as the API's JSON.

    `partitions` holds the stored, non-empty partitions of a table. `row_policies` is None when
    they could not be read; it `hides_policies` if a probe then showed some. `problem` says why the
    object could not be read. An `unchanged` object is in sync by the ledger and was not read, so
    `resource` holds only its listing. `grants` are read only under `--table-access`. With
    `has_one_time`, BigQuery lists no partitions for it, so each has the table's modified time and a
    share of its size. If it is `fine_grained`, its metadata may count deleted rows, and only DML
    may replace or delete its partitions.
    """

    name: ObjectName
    kind: Kind
    resource: Json
    partitions: Partitions = field(default_factory=dict)
    row_policies: tuple[RowPolicy, ...] | None = ()
    hides_policies: bool = False
    problem: str | None = None
    unchanged: bool = False
    grants: frozenset[Grant] = frozenset()
    has_one_time: bool = False
    fine_grained: bool = False

    @property
    def may_have_row_policies(self) -> bool:
        """BigLake and object tables, which have a connection, can have them as tables do."""
        connected = "connectionId" in self.resource.get("externalDataConfiguration", {})
        return self.kind in (Kind.TABLE, Kind.SNAPSHOT) or connected

    @property
    def is_iceberg(self) -> bool:
        return bool(self.resource.get("biglakeConfiguration"))

    @cached_property
    def fields(self) -> list[Json]:
        return normal_fields(self.resource.get("schema", {}).get("fields", ()))

    @cached_property
    def partitioning(self) -> Partitioning | None:
        return Partitioning.of(self.resource)

    @property
    def labels(self) -> dict[str, str]:
        return self.resource.get("labels") or {}

    @property
    def key(self) -> str | None:
        return key_of(self.resource)

    @property
    def created_ms(self) -> int:
        return int(self.resource.get("creationTime", 0))

    @property
    def modified_ms(self) -> int:
        return int(self.resource.get("lastModifiedTime", 0))

    @property
    def rows(self) -> int:
        """The stored rows of a table: by its partitions, or by its resource if none was read."""
        if self.kind is not Kind.TABLE:
            return 0
        listed = sum(partition.rows for partition in self.partitions.values())
        return listed if listed or self.fine_grained else int(self.resource.get("numRows") or 0)

    @property
    def size_bytes(self) -> int:
        return sum(partition.size_bytes for partition in self.partitions.values())

    @property
    def streaming(self) -> bool:
        return "streamingBuffer" in self.resource


@dataclass(frozen=True)
class Dataset:
    """One side of a pair. `resource` is None for a destination that does not exist yet.

    `objects` holds the user's objects, in scope or not; only those in scope were read in full.
    `pruned` names the source's shards whose copies are to go, as they are outside the date window.
    `staging` holds bqsync's own tables, and `gone` what was listed but dropped before it was read.
    `problem` says why the dataset could not be listed, or its `ledger` not read. `caller` is the
    account that writes to it, and is found out only where an access list depends on that.
    """

    name: DatasetName
    location: str
    resource: Json | None = None
    objects: tuple[Object, ...] = ()
    staging: tuple[Object, ...] = ()
    gone: tuple[Object, ...] = ()
    pruned: frozenset[ObjectName] = frozenset()
    lists_ledger: bool = False
    ledger: "Ledger | None" = None
    caller: str = ""
    problem: str | None = None

    def holding(self, found: Sequence[Object]) -> "Dataset":
        """Return this dataset with these objects, and bqsync's own set apart."""
        own = {o.name for o in found if o.name.name == LEDGER or RunId.of_staging(o.name.name)}
        return replace(
            self,
            objects=tuple(o for o in found if o.name not in own),
            staging=tuple(o for o in found if RunId.of_staging(o.name.name)),
            lists_ledger=self.name.child(LEDGER) in own,
        )

    def get(self, key: str) -> object:
        return (self.resource or {}).get(key)

    @property
    def labels(self) -> dict[str, str]:
        return (self.resource or {}).get("labels") or {}

    @property
    def default_key(self) -> str | None:
        return key_of(self.resource or {}, "defaultEncryptionConfiguration")

    @property
    def case_insensitive(self) -> bool:
        return bool(self.get("isCaseInsensitive"))

    def identity(self, kind: Kind, name: str) -> tuple[str, str]:
        """Return what makes two names the same object in this dataset."""
        if kind.namespace is not Kind.TABLE:
            return kind, name
        return Kind.TABLE, name.casefold() if self.case_insensitive else name


@dataclass(frozen=True, kw_only=True)
class Sides:
    """The two datasets of a pair, as they were read, and the `records` that hold for the pair."""

    source: Dataset
    destination: Dataset
    records: "Mapping[RecordKey, Record]" = field(default_factory=dict)

    @property
    def pair(self) -> Pair:
        return Pair(source=self.source.name, destination=self.destination.name)

    @cached_property
    def last_reversed_ms(self) -> int:
        """When the opposite pair last wrote an object that this pair has not written since."""
        return max((r.recorded_ms for r in self.records.values() if r.is_reversed), default=0)

    @property
    def crosses(self) -> bool:
        """Whether the two lie in different locations."""
        return not same_location(self.source.location, self.destination.location)

    @property
    def problem(self) -> str | None:
        return self.source.problem or self.destination.problem


@dataclass(frozen=True)
class Inventory:
    """Everything that a plan is made from.

    `locations` covers datasets that definitions name but that are not synced. `folders` are
    those that earlier runs left in the buckets, by the destination that they were meant for.
    `state` is the dataset that holds the ledger, if that is not each destination.
    `public_buckets` are those that may be public; `read_inventory` leaves those that are.
    """

    sides: tuple[Sides, ...]
    locations: Mapping[DatasetName, str] = field(default_factory=dict)
    folders: Mapping[DatasetName, tuple[Folder, ...]] = field(default_factory=dict)
    state: Dataset | None = None
    keyless_buckets: frozenset[str] = frozenset()
    public_buckets: frozenset[str] = frozenset()
    warnings: tuple[str, ...] = ()


def key_of(resource: Json, section: str = "encryptionConfiguration") -> str | None:
    name = (resource.get(section) or {}).get("kmsKeyName")
    return bare_key(name) if name else None


def bare_key(name: str) -> str:
    """Responses may name a key's version; requests must not."""
    return name.partition("/cryptoKeyVersions/")[0]
