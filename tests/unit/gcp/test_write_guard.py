"""Whatever a plan says, no write to a source leaves the process."""

import pytest

from bqsync.errors import BqsyncError
from bqsync.gcp.connection import connect
from bqsync.gcp.jobs import JobId
from bqsync.model.actions import Piece, Query
from bqsync.model.names import DatasetName
from bqsync.model.objects import RowPolicy

SOURCE, DESTINATION = DatasetName("old-p", "sales"), DatasetName("new-p", "sales")
TABLE = SOURCE.child("shops")
INTO = {"destinationTable": TABLE.reference()}


def job(**configuration):
    return lambda to: to.jobs.start(JobId("new-p", "US", "job"), configuration)


WRITES = {
    "create dataset": lambda to: to.catalog.create_dataset(SOURCE, {}),
    "label dataset": lambda to: to.catalog.label_dataset(SOURCE, {}, None),
    "set access": lambda to: to.catalog.set_access(SOURCE, [], ""),
    "create table": lambda to: to.catalog.create_table(TABLE, {}),
    "patch table": lambda to: to.catalog.patch_table(TABLE, {}, None),
    "delete partition": lambda to: to.catalog.delete_table(Piece(TABLE, "20240101")),
    "set iam": lambda to: to.catalog.set_table_iam(TABLE, []),
    "put policy": lambda to: to.catalog.put_row_policy(TABLE, RowPolicy("p", "", ()), exists=True),
    "delete policy": lambda to: to.catalog.delete_row_policy(TABLE, "p"),
    "put routine": lambda to: to.catalog.put_routine(TABLE, {}, exists=False),
    "delete routine": lambda to: to.catalog.delete_routine(TABLE),
    "copy": job(copy=INTO),
    "load": job(load=INTO),
    "select into": job(query={"query": "SELECT 1", **INTO}),
    "merge": job(query={"query": f"MERGE `{TABLE}` USING `{DESTINATION}.t` ON FALSE"}),
    "rename": job(query={"query": f"ALTER TABLE `{TABLE}` RENAME TO other"}),
    "unknown statement": job(query={"query": f"TRUNCATE TABLE `{TABLE}`"}),
    "short query": lambda to: to.jobs.ask(
        "new-p", Query(f"DELETE FROM `{TABLE}` WHERE TRUE", "US")
    ),
}


def test_every_kind_of_write_to_a_source_is_refused(sandbox):
    with connect("new-p", sandbox.url) as connection:
        connection.guard.allow({DESTINATION}, lambda _: None)
        for name, write in WRITES.items():
            with pytest.raises(BqsyncError, match=r"^refused to"):
                write(connection)
            assert sandbox.calls == [], name


def test_a_connection_is_read_only_until_it_is_told_otherwise(sandbox):
    with connect("new-p", sandbox.url) as connection:
        with pytest.raises(BqsyncError, match="not a destination"):
            connection.catalog.create_dataset(DESTINATION, {})
        connection.guard.allow({DESTINATION}, lambda _: None)
        connection.catalog.create_dataset(DESTINATION, {})

    assert [call.method for call in sandbox.writes] == ["datasets.insert"]
