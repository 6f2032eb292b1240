"""CSV files, which hold flat rows only."""

from __future__ import annotations

import csv
import io
import json
from collections.abc import Iterator
from itertools import islice
from typing import Any

from bqsync.sandbox.errors import invalid
from bqsync.sandbox.formats.text_values import exporter, importer
from bqsync.sandbox.warehouse import Rows
from bqsync.sandbox.web.messages import Json


def write(rows: Rows, *, header: bool, delimiter: str) -> bytes:
    _require_flat(rows.fields)
    converters = {f["name"]: None if f["type"] == "JSON" else exporter(f) for f in rows.fields}
    file = io.StringIO()
    writer = csv.writer(file, delimiter=delimiter, lineterminator="\n")
    if header:
        writer.writerow(converters)
    for row in rows.to_dicts():
        cells = (
            convert(row[name]) if convert and row[name] is not None else row[name]
            for name, convert in converters.items()
        )
        writer.writerow(json.dumps(cell) if isinstance(cell, bool) else cell for cell in cells)
    return file.getvalue().encode()


def parse(content: bytes, settings: Json) -> Iterator[list[str]]:
    delimiter = (settings.get("fieldDelimiter") or ",").replace("\\t", "\t")
    try:
        text = io.StringIO(content.decode(settings.get("encoding") or "utf-8"), newline="")
        yield from filter(None, csv.reader(text, delimiter=delimiter))
    except (ValueError, csv.Error) as error:
        raise invalid(f"Error while reading data: bad CSV: {error}") from error


def read(content: bytes, fields: list[Json], settings: Json) -> Iterator[Json]:
    """Typed rows, by position, under the load job's `settings`."""
    _require_flat(fields)
    columns = [(f["name"], str if f["type"] == "JSON" else importer(f)) for f in fields]
    nulls: list[Any] = settings.get("nullMarkers") or [settings.get("nullMarker", "")]
    for cells in islice(parse(content, settings), int(settings.get("skipLeadingRows") or 0), None):
        too_few = len(cells) < len(columns) and not settings.get("allowJaggedRows")
        if too_few or (len(cells) > len(columns) and not settings.get("ignoreUnknownValues")):
            raise invalid(
                f"Error while reading data: {len(cells)} values for {len(columns)} columns"
            )
        yield {
            name: None if cell in nulls else convert(cell)
            for (name, convert), cell in zip(columns, cells, strict=False)
        }


def _require_flat(fields: list[Json]) -> None:
    for field in fields:
        if field["type"] == "RECORD" or field.get("mode") == "REPEATED":
            raise invalid(
                f"Operation cannot be performed on a nested schema. Field: {field['name']}"
            )
