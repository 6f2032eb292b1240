"""Turn a `Spec` into `Settings`, collecting everything that is wrong with it."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import date, timedelta
from typing import Any

from bqsync.config.options import Option
from bqsync.config.parsers import DEFAULT_TIME_COLUMNS, KINDS
from bqsync.config.patterns import Pattern
from bqsync.config.rules import SALT_VARIABLE, SHORTEST_SALT, read_salt, size_problem
from bqsync.config.settings import Settings
from bqsync.config.spec import SPEC_OPTIONS, Spec
from bqsync.errors import UsageError
from bqsync.model.fingerprints import ALL_COLUMNS, TIME_COLUMNS
from bqsync.model.names import Pair
from bqsync.model.objects import Kind
from bqsync.model.partitioning import Window

NO_PAIRS = "no datasets to sync; give at least one SOURCE=DESTINATION pair"
# A list is not read past this many problems, as a bad item can be slow to refuse.
_MOST_PROBLEMS = 100


def check(spec: Spec, today: date, default_depth: int | None = None) -> tuple[Settings, list[str]]:
    """Return settings made of the valid parts of the spec, and the problems with the rest."""
    parsed: dict[str, Any] = {}
    problems: list[str] = []
    for name, option in SPEC_OPTIONS.items():
        value = getattr(spec, name)
        if name == "rules" and (problem := size_problem(value)):
            problems.append(problem)
            value = ()
        problems += option.range_problems(value)
        if option.parse:
            parsed[name] = _parse(option, option.parse, value, problems)
    problems += _other_problems(spec, parsed)
    if default_depth is None:
        default_depth = TIME_COLUMNS if spec.time_columns else ALL_COLUMNS
    query_keys = parsed["query_cmek"] or (None,)
    time_columns = parsed["time_columns"].text if parsed["time_columns"] else DEFAULT_TIME_COLUMNS
    settings = Settings(
        spec=spec,
        parsed=parsed,
        pairs=tuple(dict.fromkeys(parsed["pairs"])),
        refs=tuple(dict.fromkeys(parsed["refs"])),
        source_bucket=parsed["src_bucket"],
        destination_bucket=parsed["dst_bucket"],
        kinds=frozenset(parsed["copy_types"]),
        include=parsed["table_or_views_to_copy"],
        exclude=parsed["table_or_views_to_exclude"],
        only=None if spec.only is None else frozenset(parsed["only"]),
        depth=default_depth if parsed["check_depth"] is None else parsed["check_depth"],
        time_columns=Pattern(time_columns, ignore_case=True),
        window=_window(spec, parsed["latest_date"] or today),
        source_query_key=query_keys[0],
        destination_query_key=query_keys[-1],
        keys=parsed["kms_keys"],
        rules=parsed["rules"],
        salt=read_salt(os.environ) if any(r.needs_salt for r in parsed["rules"]) else None,
        as_of=parsed["as_of"],
    )
    return settings, problems


def clashes(pairs: Sequence[Pair], refs: Sequence[Pair]) -> Iterator[str]:
    """Yield the ways in which these pairs would write to a source, or over one another."""
    sources = Counter(pair.source for pair in pairs)
    destinations = Counter(pair.destination for pair in pairs)
    for name in sorted(sources.keys() & destinations.keys()):
        yield f"{name} is both a source and a destination; bqsync never writes to a source"
    for name, count in destinations.items():
        if count > 1:
            yield f"{name} is the destination of {count} sources; give each source its own"
    for name, count in Counter(pair.source for pair in {*pairs, *refs}).items():
        if count > 1:
            yield f"{name} is mapped to {count} destinations; sync to each in a run of its own"


def _parse(option: Option, parse: Callable[[Any], object], value: Any, problems: list[str]) -> Any:
    """Parse a value, each item of a list, or both sides of a mapping. Bad ones are left out."""

    def valid(items: Iterable[object]) -> Iterator[object]:
        for item in items:
            try:
                yield parse(item)
            except UsageError as error:
                has_flag = not (option.positional or option.file_only)
                problems.append(f"{option.flag}: {error}" if has_flag else str(error))
                if len(problems) >= _MOST_PROBLEMS:
                    return

    if value is None:
        return None
    if isinstance(option.default, Mapping):
        entries = [tuple(valid(entry)) for entry in value.items()]
        return {entry[0]: entry[1] for entry in entries if len(entry) == 2}
    if option.is_list:
        # A lone text would otherwise be read letter by letter.
        return tuple(valid([value] if isinstance(value, str | Mapping) else value))
    return next(valid([value]), None)


def _other_problems(spec: Spec, parsed: Mapping[str, Any]) -> Iterator[str]:
    """The checks that a declaration cannot express, such as those that involve two options."""
    if not spec.copy_types:
        yield f"--copy-types: name at least one of {', '.join(KINDS)}"
    if len(parsed["query_cmek"]) > 2:
        yield "--query-cmek: give the source's key and the destination's, and no more"
    hashing = next((rule for rule in parsed["rules"] if rule.needs_salt), None)
    if hashing and not read_salt(os.environ):
        yield (
            f"{hashing} hashes a column, so set {SALT_VARIABLE} to a secret text of at least "
            f"{SHORTEST_SALT} characters, such as the output of `openssl rand -hex 16`"
        )
    if spec.backup_dataset and Kind.MODEL in parsed["copy_types"]:
        yield "--backup-dataset cannot back up a model; copy models in a run without it"
    if spec.table_access and spec.access == "none":
        yield "--table-access needs --access merge or mirror"
    if spec.days_before_latest_day is None and spec.latest_date is None:
        for name in ("window_shards", "prune_outside_window"):
            if getattr(spec, name):
                yield f"{SPEC_OPTIONS[name].flag} needs a date window; add --days-before-latest-day"
    if not spec.pairs:
        yield NO_PAIRS


def _window(spec: Spec, last: date) -> Window | None:
    days = spec.days_before_latest_day
    if days is None and spec.latest_date is None:
        return None
    bounded = days is not None and 0 <= days < last.toordinal()
    return Window(last - timedelta(days or 0) if bounded else None, last)
