"""Refuse a flag that takes one value and is given two, since only the last would apply."""

from collections.abc import Sequence
from typing import Any

from typer.core import TyperOption

from bqsync.config.values import excerpt
from bqsync.errors import UsageError

# A wrapper script may override these. None of them chooses datasets or limits a write.
_LAST_WINS = {
    *("--concurrency", "--endpoint", "--format", "--log-level", "--since", "--top", "--until"),
    *("--price-per-tib", "--transfer-price-per-gib"),
}
_ADVICE = {"--target": "run the command once for each target"}


def check_repeats(arguments: Sequence[str], command: Any) -> None:
    """Raise UsageError if the arguments give one of the command's flags two different values."""
    takes_one = {
        each.opts[0]: not each.multiple and each.opts[0] not in _LAST_WINS
        for each in command.params
        if isinstance(each, TyperOption) and not each.is_flag
    }
    given: dict[str, str] = {}
    words = iter(arguments)
    for word in iter(lambda: next(words, "--"), "--"):
        flag, equals, value = word.partition("=")
        if flag not in takes_one:
            continue
        value = value if equals else next(words, "")
        if takes_one[flag] and given.setdefault(flag, value) != value:
            raise UsageError(
                f"{flag} takes one value, and was given {excerpt(given[flag])} and "
                f"{excerpt(value)}; {_ADVICE.get(flag, 'keep one')}"
            )
