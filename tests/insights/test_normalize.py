import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bqsync.insights.tracing.normalize import normalize, quick_digest, redact


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("SELECT a FROM d.t WHERE b = 1", "select a\n  from d.t -- why\n where b=-2.5e3;"),
        ("SELECT count(*) FROM d.t /* run 1 */", "SELECT COUNT( * ) FROM d.t # run 2"),
        ("SELECT 'it\\'s', r'\\d'", 'SELECT """a\n"b" """, b"x"'),
        ("SELECT 1 FROM d.t WHERE a IN (1)", "SELECT 1 FROM d.t WHERE a IN (1, -2, 3)"),
        ("INSERT d.t VALUES (1, 'a')", "INSERT d.t VALUES (2, 'b'), (3, 'c')"),
        ("SELECT x-1, t.y-1.5 FROM d.t", "SELECT x - 2, t.y - 3 FROM d.t"),
        ("SELECT a FROM acme-1.d.t", "select a from\n  acme-1.d.t"),
        ("SELECT a FROM d.t WHERE b = TRUE", "SELECT a FROM d.t WHERE b = false"),
        ("DROP TABLE d.t; TRUNCATE TABLE d.u", "drop table d.t; truncate table d.u"),
    ],
)
def test_literals_and_layout_are_ignored(one, other):
    assert normalize(one) == normalize(other)


@pytest.mark.parametrize(
    "template",
    [
        "SELECT * FROM acme-{}.d.t",
        "SELECT * FROM d.u, acme-{}.d.t",
        "SELECT * FROM d.u, acme-{}x.`d`.t",
        "SELECT * FROM `acme-{}.d.t`",
        "SELECT * FROM [acme-{}:d.t]",
        "SELECT * FROM d.events_2024010{}",
        "SELECT * FROM d.{}",
        "SELECT * FROM d.202{}_orders",
        "SELECT * FROM d.u, d . 202{}_orders",
        "SELECT * FROM d.u, acme-{} . d . t",
        "SELECT * FROM my-table-{}",
        "SELECT * FROM p.d.my-table-{}",
    ],
)
def test_digits_in_a_name_are_kept(template):
    for digest in (normalize, quick_digest):
        assert digest(template.format(1)) != digest(template.format(2))


@pytest.mark.parametrize("name", ["Sales.t", "d.Date", "Orders"])
def test_the_case_of_a_name_is_kept(name):
    assert normalize(f"SELECT * FROM {name}") != normalize(f"SELECT * FROM {name.lower()}")


PIECES = ["FROM", " ", "a", "-", ".", "`", "(", ",", "_", ":", "{}", "'{}'", "/*{}*/", "--{}\n"]


@settings(max_examples=500, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(PIECES), max_size=10))
def test_equal_digests_mean_equal_normalised_text(pieces):
    one, other = ("".join(pieces).replace("{}", digit) for digit in "12")
    assert quick_digest(one) != quick_digest(other) or normalize(one) == normalize(other)


def test_a_quick_digest_ignores_plain_literals():
    assert quick_digest("SELECT 1.5, 'a' -- x") == quick_digest("SELECT 20, 'b' -- y")


def test_positions_in_a_select_list_are_kept():
    assert normalize("INSERT d.t SELECT 1, 2, a FROM d.u") != normalize(
        "INSERT d.t SELECT 1, a FROM d.u"
    )


@pytest.mark.parametrize(
    ("sql", "redacted"),
    [
        ("SELECT a1 FROM p-1.d.t\n WHERE e = 'a@b'", "SELECT a1 FROM p-1.d.t\n WHERE e = ?"),
        ("SELECT x-4111, 0xFF, .5 -- ann's pin", "SELECT x-?, ?, ?"),
        ("SELECT EXTRACT(DAY FROM d-4111)", "SELECT EXTRACT(DAY FROM d-?)"),
        ("SELECT '-- no comment', `it's`", "SELECT ?, `it's`"),
        ("SELECT x-4111-t.y, x-41.5-t.y", "SELECT x-?-t.y, x-?-t.y"),
        ("SELECT EXTRACT(DAY FROM d-4111-x)", "SELECT EXTRACT(DAY FROM d-?-x)"),
        (
            "SELECT true_a FROM `p-1`.d.t WHERE ill = TRUE",
            "SELECT true_a FROM `p-1`.d.t WHERE ill = ?",
        ),
        ("SELECT a // ann's\nFROM [p:d.t] WHERE b = 'x'", "SELECT a  \nFROM [p:d.t] WHERE b = ?"),
        ("SELECT 'cut off in the midd", "SELECT ?"),
    ],
)
def test_redaction(sql, redacted):
    assert redact(sql) == redacted
