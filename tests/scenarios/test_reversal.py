"""A pair given the wrong way round is refused, and a failback is not."""

import pytest

import bqsync
from bqsync import State
from tests.support.changed_source import sample
from tests.support.changes import seed_days
from tests.support.site import outcome
from tests.support.tables import BY_DAY, DAYS, daily_rows, tag, tagged, tags_of

NEW_DAY = [{"id": 90, "day": "2024-01-09"}]
WINDOW = {"latest_date": "2024-01-04", "days_before_latest_day": 2}


def back(site, **options):
    """Options that sync the destination onto the source."""
    buckets = {"src_bucket": "dst_bucket", "dst_bucket": "src_bucket"} if site.crosses else {}
    swapped = {name: site.options[other] for name, other in buckets.items()}
    return site.spec(pairs=[f"{site.dst}={site.src}"], **swapped, **options)


def sync_back(site, **options):
    return bqsync.sync(back(site, **options))


def in_sync(site):
    seed_days(site)
    site.table("{src}.other", "id:INT64", [{"id": 1}])
    site.sql("CREATE VIEW `{src}.v` AS SELECT 1 AS n")
    site.sync()


def refusal(result):
    (refused,) = result.outcomes
    assert (refused.state, refused.code, result.plan.steps) == (State.REFUSED, "reversed", ())
    return refused.reason


def test_a_reversed_pair_is_refused_and_says_what_would_go(site):
    in_sync(site)
    site.load("{src}.t", [{"id": day, "day": f"2024-01-{day}"} for day in range(11, 16)])
    site.table("{src}.new", "id:INT64", [{"id": 1}])

    reason = refusal(sync_back(site, allow_mass_delete=True))

    assert "table t (5 rows and 5 partitions), table new (dropped, 1 row)" in reason
    assert site.get("{src}.t").num_rows == 20
    assert sync_back(site, allow_reverse=True).ok
    assert (site.get("{src}.t").num_rows, site.names("{src}")) == (15, ["other", "t", "v"])


def test_the_refusal_names_the_policy_tags_that_the_copy_lacks(far):
    column = {"name": "id", "type": "INT64"} | tagged(tag("us"))
    far.table("{src}.people", [column], [{"id": 1}])
    far.sync(on_unmapped_tag="strip")
    far.table("{src}.new", "id:INT64")

    assert "the policy tags of people" in refusal(sync_back(far))
    assert tags_of(far, "{src}.people") == {"id": tag("us")}


@pytest.mark.parametrize(
    "change",
    sample(
        [
            "UPDATE `{src}.t` SET total = 2 WHERE id = 30",
            "DELETE FROM `{src}.t` WHERE day = '2024-01-02'",
            "ALTER TABLE `{src}.t` ADD COLUMN extra INT64",
            "CREATE OR REPLACE TABLE `{src}.other` AS SELECT 2 AS id",
            "CREATE OR REPLACE VIEW `{src}.v` AS SELECT 2 AS n",
            "CREATE FUNCTION `{src}.f`() AS (1)",
        ],
        3,
    ),
)
def test_any_change_to_the_old_source_counts(near, change):
    in_sync(near)
    near.sql(change)

    assert "--allow-reverse" in refusal(sync_back(near))


def test_the_roles_can_change_again_and_again(near):
    in_sync(near)
    forward, backward = (
        (near.try_sync, "{src}", "{dst}"),
        (lambda: sync_back(near), "{dst}", "{src}"),
    )

    for (sync, source, _), (wrong_way, *_) in [(backward, forward), (forward, backward)] * 2:
        near.load(f"{source}.t", NEW_DAY)
        assert outcome(sync(), "t").state is State.COPIED
        near.load(f"{source}.t", NEW_DAY)
        refusal(wrong_way())
        assert sync().ok
        near.assert_same_rows()


def test_a_failback_brings_back_what_changed_at_the_copy(site):
    in_sync(site)
    site.load("{dst}.t", NEW_DAY)
    site.sql("DROP TABLE `{dst}.other`")
    site.sql("CREATE OR REPLACE VIEW `{dst}.v` AS SELECT 2 AS n")

    assert sync_back(site).ok

    assert site.names("{src}") == ["t", "v"]
    assert site.sql("SELECT n FROM `{src}.v`") == [{"n": 2}]
    site.assert_same_rows()
    assert sync_back(site).plan.steps == ()


@pytest.mark.parametrize("pruned", [False, True])
def test_a_copy_of_some_days_does_not_remove_the_others(near, pruned):
    near.table("{src}.t", DAYS, daily_rows(), timePartitioning=BY_DAY)
    for day in "123":
        near.table(f"{{src}}.events_2024010{day}", DAYS, daily_rows(1))
    if pruned:
        near.sync()
    near.sync(**WINDOW, window_shards=True, prune_outside_window=pruned)

    assert "the other days of t;" in refusal(sync_back(near))
    assert sync_back(near, **WINDOW, window_shards=True).ok
    assert sync_back(near, table_or_views_to_copy=["^events_"]).ok
    assert (near.get("{src}.t").num_rows, len(near.names("{src}"))) == (4, 4)


@pytest.mark.parametrize("backfilled", [False, True])
def test_a_failback_after_windowed_nights_needs_every_change_to_have_been_copied(near, backfilled):
    near.table("{src}.t", DAYS, daily_rows(), timePartitioning=BY_DAY)
    near.sync()
    near.load("{src}.t", daily_rows(2)[0 if backfilled else 1 :])
    near.sync(**WINDOW)
    near.load("{src}.t", daily_rows()[3:])
    near.sync(**WINDOW | {"days_before_latest_day": 0})
    near.load("{dst}.t", daily_rows(2)[1:])

    assert [o.code for o in sync_back(near).outcomes if o.code] == ["reversed"] * backfilled
