import json

import pytest
import requests
from google.auth.credentials import AnonymousCredentials
from google.cloud import logging

from bqsync.sandbox.history.filters import compile_filter
from tests.sandbox.clients import finished

METADATA = (
    'protoPayload.metadata."@type"="type.googleapis.com/google.cloud.audit.BigQueryAuditMetadata"'
)
JOB_CHANGES = f"{METADATA} AND protoPayload.metadata.jobChange:*"


@pytest.fixture
def log(sandbox):
    options = {"api_endpoint": sandbox.url}
    return logging.Client(
        project="p", credentials=AnonymousCredentials(), client_options=options, _use_grpc=False
    )


@pytest.fixture(autouse=True)
def activity(sandbox, bq, clock):
    sandbox.create_table("p.us.t", "id:INT64")
    sandbox.create_view("p.us.v", "SELECT id FROM p.us.t")
    yesterday = clock.now - 86_400
    sandbox.seed_job(project="p", user="ann@example.com", query="SELECT 1", created=yesterday)
    finished(bq.query("SELECT id FROM us.v"))
    finished(bq.copy_table("p.us.t", "p.eu.t"))


def list_entries(sandbox, **body):
    return requests.post(
        f"{sandbox.url}/v2/entries:list", json={"resourceNames": ["projects/p"], **body}
    )


def test_the_jobs_view_shows_all_but_cross_region_copies(sandbox):
    rows = sandbox.query(
        "SELECT user_email FROM `p`.`region-us`.INFORMATION_SCHEMA.JOBS ORDER BY creation_time"
    )

    assert [row["user_email"] for row in rows] == ["ann@example.com", "sandbox@example.com"]


def test_jobs_are_audited(log):
    entries = log.list_entries(
        filter_=f'{JOB_CHANGES} timestamp>="2024-06-15T00:00:00Z"', page_size=1
    )

    query, copy = (entry.payload["metadata"]["jobChange"]["job"] for entry in entries)
    assert query["jobStats"]["queryStats"]["referencedViews"] == ["projects/p/datasets/us/tables/v"]
    assert copy["jobConfig"]["tableCopyConfig"]["sourceTables"] == [
        "projects/p/datasets/us/tables/t"
    ]


def test_the_second_page_is_empty_and_reads_are_limited(sandbox):
    sandbox.enable_quotas(log_reads_per_minute=2)

    token = list_entries(sandbox, pageSize=1).json()["nextPageToken"]

    assert list(list_entries(sandbox, pageSize=1, pageToken=token).json()) == ["nextPageToken"]
    assert list_entries(sandbox).status_code == 429


@pytest.mark.parametrize(
    ("partitioned", "suffixes"), [(True, [""]), (False, ["_20240614", "_20240615"])]
)
def test_the_log_is_exported_as_a_sink_would(sandbox, partitioned, suffixes):
    sandbox.export_audit_logs("p.audit", partitioned=partitioned)

    tables = sandbox.tables("p.audit")
    assert tables == [f"p.audit.cloudaudit_googleapis_com_data_access{s}" for s in suffixes]
    first = sandbox.rows(tables[0])[0]["protopayload_auditlog"]
    config = json.loads(first["metadataJson"])["jobChange"]["job"]["jobConfig"]
    assert config["queryConfig"]["query"] == "SELECT 1"


def test_written_entries_are_kept(sandbox, log):
    log.logger("runs").log_struct({"copied": 3}, resource=logging.Resource("global", {}))

    assert {"copied": 3} in [entry["jsonPayload"] for entry in sandbox.log_entries]


@pytest.mark.parametrize(
    ("text", "matches"),
    [
        ("", True),
        ('a.b="x y" n=1', True),
        ('a.b="no" AND n=2 OR n=1', False),
        ('a.b=("no" OR "x y") AND NOT a.c:*', True),
        ('tags:"RE" AND tags=~"^bl"', True),
        ('timestamp>"2024-01-01T01:00:00+02:00" severity>=INFO', True),
    ],
)
def test_filters(text, matches):
    entry = {
        "a": {"b": "x y"},
        "n": 1,
        "tags": ["red", "blue"],
        "timestamp": "2024-01-01T00:00:00Z",
        "severity": "ERROR",
    }

    assert compile_filter(text)(entry) == matches
