"""List the partitions of tables, so that no table fails its neighbours.

One query of INFORMATION_SCHEMA.PARTITIONS serves many tables. If it fails, each half is tried, down
to one table. That view does not exist in a hidden dataset, and refuses a CDC table with changes
to apply. Such a table is described by tables.get and, if it is partitioned, by counting its rows.
A table with fine-grained DML is counted too, since the view shows its deleted rows for days.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from bqsync.errors import BqsyncError, Failure, ServiceError
from bqsync.gcp.failures import may_be_one_table
from bqsync.model.actions import Piece, Query
from bqsync.model.names import DatasetName, ObjectName
from bqsync.model.objects import Kind, Object, Partition, Partitions
from bqsync.model.partitioning import WHOLE
from bqsync.model.plan import MINIMUM_BILLED_BYTES
from bqsync.read.resources import stored_partitions
from bqsync.session.scheduler import StoppedError, Work
from bqsync.session.session import BaseSession
from bqsync.sql import metadata

# The column is in Preview, and its view needs the right to read routines.
_NO_TABLES_VIEW = re.compile(r"is_fine_grained|INFORMATION_SCHEMA\.TABLES|bigquery\.routines\.")
_COST = "a partitioned table is counted by a query, which is billed for its partitioning column"
_AT_SOURCE = "after any change, all of a table's partitions are compared or copied"
_AT_DESTINATION = "after any change there, even of a label, all of a table's partitions are hashed"


@dataclass(frozen=True)
class Listing:
    """A table's partitions, with the empty, expired and buffered ones, or why they are unknown.

    `warning` says why PARTITIONS was of no use for this table, and what follows from that.
    """

    partitions: Partitions = field(default_factory=dict)
    error: BqsyncError | None = None
    warning: str | None = None
    has_one_time: bool = False
    fine_grained: bool = False

    def added_to(self, table: Object, now: float) -> Object:
        """Return the table with its stored partitions, or with a problem."""
        if self.error:
            return replace(table, problem=str(self.error))
        if not self.partitions and int(table.resource.get("numRows", 0)):
            # Taking this for an empty table would empty its copy.
            reason = "INFORMATION_SCHEMA.PARTITIONS shows none of its rows; run again"
            return replace(table, problem=reason)
        partitions = stored_partitions(table.resource, self.partitions, now)
        return replace(
            table,
            partitions=partitions,
            has_one_time=self.has_one_time,
            fine_grained=self.fine_grained,
        )


def list_partitions(
    session: BaseSession, tables: Sequence[ObjectName], like: Query, destination: DatasetName
) -> Work[dict[ObjectName, Listing]]:
    """List tables of one dataset, which is `destination` or its source.

    Queries take the location and key of `like`.
    """
    lister = _Lister(session, like, destination)
    if not tables[0].parent.is_hidden:
        return (yield from lister.from_view(tables))
    listings = {}
    for table in tables:
        listings[table] = yield from lister.without_view(table)
    return listings


def count_partitions(
    session: BaseSession, table: ObjectName, like: Query, destination: DatasetName
) -> Work[Listing]:
    """List a table that PARTITIONS may not show, by counting its rows."""
    return _Lister(session, like, destination).without_view(table)


def hidden_dataset_warning(dataset: DatasetName, *, is_source: bool) -> str:
    effect = _AT_SOURCE if is_source else _AT_DESTINATION
    return f"{dataset} is hidden, so it has no INFORMATION_SCHEMA: {_COST}, and {effect}"


def _or_error(work: Work[Listing]) -> Work[Listing]:
    try:
        return (yield from work)
    except StoppedError:
        raise
    except BqsyncError as error:
        return Listing(error=error)


@dataclass(frozen=True)
class _Lister:
    session: BaseSession
    like: Query
    destination: DatasetName
    finds_fine_grained: bool = True

    def from_view(self, tables: Sequence[ObjectName]) -> Work[dict[ObjectName, Listing]]:
        dataset, names = tables[0].parent, [table.name for table in tables]
        sql = metadata.partitions_query(dataset, names, finds_fine_grained=self.finds_fine_grained)
        # Each view that a query reads may be billed the minimum.
        cost = MINIMUM_BILLED_BYTES * (2 if self.finds_fine_grained else 1)
        try:
            rows = yield from self.session.jobs.select(self.destination, self._query(sql), cost)
        except ServiceError as error:
            if self.finds_fine_grained and _NO_TABLES_VIEW.search(str(error)):
                return (yield from self._without_tables_view(tables, error))
            return (yield from self._after_failure(tables, error))
        listed = metadata.read_partitions(rows)
        listings = {table: Listing(listed.get(table.name, {})) for table in tables}
        for name in sorted({row["table_name"] for row in rows if row.get("fine_grained")}):
            table = dataset.child(name)
            listings[table] = yield from _or_error(self._recount(table, listed[name]))
        return listings

    def without_view(self, table: ObjectName) -> Work[Listing]:
        return _or_error(self._describe(table))

    def _without_tables_view(
        self, tables: Sequence[ObjectName], error: ServiceError
    ) -> Work[dict[ObjectName, Listing]]:
        listings = yield from replace(self, finds_fine_grained=False).from_view(tables)
        warning = (
            f"{tables[0].parent} was not checked for fine-grained DML, with which deleted "
            f"rows can go unnoticed for days: {error}"
        )
        first = listings[tables[0]]
        return listings | {tables[0]: replace(first, warning=first.warning or warning)}

    def _recount(self, name: ObjectName, listed: Partitions) -> Work[Listing]:
        """Take the deleted rows, and their share of the size, out of each partition."""
        table = Object(name, Kind.TABLE, self.session.connection.catalog.table(name) or {})
        counts = yield from self._count(table, sum(partition.rows for partition in listed.values()))
        live = {}
        for id_, found in listed.items():
            rows = min(counts.get(id_, 0), found.rows)
            size_bytes = found.size_bytes * rows // max(found.rows, 1)
            live[id_] = Partition(rows, size_bytes, found.modified_ms)
        return Listing(live, fine_grained=True)

    def _after_failure(
        self, tables: Sequence[ObjectName], error: ServiceError
    ) -> Work[dict[ObjectName, Listing]]:
        message = f"INFORMATION_SCHEMA.PARTITIONS: {error}"
        failed = Listing(error=ServiceError(message, error.failure, error.reason))
        if not may_be_one_table(error) or (len(tables) == 1 and error.failure is Failure.DENIED):
            return dict.fromkeys(tables, failed)
        if middle := len(tables) // 2:
            first = yield from self.from_view(tables[:middle])
            return first | (yield from self.from_view(tables[middle:]))
        (table,) = tables
        listing = yield from self.without_view(table)
        if listing.error:
            return {table: Listing(error=BqsyncError(f"{message}; {listing.error}"))}
        return {table: replace(listing, warning=self._warning(table, error))}

    def _describe(self, name: ObjectName) -> Work[Listing]:
        """Give each partition its share of the table's size, and the table's time."""
        yield from self.session.jobs.pause()
        resource = self.session.connection.catalog.table(name)
        if resource is None:
            return Listing(has_one_time=True)
        table = Object(name, Kind.TABLE, resource)
        stored, size_bytes = (int(resource.get(key, 0)) for key in ("numRows", "numBytes"))
        counts = {WHOLE: stored}
        if table.partitioning or table.is_iceberg:
            counts = yield from self._count(table, stored)
            if table.streaming and sum(counts.values()) != stored:
                # The query saw buffered rows too, which no job copies.
                counts = {id_: self._stored_rows(Piece(name, id_)) for id_ in counts}
        total = max(sum(counts.values()), 1)
        partitions = {
            id_: Partition(n, size_bytes * n // total, table.modified_ms)
            for id_, n in counts.items()
        }
        return Listing(partitions, has_one_time=True)

    def _count(self, table: Object, stored: int) -> Work[dict[str, int]]:
        query = self._query(metadata.partition_counts_query(table.name, table.partitioning))
        result = yield from self.session.jobs.read(f"count {table.name}", self.destination, query)
        if result.problem:
            raise BqsyncError(f"its partitions could not be counted: {result.problem}")
        counts = {row["partition_id"]: row["row_count"] for row in result.rows}
        if result.row_filtered and sum(counts.values()) < stored:
            raise BqsyncError("a row policy hides some partitions; grant the caller a TRUE policy")
        return counts

    def _stored_rows(self, piece: Piece) -> int:
        return int((self.session.connection.catalog.table(piece.decorated) or {}).get("numRows", 0))

    def _warning(self, table: ObjectName, error: ServiceError) -> str:
        effect = _AT_DESTINATION if table.parent == self.destination else _AT_SOURCE
        cause = f"INFORMATION_SCHEMA.PARTITIONS refuses {table} ({error})"
        if "upsert" in str(error):
            cause = (
                f"{table} is a CDC table, and its copy can lack the upserts and deletes that "
                "BigQuery has yet to apply. INFORMATION_SCHEMA.PARTITIONS refuses it"
            )
        return f"{cause}: {_COST}, and {effect}"

    def _query(self, sql: str) -> Query:
        return replace(self.like, sql=sql)
