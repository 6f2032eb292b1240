"""A small dataset in which a run skips what is unchanged, and checks of what it read."""

from contextlib import nullcontext
from unittest.mock import patch

from bqsync.model.plan import EDITED
from bqsync.read import unchanged
from bqsync.sandbox.warehouse.table import StoredTable
from tests.support.site import outcome

SCHEMA = "id:INT64,day:DATE,updated_time:TIMESTAMP"
ROWS = [{"id": n, "day": f"2024-01-0{n}", "updated_time": "2024-02-01 00:00:00"} for n in (1, 2)]
BY_DAY = {"timePartitioning": {"type": "DAY", "field": "day"}, "requirePartitionFilter": True}
EVERYTHING = {"plain", "daily", "other", "totals"}
EDIT = "UPDATE `{side}.plain` SET id = 7, updated_time = CURRENT_TIMESTAMP() WHERE id = 1"


def fill(site, monkeypatch):
    """Give the source four objects. Here that is enough for skipping, which keeps tests quick."""
    monkeypatch.setattr(unchanged, "MANY_OBJECTS", 3)
    sandbox = site.sandbox
    sandbox.create_table(f"{site.src}.plain", SCHEMA, ROWS)
    sandbox.create_table(f"{site.src}.daily", SCHEMA, ROWS, **BY_DAY)
    sandbox.create_table(f"{site.src}.other", SCHEMA, ROWS)
    sandbox.create_view(f"{site.src}.totals", f"SELECT SUM(id) AS ids FROM `{site.src}.other`")
    return site


def run(site, sql, side="{src}"):
    """Run statements. A rename keeps the table's modified time here, as it might in BigQuery."""
    with patch.object(StoredTable, "touch") if "RENAME TO" in sql else nullcontext():
        site.sandbox.query(site.name(sql.replace("{side}", side)))


def read_in_full(site):
    """The source objects that the last run fetched."""
    fetched = (call.resource for call in site.sandbox.calls if call.method == "tables.get")
    return {name.rpartition(".")[2] for name in fetched if name.startswith(f"{site.src}.")}


def assert_held(site, name):
    """A sync holds this object as edited, and leaves its definition and rows as they are."""

    def state():
        table = site.sandbox.table(f"{site.dst}.{name}")
        return table, table["type"] == "TABLE" and site.rows(f"{{dst}}.{name}")

    before = state()
    result = site.try_sync()
    assert (outcome(result, name).code, result.ok) == (EDITED, False)
    assert state() == before


def assert_nothing_read_or_written(site, but=(), **options):
    """Sync, and check that nothing was written and only the objects in `but` were fetched."""
    result = site.sync(**options)
    assert (read_in_full(site), site.sandbox.writes) == (set(but), [])
    return result
