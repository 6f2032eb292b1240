"""The scalar functions that have fixed signatures, each as a function of canonical values."""

import base64
import bisect
import hashlib
import math
import operator
import re
from collections import defaultdict
from datetime import date, datetime, time, timedelta
from decimal import ROUND_CEILING, ROUND_DOWN, ROUND_FLOOR, ROUND_HALF_EVEN, ROUND_HALF_UP, Decimal
from functools import partial
from typing import Any, NamedTuple, NoReturn

import farmhash

from bqsync.sandbox.engine import datetimes, json_functions, texts, time_zones
from bqsync.sandbox.engine.casts import TIMES, make_range
from bqsync.sandbox.engine.database import Function
from bqsync.sandbox.warehouse import geography, values
from bqsync.sandbox.warehouse.types import SCALARS, Type, array_of, range_of

_MAX_GENERATED = 10_000_000
_ROUNDING_MODES = {"ROUND_HALF_AWAY_FROM_ZERO": ROUND_HALF_UP, "ROUND_HALF_EVEN": ROUND_HALF_EVEN}


class Signature(NamedTuple):
    parameters: list[Type]
    required: int
    result: Type
    function: Function
    takes_nulls: bool


SIGNATURES: dict[str, list[Signature]] = defaultdict(list)


def _define(
    names: str, signature: str, function: Function, over: str = "T", takes_nulls: bool = False
) -> None:
    """Add a function. In `signature`, as in "A B? -> R", ? is optional and T is each of `over`."""
    for kind in over.split():
        *parameters, _, result = re.sub(r"\bT\b", kind, signature).split()
        required = sum(not parameter.endswith("?") for parameter in parameters)
        types = [_type(parameter.rstrip("?")) for parameter in parameters]
        for name in names.split():
            SIGNATURES[name].append(
                Signature(types, required, _type(result), function, takes_nulls)
            )


def _type(text: str) -> Type:
    outer, _, inner = text.rstrip(">").partition("<")
    return {"ARRAY": array_of, "RANGE": range_of}[outer](SCALARS[inner]) if inner else SCALARS[text]


def _fingerprint(data: str | bytes) -> int:
    return _signed(farmhash.fingerprint64(data.encode() if isinstance(data, str) else data))


def _signed(bits: int) -> int:
    return bits - (bits >> 63 << 64)


def _shift(direction: Function, number: int, places: int) -> int:
    """Shift bits, ignoring the sign."""
    return _signed(direction(number % 2**64, min(places, 64)) % 2**64)


def _digest(algorithm: str, data: str | bytes) -> bytes:
    return hashlib.new(algorithm, data.encode() if isinstance(data, str) else data).digest()


def _divide_whole(dividend: Any, divisor: Any) -> Any:
    """Divide integers, rounding toward zero. Python's // rounds down."""
    if not divisor:
        raise ValueError(f"division by zero: {dividend} / 0")
    if isinstance(dividend, Decimal):
        return values.EXACT.divide_int(dividend, divisor)
    quotient = abs(dividend) // abs(divisor)
    return values.checked_integer(quotient if (dividend < 0) == (divisor < 0) else -quotient)


def _remainder(dividend: Any, divisor: Any) -> Any:
    if not divisor:
        raise ValueError(f"division by zero: MOD({dividend}, 0)")
    return type(dividend)(values.EXACT.remainder(Decimal(dividend), Decimal(divisor)))


def _round(rounding: str, number: Any, digits: int = 0) -> Any:
    if isinstance(number, float) and not abs(number) < 2**63:
        return number
    rounded = values.round_decimal(Decimal(number), max(-100, min(digits, 100)), rounding)
    return rounded if isinstance(number, Decimal) else float(rounded)


def _round_in_mode(number: Decimal, digits: int, mode: str) -> Any:
    if mode not in _ROUNDING_MODES:
        raise ValueError(f"Invalid rounding mode: {mode}")
    return _round(_ROUNDING_MODES[mode], number, digits)


def _in_decimals(kind: str, function: Function, *numbers: Decimal) -> Decimal:
    return values.checked_decimal(kind, function(*numbers))


def _absolute(number: Any) -> Any:
    if isinstance(number, int):
        return values.checked_integer(abs(number))
    return number.copy_abs() if isinstance(number, Decimal) else abs(number)


def _ieee_divide(dividend: float, divisor: float) -> float:
    return dividend / divisor if divisor else dividend * math.copysign(math.inf, divisor)


def _generate(first: Any, last: Any, step: Any = 1) -> list[Any]:
    if not step or (count := math.floor((last - first) / step) + 1) > _MAX_GENERATED:
        raise ValueError("GENERATE_ARRAY needs a step that is not 0, and a bounded length")
    return [first + i * step for i in range(count)]


def _from_epoch(micros_per_unit: int, count: int) -> datetime:
    return values.EPOCH + count * micros_per_unit * datetimes.MICROSECOND


def _holds(bounds: tuple[Any, Any], value: Any) -> bool:
    start, end = bounds
    return (start is None or start <= value) and (end is None or value < end)


def _point(longitude: float, latitude: float) -> str:
    return geography.normalise(f"POINT({longitude} {latitude})")


def _coordinate(index: int, wkt: str) -> float:
    if not wkt.startswith("POINT("):
        raise ValueError("The argument must be a single point")
    return float(wkt[6:-1].split()[index])


def fail(message: str) -> NoReturn:
    raise ValueError(message)


_TEXT = "STRING BYTES"
_EXACT = "INT64 NUMERIC BIGNUMERIC"
_FRACTIONAL = "FLOAT64 NUMERIC BIGNUMERIC"
_DATED = "DATE DATETIME TIMESTAMP"

_define("FARM_FINGERPRINT", "T -> INT64", _fingerprint, _TEXT)
for _name in ("MD5", "SHA1", "SHA256", "SHA512"):
    _define(_name, "T -> BYTES", partial(_digest, _name.lower()), _TEXT)

_define("DIV", "T T -> T", _divide_whole, _EXACT)
_define("MOD", "T T -> T", _remainder, _EXACT)
_define("ABS", "T -> T", _absolute, f"{_EXACT} FLOAT64")
_define("SIGN", "T -> T", lambda number: type(number)((number > 0) - (number < 0)), _EXACT)
_define("SIGN", "T -> T", lambda n: n if math.isnan(n) else float((n > 0) - (n < 0)), "FLOAT64")
_define("ROUND", "T INT64? -> T", partial(_round, ROUND_HALF_UP), _FRACTIONAL)
_define("TRUNC", "T INT64? -> T", partial(_round, ROUND_DOWN), _FRACTIONAL)
_define("FLOOR", "T -> T", partial(_round, ROUND_FLOOR), _FRACTIONAL)
_define("CEIL CEILING", "T -> T", partial(_round, ROUND_CEILING), _FRACTIONAL)
_define("POW POWER", "T T -> T", math.pow, "FLOAT64")
_define("IEEE_DIVIDE", "T T -> T", _ieee_divide, "FLOAT64")
_define("SQRT", "FLOAT64 -> FLOAT64", math.sqrt)
_define("EXP", "FLOAT64 -> FLOAT64", math.exp)
_define("LOG10", "FLOAT64 -> FLOAT64", math.log10)
_define("LN", "FLOAT64 -> FLOAT64", math.log)
_define("LOG", "FLOAT64 FLOAT64? -> FLOAT64", math.log)
_define("IS_NAN", "FLOAT64 -> BOOL", math.isnan)
_define("IS_INF", "FLOAT64 -> BOOL", math.isinf)
_define("&", "T T -> T", operator.and_, "INT64")
_define("|", "T T -> T", operator.or_, "INT64")
_define("^", "T T -> T", operator.xor, "INT64")
_define("<<", "T T -> T", partial(_shift, operator.lshift), "INT64")
_define(">>", "T T -> T", partial(_shift, operator.rshift), "INT64")
_define("GENERATE_ARRAY", "T T T? -> ARRAY<T>", _generate, "INT64 FLOAT64 NUMERIC")
_define("RANGE_BUCKET", "T ARRAY<T> -> INT64", lambda n, a: bisect.bisect(a, n), "INT64 FLOAT64")
_define("BIT_COUNT", "INT64 -> INT64", lambda number: (number % 2**64).bit_count())
for _name in ("SIN", "COS", "TAN", "ASIN", "ACOS", "ATAN", "SINH", "COSH", "TANH"):
    _define(_name, "FLOAT64 -> FLOAT64", getattr(math, _name.lower()))
_define("ATAN2", "T T -> T", math.atan2, "FLOAT64")
for _kind in ("NUMERIC", "BIGNUMERIC"):
    _define("POW POWER", "T T -> T", partial(_in_decimals, _kind, values.EXACT.power), _kind)
    for _name in ("SQRT", "EXP", "LN", "LOG10"):
        _exact = getattr(values.EXACT, _name.lower())
        _define(_name, "T -> T", partial(_in_decimals, _kind, _exact), _kind)
    _define("ROUND", "T INT64 STRING -> T", _round_in_mode, _kind)

_define("LIKE", "T T -> BOOL", texts.like, "STRING")
_define("LENGTH", "T -> INT64", len, _TEXT)
_define("CHAR_LENGTH CHARACTER_LENGTH", "STRING -> INT64", len)
_define("BYTE_LENGTH OCTET_LENGTH", "STRING -> INT64", lambda text: len(text.encode()))
_define("BYTE_LENGTH OCTET_LENGTH", "BYTES -> INT64", len)
_define("LOWER", "T -> T", operator.methodcaller("lower"), _TEXT)
_define("UPPER", "T -> T", operator.methodcaller("upper"), _TEXT)
_define("TRIM", "T T? -> T", str.strip, "STRING")
_define("LTRIM", "T T? -> T", str.lstrip, "STRING")
_define("RTRIM", "T T? -> T", str.rstrip, "STRING")
_define("LPAD", "T INT64 T? -> T", partial(texts.pad, True), "STRING")
_define("RPAD", "T INT64 T? -> T", partial(texts.pad, False), "STRING")
_define("SUBSTR SUBSTRING", "T INT64 INT64? -> T", texts.substring, _TEXT)
_define("LEFT", "T INT64 -> T", lambda text, n: texts.substring(text, 1, n), _TEXT)
_define("RIGHT", "T INT64 -> T", lambda text, n: texts.substring(text, -n, n), _TEXT)
_define("REVERSE", "T -> T", lambda text: text[::-1], _TEXT)
_define("REPEAT", "T INT64 -> T", texts.repeat, _TEXT)
_define("REPLACE", "T T T -> T", lambda text, a, b: text.replace(a, b) if a else text, _TEXT)
_define("STARTS_WITH", "T T -> BOOL", lambda text, prefix: text.startswith(prefix), _TEXT)
_define("ENDS_WITH", "T T -> BOOL", lambda text, suffix: text.endswith(suffix), _TEXT)
_define("INSTR", "T T INT64? INT64? -> INT64", texts.find, _TEXT)
_define("STRPOS", "T T -> INT64", lambda text, part: text.find(part) + 1, _TEXT)
_define("SPLIT", "T T? -> ARRAY<T>", texts.split, "STRING")
_define("ARRAY_TO_STRING", "ARRAY<T> T T? -> T", texts.join, _TEXT)
_define("CHR", "INT64 -> STRING", chr)
_define("INITCAP", "STRING -> STRING", texts.capitalise)
_define("TRANSLATE", "T T T -> T", texts.translate, "STRING")
_define("UNICODE", "STRING -> INT64", lambda text: ord(text[:1] or "\0"))
_define("ASCII", "STRING -> INT64", lambda text: ord(text[:1].encode("ascii") or b"\0"))
_define("TO_CODE_POINTS", "STRING -> ARRAY<INT64>", lambda text: list(map(ord, text)))
_define("TO_CODE_POINTS", "BYTES -> ARRAY<INT64>", list)
_define("CODE_POINTS_TO_BYTES", "ARRAY<INT64> -> BYTES", lambda a: None if None in a else bytes(a))
_define(
    "CODE_POINTS_TO_STRING",
    "ARRAY<INT64> -> STRING",
    lambda points: None if None in points else "".join(map(chr, points)),
)
_define("SAFE_CONVERT_BYTES_TO_STRING", "BYTES -> STRING", lambda b: b.decode(errors="replace"))
_define("TO_HEX", "BYTES -> STRING", bytes.hex)
_define("FROM_HEX", "STRING -> BYTES", lambda text: bytes.fromhex("0" * (len(text) % 2) + text))
_define("TO_BASE32", "BYTES -> STRING", lambda data: base64.b32encode(data).decode())
_define("TO_BASE64", "BYTES -> STRING", values.FORMATTERS["BYTES"])
_define("FROM_BASE64", "STRING -> BYTES", lambda text: base64.urlsafe_b64decode(text + "=="))
_define("REGEXP_CONTAINS", "T T -> BOOL", texts.contains_match, "STRING")
_define("REGEXP_EXTRACT REGEXP_SUBSTR", "T T INT64? INT64? -> T", texts.nth_match, "STRING")
_define("REGEXP_EXTRACT_ALL", "T T -> ARRAY<T>", texts.matches, "STRING")
_define("REGEXP_REPLACE", "T T T -> T", texts.replace_matches, "STRING")

_define("DATE", "INT64 INT64 INT64 -> DATE", date)
_define("DATE", "TIMESTAMP STRING? -> DATE", lambda *given: datetimes.civil(*given).date())
_define("DATE", "T -> DATE", lambda value: datetimes.civil(value).date(), "DATE DATETIME")
_define("TIME", "INT64 INT64 INT64 -> TIME", time)
_define("TIME", "T -> TIME", lambda value: datetimes.civil(value).time(), "TIME DATETIME")
_define("TIME", "TIMESTAMP STRING? -> TIME", lambda *given: datetimes.civil(*given).time())
_define("DATETIME", "T T T T T T -> DATETIME", datetime, "INT64")
_define("DATETIME", "T -> DATETIME", datetimes.civil, "DATETIME DATE")
_define("DATETIME", "DATE TIME -> DATETIME", datetime.combine)
_define("DATETIME", "TIMESTAMP STRING? -> DATETIME", datetimes.civil)
_define("TIMESTAMP", "STRING STRING? -> TIMESTAMP", values.parse_timestamp)
_define(
    "TIMESTAMP",
    "T STRING? -> TIMESTAMP",
    lambda value, zone="": values.in_zone(datetimes.civil(value, zone), zone),
    _DATED,
)
for _kind in TIMES:
    # Each family also takes the other dated types. A string literal takes the first listed.
    _over = "TIME" if _kind == "TIME" else f"{_kind} {_DATED.replace(f'{_kind} ', '')}"
    _define(f"{_kind}_ADD", "T INTERVAL -> T", datetimes.add, _over)
    _define(f"{_kind}_SUB", "T INTERVAL -> T", datetimes.subtract, _over)
    _define(f"{_kind}_DIFF", "T T STRING -> INT64", datetimes.difference, _over)
    _define(f"{_kind}_TRUNC", "T STRING -> T", datetimes.truncate, _over)
    _define(f"FORMAT_{_kind}", "STRING T -> STRING", datetimes.format_moment, _over)
for _kind in _DATED.split():
    _define(f"{_kind}_TRUNC", "T STRING STRING -> T", datetimes.truncate, "TIMESTAMP")
    _define(f"FORMAT_{_kind}", "STRING TIMESTAMP STRING -> STRING", datetimes.format_moment)
_define("LAST_DAY", "T STRING? -> DATE", datetimes.last_day, "DATE DATETIME")
_define("PARSE_DATE", "STRING STRING -> DATE", lambda *a: datetimes.parse_moment(*a).date())
_define("PARSE_TIME", "STRING STRING -> TIME", lambda *a: datetimes.parse_moment(*a).time())
_define("PARSE_DATETIME", "STRING STRING -> DATETIME", datetimes.parse_moment)
_define("PARSE_TIMESTAMP", "STRING STRING STRING? -> TIMESTAMP", datetimes.parse_instant)
for _name, _micros in {"SECONDS": 10**6, "MILLIS": 1000, "MICROS": 1}.items():
    _since = partial(datetimes.since_epoch, micros_per_unit=_micros)
    _define(f"UNIX_{_name}", "TIMESTAMP -> INT64", _since)
    _define(f"TIMESTAMP_{_name}", "INT64 -> TIMESTAMP", partial(_from_epoch, _micros))
_define("UNIX_DATE", "DATE -> INT64", lambda day: (day - values.EPOCH.date()).days)
_define("DATE_FROM_UNIX_DATE", "INT64 -> DATE", lambda n: values.EPOCH.date() + timedelta(n))
_define("GENERATE_DATE_ARRAY", "T T INTERVAL? -> ARRAY<T>", datetimes.series, "DATE")
_define("GENERATE_TIMESTAMP_ARRAY", "T T INTERVAL -> ARRAY<T>", datetimes.series, "TIMESTAMP")
_define("MAKE_INTERVAL", "T? T? T? T? T? T? -> INTERVAL", datetimes.make_interval, "INT64")
_define("RANGE", "T T -> RANGE<T>", make_range, _DATED, takes_nulls=True)
_define("RANGE_CONTAINS", "RANGE<T> T -> BOOL", _holds, _DATED)
_define("RANGE_START", "RANGE<T> -> T", operator.itemgetter(0), _DATED)
_define("RANGE_END", "RANGE<T> -> T", operator.itemgetter(1), _DATED)

_define("PARSE_JSON", "STRING -> JSON", json_functions.parse_json)
for _kind in ("STRING", "INT64", "FLOAT64", "BOOL"):
    _define(_kind, f"JSON -> {_kind}", partial(json_functions.to_scalar, _kind))
_define("STRING", "TIMESTAMP STRING? -> STRING", time_zones.format_instant)
_define("JSON_TYPE", "JSON -> STRING", json_functions.type_name)
_define("JSON_QUERY JSON_EXTRACT", "STRING STRING -> STRING", json_functions.query_text)
_define("JSON_QUERY JSON_EXTRACT", "JSON STRING -> JSON", json_functions.query_json)
for _names, _result, _function in (
    ("JSON_VALUE JSON_EXTRACT_SCALAR", "STRING", json_functions.value),
    ("JSON_QUERY_ARRAY JSON_EXTRACT_ARRAY", "ARRAY<T>", json_functions.query_array),
    ("JSON_VALUE_ARRAY JSON_EXTRACT_STRING_ARRAY", "ARRAY<STRING>", json_functions.value_array),
):
    _define(_names, f"T STRING? -> {_result}", _function, "STRING JSON")

_define("ST_GEOGPOINT", "FLOAT64 FLOAT64 -> GEOGRAPHY", _point)
_define("ST_GEOGFROMTEXT", "STRING BOOL? -> GEOGRAPHY", geography.normalise)
_define("ST_GEOGFROMWKB", "BYTES -> GEOGRAPHY", geography.from_wkb)
_define("ST_ASTEXT", "GEOGRAPHY -> STRING", str)
_define("ST_ASBINARY", "GEOGRAPHY -> BYTES", geography.to_wkb)
_define("ST_X", "GEOGRAPHY -> FLOAT64", partial(_coordinate, 0))
_define("ST_Y", "GEOGRAPHY -> FLOAT64", partial(_coordinate, 1))
