"""A copy made by an earlier release upgrades with nothing lost and nothing needlessly copied."""

import pytest

import bqsync
from bqsync import State
from bqsync.read.unchanged import MANY_OBJECTS
from tests.support.backups import Backups, contents
from tests.support.changes import BY_DAY, WITH_TIME_COLUMN, copied
from tests.support.releases import FIRST, SECOND, Release
from tests.support.saved_plans import Review
from tests.support.site import LEDGER, outcome

ROWS = [
    {"id": 10 * day + n, "day": f"2024-01-0{day}", "total": 1, "updated_at": 1}
    for day in (1, 2, 3)
    for n in range(2)
]
NEW_DAY = [{"id": 90, "day": "2024-01-09"}]
WINDOW = {"latest_date": "2024-01-03", "days_before_latest_day": 1}
WINDOW_FLAGS = ("--latest-date=2024-01-03", "--days-before-latest-day=1")

both_releases = pytest.mark.parametrize("commit", [FIRST, SECOND])
second_release = pytest.mark.parametrize("commit", [SECOND])


@pytest.fixture(scope="module")
def releases(tmp_path_factory):
    started = {}

    def release(commit):
        if commit not in started:
            started[commit] = Release(commit, tmp_path_factory.mktemp(commit))
        return started[commit]

    yield release
    for each in started.values():
        each.close()


@pytest.fixture
def old(releases, commit, near, sandbox, clock):
    """Run a command of the earlier release on the pair, an hour from what comes before or after."""
    release = releases(commit)

    def run(command, *flags):
        clock.sleep(3600)
        release.run(sandbox, clock, command, f"{near.src}={near.dst}", *flags)
        clock.sleep(3600)

    return run


def seed(site, *names, **resource):
    for name in names:
        site.sandbox.create_table(f"{site.src}.{name}", WITH_TIME_COLUMN, ROWS, **resource)


def edit(site, *statements):
    for statement in statements:
        site.sandbox.query(site.name(statement))


def update(table, row=20):
    """Return an UPDATE that changes no row count, size or time column."""
    return f"UPDATE `{table}` SET total = 2 WHERE id = {row}"


def define(site, side, name, number):
    edit(
        site,
        f"CREATE OR REPLACE VIEW `{side}.v_{name}` AS SELECT {number} AS n",
        f"CREATE OR REPLACE FUNCTION `{side}.f_{name}`() AS ({number})",
    )


def name_of(item):
    return str(item.subject.name).rpartition(".")[2]


def held(result):
    return {name_of(o): o.code for o in result.outcomes if o.state.is_fault}


def scanned(result):
    return {name_of(step) for step in result.plan.steps if "fingerprint" in step.id}


def our_labels(site):
    """Return the keys of bqsync's labels, by the name of the table or dataset that has any."""
    found = {name: site.get(f"{{dst}}.{name}").labels for name in site.names("{dst}")}
    found[""] = site.bq.get_dataset(site.dst).labels
    keys = {name: [k for k in labels if k.startswith("bqsync")] for name, labels in found.items()}
    return {name: ours for name, ours in keys.items() if ours}


def assert_nothing_read_or_copied(site, result):
    assert site.sandbox.usage.jobs["copy"] == result.cost.bytes_moved == 0
    assert result.cost.bytes_scanned == 0


def sync_back(site, **options):
    return bqsync.sync(site.spec(pairs=[f"{site.dst}={site.src}"], **options))


@both_releases
def test_a_copy_edited_on_both_sides(near, old, sandbox):
    same = ["same", "same_whole", *(f"same_{n}" for n in range(2))]
    edited = ["updated", "deleted", "day_deleted", "both", "dropped_and_edited", "whole_updated"]
    seed(near, "same", "modified", "shrunk", "grown", "dropped", *edited[:-1], **BY_DAY)
    seed(near, *same[1:], "whole_modified", "whole_updated")
    for name in ("same", "modified", "edited"):
        define(near, "{src}", name, 1)
    edit(near, "CREATE VIEW `{src}.v_dropped` AS SELECT 1 AS n")
    edit(near, "CREATE VIEW `{src}.v_spare` AS SELECT 1 AS n")
    assert len(near.names("{src}")) >= MANY_OBJECTS
    old("sync")
    old("sync")
    assert "bqsync-mark" in our_labels(near)[""]
    edit(
        near,
        *map(update, ("{src}.modified", "{src}.whole_modified", "{src}.both")),
        *map(update, ("{dst}.updated", "{dst}.whole_updated", "{dst}.dropped_and_edited")),
        update("{dst}.both", row=30),
        "DELETE `{src}.shrunk` WHERE id = 20",
        "DELETE `{dst}.deleted` WHERE id = 20",
        "DELETE `{dst}.day_deleted` WHERE day = '2024-01-02'",
        "DROP TABLE `{src}.dropped`",
        "DROP TABLE `{src}.dropped_and_edited`",
        "DROP VIEW `{src}.v_dropped`",
        "CREATE TABLE `{dst}.theirs` AS SELECT 1 AS id",
        "CREATE VIEW `{dst}.v_theirs` AS SELECT 1 AS id",
    )
    sandbox.append_rows(f"{near.src}.grown", NEW_DAY)
    define(near, "{src}", "modified", 2)
    define(near, "{dst}", "edited", 3)
    before = contents(near)
    # Refilling a day destroys nothing.
    edited.remove("day_deleted")
    kept = [*edited, "v_edited", "f_edited()", "theirs", "v_theirs"]
    expected = {*edited, "v_edited", "f_edited"}

    result = near.try_sync()

    assert held(result).keys() == expected
    assert {held(result)[name] for name in edited} == {"edited"}
    changed = {"modified": "20240102", "shrunk": "20240102", "grown": "20240109"}
    changed |= {"whole_modified": "", "day_deleted": "20240102"}
    assert {name: copied(result, name) for name in changed} == {n: [p] for n, p in changed.items()}
    assert sandbox.usage.jobs["copy"] == len(changed)
    assert scanned(result) <= {*edited}
    near.assert_same_rows(*same, *changed)
    assert near.sql("SELECT n, `{dst}.f_modified`() AS f FROM `{dst}.v_modified`") == [
        {"n": 2, "f": 2}
    ]
    assert our_labels(near).keys() <= {*edited, "dropped"}

    retry = near.try_sync()

    assert held(retry) == held(result)
    assert retry.cost.bytes_moved == 0
    now = contents(near)
    assert {name: now[name] for name in kept} == {name: before[name] for name in kept}
    assert not {"dropped", "v_dropped"} & now.keys()

    near.assert_synced(allow_overwrite=True)

    assert our_labels(near) == {}


@both_releases
def test_an_unchanged_copy_loses_its_stamps_and_stays_ours(near, old):
    seed(near, "daily", **BY_DAY, labels={"team": "a"})
    seed(near, "whole")
    near.table("{src}.empty", "id:INT64")
    define(near, "{src}", "one", 1)
    old("sync")
    assert our_labels(near).keys() >= {"daily", "whole"}
    assert bqsync.status(near.spec()).datasets[0].state == "in sync"

    assert_nothing_read_or_copied(near, near.sync())

    assert our_labels(near) == {}
    assert near.get("{dst}.daily").labels == {"team": "a"}
    near.assert_converged()
    edit(near, update("{src}.daily"), update("{src}.whole"))
    define(near, "{src}", "one", 2)
    assert copied(near.assert_synced(), "daily") == ["20240102"]


@both_releases
def test_a_first_run_on_one_table_leaves_the_other_objects_ours(near, old):
    seed(near, "first", "later", **BY_DAY)
    define(near, "{src}", "one", 1)
    old("sync")
    define(near, "{src}", "one", 2)
    old("sync")
    edit(near, update("{src}.later"))
    define(near, "{src}", "one", 3)

    near.sync(table_or_views_to_copy=["^first$"])

    assert copied(near.assert_synced(), "later") == ["20240102"]


@both_releases
def test_what_a_shallow_check_let_pass_is_found(near, old):
    seed(near, "t", **BY_DAY)
    old("sync")
    edit(near, update("{src}.t"))
    old("sync", "--time-columns=updated_at")
    assert near.rows("{dst}.t") != near.rows("{src}.t")

    assert copied(near.assert_synced()) == ["20240102"]


@both_releases
def test_the_stamps_of_a_window(near, old):
    seed(near, "backfilled", "edited", **BY_DAY)
    old("sync")
    seed(near, "recent", **BY_DAY)
    edit(near, update("{src}.backfilled", row=10), "DELETE `{src}.backfilled` WHERE id = 30")
    edit(near, "DELETE `{src}.edited` WHERE id = 30")
    old("sync", *WINDOW_FLAGS)
    assert "bqsync-window-stamp" in our_labels(near)["backfilled"]
    edit(near, update("{dst}.edited", row=10))
    rows = near.rows("{dst}.edited")

    assert_nothing_read_or_copied(near, near.sync(**WINDOW))
    result = near.try_sync()

    assert copied(result, "backfilled") == copied(result, "recent") == ["20240101"]
    near.assert_same_rows("backfilled", "recent")
    assert (held(result), near.rows("{dst}.edited")) == ({"edited": "edited"}, rows)


@both_releases
def test_days_that_a_rolling_window_has_left_behind_stay_ours(near, old):
    seed(near, "t", **BY_DAY)
    old("sync", "--latest-date=2024-01-02", "--days-before-latest-day=1")
    old("sync", *WINDOW_FLAGS)
    edit(near, update("{src}.t", row=10))

    assert copied(near.assert_synced()) == ["20240101"]


@second_release
def test_filtered_tables(near, old, tmp_path):
    names = ["same", "modified", "edited"]
    seed(near, *names, **BY_DAY)
    config = tmp_path / "bqsync.toml"
    config.write_text('[[rules]]\ntables = "."\nwhere = "id >= 21"\n')
    old("sync", f"--config={config}")
    edit(near, update("{src}.modified", row=30), update("{dst}.edited", row=30))
    rows = near.rows("{dst}.edited")

    result = near.try_sync(rules=[{"tables": ".", "where": "id >= 21"}])

    assert (held(result), near.rows("{dst}.edited")) == ({"edited": "edited"}, rows)
    assert near.rows("{dst}.modified") == rows
    assert (copied(result, "same"), copied(result, "modified")) == ([], ["20240103"])
    assert not [s.id for s in result.plan.steps if s.bytes_billed and ".same" in str(s.subject)]
    assert our_labels(near)["same"] == ["bqsync-rules"]


@both_releases
def test_a_failback_over_stamps(near, old, sandbox):
    seed(near, "t", "same", **BY_DAY)
    define(near, "{src}", "one", 1)
    old("sync")
    edit(near, update("{dst}.t"))
    sandbox.append_rows(f"{near.dst}.t", NEW_DAY)
    define(near, "{dst}", "one", 2)
    rows = near.rows("{dst}.t")

    result = sync_back(near)

    assert held(result) == {}
    assert (copied(result), copied(result, "same")) == (["20240102", "20240109"], [])
    assert near.rows("{src}.t") == rows
    assert near.sql("SELECT n FROM `{src}.v_one`") == [{"n": 2}]
    assert sync_back(near).plan.steps == ()


@second_release
@pytest.mark.parametrize(
    "change",
    [
        update("{src}.t"),
        "DELETE `{src}.t` WHERE id = 20",
        "DELETE `{src}.t` WHERE day = '2024-01-02'",
    ],
    ids=["update", "row", "day"],
)
def test_a_swapped_pair_is_refused_over_stamps(near, old, change):
    seed(near, "t", **BY_DAY)
    old("sync")
    edit(near, change)
    rows = near.rows("{src}.t")

    assert [o.code for o in sync_back(near).outcomes] == ["reversed"]
    assert near.rows("{src}.t") == rows


@second_release
def test_a_detached_pair_stays_detached_and_can_fail_back(near, old):
    seed(near, "t", "same", **BY_DAY)
    old("sync")
    old("detach")
    edit(near, update("{dst}.t"))
    rows = near.rows("{dst}.t")

    assert [o.code for o in near.try_sync().outcomes] == ["detached"]
    result = sync_back(near)

    assert held(result) == {}
    assert sync_back(near).plan.steps == ()
    assert near.rows("{src}.t") == near.rows("{dst}.t") == rows


@second_release
def test_a_detached_pair_does_not_fail_back_over_later_writes(near, old):
    seed(near, "t", **BY_DAY)
    old("sync")
    old("detach")
    edit(near, update("{src}.t"))
    rows = near.rows("{src}.t")

    assert [o.code for o in sync_back(near).outcomes] == ["reversed"]
    assert near.rows("{src}.t") == rows


@second_release
@pytest.mark.parametrize("upgraded_first", [False, True])
def test_a_backup_is_restored(near, old, upgraded_first):
    seed(near, "t", "dropped", "same", **BY_DAY)
    define(near, "{src}", "one", 1)
    old("sync")
    backups, before = Backups(near), contents(near)
    edit(near, "DELETE `{src}.t` WHERE id = 20", "DROP TABLE `{src}.dropped`")
    define(near, "{src}", "one", 2)
    old("sync", f"--backup-dataset={backups.dataset}")
    (run,) = backups.runs()
    if upgraded_first:
        near.sync()

    backups.restore(run.run)

    backups.assert_restored(before, run.run)
    # A stamp has only a digest of its source's name, so a table with no record becomes no one's.
    assert held(near.try_sync()) == ({} if upgraded_first else {"t": "not-ours"})
    assert contents(near)["dropped"] == before["dropped"]
    near.assert_synced(allow_overwrite=True)


@second_release
def test_a_saved_plan_is_applied(near, old, tmp_path):
    seed(near, "t", "dropped", "same", **BY_DAY)
    define(near, "{src}", "one", 1)
    old("sync")
    edit(near, "DELETE `{src}.t` WHERE id = 20", "DROP TABLE `{src}.dropped`")
    seed(near, "new")
    define(near, "{src}", "one", 2)
    review = Review(near, tmp_path)
    old("plan", f"--out={review.file}")

    result = review.apply()

    assert held(result) == {}
    assert (copied(result), outcome(result, "dropped").state) == (["20240102"], State.REMOVED)
    assert f"{near.dst}.{LEDGER}" in near.sandbox.tables(near.dst)
    assert_nothing_read_or_copied(near, near.assert_synced())
