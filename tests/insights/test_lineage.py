import json

import pytest
from openlineage.client import event_v2
from openlineage.client.facet_v2 import column_lineage_dataset, sql_job
from openlineage.client.serde import Serde

from tests.insights.documents import by_name, column_pairs, edges

pytestmark = pytest.mark.usefixtures("shop")

FILL_TOTALS = "INSERT sales.totals SELECT customer, total FROM sales.orders"


def lineage(bqsync, *arguments):
    result = bqsync("lineage", "shop.sales", "--json", *arguments)
    assert result.code == 0, result.out
    return edges(result.json)


def test_each_edge_says_where_it_came_from(bqsync, ran):
    ran(FILL_TOTALS, ["shop.sales.orders"], statement_type="INSERT")
    found = lineage(bqsync)
    assert {ends: edge["origins"] for ends, edge in found.items()} == {
        ("orders", "big"): ["view"],
        ("orders", "totals"): ["job", "sql"],
    }
    assert column_pairs(found["orders", "totals"]) == [("customer", "who"), ("total", "amount")]


def queries_by_edge(bqsync, *arguments):
    document = bqsync("lineage", "shop.sales", "--json", "--no-redact", *arguments).json
    sql = {query["fingerprint"]: query["sql"] for query in document["queries"]}
    return {ends: {sql[key] for key in edge["queries"]} for ends, edge in edges(document).items()}


def test_each_edge_names_the_latest_run_of_its_queries(bqsync, ran, clock):
    update = "UPDATE sales.totals SET amount = total FROM sales.orders WHERE who = id"
    ran(f"{FILL_TOTALS} WHERE id = 2", created=clock.now() - 10)
    ran(f"{FILL_TOTALS} WHERE id = 1")
    ran(update)
    assert queries_by_edge(bqsync) == {
        ("orders", "totals"): {f"{FILL_TOTALS} WHERE id = 2", update},
        ("orders", "big"): {"SELECT id FROM `shop.sales.orders` WHERE total > 5"},
    }
    assert update in bqsync("lineage", "shop.sales", "--queries").out
    assert "UPDATE" not in bqsync("lineage", "shop.sales", "--upstream", "big", "--json").out


def test_an_edge_names_the_query_that_filled_its_staging_table(bqsync, ran):
    model = "CREATE TABLE sales.totals__dbt_tmp AS SELECT id AS who, total FROM sales.orders"
    merge = "INSERT sales.totals SELECT who, total FROM sales.totals__dbt_tmp, sales.big"
    ran(model)
    ran(merge)
    found = queries_by_edge(bqsync)
    assert (found["orders", "totals"], found["big", "totals"]) == ({model, merge}, {merge})


def test_an_edge_keeps_only_its_latest_queries(bqsync, ran):
    queries = [f"{FILL_TOTALS} AS o{number}" for number in range(22)]
    for query in queries:
        ran(query)
    assert queries_by_edge(bqsync)["orders", "totals"] == set(queries[2:])


@pytest.mark.parametrize("form", ["--json", "--format=openlineage", "--queries"])
def test_redaction_covers_jobs_and_definitions(bqsync, ran, form):
    ran(f"{FILL_TOTALS} WHERE id = LENGTH('secret') -- secret too")
    plain, hidden = (bqsync("lineage", "shop.sales", form, *f).out for f in (["--no-redact"], []))
    assert "'secret'" in plain
    assert "total > 5" in plain
    assert "secret" not in hidden
    assert "LENGTH(?)" in hidden
    assert "total > ?" in hidden


def test_columns_that_cannot_be_traced_count_as_partly_parsed(bqsync, ran, shop, client):
    shop.create_view("shop.sales.old", "SELECT who FROM `shop.sales.totals`")
    client.delete_table("shop.sales.totals")
    shop.create_table("shop.sales.totals", "customer:INT64,amount:NUMERIC")
    ran(FILL_TOTALS)
    ran("INSERT sales.totals SELECT id, gone FROM sales.orders")
    ran("SELECT FROM sales.orders WHERE (")
    coverage = bqsync("lineage", "shop.sales", "--json").json["coverage"]
    assert (coverage["unparsed_queries"], coverage["partly_parsed_queries"]) == (1, 1)
    assert coverage["partly_parsed_definitions"] == ["shop.sales.old"]
    assert "In part     1 more parsed" in bqsync("lineage", "shop.sales").out


def test_jobs_that_really_ran_are_traced(bqsync, client):
    client.query_and_wait(
        "CREATE TEMP TABLE x AS SELECT id FROM sales.big; "
        "INSERT sales.totals (who) SELECT id FROM x"
    )
    found = lineage(bqsync)
    assert set(found) == {("orders", "big"), ("big", "totals")}
    assert column_pairs(found["big", "totals"]) == [("id", "who")]


def test_a_temporary_table_belongs_to_its_own_script(bqsync, ran):
    ran("CREATE TEMP TABLE x AS SELECT id AS k FROM sales.a", ["shop.sales.a"], parent="one")
    ran("CREATE TEMP TABLE x AS SELECT id AS k FROM sales.c", ["shop.sales.c"], parent="two")
    ran("INSERT sales.b (key) SELECT k FROM x", ["shop._script1f.x"], parent="one")
    ran("SELECT k FROM x", ["shop._script2f.x"], parent="two")
    found = lineage(bqsync)
    assert set(found) - {("orders", "big")} == {("a", "b")}
    assert column_pairs(found["a", "b"]) == [("id", "key")]


def test_one_statement_may_follow_different_temporary_tables(bqsync, ran):
    for source in "ac":
        ran(f"CREATE TEMP TABLE x AS SELECT id FROM sales.{source}", parent=source)
        ran("INSERT sales.b (id) SELECT id FROM x", parent=source)
    assert set(lineage(bqsync)) == {("a", "b"), ("c", "b"), ("orders", "big")}


def test_dbt_staging_tables_are_looked_through(bqsync, ran):
    staging = "shop.sales.totals__dbt_tmp"
    ran(f"create table `{staging}` as (select customer as who from sales.orders)")
    ran(
        f"merge into sales.totals as d using (select * from `{staging}`) as s on false "
        "when not matched then insert (`who`) values (`who`)",
        [staging, "shop.sales.totals"],
    )
    ran(kind="copy", sources=[f"{staging}$20240101"], destination="shop.sales.daily$20240101")
    found = lineage(bqsync)
    assert set(found) == {("orders", "big"), ("orders", "totals"), ("orders", "daily")}
    assert column_pairs(found["orders", "totals"]) == [("customer", "who")]


def test_letter_case_is_kept(bqsync, shop, ran):
    shop.create_dataset("shop.Sales_EU")
    ran("CREATE TABLE Sales_EU.Orders AS SELECT id FROM sales.orders")
    found = edges(bqsync("lineage", "shop.Sales_EU", "--json").json)
    assert set(found) == {("orders", "shop.Sales_EU.Orders")}


def test_a_dataset_that_ignores_case_has_one_spelling(bqsync, shop, ran):
    shop.create_dataset("shop.loose", isCaseInsensitive=True)
    shop.create_table("shop.loose.Items", "id:INT64")
    ran("CREATE TABLE sales.copy AS SELECT id FROM LOOSE.items", ["shop.loose.Items"])
    assert set(edges(bqsync("lineage", "shop.loose", "--json").json)) == {
        ("shop.loose.Items", "copy")
    }


def test_definitions_need_no_job(bqsync, shop):
    for sql in (
        "CREATE MATERIALIZED VIEW sales.sums AS SELECT customer, SUM(total) AS s "
        "FROM `shop.sales.orders` GROUP BY customer",
        "CREATE TABLE FUNCTION sales.above(n INT64) AS SELECT id FROM sales.orders WHERE id > n",
        "CREATE FUNCTION sales.top() AS ((SELECT MAX(total) FROM sales.orders))",
        f"CREATE PROCEDURE sales.fill() BEGIN {FILL_TOTALS}; END",
    ):
        shop.query(sql, project="shop")
    found = lineage(bqsync)
    assert {target: edge["origins"] for (_, target), edge in found.items()} == {
        "big": ["view"],
        "sums": ["materialized view"],
        "above": ["routine"],
        "top": ["routine"],
        "totals": ["routine"],
    }
    assert column_pairs(found["orders", "sums"]) == [("customer", "customer"), ("total", "s")]
    assert found["orders", "totals"]["procedures"] == ["shop.sales.fill"]


def test_pivots_that_differ_only_in_literals_have_their_own_columns(bqsync, ran):
    rows = "SELECT customer, total FROM sales.orders"
    for name in "ab":
        ran(f"CREATE TABLE sales.p AS FROM ({rows}) PIVOT (SUM(total) FOR customer IN ('{name}'))")
    assert {target for _, target in column_pairs(lineage(bqsync)["orders", "p"])} == {"a", "b"}


def test_a_default_project_is_found_from_what_the_job_read(bqsync, ran):
    sql = "INSERT sales.totals SELECT id, total FROM sales.orders"
    ran(sql, ["shop.sales.orders"], project="bi", statement_type="INSERT")
    edge = lineage(bqsync, "--project", "bi")["orders", "totals"]
    assert column_pairs(edge) == [("id", "who"), ("total", "amount")]


def test_unparsable_sql_falls_back_on_what_the_job_reported(bqsync, ran):
    ran("SELECT 'never closed", ["shop.sales.orders"], destination="shop.sales.totals")
    ran("SELECT 1")
    document = bqsync("lineage", "shop.sales", "--json").json
    assert edges(document)["orders", "totals"]["origins"] == ["job"]
    assert document["coverage"]["unparsed_share"] == 0.5


def test_a_default_dataset_is_read_from_the_references(bqsync, ran):
    sql = "INSERT totals SELECT customer, total FROM orders"
    ran(sql, ["shop.sales.orders"], destination="shop.sales.totals")
    assert column_pairs(lineage(bqsync)["orders", "totals"])[0] == ("customer", "who")


@pytest.fixture
def chain(ran):
    ran(FILL_TOTALS)
    ran("CREATE TABLE bi.report AS SELECT amount FROM sales.totals")
    ran("CREATE TABLE bi.apart AS SELECT 1 AS x FROM bi.other")


@pytest.mark.usefixtures("chain")
def test_narrowing(bqsync):
    assert set(lineage(bqsync, "--upstream", "totals")) == {("orders", "totals")}
    assert set(lineage(bqsync, "--downstream", "shop.sales.totals")) == {
        ("totals", "shop.bi.report")
    }
    assert bqsync("lineage", "shop.sales", "--upstream", "typo").code == 2


@pytest.mark.usefixtures("chain")
def test_tree(bqsync):
    tree, coverage = bqsync("lineage", "shop.sales").out.split("\n\n")
    assert tree.splitlines() == [
        "shop.sales.orders",
        "|-- shop.sales.big (view)  [view]",
        "`-- shop.sales.totals  [sql; 1 job]",
        "    `-- shop.bi.report  [sql; 1 job]",
    ]
    assert "region-us" in coverage
    upward = bqsync("lineage", "shop.sales", "--upstream", "bi.report", "--columns").out
    assert upward.splitlines()[:4] == [
        "shop.bi.report",
        "`-- shop.sales.totals  [sql; 1 job]",
        "    |   amount -> amount",
        "    `-- shop.sales.orders  [sql; 1 job]",
    ]


def test_a_cycle_is_shown_once(bqsync, ran):
    ran("INSERT sales.a SELECT * FROM sales.b")
    ran("INSERT sales.b SELECT * FROM sales.a")
    assert "    `-- shop.sales.a  [sql; 1 job]  (see above)" in bqsync("lineage", "shop.sales").out


def test_shards_are_grouped_for_display_only(bqsync, ran):
    for table in ("ev_20240101", "ev_20240102", "ev_*"):
        ran(f"INSERT sales.totals (who) SELECT id FROM `shop.sales.{table}`")
    tree = bqsync("lineage", "shop.sales", "--upstream", "totals").out
    assert tree.splitlines()[:3] == [
        "shop.sales.totals",
        "`-- shop.sales.ev_yyyymmdd  [sql; 3 jobs]",
        "",
    ]
    objects = by_name(bqsync("lineage", "shop.sales", "--json").json["objects"])
    assert objects["ev_20240102"]["group"] == "shop.sales.ev_yyyymmdd"


def test_diagrams_keep_names_as_text(bqsync, ran):
    ran('CREATE TABLE `shop.sales.a"];<b>` AS SELECT id FROM sales.big')
    mermaid, dot = (bqsync("lineage", "shop.sales", "--format", f) for f in ("mermaid", "dot"))
    assert mermaid.out.splitlines() == [
        "flowchart LR",
        '  n0["shop.sales.a#34;#93;#59;#60;b#62;"]',
        '  n1(["shop.sales.big"])',
        '  n2["shop.sales.orders"]',
        '  n1 -->|"sql"| n0',
        '  n2 -->|"view"| n1',
    ]
    assert '  "shop.sales.big" -> "shop.sales.a\\"];<b>" [label="sql"];' in dot.out.splitlines()
    assert "Coverage" in dot.err


@pytest.mark.usefixtures("chain")
def test_open_lineage_events_round_trip_through_the_official_models(bqsync):
    lines = bqsync("lineage", "shop.sales", "--format", "openlineage").out.splitlines()
    events = {event["job"]["name"]: event for event in map(json.loads, lines)}
    assert set(events) == {"shop.bi.report", "shop.sales.big", "shop.sales.totals"}
    for event in events.values():
        official = Serde.to_dict(official_event(event))
        assert without_blanks(official) == without_blanks(event)
    facet = events["shop.sales.totals"]["outputs"][0]["facets"]["columnLineage"]
    assert facet["fields"]["who"]["inputFields"] == [
        {"namespace": "bigquery", "name": "shop.sales.orders", "field": "customer"}
    ]


def official_event(event):
    [output] = event["outputs"]
    facet = output["facets"]["columnLineage"]
    fields = {
        name: column_lineage_dataset.Fields(
            [column_lineage_dataset.InputField(**each) for each in field["inputFields"]]
        )
        for name, field in facet["fields"].items()
    }
    columns = column_lineage_dataset.ColumnLineageDatasetFacet(fields, producer=facet["_producer"])
    sql = sql_job.SQLJobFacet(event["job"]["facets"]["sql"]["query"], producer=facet["_producer"])
    return event_v2.RunEvent(
        eventType=event_v2.RunState(event["eventType"]),
        eventTime=event["eventTime"],
        producer=event["producer"],
        run=event_v2.Run(**event["run"]),
        job=event_v2.Job(**event["job"] | {"facets": {"sql": sql}}),
        inputs=[event_v2.InputDataset(**each) for each in event["inputs"]],
        outputs=[event_v2.OutputDataset(**output | {"facets": {"columnLineage": columns}})],
    )


def without_blanks(value):
    if isinstance(value, dict):
        return {key: without_blanks(item) for key, item in value.items() if item}
    return [without_blanks(item) for item in value] if isinstance(value, list) else value
