"""SQL over the keys that join tables: kept parents, orphans, and keys that a mask merges."""

from collections.abc import Sequence
from dataclasses import replace

from bqsync.model.links import Link
from bqsync.model.partitioning import Partitioning
from bqsync.model.schema import Json, Path
from bqsync.model.source import Reading
from bqsync.sql.expressions import member_at, uncollated
from bqsync.sql.readings import reading_query


def has_parent(link: Link, parent: Reading, partitioning: Partitioning | None) -> str:
    """Return a condition: the reference is NULL in any column, or the parent's reading has it."""
    columns = [_comparable(member_at(p.column), p.column_field, p.key_field) for p in link.pairs]
    keys = [_comparable(member_at(p.key), p.key_field, p.column_field) for p in link.pairs]
    select = _select(keys, replace(parent, replaced=()), partitioning)
    nulls = " OR ".join(f"{member_at(pair.column)} IS NULL" for pair in link.pairs)
    return f"({nulls} OR {_one(columns)} IN ({select}))"


def orphans_query(child: Reading, partitioning: Partitioning | None, joined: str) -> str:
    """Return a query that counts, as `n`, the rows of `child` for which `joined` does not hold."""
    condition = " AND ".join(filter(None, (child.condition, f"{joined} IS NOT TRUE")))
    orphans = replace(child, replaced=(), condition=condition)
    return _select(["COUNT(*) AS n"], orphans, partitioning)


def merged_keys_query(
    reading: Reading, partitioning: Partitioning | None, key: Sequence[tuple[Path, Json, str]]
) -> str:
    """Return a query that counts, as `n`, the values that a key loses to its masks.

    Each column of the key comes with its field and its masked value.
    """
    before = _one([_comparable(member_at(path), field, field) for path, field, _ in key])
    after = _one([_comparable(masked, field, field) for _, field, masked in key])
    difference = f"COUNT(DISTINCT {before}) - COUNT(DISTINCT {after}) AS n"
    return _select([difference], replace(reading, replaced=()), partitioning)


def _select(values: Sequence[str], reading: Reading, partitioning: Partitioning | None) -> str:
    return reading_query(reading, partitioning, _one(values)).strip()


def _comparable(value: str, field: Json, other: Json) -> str:
    """Spell a value so that it is equal to one of the `other` field if the two join."""
    if other["type"] != field["type"]:
        return f"CAST({uncollated(value, field)} AS STRING)"
    ignores_case = field.get("collation") or other.get("collation")
    return f"LOWER({uncollated(value, field)})" if ignores_case else value


def _one(values: Sequence[str]) -> str:
    """Return one value for a key. COUNT(DISTINCT) takes no record."""
    return values[0] if len(values) == 1 else f"TO_JSON_STRING(STRUCT({_numbered(values)}))"


def _numbered(values: Sequence[str]) -> str:
    return ", ".join(f"{value} AS k{number}" for number, value in enumerate(values))
