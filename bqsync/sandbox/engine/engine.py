"""The engine's entry points. Each holds the warehouse's lock from start to end."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from bqsync.sandbox.engine import definitions, results, script, security, tables
from bqsync.sandbox.engine.database import VALUE_ERRORS, shared_database
from bqsync.sandbox.engine.messages import (
    ExportWriter,
    FileReader,
    JobHistory,
    QueryReply,
    QueryRequest,
)
from bqsync.sandbox.engine.plan import StatementPlan
from bqsync.sandbox.engine.scope import NameScope, select_list
from bqsync.sandbox.engine.session import QuerySession
from bqsync.sandbox.engine.time_zones import default_zone
from bqsync.sandbox.errors import UnsupportedError, invalid, invalid_query
from bqsync.sandbox.warehouse import Json, StoredRoutine, StoredTable, Warehouse

MAX_QUERY_LENGTH = 1024 * 1024
MAX_PARAMETERS = 10_000
# Rebuilding a record 15 levels deep takes the parser far more than Python's usual 1,000 frames.
_RECURSION_LIMIT = 5_000


class Engine:
    def __init__(
        self,
        warehouse: Warehouse,
        write_export: ExportWriter | None = None,
        job_history: JobHistory | None = None,
        read_files: FileReader | None = None,
    ) -> None:
        self._warehouse = warehouse
        self._write_export = write_export
        self._job_history = job_history
        self._read_files = read_files
        self._database = shared_database()

    def run(self, query: QueryRequest) -> QueryReply:
        """Run a query job's text. Raises ApiError; a statement that fails changes nothing."""
        if len(query.sql) > MAX_QUERY_LENGTH:
            raise invalid(
                "The query is too large. The maximum query length is 1024.00K characters."
            )
        if len(query.parameters or ()) > MAX_PARAMETERS:
            raise invalid(f"A query can have at most {MAX_PARAMETERS} parameters")
        if query.legacy:
            raise UnsupportedError("legacy SQL; set useLegacySql to false")
        with self._session(query) as session:
            result = _run(script.split(query.sql), session)
            result.sql, result.location = query.sql, session.location
            return result

    def define_table(self, resource: Json, replace: bool = False, caller: str = "") -> StoredTable:
        with self._session(QueryRequest("", "", caller=caller)) as session:
            return definitions.define_table(resource, session, replace)

    def analyse_view(self, resource: Json, caller: str = "") -> None:
        """Refuse a view whose query is wrong, or set its schema."""
        with self._session(QueryRequest("", "", caller=caller)) as session:
            definitions.analyse_view(resource, session)

    def define_routine(
        self, resource: Json, replace: bool = False, caller: str = ""
    ) -> StoredRoutine:
        with self._session(QueryRequest("", "", caller=caller)) as session:
            return definitions.define_routine(resource, session, replace)

    def check_row_policy(self, table: StoredTable, predicate: str) -> None:
        with self._session(QueryRequest("", "")) as session:
            definitions.check_row_policy(table, predicate, session)

    def has_full_access(self, table: StoredTable, caller: str) -> bool:
        return security.has_full_access(self._warehouse, table, caller)

    def read_as(self, table: StoredTable, caller: str, partition: str | None = None) -> QueryReply:
        """The stored rows as this caller sees them, with row policies and masks applied."""
        with self._session(
            QueryRequest("", table.id.project, table.location, caller=caller)
        ) as session:
            rows = table.read(partition)
            if self.has_full_access(table, caller):
                return QueryReply(rows=rows, row_security_applied=bool(table.row_policies))
            visible = StoredTable(
                {**table.resource, "requirePartitionFilter": False}, self._warehouse.clock
            )
            visible.row_policies = table.row_policies
            visible.partitions = {
                key: stored for key, stored in table.partitions.items() if partition in (None, key)
            }
            scope = NameScope.of_statement(StatementPlan(session))
            source = tables.open_scan(scope.plan.scan(visible), "stored", scope)
            items = select_list(scope.use(c) for c in source.columns if not c.is_hidden)
            result = scope.plan.check_and_price()
            result.rows = scope.plan.fetch(f"SELECT {items} FROM {source.sql}", table.schema)
            return result

    @contextmanager
    def _session(self, query: QueryRequest) -> Iterator[QuerySession]:
        with self._warehouse.lock:
            session = QuerySession(
                self._warehouse,
                self._database,
                query,
                self._write_export,
                self._job_history,
                self._read_files,
            )
            usual_limit = sys.getrecursionlimit()
            sys.setrecursionlimit(max(usual_limit, _RECURSION_LIMIT))
            zone = default_zone.set(self._warehouse.time_zones.get(query.project, ""))
            try:
                yield session
            except VALUE_ERRORS as error:
                raise invalid_query(str(error)) from error
            except RecursionError as error:
                raise invalid_query("The query is nested too deeply") from error
            finally:
                # A transaction that is still open has failed or was never committed.
                session.roll_back()
                default_zone.reset(zone)
                sys.setrecursionlimit(usual_limit)


def _run(statements: list[script.Statement], session: QuerySession) -> QueryReply:
    query = session.query
    if not statements:
        raise invalid_query("Syntax error: Unexpected end of script")
    is_script = script.is_script(statements)
    if is_script and (query.destination or query.kms_key):
        raise invalid("A destination table or encryption configuration cannot be set for scripts")
    if query.destination:
        if not script.is_query(statements[-1]):
            raise invalid("Cannot set destination table in jobs with DML or DDL statements")
        table_id = query.destination.table
        session.dataset(table_id.project, table_id.dataset)
    runner = script.ScriptRunner(session)
    runner.run_to_end(statements)
    if is_script:
        return _summary(runner.results)
    result = runner.results[-1]
    if query.destination and result.rows is not None:
        results.store(result.rows, query.destination, session)
        result.target = query.destination.table.split_decorator()[0]
    return result


def _summary(children: list[QueryReply]) -> QueryReply:
    """The result of a script: its last statement's rows, and the cost of all statements."""
    return QueryReply(
        statement_type="SCRIPT",
        rows=children[-1].rows if children else None,
        bytes_processed=sum(child.bytes_processed for child in children),
        bytes_billed=sum(child.bytes_billed for child in children),
        table_bytes_processed=sum(child.table_bytes_processed for child in children),
        children=children,
    )
