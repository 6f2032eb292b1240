"""What `impact` says about planning a move."""

import shlex
from datetime import UTC, datetime

import pytest
import requests

from tests.insights.documents import by_name

pytestmark = pytest.mark.usefixtures("shop")

MOVE = "shop.sales=shop-eu.sales_eu"
READ = "SELECT id FROM sales.orders"
ROBOT = "etl@shop.iam.gserviceaccount.com"


def pairs(*datasets):
    return [f"shop.{name}=shop-eu.{name}_eu" for name in datasets]


def add_tables(shop, *datasets):
    for rows, name in enumerate(datasets, 1):
        shop.create_dataset(f"shop.{name}")
        shop.create_table(f"shop.{name}.t", "id:INT64", [{"id": 1}] * 10 * rows)


@pytest.mark.parametrize("source", ["jobs", "logging"], indirect=True)
def test_jobs_are_grouped_by_system(bqsync, source, shop, ran):
    shop.create_dataset("shop.bi")
    shop.create_view("shop.bi.v", "SELECT id FROM `shop.sales.orders`")
    ran(READ, job_id="scheduled_query_1")
    ran(kind="load", destination="shop.sales.totals", labels={"data_source_id": "google_ads"})
    ran(f'/* {{"app": "dbt"}} */ {READ}', user=ROBOT, labels={"airflow-dag": "runs_dbt"})
    for user in (ROBOT, "bo@example.com"):
        ran(READ, user=user, labels={"airflow-dag": "nightly"})
    ran("SELECT id FROM bi.v", user=ROBOT, labels={"looker-context-user_id": "1"})
    ran("DELETE sales.totals WHERE TRUE", user=ROBOT)
    ran(READ)
    ran(READ, user="bo@example.com")
    ran("SELECT 1", job_id="airflow_unrelated")

    systems = bqsync("impact", MOVE, "--json", *source()).json["systems"]
    orders, totals = ["shop.sales.orders"], ["shop.sales.totals"]
    assert [(s["kind"], s["name"], s["jobs"], s["writes"] or s["reads"]) for s in systems] == [
        ("Scheduled query", "ann@example.com", 1, orders),
        ("Transfer", "google_ads", 1, totals),
        ("dbt", ROBOT, 1, orders),
        ("Airflow", "nightly", 2, orders),
        ("Looker", ROBOT, 1, orders),
        ("Service account", ROBOT, 1, totals),
        ("Outside views", "bi", 0, orders),
        ("People", None, 2, orders),
    ]
    assert {each["project"] for each in systems} == {"shop"}
    assert (systems[6]["views"], systems[6]["last_run"]) == (["shop.bi.v"], systems[4]["last_run"])


@pytest.mark.parametrize("source", ["jobs", "logging"], indirect=True)
def test_scheduled_queries_are_systems_by_their_display_names(bqsync, source, shop, ran):
    purge = "DELETE sales.totals WHERE TRUE"
    texts = {"Read": READ, "Read some": f"{READ} LIMIT 1", "Purge": f"SELECT 1;\n{purge};"}
    for name, sql in texts.items():
        config = {"displayName": name, "dataSourceId": "scheduled_query", "params": {"query": sql}}
        url = f"{shop.url}/v1/projects/shop/locations/us/transferConfigs"
        requests.post(url, json=config, timeout=10).raise_for_status()
    for number, sql in enumerate((READ, READ, texts["Read some"], f"{READ} LIMIT 2")):
        ran(sql, job_id=f"scheduled_query_{number}")
    ran(purge, job_id="script_job_0", parent="scheduled_query_9")

    systems = bqsync("impact", MOVE, "--json", *source()).json["systems"]

    assert {each["kind"] for each in systems} == {"Scheduled query"}
    jobs = {each["name"]: each["jobs"] for each in systems}
    assert jobs == {"Purge": 1, "Read": 2, "Read some": 1, "ann@example.com": 1}


def test_property_graphs_are_named_as_left_behind(bqsync, shop):
    shop.query("CREATE PROPERTY GRAPH sales.web NODE TABLES (sales.orders)", "shop")

    (graph,) = bqsync("impact", MOVE, "--json").json["blockers"]
    capped = bqsync("impact", MOVE, "--json", "--max-bytes-billed", "1000000000")

    assert (graph["name"], graph["kind"]) == ("shop.sales.web", "property graph")
    assert capped.code == 0 and "property graphs were not listed" in capped.out


def test_waves_hold_what_is_joined_and_can_be_pasted(bqsync, shop, ran):
    add_tables(shop, "backup", "alone", "raw", "fx", "outside")
    shop.create_view("shop.sales.rates", "SELECT id FROM `shop.fx.t`")
    ran("INSERT sales.orders (id) SELECT id FROM raw.t")
    ran("SELECT 1 FROM raw.t JOIN outside.t USING (id)")
    ran("SELECT 1 FROM alone.t, `region-us`.INFORMATION_SCHEMA.JOBS")
    ran(kind="copy", sources=["shop.sales.orders"], destination="shop.backup.t")
    moves = pairs("sales", "backup", "alone", "raw", "fx")

    waves = bqsync("impact", *moves, "--json").json["waves"]
    assert [(wave["pairs"], wave["added"]) for wave in waves] == [
        (pairs("fx", "raw", "sales"), pairs("outside")),
        (pairs("backup"), []),
        (pairs("alone"), []),
    ]
    assert {
        "datasets": ["shop.fx", "shop.sales"],
        "definitions": ["shop.sales.rates"],
        "jobs": 0,
    } in waves[0]["joins"]
    command = next(x for x in bqsync("impact", *moves).out.splitlines() if "bqsync sync" in x)
    assert shlex.split(command)[2:] == pairs("fx", "raw", "sales", "outside")


def test_within_one_location_waves_only_have_an_order(bqsync, shop):
    add_tables(shop, "fx")
    shop.create_view("shop.sales.rates", "SELECT id FROM `shop.fx.t`")
    document = bqsync("impact", *pairs("sales", "fx"), "--dst-location", "us", "--json").json
    assert [(wave["pairs"], wave["refs"]) for wave in document["waves"]] == [
        (pairs("fx"), []),
        (pairs("sales"), pairs("fx")),
    ]
    assert document["size"]["first_copy_dollars"] == 0
    mapped = bqsync("impact", MOVE, "--ref", "shop.fx=a.b", "--json").json["waves"]
    assert [(wave["added"], wave["refs"]) for wave in mapped] == [([], ["shop.fx=a.b"])]


def test_blockers(bqsync, shop, clock):
    files = {"sourceFormat": "CSV", "sourceUris": ["gs://in/a/*", "gs://in/b"]}
    files["connectionId"] = "shop.us.lake"
    shop.create_table("shop.sales.files", "id:INT64", externalDataConfiguration=files)
    shop.create_model("shop.sales.churn")
    shop.query("CREATE SNAPSHOT TABLE sales.old CLONE sales.orders", "shop")
    clock.sleep(2 * 86_400)

    def blockers(*arguments):
        result = bqsync("impact", MOVE, "--json", "--since", "1d", *arguments)
        assert result.code == 0
        return {name: each["needs"] for name, each in by_name(result.json["blockers"]).items()}

    assert blockers() == {
        "files": ["gs://in", "connection shop.us.lake"],
        "old": ["shop.sales.orders"],
        "churn": [],
    }
    shop.deny("bigquery.models.list")
    assert list(blockers("--dst-location", "US")) == ["old"]


def test_size(bqsync, shop, ran, clock):
    shop.create_dataset("shop.logs")
    rows = [{"day": f"2024-01-{day:02}"} for day in range(1, 11)] * 100
    shop.create_table(
        "shop.logs.t", "day:DATE", rows, timePartitioning={"field": "day", "type": "DAY"}
    )
    for hours in range(1, 96):
        time = clock.now() - 3600 * hours
        if datetime.fromtimestamp(time, UTC).hour not in (2, 3, 4, 15):
            ran(kind="load", destination="shop.logs.t", created=time)
    prices = ("--transfer-price-per-gib", str(2**30), "--price-per-tib", str(2**40))
    size = bqsync("impact", "shop.logs=a.b", "--since", "4d", *prices, "--json").json["size"]
    assert (size["bytes"], size["daily_change_bytes"]) == (8_000, 800)
    assert (size["first_copy_dollars"], size["nightly_dollars"]) == (8_000, 3 * 800)
    assert size["quietest_hour"] == 3


def test_one_screen_and_the_rest_on_request(bqsync, shop, ran):
    for n in range(40):
        ran(f"CREATE TABLE bi.t{n} AS {READ} -- marker", labels={"airflow-dag": f"dag_{n}"})
    ran(READ)
    brief, whole = (
        bqsync("impact", MOVE, *flag).out
        for flag in (["--no-redact"], ["--verbose", "--no-redact"])
    )
    assert len(brief.splitlines()) <= 40
    assert "and 31 more" in brief
    assert "People" in brief
    assert "marker" not in brief
    assert all(text in whole for text in ("dag_9", "shop.bi.t39", "marker"))
