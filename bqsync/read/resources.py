"""API resources in one normal form, without what BigQuery fills in by itself."""

from collections.abc import Mapping
from typing import Any

from bqsync.model.objects import Dataset, Kind, Partition, Sides, key_of
from bqsync.model.partitioning import NULL, UNPARTITIONED, WHOLE, Partitioning, is_special
from bqsync.model.schema import Json, normal_fields, without, without_default_collation
from bqsync.state.labels import users_labels

_OUTPUT_ONLY = (
    "buildStatus",
    "cloneDefinition",
    "creationTime",
    "etag",
    "id",
    "kind",
    "lastModifiedTime",
    "location",
    "materializedViewStatus",
    "partitionDefinition",
    "policyMember",
    "replicas",
    "resourceTags",
    "restrictions",
    "routineReference",
    "selfLink",
    "streamingBuffer",
    "tableReference",
    "tableReplicationInfo",
    "type",
)
_TRUE_WHEN_ABSENT = ("enableRefresh", "isAggregate", "strictMode", "useLegacySql")
# An empty value means something in these: a label with no value, a file with no quoting.
_VERBATIM = (
    "externalDataConfiguration",
    "labels",
    "privacyPolicy",
    "remoteFunctionOptions",
    "sparkOptions",
)
_DEFAULT_REFRESH_MS = "1800000"
# A table that a job creates gets these from its dataset, with rows already in it.
_INHERITED = (
    "defaultCollation",
    "defaultPartitionExpirationMs",
    "defaultRoundingMode",
)
_SET_BY_JOB_OR_PATCH = {
    "clustering",
    "description",
    "encryptionConfiguration",
    "expirationTime",
    "friendlyName",
    "labels",
    "rangePartitioning",
    "requirePartitionFilter",
    "schema",
    "tableConstraints",
    "timePartitioning",
}


def normal_table(resource: Json) -> Json:
    """Return a table in its normal form. Unknown keys are kept, so that they travel too."""
    table = {k: v for k, v in without(resource, *_OUTPUT_ONLY).items() if not k.startswith("num")}
    table["labels"] = users_labels(table.get("labels"))
    table["encryptionConfiguration"] = {"kmsKeyName": key_of(table)}
    table["expirationTime"] = _text(table.get("expirationTime"))
    if (timed := table.get("timePartitioning")) is not None:
        if timed.get("requirePartitionFilter"):
            table.setdefault("requirePartitionFilter", True)
        table["timePartitioning"] = {
            "type": timed.get("type", "DAY"),
            "field": timed.get("field"),
            "expirationMs": _text(timed.get("expirationMs")),
        }
    if "view" in table:
        table["view"] = {"useLegacySql": True} | table["view"]
    if view := table.get("materializedView"):
        interval = _text(view.get("refreshIntervalMs")) or _DEFAULT_REFRESH_MS
        view = without(view, "lastRefreshTime") | {"refreshIntervalMs": interval}
        table["materializedView"] = {"enableRefresh": True} | view
    normal: Json = _pruned(without(table, "schema"))
    if fields := table.get("schema", {}).get("fields"):
        normal["schema"] = {"fields": normal_fields(fields)}
    return normal


def normal_routine(resource: Json) -> Json:
    routine: Json = _pruned(without(resource, *_OUTPUT_ONLY))
    return without(routine, "strictMode") if routine.get("strictMode", True) else routine


def fields_of(resource: Json) -> list[Json]:
    fields: list[Json] = resource.get("schema", {}).get("fields", [])
    return fields


def for_insert(kind: Kind, desired: Json) -> Json:
    """Return what to send to tables.insert, which does not take all that tables.get gives."""
    if kind in (Kind.VIEW, Kind.MATERIALIZED_VIEW):
        # BigQuery refuses a schema with a new view, unless it is there to name the columns.
        named = desired.get("view", {}).get("useExplicitColumnNames")
        return desired if named else without(desired, "schema")
    if "hivePartitioningOptions" in desired.get("externalDataConfiguration", ()):
        return _without_hive_keys(desired)
    if kind is not Kind.TABLE or "schema" not in desired:
        return desired
    return desired | {"schema": {"fields": without_default_collation(fields_of(desired))}}


def inherits_defaults(dataset: Dataset) -> bool:
    """Whether a table that a job creates here may get other columns, or lose old partitions."""
    return any(dataset.get(key) for key in _INHERITED)


def a_job_can_create(resource: Json, sides: Sides) -> bool:
    """Whether a job followed by a patch gives exactly this table at the destination."""
    expires = sides.destination.get("defaultTableExpirationMs")
    return (
        not (expires or inherits_defaults(sides.destination))
        and resource.keys() <= _SET_BY_JOB_OR_PATCH
    )


def partition_expiry_ms(resource: Json) -> int | None:
    return int(resource.get("timePartitioning", {}).get("expirationMs") or 0) or None


def has_expired(resource: Json, partitioning: Partitioning | None, name: str, now: float) -> bool:
    """Whether a partition has expired. That counts from the end of its period."""
    expiry = partition_expiry_ms(resource)
    if not expiry or not partitioning or is_special(name):
        return False
    return partitioning.period(name)[1].timestamp() + expiry / 1000 <= now


def stored_partitions(
    resource: Json, listed: Mapping[str, Partition], now: float
) -> dict[str, Partition]:
    """Keep what a copy would carry: not what is empty, expired or in the streaming buffer."""
    partitioning = Partitioning.of(resource)
    stored = {n: p for n, p in listed.items() if n in (NULL, UNPARTITIONED) or not is_special(n)}
    buffered_in = WHOLE if partitioning is None else UNPARTITIONED
    if partitioning is None:
        stored = {n: p for n, p in stored.items() if n == WHOLE}
    if "streamingBuffer" in resource and (mixed := stored.pop(buffered_in, None)):
        rows = int(resource.get("numRows", 0)) - sum(p.rows for p in stored.values())
        if not (partitioning and partitioning.by_ingestion):
            stored[buffered_in] = Partition(
                min(rows, mixed.rows), mixed.size_bytes, mixed.modified_ms
            )
    return {
        name: partition
        for name, partition in stored.items()
        if partition.rows > 0 and not has_expired(resource, partitioning, name, now)
    }


def _without_hive_keys(table: Json) -> Json:
    """Remove the hive keys and their columns, which BigQuery must add by itself."""
    external = table["externalDataConfiguration"]
    hive = external["hivePartitioningOptions"]
    external = external | {"hivePartitioningOptions": without(hive, "fields")}
    if "connectionId" in external or not hive.get("fields"):
        return table | {"externalDataConfiguration": external}
    if external.get("sourceFormat") in ("CSV", "NEWLINE_DELIMITED_JSON"):
        columns = [field for field in fields_of(table) if field["name"] not in hive["fields"]]
        external["schema"] = {"fields": columns}
    return without(table, "schema") | {"externalDataConfiguration": external}


def _text(number: object) -> str | None:
    return None if number is None else str(number)


def _pruned(value: Any) -> Any:
    """Drop what means the same as absent."""
    if isinstance(value, list):
        return [_pruned(item) for item in value]
    if isinstance(value, dict):
        pruned = {k: v if k in _VERBATIM else _pruned(v) for k, v in value.items()}
        return {k: v for k, v in pruned.items() if not _is_unset(k, v)}
    return value


def _is_unset(key: str, value: object) -> bool:
    if value is False:
        return key not in _TRUE_WHEN_ABSENT
    if isinstance(value, str):
        return not value or (value.isupper() and value.endswith("_UNSPECIFIED"))
    return value in (None, [], {})
