import pytest

from bqsync.model.fingerprints import ALL_COLUMNS
from bqsync.sql.columns import choose_columns, leaves
from tests.support.edge_values import field, record
from tests.unit.sql.tables import TIME_COLUMNS

FIELDS = [
    field("id"),
    field("tags", mode="REPEATED"),
    field("UpdateTime"),
    record("a", field("x"), record("b", field("y"), field("version"), mode="REPEATED")),
]
TIMES = {"UpdateTime", "a.b.version"}


def chosen(selection):
    return {".".join(path) for path in leaves(selection.fields)}


@pytest.mark.parametrize(
    ("depth", "expected"),
    [
        (-2, set()),
        (-1, TIMES),
        (0, TIMES | {"id", "tags"}),
        (1, TIMES | {"id", "tags", "a.x"}),
        (2, TIMES | {"id", "tags", "a.x", "a.b.y"}),
        (ALL_COLUMNS, TIMES | {"id", "tags", "a.x", "a.b.y"}),
    ],
)
def test_each_depth_includes_the_shallower_ones(depth, expected):
    selection = choose_columns(FIELDS, depth, TIME_COLUMNS)
    assert chosen(selection) == expected
    assert selection.complete == (depth >= 2)


def test_columns_the_destination_lacks_are_hashed_at_every_depth_that_hashes():
    also = [("ID",), ("a", "B")]
    assert chosen(choose_columns(FIELDS, -1, TIME_COLUMNS, also=also)) == TIMES | {"id", "a.b.y"}
    assert chosen(choose_columns(FIELDS, -2, TIME_COLUMNS, also=also)) == set()


def test_a_record_named_like_a_time_column_is_hashed_whole():
    fields = [field("id"), record("update_time", field("seconds"), field("nanos"))]
    selection = choose_columns(fields, -1, TIME_COLUMNS)
    assert chosen(selection) == {"update_time.seconds", "update_time.nanos"}


def test_the_digest_follows_the_chosen_paths_but_not_their_order_or_case():
    def digest(*fields):
        return choose_columns(fields, 0, TIME_COLUMNS).digest

    assert digest(field("a"), field("b")) == digest(field("B"), field("a"), record("r", field("x")))
    assert digest(field("a"), field("b")) != digest(field("a"), field("c"))
    assert len(digest(field("a"))) == 8
