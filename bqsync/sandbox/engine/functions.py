"""Calls of built-in scalar functions: those that take any type, and the choice of overload."""

import inspect
import json
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import Any

from bqsync.sandbox.engine import collation, formatting, json_functions, library, operators
from bqsync.sandbox.engine.casts import can_coerce, cast, coerce, unify
from bqsync.sandbox.engine.database import Function, call, call_kernel
from bqsync.sandbox.engine.operators import mismatch
from bqsync.sandbox.engine.session import QuerySession
from bqsync.sandbox.engine.syntax import KNOWN_FUNCTIONS
from bqsync.sandbox.engine.time_zones import with_default_zone
from bqsync.sandbox.engine.value import SqlValue, constant, make_struct, once, untyped_null
from bqsync.sandbox.errors import ApiError, UnsupportedError, invalid_query
from bqsync.sandbox.warehouse import json_text
from bqsync.sandbox.warehouse.types import (
    BOOL,
    FLOAT64,
    INT64,
    JSON,
    STRING,
    TIMESTAMP,
    Type,
    array_of,
)

_CLOCKS = ("CURRENT_DATE", "CURRENT_DATETIME", "CURRENT_TIME", "CURRENT_TIMESTAMP")


def call_builtin(
    session: QuerySession,
    name: str,
    arguments: Sequence[SqlValue],
    options: Mapping[str, Any] | None = None,
    safe: bool = False,
) -> SqlValue:
    if name in library.SIGNATURES:
        return call_overload(name, arguments, options, safe)
    if safe or options:
        raise UnsupportedError(f"SAFE or named arguments with {name}")
    if name == "SESSION_USER":
        return constant(STRING, session.query.caller)
    if name in _CLOCKS:
        now = constant(TIMESTAMP, session.now)
        return call_overload(name.removeprefix("CURRENT_"), [now, *arguments])
    try:
        inspect.signature(_GENERIC[name]).bind(*arguments)
    except TypeError:
        raise mismatch(f"function {name}", arguments) from None
    return _GENERIC[name](*arguments)


def unknown(name: str) -> ApiError:
    if name in KNOWN_FUNCTIONS or name.startswith(("ST_", "LAX_", "JSON_", "RANGE_", "DATE")):
        return UnsupportedError(f"the function {name}")
    return invalid_query(f"Function not found: {name}")


def call_overload(
    name: str,
    arguments: Sequence[SqlValue],
    options: Mapping[str, Any] | None = None,
    safe: bool = False,
) -> SqlValue:
    arguments = with_default_zone(name, arguments)

    def coercions(signature: library.Signature) -> int:
        return sum(a.type != t for a, t in zip(arguments, signature.parameters, strict=False))

    fitting = [
        signature
        for signature in library.SIGNATURES[name]
        if signature.required <= len(arguments) <= len(signature.parameters)
        and all(map(can_coerce, arguments, signature.parameters))
    ]
    if not fitting:
        raise mismatch(f"function {name}", arguments)
    best = min(fitting, key=coercions)
    coerced = [coerce(a, t, name) for a, t in zip(arguments, best.parameters, strict=False)]
    function = _with_options(best.function, *options.items()) if options else best.function
    return call(function, coerced, best.result, safe=safe, takes_nulls=best.takes_nulls)


def choose(conditions: Sequence[SqlValue], results: Sequence[SqlValue], purpose: str) -> SqlValue:
    """Compile a CASE. `results` has one more item than `conditions`, for the ELSE."""
    *branches, otherwise = unify(results, purpose)
    whens = " ".join(
        f"WHEN {coerce(condition, BOOL, purpose).sql} THEN {branch.sql}"
        for condition, branch in zip(conditions, branches, strict=True)
    )
    return SqlValue(f"CASE {whens} ELSE {otherwise.sql} END", otherwise.type)


def concatenate(first: SqlValue, *others: SqlValue) -> SqlValue:
    parts = [first, *others]
    if any(part.kind == "ARRAY" for part in parts):
        parts = unify(parts, "ARRAY_CONCAT")
        return call(_concatenate, parts, parts[0].type)
    if any(part.kind == "BYTES" for part in parts):
        parts = unify(parts, "CONCAT")
        return call(_concatenate, parts, parts[0].type)
    text = call(_concatenate, [cast(part, STRING) for part in parts], STRING)
    return collation.of_call("CONCAT", parts, text)


def _concatenate(*parts: Any) -> Any:
    if isinstance(parts[0], list):
        return [element for part in parts for element in part]
    return parts[0][:0].join(parts)


@cache
def _with_options(function: Function, *options: tuple[str, Any]) -> Function:
    for name, _ in options:
        if name not in inspect.signature(function).parameters:
            raise UnsupportedError(f"the named argument {name}")
    return partial(function, **dict(options))


def _coalesce(first: SqlValue, *others: SqlValue) -> SqlValue:
    items = unify([first, *others], "COALESCE")
    return SqlValue(f"coalesce({', '.join(item.sql for item in items)})", items[0].type)


def _null_if(value: SqlValue, unwanted: SqlValue) -> SqlValue:
    def unless_unwanted(kept: SqlValue) -> SqlValue:
        return choose([operators.compare("=", kept, unwanted)], [untyped_null(), kept], "NULLIF")

    return once(value, "kept", unless_unwanted)


def _extreme(pick: Function, first: SqlValue, *others: SqlValue) -> SqlValue:
    items = unify([first, *others], "GREATEST or LEAST")
    if items[0].type.members or items[0].kind in ("JSON", "GEOGRAPHY", "INTERVAL"):
        raise UnsupportedError(f"GREATEST or LEAST of {items[0].type}")
    return call(pick, items, items[0].type)


def _greatest(*items: Any) -> Any:
    return next((item for item in items if item != item), max(items))


def _least(*items: Any) -> Any:
    return next((item for item in items if item != item), min(items))


def _on_array(template: str, result: Type | None, array: SqlValue) -> SqlValue:
    array = cast(array, array_of(INT64)) if array.is_untyped else array
    if array.kind != "ARRAY":
        raise mismatch("an array function", [array])
    return SqlValue(template.format(array.sql), result or array.type)


def _end_of_array(index: int, array: SqlValue) -> SqlValue:
    if array.kind != "ARRAY":
        raise mismatch("an array function", [array])
    return call(_end_element, [array, constant(INT64, index)], array.type.element)


def _end_element(array: list[Any], index: int) -> Any:
    return array[index] if array else library.fail("The array is empty")


def _to_json_string(value: SqlValue, pretty: SqlValue | None = None) -> SqlValue:
    text = call_kernel(json_functions.to_json_kernel(value.type), [value], STRING)
    return call(_indent, [text, coerce(pretty, BOOL, "TO_JSON_STRING")], STRING) if pretty else text


def _indent(text: str, pretty: bool) -> str:
    return json.dumps(json.loads(text), indent=2, ensure_ascii=False) if pretty else text


def _to_json(value: SqlValue) -> SqlValue:
    kernel = json_functions.to_json_kernel(value.type, quote_numbers=False)
    return call(json_text.normalise, [call_kernel(kernel, [value], STRING)], JSON)


def _json_object(*items: SqlValue) -> SqlValue:
    names = [key.constant for key in items[::2]]
    if len(items) % 2 or not all(isinstance(name, str) for name in names):
        raise UnsupportedError("JSON_OBJECT with anything but constant keys, each with its value")
    return _to_json(make_struct(names, items[1::2])) if items else constant(JSON, "{}")


def _json_array(*items: SqlValue) -> SqlValue:
    if not items:
        return constant(JSON, "[]")
    return call(_bracket, [_to_json(item) for item in items], JSON)


def _bracket(*documents: str) -> str:
    return f"[{','.join(documents)}]"


def _error(message: SqlValue) -> SqlValue:
    failure = call(library.fail, [coerce(message, STRING, "ERROR")], INT64)
    failure.is_untyped = True
    return failure


def _safely(symbol: str, left: SqlValue, right: SqlValue) -> SqlValue:
    return operators.arithmetic(symbol, left, right, safe=True)


_GENERIC: dict[str, Callable[..., SqlValue]] = {
    "IF": lambda condition, yes, no: choose([condition], [yes, no], "IF"),
    "IFNULL": lambda value, fallback: _coalesce(value, fallback),
    "COALESCE": _coalesce,
    "NULLIF": _null_if,
    "GREATEST": partial(_extreme, _greatest),
    "LEAST": partial(_extreme, _least),
    "CONCAT": concatenate,
    "FORMAT": formatting.compile_format,
    "ARRAY_CONCAT": concatenate,
    "ARRAY_LENGTH": partial(_on_array, "len({})", INT64),
    "ARRAY_REVERSE": partial(_on_array, "list_reverse({})", None),
    "TO_JSON_STRING": _to_json_string,
    "TO_JSON": _to_json,
    "JSON_OBJECT": _json_object,
    "JSON_ARRAY": _json_array,
    "ARRAY_FIRST": partial(_end_of_array, 0),
    "ARRAY_LAST": partial(_end_of_array, -1),
    "SAFE_NEGATE": lambda value: _safely("*", value, constant(INT64, -1, is_literal=True)),
    "SAFE_ADD": partial(_safely, "+"),
    "SAFE_SUBTRACT": partial(_safely, "-"),
    "SAFE_MULTIPLY": partial(_safely, "*"),
    "SAFE_DIVIDE": partial(_safely, "/"),
    "ERROR": _error,
    "RAND": lambda: SqlValue("random()", FLOAT64),
    "GENERATE_UUID": lambda: SqlValue("uuid()::VARCHAR", STRING),
}
NAMES = frozenset((*library.SIGNATURES, *_GENERIC, *_CLOCKS, "SESSION_USER", "COLLATE"))
