from datetime import date, timedelta
from decimal import Decimal

import pytest

from bqsync.model.fingerprints import Fingerprint
from bqsync.model.partitioning import WHOLE, Partitioning
from bqsync.sql import fingerprints, partitions
from bqsync.sql.columns import choose_columns
from bqsync.sql.fingerprints import (
    column_queries,
    fingerprint_queries,
    read_columns,
    read_fingerprints,
)
from tests.support.edge_values import EDGES, field, nested_table, record
from tests.unit.sql.tables import PARTITIONED, TABLE, TIME_COLUMNS, everything

zetasql = pytest.mark.xdist_group("zetasql")

TEXT = [field("a")]
TEXTS = [field("a"), field("b")]
NUMBERS = [field("a", "INT64"), field("b", "INT64")]
LIST = [field("a", "INT64", "REPEATED")]
LISTS = [field("a", "INT64", "REPEATED"), field("b", "INT64", "REPEATED")]
RECORD = [record("r", field("a", "INT64"))]
ITEMS = [record("r", field("a", "INT64"), field("j", "JSON"), mode="REPEATED")]
NO_TEXT, NO_NUMBER, NO_JSON = (f"CAST(NULL AS {kind})" for kind in ("STRING", "INT64", "JSON"))

DIFFERENT = {
    "NULL and empty text": (TEXT, [NO_TEXT], ["''"]),
    "NULL and the word null": (TEXT, [NO_TEXT], ["'null'"]),
    "NULL and zero": (NUMBERS, [f"1, {NO_NUMBER}"], ["1, 0"]),
    "NULL in another column": (NUMBERS, [f"1, {NO_NUMBER}"], [f"{NO_NUMBER}, 1"]),
    "the border between texts": (TEXTS, ["'ab', 'c'"], ["'a', 'bc'"]),
    "text that looks like a border": (TEXTS, ["""'a","c1":"b', 'c'"""], ["""'a', 'b","c1":"c'"""]),
    "case in a collated column": ([field("a", collation="und:ci")], ["'a'"], ["'A'"]),
    "the order of an array": (LIST, ["[1, 2]"], ["[2, 1]"]),
    "the border between arrays": (LISTS, ["[1, 2], [3]"], ["[1], [2, 3]"]),
    "values swapped between rows": (NUMBERS, ["1, 10", "2, 20"], ["1, 20", "2, 10"]),
    "pairs of duplicates": (TEXT, ["'a'", "'a'", "'b'"], ["'c'", "'c'", "'b'"]),
    "which row is duplicated": (TEXT, ["'a'", "'a'", "'b'"], ["'a'", "'b'", "'b'"]),
    "JSON null and NULL": ([field("a", "JSON")], [NO_JSON], ["JSON 'null'"]),
    "a NULL record and a record of NULL": (
        RECORD,
        ["CAST(NULL AS STRUCT<a INT64>)"],
        [f"STRUCT({NO_NUMBER} AS a)"],
    ),
    "JSON null and NULL in an array of records": (
        ITEMS,
        [f"[STRUCT(1 AS a, {NO_JSON} AS j)]"],
        ["[STRUCT(1 AS a, JSON 'null' AS j)]"],
    ),
    "the order of an array of records": (
        ITEMS,
        ["[STRUCT(1 AS a, JSON '1' AS j), STRUCT(2 AS a, JSON '1' AS j)]"],
        ["[STRUCT(2 AS a, JSON '1' AS j), STRUCT(1 AS a, JSON '1' AS j)]"],
    ),
}
ALIKE = {
    "row order": (TEXT, ["'a'", "'b'"], TEXT, ["'b'", "'a'"]),
    "column order and case": (TEXTS, ["'x', 'y'"], [field("B"), field("A")], ["'y', 'x'"]),
    "nested order and case": (
        [record("r", field("a"), field("B"), mode="REPEATED")],
        ["[STRUCT('x' AS a, 'y' AS B)]"],
        [record("R", field("b"), field("A"), mode="REPEATED")],
        ["[STRUCT('y' AS b, 'x' AS A)]"],
    ),
    "collation and mode": (
        TEXT,
        ["'a'"],
        [field("a", mode="REQUIRED", collation="und:ci")],
        ["'a'"],
    ),
    "a column that only the other side has": (TEXT, ["'a'"], TEXTS, ["'a', 'b'"]),
    "absent columns and empty ones": (
        [*TEXT, field("j", "JSON"), field("n", "INT64", "REPEATED"), *RECORD],
        [f"'a', {NO_JSON}, ARRAY<INT64>[], CAST(NULL AS STRUCT<a INT64>)"],
        TEXT,
        ["'a'"],
    ),
    "an absent nested column and NULL": (
        ITEMS,
        [f"[STRUCT(1 AS a, {NO_JSON} AS j)]"],
        [record("r", field("a", "INT64"), mode="REPEATED")],
        ["[STRUCT(1 AS a)]"],
    ),
}


def counts(found):
    return {id_: fingerprint.rows for id_, fingerprint in found.items()}


@pytest.mark.parametrize("case", DIFFERENT)
def test_these_differ(engine, case):
    fields, one, other = DIFFERENT[case]
    first, second = (engine.fingerprints(fields, rows)[WHOLE] for rows in (one, other))
    assert first.rows == second.rows == len(one)
    assert first != second


@pytest.mark.parametrize("case", ALIKE)
def test_these_do_not(engine, case):
    fields, rows, other_fields, other_rows = ALIKE[case]
    other = engine.fingerprints(other_fields, other_rows, selection=everything(fields))
    assert engine.fingerprints(fields, rows) == other != {}


def test_an_absent_column_differs_from_one_that_holds_a_value(engine):
    lacking = engine.fingerprints(TEXT, ["'a'"], selection=everything(TEXTS))
    assert lacking != engine.fingerprints(TEXTS, ["'a', ''"])


def test_columns_may_be_named_like_the_query_s_own_aliases(engine):
    names = ["partition_id", "row_hash", "c0", "_e0", "_o0", "t", "from", "a b"]
    odd = [*map(field, names), record("_row", field("_e0"), field("_o0"), mode="REPEATED")]
    texts = ", ".join(f"'{name}'" for name in names)
    one, other = (
        engine.fingerprints(odd, [f"{texts}, [STRUCT('{text}' AS _e0, 'o' AS _o0)]"])
        for text in "xy"
    )
    assert counts(one) == counts(other) == {WHOLE: 1}
    assert one != other


def test_the_sum_is_exact_where_int64_would_overflow(engine):
    [single] = engine.fingerprints(TEXT, ["'a'"])[WHOLE].sums
    many = engine.fingerprints(TEXT, ["'a'"] * 40)[WHOLE]
    assert abs(single * 40) > 2**63
    assert many == Fingerprint(40, (single * 40,))
    assert many.average == pytest.approx(single)


def test_an_empty_selection_counts_rows(engine):
    nothing = choose_columns(TEXT, -2, TIME_COLUMNS)
    assert engine.fingerprints(TEXT, ["'a'", "'b'"], selection=nothing) == {
        WHOLE: Fingerprint(2, ())
    }


@pytest.mark.parametrize("edges", EDGES, ids=lambda edges: edges.sql_type)
def test_every_edge_value_has_a_hash_of_its_own(sandboxed, edges):
    by_id = Partitioning("RANGE", "id", "INTEGER", 0, 100, 1)
    fields, rows = nested_table(edges)
    found = sandboxed.fingerprints(
        fields, rows, partitioning=by_id, selection=everything(fields[1:])
    )
    assert len(set(found.values())) == len(rows)
    assert set(counts(found).values()) == {1}


@zetasql
@pytest.mark.parametrize("edges", EDGES, ids=lambda edges: edges.sql_type)
def test_the_sandbox_and_zetasql_agree_on_every_type(reference, sandboxed, edges):
    fields, rows = nested_table(edges)
    if edges.sql_type == "GEOGRAPHY":
        # ZetaSQL knows the type, but cannot make a value of it.
        for queries in (fingerprint_queries, column_queries):
            [query] = queries(TABLE, fields, None, everything(fields), None)
            reference.analyser.check(query, {str(TABLE): fields})
        return
    assert sandboxed.fingerprints(fields, rows) == reference.fingerprints(fields, rows) != {}
    [query] = column_queries(TABLE, fields, None, everything(fields), None)
    assert read_columns([sandboxed.run(query)]) == read_columns([reference.run(query)]) != {}


@pytest.mark.parametrize("table", PARTITIONED, ids=str)
def test_rows_are_counted_in_the_partition_that_holds_them(engine, table):
    fields, partitioning = table.fields, table.partitioning
    whole = engine.fingerprints(fields, table.rows(), partitioning=partitioning)
    assert counts(whole) == table.counts()
    ids = sorted(whole)
    for some in (ids[:2], ids[2:]):
        [query] = fingerprint_queries(TABLE, fields, partitioning, everything(fields), some)
        assert read_fingerprints([engine.run(query)]) == {id_: whole[id_] for id_ in some}


def test_column_queries_single_out_the_leaf_that_changed(engine):
    fields = [field("id", "INT64"), *ITEMS]

    def sums(value):
        engine.fill(fields, [f"1, [STRUCT({value} AS a, JSON '1' AS j)]"])
        queries = column_queries(TABLE, fields, None, everything(fields), [WHOLE])
        return read_columns([engine.run(query) for query in queries])[WHOLE]

    one, other = sums(1), sums(2)
    assert {path: one[path] == other[path] for path in one} == {
        "id": True,
        "r.a": False,
        "r.j": True,
    }


def test_a_split_table_still_shows_values_swapped_between_rows(sandboxed, monkeypatch):
    monkeypatch.setattr(fingerprints, "_COLUMN_BYTES", 120)
    fields = [field(name, "INT64") for name in "abcdefgh"]
    one, other = (
        sandboxed.fingerprints(fields, [f"1, 0, 0, 0, 0, 0, 0, {x}", f"2, 0, 0, 0, 0, 0, 0, {y}"])
        for x, y in ((1, 2), (2, 1))
    )
    assert len(one[WHOLE].sums) > 1
    assert one != other


def test_splitting_by_partition_changes_no_fingerprint(sandboxed, monkeypatch):
    table = PARTITIONED[0]
    arguments = {"partitioning": table.partitioning, "ids": table.counts()}
    whole = sandboxed.fingerprints(table.fields, table.rows(), **arguments)
    monkeypatch.setattr(partitions, "FILTER_BYTES", 200)
    assert sandboxed.fingerprints(table.fields, table.rows(), **arguments) == whole


def days(count, step):
    return [f"{date(1970, 1, 1) + timedelta(n * step):%Y%m%d}" for n in range(count)]


def test_10_000_ordinary_columns_and_adjacent_partitions_take_one_query():
    fields = [field(f"measurement_number_{n}") for n in range(10_000)]
    [query] = fingerprint_queries(
        TABLE, fields, Partitioning("DAY"), everything(fields), days(10_000, 1)
    )
    assert len(query.encode()) < 1_000_000


@pytest.mark.parametrize(
    ("columns", "name_length", "ids"), [(10_000, 120, days(1, 1)), (1, 290, days(10_000, 2))]
)
def test_both_sides_split_alike_to_stay_under_a_megabyte(columns, name_length, ids):
    fields = [field(f"{'c' * name_length}{n}", "TIMESTAMP") for n in range(columns)]
    partitioning, selection = Partitioning("DAY", fields[0]["name"]), everything(fields)
    for queries in (fingerprint_queries, column_queries):
        full, lacking = (
            queries(TABLE, own, partitioning, selection, ids) for own in (fields, fields[:1])
        )
        assert len(full) == len(lacking) > 1
        assert max(len(query.encode()) for query in full + lacking) < 1_000_000


def test_no_partitions_need_no_query():
    assert fingerprint_queries(TABLE, TEXT, Partitioning("DAY"), everything(TEXT), []) == ()


def test_results_are_read_exactly_whatever_type_they_arrive_in():
    big = 10**36 + 1
    first = {"row_count": "2", "hash_sum": str(big), "hash_average": "0.5", "hash_deviation": None}
    found = read_fingerprints(
        [
            [{"partition_id": "1", **first}, {"partition_id": "2", "row_count": 0}],
            [{"partition_id": "1", "row_count": 2, "hash_sum": Decimal(-big)}],
        ]
    )
    assert found == {"1": Fingerprint(2, (big, -big))}
    assert (found["1"].average, found["1"].deviation) == (0.5, None)
