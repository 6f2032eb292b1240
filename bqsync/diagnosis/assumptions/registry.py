"""How an assumption is declared, and how its check says that it did not hold."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

from bqsync.errors import BqsyncError, Failure, ServiceError

if TYPE_CHECKING:
    from bqsync.diagnosis.assumptions.scratch import Scratch

Check = Callable[["Scratch"], None]


@dataclass(frozen=True)
class Assumption:
    """Something that bqsync relies on. It has a `check`, or else says what trying it `needs`."""

    id: str
    claim: str
    if_wrong: str
    check: Check | None = None
    needs: str = ""


ASSUMPTIONS: dict[str, Assumption] = {}


class NotHeldError(BqsyncError):
    """BigQuery did not do as assumed. The message holds no name or value, but `detail` may."""

    def __init__(self, reason: str, detail: str = "") -> None:
        super().__init__(reason)
        self.detail = detail


class NotGivenError(BqsyncError):
    """A check needs something that the user did not give, which the message names."""


def assumption(id: str, *, if_wrong: str) -> Callable[[Check], Check]:
    """Register a check. Its docstring is the claim, and its `id` must never change."""

    def register(check: Check) -> Check:
        claim = " ".join((check.__doc__ or id).split()).removesuffix(".")
        _add(Assumption(id, claim, if_wrong, check))
        return check

    return register


def untried(id: str, claim: str, *, if_wrong: str, needs: str) -> None:
    """Register an assumption that scratch datasets cannot try."""
    _add(Assumption(id, claim, if_wrong, needs=needs))


def expect(holds: object, otherwise: str) -> None:
    """Fail the check unless this holds. `otherwise` is fixed text, as it goes into bug reports."""
    if not holds:
        raise NotHeldError(otherwise)


@contextmanager
def refusal(*failures: Failure, otherwise: str) -> Iterator[None]:
    """Fail the check unless BigQuery refuses the block in one of these ways."""
    try:
        yield
    except ServiceError as error:
        if error.failure not in failures:
            raise
    else:
        raise NotHeldError(otherwise)


def _add(new: Assumption) -> None:
    if ASSUMPTIONS.setdefault(new.id, new) is not new:
        raise ValueError(f"two assumptions have the id {new.id}")
