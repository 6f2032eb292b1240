import json
import math
from datetime import UTC, date, datetime, time
from decimal import Decimal
from pathlib import Path

import pytest

from bqsync.sandbox.warehouse import Rows

# What Google's ZetaSQL evaluator gave for TO_JSON_STRING of each expression.
ANSWERS = json.loads(Path(__file__).with_name("zetasql_answers.json").read_text())
LARGEST = Decimal("578960446186580977117854925043439539266.34992332820282019728792003956564819967")
EDGES = {
    "INT64": [-(2**63), 2**63 - 1],
    "FLOAT64": [math.inf, 5e-324, 0.1],
    "NUMERIC": [Decimal("-99999999999999999999999999999.999999999")],
    "BIGNUMERIC": [LARGEST, Decimal("1e-38")],
    "BOOL": [False],
    "STRING": ["", "it's \0 é😀"],
    "BYTES": [b"", b"\0\xff"],
    "DATE": [date.min, date.max],
    "TIME": [time.max],
    "DATETIME": [datetime.min, datetime.max],
    "TIMESTAMP": [datetime.min.replace(tzinfo=UTC), datetime.max.replace(tzinfo=UTC)],
    "JSON": ["null", '{"a":[1.5,null]}'],
    "GEOGRAPHY": [
        "POINT(0.1 -2)",
        "GEOMETRYCOLLECTION(MULTIPOINT(1 2, 3 4), LINESTRING(0 0, 1 1))",
    ],
    "INTERVAL": ["-10000-0 3660000 -87840000:0:0", "0-0 0 0:0:0.000001"],
    "RANGE<DATE>": [{"start": None, "end": date.max}],
}
CODECS = {
    "JSON": "PARSE_JSON(TO_JSON_STRING(e), wide_number_mode => 'round')",
    "GEOGRAPHY": "ST_GEOGFROMWKB(ST_ASBINARY(e), oriented => TRUE)",
    "BYTES": "FROM_BASE64(TO_BASE64(e))",
}


@pytest.mark.parametrize("answer", ANSWERS, ids=lambda answer: answer["expression"][:30])
def test_agrees_with_googles_evaluator(bq, answer):
    assert bq.column(f"SELECT TO_JSON_STRING({answer['expression']})") == [answer["json"]]


@pytest.mark.parametrize("type_", EDGES)
def test_edge_values_survive_encoding_at_depth(bq, type_):
    bq.run(f"CREATE TABLE d.t (`select é` STRUCT<rs ARRAY<STRUCT<es ARRAY<{type_}>>>>)")
    values = [{"rs": [{"es": EDGES[type_]}, {"es": []}]}, {"rs": []}, None]
    table = bq.table("t")
    table.write(Rows.from_dicts(table.fields, [{"select é": value} for value in values]))
    codec = CODECS.get(type_, f"CAST(CAST(e AS STRING) AS {type_})")

    rebuilt = bq.column(f"""
        SELECT IF(t.`select é` IS NULL, NULL, STRUCT(ARRAY(
          SELECT AS STRUCT ARRAY(SELECT {codec} FROM UNNEST(r.es) e WITH OFFSET i ORDER BY i) AS es
          FROM UNNEST(t.`select é`.rs) r WITH OFFSET o ORDER BY o) AS rs))
        FROM d.t t""")

    assert rebuilt == values


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("x = x FROM UNNEST([CAST('nan' AS FLOAT64)]) x", [False]),
        (
            "CAST(x AS STRING) FROM UNNEST([1, CAST('nan' AS FLOAT64), -1]) x ORDER BY x",
            ["nan", "-1", "1"],
        ),
        ("x FROM UNNEST([BIGNUMERIC '10', 9, -1]) x WHERE x < 100 ORDER BY x", [-1, 9, 10]),
        ("MAX(x) FROM UNNEST([BIGNUMERIC '10', 9]) x", [10]),
        ("SUM(CAST(x AS BIGNUMERIC)) FROM UNNEST([9223372036854775807, 1]) x", [2**63]),
        ("AVG(x) FROM UNNEST([NUMERIC '1', 1, 2]) x", [Decimal("1.333333333")]),
        ("STDDEV(x) FROM UNNEST([1.0, 2, 3]) x", [1]),
        ("STDDEV(x) FROM UNNEST([1]) x", [None]),
        ("COUNTIF(x > 5) FROM UNNEST([1]) x WHERE FALSE", [0]),
        (
            "ARRAY_AGG(x IGNORE NULLS ORDER BY x DESC LIMIT 2) FROM UNNEST([1, NULL, 3, 2]) x",
            [[3, 2]],
        ),
        ("STRING_AGG(DISTINCT x, '|' ORDER BY x) FROM UNNEST(['b', 'a', 'b']) x", ["a|b"]),
        (
            "SUM(x) OVER (ORDER BY x ROWS 1 PRECEDING) FROM UNNEST([1, 2, 3]) x ORDER BY x",
            [1, 3, 5],
        ),
        ("x FROM UNNEST([1, 2]) x QUALIFY ROW_NUMBER() OVER (ORDER BY x DESC) = 1", [2]),
        ("ARRAY(SELECT x FROM UNNEST([1, 3, 2]) x WHERE x > 1 ORDER BY x DESC)", [[3, 2]]),
        ("ARRAY(SELECT SUM(x) FROM UNNEST([1, 2]) x)", [[3]]),
        ("ARRAY(SELECT (SELECT MAX(y) + x FROM UNNEST([1, 2]) y) FROM UNNEST([1]) x)", [[3]]),
        ("x NOT IN (1, NULL) FROM UNNEST([2]) x", [None]),
        ("IF(x > 0, 'a', ERROR('never')) FROM UNNEST([1]) x", ["a"]),
        ("SAFE_CAST(x AS INT64) FROM UNNEST(['1.5', '7']) x", [None, 7]),
        (r"x LIKE 'a\\_%' FROM UNNEST(['a_b', 'axb']) x", [True, False]),
        ("CAST(12345678901234567890.123 AS NUMERIC)", [Decimal("12345678901234567890.123")]),
        ("(-1 & 0xFFFFFFF00000000) >> 32", [0xFFFFFFF]),
        ("NULL UNION ALL SELECT DATE '2024-01-01' ORDER BY 1", [None, date(2024, 1, 1)]),
        ("ROUND(1.005, 2)", [1.0]),
        ("INTERVAL '8 -20 -17:1' MONTH TO MINUTE", ["0-8 -20 -17:1:0"]),
        ("SUM(x) OVER w FROM UNNEST([1, 2]) x WINDOW w AS (ORDER BY x) ORDER BY x", [1, 3]),
        ("CURRENT_DATE()", [date(2024, 6, 15)]),
        ("DATE(TIMESTAMP '2024-01-01 03:00:00', 'America/New_York')", [date(2023, 12, 31)]),
        (
            "ST_ASTEXT(ST_GEOGFROMTEXT('POLYGON((0 0, 0 1, 1 1, 0 0))'))",
            ["POLYGON((0 0, 1 1, 0 1, 0 0))"],
        ),
    ],
)
def test_follows_bigquery_where_duckdb_differs(bq, sql, expected):
    assert bq.column(f"SELECT {sql}") == expected


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("SELECT SUM(x) FROM UNNEST([9223372036854775807, 1]) x", "int64 overflow"),
        ("SELECT 1 / x FROM UNNEST([0]) x", "division by zero"),
        ("SELECT 1 = '1'", "No matching signature"),
        ("SELECT FARM_FINGERPRINT(1)", "No matching signature"),
        ("SELECT DATE '2024-02-30'", "Could not cast literal"),
        ("SELECT DISTINCT JSON '1'", "not defined for expressions of type JSON"),
        ("SELECT x, COUNT(*) FROM UNNEST([1]) x", "neither grouped nor aggregated"),
        ("SELECT PARSE_JSON('0.1234567890123456789012')", "cannot round-trip"),
        ("SELECT [1, NULL]", "null element"),
        ("SELECT nothing", "Unrecognized name"),
        ("SELECT FROM", "Syntax error"),
        ("SELECT ARRAY_AGG(ORDER BY 1)", "Syntax error"),
        ("SELECT 1 IN UNNEST(ARRAY<INT64>)", "Syntax error"),
        ("SELECT SOUNDEX('a')", "does not implement the function SOUNDEX"),
        ("WITH RECURSIVE r AS (SELECT 1) SELECT 1", "does not implement"),
        ("SELECT current_setting('threads')", "Function not found"),
        ("SELECT * FROM read_csv('absent.csv')", "does not implement the table function"),
        ("INSTALL absent", "Syntax error"),
        pytest.param("SELECT 1" + " " * 2**20, "too large", id="over 1 MB"),
    ],
)
def test_refuses(bq, sql, message):
    assert message in bq.refusal(sql)


def rebuilding_query(bq, depth):
    literal, rebuilt = "1", f"e{depth}.x"
    for level in reversed(range(depth)):
        literal, inner = f"[STRUCT({literal} AS x)]", f"e{level + 1}"
        rebuilt = f"""ARRAY(SELECT IF({inner} IS NULL, NULL, STRUCT({rebuilt} AS x))
            FROM UNNEST(e{level}.x) {inner} WITH OFFSET o ORDER BY o)"""
    bq.run(f"CREATE OR REPLACE TABLE d.t AS SELECT {literal} AS x")
    return f"SELECT TO_JSON_STRING({rebuilt}) FROM d.t e0"


def test_deeply_nested_records_are_rebuilt(bq):
    assert bq.column(rebuilding_query(bq, 8)) == ['[{"x":' * 8 + "1" + "}]" * 8]
    # DuckDB takes seconds to plan the deepest nesting that BigQuery allows.
    assert bq.run(rebuilding_query(bq, 15), dry_run=True).bytes_processed == 8


def test_large_averages_vary_but_the_exact_sum_does_not(bq):
    sql = """SELECT AVG(h), SUM(CAST(h AS BIGNUMERIC))
        FROM (SELECT FARM_FINGERPRINT(s) h FROM UNNEST(['', 'é']) s)"""
    averages, sums = zip(*(bq.rows(sql)[0] for _ in range(20)), strict=True)

    assert set(sums) == {-7286425919675154353 + 693143013273849025}
    assert len(set(averages)) > 1
    assert averages == pytest.approx([float(sums[0]) / 2] * 20, rel=1e-14)


def test_parameters_by_name_and_position(bq):
    def text(value, **more):
        return {"parameterType": {"type": "STRING"}, "parameterValue": {"value": value}, **more}

    numbers = {
        "name": "ns",
        "parameterType": {"type": "ARRAY", "arrayType": {"type": "INT64"}},
        "parameterValue": {"arrayValues": [{"value": "1"}, {"value": "2"}]},
    }
    named = [numbers, text("o'clock", name="s")]

    assert bq.rows("SELECT 2 IN UNNEST(@ns), @s", parameters=named) == [(True, "o'clock")]
    assert bq.rows("SELECT ?, ?", parameters=[text("a"), text(None)]) == [("a", None)]


def test_a_collated_column_compares_without_case(bq):
    bq.run("CREATE TABLE d.t (s STRING COLLATE 'und:ci'); INSERT d.t VALUES ('Ab')")

    assert bq.rows("SELECT s = 'aB', COLLATE(s, '') = 'aB' FROM d.t") == [(True, False)]
