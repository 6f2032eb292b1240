"""Read a dbt project's manifest, and select relations from it as dbt does."""

from bqsync.config.dbt.graph import Exposure, Manifest
from bqsync.config.dbt.keys import reference_rules
from bqsync.config.dbt.manifest import read_manifest
from bqsync.config.dbt.selection import dbt_relations, exclusion_warnings, select_relations

__all__ = [
    "Exposure",
    "Manifest",
    "dbt_relations",
    "exclusion_warnings",
    "read_manifest",
    "reference_rules",
    "select_relations",
]
