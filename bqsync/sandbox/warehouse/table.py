"""A table and its rows. Each write builds the new partitions, checks them, then swaps them in."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import pyarrow as pa

from bqsync.sandbox.errors import ApiError, invalid
from bqsync.sandbox.warehouse.entities import ChangeClock, Entity, TableId
from bqsync.sandbox.warehouse.partitions import SPECIAL_PARTITIONS, PartitionScheme
from bqsync.sandbox.warehouse.rows import Rows
from bqsync.sandbox.warehouse.schema import Json, Schema, normalise_fields

MAX_PARTITIONS = 10_000
MAX_PARTITIONS_PER_JOB = 4_000
# Many small appends would otherwise make every later scan slow.
_MAX_CHUNKS = 16
_MAX_CLONE_DEPTH = 3
_LONGEST_TIME_TRAVEL_MS = 168 * 3600 * 1000
_GARBAGE_MS = 5 * 24 * 3600 * 1000
# The resource's key for `enable_fine_grained_mutations`, which the API does not show.
FINE_GRAINED = "fineGrainedMutations"


@dataclass(frozen=True)
class StoredPartition:
    rows: Rows
    modified_ms: int

    @property
    def num_rows(self) -> int:
        return len(self.rows)

    @cached_property
    def size_bytes(self) -> int:
        return self.rows.size_bytes


@dataclass(frozen=True)
class PastVersion:
    """What a table held just before the change at `until_ms`. Time travel reads it."""

    until_ms: int
    resource: Json
    partitions: dict[str | None, StoredPartition]
    buffer: list[Rows]


class StoredTable(Entity):
    def __init__(self, resource: Json, clock: ChangeClock) -> None:
        self._exists = False
        super().__init__(resource, clock)
        self._exists = True
        self.past: list[PastVersion] = []
        # CREATE OR REPLACE gives a table the past of the one that it replaces.
        self.oldest_ms = int(resource["creationTime"])
        self.partitions: dict[str | None, StoredPartition] = {}
        self.buffer: list[Rows] = []
        self.row_policies: dict[str, Json] = {}
        self.had_row_policies = False
        # By SEARCH or VECTOR: an index's name, its statement and when it was made.
        self.indexes: dict[str, tuple[str, str, int]] = {}
        # For a materialized view: the creation time of each table that it was built on.
        self.base_tables: dict[TableId, str] = {}
        # Storage still holds a dropped column, and copy jobs refuse such a table.
        self.has_dropped_columns = False
        # How many clones and snapshots lie between it and an ordinary table, itself included.
        self.clone_depth = 0
        # A CDC table whose latest changes only queries can see.
        self.has_unapplied_upserts = False
        # When fine-grained DML last changed rows, and the old rows that metadata still counts.
        self.mutated_ms: int | None = None
        self.garbage: dict[str | None, StoredPartition] = {}
        self.buffered_since_ms = 0
        # The rows streamed in each minute, by the minute's start.
        self.streamed: Counter[int] = Counter()
        # When the table was created or last lost all its rows.
        self.emptied_ms = int(resource["creationTime"])
        self._schema = Schema([])

    def touch(self) -> int:
        now_ms = super().touch()
        if self._exists:
            self.remember(now_ms)
        return now_ms

    def remember(self, until_ms: int) -> None:
        """Keep the present state, which is about to change, for time travel."""
        # A patch sets the resource's schema before the rows follow.
        resource = self.resource | {"schema": {"fields": self._schema.fields or self.fields}}
        kept = (v for v in self.past if v.until_ms > until_ms - _LONGEST_TIME_TRAVEL_MS)
        now = PastVersion(until_ms, resource, self.partitions, [*self.buffer])
        self.past = [*kept, now]

    def depth_of_clone(self) -> int:
        """Return the depth that a clone or snapshot of this table would have, if it may be made."""
        if self.clone_depth >= _MAX_CLONE_DEPTH:
            raise invalid(f"Table {self.id} is at the end of too long a chain of clones")
        return self.clone_depth + 1

    @property
    def id(self) -> TableId:
        return TableId.of(self.resource["tableReference"])

    @property
    def type(self) -> str:
        return str(self.resource["type"])

    @property
    def location(self) -> str:
        return str(self.resource["location"])

    @property
    def fields(self) -> list[Json]:
        return (self.resource.get("schema") or {}).get("fields") or []

    @property
    def schema(self) -> Schema:
        if self._schema.fields is not self.fields:
            self._schema = Schema(self.fields)
        return self._schema

    @property
    def partitioning(self) -> PartitionScheme | None:
        return PartitionScheme.of(self.resource)

    @property
    def num_rows(self) -> int:
        return sum(partition.num_rows for partition in self.partitions.values())

    @property
    def size_bytes(self) -> int:
        return sum(partition.size_bytes for partition in self.partitions.values())

    def listed_partitions(self) -> dict[str | None, StoredPartition]:
        """The partitions as metadata shows them, with rows that fine-grained DML has deleted."""
        listed = self.garbage | self.partitions
        for key in self.garbage.keys() & self.partitions.keys():
            rows = _appended(listed[key], self.garbage[key].rows.reshaped(self.schema, drop=True))
            listed[key] = replace(listed[key], rows=rows)
        return listed

    def keep_garbage(self, remaining: Mapping[str | None, Rows]) -> None:
        """Note that DML is about to leave only these of the partitions' rows."""
        if not self.resource.get(FINE_GRAINED):
            return
        self.mutated_ms = self._clock.now_ms()
        for key, rows in remaining.items():
            stored, earlier = self.partitions[key], self.garbage.get(key)
            # Only their number and rough size ever show, so any rows serve.
            gone = [Rows(stored.rows.schema, stored.rows.arrow.slice(len(rows)))]
            gone += [earlier.rows.reshaped(self.schema, drop=True)] if earlier else []
            self.garbage[key] = replace(stored, rows=Rows.concat(self.schema, gone))

    def collect_garbage(self) -> None:
        if self.mutated_ms and self._clock.now_ms() >= self.mutated_ms + _GARBAGE_MS:
            self.garbage = {}

    def check_not_mutated(self, verb: str) -> None:
        if self.mutated_ms:
            raise invalid(f"Cannot {verb} {self.id}: it has been changed by fine-grained DML")

    def check_not_fine_grained(self, verb: str) -> None:
        if self.resource.get(FINE_GRAINED):
            raise invalid(f"Cannot {verb} {self.id}: it has fine-grained DML enabled")

    def touch_partition(self, partition: str | None) -> None:
        """Give a partition, and so its table, a new modified time."""
        if partition not in self.partitions:
            raise invalid(f"Table {self.id} has no rows in the partition {partition}")
        touched = replace(self.partitions[partition], modified_ms=self.touch())
        self.partitions = self.partitions | {partition: touched}

    def describe(self) -> Json:
        """The resource as tables.get returns it. Sizes leave out the streaming buffer."""
        listed = self.listed_partitions().values()
        size = str(sum(partition.size_bytes for partition in listed))
        described = {key: value for key, value in self.resource.items() if key != FINE_GRAINED} | {
            "numRows": str(sum(partition.num_rows for partition in listed)),
            "numBytes": size,
            "numLongTermBytes": "0",
            "numTotalLogicalBytes": size,
            "numActiveLogicalBytes": size,
        }
        if self.partitioning:
            described["numPartitions"] = str(len(self.partitions))
        if self.buffer:
            described["streamingBuffer"] = {
                "estimatedRows": str(sum(map(len, self.buffer))),
                "estimatedBytes": str(sum(rows.size_bytes for rows in self.buffer)),
                "oldestEntryTime": str(self.buffered_since_ms),
            }
        return described

    def read(self, partition: str | None = None, buffered: bool = False) -> Rows:
        if partition is None:
            parts = [stored.rows for stored in self.partitions.values()]
            return Rows.concat(self.schema, parts + self.buffer if buffered else parts)
        self._check_decorator(partition)
        stored = self.partitions.get(partition)
        return Rows.concat(self.schema, [stored.rows] if stored else [])

    def write(
        self,
        rows: Rows,
        partition: str | None = None,
        truncate: bool = False,
        fields: list[Json] | None = None,
    ) -> int:
        """Write as a load or query job does, and return the number of partitions written."""
        schema = self.schema if fields is None else Schema(normalise_fields(fields))
        if partition is not None:
            self._check_decorator(partition)
        parts = self.route(rows.reshaped(schema).constrained(), partition)
        if partition is not None:
            if strays := sorted(map(str, parts.keys() - {partition})):
                raise invalid(
                    f"Some rows belong to different partitions rather than destination partition "
                    f"{partition}, such as {strays[0]}"
                )
            parts.setdefault(partition, Rows.concat(schema, []))
        check_partitions_changed(len(parts))
        replaced = self.partitions.keys() if partition is None else {partition}
        self._commit(parts, replaced if truncate else (), schema)
        return len(parts)

    def write_partitions(
        self,
        parts: Mapping[str | None, Rows],
        truncate: Literal["none", "partitions", "table"] = "none",
        fields: list[Json] | None = None,
        keep_times: Collection[str | None] = (),
    ) -> None:
        """Write rows whose partitions are already known, as a copy job does."""
        schema = self.schema if fields is None else Schema(normalise_fields(fields))
        replaced = {"none": (), "partitions": parts.keys(), "table": self.partitions.keys()}
        self._commit(parts, replaced[truncate], schema, keep_times)

    def route(self, rows: Rows, ingestion_id: str | None = None) -> dict[str | None, Rows]:
        """The partition that each row belongs in."""
        partitioning = self.partitioning
        if not len(rows):
            return {}
        if partitioning is None:
            return {None: rows}
        if partitioning.column is None:
            return {ingestion_id or partitioning.id_at(self._clock.now_ms()): rows}
        if partitioning.column not in rows.schema.type.positions:
            raise invalid(f"The partitioning field {partitioning.column} is not in the schema")
        return dict(partitioning.split(rows).items())

    def delete_partition(self, partition: str) -> None:
        self._check_decorator(partition)
        self.check_not_fine_grained("delete a partition of")
        if partition in SPECIAL_PARTITIONS:
            raise invalid(f"Cannot delete the special partition {partition} by decorator")
        self._commit({}, {partition}, self.schema)

    def set_schema(self, fields: list[Json]) -> None:
        """Change the schema in place. Stored rows follow by name, and keep their times."""
        self._commit({}, (), Schema(normalise_fields(fields)))

    def stream(self, rows: Rows) -> None:
        self.remember(self._clock.tick())
        if not self.buffer:
            self.buffered_since_ms = self._clock.now_ms()
        if len(rows):
            self.buffer.append(rows.reshaped(self.schema).constrained())
            self.streamed[self._clock.now_ms() // 60_000 * 60_000] += len(rows)

    def flush_buffer(self) -> None:
        if self.buffer:
            self.write_partitions(self.route(Rows.concat(self.schema, self.buffer)))
            self.buffer = []

    def expire_partitions(self) -> None:
        """Drop the partitions that have expired. No modification time changes."""
        lifetime_ms = (self.resource.get("timePartitioning") or {}).get("expirationMs")
        if lifetime_ms and (partitioning := self.partitioning):
            oldest_kept = partitioning.id_at(max(0, self._clock.now_ms() - int(lifetime_ms)))
            # Special ids start with an underscore, which sorts after every digit.
            self.partitions = {k: p for k, p in self.partitions.items() if str(k) >= oldest_kept}

    def _check_decorator(self, partition: str) -> None:
        if self.partitioning is None:
            raise invalid(f"Cannot use a partition decorator on unpartitioned table {self.id}")
        self.partitioning.check_id(partition)

    def _commit(
        self,
        parts: Mapping[str | None, Rows],
        replaced: Collection[str | None],
        schema: Schema,
        keep_times: Collection[str | None] = (),
    ) -> None:
        kept = {key: stored for key, stored in self.partitions.items() if key not in replaced}
        buffer = self.buffer
        if schema is not self._schema:
            kept = {
                key: StoredPartition(stored.rows.reshaped(schema, drop=True), stored.modified_ms)
                for key, stored in kept.items()
            }
            buffer = [rows.reshaped(schema, drop=True) for rows in buffer]
        written = {
            key: _appended(kept.get(key), rows.reshaped(schema))
            for key, rows in parts.items()
            if len(rows)
        }
        if (count := len(kept.keys() | written.keys())) > MAX_PARTITIONS:
            message = f"Table {self.id} would have {count} partitions, over {MAX_PARTITIONS}"
            raise ApiError(403, "quotaExceeded", f"Quota exceeded: {message}")
        now_ms = self.touch()
        for key, rows in written.items():
            modified_ms = self.partitions[key].modified_ms if key in keep_times else now_ms
            kept[key] = StoredPartition(rows, modified_ms)
        if self.partitions and not kept:
            self.emptied_ms = now_ms
        self.partitions, self.buffer, self._schema = kept, buffer, schema
        if schema.fields is not self.fields and (schema.fields or self.fields):
            self.resource["schema"] = {"fields": schema.fields}
        self.expire_partitions()


def check_partitions_changed(count: int) -> None:
    if count > MAX_PARTITIONS_PER_JOB:
        raise ApiError(
            400,
            "resourcesExceeded",
            f"Too many partitions produced by one job, allowed {MAX_PARTITIONS_PER_JOB}, "
            f"got {count}",
        )


def _appended(stored: StoredPartition | None, rows: Rows) -> Rows:
    if stored is None:
        return rows
    arrow = pa.concat_tables([stored.rows.arrow, rows.arrow])
    if arrow.column(0).num_chunks > _MAX_CHUNKS:
        arrow = arrow.combine_chunks()
    return Rows(rows.schema, arrow)
