"""Table schemas, kept as the API's JSON in one normal form."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

Json = dict[str, Any]
Fields = Sequence[Json]
Path = tuple[str, ...]
# The API accepts both spellings and answers with the older one.
_TYPE_ALIASES = {
    "INT64": "INTEGER",
    "FLOAT64": "FLOAT",
    "BOOL": "BOOLEAN",
    "STRUCT": "RECORD",
    "DECIMAL": "NUMERIC",
    "BIGDECIMAL": "BIGNUMERIC",
}
_NUMBERS = ("maxLength", "precision", "scale", "timestampPrecision")
_SAME_AS_UNSET = {
    "policyTags": {"names": []},
    "roundingMode": "ROUNDING_MODE_UNSPECIFIED",
    "timestampPrecision": "6",
}


def normal_fields(fields: Fields) -> list[Json]:
    """Spell a schema so that two which mean the same compare equal. Unknown keys stay.

    >>> normal_fields([{"name": "id", "type": "int64", "description": ""}])
    [{'name': 'id', 'type': 'INTEGER', 'mode': 'NULLABLE'}]
    """
    return map_fields(fields, lambda _, field: _normal_field(field))


def walk(fields: Fields, parent: Path = ()) -> Iterator[tuple[Path, Json]]:
    """Yield every field at every depth with its path, parents first."""
    for field in fields:
        path = (*parent, field["name"])
        yield path, field
        yield from walk(field.get("fields", ()), path)


def map_fields(
    fields: Fields, change: Callable[[Path, Json], Json], parent: Path = ()
) -> list[Json]:
    """Return a schema in which `change` has replaced every field at every depth."""
    changed = []
    for field in fields:
        path = (*parent, field["name"])
        new = change(path, field)
        if new.get("fields"):
            new = new | {"fields": map_fields(new["fields"], change, path)}
        changed.append(new)
    return changed


def folded(path: Path) -> Path:
    """Column names are not case-sensitive."""
    return tuple(name.lower() for name in path)


def policy_tag(field: Json) -> str | None:
    return next(iter(field.get("policyTags", {}).get("names", ())), None)


def policy_tags(fields: Fields) -> dict[Path, str]:
    return {path: tag for path, field in walk(fields) if (tag := policy_tag(field))}


def without(resource: Json, *keys: str) -> Json:
    return {key: value for key, value in resource.items() if key not in keys}


def merge_patch(old: Mapping[str, object], new: Mapping[str, object]) -> Json:
    """Return the patch that turns one object into another. In a patch, null deletes a key."""
    return {key: new.get(key) for key in {**old, **new} if old.get(key) != new.get(key)}


def _normal_field(field: Json) -> Json:
    normal = field | {key: str(field[key]) for key in _NUMBERS if field.get(key) is not None}
    kind = field["type"].upper()
    normal["type"] = _TYPE_ALIASES.get(kind, kind)
    normal["mode"] = (field.get("mode") or "NULLABLE").upper()
    return {
        key: value
        for key, value in normal.items()
        if value not in (None, "", [], {}) and value != _SAME_AS_UNSET.get(key)
    }


def without_default_collation(fields: Fields) -> list[Json]:
    """Give strings an empty collation, so they take no default that a patch could not remove."""
    return map_fields(fields, lambda _, f: {"collation": ""} | f if f["type"] == "STRING" else f)


def added_columns(*, destination: Fields, desired: Fields) -> list[Path]:
    existing = {folded(path) for path, _ in walk(destination)}
    return [path for path, _ in walk(desired) if folded(path) not in existing]
