import pytest

from bqsync.config import values


@pytest.mark.parametrize(
    ("text", "items"),
    [
        ("a.b,c.d", ["a.b", "c.d"]),
        ("[a.b,c.d]", ["a.b", "c.d"]),
        (" [ a.b , c.d ] ", ["a.b", "c.d"]),
        ("['a.b', \"c.d\"]", ["a.b", "c.d"]),
        ("[orders]", ["orders"]),
        ("[.*]", [".*"]),
        ("[^tmp_,^old_]", ["^tmp_", "^old_"]),
        ("[ab]_.*", ["[ab]_.*"]),
        ("[ab]_.*[cd]", ["[ab]_.*[cd]"]),
        ("[ab],[cd]", ["[ab]", "[cd]"]),
        ("x{1,3},y{2,}", ["x{1,3}", "y{2,}"]),
        ("[[ab]_.*,x{1,3}]", ["[ab]_.*", "x{1,3}"]),
        ("[[a,b]c]", ["[a,b]c"]),
        ("[0-9]", ["[0-9]"]),
        ("(a,b|c),d", ["(a,b|c)", "d"]),
        (r"a\,b,\[,c", [r"a\,b", r"\[", "c"]),
        ("a,,b,", ["a", "b"]),
        ("None_of,None", ["None_of"]),
        *((unset, None) for unset in ("", " ", "None", "[]", "[None]", ",")),
    ],
)
def test_lists_are_split_and_regular_expressions_survive(text, items):
    assert values.texts(text) == items


def test_an_array_from_a_file_is_never_split():
    assert values.texts(["[ab]", "a,b"]) == ["[ab]", "a,b"]


@pytest.mark.parametrize(
    ("given", "size"),
    [(0, 0), ("500", 500), ("10GB", 10**10), ("10 gb", 10**10), ("1.5TiB", 3 * 2**39), ("2M", 2e6)],
)
def test_sizes(given, size):
    assert values.size(given) == size


@pytest.mark.parametrize(
    ("read", "given"),
    [
        *((values.size, bad) for bad in ("-1", "1,5GB", "GB", "10 gigs", True)),
        *((values.integer, bad) for bad in ("1.5", "1_0", True, [1])),
        *((values.number, bad) for bad in ("nan", "inf", "6,25")),
        (values.switch, "maybe"),
        (values.text, ["a"]),
        (values.texts, [1]),
    ],
)
def test_what_cannot_be_read_is_refused(read, given):
    with pytest.raises(ValueError, match="is not"):
        read(given)
