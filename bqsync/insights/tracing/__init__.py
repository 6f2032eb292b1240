"""Trace SQL to the tables and columns that it reads and writes.

queries     follows values through a query's syntax tree
writes      the same for DML and DDL, and the target's columns
statements  joins that with the reference finder, and carries temporary tables along
"""

from bqsync.insights.tracing.statements import Context, Flow, Scratch, Trace, scratch_key, trace

__all__ = ["Context", "Flow", "Scratch", "Trace", "scratch_key", "trace"]
