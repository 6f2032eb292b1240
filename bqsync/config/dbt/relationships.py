"""Turn dbt's `relationships` tests into the references of rules."""

import re
from collections.abc import Iterator, Mapping

from bqsync.config.dbt.graph import Manifest, Node, Relationship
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
