"""Put things in order of their dependencies, or in batches."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import TypeVar

_Node = TypeVar("_Node")
_Item = TypeVar("_Item")


def components(graph: Mapping[_Node, Collection[_Node]]) -> list[list[_Node]]:
    """Group the nodes that depend on each other, with each group after those that it needs.

    Edges to nodes outside the graph are ignored. This is Tarjan's algorithm, without recursion.

    >>> components({"a": ["z"], "z": ["m", "y"], "y": ["z"], "m": []})
    [['m'], ['z', 'y'], ['a']]
    """
    groups: list[list[_Node]] = []
    position: dict[_Node, int] = {}
    lowest: dict[_Node, int] = {}
    open_nodes: list[_Node] = []
    path: list[tuple[_Node, Iterator[_Node]]] = []

    def enter(node: _Node) -> None:
        position[node] = lowest[node] = len(open_nodes)
        open_nodes.append(node)
        path.append((node, (need for need in graph[node] if need in graph)))

    for root in graph:
        if root not in position:
            enter(root)
        while path:
            node, needs = path[-1]
            if (need := next((n for n in needs if n not in position), None)) is not None:
                enter(need)
                continue
            path.pop()
            lowest[node] = min(lowest[n] for n in (node, *graph[node]) if n in lowest)
            if lowest[node] == position[node]:
                groups.append(open_nodes[position[node] :])
                del open_nodes[position[node] :]
                for member in groups[-1]:
                    del lowest[member]
    return groups


def cycle_through(start: _Node, graph: Mapping[_Node, Collection[_Node]]) -> list[_Node]:
    """Return a shortest path from a node back to itself, or an empty list.

    >>> cycle_through("a", {"a": ["b"], "b": ["a"]})
    ['a', 'b', 'a']
    """
    paths = [[start]]
    seen = {start}
    for path in paths:
        for need in graph.get(path[-1], ()):
            if need == start:
                return [*path, start]
            if need not in seen:
                seen.add(need)
                paths.append([*path, need])
    return []


def batches(items: Sequence[_Item], size: int) -> Iterator[Sequence[_Item]]:
    return (items[start : start + size] for start in range(0, len(items), size))
