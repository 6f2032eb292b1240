"""Lineage states only the column edges that it can establish, under today's names."""

import pytest
from google.cloud import bigquery

from tests.insights.documents import by_name, column_pairs, edges

STAR = "INSERT sales.b SELECT * FROM sales.a"
OLD = [("id", "key"), ("n", "amount")]


@pytest.fixture(autouse=True)
def tables(shop):
    shop.create_table("shop.sales.a", "id:INT64,n:INT64", [{"id": 1, "n": 2}])
    shop.create_table("shop.sales.b", "key:INT64,amount:INT64")


@pytest.fixture
def run(client, clock):
    """Really run each statement, a minute apart."""

    def run(*statements):
        for sql in statements:
            clock.sleep(60)
            client.query_and_wait(sql)
        clock.sleep(60)

    return run


@pytest.fixture
def columns(bqsync):
    """Return the columns of the edge from a, and the number of queries parsed in part."""

    def read(target="b", *arguments):
        document = bqsync("lineage", "shop.sales", "--json", *arguments).json
        found = column_pairs(edges(document)["a", target])
        return found, document["coverage"]["partly_parsed_queries"]

    return read


def add_column(client, name):
    """Add a column through the API, which leaves no job."""
    table = client.get_table(f"shop.sales.{name}")
    table.schema = [*table.schema, bigquery.SchemaField("new", "INT64")]
    client.update_table(table, ["schema"])


@pytest.mark.parametrize("source", ["jobs", "logging"], indirect=True)
def test_a_star_over_tables_that_have_since_been_altered(run, columns, source):
    run(STAR, *(f"ALTER TABLE sales.{name} ADD COLUMN new INT64" for name in "ab"))
    assert columns("b", *source()) == (OLD, 0)
    run(STAR)
    assert columns("b", *source()) == ([*OLD, ("new", "new")], 0)


@pytest.mark.parametrize(
    "sql",
    [
        STAR,
        "MERGE sales.b USING sales.a ON FALSE WHEN NOT MATCHED THEN INSERT ROW",
        "CREATE TEMP TABLE x AS SELECT * FROM sales.a; INSERT sales.b SELECT * FROM x",
        "CREATE OR REPLACE TABLE sales.b COPY sales.a",
    ],
)
def test_a_star_over_tables_that_have_changed_by_no_job(run, columns, client, sql):
    run(sql)
    assert columns()[0]
    for name in "ab":
        add_column(client, name)
    assert columns() == ([], 1)


def test_one_unchanged_table_shows_what_a_star_stood_for(run, columns, client):
    run(STAR, "CREATE TABLE sales.c AS SELECT * FROM sales.a", "DELETE sales.a WHERE TRUE")
    assert columns() == (OLD, 0)
    add_column(client, "a")
    assert columns("c")[0] == [("id", "id"), ("n", "n")]


def test_columns_after_a_star_that_has_grown_are_not_shifted(run, columns, client):
    run("INSERT sales.b SELECT * EXCEPT (n), n FROM sales.a")
    add_column(client, "a")
    assert columns() == ([], 1)


def test_named_columns_outlast_any_change(run, columns, client):
    run("INSERT sales.b WITH c AS (SELECT * FROM sales.a) SELECT id, n FROM c")
    for name in "ab":
        add_column(client, name)
    assert columns()[0] == OLD


def test_positions_mean_nothing_in_a_table_that_was_made_again(run, columns):
    run(
        "INSERT sales.b SELECT id, n FROM sales.a",
        "CREATE OR REPLACE TABLE sales.b (amount INT64, key INT64)",
    )
    assert columns() == ([], 1)


@pytest.mark.parametrize(
    "sql",
    [
        STAR,
        "INSERT sales.b (key, amount) SELECT id, n FROM sales.a",
        "CREATE OR REPLACE TABLE sales.b AS SELECT id AS key, n AS amount FROM sales.a",
        "CREATE TEMP TABLE x AS SELECT id, n FROM sales.a; INSERT sales.b SELECT * FROM x",
    ],
)
def test_renamed_columns_are_followed(run, columns, sql):
    run(
        sql,
        "ALTER TABLE sales.a RENAME COLUMN id TO code",
        "ALTER TABLE sales.b RENAME COLUMN amount TO sum",
        "alter table sales.b rename column `sum` to total",
    )
    # The job that filled a temporary table stays counted as parsed in part.
    assert columns() == ([("code", "key"), ("n", "total")], int("TEMP" in sql))


def test_a_rename_outside_the_history_leaves_no_old_name(run, columns, clock):
    run("INSERT sales.b (key, amount) SELECT id, n FROM sales.a")
    clock.sleep(7200)
    run("ALTER TABLE sales.b RENAME COLUMN amount TO total")
    assert columns("b", "--until", "1h") == ([("id", "key")], 1)


def test_a_name_that_is_used_again_is_another_column(run, columns):
    run(
        "INSERT sales.b (key) SELECT id FROM sales.a",
        "ALTER TABLE sales.a RENAME COLUMN id TO code",
        "ALTER TABLE sales.a RENAME COLUMN n TO id",
        "INSERT sales.b (amount) SELECT id FROM sales.a",
    )
    assert columns() == ([("code", "key"), ("id", "amount")], 0)


def test_a_dropped_column_has_no_edge(run, columns):
    run(
        "INSERT sales.b (key, amount) SELECT id, n FROM sales.a",
        "ALTER TABLE sales.b DROP COLUMN amount",
        "ALTER TABLE sales.b ADD COLUMN amount INT64",
    )
    assert columns()[0] == [("id", "key")]


def test_a_column_of_a_temporary_table_is_renamed(ran, columns):
    ran("CREATE TEMP TABLE x AS SELECT id FROM sales.a", parent="script")
    ran("ALTER TABLE x RENAME COLUMN id TO k", ["shop._script1.x"], parent="script")
    ran("INSERT sales.b (key) SELECT k FROM x", parent="script")
    assert columns()[0] == [("id", "key")]


@pytest.mark.parametrize(
    "query",
    [
        "SELECT (SELECT MAX(id) FROM sales.gone) AS key FROM sales.a",
        "SELECT 1 AS key UNION ALL SELECT * FROM sales.a",
    ],
)
def test_a_guess_gives_no_edge(ran, columns, query):
    ran(f"CREATE TABLE sales.c AS {query}")
    assert columns("c") == ([], 1)


@pytest.mark.parametrize("source", ["jobs", "logging"], indirect=True)
@pytest.mark.parametrize(
    "script",
    [
        "FOR r IN (SELECT id, n FROM sales.a) DO INSERT sales.b VALUES (r.id, r.n); END FOR",
        "DECLARE i, k, v INT64 DEFAULT 0; WHILE i < 2 DO "
        "SET (k, v) = (SELECT AS STRUCT id, n FROM sales.a); "
        "INSERT sales.b VALUES (k, v); SET i = i + 1; END WHILE",
    ],
)
def test_a_loop_inserts_what_it_read(run, columns, source, script):
    run(script)
    assert columns("b", *source()) == (OLD, 0)


@pytest.mark.parametrize("script_at", [-100, -10])
def test_only_the_statements_that_ran_give_edges(bqsync, ran, clock, script_at):
    """The audit log gives a script after its jobs."""
    insert = "INSERT sales.b VALUES (r.id, r.n)"
    script = (
        f"FOR r IN (SELECT id, n FROM sales.a) DO {insert}; "
        "IF r.id < 0 THEN INSERT sales.totals VALUES (r.id, r.n); END IF; END FOR"
    )
    ran(script, statement_type="SCRIPT", job_id="loop", created=clock.now() + script_at)
    for second in (-50, -49):
        ran(insert, statement_type="INSERT", parent="loop", created=clock.now() + second)
    found = edges(bqsync("lineage", "shop.sales", "--json").json)
    assert set(found) == {("a", "b"), ("orders", "big")}
    assert (column_pairs(found["a", "b"]), found["a", "b"]["jobs"]) == (OLD, 2)


@pytest.mark.parametrize("years", [[], [2020], [2020, 2021]])
def test_a_wildcard_over_yearly_tables_is_shown_as_written(bqsync, shop, ran, years):
    for year in years:
        shop.create_table(f"shop.sales.rain{year}", "id:INT64")
    ran("INSERT sales.b (key) SELECT id FROM `shop.sales.rain202*`")
    objects = by_name(bqsync("lineage", "shop.sales", "--json").json["objects"])
    assert objects["rain202*"]["group"] == "shop.sales.rain202*"
    for command in (["usage", "shop.sales"], ["impact", "shop.sales=a.b", "--verbose"]):
        assert "yyyymmdd" not in bqsync(*command).out
