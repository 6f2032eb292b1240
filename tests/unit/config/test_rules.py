"""Rules as people write them, and the SQL that they become."""

import pytest

from bqsync.config.load import make_invocation, merge
from bqsync.config.rules import RuleIndex, parse_rule
from bqsync.errors import UsageError
from bqsync.model.names import ObjectName
from bqsync.state.rules import MaskedColumns, rules_digest


@pytest.mark.parametrize(
    "sql",
    [
        "a = 1; DROP TABLE d.t",
        "a = 1;",
        "TRUE) OR (TRUE",
        "a, b",
        "a AS b",
        "SELECT 1",
        "a = 1 ORDER BY a",
        "a = 'open",
        "a /* open",
        "",
        "-- nothing",
        "*",
        "RAND() < 0.1",
        "a = @bqsync_salt",
        "ROW_NUMBER() OVER () = 1",
        "(" * 5000 + "a" + ")" * 5000,
        *(f"{name}(" * 26 + "a" + ")" * 26 for name in ("DATE", "STRUCT", "TIMESTAMP")),
    ],
    ids=lambda sql: sql[:30],
)
@pytest.mark.parametrize("key", ["where", "mask"])
def test_anything_but_one_expression_is_refused_by_the_rules_name(key, sql):
    value = sql if key == "where" else {"a": f"sql:{sql}"}

    with pytest.raises(UsageError, match="the rule for 'orders'"):
        parse_rule({"tables": "orders", key: value})


@pytest.mark.parametrize(
    ("sql", "volatile"),
    [
        ("a = ';' -- why", False),
        ("a.b[OFFSET(0)]", False),
        ("CASE WHEN a THEN 1 END", False),
        ("STRUCT(1 AS a)", False),
        ("[1, 2]", False),
        ("NULL", False),
        ("-1", False),
        ("DATE '2024-01-01'", False),
        ("NET.HOST(a)", False),
        ("DATE(DATETIME(TIMESTAMP(DATE(a), 'UTC'), 'Europe/Berlin'))", False),
        ("STRUCT(STRUCT(STRUCT(STRUCT(DATE(a) AS a) AS b) AS c) AS d)", False),
        ("IF(a, 1, " * 15 + "0" + ")" * 15, False),
        ("EXISTS(SELECT 1 FROM UNNEST(tags) AS tag WHERE tag = 'x')", False),
        ("SAFE.NEW_BUILT_IN(a)", False),
        ("`p.d.f`(a)", True),
        ("d.f(a).b", True),
        ("`p`.d.f(a)", True),
        ("day > CURRENT_DATE() - 7", True),
        ("(SELECT MAX(a) FROM `p.d.t`)", True),
    ],
)
def test_an_expression_is_accepted(sql, volatile):
    assert parse_rule({"tables": "t", "mask": {"a": f"sql:{sql}"}}).volatile == volatile


@pytest.mark.parametrize(
    ("rule", "words"),
    [
        ({"where": "TRUE"}, "names no tables"),
        ({"tables": "t"}, "does nothing"),
        ({"tables": "(", "where": "TRUE"}, "the rule for '\\('"),
        ({"tables": "t", "masks": {"a": "hash"}}, "did you mean"),
        ({"tables": "t", "mask": {"a": "md5"}}, '"shift:30d" or'),
        ({"tables": "t", "mask": {"a": "hash", "A": "null"}}, "twice"),
        ({"tables": "t", "sample": {"by": "a", "percent": 0}}, "above 0"),
        ({"tables": "t", "sample": 10}, "write sample as"),
        ({"tables": "t", "keep": "*"}, "write keep as a list"),
        ({"tables": "t", "keep": []}, "does nothing"),
        ({"tables": "t", "keep": ["e*"]}, "no pattern"),
        ({"tables": "t", "keep": [1]}, "not the name of a column"),
    ],
)
def test_a_bad_rule_says_what_is_wrong(rule, words):
    with pytest.raises(UsageError, match=words):
        parse_rule(rule)


@pytest.mark.parametrize(
    ("name", "ignore_case", "expected"),
    [("a", False, ["^a$", ".", "^a$"]), ("A", False, ["."]), ("A", True, ["^a$", ".", "^a$"])],
)
def test_rules_are_found_in_their_order(name, ignore_case, expected):
    rules = [parse_rule({"tables": t, "keep": ["*"]}) for t in ("^a$", ".", "^b$", "^a$")]

    found = RuleIndex(rules).matching(ObjectName("p", "d", name), ignore_case)
    assert [rule.tables.text for rule in found] == expected


def test_a_targets_rules_add_to_those_at_the_top(tmp_path):
    (config := tmp_path / "bqsync.toml").write_text(
        '[[rules]]\ntables = "a"\nmask = { address.phone = "NULL" }\n'
        '[[targets.staging.rules]]\ntables = "b"\nwhere = "TRUE"\n'
    )

    spec = make_invocation(merge({}, {}, str(config), "staging", takes=())).spec

    first, second = map(parse_rule, spec.rules)
    assert (first.masks, second.where) == (((("address", "phone"), "null"),), "TRUE")


def test_the_stored_label_says_which_columns_are_masked():
    masked = {("email",), ("address", "phone")}
    label = "v1-e3b0c44298fc-2-10000080042000000a0840c4040-masked"
    stored = MaskedColumns.read({"bqsync-rules": label})

    assert (stored.count, stored.among({*masked, ("id",), ("address",)})) == (2, masked)
    assert len(f"v2-9-{rules_digest([], [(f'c{n}',) for n in range(10_000)])}-masked") <= 63
