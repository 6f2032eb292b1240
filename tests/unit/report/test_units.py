from datetime import timedelta

import pytest

from bqsync.report.text import format_bytes, format_dollars, format_duration


@pytest.mark.parametrize(
    ("n", "text"),
    [(0, "0 B"), (1024, "1.0 KiB"), (2**20 - 1, "1.0 MiB"), (5 * 2**40, "5.0 TiB")],
)
def test_bytes_take_the_largest_unit_that_fits(n, text):
    assert format_bytes(n) == text


def test_a_small_cost_is_not_called_free():
    assert [format_dollars(d) for d in (0, 0.001, 1234.5)] == ["$0.00", "<$0.01", "$1,234.50"]


def test_durations():
    spans = (timedelta(seconds=s) for s in (1.23, 59.99, 3725))
    assert list(map(format_duration, spans)) == ["1.2 s", "1 min 0 s", "1 h 2 min"]
