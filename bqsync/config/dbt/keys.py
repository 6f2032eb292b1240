"""The keys that a dbt project's tests declare: foreign keys for rules, and unique keys for diff."""

import re
from collections.abc import Iterator, Mapping

from bqsync.config.dbt.graph import Manifest, Node, Relationship
from bqsync.model.names import ObjectName
from bqsync.model.schema import Json

_QUOTED = re.compile(r"""["']([^"']+)["']""")
_COLUMN = re.compile(r"\w+(\.\w+)*")


def relationships(nodes: Mapping[str, Node], entries: Mapping[str, Json]) -> Iterator[Relationship]:
    """Yield the tests between two columns. One of an expression, or of some rows, is no key."""
    for key, entry in entries.items():
        test = entry.get("test_metadata") or {}
        if test.get("name") != "relationships" or nodes[key].config.get("where"):
            continue
        given = test.get("kwargs") or {}
        given = given | (given.get("arguments") or {})
        column = str(given.get("column_name") or entry.get("column_name") or "").strip("` ")
        field = str(given.get("field") or "").strip("` ")
        both = [nodes[parent] for parent in nodes[key].parents]
        child = nodes.get(entry.get("attached_node") or "") or _named(both, given.get("model"))
        others = [node for node in both if node is not child]
        parent = _named(others, given.get("to")) or (others[0] if len(others) == 1 else child)
        child = child or next((node for node in both if node is not parent), parent)
        is_plain = _COLUMN.fullmatch(column) and field.isidentifier()
        if is_plain and child and parent and child.relation and parent.relation:
            yield Relationship(child.relation, column, parent.relation, field)


def reference_rules(manifest: Manifest) -> list[Json]:
    """Return a rule for each relationship. It is `optional`, as a run may lack either table."""
    return [
        {
            "dataset": str(each.child.parent),
            "tables": "^" + re.sub(r"([^\w-])", r"\\\1", each.child.name) + "$",
            "references": {each.column: f"{each.parent}.{each.key}"},
            "optional": True,
        }
        for each in manifest.relationships
    ]


def _named(nodes: list[Node], call: object) -> Node | None:
    """Return the node that a call of `ref` or `source` names."""
    words = _QUOTED.findall(str(call or ""))
    is_source = "source(" in str(call)
    found = (n for n in nodes if n.name in words and (n.kind == "source") == is_source)
    return next((node for node in found if not is_source or node.source_name in words), None)


def unique_keys(
    nodes: Mapping[str, Node], entries: Mapping[str, Json]
) -> dict[ObjectName, list[tuple[str, ...]]]:
    """Return the columns of each relation's tests of uniqueness."""
    keys: dict[ObjectName, list[tuple[str, ...]]] = {}
    for name, entry in sorted(entries.items()):
        test = entry.get("test_metadata") or {}
        given = test.get("kwargs") or {}
        columns = {
            "unique": [entry.get("column_name") or given.get("column_name")],
            "unique_combination_of_columns": given.get("combination_of_columns"),
        }.get(test.get("name", ""))
        # A test with a `where` says nothing of the other rows.
        if not isinstance(columns, list) or not all(columns) or nodes[name].config.get("where"):
            continue
        tested = nodes.get(entry.get("attached_node") or next(iter(nodes[name].parents), ""))
        if tested and tested.relation:
            keys.setdefault(tested.relation, []).append(tuple(str(c).strip("`") for c in columns))
    return keys
