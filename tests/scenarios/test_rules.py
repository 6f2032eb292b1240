"""Rules choose rows, stay incremental, and fail closed. test_masks.py is about their masks."""

import pytest

from bqsync import State, UsageError
from tests.support.edge_values import field, record
from tests.support.holds import assert_held
from tests.support.moving_source import mid_run
from tests.support.site import outcome
from tests.support.tables import BY_DAY, tag, tagged

SCHEMA = "id:INT64,day:DATE,country:STRING"


def visits(day, *countries):
    return [{"id": n, "day": f"2024-01-{day:02}", "country": c} for n, c in enumerate(countries)]


def arrange(site, where="country = 'DE'"):
    rows = [*visits(1, "DE", "FR"), *visits(2, "FR"), *visits(3, "DE", "DE", "FR")]
    settings = {"timePartitioning": BY_DAY, "requirePartitionFilter": True}
    site.sandbox.create_table(f"{site.src}.t", SCHEMA, rows, **settings)
    site.options["rules"] = [{"tables": "^t$", "where": where}]
    site.sync()


def days(site):
    return {int(day) % 100: n for day, n in site.sandbox.partitions(f"{site.dst}.t").items()}


def test_a_filter_keeps_its_rows_and_then_costs_nothing(site, sandbox):
    arrange(site)

    assert days(site) == {1: 1, 3: 2}
    site.assert_converged()
    assert sandbox.usage.table_bytes_scanned == 0
    assert site.verify().verdict == "equal"


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ("INSERT `{src}.t` VALUES (9, '2024-01-02', 'DE')", {1: 1, 2: 1, 3: 2}),
        ("INSERT `{src}.t` VALUES (9, '2024-01-04', 'FR')", {1: 1, 3: 2}),
        ("UPDATE `{src}.t` SET id = 7 WHERE day = '2024-01-01'", {1: 1, 3: 2}),
        ("UPDATE `{src}.t` SET country = 'FR' WHERE day = '2024-01-01'", {3: 2}),
        ("DELETE `{src}.t` WHERE day = '2024-01-03' AND id = 0", {1: 1, 3: 1}),
        ("DELETE `{dst}.t` WHERE day = '2024-01-01'", {1: 1, 3: 2}),
        ("INSERT `{dst}.t` VALUES (9, '2024-01-02', 'FR')", {1: 1, 3: 2}),
    ],
)
def test_a_filtered_copy_follows_each_change(near, change, expected):
    arrange(near)
    near.sql(change)
    is_edit = change.startswith("INSERT `{dst}")
    if is_edit:
        assert_held(near)

    near.sync(allow_overwrite=is_edit)

    assert days(near) == expected
    assert near.verify().verdict == "equal"
    near.assert_converged()


def test_only_the_changed_partition_is_read(near, sandbox):
    arrange(near)
    sandbox.append_rows(f"{near.src}.t", visits(4, "DE"))

    found = outcome(near.sync(), "t")

    assert [name for name, state in found.partitions.items() if state == "copied"] == ["20240104"]
    texts = [job["configuration"].get("query", {}).get("query", "") for job in sandbox.jobs()]
    reads = [sql for sql in texts if f"FROM `{near.src}.t`" in sql]
    assert all(">= DATE '2024-01-04'" in sql for sql in reads[-2:])


def test_verify_finds_a_row_that_the_rules_leave_out(near, sandbox):
    arrange(near)
    sandbox.append_rows(f"{near.dst}.t", visits(1, "FR"))

    assert near.verify().verdict == "different"


def test_a_filter_that_reads_another_table_follows_that_one(near, sandbox):
    other = near.dataset("old-p", "other", "US")
    sandbox.create_table(f"{other}.wanted", "code:STRING", [{"code": "DE"}])
    arrange(near, f"country IN (SELECT code FROM `{other}.wanted`)")
    sandbox.append_rows(f"{other}.wanted", [{"code": "FR"}])

    near.sync()

    near.assert_same_rows()
    # The first run that finds the rows equal records their fingerprints.
    assert outcome(near.assert_synced(), "t").state == "unchanged"


@pytest.mark.parametrize(
    "rule",
    [
        {"where": "id IN (SELECT id FROM sales.guests)"},
        {"where": "EXISTS(SELECT 1 FROM `sales.guests` AS g, trip.stops AS s WHERE g.id = s)"},
        {"where": "id = sales.first()"},
        {"mask": {"id": "sql:(SELECT MIN(id) FROM sales.guests)"}, "where": "id = 1"},
    ],
    ids=["table", "array of the row", "function", "mask"],
)
def test_a_name_in_a_rule_means_the_sources_table(near, sandbox, rule):
    near.dataset("new-p", "sales", "US")
    for project, guest in (("old-p", 1), ("new-p", 2)):
        sandbox.create_table(f"{project}.sales.guests", "id:INT64", [{"id": guest}])
        near.sql(f"CREATE FUNCTION `{project}.sales.first`() AS ({guest})")
    fields = [field("id", "INT64"), record("trip", field("stops", "INT64") | {"mode": "REPEATED"})]
    sandbox.create_table(
        "old-p.sales.t", fields, [{"id": n, "trip": {"stops": [n]}} for n in (1, 2)]
    )
    near.options["rules"] = [{"tables": "^t$"} | rule, {"tables": ".", "keep": ["*"]}]

    near.sync()

    assert [row["id"] for row in sandbox.rows(f"{near.dst}.t")] == [1]
    assert near.verify().verdict == "equal"


def test_rows_that_leave_the_filter_in_mid_run_are_planned_again(near, sandbox):
    arrange(near)
    sandbox.append_rows(f"{near.src}.t", visits(4, "DE", "DE"))
    leave = f"UPDATE `{near.src}.t` SET country = 'FR' WHERE day = '2024-01-04' AND id = 0"
    mid_run(sandbox, lambda: sandbox.query(leave))

    near.sync()

    assert days(near) == {1: 1, 3: 2, 4: 1}


def test_tables_that_are_sampled_by_one_key_still_join(near, sandbox):
    sandbox.create_table(f"{near.src}.customers", "id:INT64", [{"id": n} for n in range(1000)])
    orders = [{"customer": str(n % 1000)} for n in range(2000)]
    sandbox.create_table(f"{near.src}.orders", "customer:STRING", orders)
    keys = {"customers": "id", "orders": "customer"}

    near.sync(rules=[{"tables": t, "sample": {"by": k, "percent": 10}} for t, k in keys.items()])

    kept = [str(row["id"]) for row in sandbox.rows(f"{near.dst}.customers")]
    assert 70 < len(kept) < 130
    assert sorted(row["customer"] for row in sandbox.rows(f"{near.dst}.orders")) == sorted(kept * 2)


def test_a_rule_that_matches_no_table_is_a_usage_error(near, sandbox):
    sandbox.create_table(f"{near.src}.customers", SCHEMA, visits(1, "DE"))

    with pytest.raises(UsageError, match="'customer\\$' matches no source table"):
        near.sync(rules=[{"tables": "customer$", "where": "TRUE"}])

    assert near.names("{dst}") == []


MISFITS = {
    "was the column renamed": {"mask": {"e_mail": "null"}},
    "partitioned by it": {"mask": {"day": "null"}},
    "is REQUIRED": {"mask": {"id": "null"}},
    "cannot keep": {"mask": {"address": "hash"}},
    "gives STRING, but the column is INT64": {"mask": {"id": "sql:'x'"}},
    "address.phone gives INT64": {"mask": {"address.phone": "sql:0"}},
    "BigQuery refuses its rules": {"where": "nation = 'DE'"},
    "one plain value": {"sample": {"by": "address", "percent": 1}},
    "so is the record around it": {"mask": {"address": "null", "address.phone": "null"}},
}


def test_a_rule_that_does_not_fit_refuses_its_table(near, sandbox, monkeypatch):
    monkeypatch.setenv("BQSYNC_MASK_SALT", "a long secret text")
    fields = [field("id", "INT64") | {"mode": "REQUIRED"}, field("day", "DATE")]
    fields.append(record("address", field("phone")))
    for number in range(len(MISFITS)):
        sandbox.create_table(f"{near.src}.t{number}", fields, [{"id": 1}], timePartitioning=BY_DAY)

    result = near.try_sync(rules=[{"tables": f"t{n}"} | r for n, r in enumerate(MISFITS.values())])

    for number, words in enumerate(MISFITS):
        found = outcome(result, f"t{number}")
        assert (found.state, found.code) == (State.REFUSED, "rule") and words in found.reason
    assert near.names("{dst}") == []


def test_require_masks_refuses_a_tagged_column_with_no_mask(near, sandbox):
    fields = [field("email") | tagged(tag("us")), field("phone") | tagged(tag("us"))]
    for name in ("none", "one", "both"):
        sandbox.create_table(f"{near.src}.{name}", fields, [{"email": "a", "phone": "1"}])
    rules = [
        {"tables": "^(one|both)$", "mask": {"email": "null"}},
        {"tables": ".", "keep": ["*"]},
        {"tables": "both", "mask": {"phone": "null"}},
    ]

    result = near.try_sync(rules=rules, require_masks=True)

    assert outcome(result, "one").reason.endswith("policy-tagged phone")
    assert outcome(result, "none").code == "unmasked"
    assert near.names("{dst}") == ["both"]


def test_with_no_bucket_a_table_with_rules_does_not_cross_locations(far, sandbox):
    sandbox.create_table(f"{far.src}.t", SCHEMA, visits(1, "DE"))
    rules = [{"tables": "t", "mask": {"country": "null"}, "keep": ["*"]}]

    result = far.try_sync(rules=rules, src_bucket=None, dst_bucket=None)

    assert outcome(result, "t").code == "needs-bucket"
    assert far.names("{dst}") == []
