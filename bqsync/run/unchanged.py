"""Find, in a few calls a dataset, the tables and views that need not be read one by one."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from bqsync.model.matches import Match
from bqsync.model.names import DatasetName, ObjectName
from bqsync.model.objects import Kind, Object, Sides
from bqsync.model.plan import UnsyncableError
from bqsync.model.schema import Json
from bqsync.planning.desired import Translator
from bqsync.run.row_policies import may_have_policies
from bqsync.run.scheduler import Task, Work
from bqsync.run.session import Session
from bqsync.sql import metadata
from bqsync.state import skipping

_DEFINITIONS = (Kind.VIEW, Kind.MATERIALIZED_VIEW, Kind.ROUTINE)


def unchanged_objects(
    session: Session, listed: Sequence[tuple[Sides, Sequence[Match]]], finds_streams: bool
) -> list[Object]:
    """Return what the ledger shows to be in sync, on both sides. A failure shortens the list.

    With `finds_streams`, a table that was streamed into since its record is left out too.
    """
    settings = session.settings
    checks = [
        _TimesCheck(session, sides, candidates, finds_streams)
        for sides, matches in listed
        if skipping.applies(settings, sides) and not settings.spec.do_day_partition_deep_check
        if (candidates := [m for m in matches if skipping.may_be_unchanged(settings, m)])
    ]
    session.run_all("reading", [task for check in checks for task in check.tasks()])
    return [replace(o, unchanged=True) for c in checks for m in c.unchanged for o in m.objects]


def views_between(translator: Translator, matches: Sequence[Match]) -> list[Match]:
    """Return the unchanged views that the definitions read so far name, if order could matter.

    Such a view may lie between a changed definition and a changed table, view or routine under it.
    """
    read = [m for m in matches if m.source and not m.source.unchanged]
    views = [m for m in matches if m.kind is Kind.VIEW and m.source and m.source.unchanged]
    if not views or not any(match.kind in skipping.SKIPPED_KINDS for match in read):
        return []
    named: set[str] = set()
    for match in (m for m in read if m.kind in _DEFINITIONS and not m.problem):
        assert match.source
        with suppress(UnsyncableError):
            references = translator.desired(match, match.source).references
            named.update(_folded(reference.destination) for reference in references)
    return [view for view in views if _folded(view.destination_name) in named]


class _TimesCheck:
    """The check of one pair's times and rows. `unchanged` stays empty if any task fails."""

    def __init__(
        self, session: Session, sides: Sides, matches: Sequence[Match], finds_streams: bool
    ) -> None:
        self._finds_streams = finds_streams
        self._streamed: set[ObjectName] = set()
        self._session, self._sides, self._matches = session, sides, matches
        self._figures: dict[DatasetName, dict[str, Json]] = {}
        self.unchanged: list[Match] = []

    def tasks(self) -> list[Task]:
        source, destination = self._sides.source.name, self._sides.destination.name
        reads = [
            Task(id=f"{destination}: times of {name}", work=partial(self._read_times, name))
            for name in (source, destination)
        ]
        needs = [read.id for read in reads]
        return [*reads, Task(id=f"{destination}: compare", work=self._compare, needs=needs)]

    def _read_times(self, dataset: DatasetName) -> Work[None]:
        query = self._session.settings.query(self._sides, dataset, self._times_query(dataset))
        rows = yield from self._session.jobs.metadata(self._sides.destination.name, query)
        self._streamed.update(dataset.child(r["table_id"]) for r in rows if r.get("streamed"))
        self._figures[dataset] = {
            row["table_id"]: {
                "lastModifiedTime": row["last_modified_time"] or 0,
                "numRows": row["row_count"],
            }
            for row in rows
        }

    def _times_query(self, dataset: DatasetName) -> str:
        if not self._finds_streams:
            return metadata.modified_times_query(dataset)
        sides = self._sides
        side = sides.source if dataset == sides.source.name else sides.destination
        since_ms = min(match.record.recorded_ms for match in self._matches if match.record)
        return metadata.streamed_times_query(dataset, side.location, since_ms)

    def _compare(self) -> None:
        in_sync = [match for match in self._matches if self._is_as_recorded(match)]
        tables = [match for match in in_sync if match.kind is Kind.TABLE]
        # Adding a row policy may leave the table's time alone. The destination's own would stay.
        probed = [[match.source for match in tables if match.source]]
        if self._session.settings.spec.access == "mirror":
            probed.append([match.destination for match in tables if match.destination])
        if not any(may_have_policies(self._session, self._sides, side) for side in probed):
            self.unchanged = in_sync

    def _is_as_recorded(self, match: Match) -> bool:
        assert match.record
        versions = match.record.original, match.record.copy
        return all(
            found.name not in self._streamed and skipping.has_version(self._timed(found), version)
            for found, version in zip(match.objects, versions, strict=True)
        )

    def _timed(self, listed: Object) -> Object:
        figures = self._figures[listed.name.parent].get(listed.name.name, {})
        return replace(listed, resource=listed.resource | figures)


def _folded(name: ObjectName) -> str:
    """A dataset may ignore case, and reading a view too many does no harm."""
    return str(name).casefold()
