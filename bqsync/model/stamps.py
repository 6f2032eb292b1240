"""What bqsync stores in labels. docs/stored-formats.md describes each format."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from bqsync.model.objects import Partitions

STAMP_LABELS = ("bqsync-stamp", "bqsync-source", "bqsync-destination", "bqsync-notes")
MARK_LABEL = "bqsync-mark"
LEASE_LABEL = "bqsync-lease"
READY_LABEL = "bqsync-ready"
OUR_LABELS = (*STAMP_LABELS, MARK_LABEL, LEASE_LABEL, READY_LABEL)
MAX_LABELS = 64


def digest(*values: object, length: int = 16) -> str:
    text = "\n".join(map(str, values))
    return hashlib.sha256(text.encode()).hexdigest()[:length]


def users_labels(labels: Mapping[str, str] | None) -> dict[str, str]:
    return {key: value for key, value in (labels or {}).items() if key not in OUR_LABELS}


@dataclass(frozen=True, slots=True)
class DataState:
    """One side's data at one moment: its newest partition time, and two digests."""

    newest_ms: int
    counts: str
    exact: str

    @classmethod
    def of(cls, partitions: Partitions) -> Self:
        ordered = sorted(partitions.items())
        return cls(
            max((p.modified_ms for p in partitions.values()), default=0),
            digest(*(f"{name} {p.rows}" for name, p in ordered)),
            digest(*(f"{name} {p.rows} {p.size_bytes} {p.modified_ms}" for name, p in ordered)),
        )

    @classmethod
    def parse(cls, text: str) -> Self:
        newest, counts, exact = text.split("-")
        return cls(int(newest), counts, exact)

    def __str__(self) -> str:
        return f"{self.newest_ms}-{self.counts}-{self.exact}"


@dataclass(frozen=True, slots=True)
class Shallow:
    """The depth, and a digest of the columns, of the weakest check that settled a partition."""

    depth: int
    columns: str


@dataclass(frozen=True, kw_only=True, slots=True)
class Stamp:
    """Says that a destination table, in one state, equalled its source in another.

    `origin` is a digest of both tables' names, and `schema` one of the destination's columns.
    `inherited_key` means that BigQuery encrypted the table with a key that nobody asked for.
    `retried` is a digest of differences that were copied although no metadata showed them.
    """

    origin: str
    source_created_ms: int
    schema: str
    source: DataState
    destination: DataState
    shallow: Shallow | None = None
    inherited_key: bool = False
    retried: str = ""

    @classmethod
    def read(cls, labels: Mapping[str, str]) -> Self | None:
        """Return the stamp, or None where it is absent, damaged or of a later version."""
        head, source, destination, notes = (labels.get(key, "") for key in STAMP_LABELS)
        try:
            version, origin, created, schema, checked = head.split("-", 4)
            depth, _, columns = checked.partition("_")
            inherited, _, retried = notes.partition("-")
            stamp = cls(
                origin=origin,
                source_created_ms=int(created),
                schema=schema,
                source=DataState.parse(source),
                destination=DataState.parse(destination),
                shallow=None if checked == "full" else Shallow(int(depth), columns),
                inherited_key=inherited == "key",
                retried=retried,
            )
        except ValueError:
            return None
        return stamp if version == "v1" else None

    def labels(self) -> dict[str, str]:
        checked = f"{self.shallow.depth}_{self.shallow.columns}" if self.shallow else "full"
        head = f"v1-{self.origin}-{self.source_created_ms}-{self.schema}-{checked}"
        notes = f"{'key' if self.inherited_key else ''}-{self.retried}".rstrip("-")
        values = (head, str(self.source), str(self.destination), notes)
        return {key: value for key, value in zip(STAMP_LABELS, values, strict=True) if value}


@dataclass(frozen=True, slots=True)
class Mark:
    """Says that, under these settings, each table and view no newer than these times is in sync."""

    settings: str
    source_ms: int
    destination_ms: int

    @classmethod
    def read(cls, labels: Mapping[str, str]) -> Self | None:
        try:
            version, settings, source, destination = labels.get(MARK_LABEL, "").split("-")
            return cls(settings, int(source), int(destination)) if version == "v1" else None
        except ValueError:
            return None

    def __str__(self) -> str:
        return f"v1-{self.settings}-{self.source_ms}-{self.destination_ms}"


@dataclass(frozen=True, slots=True)
class Lease:
    """Says that a run is writing to a dataset, until a time in seconds since the epoch."""

    run: str
    expires: int

    @classmethod
    def read(cls, labels: Mapping[str, str]) -> Self | None:
        try:
            _, run, expires = labels.get(LEASE_LABEL, "").split("-")[:3]
            return cls(run, int(expires))
        except ValueError:
            return None

    def __str__(self) -> str:
        return f"v1-{self.run}-{self.expires}"
