"""`bqsync status`: say which side of each object changed and when, from a plan with no scans."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cached_property

from bqsync.compare.changes import by_presence, is_in_window
from bqsync.config.settings import Settings
from bqsync.errors import PreflightError
from bqsync.model.ledger import is_same
from bqsync.model.matches import Match, match_objects
from bqsync.model.names import DatasetName, ObjectName
from bqsync.model.objects import Kind, Object, Sides
from bqsync.model.plan import EDITED, NOT_OURS, Outcome, PartitionState, State, Subject
from bqsync.model.source import Source
from bqsync.model.status import Activity, DatasetStatus, ObjectStatus, Standing, Status, earliest
from bqsync.planning.comparison import compare
from bqsync.planning.planner import make_plan
from bqsync.read.destinations import find_orphans, read_destinations
from bqsync.read.preflight import preflight
from bqsync.read.recorded import rules_label, unchanged_sources
from bqsync.read.selection import filter_warnings
from bqsync.read.source import Purpose, with_readings
from bqsync.run.pipeline import make_context, read_changed
from bqsync.session.session import Session
from bqsync.state.labels import Lease

_PENDING = (
    PartitionState.COPIED,
    PartitionState.UNDECIDED,
    PartitionState.REMOVED,
    PartitionState.FAILED,
)
_ICEBERG = (
    "it shows no change since its last sync, but the metadata of an Iceberg table cannot rule one "
    "out; `bqsync verify` compares its rows"
)


def read_status(session: Session) -> Status:
    """Return the status. If the sources cannot be reached, it is that of the ledgers alone."""
    # A deep check distrusts the ledger, which is all that a status has.
    session.settings = replace(session.settings, do_day_partition_deep_check=False)
    try:
        datasets = preflight(session, moves_rows=False, needs_destination=False)
    except PreflightError as error:
        return _without_sources(session, error)
    datasets = replace(datasets, sides=tuple(map(_located, datasets.sides)))
    inventory = read_changed(session, datasets, finds_streams=True)
    inventory = with_readings(session, inventory, Purpose.PREVIEW)
    context = make_context(session, inventory)
    plan = make_plan(compare(context))
    all_sides = context.inventory.sides
    matches = {match.subject: match for sides in all_sides for match in match_objects(sides)}
    objects: dict[DatasetName, list[ObjectStatus]] = defaultdict(list)
    for outcome in sorted(plan.outcomes, key=lambda outcome: str(outcome.subject.name)):
        status = object_status(session.settings, outcome, matches.get(outcome.subject), context.now)
        objects[outcome.subject.dataset].append(status)
    for sides in (sides for sides in all_sides if sides.source.problem):
        objects[sides.destination.name] += recorded_statuses(session.settings, sides)
    warnings = (
        *context.inventory.warnings,
        *filter_warnings(session.settings, all_sides),
        *find_orphans(session).warnings,
    )
    return _status(session, all_sides, objects, warnings)


def _without_sources(session: Session, error: PreflightError) -> Status:
    """Say when each copy was last written. Raises `error` if there is no copy to speak of."""
    try:
        all_sides = read_destinations(session).sides
    except PreflightError:
        raise error from None
    objects = {s.destination.name: recorded_statuses(session.settings, s) for s in all_sides}
    if not all(objects.values()):
        raise error
    return _status(session, all_sides, objects, error.problems)


def _status(
    session: Session,
    all_sides: tuple[Sides, ...],
    objects: dict[DatasetName, list[ObjectStatus]],
    warnings: tuple[str, ...],
) -> Status:
    now = session.bigquery_time()
    return Status(
        checked=datetime.fromtimestamp(now, UTC),
        datasets=tuple(
            DatasetStatus(
                pair=sides.pair,
                run=_activity(sides, now),
                objects=tuple(objects[sides.destination.name]),
            )
            for sides in all_sides
        ),
        max_lag=session.settings.max_lag,
        cost=session.spent,
        warnings=warnings,
    )


def _located(sides: Sides) -> Sides:
    """Give a destination that does not exist a location, which a plan needs. Any will do."""
    location = sides.destination.location or sides.source.location
    return replace(sides, destination=replace(sides.destination, location=location))


def _activity(sides: Sides, now: float) -> Activity:
    if (lease := Lease.read(sides.destination.labels)) is None:
        return Activity.IDLE
    return Activity.RUNNING if lease.expires > now else Activity.UNFINISHED


def object_status(
    settings: Settings, outcome: Outcome, match: Match | None, now: float
) -> ObjectStatus:
    """Return the status of an object, from its outcome in a plan made without fingerprints."""
    reason = f"{outcome.state}: {outcome.reason}" if outcome.state.is_fault else outcome.reason
    status = ObjectStatus(subject=outcome.subject, state=Standing.BEHIND, reason=reason)
    if match and match.record and match.destination:
        record = match.record
        status = replace(
            status,
            last_written=_time(record.written_ms),
            recovery_point=_time(record.recovery_ms),
            shallow=outcome.shallow,
        )
    # The plan of a detached dataset does not look at its objects.
    if outcome.state is State.FAILED or outcome.code == "detached":
        return replace(status, state=Standing.NOT_CHECKED, reason=outcome.reason)
    if outcome.state is State.SKIPPED:
        return replace(status, state=Standing.SKIPPED)
    if match is None:
        states = {State.UNCHANGED: Standing.IN_SYNC, State.CREATED: Standing.NEVER_SYNCED}
        return replace(status, state=states.get(outcome.state, Standing.BEHIND))
    if match.source is None:
        # Nothing records when the source was dropped.
        if outcome.code == EDITED or not match.is_own:
            return replace(status, state=Standing.EDITED, since=_time(match.objects[0].modified_ms))
        return status
    status = _Changes(settings, outcome, match, match.source, now).described(status)
    return _with_buffers(status, match) if settings.copy_data else status


def recorded_statuses(settings: Settings, sides: Sides) -> list[ObjectStatus]:
    """Return what the ledger alone says of each copy, for a source that cannot be reached."""
    return [
        ObjectStatus(
            subject=Subject(record.kind, record.destination),
            state=Standing.NOT_CHECKED,
            reason="its source cannot be reached",
            last_written=_time(record.written_ms),
            recovery_point=_time(record.recovery_ms),
            shallow=bool(record.shallow),
        )
        for _, record in sorted(sides.records.items(), key=lambda item: item[0][1])
        if isinstance(record.source, ObjectName) and record.copy and not record.is_reversed
        if settings.in_scope(record.kind, record.source)
    ]


@dataclass(frozen=True)
class _Changes:
    """The differences between an object and its copy, each traced to one side."""

    settings: Settings
    outcome: Outcome
    match: Match
    source: Source
    now: float

    def described(self, status: ObjectStatus) -> ObjectStatus:
        destination = self.match.destination
        if destination and self._is_in_sync:
            since = status.last_written or _time(destination.modified_ms)
            return replace(status, state=Standing.IN_SYNC, reason="", since=since)
        waiting = [self.source.partitions[name] for name in self._arriving]
        waiting_since = earliest(map(_time, self._source_times()))
        status = replace(
            status,
            since=waiting_since,
            waiting_since=waiting_since,
            rows_waiting=sum(partition.rows for partition in waiting),
            bytes_waiting=sum(partition.size_bytes for partition in waiting),
        )
        if destination is None or self.outcome.code == NOT_OURS or not self.match.record:
            return replace(status, state=Standing.NEVER_SYNCED)
        if edits := list(self._edit_times(destination)):
            return replace(status, state=Standing.EDITED, since=earliest(map(_time, edits)))
        if self._is_quiet_iceberg:
            unknown = replace(status, since=None, waiting_since=None, rows_waiting=0)
            return replace(unknown, state=Standing.SKIPPED, reason=_ICEBERG, bytes_waiting=0)
        return status

    @property
    def _is_quiet_iceberg(self) -> bool:
        """Whether an Iceberg table's time, rules and row counts are those of its last sync."""
        source, record, copy = self.source, self.match.record, self.match.destination
        if not (source.is_iceberg and record and copy and self.outcome.state is State.UNDECIDED):
            return False
        return (
            source.modified_ms == record.original.modified_ms
            and rules_label(source) == record.rules
            and all(self.outcome.partitions[n] is PartitionState.UNDECIDED for n in self._pending)
        )

    @property
    def _is_in_sync(self) -> bool:
        if self.outcome.state is State.UNDECIDED:
            # A run may hash a partition for a deeper check, although neither side has changed.
            return not self._pending and not self._source_is_newer
        return self.outcome.state is State.UNCHANGED

    @property
    def _source_is_newer(self) -> bool:
        copy = self.match.destination
        return copy is None or self.source.modified_ms > copy.modified_ms

    @cached_property
    def _unchanged(self) -> set[str]:
        """The source's partitions that are as they were when last copied."""
        source = self.source
        # That a rule reads the time is no change at the source.
        reading = source.reading and replace(source.reading, volatile=False)
        return set(unchanged_sources(self.match, replace(source, reading=reading)))

    @cached_property
    def _pending(self) -> list[str]:
        """The partitions that wait to be copied, compared or removed."""
        states, copy = self.outcome.partitions, self.match.destination
        if self.outcome.state.is_fault and not states and self.settings.copy_data:
            # The plan gave this table up, so it lists no partitions.
            states = by_presence(self.settings, self.source, copy, self.now).states
        is_volatile = self.source.is_volatile
        same = set() if is_volatile else self._unchanged & self.match.own_partitions.keys()
        return [
            name
            for name, state in states.items()
            if state in _PENDING and not (state is PartitionState.UNDECIDED and name in same)
        ]

    @cached_property
    def _arriving(self) -> list[str]:
        """The pending partitions whose rows the source has to give."""
        stored = (name for name in self._pending if name in self.source.partitions)
        return [name for name in stored if is_in_window(self.settings, self.source, name)]

    def _source_times(self) -> Iterator[int]:
        """Yield times since which a change at the source has surely waited."""
        source, record = self.source, self.match.record
        if self.match.destination is None or source.created_ms > self.match.destination.modified_ms:
            yield source.created_ms
        recorded_ms = record.original.modified_ms if record else 0
        own = self.match.own_partitions
        was_removed = any(n in own and n not in source.stored_partitions for n in self._pending)
        if self._source_is_newer or (was_removed and source.modified_ms > recorded_ms):
            yield source.modified_ms
        for name in (name for name in self._arriving if self._was_written(name)):
            modified_ms = source.partitions[name].modified_ms
            before = own[name].source if name in own else None
            # Deleting rows need not move a partition's time.
            yield (
                source.modified_ms if before and before.modified_ms == modified_ms else modified_ms
            )

    def _was_written(self, name: str) -> bool:
        """Whether a partition of the source was written since its copy. A new rule is no write."""
        source, record = self.source, self.match.record
        if record is None or record.rules == rules_label(source):
            return name not in self._unchanged
        entry = record.partitions.get(name)
        return not (entry and is_same(entry.source, source.stored_partitions[name], source))

    def _edit_times(self, table: Object) -> Iterator[int]:
        """Yield the time of each edit at the destination."""
        record = self.match.record
        assert record
        for name in (name for name in self._pending if name not in self.match.own_partitions):
            entry, found = record.partitions.get(name), table.partitions.get(name)
            before = entry.destination if entry else None
            if found and not (before and before.modified_ms == found.modified_ms):
                yield found.modified_ms
            elif before and (found or name in self._unchanged):
                yield table.modified_ms
        # A materialized view is also replaced for the sake of its tables.
        redefined = self.outcome.state.is_change and self.source.kind is not Kind.MATERIALIZED_VIEW
        redefined = redefined and record.rules == rules_label(self.source) and not self._pending
        is_later = table.modified_ms > record.copy.modified_ms > 0
        # A stream moves no modified time, and has a time of its own.
        is_held = self.outcome.code == EDITED and not table.streaming
        if is_held or (redefined and is_later and not self._source_is_newer):
            yield table.modified_ms


def _with_buffers(status: ObjectStatus, match: Match) -> ObjectStatus:
    """Add the rows in streaming buffers, which no run can copy or replace until they are stored."""
    if match.source and match.source.streaming:
        buffer = match.source.resource["streamingBuffer"]
        since = _time(int(buffer.get("oldestEntryTime", 0)))
        status = replace(
            status,
            waiting_since=earliest((status.waiting_since, since)),
            rows_waiting=status.rows_waiting + int(buffer.get("estimatedRows", 0)),
            bytes_waiting=status.bytes_waiting + int(buffer.get("estimatedBytes", 0)),
        )
        if status.state is Standing.IN_SYNC:
            reason = "rows are in the source's streaming buffer"
            status = replace(status, state=Standing.STREAMING, reason=reason, since=since)
    if match.destination and match.destination.streaming and status.state is not Standing.EDITED:
        since = _time(int(match.destination.resource["streamingBuffer"].get("oldestEntryTime", 0)))
        reason = "rows are streamed into the destination"
        status = replace(status, state=Standing.EDITED, reason=reason, since=since)
    return status


def _time(milliseconds: int) -> datetime | None:
    return datetime.fromtimestamp(milliseconds / 1000, UTC) if milliseconds else None
