"""SQL expressions that mask a column, and that sample rows. Each keeps its column's type."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass

from bqsync.model.schema import Json, Path, walk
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


def hashed(value: str, field: Json, level: int) -> str:
    """Return a salted hash of the value, or of each of its elements. NULL stays NULL."""

    def change(one: str) -> str:
        text = one if field["type"] == "BYTES" else f"CAST({_as_text(one, field)} AS BYTES)"
        digest = f"SHA256(CONCAT(CAST(@{SALT_PARAMETER} AS BYTES), {text}))"
        if field["type"] in ("STRING", "BYTES"):
            whole = f"TO_HEX({digest})" if field["type"] == "STRING" else digest
            return f"SUBSTR({whole}, 1, {field['maxLength']})" if "maxLength" in field else whole
        number = f"FARM_FINGERPRINT({digest})"
        digits = int(field.get("precision", 99)) - int(field.get("scale", 0))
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


MASKS = {
    "hash": NamedMask(hashed, _why_not_hashed, needs_salt=True),
    "null": NamedMask(null, _why_not_null),
}


def needs_salt(names: Iterable[str]) -> bool:
    """Whether any of these masks is salted."""
    return any(MASKS[name].needs_salt for name in names if name in MASKS)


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
    named = find_references(f"{start}{expression}{end}", default_project=project)
    paths = {(found.name.dataset.lower(), found.name.name.lower()) for found in named}
    paths |= {(found.name.project.lower(), found.name.dataset.lower()) for found in named}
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
