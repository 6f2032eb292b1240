"""Readers of option values. Each takes what a flag, a variable or a TOML file can hold.

A flag that may be repeated arrives as `Repeated`; a TOML array is a list, whose items are never
split. A reader returns None for "unset", and raises ValueError with the end of a sentence.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path

_TRUTH = dict.fromkeys(("true", "t", "yes", "y", "on", "1"), True) | dict.fromkeys(
    ("false", "f", "no", "n", "off", "0"), False
)
_SIZE = re.compile(r"([0-9]{1,30}(?:\.[0-9]{1,30})?)\s*(?:([kmgtp])(i)?)?b?", re.IGNORECASE)
# There is no m, which could mean minutes or months.
_DURATION = re.compile(r"([0-9]{1,5})\s*(s|min|h|d|w)", re.IGNORECASE)
_UNITS = {"s": "seconds", "min": "minutes", "h": "hours", "d": "days", "w": "weeks"}
_QUOTED = re.compile(r"""(['"])((?:(?!\1).)*)\1""")
# What a comma does not split: a leading quoted text, an escape, a class, a count of repeats.
_LIST_TOKEN = re.compile(
    r"""(?:^|(?<=,))\s*(?:'[^']*'|"[^"]*")|\\.|\[\^?\]?(?:\\.|[^]\\]){0,200}+\]|\{\d*,\d*\}|.""",
    re.DOTALL,
)
_RANGES = re.compile(r"\[\^?(?:\w-\w|_)+\]")


class Repeated(tuple[str, ...]):
    """The texts of a flag, one for each time that it was given."""


def is_unset(value: object) -> bool:
    return isinstance(value, str) and value.strip() in ("", "None")


def excerpt(value: object) -> str:
    """Quote a value for a message, leaving out the middle of a very long one."""
    shown = repr(value)
    return shown if len(shown) <= 200 else f"{shown[:100]}...{shown[-50:]}"


def unquoted(value: str) -> str:
    match = _QUOTED.fullmatch(value.strip())
    return match[2] if match else value.strip()


def text(value: object) -> str | None:
    if isinstance(value, bool) or not isinstance(value, str | int | date):
        raise ValueError("is not a single text")
    return None if is_unset(value) else str(value).strip()


def switch(value: object) -> bool | None:
    if is_unset(value):
        return None
    if (word := str(value).strip().lower()) not in _TRUTH:
        raise ValueError("is not true or false")
    return _TRUTH[word]


def integer(value: object) -> int | None:
    if is_unset(value):
        return None
    if not re.fullmatch(r"[+-]?[0-9]{1,30}", str(value).strip()):
        raise ValueError("is not a whole number")
    return int(str(value))


def number(value: object) -> float | None:
    if is_unset(value):
        return None
    if not re.fullmatch(r"-?[0-9]{0,30}\.?[0-9]{1,30}(e-[0-9]+)?", str(value).strip()):
        raise ValueError("is not a number; write it as 6.25")
    return float(str(value))


def percent(value: object) -> float | None:
    """Read a number, with or without a percent sign."""
    text = str(value).strip()
    return number(text[:-1] if re.search(r"[0-9]\s*%$", text) else value)


def size(value: object) -> int | None:
    """Read a number of bytes: 10GB is 10**10, and 10GiB is 10 * 2**30."""
    if is_unset(value):
        return None
    match = _SIZE.fullmatch(str(value).strip())
    if not match:
        raise ValueError("is not a size; write it as 500000, 10GB or 1.5TiB")
    power = " kmgtp".index((match[2] or " ").lower())
    return int(Decimal(match[1]) * (1024 if match[3] else 1000) ** power)


def duration(value: object) -> timedelta | None:
    if is_unset(value):
        return None
    match = _DURATION.fullmatch(str(value).strip())
    if not match:
        raise ValueError("is not a duration; write it as 90s, 30min, 12h, 7d or 4w")
    return timedelta(**{_UNITS[match[2].lower()]: int(match[1])})


def time(value: object) -> datetime | None:
    """Read an ISO date or time, which is in UTC unless it gives a zone."""
    if is_unset(value):
        return None
    with suppress(ValueError, OverflowError):
        found = datetime.fromisoformat(str(value).strip())
        if 1900 <= found.year < 9999:
            return found.astimezone(UTC) if found.tzinfo else found.replace(tzinfo=UTC)
    raise ValueError("is not a time; write 2025-01-31 or 2025-01-31T09:00Z")


def path(value: object) -> Path:
    """Read a file's name. In a config file, a relative one starts at that file's folder."""
    if not isinstance(value, str):
        raise ValueError("is not a single text")
    if "\0" in value:
        raise ValueError("is not a file's name")
    name = Path(value.strip())
    # A name that starts with ~ need not name a user.
    with suppress(RuntimeError):
        return name.expanduser()
    return name


def paths(value: object) -> list[Path]:
    """Read file names, which are never split at commas."""
    return [path(item) for item in (value if isinstance(value, list | Repeated) else [value])]


def choice(*choices: str) -> Callable[[object], str | None]:
    def read(value: object) -> str | None:
        if (word := text(value)) is None:
            return None
        for known in choices:
            if known.lower() == word.lower():
                return known
        raise ValueError(f"is not one of {', '.join(choices)}")

    return read


def slots(value: object) -> list[str] | None:
    """Read a list in which position matters, so that an unset item keeps its place, as ""."""
    found = ["" if is_unset(item) else item.strip() for item in _items(value)]
    return found if any(found) else None


def texts(value: object) -> list[str] | None:
    return [item for item in slots(value) or () if item] or None


def words(value: object) -> list[str] | None:
    given = value if isinstance(value, list | Repeated) else [value]
    return [word for item in given for word in (text(item) or "").split()] or None


def pairs(value: object) -> list[str] | None:
    """Read `SOURCE=DESTINATION` texts, or a TOML table of destinations by source."""
    return list(_table_pairs(value, "")) if isinstance(value, dict) else texts(value)


def tables(value: object) -> list[dict[str, object]] | None:
    """Read a TOML array of tables. The option's parser checks the keys of each."""
    if not isinstance(value, list) or not all(isinstance(item, dict) for item in value):
        raise ValueError("is not a list of tables; put each under a heading in [[double brackets]]")
    return value or None


LIST_READERS = (slots, texts, words, pairs, paths, tables)


def split_list(value: str) -> list[str]:
    """Split `a,b` or `[a,b]`, but not inside a regular expression's brackets or braces."""
    value = value.strip()
    if _is_bracketed_list(value):
        value = value[1:-1]
    items: list[list[str]] = [[]]
    depth = 0
    for token in _LIST_TOKEN.findall(value):
        depth += (token == "(") - (token == ")")
        if token == "," and depth <= 0:
            items.append([])
        else:
            items[-1].append(token)
    return [unquoted("".join(item)) for item in items]


def _is_bracketed_list(value: str) -> bool:
    """Whether the first bracket closes at the very end, and holds more than ranges like 0-9."""
    if not value.startswith("[") or _RANGES.fullmatch(value):
        return False
    depth = 0
    for bracket in re.finditer(r"\\.|[][]", value):
        depth += (bracket[0] == "[") - (bracket[0] == "]")
        if depth == 0:
            return bracket.end() == len(value)
    return False


def _items(value: object) -> list[str]:
    if isinstance(value, str):
        return split_list(value)
    if isinstance(value, Repeated):
        return [item for given in value for item in split_list(given)]
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        return value
    raise ValueError("is not a list of texts")


def _table_pairs(table: dict[str, object], prefix: str) -> Iterator[str]:
    for key, value in table.items():
        # TOML reads an unquoted project.dataset key as a table within a table.
        if isinstance(value, dict):
            yield from _table_pairs(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}={text(value) or ''}"
