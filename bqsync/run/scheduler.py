"""Run a graph of tasks on a few threads. Knows nothing of BigQuery.

A task is a generator. It makes short calls, and yields how many seconds to wait before it is
resumed. While it waits it holds no thread, so thousands can be under way at once.
"""

import heapq
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from graphlib import TopologicalSorter
from queue import Empty, SimpleQueue
from typing import TypeVar

from bqsync.errors import BqsyncError
from bqsync.gcp.clock import Clock

_Result = TypeVar("_Result")
Work = Generator[float, None, _Result]

# The longest that a request to stop, or a lease in need of renewal, goes unnoticed.
_TICK_SECONDS = 0.5


class StoppedError(BqsyncError):
    """The run ended before this work did."""


class BlockedError(BqsyncError):
    """Something that this task needs did not succeed. `task` is the one that failed."""

    def __init__(self, task: str, cause: BqsyncError) -> None:
        super().__init__(str(cause))
        self.task = task
        self.cause = cause


@dataclass(frozen=True, kw_only=True, slots=True)
class Task:
    """Starts once `needs` have succeeded and `after` have ended. Lower ranks start first.

    `work` may return a generator, or do its short work at once. When the run is stopping, only
    `essential` tasks start and go on; the others get a StoppedError wherever they wait.
    """

    id: str
    work: Callable[[], Work[None] | None]
    needs: Sequence[str] = ()
    after: Sequence[str] = ()
    rank: int = 0
    essential: bool = False


Ending = BqsyncError | None


@dataclass(frozen=True, kw_only=True)
class Scheduler:
    """`limit` bounds the tasks under way. `stopping` is asked on each turn, and gives a reason."""

    clock: Clock
    threads: int
    limit: int
    stopping: Callable[[], str | None]

    def run(
        self, tasks: Sequence[Task], on_end: Callable[[str, Ending], None] = lambda *_: None
    ) -> dict[str, Ending]:
        """Return how each task ended. Any error but a BqsyncError is a bug, and is raised."""
        pool = ThreadPoolExecutor(self.threads, thread_name_prefix="bqsync")
        try:
            return _Run(self, tasks, pool, on_end).finish()
        finally:
            pool.shutdown(wait=False, cancel_futures=True)


class _Run:
    """All state belongs to the calling thread; the pool only advances generators."""

    def __init__(
        self,
        scheduler: Scheduler,
        tasks: Sequence[Task],
        pool: ThreadPoolExecutor,
        on_end: Callable[[str, Ending], None],
    ) -> None:
        self._scheduler, self._pool, self._on_end = scheduler, pool, on_end
        self._tasks = {task.id: task for task in tasks}
        self._order = {task.id: (task.rank, position) for position, task in enumerate(tasks)}
        self._graph = TopologicalSorter({task.id: (*task.needs, *task.after) for task in tasks})
        self._ready: list[tuple[tuple[int, int], str]] = []
        self._started: dict[str, Work[None]] = {}
        self._asleep: list[tuple[float, str]] = []
        self._calls = 0
        self._replies: SimpleQueue[tuple[str, Future[float | None]]] = SimpleQueue()
        self._endings: dict[str, Ending] = {}
        self._stopped: str | None = None

    def finish(self) -> dict[str, Ending]:
        self._graph.prepare()
        while self._graph.is_active():
            self._notice_stop()
            self._release()
            self._dispatch()
            self._wait()
        return self._endings

    def _notice_stop(self) -> None:
        reason = self._scheduler.stopping()
        if reason and not self._stopped:
            self._stopped = reason
            # Those that wait are woken, so that they can call their jobs off.
            self._asleep = [(0, name) for _, name in sorted(self._asleep, key=lambda e: e[1])]

    def _release(self) -> None:
        while released := self._graph.get_ready():
            for name in released:
                if blocked := self._blocker(self._tasks[name]):
                    self._end(name, blocked)
                else:
                    heapq.heappush(self._ready, (self._order[name], name))

    def _blocker(self, task: Task) -> BqsyncError | None:
        for need in task.needs:
            if error := self._endings[need]:
                passed_on = isinstance(error, BlockedError | StoppedError)
                return error if passed_on else BlockedError(need, error)
        return None

    def _dispatch(self) -> None:
        now, scheduler = self._scheduler.clock.now(), self._scheduler
        while self._calls < scheduler.threads:
            if self._asleep and self._asleep[0][0] <= now:
                self._resume(heapq.heappop(self._asleep)[1])
            elif self._ready and len(self._started) < scheduler.limit:
                task = self._tasks[heapq.heappop(self._ready)[1]]
                if self._stopped and not task.essential:
                    self._end(task.id, StoppedError(self._stopped))
                else:
                    self._started[task.id] = _as_generator(task)
                    self._resume(task.id)
            else:
                return

    def _resume(self, name: str) -> None:
        self._calls += 1
        stopped = None if self._tasks[name].essential else self._stopped
        call = self._pool.submit(_advance, self._started[name], stopped)
        call.add_done_callback(lambda done: self._replies.put((name, done)))

    def _wait(self) -> None:
        clock, pause = self._scheduler.clock, _TICK_SECONDS
        if self._asleep and self._calls < self._scheduler.threads:
            pause = min(pause, max(self._asleep[0][0] - clock.now(), 0))
        if self._calls:
            with suppress(Empty):
                self._take(*self._replies.get(timeout=pause))
        elif self._asleep:
            clock.sleep(pause)

    def _take(self, name: str, call: Future[float | None]) -> None:
        self._calls -= 1
        try:
            seconds = call.result()
        except BqsyncError as error:
            self._end(name, error)
            return
        if seconds is None:
            self._end(name, None)
        else:
            heapq.heappush(self._asleep, (self._scheduler.clock.now() + seconds, name))

    def _end(self, name: str, ending: Ending) -> None:
        self._started.pop(name, None)
        self._endings[name] = ending
        self._graph.done(name)
        self._on_end(name, ending)


def _as_generator(task: Task) -> Work[None]:
    yield from task.work() or ()


def _advance(work: Work[None], stopped: str | None) -> float | None:
    try:
        return work.throw(StoppedError(stopped)) if stopped else next(work)
    except StopIteration:
        return None
