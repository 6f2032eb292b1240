"""Every template's output, through Google's own analyser."""

import re

import pytest

from bqsync.insights.profile.measures import measures
from bqsync.model.names import DatasetName
from bqsync.model.schema import normal_fields
from bqsync.sql.templates import render
from tests.support.analyser import start_analyser

pytestmark = pytest.mark.xdist_group("zetasql")

USERS = [{"allowed": [], "denied": []}, {"allowed": ["allow_0", "allow_1"], "denied": ["deny_0"]}]
TYPES = "INTEGER FLOAT NUMERIC BIGNUMERIC BOOLEAN STRING BYTES DATE DATETIME TIME TIMESTAMP JSON"


def typed(kind, *names):
    return [{"name": name, "type": kind} for name in names]


def record(name, fields, mode="NULLABLE"):
    return [{"name": name, "type": "RECORD", "fields": fields, "mode": mode}]


def check(sql, fields):
    """The analyser takes no parameters, and finds a table only by one quoted name."""
    sql = re.sub(r"@(since|until)\b", "TIMESTAMP '2024-01-01'", sql)
    sql = re.sub(r"@\w+", "'text'", sql)
    analyser = start_analyser()
    analyser.parse(sql)
    analyser.check(re.sub(r"(?m)^FROM `\S+", "FROM `t`", sql), {"t": fields})


@pytest.mark.parametrize(
    ("template", "users", "datasets", "lookback_days"),
    [
        ("job_history", USERS[0], [], 0),
        ("job_history", USERS[1], ["p.d"], 150),
        ("organization_projects", USERS[1], ["p.d", "p.e"], 150),
    ],
)
def test_job_history(template, users, datasets, lookback_days):
    table = typed("STRING", "project_id", "dataset_id", "table_id")
    texts = ("job_id", "parent_job_id", "user_email", "job_type", "statement_type", "query")
    fields = [
        *typed("STRING", *texts),
        *typed("STRING", "project_id", "principal_subject", "query_dialect"),
        *typed("TIMESTAMP", "creation_time", "end_time"),
        *typed("BOOLEAN", "continuous", "cache_hit"),
        *typed("INTEGER", "total_bytes_billed"),
        *record("session_info", typed("STRING", "session_id")),
        *record("error_result", typed("STRING", "reason")),
        *record("destination_table", table),
        *record("referenced_tables", table, "REPEATED"),
        *record("labels", typed("STRING", "key", "value"), "REPEATED"),
    ]
    names = {"project": "a-1", "region": "region-us", "own_label": "b", "refresh_prefix": "c"}
    for is_exhaustive in (False, True):
        scope = {"datasets": datasets, "by_name": is_exhaustive, "every_project": is_exhaustive}
        check(render(template, lookback_days=lookback_days, **scope, **names, **users), fields)


@pytest.mark.parametrize(("users", "is_sharded"), [(USERS[0], False), (USERS[1], True)])
def test_audit_entries(users, is_sharded):
    payload = typed("STRING", "serviceName", "methodName", "resourceName", "metadataJson")
    payload += record("authenticationInfo", typed("STRING", "principalEmail"))
    fields = typed("TIMESTAMP", "timestamp") + record("protopayload_auditlog", payload)
    fields += typed("STRING", "_TABLE_SUFFIX") if is_sharded else []
    check(render("audit_entries", table="p.d.t", is_sharded=is_sharded, **users), fields)


@pytest.mark.parametrize("approximate", [False, True])
def test_profile_of_every_type(approximate):
    scalars = [{"name": k, "type": k} for k in (*TYPES.split(), "GEOGRAPHY", "INTERVAL")]
    fields = normal_fields([*scalars, *record("r", scalars), *record("a", scalars, "REPEATED")])
    columns = list(measures(fields, approximate=approximate))
    options = {"condition": "TRUE", "distributions": approximate}
    check(render("profile", table="p.d.t", columns=columns, **options), fields)
    check(render("profile", table="p.d.t", columns=[], condition=None), fields)


def test_profile_partitions():
    sql = render("profile_partitions", dataset=DatasetName("a-1", "d"), tables=["t", "it's"])
    check(
        sql,
        typed("STRING", "table_name", "partition_id")
        + typed("INTEGER", "total_rows", "total_logical_bytes"),
    )
