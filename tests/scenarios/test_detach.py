"""After `bqsync detach`, nothing of bqsync's is on the tables, and no sync writes to them."""

import json

import pytest

import bqsync
from bqsync import State
from bqsync.cli.app import run
from bqsync.model.plan import EDITED, NOT_OURS
from bqsync.sandbox import Fault
from tests.support.site import outcome
from tests.support.tables import patch_dataset


@pytest.fixture
def migrated(near):
    for name in "ab":
        near.table(f"{{src}}.{name}", "id:INT64", [{"id": 1}], labels={"team": "shop"})
    near.sync()
    return near


def labels(site):
    return [site.get(f"{{dst}}.{name}").labels for name in "ab"]


def test_a_leftover_sync_is_refused_until_the_undo(migrated, sandbox):
    assert bqsync.detach(migrated.spec()).ok
    assert labels(migrated) == [{"team": "shop"}] * 2
    ((key, value),) = migrated.bq.get_dataset(migrated.dst).labels.items()
    assert (key, value[:3]) == ("bqsync-detached", "v1-")
    migrated.load("{dst}.a", [{"id": 2}])
    migrated.table("{dst}.new", "id:INT64", [{"id": 1}])

    (refused,) = migrated.try_sync(
        allow_mass_delete=True, allow_reverse=True, allow_overwrite=True
    ).outcomes

    assert (refused.state, refused.code, sandbox.writes) == (State.REFUSED, "detached", [])
    assert f"bqsync detach {migrated.src}={migrated.dst} --undo" in refused.reason
    assert not migrated.plan().ok
    assert bqsync.detach(migrated.spec(), undo=True).ok
    result = migrated.try_sync()
    assert [outcome(result, name).code for name in ("a", "new")] == [EDITED, NOT_OURS]
    assert [migrated.get(f"{{dst}}.{name}").num_rows for name in ("a", "new")] == [2, 1]
    assert outcome(migrated.assert_synced(allow_overwrite=True), "a").destructive


@pytest.mark.parametrize("old_source_changed", [True, False])
def test_a_rollback_is_guarded_like_any_reversed_pair(migrated, old_source_changed):
    if old_source_changed:
        migrated.load("{src}.a", [{"id": 9}])
    bqsync.detach(migrated.spec())
    back = migrated.spec(pairs=[f"{migrated.dst}={migrated.src}"])

    for number in (2, 3):
        for name in "ab":
            migrated.load(f"{{dst}}.{name}", [{"id": number}])
        migrated.sql(f"CREATE OR REPLACE VIEW `{{dst}}.v` AS SELECT {number} AS n")
        codes = {outcome.code for outcome in bqsync.sync(back).outcomes}
        assert codes == {"reversed" if old_source_changed else ""}

    ids = {row["id"] for row in migrated.sql("SELECT id FROM `{src}.a`")}
    assert ids == ({1, 9} if old_source_changed else {1, 2, 3})


def test_a_marker_of_any_version_stops_any_source_and_is_not_copied(migrated):
    patch_dataset(migrated, "{dst}", labels={"bqsync-detached": "v9-later"})
    other, third = migrated.dataset("old-p", "other", "US"), f"{migrated.dst}_copy"

    assert not migrated.try_sync(pairs=[f"{other}={migrated.dst}"], allow_mass_delete=True).ok
    migrated.sync(pairs=[f"{migrated.dst}={third}"], dst_location="US")

    assert [*migrated.bq.get_dataset(third).labels] == ["bqsync-created"]
    migrated.bq.delete_dataset(third, delete_contents=True)


def test_one_that_failed_is_finished_by_the_next_without_the_source(migrated, sandbox):
    migrated.bq.delete_dataset(migrated.src, delete_contents=True)
    sandbox.inject(Fault("error", method="datasets.patch", nth=2, reason="invalid"))

    assert [o.state for o in bqsync.detach(migrated.spec()).outcomes] == [State.FAILED]

    sandbox.clear_faults()
    assert bqsync.detach(migrated.spec()).ok
    assert list(migrated.bq.get_dataset(migrated.dst).labels) == ["bqsync-detached"]
    sandbox.reset_usage()
    assert (bqsync.detach(migrated.spec()).ok, sandbox.writes) == (True, [])


def test_a_running_sync_is_waited_for(migrated, sandbox, clock):
    expires = int(clock.now()) + 30
    patch_dataset(migrated, "{dst}", labels={"bqsync-lease": f"v1-1704300000r0a1b2c3d-{expires}"})

    assert bqsync.detach(migrated.spec()).ok
    assert clock.now() >= expires


def test_a_swap_that_was_cut_short_must_be_finished_first(migrated):
    staging = "{dst}._bqsync_1704300000r0a1b2c3d_0123456789abcdef"
    migrated.table(staging, "id:INT64", labels={"bqsync-ready": "true"}, friendlyName="a")

    assert [o.code for o in bqsync.detach(migrated.spec()).outcomes] == ["unfinished"]
    assert migrated.bq.get_dataset(migrated.dst).labels == {}


def test_the_command(migrated, sandbox, capsys):
    command = ["detach", f"{migrated.src}={migrated.dst}", "--endpoint", sandbox.url]
    sandbox.reset_usage()

    assert (run([*command, "--dry-run"]), sandbox.writes) == (0, [])
    assert f"{migrated.dst} would be detached" in capsys.readouterr().out
    assert (run(command), run(["sync", *command[1:]])) == (0, 1)
    assert f"{migrated.dst} is detached" in capsys.readouterr().out
    assert run([*command, "--undo", "--json"]) == 0
    document = json.loads(capsys.readouterr().out)
    assert (document["command"], document["ok"], document["undo"]) == ("detach", True, True)
    assert run(["detach", "old-p.sales=new-p.typo", *command[2:]]) == 1
