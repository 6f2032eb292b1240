"""An immutable set of rows with its schema: what partitions hold and queries return."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import pyarrow as pa

from bqsync.sandbox.errors import invalid
from bqsync.sandbox.warehouse import columns, values
from bqsync.sandbox.warehouse.schema import Json, Schema
from bqsync.sandbox.warehouse.types import Type

_CANONICAL_TEXT = ("JSON", "GEOGRAPHY", "INTERVAL")


class Rows:
    def __init__(self, schema: Schema, arrow: pa.Table) -> None:
        self.schema = schema
        self.arrow = arrow
        self._column_bytes: dict[int, int] = {}

    @classmethod
    def from_columns(cls, schema: Schema, arrays: Sequence[pa.Array]) -> Rows:
        return cls(schema, pa.Table.from_arrays(list(arrays), schema=schema.arrow))

    @classmethod
    def from_dicts(cls, fields: list[Json], records: Iterable[Json]) -> Rows:
        """Take canonical values by field name; a missing one is NULL. Raises `invalid`."""
        schema, records = Schema(fields), list(records)
        arrays = []
        for name, type_ in schema.type.members:
            items = [record.get(name) for record in records]
            try:
                if type_.contains("RANGE", *_CANONICAL_TEXT):
                    items = [_normalise(type_, item) for item in items]
                arrays.append(columns.encode(type_, items))
            except (ValueError, TypeError, ArithmeticError, AttributeError) as error:
                raise invalid(f"Invalid value for field {name}: {error}") from error
        return cls.from_columns(schema, arrays).constrained()

    @classmethod
    def concat(cls, fields: list[Json] | Schema, parts: Iterable[Rows]) -> Rows:
        schema = fields if isinstance(fields, Schema) else Schema(fields)
        tables = [part.reshaped(schema).arrow for part in parts]
        return cls(schema, pa.concat_tables(tables) if tables else schema.arrow.empty_table())

    @property
    def fields(self) -> list[Json]:
        return self.schema.fields

    def __len__(self) -> int:
        return int(self.arrow.num_rows)

    def to_dicts(self) -> list[Json]:
        members = zip(self.schema.type.members, self.arrow.columns, strict=True)
        decoded = [columns.decode(type_, column) for (_, type_), column in members]
        names = [field["name"] for field in self.fields]
        return [dict(zip(names, record, strict=True)) for record in zip(*decoded, strict=True)]

    def slice(self, offset: int, length: int | None = None) -> Rows:
        return Rows(self.schema, self.arrow.slice(min(offset, len(self)), length))

    def take(self, indices: Sequence[int]) -> Rows:
        return Rows(self.schema, self.arrow.take(pa.array(indices, pa.int64())))

    def column_bytes(self, index: int) -> int:
        if index not in self._column_bytes:
            type_ = self.schema.type.members[index][1]
            self._column_bytes[index] = columns.logical_bytes(type_, self.arrow.column(index))
        return self._column_bytes[index]

    @property
    def size_bytes(self) -> int:
        return sum(map(self.column_bytes, range(len(self.fields))))

    def reshaped(self, schema: Schema, drop: bool = False) -> Rows:
        """These rows under another schema, matched by name at every depth."""
        if schema is self.schema:
            return self
        old, new = self.schema.type, schema.type
        if old != new:
            arrays = columns.reshape_members(self.arrow.columns, len(self), old, new, "", drop)
            return Rows.from_columns(schema, arrays)
        same = Rows(schema, self.arrow)
        same._column_bytes = self._column_bytes
        return same

    def constrained(self) -> Rows:
        """These rows as a table would store them: modes enforced, parameters applied."""
        indices = [i for i, field in enumerate(self.fields) if columns.is_constrained(field)]
        if not indices:
            return self
        arrays = self.arrow.columns
        for i in indices:
            type_ = self.schema.type.members[i][1]
            arrays[i] = columns.constrain(columns.contiguous(arrays[i]), self.fields[i], type_)
        return Rows.from_columns(self.schema, arrays)


def _normalise(type_: Type, item: Any) -> Any:
    if item is None:
        return None
    if type_.kind == "ARRAY":
        return [_normalise(type_.element, element) for element in item]
    if type_.kind == "STRUCT":
        return {name: _normalise(t, item.get(name)) for name, t in type_.members}
    if type_.kind == "RANGE":
        start, end = item.get("start"), item.get("end")
        if start and end and start >= end:
            raise ValueError("Range start element must be smaller than range end element")
    return values.PARSERS[type_.kind](item) if type_.kind in _CANONICAL_TEXT else item
