"""Checks just before a write, which only a race or a misbehaving service brings into play."""

import io

import fastavro
import pytest

from bqsync import State
from bqsync.gcp.storage import Storage
from bqsync.sandbox.history.seeding import table_named
from bqsync.session.leases import Leases
from tests.support.backups import Backups
from tests.support.changes import once
from tests.support.moving_source import mid_run
from tests.support.site import outcome
from tests.support.tables import BY_DAY, DAYS, daily_rows, encrypted, kms_key, recreate, tag, tagged


def test_a_table_is_not_dropped_once_its_replacement_has_gone(near, sandbox):
    near.table("{src}.t", "id:INT64", [{"id": 1}])
    near.sync()
    recreate(near, "{src}.t", "id:STRING", [{"id": "a"}])
    dropped, copies = [], []

    def with_ids():
        tables = sandbox.tables(near.dst)
        return [name for name in tables if any("id" in row for row in sandbox.rows(name))]

    def ready():
        return [n for n in with_ids() if "bqsync-ready" in sandbox.table(n).get("labels", {})]

    def drop_replacement():
        dropped.extend(ready())
        sandbox.query(f"DROP TABLE `{dropped[0]}`")

    once(sandbox.after_call, lambda _: ready(), drop_replacement)
    sandbox.after_call.append(lambda _: copies.append(len(with_ids())))

    result = near.try_sync()

    assert dropped
    assert min(copies) > 0
    assert outcome(result, "t").state is State.FAILED
    assert sandbox.rows(f"{near.dst}.t") == [{"id": 1}]
    near.assert_synced()


def test_a_run_that_failed_to_take_its_lease_writes_nothing(near, sandbox, monkeypatch):
    near.table("{src}.t", "id:INT64", [{"id": 1}])
    near.sync()
    near.load("{src}.t", [{"id": 2}])
    near.sql("CREATE VIEW `{src}.v` AS SELECT 1 AS n")
    monkeypatch.setattr(Leases, "take_unchanged", lambda *_, **__: True)

    result = near.try_sync()

    assert sandbox.writes == []
    assert not result.ok
    assert any("without its lease" in each.reason for each in result.outcomes)


@pytest.mark.parametrize("day", [1, 9], ids=["changed partition", "new partition"])
def test_surplus_rows_from_an_unchanged_source_are_not_published(far, monkeypatch, day):
    far.table("{src}.t", DAYS, daily_rows(), timePartitioning=BY_DAY)
    far.sync()
    far.load("{src}.t", [{"id": 9, "day": f"2024-01-0{day}"}])
    before, rewrite = far.rows("{dst}.t"), Storage.rewrite

    def rewrite_with_each_row_twice(self, name, token, *, source, destination):
        token = rewrite(self, name, token, source=source, destination=destination)
        blob = far.gcs.bucket(destination.bucket).blob(destination.prefix + name)
        reader, longer = fastavro.reader(io.BytesIO(blob.download_as_bytes())), io.BytesIO()
        fastavro.writer(longer, reader.writer_schema, list(reader) * 2)
        blob.upload_from_string(longer.getvalue())
        return token

    with monkeypatch.context() as patch:
        patch.setattr(Storage, "rewrite", rewrite_with_each_row_twice)
        result = far.try_sync()

    assert far.rows("{dst}.t") == before
    assert outcome(result, "t").state is State.FAILED
    far.assert_synced()


LOSSES = {
    "key": lambda clone: clone.resource.pop("encryptionConfiguration", None),
    "policy tags": lambda clone: clone.set_schema([{"name": "id", "type": "INT64"}]),
    "row policies": lambda clone: clone.row_policies.clear(),
}


@pytest.mark.parametrize("lost", LOSSES)
def test_a_backup_that_lost_its_protection_is_removed_and_its_table_untouched(near, sandbox, lost):
    columns = [{"name": "id", "type": "INT64"} | tagged(tag("us"))]
    near.table("{src}.t", columns, [{"id": 1}], **encrypted(kms_key("us")))
    near.sql(
        "CREATE ROW ACCESS POLICY everything ON `{src}.t` "
        "GRANT TO ('user:sandbox@example.com') FILTER USING (TRUE)"
    )
    near.sync()
    backups = Backups(near)
    sandbox.append_rows(f"{near.src}.t", [{"id": 2}])

    def lose_protection():
        (clone,) = backups.clones()
        LOSSES[lost](sandbox._cloud.warehouse.table(table_named(clone)))

    once(sandbox.after_job, lambda _: backups.clones(), lose_protection)

    failed = outcome(near.try_sync(), "t")

    assert backups.clones() == []
    assert sandbox.rows(f"{near.dst}.t") == [{"id": 1}]
    assert failed.state is State.FAILED
    assert f"did not keep its {lost}" in failed.reason


@pytest.mark.parametrize("layout", [{"timePartitioning": BY_DAY}, {}], ids=["days", "whole"])
def test_a_partition_that_lost_rows_after_the_plan_is_not_published(near, sandbox, layout):
    near.table("{src}.t", DAYS, daily_rows(2) * 10, **layout)
    near.sync()
    before = near.rows("{dst}.t")
    near.load("{src}.t", [{"id": 9, "day": "2024-01-01"}])
    mid_run(sandbox, lambda: sandbox.query(near.name("DELETE `{src}.t` WHERE id = 1")))

    refused = outcome(near.try_sync(max_shrink=10), "t")

    assert near.rows("{dst}.t") == before
    assert (refused.state, refused.code) == (State.REFUSED, "shrink")
