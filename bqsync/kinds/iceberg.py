"""Iceberg managed tables. The API lists one as a table, and its copy is an ordinary table.

`read/extras.py` counts its rows, and has them read by a query.
"""

from bqsync.kinds.table import HANDLER

__all__ = ["HANDLER"]
