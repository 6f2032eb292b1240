"""SQL expressions that mask a column, and that sample rows. Each keeps its column's type."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from bqsync.model.schema import Json, Path, walk
from bqsync.sql import fakes
from bqsync.sql.expressions import ROW, convert, member, struct, uncollated
from bqsync.sql.rewrite import find_references, rewrite_sql
from bqsync.sql.templates import identifier

SALT_PARAMETER = "bqsync_salt"
# Precedes a user's SQL, so that the errors of its jobs, which can quote values, are withheld.
RULE_MARKER = "/* rule */"
# Hashed dates and times lie between 1970 and 2069.
_DAYS = 36_525
_SAMPLE_STEPS = 1_000_000
_FROM_NUMBER = {
    "INTEGER": "{number}",
    "NUMERIC": "CAST({number} AS NUMERIC)",
    "BIGNUMERIC": "CAST({number} AS BIGNUMERIC)",
    "FLOAT": "CAST({number} AS FLOAT64)",
    "DATE": f"DATE_FROM_UNIX_DATE(ABS(MOD({{number}}, {_DAYS})))",
    "TIMESTAMP": "{instant}",
    "DATETIME": "DATETIME({instant}, 'UTC')",
    "TIME": "TIME({instant}, 'UTC')",
}
HASHABLE = ("STRING", "BYTES", *_FROM_NUMBER)
_TIMES = ("DATE", "DATETIME", "TIMESTAMP", "TIME")
_SHIFT = re.compile(r"shift:([1-9][0-9]{0,4})d")
# Marks a field whose values are hashed in lower case, as it joins one that ignores case.
FOLDED = "ignoresCase"
_TYPE_NAMES = {"INTEGER": "INT64", "FLOAT": "FLOAT64", "BOOLEAN": "BOOL"}

# Gives the masked value, from the value and its field.
Mask = Callable[[str, Json, int], str]


def masked(value: str, field: Json, masks: Mapping[Path, Mask], level: int = 0) -> str:
    """Apply masks to a field. Their paths are in lower case, and start below the field."""
    if () in masks:
        return masks[()](value, field, level)

    def rebuilt(record: str) -> str:
        return struct(
            (
                masked(member(record, child["name"]), child, below(masks, child), level + 1),
                identifier(child["name"]),
            )
            for child in field["fields"]
        )

    if masks or any(inner.get("collation") for _, inner in walk(field.get("fields", ()))):
        return convert(value, field, rebuilt, level)
    # COLLATE takes one string, and no array.
    return convert(value, field, lambda one: uncollated(one, field), level)


def below(masks: Mapping[Path, Mask], field: Json) -> dict[Path, Mask]:
    """Return the masks on this field or inside it, with its name taken off their paths."""
    return {path[1:]: mask for path, mask in masks.items() if path[0] == field["name"].lower()}


def salted(text: str) -> str:
    """Return the salted SHA-256 of a string or of bytes."""
    return f"SHA256(CONCAT(CAST(@{SALT_PARAMETER} AS BYTES), CAST({text} AS BYTES)))"


def ignores_case(field: Json) -> bool:
    return bool(field.get("collation") or field.get(FOLDED))


def hashed(value: str, field: Json, level: int) -> str:
    """Return a salted hash of the value, or of each of its elements. NULL stays NULL."""

    def change(one: str) -> str:
        text = one if field["type"] == "BYTES" else _as_text(one, field)
        digest = salted(f"LOWER({text})" if ignores_case(field) else text)
        if field["type"] in ("STRING", "BYTES"):
            whole = f"TO_HEX({digest})" if field["type"] == "STRING" else digest
            return f"SUBSTR({whole}, 1, {field['maxLength']})" if "maxLength" in field else whole
        number = f"FARM_FINGERPRINT({digest})"
        digits = _digits(field)
        number = f"MOD({number}, {10**digits})" if digits < 19 else number
        instant = f"TIMESTAMP_MICROS(ABS(MOD({number}, {_DAYS * 86_400 * 10**6})))"
        return _FROM_NUMBER[field["type"]].format(number=number, instant=instant)

    return convert(value, field, change, level)


def null(_value: str, field: Json, _level: int) -> str:
    """Return NULL, or an empty array, without naming the column, which may be protected."""
    name = type_name(field)
    return f"{name}[]" if field["mode"] == "REPEATED" else f"CAST(NULL AS {name})"


@dataclass(frozen=True)
class NamedMask:
    """A mask that a rule gives by name. `why_unfit` finishes the sentence "the column is ..."."""

    sql: Mask
    why_unfit: Callable[[Json], str | None]
    needs_salt: bool = False


def _why_not_hashed(field: Json) -> str | None:
    fits = field["type"] in HASHABLE
    return None if fits else f'{field["type"]}, which "hash" cannot keep; use "null" or "sql:"'


def _why_not_null(field: Json) -> str | None:
    fits = field["mode"] != "REQUIRED"
    return None if fits else 'REQUIRED, so it cannot be "null"; use "hash" or "sql:"'


def _fake(name: str, make: Callable[[str, fakes.Digest], str], least: int = 0) -> NamedMask:
    """Return a mask for strings. It needs `least` characters, or is cut to the column's width."""

    def sql(value: str, field: Json, level: int) -> str:
        def change(one: str) -> str:
            fake = make(uncollated(one, field), lambda text: salted(f"LOWER({text})"))
            is_cut = "maxLength" in field and not least
            return f"SUBSTR({fake}, 1, {field['maxLength']})" if is_cut else fake

        return convert(value, field, change, level)

    def why_unfit(field: Json) -> str | None:
        if field["type"] != "STRING":
            return f'{field["type"]}, and "{name}" gives a STRING; use "hash", "null" or "sql:"'
        if int(field.get("maxLength", least)) < least:
            width = f"STRING({field['maxLength']})"
            return f'{width}, and "{name}" needs {least} characters; use "digits" or "hash"'
        return None

    return NamedMask(sql, why_unfit, needs_salt=True)


def _shift(days: int) -> NamedMask:
    def sql(value: str, field: Json, level: int) -> str:
        def change(one: str) -> str:
            return fakes.shifted(one, field["type"], salted(_as_text(one, field)), days)

        return convert(value, field, change, level)

    def why_unfit(field: Json) -> str | None:
        fits = field["type"] in _TIMES
        return None if fits else f'{field["type"]}, and "shift" moves only dates and times'

    return NamedMask(sql, why_unfit, needs_salt=True)


MASKS = {
    "hash": NamedMask(hashed, _why_not_hashed, needs_salt=True),
    "null": NamedMask(null, _why_not_null),
    "email": _fake("email", fakes.email, 20),
    "phone": _fake("phone", fakes.phone, 10),
    "name": _fake("name", fakes.name),
    "address": _fake("address", fakes.address),
    "digits": _fake("digits", fakes.digits),
    "card": _fake("card", fakes.card, 16),
    "ip": _fake("ip", fakes.ip, 15),
}


def named(mask: str) -> NamedMask | None:
    """Return the mask of this name, such as `email` or `shift:30d`."""
    shift = _SHIFT.fullmatch(mask)
    return _shift(int(shift[1])) if shift and int(shift[1]) <= _DAYS else MASKS.get(mask)


def needs_salt(names: Iterable[str]) -> bool:
    """Whether any of these named masks is salted."""
    return any(mask.needs_salt for mask in map(named, names) if mask)


def is_fitted(mask: str) -> bool:
    """Whether a mask's values depend on the width or the collation of their column."""
    return mask in ("hash", "name", "address")


def may_merge(mask: str, field: Json, rows: int) -> bool:
    """Whether a mask has a chance, above one in a million, to give two values the same result."""
    if mask != "hash" or field["type"] in (*_TIMES, "FLOAT") or field.get(FOLDED):
        return True
    symbols = {"STRING": 16, "BYTES": 256}.get(field["type"])
    length = min(int(field.get("maxLength", 32)), 32)
    results: int = symbols**length if symbols else min(10 ** _digits(field), 2**64)
    return max(rows, 1000) ** 2 * 10**6 > 2 * results


def shared_width(fields: Sequence[Json]) -> list[Json]:
    """Return for each field what narrows it to the narrowest, where that changes its hash."""
    length, digits = min(map(_length, fields)), min(map(_digits, fields))
    return [
        ({"maxLength": str(length)} if length < _length(field) else {})
        | ({"precision": str(digits), "scale": "0"} if digits < _digits(field) else {})
        for field in fields
    ]


def shared_case(fields: Sequence[Json]) -> list[Json]:
    """Return for each field what makes it ignore case, if another does."""
    is_any = any(map(ignores_case, fields))
    return [{FOLDED: True} if is_any and not ignores_case(field) else {} for field in fields]


def _length(field: Json) -> int:
    whole = 32 if field.get("type") == "BYTES" else 64
    return min(int(field.get("maxLength", whole)), whole)


def _digits(field: Json) -> int:
    return min(int(field.get("precision", 99)) - int(field.get("scale", 0)), 19)


def enclosed(expression: str) -> str:
    """Put a user's expression in parentheses. It may end in a comment."""
    end = "\n" if "#" in expression or "--" in expression else ""
    return f"{RULE_MARKER} ({expression}{end})"


def qualified(expression: str, project: str, fields: Collection[Path]) -> str:
    """Give `project` to each table and function that is named without one. Raises SqlError.

    `fields` are the paths of the row, in lower case. A subquery may read an array among them.

    >>> qualified("id IN (SELECT id FROM sales.guests, address.ids)", "shop", {("address", "ids")})
    'id IN (SELECT id FROM shop.sales.guests, address.ids)'
    """
    start, end = "SELECT (", f"\n) FROM t AS {ROW}"
    names = find_references(f"{start}{expression}{end}", default_project=project)
    paths = {(found.name.dataset.lower(), found.name.name.lower()) for found in names}
    paths |= {(found.name.project.lower(), found.name.dataset.lower()) for found in names}
    # As aliases, the records hide datasets of the same name, as they do in BigQuery.
    end += "".join(f", t AS {identifier(path[0])}" for path in sorted(paths) if path in fields)
    sql = f"{start}{expression}{end}"
    new = rewrite_sql(sql, {}, source_project=project, destination_project=project, qualify=True)
    return new.sql[len(start) : -len(end)]


def sampled(value: str, field: Json, percent: float) -> str:
    """Return a condition that keeps the same keys in every table. It leaves NULL keys out."""
    key = value if field["type"] == "BYTES" else _as_text(value, field)
    kept = max(round(percent * _SAMPLE_STEPS / 100), 1)
    return f"ABS(MOD(FARM_FINGERPRINT({key}), {_SAMPLE_STEPS})) < {kept}"


def type_name(field: Json) -> str:
    """Spell a field's type in SQL, without its parameters.

    >>> type_name({"type": "RECORD", "fields": [{"name": "n", "type": "FLOAT"}]})
    'STRUCT<`n` FLOAT64>'
    """
    name: str = _TYPE_NAMES.get(field["type"]) or field["type"]
    if "fields" in field:
        members = (f"{identifier(f['name'])} {type_name(f)}" for f in field["fields"])
        name = f"STRUCT<{', '.join(members)}>"
    elif "rangeElementType" in field:
        name = f"RANGE<{field['rangeElementType']['type']}>"
    return f"ARRAY<{name}>" if field.get("mode") == "REPEATED" else name


def _as_text(value: str, field: Json) -> str:
    if field["type"] == "TIMESTAMP":
        # A cast would use the time zone of the project that runs the job.
        return f"STRING({value}, 'UTC')"
    return uncollated(value, field) if field["type"] == "STRING" else f"CAST({value} AS STRING)"
