"""Rows in the `f` and `v` form of tabledata.list and getQueryResults."""

from __future__ import annotations

import json
from datetime import UTC, datetime, timedelta
from decimal import Decimal

from bqsync.sandbox.errors import invalid
from bqsync.sandbox.formats.conversion import Convert
from bqsync.sandbox.warehouse import Rows, format_text
from bqsync.sandbox.web.messages import Json

ROWS_PER_PAGE = 20_000
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)


def page_of_rows(rows: Rows, options: Json, fields: list[Json] | None = None) -> Json:
    """The page that `options`, a call's paging and format parameters, ask for."""
    start = int(options.get("pageToken") or options.get("startIndex") or 0)
    size = min(int(options.get("maxResults", ROWS_PER_PAGE)), ROWS_PER_PAGE)
    if start < 0 or size < 0:
        raise invalid("startIndex and maxResults must not be negative")
    micros = str(options.get("formatOptions.useInt64Timestamp")).lower() == "true"
    reply: Json = {"totalRows": str(len(rows))}
    if size and start < len(rows):
        encode = _record(fields or rows.fields, micros)
        reply["rows"] = [encode(row) for row in rows.slice(start, size).to_dicts()]
    if size and start + size < len(rows):
        reply["pageToken"] = str(start + size)
    return reply


def _record(fields: list[Json], micros: bool) -> Convert:
    cells = [(field["name"], _cell(field, micros)) for field in fields]
    return lambda row: {
        "f": [{"v": None if row[name] is None else encode(row[name])} for name, encode in cells]
    }


def _cell(field: Json, micros: bool) -> Convert:
    encode = _value(field, micros)
    if field.get("mode") != "REPEATED":
        return encode
    return lambda values: [{"v": None if value is None else encode(value)} for value in values]


def _value(field: Json, micros: bool) -> Convert:
    match kind := field["type"]:
        case "STRING" | "INTEGER":
            return str
        case "FLOAT":
            return json.dumps
        case "DATETIME":
            return datetime.isoformat
        case "TIME":
            return lambda value: value.isoformat()
        case "TIMESTAMP":
            shift = 0 if micros else -6
            return lambda value: str(Decimal((value - _EPOCH) // _MICROSECOND).scaleb(shift))
        case "RECORD":
            return _record(field["fields"], micros)
        case "RANGE":
            bound = _value(field["rangeElementType"], micros)
            return lambda value: "[{}, {})".format(
                *(
                    "UNBOUNDED" if value[end] is None else bound(value[end])
                    for end in ("start", "end")
                )
            )
        case _:
            return lambda value: format_text(kind, value)
