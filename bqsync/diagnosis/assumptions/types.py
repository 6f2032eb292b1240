"""Assumptions that each route keeps every value of each type."""

from collections.abc import Iterable

from bqsync.diagnosis.assumptions.registry import NotHeldError, assumption, expect
from bqsync.diagnosis.assumptions.scratch import Scratch
from bqsync.model.names import DatasetName
from bqsync.sql.templates import identifier

_CHANGED = "Values change; `verify` names the column"


def _literals(kind: str, *texts: str) -> tuple[str, ...]:
    return tuple(f"{kind} '{text}'" for text in texts)


def _casts(kind: str, *texts: str) -> tuple[str, ...]:
    return tuple(f"CAST('{text}' AS {kind})" for text in texts)


# Three values of each type that a route could change.
_VALUES = {
    "INT64": ("9007199254740993", "9223372036854775807", "-9223372036854775808"),
    "FLOAT64": _casts("FLOAT64", "NaN", "-inf", "0.30000000000000004"),
    "BOOL": ("TRUE", "FALSE", "TRUE"),
    "STRING": ("''", r"'\"\\\n\t\x01'", "'é世界🙂'"),
    "BYTES": ("b''", r"b'\x00'", r"b'\xff\xfe\xfd'"),
    "NUMERIC": _literals("NUMERIC", "0", "0.000000001", f"-{'9' * 29}.{'9' * 9}"),
    "BIGNUMERIC": _literals("BIGNUMERIC", "0", "1e-38", f"-{'9' * 38}.{'9' * 38}"),
    "DATE": _literals("DATE", "0001-01-01", "1970-01-01", "9999-12-31"),
    "TIME": _literals("TIME", "00:00:00", "12:00:00.5", "23:59:59.999999"),
    "DATETIME": _literals("DATETIME", "0001-01-01", "2024-02-29", "9999-12-31 23:59:59.999999"),
    "TIMESTAMP": _literals("TIMESTAMP", "0001-01-01", "1969-12-31", "9999-12-31 23:59:59.999999"),
    "JSON": _literals("JSON", "null", "9007199254740993", '{"b": [1, 2.5], "a": null}'),
    "GEOGRAPHY": tuple(
        f"ST_GEOGFROMTEXT('{text}')"
        for text in ("POINT(1.5 -2)", "LINESTRING(0 0, 1 1)", "POLYGON((0 0, 1 0, 0 1, 0 0))")
    ),
    "INTERVAL": _casts("INTERVAL", "0-1 0 0:0:0", "0-0 30 0:0:0", "-1-2 3 -4:5:6.000007"),
    **{
        f"RANGE<{kind}>": _literals(
            f"RANGE<{kind}>",
            "[2024-01-01, 2024-02-01)",
            "[UNBOUNDED, 2024-01-01)",
            "[UNBOUNDED, UNBOUNDED)",
        )
        for kind in ("DATE", "DATETIME", "TIMESTAMP")
    },
}
_NOT_IN_AVRO = ("DATETIME", "GEOGRAPHY", "INTERVAL", "RANGE")
_IN_JSON = ("INT64", "BOOL", "STRING", "BYTES", "DATE", "TIME", "DATETIME")


@assumption("types-by-copy", if_wrong="`verify` reports a false difference, or cannot check")
def types_by_copy(scratch: Scratch) -> None:
    """A table of every column type syncs and verifies within one location."""
    _sync_types(scratch, scratch.destination, _VALUES, "copy job")


@assumption("types-by-avro", if_wrong=_CHANGED)
def types_by_avro(scratch: Scratch) -> None:
    """An extract as Avro keeps the types that bqsync sends that way, NaN and infinities too."""
    buckets, kinds = scratch.buckets, (k for k in _VALUES if not k.startswith(_NOT_IN_AVRO))
    _sync_types(scratch, scratch.elsewhere, kinds, "extract and load as Avro", **buckets)


@assumption("types-by-json", if_wrong=_CHANGED)
def types_by_json(scratch: Scratch) -> None:
    """An extract as JSON keeps the types that bqsync sends that way."""
    buckets = scratch.buckets
    _sync_types(scratch, scratch.elsewhere, _IN_JSON, "extract and load as JSON", **buckets)


@assumption("types-by-export", if_wrong=_CHANGED)
def types_by_export(scratch: Scratch) -> None:
    """`EXPORT DATA` keeps every type: INTERVAL and RANGE as text, and GEOGRAPHY as WKB."""
    buckets = scratch.buckets
    _sync_types(scratch, scratch.elsewhere, _VALUES, "EXPORT DATA", **buckets)


def _sync_types(
    scratch: Scratch, destination: DatasetName, kinds: Iterable[str], route: str, **options: str
) -> None:
    columns = _create_table(scratch, list(kinds))
    outcome = scratch.sync(destination, **options)["t"]
    expect(outcome.route.startswith(route), "the table took another route")
    # This comparison does not rest on the fingerprints that `verify` takes.
    source, copy = (_texts(scratch, dataset, columns) for dataset in (scratch.source, destination))
    if changed := [column for column in columns if source[column] != copy[column]]:
        raise NotHeldError(f"values changed in {', '.join(changed)}")
    scratch.verify(destination)


def _create_table(scratch: Scratch, kinds: list[str]) -> list[str]:
    """Each type is a column, and a field of a repeated record. Return the columns' names."""
    names = [f"{kind.lower().replace('<', '_').rstrip('>')}_value" for kind in kinds]
    fields = ", ".join(f"{name} {kind}" for name, kind in zip(names, kinds, strict=True))
    scratch.run(f"CREATE TABLE {{t}} (id INT64, {fields}, nested ARRAY<STRUCT<{fields}>>)")
    nulls = [f"CAST(NULL AS {kind})" for kind in kinds]
    rows = map(", ".join, [nulls, *zip(*(_VALUES[kind] for kind in kinds), strict=True)])
    values = (f"({id}, {row}, [STRUCT<{fields}>({row})])" for id, row in enumerate(rows))
    scratch.run(f"INSERT INTO {{t}} VALUES {', '.join(values)}")
    return [*names, "nested"]


def _texts(scratch: Scratch, dataset: DatasetName, columns: list[str]) -> dict[str, list[str]]:
    # A JSON null and an SQL NULL have the same text.
    texts = ", ".join(f"TO_JSON_STRING(STRUCT({c}, {c} IS NULL AS absent)) AS {c}" for c in columns)
    rows = scratch.rows(
        f"SELECT {texts} FROM {identifier(dataset.child('t'))} ORDER BY id",
        location=(scratch.catalog.dataset(dataset) or {})["location"],
    )
    return {column: [row[column] for row in rows] for column in columns}
