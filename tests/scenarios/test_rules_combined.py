"""Rules together with backups, row policies, --as-of and datasets that ignore case."""

import pytest
from rich.console import Console

from bqsync.report.sync.terminal import show_plan
from tests.support.backups import Backups, contents
from tests.support.edge_values import field, record
from tests.support.site import outcome
from tests.support.tables import BY_DAY, daily_rows, patch_dataset

MASK = {"tables": "^t$", "mask": {"email": "null"}, "keep": ["*"]}


def people(site, name="t"):
    rows = daily_rows(email="a@x.test")
    schema = "id:INT64,day:DATE,email:STRING"
    site.sandbox.create_table(f"{site.src}.{name}", schema, rows, timePartitioning=BY_DAY)


def add_policy(site, name, predicate):
    site.sql(
        f"CREATE ROW ACCESS POLICY {name} ON `{{src}}.t` "
        f"GRANT TO ('allAuthenticatedUsers') FILTER USING ({predicate})"
    )


def emails(site, name="t"):
    return {row["email"] for row in site.sandbox.rows(f"{site.dst}.{name}")}


def test_a_masked_table_is_restored(near, sandbox):
    people(near)
    near.sync(rules=[MASK])
    backups, before = Backups(near), contents(near)
    sandbox.append_rows(f"{near.src}.t", daily_rows(1))
    near.sync(rules=[MASK])

    backups.restore()

    backups.assert_restored(before)


@pytest.mark.parametrize("rules", [[], [{"tables": "^t$", "mask": {"id": "null"}, "keep": ["*"]}]])
def test_a_restore_removes_a_mask_only_if_allowed(near, rules):
    people(near)
    near.sync(rules=rules)
    backups = Backups(near)
    near.sync(rules=[*rules, MASK])

    assert "its backup is not" in outcome(backups.try_restore(), "t").reason
    assert emails(near) == {None}
    backups.restore(allow_unmasked=True)
    assert emails(near) == {"a@x.test"}


def test_rules_ignore_case_where_the_source_does(near):
    patch_dataset(near, "{src}", isCaseInsensitive=True)
    people(near, "T")

    near.sync(rules=[MASK])

    assert emails(near, "T") == {None}


@pytest.mark.parametrize(("predicate", "verdict"), [("TRUE", "equal"), ("id = 3", "not_checked")])
def test_verify_tells_a_filter_from_a_row_policy(near, predicate, verdict):
    people(near)
    add_policy(near, "p", "TRUE")
    near.options["rules"] = [{"tables": "t", "where": "id > 2"}]
    near.sync()
    near.sql("DROP ALL ROW ACCESS POLICIES ON `{src}.t`")
    add_policy(near, "p", predicate)

    assert near.verify().verdict.name.lower() == verdict


@pytest.mark.parametrize(
    ("predicate", "refused"),
    [
        ("COUNTRY != 'DE'", True),
        ("t.`country` != 'DE'", True),
        ("home.zip IS NULL", True),
        ("home IS NOT NULL", True),
        ("id NOT IN (SELECT id FROM `{src}.blocked`)", True),
        ("id NOT IN (SELECT s.code FROM `{src}.secret` AS s)", True),
        ("id NOT IN (SELECT id FROM `{src}.secret`)", False),
        ("home.city != 'country' /* country */", False),
    ],
)
def test_a_row_policy_must_read_what_it_reads_at_the_source(near, sandbox, predicate, refused):
    fields = [field("id", "INT64"), field("country"), record("home", field("city"), field("zip"))]
    sandbox.create_table(f"{near.src}.t", fields, [{"id": 1, "country": "DE"}])
    for name in ("blocked", "secret"):
        sandbox.create_table(f"{near.src}.{name}", "id:INT64,code:INT64")
    add_policy(near, "everyone", "TRUE")
    add_policy(near, "some_rows", predicate)
    rules = [
        {"tables": "^t$", "mask": {"country": "null", "home.zip": "null"}},
        {"tables": "secret", "mask": {"code": "null"}},
        {"tables": "blocked", "where": "id > 5"},
        {"tables": ".", "keep": ["*"]},
    ]

    found = outcome(near.try_sync(rules=rules), "t")

    assert ("row policy some_rows reads" in found.reason) == refused
    assert ("t" not in near.names("{dst}")) == refused


@pytest.mark.parametrize(
    ("read", "refused"),
    [
        ("SELECT code FROM `{src}.secret`", True),
        ("SELECT n FROM `{src}.codes`", True),
        ("SELECT `{src}.top_code`()", True),
        ("SELECT id FROM `{src}.blocked`", True),
        ("SELECT id FROM `{src}.secret`", False),
    ],
)
def test_a_row_policy_is_followed_through_views_and_functions(
    near, sandbox, monkeypatch, read, refused
):
    monkeypatch.setattr("bqsync.read.unchanged.MANY_OBJECTS", 1)
    for name in ("t", "blocked", "secret"):
        sandbox.create_table(f"{near.src}.{name}", "id:INT64,code:INT64")
    near.sql("CREATE VIEW `{src}.codes` AS SELECT code AS n FROM `{src}.secret`")
    near.sql("CREATE FUNCTION `{src}.top_code`() AS ((SELECT MAX(code) FROM `{src}.secret`))")
    near.sql(f"CREATE VIEW `{{src}}.v` AS SELECT ({read}) AS n")
    near.options["rules"] = [
        {"tables": "secret", "mask": {"code": "null"}},
        {"tables": "blocked", "where": "id > 5"},
        {"tables": "^(t|blocked|secret)$", "keep": ["*"]},
    ]
    near.sync()
    add_policy(near, "everyone", "TRUE")
    add_policy(near, "some_rows", "id NOT IN (SELECT n FROM `{src}.v`)")

    result = near.try_sync()

    assert ("row policy some_rows reads" in outcome(result, "t").reason) == refused
    assert result.ok != refused


def test_a_row_policy_is_refused_if_the_view_that_it_reads_cannot_be_read(near, sandbox):
    people(near)
    near.sql("CREATE VIEW `{src}.v` AS SELECT 1 AS n")
    add_policy(near, "everyone", "TRUE")
    add_policy(near, "some_rows", "id IN (SELECT n FROM `{src}.v`)")
    sandbox.deny("bigquery.tables.get", f"{near.src}.v")

    result = near.try_sync(rules=[MASK], table_or_views_to_exclude=["^v$"])

    assert "sales.v could not be read" in outcome(result, "t").reason


def test_as_of_says_that_it_does_not_reach_into_a_function(near):
    people(near)
    near.sql("CREATE FUNCTION `{src}.least_id`() AS (1)")
    rule = {"tables": "^t$", "where": "id > sales.least_id()"}

    (warning,) = outcome(near.plan(rules=[rule], as_of="now"), "t").warnings

    assert warning.startswith("--as-of does not apply")


def test_a_short_plan_shows_rules_and_why_there_is_no_clone(near, capsys):
    people(near)
    people(near, "plain")

    show_plan(
        near.plan(rules=[MASK, {"tables": "plain", "keep": ["*"]}], clone=True), Console(width=500)
    )

    (route,) = (line for line in capsys.readouterr().out.splitlines() if "route: " in line)
    assert "email" in route and "not a clone" in route
