"""In a run with masks, a value arrives in the clear only if a rule keeps it."""

import pytest

from bqsync import State
from tests.support.edge_values import field, record
from tests.support.site import outcome

FIELDS = [field("id", "INT64"), field("email"), record("address", field("city"), field("phone"))]
ROWS = [{"id": n, "email": "PLANTED", "address": {"city": "Köln", "phone": "1"}} for n in (1, 2, 3)]
MASK = {"tables": "^guests$", "mask": {"email": "null"}}
RULE = MASK | {"keep": ["ID", "address"]}
WHERE = {"tables": "^guests$", "where": "id > 1"}
SAMPLE = {"tables": "^guests$", "sample": {"by": "id", "percent": 100}}
# What the release that wrote version 1 stored for these rules.
FIRST_LABELS = {
    "masked": ([RULE], "v1-acb402864337-1-100000800420000002000004000-masked"),
    "filtered": ([WHERE], "v1-29da988fd57a-filtered"),
    "both": ([RULE, WHERE], "v1-434d3cf397ef-1-100000800420000002000004000-masked"),
}


@pytest.fixture(autouse=True)
def guests(near, sandbox):
    sandbox.create_table(f"{near.src}.guests", FIELDS, ROWS)
    near.options["rules"] = [RULE]


def copied(site):
    return repr([site.sandbox.rows(name) for name in site.sandbox.tables(site.dst)])


def ids(site, name="guests"):
    return sorted(row["id"] for row in site.sandbox.rows(f"{site.dst}.{name}"))


def add_column(site, table="guests"):
    site.sql(f"ALTER TABLE `{{src}}.{table}` ADD COLUMN ssn STRING")
    site.sql(f"UPDATE `{{src}}.{table}` SET ssn = 'PLANTED' WHERE TRUE")


def test_a_new_column_is_refused_until_a_rule_decides(near):
    near.sync()
    add_column(near)

    for _ in range(2):
        refused = outcome(near.try_sync(), "guests")
        assert (refused.code, "masks or keeps ssn;" in refused.reason) == ("unmasked", True)

    assert "PLANTED" not in copied(near)
    assert near.verify().verdict != "equal"
    near.sync(rules=[RULE, {"tables": ".", "keep": ["*"]}])
    assert copied(near).count("PLANTED") == 3


@pytest.mark.parametrize(
    ("keep", "bare"),
    [
        (["id"], "address"),
        (["address.city", "gone"], "id, address.phone"),
        (["id", "email", "address.*"], None),
        (["id", "Address.City", "address.phone"], None),
        (["*"], None),
    ],
)
def test_each_field_must_be_masked_or_kept(near, keep, bare):
    found = outcome(near.try_sync(rules=[MASK | {"keep": keep}]), "guests")

    if bare:
        assert f"masks or keeps {bare};" in found.reason and near.names("{dst}") == []
    else:
        assert copied(near).count("Köln") == 3 and "PLANTED" not in copied(near)


def test_what_no_rule_matches_is_refused(near, sandbox):
    near.sync()
    for name in ("Guests", "guests_backup"):
        sandbox.create_table(f"{near.src}.{name}", FIELDS, ROWS)
    files = {"sourceUris": ["gs://lake/*.csv"], "sourceFormat": "CSV"}
    near.table("{src}.lake", "email:STRING", externalDataConfiguration=files)
    sandbox.create_model(f"{near.src}.churn")

    result = near.try_sync(copy_types=["TABLE", "MODEL"], allow_unmasked=True)

    refused = {o.subject.name.name for o in result.outcomes if o.code == "unmasked"}
    assert refused == {"Guests", "guests_backup", "lake", "churn"}
    assert near.names("{dst}") == ["guests"]


def test_a_rule_that_only_keeps_costs_nothing(near, sandbox):
    sandbox.create_table(f"{near.src}.rooms", "id:INT64", [{"id": 7}])
    near.sql("CREATE VIEW `{src}.rooms_view` AS SELECT id FROM `{src}.rooms`")
    near.options["rules"] = [RULE, {"tables": "rooms", "keep": ["id"]}]

    result = near.sync()

    queries = [job["configuration"].get("query", {}).get("query", "") for job in sandbox.jobs()]
    assert not [sql for sql in queries if f"`{near.src}.rooms` AS _row" in sql]
    assert "bqsync-rules" not in near.get("{dst}.rooms").labels
    assert (ids(near, "rooms"), result.plan.warnings) == ([7], ())
    near.assert_converged()


def test_a_view_or_routine_may_read_only_what_the_run_covers(near, sandbox):
    sandbox.create_table(near.dataset("old-p", "hr", "US") + ".staff", FIELDS, ROWS)
    near.sql(
        """CREATE VIEW `{src}.own` AS SELECT email FROM sales.guests;
        CREATE VIEW `{src}.v` AS SELECT email FROM hr.staff;
        CREATE TABLE FUNCTION `{src}.f`() AS SELECT email FROM `old-p.hr.staff`;
        CREATE PROCEDURE `{src}.p`() BEGIN EXECUTE IMMEDIATE 'SELECT * FROM hr.staff'; END"""
    )
    federated = "SELECT * FROM EXTERNAL_QUERY('us.crm', 'SELECT 1')"
    near.sql(f"CREATE PROCEDURE `{{src}}.q`() OPTIONS (strict_mode = FALSE) BEGIN {federated}; END")

    result = near.try_sync()

    refused = {o.subject.name.name for o in result.outcomes if o.code == "unmasked"}
    assert (refused, near.names("{dst}")) == ({"v", "f", "p", "q"}, ["guests", "own"])
    assert "--ref old-p.hr=old-p.hr" in outcome(result, "v").reason
    near.sync(refs=["old-p.hr=old-p.hr"], table_or_views_to_exclude=["^q$"])
    assert near.sql("SELECT DISTINCT email FROM `{dst}.v`") == [{"email": "PLANTED"}]


@pytest.mark.parametrize(
    ("top", "target"),
    [([], [WHERE]), ([RULE], [WHERE]), ([RULE, SAMPLE], [WHERE]), ([WHERE], [SAMPLE])],
    ids=["where", "beside a mask", "one of two", "sample"],
)
def test_a_run_that_lacks_a_filter_is_refused(near, top, target):
    near.sync(rules=[*top, *target])

    for _ in range(2):
        refused = outcome(near.try_sync(rules=top), "guests")
        assert (refused.code, ids(near)) == ("unmasked", [2, 3])

    assert outcome(near.sync(rules=top, allow_unmasked=True), "guests").state is State.REPLACED
    near.assert_converged(rules=top)


@pytest.mark.parametrize("lost", [{"where": "id > 1"}, {"mask": {"id": "null"}}], ids=str)
def test_a_new_shard_needs_the_rules_of_the_one_before(near, sandbox, lost):
    top = [{"tables": ".", "mask": {"email": "null"}, "keep": ["*"]}]
    sandbox.create_table(f"{near.src}.ev_20240101", FIELDS, ROWS)
    near.sync(rules=[*top, {"tables": "ev_"} | lost])
    sandbox.create_table(f"{near.src}.ev_20240102", FIELDS, ROWS)

    refused = outcome(near.try_sync(rules=top), "ev_20240102")

    assert "in ev_20240101" in refused.reason and "ev_20240102" not in near.names("{dst}")
    near.sync(rules=[*top, {"tables": "ev_"} | lost])


def test_a_run_that_lost_every_mask_brings_no_new_table_or_column(near, sandbox):
    for name in ("rooms", "rates"):
        sandbox.create_table(f"{near.src}.{name}", "id:INT64", [{"id": 7}])
    near.sync(rules=[RULE, {"tables": "^r", "keep": ["id"]}])
    sandbox.create_table(f"{near.src}.new", FIELDS, ROWS)
    add_column(near, "rooms")

    result = near.try_sync(rules=[])

    refused = {o.subject.name.name for o in result.outcomes if o.code == "unmasked"}
    assert refused == {"guests", "new", "rooms"} and "PLANTED" not in copied(near)


@pytest.mark.parametrize(("rules", "label"), FIRST_LABELS.values(), ids=FIRST_LABELS)
def test_a_label_of_version_1_still_protects_and_causes_no_rebuild(near, rules, label):
    near.sync(rules=rules)
    near.patch("{dst}.guests", labels={"bqsync-rules": label})
    before = near.get("{dst}.guests").created

    assert outcome(near.sync(rules=rules), "guests").state is State.UNCHANGED
    assert outcome(near.try_sync(rules=rules[:-1]), "guests").code == "unmasked"

    assert near.get("{dst}.guests").created == before
    assert "PLANTED" not in copied(near) or rules == [WHERE]
    near.sync(rules=[*rules, {"tables": "guests", "mask": {"id": "null"}, "keep": ["*"]}])
