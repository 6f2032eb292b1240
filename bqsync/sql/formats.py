"""Which file format carries a schema unchanged, and what no route can carry."""

import re
from dataclasses import dataclass
from typing import Literal

from bqsync.model.schema import Fields, Json, walk

_PLAIN = frozenset({"INTEGER", "BOOLEAN", "STRING", "BYTES", "DATE", "TIME", "RECORD"})
# Avro writes DATETIME as a string that it will not load. Both formats refuse RANGE, document no
# INTERVAL export, and write GEOGRAPHY as WKT, from which a load picks the smaller polygon.
_AVRO_TYPES = _PLAIN | {"FLOAT", "NUMERIC", "BIGNUMERIC", "TIMESTAMP", "JSON"}
# JSON files promise neither the digits of numbers and timestamps nor JSON null apart from NULL.
_JSON_TYPES = _PLAIN | {"DATETIME"}
_KNOWN_TYPES = _AVRO_TYPES | {"DATETIME", "GEOGRAPHY", "INTERVAL", "RANGE"}
_KNOWN_PROPERTIES = frozenset(
    {
        "collation",
        "defaultValueExpression",
        "description",
        "fields",
        "maxLength",
        "mode",
        "name",
        "policyTags",
        "precision",
        "rangeElementType",
        "roundingMode",
        "scale",
        "type",
    }
)
_PROPERTY_PHRASES = {
    "dataGovernanceTagsInfo": "has data governance tags",
    "dataPolicies": "has data policies",
    "dataPolicyList": "has data policies",
    "generatedColumn": "is a generated column",
    "timestampPrecision": "has picosecond precision",
}
_PLAIN_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


@dataclass(frozen=True, slots=True)
class Transport:
    """`format` is None where rows must be encoded in SQL. `why` names the column that decides."""

    format: Literal["AVRO", "NEWLINE_DELIMITED_JSON"] | None
    why: str


def choose_format(fields: Fields) -> Transport:
    """Choose the format of a free extract job, if one brings every value back.

    >>> choose_format([{"name": "seen", "type": "DATETIME"}]).why
    'Avro cannot carry seen (DATETIME)'
    """
    columns = [(".".join(path), field) for path, field in walk(fields)]
    avro = next((f"{n} ({why})" for n, f in columns if (why := _obstacle(f, _AVRO_TYPES))), None)
    if avro is None:
        return Transport("AVRO", "Avro carries every column")
    json = next((f"{n} ({why})" for n, f in columns if (why := _json_obstacle(f))), None)
    if json is None:
        return Transport("NEWLINE_DELIMITED_JSON", f"Avro cannot carry {avro}")
    if json == avro:
        return Transport(None, f"neither Avro nor JSON can carry {avro}")
    return Transport(None, f"Avro cannot carry {avro}, nor JSON {json}")


def unknown_properties(fields: Fields) -> list[str]:
    """Describe each type or property of a column that bqsync cannot promise to carry."""
    phrases = []
    for path, field in walk(fields):
        column = f"column {'.'.join(path)}"
        if field["type"] not in _KNOWN_TYPES:
            phrases.append(f"{column} has the unknown type {field['type']}")
        phrases += [
            f"{column} {_PROPERTY_PHRASES.get(key, f'has the unknown property {key}')}"
            for key, value in field.items()
            if key not in _KNOWN_PROPERTIES and _is_set(value)
        ]
    return list(dict.fromkeys(phrases))


def is_plain_name(name: str) -> bool:
    """Tell a name that Avro allows from a flexible one."""
    return _PLAIN_NAME.fullmatch(name) is not None


def _obstacle(field: Json, types: frozenset[str]) -> str | None:
    if field["type"] not in types:
        return str(field["type"])
    return None if is_plain_name(field["name"]) else "a flexible name"


def _json_obstacle(field: Json) -> str | None:
    # An extract leaves NULLs out of JSON, and a load fills what is left out with the default.
    has_default = "defaultValueExpression" in field
    return _obstacle(field, _JSON_TYPES) or ("a default value" if has_default else None)


def _is_set(value: object) -> bool:
    if isinstance(value, dict):
        return any(map(_is_set, value.values()))
    return value not in (None, "", [])
