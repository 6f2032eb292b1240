"""Quantities, as people read them."""

from datetime import timedelta

_BINARY_UNITS = ("KiB", "MiB", "GiB", "TiB", "PiB", "EiB")


def format_bytes(n: int) -> str:
    """Spell a size in the binary units that BigQuery bills in.

    >>> [format_bytes(n) for n in (0, 1023, 1536, 2**20 - 1)]
    ['0 B', '1023 B', '1.5 KiB', '1.0 MiB']
    """
    if n < 1024:
        return f"{n} B"
    size = n / 1024
    for unit in _BINARY_UNITS[:-1]:
        if round(size, 1) < 1024:
            return f"{size:.1f} {unit}"
        size /= 1024
    return f"{size:.1f} {_BINARY_UNITS[-1]}"


def format_dollars(dollars: float) -> str:
    """Spell a cost, without rounding a small one down to nothing."""
    return "<$0.01" if 0 < dollars < 0.005 else f"${dollars:,.2f}"


def format_duration(span: timedelta) -> str:
    seconds = span.total_seconds()
    if seconds < 59.95:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"
