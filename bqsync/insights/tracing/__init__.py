"""Trace SQL to the tables and columns that it reads and writes.

normalize        a query's text without its literals and layout
parsing          a statement's syntax tree
phrases          runs of words, for syntax that sqlglot does not parse
pipes            pipe operators, as standard queries
values           the stored columns that a value comes from
syntax           what the nodes of a syntax tree mean
scopes           the names that a query block can see
expressions      follows values through expressions
from_clause      brings tables, joins, UNNEST, table functions and pivots into a scope
queries          follows values through CTEs, select lists and set operations
writes           follows values through DML and DDL, to the target's columns
alterations      how DDL changes a table's columns
bare_names       the tables that DDL names without a dataset
variables        script variables and temporary functions
control_flow     the order in which a script's statements can run
statements       traces one plain statement
scripts          traces a whole script, through its temporary tables; start here
definitions      traces views and routines
"""
