"""Check the options of a run, and hold them as one typed value."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date, timedelta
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
from bqsync.config.spec import SPEC_OPTIONS, ParsedSpec, Spec
from bqsync.errors import UsageError
from bqsync.model.actions import Query
from bqsync.model.fingerprints import ALL_COLUMNS, TIME_COLUMNS
from bqsync.model.matches import Match
from bqsync.model.names import DatasetName, Folder, ObjectName, Pair
from bqsync.model.objects import Kind, Sides
from bqsync.model.partitioning import DAILY, Partitioning, Shard, Window

# A run leaves these alone unless --copy-types has them. With TABLE, it names others as skipped.
_BY_DEFAULT = frozenset(KINDS[word] for word in Spec.copy_types)
_NO_PAIRS = "no datasets to sync; give at least one SOURCE=DESTINATION pair"
# A list is not read past this many problems, as a bad item can be slow to refuse.
_MOST_PROBLEMS = 100


@dataclass(frozen=True, kw_only=True)
class Settings(ParsedSpec):
    """The checked options of a run, and what follows from them."""

    # The options as the user gave them, for saved plans and for digests in the ledger.
    given: Mapping[str, Any]
    # The pairs before any `*` is expanded.
    patterns: tuple[Pair, ...]
    # `check_depth`, or else the command's default.
    depth: int
    window: Window | None
    # A digest of the salt of hashed masks.
    salt: str | None = field(repr=False)
    # The sources are backups, which are no copy's origin: no record names them.
    is_restore: bool = False
    # Whether one account reads the sources, and another writes the destinations.
    two_identities: bool = False

    @cached_property
    def time_pattern(self) -> Pattern:
        """The names of the columns that are trusted to show a change."""
        text = self.time_columns.text if self.time_columns else DEFAULT_TIME_COLUMNS
        return Pattern(text, ignore_case=True)

    @property
    def source_query_key(self) -> str | None:
        return self.query_cmek[0] if self.query_cmek else None

    @property
    def destination_query_key(self) -> str | None:
        return self.query_cmek[-1] if self.query_cmek else None

    @cached_property
    def mapping(self) -> dict[DatasetName, DatasetName]:
        return {pair.source: pair.destination for pair in (*self.refs, *self.pairs)}

    @cached_property
    def has_masks(self) -> bool:
        """Whether each column has to be masked or kept by a rule."""
        return self.require_rules or any(rule.masks for rule in self.rules)

    @cached_property
    def changes_rows(self) -> bool:
        """Whether any rule filters or masks."""
        return any(rule.changes_rows for rule in self.rules)

    def rules_matching(self, name: ObjectName, ignore_case: bool) -> list[Rule]:
        return self._rule_index.matching(name, ignore_case)

    @cached_property
    def _rule_index(self) -> RuleIndex:
        return RuleIndex(self.rules)

    @property
    def buckets(self) -> tuple[Folder, ...]:
        """The buckets that files pass through, in order: none, one or two."""
        given = (self.src_bucket, self.dst_bucket)
        return tuple(dict.fromkeys(bucket for bucket in given if bucket))

    def needs_files(self, sides: Sides) -> bool:
        """Whether no one statement can read the source and write the destination."""
        return sides.crosses or self.two_identities

    def job_project(self, destination: DatasetName, reads_source: bool = False) -> str:
        """The project that runs a pair's jobs, or those of them that only read its source.

        Whoever can list a project's jobs sees the salt in them, so a job that carries it is
        placed as one that reads the source.
        """
        if reads_source and self.src_analysis_project:
            return self.src_analysis_project
        if reads_source and (self.two_identities or (self.salt and not self.analysis_project)):
            return next(p.source.project for p in self.pairs if p.destination == destination)
        return self.analysis_project or destination.project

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
        return any(pattern.search(source.dataset) for pattern in self.exclude_datasets)

    def copies(self, kind: Kind) -> bool:
        """Whether objects of this kind are copied if they are selected, and not merely named."""
        return kind in self.copy_types or kind in _BY_DEFAULT or kind in (Kind.EXTERNAL, Kind.INDEX)

    def selects(self, match: Match) -> bool:
        return self.why_not_selected(match) is None

    def why_not_selected(self, match: Match) -> str | None:
        reason = self.why_out_of_scope(match.kind, match.source_name)
        to_prune = self.prune_outside_window and match.source is None
        if not (reason or to_prune) and self.is_outside_shard(match.kind, match.source_name):
            return "a shard outside the date window"
        return reason

    def is_outside_shard(self, kind: Kind, name: ObjectName) -> bool:
        shard = Shard.of(name.name) if self.window_shards and kind is Kind.TABLE else None
        return bool(shard and self.window and not self.window.covers(DAILY, shard.day))

    def pruned(self, partitioning: Partitioning | None, partitions: Iterable[str]) -> set[str]:
        """Return those of a table's partitions that the destination is not to hold."""
        if not (self.window and self.prune_outside_window and self.copy_data):
            return set()
        return {name for name in partitions if not self.window.covers(partitioning, name)}

    def why_out_of_scope(self, kind: Kind, source: ObjectName) -> str | None:
        """Say what keeps an object, called by its name at the source, out of this run."""
        if kind is Kind.INDEX:
            kind, source = Kind.TABLE, source.parent.child(source.name.partition(":")[0])
        goes_by = kind if kind in _BY_DEFAULT or kind in self.copy_types else Kind.TABLE
        if goes_by not in self.copy_types:
            return "not among --copy-types"
        if self.table_or_views_to_copy and not any(
            pattern.search(source.name) for pattern in self.table_or_views_to_copy
        ):
            return "not matched by --include"
        if any(pattern.search(source.name) for pattern in self.table_or_views_to_exclude):
            return "matched by --exclude"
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
    """Return settings made of the valid parts of a spec, and the problems with the rest."""
    settings, problems = check_options(vars(spec), today, default_depth)
    return settings, problems if spec.pairs else [*problems, _NO_PAIRS]


def check_options(
    options: Mapping[str, Any], today: date, default_depth: int | None = None
) -> tuple[Settings, list[str]]:
    """Do the same for some options by name, which need no pairs. Other names are left out."""
    given = {name: options.get(name, each.default) for name, each in SPEC_OPTIONS.items()}
    given["pairs"] = options.get("pairs", ())
    parsed: dict[str, Any] = {}
    problems: list[str] = []
    for name, value in given.items():
        option = SPEC_OPTIONS[name]
        if name == "rules" and (problem := size_problem(value)):
            problems.append(problem)
            value = ()
        problems += option.range_problems(value)
        parsed[name] = _parse(option, option.parse, value, problems) if option.parse else value
    parsed |= {name: tuple(dict.fromkeys(parsed[name])) for name in ("pairs", "refs")}
    parsed |= {n: frozenset(parsed[n]) for n in ("copy_types", "only") if parsed[n] is not None}
    if parsed["repair"]:
        parsed |= {"do_day_partition_deep_check": True, "check_depth": ALL_COLUMNS}
    if default_depth is None:
        default_depth = TIME_COLUMNS if given["time_columns"] else ALL_COLUMNS
    settings = Settings(
        **parsed,
        given=given,
        patterns=parsed["pairs"],
        depth=default_depth if parsed["check_depth"] is None else parsed["check_depth"],
        window=_window(given, parsed["latest_date"] or today),
        salt=read_salt(os.environ) if any(r.needs_salt for r in parsed["rules"]) else None,
    )
    return settings, [*problems, *_other_problems(settings)]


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


def _other_problems(settings: Settings) -> Iterator[str]:
    """Yield the problems that no declaration can express, such as those of two options."""
    if not settings.given["copy_types"]:
        yield f"--copy-types: name at least one of {', '.join(KINDS)}"
    if len(settings.query_cmek) > 2:
        yield "--query-cmek: give the source's key and the destination's, and no more"
    hashing = next((rule for rule in settings.rules if rule.needs_salt), None)
    if hashing and not settings.salt:
        yield (
            f"{hashing} hashes a column, so set {SALT_VARIABLE} to a secret text of at least "
            f"{SHORTEST_SALT} characters, such as the output of `openssl rand -hex 16`"
        )
    for kind in sorted(settings.copy_types) if settings.backup_dataset else ():
        if kind in (Kind.MODEL, Kind.SNAPSHOT, Kind.SCHEDULED_QUERY):
            yield f"--backup-dataset cannot back up a {kind}; copy those in a run without it"
    if settings.repair and not settings.copy_data:
        yield "--repair copies rows, and does not go with --no-copy-data"
    if settings.table_access and settings.access == "none":
        yield "--table-access needs --access merge or mirror"
    for name in ("window_shards", "prune_outside_window"):
        if settings.given[name] and not settings.window:
            yield f"{SPEC_OPTIONS[name].flag} needs a date window; add --days-before-latest-day"


def _window(given: Mapping[str, Any], last: date) -> Window | None:
    days = given["days_before_latest_day"]
    if days is None and given["latest_date"] is None:
        return None
    bounded = days is not None and 0 <= days < last.toordinal()
    return Window(last - timedelta(days or 0) if bounded else None, last)
