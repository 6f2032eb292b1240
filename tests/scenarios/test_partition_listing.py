"""Where INFORMATION_SCHEMA.PARTITIONS cannot be had, tables sync all the same."""

import pytest

import bqsync
from bqsync import State, Verdict
from bqsync.sandbox import Fault
from tests.support.site import outcome
from tests.support.tables import BY_DAY, DAYS, daily_rows


def arrange(site, *names):
    for name in names:
        site.table(f"{{src}}.{name}", DAYS, [*daily_rows(), {"id": 0}], timePartitioning=BY_DAY)
    site.table("{src}.whole", DAYS, daily_rows())


@pytest.mark.parametrize("hidden", ["src", "dst"])
def test_a_hidden_dataset_is_synced_and_its_changes_are_found(site, hidden):
    project = getattr(site, hidden).partition(".")[0]
    location = "US" if hidden == "src" else site.destination_location
    setattr(site, hidden, site.dataset(project, "_x", location))
    site.options["pairs"] = [f"{site.src}={site.dst}"]
    arrange(site, "t")
    site.assert_synced()
    site.sql("UPDATE `{src}.t` SET id = 7 WHERE id = 1")
    site.sql("DELETE FROM `{src}.t` WHERE id = 2")
    site.sql("UPDATE `{src}.whole` SET id = 7 WHERE id = 1")

    result = site.assert_synced()

    assert sum("is hidden" in warning for warning in result.warnings) == 1
    assert site.verify().verdict is Verdict.EQUAL


def test_a_cdc_table_is_synced_beside_its_neighbours(site, sandbox):
    arrange(site, "a", "cdc", "z")
    sandbox.set_unapplied_upserts(f"{site.src}.cdc")

    result = site.assert_synced()

    assert any(
        f"{site.src}.cdc is a CDC table, and its copy can lack" in w for w in result.warnings
    )


def test_a_table_that_cannot_be_listed_in_any_way_fails_alone(near, sandbox):
    arrange(near, "a", "cdc")
    sandbox.set_unapplied_upserts(f"{near.src}.cdc")

    def fail_its_count(call):
        if f"FROM `{near.src}.cdc`" in str(call.body):
            sandbox.inject(Fault("job_error", job_kind="query", reason="invalidQuery", times=1))

    sandbox.before_call.append(fail_its_count)

    result = near.try_sync()

    assert outcome(result, "cdc").state is State.FAILED
    assert near.names("{dst}") == ["a", "whole"]
    near.assert_same_rows("a", "whole")


def test_a_cdc_table_does_not_stop_the_profile_of_its_dataset(near, sandbox):
    arrange(near, "a", "cdc")
    sandbox.set_unapplied_upserts(f"{near.src}.cdc")

    profile = bqsync.profile(bqsync.ProfileSpec(subject=near.src, endpoint=sandbox.url))

    assert [table.name.name for table in profile.tables] == ["a", "whole"]
    assert ["cdc" in failure and "upsert" in failure for failure in profile.failures] == [True]
