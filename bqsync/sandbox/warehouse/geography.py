"""GEOGRAPHY values, kept as canonical WKT, and their WKB form.

The only geometry here is orientation: unless told that its input is oriented, BigQuery takes the
smaller of the two polygons that a ring bounds, which turns a clockwise shell round.
"""

import io
import re
import struct
from collections import deque
from itertools import pairwise
from typing import Any

# A kind, and its points nested as deep as that kind needs. A collection holds shapes.
Shape = tuple[str, list[Any]]

_COLLECTION = "GEOMETRYCOLLECTION"
_DEPTHS = {
    "POINT": 1,
    "LINESTRING": 1,
    "POLYGON": 2,
    "MULTIPOINT": 1,
    "MULTILINESTRING": 2,
    "MULTIPOLYGON": 3,
}
_WKB_KINDS = [*_DEPTHS, _COLLECTION]


def normalise(wkt: str, oriented: bool = False) -> str:
    shape = _parse(wkt)
    return _format(shape if oriented else _smaller(shape))


def to_wkb(wkt: str) -> bytes:
    return _pack(_parse(wkt))


def from_wkb(wkb: bytes, oriented: bool = False) -> str:
    try:
        return normalise(_format(_unpack(io.BytesIO(wkb))), oriented)
    except (struct.error, LookupError) as error:
        raise ValueError("Invalid WKB") from error


def count_vertices(wkt: str) -> int:
    return 0 if wkt.endswith("EMPTY") else wkt.count(",") + 1


def _parse(wkt: str) -> Shape:
    tokens = deque(re.findall(r"[(),]|[^\s(),]+", wkt.upper()))
    try:
        shape = _read_shape(tokens)
        if tokens:
            raise ValueError(f"unexpected '{tokens[0]}'")
    except (LookupError, ValueError) as error:
        raise ValueError(f"Invalid WKT '{wkt[:80]}': {error}") from error
    return shape


def _read_shape(tokens: deque[str]) -> Shape:
    kind = tokens.popleft()
    depth = 0 if kind == _COLLECTION else _DEPTHS[kind]
    if tokens[0] == "EMPTY":
        tokens.popleft()
        return _COLLECTION, []
    return kind, _read_list(tokens, depth)


def _read_list(tokens: deque[str], depth: int) -> list[Any]:
    items: list[Any] = []
    while (token := tokens.popleft()) == ("," if items else "("):
        if depth == 0:
            items.append(_read_shape(tokens))
        elif depth > 1:
            items.append(_read_list(tokens, depth - 1))
        elif tokens[0] == "(":
            items.extend(_read_list(tokens, 1))
        else:
            longitude, latitude = float(tokens.popleft()), float(tokens.popleft())
            if not -90 <= latitude <= 90:
                raise ValueError("latitude must be between -90 and 90 degrees")
            items.append((longitude, latitude))
    if token != ")" or not items:
        raise ValueError(f"unexpected '{token}'")
    return items


def _format(shape: Shape) -> str:
    kind, items = shape
    if not items:
        return f"{_COLLECTION} EMPTY"
    if kind == _COLLECTION:
        return f"{kind}({', '.join(map(_format, items))})"
    return kind + _format_points(items)


def _format_points(item: Any) -> str:
    if isinstance(item, tuple):
        return " ".join(repr(number).removesuffix(".0") for number in item)
    return f"({', '.join(map(_format_points, item))})"


def _smaller(shape: Shape) -> Shape:
    kind, items = shape
    if kind == _COLLECTION:
        return kind, [_smaller(item) for item in items]
    if kind == "MULTIPOLYGON":
        return kind, [_smaller(("POLYGON", rings))[1] for rings in items]
    if kind == "POLYGON" and sum(a[0] * b[1] - b[0] * a[1] for a, b in pairwise(items[0])) < 0:
        return kind, [ring[::-1] for ring in items]
    return shape


def _pack(shape: Shape) -> bytes:
    kind, items = shape
    header = struct.pack("<BI", 1, _WKB_KINDS.index(kind) + 1)
    if kind == "POINT":
        return header + _pack_points(items[0])
    if kind in ("LINESTRING", "POLYGON"):
        return header + _pack_points(items)
    if kind != _COLLECTION:
        single = kind.removeprefix("MULTI")
        items = [(single, [item] if single == "POINT" else item) for item in items]
    return header + struct.pack("<I", len(items)) + b"".join(map(_pack, items))


def _pack_points(item: Any) -> bytes:
    if isinstance(item, tuple):
        return struct.pack("<dd", *item)
    return struct.pack("<I", len(item)) + b"".join(map(_pack_points, item))


def _unpack(stream: io.BytesIO) -> Shape:
    order = {b"\0": ">", b"\1": "<"}[stream.read(1)]

    def number() -> int:
        return int(struct.unpack(order + "I", stream.read(4))[0])

    def points(depth: int) -> Any:
        if depth == 0:
            return struct.unpack(order + "dd", stream.read(16))
        return [points(depth - 1) for _ in range(number())]

    kind = dict(enumerate(_WKB_KINDS, start=1))[number()]
    if kind == "POINT":
        return kind, [points(0)]
    if kind in ("LINESTRING", "POLYGON"):
        return kind, points(_DEPTHS[kind])
    shapes = [_unpack(stream) for _ in range(number())]
    if kind == _COLLECTION:
        return kind, shapes
    return kind, [items[0] if kind == "MULTIPOINT" else items for _, items in shapes]
