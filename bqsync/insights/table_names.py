"""Recognise date shards, wildcards and temporary tables by their names."""

import re
from dataclasses import replace

from bqsync.model.names import ObjectName

SHARDS = "yyyymmdd"

_SHARD = re.compile(r"(.*\D|)((?:19|20)\d\d(?:0[1-9]|1[0-2])(?:0[1-9]|[12]\d|3[01]))")
_DATED_WILDCARD = re.compile(r"(.*\D|)(?:2|(?:19|20)\d{0,6})\*")
# A partition, or a time in legacy SQL.
_DECORATOR = re.compile(r"[$@].*")
_RESULTS = re.compile(r"_(?:script[0-9a-f]*|SESSION|[0-9a-f]{16,})", re.IGNORECASE)
_ANONYMOUS = re.compile(r"anon(?:[0-9a-f_].*)?")
_DBT_STAGING = re.compile(r".+__dbt_tmp\w*")


def undecorated(name: ObjectName) -> ObjectName:
    bare = _DECORATOR.sub("", name.name)
    return name if bare == name.name else replace(name, name=bare)


def shard_date(name: ObjectName) -> str | None:
    match = _SHARD.fullmatch(name.name)
    return match[2] if match else None


def shard_group(name: ObjectName) -> ObjectName:
    """Return the name shared by a table's date shards and wildcards: events_yyyymmdd."""
    match = _SHARD.fullmatch(name.name) or _DATED_WILDCARD.fullmatch(name.name)
    return replace(name, name=match[1] + SHARDS) if match else name


def is_wildcard(name: ObjectName) -> bool:
    return name.name.endswith("*")


def covers(pattern: ObjectName, name: ObjectName) -> bool:
    """Whether `pattern` is this name, or a wildcard that matches it."""
    if not is_wildcard(pattern):
        return pattern == name
    return pattern.parent == name.parent and name.name.startswith(pattern.name[:-1])


def is_hidden(name: ObjectName) -> bool:
    """Whether the table is in a hidden dataset for query results or temporary tables."""
    return name.dataset.startswith("_") and bool(
        _RESULTS.fullmatch(name.dataset) or _ANONYMOUS.fullmatch(name.name)
    )


def is_own(name: ObjectName) -> bool:
    """Whether this is bqsync's ledger or one of its staging tables, and so no user's object."""
    return name.name.startswith("_bqsync_")


def is_dbt_staging(name: ObjectName) -> bool:
    return bool(_DBT_STAGING.fullmatch(name.name))


def is_metadata(name: ObjectName) -> bool:
    return name.name.upper().startswith(("INFORMATION_SCHEMA.", "__TABLES"))
