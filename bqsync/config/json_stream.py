"""Read a JSON file that is larger than memory, one member of an object at a time.

Python's own decoder reads each member, because dbt writes `Infinity` for YAML's `.inf`, which ijson
refuses. json-stream takes it, but is many times slower. Neither names the line of an error.
"""

import json
import re
from collections.abc import Iterator
from typing import Any

_NOT_SPACE = re.compile(r"[^ \t\r\n\x1a]")
_DECODER = json.JSONDecoder()
LONGEST_VALUE = 64 * 2**20
# A number that is cut after "1e+" still decodes, as 1.
_LOOKAHEAD = 3


class BadJsonError(ValueError):
    """The text is not JSON. The message says on which line."""


class TooLongError(Exception):
    """No value ends within `LONGEST_VALUE` characters."""


class JsonStream:
    """A position in JSON text that arrives in chunks. Its methods raise BadJsonError."""

    def __init__(self, chunks: Iterator[str]) -> None:
        self._chunks, self._text, self._at = chunks, "", 0
        self._lines_dropped = 0

    def peek(self) -> str:
        """Return the next character that is no space, or "" at the end."""
        while not (found := _NOT_SPACE.search(self._text, self._at)):
            self._at = len(self._text)
            if not self._read_more():
                return ""
        self._at = found.start()
        return found[0]

    def keys(self) -> Iterator[str]:
        """Yield the keys of the next object. After each, the caller reads its value."""
        self._take("{")
        is_first = True
        while self.peek() != "}":
            if not is_first:
                self._take(",")
            if self.peek() != '"':
                raise self.error("expected a key")
            key, is_first = self.value(), False
            self._take(":")
            yield key
        self._take("}")

    def value(self) -> Any:
        """Return the next value, whole."""
        if not (first := self.peek()) or first not in '{["-0123456789tfnNI':
            raise self.error("expected a value")
        while True:
            try:
                value, end = _DECODER.raw_decode(self._text, self._at)
            except json.JSONDecodeError as error:
                if not self._read_more():
                    self._at = error.pos
                    raise self.error(error.msg.removesuffix(" at").lower()) from error
            else:
                if end + _LOOKAHEAD <= len(self._text) or not self._read_more():
                    self._at = end
                    return value

    def error(self, what: str) -> BadJsonError:
        line = self._lines_dropped + self._text.count("\n", 0, self._at) + 1
        return BadJsonError(f"bad JSON on line {line:,} ({what})")

    def _take(self, character: str) -> None:
        if self.peek() != character:
            raise self.error(f"expected {character}")
        self._at += 1

    def _read_more(self) -> bool:
        """Double the unread text, so that a long value is decoded only a few times."""
        unread, more, length = self._text[self._at :], [], 0
        if len(unread) > LONGEST_VALUE:
            raise TooLongError
        for chunk in self._chunks:
            more.append(chunk)
            if (length := length + len(chunk)) > min(len(unread), LONGEST_VALUE - len(unread)):
                break
        if length:
            self._lines_dropped += self._text.count("\n", 0, self._at)
            self._text, self._at = "".join([unread, *more]), 0
        return bool(length)
