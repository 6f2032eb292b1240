"""Explicit casts, implicit coercion and common supertypes."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import datetime, time
from decimal import Decimal
from functools import cache, partial
from typing import Any

from bqsync.sandbox.engine import collation
from bqsync.sandbox.engine.database import VALUE_ERRORS, Function, call
from bqsync.sandbox.engine.datetimes import civil
from bqsync.sandbox.engine.time_zones import default_zone, format_instant
from bqsync.sandbox.engine.value import SqlValue, constant, duckdb_type, make_array, make_struct
from bqsync.sandbox.errors import invalid_query
from bqsync.sandbox.warehouse import values
from bqsync.sandbox.warehouse.types import STRING, Type, struct_of

NUMBERS = ("INT64", "NUMERIC", "BIGNUMERIC", "FLOAT64")
TIMES = ("DATE", "DATETIME", "TIME", "TIMESTAMP")

_WIDENINGS = {(a, b) for i, a in enumerate(NUMBERS) for b in NUMBERS[i + 1 :]} | {
    ("DATE", "DATETIME")
}
_LITERAL_COERCIONS = {("STRING", kind) for kind in TIMES} | {
    ("FLOAT64", "NUMERIC"),
    ("FLOAT64", "BIGNUMERIC"),
}
# The casts in which DuckDB agrees with BigQuery for every value.
_NATIVE = {("INT64", kind) for kind in (*NUMBERS, "STRING")} | {("BOOL", "INT64")}


def _to_integer(number: float | Decimal) -> int:
    return values.checked_integer(int(values.round_decimal(Decimal(number), 0)))


def _to_decimal(kind: str, number: float | Decimal) -> Decimal:
    return values.checked_decimal(kind, repr(number) if isinstance(number, float) else number)


def _from_text(kind: str, forbidden: str, text: str) -> Any:
    """Cast a STRING, by SQL's rules, which are stricter than those of a load or of Python."""
    if forbidden in text:
        raise ValueError(f"Invalid {kind} value: {text}")
    return values.PARSERS[kind](text)


_CONVERSIONS: dict[tuple[str, str], Function] = {
    **{(kind, "INT64"): _to_integer for kind in NUMBERS},
    **{(kind, "FLOAT64"): float for kind in NUMBERS},
    **{(a, b): partial(_to_decimal, b) for a in NUMBERS for b in ("NUMERIC", "BIGNUMERIC")},
    **{
        pair: convert
        for kind in (*NUMBERS, "DATE", "DATETIME", "TIME", "BOOL", "INTERVAL")
        for pair, convert in (
            (("STRING", kind), values.PARSERS[kind]),
            ((kind, "STRING"), values.FORMATTERS.get(kind, str)),
        )
    },
    ("STRING", "FLOAT64"): partial(_from_text, "FLOAT64", "_"),
    **{("STRING", k): partial(_from_text, k, "_") for k in ("NUMERIC", "BIGNUMERIC")},
    **{("STRING", k): partial(_from_text, k, "/") for k in ("DATE", "DATETIME")},
    ("INT64", "BOOL"): bool,
    ("BOOL", "INT64"): int,
    ("STRING", "BYTES"): str.encode,
    ("BYTES", "STRING"): bytes.decode,
    ("DATE", "DATETIME"): lambda day: datetime.combine(day, time()),
    ("DATETIME", "DATE"): datetime.date,
    ("DATETIME", "TIME"): datetime.time,
}
# These also take a time zone.
_ZONED_CONVERSIONS: dict[tuple[str, str], Callable[[Any, str], Any]] = {
    ("STRING", "TIMESTAMP"): values.parse_timestamp,
    ("DATE", "TIMESTAMP"): lambda day, zone: values.in_zone(civil(day), zone),
    ("DATETIME", "TIMESTAMP"): values.in_zone,
    ("TIMESTAMP", "STRING"): format_instant,
    ("TIMESTAMP", "DATE"): lambda instant, zone: civil(instant, zone).date(),
    ("TIMESTAMP", "TIME"): lambda instant, zone: civil(instant, zone).time(),
    ("TIMESTAMP", "DATETIME"): civil,
}


def cast(value: SqlValue, target: Type, safe: bool = False) -> SqlValue:
    if value.type == target and not value.is_untyped:
        return value
    if value.is_untyped and value.is_constant and can_coerce(value, target):
        return constant(target, value.constant)
    if value.is_untyped and not value.is_constant:
        return SqlValue(f"CASE WHEN {value.sql} = 0 THEN {constant(target, None).sql} END", target)
    if value.digits and target.kind in ("NUMERIC", "BIGNUMERIC"):
        value = constant(STRING, value.digits)
    if value.parts is not None and _same_shape(value.type, target) and not safe:
        if target.kind == "ARRAY":
            return make_array(target.element, [cast(p, target.element) for p in value.parts])
        pairs = zip(value.parts, target.members, strict=True)
        return make_struct([n for n, _ in target.members], [cast(p, t) for p, (_, t) in pairs])
    if equivalent(value.type, target):
        return replace(value, type=target, parts=None)
    if (value.kind, target.kind) in _NATIVE and not value.is_constant:
        integer_sql = value.sql if target.kind == "BIGNUMERIC" else None
        return SqlValue(
            f"CAST({value.sql} AS {duckdb_type(target)})", target, integer_sql=integer_sql
        )
    return call(converter(value.type, target, default_zone.get()), [value], target, safe=safe)


def cast_literal(value: SqlValue, target: Type) -> SqlValue:
    """Cast a literal now, so that a bad one fails even where it is never evaluated."""
    try:
        converted = converter(value.type, target, default_zone.get())(value.constant)
    except VALUE_ERRORS as error:
        message = f"Could not cast literal {value.constant!r} to type {target}: {error}"
        raise invalid_query(message) from error
    return constant(target, converted)


def can_coerce(value: SqlValue, target: Type) -> bool:
    if value.is_untyped:
        return value.kind != "ARRAY" or target.kind == "ARRAY"
    if value.parts is not None and _same_shape(value.type, target):
        if target.kind == "ARRAY":
            return all(can_coerce(part, target.element) for part in value.parts)
        return all(can_coerce(p, t) for p, (_, t) in zip(value.parts, target.members, strict=True))
    pair = (value.kind, target.kind)
    if pair in _WIDENINGS or (value.is_literal and pair in _LITERAL_COERCIONS):
        return True
    return equivalent(value.type, target)


def coerce(value: SqlValue, target: Type, purpose: str) -> SqlValue:
    if value.type == target and not value.is_untyped:
        return value
    if not can_coerce(value, target):
        raise invalid_query(f"{purpose} expects type {target}, but got {value.type}")
    if value.is_literal and value.kind == "STRING" and value.constant is not None:
        return cast_literal(value, target)
    return cast(value, target)


def supertype(items: Sequence[SqlValue], purpose: str) -> Type:
    typed = [item for item in items if not item.is_untyped]
    if not typed:
        return max((item.type for item in items), key=lambda type_: type_.kind == "ARRAY")
    # A literal takes the column's type: NUMERIC with 1.5 stays NUMERIC.
    for candidate in dict.fromkeys(i.type for i in sorted(typed, key=lambda i: i.is_literal)):
        if all(can_coerce(item, candidate) for item in items):
            return collation.merged(candidate, [item.type for item in typed])
    first = typed[0].type
    if first.kind == "STRUCT" and all(i.parts and _same_shape(i.type, first) for i in typed):
        by_member = zip(
            first.members, zip(*(i.parts or () for i in typed), strict=True), strict=True
        )
        return struct_of((name, supertype(parts, purpose)) for (name, _), parts in by_member)
    types = ", ".join(dict.fromkeys(str(item.type) for item in typed))
    raise invalid_query(f"No matching signature for {purpose} for argument types: {types}")


def unify(items: Sequence[SqlValue], purpose: str) -> list[SqlValue]:
    target = supertype(items, purpose)
    unified = [coerce(item, target, purpose) for item in items]
    return [replace(item, type=target) for item in unified] if target.has_collation else unified


def equivalent(a: Type, b: Type) -> bool:
    """Whether two types are equal, ignoring the names of struct members."""
    return _same_shape(a, b) and all(
        equivalent(x, y) for (_, x), (_, y) in zip(a.members, b.members, strict=True)
    )


@cache
def converter(source: Type, target: Type, zone: str = "") -> Function:
    """The cast as a function of one canonical value that is not NULL."""
    if equivalent(source, target):
        return lambda value: value
    if source.kind in ("ARRAY", "STRUCT") and _same_shape(source, target):
        pairs = zip(source.members, target.members, strict=True)
        inner = [converter(a, b, zone) for (_, a), (_, b) in pairs]
        if source.kind == "ARRAY":
            return lambda array: [None if v is None else inner[0](v) for v in array]
        return lambda struct: tuple(
            None if v is None else convert(v) for convert, v in zip(inner, struct, strict=True)
        )
    if (source.kind, target.kind) == ("RANGE", "STRING"):
        text = converter(source.element, STRING, zone)
        return lambda bounds: "[{}, {})".format(*(text(b) if b else "UNBOUNDED" for b in bounds))
    if (source.kind, target.kind) == ("STRING", "RANGE"):
        return partial(_parse_range, converter(STRING, target.element, zone))
    if zoned := _ZONED_CONVERSIONS.get((source.kind, target.kind)):
        return lambda value: zoned(value, zone)
    if (source.kind, target.kind) not in _CONVERSIONS:
        raise invalid_query(f"Invalid cast from {source} to {target}")
    return _CONVERSIONS[source.kind, target.kind]


def make_range(start: Any, end: Any) -> tuple[Any, Any]:
    if start and end and start >= end:
        raise ValueError("Range start element must be smaller than range end element")
    return start, end


def _parse_range(parse: Function, text: str) -> tuple[Any, Any]:
    match = re.fullmatch(r"\[(.+), (.+)\)", text)
    if not match:
        raise ValueError(f"Failed to parse range: {text}")
    bounds = (None if b.upper() in ("UNBOUNDED", "NULL") else parse(b) for b in match.groups())
    return make_range(*bounds)


def _same_shape(a: Type, b: Type) -> bool:
    return a.kind == b.kind and len(a.members) == len(b.members)
