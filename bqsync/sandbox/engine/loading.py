"""LOAD DATA INTO, of Avro files into a table that exists."""

from bqsync.sandbox.engine import security, tables
from bqsync.sandbox.engine.declarations import read_columns, read_option_list, read_options
from bqsync.sandbox.engine.messages import LoadRequest, QueryReply
from bqsync.sandbox.engine.scope import NameScope
from bqsync.sandbox.engine.syntax import TokenCursor
from bqsync.sandbox.errors import UnsupportedError, access_denied, invalid, invalid_query
from bqsync.sandbox.warehouse import Json, StoredTable, normalise_fields

_FILE_OPTIONS = frozenset(("format", "uris", "enable_logical_types", "decimal_target_types"))


def run_load(cursor: TokenCursor, scope: NameScope) -> QueryReply:
    session = scope.plan.session
    if not cursor.accept("INTO") or cursor.peek() in ("TEMP", "TEMPORARY"):
        raise UnsupportedError("LOAD DATA, other than INTO a table that exists")
    if session.undo is not None:
        raise invalid_query("LOAD DATA is not supported in a transaction")
    table = tables.find_table(cursor.path(), scope)
    if cursor.peek() != "(" or session.read_files is None:
        raise UnsupportedError("LOAD DATA without a list of columns")
    fields = normalise_fields(read_columns(cursor, scope)["schema"]["fields"])
    _check_table(table, fields, read_options(cursor, scope))
    cursor.expect("FROM", "FILES")
    options = read_option_list(cursor, scope)
    cursor.expect_end()
    if unknown := options.keys() - _FILE_OPTIONS:
        raise UnsupportedError(f"the load option {min(unknown)}")
    if str(options.get("format")).upper() != "AVRO":
        raise UnsupportedError(f"LOAD DATA in the format {options.get('format')}")
    if not isinstance(options.get("uris"), list) or not options["uris"]:
        raise invalid_query("LOAD DATA needs the option uris")
    if not security.sees_every_row(table, session.query.caller):
        raise access_denied(f"Table {table.id}: User does not have full row access to write it.")
    if not session.query.dry_run:
        session.query.spend_update(table.id)
        request = LoadRequest(
            uris=options["uris"],
            fields=table.fields,
            logical_types=bool(options.get("enable_logical_types")),
            decimal_types=options.get("decimal_target_types") or ["NUMERIC"],
        )
        table.write(session.read_files(request))
    needs = [("bigquery.tables.updateData", ".".join(table.id))]
    return QueryReply(statement_type="LOAD_DATA", target=table.id, needs=needs)


def _check_table(table: StoredTable, fields: list[Json], options: Json) -> None:
    if table.type != "TABLE":
        raise invalid(f"{table.id} is not allowed for this operation: it is a {table.type}")
    if _shape(fields) != _shape(table.fields):
        raise invalid(f"Provided Schema does not match Table {table.id}")
    if unknown := options.keys() - {"kms_key_name"}:
        raise UnsupportedError(f"the option {min(unknown)} in LOAD DATA")
    key = table.resource.get("encryptionConfiguration", {}).get("kmsKeyName")
    if options.get("kms_key_name", key) != key:
        raise invalid(f"The options do not match those of the table {table.id}")


def _shape(fields: list[Json]) -> list[object]:
    return [
        (f["name"].lower(), f["type"], f.get("mode", "NULLABLE"), _shape(f.get("fields", [])))
        for f in fields
    ]
