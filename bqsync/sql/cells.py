"""A table's rows as `diff` compares them: one text for each column, and the values in those texts.

A field of a record is a column of its own. An array is one column, whatever it holds.
"""

import json
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

from bqsync.model.partitioning import Partitioning
from bqsync.model.schema import Fields, Json, Path
from bqsync.model.source import Reading
from bqsync.sql.expressions import ROW, member
from bqsync.sql.fingerprints import hashable
from bqsync.sql.partitions import partition_filter, partition_id
from bqsync.sql.readings import Rows
from bqsync.sql.templates import string

_NUMBERS = ("INTEGER", "FLOAT", "NUMERIC", "BIGNUMERIC")
# With a depth, the text of a field whose record is NULL. No JSON text begins like this.
_NO_RECORD = "no record "
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


@dataclass(frozen=True, kw_only=True, slots=True)
class Column:
    """A compared column, with one side's `field`."""

    path: Path
    field: Json
    is_hidden: bool = False
    has_tolerance: bool = False

    @property
    def name(self) -> str:
        return ".".join(self.path)

    @property
    def is_number(self) -> bool:
        return self.field["type"] in _NUMBERS and self.field["mode"] != "REPEATED"

    @property
    def text(self) -> str:
        """An expression that identifies the value, is never NULL and has no line break."""
        record, cases = ROW, []
        for depth, name in enumerate(self.path[:-1]):
            record = member(record, name)
            cases.append(f"WHEN {record} IS NULL THEN '{_NO_RECORD}{depth}'")
        text = f"TO_JSON_STRING({hashable(record, self.field)})"
        # Whether a number is quoted depends on its type and its size.
        text = f"""TRIM({text}, '"')""" if self.is_number else text
        return f"CASE {' '.join(cases)} ELSE {text} END" if cases else text

    def value(self, text: str) -> object:
        """Return the value in such a text, as JSON can hold it. Decimals stay text."""
        if text == "null" or text.startswith(_NO_RECORD):
            return None
        return _decoded(text if self.is_number else json.loads(text), self.field)


@dataclass(frozen=True, kw_only=True)
class Side:
    """The rows of one table that are compared. `key` has positions in `columns`.

    `partitions` is None for all of them.
    """

    reading: Reading
    partitioning: Partitioning | None
    partitions: Collection[str] | None = None
    where: str | None = None
    columns: Sequence[Column] = ()
    key: Sequence[int] = ()

    @property
    def rows(self) -> Rows:
        return Rows.of(self.reading, self.partitioning)

    @property
    def condition(self) -> str:
        return partition_filter(self.partitioning, self.partitions)

    @property
    def partition_id(self) -> str:
        return partition_id(self.partitioning, self.rows.key)

    @property
    def cells(self) -> list[str]:
        return [column.text for column in self.columns]

    @property
    def row_text(self) -> str:
        return joined([f"c{number}" for number in range(len(self.columns))])

    @property
    def key_text(self) -> str:
        """With no key, the whole row stands for it, so that no two rows are paired."""
        return joined([f"c{number}" for number in self.key]) if self.key else self.row_text


def joined(texts: Sequence[str]) -> str:
    separator = string("\n")
    return texts[0] if len(texts) == 1 else f"ARRAY_TO_STRING([{', '.join(texts)}], {separator})"


def columns_of(fields: Fields, parent: Path = ()) -> Iterator[Column]:
    for field in fields:
        path = (*parent, field["name"])
        if "fields" in field and field["mode"] != "REPEATED":
            yield from columns_of(field["fields"], path)
        else:
            yield Column(path=path, field=field)


def _decoded(value: Any, field: Json) -> object:
    if value is None:
        return None
    if field["mode"] == "REPEATED":
        return [_decoded(element, field | {"mode": "NULLABLE"}) for element in value]
    if "fields" in field:
        order = sorted(inner["name"].lower() for inner in field["fields"])
        return {
            inner["name"]: _decoded(value[f"c{order.index(inner['name'].lower())}"], inner)
            for inner in field["fields"]
        }
    if field.get("rangeElementType", {}).get("type") == "TIMESTAMP":
        return {"start": _instant(value["S"]), "end": _instant(value["E"])}
    match field["type"]:
        case "TIMESTAMP":
            return _instant(value)
        case "INTEGER":
            return int(value)
        case "FLOAT":
            return value if value in ("NaN", "Infinity", "-Infinity") else float(value)
        case "NUMERIC" | "BIGNUMERIC":
            return str(value)
    return value


def _instant(micros: int | str | None) -> str | None:
    if micros is None:
        return None
    return (_EPOCH + timedelta(microseconds=int(micros))).isoformat().replace("+00:00", "Z")
