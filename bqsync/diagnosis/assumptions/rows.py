"""Assumptions about the jobs that move rows."""

from datetime import UTC, datetime

from bqsync.diagnosis.assumptions.registry import NotHeldError, assumption, expect, refusal
from bqsync.diagnosis.assumptions.scratch import Scratch
from bqsync.errors import Failure
from bqsync.model.names import ObjectName
from bqsync.model.objects import Grant, Kind
from bqsync.model.plan import PartitionState, State
from bqsync.model.schema import policy_tags
from bqsync.sql import metadata, transfer

_GAINED = "If a source gains that during a first copy of many tables, its copy lacks it for a while"
_LISTINGS = 10


@assumption("small-sync", if_wrong="A sync fails, or copies what has not changed")
def small_sync(scratch: Scratch) -> None:
    """A sync copies a table and its view, then the one partition that changed, then nothing."""
    scratch.days()
    scratch.run("CREATE VIEW {v} AS SELECT id FROM {t}")
    scratch.sync(scratch.destination)
    scratch.run("INSERT INTO {t} VALUES (4, DATE '2024-01-02')")
    copied = scratch.sync(scratch.destination)["t"].count(PartitionState.COPIED)
    expect(copied == 1, "the second sync did not copy exactly one partition")
    states = {outcome.state for outcome in scratch.sync(scratch.destination).values()}
    expect(states == {State.UNCHANGED}, "the third sync found a change")
    scratch.verify(scratch.destination)


@assumption("load-by-name", if_wrong="Values change; `verify` names the column")
def load_by_name(scratch: Scratch) -> None:
    """An Avro load matches columns by name."""
    scratch.needs(scratch.folder)
    source = scratch.table("t", "a INT64, b INT64", "(1, 2)")
    loaded = scratch.read(scratch.table("u", "b INT64, a INT64"))
    scratch.load(source, loaded.name, schema=loaded.resource["schema"])
    expect(scratch.rows("SELECT a, b FROM {u}") == [{"a": 1, "b": 2}], "the columns were swapped")


@assumption("cross-region-copy", if_wrong="The table fails")
def cross_region_copy(scratch: Scratch) -> None:
    """A cross-region copy job copies a partitioned table, and its rows can be counted."""
    destination = scratch.elsewhere
    scratch.days()
    scratch.sync(destination)
    scratch.verify(destination)


@assumption("clone-options", if_wrong="If it is refused, a copy job fills the pin")
def clone_options(scratch: Scratch) -> None:
    """`CREATE TABLE … CLONE` takes `OPTIONS`, which set its expiry and clear its labels."""
    table = scratch.table("t", "id INT64", "(1)", labels={"owner": "source"})
    pin = scratch.source.child("pin")
    scratch.run(metadata.clone_statement(source=table, clone=pin))
    source, clone = scratch.read(table), scratch.read(pin)
    expiry = int(clone.resource.get("expirationTime", 0))
    # The clone is to last for days, and a scratch table must not.
    scratch.patch(pin, expirationTime=source.resource["expirationTime"])
    expect(clone.rows == 1, "the clone lacks the rows")
    expect(not clone.labels, "the clone kept its table's labels")
    expect(expiry > clone.created_ms + 2 * 86_400_000, "the clone did not take the expiry")


@assumption("clone-rename", if_wrong="With `--clone`, a table is billed as a full copy")
def clone_rename(scratch: Scratch) -> None:
    """A clone can be renamed, and is then still a clone."""
    clone = scratch.clone(scratch.table("t", "id INT64", "(1)"))
    renamed = clone.parent.child("renamed")
    scratch.run(metadata.rename_statement(staging=clone, table=renamed))
    expect("cloneDefinition" in scratch.read(renamed).resource, "it is no longer a clone")


@assumption("clone-sync", if_wrong="With `--clone`, a table fails, or every run clones it again")
def clone_sync(scratch: Scratch) -> None:
    """A sync with `--clone` makes a clone, which the next sync finds unchanged."""
    scratch.days()
    scratch.sync(scratch.destination, clone=True)
    copy = scratch.read(scratch.destination.child("t"))
    expect("cloneDefinition" in copy.resource, "the copy is not a clone")
    again = scratch.sync(scratch.destination, clone=True)["t"]
    expect(again.state is State.UNCHANGED, "the second sync found a change")


@assumption("copy-expiry", if_wrong="A killed run can leave a table with a 7-day expiry")
def copy_expiry(scratch: Scratch) -> None:
    """A copy of one partition leaves its destination's table expiry alone."""
    source, copy = scratch.days("t"), scratch.days("u")
    before = scratch.read(copy).resource["expirationTime"]
    scratch.patch(source, expirationTime=str(int(before) - 3_600_000))
    ends = (table.parent.child(f"{table.name}$20240101") for table in (source, copy))
    scratch.copy(*ends, writeDisposition="WRITE_TRUNCATE")
    expect(scratch.read(copy).resource.get("expirationTime") == before, "the expiry changed")


@assumption("copy-sets-expiry", if_wrong="The table fails, or a killed run's pin has no expiry")
def copy_sets_expiry(scratch: Scratch) -> None:
    """A copy job that creates a table gives it `destinationExpirationTime`."""
    source = scratch.days("t")
    seconds = int(scratch.read(source).resource["expirationTime"]) // 1000 - 3600
    expires, copy = datetime.fromtimestamp(seconds, UTC), source.parent.child("u")
    day = source.parent.child(f"{source.name}$20240101")
    scratch.copy(day, copy, destinationExpirationTime=f"{expires:%Y-%m-%dT%H:%M:%SZ}")
    found = scratch.read(copy).resource.get("expirationTime")
    expect(found == str(seconds * 1000), "the table has another expiry")


@assumption("load-keeps-iam", if_wrong="The destination's own grants on a table are lost")
def load_keeps_iam(scratch: Scratch) -> None:
    """`WRITE_TRUNCATE_DATA` keeps a table's IAM policy."""
    scratch.needs(scratch.folder)
    source, table = (scratch.table(name, "id INT64", "(1)") for name in "tu")
    _, etag = scratch.catalog.grants(table, Kind.TABLE)
    grant = Grant("roles/bigquery.dataViewer", scratch.caller)
    scratch.catalog.set_grants(table, Kind.TABLE, [grant], etag)
    scratch.load(source, table, writeDisposition="WRITE_TRUNCATE_DATA")
    expect(scratch.catalog.grants(table, Kind.TABLE)[0], "the grant has gone")


@assumption("failed-job-id", if_wrong="No effect")
def failed_job_id(scratch: Scratch) -> None:
    """A failed job's id cannot be reused."""
    jobs, session = scratch.connection.jobs, scratch.session
    absent, copy = scratch.source.child("absent"), scratch.source.child("u")
    ends = {"sourceTables": [absent.reference()], "destinationTable": copy.reference()}
    job = scratch.job_id()
    with refusal(Failure.NOT_FOUND, otherwise="a table that does not exist was copied"):
        if error := session.scheduler.complete(
            session.jobs.watch(jobs.start(job, {"copy": ends}))
        ).error:
            raise error
    scratch.table("absent", "id INT64")
    again = session.scheduler.complete(session.jobs.watch(jobs.start(job, {"copy": ends})))
    expect(again.error, "a second job ran under the id")


@assumption("stale-etag", if_wrong="Two runs may both take the lease")
def stale_etag(scratch: Scratch) -> None:
    """A dataset patch with a stale etag is refused."""
    etag = (scratch.catalog.dataset(scratch.source) or {})["etag"]
    scratch.catalog.label_dataset(scratch.source, {"writer": "first"}, etag)
    with refusal(Failure.STALE, otherwise="the second patch was accepted"):
        scratch.catalog.label_dataset(scratch.source, {"writer": "second"}, etag)


@assumption("patch-etag", if_wrong="The dataset is read again for each renewal of its lease")
def patch_etag(scratch: Scratch) -> None:
    """The reply to a dataset patch has the etag that the next patch needs."""
    reply = scratch.catalog.label_dataset(scratch.source, {"writer": "first"}, None)
    expect(reply.get("etag"), "the reply had no etag")
    scratch.catalog.label_dataset(scratch.source, {"writer": "second"}, reply["etag"])


@assumption("listed-copy-rows", if_wrong="Each job is polled by a call of its own")
def listed_copy_rows(scratch: Scratch) -> None:
    """Within seconds, a minimal `jobs.list` shows that a copy job has ended, and its rows."""
    job = scratch.copy(scratch.table("t", "id INT64", "(1)"), scratch.source.child("copied"))
    for _ in range(_LISTINGS):
        listed = scratch.connection.jobs.latest(job.id.project, job.figure("creationTime") or 0)
        if ended := [each for each in listed if each.id == job.id and each.done and each.ended_ms]:
            expect(ended[0].figure("copy", "copiedRows") == 1, "it did not show the rows")
            return
        scratch.connection.clock.sleep(1)
    raise NotHeldError("it did not show the job as ended")


@assumption("copy-statement-layout", if_wrong="If it is refused, the table is copied by a pin")
def copy_statement(scratch: Scratch) -> None:
    """`CREATE TABLE … COPY` keeps columns and partitioning, and its `OPTIONS` clear labels."""
    table = scratch.days()
    scratch.patch(table, labels={"team": "a"})
    source, copy = scratch.read(table), scratch.read(_copied(scratch, table))
    expect((copy.fields, copy.partitioning) == (source.fields, source.partitioning), "they differ")
    expect(not copy.labels, "the labels came along")


@assumption("copy-statement-policies", if_wrong=_GAINED)
def copy_statement_policies(scratch: Scratch) -> None:
    """`CREATE TABLE … COPY` keeps row policies."""
    table = scratch.days()
    scratch.add_policy(table)
    expect(scratch.catalog.row_policies(_copied(scratch, table)), "the policy was lost")


@assumption("copy-statement-key", if_wrong=_GAINED)
def copy_statement_key(scratch: Scratch) -> None:
    """`CREATE TABLE … COPY` keeps the key."""
    keyed = {"kmsKeyName": scratch.key}
    table = scratch.table("t", "id INT64", "(1)", encryptionConfiguration=keyed)
    expect(scratch.read(_copied(scratch, table)).key == scratch.key, "the key was lost")


@assumption("copy-statement-tags", if_wrong=_GAINED)
def copy_statement_tags(scratch: Scratch) -> None:
    """`CREATE TABLE … COPY` keeps policy tags."""
    tagged = [{"name": "id", "type": "INT64", "policyTags": {"names": [scratch.tag]}}]
    copy = scratch.read(_copied(scratch, scratch.table("t", tagged, "(1)")))
    expect(policy_tags(copy.fields), "the tag was lost")


@assumption("etag-follows-rows", if_wrong="An edit to a new copy may be missed until a deep check")
def etag_follows_rows(scratch: Scratch) -> None:
    """Writing rows changes a table's etag."""
    table = scratch.days()
    etag = scratch.read(table).resource["etag"]
    scratch.run("INSERT INTO {t} VALUES (4, DATE '2024-01-02')")
    expect(scratch.read(table).resource["etag"] != etag, "the etag stayed")


def _copied(scratch: Scratch, table: ObjectName) -> ObjectName:
    copy = scratch.destination.child("copy")
    scratch.run(transfer.copy_statement(source=table, table=copy))
    return copy
