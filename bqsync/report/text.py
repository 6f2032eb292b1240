"""Make text safe to show, and write sizes, costs and times for people."""

import difflib
import re
import unicodedata
from datetime import UTC, datetime, timedelta

# Controls, surrogates and line separators, and the marks that reorder the text around them.
_UNSAFE_CATEGORIES = ("Cc", "Cs", "Zl", "Zp")
_DIRECTION_MARKS = frozenset(map(chr, (*range(0x202A, 0x202F), *range(0x2066, 0x206A))))
_LINE_BREAK = re.compile(r"\r\n|\r|\n")
# Some spreadsheets take the full-width forms for the same signs.
_FORMULA_SIGNS = ("=", "+", "-", "@", "\uff1d", "\uff0b", "\uff0d", "\uff20")
_NEGATIVE_NUMBER = re.compile(r"-\d+(\.\d+)?(e[+-]?\d+)?")
_BINARY_UNITS = ("KiB", "MiB", "GiB", "TiB", "PiB", "EiB")


def one_line(text: object) -> str:
    r"""Escape each character that could end a line or control a terminal.

    >>> print(one_line("red\x1b[31m\n"))
    red\x1b[31m\n
    """
    text = str(text)
    return text if text.isprintable() else "".join(map(_visible, text))


def lines(text: str) -> list[str]:
    """Split SQL or prose into lines that are each safe to show."""
    return [one_line(line.expandtabs(4)) for line in _LINE_BREAK.split(text)]


def shortened(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[: limit - 3]}..."


def diff(before: str, after: str) -> list[str]:
    """Return the hunks of a unified diff, each line safe to show."""
    old, new = (lines(text) if text else [] for text in (before, after))
    return list(difflib.unified_diff(old, new, lineterm=""))[2:]


def code_span(value: object) -> str:
    """Set a value as Markdown code, whatever it holds."""
    text = one_line(value)
    ticks = "`" * (longest_ticks(text) + 1)
    padding = " " if "`" in text else ""
    return f"{ticks}{padding}{text}{padding}{ticks}"


def longest_ticks(text: str) -> int:
    return max(map(len, re.findall("`+", text)), default=0)


def spreadsheet_text(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run as a formula.

    >>> [spreadsheet_text(text) for text in ("=1+1", "-1.5", "a")]
    ["'=1+1", '-1.5', 'a']
    """
    is_formula = text.lstrip().startswith(_FORMULA_SIGNS) and not _NEGATIVE_NUMBER.fullmatch(text)
    return f"'{text}" if is_formula or text.startswith("'") or not text[:1].isprintable() else text


def _visible(character: str) -> str:
    if unicodedata.category(character) in _UNSAFE_CATEGORIES or character in _DIRECTION_MARKS:
        return character.encode("unicode_escape").decode()
    return character


def format_bytes(n: int) -> str:
    """Spell a size in the binary units that BigQuery bills in.

    >>> [format_bytes(n) for n in (0, 1023, 1536, 2**20 - 1)]
    ['0 B', '1023 B', '1.5 KiB', '1.0 MiB']
    """
    if n < 1024:
        return f"{n} B"
    size = n / 1024
    for unit in _BINARY_UNITS[:-1]:
        if round(size, 1) < 1024:
            return f"{size:.1f} {unit}"
        size /= 1024
    return f"{size:.1f} {_BINARY_UNITS[-1]}"


def format_dollars(dollars: float) -> str:
    """Spell a cost, without rounding a small one down to nothing."""
    return "<$0.01" if 0 < dollars < 0.005 else f"${dollars:,.2f}"


def format_duration(span: timedelta) -> str:
    seconds = span.total_seconds()
    if seconds < 59.95:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"


def format_minute(time: datetime | None) -> str | None:
    return f"{time.astimezone(UTC):%Y-%m-%d %H:%M}" if time else None
