"""Users' regular expressions. `re` checks the syntax, and `regex`, which has a timeout, matches."""

import re
import time
import warnings

from bqsync.config.values import excerpt
from bqsync.errors import UsageError

# `regex` writes out each counted repeat when it compiles, so a{99999999} would take gigabytes.
_MAX_LENGTH = 200_000
_MAX_NESTING = 100
# One pattern may take this long over all names, so that many slow matches are refused too.
_SECONDS = 2.0
_SECONDS_PER_NAME = 0.005

_TOKEN = re.compile(
    r"\(\?#[^)]*\)|\\N\{[^}]*\}|\\.|\[\^?\]?(?:\\.|[^]\\])*\]|\{(?!\})(?P<count>\d*)(?:,\d*)?\}|.",
    re.DOTALL,
)


class Pattern:
    """A user's regular expression. Raises UsageError if it is invalid, too large or too slow."""

    def __init__(self, text: str, *, ignore_case: bool = False) -> None:
        # Imported here, to keep --help quick.
        import regex

        self.text = text
        self._seconds_left = _SECONDS
        self._answers: dict[str, bool] = {}
        try:
            with warnings.catch_warnings(action="ignore", category=FutureWarning):
                re.compile(text)
            _check_size(text)
            self._compiled = regex.compile(text, regex.IGNORECASE if ignore_case else 0)
        except RecursionError:
            raise _too_deep(text) from None
        except (re.error, regex.error, OverflowError, ValueError) as error:
            raise UsageError(f"{excerpt(text)} is not a regular expression ({error})") from error

    def search(self, name: str) -> bool:
        """Return whether the name contains a match."""
        if name not in self._answers:
            allowed, began = self._seconds_left + _SECONDS_PER_NAME, time.thread_time()
            try:
                self._answers[name] = bool(self._compiled.search(name, timeout=allowed))
            except (TimeoutError, MemoryError):
                raise UsageError(
                    f"the regular expression {excerpt(self.text)} took more than {_SECONDS:.0f} "
                    f"seconds, and was stopped at {excerpt(name)}; avoid a repeat within a "
                    "repeat, such as (a+)+"
                ) from None
            finally:
                self._seconds_left = min(max(allowed - (time.thread_time() - began), 0), _SECONDS)
        return self._answers[name]


def _check_size(text: str) -> None:
    # The length of each open group so far, and of the last item, which a count would repeat.
    lengths, last = [0], 0
    for token in _TOKEN.finditer(text):
        if token[0] == "(":
            lengths.append(0)
            if len(lengths) - 1 > _MAX_NESTING:
                raise _too_deep(text)
            continue
        if token[0] == ")" and len(lengths) > 1:
            last = lengths.pop()
        elif token["count"]:
            last *= max(int(token["count"]) - 1, 0)
        else:
            last = 1
        lengths[-1] += last
    if sum(lengths) > _MAX_LENGTH:
        raise UsageError(
            f"{excerpt(text)} is longer than the limit of {_MAX_LENGTH:,} characters, with its "
            "repeats written out; shorten it"
        )


def _too_deep(text: str) -> UsageError:
    return UsageError(f"{excerpt(text)} nests groups more than {_MAX_NESTING} deep; simplify it")
