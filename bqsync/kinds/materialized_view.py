"""Materialized views. They are planned as views are, and BigQuery fills them."""

from bqsync.kinds.view import Views


class MaterializedViews(Views):
    section = "materializedView"
    follows_base_table = True


HANDLER = MaterializedViews()
