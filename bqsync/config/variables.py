"""Fill `${NAME}` in the config file's values from the environment.

A variable inside a longer value is text: it cannot add a pair, widen a pattern or end a SQL string.
"""

import re
from collections.abc import Callable, Mapping

from bqsync.config import parsers
from bqsync.config.options import Option
from bqsync.config.rules import SALT_VARIABLE, SQL
from bqsync.config.values import excerpt

# A `$` alone, and `${2}`, belong to regular expressions.
_VARIABLE = re.compile(r"\$\$\{|\$\{(?!\d*,?\d+,?\})([^{}]*)(\}?)")
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_SQL_STRING = re.compile(r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|(['"])""", re.DOTALL)
_SQL_WORD = re.compile(r"-?\w+(?:[.-]\w+)*")

# Gives a variable's text as it must be spelt after what precedes it. Raises ValueError.
_Quote = Callable[[str, str], str]


def expand(value: object, option: Option, environ: Mapping[str, str]) -> object:
    """Return an option's value with its variables filled in. Raises ValueError."""
    if option.parse is parsers.regex:
        return _expand(value, _in_pattern, environ)
    if option.name == "rules":
        return _expand(value, _in_rule, environ)
    return _expand(value, _in_list if option.is_list else _as_it_is, environ)


def has_variable(value: object) -> bool:
    if isinstance(value, dict | list):
        return any(map(has_variable, value.values() if isinstance(value, dict) else value))
    return isinstance(value, str) and bool(_VARIABLE.search(value))


def _expand(value: object, quote: _Quote, environ: Mapping[str, str]) -> object:
    if isinstance(value, list):
        return [_expand(item, quote, environ) for item in value]
    if isinstance(value, dict):
        by_key = {"tables": _in_pattern, "datasets": _in_pattern, "where": _in_sql}
        quotes = by_key if quote is _in_rule and "tables" in value else {}
        return {key: _expand(v, quotes.get(key, quote), environ) for key, v in value.items()}
    if not isinstance(value, str):
        return value

    def filled(found: re.Match[str]) -> str:
        if found[0] == "$${":
            return "${"
        text = _look_up(found, environ)
        try:
            return text if found[0] == value else quote(text, value[: found.start()])
        except ValueError as error:
            raise ValueError(f"{found[0]} {error}") from error

    return _VARIABLE.sub(filled, value)


def _look_up(found: re.Match[str], environ: Mapping[str, str]) -> str:
    name = found[1]
    if not (found[2] and _NAME.fullmatch(name)):
        raise ValueError(
            f"{excerpt(found[0])} is not a variable; write ${{NAME}}, or $${{ for a plain ${{"
        )
    if name == SALT_VARIABLE:
        raise ValueError(f"{found[0]} is a secret, and a value may appear in plans and logs")
    # CI systems give an empty text for what they do not know.
    if not (text := environ.get(name, "").strip()):
        raise ValueError(f"{found[0]} is not set, or is empty; set the variable {name}")
    return text


def _as_it_is(text: str, _before: str) -> str:
    return text


def _in_pattern(text: str, _before: str) -> str:
    return "".join(c if c.isalnum() or c == "_" else re.escape(c) for c in text).replace(
        ",", r"\x2c"
    )


def _in_list(text: str, _before: str) -> str:
    if found := re.search(r"[,;=*\s]", text):
        raise ValueError(f"holds {found[0]!r}, which would change what the list names")
    return text


def _in_rule(text: str, before: str) -> str:
    return _in_sql(text, before) if before.lstrip().lower().startswith(SQL) else text


def _in_sql(text: str, before: str) -> str:
    if any(found[1] for found in _SQL_STRING.finditer(before)):
        return re.sub(r"""[\\'"\n\r]""", lambda found: f"\\x{ord(found[0]):02x}", text)
    if not _SQL_WORD.fullmatch(text):
        raise ValueError("is more than a name or a number; put it in quotes in the SQL")
    return text
