"""A script waits where a table needs more than five updates, and only there."""

import pytest

from tests.support.analyser import start_analyser
from tests.support.scripts import render
from tests.support.tables import DAYS, daily_rows, resource

KEYED = """CREATE OR REPLACE TABLE `{src}.t` (id INT64, {other}, PRIMARY KEY (id) NOT ENFORCED,
    FOREIGN KEY (id) REFERENCES `{src}.parent` (id) NOT ENFORCED);
    INSERT `{src}.t` (id) VALUES (1)"""


def run_limited(site):
    script = render(site)
    site.sandbox.enable_quotas()
    for name, sql in script.files.items():
        # Waiting for its result would have the client run a failed script again.
        assert site.bq.query(sql, location=name[3:-4]).error_result is None
    site.sandbox.disable_quotas()
    site.assert_same_rows()
    return script.text


def test_moving_rows_needs_no_wait(site, sandbox):
    site.table("{src}.t", DAYS, daily_rows())
    site.sync()
    site.load("{src}.t", daily_rows())
    assert "WHILE" not in run_limited(site)


@pytest.mark.xdist_group("zetasql")
def test_a_rebuild_with_keys_and_grants_runs_to_its_end(site, sandbox):
    site.sql("CREATE TABLE `{src}.parent` (id INT64, PRIMARY KEY (id) NOT ENFORCED)")
    site.sql(KEYED.replace("{other}", "old INT64"))
    site.sync()
    for role in ("dataViewer", "dataEditor", "dataOwner", "metadataViewer", "admin"):
        site.sql(f"GRANT `roles/bigquery.{role}` ON TABLE `{{dst}}.t` TO 'user:a@example.com'")
    site.sql(KEYED.replace("{other}", "young INT64"))

    start_analyser().parse(run_limited(site))

    assert resource(site, "{dst}.t")["tableConstraints"].keys() == {"primaryKey", "foreignKeys"}
    assert len(site.bq.get_iam_policy(site.name("{dst}.t")).bindings) == 5
