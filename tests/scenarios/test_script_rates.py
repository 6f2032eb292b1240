"""A script runs to its end, although a table takes only five updates in ten seconds."""

import pytest

import bqsync
from tests.support.tables import columns, resource

NAMES = [f"c{n}" for n in range(8)]


@pytest.fixture(params=["plain", "with data"])
def run_script(request, sandbox):
    """Render and run a script under BigQuery's rate limits, and return its text."""

    def run_script(site):
        with_data = request.param == "with data"
        script = bqsync.render_sql(site.spec(), with_data=with_data)
        sandbox.enable_quotas()
        for sql in script.files.values() if with_data else [script.text]:
            # Waiting for its result would have the client run a failed script again.
            assert site.bq.query(sql).error_result is None
        sandbox.disable_quotas()
        return script.text

    return run_script


def described(text, **more):
    return [{"name": name, "type": "INTEGER", "description": text, **more} for name in NAMES]


def test_a_view_with_many_described_columns(near, run_script):
    near.sql(f"CREATE VIEW `{{src}}.v` AS SELECT {', '.join(f'1 AS {name}' for name in NAMES)}")
    for text in ("first", "second"):
        near.patch("{src}.v", schema={"fields": described(text)})
        assert run_script(near).count("ALTER VIEW") == 1
        assert columns(near, "{dst}.v") == columns(near, "{src}.v")


def test_a_table_whose_every_column_changes(near, run_script):
    near.table("{src}.t", described("old", mode="REQUIRED"))
    near.sync()
    near.patch("{src}.t", schema={"fields": described("new", defaultValueExpression="1")})

    assert run_script(near).count("ALTER TABLE") <= 4
    assert columns(near, "{dst}.t") == columns(near, "{src}.t")


def test_a_table_with_many_foreign_keys(near, run_script):
    near.sql("CREATE TABLE `{src}.parent` (id INT64, PRIMARY KEY (id) NOT ENFORCED)")
    keys = (f"CONSTRAINT k{n} FOREIGN KEY ({n}) REFERENCES `{{src}}.parent` (id)" for n in NAMES)
    parts = [*(f"{name} INT64" for name in NAMES), *(f"{key} NOT ENFORCED" for key in keys)]
    near.sql(f"CREATE TABLE `{{src}}.t` ({', '.join(parts)})")

    run_script(near)

    assert len(resource(near, "{dst}.t")["tableConstraints"]["foreignKeys"]) == 8
