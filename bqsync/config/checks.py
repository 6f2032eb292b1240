"""Turn a `Spec` into `Settings`, collecting everything that is wrong with it."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import date, datetime, timedelta
from typing import TypeVar

from bqsync.config.settings import Settings
from bqsync.config.spec import Spec
from bqsync.errors import UsageError
from bqsync.model.fingerprints import ALL_COLUMNS, COUNTS_ONLY, TIME_COLUMNS
from bqsync.model.names import Folder, ObjectName, Pair
from bqsync.model.objects import Kind, bare_key
from bqsync.model.partitioning import Window

_Given = TypeVar("_Given")
_Parsed = TypeVar("_Parsed")

_TIME_COLUMNS = re.compile("modifi.*time|update.*time|creat.*time|version", re.IGNORECASE)
_KINDS = {
    "TABLE": Kind.TABLE,
    "VIEW": Kind.VIEW,
    "ROUTINE": Kind.ROUTINE,
    "MATERIALIZEDVIEW": Kind.MATERIALIZED_VIEW,
}
_KEY = re.compile(r"projects/[^/]+/locations/[^/]+/keyRings/[^/]+/cryptoKeys/[^/]+")
_TAG = re.compile(r"projects/[^/]+/locations/[^/]+/taxonomies/[^/]+/policyTags/[^/]+")
_CHOICES = {"access": ("merge", "mirror", "none"), "on_unmapped_tag": ("strip", "fail")}
_MINIMUMS = {
    "concurrency": 1,
    "days_before_latest_day": 0,
    "max_bytes_billed": 0,
    "max_delete": 0,
    "price_per_tib": 0,
    "transfer_price_per_gib": 0,
}


class _Problems(list[str]):
    def one(
        self, option: str, parse: Callable[[_Given], _Parsed], value: _Given | None
    ) -> _Parsed | None:
        try:
            return None if value is None else parse(value)
        except UsageError as error:
            self.append(f"{option}: {error}" if option else str(error))
            return None

    def each(
        self, option: str, parse: Callable[[str], _Parsed], values: Iterable[str]
    ) -> tuple[_Parsed, ...]:
        # A lone text would otherwise be read letter by letter.
        listed = [values] if isinstance(values, str) else values
        return tuple(parsed for v in listed if (parsed := self.one(option, parse, v)) is not None)


def check(spec: Spec, today: date, default_depth: int = TIME_COLUMNS) -> tuple[Settings, list[str]]:
    """Return settings made of the parts that could be read, and the problems with the rest."""
    problems = _Problems(_out_of_range(spec))
    depth = problems.one("--check-depth", _depth, spec.check_depth)
    source_key, destination_key = _query_keys(spec.query_cmek, problems)
    only = None if spec.only is None else problems.each("only", ObjectName.parse, spec.only)
    time_columns = problems.one("--time-columns", _pattern, spec.time_columns) or _TIME_COLUMNS
    settings = Settings(
        spec=spec,
        pairs=tuple(dict.fromkeys(problems.each("", _pair, spec.pairs))),
        refs=tuple(dict.fromkeys(problems.each("--ref", _plain_pair, spec.refs))),
        source_bucket=problems.one("--src-bucket", Folder.parse, spec.src_bucket),
        destination_bucket=problems.one("--dst-bucket", Folder.parse, spec.dst_bucket),
        kinds=frozenset(problems.each("--copy-types", _kind, spec.copy_types)),
        include=problems.each("--table-or-views-to-copy", _pattern, spec.table_or_views_to_copy),
        exclude=problems.each(
            "--table-or-views-to-exclude", _pattern, spec.table_or_views_to_exclude
        ),
        only=None if only is None else frozenset(only),
        depth=default_depth if depth is None else depth,
        time_columns=re.compile(time_columns.pattern, re.IGNORECASE),
        window=_window(spec, today, problems),
        source_query_key=source_key,
        destination_query_key=destination_key,
        keys={bare_key(old): bare_key(new) for old, new in spec.kms_keys.items()},
    )
    problems.each("--kms-key", _key, [*spec.kms_keys, *spec.kms_keys.values()])
    problems.each("--policy-tag", _tag, [*spec.policy_tags, *spec.policy_tags.values()])
    if not spec.pairs:
        problems.append("no datasets to sync; give at least one SOURCE=DESTINATION pair")
    return settings, list(problems)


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


def _out_of_range(spec: Spec) -> Iterator[str]:
    for name, choices in _CHOICES.items():
        if (value := getattr(spec, name)) not in (None, *choices):
            yield f"{_option(name)}: {value!r} is not one of {', '.join(choices)}"
    for name, least in _MINIMUMS.items():
        if (value := getattr(spec, name)) is not None and not value >= least:
            yield f"{_option(name)}: {value} is too small; give {least} or more"
    if not spec.copy_types:
        yield f"--copy-types: name at least one of {', '.join(_KINDS)}"


def _option(field: str) -> str:
    return "--" + field.replace("_", "-")


def _plain_pair(text: str) -> Pair:
    return _pair(text, pattern=False)


def _pair(text: str, pattern: bool = True) -> Pair:
    source, equals, destination = (part.strip() for part in text.partition("="))
    if equals and not (source and destination):
        raise UsageError(
            f"{source or destination or text!r} has no {'destination' if source else 'source'}; "
            "sources and destinations must be lists of equal length"
        )
    return Pair.parse(text, pattern=pattern)


def _kind(text: str) -> Kind:
    word = re.sub(r"[\s_-]", "", text.upper()).removesuffix("S")
    if word not in _KINDS:
        raise UsageError(f"{text!r} is not one of {', '.join(_KINDS)}")
    return _KINDS[word]


def _pattern(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except re.error as error:
        raise UsageError(f"{text!r} is not a regular expression ({error})") from error


def _depth(value: int | str) -> int:
    text = str(value).strip().lower()
    if text == "all":
        return ALL_COLUMNS
    if not re.fullmatch(r"-?[0-9]+", text) or int(text) < COUNTS_ONLY:
        raise UsageError(f"{value!r} is not a depth; give -2, -1, 0, a larger number, or all")
    return min(int(text), ALL_COLUMNS)


def _date(value: date | str) -> date:
    if isinstance(value, date):
        return value.date() if isinstance(value, datetime) else value
    try:
        return date.fromisoformat(value.strip())
    except ValueError as error:
        raise UsageError(f"{value!r} is not a date; write it as YYYY-MM-DD") from error


def _window(spec: Spec, today: date, problems: _Problems) -> Window | None:
    days = spec.days_before_latest_day
    if days is None and spec.latest_date is None:
        return None
    last = problems.one("--latest-date", _date, spec.latest_date) or today
    bounded = days is not None and 0 <= days < last.toordinal()
    return Window(last - timedelta(days or 0) if bounded else None, last)


def _key(text: str) -> str:
    if not _KEY.fullmatch(key := bare_key(text.strip())):
        raise UsageError(
            f"{text!r} is not a key; write projects/P/locations/L/keyRings/R/cryptoKeys/K"
        )
    return key


def _tag(text: str) -> str:
    if not _TAG.fullmatch(text):
        raise UsageError(
            f"{text!r} is not a policy tag; write projects/P/locations/L/taxonomies/T/policyTags/N"
        )
    return text


def _query_keys(given: Sequence[str | None], problems: _Problems) -> tuple[str | None, str | None]:
    listed = [given] if isinstance(given, str) else given
    keys = [problems.one("--query-cmek", _key, text or None) for text in listed] or [None]
    if len(keys) > 2:
        problems.append("--query-cmek: give the source's key and the destination's, and no more")
    return keys[0], keys[-1]
