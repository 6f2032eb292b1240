"""Ask job history who writes to the sources, and what else still uses them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import datetime

from bqsync.config.history import HistorySettings, HistorySpec
from bqsync.insights.history.reader import HistoryReader
from bqsync.insights.impact import find_impact
from bqsync.model.names import ObjectName
from bqsync.model.plan import Prices
from bqsync.model.times import time_text
from bqsync.session.session import BaseSession, Session


class SourceHistory:
    """The history of a run's sources, read as the identity that reads those."""

    def __init__(self, session: Session) -> None:
        self._settings = settings = session.settings
        self._spec = HistorySpec(datasets=[str(pair.source) for pair in settings.pairs])
        project = settings.job_project(settings.pairs[0].destination, reads_source=True)
        self.session = BaseSession(
            session.connection.source, lambda *_: project, settings.max_bytes_billed
        )
        self.warnings: list[str] = []

    def writers(self, names: Iterable[ObjectName], since: datetime) -> dict[object, set[str]]:
        """Return who wrote to each of these objects since a time. Raises BqsyncError."""
        reader = self._reader(time_text(since))
        users: dict[ObjectName, set[str]] = defaultdict(set)
        for job, effect in reader.history(with_running=True):
            for name in effect.written:
                users[name].add(job.user)
        self.warnings += reader.coverage.failures
        return {name: users[name] for name in names}

    def users(self) -> Iterator[str]:
        """Yield the systems and outside definitions that use the sources. Raises BqsyncError."""
        settings = self._settings
        impact = find_impact(
            self._reader(None),
            list(settings.pairs),
            refs=list(settings.refs),
            dst_location=settings.dst_location,
            prices=Prices(settings.price_per_tib, settings.transfer_price_per_gib),
            manifest=None,
            top=0,
            redacted=True,
            accepted=frozenset(),
            selection=None,
        )
        self.warnings += impact.coverage.failures
        for system in (system for system in impact.systems if not system.views):
            name = system.name or ", ".join(sorted(system.users))
            verb = "writes" if system.writes else "reads"
            yield f"{system.kind}: {name}, in {system.project} ({verb})"
        yield from (f"{each.kind} {each.name}" for each in impact.dependants)

    def _reader(self, since: str | None) -> HistoryReader:
        return HistoryReader(self.session, HistorySettings.of(replace(self._spec, since=since)))
