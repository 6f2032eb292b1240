"""The assumptions, in the order of docs/reference/assumptions.md. Importing this registers them."""

from importlib import import_module

from bqsync.diagnosis.assumptions.registry import ASSUMPTIONS

__all__ = ["ASSUMPTIONS"]

for _topic in (
    "changes",
    "ledger",
    "rows",
    "types",
    "readings",
    "metadata",
    "protection",
    "backups",
    "scripts",
    "estate",
    "untried",
):
    import_module(f"{__name__}.{_topic}")
