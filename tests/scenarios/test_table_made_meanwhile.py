"""A table that someone makes after the plan keeps its rows."""

from tests.support.site import outcome
from tests.support.tables import DAYS, daily_rows


def make_before(site, is_due):
    """Have someone make the destination's table just before the first call that `is_due`."""
    sandbox, name = site.sandbox, f"{site.dst}.t"

    def make(call):
        if is_due(call) and call.resource == name and not sandbox.table(name):
            sandbox.create_table(name, DAYS, [{"id": 99}])

    sandbox.before_call.append(make)


def test_a_job_that_creates_a_table_does_not_truncate_one(site, sandbox):
    site.table("{src}.t", DAYS, daily_rows())
    make_before(site, lambda call: call.job_kind in ("copy", "load"))

    failed = outcome(site.try_sync(), "t")

    assert sandbox.rows(f"{site.dst}.t") == [{"id": 99, "day": None}]
    assert failed.state.is_fault
    assert "someone else created it during the run" in failed.reason
