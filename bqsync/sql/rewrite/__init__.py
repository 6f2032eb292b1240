"""Find the tables, routines and models that SQL names, and rename their datasets.

The modules, in the order in which they work:

paths       reads one dotted path, such as `shop.sales`.orders, from the text
words       tokenizes the SQL, with each path as one word
statements  splits a script at semicolons and control flow
clauses     finds targets, FROM items, calls and aliases from the words alone
tree        corrects those by sqlglot's syntax tree, wherever sqlglot can parse
references  decides which of them name an object, and which object
edits       makes the text edits that rename one reference
strings     finds the string literals that name a dataset
rename      `rewrite_sql`, which puts these together
unchecked   finds what SQL reads or writes without a name that could be renamed
"""

from bqsync.sql.rewrite.paths import RESERVED
from bqsync.sql.rewrite.references import FoundReference, find_references
from bqsync.sql.rewrite.rename import Reference, Rewrite, RewriteWarning, rewrite_sql
from bqsync.sql.rewrite.statements import ScriptPart, split_script, split_statements
from bqsync.sql.rewrite.words import TokenizedSql, Word, refuse_templates

__all__ = [
    "RESERVED",
    "FoundReference",
    "Reference",
    "Rewrite",
    "RewriteWarning",
    "ScriptPart",
    "TokenizedSql",
    "Word",
    "find_references",
    "refuse_templates",
    "rewrite_sql",
    "split_script",
    "split_statements",
]
