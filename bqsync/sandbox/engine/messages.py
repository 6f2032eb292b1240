"""What goes into the engine and what comes out of it."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from bqsync.sandbox.warehouse import Json, Rows, StoredTable, TableId


@dataclass(frozen=True)
class QueryDestination:
    """The table that receives a query's result."""

    table: TableId
    create_disposition: str = "CREATE_IF_NEEDED"
    write_disposition: str = "WRITE_EMPTY"
    # The job's query configuration, for its partitioning, clustering, key and schema options.
    settings: Json = field(default_factory=dict)


@dataclass(frozen=True)
class QueryRequest:
    """A query job's SQL and settings."""

    sql: str
    project: str
    # None takes the location of the first dataset that the query names.
    location: str | None = None
    default_dataset: Json | None = None
    parameters: list[Json] = field(default_factory=list)
    dry_run: bool = False
    legacy: bool = False
    caller: str = ""
    destination: QueryDestination | None = None
    maximum_bytes_billed: int | None = None
    # The key named for the result, which scripts and DDL may not have.
    kms_key: str | None = None
    # Whether the caller has a permission on a resource.
    allows: Callable[[str, str], bool] = lambda *_: True
    # Charges a statement to a table's rate limit, or raises.
    spend_update: Callable[[TableId], None] = lambda _: None
    # Lets this many seconds pass.
    wait: Callable[[float], None] = lambda _: None
    # The temporary tables of the job's session, if it is in one.
    session_tables: dict[str, StoredTable] | None = None


@dataclass(frozen=True)
class ExportRequest:
    """The rows of an EXPORT DATA statement, and the files that they go to."""

    uri: str
    format: str
    overwrite: bool
    use_avro_logical_types: bool
    compression: str | None
    rows: Rows
    location: str


@dataclass(frozen=True, kw_only=True)
class LoadRequest:
    """The Avro files of a LOAD DATA statement, and the columns to read from them."""

    uris: list[str]
    fields: list[Json]
    logical_types: bool
    decimal_types: list[str]


FileReader = Callable[[LoadRequest], Rows]
# Writes an export's files, and returns how many.
ExportWriter = Callable[[ExportRequest], int]
# The job resources of a project and location.
JobHistory = Callable[[str, str], Iterable[Json]]


class DmlCounts(NamedTuple):
    inserted: int = 0
    updated: int = 0
    deleted: int = 0


@dataclass
class QueryReply:
    sql: str = ""
    location: str = "US"
    statement_type: str = "SELECT"
    rows: Rows | None = None
    dml: DmlCounts | None = None
    bytes_processed: int = 0
    bytes_billed: int = 0
    # The part of the bytes processed that is table data rather than metadata.
    table_bytes_processed: int = 0
    partitions_processed: int = 0
    referenced_tables: list[TableId] = field(default_factory=list)
    referenced_views: list[TableId] = field(default_factory=list)
    referenced_routines: list[TableId] = field(default_factory=list)
    # The datasets whose metadata views are read, each as project.dataset.
    described_datasets: list[str] = field(default_factory=list)
    # What a GRANT or REVOKE needs: permissions, each with its resource.
    needs: list[tuple[str, str]] = field(default_factory=list)
    columns_read: dict[TableId, list[str]] = field(default_factory=dict)
    row_security_applied: bool = False
    masking_applied: bool = False
    target: TableId | None = None
    ddl_operation: str | None = None
    # Files and rows.
    exported: tuple[int, int] | None = None
    children: list[QueryReply] = field(default_factory=list)

    def statistics(self) -> Json:
        """A job's `statistics.query`."""
        result: Json = {"statementType": self.statement_type, "cacheHit": False}
        # Byte counts would reveal the size of what a row policy hides.
        if not self.row_security_applied:
            result["totalBytesProcessed"] = str(self.bytes_processed)
            result["totalBytesBilled"] = str(self.bytes_billed)
            result["totalPartitionsProcessed"] = str(self.partitions_processed)
        if self.referenced_tables:
            result["referencedTables"] = [table.reference() for table in self.referenced_tables]
        if self.referenced_routines:
            routines = self.referenced_routines
            result["referencedRoutines"] = [routine.reference("routineId") for routine in routines]
        if self.rows is not None:
            result["schema"] = {"fields": self.rows.fields}
        if self.dml is not None:
            result["numDmlAffectedRows"] = str(sum(self.dml))
            result["dmlStats"] = {
                f"{k}RowCount": str(n) for k, n in self.dml._asdict().items() if n
            }
        if self.ddl_operation:
            result["ddlOperationPerformed"] = self.ddl_operation
        if self.ddl_operation and self.target:
            if self.statement_type.endswith(("FUNCTION", "PROCEDURE")):
                result["ddlTargetRoutine"] = self.target.reference("routineId")
            else:
                result["ddlTargetTable"] = self.target.reference()
        if self.exported:
            files, rows = map(str, self.exported)
            result["exportDataStatistics"] = {"fileCount": files, "rowCount": rows}
        return result
