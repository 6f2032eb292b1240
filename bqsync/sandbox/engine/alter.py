"""ALTER and DROP statements."""

import copy

from bqsync.sandbox.engine import column_changes, tables
from bqsync.sandbox.engine.create import ROUTINE_TYPES, TABLE_TYPES, dataset_name, read_kind
from bqsync.sandbox.engine.declarations import (
    apply_options,
    read_column,
    read_constraint,
    read_layout,
    read_options,
)
from bqsync.sandbox.engine.messages import QueryReply
from bqsync.sandbox.engine.scope import NameScope
from bqsync.sandbox.engine.syntax import TokenCursor
from bqsync.sandbox.errors import ApiError, UnsupportedError, duplicate, invalid_query, not_found
from bqsync.sandbox.warehouse import Json, StoredTable
from bqsync.sandbox.warehouse.rules import check_table_name


def run_alter_or_drop(verb: str, cursor: TokenCursor, scope: NameScope) -> QueryReply:
    if verb == "DROP" and cursor.accept("ALL", "ROW", "ACCESS", "POLICIES", "ON"):
        kind, statement_type = "ALL POLICIES", "DROP_ALL_ROW_ACCESS_POLICIES"
    else:
        kind = read_kind(cursor, verb)
        statement_type = f"{verb}_{kind.replace(' ', '_')}"
    if_exists = cursor.accept("IF", "EXISTS")
    path, session = cursor.path(), scope.plan.session
    is_temporary = kind == "TABLE" and len(path) == 1 and path[0] in session.temporary_tables
    if session.undo is not None and not is_temporary:
        raise invalid_query("DDL on permanent objects is not supported in a transaction")
    result = QueryReply(statement_type=statement_type, ddl_operation=verb)
    try:
        if is_temporary and verb == "DROP":
            del session.temporary_tables[path[0]]
        elif kind == "SCHEMA":
            _change_dataset(verb, path, cursor, scope)
            permission = f"bigquery.datasets.{'delete' if verb == 'DROP' else 'update'}"
            result.needs = [(permission, ".".join(dataset_name(path, scope)))]
        elif kind in TABLE_TYPES:
            table = tables.find_table(path, scope)
            result.target = table.id
            _change_table(verb, kind, table, cursor, scope)
        elif verb == "ALTER":
            raise UnsupportedError(f"ALTER {kind}")
        elif kind in ROUTINE_TYPES:
            result.target = scope.qualify(path, "Routine")
            session.dataset(*result.target[:2])
            session.warehouse.routine(result.target)
            if not session.query.dry_run:
                session.warehouse.drop_routine(result.target)
        else:
            _drop_policies(path, cursor, scope)
    except ApiError as error:
        if not if_exists or error.status != 404:
            raise
        result.ddl_operation = "SKIP"
    return result


def _change_dataset(verb: str, path: list[str], cursor: TokenCursor, scope: NameScope) -> None:
    session = scope.plan.session
    dataset = session.dataset(*dataset_name(path, scope))
    resource = copy.deepcopy(dataset.resource)
    cascade = cursor.accept("CASCADE")
    if verb == "ALTER":
        cursor.expect("SET")
        resource |= read_layout(cursor, scope)
        apply_options(resource, read_options(cursor, scope))
    cursor.accept("RESTRICT")
    cursor.expect_end()
    if session.query.dry_run:
        return
    if verb == "DROP":
        session.warehouse.drop_dataset(dataset.project, dataset.name, cascade)
    else:
        dataset.resource = resource | {"location": dataset.location}
        dataset.touch()


def _drop_policies(path: list[str], cursor: TokenCursor, scope: NameScope) -> None:
    one = path[-1] if cursor.accept("ON") else None
    table = tables.find_table(cursor.path() if one else path, scope)
    if one and one not in table.row_policies:
        raise not_found(f"Row access policy {one} on table {table.id}")
    if one and len(table.row_policies) == 1:
        raise invalid_query("The last row access policy needs DROP ALL ROW ACCESS POLICIES")
    if not scope.plan.session.query.dry_run:
        table.row_policies = {k: p for k, p in table.row_policies.items() if one and k != one}
        table.touch()


def _change_table(
    verb: str, kind: str, table: StoredTable, cursor: TokenCursor, scope: NameScope
) -> None:
    session = scope.plan.session
    if table.type != TABLE_TYPES[kind]:
        raise invalid_query(f"Cannot {verb} {kind} {table.id}, which has type {table.type}")
    if not session.query.dry_run:
        session.query.spend_update(table.id)
    if verb == "DROP":
        cursor.expect_end()
        if not session.query.dry_run:
            session.warehouse.drop_table(table.id)
    elif cursor.accept("RENAME", "TO"):
        _rename(table, cursor.path()[-1], scope)
    elif column_changes.comes_next(cursor):
        column_changes.change_columns(table, cursor, scope)
    else:
        resource = copy.deepcopy(table.resource)
        list(cursor.each(lambda action: _alter(resource, action, scope)))
        session.warehouse.check_table(resource)
        if not session.query.dry_run:
            fields = resource["schema"]["fields"]
            table.has_dropped_columns |= not all(_find(fields, f["name"]) for f in table.fields)
            table.set_schema(fields)
            table.resource = resource
            table.touch()


def _rename(table: StoredTable, name: str, scope: NameScope) -> None:
    session, new_id = scope.plan.session, table.id._replace(name=name)
    check_table_name(name)
    if session.warehouse.find_table(new_id):
        raise duplicate(f"Table {new_id}")
    if table.buffer or table.resource.get("tableConstraints"):
        raise invalid_query(
            f"Cannot rename {table.id}: it has key constraints or a streaming buffer"
        )
    table.check_not_mutated("rename")
    if not session.query.dry_run:
        session.query.spend_update(new_id)
        dataset = session.dataset(new_id.project, new_id.dataset)
        dataset.tables[name] = dataset.tables.pop(table.id.name)
        table.indexes = {}
        # The table is recreated with its old creation time, from which the default counts.
        if lifetime_ms := dataset.resource.get("defaultTableExpirationMs"):
            expires_ms = int(table.resource["creationTime"]) + int(lifetime_ms)
            table.resource["expirationTime"] = str(expires_ms)
        table.resource |= {"tableReference": new_id.reference(), "id": str(new_id)}
        table.touch()


def _alter(resource: Json, cursor: TokenCursor, scope: NameScope) -> None:
    fields = resource.setdefault("schema", {}).setdefault("fields", [])
    if cursor.accept("SET", "DEFAULT", "COLLATE"):
        resource["defaultCollation"] = cursor.take()
    elif cursor.accept("SET") and cursor.peek() == "OPTIONS":
        apply_options(resource, read_options(cursor, scope))
    elif cursor.accept("ADD", "COLUMN"):
        if_missing = cursor.accept("IF", "NOT", "EXISTS")
        field = read_column(cursor, scope)
        if field.get("mode") == "REQUIRED":
            raise invalid_query("Cannot add required fields to an existing schema.")
        if not (if_missing and _find(fields, field["name"])):
            fields.append(field)
    elif cursor.accept("ADD"):
        read_constraint(cursor, resource.setdefault("tableConstraints", {}), scope)
    elif cursor.accept("DROP", "PRIMARY KEY"):
        cursor.accept("IF", "EXISTS")
        constraints = resource.pop("tableConstraints", {})
        constraints.pop("primaryKey", None)
        resource |= {"tableConstraints": constraints} if constraints else {}
    elif cursor.accept("DROP", "CONSTRAINT"):
        _drop_foreign_key(resource, cursor)
    elif cursor.peek(1) == "COLUMN" and cursor.peek() in ("DROP", "ALTER"):
        _alter_column(fields, cursor, scope)
    else:
        raise UnsupportedError(f"ALTER TABLE ... {cursor.text()[:40]}")


def _drop_foreign_key(resource: Json, cursor: TokenCursor) -> None:
    if_exists, name = cursor.accept("IF", "EXISTS"), cursor.take()
    constraints = resource.pop("tableConstraints", {})
    keys = constraints.pop("foreignKeys", [])
    # BigQuery calls the keys that have no name fk$1, fk$2 and so on.
    named = [{"name": f"fk${number}"} | key for number, key in enumerate(keys, 1)]
    kept = [key for key in named if key["name"] != name]
    if len(kept) == len(keys) and not if_exists:
        raise invalid_query(f"Constraint {name} does not exist")
    constraints |= {"foreignKeys": kept} if kept else {}
    resource |= {"tableConstraints": constraints} if constraints else {}


def _alter_column(fields: list[Json], cursor: TokenCursor, scope: NameScope) -> None:
    is_drop = cursor.take().upper() == "DROP"
    cursor.take()
    if_exists, name = cursor.accept("IF", "EXISTS"), cursor.take()
    field = _find(fields, name)
    if field is None and not if_exists:
        raise invalid_query(f"Column not found: {name}")
    if field is None:
        cursor.until(",")
    elif is_drop:
        fields.remove(field)
        if not fields:
            raise invalid_query("Cannot drop the last column of a table")
    elif cursor.accept("DROP", "NOT", "NULL"):
        if field.get("mode") != "REQUIRED":
            raise invalid_query(f"Column {name} does not have a NOT NULL constraint")
        field["mode"] = "NULLABLE"
    elif cursor.accept("DROP", "DEFAULT"):
        field.pop("defaultValueExpression", None)
    elif cursor.accept("SET", "DEFAULT"):
        field["defaultValueExpression"] = cursor.until(",").text()
    elif cursor.accept("SET") and cursor.peek() == "OPTIONS":
        apply_options(field, read_options(cursor, scope))
    else:
        raise UnsupportedError(f"ALTER COLUMN ... {cursor.text()[:40]}")


def _find(fields: list[Json], name: str) -> Json | None:
    return next((field for field in fields if field["name"].lower() == name.lower()), None)
