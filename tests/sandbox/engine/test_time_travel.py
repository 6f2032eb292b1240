import pytest

NOW = "SELECT UNIX_MILLIS(CURRENT_TIMESTAMP())"


def as_of(instant_ms):
    return f"SELECT * FROM d.t AS x FOR SYSTEM_TIME AS OF TIMESTAMP_MILLIS({instant_ms})"


@pytest.mark.parametrize(
    "change",
    [
        "INSERT d.t VALUES (2)",
        "TRUNCATE TABLE d.t",
        "ALTER TABLE d.t ADD COLUMN b STRING",
        "ALTER TABLE d.t RENAME COLUMN a TO b",
        "CREATE OR REPLACE TABLE d.t AS SELECT 'x' AS c",
    ],
)
def test_the_past_has_its_own_rows_and_schema(bq, change):
    bq.run("CREATE TABLE d.t AS SELECT 1 AS a")
    (before,) = bq.column(NOW)
    bq.run(change)

    assert bq.run(as_of(before)).rows.to_dicts() == [{"a": 1}]


def test_only_the_window_since_the_table_was_created_can_be_read(bq):
    bq.run("CREATE TABLE d.t AS SELECT 1 AS a")
    (first,) = bq.column(NOW)
    bq.run("DROP TABLE d.t; CREATE TABLE d.t AS SELECT 2 AS a")
    (second,) = bq.column(NOW)

    assert "Invalid snapshot time" in bq.refusal(as_of(first))
    assert "Invalid snapshot time" in bq.refusal(as_of(second + 60_000))
    assert bq.column(as_of(second)) == [2]
    bq.seconds += 169 * 3600
    assert "Invalid snapshot time" in bq.refusal(as_of(second))


def test_a_statement_reads_a_table_at_one_time_only(bq):
    bq.run("CREATE TABLE d.t AS SELECT 1 AS a")
    (before,) = bq.column(NOW)

    assert "more than one point" in bq.refusal(f"{as_of(before)} JOIN d.t AS y USING (a)")
    assert bq.column(f"{as_of(before)} UNION ALL {as_of(before)}") == [1, 1]
