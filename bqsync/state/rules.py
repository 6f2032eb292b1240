"""The rules label: which rules a destination table was filled under. It is set before any row."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Self

from bqsync.model.schema import Json, Path, without
from bqsync.model.scratch import digest
from bqsync.model.source import Reading

RULES_LABEL = "bqsync-rules"
_UNMASKED = "filtered"
_MASKED = re.compile(r"v1-[0-9a-f]+-([0-9]+)-([0-9a-f]+)-masked")
# Version 2 is version 1 with the number of filters in front. A label has room for one digit.
_COUNTED = re.compile(r"v2-([0-9])-(.*)")
_MOST_FILTERS = 9
_FILTER_BITS, _BITS_OF_A_PATH = 128, 6


@dataclass(frozen=True, slots=True)
class MaskedColumns:
    """How many columns and fields are masked, and a Bloom filter of their paths in lower case.

    A label has no room for the names.
    """

    count: int = 0
    bits: int = 0

    @classmethod
    def read(cls, labels: Mapping[str, str]) -> Self:
        found = _MASKED.fullmatch(rules_of(labels) or "")
        return cls(int(found[1]), int(found[2], 16)) if found else cls()

    def among(self, paths: Iterable[Path]) -> set[Path]:
        """Return those that are masked, and rarely one that is not."""
        return {path for path in paths if not _bits([path]) & ~self.bits}


def rules_digest(words: Iterable[str], masked: Collection[Path]) -> str:
    """Return the part of the label that says what the rules are, and what they mask."""
    columns = f"-{len(masked)}-{_bits(masked):x}" if masked else ""
    return digest(*words, length=12) + columns


def rules_of(labels: Mapping[str, str] | None) -> str | None:
    """Return the label in the form of version 1, so that the same rules give the same text."""
    found = (labels or {}).get(RULES_LABEL)
    counted = _COUNTED.fullmatch(found or "")
    return f"v1-{counted[2]}" if counted else found


def filter_count(labels: Mapping[str, str]) -> int | None:
    """Return the least number of filters that a table had, or None if its label does not say."""
    if counted := _COUNTED.fullmatch(labels.get(RULES_LABEL, "")):
        return int(counted[1])
    return None if is_masked(labels) else int(RULES_LABEL in labels)


def was_read_as(labels: Mapping[str, str], reading: Reading) -> bool:
    """Whether a table was filled under the rules, and the salt, of this reading."""
    return (rules_of(labels) or "").rpartition("-")[0] == f"v1-{reading.digest}"


def is_masked(labels: Mapping[str, str]) -> bool:
    """A damaged label, or one of a later version, counts as masked."""
    found = rules_of(labels)
    return found is not None and not (found.startswith("v1-") and found.endswith(f"-{_UNMASKED}"))


def with_rules_label(
    resource: Json, reading: Reading | None, existing: Mapping[str, str] | None = None
) -> Json:
    """Return a table with the label for this reading, in place of any that it has.

    The label in `existing`, the copy's labels, stays if it protects the same rules as well.
    """
    labels = without(resource.get("labels", {}), RULES_LABEL)
    if reading and reading.digest:
        filters, kind = (
            min(reading.filters, _MOST_FILTERS),
            "masked" if reading.replaced else _UNMASKED,
        )
        labels[RULES_LABEL] = f"v2-{filters}-{reading.digest}-{kind}"
        if existing and filters <= 1 and was_read_as(existing, reading):
            labels[RULES_LABEL] = existing[RULES_LABEL]
    return without(resource, "labels") | ({"labels": labels} if labels else {})


def only_rules_label(resource: Json) -> Json:
    """Return the `labels` of a table that is to have no other label yet."""
    found = resource.get("labels", {}).get(RULES_LABEL)
    return {"labels": {RULES_LABEL: found}} if found else {}


def _bits(paths: Iterable[Path]) -> int:
    hashes = (digest(n, *path) for path in paths for n in range(_BITS_OF_A_PATH))
    return sum({1 << int(text, 16) % _FILTER_BITS for text in hashes})
