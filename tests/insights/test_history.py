import json
import sys
from datetime import UTC, datetime

import pytest

from bqsync.insights.history.audit_entries import AuditEntry, AuditInterpreter
from bqsync.insights.history.jobs import Coverage
from bqsync.model.names import DatasetName
from bqsync.sandbox import Fault
from tests.insights.documents import by_name, edges

pytestmark = pytest.mark.usefixtures("shop")

ORDERS = ["shop.sales.orders"]
READ = "SELECT id FROM sales.orders"
DAY = 86_400


def users(bqsync, *arguments):
    result = bqsync("usage", "shop.sales", "--json", *arguments)
    assert result.code == 0, result.out
    return sorted(user["user"].partition("@")[0] for user in result.json["users"])


def test_every_source_gives_the_same_lineage_and_counts(bqsync, ran, source):
    script = ran("BEGIN SELECT 1; END", ORDERS, statement_type="SCRIPT")
    view = {"referenced_views": ["shop.sales.big"]}
    ran("CREATE TEMP TABLE x AS SELECT id FROM sales.big", ORDERS, parent=script, **view)
    ran("INSERT sales.totals (who) SELECT id FROM x", parent=script, statement_type="INSERT")
    ran(READ, ORDERS, destination="shop.sales.ids")
    ran(kind="copy", sources=["shop.sales.totals"], destination="shop.backup.totals")
    ran(kind="load", destination="shop.sales.orders")
    ran(READ, ORDERS, destination="shop.sales.own", labels={"bqsync": "true"})
    ran(READ, destination="shop.sales.failed", error="Division by zero")
    found = edges(bqsync("lineage", "shop.sales", "--json", *source()).json)
    assert {ends: edge["jobs"] for ends, edge in found.items()} == {
        ("orders", "big"): 0,
        ("big", "totals"): 1,
        ("orders", "ids"): 1,
        ("totals", "shop.backup.totals"): 1,
    }
    orders = by_name(bqsync("usage", "shop.sales", "--json", *source()).json["tables"])["orders"]
    assert (orders["direct_reads"], orders["indirect_reads"], orders["writes"]) == (1, 1, 1)


def test_the_window_is_half_open(bqsync, ran, source, clock):
    start = (int(clock.now()) // DAY - 5) * DAY
    for user, offset in {"early": -1, "first": 0, "last": 2 * DAY - 1, "late": 2 * DAY}.items():
        ran(READ, ORDERS, user=f"{user}@example.com", created=start + offset)
    since, until = (f"{datetime.fromtimestamp(t, UTC):%F}" for t in (start, start + 2 * DAY))
    assert users(bqsync, "--since", since, "--until", until, *source()) == ["first", "last"]


def test_user_filters(bqsync, ran, source):
    for user in ("Ann@Example.com", "bot_1@example.com", "botx1@example.com", "cy@other.org"):
        ran(READ, ORDERS, user=user)
    allow, deny = "--pushdown-allow-usernames", "--pushdown-deny-usernames"
    assert users(bqsync, allow, "%@EXAMPLE.com", deny, "bot\\_%", *source()) == ["Ann", "botx1"]
    assert users(bqsync, allow, "a%,c%", "--user-email-pattern", r"\.org$", *source()) == ["cy"]


def test_patterns_travel_as_parameters(bqsync, shop, ran):
    ran(READ, ORDERS)
    assert users(bqsync, "--pushdown-allow-usernames", "x' OR TRUE --") == []
    [query] = [call.body for call in shop.calls if call.method == "jobs.query"]
    assert "or true" not in query["query"].lower()
    assert query["queryParameters"][-1]["parameterValue"] == {"value": "x' or true --"}


def test_readers_billed_elsewhere(bqsync, ran):
    ran("SELECT id FROM shop.sales.orders", ORDERS, user="bi@example.com", project="bi")
    assert users(bqsync) == []
    assert users(bqsync, "--project", "shop", "--project", "bi") == ["bi"]
    assert users(bqsync, "--source", "logging") == ["bi"]
    both = bqsync("usage", "shop.sales", "--json", "--source=logging", "--project=shop,bi").json
    assert both["users"][0]["reads"] == 1


@pytest.mark.parametrize(
    ("arguments", "regions", "warned"),
    [
        (["shop.sales", "shop.uk"], "us europe-west2", []),
        (["shop"], "us eu", ["shop.uk"]),
        (["shop", "--region-qualifiers-auto-discovery"], "us eu europe-west2", []),
        (
            ["shop.sales", "--region-qualifiers", "region-eu,ASIA-EAST1"],
            "eu asia-east1",
            ["shop.sales"],
        ),
        (
            ["shop.uk", "--region-qualifiers", "asia-east1", "--region-qualifiers-auto-discovery"],
            "asia-east1 us europe-west2",
            [],
        ),
    ],
)
def test_regions(bqsync, shop, arguments, regions, warned):
    shop.create_dataset("shop.uk", location="europe-west2")
    result = bqsync("usage", *arguments, "--json")
    coverage = result.json["coverage"]
    assert (result.code, coverage["regions"]) == (0, [f"region-{r}" for r in regions.split()])
    assert [warning.split()[0] for warning in coverage["warnings"]] == warned
    asked = [call.body["location"].lower() for call in shop.calls if call.method == "jobs.query"]
    assert asked == regions.split()


@pytest.mark.parametrize(
    ("name", "permission"),
    [("jobs", "bigquery.jobs.listAll"), ("logging", "logging.privateLogEntries.list")],
)
def test_a_denial_names_the_permission_and_the_rest_is_read(bqsync, shop, ran, name, permission):
    ran(READ, ORDERS)
    shop.deny(permission, "bi*")
    result = bqsync("usage", "shop.sales", "--json", "--project=bi,shop", "--source", name)
    [denial] = result.json["coverage"]["denied"]
    assert (result.code, result.json["ok"], len(result.json["users"])) == (1, False, 1)
    assert f"{permission} on bi" in denial


def test_the_log_is_read_within_its_rate_limit(bqsync, shop, ran, monkeypatch):
    monkeypatch.setattr("bqsync.gcp.audit_log._PAGE_SIZE", 1)
    for _ in range(25):
        ran(READ, ORDERS)
    shop.enable_quotas()
    shop.inject(Fault("error", method="entries.list", nth=2, status=429))
    coverage = bqsync("usage", "shop.sales", "--json", "--source", "logging").json["coverage"]
    assert shop.usage.calls["entries.list"] > 60
    assert (coverage["jobs"], coverage["older_format_entries"]) == (25, 0)
    assert shop.usage.rate_limit_refusals == 0


def test_a_truncated_query_is_counted_and_its_tables_are_kept(bqsync, ran):
    ran(f"{READ} WHERE '{'x ' * 30_000}' = ''", ORDERS, destination="shop.sales.ids")
    document = bqsync("lineage", "shop.sales", "--json", "--source", "logging").json
    assert ("orders", "ids") in edges(document)
    assert document["coverage"]["truncated_queries"] == 1


def test_entries_with_no_job_and_broken_ones():
    now = datetime.now(UTC)
    coverage = Coverage(source="logging", projects=("p",), regions=None, since=now, until=now)
    metadata = [
        '{"jobChange": {"after": "DO',
        {"jobChange": {"after": "DONE", "job": {}}},
        {"tableDataRead": {"reason": "JOB", "jobName": "projects/q/jobs/bqsync_1"}},
        json.dumps({"tableDataRead": {"reason": "CREATE_READ_SESSION", "fields": ["id"]}}),
    ]
    resource = "projects/p/datasets/d/tables/t"
    entries = [
        AuditEntry(time=now, user="u", resource=resource, metadata=each) for each in metadata
    ]
    interpreter = AuditInterpreter([DatasetName("p", "d")], coverage)
    [job] = [*interpreter.read(entries), *interpreter.remaining()]
    assert (str(job.referenced[0]), job.fields) == ("p.d.t", ("id",))
    assert coverage.gaps == ["audit entries that could not be read: 2 (no method)"]


def test_sql_only_sends_no_query(bqsync, shop, source):
    shop.seed_job(project="shop", query=READ)
    result = bqsync("lineage", "shop.sales", "--sql-only", *source())
    assert result.code == 0
    assert "INFORMATION_SCHEMA.JOBS" in result.out or "data_access" in result.out
    assert not {"jobs.query", "jobs.insert", "entries.list"} & {c.method for c in shop.calls}


def test_the_log_is_read_without_the_logging_extra(bqsync, shop, monkeypatch):
    monkeypatch.setitem(sys.modules, "google.cloud.logging_v2", None)
    shop.seed_job(project="shop", query=READ)
    assert bqsync("usage", "shop.sales", "--source", "logging").code == 0
    assert "entries.list" in {call.method for call in shop.calls}


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        (["shop.absent"], 1, "does not exist"),
        (["sales"], 1, "write project.dataset"),
        (["shop.sales.orders"], 2, "not a dataset"),
        (["shop.sales", "--since", "soon"], 2, "--since"),
        (["shop.sales", "--since", "1d", "--until", "2d"], 2, "earlier than --until"),
        (["shop.sales", "--since", "2999-01-01", "--until", "2999-02-01"], 2, "in the past"),
        (["shop.sales", "--region-qualifiers", "us`; DROP"], 2, "not a region"),
        (["shop.sales", "--project", 'p" OR "'], 2, "not a project"),
        (["shop.sales", "--user-email-pattern", "("], 2, "regular expression"),
        (["shop.sales", "--pushdown-deny-usernames", "a\\"], 2, "backslash"),
        (["shop.sales", "--source", "audit-tables"], 2, "--audit-datasets"),
        (["shop.sales", "--source=audit-tables", "--audit-datasets=shop.sales"], 1, "holds no"),
        (["shop.sales", "--max-bytes-billed", "lots"], 2, "not a size"),
        (["shop.sales", "--json", "--format", "csv"], 2, "do not go together"),
        (["shop.sales", "--since", "1m"], 2, "as 30min"),
    ],
)
def test_bad_input(bqsync, arguments, code, words):
    result = bqsync("usage", *arguments)
    assert result.code == code
    assert words in result.out + result.err
