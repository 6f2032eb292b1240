import io
import math
from datetime import UTC, date, datetime, time
from decimal import Decimal

import pytest
from google.cloud import bigquery

from tests.sandbox.clients import BY_DAY, US_KEY, US_TAG, add_row_policy, days, failure, finished

JSON = "NEWLINE_DELIMITED_JSON"
LARGEST_BIGNUMERIC = (
    "578960446186580977117854925043439539266.34992332820282019728792003956564819967"
)
FAITHFUL = {"use_avro_logical_types": True, "decimal_target_types": ["NUMERIC", "BIGNUMERIC"]}
SURVIVING_AVRO = {
    "INT64": (-(2**63), -(2**63)),
    "FLOAT64": ("-Infinity", -math.inf),
    "BOOL": (False, False),
    "STRING": ("é\n", "é\n"),
    "BYTES": ("AP8=", b"\x00\xff"),
    "NUMERIC": ("-0.000000001", Decimal("-0.000000001")),
    "BIGNUMERIC": (LARGEST_BIGNUMERIC, Decimal(LARGEST_BIGNUMERIC)),
    "DATE": ("0001-01-01", date.min),
    "TIME": ("23:59:59.999999", time.max),
    "TIMESTAMP": ("9999-12-31 23:59:59.999999", datetime.max.replace(tzinfo=UTC)),
    "JSON": ({"a": [1.5, None]}, {"a": [1.5, None]}),
}


def extract(bq, table="p.us.t", file_format="AVRO", uri="gs://files/part-*", **settings):
    settings = {"use_avro_logical_types": True} | settings
    config = bigquery.ExtractJobConfig(destination_format=file_format, **settings)
    return bq.extract_table(table, uri, job_config=config)


def load(bq, table="p.eu.t", file_format="AVRO", **settings):
    config = bigquery.LoadJobConfig(source_format=file_format, **settings)
    return bq.load_table_from_uri("gs://files/part-*", table, job_config=config)


def upload(bq, rows, table, **settings):
    return bq.load_table_from_json(rows, table, job_config=bigquery.LoadJobConfig(**settings))


def test_avro_carries_most_types_at_any_depth(sandbox, bq):
    leaves = [{"name": f"c_{kind}", "type": kind} for kind in SURVIVING_AVRO]
    nested = {"name": "nested", "type": "RECORD", "mode": "REPEATED", "fields": leaves}
    sent, expected = ({f"c_{k}": pair[i] for k, pair in SURVIVING_AVRO.items()} for i in (0, 1))
    sandbox.create_table("p.us.t", [*leaves, nested], [sent | {"nested": [sent]}, {}])

    finished(extract(bq, compression="SNAPPY"))
    finished(load(bq, schema=bq.get_table("p.us.t").schema, **FAITHFUL))

    full, empty = (dict(row) for row in bq.list_rows("p.eu.t"))
    assert full == expected | {"nested": [expected]}
    assert empty == dict.fromkeys(expected) | {"nested": []}


def test_parameterized_decimals_survive_avro(sandbox, bq):
    fields = [{"name": "n", "type": "BIGNUMERIC", "precision": 5, "scale": 2}]
    sandbox.create_table("p.us.t", fields, [{"n": "100"}, {"n": "-999.99"}])

    finished(extract(bq))
    finished(load(bq, schema=bq.get_table("p.us.t").schema, **FAITHFUL))

    assert sandbox.rows("p.eu.t") == [{"n": 100}, {"n": Decimal("-999.99")}]


@pytest.mark.parametrize(
    ("kind", "value", "settings", "inferred"),
    [
        ("DATETIME", "2024-02-29 01:02:03.000004", FAITHFUL, "STRING"),
        ("INTERVAL", "P1Y", FAITHFUL, "STRING"),
        ("GEOGRAPHY", "POINT(1 2)", FAITHFUL, "STRING"),
        ("TIMESTAMP", "2024-01-01 00:00:00", {}, "INTEGER"),
        ("BIGNUMERIC", "1.5", {}, "NUMERIC"),
    ],
)
def test_what_avro_does_not_load_back(sandbox, bq, kind, value, settings, inferred):
    sandbox.create_table("p.us.t", f"c:{kind}", [{"c": value}])
    finished(extract(bq))

    assert "changed type" in failure(load(bq, schema=bq.get_table("p.us.t").schema, **settings))
    assert sandbox.table("p.eu.t") is None
    finished(load(bq, **settings))
    assert bq.get_table("p.eu.t").schema[0].field_type == inferred


@pytest.mark.parametrize(
    ("field", "settings"),
    [
        ({"type": "RANGE", "rangeElementType": {"type": "DATE"}}, {}),
        ({"type": "RANGE", "rangeElementType": {"type": "DATE"}}, {"file_format": JSON}),
        ({"type": "STRING", "name": "two words"}, {}),
        ({"type": "STRING"}, {"compression": "GZIP"}),
        ({"type": "STRING"}, {"uri": "gs://files/*/part"}),
        ({"type": "STRING"}, {"uri": "gs://files/a//part-*"}),
        ({"type": "STRING", "mode": "REPEATED"}, {"file_format": "CSV"}),
    ],
)
def test_refused_extracts_write_nothing(sandbox, bq, field, settings):
    sandbox.create_table("p.us.t", [{"name": "c"} | field])

    assert failure(extract(bq, **settings)).startswith("invalid")
    assert sandbox.objects("files") == []


def test_json_loses_nulls_to_defaults_and_digits(sandbox, bq, gcs):
    fields = [
        {"name": "n", "type": "INTEGER", "defaultValueExpression": "7"},
        {"name": "j", "type": "JSON"},
        {"name": "f", "type": "FLOAT"},
        {"name": "d", "type": "DATETIME"},
    ]
    sandbox.create_table("p.us.t", fields)
    sandbox.query(
        "INSERT p.us.t VALUES (NULL, JSON 'null', 0.1 + 0.2, '2024-02-29 01:02:03.000004')"
    )

    finished(extract(bq, file_format=JSON))
    finished(load(bq, file_format=JSON, schema=bq.get_table("p.us.t").schema))

    text = gcs.bucket("files").blob("part-000000000000").download_as_text()
    assert text == '{"j":null,"f":0.3,"d":"2024-02-29T01:02:03.000004"}\n'
    assert sandbox.rows("p.eu.t") == [
        {"n": 7, "j": None, "f": 0.3, "d": datetime(2024, 2, 29, 1, 2, 3, 4)}
    ]


def test_a_reused_prefix_loads_stale_files(sandbox, bq):
    sandbox.rows_per_file = 2
    sandbox.create_table("p.us.t", "id:INT64,day:DATE", days(1, 2, 3, 4, 5), **BY_DAY)

    assert finished(extract(bq)).destination_uri_file_counts == [3]
    assert finished(extract(bq, "p.us.t$20240601")).destination_uri_file_counts == [1]
    job = finished(load(bq))

    assert (job.input_files, job.output_rows) == (3, 4)


def test_files_do_not_hold_ingestion_time(sandbox, bq):
    for name in ("p.us.t", "p.eu.t"):
        sandbox.create_table(name, "id:INT64", timePartitioning={"type": "DAY"})
    sandbox.append_rows("p.us.t$20200101", [{"id": 1}])

    finished(extract(bq))
    finished(load(bq))
    finished(load(bq, "p.eu.t$20200101"))

    assert sandbox.partitions("p.eu.t") == {"20240615": 1, "20200101": 1}


def test_an_extract_is_filtered_and_masked_with_no_error(sandbox, bq):
    secret = {"name": "secret", "type": "STRING", "policyTags": {"names": [US_TAG]}}
    rows = [{"id": 1, "secret": "a"}, {"id": 2, "secret": "b"}]
    sandbox.create_table("p.us.t", [{"name": "id", "type": "INTEGER"}, secret], rows)
    add_row_policy(sandbox, "us", "t", predicate="id = 1")
    sandbox.mask_tag(US_TAG)

    finished(extract(bq))
    finished(load(bq))

    statistics = sandbox.jobs()[0]["statistics"]
    assert statistics["rowLevelSecurityStatistics"] == {"rowLevelSecurityApplied": True}
    assert statistics["dataMaskingStatistics"] == {"dataMaskingApplied": True}
    assert sandbox.rows("p.eu.t") == [{"id": 1, "secret": None}]


@pytest.mark.parametrize(
    ("table", "rows", "complaint"),
    [
        ("p.us.t$20240601", days(1, 2), "different partitions"),
        ("p.us.t$__NULL__", [{"id": 1}], "special"),
        ("p.us.t", [*days(1), {"id": "x"}], "invalid"),
        ("p.us.t", [{"other": 1}], "no such field"),
    ],
)
def test_a_failed_load_changes_nothing(sandbox, bq, table, rows, complaint):
    sandbox.create_table("p.us.t", "id:INT64,day:DATE", days(3), description="kept", **BY_DAY)
    before, schema = sandbox.table("p.us.t"), bq.get_table("p.us.t").schema

    job = upload(bq, rows, table, schema=schema, write_disposition="WRITE_TRUNCATE")

    assert complaint in failure(job)
    assert sandbox.table("p.us.t") == before


@pytest.mark.parametrize(("disposition", "kept"), [("TRUNCATE", False), ("TRUNCATE_DATA", True)])
def test_what_a_truncating_load_keeps(sandbox, bq, disposition, kept):
    fields = [{"name": "id", "type": "INTEGER", "policyTags": {"names": [US_TAG]}}]
    extras = {
        "encryptionConfiguration": {"kmsKeyName": US_KEY},
        "tableConstraints": {"primaryKey": {"columns": ["id"]}},
    }
    sandbox.create_table("p.us.t", fields, [{"id": 1}], **extras)
    add_row_policy(sandbox, "us", "t")
    schema = [bigquery.SchemaField("id", "INT64")]

    finished(
        upload(bq, [{"id": 2}], "p.us.t", schema=schema, write_disposition=f"WRITE_{disposition}")
    )

    table = sandbox.table("p.us.t")
    assert [name in table for name in extras] == [kept, kept]
    assert ("policyTags" in table["schema"]["fields"][0]) == kept
    assert (sandbox.rows("p.us.t"), sandbox.row_policies("p.us.t")) == ([{"id": 2}], [])


def test_an_append_adds_a_column_only_when_allowed(sandbox, bq):
    sandbox.create_table("p.us.t", "id:INT64", [{"id": 1}])
    schema = [bigquery.SchemaField("id", "INT64"), bigquery.SchemaField("day", "DATE")]

    assert "Cannot add" in failure(upload(bq, days(2), "p.us.t", schema=schema))
    finished(
        upload(bq, days(2), "p.us.t", schema=schema, schema_update_options=["ALLOW_FIELD_ADDITION"])
    )
    assert sandbox.rows("p.us.t") == [{"id": 1, "day": None}, {"id": 2, "day": date(2024, 6, 2)}]


def test_csv_is_detected_loaded_and_extracted(sandbox, bq, gcs):
    text = 'id,day,note\n1,2024-06-01,"a,b"\n2,,\n'
    config = bigquery.LoadJobConfig(autodetect=True)

    finished(bq.load_table_from_file(io.BytesIO(text.encode()), "p.us.t", job_config=config))
    finished(extract(bq, file_format="CSV", uri="gs://files/t.csv"))

    assert [field.field_type for field in bq.get_table("p.us.t").schema] == [
        "INTEGER",
        "DATE",
        "STRING",
    ]
    assert gcs.bucket("files").blob("t.csv").download_as_text() == text


def test_export_data_writes_files_and_respects_overwrite(sandbox, bq):
    sandbox.create_table("p.us.t", "id:INT64,day:DATE", days(1, 2))
    sql = "EXPORT DATA OPTIONS (uri = 'gs://files/part-*', format = 'AVRO') AS SELECT * FROM us.t"

    finished(bq.query(sql))
    finished(load(bq, **FAITHFUL))

    assert sandbox.rows("p.eu.t") == sandbox.rows("p.us.t")
    exported = sandbox.jobs()[0]["statistics"]["query"]["exportDataStatistics"]
    assert exported == {"fileCount": "1", "rowCount": "2"}
    assert "overwrite" in failure(bq.query(sql))
