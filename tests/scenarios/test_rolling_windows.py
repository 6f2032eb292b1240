"""A window that moves each night, over partitions and over shards, and prunes what has left it."""

from datetime import date
from itertools import product

import pytest

import bqsync
from bqsync import State, UsageError
from bqsync.sandbox import Fault
from tests.scenarios.test_kills import kill
from tests.support.changed_source import days, sample
from tests.support.changes import copied
from tests.support.site import outcome
from tests.support.tables import BY_DAY

SCHEMA = "id:INT64,day:DATE"
SHARDS = {"window_shards": True}


def night(last, length=3, **options):
    window = {"latest_date": date(2024, 1, last), "days_before_latest_day": length - 1}
    return window | {"prune_outside_window": True} | options


def seed(site, count=14, schema=SCHEMA, extra=()):
    rows = [*days(*range(1, count + 1)), *extra]
    site.sandbox.create_table(f"{site.src}.t", schema, rows, timePartitioning=BY_DAY)


def seed_shards(site, numbers, prefix="events_"):
    for n in numbers:
        site.sandbox.create_table(f"{site.src}.{prefix}202401{n:02}", SCHEMA, days(n))


def held(site):
    return sorted(row["id"] for row in site.sandbox.rows(f"{site.dst}.t"))


def shards(site, prefix="events_"):
    return [int(name[-2:]) for name in site.names("{dst}") if name[:-8] == prefix]


def standings(site, **options):
    (dataset,) = bqsync.status(site.spec(**options)).datasets
    return {each.subject.name.name: each for each in dataset.objects}


@pytest.mark.parametrize("option", ["window_shards", "prune_outside_window"])
def test_both_options_need_a_window(near, option):
    with pytest.raises(UsageError, match=f"--{option.replace('_', '-')} needs a date window"):
        near.sync(**{option: True})


@pytest.mark.parametrize("site", sample((False, True), 1), indirect=True)
def test_each_night_copies_a_day_and_prunes_a_day_and_scans_nothing(site):
    seed(site)
    site.sync(**night(3))

    result = site.sync(**night(4))

    found = outcome(result, "t")
    assert (held(site), copied(result), result.cost.bytes_scanned) == ([2, 3, 4], ["20240104"], 0)
    assert found.reason == "1 partition missing at the destination, 1 outside the date window"
    assert (found.loss.rows, found.loss.partitions, found.loss.edits) == (1, 1, 0)
    assert site.assert_converged(**night(4)).cost.bytes_scanned == 0


def test_verify_and_status_see_what_is_still_to_prune(near):
    seed(near, 5)
    near.sync()

    (proof,) = near.verify(**night(5)).objects
    status = standings(near, **night(5))["t"]

    assert proof.reasons == ("it has 2 partitions outside the date window (20240101, 20240102)",)
    assert (status.state, status.rows_waiting, status.waiting_since) == ("behind", 0, None)
    near.sync(**night(5))
    assert near.verify(**night(5)).verdict == "equal"
    assert standings(near, **night(5))["t"].state == "in sync"


def test_the_first_prune_of_a_long_history_is_a_mass_deletion(near):
    seed(near, extra=[{"id": 99, "day": None}])
    near.sync()

    refused = outcome(near.try_sync(**night(13)), "t")

    assert (refused.code, len(held(near))) == ("mass-delete", 15)
    assert "12 of its 15 partitions; check the date window" in refused.reason
    near.sync(**night(13, allow_mass_delete=True))
    assert held(near) == [11, 12, 13]
    near.assert_converged(**night(13))
    near.assert_synced()


def test_a_day_of_hours_and_a_weekly_refresh_are_routine(near, sandbox):
    hours = [{"at_": f"2024-01-01 {hour:02}:00:00"} for hour in range(12)]
    hourly = {"timePartitioning": {"type": "HOUR", "field": "at_"}}
    sandbox.create_table(f"{near.src}.hours", "at_:TIMESTAMP", hours, **hourly)
    near.sync(**night(1, 1))

    near.sync(**night(2, 1))

    assert sandbox.rows(f"{near.dst}.hours") == []
    near.options["table_or_views_to_exclude"] = ["hours"]
    seed(near, 20)
    near.sync(**night(10, 10))
    near.sync(**night(20, 10))
    assert held(near) == list(range(11, 21))


@pytest.mark.parametrize(
    ("options", "code"),
    sample(
        [
            (night(30), "mass-delete"),
            (night(4, max_delete=0), "mass-delete"),
            (night(4, max_shrink=10), "shrink"),
        ],
        1,
    ),
)
def test_a_window_past_all_rows_and_explicit_limits_refuse_a_prune(near, options, code):
    seed(near, 5)
    near.sync(**night(3))

    assert outcome(near.try_sync(**options), "t").code == code
    assert held(near)[:3] == [1, 2, 3]


def test_a_prune_does_not_let_one_job_copy_all_of_history(near, sandbox):
    seed(near, 4)
    near.sync()
    sandbox.append_rows(f"{near.src}.t", days(2, 3, 4))

    near.sync(**night(4))

    assert held(near) == [2, 2, 3, 3, 4, 4]
    near.assert_converged(**night(4))


def test_a_day_that_the_source_has_dropped_too_is_pruned_once(near):
    seed(near, 4)
    near.sync(**night(3))
    near.sql("DELETE `{src}.t` WHERE id = 1")

    near.sync(**night(4))

    assert held(near) == [2, 3, 4]
    near.assert_converged(**night(4))


@pytest.mark.parametrize("site", sample((True, False), 1), indirect=True)
def test_a_rebuild_under_a_window_needs_the_prune(site):
    seed(site, 5, f"{SCHEMA},note:STRING")
    site.sync(**night(3))
    site.sql("ALTER TABLE `{src}.t` DROP COLUMN note")

    refused = outcome(site.try_sync(**night(4, prune_outside_window=False)), "t")
    rebuilt = outcome(site.sync(**night(4)), "t")

    assert refused.reason.endswith("or give --prune-outside-window")
    assert (rebuilt.state, rebuilt.loss.partitions, held(site)) == (State.REPLACED, 1, [2, 3, 4])
    site.assert_converged(**night(4))


def test_a_rebuild_does_not_slip_a_long_history_past_the_guard(near):
    seed(near)
    near.sync()

    result = near.try_sync(**night(14, rules=[{"tables": "t", "where": "id > 0"}]))

    assert (outcome(result, "t").code, len(held(near))) == ("mass-delete", 14)


@pytest.mark.parametrize(("crosses", "as_of"), sample(product((False, True), (None, "now")), 1))
def test_rules_roll_with_the_window_and_may_change(make_site, clock, crosses, as_of):
    site = make_site(crosses)
    seed(site, 7)
    site.options |= {"rules": [{"tables": "t", "where": "id != 2"}], "as_of": as_of}
    for last, expected in ((3, [1, 3]), (4, [3, 4]), (5, [3, 4, 5])):
        clock.sleep(60)
        site.sync(**night(last))
        assert held(site) == expected
        assert site.assert_converged(**night(last)).cost.bytes_scanned == 0

    site.options["rules"] = [{"tables": "t", "where": "id != 5"}]
    site.sync(**night(6))

    assert held(site) == [4, 6]
    assert site.verify(**night(6)).verdict == "equal"
    site.assert_converged(**night(6))


def test_a_window_moves_over_a_table_read_in_the_past(near, sandbox, clock):
    seed(near, 5)
    near.sync(**night(3))
    clock.sleep(60)
    (now,) = near.sql("SELECT CURRENT_TIMESTAMP() AS at_")
    clock.sleep(60)
    sandbox.append_rows(f"{near.src}.t", days(1, 4))

    near.sync(**night(4, as_of=now["at_"]))

    assert held(near) == [2, 3, 4]
    near.assert_converged(**night(4, as_of=now["at_"]))
    near.sync(**night(4))
    assert held(near) == [2, 3, 4, 4]


def test_shards_outside_the_window_are_neither_read_nor_touched(near, sandbox):
    seed_shards(near, range(1, 7))
    seed_shards(near, [2, 5], "events_intraday_")
    sandbox.create_table(f"{near.src}.tenant_20249999", SCHEMA)
    sandbox.create_table(f"{near.dst}.events_20231231", SCHEMA)
    options = night(5, prune_outside_window=False, **SHARDS)

    near.sync(**options)

    read = {call.resource for call in sandbox.calls if call.method == "tables.get"}
    assert f"{near.src}.events_20240103" in read and f"{near.src}.events_20240102" not in read
    assert (shards(near), shards(near, "events_intraday_")) == ([31, 3, 4, 5], [5])
    assert "tenant_20249999" in near.names("{dst}")
    proof = near.verify(**options)
    assert (proof.verdict, len(proof.out_of_scope)) == ("equal", 5)
    near.assert_converged(**options)


@pytest.mark.parametrize(("length", "last"), sample([(1, 4), (3, 4), (3, 6)], 1))
def test_shards_roll_under_a_wildcard_view(near, sandbox, length, last):
    seed_shards(near, range(1, 7))
    sandbox.create_view(f"{near.src}.events", f"SELECT id FROM `{near.src}.events_2*`")
    near.sync(**night(3, length, **SHARDS))
    options = night(last, length, remove_deleted_tables=False, **SHARDS)

    assert standings(near, **options)[f"events_202401{4 - length:02}"].state == "behind"
    assert any("not yet pruned" in str(found.reasons) for found in near.verify(**options).objects)
    near.sync(**options)

    seen = sorted(row["id"] for row in near.sql("SELECT id FROM `{dst}.events`"))
    assert seen == shards(near) == list(range(last - length + 1, last + 1))
    assert near.verify(**options).verdict == "equal"
    near.assert_converged(**options)


def test_the_first_prune_of_many_shards_is_a_mass_deletion_in_any_dataset(near, sandbox):
    seed_shards(near, range(1, 11))
    for n in range(6):
        sandbox.create_view(f"{near.src}.v{n}", "SELECT 1 AS one")
    near.sync()

    refused = outcome(near.try_sync(**night(10, **SHARDS)), "events_20240101")

    assert "7 of the 10 shards events_*" in refused.reason
    assert len(shards(near)) == 10
    result = near.sync(**night(10, allow_mass_delete=True, **SHARDS))
    assert (shards(near), outcome(result, "events_20240101").loss.rows) == ([8, 9, 10], 1)


def test_a_kept_table_with_a_date_in_its_name_is_not_pruned(near, sandbox):
    seed_shards(near, [3])
    sandbox.create_table(f"{near.dst}.mine_20230101", SCHEMA, days(1))

    near.sync(**night(3, remove_deleted_tables=False, **SHARDS))

    assert near.names("{dst}") == ["events_20240103", "mine_20230101"]


def test_skipping_unchanged_tables_hides_nothing_that_is_to_be_pruned_or_copied(near, monkeypatch):
    monkeypatch.setattr("bqsync.read.unchanged.MANY_OBJECTS", 1)
    seed(near, 3)
    seed_shards(near, range(1, 5))
    near.sync(**night(3, **SHARDS))

    near.sync(**night(4, **SHARDS))

    assert (held(near), shards(near)) == ([2, 3], [2, 3, 4])
    near.assert_converged(**night(4, **SHARDS))


def test_a_saved_plan_prunes_what_it_showed(near, sandbox, tmp_path):
    seed(near, 4)
    seed_shards(near, range(1, 5))
    near.sync(**night(3, **SHARDS))
    bqsync.plan(near.spec(**night(4, **SHARDS)), out=tmp_path / "plan.json")

    assert bqsync.apply(tmp_path / "plan.json", endpoint=sandbox.url).ok

    assert held(near) == shards(near) == [2, 3, 4]
    near.assert_converged(**night(4, **SHARDS))


KILLS = [(effect, nth) for effect in ("kill", "kill_after") for nth in range(1, 26)]


@pytest.mark.parametrize(("effect", "nth"), sample(KILLS, 1))
def test_a_killed_night_is_finished_by_the_next_run(near, effect, nth):
    seed(near, 4)
    seed_shards(near, range(1, 5))
    near.sync(**night(2, 2, **SHARDS))

    kill(near, Fault(effect, mutating=True, nth=nth), **night(4, 2, **SHARDS))
    near.sync(**night(4, 2, **SHARDS))

    assert held(near) == shards(near) == [3, 4]
    near.assert_converged(**night(4, 2, **SHARDS))
