"""Check the options of a run, and hold them as one typed value."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from functools import cached_property
from typing import Any

from bqsync.config.options import Option
from bqsync.config.parsers import DEFAULT_TIME_COLUMNS, KINDS
from bqsync.config.patterns import Pattern
from bqsync.config.rules import (
    SALT_VARIABLE,
    SHORTEST_SALT,
    Rule,
    RuleIndex,
    read_salt,
    size_problem,
)
from bqsync.config.spec import SPEC_OPTIONS, Spec
from bqsync.errors import UsageError
from bqsync.model.actions import Query
from bqsync.model.fingerprints import ALL_COLUMNS, TIME_COLUMNS
from bqsync.model.matches import Match
from bqsync.model.names import DatasetName, Folder, ObjectName, Pair
from bqsync.model.objects import Kind, Sides
from bqsync.model.partitioning import DAILY, Partitioning, Shard, Window

# These go by the name TABLE in --copy-types. Without MODEL, models are then named as skipped.
_LIKE_TABLES = (Kind.EXTERNAL, Kind.SNAPSHOT, Kind.MODEL, Kind.UNKNOWN)
NO_PAIRS = "no datasets to sync; give at least one SOURCE=DESTINATION pair"
# A list is not read past this many problems, as a bad item can be slow to refuse.
_MOST_PROBLEMS = 100


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The checked options of a run. Those that need no parsing are read from `spec`."""

    spec: Spec
    # What each option's `parse` returned, by name: a tuple for a list, and None if it is unset.
    parsed: Mapping[str, Any]
    pairs: tuple[Pair, ...]
    refs: tuple[Pair, ...]
    source_bucket: Folder | None
    destination_bucket: Folder | None
    kinds: frozenset[Kind]
    include: tuple[Pattern, ...]
    exclude: tuple[Pattern, ...]
    only: frozenset[ObjectName] | None
    depth: int
    time_columns: Pattern
    window: Window | None
    source_query_key: str | None
    destination_query_key: str | None
    keys: Mapping[str, str]
    rules: tuple[Rule, ...]
    # A digest of the salt of hashed masks.
    salt: str | None = field(repr=False)
    as_of: datetime | str | None
    # The sources are backups, which are no copy's origin: no record names them.
    is_restore: bool = False
    # A SQL script is to carry the plan out, with no job or call of the API.
    by_script: bool = False

    @property
    def backup_dataset(self) -> DatasetName | None:
        name: DatasetName | None = self.parsed["backup_dataset"]
        return name

    # Whether one account reads the sources, and another writes the destinations.
    two_identities: bool = False

    @cached_property
    def mapping(self) -> dict[DatasetName, DatasetName]:
        return {pair.source: pair.destination for pair in (*self.refs, *self.pairs)}

    @cached_property
    def has_masks(self) -> bool:
        return any(rule.masks for rule in self.rules)

    def rules_matching(self, name: str, ignore_case: bool) -> list[Rule]:
        return self._rule_index.matching(name, ignore_case)

    @cached_property
    def _rule_index(self) -> RuleIndex:
        return RuleIndex(self.rules)

    @property
    def buckets(self) -> tuple[Folder, ...]:
        """The buckets that files pass through, in order: none, one or two."""
        given = (self.source_bucket, self.destination_bucket)
        return tuple(dict.fromkeys(bucket for bucket in given if bucket))

    def needs_files(self, sides: Sides) -> bool:
        """Whether no one statement can read the source and write the destination."""
        return sides.crosses or self.two_identities

    def job_project(self, destination: DatasetName, reads_source: bool = False) -> str:
        """The project that runs a pair's jobs, or those of them that only read its source.

        Whoever can list a project's jobs sees the salt in them, so a job that carries it is
        placed as one that reads the source.
        """
        if reads_source and self.spec.src_analysis_project:
            return self.spec.src_analysis_project
        if reads_source and (self.two_identities or (self.salt and not self.spec.analysis_project)):
            return next(p.source.project for p in self.pairs if p.destination == destination)
        return self.spec.analysis_project or destination.project

    def query(self, sides: Sides, dataset: DatasetName, sql: str) -> Query:
        """Give SQL that reads one dataset of a pair the location and the key of that side."""
        if dataset == sides.source.name:
            side, key = sides.source, self.source_query_key
        else:
            side, key = sides.destination, self.destination_query_key
        # The project that runs jobs often may not use the dataset's default key.
        return Query(sql, side.location, key, side.default_key, reads_source=side is sides.source)

    def excludes_dataset(self, source: DatasetName) -> bool:
        """Whether a `*` is to skip this dataset."""
        return any(pattern.search(source.dataset) for pattern in self.parsed["exclude_datasets"])

    def selects(self, match: Match) -> bool:
        return self.why_not_selected(match) is None

    def why_not_selected(self, match: Match) -> str | None:
        reason = self.why_out_of_scope(match.kind, match.source_name)
        to_prune = self.spec.prune_outside_window and match.source is None
        if not (reason or to_prune) and self.is_outside_shard(match.kind, match.source_name):
            return "a shard outside the date window"
        return reason

    def is_outside_shard(self, kind: Kind, name: ObjectName) -> bool:
        shard = Shard.of(name.name) if self.spec.window_shards and kind is Kind.TABLE else None
        return bool(shard and self.window and not self.window.covers(DAILY, shard.day))

    def pruned(self, partitioning: Partitioning | None, partitions: Iterable[str]) -> set[str]:
        """Return those of a table's partitions that the destination is not to hold."""
        if not (self.window and self.spec.prune_outside_window and self.spec.copy_data):
            return set()
        return {name for name in partitions if not self.window.covers(partitioning, name)}

    def why_out_of_scope(self, kind: Kind, source: ObjectName) -> str | None:
        """Say what keeps an object, called by its name at the source, out of this run."""
        if kind not in self.kinds and not (kind in _LIKE_TABLES and Kind.TABLE in self.kinds):
            return "not among --copy-types"
        if self.include and not any(pattern.search(source.name) for pattern in self.include):
            return "not matched by --table-or-views-to-copy"
        if any(pattern.search(source.name) for pattern in self.exclude):
            return "matched by --table-or-views-to-exclude"
        if self.only is not None and source not in self.only and not self._is_shard(source):
            return "not selected"
        return None

    def in_scope(self, kind: Kind, source: ObjectName) -> bool:
        return self.why_out_of_scope(kind, source) is None

    def _is_shard(self, source: ObjectName) -> bool:
        return any(str(source).startswith(prefix) for prefix in self._shard_prefixes)

    @cached_property
    def _shard_prefixes(self) -> list[str]:
        return [str(name)[:-1] for name in self.only or () if name.name.endswith("*")]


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
