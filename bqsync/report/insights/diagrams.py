"""Lineage as a tree, as Mermaid and as DOT. Each shows date shards as one table."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping

from bqsync.insights.lineage import Edge, Lineage
from bqsync.insights.metadata import VIEWS
from bqsync.model.names import ObjectName
from bqsync.model.objects import Kind
from bqsync.model.ordering import components
from bqsync.model.words import counted
from bqsync.report.text import lines, one_line

_Branches = Mapping[ObjectName, list[tuple[ObjectName, Edge]]]
_PLAIN_KINDS = (Kind.TABLE, Kind.UNKNOWN)
_MERMAID_SIGNS = re.compile(r"[^\w .,:*()-]")


def tree(
    lineage: Lineage, *, upward: bool = False, columns: bool = False, queries: bool = False
) -> Iterator[str]:
    """Yield a tree: under each object, those that it feeds or, if `upward`, that feed it.

    With `queries`, edges name theirs by fingerprint, and the SQL follows the tree.
    """

    def details(edge: Edge) -> Iterator[str]:
        if columns:
            yield from (f"{source} -> {target}" for source, target in sorted(edge.columns))
        if queries:
            yield from (f"query {key}" for key in sorted(edge.queries))

    shown = lineage.grouped()
    branches: _Branches = {name: [] for name in shown.kinds}
    parents = defaultdict(list)
    for edge in shown.edges:
        parent, child = (edge.target, edge.source) if upward else (edge.source, edge.target)
        branches[parent].append((child, edge))
        parents[child].append(parent)
    seen: set[ObjectName] = set()
    # Groups come after their parents, so the first of a cycle is a root only if nothing leads in.
    for group in components({name: parents[name] for name in sorted(branches)}):
        if (root := min(group)) not in seen:
            yield from _branch(root, branches, shown.kinds, seen, details)
    for key, query in sorted(shown.queries.items()) if queries else ():
        yield from ("", f"Query {key}")
        yield from (f"    {line}".rstrip() for line in lines(query.sql.strip()))


def mermaid(lineage: Lineage) -> Iterator[str]:
    shown = lineage.grouped()
    ids = {name: f"n{index}" for index, name in enumerate(sorted(shown.kinds))}
    yield "flowchart LR"
    for name, id_ in ids.items():
        label = _mermaid_text(name)
        yield f"  {id_}([{label}])" if shown.kinds[name] in VIEWS else f"  {id_}[{label}]"
    for edge in shown.edges:
        yield f"  {ids[edge.source]} -->|{_mermaid_text(_origins(edge))}| {ids[edge.target]}"


def dot(lineage: Lineage) -> Iterator[str]:
    shown = lineage.grouped()
    yield "digraph lineage {"
    yield "  rankdir=LR;"
    for name, kind in sorted(shown.kinds.items()):
        yield f"  {_dot_text(name)} [shape={'ellipse' if kind in VIEWS else 'box'}];"
    for edge in shown.edges:
        ends = f"{_dot_text(edge.source)} -> {_dot_text(edge.target)}"
        yield f"  {ends} [label={_dot_text(_origins(edge))}];"
    yield "}"


def _branch(
    root: ObjectName,
    branches: _Branches,
    kinds: Mapping[ObjectName, Kind],
    seen: set[ObjectName],
    details: Callable[[Edge], Iterator[str]],
) -> Iterator[str]:
    pending: list[tuple[ObjectName, Edge | None, str, str]] = [(root, None, "", "")]
    while pending:
        name, edge, lead, indent = pending.pop()
        children = [] if name in seen else branches[name]
        kind = "" if kinds[name] in _PLAIN_KINDS else f" ({kinds[name]})"
        evidence = f"  [{_evidence(edge)}]" if edge else ""
        repeat = "  (see above)" if name in seen and branches[name] else ""
        yield one_line(f"{lead}{name}{kind}{evidence}{repeat}")
        seen.add(name)
        for detail in details(edge) if edge else ():
            yield one_line(f"{indent}{'|' if children else ' '}   {detail}")
        for index, (child, via) in enumerate(reversed(children)):
            joint, rail = ("|-- ", "|   ") if index else ("`-- ", "    ")
            pending.append((child, via, indent + joint, indent + rail))


def _origins(edge: Edge) -> str:
    return ", ".join(sorted(edge.origins))


def _evidence(edge: Edge) -> str:
    jobs = [counted(edge.jobs, "job")] if edge.jobs else []
    return "; ".join([_origins(edge), *map(str, sorted(edge.procedures)), *jobs])


def _mermaid_text(text: object) -> str:
    escaped = _MERMAID_SIGNS.sub(lambda sign: f"#{ord(sign[0])};", str(text))
    return f'"{escaped}"'


def _dot_text(text: object) -> str:
    escaped = one_line(text).replace("\\", "\\\\").replace('"', '\\"')
    return f'"{escaped}"'
