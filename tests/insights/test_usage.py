import csv
import io
from datetime import UTC, datetime

import pytest

from tests.insights.documents import by_name

pytestmark = pytest.mark.usefixtures("shop")

ORDERS = ["shop.sales.orders"]


def usage(bqsync, *arguments):
    result = bqsync("usage", "shop.sales", "--json", *arguments)
    assert result.code == 0, result.out
    return result.json


def counts(items):
    return {
        name: (item["direct_reads"], item["indirect_reads"], item["writes"])
        for name, item in by_name(items).items()
    }


@pytest.mark.parametrize("cache_hit", [False, True])
def test_reading_a_view_reads_its_table_indirectly(bqsync, ran, cache_hit):
    ran("SELECT id FROM sales.big", ORDERS, cache_hit=cache_hit)
    tables = usage(bqsync)["tables"]
    assert counts(tables) == {"big": (1, 0, 0), "orders": (0, 1, 0), "totals": (0, 0, 0)}
    assert counts(by_name(tables)["orders"]["columns"]) == {
        "id": (0, 1, 0),
        "customer": (0, 0, 0),
        "total": (0, 1, 0),
    }


def test_a_view_that_may_not_be_read_still_shows_its_tables_in_use(bqsync, shop, ran):
    shop.create_dataset("bi.private")
    shop.create_view("bi.private.v", "SELECT id FROM `shop.sales.orders`")
    shop.deny("bigquery.tables.get", "bi.*")
    ran("SELECT id FROM bi.private.v", ORDERS)
    document = usage(bqsync)
    assert counts(document["tables"])["orders"] == (0, 1, 0)
    assert "bigquery.tables.get" in document["coverage"]["denied"][0]


def test_loads_copies_and_extracts_count(bqsync, ran):
    ran(kind="load", destination="shop.sales.totals$20240101", user="etl@example.com")
    ran(kind="copy", sources=ORDERS, destination="shop.sales.totals")
    ran(kind="extract", sources=ORDERS)
    tables = usage(bqsync)["tables"]
    assert counts(tables) == {"orders": (2, 0, 0), "totals": (0, 0, 2), "big": (0, 0, 0)}
    assert by_name(tables)["totals"]["writers"] == ["ann@example.com", "etl@example.com"]
    assert by_name(tables)["orders"]["jobs_by_user"] == {"ann@example.com": 2}


def test_some_jobs_are_not_use(bqsync, ran):
    sql = "SELECT id FROM sales.orders"
    script = ran(f"BEGIN {sql}; END", ORDERS, statement_type="SCRIPT")
    ran(sql, ORDERS, parent=script)
    ran(sql, ORDERS, labels={"bqsync": "true"})
    ran(sql, error="Syntax error")
    ran(f"CREATE VIEW bi.v AS {sql}", ORDERS, statement_type="CREATE_VIEW")
    document = usage(bqsync)
    assert counts(document["tables"])["orders"] == (1, 0, 0)
    assert document["coverage"]["failed_jobs"] == 1


def test_shards_count_as_one_table(bqsync, shop, ran):
    for day in (1, 2):
        shop.create_table(f"shop.sales.ev_2024010{day}", "id:INT64,kind:STRING", [{"id": day}])
    ran("SELECT id FROM `shop.sales.ev_*`", ["shop.sales.ev_20240101", "shop.sales.ev_20240102"])
    ran("SELECT id FROM sales.ev_20240101")
    tables = usage(bqsync)["tables"]
    events = by_name(tables)["ev_yyyymmdd"]
    assert (events["shards"], events["size_bytes"], counts(tables)["ev_yyyymmdd"]) == (
        2,
        16,
        (2, 0, 0),
    )
    assert counts(events["columns"]) == {"id": (2, 0, 0), "kind": (0, 0, 0)}


def test_a_field_and_its_struct_are_used_together(bqsync, shop, ran):
    members = [{"name": name, "type": "STRING"} for name in ("city", "zip")]
    shop.create_table("shop.sales.people", [{"name": "home", "type": "RECORD", "fields": members}])
    ran("SELECT HOME.City FROM sales.people")
    ran("SELECT home FROM sales.people")
    columns = by_name(usage(bqsync)["tables"])["people"]["columns"]
    assert counts(columns) == {"home": (2, 0, 0), "home.city": (2, 0, 0), "home.zip": (1, 0, 0)}


def test_queries_are_grouped_without_their_literals_and_keep_their_full_text(bqsync, ran):
    long = f"SELECT id FROM sales.orders WHERE id = 1 AND '{'x' * 5000}' != ''"
    ran(long, bytes_billed=10)
    ran("select id from sales.orders where id=2 and 'a' != 'b'", user="bo@example.com")
    ran("SELECT total FROM sales.orders")
    top, other = usage(bqsync, "--no-redact")["queries"]
    assert (top["runs"], top["sql"], top["bytes_billed"], other["runs"]) == (2, long, 10, 1)
    assert top["users"] == ["ann@example.com", "bo@example.com"]
    [hidden] = usage(bqsync, "--redact", "--top", "1")["queries"]
    assert hidden["sql"] == "SELECT id FROM sales.orders WHERE id = ? AND ? != ?"


def test_one_query_on_two_projects_has_two_fingerprints(bqsync, shop, ran):
    for project in ("acme-1", "acme-2"):
        shop.create_dataset(f"{project}.d")
        ran(f"SELECT * FROM {project}.d.t", project="acme-1")
        ran("SELECT * FROM d.t", project=project)
    queries = bqsync("usage", "acme-1.d", "acme-2.d", "--json").json["queries"]
    assert len({query["fingerprint"] for query in queries}) == 4


def test_rare_queries_are_forgotten_first_and_that_is_said(bqsync, ran, monkeypatch):
    monkeypatch.setattr("bqsync.insights.usage._QUERIES_KEPT", 4)
    monkeypatch.setattr("bqsync.insights.usage._EFFECTS_PENDING", 3)
    monkeypatch.setattr("bqsync.insights.history.effects._EFFECTS_KEPT", 2)
    for index in range(6):
        ran("SELECT id FROM sales.orders")
        ran(f"SELECT id AS c{index} FROM sales.orders")
    document = usage(bqsync)
    assert (document["queries"][0]["runs"], counts(document["tables"])["orders"][0]) == (6, 12)
    assert "too many distinct queries" in document["coverage"]["warnings"][0]


def test_no_csv_cell_is_a_formula(bqsync, ran):
    ran("-- =1+1\nSELECT id FROM sales.orders", user="=cmd|'/c calc'!A1")
    ran(" \t@SUM(A1)", ORDERS, user="+1@example.com")
    result = bqsync("usage", "shop.sales", "--format", "csv")
    rows = list(csv.DictReader(io.StringIO(result.out)))
    assert [row["level"] for row in rows].count("query") == 2
    cells = [cell.lstrip() for row in rows for cell in row.values()]
    assert "'=cmd|'/c calc'!A1" in cells
    assert not [cell for cell in cells if cell.startswith(tuple("=+-@"))]
    assert "Coverage" in result.err


def test_the_table_says_no_reads_seen_and_drives_no_terminal(bqsync, ran):
    ran("SELECT id FROM sales.orders -- \x1b[2J")
    out = bqsync("usage", "shop.sales", "--columns").out
    [totals] = [line for line in out.splitlines() if line.startswith("shop.sales.totals")]
    assert totals.endswith("no reads seen")
    assert "unused" not in out
    assert "\x1b" not in out


def test_days_are_counted_in_utc(bqsync, ran, clock):
    midnight = clock.now() // 86400 * 86400 - 86400
    first, second = (f"{datetime.fromtimestamp(t, UTC):%F}" for t in (midnight - 1, midnight))
    ran("SELECT id FROM sales.orders LIMIT 1", ORDERS, created=midnight - 1)
    ran("SELECT id FROM sales.orders LIMIT 2", ORDERS, created=midnight)
    ran("SELECT id FROM sales.orders LIMIT 3", ORDERS, "bob@example.com", created=midnight + 1)
    ran("SELECT id FROM sales.big", ORDERS, created=midnight + 2)
    ran("DELETE sales.orders WHERE TRUE", created=midnight - 2)
    found = usage(bqsync, "--by-day")
    keys = "day", "direct_reads", "indirect_reads", "writes", "readers"
    assert [[day[key] for key in keys] for day in by_name(found["tables"])["orders"]["days"]] == [
        [first, 1, 0, 1, ["ann@example.com"]],
        [second, 2, 1, 0, ["ann@example.com", "bob@example.com"]],
    ]
    assert found["queries"][0]["days"] == [{"day": first, "runs": 1}, {"day": second, "runs": 2}]
    text = bqsync("usage", "shop.sales", "--by-day", "--format", "csv").out
    days = [(r["level"], r["day"], r["runs"]) for r in csv.DictReader(io.StringIO(text))]
    assert {("table_day", first, ""), ("query_day", second, "2")} <= set(days)
    words = [line.split() for line in bqsync("usage", "shop.sales", "--by-day").out.splitlines()]
    assert ["shop.sales.orders", second, "2", "1", "0"] in [line[:5] for line in words]
    assert [found["queries"][0]["fingerprint"], second, "2"] in words
    assert "days" not in usage(bqsync)["tables"][0]
