"""Time: our clock and Google's, backoff between retries, and rate limiting."""

import random
import time
from collections import deque
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from queue import SimpleQueue
from threading import Lock


class Clock:
    """The real time. Tests replace it with a virtual clock."""

    def now(self) -> float:
        return time.time()

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)


class ServerClock(Clock):
    """Google's time, to about a second: our own, corrected by the dates of its replies.

    It decides what has expired. Waits are measured on our own clock, which does not jump.
    """

    def __init__(self, own: Clock) -> None:
        self.own = own
        self._offset = 0.0

    def now(self) -> float:
        return self.own.now() + self._offset

    def sleep(self, seconds: float) -> None:
        self.own.sleep(seconds)

    def correct(self, date: float, *, sent: float) -> None:
        """Move as little as will agree with a reply's `date`, which is in whole seconds."""
        self._offset = min(max(self._offset, date - self.own.now()), date + 1 - sent)


def backoff(attempt: int, *, first: float, longest: float) -> float:
    """Return a jittered wait that doubles with each attempt, counted from 0."""
    return min(longest, first * 2.0**attempt) * random.uniform(0.5, 1)


@dataclass(frozen=True, slots=True)
class Rate:
    """A limit of `calls` in any period of `seconds`."""

    calls: int
    seconds: float


class Pacer:
    """A rate limiter. Calls with the same key share a limit."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._slots: dict[Hashable, deque[float]] = {}
        self._lock = Lock()

    def reserve(self, key: Hashable, rate: Rate) -> float:
        """Take the next free slot, and return how long to wait for it."""
        with self._lock:
            now = self._clock.now()
            slots = self._slots.setdefault((key, rate), deque(maxlen=rate.calls))
            slot = now if len(slots) < rate.calls else max(now, slots[0] + rate.seconds)
            slots.append(slot)
            return slot - now


class Permits:
    """A rate limiter that counts each call from its reply, and so holds however late it arrives."""

    def __init__(self, clock: Clock, rate: Rate) -> None:
        self._clock, self._seconds = clock, rate.seconds
        self._free_at: SimpleQueue[float] = SimpleQueue()
        for _ in range(rate.calls):
            self._free_at.put(0)

    @contextmanager
    def one(self) -> Iterator[None]:
        free_at = self._free_at.get()
        try:
            if (wait := free_at - self._clock.now()) > 0:
                self._clock.sleep(min(wait, self._seconds))
            yield
        finally:
            self._free_at.put(self._clock.now() + self._seconds)
