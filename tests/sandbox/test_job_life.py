from datetime import UTC, date, datetime

import pytest
from google.api_core.exceptions import BadRequest, Conflict, NotFound
from google.cloud import bigquery

from bqsync.sandbox import Sandbox
from bqsync.sandbox.formats import wire
from bqsync.sandbox.jobs.statements import written_by
from tests.sandbox.clients import US_KEY, bigquery_client, failure, finished


@pytest.fixture(autouse=True)
def table(sandbox):
    sandbox.create_table("p.us.t", "id:INT64", [{"id": 1}, {"id": 2}, {"id": 3}])


def test_a_job_runs_through_one_poll_and_lands_as_it_ends(sandbox, bq):
    job = bq.copy_table("p.us.t", "p.us.copy", job_id="one")

    assert (job.state, job.done(), sandbox.table("p.us.copy")) == ("RUNNING", False, None)
    assert job.done()
    assert job.started < bq.get_table("p.us.copy").modified < job.ended
    with pytest.raises(Conflict):
        bq.copy_table("p.us.t", "p.us.other", job_id="one")


def test_a_job_ends_when_nobody_polls_it(bq, clock):
    bq.copy_table("p.us.t", "p.us.copy")
    clock.now += 2

    assert bq.get_table("p.us.copy").num_rows == 3


def test_job_latency_holds_queries_too(sandbox, bq, clock):
    sandbox.job_latency = 30
    job = bq.query("DELETE FROM us.t WHERE id > 1")

    assert [job.done(), job.done(), sandbox.row_count("p.us.t")] == [False, False, 3]
    clock.now += 30
    assert finished(job).num_dml_affected_rows == 2


def test_results_wait_for_a_slow_query_on_the_real_clock():
    with Sandbox() as sandbox:
        sandbox.job_latency = 0.02
        rows = bigquery_client(sandbox.url).query_and_wait("SELECT 1 AS n")

        assert [row.n for row in rows] == [1]


def test_a_job_is_found_only_in_its_location(sandbox, bq):
    sandbox.create_dataset("p.london", "europe-west2")
    sandbox.create_table("p.london.t", "id:INT64")
    job = bq.copy_table("p.london.t", "p.london.copy")

    assert bq.get_job(job.job_id, location="europe-west2").job_id == job.job_id
    for location in (None, "EU"):
        with pytest.raises(NotFound):
            bq.get_job(job.job_id, location=location)
    assert "not found in location EU" in failure(bq.copy_table("p.us.t", "p.us.x", location="EU"))


def test_cancelling_stops_a_load_but_not_a_copy(sandbox, bq):
    jobs = [bq.load_table_from_json([{"id": 4}], "p.us.t"), bq.copy_table("p.us.t", "p.us.copy")]
    for job in jobs:
        job.cancel()
    sandbox.finish_jobs()

    assert failure(jobs[0]).startswith("stopped")
    assert [sandbox.row_count(name) for name in ("p.us.t", "p.us.copy")] == [3, 3]


def test_listing_filters_by_state_user_time_and_parent(sandbox, bq, clock):
    sandbox.page_size = 1
    old = sandbox.seed_job(project="p", user="ann@example.com", created=clock.now - 100)
    script = finished(bq.query("SELECT 1; SELECT 2;")).job_id
    running = bq.copy_table("p.us.t", "p.us.copy").job_id

    def listed(**filters):
        return [job.job_id for job in bq.list_jobs(**filters)]

    assert listed() == [running, script]
    assert listed(all_users=True, state_filter="done") == [script, old]
    assert old not in listed(
        all_users=True, min_creation_time=datetime.fromtimestamp(clock.now, UTC)
    )
    assert len(listed(parent_job=script)) == 2


def test_results_are_paged(bq, monkeypatch):
    monkeypatch.setattr(wire, "ROWS_PER_PAGE", 2)
    sql = "SELECT id FROM us.t ORDER BY id"
    job = bq.query(sql)

    for rows in (
        bq.query_and_wait(sql),
        job.result(),
        bq.list_rows(job.destination),
        bq.list_rows("p.us.t"),
    ):
        assert [row.id for row in rows] == [1, 2, 3]


def test_ranges_intervals_and_geographies_reach_the_client(sandbox, bq):
    fields = [
        {"name": "r", "type": "RANGE", "rangeElementType": {"type": "DATE"}},
        {"name": "i", "type": "INTERVAL"},
        {"name": "g", "type": "GEOGRAPHY"},
    ]
    sandbox.create_table(
        "p.us.odd", fields, [{"r": {"start": "2024-01-01"}, "i": "P1Y2D", "g": "POINT(1 2)"}]
    )

    (row,) = bq.list_rows("p.us.odd")

    assert row.r == {"start": date(2024, 1, 1), "end": None}
    assert (row.i.years, row.i.days, row.g) == (1, 2, "POINT(1 2)")


def test_a_dry_run_leaves_no_job(sandbox, bq):
    config = bigquery.QueryJobConfig(dry_run=True)

    assert bq.query("SELECT id FROM us.t", config).total_bytes_processed == 24
    assert (sandbox.jobs(), sandbox.writes) == ([], [])
    with pytest.raises(BadRequest):
        bq.query("SELECT missing FROM us.t", config)


def test_a_script_takes_no_destination_key(bq):
    config = bigquery.QueryJobConfig()
    config.destination_encryption_configuration = bigquery.EncryptionConfiguration(US_KEY)

    assert finished(bq.query("SELECT 1", config)).location == "US"
    assert "scripts" in failure(bq.query("SELECT 1; SELECT 2", config))


@pytest.mark.parametrize(
    ("sql", "written"),
    [
        ("SELECT 'DELETE FROM d.t' -- ; DROP TABLE d.t", None),
        ("CREATE TEMP FUNCTION f() AS (1); SELECT f()", None),
        ("BEGIN TRANSACTION; MERGE `q`.`d`.`a b` USING x ON FALSE", "q.d.a b"),
        ("/* new */ CREATE OR REPLACE MATERIALIZED VIEW IF NOT EXISTS d.v AS SELECT 1", "p.d.v"),
        ("EXPORT DATA OPTIONS (uri = 'gs://b/*') AS SELECT 1", ""),
    ],
)
def test_the_log_knows_what_sql_writes(sql, written):
    assert written_by(sql, "p") == written
