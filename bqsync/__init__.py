"""Keep BigQuery datasets in sync across projects and regions.

The names listed here are the public API. Every submodule is private.
"""

import logging
from importlib import import_module
from typing import TYPE_CHECKING

from bqsync.version import __version__

__all__ = [
    "BqsyncError",
    "Plan",
    "Progress",
    "Proof",
    "Rewrite",
    "Script",
    "Spec",
    "SqlError",
    "State",
    "SyncResult",
    "UsageError",
    "Verdict",
    "__version__",
    "plan",
    "render_sql",
    "rewrite_sql",
    "sync",
    "verify",
]

logging.getLogger(__name__).addHandler(logging.NullHandler())

if TYPE_CHECKING:
    from bqsync.api import plan, render_sql, sync, verify
    from bqsync.config.spec import Spec
    from bqsync.errors import BqsyncError, SqlError, UsageError
    from bqsync.model.plan import Plan, State
    from bqsync.model.proof import Proof, Verdict
    from bqsync.model.results import Progress, SyncResult
    from bqsync.report.script import Script
    from bqsync.sql.rewrite import Rewrite, rewrite_sql
else:
    # Loaded on first use, so that `bqsync --help` and `bqsync rewrite` skip Google's clients.
    _HOMES = {
        "api": ("plan", "render_sql", "sync", "verify"),
        "config.spec": ("Spec",),
        "errors": ("BqsyncError", "SqlError", "UsageError"),
        "model.plan": ("Plan", "State"),
        "model.proof": ("Proof", "Verdict"),
        "model.results": ("Progress", "SyncResult"),
        "report.script": ("Script",),
        "sql.rewrite": ("Rewrite", "rewrite_sql"),
    }

    def __getattr__(name: str) -> object:
        for module, names in _HOMES.items():
            if name in names:
                return getattr(import_module(f"bqsync.{module}"), name)
        raise AttributeError(f"module 'bqsync' has no attribute {name!r}")
