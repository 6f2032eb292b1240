"""Everything that one statement reads: gathered while it compiles, then priced and run."""

from __future__ import annotations

import itertools
import random
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import pyarrow as pa

from bqsync.sandbox.engine import security
from bqsync.sandbox.engine.messages import QueryReply
from bqsync.sandbox.engine.scans import MetadataScan, Prunable, TableScan
from bqsync.sandbox.engine.session import QuerySession
from bqsync.sandbox.engine.value import SqlValue
from bqsync.sandbox.errors import ApiError, access_denied, invalid_query
from bqsync.sandbox.warehouse import Rows, StoredTable, TableId, columns
from bqsync.sandbox.warehouse.schema import Schema

MEBIBYTE = 2**20
MINIMUM_BILLED = 10 * MEBIBYTE

# A column of a scan, by its index in the table.
Read = tuple[TableScan, int]


class StatementPlan:
    def __init__(self, session: QuerySession) -> None:
        self.session = session
        self.sources: list[Prunable] = []
        # Keyed by the table name that DuckDB sees.
        self.metadata: dict[str, MetadataScan] = {}
        self.views: list[TableId] = []
        self.routines: list[TableId] = []
        self.reads: set[Read] = set()
        # Permissions beyond that to read the tables, each with its resource.
        self.needs: list[tuple[str, str]] = []
        # BigQuery adds floats in no fixed order, so large results vary in their last digits.
        self.noise = 1 + random.randint(-4, 4) * 2**-52
        self._instants: dict[TableId, int | None] = {}
        self._numbers = itertools.count()
        self._masked_tags = security.tags_binding(session.warehouse.masked_tags, self.caller)

    @property
    def caller(self) -> str:
        return self.session.query.caller

    def new_name(self, prefix: str = "r") -> str:
        return f"{prefix}{next(self._numbers)}"

    def scan(self, table: StoredTable, instant_ms: int | None = None) -> TableScan:
        if self._instants.setdefault(table.id, instant_ms) != instant_ms:
            raise invalid_query(f"{table.id} is referenced at more than one point in time")
        scan = TableScan(self.new_name("scan"), table)
        self.sources.append(scan)
        return scan

    @property
    def scans(self) -> list[TableScan]:
        return [source for source in self.sources if isinstance(source, TableScan)]

    @contextmanager
    def separate_reads(self) -> Iterator[set[Read]]:
        """Collect reads that are charged only if something uses their result."""
        outer, self.reads = self.reads, set()
        try:
            yield self.reads
        finally:
            self.reads = outer

    def check_and_price(self) -> QueryReply:
        """Make the checks that BigQuery makes before a query runs, and return its cost."""
        for scan in self.scans:
            _check_partition_filter(scan)
        result = QueryReply(
            referenced_tables=list(dict.fromkeys(scan.table.id for scan in self.scans)),
            referenced_views=list(dict.fromkeys(self.views)),
            referenced_routines=list(dict.fromkeys(self.routines)),
            described_datasets=[name for s in self.metadata.values() for name in s.datasets],
            needs=list(self.needs),
            row_security_applied=any(scan.table.row_policies for scan in self.scans),
        )
        by_table: dict[StoredTable, dict[int, list[TableScan]]] = defaultdict(
            lambda: defaultdict(list)
        )
        for scan, index in self.reads:
            if index >= 0:
                by_table[scan.table][index].append(scan)
        kept = {scan: scan.partition_ids() for scan in self.scans}
        for table, scans_by_column in by_table.items():
            self._check_columns(table, sorted(scans_by_column), result)
            for index, scans in scans_by_column.items():
                keys = {key for scan in scans for key in kept.get(scan, ())}
                sizes = (table.partitions[key].rows.column_bytes(index) for key in keys)
                result.table_bytes_processed += sum(sizes)
        result.partitions_processed = sum(len(kept[s]) for s in self.scans if s.partitioning)
        result.bytes_processed = result.table_bytes_processed + MINIMUM_BILLED * len(self.metadata)
        self._bill(result)
        return result

    def run(self, sql: str) -> pa.Table:
        return self.session.database.run(sql, self._inputs)

    def fetch(self, sql: str, schema: Schema) -> Rows:
        if self.session.query.dry_run:
            return Rows.concat(schema, [])
        return as_rows(self.run(sql).columns, schema)

    def evaluate(self, value: SqlValue) -> Any:
        if value.is_constant:
            return value.constant
        column = self.run(f"SELECT {value.sql}").column(0)
        # The statement may go on to read more.
        del self._inputs
        return columns.decode(value.type, column, named=False)[0]

    @cached_property
    def _inputs(self) -> dict[str, pa.Table]:
        metadata = {name: scan.arrow() for name, scan in self.metadata.items()}
        return metadata | {scan.name: self._visible(scan) for scan in self.scans}

    def _visible(self, scan: TableScan) -> pa.Table:
        arrow = scan.arrow()
        for index in scan.needed if self._masked_tags else ():
            if index >= 0 and security.has_tag(
                field := scan.table.fields[index], self._masked_tags
            ):
                name = scan.column_name(index)
                masked = security.masked(arrow[name], field, self._masked_tags)
                arrow = arrow.set_column(arrow.column_names.index(name), name, masked)
        return arrow

    def _check_columns(self, table: StoredTable, indices: list[int], result: QueryReply) -> None:
        denied = security.tags_binding(self.session.warehouse.denied_tags, self.caller)
        fields = [table.fields[index] for index in indices]
        result.columns_read[table.id] = [field["name"] for field in fields]
        for field in fields:
            if security.has_tag(field, denied):
                raise access_denied(
                    "BigQuery BigQuery: User has neither fine-grained reader nor masked get "
                    f"permission to get data protected by a policy tag on column "
                    f"{table.id}.{field['name']}."
                )
            result.masking_applied |= security.has_tag(field, self._masked_tags)

    def _bill(self, result: QueryReply) -> None:
        if not result.bytes_processed or self.session.query.dry_run:
            return
        floor = MINIMUM_BILLED * (len(result.referenced_tables) + len(self.metadata))
        result.bytes_billed = max(floor, -(-result.bytes_processed // MEBIBYTE) * MEBIBYTE)
        total = self.session.bytes_billed + result.bytes_billed
        limit = self.session.query.maximum_bytes_billed
        if limit and total > limit:
            message = f"Query exceeded limit for bytes billed: {limit}. {total} or higher required."
            raise ApiError(400, "bytesBilledLimitExceeded", message)
        self.session.bytes_billed = total


def as_rows(arrays: Sequence[pa.ChunkedArray], schema: Schema) -> Rows:
    pairs = zip(arrays, schema.arrow.types, strict=True)
    return Rows.from_columns(schema, [a if a.type == t else a.cast(t) for a, t in pairs])


def _check_partition_filter(scan: TableScan) -> None:
    required = scan.table.resource.get("requirePartitionFilter")
    if required and scan.partitioning and not scan.is_filtered:
        column = scan.partitioning.column or "_PARTITIONDATE', '_PARTITIONTIME"
        raise invalid_query(
            f"Cannot query over table '{'.'.join(scan.table.id)}' without a filter over column(s) "
            f"'{column}' that can be used for partition elimination"
        )
