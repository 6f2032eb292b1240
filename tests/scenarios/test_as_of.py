"""With --as-of, every table arrives as it was at one instant."""

import itertools
import random

import pytest

from bqsync import State, UsageError
from bqsync.report.sync.documents import sync_document
from tests.support.changed_source import sample
from tests.support.site import outcome
from tests.support.tables import BY_DAY, DAY_MS, DAYS, daily_rows


def now(sandbox):
    return sandbox.query("SELECT CURRENT_TIMESTAMP() AS now")[0]["now"]


def arrange(site):
    site.sandbox.create_table(f"{site.src}.t", DAYS, daily_rows(), timePartitioning=BY_DAY)
    return site.rows("{src}.t"), now(site.sandbox)


@pytest.mark.parametrize(("seed", "rate"), sample(itertools.product(range(10), (0.05, 0.5)), 1))
def test_tables_match_while_a_writer_adds_to_both(site, sandbox, seed, rate):
    names, dice, ids = ("orders", "lines"), random.Random(seed), itertools.count(100)
    for name in names:
        sandbox.create_table(f"{site.src}.{name}", DAYS, daily_rows(), timePartitioning=BY_DAY)

    def write(_call):
        if dice.random() < rate:
            row = {"id": next(ids), "day": f"2024-01-0{dice.randint(4, 5)}"}
            for name in names:
                sandbox.append_rows(f"{site.src}.{name}", [row])

    sandbox.before_call.append(write)
    for _night in range(2):
        result = site.sync(as_of="now")

        assert site.rows("{dst}.orders") == site.rows("{dst}.lines")
        assert site.verify(as_of=sync_document(result)["as_of"]).verdict == "equal"
    sandbox.before_call.clear()
    site.assert_synced()


def test_a_table_that_has_not_changed_since_takes_its_free_route(site, sandbox):
    arrange(site)

    site.assert_synced(as_of="now")

    assert not [job for job in sandbox.jobs() if "SYSTEM_TIME" in str(job["configuration"])]


@pytest.mark.parametrize(
    "change",
    [
        "UPDATE `{src}.t` SET id = 9 WHERE day = '2024-01-02'",
        "DELETE `{src}.t` WHERE day = '2024-01-02'",
        "INSERT `{src}.t` VALUES (9, '2024-01-09')",
        "ALTER TABLE `{src}.t` ADD COLUMN note STRING",
        "CREATE OR REPLACE TABLE `{src}.t` PARTITION BY day AS SELECT -id id, day FROM `{src}.t`",
    ],
)
def test_a_copy_goes_back_to_an_instant_and_forward_again(near, change):
    then, instant = arrange(near)
    near.sql(change)
    near.assert_synced()

    result = near.sync(as_of=instant)

    assert near.rows("{dst}.t") == then and result.as_of == instant
    assert near.verify(as_of=instant).verdict == "equal"
    near.assert_converged(as_of=instant)
    near.assert_synced()


def test_only_the_partitions_that_differ_move(far, sandbox):
    arrange(far)
    far.sync()
    sandbox.append_rows(f"{far.src}.t", daily_rows(1))
    instant = now(sandbox)
    sandbox.append_rows(f"{far.src}.t", daily_rows(3))

    found = outcome(far.sync(as_of=instant), "t")

    assert [name for name, state in found.partitions.items() if state == "copied"] == ["20240101"]
    assert sandbox.row_count(f"{far.dst}.t") == 5


def test_rules_apply_to_the_past_too(near, sandbox):
    _, instant = arrange(near)
    near.sql("UPDATE `{src}.t` SET id = 0 WHERE TRUE")
    near.options |= {"as_of": instant, "rules": [{"tables": "t", "where": "id > 2"}]}

    near.sync()

    assert sorted(row["id"] for row in sandbox.rows(f"{near.dst}.t")) == [3, 4]
    near.assert_converged()
    near.sync(as_of=None, allow_mass_delete=True)
    assert sandbox.rows(f"{near.dst}.t") == []


@pytest.mark.parametrize(
    "where",
    [
        "id IN (SELECT id FROM sales.chosen)",
        "EXISTS (SELECT 1 FROM `old-p.sales.chosen` AS c WHERE c.id = t.id)",
        "id IN (WITH c AS (SELECT id FROM sales.chosen) SELECT id FROM c JOIN sales.t USING (id))",
        "id = 2 AND CURRENT_DATE('UTC') <= '{today}' AND CURRENT_DATE <= '{today}'",
        "id = 2 AND GREATEST(DATE(CURRENT_TIMESTAMP()), DATE(CURRENT_DATETIME())) <= '{today}'",
    ],
)
def test_a_rule_reads_other_tables_and_the_clock_at_the_instant(near, sandbox, clock, where):
    sandbox.create_table(f"{near.src}.chosen", "id:INT64", [{"id": 2}])
    _, instant = arrange(near)
    near.sql("UPDATE `{src}.chosen` SET id = 3 WHERE TRUE")
    clock.sleep(2 * DAY_MS / 1000)
    rule = {"tables": "^t$", "where": where.format(today=instant.date())}
    near.options |= {"as_of": instant, "rules": [rule]}

    assert outcome(near.sync(), "t").warnings == ()

    assert [row["id"] for row in sandbox.rows(f"{near.dst}.t")] == [2]
    for sql in (job["configuration"].get("query", {}).get("query", "") for job in sandbox.jobs()):
        # BigQuery refuses a statement that reads one table at two times.
        assert "JOIN" not in sql or "chosen" not in sql or sql.count("SYSTEM_TIME") == 3
    assert near.verify().verdict == "equal"


def test_a_mask_reads_the_past_too_and_an_array_of_the_row_is_no_table(near, sandbox):
    near.sql(
        "CREATE TABLE `{src}.chosen` AS SELECT 2 AS id;"
        "CREATE TABLE `{src}.t` AS SELECT 0 AS n, STRUCT([1] AS ids) AS home"
    )
    instant = now(sandbox)
    near.sql("UPDATE `{src}.chosen` SET id = 3 WHERE TRUE")
    mask = {"n": "sql:(SELECT MAX(id) FROM sales.chosen)"}
    rule = {"tables": "^t$", "where": "EXISTS (SELECT 1 FROM home.ids)", "mask": mask}

    near.sync(as_of=instant, rules=[rule, {"tables": ".", "keep": ["*"]}])

    assert [row["n"] for row in sandbox.rows(f"{near.dst}.t")] == [2]


def test_a_rule_that_reads_a_view_is_refused(near):
    near.sql("CREATE VIEW `{src}.v` AS SELECT 2 AS id")
    arrange(near)
    rule = {"tables": "^t$", "where": "id IN (SELECT id FROM sales.v)"}

    assert outcome(near.try_sync(as_of="now", rules=[rule]), "t").code == "as-of"


@pytest.mark.parametrize("why", ["new", "too old", "dropped column", "had a row policy"])
def test_a_table_that_cannot_be_read_at_the_instant_is_refused(near, sandbox, clock, why):
    _, instant = arrange(near)
    if why == "new":
        near.sql("DROP TABLE `{src}.t`")
        arrange(near)
    elif why == "dropped column":
        near.sql("ALTER TABLE `{src}.t` DROP COLUMN id")
    elif why == "too old":
        clock.sleep(8 * 24 * 3600)
    else:
        near.sql(
            "CREATE ROW ACCESS POLICY p ON `{src}.t` GRANT TO ('domain:x.test') FILTER USING (TRUE)"
        )
        near.sql("DROP ALL ROW ACCESS POLICIES ON `{src}.t`")
        sandbox.deny("bigquery.rowAccessPolicies.overrideTimeTravelRestrictions")
    sandbox.append_rows(f"{near.src}.t", [{"day": "2024-01-01"}])

    found = outcome(near.try_sync(as_of=instant), "t")

    assert (found.state, found.code) == (State.REFUSED, "as-of")
    assert near.names("{dst}") == []


@pytest.mark.parametrize(
    ("text", "words"), [("2999-01-01", "BigQuery's time"), ("noon", "now, or")]
)
def test_an_instant_that_cannot_be_is_a_usage_error(near, text, words):
    with pytest.raises(UsageError, match=words):
        near.sync(as_of=text)


def test_verify_allows_for_partitions_that_have_expired_since(near, sandbox, clock):
    expiring = BY_DAY | {"expirationMs": str(2 * DAY_MS)}
    sandbox.create_table(f"{near.src}.t", DAYS, timePartitioning=expiring)
    near.sql("INSERT `{src}.t` VALUES (1, CURRENT_DATE() - 2), (2, CURRENT_DATE())")
    instant = now(sandbox)
    near.sync(as_of=instant)

    clock.sleep(DAY_MS / 1000)

    assert near.verify(as_of=instant).verdict == "equal"
    assert sandbox.row_count(f"{near.dst}.t") == 1
