"""`impact --exit-code` passes only if it saw every kind of use, and everything has a copy."""

from collections import Counter
from datetime import UTC, datetime

import pytest

import bqsync as library

pytestmark = pytest.mark.usefixtures("moved_shop")

MOVE = "shop.sales=shop-eu.sales_eu"
GATE = ("impact", MOVE, "--since", "1d", "--exit-code")
ORDERS = ["shop.sales.orders"]
READ = "SELECT id FROM `shop.sales.orders`"
DAY = 86_400
LOG, ORGANIZATION = ["logging.privateLogEntries.list"], ["bigquery.jobs.listAll", "organization"]


def unseen(result):
    return {each["kind"]: each["accepted"] for each in result.json["unseen"]}


def uncopied(result, key="without_copy"):
    return {each["name"].removeprefix("shop.sales."): each["reason"] for each in result.json[key]}


def test_an_unused_source_with_a_copy_needs_no_flag(bqsync, ran):
    ran("SELECT 1")
    ran("SELECT * FROM d.t", ["bi.d.t"], project="bi")
    result = bqsync(*GATE, "--json")
    assert (result.code, result.json["can_retire"], unseen(result)) == (0, True, {})


def test_a_read_by_another_project(bqsync, shop, ran):
    ran(READ, ORDERS, project="bi")
    result = bqsync(*GATE, "--json")
    assert (result.code, [user["reads"] for user in result.json["users"]]) == (3, [1])
    shop.deny(*ORGANIZATION)
    assert bqsync(*GATE).code == 3
    shop.deny(*LOG)
    result = bqsync(*GATE, "--json")
    assert (result.code, unseen(result)) == (1, {"other-projects": False, "storage-api": False})


@pytest.mark.parametrize("method", ["CreateReadSession", "AppendRows"])
def test_a_use_of_the_storage_api(bqsync, shop, clock, method):
    shop.seed_storage_api("shop.sales.orders", method)
    clock.sleep(3600)
    assert bqsync(*GATE, "--accept-unseen", "all").code == 3
    shop.deny(*LOG)
    result = bqsync(*GATE)
    assert result.code == 1
    assert "logging.privateLogEntries.list on shop" in result.out
    assert "--accept-unseen storage-api" in result.out


@pytest.mark.parametrize("source", ["jobs", "logging"], indirect=True)
@pytest.mark.parametrize("query", [READ, "SELECT shop.sales.tax(1)", "SELECT id FROM shop.bi.v"])
def test_a_job_elsewhere_that_read_no_table(bqsync, shop, ran, source, query):
    shop.create_dataset("shop.bi")
    shop.create_view("shop.bi.v", READ)
    ran(query, project="bi", cache_hit=True)
    assert bqsync(*GATE, *source()).code == 3
    shop.deny("bigquery.jobs.listAll", "bi")
    assert unseen(bqsync(*GATE, *source(), "--json")) == {"other-projects": False}


def test_a_job_on_a_replica(bqsync, ran):
    ran(READ, ORDERS, location="EU")
    assert bqsync(*GATE).code == 3


def test_blind_spots_are_accepted_by_name_and_listed(bqsync, shop):
    shop.deny(*ORGANIZATION)
    shop.deny(*LOG)
    assert bqsync(*GATE, "--accept-unseen", "storage-api").code == 1
    for kinds in ("storage-api,other-projects", "all"):
        result = bqsync(*GATE, "--accept-unseen", kinds)
        assert result.code == 0
        assert "Accepted    other-projects: jobs in any project but shop" in result.out
        assert "Accepted    storage-api: " in result.out
    assert bqsync(*GATE, "--accept-unseen", "storage").code == 2
    shop.deny("bigquery.jobs.listAll", "shop")
    assert bqsync(*GATE, "--accept-unseen", "all").code == 1


def test_from_python(shop):
    shop.deny(*LOG)
    spec = library.HistorySpec(since="1d", endpoint=shop.url)

    def can_retire(**options):
        return library.impact(spec, pairs=[MOVE], **options).can_retire

    assert not can_retire(exit_code=True)
    assert not can_retire(accept_unseen=["all"])
    assert can_retire(exit_code=True, accept_unseen=["storage-api"])


@pytest.mark.parametrize("source", ["jobs", "logging"], indirect=True)
def test_a_log_that_lacks_a_day_on_which_jobs_ran(bqsync, ran, clock, source):
    ran("SELECT 1")
    ran("SELECT 1", created=clock.now() - 3 * DAY, audit_events=[])
    assert bqsync(*GATE, *source()).code == 0
    result = bqsync(*GATE, "--since", "7d", *source())
    assert result.code == 1
    assert "when jobs ran" in result.out


def test_a_window_longer_than_the_log_is_kept(bqsync, clock):
    clock.sleep(30 * DAY)
    assert bqsync(*GATE, "--since", "30d").code == 0
    result = bqsync(*GATE, "--since", "40d", "--json")
    assert (result.code, unseen(result)) == (1, {"storage-api": False})


@pytest.mark.parametrize("source", ["sharded"], indirect=True)
def test_audit_tables_that_are_silent_in_mid_window(bqsync, ran, clock, source):
    for days in (6.5, 5.6, 1.4, 0.5):
        ran("SELECT 1", created=clock.now() - days * DAY)
    result = bqsync(*GATE, "--since", "7d", "--accept-unseen", "all", *source())
    assert result.code == 1
    assert "there is no entry of shop from" in result.out
    for days in (4.7, 3.8, 2.9, 2):
        ran("SELECT 1", created=clock.now() - days * DAY)
    assert bqsync(*GATE, "--since", "7d", *source()).code == 0


@pytest.mark.parametrize("source", ["partitioned"], indirect=True)
def test_a_sink_that_stopped_a_few_hours_ago(bqsync, ran, clock, source):
    ran("SELECT 1", created=clock.now() - DAY / 4)
    options = source()
    ran(READ, ORDERS)
    result = bqsync(*GATE, *options)
    assert result.code == 1
    assert "the last entry of shop" in result.out


def test_the_window_ends_at_bigquerys_time(bqsync, ran, clock, monkeypatch):
    ran(READ, ORDERS, created=clock.now() - 60)
    monkeypatch.setattr(
        "bqsync.session.session.BaseSession.now",
        lambda _: datetime.fromtimestamp(clock.now() - 3600, UTC),
    )
    assert bqsync(*GATE).code == 3


def test_a_destination_that_does_not_exist(bqsync):
    result = bqsync("impact", "shop.sales=shop-eu.typo", *GATE[2:], "--accept-unseen=all", "--json")
    assert (result.code, list(uncopied(result))) == (1, ["shop.sales"])


def test_every_kind_of_object_needs_a_copy(bqsync, shop, clock, tmp_path):
    shop.create_model("shop.sales.churn")
    shop.query("CREATE SNAPSHOT TABLE sales.old CLONE sales.orders", "shop")
    shop.query("CREATE FUNCTION sales.orders(x INT64) AS (x)", "shop")
    clock.sleep(2 * DAY)
    result = bqsync(*GATE, "--accept-unseen", "all", "--json")
    assert result.code == 1
    kinds = Counter(each["kind"] for each in result.json["without_copy"])
    assert kinds == {"model": 1, "snapshot": 1, "routine": 1}
    page = tmp_path / "page.html"
    for text in (bqsync(*GATE, "--report", str(page)).out, page.read_text()):
        assert "Without a copy" in text

    shop.create_model("shop-eu.sales_eu.churn")
    shop.create_table("shop-eu.sales_eu.old", "id:INT64", [{"id": 1}])
    shop.query("CREATE FUNCTION sales_eu.orders(x INT64) AS (x)", "shop-eu")
    assert bqsync(*GATE).code == 0
    shop.deny("bigquery.models.list")
    assert bqsync(*GATE).code == 1


def test_what_only_has_the_name_is_no_copy(bqsync, shop):
    shop.create_dataset("shop.new")
    shop.create_table("shop.new.orders", "id:INT64")
    shop.create_view("shop.new.totals", "SELECT 1 AS who")
    shop.create_view("shop.new.big", READ)
    result = bqsync("impact", "shop.sales=shop.new", *GATE[2:], "--json")
    assert result.code == 1
    assert uncopied(result) == {
        "big": "shop.new.big still uses shop.sales.orders",
        "orders": "shop.new.orders is empty",
        "totals": "shop.new.totals stores no rows",
    }


def test_excluded_objects_are_named_and_need_no_copy(bqsync, shop, clock, monkeypatch):
    shop.create_table("shop.sales.scratch", "id:INT64")
    clock.sleep(2 * DAY)
    assert bqsync(*GATE).code == 1
    monkeypatch.setenv("BQSYNC_TABLE_OR_VIEWS_TO_EXCLUDE", "^scratch$")
    result = bqsync(*GATE, "--json")
    assert result.code == 0
    assert uncopied(result, "excluded") == {"scratch": "matched by --exclude"}
    assert "shop.sales.scratch" in bqsync(*GATE).out


def test_a_dataset_that_a_pattern_skips_needs_no_copy(bqsync, shop):
    shop.create_dataset("shop.tmp")
    gate = ("impact", "shop.*=shop-eu.*_eu", *GATE[2:], "--json")
    assert bqsync(*gate).code == 1
    result = bqsync(*gate, "--exclude-datasets", "tmp")
    assert (result.code, list(uncopied(result, "excluded"))) == (0, ["shop.tmp"])


def test_bqsyncs_own_work_is_no_use(bqsync, shop, ran):
    shop.create_dataset("dr.sales")
    assert bqsync("sync", "shop.sales=dr.sales").code == 0
    assert bqsync("verify", "shop.sales=dr.sales").code == 0
    assert bqsync("profile", "shop.sales", "--analysis-project", "dr").code == 0
    for source in ("jobs", "logging"):
        result = bqsync("impact", "shop.sales=dr.sales", *GATE[2:], "--source", source)
        assert result.code == 0, result.out


@pytest.mark.parametrize("table", ["_bqsync_ledger", "_bqsync_1704300000r0a1b2c3d_1"])
def test_bqsyncs_own_tables_are_not_the_users(bqsync, shop, ran, table):
    shop.create_table(f"shop.sales.{table}", "id:INT64", [{"id": 1}])
    shop.seed_storage_api(f"shop.sales.{table}", "CreateReadSession")
    ran(f"INSERT sales.{table} SELECT id FROM bi.t", destination=f"shop.sales.{table}")
    ran(f"CREATE TABLE bi.runs AS SELECT * FROM sales.{table}", [f"shop.sales.{table}"])
    for command in (GATE, *((name, "shop.sales") for name in ("usage", "lineage", "profile"))):
        result = bqsync(*command, "--json")
        assert (result.code, table in result.out) == (0, False), result.out
