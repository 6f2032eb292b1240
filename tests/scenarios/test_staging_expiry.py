"""No expiry of a pin, staging table or backup reaches a user's table, however the run ends."""

from contextlib import suppress

import pytest

import bqsync
from bqsync.sandbox import Fault
from bqsync.transfer import pins
from tests.support.backups import Backups
from tests.support.tables import BY_DAY, DAY_MS, DAYS, daily_rows, patch_dataset, recreate


def watch_expiries(site):
    """Return a set that gains each of the user's tables which ever has an expiry."""
    sandbox, seen = site.sandbox, set()

    def look(_):
        names = (name for name in sandbox.tables(site.dst) if "._bqsync" not in name)
        seen.update(name for name in names if "expirationTime" in sandbox.table(name))

    sandbox.after_job.append(look)
    sandbox.after_call.append(look)
    return seen


def change(site):
    """Make a table that is new, one that is overwritten, one in part, and one that is rebuilt."""
    for name in ("whole", "part", "rebuilt"):
        site.table(f"{{src}}.{name}", DAYS, daily_rows(), timePartitioning=BY_DAY)
    site.sync()
    site.table("{src}.new", DAYS, daily_rows())
    site.load("{src}.whole", daily_rows())
    site.load("{src}.part", daily_rows(1))
    recreate(site, "{src}.rebuilt", "id:INT64", [{"id": n} for n in range(4)])


@pytest.mark.parametrize("route", ["pin", "copied pin", "made pin", "clone", "files", "no bucket"])
def test_no_table_ever_has_an_expiry(make_site, sandbox, route):
    site = make_site(crosses=route in ("files", "no bucket"))
    options = {"clone": {"clone": True}, "no bucket": {"src_bucket": None, "dst_bucket": None}}
    if route == "copied pin":
        sandbox.move_project("new-p", "another")
    if route == "made pin":
        patch_dataset(site, "{dst}", defaultRoundingMode="ROUND_HALF_EVEN")
    change(site)
    seen = watch_expiries(site)

    site.sync(**options.get(route, {}))

    assert seen == set()
    site.assert_same_rows()


def test_a_table_outlives_a_run_that_was_killed_after_its_copy(site, sandbox, clock):
    site.table("{src}.t", DAYS, daily_rows())
    site.sync()
    site.load("{src}.t", daily_rows())
    sandbox.inject(Fault("kill_after", "jobs.insert", job_kind="copy"))
    with suppress(bqsync.BqsyncError):
        site.try_sync()
    sandbox.clear_faults()
    sandbox.finish_jobs()

    clock.sleep(30 * DAY_MS / 1000)

    site.assert_same_rows()
    site.assert_synced()


@pytest.mark.parametrize("days", [1, 4])
def test_the_pin_of_a_killed_run_expires_or_goes_with_the_next_run(near, sandbox, days):
    near.table("{src}.t", DAYS, daily_rows(), timePartitioning=BY_DAY)
    near.sync()
    near.load("{src}.t", daily_rows(days))
    sandbox.move_project("new-p", "another")
    sandbox.inject(Fault("kill_after", "jobs.insert", job_kind="copy", nth=2))
    with suppress(bqsync.BqsyncError):
        near.try_sync()
    sandbox.clear_faults()
    sandbox.finish_jobs()

    (pin,) = set(near.names("{dst}")) - {"t"}
    # A copy of the whole pin could pass its expiry on to the table.
    assert (near.get(f"{{dst}}.{pin}").expires is None) == (days == 4)
    near.assert_synced()


def test_a_table_that_is_restored_among_many_does_not_take_its_backups_expiry(
    near, sandbox, monkeypatch
):
    monkeypatch.setattr(pins, "MANY_NEW_OBJECTS", 1)
    backups = Backups(near)
    near.table("{src}.t", DAYS, daily_rows())
    near.sync()
    near.bq.delete_table(near.name("{src}.t"))
    near.sync(allow_mass_delete=True)
    seen = watch_expiries(near)

    backups.restore()

    assert (seen, sandbox.row_count(f"{near.dst}.t")) == (set(), 4)
