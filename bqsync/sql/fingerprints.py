"""The queries that hash a table's rows by partition, and the reading of their results.

A row is hashed as the JSON text of a record whose members are named by position, in the order of
their lower-cased names. So neither column order nor letter case affects the hash, while NULLs,
the boundaries between values and the order of arrays all do.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from decimal import Decimal
from itertools import combinations
from typing import Any

from bqsync.model.fingerprints import Fingerprint
from bqsync.model.names import ObjectName
from bqsync.model.partitioning import Partitioning
from bqsync.model.schema import Fields, Json, Path, folded
from bqsync.model.source import Reading
from bqsync.sql.columns import Selection, leaves, prune
from bqsync.sql.expressions import ROW, convert, member, struct, uncollated
from bqsync.sql.partitions import partition_filters, partition_id
from bqsync.sql.readings import Rows
from bqsync.sql.templates import render

Results = Sequence[Iterable[Mapping[str, Any]]]

# Of a query's 1 MB, this leaves room for the filter and for a side whose column SQL is longer.
_COLUMN_BYTES = 600_000
# What the template adds for each leaf of a column query.
_LEAF_BYTES = 90


def fingerprint_queries(
    table: ObjectName | Reading,
    table_fields: Fields,
    partitioning: Partitioning | None,
    selection: Selection,
    ids: Collection[str] | None,
    *,
    whole: bool = False,
) -> tuple[str, ...]:
    """Return the queries that fingerprint the partitions `ids`, or all of them if None.

    A selected column that `table_fields` lacks is hashed as NULL, or as an empty array. The split
    into queries does not depend on `table_fields`, so it is the same for source and destination.
    With `whole`, all the rows count as one partition.
    """
    rows = Rows.of(table, partitioning)
    template = "fingerprint" if selection.fields else "count_rows"
    groups = [_members(ROW, group, table_fields, 0) for group in _column_groups(selection.fields)]
    return tuple(
        render(
            template,
            rows=rows,
            partition_id=partition_id(None if whole else partitioning, rows.key),
            columns=columns,
            condition=condition,
        )
        for condition in partition_filters(partitioning, ids)
        for columns in groups
    )


def count_queries(
    reading: Reading, partitioning: Partitioning | None, ids: Collection[str] | None
) -> tuple[str, ...]:
    """Return queries that count the rows of each partition, as fingerprints of no column."""
    nothing = Selection((), complete=False, digest="")
    return fingerprint_queries(reading, (), partitioning, nothing, ids if partitioning else None)


def read_fingerprints(results: Results) -> dict[str, Fingerprint]:
    """Combine the rows of `fingerprint_queries`, given in the order of those queries."""
    found: dict[str, Fingerprint] = {}
    for rows in results:
        for row in rows:
            id_ = row["partition_id"]
            total = row.get("hash_sum")
            sums = () if total is None else (_exact(total),)
            if earlier := found.get(id_):
                found[id_] = replace(earlier, sums=earlier.sums + sums)
            elif count := int(row["row_count"]):
                average, deviation = (
                    _optional_float(row.get(f"hash_{n}")) for n in ("average", "deviation")
                )
                found[id_] = Fingerprint(count, sums, average, deviation)
    return found


def column_queries(
    table: ObjectName | Reading,
    table_fields: Fields,
    partitioning: Partitioning | None,
    selection: Selection,
    ids: Collection[str] | None,
    *,
    whole: bool = False,
) -> tuple[str, ...]:
    """Return queries that hash each selected leaf by itself, to tell which of them differ."""
    rows, actual = Rows.of(table, partitioning), _by_name(table_fields)
    batches: list[list[tuple[str, str]]] = []
    room = 0
    for field in selection.fields:
        for path in leaves([field]):
            [branch] = prune([field], [path])
            name = ".".join(path)
            size = len((name + _hashable(ROW, branch, branch, 0)).encode()) + _LEAF_BYTES
            if size > room:
                batches.append([])
                room = _COLUMN_BYTES
            batches[-1].append((name, _hashable(ROW, branch, actual.get(path[0].lower()), 0)))
            room -= size
    return tuple(
        render(
            "fingerprint_columns",
            rows=rows,
            partition_id=partition_id(None if whole else partitioning, rows.key),
            leaves=batch,
            condition=condition,
        )
        for condition in partition_filters(partitioning, ids)
        for batch in batches
    )


def read_columns(results: Results) -> dict[str, dict[str, int]]:
    """Combine the rows of `column_queries` into a sum for each partition and dotted leaf path."""
    found: dict[str, dict[str, int]] = {}
    for rows in results:
        for row in rows:
            found.setdefault(row["partition_id"], {})[row["leaf_path"]] = _exact(row["hash_sum"])
    return found


def hashable(record: str, field: Json) -> str:
    """Return an expression whose JSON text identifies the whole of one field of `record`."""
    return _hashable(record, field, field, 0)


def _column_groups(fields: Fields) -> list[Fields]:
    """Split a schema too wide for one query, so that every two columns share some query.

    Disjoint groups would miss a value swapped between rows that differ only in another group.
    """
    if _size(fields) <= _COLUMN_BYTES:
        return [fields]
    parts = _halves(fields, sorted(leaves(fields), key=folded))
    return [prune(fields, one + other) for one, other in combinations(parts, 2)]


def _halves(fields: Fields, paths: list[Path]) -> list[list[Path]]:
    if _size(prune(fields, paths)) <= _COLUMN_BYTES // 2:
        return [paths]
    middle = len(paths) // 2
    return _halves(fields, paths[:middle]) + _halves(fields, paths[middle:])


def _size(fields: Fields) -> int:
    members = _members(ROW, fields, fields, 0)
    return sum(len(f"      {value} AS {name},\n".encode()) for value, name in members)


def _members(record: str, selected: Fields, actual: Fields, level: int) -> list[tuple[str, str]]:
    present = _by_name(actual)
    return [
        (_hashable(record, field, present.get(name), level), f"c{position}")
        for position, (name, field) in enumerate(sorted(_by_name(selected).items()))
    ]


def _hashable(record: str, selected: Json, actual: Json | None, level: int) -> str:
    """Return an expression whose JSON text identifies the value of one field of `record`."""
    if actual is None:
        # The JSON text of NULL, and of an empty array, is the same whatever the type.
        return "ARRAY<STRING>[]" if selected.get("mode") == "REPEATED" else "CAST(NULL AS STRING)"

    def change(value: str) -> str:
        if "fields" in actual:
            inner = selected.get("fields") or actual["fields"]
            return struct(_members(value, inner, actual["fields"], level + 1))
        if actual["type"] == "JSON":
            return f"TO_JSON_STRING({value})"
        if actual["type"] == "GEOGRAPHY":
            return f"ST_ASTEXT({value})"
        # The JSON text of an instant is not documented to ignore the project's time zone.
        if actual["type"] == "TIMESTAMP":
            return f"UNIX_MICROS({value})"
        if actual.get("rangeElementType", {}).get("type") == "TIMESTAMP":
            ends = struct(
                (f"UNIX_MICROS(RANGE_{end}({value}))", end[0]) for end in ("START", "END")
            )
            return f"IF({value} IS NULL, NULL, {ends})"
        return uncollated(value, actual)

    return convert(member(record, actual["name"]), actual, change, level)


def _by_name(fields: Fields) -> dict[str, Json]:
    return {field["name"].lower(): field for field in fields}


def _exact(value: int | Decimal | str) -> int:
    return int(Decimal(value))


def _optional_float(value: float | Decimal | str | None) -> float | None:
    return None if value is None else float(value)
