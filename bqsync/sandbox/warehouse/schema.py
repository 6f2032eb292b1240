"""Table schemas as API JSON: their validation, and their translation to and from types."""

import copy
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import pyarrow as pa

from bqsync.sandbox.errors import invalid
from bqsync.sandbox.warehouse.types import SCALARS, Type, array_of, range_of, struct_of

Json = dict[str, Any]

MAX_COLUMNS = 10_000
MAX_DEPTH = 15

# The API accepts both spellings and answers with the legacy one.
_LEGACY = {"INT64": "INTEGER", "FLOAT64": "FLOAT", "BOOL": "BOOLEAN", "STRUCT": "RECORD"}
_STANDARD = {legacy: standard for standard, legacy in _LEGACY.items()} | {
    "DECIMAL": "NUMERIC",
    "BIGDECIMAL": "BIGNUMERIC",
}
_RESERVED_PREFIXES = ("_table_", "_file_", "_partition", "_row_timestamp", "__root__")
_FORBIDDEN_IN_NAMES = frozenset('!"$()*,./;?@[\\]^`{}~')
_DIGITS = {"NUMERIC": (29, 9), "BIGNUMERIC": (38, 38)}


class Schema:
    """A list of API fields, with what is derived from it computed once."""

    def __init__(self, fields: list[Json]) -> None:
        self.fields = fields

    @cached_property
    def type(self) -> Type:
        return struct_of((field["name"], type_of(field)) for field in self.fields)

    @cached_property
    def arrow(self) -> pa.Schema:
        return pa.schema(list(self.type.arrow)) if self.fields else pa.schema([])


def standard_kind(type_name: str) -> str:
    return _STANDARD.get(type_name.upper(), type_name.upper())


def type_of(field: Json) -> Type:
    kind = standard_kind(field["type"])
    if kind == "STRUCT":
        single = struct_of((child["name"], type_of(child)) for child in field["fields"])
    elif kind == "RANGE":
        single = range_of(SCALARS[field["rangeElementType"]["type"].upper()])
    else:
        single = SCALARS[kind]
    return array_of(single) if field.get("mode") == "REPEATED" else single


def field_of(name: str, type_: Type) -> Json:
    """The field that a query reports for a result column."""
    single = type_.element if type_.kind == "ARRAY" else type_
    field: Json = {
        "name": name,
        "type": _LEGACY.get(single.kind, single.kind),
        "mode": "REPEATED" if type_.kind == "ARRAY" else "NULLABLE",
    }
    if single.kind == "STRUCT":
        members = enumerate(single.members, start=1)
        field["fields"] = [field_of(child or f"_field_{i}", t) for i, (child, t) in members]
    elif single.kind == "RANGE":
        field["rangeElementType"] = {"type": single.element.kind}
    return field


def walk_fields(fields: list[Json]) -> Iterator[Json]:
    for field in fields:
        yield field
        yield from walk_fields(field.get("fields") or [])


def normalise_fields(fields: list[Json]) -> list[Json]:
    """Return a validated copy, with types and modes spelled as the API returns them."""
    result = copy.deepcopy(fields)
    _normalise_level(result, depth=1)
    if sum("fields" not in field for field in walk_fields(result)) > MAX_COLUMNS:
        raise invalid(f"Too many total leaf fields, max allowed field count: {MAX_COLUMNS}")
    return result


def _normalise_level(fields: list[Json], depth: int) -> None:
    if not isinstance(fields, list) or not all(isinstance(field, dict) for field in fields):
        raise invalid("Schema fields must be a list of objects")
    seen = set()
    for field in fields:
        for key in [key for key, value in field.items() if value is None]:
            del field[key]
        name = _checked_name(field.get("name"), depth)
        if name.lower() in seen:
            raise invalid(f"Field {name} already exists in schema")
        seen.add(name.lower())
        _normalise_field(field, depth)


def _checked_name(name: object, depth: int) -> str:
    if (
        not isinstance(name, str)
        or not 0 < len(name) <= 300
        or not _FORBIDDEN_IN_NAMES.isdisjoint(name)
        or (depth == 1 and name.lower().startswith(_RESERVED_PREFIXES))
    ):
        raise invalid(
            f'Invalid field name "{name}". Fields must contain the allowed characters, not start '
            "with a reserved prefix, and be at most 300 characters long."
        )
    return name


def _normalise_field(field: Json, depth: int) -> None:
    name, kind = field["name"], standard_kind(str(field.get("type", "")))
    if kind not in SCALARS and kind not in ("STRUCT", "RANGE"):
        raise invalid(f"Invalid value for type: {field.get('type')} is not a valid value")
    field["type"] = _LEGACY.get(kind, kind)
    if "mode" in field:
        field["mode"] = str(field["mode"]).upper()
        if field["mode"] not in ("NULLABLE", "REQUIRED", "REPEATED"):
            raise invalid(f"Invalid value for mode: {field['mode']} is not a valid value")
    if kind == "STRUCT":
        if not field.get("fields"):
            raise invalid(f"Field {name} is type RECORD but has no schema")
        if depth > MAX_DEPTH:
            raise invalid(f"Field {name} is nested deeper than {MAX_DEPTH} levels")
        _normalise_level(field["fields"], depth + 1)
    elif field.pop("fields", None):
        raise invalid(f"Field {name} is not a RECORD but has subfields")
    element = (field.get("rangeElementType") or {}).get("type", "")
    if kind == "RANGE" and element.upper() not in ("DATE", "DATETIME", "TIMESTAMP"):
        raise invalid(f"Field {name} needs a rangeElementType of DATE, DATETIME or TIMESTAMP")
    tags = (field.get("policyTags") or {}).get("names") or []
    if len(tags) > 1 or (tags and kind == "STRUCT"):
        raise invalid(f"Field {name}: only a leaf field can have a policy tag, and at most one")
    if field.get("collation") and kind != "STRING":
        raise invalid(f"Field {name}: collation can only be set on a STRING field")
    _normalise_parameters(field, kind)


def _normalise_parameters(field: Json, kind: str) -> None:
    name = field["name"]
    for key in ("precision", "scale", "maxLength"):
        if key in field:
            field[key] = str(field[key])
            if not field[key].isdecimal():
                raise invalid(f"Field {name}: {key} must be a whole number")
    if "maxLength" in field and kind not in ("STRING", "BYTES"):
        raise invalid(f"Field {name}: maxLength can only be set on STRING or BYTES")
    if "precision" in field or "scale" in field:
        precision, scale = int(field.get("precision", 0)), int(field.get("scale", 0))
        whole_digits, fraction_digits = _DIGITS.get(kind, (-1, -1))
        if scale > fraction_digits or not max(1, scale) <= precision <= scale + whole_digits:
            raise invalid(f"Field {name}: {kind}({precision}, {scale}) is not a valid type")
