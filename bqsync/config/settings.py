"""A `Spec` once it has been checked, in the types that the rest of bqsync uses."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import Any

from bqsync.config.patterns import Pattern
from bqsync.config.rules import Rule, RuleIndex
from bqsync.config.spec import Spec
from bqsync.model.actions import Query
from bqsync.model.matches import Match
from bqsync.model.names import DatasetName, Folder, ObjectName, Pair
from bqsync.model.objects import Kind, Sides
from bqsync.model.partitioning import DAILY, Partitioning, Window
from bqsync.model.shards import Shard

# These go by the name TABLE in --copy-types. Without MODEL, models are then named as skipped.
_LIKE_TABLES = (Kind.EXTERNAL, Kind.SNAPSHOT, Kind.MODEL, Kind.UNKNOWN)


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
