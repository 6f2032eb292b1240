import io
from datetime import UTC, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from google.api_core.exceptions import BadRequest
from google.cloud import bigquery

from tests.sandbox.clients import BY_DAY, add_row_policy, days, failure, finished, rest

COLUMNS = [bigquery.SchemaField("s", "STRING"), bigquery.SchemaField("b", "BOOL")]


def upload(bq, content, **settings):
    config = bigquery.LoadJobConfig(**settings)
    return bq.load_table_from_file(io.BytesIO(content), "us.t", job_config=config)


@pytest.mark.parametrize(
    ("content", "settings", "rows"),
    [
        (b"1,x\n", {"autodetect": True}, [{"int64_field_0": 1, "string_field_1": "x"}]),
        (b"a\nx\n", {"autodetect": True}, [{"string_field_0": "a"}, {"string_field_0": "x"}]),
        (b"a b|c\r\n1|yes", {"autodetect": True}, [{"a_b": 1, "c": True}]),
        (b'"",0\n,\n', {"schema": COLUMNS}, [{"s": "", "b": False}, {"s": None, "b": None}]),
        (b"'x,''',Y\n", {"schema": COLUMNS, "quote_character": "'"}, [{"s": "x,'", "b": True}]),
    ],
)
def test_csv_is_read_by_googles_rules(sandbox, bq, content, settings, rows):
    finished(upload(bq, content, **settings))

    assert sandbox.rows("p.us.t") == rows


def test_a_quoted_newline_must_be_allowed(bq):
    assert "close quote" in failure(upload(bq, b'"x\ny",1\n', schema=COLUMNS))
    finished(upload(bq, b'"x\ny",1\n', schema=COLUMNS, allow_quoted_newlines=True))


def test_skipping_bad_records_is_refused_by_name(bq):
    job = upload(bq, b"x,maybe\n", schema=COLUMNS, max_bad_records=1)

    assert "does not implement skipping bad records" in failure(job)


def test_parquet_loads(sandbox, bq):
    rows = [{"at": datetime(2024, 1, 2, tzinfo=UTC), "r": [{"n": Decimal("1.5")}], "s": "é"}]
    pq.write_table(pa.Table.from_pylist(rows), file := io.BytesIO())
    options = bigquery.ParquetOptions.from_api_repr({"enableListInference": True})
    settings = {"source_format": "PARQUET", "parquet_options": options}

    assert "does not match" in failure(upload(bq, file.getvalue(), schema=COLUMNS, **settings))
    finished(upload(bq, file.getvalue(), **settings))

    assert sandbox.rows("p.us.t") == rows


def test_list_rows_of_a_decorated_name_reads_one_partition(bq):
    config = bigquery.LoadJobConfig.from_api_repr({"load": BY_DAY | {"autodetect": True}})
    finished(bq.load_table_from_json(days(1, 2), "us.t", job_config=config))

    assert [row.id for row in bq.list_rows("us.t$20240602")] == [2]


def test_a_materialized_views_schema_cannot_be_patched(sandbox, bq):
    sandbox.query(
        "CREATE TABLE p.us.t (n INT64); CREATE MATERIALIZED VIEW p.us.m AS SELECT n FROM p.us.t"
    )
    view = bq.get_table("us.m")
    view.schema = [bigquery.SchemaField("n", "INTEGER", description="A number")]

    with pytest.raises(BadRequest, match="Schema update for materialized views"):
        bq.update_table(view, ["schema"])


def test_each_view_is_a_principal_of_its_own(sandbox):
    sandbox.query("CREATE VIEW p.us.a AS SELECT 1 n; CREATE VIEW p.us.b AS SELECT 1 n")

    a, b = (rest(sandbox, "GET", f"datasets/us/tables/{name}").json() for name in "ab")
    assert a["policyMember"] != b["policyMember"]


def test_a_biglake_table_gains_its_hive_keys_and_takes_row_policies(sandbox):
    source = {
        "sourceUris": ["gs://files/*"],
        "sourceFormat": "CSV",
        "connectionId": "p.us.lake",
        "hivePartitioningOptions": {"mode": "CUSTOM", "sourceUriPrefix": "gs://files/{day:DATE}"},
    }
    body = {
        "tableReference": {"projectId": "p", "datasetId": "us", "tableId": "t"},
        "schema": {"fields": [{"name": "n", "type": "INTEGER"}]},
        "externalDataConfiguration": source,
    }
    table = rest(sandbox, "POST", "datasets/us/tables", body).json()
    add_row_policy(sandbox, "us", "t")

    assert [field["name"] for field in table["schema"]["fields"]] == ["n", "day"]
    assert table["externalDataConfiguration"]["hivePartitioningOptions"]["fields"] == ["day"]
    assert len(sandbox.row_policies("p.us.t")) == 1
