"""Check that a run holds a table which someone else wrote."""

from bqsync import State
from tests.support.site import outcome


def assert_held(site, table="t", code="edited", **options):
    """Sync; the table is refused with this code, and keeps its rows."""
    rows = site.rows(f"{{dst}}.{table}")
    result = site.try_sync(**options)
    found = outcome(result, table)
    assert (found.state, found.code) == (State.REFUSED, code), found.reason
    assert site.rows(f"{{dst}}.{table}") == rows
    return result
