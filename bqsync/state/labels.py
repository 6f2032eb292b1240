"""bqsync's labels: their names, the lease, the ready label and the detached marker."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Self

from bqsync.model.names import ObjectName, Pair
from bqsync.model.objects import Object, Sides
from bqsync.model.schema import Json
from bqsync.model.scratch import digest

# Earlier releases wrote the stamp and the mark. They are now read at most once, and removed.
TABLE_STAMP = ("bqsync-stamp", "bqsync-source", "bqsync-destination")
WINDOW_STAMP = ("bqsync-window-stamp", "bqsync-window-source", "bqsync-window-destination")
WINDOW_LABEL = "bqsync-window"
NOTES_LABEL = "bqsync-notes"
STAMP_LABELS = (*TABLE_STAMP, *WINDOW_STAMP, WINDOW_LABEL, NOTES_LABEL, "bqsync-total")
MARK_LABELS = ("bqsync-mark", "bqsync-copies", WINDOW_LABEL)
LEASE_LABEL = "bqsync-lease"
READY_LABEL = "bqsync-ready"
DETACHED_LABEL = "bqsync-detached"
CREATED_LABEL = "bqsync-created"
OUR_LABELS = (*STAMP_LABELS, *MARK_LABELS, LEASE_LABEL, READY_LABEL, DETACHED_LABEL, CREATED_LABEL)
MAX_LABELS = 64
NOT_READY_PATCH = {"labels": {READY_LABEL: None}}
UNDO_PATCH = {DETACHED_LABEL: None}


def users_labels(labels: Mapping[str, str] | None) -> dict[str, str]:
    return {key: value for key, value in (labels or {}).items() if key not in OUR_LABELS}


def removal_patch(labels: Mapping[str, str] | None, keys: Iterable[str]) -> Json:
    """Return the labels that remove those of these keys that are set."""
    return dict.fromkeys(key for key in keys if key in (labels or ()))


def leftover_labels(table: Json) -> Json:
    """Return the labels that remove those of bqsync's which a finished table must not have."""
    return removal_patch(table.get("labels"), (*STAMP_LABELS, READY_LABEL))


@dataclass(frozen=True, slots=True)
class Lease:
    """A lock on a dataset: the run that writes to it, until a time in seconds since the epoch."""

    run: str
    expires: int

    @classmethod
    def read(cls, labels: Mapping[str, str] | None) -> Self | None:
        """Return the lease in these labels. Every version starts with the same three parts."""
        try:
            _, run, expires, *_ = (labels or {}).get(LEASE_LABEL, "").split("-")
            return cls(run, int(expires))
        except ValueError:
            return None

    def __str__(self) -> str:
        return f"v1-{self.run}-{self.expires}"


def lease_patch(lease: Lease | None) -> Json:
    """Return the labels that set a lease, or remove it."""
    return {LEASE_LABEL: lease and str(lease)}


def has_room_for_lease(labels: Mapping[str, str] | None) -> bool:
    return len({*(labels or ()), LEASE_LABEL}) <= MAX_LABELS


def ready_patch(replaces: ObjectName) -> Json:
    """Return the patch that marks a staging table as complete, and names what it replaces."""
    return {"friendlyName": replaces.name, "labels": {READY_LABEL: "true"}}


def is_ready(staging: Json | None) -> bool:
    return READY_LABEL in ((staging or {}).get("labels") or {})


def replaced_by(staging: Object) -> ObjectName | None:
    """Return the object that a ready staging table is to replace."""
    name = staging.resource.get("friendlyName")
    return staging.name.parent.child(name) if name and is_ready(staging.resource) else None


def with_created_label(dataset: Json, pair: Pair) -> Json:
    """Label a new dataset as made for a pair, if that leaves room for a lease and a marker."""
    labels = {**dataset.get("labels", {}), CREATED_LABEL: f"v1-{digest(pair)}"}
    return dataset | {"labels": labels} if len(labels) + 2 <= MAX_LABELS else dataset


def was_created_for(labels: Mapping[str, str], pair: Pair) -> bool:
    return labels.get(CREATED_LABEL) == f"v1-{digest(pair)}"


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
