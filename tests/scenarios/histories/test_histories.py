"""Random weeks of edits and runs keep the promises.

`make faults` runs 300, and HISTORY_SEEDS=3,7 chooses some. A seed fixes the edits and the options.
A run's calls come from several threads, so a kill may land on another call when it is repeated.
"""

import os

import pytest

from tests.scenarios.histories.history import History
from tests.support.direct import skip_sockets


def seeds():
    if chosen := os.environ.get("HISTORY_SEEDS"):
        return [int(seed) for seed in chosen.split(",")]
    return range(300 if os.environ.get("ALL_FAULTS") else 3)


@pytest.mark.parametrize("seed", seeds())
def test_a_week_keeps_the_promises(seed, make_site, sandbox, clock, monkeypatch, tmp_path):
    skip_sockets(sandbox, monkeypatch)
    history = History(seed, make_site, clock, tmp_path)

    try:
        history.live()
    except Exception as error:
        error.add_note("\n".join([f"\nHISTORY_SEEDS={seed}", *history.story]))
        raise
