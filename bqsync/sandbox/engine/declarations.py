"""The pieces of DDL statements, read into the JSON that the REST API uses for the same things."""

from collections.abc import Callable
from datetime import datetime
from typing import Any

from sqlglot import exp

from bqsync.sandbox.engine import datetimes
from bqsync.sandbox.engine.expressions import compile_expression
from bqsync.sandbox.engine.scope import NameScope
from bqsync.sandbox.engine.syntax import TokenCursor
from bqsync.sandbox.errors import UnsupportedError, invalid_query
from bqsync.sandbox.warehouse import Json
from bqsync.sandbox.warehouse.schema import standard_kind
from bqsync.sandbox.warehouse.table import FINE_GRAINED
from bqsync.sandbox.warehouse.values import parse_timestamp

_INTEGER_ALIASES = ("INT", "SMALLINT", "BIGINT", "TINYINT", "BYTEINT")
_TRUNCATIONS = ("DATE_TRUNC", "DATETIME_TRUNC", "TIMESTAMP_TRUNC")
_MS_PER_DAY = 86_400_000


def _epoch_ms(moment: datetime | str) -> str:
    instant = parse_timestamp(moment) if isinstance(moment, str) else moment
    return str(datetimes.since_epoch(instant, 1000))


def _days(days: float) -> str:
    return str(round(days * _MS_PER_DAY))


# Each option's place in the resource, and how its value is written there.
_OPTIONS: dict[str, tuple[str, Callable[[Any], Any]]] = {
    "description": ("description", str),
    "friendly_name": ("friendlyName", str),
    "labels": ("labels", dict),
    "expiration_timestamp": ("expirationTime", _epoch_ms),
    "partition_expiration_days": ("timePartitioning.expirationMs", _days),
    "require_partition_filter": ("requirePartitionFilter", bool),
    "kms_key_name": ("encryptionConfiguration.kmsKeyName", str),
    "default_rounding_mode": ("defaultRoundingMode", str),
    "rounding_mode": ("roundingMode", str),
    "enable_fine_grained_mutations": (FINE_GRAINED, bool),
    "max_staleness": ("maxStaleness", str),
    "enable_refresh": ("materializedView.enableRefresh", bool),
    "refresh_interval_minutes": ("materializedView.refreshIntervalMs", lambda n: _days(n / 1440)),
    "allow_non_incremental_definition": ("materializedView.allowNonIncrementalDefinition", bool),
    "location": ("location", str),
    "default_table_expiration_days": ("defaultTableExpirationMs", _days),
    "default_partition_expiration_days": ("defaultPartitionExpirationMs", _days),
    "default_kms_key_name": ("defaultEncryptionConfiguration.kmsKeyName", str),
    "max_time_travel_hours": ("maxTimeTravelHours", str),
    "storage_billing_model": ("storageBillingModel", str),
    "is_case_insensitive": ("isCaseInsensitive", bool),
    "format": ("externalDataConfiguration.sourceFormat", str.upper),
    "uris": ("externalDataConfiguration.sourceUris", list),
    "endpoint": ("remoteFunctionOptions.endpoint", str),
    "max_batching_rows": ("remoteFunctionOptions.maxBatchingRows", str),
    "user_defined_context": ("remoteFunctionOptions.userDefinedContext", dict),
    "strict_mode": ("strictMode", bool),
    "library": ("importedLibraries", list),
    "data_governance_type": ("dataGovernanceType", str),
}


def read_options(cursor: TokenCursor, scope: NameScope) -> Json:
    """An OPTIONS(...) list, if one comes next."""
    return read_option_list(cursor, scope) if cursor.accept("OPTIONS") else {}


def read_option_list(cursor: TokenCursor, scope: NameScope) -> Json:
    def read(item: TokenCursor) -> tuple[str, Any]:
        name = item.take().lower()
        item.expect("=")
        return name, scope.plan.evaluate(compile_expression(item.until(",").tree(), scope))

    return dict(cursor.bracketed().each(read))


def apply_options(resource: Json, options: Json) -> None:
    """A NULL removes the setting."""
    for name, value in options.items():
        if name not in _OPTIONS:
            raise UnsupportedError(f"the option {name}")
        place, convert = _OPTIONS[name]
        parent, _, key = place.rpartition(".")
        if parent and parent not in resource and key != "kmsKeyName":
            raise invalid_query(f"The option {name} does not apply to this object")
        holder = resource.setdefault(parent, {}) if parent else resource
        holder.pop(key, None)
        if value is None and key == "kmsKeyName":
            del resource[parent]
        try:
            holder |= {} if value is None else {key: convert(value)}
        except (TypeError, ValueError) as error:
            raise invalid_query(f"Invalid value for the option {name}: {value}") from error


def read_column(cursor: TokenCursor, scope: NameScope) -> Json:
    return {"name": cursor.take()} | _read_column_schema(cursor, scope)


def read_type(cursor: TokenCursor, scope: NameScope) -> Json:
    """A type as routines declare it: a StandardSqlDataType."""
    return _data_type(_read_column_schema(cursor, scope))


def read_columns(cursor: TokenCursor, scope: NameScope) -> Json:
    """The bracketed list of a CREATE TABLE, as its schema and constraints."""
    fields: list[Json] = []
    constraints: Json = {}

    def read(item: TokenCursor) -> None:
        if item.peek() in ("PRIMARY KEY", "FOREIGN KEY", "CONSTRAINT"):
            read_constraint(item, constraints, scope)
            return
        fields.append(read_column(item, scope))
        if item.accept("PRIMARY KEY", "NOT", "ENFORCED"):
            constraints["primaryKey"] = {"columns": [fields[-1]["name"]]}

    list(cursor.bracketed().each(read))
    return {"schema": {"fields": fields}} | (
        {"tableConstraints": constraints} if constraints else {}
    )


def read_constraint(cursor: TokenCursor, constraints: Json, scope: NameScope) -> None:
    if cursor.accept("PRIMARY KEY"):
        if "primaryKey" in constraints:
            raise invalid_query("The table already has a primary key")
        constraints["primaryKey"] = {"columns": read_names(cursor.bracketed())}
    else:
        is_named, if_missing = cursor.accept("CONSTRAINT"), cursor.accept("IF", "NOT", "EXISTS")
        key: Json = {"name": cursor.take()} if is_named else {}
        cursor.expect("FOREIGN KEY")
        own = read_names(cursor.bracketed())
        cursor.expect("REFERENCES")
        key["referencedTable"] = scope.qualify(cursor.path()).reference()
        pairs = zip(own, read_names(cursor.bracketed()), strict=True)
        key["columnReferences"] = [
            {"referencingColumn": a, "referencedColumn": b} for a, b in pairs
        ]
        keys = constraints.setdefault("foreignKeys", [])
        if not is_named or all(other.get("name") != key["name"] for other in keys):
            keys.append(key)
        elif not if_missing:
            raise invalid_query(f"Constraint {key['name']} already exists")
    cursor.expect("NOT", "ENFORCED")


def read_names(cursor: TokenCursor) -> list[str]:
    return list(cursor.each(TokenCursor.take))


def read_layout(cursor: TokenCursor, scope: NameScope) -> Json:
    """DEFAULT COLLATE, PARTITION BY and CLUSTER BY, each if it comes next."""
    layout: Json = {}
    if cursor.accept("DEFAULT", "COLLATE"):
        layout["defaultCollation"] = cursor.take()
    if cursor.accept("PARTITION BY"):
        layout |= _partitioning(cursor.until("CLUSTER BY", "OPTIONS", "AS"), scope)
    if cursor.accept("CLUSTER BY"):
        layout["clustering"] = {"fields": read_names(cursor.until("OPTIONS", "AS"))}
    return layout


def _partitioning(cursor: TokenCursor, scope: NameScope) -> Json:
    node = cursor.tree()
    function = node.name.upper() if isinstance(node, exp.Anonymous) else ""
    column, *rest = node.expressions or [node]
    if function == "RANGE_BUCKET" and rest and len(rest[0].expressions) == 3:
        numbers = (scope.plan.evaluate(compile_expression(n, scope)) for n in rest[0].expressions)
        bounds = dict(zip(("start", "end", "interval"), map(str, numbers), strict=True))
        return {"rangePartitioning": {"field": column.name, "range": bounds}}
    if not isinstance(column, exp.Column) or function not in ("", "DATE", *_TRUNCATIONS):
        raise invalid_query(f"Invalid PARTITION BY expression: {cursor.text()}")
    partitioning = {"type": rest[0].name.upper() if rest else "DAY"}
    if column.name.upper() not in ("_PARTITIONTIME", "_PARTITIONDATE"):
        partitioning["field"] = column.name
    return {"timePartitioning": partitioning}


def _read_column_schema(cursor: TokenCursor, scope: NameScope) -> Json:
    field = _read_bare_type(cursor, scope)
    while True:
        if cursor.accept("COLLATE"):
            field["collation"] = cursor.take()
        elif cursor.accept("DEFAULT"):
            field["defaultValueExpression"] = cursor.until(",", "NOT", "OPTIONS").text()
        elif cursor.accept("NOT", "NULL"):
            field.setdefault("mode", "REQUIRED")
        elif cursor.peek() == "OPTIONS":
            apply_options(field, read_options(cursor, scope))
        else:
            return field


def _read_bare_type(cursor: TokenCursor, scope: NameScope) -> Json:
    name = cursor.take().upper()
    field: Json = {"type": "INT64" if name in _INTEGER_ALIASES else standard_kind(name)}
    if name in ("ARRAY", "RANGE", "STRUCT"):
        cursor.expect("<")
        if name == "STRUCT":
            field["fields"] = [read_column(cursor, scope)]
            while cursor.accept(","):
                field["fields"].append(read_column(cursor, scope))
        elif name == "RANGE":
            field["rangeElementType"] = _read_bare_type(cursor, scope)
        else:
            field = _read_column_schema(cursor, scope)
            if field.get("mode") == "REPEATED":
                raise invalid_query("Arrays of arrays are not supported")
            field["mode"] = "REPEATED"
        cursor.expect(">")
    elif cursor.peek() == "(":
        keys = ("maxLength",) if name in ("STRING", "BYTES") else ("precision", "scale")
        field |= dict(zip(keys, read_names(cursor.bracketed()), strict=False))
    return field


def _data_type(field: Json) -> Json:
    single: Json = {"typeKind": field["type"]}
    if "fields" in field:
        members = [{"name": child["name"], "type": _data_type(child)} for child in field["fields"]]
        single["structType"] = {"fields": members}
    if "rangeElementType" in field:
        single["rangeElementType"] = _data_type(field["rangeElementType"])
    is_array = field.get("mode") == "REPEATED"
    return {"typeKind": "ARRAY", "arrayElementType": single} if is_array else single
