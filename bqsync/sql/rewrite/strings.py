"""Find the string literals that name a dataset. They are reported, and never rewritten.

A string may hold only part of a name, which CONCAT, FORMAT or || completes at run time. So this
looks at the characters around each whole-word match, and reports more if there is dynamic SQL.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise

from bqsync.model.names import DatasetName
from bqsync.sql.rewrite.words import TokenizedSql, Word

# An escape or a FORMAT specifier ends in a letter, but is not part of the word after it.
_WORD = re.compile(r"\\[nrt]|%[-+#0-9.*]{0,8}[sdtT]|(\w+(?:-\w+)*)")
_QUOTES = r"[`\\\]]*"
_DOT_AFTER = re.compile(rf"{_QUOTES}\s*\.")
_NAME_AFTER = re.compile(rf"{_QUOTES}\.{_QUOTES}\w")
_OPEN_ENDED = re.compile(rf"{_QUOTES}(?:[.:]{_QUOTES}(?:$|[%{{$@<])|$)")
_DOT_BEFORE = re.compile(rf"[.:]{_QUOTES}$")
_PROJECT_BEFORE = re.compile(rf"(?<![\w%@$#{{<-])([a-z][a-z0-9-]*){_QUOTES}[.:]{_QUOTES}$")
_WORD_BEFORE = re.compile(r"\b(\w++)\s+$")
_WORD_AFTER = re.compile(r"\s+\w")
_REGION = re.compile(rf"\bregion-([\w-]{{1,40}}){_QUOTES}\.{_QUOTES}INFORMATION_SCHEMA", re.I)
_CONCATENATION = re.compile(r"\s*(?:,|\|\|)\s*")
_UNFINISHED = re.compile(r"`?\.(?:$|[%{`*])")
_DEFAULT_DATASET = re.compile(r"[\s(]*@@dataset_(?:project_)?id\b", re.I)
_BEFORE_NAMES = {"CALL", "EXISTS", "FROM", "INTO", "JOIN", "SCHEMA", "TABLE", "UPDATE"}
_CONTEXT = 80


@dataclass(frozen=True, slots=True)
class Mention:
    """A dataset's name in a string. `names_dataset` is false if only its project is there."""

    offset: int
    dataset: DatasetName
    names_dataset: bool = True


def has_dynamic_sql(text: TokenizedSql) -> bool:
    """Tell whether a string can decide what a statement acts on."""
    if any(a.key == "EXECUTE" and b.key == "IMMEDIATE" for a, b in pairwise(text.words)):
        return True
    return any(sets_default_dataset(text, word) for word in text.words)


def sets_default_dataset(text: TokenizedSql, word: Word) -> bool:
    return word.key == "SET" and bool(_DEFAULT_DATASET.match(text.sql, word.end))


def find_mentions(
    text: TokenizedSql, named: Callable[[str], list[DatasetName]], *, is_dynamic: bool
) -> Iterator[Mention]:
    """Yield each mention of a dataset in a string. `named` looks up the datasets for a word."""
    for word in _strings(text):
        value = word.token.text
        for match in _WORD.finditer(value):
            for dataset in named(match[1]) if match[1] else ():
                if _is_mention(value, match, dataset, is_dynamic=is_dynamic):
                    yield Mention(_locate(text, word, match), dataset)


def find_open_ended(text: TokenizedSql, projects: dict[str, DatasetName]) -> Iterator[Mention]:
    """Yield the strings that name a project and leave the dataset to be filled in at run time."""
    strings = list(_strings(text))
    for word, following in zip(strings, [*strings[1:], None], strict=False):
        value = word.token.text
        for match in _WORD.finditer(value):
            if match[1] in projects and _OPEN_ENDED.match(value, match.end()):
                rest = value[match.end() : match.end() + _CONTEXT]
                if following and _CONCATENATION.fullmatch(text.sql, word.end, following.start):
                    rest += following.token.text[:_CONTEXT]
                if not _NAME_AFTER.match(rest):
                    yield Mention(
                        _locate(text, word, match), projects[match[1]], names_dataset=False
                    )


def find_regions(text: TokenizedSql) -> Iterator[tuple[int, str]]:
    """Yield the offset and region of each region qualifier in a string."""
    for word in _strings(text):
        for match in _REGION.finditer(text.sql, word.start, word.end):
            yield match.start(), match[1]


def _strings(text: TokenizedSql) -> Iterator[Word]:
    return (word for word in text.words if word.is_string)


def _is_mention(
    value: str, match: re.Match[str], dataset: DatasetName, *, is_dynamic: bool
) -> bool:
    before = value[max(0, match.start() - _CONTEXT) : match.start()]
    after = value[match.end() : match.end() + _CONTEXT]
    if project := _PROJECT_BEFORE.search(before):
        if dataset.project.endswith(project[1]):
            return True
        if "-" in project[1]:  # Another project's dataset, where a plain word may be a placeholder.
            return False
    previous = _WORD_BEFORE.search(before)
    is_prose = previous is not None and previous[1].upper() not in _BEFORE_NAMES
    if is_dynamic:
        return not (is_prose and _WORD_AFTER.match(after))
    if _DOT_BEFORE.search(before):
        return not project and bool(_DOT_AFTER.match(after))
    is_alone = not before.strip("` ") and not after.strip("`. ")
    return is_alone or bool(_NAME_AFTER.match(after) or (_UNFINISHED.match(after) and not is_prose))


def _locate(text: TokenizedSql, word: Word, match: re.Match[str]) -> int:
    """Escapes make a string's value shorter than its text, so look from the match onwards."""
    start = word.start + match.start()
    found = text.sql.find(match[0], start, min(word.end, start + 100 * _CONTEXT))
    return found if found >= 0 else start
