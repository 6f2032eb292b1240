"""The statistics that each column's type allows: their SQL, and how to read its result."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from bqsync.model.schema import Fields, Json, policy_tag
from bqsync.sql.expressions import ROW, member

_NUMBERS = {"INTEGER", "FLOAT", "NUMERIC", "BIGNUMERIC"}
_ORDERED = _NUMBERS | {"BOOLEAN", "STRING", "BYTES", "DATE", "DATETIME", "TIME", "TIMESTAMP"}
_LONGEST_VALUE = 100
_NO_COUNT, _NO_TEXT, _NO_NUMBER = (f"CAST(NULL AS {t})" for t in ("INT64", "STRING", "FLOAT64"))
_PERCENTS, _PERCENT_STEP = (5, 25, 50, 75, 95), 5
_FREQUENT_VALUES = 5


@dataclass(frozen=True, kw_only=True)
class ColumnProfile:
    """One column's statistics. An empty array counts as null, and a tagged column has none.

    `quantiles` are (percent, value) pairs, and `most_frequent` are (value, count) pairs.
    """

    name: str
    type: str
    is_tagged: bool
    null_count: int | None = None
    distinct_count: int | None = None
    minimum: str | None = None
    maximum: str | None = None
    mean: float | None = None
    deviation: float | None = None
    quantiles: tuple[tuple[int, float], ...] = ()
    most_frequent: tuple[tuple[str, int], ...] = ()


@dataclass(frozen=True, kw_only=True)
class ColumnSql:
    """The SQL of one column's statistics. A column with a tag at any depth is not read."""

    path: str
    type: str
    is_tagged: bool = False
    is_null: str = ""
    distinct: str = _NO_COUNT
    minimum: str = _NO_TEXT
    maximum: str = _NO_TEXT
    mean: str = _NO_NUMBER
    deviation: str = _NO_NUMBER
    quantiles: str = "CAST(NULL AS ARRAY<FLOAT64>)"
    most_frequent: str = "CAST(NULL AS ARRAY<STRUCT<value STRING, count INT64>>)"

    def profile(self, figures: Json) -> ColumnProfile:
        """Read the column's element of the query's result."""
        bounds = figures.get("quantiles") or ()
        frequent = [
            each for each in figures.get("most_frequent") or () if each["value"] is not None
        ]
        lists: Json = {
            "quantiles": tuple((at, bounds[at // _PERCENT_STEP]) for at in _PERCENTS if bounds),
            "most_frequent": tuple(
                (each["value"][:_LONGEST_VALUE], each["count"])
                for each in frequent[:_FREQUENT_VALUES]
            ),
        }
        return ColumnProfile(
            name=self.path, type=self.type, is_tagged=self.is_tagged, **figures | lists
        )


def measures(
    fields: Fields, *, approximate: bool, record: str = ROW, prefix: str = ""
) -> Iterator[ColumnSql]:
    """Yield the SQL for each column and struct field. An array's elements are not measured."""
    for field in fields:
        path, value = prefix + field["name"], member(record, field["name"])
        is_array = field["mode"] == "REPEATED"
        kind = f"ARRAY<{field['type']}>" if is_array else field["type"]
        if holds_a_tag(field):
            yield ColumnSql(path=path, type=kind, is_tagged=True)
        elif kind == "RECORD":
            yield ColumnSql(path=path, type=kind, is_null=f"{value} IS NULL")
            yield from measures(
                field["fields"], approximate=approximate, record=value, prefix=f"{path}."
            )
        elif is_array:
            yield ColumnSql(path=path, type=kind, is_null=f"IFNULL(ARRAY_LENGTH({value}), 0) = 0")
        elif kind in _ORDERED:
            yield _ordered(path, kind, value, approximate)
        else:
            yield ColumnSql(path=path, type=kind, is_null=f"{value} IS NULL")


def _ordered(path: str, kind: str, value: str, approximate: bool) -> ColumnSql:
    number = f"CAST({value} AS FLOAT64)"
    if kind == "FLOAT":
        number = f"IF(IS_NAN({value}) OR IS_INF({value}), NULL, {value})"
    column = ColumnSql(
        path=path,
        type=kind,
        is_null=f"{value} IS NULL",
        distinct=f"APPROX_COUNT_DISTINCT({value})" if approximate else f"COUNT(DISTINCT {value})",
        minimum=_as_text(f"MIN({value})", kind),
        maximum=_as_text(f"MAX({value})", kind),
        # One more is asked for, since NULL may be among them.
        most_frequent=f"APPROX_TOP_COUNT({_as_key(value, kind)}, {_FREQUENT_VALUES + 1})",
    )
    if kind not in _NUMBERS:
        return column
    return replace(
        column,
        mean=f"AVG({number})",
        deviation=f"STDDEV_SAMP({number})",
        quantiles=f"APPROX_QUANTILES({number}, {100 // _PERCENT_STEP})",
    )


def _as_key(value: str, kind: str) -> str:
    """Return text of a bounded length. A hash keeps apart long values that start alike."""
    text = _as_text(value, kind)
    if kind not in ("STRING", "BYTES"):
        return text
    return f"{text} || IF(LENGTH({text}) < {_LONGEST_VALUE}, '', TO_HEX(MD5({value})))"


def _as_text(value: str, kind: str) -> str:
    if kind == "BYTES":
        return f"SUBSTR(TO_BASE64({value}), 1, {_LONGEST_VALUE})"
    if kind == "STRING":
        return f"SUBSTR({value}, 1, {_LONGEST_VALUE})"
    return f"STRING({value}, 'UTC')" if kind == "TIMESTAMP" else f"CAST({value} AS STRING)"


def holds_a_tag(field: Json) -> bool:
    is_protected = policy_tag(field) or any(
        field.get(k) for k in ("dataPolicies", "dataPolicyList")
    )
    return bool(is_protected) or any(map(holds_a_tag, field.get("fields", ())))
