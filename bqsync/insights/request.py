"""What to survey, checked once."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Literal, Self, TypeVar

from bqsync.config import values
from bqsync.errors import UsageError
from bqsync.model.names import DatasetName

Source = Literal["jobs", "logging", "audit-tables"]

DEFAULT_WINDOW = timedelta(days=30)

_Item = TypeVar("_Item")
# There is no m: whoever meant a month by it would get a gate that looks back one minute.
_AGO = re.compile(r"([0-9]{1,5})(min|[hdw])")
_UNITS = {"min": "minutes", "h": "hours", "d": "days", "w": "weeks"}
_REGION = re.compile(r"(?:region-)?([a-z][a-z0-9-]*)")
_PROJECT = re.compile(r"(?:[a-z0-9-]+(?:\.[a-z0-9-]+)+:)?[A-Za-z0-9][A-Za-z0-9_-]*")
_LIKE_PART = re.compile(r"\\?.", re.DOTALL)


@dataclass(frozen=True, kw_only=True)
class UserFilter:
    """`allow` and `deny` are LIKE patterns in lower case, and `deny` wins."""

    allow: tuple[str, ...] = ()
    deny: tuple[str, ...] = ()
    pattern: re.Pattern[str] | None = None

    def is_allowed(self, user: str) -> bool:
        """The LIKE patterns alone, for a source that cannot apply them itself."""
        if any(_like(pattern, user) for pattern in self.deny):
            return False
        return not self.allow or any(_like(pattern, user) for pattern in self.allow)

    def describe(self) -> tuple[str, ...]:
        return (
            *(f"allow {pattern}" for pattern in self.allow),
            *(f"deny {pattern}" for pattern in self.deny),
            *([f"match {self.pattern.pattern}"] if self.pattern else []),
        )


@dataclass(frozen=True, kw_only=True)
class Request:
    """`datasets` and `whole_projects` are asked about; `projects` are those whose jobs are read.

    `since` and `until` are times, or spans before now.
    """

    datasets: tuple[DatasetName, ...]
    whole_projects: tuple[str, ...]
    projects: tuple[str, ...]
    source: Source
    audit_datasets: tuple[DatasetName, ...]
    regions: tuple[str, ...]
    discover_regions: bool
    since: datetime | timedelta | None
    until: datetime | timedelta | None
    users: UserFilter
    analysis_project: str | None
    max_bytes_billed: int | None

    @classmethod
    def parse(
        cls,
        targets: Sequence[str],
        *,
        projects: Sequence[str] = (),
        source: Source = "jobs",
        audit_datasets: Sequence[str] = (),
        regions: Sequence[str] = (),
        discover_regions: bool = False,
        since: str | None = None,
        until: str | None = None,
        allow_users: Sequence[str] = (),
        deny_users: Sequence[str] = (),
        user_pattern: str | None = None,
        analysis_project: str | None = None,
        max_bytes_billed: int | None = None,
    ) -> Self:
        """Raises UsageError. Each list's items may themselves be separated by commas."""
        names = [text.replace("`", "").removesuffix(".*") for text in _split(targets)]
        whole = tuple(dict.fromkeys(name for name in names if _PROJECT.fullmatch(name)))
        datasets = _each([name for name in names if name not in whole], DatasetName.parse)
        if not datasets and not whole:
            raise UsageError("name a dataset, as project.dataset, or a whole project")
        own = tuple(dict.fromkeys([*whole, *(dataset.project for dataset in datasets)]))
        if (source == "audit-tables") != bool(audit_datasets):
            raise UsageError("--source audit-tables and --audit-datasets go together; give both")
        if source != "jobs" and (regions or discover_regions):
            raise UsageError("audit logs cover every region; drop the --region-qualifiers options")
        return cls(
            datasets=datasets,
            whole_projects=whole,
            projects=_each(projects, parse_project) or own,
            source=source,
            audit_datasets=_each(audit_datasets, DatasetName.parse),
            regions=_each(regions, region_qualifier),
            discover_regions=discover_regions,
            since=None if since is None else _moment("--since", since),
            until=None if until is None else _moment("--until", until),
            users=UserFilter(
                allow=_each(allow_users, _like_pattern),
                deny=_each(deny_users, _like_pattern),
                pattern=_regular_expression(user_pattern),
            ),
            analysis_project=analysis_project and parse_project(analysis_project),
            max_bytes_billed=max_bytes_billed,
        )

    def window(self, now: datetime) -> tuple[datetime, datetime]:
        """Return the half-open span of time. Raises UsageError if it is empty."""
        # By default the window takes in the second that it is asked in.
        end = now.replace(microsecond=0) + timedelta(seconds=1)
        until = end - self.until if isinstance(self.until, timedelta) else self.until or end
        since = end - self.since if isinstance(self.since, timedelta) else self.since
        since = since or min(until, end) - DEFAULT_WINDOW
        if since >= min(until, end):
            raise UsageError("--since must be in the past, and earlier than --until")
        return since, until


def parse_time(option: str, text: str) -> datetime:
    """Read an ISO date or time, which is in UTC unless it says otherwise."""
    try:
        time = datetime.fromisoformat(text.strip())
        if 1900 <= time.year < 9999:
            return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        pass
    raise UsageError(f"{option}: {text!r} is not a time; write 2025-01-31 or 2025-01-31T09:00Z")


def parse_project(text: str) -> str:
    if not _PROJECT.fullmatch(text):
        raise UsageError(f"{text!r} is not a project id")
    return text


def region_qualifier(location: str) -> str:
    match = _REGION.fullmatch(location.lower())
    if not match:
        raise UsageError(f"{location!r} is not a region; write it as region-us or europe-west2")
    return f"region-{match[1]}"


def _moment(option: str, text: str) -> datetime | timedelta:
    if match := _AGO.fullmatch(text.strip().lower()):
        return timedelta(**{_UNITS[match[2]]: int(match[1])})
    try:
        return parse_time(option, text)
    except UsageError as error:
        raise UsageError(f"{error}, or how long ago, as 30min, 12h, 7d or 4w") from None


def _split(texts: Sequence[str]) -> list[str]:
    return values.texts(values.Repeated(texts)) or []


def _each(texts: Sequence[str], parse: Callable[[str], _Item]) -> tuple[_Item, ...]:
    return tuple(dict.fromkeys(map(parse, _split(texts))))


def _like_pattern(text: str) -> str:
    if _LIKE_PART.findall(text)[-1] == "\\":
        raise UsageError(f"the pattern {text!r} ends in a backslash; double it or drop it")
    return text.lower()


def _like(pattern: str, user: str) -> bool:
    parts = _LIKE_PART.findall(pattern)
    expression = "".join({"%": ".*", "_": "."}.get(part, re.escape(part[-1])) for part in parts)
    return bool(re.fullmatch(expression, user.lower(), re.DOTALL))


def _regular_expression(text: str | None) -> re.Pattern[str] | None:
    try:
        return re.compile(text, re.IGNORECASE) if text else None
    except re.error as error:
        raise UsageError(
            f"--user-email-pattern: {text!r} is not a regular expression ({error})"
        ) from None
