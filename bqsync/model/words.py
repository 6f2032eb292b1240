"""Wording that plans, reports and messages share."""


def counted(number: int, noun: str) -> str:
    """Put a number before a noun whose plural is regular.

    >>> counted(1, "row"), counted(1200, "row")
    ('1 row', '1,200 rows')
    """
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
