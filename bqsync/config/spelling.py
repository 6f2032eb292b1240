"""What a misspelt word was probably meant to be."""

from collections.abc import Iterable
from difflib import get_close_matches


def suggestion(word: str, known: Iterable[str], likeness: float = 0.6) -> str:
    """Return the end of a sentence that offers the nearest known word, or nothing."""
    nearest = get_close_matches(word, sorted(known), n=1, cutoff=likeness)
    return f"; did you mean {nearest[0]}?" if nearest else ""
