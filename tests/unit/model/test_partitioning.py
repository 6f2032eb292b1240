from datetime import UTC, date, datetime

import pytest

from bqsync.model.partitioning import NULL, UNPARTITIONED, Partitioning, Window, partition_order

RANGES = Partitioning("RANGE", "n", "INTEGER", -25, 22, 10)


@pytest.mark.parametrize(
    ("unit", "partition", "start", "end"),
    [
        ("HOUR", "2023123123", (2023, 12, 31, 23), (2024, 1, 1)),
        ("DAY", "20240229", (2024, 2, 29), (2024, 3, 1)),
        ("MONTH", "202402", (2024, 2, 1), (2024, 3, 1)),
        ("MONTH", "215912", (2159, 12, 1), (2160, 1, 1)),
        ("YEAR", "1960", (1960, 1, 1), (1961, 1, 1)),
    ],
)
def test_a_period_ends_where_the_next_begins(unit, partition, start, end):
    expected = datetime(*start, tzinfo=UTC), datetime(*end, tzinfo=UTC)

    assert Partitioning(unit).period(partition) == expected


def test_the_last_range_stops_at_the_end_of_the_partitioning():
    assert [RANGES.span(name) for name in ("-25", "-5", "15")] == [(-25, -15), (-5, 5), (15, 22)]


def test_ids_sort_by_value_with_the_special_ones_last():
    ids = ["-25", "-5", "5", "15", NULL, UNPARTITIONED]

    assert sorted({*ids}, key=partition_order) == ids


@pytest.mark.parametrize(
    ("unit", "inside", "outside"),
    [
        ("HOUR", ["2023123100", "2024010123"], ["2023123023", "2024010200"]),
        ("DAY", ["20231231", "20240101"], ["20231230", "20240102"]),
        ("MONTH", ["202312", "202401"], ["202311", "202402"]),
        ("YEAR", ["2023", "2024"], ["2022", "2025"]),
    ],
)
def test_a_window_takes_each_partition_that_it_touches(unit, inside, outside):
    window = Window(date(2023, 12, 31), date(2024, 1, 1))
    every = dict.fromkeys([*inside, *outside, NULL, UNPARTITIONED])

    assert list(window.select(Partitioning(unit), every)) == inside
    assert window.select(RANGES, every) == every
