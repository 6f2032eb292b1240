"""What a new config file has to hold, as found by looking at the datasets."""

from dataclasses import dataclass

from bqsync.model.names import DatasetName, Pair


@dataclass(frozen=True, kw_only=True)
class LocationGroup:
    """The pairs that can share a run, since each side lies in one location.

    `patterns` are the same pairs as the user wrote them, as far as a location tells them apart.
    `missing` are the destinations that do not exist.
    """

    source: str
    destination: str
    pairs: tuple[Pair, ...]
    patterns: tuple[Pair, ...]
    missing: tuple[DatasetName, ...]


@dataclass(frozen=True, kw_only=True)
class Setup:
    """A group, and what its sources use that cannot be used from the destination's location.

    `occupied` are the destinations that hold tables already.
    """

    group: LocationGroup
    needs_buckets: bool
    occupied: tuple[DatasetName, ...] = ()
    kms_keys: tuple[str, ...] = ()
    policy_tags: tuple[str, ...] = ()
    connections: tuple[str, ...] = ()
    uris: tuple[str, ...] = ()
    refs: tuple[str, ...] = ()
