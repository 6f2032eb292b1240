"""Decide which column edges of past jobs are established, and give them today's names.

A job is traced with today's schemas, which may not be those that it ran on. What its SQL names is
certain. What it takes by `*` or by position is kept only if the schemas can be shown to fit.
"""

from collections import OrderedDict, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

from bqsync.insights.edge_queries import Ends
from bqsync.insights.history.effects import JobEffect, Link, trace_again
from bqsync.insights.history.jobs import Coverage, HistoryJob
from bqsync.insights.metadata import MetadataCache
from bqsync.insights.tracing.alterations import Alteration
from bqsync.insights.tracing.definitions import Definitions
from bqsync.insights.tracing.values import EVERY_COLUMN
from bqsync.model.names import ObjectName
from bqsync.model.schema import Fields
from bqsync.model.times import to_ms

# This bounds memory. An older run is judged early, by the alterations seen so far.
_RUNS_KEPT = 10_000

ColumnPair = tuple[str, str]


@dataclass(slots=True)
class _Run:
    """The latest of the jobs that have one effect, and their number."""

    job: HistoryJob
    count: int = 0


class ColumnEdges:
    """Collects the column edges of a stream of jobs, and the statements that altered tables."""

    def __init__(self, metadata: MetadataCache) -> None:
        self._metadata, self._definitions = metadata, Definitions(metadata)
        self._runs: OrderedDict[JobEffect, _Run] = OrderedDict()
        # Each table's alterations, with the times at which they ended.
        self._alterations: defaultdict[ObjectName, list[tuple[datetime, Alteration]]]
        self._alterations = defaultdict(list)
        self._last_seen: defaultdict[Ends, dict[ColumnPair, datetime]] = defaultdict(dict)
        self._newly_partial = 0

    def add(self, job: HistoryJob, effect: JobEffect) -> None:
        for name, alteration in effect.alterations:
            known = self._alterations[name]
            # A table that is made again every few minutes needs only one entry.
            if (
                known
                and alteration.replaces
                and known[-1][1].replaces
                and known[-1][0] <= _end(job)
            ):
                known.pop()
            known.append((_end(job), alteration))
        if not effect.links:
            return
        run = self._runs.setdefault(effect, _Run(job))
        run.job = job if job.time >= run.job.time else run.job
        run.count += 1
        self._runs.move_to_end(effect)
        if len(self._runs) > _RUNS_KEPT:
            self._judge(*self._runs.popitem(last=False))

    def result(self, coverage: Coverage) -> dict[Ends, set[ColumnPair]]:
        """Return each edge's columns. Queries that lost some are counted as parsed in part."""
        while self._runs:
            self._judge(*self._runs.popitem())
        coverage.partly_parsed_queries += self._newly_partial
        self._newly_partial = 0
        return {ends: set(self._renamed(ends)) for ends in self._last_seen}

    def _as_it_ran(self, effect: JobEffect, job: HistoryJob) -> JobEffect:
        """Trace a job again, with the schemas of its time, if its tables were altered since."""
        names = {name for link in effect.links for name in (link.source, link.target)}
        if not any(a.added or a.renamed for name in names for _, a in self._since(name, job)):
            return effect
        past = self._metadata.with_schemas(lambda name, now: self._fields_then(name, now, job))
        return trace_again(job, effect, past, self._definitions)

    def _judge(self, counted: JobEffect, run: _Run) -> None:
        """Keep a run's established edges. `counted` is the effect that the coverage has seen."""
        effect = self._as_it_ran(counted, run.job)
        is_partial = effect.is_partial
        for link in effect.links:
            seen = self._last_seen[link.source, link.target]
            established = self._established(link, effect, run.job)
            kept = [pair for pair in established if self._remains(link.target, pair[1], run.job)]
            is_partial |= len(kept) < len(link.columns)
            for pair in kept:
                seen[pair] = max(seen.get(pair, run.job.time), run.job.time)
        if run.job.sql and effect.is_parsed:
            self._newly_partial += run.count * (is_partial - counted.is_partial)

    def _established(self, link: Link, effect: JobEffect, job: HistoryJob) -> set[ColumnPair]:
        def is_named(path: str) -> bool:
            return path == EVERY_COLUMN or effect.words.issuperset(path.lower().split("."))

        target, pairs = link.target, set(link.columns)
        named = {pair for pair in pairs if all(map(is_named, pair))}
        same_name = {pair for pair in pairs if pair[0].lower() == pair[1].lower()}
        links = [each for each in effect.links if each.target == target]
        if all(is_named(source) for each in links for source, _ in each.columns):
            # There is no star, so only the order of the target's columns was assumed.
            return named if self._was_reordered(target, job) else pairs
        sources = [each.source for each in links]
        if all(self._is_known(source, job) for source in sources):
            is_moved = self._was_reordered(target, job) or self._is_newer(target, job)
            return named | same_name if is_moved else pairs
        # A source may have gained columns, which moves those after them.
        if effect.is_partial:
            pairs, named = same_name, named & same_name
        if not self._is_known(target, job):
            return named
        if any(self._was_reordered(each, job) or self._is_newer(each, job) for each in sources):
            pairs = same_name
        now = self._metadata.own_fields(target)
        held = {field["name"].lower() for field in self._fields_then(target, now, job)}
        return named | {pair for pair in pairs if pair[1].partition(".")[0].lower() in held}

    def _remains(self, target: ObjectName, path: str, job: HistoryJob) -> bool:
        """Whether the target may still have this column. The history may lack its renaming."""
        row, now = self._metadata.row(target), self._path_now(target, path, job.time)
        return bool(now and (row.unknown or now == EVERY_COLUMN or row.known(now.split(".")[0])))

    def _is_known(self, name: ObjectName, job: HistoryJob) -> bool:
        """Whether the table was last changed before the job ended, or by a known ALTER TABLE."""
        modified = (self._metadata.table(name) or {}).get("lastModifiedTime")
        later = self._since(name, job)
        if not modified or self._metadata.own_fields(name) != self._metadata.fields(name):
            return False
        if self._is_newer(name, job) or any(a.moves_columns or a.may_add for _, a in later):
            return False
        return int(modified) <= to_ms(later[-1][0] if later else _end(job))

    def _is_newer(self, name: ObjectName, job: HistoryJob) -> bool:
        created = (self._metadata.table(name) or {}).get("creationTime", 0)
        return int(created) > to_ms(_end(job))

    def _was_reordered(self, name: ObjectName, job: HistoryJob) -> bool:
        return any(alteration.moves_columns for _, alteration in self._since(name, job))

    def _since(self, name: ObjectName, job: HistoryJob) -> list[tuple[datetime, Alteration]]:
        return self._after(name, _end(job))

    def _after(self, name: ObjectName, time: datetime) -> list[tuple[datetime, Alteration]]:
        later = (each for each in self._alterations.get(name, ()) if each[0] > time)
        return sorted(later, key=lambda each: each[0])

    def _fields_then(self, name: ObjectName, fields: Fields, job: HistoryJob) -> Fields:
        for _, alteration in reversed(self._since(name, job)):
            fields = alteration.fields_before(fields)
        return fields

    def _renamed(self, ends: Ends) -> Iterator[ColumnPair]:
        for (source, target), time in self._last_seen[ends].items():
            new_source = self._path_now(ends[0], source, time)
            if new_source and (new_target := self._path_now(ends[1], target, time)):
                yield new_source, new_target

    def _path_now(self, name: ObjectName, path: str, time: datetime) -> str | None:
        current: str | None = path
        for _, alteration in self._after(name, time) if name in self._alterations else ():
            current = current and alteration.path_after(current)
        return current


def _end(job: HistoryJob) -> datetime:
    return job.ended or job.time
