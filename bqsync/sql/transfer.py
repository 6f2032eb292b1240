"""The file format and the SQL that move rows through an unpartitioned staging table.

Types that no file format keeps exactly are encoded as strings or bytes, and decoded by the MERGE.

Give every function the same `fields`, in the destination table's order, nested fields too:
BigQuery assigns the members of a record by position. The source's fields are read by name.
"""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Literal

from bqsync.model.names import ObjectName
from bqsync.model.partitioning import Partitioning
from bqsync.model.schema import Fields, Json, map_fields, walk, without
from bqsync.model.source import Reading
from bqsync.sql.expressions import ROW, convert, member, struct, uncollated
from bqsync.sql.partitions import partition_filter
from bqsync.sql.readings import Rows
from bqsync.sql.templates import identifier, render

_COMMON_TYPES = frozenset({"INTEGER", "BOOLEAN", "STRING", "BYTES", "DATE", "TIME", "RECORD"})
# Avro writes DATETIME as a string that it will not load. Both formats refuse RANGE, document no
# INTERVAL export, and write GEOGRAPHY as WKT, from which a load picks the smaller polygon.
_AVRO_TYPES = _COMMON_TYPES | {"FLOAT", "NUMERIC", "BIGNUMERIC", "TIMESTAMP", "JSON"}
# JSON files may lose digits of numbers and timestamps, and may confuse JSON null with NULL.
_JSON_TYPES = _COMMON_TYPES | {"DATETIME"}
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
_AVRO_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")

Ids = Collection[str] | None

# For each type that must be encoded: the encoded type, the SQL to encode, the SQL to decode.
_CODECS = {
    "DATETIME": ("STRING", "CAST({value} AS STRING)", "CAST({value} AS DATETIME)"),
    "INTERVAL": ("STRING", "CAST({value} AS STRING)", "CAST({value} AS INTERVAL)"),
    "RANGE": ("STRING", "CAST({value} AS STRING)", "CAST({value} AS RANGE<{element}>)"),
    # The exact mode refuses some floats that BigQuery itself has stored.
    "JSON": (
        "STRING",
        "TO_JSON_STRING({value})",
        "PARSE_JSON({value}, wide_number_mode => 'round')",
    ),
    # Without orientation, a polygon larger than a hemisphere becomes its complement.
    "GEOGRAPHY": ("BYTES", "ST_ASBINARY({value})", "ST_GEOGFROMWKB({value}, oriented => TRUE)"),
}
# A cast would write the bounds in the project's time zone, where year 1 or 9999 may not fit.
_TIMESTAMP_RANGE_CODEC = (
    "STRING",
    "IF({value} IS NULL, NULL, CONCAT("
    "'[', IFNULL(STRING(RANGE_START({value}), 'UTC'), 'UNBOUNDED'), "
    "', ', IFNULL(STRING(RANGE_END({value}), 'UTC'), 'UNBOUNDED'), ')'))",
    _CODECS["RANGE"][2],
)


@dataclass(frozen=True, slots=True)
class Transport:
    """The file format that carries a table's rows.

    `format` is None if rows must be encoded in SQL. `why` names the column that decides.
    """

    format: Literal["AVRO", "NEWLINE_DELIMITED_JSON"] | None
    why: str


def choose_format(fields: Fields) -> Transport:
    """Choose the format of a free extract job, if one keeps every value exactly.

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


def _is_avro_name(name: str) -> bool:
    """Tell whether Avro allows a column name. It refuses BigQuery's flexible names."""
    return _AVRO_NAME.fullmatch(name) is not None


def _obstacle(field: Json, types: frozenset[str]) -> str | None:
    if field["type"] not in types:
        return str(field["type"])
    return None if _is_avro_name(field["name"]) else "a flexible name"


def _json_obstacle(field: Json) -> str | None:
    # An extract leaves NULLs out of JSON, and a load fills what is left out with the default.
    has_default = "defaultValueExpression" in field
    return _obstacle(field, _JSON_TYPES) or ("a default value" if has_default else None)


def _is_set(value: object) -> bool:
    if isinstance(value, dict):
        return any(map(_is_set, value.values()))
    return value not in (None, "", [])


def transit_fields(
    fields: Fields, partitioning: Partitioning | None, *, encoded: bool
) -> list[Json]:
    """Return the schema of the staging table. It keeps policy tags, and has no defaults.

    For ingestion time it gains a column for `_PARTITIONTIME`, which an extract job cannot fill:
    such rows must come from `export_select` or `stage_statement`.
    """
    if encoded:
        columns = _encoded_fields(fields)
    else:
        columns = map_fields(fields, lambda _, field: without(field, "defaultValueExpression"))
    if partitioning and partitioning.by_ingestion:
        columns.append({"name": _time_column(fields), "type": "TIMESTAMP", "mode": "NULLABLE"})
    return columns


def export_select(
    source: ObjectName | Reading, fields: Fields, partitioning: Partitioning | None, ids: Ids
) -> str:
    """Select the rows of `ids` in the columns of the encoded staging table."""
    rows = Rows.of(source, partitioning)
    return render(
        "select_rows",
        rows=rows,
        columns=[*_encode(ROW, fields, 0), *_partition_time(rows, fields, partitioning)],
        condition=partition_filter(partitioning, ids),
    )


def export_statement(select: str, uri: str) -> str:
    return render("export_rows", select=select, uri=uri)


def stage_statement(
    *,
    source: ObjectName | Reading,
    staging: ObjectName,
    fields: Fields,
    partitioning: Partitioning | None,
    ids: Ids,
) -> str:
    """Append the rows of `ids` to a staging table that is not encoded."""
    rows = Rows.of(source, partitioning)
    return render(
        "stage_rows",
        staging=staging,
        rows=rows,
        columns=[*_copy(ROW, fields, 0), *_partition_time(rows, fields, partitioning)],
        condition=partition_filter(partitioning, ids),
    )


def merge_statement(
    *,
    staging: ObjectName,
    table: ObjectName,
    fields: Fields,
    partitioning: Partitioning | None,
    ids: Ids,
    encoded: bool,
) -> str:
    """Atomically replace the partitions `ids` of `table` with the staged rows that lie in them."""
    columns = (_decode if encoded else _copy)(ROW, fields, 0)
    staged_key = None
    if partitioning and partitioning.column:
        values = {f["name"].lower(): value for f, (value, _) in zip(fields, columns, strict=True)}
        staged_key = values[partitioning.column.lower()]
    elif partitioning:
        staged_key = member(ROW, _time_column(fields))
        columns.append((staged_key, "_PARTITIONTIME"))
    return render(
        "merge_rows",
        table=table,
        staging=staging,
        columns=columns,
        staged="TRUE" if ids is None else partition_filter(partitioning, ids, staged_key),
        replaced=partition_filter(partitioning, ids),
    )


def copy_statement(*, source: ObjectName, table: ObjectName) -> str:
    """Make `table` a copy of `source`, without its labels, which may include bqsync's own."""
    return render("copy_new_table", source=source, table=table)


def delete_statement(table: ObjectName, partitioning: Partitioning | None, ids: Ids) -> str:
    return render("delete_rows", table=table, condition=partition_filter(partitioning, ids))


# Each of these gives, for the fields of a record, pairs of an expression and its quoted name.
_Members = Callable[[str, Fields, int], list[tuple[str, str]]]


def _copy(record: str, fields: Fields, level: int) -> list[tuple[str, str]]:
    return [
        (_value(member(record, f["name"]), f, level, _copy, "{value}"), identifier(f["name"]))
        for f in fields
    ]


def _encode(record: str, fields: Fields, level: int) -> list[tuple[str, str]]:
    return [
        (_value(member(record, f["name"]), f, level, _encode, _codec(f)[1]), identifier(alias))
        for f, alias in zip(fields, _aliases(fields), strict=True)
    ]


def _decode(record: str, fields: Fields, level: int) -> list[tuple[str, str]]:
    return [
        (_value(member(record, alias), f, level, _decode, _codec(f)[2]), identifier(f["name"]))
        for f, alias in zip(fields, _aliases(fields), strict=True)
    ]


def _value(value: str, field: Json, level: int, members: _Members, scalar: str) -> str:
    def change(one: str) -> str:
        if "fields" in field:
            return struct(members(one, field["fields"], level + 1))
        one = uncollated(one, field) if level else one
        return scalar.format(value=one, element=field.get("rangeElementType", {}).get("type"))

    return convert(value, field, change, level)


def _codec(field: Json) -> tuple[str, str, str]:
    if field.get("rangeElementType", {}).get("type") == "TIMESTAMP":
        return _TIMESTAMP_RANGE_CODEC
    return _CODECS.get(field["type"], (field["type"], "{value}", "{value}"))


def _encoded_fields(fields: Fields) -> list[Json]:
    """Describe a query's result, in which nothing is REQUIRED and no type has parameters."""
    encoded = []
    for field, alias in zip(fields, _aliases(fields), strict=True):
        mode = "REPEATED" if field.get("mode") == "REPEATED" else "NULLABLE"
        column: Json = {"name": alias, "type": _codec(field)[0], "mode": mode}
        if "policyTags" in field:
            column["policyTags"] = field["policyTags"]
        if "fields" in field:
            column["fields"] = _encoded_fields(field["fields"])
        encoded.append(column)
    return encoded


def _aliases(fields: Fields) -> list[str]:
    """Give each field a name that Avro allows: its own, if possible."""
    taken = _names(fields)
    return [
        field["name"] if _is_avro_name(field["name"]) else _unused(f"column_{position}", taken)
        for position, field in enumerate(fields)
    ]


def _partition_time(
    rows: Rows, fields: Fields, partitioning: Partitioning | None
) -> list[tuple[str, str]]:
    by_ingestion = partitioning and partitioning.by_ingestion
    return [(rows.key, identifier(_time_column(fields)))] if rows.key and by_ingestion else []


def _time_column(fields: Fields) -> str:
    return _unused("bqsync_partition_time", _names(fields))


def _names(fields: Fields) -> set[str]:
    return {field["name"].lower() for field in fields}


def _unused(name: str, taken: set[str]) -> str:
    while name in taken:
        name += "_"
    return name
