"""How far each destination is behind its source, as far as metadata shows."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import StrEnum

from bqsync.model.names import Pair
from bqsync.model.plan import Cost, Subject


class Standing(StrEnum):
    """How an object stands against its source. Where several apply, the earliest is reported."""

    NOT_CHECKED = "not checked"
    EDITED = "edited"
    NEVER_SYNCED = "never synced"
    BEHIND = "behind"
    STREAMING = "streaming"
    IN_SYNC = "in sync"
    SKIPPED = "skipped"


class Activity(StrEnum):
    """What a dataset's lease shows. An unfinished run was killed, or left work undone."""

    IDLE = "idle"
    RUNNING = "running"
    UNFINISHED = "unfinished"


@dataclass(frozen=True, kw_only=True, slots=True)
class ObjectStatus:
    """The status of one table, view or routine, or of a dataset's own access entries.

    `since` is when its state began, and `waiting_since` the time of the oldest change at the source
    that is yet to be copied. `last_written` is when bqsync last wrote the copy. Each is None where
    metadata has no such time. The rows and bytes waiting are those of the changed partitions and
    of the source's streaming buffer. Every change made before the `recovery_point` is in the copy.
    """

    subject: Subject
    state: Standing
    reason: str = ""
    since: datetime | None = None
    waiting_since: datetime | None = None
    last_written: datetime | None = None
    recovery_point: datetime | None = None
    rows_waiting: int = 0
    bytes_waiting: int = 0
    shallow: bool = False


@dataclass(frozen=True, kw_only=True)
class DatasetStatus:
    """The status of one pair. Its state is that of its worst object."""

    pair: Pair
    run: Activity
    objects: tuple[ObjectStatus, ...]

    @property
    def state(self) -> Standing:
        states = {Standing.IN_SYNC, *(each.state for each in self.objects)}
        return next(state for state in Standing if state in states)

    @property
    def since(self) -> datetime | None:
        state = self.state
        times = [each.since for each in self.objects if each.state is state and each.since]
        return (max if state is Standing.IN_SYNC else min)(times, default=None)

    @property
    def waiting_since(self) -> datetime | None:
        return earliest(each.waiting_since for each in self.objects)

    @property
    def recovery_point(self) -> datetime | None:
        """The oldest recovery point of its copies, or None if one of them has none."""
        points = [each.recovery_point for each in self.objects if each.last_written]
        return earliest(points) if all(points) else None

    @property
    def rows_waiting(self) -> int:
        return sum(each.rows_waiting for each in self.objects)

    @property
    def bytes_waiting(self) -> int:
        return sum(each.bytes_waiting for each in self.objects)

    @property
    def shallow(self) -> bool:
        return any(each.shallow for each in self.objects)


@dataclass(frozen=True, kw_only=True)
class Status:
    """How far each destination is behind its source, at the time `checked`."""

    checked: datetime
    datasets: tuple[DatasetStatus, ...]
    max_lag: timedelta | None
    cost: Cost
    warnings: tuple[str, ...] = ()

    @property
    def objects(self) -> tuple[ObjectStatus, ...]:
        return tuple(each for dataset in self.datasets for each in dataset.objects)

    @property
    def ok(self) -> bool:
        """Whether everything could be checked."""
        return all(each.state is not Standing.NOT_CHECKED for each in self.objects)

    @property
    def lag(self) -> timedelta:
        """How long the oldest change at the source has waited."""
        return self.waited(earliest(dataset.waiting_since for dataset in self.datasets))

    @property
    def is_late(self) -> bool:
        """Whether a change at the source has waited longer than `max_lag`."""
        return self.max_lag is not None and self.lag > self.max_lag

    def waited(self, since: datetime | None) -> timedelta:
        return max(self.checked - (since or self.checked), timedelta(0))


def earliest(times: Iterable[datetime | None]) -> datetime | None:
    return min(filter(None, times), default=None)
