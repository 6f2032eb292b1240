"""The `references` of a rule, such as `{ order_id = "orders.id" }`."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from bqsync.config.values import excerpt
from bqsync.model.schema import Path, folded

_FORM = 'write { order_id = "orders.id" }, or { "a, b" = "sales.orders.x, y" } for a composite key'


@dataclass(frozen=True, slots=True)
class Reference:
    """Columns that refer to the `keys` of a table, whose name may lack its dataset and project.

    With no `table`, it says that the filter of the columns' parent is not to be followed.
    """

    columns: tuple[Path, ...]
    table: tuple[str, ...] = ()
    keys: tuple[Path, ...] = ()


def parse_references(given: object, record: str = "") -> Iterator[Reference]:
    """Check the references of a rule. Raises ValueError."""
    if not isinstance(given, Mapping):
        raise ValueError(f"references is {excerpt(given)}; {_FORM}")
    for names, target in given.items():
        columns = tuple(map(folded, _paths(f"{record}{names}")))
        if target and isinstance(target, Mapping):
            # TOML reads an unquoted `buyer.id` as a table inside a table.
            yield from parse_references(target, f"{record}{names}.")
        elif target is False:
            yield Reference(columns)
        else:
            yield _reference(columns, target)


def _reference(columns: tuple[Path, ...], target: object) -> Reference:
    parts = target if isinstance(target, list | tuple) else [target]
    is_text = all(isinstance(part, str) for part in parts)
    text = ",".join(map(str, parts)) if is_text else ""
    paths = _paths(text.replace(".(", ".").replace("(", ".").removesuffix(")"))
    table = paths[0][:-1]
    is_one_table = all(path[:-1] in (table, ()) for path in paths)
    if not (table and is_one_table and len(paths) == len(columns)) or not all(map(all, columns)):
        raise ValueError(f"the reference to {excerpt(target)} cannot be read; {_FORM}")
    # The id of a project in a domain has dots of its own.
    table = (".".join(table[:-2]), *table[-2:]) if len(table) > 2 else table
    return Reference(columns, table, tuple(folded(path[-1:]) for path in paths))


def _paths(text: str) -> list[Path]:
    return [tuple(name.strip(" `") for name in each.split(".")) for each in text.split(",")]
