"""The masks that give realistic values, and masks on keys."""

import ipaddress
import re
from datetime import date, timedelta

import pytest

from bqsync import UsageError
from bqsync.sql import masks
from tests.support.edge_values import field
from tests.support.site import outcome

CASELESS = {"collation": "und:ci"}
KEY = {"tableConstraints": {"primaryKey": {"columns": ["id"]}}}


@pytest.fixture
def site(near):
    return near


@pytest.fixture(autouse=True)
def salt(monkeypatch):
    monkeypatch.setenv("BQSYNC_MASK_SALT", "a long secret text")


def text(name, width=None, **more):
    return field(name) | ({"maxLength": str(width)} if width else {}) | more


def table(site, name, schema, rows, **resource):
    site.sandbox.create_table(f"{site.src}.{name}", schema, rows, **resource)


def column(site, name, key):
    return [row[key] for row in site.sandbox.rows(f"{site.dst}.{name}")]


def masking(tables, **mask):
    return {"tables": tables, "mask": mask, "keep": ["*"]}


def passes_luhn(number):
    digits = [int(digit) * (1 + at % 2) for at, digit in enumerate(reversed(number))]
    return sum(digit // 10 + digit % 10 for digit in digits) % 10 == 0


def test_each_mask_gives_a_reserved_value_that_fits_and_keeps_null(site):
    given = {
        "email": ("ann{}@corp.io", 20, r"[a-z2-7]{8}@example\.com"),
        "phone": ("0301234{}", 10, r"[2-9]\d\d55501\d\d"),
        "name": ("Q{} Zed", 10, r"[A-Z][a-z]+ [A-Z][a-z]+"),
        "address": ("{} Planted Road", 16, r"\d+ \w+ \w+"),
        "digits": ("+49 (30) Ab-12{}", 15, r"\+\d\d \(\d\d\) [A-Z][a-z]-\d{3}"),
        "card": ("411111111111111{}", 16, r"0000\d{12}"),
        "ip": ("10.0.0.{}", 15, r"2[45]\d(\.\d+){3}"),
    }
    schema = [text(m + end, w) for m, (_, n, _) in given.items() for end, w in (("", n), ("2", 0))]
    rows = [
        {f["name"]: given[f["name"].rstrip("2")][0].format(n) for f in schema} for n in range(9)
    ]
    table(site, "t", schema, [*rows, {}])

    site.sync(rules=[masking("t", **{f["name"]: f["name"].rstrip("2") for f in schema})])

    for mask, (_, _, pattern) in given.items():
        values = column(site, "t", mask)
        assert values == column(site, "t", f"{mask}2") and values.count(None) == 1
        assert all(re.fullmatch(pattern, value) for value in values if value), values
        assert len(set(values)) == 10 and not {*values} & {row[mask] for row in rows}
    assert all(map(passes_luhn, filter(None, column(site, "t", "card"))))
    assert all(ipaddress.ip_address(v).is_reserved for v in column(site, "t", "ip") if v)


def test_shift_ipv6_arrays_and_the_hash_in_sql(site):
    kinds = ("DATE", "DATETIME", "TIMESTAMP", "TIME")
    schema = [field("n", "INT64"), *(field(k.lower(), k) for k in kinds), *map(text, "abc")]
    schema += [text("ip"), text("codes", mode="REPEATED", **CASELESS)]
    days = ["1980-05-17", "9999-12-31", "0001-01-01"]
    rows = [
        {"n": n, "date": day, "datetime": f"{day}T00:00:00", "timestamp": f"{day} 00:00:00"}
        | {"time": "10:00:00", "a": "x", "b": "x", "ip": "fe80::1", "codes": ["a1", "A1", ""]}
        for n, day in enumerate(days)
    ]
    table(site, "t", schema, rows)
    mask = {k.lower(): "shift:30d" for k in kinds} | {"ip": "ip", "codes": "digits", "a": "hash"}
    mask |= {"b": "sql:CONCAT('u-', hash(t.b), ')')", "c": "sql:HASH(HASH(n))"}
    site.options["rules"] = [masking("t", **mask)]

    site.sync()

    for row in site.sql("SELECT * FROM `{dst}.t`"):
        moved = abs(row["date"] - date.fromisoformat(days[row["n"]]))
        assert timedelta(1) <= moved <= timedelta(30) and str(row["time"]) != "10:00:00"
        assert row["b"] == f"u-{row['a']})" and len(row["c"]) == 64
        assert ipaddress.ip_address(row["ip"]) in ipaddress.ip_network("2001:db8::/32")
        assert row["codes"][0].upper() == row["codes"][1] and row["codes"][2] == ""
    site.assert_converged()


@pytest.mark.parametrize("mask", ["email", "shift:3d", "sql:hash(a)"])
def test_a_salted_mask_needs_the_salt(site, monkeypatch, mask):
    monkeypatch.delenv("BQSYNC_MASK_SALT")
    with pytest.raises(UsageError, match="BQSYNC_MASK_SALT"):
        site.sync(rules=[masking("t", a=mask)])


def test_a_mask_that_does_not_fit_is_refused_and_a_new_column_names_the_scan(site):
    for name in "abc":
        table(site, name, [text("x", 12)], [{"x": "1"}])
    rules = [masking("a", x="email"), masking("b", x="shift:1d"), {"tables": "c", "keep": ["y"]}]

    result = site.try_sync(rules=rules)

    assert "needs 20 characters" in outcome(result, "a").reason
    assert "only dates and times" in outcome(result, "b").reason
    assert f"bqsync scan --write {site.src}={site.dst}" in outcome(result, "c").reason


@pytest.mark.parametrize(("child", "references"), [("user_id", {}), ("by", {"by": "users.id"})])
def test_hashed_columns_of_different_widths_join(site, child, references):
    table(site, "users", [text("id", 40)], [{"id": "u1"}], **KEY)
    table(site, "visits", [text(child), text("other")], [{child: "u1", "other": "u1"}])
    visits = masking("visits", **{child: "hash", "other": "hash"}) | {"references": references}

    site.sync(rules=[masking("users", id="hash"), visits])

    (other,) = column(site, "visits", "other")
    assert column(site, "users", "id") == column(site, "visits", child) == [other[:40]]
    assert len(other) == 64


def test_a_masked_key_stays_unique_or_is_refused(site):
    table(site, "t", [text("id", 3)], [{"id": f"{n:03}"} for n in range(300)], **KEY)

    refused = outcome(site.try_sync(rules=[masking("t", id="hash")]), "t")
    assert (refused.code, "would not stay unique" in refused.reason) == ("rule", True)
    assert f"{site.dst}.t" not in site.sandbox.tables()

    site.sync(rules=[masking("t", id="digits")])
    assert len(set(column(site, "t", "id"))) == 300


def test_a_collation_is_respected_and_old_copies_are_not_rebuilt(site, monkeypatch):
    table(site, "a", [text("e", **CASELESS)], [{"e": "Ann@X.test"}])
    table(site, "b", [text("e", **CASELESS)], [{"e": "ann@x.test"}])
    table(site, "c", [text("e")], [{"e": "Ann@X.test"}])
    site.options["rules"] = [masking(".", e="hash")]
    with monkeypatch.context() as earlier:
        earlier.setattr(masks, "ignores_case", lambda _: False)
        earlier.setattr("bqsync.read.rules.CASELESS", "")
        site.sync()
    before = {
        name: (column(site, name, "e"), site.get(f"{{dst}}.{name}").modified) for name in "bc"
    }

    site.sync()

    assert column(site, "a", "e") == column(site, "b", "e")
    assert before == {n: (column(site, n, "e"), site.get(f"{{dst}}.{n}").modified) for n in "bc"}
    site.assert_converged()


def test_a_rule_may_name_its_own_table_in_a_subquery(site):
    table(site, "users", [field("id", "INT64")], [{"id": 1}, {"id": 2}])
    table(site, "visits", [field("id", "INT64")], [{"id": 2}])
    where = f"EXISTS (SELECT 1 FROM `{site.src}.visits` v WHERE v.id = users.id)"

    site.sync(rules=[{"tables": "users", "where": where}])

    assert [int(value) for value in column(site, "users", "id")] == [2]


def test_a_rule_may_name_its_dataset(site):
    table(site, "t", [text("a"), text("b")], [{"a": "1", "b": "2"}])
    name = site.src.rpartition(".")[2]
    rules = [masking("t", a="null") | {"dataset": d} for d in (name, site.src)]
    rules += [masking("t", a="null") | {"datasets": re.escape(site.src) + "$"}]
    elsewhere = masking("t", b="null") | {"dataset": name[:-1]}

    with pytest.raises(UsageError, match="matches no source table"):
        site.sync(rules=[*rules, elsewhere])
    site.sync(rules=[*rules, elsewhere | {"optional": True}])

    assert site.sandbox.rows(f"{site.dst}.t") == [{"a": None, "b": "2"}]
