"""A hash or a sample of a time is the same in every project."""

import pytest

from bqsync.sql import masks
from tests.support.analyser import start_analyser

SEEN = {"name": "seen", "type": "TIMESTAMP", "mode": "NULLABLE"}
INSTANTS = """UNNEST([TIMESTAMP '2024-01-01 01:02:03+00', '2024-06-01 23:00:00.5+00',
    '0001-01-02 00:00:00.000001+00']) AS seen"""


@pytest.mark.parametrize("kind", ["TIMESTAMP", "DATETIME", "TIME", "DATE", "sample"])
def test_the_projects_time_zone_changes_nothing(sandbox, kind):
    sandbox.set_time_zone("west", "-08:00")
    if kind == "sample":
        value = masks.sampled("seen", SEEN, 50).partition(" < ")[0]
    else:
        value = masks.hashed(f"{kind}(seen, 'UTC')", SEEN | {"type": kind}, 0)
    sql = f"SELECT {value} AS v FROM {INSTANTS}".replace(f"@{masks.SALT_PARAMETER}", "'salt'")
    assert sandbox.query(sql, project="west") == sandbox.query(sql, project="utc")


@pytest.mark.xdist_group("zetasql")
def test_hashes_of_instants_are_those_of_a_cast_in_utc():
    sql = f"SELECT STRING(seen, 'UTC') = CAST(seen AS STRING) AS same FROM {INSTANTS}"
    assert start_analyser().run(sql) == [{"same": True}] * 3
