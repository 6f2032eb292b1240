"""SQL expressions that read or convert fields inside records and arrays."""

from collections.abc import Callable, Iterable
from functools import lru_cache, reduce

from bqsync.model.schema import Json, Path
from bqsync.sql.templates import identifier

# The alias of the table in every template. Columns are always named through it, and a table's
# alias wins over a column of the same name.
ROW = "_row"


# Splitting a very wide table quotes each column many times.
@lru_cache(maxsize=16_384)
def member(record: str, name: str) -> str:
    return f"{record}.{identifier(name)}"


def member_at(path: Path) -> str:
    """Return a column of the row, or a field of its records."""
    return reduce(member, path, ROW)


def struct(members: Iterable[tuple[str, str]]) -> str:
    """Build a record from pairs of an expression and its quoted name."""
    return f"STRUCT({', '.join(f'{value} AS {name}' for value, name in members)})"


def uncollated(value: str, field: Json) -> str:
    """Remove a string's collation, for operations that refuse collated strings."""
    return f"COLLATE({value}, '')" if field.get("collation") else value


def convert(value: str, field: Json, change: Callable[[str], str], level: int) -> str:
    """Apply `change` to a field's value, or to each of its elements, keeping order and NULL.

    `level` is the field's nesting depth, which gives each nested array its own aliases.

    >>> convert("x", {"type": "DATE", "mode": "REPEATED"}, "STRING({})".format, 0)
    'ARRAY(SELECT STRING(_e0) FROM UNNEST(x) AS _e0 WITH OFFSET AS _o0 ORDER BY _o0)'
    """
    if field.get("mode") == "REPEATED":
        element, offset = f"_e{level}", f"_o{level}"
        changed = change(element)
        if changed == element:
            return value
        elements = f"UNNEST({value}) AS {element} WITH OFFSET AS {offset}"
        return f"ARRAY(SELECT {changed} FROM {elements} ORDER BY {offset})"
    changed = change(value)
    # STRUCT() and TO_JSON_STRING() both return a non-NULL value for NULL.
    if changed != value and field["type"] in ("RECORD", "JSON"):
        return f"IF({value} IS NULL, NULL, {changed})"
    return changed
