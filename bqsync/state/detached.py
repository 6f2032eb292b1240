"""The detached marker: a label on a dataset that no sync may write to."""

from collections.abc import Mapping

from bqsync.model.digests import digest
from bqsync.model.names import Pair
from bqsync.model.objects import Sides
from bqsync.model.schema import Json
from bqsync.state.labels import DETACHED_LABEL

UNDO_PATCH = {DETACHED_LABEL: None}


def detached_patch(pair: Pair, *, since: float) -> Json:
    """Return the labels that detach a pair's destination."""
    return {DETACHED_LABEL: f"v1-{int(since)}-{digest(pair)}-0"}


def is_detached(labels: Mapping[str, str]) -> bool:
    """A marker of any version counts, so that an older bqsync obeys a newer one."""
    return DETACHED_LABEL in labels


def last_copied_before_detach(sides: Sides) -> int:
    """Return when the source was last copied from the destination, if its marker says, or 0.

    Only an earlier release's marker does, in place of the stamps that it removed.
    """
    opposite = Pair(source=sides.destination.name, destination=sides.source.name)
    match sides.source.labels.get(DETACHED_LABEL, "").split("-"):
        case ["v1", _, pair, copied] if pair == digest(opposite) and copied.isdecimal():
            return int(copied)
        case _:
            return 0
