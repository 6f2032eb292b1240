"""Find what SQL reads or writes without naming it in a way that a rewrite can follow."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase

from bqsync.model.names import DatasetName
from bqsync.sql.rewrite import statements
from bqsync.sql.rewrite.references import NAMESPACES
from bqsync.sql.rewrite.strings import sets_default_dataset
from bqsync.sql.rewrite.words import TokenizedSql, Word

_METADATA = {"INFORMATION_SCHEMA", "__TABLES__", "__TABLES_SUMMARY__"}
# A string that is compared with one of these columns is no dataset's name.
_OTHER_NAMES = {"TABLE_NAME", "TABLE_ID", "COLUMN_NAME", "ROUTINE_NAME", "FIELD_PATH"}
_NAME = re.compile(r"\w+(?:-\w+)*")
_QUERY = re.compile(r"[\s(]*(?:SELECT|WITH)\b", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class DynamicSql:
    """An EXECUTE IMMEDIATE. `sql` is its statement, if that is one literal.

    A statement that is built at run time `is_query` if it starts with a literal SELECT or WITH.
    """

    line: int
    sql: str | None
    is_query: bool


def dynamic_statements(text: TokenizedSql) -> Iterator[DynamicSql]:
    for words in (fragment.words for fragment in statements.split(text)):
        if [word.key for word in words[:2]] != ["EXECUTE", "IMMEDIATE"]:
            continue
        first = next((w for w in words[2:] if w.key not in ("(", "CONCAT", "FORMAT")), None)
        start = first.token.text if first and first.is_string else None
        strings = " ".join(word.token.text for word in words if word.is_string)
        is_whole = len(words) == 3 or (len(words) > 3 and words[3].key in ("INTO", "USING"))
        yield DynamicSql(
            text.line(words[0].start),
            start if is_whole and first is words[2] else None,
            bool(start and _QUERY.match(start)) and ";" not in strings.rstrip("; \n"),
        )


def unnamed_writes(text: TokenizedSql) -> Iterator[tuple[int, str]]:
    """Yield the line of each statement that can write to what it does not name, and what it is."""
    for words in (fragment.words for fragment in statements.split(text)):
        first, line = words[0], text.line(words[0].start)
        if sets_default_dataset(text, first):
            yield line, "sets the default dataset or project"
        elif first.key == "EXPORT":
            yield line, "exports to a place outside BigQuery"
        elif first.key == "CALL" and len(words) > 1:
            called = ".".join(names_in(words[1])).upper()
            if called.startswith("BQ.REFRESH_"):
                yield line, f"calls {called}, which takes a table's name as a string"


def federated_queries(text: TokenizedSql) -> Iterator[int]:
    """Yield the line of each query of another database."""
    return (text.line(word.start) for word in text.words if word.key == "EXTERNAL_QUERY")


def old_names_in_metadata_queries(
    text: TokenizedSql, mapping: Mapping[DatasetName, DatasetName]
) -> Iterator[tuple[int, str]]:
    """Yield each line and renamed dataset or project that a string names, in SQL over metadata."""
    if not any(name.upper() in _METADATA for word in text.words for name in names_in(word)):
        return
    renamed = {
        old.lower(): (old, new.lower())
        for source, destination in mapping.items()
        for old, new in (
            (source.dataset, destination.dataset),
            (source.project, destination.project),
        )
        if old != new
    }
    for at, word in enumerate(text.words):
        if not word.is_string or _is_compared_with_another_name(text.words, at):
            continue
        value = word.token.text.lower()
        if at and text.words[at - 1].key == "LIKE":
            glob = re.sub(r"\\?.", lambda found: _as_glob(found[0]), value, flags=re.DOTALL)
            named = [
                old
                for old, (_, new) in renamed.items()
                if fnmatchcase(old, glob) != fnmatchcase(new, glob)
            ]
        else:
            named = [name for name in _NAME.findall(value) if name in renamed]
        yield from ((text.line(word.start), renamed[name][0]) for name in named)


def calls_like_built_ins(text: TokenizedSql) -> Iterator[tuple[int, str, str]]:
    """Yield the line, prefix and name of each call such as `ml.score(x)`, which is not renamed."""
    for word, following in zip(text.words, text.words[1:], strict=False):
        names = names_in(word) if following.key == "(" else []
        if len(names) == 2 and names[0].upper() in NAMESPACES:
            yield text.line(word.start), names[0], names[1]


def names_in(word: Word) -> list[str]:
    """Return the parts of a path, or a single name or keyword. Other words have none."""
    if word.path:
        return [name.text for name in word.path.names()]
    return [word.token.text] if word.key.isidentifier() else []


def _is_compared_with_another_name(words: list[Word], at: int) -> bool:
    """Look back over `=`, LIKE or the start of an IN list, for the column."""
    for before in range(at - 1, max(at - 100, -1), -1):
        word = words[before]
        if not word.is_string and word.key not in ("=", "!=", "<>", "LIKE", "NOT", "IN", "(", ","):
            is_compared = words[before + 1].key not in (",", "(", "")
            return is_compared and "".join(names_in(word)[-1:]).upper() in _OTHER_NAMES
    return False


def _as_glob(like: str) -> str:
    """Translate one character of a LIKE pattern, which may be escaped."""
    return {"%": "*", "_": "?"}.get(like) or (f"[{like[-1]}]" if like[-1] in "*?[" else like[-1])
