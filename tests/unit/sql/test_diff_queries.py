"""ZetaSQL accepts every query of a diff, for every type."""

from dataclasses import replace

import pytest

from bqsync.model.names import ObjectName
from bqsync.model.source import Reading
from bqsync.sql.cells import Side, columns_of
from bqsync.sql.templates import render
from tests.support.analyser import start_analyser
from tests.support.edge_values import EDGES, field, record

pytestmark = pytest.mark.xdist_group("zetasql")

PLAIN = [edges.field(f"v{number}") for number, edges in enumerate(EDGES)]
FIELDS = [*PLAIN, record("one", PLAIN[0], record("many", *PLAIN, mode="REPEATED"))]
HASHES = [field(name, "INT64") for name in ("row_hash", "key_hash", "partition_number")]


@pytest.mark.parametrize("key", [(), (0, 3)])
def test_the_queries_are_valid(key):
    analyser = start_analyser()
    columns = [
        replace(column, has_tolerance=column.is_number, is_hidden=number % 2 == 1)
        for number, column in enumerate(columns_of(FIELDS))
    ]
    reading = Reading(table=ObjectName("p", "d", "t"))
    side = Side(reading=reading, partitioning=None, where="(v0 > 1)", columns=columns, key=key)
    values = {
        **dict.fromkeys(("side", "source", "destination"), side),
        **dict.fromkeys(("parents", "buckets", "hashes"), (1, -(2**63))),
        "columns": columns,
        "tolerance": "0.1",
        "limit": 5,
        "key": columns[0].text,
        "bits": 24,
        "parent_bits": 12,
        "by_key": bool(key),
    }
    for name in "fingerprint", "duplicate_keys", "compare", "buckets", "list_hashes", "fetch_rows":
        sql = render(f"diff/{name}", **values).replace("_SESSION.", "")
        analyser.check(sql, {"p.d.t": FIELDS, "row_hashes": HASHES})
    analyser.parse(render("diff/store_hashes", side=side, kms_key="key"))
    analyser.parse(render("diff/end_session"))
