"""The ledger's records: what bqsync wrote to each object, and what the source was then."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Self

from bqsync.model.names import DatasetName, ObjectName
from bqsync.model.objects import Kind, Object, Partition
from bqsync.model.schema import Fields, folded, walk
from bqsync.model.scratch import digest
from bqsync.model.source import Source

# A kind of name, and the name: routines and models have names apart from tables and views.
RecordKey = tuple[Kind, str]
_TRAINING = ("modelType", "trainingRuns", "featureColumns", "labelColumns")


def record_key(kind: Kind, name: ObjectName | DatasetName) -> RecordKey:
    if isinstance(name, DatasetName):
        return Kind.DATASET, ""
    return kind.namespace, name.name


def columns_digest(fields: Fields) -> str:
    """Return two digests of a table's columns: in any order, and in their own order."""
    columns = [f"{folded(p)} {f['type']} {f.get('mode') == 'REPEATED'}" for p, f in walk(fields)]
    return f"{digest(*sorted(columns), length=12)}-{digest(*columns, length=6)}"


def definition_digest(found: Object) -> str:
    """Return a digest of what replacing an object destroys besides rows: its columns, or SQL."""
    resource = found.resource
    if found.kind is Kind.TABLE:
        return columns_digest(found.fields)
    if found.kind is Kind.MODEL:
        return digest(found.kind, json.dumps([resource.get(k) for k in _TRAINING], sort_keys=True))
    view = resource.get("view") or resource.get("materializedView") or {}
    files = resource.get("externalDataConfiguration", {}).get("sourceUris")
    arguments = [(each.get("name"), each.get("dataType")) for each in resource.get("arguments", ())]
    code = view.get("query") or resource.get("definitionBody") or None
    return digest(found.kind, json.dumps([code, arguments, files], sort_keys=True))


@dataclass(frozen=True, slots=True)
class Version:
    """An object at one moment, without its partitions. It is false if there was no object.

    Only tables and views, which a run may skip unread, have times and rows.
    """

    definition: str = ""
    created_ms: int = 0
    modified_ms: int = 0
    rows: int = 0

    @classmethod
    def of(cls, found: Object | None) -> Self:
        if found is None:
            return cls()
        if found.kind not in (Kind.TABLE, Kind.VIEW):
            return cls(definition_digest(found))
        live = found.current if isinstance(found, Source) else found
        rows = int(live.resource.get("numRows") or 0)
        return cls(definition_digest(found), found.created_ms, live.modified_ms, rows)

    def __bool__(self) -> bool:
        return bool(self.definition)


@dataclass(frozen=True, slots=True)
class ShallowCheck:
    """A comparison that left some columns out: its depth, and a digest of the columns hashed."""

    depth: int
    columns: str


@dataclass(frozen=True, slots=True)
class Entry:
    """One partition: as bqsync left it at the `destination`, and the `source` that it matches.

    `source` is None if it matches no known state of the source, and `destination` if it has no
    rows. `fingerprint` is a digest of its rows, and `shallow` the check that found it equal, if
    that left columns out. It was `recopied` if it differed although neither side had changed.
    """

    source: Partition | None = None
    destination: Partition | None = None
    fingerprint: str = ""
    shallow: ShallowCheck | None = None
    recopied: bool = False


@dataclass(frozen=True, slots=True)
class Write:
    """A job that publishes rows. `job` is the part of its id that names its step."""

    job: str
    partitions: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class Intent:
    """What a run is about to do to an object.

    `definition` is the digest that the object will have, and is empty if it is to be dropped.
    `partitions` holds those to write or remove, as they will be; of their `destination`, only the
    rows are known. The jobs of `writes` run in `project`.
    """

    definition: str
    partitions: Mapping[str, Entry] = field(default_factory=dict)
    writes: tuple[Write, ...] = ()
    project: str = ""


@dataclass(frozen=True, kw_only=True)
class Record:
    """The ledger's latest word on one object or dataset of a destination.

    `copy` is the object as bqsync left it, and `original` its source as it was read. With an
    `intent`, a run began to change it, and what became of that is not recorded yet.

    - `behind`: the partitions that a date window left out of sync.
    - `rules`: the label of the rules that masked or filtered its rows.
    - `shallow`: a digest of the run's check depth, if a partition rests on a shallow check.
    - `given`: digests of the protection and access that bqsync gave it.
    - `options`: a digest of the options under which nothing about it was left to do, if any.
    - `refused_ms`: while a mass deletion is refused, the time after which additions do not count.
    - `stamped_ms`: of a dataset, when an earlier release last synced it.
    - `intact_ms`: an instant at which every partition was as recorded.
    - `written_ms`: when bqsync last wrote to it.
    - `recovery_ms`: an instant before which every change at the source is in the copy.
    - `reaches_ms`: the latest that the planned run can make that. It is not stored.
    - `is_reversed`: it is the record of the opposite pair, with the sides swapped.
    """

    kind: Kind
    source: ObjectName | DatasetName
    destination: ObjectName | DatasetName
    original: Version = Version()
    copy: Version = Version()
    partitions: Mapping[str, Entry] = field(default_factory=dict)
    behind: tuple[str, ...] = ()
    intent: Intent | None = None
    rules: str = ""
    shallow: str = ""
    given: frozenset[str] = frozenset()
    options: str = ""
    refused_ms: int = 0
    stamped_ms: int = 0
    is_reversed: bool = False
    intact_ms: int = field(default=0, compare=False)
    written_ms: int = field(default=0, compare=False)
    recovery_ms: int = field(default=0, compare=False)
    reaches_ms: int = field(default=0, compare=False)
    run: str = field(default="", compare=False)
    recorded_ms: int = field(default=0, compare=False)

    @property
    def key(self) -> RecordKey:
        return record_key(self.kind, self.destination)

    def is_of(self, found: Object) -> bool:
        """Whether this is the object that bqsync left, and not another of its name."""
        same = found.kind is not Kind.TABLE or found.created_ms == self.copy.created_ms
        return bool(self.copy) and same

    def describes(self, found: Object) -> bool:
        """Whether the object, its rows aside, is as bqsync left it."""
        return self.is_of(found) and definition_digest(found) == self.copy.definition

    def own_partitions(self, table: Object) -> dict[str, Entry]:
        """Return the entries of the table's partitions that are as bqsync left them."""
        entries = self.partitions if self.describes(table) else {}
        return {
            name: entry
            for name, now in table.partitions.items()
            if (entry := entries.get(name)) and is_same(entry.destination, now, table)
        }

    def reversed(self) -> "Record":
        """Return this record as the opposite pair reads it. Only a whole copy vouches for rows."""
        is_whole = not (self.rules or self.intent)
        return Record(
            kind=self.kind,
            source=self.destination,
            destination=self.source,
            original=self.copy,
            copy=self.original if self.copy else Version(),
            partitions={
                name: Entry(entry.destination, entry.source)
                for name, entry in self.partitions.items()
                if is_whole and entry.source and not entry.shallow
            },
            intent=self.intent and Intent(definition=""),
            rules=self.rules,
            is_reversed=True,
            recorded_ms=self.recorded_ms,
        )

    def read_at(self, read_ms: int) -> "Record":
        """Return the result of a run that read the source at this instant, or after it."""
        point_ms = min(self.reaches_ms, read_ms)
        return replace(self, recovery_ms=point_ms) if point_ms else self

    def with_entries(self, entries: Mapping[str, Entry]) -> "Record":
        return replace(self, partitions={**self.partitions, **entries})


@dataclass(frozen=True, slots=True)
class Checked:
    """A partition that had the same `rows` on both sides, and how each side was stored then."""

    source: Partition
    destination: Partition
    rows: int
    checked_ms: int


@dataclass(frozen=True, kw_only=True)
class Checks:
    """What a cutover proved of one table, in every column. It holds no fingerprint."""

    source: ObjectName
    destination: ObjectName
    original: Version
    copy: Version
    rules: str
    partitions: Mapping[str, Checked]


@dataclass(frozen=True, kw_only=True)
class Ledger:
    """What the ledger `table` holds on one dataset.

    `script_ends` says when a script last finished each table. `superseded` has the size of each
    row that is no longer needed, by its id. `rows` counts those of the whole table.
    """

    table: ObjectName
    exists: bool = False
    records: Mapping[RecordKey, Record] = field(default_factory=dict)
    script_ends: Mapping[RecordKey, int] = field(default_factory=dict)
    checks: Mapping[RecordKey, Checks] = field(default_factory=dict)
    superseded: Mapping[str, int] = field(default_factory=dict)
    rows: int = 0
    size_bytes: int = 0


def is_same(recorded: Partition | None, now: Partition, table: Object) -> bool:
    """Whether a partition of `table` is as recorded. Sizes count where they are exact."""
    if recorded is None or (recorded.rows, recorded.modified_ms) != (now.rows, now.modified_ms):
        return False
    return table.streaming or table.has_one_time or recorded.size_bytes == now.size_bytes
