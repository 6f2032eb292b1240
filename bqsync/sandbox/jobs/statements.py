"""A quick scan of SQL before it runs, to log whether it writes and to charge the right quota."""

from __future__ import annotations

import re

_LITERALS_AND_COMMENTS = re.compile(
    r"(?P<name>`[^`]*`)|--[^\n]*|#[^\n]*|/\*.*?\*/|'''.*?'''|\"\"\".*?\"\"\""
    r"|'(?:\\.|[^'\\])*'|\"(?:\\.|[^\"\\])*\"",
    re.DOTALL,
)
_NAME = r"(?P<name>(?:`[^`]*`|[\w.-])+)"
_START = r"(?:^|;|\b(?:BEGIN|THEN|ELSE|DO|LOOP)\b)\s*"
_DML = r"INSERT(?:\s+INTO)?|UPDATE|DELETE(?:\s+FROM)?|MERGE(?:\s+INTO)?|TRUNCATE\s+TABLE"
_DDL = (
    r"(?:CREATE|DROP|ALTER)\s[^;(]*?\b(?:TABLE(?:\s+FUNCTION)?|VIEW|FUNCTION|PROCEDURE|SCHEMA|ON)"
    r"(?:\s+IF(?:\s+NOT)?\s+EXISTS)?"
)
_WRITE = re.compile(rf"{_START}(?:(?P<dml>{_DML})|{_DDL}|CALL)\s+{_NAME}", re.IGNORECASE)
_UNNAMED_WRITE = re.compile(rf"{_START}(?:EXPORT|LOAD|EXECUTE|GRANT|REVOKE)\b", re.IGNORECASE)
_TEMPORARY = re.compile(r"\bCREATE\s+(?:OR\s+REPLACE\s+)?TEMP", re.IGNORECASE)


def written_by(sql: str, project: str) -> str | None:
    """The first object that the SQL changes; "" if it writes something unnamed; else None.

    >>> written_by("-- tidy\\nDELETE FROM `d.t` WHERE note = 'DROP TABLE x'", "p")
    'p.d.t'
    """
    code = _code_of(sql)
    for write in _WRITE.finditer(code):
        if not _TEMPORARY.search(write[0]) and write["name"].upper() != "BQ.ABORT_SESSION":
            return _qualified(write["name"], project)
    return "" if _UNNAMED_WRITE.search(code) else None


def dml_targets(sql: str, project: str) -> list[str]:
    """The table of each DML statement whose name includes its dataset."""
    writes = _WRITE.finditer(_code_of(sql))
    return [_qualified(w["name"], project) for w in writes if w["dml"] and "." in w["name"]]


def _code_of(sql: str) -> str:
    return _LITERALS_AND_COMMENTS.sub(lambda match: match["name"] or " ", sql)


def _qualified(name: str, project: str) -> str:
    name = name.replace("`", "")
    return f"{project}.{name}" if name.count(".") == 1 else name
