"""The parts that DDL statements share: columns, types, users' SQL, and what has no SQL form."""

import re
from collections.abc import Collection, Iterable, Iterator

from bqsync.errors import SqlError
from bqsync.model.actions import Gap
from bqsync.model.schema import Fields, Json, policy_tag, walk
from bqsync.sql.ddl.options import COLUMN, option_values, properties
from bqsync.sql.rewrite.words import TokenizedSql, Word
from bqsync.sql.templates import identifier, string

_NAMES = {"INTEGER": "INT64", "FLOAT": "FLOAT64", "BOOLEAN": "BOOL"}
_PARAMETERS = ("maxLength", "precision", "scale", "timestampPrecision")
_COVERED = {
    *("name", "type", "mode", "fields", "collation", "defaultValueExpression"),
    *("rangeElementType", "policyTags", *_PARAMETERS, *properties(COLUMN)),
}

_BEFORE_STATEMENT = {";", ":", ")", "BEGIN", "THEN", "ELSE", "DO", "LOOP", "REPEAT"}
_NOT_A_BLOCK = {";", "TRANSACTION"}
_OTHER_ENDS = {"IF", "LOOP", "WHILE", "REPEAT", "FOR", "CASE"}


def property_gaps(resource: Json, covered: Collection[str], owner: str = "") -> list[Gap]:
    """Return a gap for each property that is set but not `covered` by the DDL."""
    left = sorted(key for key, value in resource.items() if value and key not in covered)
    return [Gap(f"set {key}{f' of {owner}' if owner else ''}") for key in left]


def column(field: Json, depth: int = 1) -> str:
    """Define a column of a normalised schema.

    >>> print(column({"name": "n", "type": "NUMERIC", "precision": "9", "mode": "REQUIRED"}))
    `n` NUMERIC(9) NOT NULL
    """
    kind = _column_type(field, depth)
    parts = [identifier(field["name"]), f"ARRAY<{kind}>" if field["mode"] == "REPEATED" else kind]
    if expression := default(field):
        parts.append(f"DEFAULT {end_line_comment(expression)}")
    if field["mode"] == "REQUIRED":
        parts.append("NOT NULL")
    return " ".join(parts) + column_options(field)


def column_options(field: Json) -> str:
    found = ", ".join(f"{key} = {value}" for key, value in option_values(field, COLUMN).items())
    return f" OPTIONS ({found})" if found else ""


def default(field: Json) -> str | None:
    expression = field.get("defaultValueExpression")
    return single_query(expression) if expression else None


def column_gaps(fields: Fields) -> Iterator[Gap]:
    for path, field in walk(fields):
        name = f"column {'.'.join(path)}"
        if tag := policy_tag(field):
            yield Gap(f"put policy tag {tag} on {name}")
        yield from property_gaps(field, _COVERED, name)


def data_type(kind: Json) -> str:
    """Return the SQL for a StandardSqlDataType.

    >>> data_type({"typeKind": "ARRAY", "arrayElementType": {"typeKind": "DATE"}})
    'ARRAY<DATE>'
    """
    match name := keyword(kind.get("typeKind", "")):
        case "ARRAY":
            return f"ARRAY<{data_type(kind['arrayElementType'])}>"
        case "RANGE":
            return f"RANGE<{data_type(kind['rangeElementType'])}>"
        case "STRUCT":
            return f"STRUCT<{_members(kind.get('structType', {}).get('fields', ()))}>"
        case _:
            return name


def table_type(kind: Json) -> str:
    return f"TABLE<{_members(kind.get('columns', ()))}>"


def keyword(text: str) -> str:
    """Check text that cannot be quoted, such as a type's name. Raise unless it is one word."""
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", text):
        raise SqlError(f"{text!r} is not a word of SQL")
    return text.upper()


def _column_type(field: Json, depth: int) -> str:
    name = keyword(field["type"])
    if name == "RECORD":
        margin = "\n" + "  " * depth
        members = ",".join(f"{margin}  {column(f, depth + 1)}" for f in field.get("fields", ()))
        return f"STRUCT<{members}{margin}>"
    if name == "RANGE":
        return f"RANGE<{keyword(field['rangeElementType']['type'])}>"
    name = _NAMES.get(name, name)
    if parameters := [str(int(field[key])) for key in _PARAMETERS if key in field]:
        name += f"({', '.join(parameters)})"
    return f"{name} COLLATE {string(field['collation'])}" if "collation" in field else name


def _members(fields: Iterable[Json]) -> str:
    return ", ".join(
        (f"{identifier(field['name'])} " if field.get("name") else "") + data_type(field["type"])
        for field in fields
    )


def terminated(statement: str) -> str:
    r"""End a statement with a semicolon that is outside any trailing comment.

    >>> terminated("SELECT 1"), terminated("SELECT 1 -- one")
    ('SELECT 1;', 'SELECT 1 -- one\n;')
    """
    return f"{end_line_comment(statement)};"


def end_line_comment(sql: str) -> str:
    """Add a line break if the SQL may end in a comment, so that more can follow it."""
    last_line = sql.rpartition("\n")[2]
    return f"{sql}\n" if "--" in last_line or "#" in last_line else sql


def single_query(sql: str) -> str:
    """Return a query or expression without a final semicolon. Raise if it holds anything more."""
    sql, words = _without_semicolon(sql)
    depth = 0
    for word in words:
        depth += {"(": 1, ")": -1}.get(word.key, 0)
        if depth < 0 or word.key == ";":
            raise SqlError("its SQL is more than one query or expression")
    if depth or not words:
        raise SqlError("its SQL is incomplete")
    return sql


def procedure_body(sql: str) -> tuple[str, bool]:
    """Return a body and whether it is one BEGIN ... END block. The API also takes bare statements.

    >>> procedure_body("BEGIN SELECT 1; END;"), procedure_body("SELECT 1")
    (('BEGIN SELECT 1; END', True), ('SELECT 1;', False))
    """
    sql, words = _without_semicolon(sql)
    keys = [word.key for word in words]
    depth, first_end = 0, None
    for n, key in enumerate(keys):
        before, after = keys[n - 1] if n else ";", keys[n + 1] if n + 1 < len(keys) else ";"
        if key == "BEGIN" and before in _BEFORE_STATEMENT and after not in _NOT_A_BLOCK:
            depth += 1
        elif key == "END" and before in (";", "BEGIN", "THEN") and after not in _OTHER_ENDS:
            depth -= 1
            if depth < 0:
                raise SqlError("its body has an END without a BEGIN")
            if depth == 0 and first_end is None:
                first_end = n
    if first_end == len(keys) - 1 and keys[0] == "BEGIN" and keys[1] not in _NOT_A_BLOCK:
        return sql, True
    return terminated(sql) if keys else sql, False


def code_literal(code: str) -> str:
    """Quote JavaScript or Python code, as a raw multi-line string if possible."""
    is_plain = code.replace("\n", "").replace("\t", "").isprintable()
    if is_plain and '"""' not in code and not code.endswith(('"', "\\")):
        return f'r"""{code}"""'
    return string(code)


def _without_semicolon(sql: str) -> tuple[str, list[Word]]:
    words = TokenizedSql(sql).words
    while words and words[-1].key == ";":
        last = words.pop()
        sql = sql[: last.start] + sql[last.end :]
    return sql.strip(), words
