"""Parquet files, as `Client.load_table_from_dataframe` uploads them. None are written."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import UTC
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from bqsync.sandbox.errors import invalid
from bqsync.sandbox.web.messages import Json, unsupported

_TYPES = (
    (pa.types.is_boolean, "BOOLEAN"),
    (pa.types.is_integer, "INTEGER"),
    (pa.types.is_null, "INTEGER"),
    (pa.types.is_floating, "FLOAT"),
    (pa.types.is_decimal, "NUMERIC"),
    (pa.types.is_date, "DATE"),
    (pa.types.is_time, "TIME"),
    (pa.types.is_timestamp, "TIMESTAMP"),
    (pa.types.is_string, "STRING"),
    (pa.types.is_large_string, "STRING"),
    (pa.types.is_binary, "BYTES"),
    (pa.types.is_large_binary, "BYTES"),
    (pa.types.is_struct, "RECORD"),
)
# What a column can be loaded as, besides the type that is inferred for it.
_ALSO = {"TIMESTAMP": "DATETIME", "NUMERIC": "BIGNUMERIC", "STRING": "GEOGRAPHY"}


class ParquetFile:
    def __init__(self, content: bytes, infers_lists: bool) -> None:
        self._infers_lists = infers_lists
        try:
            self._table = pq.ParquetFile(pa.BufferReader(content)).read()
        except (pa.ArrowException, OSError) as error:
            raise invalid("Error while reading data: the file is not Parquet") from error

    def fields(self) -> list[Json]:
        """The schema that BigQuery infers."""
        return [self._infer(column) for column in self._table.schema]

    def records(self, fields: list[Json]) -> Iterator[Json]:
        pairs = _matched(self.fields(), fields)
        return (_record(row, pairs) for row in self._table.to_pylist())

    def _infer(self, column: pa.Field) -> Json:
        type_, mode = column.type, "NULLABLE" if column.nullable else "REQUIRED"
        if pa.types.is_list(type_) or pa.types.is_large_list(type_):
            if not self._infers_lists:
                raise unsupported("loading Parquet lists without enableListInference")
            type_, mode = type_.value_type, "REPEATED"
        type_ = type_.value_type if pa.types.is_dictionary(type_) else type_
        kind = next((name for matches, name in _TYPES if matches(type_)), None)
        if kind is None:
            raise unsupported(f"loading the Parquet type {type_}")
        nested = {"fields": [self._infer(child) for child in type_]} if kind == "RECORD" else {}
        return {"name": column.name, "type": kind, "mode": mode} | nested


def _matched(found: list[Json], fields: list[Json]) -> dict[str, Json]:
    """The field into which each of the file's columns loads, by the column's name."""
    by_name, pairs = {field["name"].lower(): field for field in fields}, {}
    for column in found:
        field = by_name.get(column["name"].lower(), {})
        same_shape = (column["mode"] == "REPEATED") == (field.get("mode") == "REPEATED")
        types = (column["type"], _ALSO.get(column["type"]))
        if not field or not same_shape or field["type"] not in types:
            raise invalid(f"Parquet column {column['name']} does not match the table's schema")
        members = _matched(column.get("fields", []), field.get("fields", []))
        pairs[column["name"]] = field | {"members": members}
    return pairs


def _record(row: Json, pairs: dict[str, Json]) -> Json:
    return {field["name"]: _value(row[name], field) for name, field in pairs.items()}


def _value(value: Any, field: Json) -> Any:
    if isinstance(value, list):
        return [_value(element, field) for element in value]
    if isinstance(value, dict):
        return _record(value, field["members"])
    if value is None or field["type"] not in ("TIMESTAMP", "DATETIME"):
        return value
    moment = value.astimezone(UTC) if value.tzinfo else value
    return moment.replace(tzinfo=UTC if field["type"] == "TIMESTAMP" else None)
