"""Lay out a graph from left to right, for drawing as SVG. Only its busiest part is drawn."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import fmean

from bqsync.model.ordering import components

MOST_BOXES = 50
_MOST_ARROWS = 70
_WIDTH, _HEIGHT = 168, 40
_COLUMN_GAP, _ROW_GAP, _MARGIN = 56, 10, 12
_CHARACTERS = 22


@dataclass(frozen=True, slots=True)
class Node:
    """What a box shows. `anchor` is the id that it links to, and `style` its class."""

    title: str
    caption: str
    anchor: str
    style: str


@dataclass(frozen=True, slots=True)
class Box:
    node: Node
    title: str
    caption: str
    x: int
    y: int


@dataclass(frozen=True, slots=True)
class Arrow:
    """An SVG path between two boxes, given by their index. It stands for so many `links`."""

    source: int
    target: int
    links: int
    path: str


@dataclass(frozen=True, kw_only=True)
class Picture:
    boxes: Sequence[Box]
    arrows: Sequence[Arrow]
    width: int
    height: int
    is_partial: bool
    box_width: int = _WIDTH
    box_height: int = _HEIGHT


def draw(links: Mapping[tuple[Node, Node], int], most_boxes: int = MOST_BOXES) -> Picture | None:
    """Place each node to the right of those that feed it. `links` weighs each arrow."""
    if not (shown := _busiest(links, most_boxes)):
        return None
    nodes = list(dict.fromkeys(node for ends in shown for node in ends))
    column = _columns(nodes, shown)
    # An arrow that skips columns has a slot in each, so that it passes behind no box.
    routes: dict[tuple[Node, Node], list[Hashable]] = {}
    for ends in shown:
        left, right = sorted(ends, key=column.__getitem__)
        slots = {(ends, at): at for at in range(column[left] + 1, column[right])}
        routes[ends] = [left, *slots, right]
        column.update(slots.items())
    y, height = _rows(column, list(routes.values()))
    x = {item: _MARGIN + at * (_WIDTH + _COLUMN_GAP) for item, at in column.items()}
    arrows = [
        Arrow(
            nodes.index(source),
            nodes.index(target),
            links[source, target],
            _path([(x[item], y[item]) for item in route], is_backward=route[0] != source),
        )
        for (source, target), route in routes.items()
    ]
    return Picture(
        boxes=[Box(n, _fit(n.title), _fit(n.caption, 5), x[n], y[n] - _HEIGHT // 2) for n in nodes],
        arrows=arrows,
        width=max(x.values()) + _WIDTH + _MARGIN,
        height=height,
        is_partial=len(shown) < len(links),
    )


def _busiest(links: Mapping[tuple[Node, Node], int], most_boxes: int) -> list[tuple[Node, Node]]:
    """Choose the heaviest arrows that fit, and of equal ones those between the busiest nodes."""
    weight: Counter[Node] = Counter()
    for ends, count in links.items():
        weight.update(dict.fromkeys(ends, count))
    nodes: set[Node] = set()
    shown: list[tuple[Node, Node]] = []
    for ends in sorted(links, key=lambda e: (-links[e], -weight[e[0]] - weight[e[1]])):
        if len(shown) < _MOST_ARROWS and len(nodes | {*ends}) <= most_boxes:
            nodes.update(ends)
            shown.append(ends)
    return shown


def _columns(nodes: Sequence[Node], arrows: Sequence[tuple[Node, Node]]) -> dict[Hashable, int]:
    """Give the two ends of every arrow different columns. In a cycle, some arrow points back."""
    fed_by = {node: [source for source, target in arrows if target == node] for node in nodes}
    feeds = {node: [target for source, target in arrows if source == node] for node in nodes}
    column: dict[Hashable, int] = {}
    for node in (node for cycle in components(fed_by) for node in reversed(cycle)):
        placed = [column[other] for other in (*fed_by[node], *feeds[node]) if other in column]
        column[node] = max(placed, default=-1) + 1
    for node in nodes:
        if not fed_by[node]:
            column[node] = min(column[other] for other in feeds[node]) - 1
    return column


def _rows(
    column: Mapping[Hashable, int], routes: Sequence[Sequence[Hashable]]
) -> tuple[dict[Hashable, int], int]:
    """Return the middle of each box and slot, and the height. Each sits near its neighbours."""
    neighbours = defaultdict(list)
    for left, right in (step for route in routes for step in pairwise(route)):
        neighbours[left].append(right)
        neighbours[right].append(left)
    stacks = [[i for i in column if column[i] == at] for at in sorted({*column.values()})]
    room = {item: _ROW_GAP + (_HEIGHT if isinstance(item, Node) else 0) for item in column}
    height = max(sum(room[item] for item in stack) for stack in stacks) + 2 * _MARGIN
    y = dict.fromkeys(column, 0)
    for stack in [*stacks, *reversed(stacks), *stacks]:
        stack.sort(key=lambda item: fmean(y[other] for other in neighbours[item]))
        top = (height - sum(room[item] for item in stack)) // 2
        for item in stack:
            y[item] = top + room[item] // 2
            top += room[item]
    return y, height


def _path(stops: Sequence[tuple[int, int]], *, is_backward: bool) -> str:
    """Curve between columns, and run straight through them. `stops` are the left sides."""
    # Keeps an arrow that points back apart from one that points forward.
    drop = 8 if is_backward else 0
    points = [(side, y + drop) for x, y in stops for side in (x, x + _WIDTH)][1:-1]
    if is_backward:
        points.reverse()
    curves = (
        f"C{(x1 + x2) // 2} {y1} {(x1 + x2) // 2} {y2} {x2} {y2}"
        for (x1, y1), (x2, y2) in pairwise(points)
    )
    return "M{} {}".format(*points[0]) + "".join(curves)


def _fit(text: str, extra: int = 0) -> str:
    """Shorten in the middle, since names often differ only at their end."""
    half = (_CHARACTERS + extra) // 2
    return text if len(text) <= _CHARACTERS + extra else f"{text[: half - 1]}…{text[-half:]}"
