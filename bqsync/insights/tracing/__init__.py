"""Trace SQL to the tables and columns that it reads and writes.

values      what a value is made from
queries     follows values through a query's syntax tree
writes      the same for DML and DDL, and the target's columns
statements  joins that with the reference finder, and carries temporary tables along
"""

from bqsync.insights.tracing.statements import Context, Flow, Scratch, Trace, scratch_key, trace
from bqsync.insights.tracing.values import Column, Value, stored_row

__all__ = [
    "Column",
    "Context",
    "Flow",
    "Scratch",
    "Trace",
    "Value",
    "scratch_key",
    "stored_row",
    "trace",
]
