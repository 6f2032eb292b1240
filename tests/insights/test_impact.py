from pathlib import Path

import pytest
from google.cloud import bigquery

from bqsync.sandbox import Fault
from tests.insights.documents import by_name

pytestmark = pytest.mark.usefixtures("old_shop")

MOVE = "shop.sales=shop-eu.sales_eu"
MANIFEST = Path(__file__).parents[1] / "fixtures" / "dbt" / "manifest.json"
GATE = ("impact", MOVE, "--since", "1d", "--exit-code")


def test_the_page_before_a_move(bqsync, shop, ran):
    for dataset in ("shop.bi", "shop.fx"):
        shop.create_dataset(dataset)
    shop.create_dataset("shop-eu.sales_eu", location="EU")
    shop.create_table("shop.fx.rates", "rate:NUMERIC")
    shop.create_view("shop.sales.rates", "SELECT rate FROM `shop.fx.rates`")
    shop.create_view("shop.bi.near", "SELECT id FROM `shop.sales.big`")
    shop.create_view("shop.bi.far", "SELECT id FROM `shop.bi.near`")
    shop.create_view("shop.bi.apart", "SELECT rate FROM `shop.fx.rates`")
    shop.append_rows("shop.sales.totals", [{"who": 1}])
    ran("CREATE TABLE bi.report AS SELECT id FROM sales.big", ["shop.sales.orders"])

    document = bqsync("impact", MOVE, "--json").json
    assert [(u["user"], u["reads"]) for u in document["users"]] == [("ann@example.com", 1)]
    assert [edge["target"] for edge in document["crossings"]] == ["shop.bi.report"]
    dependants = by_name(document["dependants"])
    assert set(dependants) == {"shop.bi.far", "shop.bi.near"}
    assert dependants["shop.bi.far"]["needs"] == ["shop.sales.big", "shop.sales.orders"]
    assert document["missing_refs"] == [
        {"ref": "shop.fx=shop-eu.fx_eu", "required": True, "named_by": ["shop.sales.rates"]}
    ]
    assert list(by_name(document["no_reads_seen"])) == ["totals", "rates"]
    assert document["no_reads_seen"][0]["size_bytes"] == 8

    page = bqsync("impact", MOVE)
    assert page.code == 0
    assert "    --ref shop.fx=shop-eu.fx_eu" in page.out.splitlines()
    assert not bqsync("impact", MOVE, "--json", "--ref", "shop.fx=a.b").json["missing_refs"]
    assert not shop.writes


def test_an_authorized_view_in_another_project_is_found(bqsync, shop, client):
    shop.create_dataset("bi.d")
    shop.create_view("bi.d.v", "SELECT id FROM `shop.sales.orders`")
    assert not bqsync("impact", MOVE, "--json").json["dependants"]
    dataset = client.get_dataset("shop.sales")
    view = {"projectId": "bi", "datasetId": "d", "tableId": "v"}
    dataset.access_entries += [bigquery.AccessEntry(None, "view", view)]
    client.update_dataset(dataset, ["access_entries"])
    document = bqsync("impact", MOVE, "--json").json
    assert list(by_name(document["dependants"])) == ["bi.d.v"]


def test_dbt_exposures(bqsync, shop):
    shop.create_dataset("shop-us.raw")
    arguments = ("--dbt-manifest", str(MANIFEST), "--json")
    exposures = bqsync("impact", "shop-us.raw=shop-eu.raw", *arguments).json["exposures"]
    assert "weekly_revenue" in by_name(exposures)
    assert not bqsync("impact", MOVE, *arguments).json["exposures"]


@pytest.mark.parametrize(
    ("job", "code"),
    [
        ({"query": "SELECT id FROM sales.big", "cache_hit": True}, 3),
        ({"query": "SELECT id FROM [shop:sales.orders]", "cache_hit": True}, 3),
        ({"query": "SELECT * FROM sales.dropped_since"}, 3),
        ({"query": "DELETE sales.totals WHERE TRUE"}, 3),
        ({"query": "CREATE OR REPLACE FUNCTION sales.f(x INT64) AS (x)"}, 3),
        ({"query": "DROP PROCEDURE IF EXISTS sales.p"}, 3),
        ({"query": "CREATE TEMP FUNCTION f() AS (sales.g(1))"}, 0),
        ({"query": "CREATE TABLE sales.daily__dbt_tmp AS SELECT 1 AS n"}, 3),
        ({"query": "CREATE TABLE bi.t LIKE sales.orders"}, 3),
        ({"query": "-- was FROM [a:b.c]\nSELECT id FROM `shop.sales.orders`"}, 3),
        ({"query": "SELECT a FROM TABLE_DATE_RANGE([shop-1:x.e_], 1, 2), [shop:sales.orders]"}, 3),
        ({"kind": "load", "destination": "shop.sales.totals"}, 3),
        ({"kind": "extract", "sources": ["shop.sales.orders"]}, 3),
        ({"query": "SELECT id FROM `shop-eu.sales_eu.orders`"}, 0),
        ({"query": "SELECT id FROM sales.orders", "labels": {"bqsync": "true"}}, 0),
        ({"query": "SELECT id FROM sales.orders", "created": 1_700_000_000}, 0),
    ],
)
@pytest.mark.usefixtures("moved_shop")
def test_the_gate(bqsync, ran, job, code):
    ran(**job)
    assert bqsync(*GATE).code == code


@pytest.mark.usefixtures("moved_shop")
def test_the_gate_stays_shut_on_what_it_could_not_see(bqsync, shop, ran):
    shop.deny("logging.privateLogEntries.list")
    gate = (*GATE, "--accept-unseen", "all")
    assert bqsync(*gate).code == 0
    assert bqsync(*gate, "--region-qualifiers", "eu").code == 1
    ran(kind="copy", sources=["shop.sales.orders"], destination="shop.backup.orders")
    shop.inject(Fault("error", method="jobs.get", reason="accessDenied"))
    result = bqsync(*gate)
    assert result.code == 1
    assert "bigquery.jobs.get" in result.out
    shop.clear_faults()
    shop.deny("bigquery.jobs.listAll")
    assert bqsync(*gate).code == 1


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        (["--project", "bi"], "add --project shop"),
        (["--since", "400d"], "use --since 180d"),
        (["--since", "90D", "--source", "logging"], "use --since 30d"),
        (["--source", "audit-tables", "--audit-datasets", "bi.audit"], "no entry of shop"),
    ],
)
@pytest.mark.usefixtures("moved_shop")
def test_history_that_falls_short_opens_no_gate(bqsync, shop, ran, arguments, advice):
    ran("SELECT 1", project="bi")
    shop.create_dataset("bi.audit")
    shop.export_audit_logs("bi.audit", project="bi")
    result = bqsync(*GATE, *arguments, "--json")
    assert (result.code, result.json["ok"]) == (1, False)
    assert advice in " ".join(result.json["coverage"]["warnings"])


@pytest.mark.usefixtures("moved_shop")
def test_an_older_job_shows_that_the_log_is_kept_for_longer(bqsync, ran, clock, monkeypatch):
    monkeypatch.setattr("bqsync.insights.history.reader._RETENTION_DAYS", {"logging": 10})
    gate = (*GATE, "--since", "20d", "--source", "logging")
    assert bqsync(*gate).code == 1
    ran("SELECT 1", created=clock.now() - 15 * 86400)
    assert bqsync(*gate).code == 0


@pytest.mark.parametrize("arguments", [[], ["--since", "7d", "--until", "3d"]])
def test_the_gate_needs_a_window_that_ends_now(bqsync, arguments):
    assert bqsync("impact", MOVE, "--exit-code", *arguments).code == 2


def test_a_pattern_pairs_datasets_as_a_sync_does(bqsync, shop):
    shop.create_dataset("shop.sales_v2")
    shop.create_dataset("shop.far", location="EU")
    document = bqsync("impact", "shop.*=shop.*_v2", "--src-location", "us", "--json").json
    assert document["pairs"] == [{"source": "shop.sales", "destination": "shop.sales_v2"}]
    assert bqsync("impact", "shop.x*=a.x*").code == 1
    assert bqsync("impact", "shop.*=a.b").code == 2


def test_saved_settings_serve_insights_too(bqsync, shop, tmp_path, monkeypatch):
    config = tmp_path / "bqsync.toml"
    config.write_text(f'analysis_project = "payer"\n[targets.eu]\npairs = ["{MOVE}"]\n')
    monkeypatch.chdir(tmp_path)
    document = bqsync("impact", "--target", "eu", "--sql-only", "--json").json
    assert [each["project"] for each in document["statements"]] == ["payer"]
    assert "--target eu" in bqsync("impact").err

    monkeypatch.setenv("BQSYNC_ANALYSIS_PROJECT", "other")
    for command in ("usage", "lineage", "profile"):
        document = bqsync(command, "shop.sales", "--sql-only", "--json").json
        assert {each["project"] for each in document["statements"]} == {"other"}


def test_the_cap_on_bytes_is_for_the_whole_run(bqsync, shop):
    bqsync("usage", "`shop`.*", "--project=[shop,bi]", "--max-bytes-billed=4GB", "--format=TEXT")
    queries = [call.body for call in shop.calls if call.method == "jobs.query"]
    assert [int(body["maximumBytesBilled"]) for body in queries] == [10**9] * 4


@pytest.mark.parametrize("table", ["_scripts.runs", "_private.anonymous_users"])
def test_a_dataset_that_only_looks_like_bigquerys_own_is_watched(bqsync, shop, ran, table):
    dataset = f"shop.{table.partition('.')[0]}"
    shop.create_dataset(dataset)
    ran(f"SELECT * FROM {table}", [f"shop.{table}"])
    assert bqsync("impact", f"{dataset}=a.b", "--since", "1d", "--exit-code").code == 3
