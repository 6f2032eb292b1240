"""A rendered script is run in the sandbox, and the objects are read back."""

from dataclasses import replace

import pytest
from google.auth.credentials import AnonymousCredentials
from google.cloud import bigquery

import bqsync

FIELDS = [
    {"name": "id", "type": "INTEGER", "mode": "REQUIRED", "description": 'It\'s the "key"\n-- ;'},
    {"name": "day", "type": "DATE", "defaultValueExpression": "CURRENT_DATE()"},
    {"name": "unit price", "type": "NUMERIC", "precision": "10", "scale": "2"},
    {
        "name": "lines",
        "type": "RECORD",
        "mode": "REPEATED",
        "fields": [{"name": "select", "type": "STRING", "maxLength": "8", "description": "SKU"}],
    },
]


@pytest.fixture
def client(sandbox):
    options = {"api_endpoint": sandbox.url}
    return bigquery.Client("elsewhere", AnonymousCredentials(), client_options=options)


@pytest.fixture
def spec(sandbox):
    sandbox.create_dataset("live.sales", description="Sales")
    sandbox.create_table(
        "live.sales.orders",
        FIELDS,
        timePartitioning={"type": "MONTH", "field": "day"},
        clustering={"fields": ["id"]},
        description="'); DROP TABLE t; --",
        labels={"tier": "gold"},
    )
    sandbox.query("CREATE FUNCTION live.sales.twice(n INT64) RETURNS INT64 AS (n * 2)")
    sandbox.create_view("live.sales.z_base", "SELECT live.sales.twice(id) AS n FROM sales.orders")
    sandbox.create_view("live.sales.a_top", "SELECT n FROM sales.z_base -- the last line")
    return bqsync.Spec(
        pairs=["live.sales=copy.sales"], dst_location="US", access="none", endpoint=sandbox.url
    )


def run(client, script):
    client.query(script.text, location="US").result()


def test_a_script_creates_the_objects(sandbox, client, spec):
    script = bqsync.render_sql(spec)
    assert script == bqsync.render_sql(spec)

    run(client, script)

    source, copy = (client.get_table(f"{project}.sales.orders") for project in ("live", "copy"))
    for name in ("schema", "time_partitioning", "clustering_fields", "description", "labels"):
        assert getattr(copy, name) == getattr(source, name)
    sandbox.append_rows("copy.sales.orders", [{"id": 21}])
    assert sandbox.query("SELECT n FROM copy.sales.a_top") == [{"n": 42}]


def test_a_script_alters_and_drops(sandbox, client, spec):
    assert bqsync.sync(spec).ok
    table = client.get_table("live.sales.orders")
    table.description = None
    table.labels = {"tier": "silver"}
    table.schema = [*table.schema, bigquery.SchemaField("note", "STRING", description="New")]
    client.update_table(table, ["description", "labels", "schema"])
    client.delete_table("live.sales.a_top")
    client.delete_routine("live.sales.twice")
    view = client.get_table("live.sales.z_base")
    view.view_query = "SELECT id AS n FROM live.sales.orders"
    client.update_table(view, ["view_query"])

    run(client, bqsync.render_sql(replace(spec, copy_data=False, allow_mass_delete=True)))

    copy = client.get_table("copy.sales.orders")
    assert (copy.description, copy.labels["tier"], copy.schema) == (None, "silver", table.schema)
    names = [name.removeprefix("copy.sales.") for name in sandbox.tables("copy.sales")]
    assert names == ["_bqsync_ledger", "orders", "z_base"]
    assert list(client.list_routines("copy.sales")) == []
    assert not bqsync.plan(replace(spec, copy_data=False)).has_changes
