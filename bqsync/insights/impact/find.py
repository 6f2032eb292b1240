"""Gather the impact of a move, in one pass over the history."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache, partial

from bqsync.config.dbt import Exposure, Manifest
from bqsync.config.history import Unseen
from bqsync.config.settings import Settings
from bqsync.errors import PreflightError, ServiceError
from bqsync.gcp.connection import Connection
from bqsync.insights.history.jobs import Coverage, HistoryJob
from bqsync.insights.history.reader import HistoryReader
from bqsync.insights.impact.blockers import Blocker, find_blockers
from bqsync.insights.impact.copies import Uncopied, find_uncopied
from bqsync.insights.impact.gate import BlindSpot, SignsOfUse, find_blind_spots, unseen_projects
from bqsync.insights.impact.schedules import Schedules
from bqsync.insights.impact.size import Size, SizeEstimator
from bqsync.insights.impact.systems import System, SystemFinder
from bqsync.insights.impact.uses import use_of
from bqsync.insights.impact.waves import Wave, WavePlanner, suggested_pair
from bqsync.insights.lineage import Edge, Lineage, LineageBuilder
from bqsync.insights.queries import explain
from bqsync.insights.tracing.definitions import Definition, Definitions
from bqsync.insights.usage import TableUsage, Usage, UsageBuilder
from bqsync.model.names import DatasetName, ObjectName, Pair, same_location
from bqsync.model.objects import Kind
from bqsync.model.plan import Prices

_USES_KEPT = 5_000


@dataclass(frozen=True, kw_only=True)
class Dependant:
    """A view or routine outside the moved datasets. `needs` is what it uses inside them."""

    name: ObjectName
    kind: Kind
    needs: tuple[ObjectName, ...]


@dataclass(frozen=True, kw_only=True)
class AffectedExposure:
    """A dbt exposure, and the objects in the moved datasets that it depends on."""

    exposure: Exposure
    needs: tuple[ObjectName, ...]


@dataclass(frozen=True, kw_only=True)
class MissingRef:
    """A dataset that moved views or routines refer to, and that no pair or `--ref` maps.

    The destination in `mapping` is a suggestion. `is_required` says whether they would fail without
    a mapping, since a query cannot span two locations. It is None if either location is unknown.
    """

    mapping: Pair
    named_by: tuple[ObjectName, ...]
    is_required: bool | None


@dataclass(frozen=True, kw_only=True)
class Impact:
    """The impact of a move. `crossings` are the flows that jobs carry into or out of it.

    `uncopied` is None unless the copies were checked, as they are for `--exit-code`.
    """

    pairs: tuple[Pair, ...]
    usage: Usage
    systems: tuple[System, ...]
    waves: tuple[Wave, ...]
    blockers: tuple[Blocker, ...]
    size: Size
    lineage: Lineage
    crossings: tuple[Edge, ...]
    dependants: tuple[Dependant, ...]
    exposures: tuple[AffectedExposure, ...]
    missing_refs: tuple[MissingRef, ...]
    unseen_projects: tuple[str, ...]
    unseen: tuple[BlindSpot, ...]
    uncopied: tuple[Uncopied, ...] | None

    @property
    def coverage(self) -> Coverage:
        return self.usage.coverage

    @property
    def is_in_use(self) -> bool:
        return bool(self.usage.users)

    @property
    def blind_spots(self) -> list[str]:
        """The kinds of use that this history cannot show."""
        return [each.description for each in self.unseen]

    @property
    def is_fully_checked(self) -> bool:
        """Whether the history is complete, its blind spots are accepted, and all has a copy."""
        return (
            self.coverage.is_complete
            and all(each.is_accepted for each in self.unseen)
            and self.uncopied is not None
            and all(each.is_excluded for each in self.uncopied)
        )

    @property
    def can_retire(self) -> bool:
        return self.is_fully_checked and not self.is_in_use

    @property
    def unread(self) -> list[TableUsage]:
        """The tables with no reads seen, largest first."""
        tables = (table for table in self.usage.tables if table.exists and not table.access.reads)
        return sorted(tables, key=lambda table: (-(table.size_bytes or 0), table.name))


def expand_pair(pair: Pair, connection: Connection, location: str | None) -> list[Pair]:
    """Return a pair for each dataset that a `*` matches. Raises PreflightError if none does."""
    if not pair.is_pattern:
        return [pair]
    try:
        listed = list(connection.catalog.datasets(pair.source.project))
    except ServiceError as error:
        raise PreflightError(explain(pair.source, error, "bigquery.datasets.get")) from error
    return pair.expanded(listed, location)


def find_impact(
    reader: HistoryReader,
    pairs: Sequence[Pair],
    *,
    refs: Sequence[Pair],
    dst_location: str | None,
    prices: Prices,
    manifest: Manifest | None,
    top: int,
    redacted: bool,
    accepted: Collection[Unseen],
    selection: Settings | None,
) -> Impact:
    """Return the impact of moving the pairs' sources, from one pass over the history.

    With a `selection`, which holds the sync's filters, the copies are checked too.
    """
    sources, coverage = reader.datasets, reader.coverage
    reader.load_datasets(every_table=True)
    reader.load_dependants(pair.destination for pair in pairs)
    locate = cache(reader.location)
    targets = {pair.destination: locate(pair.destination) or dst_location for pair in pairs}
    # If the destination's location is not known, assume the harder case.
    leaving = {
        pair.source
        for pair in pairs
        if not same_location(sources[pair.source]["location"], targets[pair.destination] or "")
    }
    seen = _Tallies(reader, WavePlanner(pairs, refs, leaving))
    seen.read_history()
    exposures = tuple(_exposures(manifest, reader.definitions, sources) if manifest else ())
    definitions = reader.finish()
    dependants = tuple(_dependants(reader.definitions, sources))
    outside = {each.name: each.needs for each in dependants}
    for each in definitions:
        if each.name.parent in sources or each.name in outside:
            seen.waves.define(each)
    size = seen.size.result(sources, leaving, prices)
    crossings = tuple(_crossings(seen.lineage.result((), coverage).grouped().edges, sources))
    lineage = seen.lineage.result(definitions, coverage)
    moved = _inside(lineage.groups, sources)
    lineage = lineage.around(upstream_of=moved, downstream_of=moved)
    related = {name.project for name in outside} | {name.project for name in targets}
    likely = unseen_projects(coverage, sources, related)
    return Impact(
        pairs=tuple(pairs),
        usage=seen.usage.result(coverage, top=top, redacted=redacted),
        systems=seen.systems.result(outside),
        waves=seen.waves.result(size.bytes_by_dataset),
        blockers=tuple(find_blockers(reader, leaving, seen.schedules)),
        size=size,
        lineage=lineage.redacted() if redacted else lineage,
        crossings=crossings,
        dependants=dependants,
        exposures=exposures,
        missing_refs=tuple(
            _missing_refs(definitions, pairs, refs, lambda name: targets.get(name) or locate(name))
        ),
        unseen_projects=likely,
        unseen=tuple(find_blind_spots(coverage, likely, accepted)),
        uncopied=tuple(find_uncopied(reader, pairs, selection)) if selection else None,
    )


class _Tallies:
    """Everything that is counted from the history."""

    def __init__(self, reader: HistoryReader, waves: WavePlanner) -> None:
        self._reader = reader
        self.usage = UsageBuilder(reader.metadata, reader.datasets)
        self.lineage = LineageBuilder(reader.metadata)
        self.schedules = Schedules(reader)
        self.systems = SystemFinder(reader.metadata, self.schedules)
        self.waves = waves
        self.size = SizeEstimator(reader.metadata, reader.coverage)
        self._counted: set[int] = set()

    def read_history(self) -> None:
        reader = self._reader
        signs, is_in_use = SignsOfUse(reader), False
        find_use = lru_cache(_USES_KEPT)(partial(use_of, sources=reader.datasets))
        for job, effect in reader.history(with_running=True):
            use = find_use(effect)
            if use and self._is_repeat(job):
                continue
            self.usage.add(job, effect)
            self.lineage.add(job, effect)
            if use:
                self.systems.add(job, use)
                self.waves.add(job, use)
                self.size.add(job, use)
                is_in_use = True
            elif not is_in_use:
                signs.add(job, effect)
        if not is_in_use:
            reader.coverage.gaps += signs.gaps()

    def _is_repeat(self, job: HistoryJob) -> bool:
        """Whether another source of history gave this use already. Otherwise, record it."""
        if not (job.id and self._reader.coverage.is_exhaustive):
            return False
        key = hash((job.project, job.id))
        if job.is_second_source and key in self._counted:
            return True
        # The log gives a job with no entry of its own once for each table, with no SQL.
        if job.sql or not job.is_second_source:
            self._counted.add(key)
        return False


def _crossings(edges: Iterable[Edge], sources: Collection[DatasetName]) -> Iterator[Edge]:
    for edge in edges:
        if edge.jobs and (edge.source.parent in sources) != (edge.target.parent in sources):
            yield edge


def _dependants(definitions: Definitions, sources: Collection[DatasetName]) -> Iterator[Dependant]:
    for each in definitions.all():
        if each.name.parent not in sources and (
            needs := _inside(definitions.dependencies([each.name]), sources)
        ):
            yield Dependant(name=each.name, kind=each.kind, needs=needs)


def _exposures(
    manifest: Manifest, definitions: Definitions, sources: Collection[DatasetName]
) -> Iterator[AffectedExposure]:
    for exposure in manifest.exposures:
        relations = {*exposure.relations, *manifest.relations(manifest.ancestors(exposure.parents))}
        if needs := _inside(relations | definitions.dependencies(relations), sources):
            yield AffectedExposure(exposure=exposure, needs=needs)


def _missing_refs(
    definitions: Iterable[Definition],
    pairs: Sequence[Pair],
    refs: Sequence[Pair],
    locate: Callable[[DatasetName], str | None],
) -> Iterator[MissingRef]:
    moves = {pair.source: pair for pair in pairs}
    mapped = {end for pair in (*pairs, *refs) for end in (pair.source, pair.destination)}
    named_by: defaultdict[DatasetName, set[ObjectName]] = defaultdict(set)
    for definition in definitions:
        if definition.name.parent in moves:
            for dataset in {need.parent for need in definition.needs} - mapped:
                named_by[dataset].add(definition.name)
    for dataset, names in sorted(named_by.items()):
        pair = moves[min(names).parent]
        here, there = locate(dataset), locate(pair.destination)
        yield MissingRef(
            mapping=suggested_pair(dataset, pair),
            named_by=tuple(sorted(names)),
            is_required=not same_location(here, there) if here and there else None,
        )


def _inside(
    names: Iterable[ObjectName], sources: Collection[DatasetName]
) -> tuple[ObjectName, ...]:
    return tuple(sorted(name for name in names if name.parent in sources))
