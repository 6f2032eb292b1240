"""The queries about tables, as Google's analyser reads them."""

import pytest

from bqsync.model.names import DatasetName
from bqsync.model.objects import Dataset, Kind, Object, Partition
from bqsync.sql import metadata
from bqsync.sql.metadata import BY_DRY_RUN, caller_query, column_probe, permission_probe
from tests.support.analyser import start_analyser

SALES = DatasetName("example.com:old-p", "sales")
ODD = SALES.child("it's `odd` \\ too")


@pytest.mark.xdist_group("zetasql")
@pytest.mark.parametrize(
    "sql",
    [
        metadata.partitions_query(SALES, ["orders", ODD.name]),
        metadata.modified_times_query(SALES),
        metadata.all_modified_times_query([SALES, DatasetName("p", "other")]),
        metadata.streamed_times_query(SALES, "europe-west2", 1),
        metadata.row_policies_query(SALES),
        metadata.row_policy_probe([(ODD, None), (SALES.child("t"), "order")]),
        metadata.named_view_statement(ODD, ["order", "b"], "SELECT 1, 2 -- the end"),
        metadata.rename_statement(staging=SALES.child("staging"), table=ODD),
        metadata.backup_statement(table=ODD, clone=SALES.child("backup"), expires_ms=1),
        metadata.clone_statement(source=ODD, clone=SALES.child("staging")),
    ],
    ids=[
        "partitions",
        "times",
        "all times",
        "streams",
        "policies",
        "probe",
        "named view",
        "rename",
        "backup",
        "clone",
    ],
)
def test_each_parses_whatever_the_names(sql):
    start_analyser().parse(sql)


@pytest.mark.xdist_group("zetasql")
def test_the_probes_of_doctor_parse():
    dataset = Dataset(SALES, "US", {"friendlyName": ODD.name})
    for permission in BY_DRY_RUN:
        start_analyser().parse(permission_probe(permission, dataset))
    start_analyser().parse(caller_query())
    start_analyser().parse(column_probe(Object(ODD, Kind.TABLE, {}), "order"))


def test_a_partition_listed_once_for_each_storage_tier_is_added_up():
    row = {"table_name": "t", "partition_id": "__UNPARTITIONED__", "total_logical_bytes": 8}
    rows = [row | {"total_rows": 2, "modified_ms": 9}, row | {"total_rows": 3, "modified_ms": 5}]

    assert metadata.read_partitions(rows) == {"t": {"__UNPARTITIONED__": Partition(5, 16, 9)}}
