"""Prepare the SQL that a user wrote in a rule, so that it runs inside bqsync's queries."""

from collections.abc import Iterable, Iterator, Mapping

from sqlglot import exp

from bqsync.config.expressions import hash_calls, parsed
from bqsync.model.names import ObjectName
from bqsync.model.schema import Path
from bqsync.model.sql_parser import DIALECT
from bqsync.sql.expressions import ROW
from bqsync.sql.masks import salted

# A span of the text, and what replaces it.
_Edit = tuple[int, int, str]
# The function that gives each clock's type from a timestamp.
_CLOCKS = {
    "CURRENT_DATE": "DATE",
    "CURRENT_DATETIME": "DATETIME",
    "CURRENT_TIME": "TIME",
    "CURRENT_TIMESTAMP": "",
}


def with_own_table(expression: str, table: str) -> str:
    """Let the rule's table be called by its name, unless a subquery has a table of that name."""
    edits = []
    for column in parsed(expression).find_all(exp.Column):
        first = column.parts[0]
        is_own = len(column.parts) > 1 and first.name.lower() == table.lower()
        if is_own and "start" in first.meta and table.lower() not in _aliases_around(column):
            edits.append((first.meta["start"], first.meta["end"] + 1, ROW))
    return _edited(expression, edits)


def with_instants(expression: str, project: str, instants: Mapping[ObjectName, int]) -> str:
    """Read these tables at their instant. One query cannot read a table at two times."""
    edits = []
    for table in parsed(expression).find_all(exp.Table) if instants else ():
        name = ObjectName(table.catalog or project, table.db, table.name)
        if name in instants and not table.args.get("version"):
            end = max(part.meta.get("end", 0) for part in table.find_all(exp.Identifier)) + 1
            edits.append((end, end, f" FOR SYSTEM_TIME AS OF TIMESTAMP_MILLIS({instants[name]})"))
    return _edited(expression, edits)


def with_clock(expression: str, instant_ms: int) -> str:
    """Replace the current date and time by those of an instant.

    >>> with_clock("day < CURRENT_DATE('UTC') AND t.current_time IS NULL", 5)
    "day < DATE(TIMESTAMP_MILLIS(5), 'UTC') AND t.current_time IS NULL"
    """
    tokens, edits = DIALECT.tokenize(expression), []
    kinds = [token.token_type.name for token in tokens]
    for at, token in enumerate(tokens):
        if kinds[at] not in _CLOCKS or (at and kinds[at - 1] in ("DOT", "ALIAS")):
            continue
        start = f"{_CLOCKS[kinds[at]]}(TIMESTAMP_MILLIS({instant_ms})"
        if kinds[at + 1 : at + 3] == ["L_PAREN", "R_PAREN"]:
            edits.append((token.start, tokens[at + 2].end + 1, f"{start})"))
        elif kinds[at + 1 : at + 2] == ["L_PAREN"]:
            edits.append((token.start, tokens[at + 1].end + 1, f"{start}, "))
        else:
            edits.append((token.start, token.end + 1, f"{start})"))
    return _edited(expression, edits)


def with_hashes(expression: str) -> str:
    """Replace each `hash(x)` by the 64 hex digits that the mask gives for `x` as a string."""
    starts = {call.meta["start"] for call in hash_calls(parsed(expression))}
    opening, closing = f"TO_HEX({salted('CAST(? AS STRING)')})".split("?")
    edits: list[_Edit] = []
    is_hash, previous = list[bool](), -1
    for token in DIALECT.tokenize(expression) if starts else ():
        if token.token_type.name == "L_PAREN":
            is_hash.append(previous in starts)
            edits += [(previous, token.start, opening)] if is_hash[-1] else []
        elif token.token_type.name == "R_PAREN" and is_hash.pop():
            edits.append((token.end + 1, token.end + 1, closing))
        previous = token.start
    return _edited(expression, edits)


def columns_read(expression: str) -> set[Path]:
    """Return the paths that an expression names, in lower case."""
    columns = parsed(expression).find_all(exp.Column)
    return {tuple(part.name.lower() for part in column.parts) for column in columns}


def _aliases_around(node: exp.Expr) -> Iterator[str]:
    while select := node.find_ancestor(exp.Select):
        node = select
        for named in select.find_all(exp.Table, exp.TableAlias):
            is_aliased = isinstance(named, exp.Table) and named.alias
            if not is_aliased and named.find_ancestor(exp.Select) is select:
                yield from (name.lower() for name in (named.name, *_columns_of(named)))


def _columns_of(alias: exp.Expr) -> list[str]:
    return [column.name for column in alias.args.get("columns") or ()]


def _edited(text: str, edits: Iterable[_Edit]) -> str:
    for start, end, new in sorted(edits, reverse=True):
        text = text[:start] + new + text[end:]
    return text
