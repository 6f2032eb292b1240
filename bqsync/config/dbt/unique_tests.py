"""The keys that a dbt project's tests declare."""

from collections.abc import Mapping

from bqsync.config.dbt.graph import Node
from bqsync.model.names import ObjectName
from bqsync.model.schema import Json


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
