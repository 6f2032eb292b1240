"""Read input files as editors and Windows save them, within limits on size and nesting."""

import codecs
import os
import re
import stat
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from bqsync.errors import UsageError

_MEBIBYTE = 2**20
BYTE_ORDER_MARK = "\ufeff"
# UTF-32's little-endian mark begins with UTF-16's, so it comes first.
_ENCODINGS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}
_MAX_NESTING = 32
_MAX_DIGITS = 30
_MAX_CHARACTERS = 250_000
_TOO_DEEP = f"keys or lists are nested deeper than the limit of {_MAX_NESTING}"
_TOO_LONG = f"a number is longer than the limit of {_MAX_DIGITS} digits"
# tomllib's memory grows with the square of a dotted key's length, so these are found beforehand.
_KEY_PART = r"""[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+'"""
_LONG_KEY = re.compile(rf"(?:\.[ \t]*+(?:{_KEY_PART})[ \t]*+){{{_MAX_NESTING}}}")


@dataclass(frozen=True, slots=True)
class SizeLimit:
    """The largest input of one kind. docs/reference/configuration.md lists them."""

    kind: str
    mebibytes: int


CONFIG_FILE = SizeLimit("a config file", 4)
FLAG_FILE = SizeLimit("a flag file", 4)
BOTO_FILE = SizeLimit("a boto file", 4)
CREDENTIALS_FILE = SizeLimit("a credentials file", 4)
SQL_FILE = SizeLimit("a SQL file", 16)
GOLDEN_FILE = SizeLimit("a golden file", 256)
DBT_MANIFEST = SizeLimit("a dbt manifest", 2048)
# A pipe's size is known only once it has been read into memory.
_PIPE = SizeLimit("a pipe or device", 256)


def encoding_of(content: bytes) -> str:
    """Return the encoding that the byte order mark names, or UTF-8. Decoding keeps the mark."""
    return next((name for mark, name in _ENCODINGS.items() if content.startswith(mark)), "utf-8")


def read_bytes(path: Path, limit: SizeLimit) -> bytes:
    """Return the file's content. Raises UsageError past the limit, or OSError."""
    with path.open("rb") as stream:
        status = os.fstat(stream.fileno())
        if not (stat.S_ISREG(status.st_mode) and status.st_size):
            return read_stream(stream, str(path), limit)
        _check_size(status.st_size, str(path), limit)
        return stream.read(status.st_size)


def read_stream(stream: BinaryIO, name: str, limit: SizeLimit) -> bytes:
    """Read input of unknown size to its end. Raises UsageError past the limit, or OSError."""
    limit = min(limit, _PIPE, key=lambda each: each.mebibytes)
    content = stream.read(limit.mebibytes * _MEBIBYTE + 1)
    _check_size(len(content), name, limit)
    return content


def _check_size(size_bytes: int, name: str, limit: SizeLimit) -> None:
    if size_bytes > limit.mebibytes * _MEBIBYTE:
        raise UsageError(
            f"{name} is larger than the limit of {limit.mebibytes:,} MiB for {limit.kind}; "
            "check that it is the right file"
        )


def read_text(path: Path, limit: SizeLimit) -> str:
    """Return the file's text with no byte order mark and with plain line ends."""
    try:
        data = read_bytes(path, limit)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from error
    try:
        text = data.decode(encoding_of(data)).removeprefix(BYTE_ORDER_MARK)
    except UnicodeDecodeError as error:
        # A code page cannot be told from its bytes, and a wrong guess would change a filter.
        line = data.count(b"\n", 0, error.start) + 1
        raise UsageError(f"{path}, line {line}: this is not UTF-8; save it as UTF-8") from error
    if "\0" in text:
        raise UsageError(f"{path} is not UTF-8 text; save it as UTF-8")
    return text.replace("\r\n", "\n").replace("\r", "\n").removesuffix("\x1a")


def text_chunks(path: Path, limit: SizeLimit) -> Iterator[str]:
    """Yield the file's text in pieces, with no byte order mark. Raises UsageError."""
    try:
        with path.open("rb") as stream:
            status = os.fstat(stream.fileno())
            if not (stat.S_ISREG(status.st_mode) and status.st_size):
                limit = min(limit, _PIPE, key=lambda each: each.mebibytes)
            _check_size(status.st_size, str(path), limit)
            data = stream.read(_MEBIBYTE)
            decoder, size = codecs.getincrementaldecoder(encoding_of(data))(), 0
            while data:
                text = decoder.decode(data)
                yield text if size else text.removeprefix(BYTE_ORDER_MARK)
                _check_size(size := size + len(data), str(path), limit)
                data = stream.read(_MEBIBYTE)
            decoder.decode(b"", final=True)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise UsageError(f"{path} is not UTF-8 text; save it as UTF-8") from error


def read_toml(path: Path) -> dict[str, Any]:
    """Return the file's top table. Raises UsageError."""
    # Text pasted from a web page is often indented with no-break spaces.
    text = read_text(path, CONFIG_FILE).replace("\xa0", " ")
    if _LONG_KEY.search(text):
        raise UsageError(f"{path}: {_TOO_DEEP}")
    try:
        document = tomllib.loads(text)
        problem = _past_limit(document, 0)
    except tomllib.TOMLDecodeError as error:
        hint = "; put text with backslashes in 'single quotes'" if "\\" in str(error) else ""
        raise UsageError(f"{path} is not valid TOML: {error}{hint}") from error
    except RecursionError:
        problem = _TOO_DEEP
    except ValueError:
        # Python refuses to read an integer of thousands of digits.
        problem = _TOO_LONG
    if problem:
        raise UsageError(f"{path}: {problem}")
    return document


def _past_limit(value: object, depth: int) -> str | None:
    if depth > _MAX_NESTING:
        return _TOO_DEEP
    if isinstance(value, dict | list):
        items = value.values() if isinstance(value, dict) else value
        return next(filter(None, (_past_limit(item, depth + 1) for item in items)), None)
    if isinstance(value, str) and len(value) > _MAX_CHARACTERS:
        return f"a text is longer than the limit of {_MAX_CHARACTERS:,} characters"
    return _TOO_LONG if isinstance(value, int) and abs(value) >= 10**_MAX_DIGITS else None
