"""A dbt project as a graph of nodes."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from bqsync.errors import UsageError
from bqsync.model.names import ObjectName

_WORD = re.compile(r"[^._]+")


@dataclass(frozen=True, kw_only=True, slots=True)
class Node:
    """A member of dbt's graph. An ephemeral model, a test or an exposure has no `relation`.

    `path` is the file that defines it, and `properties_path` the YAML file that describes it, if
    any. Both are relative to the node's own package. `pointer` is the view that dbt may build over
    the latest version of a model.
    """

    id: str
    kind: str
    name: str
    package: str
    source_name: str
    fqn: tuple[str, ...]
    path: str
    properties_path: str
    tags: tuple[str, ...]
    config: Mapping[str, Any]
    access: str
    version: str | None
    latest_version: str | None
    relation: ObjectName | None
    pointer: ObjectName | None
    parents: tuple[str, ...]


@dataclass(frozen=True, kw_only=True, slots=True)
class Exposure:
    """A dashboard or other consumer. `relations` are what it reads, through ephemeral models."""

    name: str
    type: str
    owner: str
    url: str
    parents: tuple[str, ...]
    relations: tuple[ObjectName, ...]


@dataclass(frozen=True, order=True, slots=True)
class Relationship:
    """A `relationships` test: the `column` of `child` refers to the `key` of `parent`."""

    child: ObjectName
    column: str
    parent: ObjectName
    key: str


@dataclass(frozen=True, kw_only=True)
class Manifest:
    """A dbt project's graph, with the nodes by their unique id.

    `files` are the root project's own files, as far as the manifest names them. `missing` holds an
    error message for each field that is absent, and that only some selectors need.
    `renames_pointers` says that a macro of the project's names the latest-version views.
    `unique_keys` has the columns of each relation's tests of uniqueness.
    """

    nodes: Mapping[str, Node]
    exposures: tuple[Exposure, ...]
    project: str
    files: frozenset[str]
    missing: Mapping[str, str]
    renames_pointers: bool
    unique_keys: Mapping[ObjectName, list[tuple[str, ...]]]
    relationships: tuple[Relationship, ...] = ()

    def require(self, field: str) -> None:
        """Raise UsageError if the manifest lacks this field anywhere."""
        if field in self.missing:
            raise UsageError(self.missing[field])

    def ancestors(self, ids: Iterable[str], generations: int | None = None) -> set[str]:
        """Return these nodes and all that they are built from."""
        self.require("depends_on")
        return reachable(ids, lambda node_id: self.nodes[node_id].parents, generations)

    def descendants(self, ids: Iterable[str], generations: int | None = None) -> set[str]:
        """Return these nodes and all that is built from them."""
        self.require("depends_on")
        return reachable(ids, self._children.__getitem__, generations)

    def relations(self, ids: Iterable[str]) -> tuple[ObjectName, ...]:
        nodes = [self.nodes[node_id] for node_id in ids]
        # A name that is another node's relation is selected only with that node.
        pointers = {node.pointer for node in nodes} - self._relations
        return tuple(sorted(filter(None, pointers | {node.relation for node in nodes})))

    def candidates(self, text: str) -> Collection[Node]:
        """Return some nodes, among them all whose `fqn` has every word of this text."""
        groups = (self._by_word.get(word, ()) for word in _WORD.findall(text))
        return min(groups, key=len, default=self.nodes.values())

    @cached_property
    def _relations(self) -> set[ObjectName | None]:
        return {node.relation for node in self.nodes.values() if node.kind != "source"}

    @cached_property
    def _by_word(self) -> dict[str, list[Node]]:
        found: dict[str, list[Node]] = {}
        for node in self.nodes.values():
            for word in set(_WORD.findall(".".join(node.fqn))):
                found.setdefault(word, []).append(node)
        return found

    @cached_property
    def _children(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {node_id: [] for node_id in self.nodes}
        for node in self.nodes.values():
            for parent in node.parents:
                found[parent].append(node.id)
        return found


def reachable(
    start: Iterable[str], neighbours: Callable[[str], Iterable[str]], steps: int | None = None
) -> set[str]:
    """Return `start` and what lies within `steps` edges of it, or within any number."""
    found = set(start)
    frontier = set(found)
    taken = 0
    while frontier and taken != steps:
        frontier = {other for node in frontier for other in neighbours(node)} - found
        found |= frontier
        taken += 1
    return found
