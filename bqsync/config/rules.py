"""The `[[rules]]` of a config file or a `Spec`: the rows to copy, the columns to mask or keep."""

import hashlib
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from bqsync.config.patterns import Pattern
from bqsync.config.references import Reference, parse_references
from bqsync.config.values import excerpt
from bqsync.errors import UsageError
from bqsync.model.names import ObjectName
from bqsync.model.schema import Path, folded
from bqsync.model.words import suggestion

SALT_VARIABLE = "BQSYNC_MASK_SALT"
SQL = "sql:"
SHORTEST_SALT = 16
_KEYS = (
    "tables",
    "where",
    "sample",
    "mask",
    "keep",
    "datasets",
    "dataset",
    "references",
    "optional",
)
_DBT_KEYS = {"tables", "dataset", "references", "optional"}
# Each rule is compiled and parsed, and tried on every table.
_MOST_RULES, _MOST_CHARACTERS = 5_000, 250_000
_ONE_NAME = re.compile(r"\^([\w-]+)\$", re.ASCII)


@dataclass(frozen=True, slots=True)
class Sample:
    """The share of a table to keep, chosen by the value of the column `by`."""

    by: Path
    percent: float


@dataclass(frozen=True, kw_only=True, slots=True, eq=False)
class Rule:
    """One checked rule. Each mask is one that `sql.masks.named` knows, or SQL and an expression.

    `keeps` are the columns and fields that may arrive unmasked; the empty path stands for all.
    A rule is `volatile` if its SQL reads the time or another table, or calls a stored function.
    `datasets` is searched for in `project.dataset` and in the dataset's name, and `dataset` is one
    of the two. What an `optional` rule matches or refers to may be absent.
    """

    tables: Pattern
    tables_in_any_case: Pattern
    datasets: Pattern | None = None
    dataset: str | None = None
    references: tuple[Reference, ...] = ()
    optional: bool = False
    where: str | None = None
    sample: Sample | None = None
    masks: tuple[tuple[Path, str], ...] = ()
    keeps: tuple[Path, ...] = ()
    volatile: bool = False
    needs_salt: bool = False

    def __str__(self) -> str:
        place = self.dataset or (self.datasets and self.datasets.text)
        return f"the rule for {self.tables.text!r}{f' in {place!r}' if place else ''}"

    def matches(self, name: ObjectName, *, ignore_case: bool) -> bool:
        places = name.dataset, str(name.parent)
        if self.datasets and not any(map(self.datasets.search, places)):
            return False
        fold = str.casefold if ignore_case else str
        if self.dataset and fold(self.dataset) not in map(fold, places):
            return False
        return (self.tables_in_any_case if ignore_case else self.tables).search(name.name)

    @property
    def changes_rows(self) -> bool:
        return bool(self.where or self.sample or self.masks)


class RuleIndex:
    """Finds the rules that match a name, without trying each `^name$` on every table."""

    def __init__(self, rules: Sequence[Rule]) -> None:
        self._rules = rules
        self._by_name: dict[str | None, list[int]] = {None: []}
        for number, rule in enumerate(rules):
            one = _ONE_NAME.fullmatch(rule.tables.text)
            self._by_name.setdefault(one[1].casefold() if one else None, []).append(number)

    def matching(self, name: ObjectName, ignore_case: bool) -> list[Rule]:
        numbers = sorted([*self._by_name[None], *self._by_name.get(name.name.casefold(), ())])
        rules = (self._rules[number] for number in numbers)
        return [rule for rule in rules if rule.matches(name, ignore_case=ignore_case)]


def size_problem(given: object) -> str | None:
    """Say why these rules are too much to check."""
    rules = given if isinstance(given, Sequence) and not isinstance(given, str) else [given]
    # A dbt project's relationships are as many as it has, and hold no SQL.
    rules = [r for r in rules if not (isinstance(r, Mapping) and r.keys() == _DBT_KEYS)]
    if len(rules) > _MOST_RULES:
        problem = f"there are {len(rules):,} rules, over the limit of {_MOST_RULES:,}"
    elif sum(map(len, set(_texts(rules)))) > _MOST_CHARACTERS:
        problem = f"the patterns and SQL of the rules pass {_MOST_CHARACTERS:,} characters"
    else:
        return None
    return f"{problem}; let one rule match many tables"


def parse_rule(given: object) -> Rule:
    """Check one rule. Raises UsageError, naming it."""
    tables = given.get("tables") if isinstance(given, Mapping) else None
    if not isinstance(given, Mapping) or not isinstance(tables, str) or not tables.strip():
        raise UsageError(f'{excerpt(given)} names no tables; add tables = "REGEX"')
    try:
        return _rule(Pattern(tables), given)
    except (UsageError, ValueError) as error:
        raise UsageError(f"the rule for {tables!r}: {error}") from error


def read_salt(environ: Mapping[str, str]) -> str | None:
    """Return a digest of the salt, if it is long enough. The salt itself is sent nowhere."""
    salt = environ.get(SALT_VARIABLE, "").strip()
    if len(salt) < SHORTEST_SALT:
        return None
    return hashlib.sha256(salt.encode(errors="surrogateescape")).hexdigest()


def uses_salt(masks: Iterable[str], expressions: Iterable[str]) -> bool:
    """Whether any of these masks is salted, or any of these expressions calls `hash()`."""
    from bqsync.config.expressions import hash_calls, parsed
    from bqsync.sql.masks import needs_salt

    hashing = (text for text in expressions if "hash" in text.lower())
    return needs_salt(masks) or any(hash_calls(parsed(text)) for text in hashing)


def _texts(values: Iterable[object]) -> Iterator[str]:
    """Yield the texts in these rules, at any depth. The lists of `keep` cost little."""
    for value in values:
        if isinstance(value, Mapping):
            yield from _texts(value.values())
        elif isinstance(value, str):
            yield value


def _rule(tables: Pattern, given: Mapping[str, Any]) -> Rule:
    # sqlglot is too slow to import for --help.
    from bqsync.config.expressions import check_expression

    for key in (key for key in given if key not in _KEYS):
        raise ValueError(f"unknown key {excerpt(key)}{suggestion(str(key), _KEYS)}")
    masks = tuple(_masks(given.get("mask", {}), ()))
    if len({folded(path) for path, _ in masks}) < len(masks):
        raise ValueError("it masks a column twice")
    texts = {f"the mask of {'.'.join(p)}": m[len(SQL) :] for p, m in masks if m.startswith(SQL)}
    texts |= {"where": given["where"]} if "where" in given else {}
    volatile = [check_expression(what, text) for what, text in texts.items()]
    keeps = _keeps(given.get("keep", ()))
    references = tuple(parse_references(given.get("references", {})))
    if not (masks or keeps or references or "where" in given or "sample" in given):
        raise ValueError("it does nothing; add where, sample, mask, keep or references")
    for key in (key for key in ("datasets", "dataset") if key in given):
        if not isinstance(given[key], str) or not given[key].strip():
            raise ValueError(f'{key} is {excerpt(given[key])}; write one text, such as "raw"')
    if not isinstance(given.get("optional", False), bool):
        raise ValueError("optional must be true or false")
    return Rule(
        tables=tables,
        tables_in_any_case=Pattern(tables.text, ignore_case=True),
        datasets=Pattern(given["datasets"]) if "datasets" in given else None,
        dataset=given["dataset"].strip() if "dataset" in given else None,
        references=references,
        optional=given.get("optional", False),
        where=given["where"].strip() if "where" in given else None,
        sample=_sample(given["sample"]) if "sample" in given else None,
        masks=masks,
        keeps=keeps,
        volatile=any(volatile),
        needs_salt=uses_salt([mask for _, mask in masks], texts.values()),
    )


def _masks(given: object, parent: Path) -> Iterator[tuple[Path, str]]:
    """TOML reads an unquoted `address.phone` as a table inside a table."""
    from bqsync.sql.masks import MASKS, named

    if not isinstance(given, Mapping):
        raise ValueError('write mask as a table, such as { email = "hash" }')
    for key, mask in given.items():
        path = (*parent, *_path(key))
        word = mask.strip() if isinstance(mask, str) else ""
        if mask and isinstance(mask, Mapping):
            yield from _masks(mask, path)
        elif named(word.lower()):
            yield path, word.lower()
        elif word.lower().startswith(SQL):
            yield path, SQL + word[len(SQL) :].strip()
        else:
            names = ", ".join(f'"{name}"' for name in (*MASKS, "shift:30d"))
            raise ValueError(
                f"the mask of {'.'.join(path)} is {excerpt(mask)}; write {names} or "
                '"sql:EXPRESSION"'
            )


def _keeps(given: object) -> tuple[Path, ...]:
    """`address.*` is the same as `address`, and `*` is the whole row."""
    if not isinstance(given, list | tuple):
        raise ValueError('write keep as a list, such as ["id", "address.city"] or ["*"]')
    paths = tuple(path[:-1] if path[-1] == "*" else path for path in map(_path, given))
    for path in (path for path in paths if "*" in "".join(path)):
        raise ValueError(f'keep takes names or "*", and no pattern: {excerpt(".".join(path))}')
    return paths


def _sample(given: object) -> Sample:
    if not isinstance(given, Mapping) or given.keys() != {"by", "percent"}:
        raise ValueError('write sample as { by = "COLUMN", percent = 10 }')
    percent = given["percent"]
    if isinstance(percent, bool) or not isinstance(percent, int | float) or not 0 < percent <= 100:
        raise ValueError(f"percent is {excerpt(percent)}; give a number above 0, up to 100")
    return Sample(_path(given["by"]), float(percent))


def _path(text: object) -> Path:
    path = tuple(part.strip() for part in text.split(".")) if isinstance(text, str) else ("",)
    if not all(path):
        raise ValueError(f"{excerpt(text)} is not the name of a column")
    return path
