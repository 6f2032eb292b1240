"""Query results, from the API's nested strings to Python values."""

from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any

from bqsync.model.schema import Fields, Json, normal_fields

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
# Every other type stays the text that BigQuery sent.
_READERS: dict[str, Callable[[str], object]] = {
    "INTEGER": int,
    "FLOAT": float,
    "NUMERIC": Decimal,
    "BIGNUMERIC": Decimal,
    "BOOLEAN": lambda text: text.lower() == "true",
    "TIMESTAMP": lambda micros: _EPOCH + timedelta(microseconds=int(micros)),
}


def read_rows(page: Json) -> list[Json]:
    fields = normal_fields(page.get("schema", {}).get("fields", ()))
    return [_record(fields, row) for row in page.get("rows", ())]


def _record(fields: Fields, row: Json) -> Json:
    return {f["name"]: _cell(f, cell["v"]) for f, cell in zip(fields, row["f"], strict=True)}


def _cell(field: Json, value: Any) -> object:
    if field["mode"] == "REPEATED":
        return [_value(field, element["v"]) for element in value or ()]
    return _value(field, value)


def _value(field: Json, value: Any) -> object:
    if value is None:
        return None
    if field["type"] == "RECORD":
        return _record(field["fields"], value)
    return _READERS.get(field["type"], str)(value)
