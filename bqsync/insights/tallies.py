"""Counts of jobs that stay small however many jobs and users there are."""

from dataclasses import dataclass
from datetime import datetime


class Roster:
    """Gives each user a bit. A set of addresses for every column would outgrow all else."""

    def __init__(self) -> None:
        self._bits: dict[str, int] = {}

    def bit(self, user: str) -> int:
        if user not in self._bits:
            self._bits[user] = 1 << len(self._bits)
        return self._bits[user]

    def users(self, bits: int) -> list[str]:
        return sorted(user for user, bit in self._bits.items() if bits & bit) if bits else []


@dataclass(slots=True)
class Tally:
    roster: Roster
    jobs: int = 0
    bits: int = 0
    last: datetime | None = None

    @property
    def users(self) -> list[str]:
        return self.roster.users(self.bits)

    def count(self, user: str, time: datetime) -> None:
        self.jobs += 1
        self.bits |= self.roster.bit(user)
        self.last = max(self.last or time, time)

    def absorb(self, other: "Tally") -> None:
        self.jobs += other.jobs
        self.bits |= other.bits
        self.last = _latest(self.last, other.last)


class Access:
    """A job that reads something both directly and through a view counts as direct."""

    __slots__ = ("direct", "indirect", "writes")

    def __init__(self, roster: Roster) -> None:
        self.direct, self.indirect, self.writes = Tally(roster), Tally(roster), Tally(roster)

    @property
    def reads(self) -> int:
        return self.direct.jobs + self.indirect.jobs

    @property
    def readers(self) -> list[str]:
        return self.direct.roster.users(self.direct.bits | self.indirect.bits)

    @property
    def users(self) -> list[str]:
        return sorted({*self.readers, *self.writes.users})

    @property
    def last_read(self) -> datetime | None:
        return _latest(self.direct.last, self.indirect.last)

    @property
    def last_access(self) -> datetime | None:
        return _latest(self.last_read, self.writes.last)


def _latest(one: datetime | None, other: datetime | None) -> datetime | None:
    return max(one, other) if one and other else one or other
