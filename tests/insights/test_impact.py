from pathlib import Path

import pytest
from google.cloud import bigquery

from bqsync.sandbox import Fault
from tests.insights.documents import by_name

pytestmark = pytest.mark.usefixtures("shop")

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
        ({"kind": "load", "destination": "shop.sales.totals"}, 3),
        ({"kind": "extract", "sources": ["shop.sales.orders"]}, 3),
        ({"query": "SELECT id FROM `shop-eu.sales_eu.orders`"}, 0),
        ({"query": "SELECT id FROM sales.orders", "labels": {"bqsync": "true"}}, 0),
        ({"query": "SELECT id FROM sales.orders", "created": 1_700_000_000}, 0),
    ],
)
def test_the_gate(bqsync, ran, job, code):
    ran(**job)
    assert bqsync(*GATE).code == code


def test_the_gate_stays_shut_on_what_it_could_not_see(bqsync, shop, ran):
    assert bqsync(*GATE, "--region-qualifiers", "eu").code == 1
    assert bqsync("impact", MOVE, "--since", "400d", "--exit-code").code == 0
    ran(kind="copy", sources=["shop.sales.orders"], destination="shop.backup.orders")
    shop.inject(Fault("error", method="jobs.get", reason="accessDenied"))
    result = bqsync(*GATE)
    assert result.code == 1
    assert "bigquery.jobs.get" in result.out
    shop.clear_faults()
    shop.deny("bigquery.jobs.listAll")
    assert bqsync(*GATE).code == 1


def test_the_gate_needs_a_time(bqsync):
    assert bqsync("impact", MOVE, "--exit-code").code == 2
