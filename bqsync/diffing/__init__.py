"""Find the rows that differ between two tables, and write to neither."""

from bqsync.diffing.opening import open_request
from bqsync.diffing.run import diff, first_queries

__all__ = ["diff", "first_queries", "open_request"]
