"""An impact or a lineage as one self-contained HTML page, with no scripts."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from bqsync.insights.impact import Impact
from bqsync.insights.lineage import Edge, Lineage
from bqsync.insights.metadata import VIEWS
from bqsync.model.names import DatasetName, ObjectName
from bqsync.model.words import counted
from bqsync.report.grids import cell
from bqsync.report.insights import impact as impact_text
from bqsync.report.insights.picture import MOST_BOXES, Node, Picture, draw
from bqsync.report.insights.terminal import coverage_facts
from bqsync.report.pages import render_page
from bqsync.report.text import shortened

_MOST_SQL_CHARACTERS = 4_000
_MOST_QUERIES = 3
_MOST_TABLE_BOXES = 20


@dataclass(frozen=True, kw_only=True)
class _Object:
    """A row of a dataset's table. Each neighbour is a label and the id that it links to."""

    name: str
    kind: str
    anchor: str
    fed_by: Sequence[tuple[str, str]]
    feeds: Sequence[tuple[str, str]]
    queries: Sequence[str]


@dataclass(frozen=True, kw_only=True)
class _Dataset:
    name: str
    anchor: str
    picture: Picture | None
    objects: Sequence[_Object]


def impact_page(impact: Impact) -> str:
    is_checked = impact.uncopied is not None
    is_clear = not impact.is_in_use and impact.coverage.is_complete
    if is_checked:
        is_clear = is_clear and all(each.is_accepted for each in impact.unseen)
    title = "No use seen" if is_clear else "In use" if impact.is_in_use else "Use not ruled out"
    return _page(
        impact.lineage,
        moved={pair.source for pair in impact.pairs},
        command="impact",
        title=title,
        tone="good" if impact.can_retire else "warn",
        counts=impact_text.conclusion(impact),
        limits=[f"{label}: {text}" for label, text in impact_text.limits(impact)],
        uncopied=list(impact_text.uncopied(impact)),
        facts=impact_text.size_facts(impact.size),
        size=impact.size,
        systems=impact_text.systems(impact.systems),
        waves=[impact_text.wave_text(wave, None) for wave in impact.waves],
        blockers=impact_text.blockers(impact.blockers),
        details=[impact_text.missing_refs(impact), *impact_text.details(impact, None)],
        queries=impact.usage.queries,
        footnote="Sizes and costs are estimates; bqsync plan prices a run.",
    )


def lineage_page(lineage: Lineage) -> str:
    shown = lineage.grouped()
    datasets = counted(len({name.parent for name in shown.kinds}), "dataset")
    objects, links = counted(len(shown.kinds), "object"), counted(len(shown.edges), "link")
    return _page(
        lineage,
        moved=(),
        command="lineage",
        title="Lineage",
        tone="good" if lineage.coverage.is_complete else "warn",
        counts=f"{objects} in {datasets}, with {links}.",
    )


def _page(lineage: Lineage, *, moved: Iterable[DatasetName], **values: object) -> str:
    graph, coverage = _Graph(lineage.grouped(), moved), lineage.coverage
    return render_page(
        "insights.html",
        **values,
        warnings=[*coverage.refusals, *coverage.gaps, *coverage.warnings],
        overview=graph.overview(),
        datasets=graph.datasets(),
        coverage=coverage_facts(coverage),
        most_boxes=MOST_BOXES,
        cell=cell,
    )


class _Graph:
    """A lineage by dataset. Ids are numbers, so that no name becomes part of a link."""

    def __init__(self, lineage: Lineage, moved: Iterable[DatasetName]) -> None:
        self._lineage, self._moved = lineage, {*moved}
        self._anchors = {name: f"o{index}" for index, name in enumerate(sorted(lineage.kinds))}
        self._members: defaultdict[DatasetName, list[ObjectName]] = defaultdict(list)
        for name in self._anchors:
            self._members[name.parent].append(name)
        self._nodes = {name: self._dataset_node(name, n) for n, name in enumerate(self._members)}
        self._into: defaultdict[ObjectName, list[Edge]] = defaultdict(list)
        self._out_of: defaultdict[ObjectName, list[Edge]] = defaultdict(list)
        for edge in lineage.edges:
            if edge.source != edge.target:
                self._into[edge.target].append(edge)
                self._out_of[edge.source].append(edge)

    def overview(self) -> Picture | None:
        ends = ((edge.source.parent, edge.target.parent) for edge in self._lineage.edges)
        return draw(Counter((self._nodes[a], self._nodes[b]) for a, b in ends if a != b))

    def datasets(self) -> list[_Dataset]:
        return [
            _Dataset(
                name=str(dataset),
                anchor=self._nodes[dataset].anchor,
                picture=self._picture(dataset),
                objects=[self._object(name) for name in members],
            )
            for dataset, members in self._members.items()
        ]

    def _dataset_node(self, name: DatasetName, index: int) -> Node:
        caption = f"{name.project} · {counted(len(self._members[name]), 'object')}"
        style = "moved" if name in self._moved else "dataset"
        return Node(name.dataset, caption, f"d{index}", style)

    def _picture(self, dataset: DatasetName) -> Picture | None:
        """Draw a dataset's objects, with each other dataset as one box on either side."""

        def node(name: ObjectName, side: str) -> Node:
            if name.parent != dataset:
                anchor = self._nodes[name.parent].anchor
                return Node(name.dataset, f"{side} {name.project}", anchor, "dataset")
            kind = self._lineage.kinds[name]
            return Node(name.name, kind, self._anchors[name], "view" if kind in VIEWS else "table")

        members = self._members[dataset]
        edges = [edge for name in members for edge in self._into[name]]
        edges += (e for name in members for e in self._out_of[name] if e.target.parent != dataset)
        links = Counter((node(e.source, "from"), node(e.target, "to")) for e in edges)
        return draw(links, _MOST_TABLE_BOXES)

    def _object(self, name: ObjectName) -> _Object:
        def link(other: ObjectName) -> tuple[str, str]:
            return other.name if other.parent == name.parent else str(other), self._anchors[other]

        keys = sorted({key for edge in self._into[name] for key in edge.queries})[:_MOST_QUERIES]
        return _Object(
            name=name.name,
            kind=self._lineage.kinds[name],
            anchor=self._anchors[name],
            fed_by=[link(edge.source) for edge in self._into[name]],
            feeds=[link(edge.target) for edge in self._out_of[name]],
            queries=[shortened(self._lineage.queries[k].sql, _MOST_SQL_CHARACTERS) for k in keys],
        )
