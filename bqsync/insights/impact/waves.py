"""Waves: the datasets that must move together, in an order that works.

One statement cannot span two locations. So if a dataset changes location, every dataset that
shares a view, routine or query with it must follow. Any other flow of data only sets the order.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import product

from bqsync.insights.history.jobs import HistoryJob
from bqsync.insights.impact.uses import Use, stored_objects
from bqsync.insights.tracing.definitions import Definition
from bqsync.model.names import DatasetName, ObjectName, Pair
from bqsync.model.ordering import components

_Graph = dict[DatasetName, list[DatasetName]]


@dataclass(frozen=True, kw_only=True)
class Join:
    """Datasets that single statements use together: in these definitions, and so many jobs."""

    datasets: tuple[DatasetName, ...]
    definitions: tuple[ObjectName, ...]
    jobs: int


@dataclass(frozen=True, kw_only=True)
class Wave:
    """Pairs to sync in one run, each after those that feed it.

    `added` are joined to them but in no pair, with a suggested destination. `refs` map the datasets
    of other waves, and those given with `--ref`, that its definitions name.
    """

    pairs: tuple[Pair, ...]
    added: tuple[Pair, ...]
    refs: tuple[Pair, ...]
    joins: tuple[Join, ...]
    size_bytes: int


class WavePlanner:
    """Collects how datasets are used together. `leaving` are the sources that change location."""

    def __init__(
        self, pairs: Sequence[Pair], refs: Sequence[Pair], leaving: Collection[DatasetName]
    ) -> None:
        self._pairs, self._refs, self._leaving = pairs, refs, leaving
        self._sources = {pair.source for pair in pairs}
        # These have a copy already, or are one.
        self._copied = {
            end for pair in (*pairs, *refs) for end in (pair.source, pair.destination)
        } - self._sources
        self._jobs: Counter[frozenset[DatasetName]] = Counter()
        self._definitions: defaultdict[frozenset[DatasetName], list[ObjectName]] = defaultdict(list)
        self._flows: set[tuple[DatasetName, DatasetName]] = set()
        self._named: defaultdict[DatasetName, set[DatasetName]] = defaultdict(set)

    def add(self, job: HistoryJob, use: Use) -> None:
        self._flows.update(product(use.read_datasets, use.written_datasets))
        # A copy job can cross locations.
        together = use.read_datasets | use.written_datasets if job.sql else use.read_datasets
        if len(together) > 1:
            self._jobs[together - self._copied] += 1

    def define(self, definition: Definition) -> None:
        home = definition.name.parent
        needs = {name.parent for name in stored_objects(definition.needs)}
        self._named[home] |= needs
        self._flows.update(product(needs, [home]))
        self._definitions[frozenset({home, *needs} - self._copied)].append(definition.name)

    def result(self, sizes: Mapping[DatasetName, int]) -> tuple[Wave, ...]:
        """Return the waves, each after those that feed it, and otherwise the smallest first."""
        joins = self._joins()
        groups = components(_both_ways(self._sources, joins))
        groups.sort(key=lambda group: (sum(sizes.get(name, 0) for name in group), min(group)))
        place = {name: index for index, group in enumerate(groups) for name in group}
        fed_by: _Graph = {name: [] for name in sorted(place)}
        for source, target in sorted(self._flows):
            if source in place and target in place:
                fed_by[target].append(source)
        needs = {
            index: sorted({place[source] for name in group for source in fed_by[name]})
            for index, group in enumerate(groups)
        }
        order = [name for cycle in components(fed_by) for name in sorted(cycle)]
        return tuple(
            self._wave([name for name in order if place[name] in cycle], joins, sizes)
            for cycle in components(needs)
        )

    def _joins(self) -> list[Join]:
        found = (
            Join(
                datasets=tuple(sorted(datasets)),
                definitions=tuple(self._definitions.get(datasets, ())),
                jobs=self._jobs[datasets],
            )
            for datasets in {*self._jobs, *self._definitions}
            if len(datasets) > 1 and not datasets.isdisjoint(self._leaving)
        )
        return sorted(found, key=lambda join: (-len(join.definitions) - join.jobs, join.datasets))

    def _wave(
        self,
        members: Sequence[DatasetName],
        joins: Iterable[Join],
        sizes: Mapping[DatasetName, int],
    ) -> Wave:
        pairs = tuple(pair for name in members for pair in self._pairs if pair.source == name)
        named = {need for name in members for need in self._named[name]} - {*members}
        return Wave(
            pairs=pairs,
            added=tuple(suggested_pair(n, pairs[0]) for n in members if n not in self._sources),
            refs=tuple(pair for pair in (*self._pairs, *self._refs) if pair.source in named),
            joins=tuple(join for join in joins if join.datasets[0] in members),
            size_bytes=sum(sizes.get(name, 0) for name in members),
        )


def suggested_pair(dataset: DatasetName, like: Pair) -> Pair:
    """Rename a dataset as a pair renames its own: sales to sales_eu makes fx into fx_eu."""
    old, new = like.source.dataset, like.destination.dataset
    name = dataset.dataset
    if old in new:
        name = new.replace(old, name, 1)
    elif old.rpartition("_")[0] == new.rpartition("_")[0] != "":
        name = f"{name.removesuffix('_' + old.rpartition('_')[2])}_{new.rpartition('_')[2]}"
    destination = DatasetName(like.destination.project, name)
    if destination in (dataset, like.destination):
        destination = DatasetName(destination.project, f"{name}_copy")
    return Pair(source=dataset, destination=destination)


def _both_ways(sources: Iterable[DatasetName], joins: Iterable[Join]) -> _Graph:
    graph: _Graph = {name: [] for name in sorted(sources)}
    for join in joins:
        first, *others = join.datasets
        graph.setdefault(first, []).extend(others)
        for other in others:
            graph.setdefault(other, []).append(first)
    return graph
