"""The file of each object, with a name that is safe on every system."""

import re
from collections import Counter
from collections.abc import Iterable

from bqsync.model.digests import digest
from bqsync.model.names import ObjectName
from bqsync.model.objects import Kind
from bqsync.model.plan import Subject

_UNSAFE = re.compile(r"[^A-Za-z0-9_-]")
_WINDOWS_DEVICE = re.compile(r"con|prn|aux|nul|com\d|lpt\d", re.IGNORECASE)
_MAX_LENGTH = 64
_FOLDERS = {Kind.ROUTINE: "routines", Kind.MODEL: "models"}


def file_paths(subjects: Iterable[Subject]) -> dict[Subject, str]:
    """Return `project/dataset/tables/name.sql`, with `routines` or `models` for those.

    A name that had to be changed, or that differs from another only in case, ends in `~`
    and a digest of the true name. A table and the view that replaces it share their file.
    """
    places = {subject: _path_parts(subject) for subject in subjects}
    prefixes = {place[:end] for place in places.values() for end in range(1, len(place) + 1)}
    case_counts = Counter(map(_lower_last, prefixes))
    names = {
        prefix: _safe_name(prefix[-1], case_counts[_lower_last(prefix)] > 1) for prefix in prefixes
    }
    return {
        subject: "/".join(names[place[: end + 1]] for end in range(len(place))) + ".sql"
        for subject, place in places.items()
    }


def _path_parts(subject: Subject) -> tuple[str, ...]:
    project = (subject.dataset.project, subject.dataset.dataset)
    if isinstance(subject.name, ObjectName):
        return (*project, _FOLDERS.get(subject.kind, "tables"), subject.name.name)
    return (*project, "dataset")


def _lower_last(prefix: tuple[str, ...]) -> tuple[str, ...]:
    return (*prefix[:-1], prefix[-1].lower())


def _safe_name(name: str, has_case_clash: bool) -> str:
    safe = _UNSAFE.sub("_", name)[:_MAX_LENGTH]
    if safe and safe == name and not has_case_clash and not _WINDOWS_DEVICE.fullmatch(name):
        return name
    return f"{safe}~{digest(ascii(name), length=12)}"
