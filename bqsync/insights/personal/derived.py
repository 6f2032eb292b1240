"""A column that a view or a job derives from a personal column is personal too."""

from collections import defaultdict
from dataclasses import replace

from bqsync.insights.lineage import Lineage
from bqsync.insights.personal.judgement import by_name
from bqsync.model.names import ObjectName
from bqsync.model.scan import ScanResult
from bqsync.model.schema import walk

_Column = tuple[ObjectName, str]
_TEXTS = ("STRING", "BYTES", "JSON")
_DATES = ("DATE", "DATETIME", "TIMESTAMP")


def with_derived(scan: ScanResult, lineage: Lineage) -> ScanResult:
    """Add what follows from lineage. A source that was not scanned is judged by its name."""
    found = {(each.table, each.column.lower()): each for each in scan.columns}
    types = {
        (table.name, ".".join(path).lower()): field["type"]
        for table in scan.tables
        for path, field in walk(table.fields)
    }
    inside: dict[_Column, list[_Column]] = defaultdict(list)
    for table, column in found:
        parts = column.split(".")
        for length in range(1, len(parts)):
            inside[table, ".".join(parts[:length])].append((table, column))
    feeds: dict[_Column, set[_Column]] = defaultdict(set)
    for edge in lineage.edges:
        for origin, made in edge.columns:
            source, target = (edge.source, origin.lower()), (edge.target, made.lower())
            for leaf in inside.get(source, [source]):
                twin = edge.target, target[1] + leaf[1][len(source[1]) :]
                feeds[leaf].update([twin] if twin in found else inside.get(target, [target]))
    kinds = {key: each.kind for key, each in found.items() if each.is_personal}
    for key in feeds.keys() - found.keys():
        if judged := by_name(tuple(key[1].split(".")), {"type": "STRING"}):
            kinds[key] = judged.kind
    pending = sorted(kinds)
    while pending:
        source = pending.pop()
        for target in sorted(feeds[source] - kinds.keys()):
            if _can_carry(types.get(source, "STRING"), types.get(target, "STRING")):
                kinds[target] = kinds[source]
                pending.append(target)
                if old := found.get(target):
                    why = f"it is derived from {source[0]}.{source[1]}"
                    evidence = (why, *(old.evidence if old.unread else ()))
                    found[target] = replace(
                        old, kind=kinds[source], evidence=evidence, derived=True
                    )
    return replace(scan, columns=tuple(found.values()))


def _can_carry(source: str, target: str) -> bool:
    """A count, a length or a flag that is computed from a text does not hold it."""
    return target in _TEXTS or source == target or (target in _DATES and source in _DATES)
