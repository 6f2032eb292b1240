"""String functions, on canonical values."""

import re
from functools import lru_cache
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from bqsync.sandbox.errors import UnsupportedError

_WORD = re.compile(r"""[^\s\[\](){}/|\\<>!?@"^#$&~_,.:;*%+-]+""")
# An escape, a class of characters, or the anchor that Python also matches before a last newline.
_REGEX_PIECE = re.compile(r"\\.|\[\^?\]?(?:\\.|[^\]])*\]|\$")


def substring(text: Any, position: int, length: int | None = None) -> Any:
    if length is not None and length < 0:
        raise ValueError("A length cannot be negative")
    start = max(0, position - 1 if position >= 0 else len(text) + position)
    return text[start:][:length]


def pad(left: bool, text: str, length: int, pattern: str = " ") -> str:
    padding = (pattern * length)[: max(0, length - len(text))]
    return str(substring(padding + text if left else text + padding, 1, length))


def join(array: list[Any], separator: Any, for_null: Any = None) -> Any:
    items = (for_null if item is None else item for item in array)
    return separator.join(item for item in items if item is not None)


def repeat(text: Any, count: int) -> Any:
    if count < 0:
        raise ValueError("A repeat count cannot be negative")
    return text * count


def split(text: str, separator: str = ",") -> list[str]:
    return text.split(separator) if separator else list(text) or [""]


def capitalise(text: str) -> str:
    return _WORD.sub(lambda word: word[0].capitalize(), text)


def translate(text: str, source: str, target: str) -> str:
    if len(set(source)) < len(source):
        raise ValueError("Duplicate character in TRANSLATE's source characters")
    return text.translate({ord(c): target[i : i + 1] for i, c in enumerate(source)})


def find(text: Any, part: Any, position: int = 1, occurrence: int = 1) -> int:
    """Find a substring. A negative position searches backwards, counting from the end."""
    if not position or occurrence < 1:
        raise ValueError("A position cannot be 0, and an occurrence must be positive")
    starts = range(position - 1, len(text) + 1)
    if position < 0:
        starts = range(len(text) + position, -1, -1)
    found = [start + 1 for start in starts if text.startswith(part, start)]
    return found[occurrence - 1] if occurrence <= len(found) else 0


def contains_match(text: str, pattern: str) -> bool:
    """REGEXP_CONTAINS, run by Arrow, which uses RE2 as BigQuery does.

    Arrow compiles the pattern for each value, so plain text goes to Python, which caches it.
    """
    if text and text.isascii() and text.isprintable() and (regex := _regex_if_any(pattern)):
        return bool(regex.search(text))
    return bool(pc.match_substring_regex(pa.scalar(text, pa.string()), pattern).as_py())


def replace_matches(text: str, pattern: str, replacement: str) -> str:
    return str(pc.replace_substring_regex(pa.scalar(text, pa.string()), pattern, replacement))


def matches(text: str, pattern: str) -> list[str | None]:
    regex = _regex(pattern)
    if regex.groups > 1:
        raise ValueError("Regular expression must have at most one capturing group")
    found = list(regex.finditer(text))
    # The search stops once a match has reached the end, or stepped past it.
    if found[1:] and max(found[-2].end(), found[-2].start() + 1) >= len(text):
        found.pop()
    return [match[regex.groups] for match in found]


def nth_match(text: str, pattern: str, position: int = 1, occurrence: int = 1) -> str | None:
    if position < 1 or occurrence < 1:
        raise ValueError("A position and an occurrence must be positive")
    return next(iter(matches(text[position - 1 :], pattern)[occurrence - 1 :]), None)


def like(text: str, pattern: str) -> bool:
    return bool(_like_regex(pattern).fullmatch(text))


@lru_cache(maxsize=256)
def _regex(pattern: str) -> re.Pattern[str]:
    """Compile a pattern that Python reads as RE2 does. Arrow has RE2, but cannot list matches."""
    contains_match("", pattern)
    if re.search(r"\[:\w+:\]|\\[pPQz]|\(\?\w*[mU]", pattern):
        raise UnsupportedError(f"extraction with the regular expression {pattern}")
    anchored = _REGEX_PIECE.sub(lambda piece: r"\Z" if piece[0] == "$" else piece[0], pattern)
    try:
        return re.compile(anchored, re.ASCII)
    except re.error as error:
        raise UnsupportedError(f"extraction with the regular expression {pattern}") from error


@lru_cache(maxsize=256)
def _regex_if_any(pattern: str) -> re.Pattern[str] | None:
    try:
        return _regex(pattern)
    except UnsupportedError:
        return None


@lru_cache(maxsize=256)
def _like_regex(pattern: str) -> re.Pattern[str]:
    pieces = re.findall(r"\\.|.", pattern, re.DOTALL)
    if pieces[-1:] == ["\\"]:
        raise ValueError("LIKE pattern ends with a backslash")
    wildcards = {"%": ".*", "_": "."}
    return re.compile("".join(wildcards.get(p) or re.escape(p[-1]) for p in pieces), re.DOTALL)
