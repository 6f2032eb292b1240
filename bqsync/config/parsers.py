"""Parsers of `Spec` values. Each returns the type that the core uses, or raises UsageError."""

import re
from datetime import date, datetime, timedelta

from bqsync.config import values
from bqsync.config.patterns import Pattern
from bqsync.errors import UsageError
from bqsync.model.fingerprints import ALL_COLUMNS, COUNTS_ONLY
from bqsync.model.locations import connection_id
from bqsync.model.names import Pair
from bqsync.model.objects import Kind, bare_key

DEFAULT_TIME_COLUMNS = "modifi.*time|update.*time|creat.*time|version"
# The words of --copy-types. External tables go by TABLE, and the others are never copied.
KINDS = {
    kind.name.replace("_", ""): kind
    for kind in Kind
    if kind not in (Kind.EXTERNAL, Kind.PROPERTY_GRAPH, Kind.UNKNOWN, Kind.DATASET, Kind.BUCKET)
}
_KEY = re.compile(r"projects/[^/]+/locations/[^/]+/keyRings/[^/]+/cryptoKeys/[^/]+")
_ACCOUNT = re.compile(r"[\w.+-]+@[\w.-]+\.gserviceaccount\.com", re.ASCII)
_TAG = re.compile(r"projects/[^/]+/locations/[^/]+/taxonomies/[^/]+/policyTags/[^/]+")


def pair_or_pattern(text: str) -> Pair:
    return pair(text, pattern=True)


def pair(text: str, *, pattern: bool = False) -> Pair:
    source, equals, destination = (part.strip() for part in text.partition("="))
    if equals and not (source and destination):
        raise UsageError(
            f"{source or destination or text!r} has no {'destination' if source else 'source'}; "
            "sources and destinations must be lists of equal length"
        )
    return Pair.parse(text, pattern=pattern)


def kind(text: str) -> Kind:
    word = re.sub(r"[\s_-]", "", text.upper()).removesuffix("S")
    if word not in KINDS:
        raise UsageError(f"{text!r} is not one of {', '.join(KINDS)}")
    return KINDS[word]


def regex(text: str) -> Pattern:
    return Pattern(text)


def depth(value: int | str) -> int:
    text = str(value).strip().lower()
    if text == "all":
        return ALL_COLUMNS
    if not re.fullmatch(r"-?[0-9]{1,30}", text) or int(text) < COUNTS_ONLY:
        raise UsageError(f"{value!r} is not a depth; give -2, -1, 0, a larger number, or all")
    return min(int(text), ALL_COLUMNS)


def day(value: date | str) -> date:
    if isinstance(value, date):
        return value.date() if isinstance(value, datetime) else value
    try:
        return date.fromisoformat(value.strip())
    except ValueError as error:
        raise UsageError(f"{value!r} is not a date; write it as YYYY-MM-DD") from error


def instant(value: datetime | str) -> datetime | str:
    """Return a time, or the text "now", which BigQuery's clock decides."""
    if str(value).strip().lower() == "now":
        return "now"
    try:
        # The BigQuery console writes times with this ending.
        found = values.time(str(value).strip().removesuffix("UTC"))
    except ValueError:
        found = None
    if found is None:
        raise UsageError(f"{value!r} is not a time; write now, or 2025-01-31T09:00Z")
    return found


def retention(text: str) -> timedelta:
    try:
        period = values.duration(text)
    except ValueError as error:
        raise UsageError(f"{text!r} {error}") from error
    if period is None or not timedelta(hours=1) <= period <= timedelta(days=3650):
        raise UsageError(f"{text!r} is out of range; give from 1h to 3650d")
    return period


def duration(value: timedelta | str) -> timedelta | None:
    try:
        return value if isinstance(value, timedelta) else values.duration(value)
    except ValueError as error:
        raise UsageError(f"{values.excerpt(value)} {error}") from error


def kms_key(text: str) -> str:
    if not _KEY.fullmatch(key := bare_key(text.strip())):
        raise UsageError(
            f"{text!r} is not a key; write projects/P/locations/L/keyRings/R/cryptoKeys/K"
        )
    return key


def optional_kms_key(text: str | None) -> str | None:
    return kms_key(text) if text else None


def service_account(text: str) -> str:
    if not _ACCOUNT.fullmatch(email := text.strip().removeprefix("serviceAccount:").lower()):
        raise UsageError(
            f"{text[:100]!r} is not a service account; write NAME@PROJECT.iam.gserviceaccount.com"
        )
    return email


def policy_tag(text: str) -> str:
    if not _TAG.fullmatch(text):
        raise UsageError(
            f"{text!r} is not a policy tag; write projects/P/locations/L/taxonomies/T/policyTags/N"
        )
    return text


def uri_prefix(text: str) -> str:
    if not re.fullmatch(r"[a-z0-9]+://[^\s*/][^*\r\n]*", text.strip()):
        raise UsageError(f"{text!r} is not the start of a URI; write gs://BUCKET/FOLDER, with no *")
    return text.strip().rstrip("/")


def connection(text: str) -> str:
    if not (found := connection_id(text)):
        raise UsageError(f"{text!r} is not a connection; write PROJECT.LOCATION.NAME")
    return found


def location(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9-]*", text):
        raise UsageError(f"{text!r} is not a location; write it as US, EU or europe-west1")
    return text
