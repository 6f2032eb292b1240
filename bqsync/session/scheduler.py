"""Run a graph of tasks on a few threads. Knows nothing of BigQuery.

A task is a generator. It makes short calls, and yields how many seconds to wait before it is
resumed. While it waits it holds no thread, so thousands can be in progress at once. A task with
many calls to make yields a `Fork`, and they are made on the threads that are free.
"""

import heapq
from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from graphlib import TopologicalSorter
from queue import Empty, SimpleQueue
from typing import TypeVar

from bqsync.errors import BqsyncError
from bqsync.gcp.clock import Clock

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
Work = Generator["float | Fork", None, _Result]

# How often to check for a request to stop, and for leases to renew.
_TICK_SECONDS = 0.5


class StoppedError(BqsyncError):
    """The run ended before this work did."""


class BlockedError(BqsyncError):
    """A task did not start, because `task`, which it needs, failed."""

    def __init__(self, task: str, cause: BqsyncError) -> None:
        super().__init__(str(cause))
        self.task = task
        self.cause = cause


@dataclass(frozen=True, kw_only=True, slots=True)
class Task:
    """A unit of work, and the ids of the tasks that it waits for.

    It starts once `needs` have succeeded and `after` have ended; lower ranks start first. `work`
    returns a generator, or does its short work directly. When the run is stopping, only
    `essential` tasks start or continue; the others get a StoppedError wherever they wait.
    """

    id: str
    work: Callable[[], Work[None] | None]
    needs: Sequence[str] = ()
    after: Sequence[str] = ()
    rank: int = 0
    essential: bool = False


@dataclass(frozen=True, slots=True)
class Fork:
    """Parts of a task that run side by side. The task resumes once they have ended.

    After a part fails no more are started, and its error is raised in the task. `on_done` is
    called on the scheduler's own thread for each part that succeeds.
    """

    parts: Sequence[Work[None]]
    on_done: Callable[[], None] = lambda: None


# How a task ended: its error, or None if it succeeded.
Ending = BqsyncError | None


@dataclass(frozen=True, kw_only=True)
class Scheduler:
    """Runs tasks in dependency order, with at most `limit` in progress.

    `stopping` is polled throughout, and returns the reason if the run must stop.
    """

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
            endings = _TaskLoop(self, tasks, pool, on_end).finish()
            # The threads are idle. Waiting for them keeps them from adding to the next run's.
            pool.shutdown()
            return endings
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def map(self, call: Callable[[_Item], _Result], items: Iterable[_Item]) -> list[_Result]:
        """Make a short call for each item, concurrently, and return the results in order.

        After a call fails no more are started, and the error of the earliest item is raised.
        """
        return self._results([partial(as_work, call, item) for item in items])

    def complete(self, work: Work[_Result]) -> _Result:
        """Run one generator to its end, and return its result or raise its error."""
        return self._results([lambda: work])[0]

    def _results(self, works: Sequence[Callable[[], Work[_Result]]]) -> list[_Result]:
        results: dict[int, _Result] = {}
        failure: str | None = None

        def collect(index: int) -> Work[None]:
            results[index] = yield from works[index]()

        def on_end(_task: str, error: Ending) -> None:
            nonlocal failure
            failure = str(error) if error else failure

        tasks = [Task(id=str(index), work=partial(collect, index)) for index in range(len(works))]
        endings = replace(self, stopping=lambda: self.stopping() or failure).run(tasks, on_end)
        for task in tasks:
            if error := endings[task.id]:
                raise error
        return [results[index] for index in range(len(works))]


@dataclass(eq=False, slots=True)
class _Running:
    """A task in progress, or a part of its `parent`. `error` is raised in it as it resumes."""

    task: Task
    work: Work[None]
    parent: "_Forked | None" = None
    error: BqsyncError | None = None

    def __lt__(self, other: "_Running") -> bool:
        return self.task.id < other.task.id


@dataclass(eq=False, slots=True)
class _Forked:
    """A task that waits for the parts of its fork, of which `left` have not ended."""

    waiter: _Running
    fork: Fork
    left: int


class _TaskLoop:
    """The state of one `Scheduler.run`. Only the calling thread changes it, never the pool."""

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
        self._started: set[str] = set()
        self._waiting: list[tuple[float, _Running]] = []
        self._parts: deque[_Running] = deque()
        self._calls = 0
        self._replies: SimpleQueue[tuple[_Running, Future[float | Fork | None]]] = SimpleQueue()
        self._endings: dict[str, Ending] = {}
        self._stopped: str | None = None

    def finish(self) -> dict[str, Ending]:
        self._graph.prepare()
        while self._graph.is_active():
            self._check_for_stop()
            self._release()
            self._dispatch()
            self._wait()
        return self._endings

    def _check_for_stop(self) -> None:
        reason = self._scheduler.stopping()
        if reason and not self._stopped:
            self._stopped = reason
            # Wake the waiting tasks, so that they can cancel their jobs.
            self._waiting = sorted((0, running) for _, running in self._waiting)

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
                is_inherited = isinstance(error, BlockedError | StoppedError)
                return error if is_inherited else BlockedError(need, error)
        return None

    def _dispatch(self) -> None:
        now, scheduler = self._scheduler.clock.now(), self._scheduler
        while self._calls < scheduler.threads:
            if self._waiting and self._waiting[0][0] <= now:
                self._resume(heapq.heappop(self._waiting)[1])
            elif self._ready and len(self._started) < scheduler.limit:
                task = self._tasks[heapq.heappop(self._ready)[1]]
                if self._stopped and not task.essential:
                    self._end(task.id, StoppedError(self._stopped))
                else:
                    self._started.add(task.id)
                    self._resume(_Running(task, _as_generator(task)))
            elif self._parts:
                # Parts come last, so that a long fork holds up no other task.
                self._start_part(self._parts.popleft())
            else:
                return

    def _start_part(self, part: _Running) -> None:
        assert part.parent
        if error := part.parent.waiter.error or self._stop_error(part.task):
            self._finished(part, error)
        else:
            self._resume(part)

    def _stop_error(self, task: Task) -> StoppedError | None:
        return StoppedError(self._stopped) if self._stopped and not task.essential else None

    def _resume(self, running: _Running) -> None:
        self._calls += 1
        error, running.error = running.error or self._stop_error(running.task), None
        call = self._pool.submit(_advance, running.work, error)
        call.add_done_callback(lambda done: self._replies.put((running, done)))

    def _wait(self) -> None:
        clock, pause = self._scheduler.clock, _TICK_SECONDS
        if self._waiting and self._calls < self._scheduler.threads:
            pause = min(pause, max(self._waiting[0][0] - clock.now(), 0))
        if self._calls:
            with suppress(Empty):
                self._take(*self._replies.get(timeout=pause))
        elif self._waiting:
            clock.sleep(pause)

    def _take(self, running: _Running, call: Future[float | Fork | None]) -> None:
        self._calls -= 1
        try:
            yielded = call.result()
        except BqsyncError as error:
            self._finished(running, error)
            return
        if yielded is None:
            self._finished(running, None)
        elif not isinstance(yielded, Fork):
            self._resume_in(yielded, running)
        elif yielded.parts:
            forked = _Forked(running, yielded, len(yielded.parts))
            self._parts += (_Running(running.task, part, forked) for part in yielded.parts)
        else:
            self._resume_in(0, running)

    def _resume_in(self, seconds: float, running: _Running) -> None:
        heapq.heappush(self._waiting, (self._scheduler.clock.now() + seconds, running))

    def _finished(self, running: _Running, ending: Ending) -> None:
        forked = running.parent
        if forked is None:
            self._end(running.task.id, ending)
            return
        if ending is None:
            forked.fork.on_done()
        forked.waiter.error = forked.waiter.error or ending
        forked.left -= 1
        if not forked.left:
            self._resume_in(0, forked.waiter)

    def _end(self, name: str, ending: Ending) -> None:
        self._started.discard(name)
        self._endings[name] = ending
        self._graph.done(name)
        self._on_end(name, ending)


def as_work(call: Callable[[_Item], _Result], item: _Item) -> Work[_Result]:
    """Make a short call into work that never waits."""
    yield from ()
    return call(item)


def _as_generator(task: Task) -> Work[None]:
    yield from task.work() or ()


def _advance(work: Work[None], error: BqsyncError | None) -> float | Fork | None:
    try:
        return work.throw(error) if error else next(work)
    except StopIteration:
        return None
