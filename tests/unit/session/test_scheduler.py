from threading import Barrier

import pytest

from bqsync.errors import BqsyncError
from bqsync.session.scheduler import BlockedError, Fork, Scheduler, StoppedError, Task


def run(clock, tasks, limit=100, stopping=lambda: None):
    return Scheduler(clock=clock, threads=4, limit=limit, stopping=stopping).run(tasks)


def fail():
    raise BqsyncError("broken")


def nothing():
    pass


def test_a_failure_blocks_what_needs_it_and_not_what_only_follows_it(clock):
    endings = run(
        clock,
        [
            Task(id="a", work=fail),
            Task(id="b", work=nothing, needs=["a"]),
            Task(id="c", work=nothing, needs=["b"]),
            Task(id="d", work=nothing, after=["c"]),
        ],
    )

    assert isinstance(endings["c"], BlockedError)
    assert (endings["c"].task, endings["d"]) == ("a", None)


def test_waiting_tasks_hold_no_thread_and_stay_within_the_limit(clock):
    running, counts, began = set(), [], clock.now()

    def work(name):
        running.add(name)
        counts.append(len(running))
        yield 10
        running.remove(name)

    run(clock, [Task(id=str(n), work=lambda n=n: work(n)) for n in range(300)])

    assert max(counts) == 100
    assert clock.now() - began == pytest.approx(30, abs=1)


def test_lower_ranks_start_first(clock):
    order = []
    tasks = [Task(id=str(n), work=lambda n=n: order.append(n), rank=n) for n in (3, 1, 2)]

    run(clock, tasks, limit=1)

    assert order == [1, 2, 3]


def test_a_stop_ends_waits_and_lets_only_essential_tasks_start_or_go_on(clock):
    began = clock.now()

    def wait():
        yield 3600

    def stopping():
        return "enough" if clock.now() > began + 5 else None

    tasks = [
        Task(id="waiting", work=wait),
        Task(id="later", work=nothing, after=["waiting"]),
        Task(id="tidy", work=lambda: (s for s in [1, 1]), after=["later"], essential=True),
    ]

    endings = run(clock, tasks, stopping=stopping)

    assert [type(endings[task.id]) for task in tasks] == [StoppedError, StoppedError, type(None)]
    assert clock.now() - began < 10


def test_a_bug_is_raised_rather_than_recorded(clock):
    with pytest.raises(ZeroDivisionError):
        run(clock, [Task(id="a", work=lambda: 1 / 0)])


def test_map_keeps_the_order_and_stops_at_the_first_failure(clock):
    scheduler = Scheduler(clock=clock, threads=4, limit=4, stopping=lambda: None)
    assert scheduler.map(str, range(50)) == [str(n) for n in range(50)]
    called = []

    def fail_from_three(n):
        called.append(n)
        if n >= 3:
            raise BqsyncError(f"item {n}")

    with pytest.raises(BqsyncError, match=r"item 3$"):
        scheduler.map(fail_from_three, range(50))
    assert len(called) < 10


def test_the_parts_of_a_fork_share_the_threads_and_end_before_their_task_goes_on(clock):
    events, meeting = [], Barrier(4, timeout=30)

    def part():
        meeting.wait()
        yield from ()

    def work():
        yield Fork([part() for _ in range(12)], lambda: events.append("part"))
        yield Fork([])
        events.append("task")

    assert run(clock, [Task(id="a", work=work)], limit=1) == {"a": None}
    assert events == ["part"] * 12 + ["task"]


@pytest.mark.parametrize("stops", [False, True])
def test_a_fork_ends_early_when_a_part_fails_or_the_run_stops(clock, stops):
    started = []

    def part(number):
        started.append(number)
        if not stops:
            fail()
        yield 0

    def work():
        yield Fork([part(number) for number in range(100)])

    endings = run(clock, [Task(id="a", work=work)], stopping=lambda: stops and started and "stop")

    assert str(endings["a"]) == ("stop" if stops else "broken")
    assert len(started) < 20
