"""Convert between times, BigQuery's milliseconds and text."""

from datetime import UTC, datetime, timedelta

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)


def to_ms(instant: datetime) -> int:
    return (instant - _EPOCH) // _MILLISECOND


def from_ms(instant_ms: int) -> datetime:
    return _EPOCH + instant_ms * _MILLISECOND


def time_text(moment: datetime) -> str:
    """Write a time in UTC, as JSON documents have it and --as-of reads it."""
    return moment.astimezone(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def instant_text(instant_ms: int) -> str:
    """Do the same for milliseconds since the epoch.

    >>> instant_text(1704067200005)
    '2024-01-01T00:00:00.005Z'
    """
    return time_text(from_ms(instant_ms))
