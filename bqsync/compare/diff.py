"""What differs between an object as it is and as it should be."""

from collections.abc import Iterator

from bqsync.compare import schema
from bqsync.model.objects import Kind, Object, key_of
from bqsync.model.partitioning import Partitioning, partitioned_alike
from bqsync.model.schema import Json, Path, map_fields, merge_patch, policy_tags, walk, without
from bqsync.model.source import Source
from bqsync.read.resources import fields_of, normal_routine, normal_table

_ANY_KIND = ("description", "friendlyName", "expirationTime")
_REPLACED_WHOLE = {
    # On an ordinary table, the API takes maxStaleness but does not store it.
    Kind.TABLE: (
        *_ANY_KIND,
        "clustering",
        "defaultCollation",
        "defaultRoundingMode",
        "requirePartitionFilter",
    )
}
_WORDS = {
    "defaultCollation": "default collation",
    "defaultRoundingMode": "rounding mode",
    "encryptionConfiguration": "key",
    "expirationTime": "expiry",
    "friendlyName": "friendly name",
    "materializedView": "refresh settings",
    "maxStaleness": "staleness",
    "requirePartitionFilter": "partition filter",
    "tableConstraints": "primary key",
    "timePartitioning": "partition expiry",
    "view": "definition",
}


def table_patch(kind: Kind, *, destination: Json, desired: Json) -> Json:
    """Return the next patch towards `desired`, or {}. Foreign keys and our labels are left out."""
    existing = normal_table(destination)
    keys = _REPLACED_WHOLE.get(kind, (*_ANY_KIND, "maxStaleness"))
    patch: Json = {key: desired.get(key) for key in keys if existing.get(key) != desired.get(key)}
    if patch.get("requirePartitionFilter", True) is None:
        patch["requirePartitionFilter"] = False
    if labels := merge_patch(existing.get("labels", {}), desired.get("labels", {})):
        patch["labels"] = labels
    for section in ("view", "timePartitioning"):
        if section in desired and (
            change := merge_patch(existing.get(section, {}), desired[section])
        ):
            patch[section] = desired[section] | change
    if change := merge_patch(_refresh(existing), _refresh(desired)):
        patch["materializedView"] = change
    if key_of(existing) and key_of(desired) not in (None, key_of(existing)):
        patch["encryptionConfiguration"] = desired["encryptionConfiguration"]
    if _primary_key(existing) != _primary_key(desired):
        patch["tableConstraints"] = {
            "primaryKey": _primary_key(desired),
            **_without_self_references(destination),
        }
    # A new query brings a new schema, whose descriptions have to wait for the next patch.
    if "view" not in patch and (fields := _next_fields(kind, existing, desired)) != fields_of(
        existing
    ):
        patch["schema"] = {"fields": fields}
    return patch


def is_stale_view(*, source: Source, destination: Object) -> bool:
    """Whether the source was saved later than its copy, and got other columns by that.

    A view's stored columns are those of its last save. If the copy is the newer one, it is right.
    """
    if source.kind is not Kind.VIEW or source.modified_ms <= destination.modified_ms:
        return False
    ours, theirs = (
        [(path, field["type"], field["mode"] == "REPEATED") for path, field in walk(view.fields)]
        for view in (destination, source)
    )
    return bool(theirs) and ours != theirs


def describe(patch: Json) -> str:
    """Name the properties that a patch changes.

    >>> describe({"view": {}, "labels": {}})
    'definition, labels'
    """
    return ", ".join(_WORDS.get(key, key) for key in patch)


def replacement_reasons(kind: Kind, *, destination: Json, desired: Json) -> Iterator[str]:
    """Yield each difference that no patch can remove."""
    existing = normal_table(destination)
    if kind is Kind.VIEW:
        if explicit_names(existing) != explicit_names(desired):
            yield "its column names changed"
        elif explicit_names(desired) and definition_sql(existing) != definition_sql(desired):
            # A patch of the query may lose the names.
            yield "its definition changed"
        return
    was, wanted = Partitioning.of(existing), Partitioning.of(desired)
    if kind is Kind.TABLE:
        yield from schema.unpatchable(destination=fields_of(existing), desired=fields_of(desired))
    if not partitioned_alike(was, wanted):
        yield f"partitioning changes from {was or 'none'} to {wanted or 'none'}"
    if kind is not Kind.MATERIALIZED_VIEW and bool(key_of(existing)) != bool(key_of(desired)):
        yield "it gains a key" if key_of(desired) else "it loses its key"
    if kind is not Kind.TABLE and _fixed_definition(existing) != _fixed_definition(desired):
        yield "its definition changed"


def foreign_keys(resource: Json) -> list[Json]:
    """Return the foreign keys, without the names that BigQuery made up for unnamed ones."""
    keys = (resource.get("tableConstraints") or {}).get("foreignKeys") or ()
    return [without(key, "name") if "$" in key.get("name", "$") else key for key in keys]


def without_foreign_keys(resource: Json) -> Json:
    constraints = without(resource.get("tableConstraints", {}), "foreignKeys")
    rest = without(resource, "tableConstraints")
    return rest | {"tableConstraints": constraints} if constraints else rest


def routine_differences(*, destination: Json, desired: Json) -> list[str]:
    """Name the properties that differ."""
    existing, wanted = ({"language": "SQL"} | normal_routine(r) for r in (destination, desired))
    return sorted(merge_patch(existing, wanted))


def definition_sql(resource: Json) -> str:
    section = resource.get("view") or resource.get("materializedView") or {}
    return str(section.get("query") or resource.get("definitionBody", ""))


def _refresh(table: Json) -> Json:
    view = table.get("materializedView", {})
    return {key: view[key] for key in ("enableRefresh", "refreshIntervalMs") if key in view}


def _primary_key(table: Json) -> Json | None:
    key: Json | None = table.get("tableConstraints", {}).get("primaryKey")
    return key


def _without_self_references(table: Json) -> Json:
    """Drop foreign keys to the table itself, which BigQuery requires before its key changes."""
    keys = (table.get("tableConstraints") or {}).get("foreignKeys") or ()
    others = [key for key in keys if key["referencedTable"] != table.get("tableReference")]
    return {"foreignKeys": others or None} if len(others) < len(keys) else {}


def _fixed_definition(table: Json) -> tuple[object, ...]:
    view = without(table.get("materializedView", {}), *_refresh(table))
    external = without(table.get("externalDataConfiguration", {}), "schema")
    if hive := external.get("hivePartitioningOptions"):
        external["hivePartitioningOptions"] = without(hive, "fields")
    fields = fields_of(table) if external else []
    columns = schema.columns_digest(fields), policy_tags(fields)
    return view, table.get("clustering"), external, columns


def explicit_names(view: Json) -> list[str]:
    """Return the names in `CREATE VIEW v (a, b)`, which only the schema keeps."""
    explicit = view.get("view", {}).get("useExplicitColumnNames")
    return [field["name"] for field in fields_of(view)] if explicit else []


def _next_fields(kind: Kind, existing: Json, desired: Json) -> list[Json]:
    if kind is Kind.TABLE:
        return schema.patched_fields(destination=fields_of(existing), desired=fields_of(desired))
    if kind is Kind.MATERIALIZED_VIEW:
        # BigQuery refuses any change to its schema, even to a description.
        return fields_of(existing)
    # A view's columns follow from its query, and go stale; only their descriptions are synced.
    texts = {path: field.get("description") for path, field in walk(fields_of(desired))}

    def described(path: Path, field: Json) -> Json:
        text = texts.get(path, field.get("description"))
        return field | {"description": text} if text else without(field, "description")

    return map_fields(fields_of(existing), described)
