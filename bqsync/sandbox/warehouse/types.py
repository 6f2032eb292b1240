"""BigQuery's types, and how each is laid out in Arrow.

Struct members are stored by position (f0, f1, ...), so no user's name ever reaches DuckDB.
BIGNUMERIC and INTERVAL outgrow Arrow's types; like JSON and GEOGRAPHY they are canonical text.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property

import pyarrow as pa


@dataclass(frozen=True)
class Type:
    kind: str
    # The members of a STRUCT; the one element of an ARRAY; the start and end of a RANGE.
    members: tuple[tuple[str, Type], ...] = ()
    # A STRING with the case-insensitive collation, which is still the same type.
    ignores_case: bool = field(default=False, compare=False)

    @property
    def element(self) -> Type:
        return self.members[0][1]

    @cached_property
    def arrow(self) -> pa.DataType:
        if self.kind == "ARRAY":
            return pa.list_(self.element.arrow)
        if self.members:
            return pa.struct([(f"f{i}", t.arrow) for i, (_, t) in enumerate(self.members)])
        return _ARROW[self.kind]

    @cached_property
    def positions(self) -> dict[str, int]:
        """Each member's index, by its lower-case name."""
        return {name.lower(): i for i, (name, _) in enumerate(self.members)}

    @cached_property
    def has_collation(self) -> bool:
        return self.ignores_case or any(t.has_collation for _, t in self.members)

    def contains(self, *kinds: str) -> bool:
        return self.kind in kinds or any(t.contains(*kinds) for _, t in self.members)

    def __str__(self) -> str:
        if self.kind == "STRUCT":
            return f"STRUCT<{', '.join(f'{name} {t}'.strip() for name, t in self.members)}>"
        return f"{self.kind}<{self.element}>" if self.members else self.kind


_ARROW = {
    "INT64": pa.int64(),
    "FLOAT64": pa.float64(),
    "NUMERIC": pa.decimal128(38, 9),
    "BIGNUMERIC": pa.string(),
    "BOOL": pa.bool_(),
    "STRING": pa.string(),
    "BYTES": pa.binary(),
    "DATE": pa.date32(),
    "TIME": pa.time64("us"),
    "DATETIME": pa.timestamp("us"),
    "TIMESTAMP": pa.timestamp("us"),
    "JSON": pa.string(),
    "GEOGRAPHY": pa.string(),
    "INTERVAL": pa.string(),
}
SCALARS = {kind: Type(kind) for kind in _ARROW}

INT64 = SCALARS["INT64"]
FLOAT64 = SCALARS["FLOAT64"]
NUMERIC = SCALARS["NUMERIC"]
BIGNUMERIC = SCALARS["BIGNUMERIC"]
BOOL = SCALARS["BOOL"]
STRING = SCALARS["STRING"]
CASELESS_STRING = Type("STRING", ignores_case=True)
BYTES = SCALARS["BYTES"]
DATE = SCALARS["DATE"]
TIME = SCALARS["TIME"]
DATETIME = SCALARS["DATETIME"]
TIMESTAMP = SCALARS["TIMESTAMP"]
JSON = SCALARS["JSON"]
GEOGRAPHY = SCALARS["GEOGRAPHY"]
INTERVAL = SCALARS["INTERVAL"]


def array_of(element: Type) -> Type:
    return Type("ARRAY", (("", element),))


def struct_of(members: Iterable[tuple[str, Type]]) -> Type:
    return Type("STRUCT", tuple(members))


def range_of(element: Type) -> Type:
    return Type("RANGE", (("start", element), ("end", element)))
