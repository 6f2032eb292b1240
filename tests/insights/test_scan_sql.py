"""The scan's query, run by ZetaSQL, since DuckDB accepts SQL that BigQuery does not."""

import pytest

import bqsync
from tests.support.analyser import start_analyser

pytestmark = pytest.mark.xdist_group("zetasql")


def test_zetasql_computes_the_checksums(sandbox):
    inner = [{"name": "x", "type": "BYTES", "mode": "REPEATED"}]
    fields = [{"name": f"c{n}", "type": t} for n, t in enumerate(("STRING", "JSON", "TIMESTAMP"))]
    fields.append({"name": "r", "type": "RECORD", "mode": "REPEATED", "fields": inner})
    sandbox.create_dataset("p.d")
    sandbox.create_table("p.d.t", fields)

    assert bqsync.scan(bqsync.Spec(pairs=["p.d"], endpoint=sandbox.url)).ok

    queries = (job["configuration"]["query"]["query"] for job in sandbox.jobs())
    (sql,) = (sql for sql in queries if "sampled" in sql)
    values = "['GB82 WEST 1234 5698 7654 32', '4111 1111 1111 1111', '4111 1111 1111 1112']"
    table = f"""(
        SELECT c0, JSON '{{}}' AS c1, CAST(NULL AS TIMESTAMP) AS c2, [STRUCT([b'a'] AS x)] AS r
        FROM UNNEST({values}) AS c0)"""
    counts = f"SELECT is_has_iban, is_has_card FROM ({sql.replace('`p.d.t`', table)}) WHERE n = 0"
    assert start_analyser().run(counts) == [{"is_has_iban": 1, "is_has_card": 1}]
