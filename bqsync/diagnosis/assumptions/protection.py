"""Assumptions about row policies, keys and policy tags."""

from dataclasses import replace

from bqsync.diagnosis.assumptions.registry import assumption, expect
from bqsync.diagnosis.assumptions.scratch import Scratch
from bqsync.errors import Failure, ServiceError
from bqsync.gcp.jobs import encrypted_with
from bqsync.model.actions import Piece
from bqsync.model.names import ObjectName
from bqsync.model.objects import RowPolicy
from bqsync.model.schema import Json, policy_tags
from bqsync.sql import metadata
from bqsync.sql.templates import string

_UNTAGGED = "Rows lack tags until the run's last patch"
_REBUILT = "The table fails and is rebuilt"
_BARE_CLONE = "A pin lacks it until it is dropped; a table is not backed up, and so not touched"


@assumption(
    "hidden-rows-counted",
    if_wrong="A filtered read may look complete, if others have a `TRUE` policy",
)
def hidden_rows_counted(scratch: Scratch) -> None:
    """`PARTITIONS` counts rows that a policy hides."""
    table = scratch.days()
    scratch.add_policy(table, "id = 1")
    expect(len(scratch.rows("SELECT id FROM {t}")) == 1, "the policy hid no rows")
    expect(sum(p.rows for p in scratch.partitions(table).values()) == 3, "it counted fewer rows")


@assumption(
    "hidden-rows-sized",
    if_wrong="`profile` fails on that table, or counts too little against its cap",
)
def hidden_rows_sized(scratch: Scratch) -> None:
    """A row policy does not hide a table's `numBytes`, or its sizes in `PARTITIONS`."""
    table = scratch.days()
    size = int(scratch.read(table).resource["numBytes"])
    scratch.add_policy(table, "id = 1")
    expect(int(scratch.read(table).resource.get("numBytes", 0)) == size > 0, "numBytes changed")
    listed = sum(partition.size_bytes for partition in scratch.partitions(table).values())
    expect(listed == size, "the partitions' sizes changed")


@assumption(
    "dry-run-policy",
    if_wrong="A new policy on an unchanged table is missed until a deep check",
)
def dry_run_policy(scratch: Scratch) -> None:
    """A dry run reveals a row policy."""
    table = scratch.days()

    def looks_protected() -> bool:
        job = scratch.dry_run(metadata.row_policy_probe([(table, "day")]))
        return job.row_filtered or job.figure("query", "totalBytesProcessed") is None

    expect(not looks_protected(), "a table with no policy looked protected")
    scratch.add_policy(table)
    expect(looks_protected(), "the dry run showed no sign of the policy")


@assumption("policy-listing", if_wrong="Each table's policies are listed by a call of its own")
def policy_listing(scratch: Scratch) -> None:
    """`INFORMATION_SCHEMA.ROW_ACCESS_POLICIES` shows a new policy at once."""
    table = scratch.days()
    scratch.add_policy(table)
    listed = scratch.rows(metadata.row_policies_query(table.parent))
    expect([row["table_name"] for row in listed] == [table.name], "the policy was not listed")


@assumption("query-reports-policy", if_wrong="A rebuild by Data Editor removes that policy")
def query_reports_policy(scratch: Scratch) -> None:
    """A query reports a row policy, even one whose filter is `TRUE`."""
    table = scratch.days()
    query = metadata.partition_counts_query(table, scratch.read(table).partitioning)
    expect(not scratch.run(query).row_filtered, "a table with no policy looked protected")
    scratch.add_policy(table)
    expect(scratch.run(query).row_filtered, "the job showed no sign of the policy")


@assumption("policy-permission-test", if_wrong="`doctor` shows them as not tested, or as missing")
def policy_permission_test(scratch: Scratch) -> None:
    """`testIamPermissions` on a table answers for the permissions of its row policies."""
    table = scratch.table("t", "id INT64")
    scratch.add_policy(table)
    wanted = ["bigquery.rowAccessPolicies.create", "bigquery.rowAccessPolicies.list"]
    expect(not scratch.catalog.missing_permissions(table, wanted), "a held one was left out")


@assumption("partition-delete-policies", if_wrong="They are missing until the next run")
def partition_delete_policies(scratch: Scratch) -> None:
    """Deleting a partition keeps row policies."""
    table = scratch.days()
    scratch.add_policy(table)
    scratch.catalog.delete_table(Piece(table, "20240101"))
    expect(scratch.catalog.row_policies(table), "the policy has gone")


@assumption("policy-grantees", if_wrong="A table fails when the grantees of its policy change")
def policy_grantees(scratch: Scratch) -> None:
    """Updating a row policy changes its grantees, and they can be read back at once."""
    table, policy = scratch.table("t", "id INT64"), RowPolicy("policy", "TRUE", ())
    scratch.catalog.put_row_policy(table, policy, exists=False)
    try:
        scratch.catalog.put_row_policy(
            table, replace(policy, grantees=(scratch.caller,)), exists=True
        )
    except ServiceError as error:
        # The update reads the grantees back, and its own error has no reason from BigQuery.
        expect(error.reason or error.failure is not Failure.PERMANENT, "the grantee was not added")
        raise


@assumption("policy-subquery", if_wrong="The table fails before it gets rows")
def policy_subquery(scratch: Scratch) -> None:
    """The API accepts a row policy with a subquery."""
    table = scratch.table("t", "id INT64", "(1), (2)")
    scratch.table("allowed", "id INT64", "(1)")
    scratch.add_policy(table, scratch.sql("id IN (SELECT id FROM {allowed})"))
    expect(scratch.rows("SELECT id FROM {t}") == [{"id": 1}], "the policy did not filter the rows")


@assumption("clone-keeps-policies", if_wrong=_BARE_CLONE)
def clone_keeps_policies(scratch: Scratch) -> None:
    """A clone keeps its table's row policies, in another dataset too."""
    table = scratch.days()
    scratch.add_policy(table)
    policies = scratch.catalog.row_policies(scratch.clone(table))
    expect(policies == scratch.catalog.row_policies(table), "the clone's policies differ")


@assumption("clone-keeps-key", if_wrong=_BARE_CLONE)
def clone_keeps_key(scratch: Scratch) -> None:
    """A clone keeps its table's key."""
    expect(scratch.read(scratch.clone(_keyed(scratch))).key == scratch.key, "the key was lost")


@assumption("clone-keeps-tags", if_wrong=_BARE_CLONE)
def clone_keeps_tags(scratch: Scratch) -> None:
    """A clone keeps its table's policy tags."""
    _expect_tag(scratch, scratch.clone(scratch.table("t", _tagged(scratch), "(1)")))


@assumption("rename-keeps-key", if_wrong=_REBUILT)
def rename_keeps_key(scratch: Scratch) -> None:
    """A rename keeps the key."""
    expect(scratch.read(_renamed(scratch, _keyed(scratch))).key == scratch.key, "the key was lost")


@assumption("rename-keeps-tags", if_wrong=_UNTAGGED)
def rename_keeps_tags(scratch: Scratch) -> None:
    """A rename keeps policy tags."""
    _expect_tag(scratch, _renamed(scratch, scratch.table("t", _tagged(scratch), "(1)")))


@assumption("copy-brings-tags", if_wrong=_UNTAGGED)
def copy_brings_tags(scratch: Scratch) -> None:
    """A truncating copy brings policy tags."""
    source, copy = (scratch.table(name, _tagged(scratch), "(1)") for name in "tu")
    scratch.copy(source, copy, writeDisposition="WRITE_TRUNCATE")
    _expect_tag(scratch, copy)


@assumption("load-creates-tags", if_wrong=_UNTAGGED)
def load_creates_tags(scratch: Scratch) -> None:
    """A load gives a new table its schema's tags and defaults."""
    scratch.needs(scratch.folder)
    field = _tagged(scratch)[0] | {"defaultValueExpression": "7"}
    table = scratch.source.child("t")
    scratch.load(scratch.table("u", "id INT64", "(2)"), table, schema={"fields": [field]})
    _expect_tag(scratch, table)
    expect(scratch.read(table).fields[0].get("defaultValueExpression"), "the default was lost")


@assumption("load-keeps-tags", if_wrong=_UNTAGGED)
def load_keeps_tags(scratch: Scratch) -> None:
    """`WRITE_TRUNCATE_DATA` keeps policy tags."""
    scratch.needs(scratch.folder)
    table = scratch.table("t", _tagged(scratch), "(1)")
    _load_over(scratch, table)
    _expect_tag(scratch, table)


@assumption("load-keeps-key", if_wrong=_REBUILT)
def load_keeps_key(scratch: Scratch) -> None:
    """`WRITE_TRUNCATE_DATA` keeps the key."""
    scratch.needs(scratch.folder)
    table = _keyed(scratch)
    _load_over(scratch, table, **encrypted_with(scratch.key))
    expect(scratch.read(table).key == scratch.key, "the key was lost")


@assumption("dml-job-key", if_wrong="DML fails")
def dml_job_key(scratch: Scratch) -> None:
    """DML accepts a job key."""
    _keyed(scratch)
    scratch.run("INSERT INTO {t} VALUES (2)", key=scratch.key)


@assumption("export-job-key", if_wrong="An export is resent without it")
def export_job_key(scratch: Scratch) -> None:
    """`EXPORT DATA` accepts a job key."""
    uri = string(f"{scratch.folder}*.avro")
    _keyed(scratch)
    export = f"EXPORT DATA OPTIONS (uri = {uri}, format = 'AVRO') AS SELECT id FROM {{t}}"
    scratch.run(export, key=scratch.key)


def _keyed(scratch: Scratch) -> ObjectName:
    return scratch.table(
        "t", "id INT64", "(1)", encryptionConfiguration={"kmsKeyName": scratch.key}
    )


def _tagged(scratch: Scratch) -> list[Json]:
    return [{"name": "id", "type": "INT64", "policyTags": {"names": [scratch.tag]}}]


def _expect_tag(scratch: Scratch, table: ObjectName) -> None:
    expect(policy_tags(scratch.read(table).fields) == {("id",): scratch.tag}, "the tag was lost")


def _renamed(scratch: Scratch, table: ObjectName) -> ObjectName:
    renamed = table.parent.child("renamed")
    scratch.run(metadata.rename_statement(staging=table, table=renamed))
    return renamed


def _load_over(scratch: Scratch, table: ObjectName, **settings: object) -> None:
    rows, schema = scratch.table("u", "id INT64", "(2)"), scratch.read(table).resource["schema"]
    scratch.load(rows, table, schema=schema, writeDisposition="WRITE_TRUNCATE_DATA", **settings)
    expect(scratch.read(table).rows == 1, "the load did not replace the rows")
