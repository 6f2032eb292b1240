import json
from pathlib import Path

import pytest

# The rows that Google's ZetaSQL evaluator gave for each query, as TO_JSON_STRING.
ANSWERS = json.loads(Path(__file__).with_name("zetasql_queries.json").read_text())


@pytest.mark.parametrize("query", ANSWERS, ids=lambda query: query[7:50])
def test_agrees_with_googles_evaluator(bq, query):
    assert sorted(bq.column(f"SELECT TO_JSON_STRING(qq) FROM ({query}) qq")) == ANSWERS[query]


def test_refuses_what_googles_evaluator_refuses(bq):
    for expression, message in {
        "DATE_ADD(DATE '2024-01-31', INTERVAL 1 HOUR)": "HOUR date part",
        "TIMESTAMP_ADD(TIMESTAMP '2024-01-02', INTERVAL 1 WEEK)": "WEEK date part",
        "EXTRACT(HOUR FROM DATE '2024-01-07')": "HOUR date part",
        "CAST('1_0' AS FLOAT64)": "Could not cast",
        "CAST('2024/01/01' AS DATE)": "Could not cast",
        "FORMAT('%f', 1)": "Invalid type",
        "REPEAT('a', -1)": "negative",
        "REGEXP_EXTRACT('ab', 'a(?=b)')": "regular expression",
        "1 == 1": "Syntax error",
        "1::STRING": "Syntax error",
        "COUNT(*) OVER (PARTITION BY 1.5)": "FLOAT64",
    }.items():
        assert message in bq.refusal(f"SELECT {expression}")


def test_collation_passes_through_expressions(bq):
    bq.run("""
        CREATE TABLE d.t (s STRING COLLATE 'und:ci', r STRUCT<s STRING COLLATE 'und:ci'>);
        INSERT d.t VALUES ('Ab', STRUCT('Ab')), ('aB', STRUCT('aB'))""")
    caseless = (
        *("r.s", "s || ''", "UPPER(s)", "IF(TRUE, 'AB', s)", "COALESCE('AB', s)", "[s][0]"),
        *("(SELECT e FROM UNNEST([s]) e)", "(SELECT MAX(s) FROM d.t)", "COLLATE('AB', 'und:ci')"),
    )
    counts = [f"COUNTIF({e} = 'ab')" for e in (*caseless, "CAST(s AS STRING)", "COLLATE(r.s, '')")]

    assert bq.rows(f"SELECT {', '.join(counts)} FROM d.t") == [(2,) * len(caseless) + (0, 0)]
    assert bq.column("SELECT COUNT(*) OVER (PARTITION BY s) FROM d.t WHERE s LIKE 'a%'") == [2, 2]
    assert "does not implement" in bq.refusal("SELECT STARTS_WITH(r.s, 'a') FROM d.t")
    assert "does not implement" in bq.refusal("SELECT DISTINCT r FROM d.t")


def test_a_random_argument_is_drawn_once(bq):
    bq.run("CREATE FUNCTION d.same(x FLOAT64) AS (x = x)")

    assert bq.column("SELECT LOGICAL_AND(d.same(RAND())) FROM UNNEST([1, 2, 3])") == [True]
    coin = "NULLIF(CAST(RAND() AS INT64), 0)"
    assert bq.column(f"SELECT COUNTIF({coin} = 0) FROM UNNEST(GENERATE_ARRAY(1, 99))") == [0]


def test_loops_fill_a_table(bq):
    assert bq.rows("""
        DECLARE i INT64 DEFAULT 0;
        CREATE TABLE d.t (n INT64);
        WHILE TRUE DO
          SET i = i + 1;
          IF i = 2 THEN CONTINUE; ELSEIF i > 3 THEN BREAK; END IF;
          INSERT d.t VALUES (i);
        END WHILE;
        FOR r IN (SELECT n FROM d.t) DO INSERT d.t VALUES (r.n * 10); END FOR;
        SELECT ARRAY_AGG(n ORDER BY n), @@row_count FROM d.t""") == [([1, 3, 10, 30], 1)]
    assert "iterations" in bq.refusal("LOOP END LOOP")


def test_a_handler_sees_the_error(bq):
    script = "BEGIN SELECT ERROR('no'); EXCEPTION WHEN ERROR THEN SELECT @@error.message; END"

    assert bq.column(script) == ["no"]


def test_clones_and_snapshots_by_ddl(days):
    days.run("CREATE TABLE d.c CLONE d.t; CREATE SNAPSHOT TABLE d.s CLONE d.t")

    kinds = days.column("SELECT table_type FROM d.INFORMATION_SCHEMA.TABLES ORDER BY table_name")
    assert kinds == ["CLONE", "SNAPSHOT", "BASE TABLE"]
    assert days.counts("s") == days.counts("t")
    assert "not allowed" in days.refusal("DELETE d.s WHERE TRUE")


def test_a_date_function_meets_a_required_filter_but_prunes_nothing(days):
    days.run("ALTER TABLE d.t SET OPTIONS (require_partition_filter = TRUE)")
    sql = "SELECT COUNT(*) FROM d.t WHERE DATE_TRUNC(day, MONTH) = '2024-01-01'"

    assert days.column(sql) == [3]
    assert days.run(sql).partitions_processed == len(days.counts("t"))
    assert "without a filter" in days.refusal(f"{sql} OR n = 1")


def test_an_array_path_takes_an_offset(bq):
    bq.run("CREATE TABLE d.t AS SELECT STRUCT([7] AS a) AS r")

    assert bq.rows("SELECT x, o FROM d.t t, t.r.a x WITH OFFSET o") == [(7, 0)]


def test_a_column_is_assigned_once(days):
    assert "overlaps" in days.refusal("UPDATE d.t SET n = 1, n = 2 WHERE TRUE")


def test_columns_are_renamed_and_widened_with_their_rows(days):
    days.run("ALTER TABLE d.t RENAME COLUMN s TO z")
    days.run("ALTER TABLE d.t ALTER COLUMN n SET DATA TYPE NUMERIC")

    assert days.rows("SELECT z, CAST(n / 3 AS STRING) FROM d.t WHERE n = 1") == [
        ("a", "0.333333333")
    ]
    assert "not assignable" in days.refusal("ALTER TABLE d.t ALTER COLUMN n SET DATA TYPE INT64")
    assert "day" in days.refusal("ALTER TABLE d.t RENAME COLUMN day TO other")


LEFT_SIDE = "SELECT COUNT(*) FROM (SELECT [1, 2] AS items) AS a"


@pytest.mark.parametrize("join", ["JOIN", "INNER JOIN", "LEFT JOIN", "RIGHT JOIN", "FULL JOIN"])
def test_a_join_to_a_table_needs_a_condition(bq, join):
    assert "ON or USING" in bq.refusal(f"{LEFT_SIDE} {join} (SELECT 1 AS id) AS b")


@pytest.mark.parametrize("join", [",", "CROSS JOIN", "JOIN", "LEFT JOIN"])
@pytest.mark.parametrize("array", ["a.items", "UNNEST(a.items)"])
def test_a_join_to_an_array_needs_no_condition(bq, join, array):
    assert bq.column(f"{LEFT_SIDE} {join} {array}") == [2]
