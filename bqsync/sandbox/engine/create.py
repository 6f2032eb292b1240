"""CREATE statements. Each builds the resource that the REST API would be sent."""

import copy
from dataclasses import dataclass

from bqsync.sandbox.engine import definitions, queries, results, security, tables
from bqsync.sandbox.engine.declarations import (
    apply_options,
    read_columns,
    read_layout,
    read_names,
    read_options,
    read_type,
)
from bqsync.sandbox.engine.messages import QueryReply
from bqsync.sandbox.engine.scope import NameScope
from bqsync.sandbox.engine.syntax import TokenCursor
from bqsync.sandbox.errors import UnsupportedError, access_denied, duplicate, invalid, invalid_query
from bqsync.sandbox.warehouse import (
    Json,
    PartitionScheme,
    Rows,
    StoredTable,
    TableId,
    normalise_fields,
)
from bqsync.sandbox.warehouse.rules import normalise_table, table_type
from bqsync.sandbox.warehouse.schema import Schema
from bqsync.sandbox.warehouse.table import FINE_GRAINED

ROUTINE_TYPES = {
    "TABLE FUNCTION": "TABLE_VALUED_FUNCTION",
    "AGGREGATE FUNCTION": "AGGREGATE_FUNCTION",
    "FUNCTION": "SCALAR_FUNCTION",
    "PROCEDURE": "PROCEDURE",
}
TABLE_TYPES = {
    "TABLE": "TABLE",
    "VIEW": "VIEW",
    "MATERIALIZED VIEW": "MATERIALIZED_VIEW",
    "EXTERNAL TABLE": "EXTERNAL",
    "SNAPSHOT TABLE": "SNAPSHOT",
}
_KINDS = (*ROUTINE_TYPES, *TABLE_TYPES, "SCHEMA", "ROW ACCESS POLICY")
_COPIED_BY_LIKE = (
    *("schema", "timePartitioning", "rangePartitioning", "clustering", "requirePartitionFilter"),
    *("description", "labels", "encryptionConfiguration"),
)
_COPIED_WITH_ROWS = ("expirationTime", "resourceTags", FINE_GRAINED)


def read_kind(cursor: TokenCursor, verb: str) -> str:
    for kind in _KINDS:
        if cursor.accept(*kind.split()):
            return kind
    raise UnsupportedError(f"{verb} {cursor.peek()} {cursor.peek(1)}")


def dataset_name(path: list[str], scope: NameScope) -> tuple[str, str]:
    return scope.qualify([*path, ""])[:2]


def run_create(cursor: TokenCursor, scope: NameScope) -> QueryReply:
    replace = cursor.accept("OR", "REPLACE")
    temporary = cursor.accept("TEMP") or cursor.accept("TEMPORARY")
    kind = read_kind(cursor, "CREATE")
    if_missing = cursor.accept("IF", "NOT", "EXISTS")
    if replace and if_missing:
        raise invalid_query("CREATE OR REPLACE cannot be combined with IF NOT EXISTS")
    if scope.plan.session.undo is not None and not temporary:
        raise invalid_query("DDL on permanent objects is not supported in a transaction")
    result = QueryReply(ddl_operation="CREATE")
    creation = _Creation(cursor, scope, cursor.path(), replace, temporary, if_missing, result)
    creation.result.statement_type = f"CREATE_{kind.replace(' ', '_')}"
    if kind in ROUTINE_TYPES:
        creation.routine(ROUTINE_TYPES[kind])
    elif kind == "SCHEMA":
        creation.dataset()
    elif kind in ("TABLE", "SNAPSHOT TABLE"):
        creation.table(is_snapshot=kind != "TABLE")
    elif kind == "EXTERNAL TABLE":
        creation.external_table()
    elif kind == "ROW ACCESS POLICY":
        creation.row_policy()
    else:
        creation.view(is_materialized=kind != "VIEW")
    return creation.result


@dataclass
class _Creation:
    """One CREATE statement, as it is read and run."""

    cursor: TokenCursor
    scope: NameScope
    path: list[str]
    replace: bool
    temporary: bool
    if_missing: bool
    result: QueryReply

    def __post_init__(self) -> None:
        self.session = self.scope.plan.session

    def dataset(self) -> None:
        project, name = dataset_name(self.path, self.scope)
        self.result.needs = [("bigquery.datasets.create", f"{project}.{name}")]
        resource: Json = read_layout(self.cursor, self.scope) | {
            "datasetReference": {"projectId": project, "datasetId": name},
            "location": self.session.location,
        }
        apply_options(resource, read_options(self.cursor, self.scope))
        self.cursor.expect_end()
        if not self.session.use_location(resource["location"]):
            raise invalid_query(
                f"A job in {self.session.location} cannot create a dataset elsewhere"
            )
        warehouse = self.session.warehouse
        if self._should_create((project, name) in warehouse.datasets, f"Dataset {project}:{name}"):
            warehouse.create_dataset(resource, self.session.query.caller)

    def table(self, is_snapshot: bool) -> None:
        table_id, old = self._table_name()
        if is_snapshot and (self.replace or self.cursor.peek() != "CLONE"):
            raise invalid_query("A snapshot is made by CLONE, and cannot replace a table")
        resource, copied = self._table_definition("snapshot" if is_snapshot else "clone")
        resource["tableReference"] = table_id.reference()
        sql = self._table_query(resource) if self.cursor.accept("AS") else None
        self.cursor.expect_end()
        if "schema" not in resource:
            raise invalid_query("No column definitions in CREATE TABLE")
        normalise_table(resource)
        if old and self.replace and old.partitioning != PartitionScheme.of(resource):
            raise invalid("Cannot replace a table with a different partitioning spec.")
        if not self._should_create(old is not None, f"Table {table_id}", old, "TABLE"):
            return
        schema = Schema(resource["schema"]["fields"])
        rows = self.scope.plan.fetch(sql, schema) if sql else Rows.concat(schema, [])
        if self.temporary:
            resource |= {"type": "TABLE", "location": self.session.location}
            table = StoredTable(resource, self.session.warehouse.clock)
            table.write(rows)
            self.session.temporary_tables[table_id.name] = table
        elif sql:
            results.create_with_rows(resource, rows, self.session, replace=True)
        else:
            is_clone = resource.keys() & {"cloneDefinition", "snapshotDefinition"}
            depth = 0
            if copied and is_clone:
                self.session.warehouse.check_clone(copied.id, table_id)
                depth = copied.depth_of_clone()
            table = self.session.warehouse.create_table(resource, replace=True)
            table.clone_depth = depth
            if copied:
                table.write_partitions({key: p.rows for key, p in copied.partitions.items()})
                table.row_policies = {
                    name: policy
                    | {"rowAccessPolicyReference": table_id.reference() | {"policyId": name}}
                    for name, policy in copy.deepcopy(copied.row_policies).items()
                }
                table.has_dropped_columns = copied.has_dropped_columns

    def external_table(self) -> None:
        table_id, old = self._table_name()
        resource = read_columns(self.cursor, self.scope) if self.cursor.peek() == "(" else {}
        source: Json = {}
        resource |= {"tableReference": table_id.reference(), "externalDataConfiguration": source}
        if self.cursor.accept("WITH", "CONNECTION"):
            source["connectionId"] = ".".join(self.cursor.path())
        apply_options(resource, read_options(self.cursor, self.scope))
        self.cursor.expect_end()
        if "sourceUris" not in source:
            raise invalid_query("An external table needs the option uris")
        if self._should_create(old is not None, f"Table {table_id}", old, "EXTERNAL"):
            self.session.warehouse.create_table(resource, replace=True)

    def view(self, is_materialized: bool) -> None:
        view_id, old = self._table_name()
        definition: Json = {} if is_materialized else {"useLegacySql": False}
        key = "materializedView" if is_materialized else "view"
        resource: Json = {"tableReference": view_id.reference(), key: definition}
        if self.cursor.peek() == "(":
            resource["schema"] = {"fields": list(self.cursor.bracketed().each(self._view_column))}
            definition["useExplicitColumnNames"] = True
        resource |= read_layout(self.cursor, self.scope)
        apply_options(resource, read_options(self.cursor, self.scope))
        self.cursor.expect("AS")
        definition["query"] = self.cursor.commented_text()
        if self.session.query.dry_run:
            definitions.analyse_view(resource, self.session)
        if self._should_create(old is not None, f"Table {view_id}", old, table_type(resource)):
            view = definitions.define_table(resource, self.session, replace=True)
            view.iam_policy = old.iam_policy if old else {}

    def routine(self, routine_type: str) -> None:
        resource: Json = {"routineType": routine_type, "language": "SQL"}
        if arguments := list(self.cursor.bracketed().each(self._argument)):
            resource["arguments"] = arguments
        self._routine_clauses(resource)
        if self.temporary:
            self.session.temporary_functions[self.path[-1].lower()] = resource
            return
        routine_id = self.result.target = self.scope.qualify(self.path, "Routine")
        resource["routineReference"] = routine_id.reference("routineId")
        exists = routine_id.name in self.session.dataset(*routine_id[:2]).routines
        if self._should_create(exists, f"Routine {routine_id}"):
            definitions.define_routine(resource, self.session, replace=True)

    def row_policy(self) -> None:
        self.cursor.expect("ON")
        name, table = self.path[-1], tables.find_table(self.cursor.path(), self.scope)
        grantees = read_names(self.cursor.bracketed()) if self.cursor.accept("GRANT", "TO") else []
        self.cursor.expect("FILTER", "USING")
        predicate = self.cursor.bracketed().commented_text()
        self.cursor.expect_end()
        definitions.check_row_policy(table, predicate, self.session)
        self.result.target = table.id
        if self._should_create(
            name in table.row_policies, f"Row access policy {name} on {table.id}"
        ):
            now_ms = table.touch()
            table.had_row_policies = True
            table.row_policies[name] = {
                "rowAccessPolicyReference": table.id.reference() | {"policyId": name},
                "filterPredicate": predicate,
                "grantees": grantees,
                "etag": str(now_ms),
            }

    def _should_create(
        self, exists: bool, what: str, old: StoredTable | None = None, type_: str = ""
    ) -> bool:
        if exists and self.if_missing:
            self.result.ddl_operation = "SKIP"
            return False
        if exists and not self.replace:
            raise duplicate(what)
        if old and old.type != type_:
            raise invalid(f"{old.id} is a {old.type}, and cannot be replaced by a {type_}")
        self.result.ddl_operation = "REPLACE" if exists else "CREATE"
        if self.temporary or self.session.query.dry_run:
            return self.temporary
        # Datasets, routines and row policies have no `type_`, and limits of their own.
        if type_ and self.result.target:
            self.session.query.spend_update(self.result.target)
        return True

    def _table_name(self) -> tuple[TableId, StoredTable | None]:
        if self.temporary:
            self.result.target = TableId(self.scope.project, "_script", self.path[-1])
            return self.result.target, self.session.temporary_tables.get(self.path[-1])
        table_id = self.result.target = self.scope.qualify(self.path)
        self.session.dataset(table_id.project, table_id.dataset)
        return table_id, self.session.warehouse.find_table(table_id)

    def _table_definition(self, clone_kind: str) -> tuple[Json, StoredTable | None]:
        """The resource, and the table whose rows are to be copied."""
        resource, copied = {}, None
        if (word := self.cursor.peek()) in ("LIKE", "COPY", "CLONE"):
            self.cursor.take()
            model = tables.find_table(self.cursor.path(), self.scope)
            resource = copy.deepcopy(
                {k: v for k, v in model.resource.items() if k in _COPIED_BY_LIKE}
            )
            copied = None if word == "LIKE" else model
            if copied and model.type not in ("TABLE", "SNAPSHOT"):
                raise invalid_query(f"Cannot {word.lower()} {model.id}: it is a {model.type}")
            warehouse, caller = self.session.warehouse, self.session.query.caller
            if copied and not security.has_full_access(warehouse, model, caller):
                raise access_denied(f"Table {model.id}: {word} needs every row and column")
            if copied:
                warehouse.check_egress(model.id)
                model.check_not_mutated(word.lower())
                resource |= copy.deepcopy(
                    {k: v for k, v in model.resource.items() if k in _COPIED_WITH_ROWS}
                )
                self.result.referenced_tables = [model.id]
            if word == "CLONE":
                now = self.session.now.isoformat(timespec="milliseconds").replace("+00:00", "Z")
                origin = {"baseTableReference": model.id.reference(), f"{clone_kind}Time": now}
                resource[f"{clone_kind}Definition"] = origin
                if "tableConstraints" in model.resource:
                    resource["tableConstraints"] = copy.deepcopy(model.resource["tableConstraints"])
            if clone_kind == "snapshot":
                resource.get("timePartitioning", {}).pop("expirationMs", None)
        elif word == "(":
            resource = read_columns(self.cursor, self.scope)
        resource |= read_layout(self.cursor, self.scope)
        apply_options(resource, read_options(self.cursor, self.scope))
        return resource, copied

    def _table_query(self, resource: Json) -> str:
        relation = results.compile_result(self.cursor.rest().tree(), self.scope)
        if "schema" not in resource:
            resource["schema"] = {"fields": results.fields_of(relation, must_be_named=True)}
        types = [t for _, t in Schema(normalise_fields(resource["schema"]["fields"])).type.members]
        if len(types) != len(relation.columns):
            raise invalid_query("The number of columns does not match that of the query")
        if (partitioning := PartitionScheme.of(resource)) and not partitioning.column:
            raise invalid_query("CREATE TABLE AS SELECT cannot partition by ingestion time")
        sql = queries.converted(relation, types, self.scope, "A column definition")
        target, self.result = self.result.target, self.scope.plan.check_and_price()
        self.result.statement_type, self.result.target = "CREATE_TABLE_AS_SELECT", target
        return sql

    def _view_column(self, cursor: TokenCursor) -> Json:
        field: Json = {"name": cursor.take(), "type": "STRING"}
        apply_options(field, read_options(cursor, self.scope))
        return field

    def _argument(self, cursor: TokenCursor) -> Json:
        argument: Json = {}
        if cursor.peek() in ("IN", "OUT", "INOUT"):
            argument["mode"] = cursor.take().upper()
        argument["name"] = cursor.take()
        if cursor.accept("ANY TYPE"):
            return argument | {"argumentKind": "ANY_TYPE"}
        argument["dataType"] = read_type(cursor, self.scope)
        return argument | ({"isAggregate": False} if cursor.accept("NOT", "AGGREGATE") else {})

    def _routine_clauses(self, resource: Json) -> None:
        cursor = self.cursor
        while cursor:
            if cursor.accept("RETURNS", "TABLE", "<"):
                resource["returnTableType"] = {"columns": self._table_type()}
            elif cursor.accept("RETURNS"):
                resource["returnType"] = read_type(cursor, self.scope)
            elif cursor.accept("DETERMINISTIC"):
                resource["determinismLevel"] = "DETERMINISTIC"
            elif cursor.accept("NOT", "DETERMINISTIC"):
                resource["determinismLevel"] = "NOT_DETERMINISTIC"
            elif cursor.accept("REMOTE", "WITH", "CONNECTION"):
                project, location, name = ["", "", *cursor.path()][-3:]
                place = f"projects/{project or self.scope.project}/locations/{location}"
                resource["remoteFunctionOptions"] = {"connection": f"{place}/connections/{name}"}
                del resource["language"]
            elif cursor.accept("LANGUAGE"):
                language = cursor.take().upper()
                resource["language"] = "JAVASCRIPT" if language == "JS" else language
            elif cursor.peek() == "OPTIONS":
                apply_options(resource, read_options(cursor, self.scope))
            elif cursor.peek() == "BEGIN":
                resource["definitionBody"] = cursor.rest().text()
            else:
                cursor.expect("AS")
                resource["definitionBody"] = self._function_body(resource)
        if "definitionBody" not in resource and "remoteFunctionOptions" not in resource:
            raise cursor.error("the routine's body")

    def _table_type(self) -> list[Json]:
        columns: list[Json] = []
        while not columns or self.cursor.accept(","):
            columns.append({"name": self.cursor.take(), "type": read_type(self.cursor, self.scope)})
        self.cursor.expect(">")
        return columns

    def _function_body(self, resource: Json) -> str:
        if resource.get("language") != "SQL":
            return self.cursor.take()
        if resource["routineType"] != "TABLE_VALUED_FUNCTION":
            return self.cursor.bracketed().commented_text()
        body = self.cursor.rest()
        probe = body.copy()
        inside = probe.bracketed() if probe.peek() == "(" else body
        return (body if probe else inside).commented_text()
