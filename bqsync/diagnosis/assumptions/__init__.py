"""The assumptions, in one module for each topic. Importing this registers them."""

from importlib import import_module

from bqsync.diagnosis.assumptions.registry import ASSUMPTIONS

__all__ = ["ASSUMPTIONS", "TOPICS"]

# Each module that has checks, and its heading in the manual.
TOPICS = {
    "changes": "Finding changes",
    "ledger": "The ledger",
    "rows": "Moving rows",
    "types": "Column types",
    "readings": "Rules and time travel",
    "metadata": "Schemas, views and routines",
    "protection": "Row policies, keys and tags",
    "backups": "Backups",
    "scripts": "Scripts",
    "estate": "What lives around the tables",
    "commands": "Diff, scan and destroy",
}

for _module in (*TOPICS, "untried"):
    import_module(f"{__name__}.{_module}")
