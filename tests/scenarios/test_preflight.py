"""Every problem that would stop a run is listed at once, before the first write."""

import json
import re
from datetime import UTC, datetime

import pytest

import bqsync
from bqsync.errors import PreflightError, UsageError
from tests.support.changed_source import BY_DAY


def problems(site, kind=PreflightError, **options):
    with pytest.raises(kind) as raised:
        site.try_sync(**options)
    assert not site.sandbox or site.sandbox.writes == []
    return raised.value.problems


def assert_lists(found, *patterns):
    assert len(found) == len(patterns), found
    for pattern in patterns:
        assert any(re.search(pattern, problem) for problem in found), (pattern, found)


def test_every_problem_is_in_one_list(far, sandbox):
    sandbox.create_table(f"{far.src}.shops", "id:INT64", [{"id": 1}])
    sandbox.create_dataset("old-p.asia", "asia-east1")
    sandbox.deny("bigquery.tables.export", f"{far.src}*")
    sandbox.deny("bigquery.jobs.create")
    pairs = [
        f"{far.src}={far.dst}",
        "old-p.asia=new-p.absent",
        f"old-p.typo={far.dst}",
        "old-p.none_*=new-p.none_*",
        "old-p.lonely=",
    ]

    found = problems(
        far,
        UsageError,
        pairs=pairs,
        src_bucket="no-such-bucket",
        dst_bucket="us-stage",
        table_or_views_to_exclude=["("],
        latest_date="yesterday",
        concurrency=0,
    )

    assert_lists(
        found,
        "old-p.lonely.* lists of equal length",
        "is not a regular expression",
        "--concurrency: 0 is too small",
        "'yesterday' is not a date; write it as",
        "is the destination of 2 sources",
        r"no dataset matches old-p.none_\*",
        "the source old-p.typo does not exist",
        "new-p.absent does not exist; create it, or give --dst-location",
        "the sources lie in different locations",
        "gs://no-such-bucket does not exist; create it",
        "gs://us-stage is in US, away from its datasets; use one in EU",
        f"lacks bigquery.tables.export on the tables of {far.src}",
        "lacks bigquery.jobs.create in new-p",
    )


def test_a_us_bucket_for_an_eu_dataset_is_refused(far):
    far.table("{src}.shops", "id:INT64", [{"id": 1}])

    found = problems(far, dst_bucket=far.bucket("second-us-stage", "US"))

    assert_lists(found, "is in US, away from its datasets; use one in EU")
    assert far.names("{dst}") == []


def test_destinations_in_mixed_locations_are_refused(far):
    source, copy = (far.dataset(far.source_project, name, "US") for name in ("a", "b"))

    found = problems(far, pairs=[f"{far.src}={far.dst}", f"{source}={copy}"])

    assert_lists(found, "the destinations lie in different locations")


@pytest.mark.parametrize("pairs", [["{src}={src}"], ["{src}={dst}", "{dst}={src}"]])
def test_a_source_is_never_a_destination(near, pairs):
    found = problems(near, UsageError, pairs=[near.name(pair) for pair in pairs])

    assert all("is both a source and a destination" in problem for problem in found)


@pytest.mark.parametrize(
    ("permission", "where", "said"),
    [
        ("bigquery.datasets.get", "old-p.*", "could not be read.*grant bigquery.datasets.get"),
        ("bigquery.jobs.create", "*", "lacks bigquery.jobs.create in new-p"),
        ("bigquery.tables.export", "*", "lacks bigquery.tables.export on the tables of old-p"),
        ("bigquery.tables.updateData", "*", "lacks bigquery.tables.updateData on .* new-p"),
        ("storage.objects.delete", "*eu-stage*", "eu-stage cannot be used; grant storage.obj"),
        ("storage.buckets.get", "*eu-stage*", "eu-stage cannot be used; grant storage.buckets.get"),
    ],
)
def test_a_missing_permission_is_named(far, sandbox, permission, where, said):
    sandbox.create_table(f"{far.src}.shops", "id:INT64", [{"id": 1}])
    sandbox.create_table(f"{far.dst}.shops", "id:INT64")
    sandbox.deny(permission, where)

    assert_lists(problems(far), said)


def test_tables_outside_the_filters_need_no_permission(near, sandbox):
    for name in ("a", "b", "c", "shops"):
        sandbox.create_table(f"{near.src}.{name}", "id:INT64", [{"id": 1}])
    sandbox.deny("bigquery.tables.getData", f"{near.src}.[abc]")

    near.sync(table_or_views_to_copy=["shops"])

    near.assert_same_rows("shops")


def test_a_plan_names_the_permission_that_would_stop_its_sync(near, sandbox):
    sandbox.create_table(f"{near.src}.t", "id:INT64", [{"id": 1}])
    sandbox.deny("bigquery.tables.getData", f"{near.src}.t")

    (warning,) = near.plan().warnings

    with pytest.raises(PreflightError) as raised:
        near.try_sync()
    assert warning == f"a sync by this caller would not start: {raised.value.problems[0]}"


def test_a_bucket_without_a_lifecycle_rule_is_given_one_to_save(far, sandbox):
    sandbox.create_bucket("bare", "EU", softDeletePolicy={"retentionDurationSeconds": "0"})

    (warning,) = far.sync(dst_bucket="bare").warnings

    (rule,) = json.loads(re.search(r"\{.*\}", warning)[0])["rule"]
    assert rule["condition"] == {"age": 1, "matchesPrefix": ["bqsync/"]}


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({}, "Soft Delete"),
        ({"retentionPolicy": {"retentionPeriod": "60"}}, "Bucket Lock"),
        ({"defaultEventBasedHold": True}, "default hold"),
    ],
)
def test_a_bucket_that_keeps_removed_files_is_warned_about(far, sandbox, settings, named):
    sandbox.create_bucket("keeps", "EU", **settings)

    warnings = far.plan(dst_bucket="keeps").warnings

    assert sum(w.startswith("gs://keeps") and named in w for w in warnings) == 1


def test_missing_credentials_join_the_list():
    """The tests' GOOGLE_APPLICATION_CREDENTIALS names no file, which ends the search at once."""
    with pytest.raises(UsageError) as raised:
        bqsync.sync(bqsync.Spec(pairs=["a-p.one=b-p.two"], latest_date="soon"))

    assert_lists(raised.value.problems, "is not a date", "no credentials .*gcloud auth")


def test_a_date_window_ends_on_the_clocks_day(near, sandbox, clock):
    clock.sleep(10 * 24 * 3600)
    today = datetime.fromtimestamp(clock.now(), UTC).date()
    rows = [{"day": str(today)}, {"day": "2020-01-01"}]
    sandbox.create_table(f"{near.src}.events", "day:DATE", rows, timePartitioning=BY_DAY)

    near.sync(days_before_latest_day=1)

    assert sandbox.rows(f"{near.dst}.events") == [{"day": today}]
