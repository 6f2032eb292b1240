"""Keep BigQuery datasets in sync across projects and regions."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from bqsync.version import __version__

if TYPE_CHECKING:
    from bqsync.errors import BqsyncError, SqlError, UsageError
    from bqsync.sql.rewrite import rewrite_sql

# Loaded on first use, so that `bqsync --help` and `bqsync rewrite` skip Google's clients.
_HOMES = {
    "BqsyncError": "bqsync.errors",
    "SqlError": "bqsync.errors",
    "UsageError": "bqsync.errors",
    "rewrite_sql": "bqsync.sql.rewrite",
}

__all__ = ["BqsyncError", "SqlError", "UsageError", "__version__", "rewrite_sql"]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'bqsync' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
