from datetime import datetime, timedelta

import pytest
from google.auth.credentials import AnonymousCredentials
from google.cloud import bigquery

from bqsync.model.partitioning import Partitioning
from bqsync.model.schema import policy_tags, walk
from bqsync.sql import partitions
from bqsync.sql.transfer import (
    choose_format,
    delete_statement,
    export_select,
    export_statement,
    merge_statement,
    stage_statement,
    transit_fields,
)
from tests.support.analyser import Table
from tests.support.edge_values import EDGES, field, nested_table, record
from tests.unit.sql.tables import COPY, PARTITIONED, STAGING, TABLE

URI = "gs://transit/rows-*.avro"
EVERY_TYPE = [
    column
    for number, edges in enumerate(EDGES)
    for column in (edges.field(f"plain{number}"), record(f"r{number}", *nested_table(edges)[0]))
]


@pytest.fixture
def move(sandboxed, sandbox):
    """Stage every row of one table, then publish the partitions `ids` in the other."""
    sandbox.create_bucket("transit")
    client = bigquery.Client(
        "p", AnonymousCredentials(), client_options={"api_endpoint": sandbox.url}
    )

    def move(fields, partitioning=None, ids=None, *, encoded):
        staged = transit_fields(fields, partitioning, encoded=encoded)
        sandboxed.fill(staged, [], table=STAGING)
        layout = {"staging": STAGING, "fields": fields, "partitioning": partitioning}
        if encoded:
            sandbox.query(export_statement(export_select(TABLE, fields, partitioning, None), URI))
            settings = bigquery.LoadJobConfig(
                source_format="AVRO",
                use_avro_logical_types=True,
                decimal_target_types=["NUMERIC", "BIGNUMERIC"],
                schema=[bigquery.SchemaField.from_api_repr(column) for column in staged],
            )
            job = client.load_table_from_uri(URI, str(STAGING), job_config=settings)
            sandbox.finish_jobs()
            job.result()
        else:
            sandbox.query(stage_statement(source=TABLE, ids=None, **layout))
        sandbox.query(merge_statement(table=COPY, ids=ids, encoded=encoded, **layout))

    return move


def content(sandbox, table):
    # As text, NaN equals itself.
    return sorted(map(repr, sandbox.rows(str(table))))


@pytest.mark.parametrize("encoded", [True, False])
@pytest.mark.parametrize("edges", EDGES, ids=lambda edges: edges.sql_type)
def test_every_edge_value_comes_back(sandbox, sandboxed, move, edges, encoded):
    fields, rows = nested_table(edges)
    sandboxed.fill(fields, rows)
    sandboxed.fill(fields, rows[:1], table=COPY)
    move(fields, encoded=encoded)
    assert content(sandbox, COPY) == content(sandbox, TABLE)
    assert sandbox.row_count(str(COPY)) == len(rows)


@pytest.mark.parametrize("encoded", [True, False])
def test_records_are_read_by_name_when_the_source_orders_them_otherwise(
    sandbox, sandboxed, move, encoded
):
    fields = [record("r", field("a", collation="und:ci"), field("b"))]
    sandboxed.fill([record("r", field("b"), field("a"))], ["STRUCT('B' AS b, 'A' AS a)"])
    sandboxed.fill(fields, [], table=COPY)
    move(fields, encoded=encoded)
    assert sandbox.rows(str(COPY)) == [{"r": {"a": "A", "b": "B"}}]


@pytest.mark.parametrize("table", PARTITIONED, ids=str)
def test_a_merge_replaces_exactly_its_partitions(sandbox, sandboxed, move, table):
    ids = sorted(table.counts())[1::2]
    sandboxed.fill(table.fields, table.rows("new") * 2, table.partitioning)
    sandboxed.fill(table.fields, table.rows("old"), table.partitioning, COPY)
    move(table.fields, table.partitioning, ids, encoded=True)
    assert sandbox.partitions(str(COPY)) == {
        id_: count * (2 if id_ in ids else 1) for id_, count in table.counts().items()
    }
    notes = [row["note"] for row in sandbox.rows(str(COPY))]
    assert notes.count("new") == 2 * sum(table.counts(ids).values())

    move(table.fields, table.partitioning, None, encoded=False)
    assert content(sandbox, COPY) == content(sandbox, TABLE)
    assert sandbox.partitions(str(COPY)) == sandbox.partitions(str(TABLE))


@pytest.mark.parametrize("filter_bytes", [partitions.FILTER_BYTES, 0], ids=["ranges", "list"])
@pytest.mark.parametrize("table", PARTITIONED, ids=str)
def test_a_delete_removes_exactly_its_partitions(sandboxed, monkeypatch, table, filter_bytes):
    monkeypatch.setattr(partitions, "FILTER_BYTES", filter_bytes)
    held = sorted(table.counts())
    sandboxed.fill(table.fields, table.rows(), table.partitioning)
    sandboxed.run(delete_statement(TABLE, table.partitioning, held[::2]))
    assert sandboxed.sandbox.partitions(str(TABLE)) == table.counts(held[1::2])


def test_an_unknown_special_partition_matches_no_row():
    by_day = Partitioning("DAY", "day", "DATE")
    assert delete_statement(TABLE, by_day, ["__STREAMING_UNPARTITIONED__"]).endswith("WHERE FALSE")


def test_a_merge_of_4_000_scattered_partitions_fits_in_a_query():
    fields = [field("c" * 300, "DATETIME")]
    ids = [f"{datetime(2024, 1, 1) + timedelta(hours=2 * n):%Y%m%d%H}" for n in range(4_000)]
    partitioning = Partitioning("HOUR", "c" * 300, "DATETIME")
    statement = merge_statement(
        staging=STAGING, table=COPY, fields=fields, partitioning=partitioning, ids=ids, encoded=True
    )
    assert len(statement) < 1_000_000


@pytest.mark.parametrize("encoded", [True, False])
def test_staging_keeps_policy_tags_and_has_no_defaults(encoded):
    tagged = field("j", "JSON", policyTags={"names": ["tag"]})
    fields = [record("r", tagged), field("a", defaultValueExpression="'a'")]
    staged = transit_fields(fields, None, encoded=encoded)
    assert policy_tags(staged) == {("r", "j"): "tag"}
    assert not any("defaultValueExpression" in column for _, column in walk(staged))


def test_made_up_names_avoid_the_table_s_own():
    fields = [field("a b"), field("Column_0"), field("bqsync_partition_time")]
    staged = transit_fields(fields, Partitioning("DAY"), encoded=True)
    assert len({column["name"].lower() for column in staged}) == 4


@pytest.mark.parametrize("edges", EDGES, ids=lambda edges: edges.sql_type)
def test_avro_carries_whatever_is_encoded(edges):
    fields, _ = nested_table(edges)
    assert choose_format(transit_fields(fields, None, encoded=True)).format == "AVRO"


@pytest.mark.xdist_group("zetasql")
@pytest.mark.parametrize(
    ("fields", "partitioning", "ids"),
    [
        pytest.param(EVERY_TYPE, None, None, id="every type"),
        *(pytest.param(t.fields, t.partitioning, list(t.counts()), id=str(t)) for t in PARTITIONED),
    ],
)
def test_zetasql_accepts_every_statement(reference, fields, partitioning, ids):
    table = Table(fields, by_ingestion=bool(partitioning and partitioning.by_ingestion))
    layout = {"staging": STAGING, "fields": fields, "partitioning": partitioning, "ids": ids}
    select = export_select(TABLE, fields, partitioning, ids)

    def check(statement, *, encoded):
        staged = transit_fields(fields, partitioning, encoded=encoded)
        reference.analyser.check(statement, {str(TABLE): table, str(STAGING): staged})

    check(export_statement(select, URI), encoded=True)
    # The exported columns have the staging table's types.
    check(f"INSERT INTO `{STAGING}` {select}", encoded=True)
    check(merge_statement(table=TABLE, encoded=True, **layout), encoded=True)
    check(stage_statement(source=TABLE, **layout), encoded=False)
    check(merge_statement(table=TABLE, encoded=False, **layout), encoded=False)
    check(delete_statement(TABLE, partitioning, ids), encoded=False)
