"""The options of lineage, usage, impact and profile: as plain values, and checked."""

import glob
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from enum import StrEnum
from fnmatch import fnmatchcase
from typing import Literal, Self, TypeVar, get_args

from bqsync.config import values
from bqsync.config.options import REQUIRED, Topic, option, options_of
from bqsync.config.patterns import Pattern
from bqsync.config.spec import run_option
from bqsync.errors import UsageError
from bqsync.model.names import DatasetName, Pair

HistorySourceName = Literal["jobs", "logging", "audit-tables"]

DEFAULT_WINDOW = timedelta(days=30)

_Item = TypeVar("_Item")
_REGION = re.compile(r"(?:region-)?([a-z][a-z0-9-]*)")
PROJECT = re.compile(r"(?:[a-z0-9-]+(?:\.[a-z0-9-]+)+:)?[A-Za-z0-9][A-Za-z0-9_-]*")
_LIKE_PART = re.compile(r"\\?.", re.DOTALL)


class Unseen(StrEnum):
    """A kind of use that a history may be unable to show, as `--accept-unseen` names it."""

    OTHER_PROJECTS = "other-projects"
    STORAGE_API = "storage-api"
    CONTINUOUS_QUERIES = "continuous-queries"
    FILTERED_USERS = "filtered-users"


_JOB_PROJECT_HELP = "The project that runs and pays for jobs. Default: the one read."
_BUDGET_HELP = "The most that all the queries together may bill, such as 10GB."


# fmt: off
@dataclass(frozen=True, kw_only=True)
class HistorySpec:
    """Which job history to read, in plain values. Each field is an option of the commands."""

    datasets: Sequence[str] = option(
        (), Topic.ARGUMENTS, "Each is project.dataset, or a whole project.",
        "DATASET", values.texts, positional=True, commands=("lineage", "usage"))
    since: str | None = option(
        None, Topic.HISTORY, "A date or time in UTC, or how long ago, as 7d. Default: 30d.",
        "TIME")
    until: str | None = option(None, Topic.HISTORY, "The window's end. Default: now.", "TIME")
    projects: Sequence[str] = option(
        (), Topic.HISTORY, "A project whose jobs are read. Repeatable. Default: the datasets'.",
        "PROJECT", values.texts, alias="project")
    organization: bool = option(
        False, Topic.HISTORY, "Add every project in the organization whose jobs use the datasets.",
        goes_with=("source", "jobs"))
    source: HistorySourceName = option(
        "jobs", Topic.HISTORY, "Where the history is read from.",
        choices=get_args(HistorySourceName))
    audit_datasets: Sequence[str] = option(
        (), Topic.HISTORY, "The datasets that audit logs are exported to.",
        "P.D,...", values.texts, goes_with=("source", "audit-tables"))
    regions: Sequence[str] = option(
        (), Topic.HISTORY,
        "The regions to scan. Default: the datasets' own, or region-us,region-eu for a project.",
        "REGION,...", values.texts, alias="region_qualifiers", goes_with=("source", "jobs"))
    discover_regions: bool = option(
        False, Topic.HISTORY, "Add the locations of the projects' datasets.",
        alias="region_qualifiers_auto_discovery", goes_with=("source", "jobs"))
    allow_users: Sequence[str] = option(
        (), Topic.HISTORY, "Read only these users' jobs.",
        "LIKE,...", values.texts, alias="pushdown_allow_usernames")
    deny_users: Sequence[str] = option(
        (), Topic.HISTORY, "Leave out these users' jobs. Deny wins.",
        "LIKE,...", values.texts, alias="pushdown_deny_usernames")
    user_pattern: str | None = option(
        None, Topic.HISTORY, "Keep only the users whose address holds a match.",
        "REGEX", alias="user_email_pattern")
    analysis_project: str | None = run_option("analysis_project", help=_JOB_PROJECT_HELP)
    max_bytes_billed: int | None = run_option("max_bytes_billed", help=_BUDGET_HELP)
    endpoint: str | None = run_option("endpoint")
    impersonate_service_account: str | None = run_option("impersonate_service_account")


@dataclass(frozen=True, kw_only=True)
class ProfileSpec:
    """What to profile, in plain values."""

    subject: str = option(
        REQUIRED, Topic.ARGUMENTS, "project.dataset.table, or project.dataset.",
        "TABLE|DATASET", str, positional=True)
    partition_datetime: str | None = option(
        None, Topic.OPTIONS, "Read the partition or shard of this time, not the latest.", "TIME")
    approximate: bool = option(
        False, Topic.OPTIONS, "Estimate distinct values, for very large tables.")
    distributions: bool = option(
        False, Topic.OPTIONS, "Add quantiles and the most frequent values, both approximate.")
    analysis_project: str | None = run_option("analysis_project", help=_JOB_PROJECT_HELP)
    max_bytes_billed: int = run_option("max_bytes_billed", help=_BUDGET_HELP, default=100 * 2**30)
    endpoint: str | None = run_option("endpoint")
    impersonate_service_account: str | None = run_option("impersonate_service_account")
# fmt: on

# The options that can be variables or keys in the config file: all but the table to profile.
INSIGHT_OPTIONS = {
    name: replace(each, is_saved=True)
    for group in (HistorySpec, ProfileSpec)
    for name, each in options_of(group).items()
    if each.default is not REQUIRED
}


@dataclass(frozen=True, kw_only=True)
class UserFilter:
    """Whose jobs to read. `allow` and `deny` are lower-case LIKE patterns, and `deny` wins."""

    allow: tuple[str, ...] = ()
    deny: tuple[str, ...] = ()
    pattern: Pattern | None = None

    def is_allowed(self, user: str) -> bool:
        """Apply the LIKE patterns, for a source that cannot apply them in SQL."""
        if any(_like(pattern, user) for pattern in self.deny):
            return False
        return not self.allow or any(_like(pattern, user) for pattern in self.allow)

    def parameters(self) -> tuple[dict[str, str], dict[str, str]]:
        """Return the allowed and the denied patterns as named query parameters."""
        return (
            {f"allow_{index}": pattern for index, pattern in enumerate(self.allow)},
            {f"deny_{index}": pattern for index, pattern in enumerate(self.deny)},
        )

    def describe(self) -> tuple[str, ...]:
        return (
            *(f"allow {pattern}" for pattern in self.allow),
            *(f"deny {pattern}" for pattern in self.deny),
            *([f"match {self.pattern.text}"] if self.pattern else []),
        )


@dataclass(frozen=True, kw_only=True)
class HistorySettings:
    """A checked `HistorySpec`.

    `datasets` and `whole_projects` are what to report on; `projects` are those whose jobs are
    read. `since` and `until` are times, or durations before now.
    """

    datasets: tuple[DatasetName, ...]
    whole_projects: tuple[str, ...]
    projects: tuple[str, ...]
    organization: bool
    source: HistorySourceName
    audit_datasets: tuple[DatasetName, ...]
    regions: tuple[str, ...]
    discover_regions: bool
    since: datetime | timedelta | None
    until: datetime | timedelta | None
    users: UserFilter
    analysis_project: str | None

    @classmethod
    def of(cls, spec: HistorySpec) -> Self:
        """Check a spec. Raises UsageError."""
        if problems := list(_field_problems(spec)):
            raise UsageError(*problems)
        names = [text.replace("`", "").removesuffix(".*") for text in spec.datasets]
        whole = tuple(dict.fromkeys(name for name in names if PROJECT.fullmatch(name)))
        datasets = _each([name for name in names if name not in whole], DatasetName.parse)
        if not datasets and not whole:
            raise UsageError("name a dataset, as project.dataset, or a whole project")
        own = tuple(dict.fromkeys([*whole, *(dataset.project for dataset in datasets)]))
        if (spec.source == "audit-tables") != bool(spec.audit_datasets):
            raise UsageError("--source audit-tables and --audit-datasets go together; give both")
        if spec.source != "jobs" and (spec.regions or spec.discover_regions):
            raise UsageError("audit logs cover every region; drop the --region-qualifiers options")
        if spec.source != "jobs" and spec.organization:
            raise UsageError("audit logs show other projects' jobs already; drop --organization")
        return cls(
            datasets=datasets,
            whole_projects=whole,
            projects=_each(spec.projects, parse_project) or own,
            organization=spec.organization,
            source=spec.source,
            audit_datasets=_each(spec.audit_datasets, DatasetName.parse),
            regions=_each(spec.regions, region_qualifier),
            discover_regions=spec.discover_regions,
            since=None if spec.since is None else _time_or_duration("--since", spec.since),
            until=None if spec.until is None else _time_or_duration("--until", spec.until),
            users=UserFilter(
                allow=_each(spec.allow_users, _like_pattern),
                deny=_each(spec.deny_users, _like_pattern),
                pattern=_regular_expression(spec.user_pattern),
            ),
            analysis_project=spec.analysis_project and parse_project(spec.analysis_project),
        )

    @property
    def job_project(self) -> str:
        return self.analysis_project or self.projects[0]

    def window(self, now: datetime) -> tuple[datetime, datetime]:
        """Return the half-open span of time. Raises UsageError if it is empty."""
        # By default the window includes the current second.
        end = now.replace(microsecond=0) + timedelta(seconds=1)
        until = end - self.until if isinstance(self.until, timedelta) else self.until or end
        since = end - self.since if isinstance(self.since, timedelta) else self.since
        since = since or min(until, end) - DEFAULT_WINDOW
        if since >= min(until, end):
            raise UsageError("--since must be in the past, and earlier than --until")
        return since, until


def parse_pairs(texts: Sequence[str]) -> list[Pair]:
    """Read the pairs of `impact`, which may hold a `*`. Raises UsageError."""
    if isinstance(texts, str):
        raise UsageError(f"pairs is a list; write [{texts!r}]")
    if not texts:
        raise UsageError("name a move, as SOURCE=DESTINATION, or a --target that has pairs")
    pairs = [Pair.parse(text, pattern=True) for text in texts]
    for pair in pairs:
        if pair.source == pair.destination:
            raise UsageError(f"{pair.source} is its own destination; name another dataset")
    return pairs


def parse_unseen(texts: Sequence[str]) -> frozenset[Unseen]:
    """Read the kinds of `--accept-unseen`. Raises UsageError."""
    words = {word.strip().lower() for word in ([texts] if isinstance(texts, str) else texts)}
    if unknown := sorted(words - {*Unseen, "all"}):
        raise UsageError(
            f"--accept-unseen: {values.excerpt(unknown[0])} is not one of {', '.join(Unseen)}, all"
        )
    return frozenset(kind for kind in Unseen if words & {kind, "all"})


def parse_time(flag: str, text: str) -> datetime:
    """Read an ISO date or time. Raises UsageError."""
    with suppress(ValueError):
        if time := values.time(text):
            return time
    raise UsageError(f"{flag}: {text!r} is not a time; write 2025-01-31 or 2025-01-31T09:00Z")


def parse_project(text: str) -> str:
    if not PROJECT.fullmatch(text):
        raise UsageError(f"{text!r} is not a project id")
    return text


def region_qualifier(location: str) -> str:
    match = _REGION.fullmatch(location.lower())
    if not match:
        raise UsageError(f"{location!r} is not a region; write it as region-us or europe-west2")
    return f"region-{match[1]}"


def _field_problems(spec: HistorySpec) -> Iterator[str]:
    """Yield the mistakes that only a Python caller can make, since flags are read by type."""
    for name, declared in options_of(HistorySpec).items():
        value = getattr(spec, name)
        yield from declared.range_problems(value)
        if declared.is_list and isinstance(value, str):
            yield f"{name} is a list; write [{value!r}]"


def _time_or_duration(flag: str, text: str) -> datetime | timedelta:
    with suppress(ValueError):
        if (ago := values.duration(text)) is not None:
            return ago
    try:
        return parse_time(flag, text)
    except UsageError as error:
        raise UsageError(f"{error}, or how long ago, as 30min, 12h, 7d or 4w") from None


def _each(texts: Sequence[str], parse: Callable[[str], _Item]) -> tuple[_Item, ...]:
    return tuple(dict.fromkeys(map(parse, filter(None, texts))))


def _like_pattern(text: str) -> str:
    if _LIKE_PART.findall(text)[-1] == "\\":
        raise UsageError(f"the pattern {text!r} ends in a backslash; double it or drop it")
    return text.lower()


def _like(pattern: str, user: str) -> bool:
    # fnmatch, unlike a regular expression, stays quick however many wildcards there are.
    parts = _LIKE_PART.findall(pattern)
    wildcards = "".join({"%": "*", "_": "?"}.get(part, glob.escape(part[-1])) for part in parts)
    return fnmatchcase(user.lower(), wildcards)


def _regular_expression(text: str | None) -> Pattern | None:
    try:
        return Pattern(text, ignore_case=True) if text else None
    except UsageError as error:
        raise UsageError(f"--user-email-pattern: {error}") from error
