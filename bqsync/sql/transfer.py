"""The statements that move rows through an unpartitioned staging table, encoded if need be.

Give every function the same `fields`, in the order that the destination table has them, nested
ones too: BigQuery assigns the members of a record by position. They are read by name.
"""

from collections.abc import Callable, Collection

from bqsync.model.names import ObjectName
from bqsync.model.partitioning import Partitioning
from bqsync.model.schema import Fields, Json, map_fields, without
from bqsync.sql.expressions import ROW, convert, member, struct, uncollated
from bqsync.sql.formats import Transport, choose_format, is_plain_name, unknown_properties
from bqsync.sql.partitions import partition_filter, partition_key
from bqsync.sql.templates import identifier, render

__all__ = [
    "Transport",
    "choose_format",
    "delete_statement",
    "export_select",
    "export_statement",
    "merge_statement",
    "stage_statement",
    "transit_fields",
    "unknown_properties",
]

Ids = Collection[str] | None

# For each type that travels as another: that type, the SQL that encodes, the SQL that decodes.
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
    # Without orientation, a polygon larger than a hemisphere turns inside out.
    "GEOGRAPHY": ("BYTES", "ST_ASBINARY({value})", "ST_GEOGFROMWKB({value}, oriented => TRUE)"),
}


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
    source: ObjectName, fields: Fields, partitioning: Partitioning | None, ids: Ids
) -> str:
    """Select the rows of `ids` in the columns of the encoded staging table."""
    return render(
        "select_rows",
        table=source,
        columns=_with_time(_encode(ROW, fields, 0), fields, partitioning),
        condition=partition_filter(partitioning, ids),
    )


def export_statement(select: str, uri: str) -> str:
    return render("export_rows", select=select, uri=uri)


def stage_statement(
    *,
    source: ObjectName,
    staging: ObjectName,
    fields: Fields,
    partitioning: Partitioning | None,
    ids: Ids,
) -> str:
    """Append the rows of `ids` to a staging table that is not encoded."""
    return render(
        "stage_rows",
        staging=staging,
        table=source,
        columns=_with_time(_copy(ROW, fields, 0), fields, partitioning),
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
    """Give each field a name that Avro allows: its own, where that will do."""
    taken = _names(fields)
    return [
        field["name"] if is_plain_name(field["name"]) else _unused(f"column_{position}", taken)
        for position, field in enumerate(fields)
    ]


def _with_time(
    columns: list[tuple[str, str]], fields: Fields, partitioning: Partitioning | None
) -> list[tuple[str, str]]:
    if partitioning and partitioning.by_ingestion:
        return [*columns, (partition_key(partitioning), identifier(_time_column(fields)))]
    return columns


def _time_column(fields: Fields) -> str:
    return _unused("bqsync_partition_time", _names(fields))


def _names(fields: Fields) -> set[str]:
    return {field["name"].lower() for field in fields}


def _unused(name: str, taken: set[str]) -> str:
    while name in taken:
        name += "_"
    return name
