"""The text of each statement. Set BQSYNC_UPDATE_GOLDEN=1 to rewrite the files, then read them."""

import os
from pathlib import Path

import pytest

from bqsync.model.partitioning import Partitioning
from bqsync.sql import transfer
from bqsync.sql.columns import choose_columns
from bqsync.sql.fingerprints import column_queries, fingerprint_queries
from tests.support.edge_values import field, record
from tests.unit.sql.tables import COPY, STAGING, TABLE, TIME_COLUMNS, everything

FIXTURES = Path(__file__).parents[2] / "fixtures" / "sql"
FIELDS = [
    field("id", "INT64", "REQUIRED"),
    field("placed at", "DATETIME"),
    field("details", "JSON"),
    record("lines", field("sku"), field("version", "INT64"), mode="REPEATED"),
]
BY_DAY = Partitioning("DAY", "placed at", "DATETIME")
BY_INGESTION = Partitioning("DAY")
BY_RANGE = Partitioning("RANGE", "id", "INTEGER", -100, 100, 10)
DAYS = ["20240228", "20240229", "20240305", "__NULL__"]


def at_depth(depth):
    return choose_columns(FIELDS, depth, TIME_COLUMNS)


def statements():
    every = everything(FIELDS)
    ingested = {"staging": STAGING, "fields": FIELDS, "partitioning": BY_INGESTION, "ids": DAYS[:2]}
    select = transfer.export_select(TABLE, FIELDS, BY_DAY, DAYS)
    queries = {
        "some_days": fingerprint_queries(TABLE, FIELDS, BY_DAY, every, DAYS),
        "time_columns": fingerprint_queries(TABLE, FIELDS, BY_RANGE, at_depth(-1), None),
        "counts_only": fingerprint_queries(TABLE, FIELDS, BY_INGESTION, at_depth(-2), None),
        "absent_columns": fingerprint_queries(TABLE, FIELDS[:2], None, every, None),
        "each_column": column_queries(TABLE, FIELDS, None, every, None),
    }
    return {
        **{f"fingerprints/{name}": query for name, [query] in queries.items()},
        "transfer/export": transfer.export_statement(select, "gs://transit/rows-*.avro"),
        "transfer/stage": transfer.stage_statement(source=TABLE, **ingested),
        "transfer/merge_encoded": transfer.merge_statement(table=COPY, encoded=True, **ingested),
        "transfer/delete": transfer.delete_statement(COPY, BY_RANGE, ["__UNPARTITIONED__"]),
    }


@pytest.mark.parametrize(("name", "statement"), statements().items(), ids=statements())
def test_text(name, statement):
    path = FIXTURES / f"{name}.sql"
    if os.environ.get("BQSYNC_UPDATE_GOLDEN"):
        path.write_text(f"{statement}\n")
    assert path.read_text() == f"{statement}\n"
