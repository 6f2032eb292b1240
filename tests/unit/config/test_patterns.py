"""Users' regular expressions mean what `re` says, and cannot hang."""

import random
import re
from contextlib import suppress

import pytest

from bqsync.config import patterns
from bqsync.config.history import UserFilter
from bqsync.config.patterns import Pattern
from bqsync.errors import UsageError

PIECES = (
    *"abe1_-^$.*+?|()[]}&~:, ßé",
    *(r"\w", r"\W", r"\b", r"\B", r"\d", r"\s", r"\.", r"\]", r"\1", r"\x61", r"\N{DIGIT ONE}"),
    *("[^", "(?:", "(?=", "(?!", "(?<=a)", "(?#[)", "{2}", "{,2}", "ss"),
    *("[a--b]", "[+--]", "[a||b]", r"[\W_]", r"[^\W\d]"),
)
NAMES = ("a", "ab_1", "B", "a-b", "a{e}", "a]", ":]", "é", "ß", "SS", "a b,&|")


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("flags", ["", "(?i)", "(?x)", "(?a)"])
def test_a_pattern_matches_what_re_matches(flags):
    choose = random.Random(0)
    texts = [flags + "".join(choose.choices(PIECES, k=choose.randint(1, 5))) for _ in range(700)]
    valid = []
    for text in texts:
        with suppress(re.error):
            valid.append(re.compile(text))

    assert len(valid) > 300
    for expected in valid:
        found = [*filter(Pattern(expected.pattern).search, NAMES)]
        assert found == [*filter(expected.search, NAMES)], expected.pattern


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a{99999999999}", "is not a regular expression"),
        ("a{" + "9" * 5000 + "}", "is not a regular expression"),
        (r"\p{L}", "is not a regular expression"),
        ("a{99999999}", "limit of 200,000 characters"),
        ("((a{1000}){1000}b?){1000}", "limit of 200,000 characters"),
        ("(" * 2000 + ")" * 2000, "more than 100 deep"),
        ("(" * 101 + ")" * 101, "more than 100 deep"),
    ],
    ids=range(7),
)
def test_a_pattern_that_is_invalid_or_too_large_is_refused_briefly(text, cause):
    with pytest.raises(UsageError, match=cause) as refused:
        Pattern(text)

    assert len(str(refused.value)) < 400


def test_large_patterns_within_the_limits_work():
    assert Pattern("|".join(f"^table_{n}$" for n in range(500))).search("table_499")
    assert Pattern("(" * 100 + "a" + ")" * 100).search("a")
    assert Pattern(r"^a{1,99999999}_\d{8}_\d{6}_[a-f]{32}").search("a") is False


def test_a_repeat_within_a_repeat_is_answered():
    pattern = Pattern(r"^(\w+_?)+tmp$")

    assert not pattern.search("daily_orders_by_customer_and_region_v2")
    assert pattern.search("daily_orders_tmp")


def test_a_match_that_would_take_hours_is_refused(monkeypatch):
    monkeypatch.setattr(patterns, "_SECONDS", 0.05)

    with pytest.raises(UsageError, match=r"\(a\|aa\)\+\$' took more than .* stopped at 'aaa"):
        Pattern("(a|aa)+$").search("a" * 80 + "b")


def test_a_like_pattern_with_many_wildcards_is_answered():
    assert UserFilter(deny=("%a" * 30 + "%b",)).is_allowed("a" * 80)
    assert not UserFilter(deny=(r"[a]*\_%",)).is_allowed("[A]*_x")
