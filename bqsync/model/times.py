"""Convert between times, BigQuery's milliseconds and text."""

from datetime import UTC, datetime, timedelta

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)


def to_ms(instant: datetime) -> int:
    return (instant - _EPOCH) // _MILLISECOND


def from_ms(instant_ms: int) -> datetime:
    return _EPOCH + instant_ms * _MILLISECOND


def instant_text(instant_ms: int) -> str:
    """Write an instant as --as-of reads it.

    >>> instant_text(1704067200005)
    '2024-01-01T00:00:00.005Z'
    """
    return from_ms(instant_ms).isoformat(timespec="milliseconds").replace("+00:00", "Z")
