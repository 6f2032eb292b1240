"""Each kind of source change is made at each API call of a sync in turn.

`make faults` tries every call of a run that updates partitions, and every fifth of the others.
"""

import pytest

from bqsync import State
from tests.support.changed_source import sample
from tests.support.moving_source import MovingSource, at_call

# The most calls that an undisturbed run makes, in one location and across two.
MOST_CALLS = {
    "partitions": (42, 80),
    "whole table": (38, 66),
    "first copy": (34, 50),
    "rebuild": (48, 70),
    "merge": (46, 75),
}
CASES = [
    pytest.param(work, change, crosses, nth, id=f"{work}-{change}-{place}-{nth}")
    for work, most in MOST_CALLS.items()
    for shift, change in enumerate(MovingSource.CHANGES)
    for crosses, place in enumerate(("near", "far"))
    for nth in range(1, most[crosses] + 1)
    if work == "partitions" or nth % 5 == shift % 5
]
EMPTYING = ("truncate", "reload_one_day")


@pytest.mark.parametrize("work", sample(MOST_CALLS, 1))
def test_the_cases_cover_every_call(site, sandbox, work):
    MovingSource(site, work)

    site.sync()

    most = MOST_CALLS[work][site.crosses]
    assert most - 15 <= len(sandbox.calls) <= most


@pytest.mark.parametrize(("work", "change", "crosses", "nth"), sample(CASES, 6))
def test_the_copy_is_never_worse_off(make_site, sandbox, work, change, crosses, nth):
    site = make_site(bool(crosses))
    table = MovingSource(site, work)
    old, planned = table.partitions(table.copy), table.partitions(table.source)
    at_call(sandbox, lambda call: call.number == nth, getattr(table, change))

    first = site.try_sync()

    sandbox.before_call.clear()
    held, changed = table.partitions(table.copy), table.partitions(table.source)
    states = [old, planned]
    if change not in EMPTYING or old is None:
        states.append(changed)
    elif not first.ok:
        # A partition that was to go is kept once the source has lost more than was planned.
        states.append(old | planned)
    if change in ("append", "update", "gain_row_policy") and held:
        # Partitions are read one by one, so each may be from another moment.
        for day in {*held, *planned}:
            assert held.get(day) in [(state or {}).get(day) for state in (planned, changed)]
    else:
        assert held in states
    faults = {outcome.state for outcome in first.outcomes if outcome.state.is_fault}
    assert faults <= ({State.REFUSED} if change in EMPTYING else set())

    if not site.try_sync().ok:
        assert change in EMPTYING and table.partitions(table.copy) == held
    else:
        assert table.partitions(table.copy) == changed
        site.assert_converged()
    assert table.exposures == []
