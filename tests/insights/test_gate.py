"""`impact --exit-code`, on each source of history that can show a case."""

from datetime import UTC, datetime

import pytest

from bqsync.sandbox import Fault
from tests.support.changed_source import sample

pytestmark = pytest.mark.usefixtures("moved_shop")

GATE = ("impact", "shop.sales=shop-eu.sales_eu", "--since", "1d", "--exit-code")
ORDERS = ["shop.sales.orders"]
READ = "SELECT id FROM `shop.sales.orders`"
DAY = 86_400
EXPORTS = sample(["sharded", "partitioned"], 1)
from_audit_log = pytest.mark.parametrize("source", ["logging", *EXPORTS], indirect=True)
from_any_source = pytest.mark.parametrize("source", ["jobs", "logging", *EXPORTS], indirect=True)
# Both audit sources interpret entries with the same code.
from_some_audit_log = pytest.mark.parametrize(
    "source", sample(["logging", "sharded", "partitioned"], 1), indirect=True
)


@pytest.fixture
def gate(bqsync, source, clock):
    """Run the gate, and return its exit code and each user's reads and writes."""

    def run(*arguments):
        # The sandbox dates each event a millisecond after the last, so ahead of a still clock.
        clock.sleep(1)
        result = bqsync(*GATE, "--json", *source(), *arguments)
        return result.code, {u["user"]: (u["reads"], u["writes"]) for u in result.json["users"]}

    return run


@pytest.fixture
def unrelated_job(ran):
    ran("SELECT 1")


def log(shop, clock, **payload):
    caller = {"authenticationInfo": {"principalEmail": "ann@example.com"}}
    entry = {
        "logName": "projects/shop/logs/cloudaudit.googleapis.com%2Fdata_access",
        "timestamp": f"{datetime.fromtimestamp(clock.now() - 60, UTC):%FT%TZ}",
        "protoPayload": {"serviceName": "bigquery.googleapis.com", **caller, **payload},
    }
    shop.log_entries.append(entry)


@from_audit_log
@pytest.mark.parametrize(
    "events",
    [
        ["jobInsertion", "tableData"],
        ["tableData"],
        ["jobInsertion"],
        ["jobChange"],
        ["jobInsertion", "jobChange", "tableData", "older"],
    ],
)
def test_a_job_counts_once_whichever_entries_it_left(gate, ran, events):
    ran(READ, ORDERS, audit_events=events)
    assert gate() == (3, {"ann@example.com": (1, 0)})


@from_audit_log
def test_a_write_whose_job_left_no_entry(gate, ran):
    ran(kind="load", destination="shop.sales.orders", audit_events=["tableData"])
    assert gate() == (3, {"ann@example.com": (0, 1)})


@from_audit_log
def test_only_the_older_format(bqsync, source, ran):
    ran(READ, ORDERS, audit_events=["older"])
    result = bqsync(*GATE, *source())
    assert result.code == 1
    assert "only in the older format" in result.out


@pytest.mark.parametrize("source", EXPORTS, indirect=True)
def test_a_sink_that_kept_the_current_format_for_some_jobs_only(gate, ran, unrelated_job):
    assert gate() == (0, {})
    ran(READ, ORDERS, audit_events=["older"])
    assert gate() == (1, {})


@from_audit_log
def test_the_storage_write_api(gate, shop, unrelated_job):
    shop.seed_storage_api("shop.other.t", "AppendRows", "apart@example.com")
    assert gate() == (0, {})
    shop.seed_storage_api("shop.sales.orders", "AppendRows", "ann@example.com")
    assert gate() == (3, {"ann@example.com": (0, 1)})


@from_any_source
def test_a_streaming_buffer(gate, shop, client, unrelated_job):
    assert client.insert_rows_json("shop.sales.orders", [{"id": 2}]) == []
    assert gate() == (3, {"(streaming buffer)": (0, 1)})
    shop.flush_streaming_buffer()
    assert gate() == (1, {})


@pytest.mark.parametrize(("ended_days_ago", "code"), [(None, 3), (0.5, 3), (2, 0)])
@from_any_source
def test_a_continuous_query_from_before_the_window(
    gate, ran, clock, unrelated_job, ended_days_ago, code
):
    end = (
        {"ended": clock.now() - ended_days_ago * DAY, "error": "Stopped"} if ended_days_ago else {}
    )
    ran(READ, ORDERS, continuous=True, created=clock.now() - 100 * DAY, **end)
    assert gate() == (code, {"ann@example.com": (1, 0)} if code else {})


@from_some_audit_log
def test_running_jobs_that_cannot_be_listed(bqsync, source, shop, ran, unrelated_job):
    shop.deny("bigquery.jobs.listAll")
    result = bqsync(*GATE, *source())
    assert result.code == 1
    assert "continuous queries that shop started before the window are not seen" in result.out
    assert bqsync(*GATE, *source(), "--accept-unseen=continuous-queries,other-projects").code == 0
    ran(READ, ORDERS, continuous=True)
    assert bqsync(*GATE, *source()).code == 3


@from_any_source
def test_an_automatic_refresh_is_no_use(gate, ran):
    refresh = {"query": "CALL BQ.REFRESH_MATERIALIZED_VIEW('sales.m')", "reads": ORDERS}
    ran(**refresh, destination="shop.sales.m", job_id="materialized_view_refresh_1")
    ran(**refresh, project="bi", job_id="materialized_view_refresh_2")
    assert gate() == (0, {})
    ran(**refresh, job_id="nightly_materialized_view_refresh_3")
    assert gate()[0] == 3


@from_audit_log
@pytest.mark.parametrize(("sessions", "reads"), [(0, 1), (1, 1), (2, 2)])
def test_a_read_session_is_one_read(gate, shop, sessions, reads):
    shop.seed_storage_api("shop.sales.orders", "CreateReadSession", "spark@x.org", calls=sessions)
    shop.seed_storage_api("shop.sales.orders", "ReadRows", "spark@x.org", calls=50)
    assert gate() == (3, {"spark@x.org": (reads, 0)})


@from_any_source
def test_a_caller_with_no_address(gate, ran):
    subject = "principal://iam.googleapis.com/pools/ci/subject/deploy"
    ran(READ, ORDERS, subject=subject)
    assert gate() == (3, {subject: (1, 0)})
    assert gate("--pushdown-allow-usernames", "%/deploy")[0] == 3


@from_some_audit_log
@pytest.mark.parametrize(
    ("resource", "method", "event", "code"),
    [
        ("shop/datasets/sales/tables/orders", "v9.TableService.Peek", "tablePeek", 1),
        ("shop/datasets/sales/tables/orders", "v9.TableService.Peek", None, 1),
        ("shop/datasets/other/tables/orders", "v9.TableService.Peek", "tablePeek", 0),
        ("shop/datasets/sales/tables/orders", "v2.TableService.GetTable", None, 0),
        ("1234/datasets/sales/tables/orders", "v2.TableDataService.List", "tableDataRead", 1),
        ("shop/datasets/sales/models/churn", "v2.JobService.InsertJob", "modelDataRead", 3),
        (
            "shop/datasets/sales/tables/t/streams/s",
            "x.storage.v1.BigQueryWrite.AppendRows",
            None,
            3,
        ),
    ],
)
def test_other_entries(gate, shop, clock, unrelated_job, resource, method, event, code):
    metadata = {"metadata": {event: {}}} if event else {}
    log(shop, clock, resourceName=f"projects/{resource}", methodName=method, **metadata)
    assert gate()[0] == code


@pytest.mark.parametrize("source", ["jobs", *sample(["logging", *EXPORTS], 0)], indirect=True)
@pytest.mark.parametrize(
    ("query", "code"),
    [
        ("SELECT id FROM orders", 1),
        ("SELECT id FROM visits", 0),
        ("PONDER `shop.sales.orders` ??", 1),
        ("PONDER `other.sales.orders` ??", 0),
    ],
)
def test_a_cached_query_that_may_name_the_source(gate, ran, query, code):
    ran(query, cache_hit=True)
    assert gate()[0] == code


@from_any_source
def test_a_call_uses_a_procedure_that_touches_no_table_of_the_source(gate, shop, ran, clock):
    shop.create_dataset("shop.ops")
    shop.query("CREATE PROCEDURE sales.tidy() BEGIN SELECT 1; END", "shop")
    shop.query("CREATE PROCEDURE ops.nightly() BEGIN CALL sales.tidy(); END", "shop")
    clock.sleep(2 * DAY)
    ran("CALL ops.nightly()", statement_type="SCRIPT", user="cron@example.com")
    ran("DECLARE n INT64; call `shop.sales.tidy`()", statement_type="SCRIPT")
    assert gate() == (3, {"ann@example.com": (1, 0), "cron@example.com": (1, 0)})


SCRIPT, CACHED = {"statement_type": "SCRIPT"}, {"cache_hit": True}


@pytest.mark.parametrize(
    ("query", "job", "code"),
    [
        ("IF FALSE THEN DELETE sales.orders WHERE TRUE; END IF", SCRIPT, 1),
        ("EXECUTE IMMEDIATE 'DROP TABLE `shop`.`sales`.`orders`'", SCRIPT, 1),
        ("BEGIN SELECT 'sales.orders'; END -- was sales.orders", SCRIPT, 0),
        ("SELECT id FROM sales.orders", {"error": "Access denied"}, 1),
        ("SELECT id FROM `shop-eu.sales.orders`", {"error": "Access denied"}, 0),
        ("CREATE OR REPLACE VIEW bi.v AS SELECT id FROM sales.orders", {}, 1),
        ("SELECT sales.id FROM bi.t AS sales", {}, 0),
        ("SELECT * FROM bi.t, orders", CACHED, 1),
        ("SELECT * FROM sales.orders", {"project": "bi", **CACHED}, 1),
        ("WITH orders AS (SELECT 1) SELECT * FROM orders", CACHED, 0),
        ("SELECT * FROM big", {"reads": ["shop.sales_eu.orders"]}, 0),
        ("DROP TABLE totals", {}, 1),
        ("ASSERT sales.is_valid(1)", {}, 3),
        ("EXPORT MODEL sales.churn OPTIONS (uri = 'gs://b')", {}, 3),
    ],
)
def test_sql_that_names_the_source_and_read_none_of_it(bqsync, ran, query, job, code):
    ran(query, **job)
    assert bqsync(*GATE, "--project=shop,bi").code == code


@from_some_audit_log
def test_a_failed_job_in_the_log(bqsync, source, ran):
    ran(READ, error="Access denied", job_id="nightly")
    result = bqsync(*GATE, *source())
    assert result.code == 1
    assert "check shop:nightly by ann@example.com, which failed" in result.out


@from_some_audit_log
def test_a_use_in_the_part_of_an_entry_that_was_cut(gate, shop, ran, clock):
    job = ran(f"SELECT {'1, ' * 20_000} id FROM sales.orders", created=clock.now() - 61)
    read = {"tableDataRead": {"reason": "JOB", "jobName": f"projects/shop/jobs/{job}"}}
    log(shop, clock, resourceName="projects/shop/datasets/sales/tables/orders", metadata=read)
    assert gate() == (3, {"ann@example.com": (1, 0)})


def test_a_table_that_changed_by_no_job_that_was_read(bqsync, shop):
    shop.append_rows("shop.sales.orders", [{"id": 2}])
    result = bqsync(*GATE)
    assert result.code == 1
    assert "shop.sales.orders changed in the window" in result.out
    filtered = (*GATE, "--pushdown-deny-usernames", "loader@%")
    assert bqsync(*filtered).code == 1
    assert bqsync(*filtered, "--accept-unseen", "filtered-users").code == 0


@pytest.mark.parametrize("source", EXPORTS, indirect=True)
@pytest.mark.parametrize(("days_ago", "warning"), [(6.5, "last entry"), (0.5, "first entry")])
def test_a_sink_that_ran_for_part_of_the_window(bqsync, source, ran, clock, days_ago, warning):
    ran("SELECT 1", created=clock.now() - days_ago * DAY)
    result = bqsync(*GATE, "--since", "7d", *source())
    assert result.code == 1
    assert warning in result.out


def test_a_view_over_tables_elsewhere(bqsync, shop, ran, clock):
    shop.create_dataset("shop.raw")
    shop.create_table("shop.raw.hits", "id:INT64")
    shop.create_view("shop.sales.visits", "SELECT id FROM `shop.raw.hits`")
    clock.sleep(2 * DAY)
    ran("SELECT id FROM shop.sales.visits", ["shop.raw.hits"], project="bi")
    assert "shop.raw" in bqsync("impact", GATE[1], "--organization", "--sql-only").out
    assert bqsync(*GATE, "--organization").code == 3
    ran("SELECT id FROM visits", ["shop.raw.hits"])
    assert "1 job may use the source" in bqsync("impact", *GATE[1:4]).out
    shop.deny("bigquery.jobs.*", "bi")
    assert "1 job of bi may have used the views" in bqsync(*GATE, "--organization").out


def test_the_dialect_comes_from_the_job(bqsync, ran):
    ran("SELECT id FROM (SELECT 1 AS id), [shop:sales.orders]", cache_hit=True, legacy=True)
    assert bqsync(*GATE).code == 3


def test_the_log_is_asked_only_for_entries_of_use(bqsync, shop, ran, monkeypatch):
    monkeypatch.setattr("bqsync.gcp.audit_log._PAGE_SIZE", 1)
    ran("SELECT * FROM a.x, a.y", ["shop.a.x", "shop.a.y"])
    assert bqsync(*GATE, "--source", "logging").code == 0
    assert shop.usage.calls["entries.list"] == 1


def test_the_projects_that_were_not_seen_are_named(bqsync, shop, ran):
    robot = {"role": "READER", "userByEmail": "etl@reports.iam.gserviceaccount.com"}
    shop.create_dataset("shop.hr", access=[robot, {"role": "OWNER", "userByEmail": "a@x.org"}])
    gate = ("impact", "shop.hr=shop-eu.hr", *GATE[2:4])
    result = bqsync(*gate)
    assert result.code == 0
    assert (
        "jobs in any project but shop, such as reports, shop-eu; add --organization" in result.out
    )
    assert bqsync(*gate, "--json").json["unseen_projects"] == ["reports", "shop-eu"]


def test_the_organization_names_the_projects_to_read(bqsync, shop, ran):
    ran(READ, ORDERS, user="bi@example.com", project="bi")
    ran(kind="load", destination="shop.sales.totals", user="etl@example.com", project="etl")
    ran(READ, ORDERS, project="shop-eu", labels={"bqsync": "true"})
    ran("SELECT * FROM d.t", ["apart.d.t"], project="apart")
    result = bqsync(*GATE[:4], "--organization", "--json", "--max-bytes-billed", "8GB")
    assert result.json["coverage"]["projects"] == ["shop", "bi", "etl"]
    assert [query["sql"] for query in result.json["queries"]] == [READ]
    queries = [call for call in shop.calls if call.method == "jobs.query"]
    assert sum(int(call.body["maximumBytesBilled"]) for call in queries) == 8 * 10**9


def test_a_project_whose_history_is_denied_is_seen_without_sql(bqsync, shop, ran):
    ran(READ, ORDERS, user="bi@example.com", project="bi")
    shop.deny("bigquery.jobs.*", "bi")
    result = bqsync(*GATE, "--organization", "--json")
    assert (result.code, result.json["users"][0]["projects"]) == (3, ["bi"])
    assert "jobs of bi were seen without their SQL" in result.json["coverage"]["warnings"][0]


def test_an_organization_that_cannot_be_read_keeps_the_gate_shut(bqsync, shop, ran):
    ran(READ, ORDERS, project="bi", audit_events=[])
    shop.inject(Fault("error", method="jobs.query", nth=3, reason="invalidQuery", status=400))
    assert bqsync(*GATE, "--organization").code == 1
    shop.deny("bigquery.jobs.listAll", "organization")
    result = bqsync(*GATE, "--organization")
    assert result.code == 1
    assert "bigquery.jobs.listAll on the organization" in result.out
    assert bqsync(*GATE, "--organization", "--source", "logging").code == 2
