"""Converters built once per schema, so that rows are not slowed by looking types up.

A converter never sees None, and None in place of a converter means "leave the value alone".
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from bqsync.sandbox.web.messages import Json

Convert = Callable[[Any], Any]


def each(field: Json, convert: Convert | None) -> Convert | None:
    """Apply `convert` to the field's value, or to every element if the field is repeated."""
    if convert is None or field.get("mode") != "REPEATED":
        return convert
    return lambda values: [None if value is None else convert(value) for value in values]


def record(converters: dict[str, Convert | None]) -> Convert | None:
    needed = [(name, convert) for name, convert in converters.items() if convert]
    if not needed:
        return None

    def convert_record(row: Json) -> Json:
        changed = {name: convert(row[name]) for name, convert in needed if row[name] is not None}
        return row | changed

    return convert_record
