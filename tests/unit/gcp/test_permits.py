"""The rate limit that counts a call from its reply."""

import random
from contextlib import suppress

from bqsync.gcp.clock import Permits, Rate
from tests.support.clock import VirtualClock


def test_no_second_sees_too_many_calls_however_late_they_arrive_or_fail():
    clock, dice, arrivals = VirtualClock(), random.Random(0), []
    permits = Permits(clock, Rate(5, 1))

    for number in range(200):
        with suppress(ConnectionError), permits.one():
            clock.sleep(dice.choice([0, 0, 0, 0.7]))
            arrivals.append(clock.now())
            if number % 3:
                raise ConnectionError

    gaps = [later - earlier for earlier, later in zip(arrivals, arrivals[5:], strict=False)]
    assert min(gaps) == 1
