"""Keep BigQuery datasets in sync across projects and regions.

The names listed here are the public API. Every submodule is private.
"""

import logging
from importlib import import_module
from typing import TYPE_CHECKING

from bqsync.version import __version__

__all__ = [
    "BqsyncError",
    "Cutover",
    "Diagnosis",
    "Diff",
    "HistorySpec",
    "Plan",
    "ProfileSpec",
    "Progress",
    "Proof",
    "RestoreSpec",
    "Rewrite",
    "ScanResult",
    "Script",
    "SelfTest",
    "SelfTestSpec",
    "SideCredentials",
    "Spec",
    "SqlError",
    "State",
    "Status",
    "SyncResult",
    "UsageError",
    "Verdict",
    "__version__",
    "apply",
    "cutover",
    "dbt_relations",
    "destroy",
    "detach",
    "diff",
    "doctor",
    "impact",
    "lineage",
    "list_backups",
    "plan",
    "plan_restore",
    "profile",
    "render_sql",
    "restore",
    "rewrite_sql",
    "scan",
    "self_test",
    "status",
    "sync",
    "usage",
    "verify",
    "write_rules",
]

logging.getLogger(__name__).addHandler(logging.NullHandler())

if TYPE_CHECKING:
    from bqsync.api import (
        apply,
        cutover,
        destroy,
        detach,
        diff,
        doctor,
        impact,
        lineage,
        list_backups,
        plan,
        plan_restore,
        profile,
        render_sql,
        restore,
        scan,
        self_test,
        status,
        sync,
        usage,
        verify,
        write_rules,
    )
    from bqsync.config.commands import RestoreSpec, SelfTestSpec
    from bqsync.config.dbt import dbt_relations
    from bqsync.config.history import HistorySpec, ProfileSpec
    from bqsync.config.spec import Spec
    from bqsync.errors import BqsyncError, SqlError, UsageError
    from bqsync.gcp.credentials import SideCredentials
    from bqsync.model.cutover import Cutover
    from bqsync.model.diagnosis import Diagnosis, SelfTest
    from bqsync.model.diff import Diff
    from bqsync.model.plan import Plan, State
    from bqsync.model.proof import Proof, Verdict
    from bqsync.model.results import Progress, SyncResult
    from bqsync.model.scan import ScanResult
    from bqsync.model.status import Status
    from bqsync.script.render import Script
    from bqsync.sql.rewrite import Rewrite, rewrite_sql
else:
    # Loaded on first use, so that `bqsync --help` and `bqsync rewrite` skip Google's clients.
    # A name that is not listed here is in `api`.
    _HOMES = {
        "config.dbt": ("dbt_relations",),
        "config.history": ("HistorySpec", "ProfileSpec"),
        "config.commands": ("RestoreSpec", "SelfTestSpec"),
        "config.spec": ("Spec",),
        "errors": ("BqsyncError", "SqlError", "UsageError"),
        "gcp.credentials": ("SideCredentials",),
        "model.cutover": ("Cutover",),
        "model.diagnosis": ("Diagnosis", "SelfTest"),
        "model.diff": ("Diff",),
        "model.plan": ("Plan", "State"),
        "model.proof": ("Proof", "Verdict"),
        "model.results": ("Progress", "SyncResult"),
        "model.scan": ("ScanResult",),
        "model.status": ("Status",),
        "script.render": ("Script",),
        "sql.rewrite": ("Rewrite", "rewrite_sql"),
    }

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'bqsync' has no attribute {name!r}")
        home = next((module for module, names in _HOMES.items() if name in names), "api")
        return getattr(import_module(f"bqsync.{home}"), name)
