"""Search and vector indexes, and property graphs. They are recorded, and no query uses them."""

from bqsync.sandbox.engine import tables
from bqsync.sandbox.engine.messages import QueryReply
from bqsync.sandbox.engine.scope import NameScope
from bqsync.sandbox.engine.syntax import TokenCursor
from bqsync.sandbox.errors import access_denied, duplicate, invalid_query, not_found
from bqsync.sandbox.warehouse import StoredTable
from bqsync.sandbox.warehouse.schema import walk_fields

_FEWEST_VECTORS = 5000


def comes_next(cursor: TokenCursor) -> bool:
    words = [cursor.peek(i) for i in range(3)]
    return words[0] in ("CREATE", "DROP") and words[1:] in (
        ["SEARCH", "INDEX"],
        ["VECTOR", "INDEX"],
        ["PROPERTY", "GRAPH"],
    )


def run(cursor: TokenCursor, scope: NameScope) -> QueryReply:
    verb, kind, noun = (cursor.take().upper() for _ in range(3))
    is_lenient = cursor.accept("IF", "NOT", "EXISTS") or cursor.accept("IF", "EXISTS")
    path, session = cursor.path(), scope.plan.session
    reply = QueryReply(statement_type=f"{verb}_{kind}_{noun}", ddl_operation=verb)
    if noun == "GRAPH":
        project, dataset, name = scope.qualify(path)
        graphs = session.dataset(project, dataset).graphs
        if not session.query.dry_run:
            (graphs.add if verb == "CREATE" else graphs.discard)(name)
        return reply
    cursor.expect("ON")
    table, name = tables.find_table(cursor.path(), scope), path[-1]
    permission = f"bigquery.tables.{'create' if verb == 'CREATE' else 'delete'}Index"
    if not session.query.allows(permission, ".".join(table.id)):
        raise access_denied(f"Access Denied: Permission {permission} denied on {table.id}")
    old, indexes = table.indexes.get(kind), dict(table.indexes)
    if verb == "DROP" and old and old[0] == name:
        del indexes[kind]
    elif verb == "DROP" and not is_lenient:
        raise not_found(f"Index {name} on table {table.id}")
    elif verb == "CREATE" and old and not (is_lenient and old[0] == name):
        raise duplicate(f"Index {old[0]} on table {table.id}")
    elif verb == "CREATE" and not old:
        _check(table, kind)
        ddl = f"CREATE {kind} INDEX `{name}` ON `{'.'.join(table.id)}`{cursor.text()}"
        indexes[kind] = name, ddl, session.warehouse.tick()
    if not session.query.dry_run:
        table.indexes = indexes
    return reply


def _check(table: StoredTable, kind: str) -> None:
    if table.type != "TABLE":
        raise invalid_query(f"An index needs a table, and {table.id} is a {table.type}")
    is_tagged = any(field.get("policyTags") for field in walk_fields(table.fields))
    if kind == "SEARCH" and (is_tagged or table.row_policies):
        raise invalid_query("A table with policy tags or row policies takes no new search index")
    if kind == "VECTOR" and table.num_rows < _FEWEST_VECTORS:
        raise invalid_query(f"A vector index needs at least {_FEWEST_VECTORS} rows")
