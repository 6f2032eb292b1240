"""The scan's query, checked by ZetaSQL, since DuckDB accepts SQL that BigQuery does not."""

import pytest

import bqsync
from bqsync.model.schema import normal_fields
from tests.support.analyser import start_analyser

pytestmark = pytest.mark.xdist_group("zetasql")


def test_zetasql_accepts_the_query(sandbox):
    inner = [{"name": "x", "type": "BYTES", "mode": "REPEATED"}]
    fields = [{"name": f"c{n}", "type": t} for n, t in enumerate(("STRING", "JSON", "TIMESTAMP"))]
    fields.append({"name": "r", "type": "RECORD", "mode": "REPEATED", "fields": inner})
    sandbox.create_dataset("p.d")
    sandbox.create_table("p.d.t", fields)

    assert bqsync.scan(bqsync.Spec(pairs=["p.d"], endpoint=sandbox.url)).ok

    queries = (job["configuration"]["query"]["query"] for job in sandbox.jobs())
    (sql,) = (sql for sql in queries if "sampled" in sql)
    start_analyser().check(sql.replace("`p.d.t`", "`t`"), {"t": normal_fields(fields)})
