"""Normalise a query: remove its literals, comments and layout, and keep every name.

This runs for each job, so it uses regular expressions and no parser. It takes any text, even
a query that was cut off in the middle of a string.
"""

import re
from collections.abc import Iterable
from hashlib import blake2b

from sqlglot.dialects.bigquery import BigQuery

from bqsync.sql.rewrite import RESERVED

# Legacy SQL also has comments that start with two slashes.
_COMMENT = r"(?:--|\#|//)[^\r\n]*+|/\*.*?(?:\*/|\Z)"
_STRING = "|".join(
    rf"{quote}(?:[^\\{quote[0]}]++|\\.?|(?!{quote}).)*+(?:{quote}|\Z)"
    for quote in ("'''", '"""', "'", '"')
)
_NUMBER = r"0[xX][0-9a-fA-F]++|(?:\d++\.?\d*+|\.\d++)(?:[eE][+-]?\d++)?"
_QUOTED = r"`(?:[^`\\]|\\.)*+`"
_WORD = r"[^\W\d]\w*+"
_DASHED = rf"{_WORD}(?:-\w++)++"
_NAME_AHEAD = r"(?=`|\d*+(?![eE][+-]?\d++\b)[^\W\d])"
_NEXT = rf"(?:\.|\s*+\.\s*+{_NAME_AHEAD})(?:{_QUOTED}|\w++)"
# The 1 of acme-1.d.t is part of a name. That of x-1 or x-1.5 is not.
_PATH = rf"(?:{_QUOTED}|{_DASHED}(?=\s*+[.:]\s*+{_NAME_AHEAD})|{_WORD})(?:{_NEXT})*+"
_DASHED_TABLE = rf"(?i:FROM|JOIN|INTO|UPDATE|TABLE)\s++(?:\w++\.)*+{_DASHED}(?:\.\w++(?:-\w++)*+)*+"
_TOKEN = re.compile(
    rf"({_COMMENT})|([rRbB]{{0,2}}(?:{_STRING})|{_NUMBER}|(?i:TRUE|FALSE)(?![\w.-]))"
    rf"|({_DASHED_TABLE})|({_PATH}|\S)",
    re.DOTALL,
)

# Long runs of text, each up to the next comment, string or unambiguous number.
_PLAIN_NUMBER = r"(?<![\w.-])\d++(?:\.\d++)?+(?![\w.])"
_RUN = re.compile(
    rf"((?:[^'\"`\#/\d-]++|{_QUOTED}|`|-(?!-)|/(?![*/])|(?!{_PLAIN_NUMBER})\d++)*+)"
    rf"(?:(?=([-\#/]))(?:{_COMMENT})|{_STRING}|{_PLAIN_NUMBER}|\Z)",
    re.DOTALL,
)

# Only these lose their case: any other word could be a table, where case matters.
_KEYWORDS = RESERVED | {
    *("DELETE", "INSERT", "MATCHED", "OFFSET", "REPLACE", "TABLE", "TEMP", "UPDATE", "VALUES"),
    *("DATE", "DATETIME", "TIMESTAMP", "DAY", "HOUR", "MONTH", "INT64", "STRING", "VIEW"),
    *("BIGNUMERIC", "BOOL", "BYTES", "FLOAT64", "NUMERIC", "SAFE_OFFSET", "WEEK", "YEAR"),
}
_FUNCTIONS = frozenset(BigQuery.parser_class.FUNCTIONS)
# A dash is certainly part of a name only in a full name after FROM. In EXTRACT(DAY FROM d-1) and
# x-1-t.y it is a subtraction.
_FULL_TABLE = re.compile(r"\w+\s+[\w-]+\.[^\W\d]\w*\.\w+(?:\.\w+)*")
_SUBTRACTED = re.compile(rf"({_QUOTED})|(?<=-)(?:{_NUMBER})(?<!\.)(?!\w)|(?<=-)\d++(?!\w)")
_SIGN = re.compile(r"(?<=[(\[,=<>] )- \?")
_LIST = re.compile(r"(IN \(|\[) \?(?: , \?)++")
_REPEATED_ROW = re.compile(r"(VALUES (\([^()]*+\)))(?: , \2)++")


def normalize(sql: str) -> str:
    """Return text that is the same for queries which differ only in literals and layout."""
    words: list[str] = []
    for _, literal, dashed_table, word in _TOKEN.findall(sql):
        if word:
            if word == "(" and words and words[-1].upper() in _FUNCTIONS:
                words[-1] = words[-1].upper()
            upper = word.upper()
            words.append(upper if upper in _KEYWORDS or _is_verb(word, words) else word)
        elif literal:
            words.append("?")
        elif dashed_table:
            keyword, table = dashed_table.split()
            words += keyword.upper(), table
    text = _SIGN.sub("?", " ".join(words).removesuffix(" ;"))
    return _REPEATED_ROW.sub(r"\1", _LIST.sub(r"\1 ?", text))


def _is_verb(word: str, before: list[str]) -> bool:
    """Whether the word starts a statement, and so cannot be a table's name."""
    return word.isalpha() and (not before or before[-1] == ";")


def names_in(normalized: str) -> frozenset[str]:
    """Return every word that could name a column, in lower case."""
    text = normalized.lower()
    return frozenset([*re.findall(r"\w+", text), *re.findall(r"`([^`]*)`", text)])


def quick_digest(sql: str) -> str:
    """Return a quick cache key. Queries with the same key have the same normalised text."""
    return fingerprint("\1".join(map("\0".join, _RUN.findall(sql))))


def fingerprint(text: str, tables: Iterable[object] = ()) -> str:
    """Hash normalised text with its `tables`, which depend on the project that it ran in."""
    whole = "\0".join([text, *sorted(map(str, tables))])
    return blake2b(whole.encode(errors="replace"), digest_size=8).hexdigest()


def redact(sql: str) -> str:
    """Put ? for each literal, drop the comments, and keep the layout."""
    return _TOKEN.sub(_redacted, sql).strip()


def _redacted(token: re.Match[str]) -> str:
    comment, literal, _, _ = token.groups()
    if comment or literal:
        return " " if comment else "?"
    if _FULL_TABLE.fullmatch(token[0]):
        return token[0]
    return _SUBTRACTED.sub(lambda number: number[1] or "?", token[0])
