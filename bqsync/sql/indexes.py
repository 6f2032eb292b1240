"""The statements that find, create and drop search and vector indexes."""

import re

from bqsync.errors import SqlError
from bqsync.model.names import DatasetName, ObjectName
from bqsync.sql.rewrite import split_statements
from bqsync.sql.templates import identifier, render

# The columns follow the table's name, in which only backticks can hold a bracket.
_CREATE = re.compile(
    r"\s*CREATE\s+(?:OR\s+REPLACE\s+)?(?:SEARCH|VECTOR)\s+INDEX\s(?:`[^`]*`|[^`(])+(\(.*?)[\s;]*",
    re.IGNORECASE | re.DOTALL,
)


def extras_query(dataset: DatasetName, *, with_graphs: bool) -> str:
    return render("list_extras", dataset=dataset, with_graphs=with_graphs)


def index_body(ddl: str) -> str:
    """Return an index's columns and options, or nothing if this is not one such statement.

    >>> index_body("CREATE SEARCH INDEX i ON `p.d.a (b)`(ALL COLUMNS) OPTIONS (analyzer = 'x');")
    "(ALL COLUMNS) OPTIONS (analyzer = 'x')"
    """
    try:
        found = _CREATE.fullmatch(ddl) if len(split_statements(ddl)) == 1 else None
    except SqlError:
        return ""
    return found[1] if found else ""


def create_index(kind: str, name: str, table: ObjectName, body: str) -> str:
    return f"CREATE {kind} INDEX IF NOT EXISTS {identifier(name)} ON {identifier(table)}{body}"


def drop_index(kind: str, name: str, table: ObjectName) -> str:
    return f"DROP {kind} INDEX IF EXISTS {identifier(name)} ON {identifier(table)}"
