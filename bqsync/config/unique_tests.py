"""The keys that a dbt project's tests declare."""

from pathlib import Path

from bqsync.config.dbt import read_manifest
from bqsync.model.names import ObjectName


def unique_keys(path: Path) -> dict[ObjectName, list[tuple[str, ...]]]:
    """Return the columns of each relation's tests of uniqueness. Raises UsageError."""
    return dict(read_manifest(path).unique_keys)
