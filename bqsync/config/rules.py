"""The `[[rules]]` of a config file or a `Spec`: the rows to copy, the columns to mask or keep."""

import hashlib
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from bqsync.config.patterns import Pattern
from bqsync.config.values import excerpt
from bqsync.errors import UsageError
from bqsync.model.schema import Path, folded
from bqsync.model.words import suggestion

SALT_VARIABLE = "BQSYNC_MASK_SALT"
SQL = "sql:"
SHORTEST_SALT = 16
_KEYS = ("tables", "where", "sample", "mask", "keep")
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
    """One checked rule. Each mask is a name in `sql.masks.MASKS`, or SQL and an expression.

    `keeps` are the columns and fields that may arrive unmasked; the empty path stands for all.
    A rule is `volatile` if its SQL reads the time or another table, or calls a stored function.
    """

    tables: Pattern
    tables_in_any_case: Pattern
    where: str | None = None
    sample: Sample | None = None
    masks: tuple[tuple[Path, str], ...] = ()
    keeps: tuple[Path, ...] = ()
    volatile: bool = False
    needs_salt: bool = False

    def __str__(self) -> str:
        return f"the rule for {self.tables.text!r}"

    def matches(self, name: str, *, ignore_case: bool) -> bool:
        return (self.tables_in_any_case if ignore_case else self.tables).search(name)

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

    def matching(self, name: str, ignore_case: bool) -> list[Rule]:
        numbers = sorted([*self._by_name[None], *self._by_name.get(name.casefold(), ())])
        rules = (self._rules[number] for number in numbers)
        return [rule for rule in rules if rule.matches(name, ignore_case=ignore_case)]


def size_problem(given: object) -> str | None:
    """Say why these rules are too much to check."""
    rules = given if isinstance(given, Sequence) and not isinstance(given, str) else [given]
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
    from bqsync.sql.masks import MASKS, needs_salt

    for key in (key for key in given if key not in _KEYS):
        raise ValueError(f"unknown key {excerpt(key)}{suggestion(str(key), _KEYS)}")
    masks = tuple(_masks(given.get("mask", {}), (), MASKS))
    if len({folded(path) for path, _ in masks}) < len(masks):
        raise ValueError("it masks a column twice")
    texts = {f"the mask of {'.'.join(p)}": m[len(SQL) :] for p, m in masks if m.startswith(SQL)}
    texts |= {"where": given["where"]} if "where" in given else {}
    volatile = [check_expression(what, text) for what, text in texts.items()]
    keeps = _keeps(given.get("keep", ()))
    if not (masks or keeps or "where" in given or "sample" in given):
        raise ValueError("it does nothing; add where, sample, mask or keep")
    return Rule(
        tables=tables,
        tables_in_any_case=Pattern(tables.text, ignore_case=True),
        where=given["where"].strip() if "where" in given else None,
        sample=_sample(given["sample"]) if "sample" in given else None,
        masks=masks,
        keeps=keeps,
        volatile=any(volatile),
        needs_salt=needs_salt(mask for _, mask in masks),
    )


def _masks(given: object, parent: Path, known: Collection[str]) -> Iterator[tuple[Path, str]]:
    """TOML reads an unquoted `address.phone` as a table inside a table."""
    if not isinstance(given, Mapping):
        raise ValueError('write mask as a table, such as { email = "hash" }')
    for key, mask in given.items():
        path = (*parent, *_path(key))
        word = mask.strip() if isinstance(mask, str) else ""
        if mask and isinstance(mask, Mapping):
            yield from _masks(mask, path, known)
        elif word.lower() in known:
            yield path, word.lower()
        elif word.lower().startswith(SQL):
            yield path, SQL + word[len(SQL) :].strip()
        else:
            names = ", ".join(f'"{name}"' for name in known)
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
