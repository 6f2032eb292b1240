"""The entries of each OPTIONS list, the API property behind each, and its SQL value."""

import json
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from bqsync.model.objects import bare_key
from bqsync.model.schema import Json
from bqsync.model.times import from_ms
from bqsync.sql.templates import string
from bqsync.state.labels import users_labels

Formatter = Callable[[Any], str | None]
# Each row is an option, the dotted path of its property, and its formatter.
OptionTable = tuple[tuple[str, str, Formatter], ...]

_LAST_MS = 253_402_300_799_999


def option_values(resource: Json, table: OptionTable) -> dict[str, str]:
    """Return the SQL value of each option that the resource sets. A later row overrides."""
    found = {}
    for option, path, formatter in table:
        value = value_at(resource, path)
        if value not in (None, [], {}) and (text := formatter(value)) is not None:
            found[option] = text
    return found


def properties(table: OptionTable) -> set[str]:
    """Return the top-level properties that an option table reads."""
    return {path.partition(".")[0] for _, path, _ in table}


def value_at(resource: Json, path: str) -> Any:
    value: Any = resource
    for key in path.split("."):
        value = (value or {}).get(key)
    return value


def _text(value: str) -> str | None:
    return string(value) if value else None


def _choice(value: str) -> str | None:
    return None if value.endswith("_UNSPECIFIED") else _text(value)


def _texts(values: Iterable[str]) -> str:
    return f"[{', '.join(map(string, values))}]"


def _pairs(values: Mapping[str, str]) -> str | None:
    pairs = [f"({string(key)}, {string(value or '')})" for key, value in sorted(values.items())]
    return f"[{', '.join(pairs)}]" if pairs else None


def _labels(labels: Mapping[str, str]) -> str | None:
    return _pairs(users_labels(labels))


def _flag(value: object) -> str:
    return "TRUE" if value else "FALSE"


def _if_set(value: object) -> str | None:
    return "TRUE" if value else None


def _number(value: str | float) -> str:
    number = float(value)
    return str(int(number)) if number.is_integer() else repr(number)


def _days(milliseconds: str) -> str:
    return _number(int(milliseconds) / 86_400_000)


def _minutes(milliseconds: str) -> str:
    return _number(int(milliseconds) / 60_000)


def _timestamp(milliseconds: str) -> str:
    # The API takes later instants than SQL can write.
    moment = from_ms(min(int(milliseconds), _LAST_MS))
    return f"TIMESTAMP {string(moment.isoformat(' '))}"


def _interval(value: str) -> str:
    return f"INTERVAL {string(value)} YEAR TO SECOND"


def _key(name: str) -> str | None:
    return _text(bare_key(name))


def _snake_json(value: Json) -> str:
    return string(json.dumps(_snake_keys(value), sort_keys=True))


def _snake_keys(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    return {
        "".join(f"_{c.lower()}" if c.isupper() else c for c in key): _snake_keys(inner)
        for key, inner in value.items()
    }


_DESCRIBED: OptionTable = (
    ("description", "description", _text),
    ("friendly_name", "friendlyName", _text),
    ("labels", "labels", _labels),
    ("tags", "resourceTags", _pairs),
)
_EXPIRY: OptionTable = (("expiration_timestamp", "expirationTime", _timestamp),)
_STALENESS: OptionTable = (("max_staleness", "maxStaleness", _interval),)
_KEY: OptionTable = (("kms_key_name", "encryptionConfiguration.kmsKeyName", _key),)

SCHEMA: OptionTable = (
    ("location", "location", _text),
    *_DESCRIBED,
    ("default_kms_key_name", "defaultEncryptionConfiguration.kmsKeyName", _key),
    ("default_table_expiration_days", "defaultTableExpirationMs", _days),
    ("default_partition_expiration_days", "defaultPartitionExpirationMs", _days),
    ("default_rounding_mode", "defaultRoundingMode", _choice),
    ("is_case_insensitive", "isCaseInsensitive", _if_set),
    ("max_time_travel_hours", "maxTimeTravelHours", _number),
    ("storage_billing_model", "storageBillingModel", _choice),
)
COLUMN: OptionTable = (
    ("description", "description", _text),
    ("rounding_mode", "roundingMode", _choice),
)
TABLE: OptionTable = (
    *_DESCRIBED,
    *_EXPIRY,
    ("partition_expiration_days", "timePartitioning.expirationMs", _days),
    ("require_partition_filter", "timePartitioning.requirePartitionFilter", _if_set),
    ("require_partition_filter", "requirePartitionFilter", _if_set),
    ("default_rounding_mode", "defaultRoundingMode", _choice),
    *_STALENESS,
    *_KEY,
)
VIEW: OptionTable = (*_DESCRIBED, *_EXPIRY, ("privacy_policy", "view.privacyPolicy", _snake_json))
MATERIALIZED_VIEW: OptionTable = (
    *_DESCRIBED,
    *_EXPIRY,
    ("enable_refresh", "materializedView.enableRefresh", _flag),
    ("refresh_interval_minutes", "materializedView.refreshIntervalMs", _minutes),
    ("allow_non_incremental_definition", "materializedView.allowNonIncrementalDefinition", _if_set),
    ("max_staleness", "materializedView.maxStaleness", _interval),
    *_STALENESS,
    *_KEY,
)
EXTERNAL_TABLE: OptionTable = (*_DESCRIBED, *_EXPIRY, *_STALENESS)
# These paths start at `externalDataConfiguration`.
EXTERNAL_DATA: OptionTable = (
    ("format", "sourceFormat", _text),
    ("uris", "sourceUris", _texts),
    ("compression", "compression", lambda value: None if value == "NONE" else _text(value)),
    ("max_bad_records", "maxBadRecords", _number),
    ("ignore_unknown_values", "ignoreUnknownValues", _if_set),
    ("decimal_target_types", "decimalTargetTypes", _texts),
    (
        "file_set_spec_type",
        "fileSetSpecType",
        lambda v: _text(v.removeprefix("FILE_SET_SPEC_TYPE_")),
    ),
    ("json_extension", "jsonExtension", _choice),
    ("metadata_cache_mode", "metadataCacheMode", _choice),
    ("object_metadata", "objectMetadata", _choice),
    ("reference_file_schema_uri", "referenceFileSchemaUri", _text),
    ("time_zone", "timeZone", _text),
    ("date_format", "dateFormat", _text),
    ("datetime_format", "datetimeFormat", _text),
    ("time_format", "timeFormat", _text),
    ("timestamp_format", "timestampFormat", _text),
    ("field_delimiter", "csvOptions.fieldDelimiter", _text),
    ("skip_leading_rows", "csvOptions.skipLeadingRows", _number),
    # An empty quote or null marker differs from one that is not set.
    ("quote", "csvOptions.quote", string),
    ("null_marker", "csvOptions.nullMarker", string),
    ("null_markers", "csvOptions.nullMarkers", _texts),
    ("allow_quoted_newlines", "csvOptions.allowQuotedNewlines", _if_set),
    ("allow_jagged_rows", "csvOptions.allowJaggedRows", _if_set),
    ("encoding", "csvOptions.encoding", _text),
    ("preserve_ascii_control_characters", "csvOptions.preserveAsciiControlCharacters", _if_set),
    ("source_column_match", "csvOptions.sourceColumnMatch", _choice),
    ("encoding", "jsonOptions.encoding", _text),
    ("enable_logical_types", "avroOptions.useAvroLogicalTypes", _flag),
    ("enum_as_string", "parquetOptions.enumAsString", _if_set),
    ("enable_list_inference", "parquetOptions.enableListInference", _if_set),
    ("sheet_range", "googleSheetsOptions.range", _text),
    ("skip_leading_rows", "googleSheetsOptions.skipLeadingRows", _number),
    ("bigtable_options", "bigtableOptions", lambda v: string(json.dumps(v, sort_keys=True))),
    ("hive_partition_uri_prefix", "hivePartitioningOptions.sourceUriPrefix", _text),
    ("require_hive_partition_filter", "hivePartitioningOptions.requirePartitionFilter", _if_set),
)
ROUTINE: OptionTable = (
    ("description", "description", _text),
    ("data_governance_type", "dataGovernanceType", _choice),
    ("library", "importedLibraries", _texts),
    ("endpoint", "remoteFunctionOptions.endpoint", _text),
    ("user_defined_context", "remoteFunctionOptions.userDefinedContext", _pairs),
    ("max_batching_rows", "remoteFunctionOptions.maxBatchingRows", _number),
    ("entry_point", "pythonOptions.entryPoint", _text),
    ("packages", "pythonOptions.packages", _texts),
    ("runtime_version", "externalRuntimeOptions.runtimeVersion", _text),
    ("container_memory", "externalRuntimeOptions.containerMemory", _text),
    ("container_cpu", "externalRuntimeOptions.containerCpu", _number),
    ("max_batching_rows", "externalRuntimeOptions.maxBatchingRows", _number),
    (
        "container_request_concurrency",
        "externalRuntimeOptions.containerRequestConcurrency",
        _number,
    ),
)
PROCEDURE: OptionTable = (
    ("description", "description", _text),
    ("strict_mode", "strictMode", _flag),
)
SPARK_PROCEDURE: OptionTable = (
    ("description", "description", _text),
    ("engine", "sparkOptions", lambda _: string("SPARK")),
    ("runtime_version", "sparkOptions.runtimeVersion", _text),
    ("container_image", "sparkOptions.containerImage", _text),
    ("properties", "sparkOptions.properties", _pairs),
    ("main_file_uri", "sparkOptions.mainFileUri", _text),
    ("main_class", "sparkOptions.mainClass", _text),
    ("py_file_uris", "sparkOptions.pyFileUris", _texts),
    ("jar_uris", "sparkOptions.jarUris", _texts),
    ("file_uris", "sparkOptions.fileUris", _texts),
    ("archive_uris", "sparkOptions.archiveUris", _texts),
)
