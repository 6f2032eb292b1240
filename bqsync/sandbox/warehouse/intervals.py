"""INTERVAL values, kept as BigQuery's canonical text: Y-M D H:M:S[.F]."""

import re
from decimal import Decimal
from typing import NamedTuple

SECOND = 1_000_000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR

_CANONICAL = re.compile(
    r"(?:([+-]?)(\d+)-(\d+))? ?([+-]?\d+(?![\d:]))? ?(?:([+-]?)(\d+):(\d+):(\d+(?:\.\d+)?))?"
)
_ISO = re.compile(
    r"P(?=.)(?:(-?\d+)Y)?(?:(-?\d+)M)?(?:(-?\d+)W)?(?:(-?\d+)D)?"
    r"(?:T(?:(-?\d+)H)?(?:(-?\d+)M)?(?:(-?\d+(?:\.\d+)?)S)?)?"
)


class Interval(NamedTuple):
    months: int = 0
    days: int = 0
    micros: int = 0

    def times(self, factor: int) -> "Interval":
        return Interval(self.months * factor, self.days * factor, self.micros * factor)

    @property
    def total_micros(self) -> int:
        """The length by which intervals compare: a month counts as 30 days."""
        return (self.months * 30 + self.days) * DAY + self.micros

    def __str__(self) -> str:
        if abs(self.months) > 120_000 or abs(self.days) > 3_660_000:
            raise ValueError("Interval is out of range")
        if abs(self.micros) > 87_840_000 * HOUR:
            raise ValueError("Interval is out of range")
        years, months = divmod(abs(self.months), 12)
        hours, minutes, seconds, micros = _clock(self.micros)
        return (
            f"{'-' * (self.months < 0)}{years}-{months} {self.days} "
            f"{'-' * (self.micros < 0)}{hours}:{minutes}:{seconds}{fraction(micros)}"
        )


UNITS = {
    "YEAR": Interval(months=12),
    "QUARTER": Interval(months=3),
    "MONTH": Interval(months=1),
    "WEEK": Interval(days=7),
    "DAY": Interval(days=1),
    "HOUR": Interval(micros=HOUR),
    "MINUTE": Interval(micros=MINUTE),
    "SECOND": Interval(micros=SECOND),
    "MILLISECOND": Interval(micros=1000),
    "MICROSECOND": Interval(micros=1),
}


def fraction(micros: int) -> str:
    """A fraction of a second as BigQuery prints it: nothing, three digits or six."""
    return f".{micros:06}".removesuffix("000") if micros else ""


def parse(text: str) -> Interval:
    """Read the canonical form or an ISO 8601 duration."""
    if iso := _ISO.fullmatch(text):
        years, months, weeks, days, hours, minutes = (int(n or 0) for n in iso.groups()[:6])
        micros = hours * HOUR + minutes * MINUTE + int(Decimal(iso[7] or 0) * SECOND)
        return Interval(years * 12 + months, weeks * 7 + days, micros)
    match = _CANONICAL.fullmatch(text)
    if not match or not (match[2] or match[6]):
        raise ValueError(f"Invalid INTERVAL value '{text}'")
    years, months, days, hours, minutes = (int(match[i] or 0) for i in (2, 3, 4, 6, 7))
    micros = hours * HOUR + minutes * MINUTE + int(Decimal(match[8] or 0) * SECOND)
    months += years * 12
    return Interval(
        -months if match[1] == "-" else months, days, -micros if match[5] == "-" else micros
    )


def to_iso(text: str) -> str:
    value = parse(text)
    hours, minutes, seconds, micros = _clock(value.micros)
    month_sign, time_sign = "-" * (value.months < 0), "-" * (value.micros < 0)
    years, months = divmod(abs(value.months), 12)
    date = "".join(f"{month_sign}{n}{unit}" for n, unit in ((years, "Y"), (months, "M")) if n)
    date += f"{value.days}D" if value.days else ""
    time = "".join(f"{time_sign}{n}{unit}" for n, unit in ((hours, "H"), (minutes, "M")) if n)
    if seconds or micros:
        time += f"{time_sign}{seconds}{fraction(micros).rstrip('0')}S"
    return f"P{date}T{time}" if time else f"P{date or '0Y'}"


def _clock(micros: int) -> tuple[int, int, int, int]:
    hours, rest = divmod(abs(micros), HOUR)
    minutes, rest = divmod(rest, MINUTE)
    return hours, minutes, *divmod(rest, SECOND)
