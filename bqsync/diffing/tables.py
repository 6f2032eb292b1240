"""Find the tables to compare: the two that were named, or those of the pairs."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

from bqsync.errors import PreflightError
from bqsync.model.actions import Query
from bqsync.model.matches import Match, match_objects
from bqsync.model.names import ObjectName
from bqsync.model.objects import Kind, Object
from bqsync.model.partitioning import partitioned_alike
from bqsync.model.schema import Path
from bqsync.model.source import Source
from bqsync.read.inventory import read_inventory
from bqsync.read.preflight import preflight
from bqsync.read.resources import partition_expiry_ms
from bqsync.read.rules import masked_paths
from bqsync.read.selection import filter_warnings
from bqsync.read.source import Purpose, fix_instant, with_readings
from bqsync.session.session import Session


@dataclass(frozen=True, kw_only=True)
class TablePair:
    """Two tables, the source first. One that does not exist is None.

    `like` has the location and the key for each side's queries. `masked` are the columns that a
    rule masks, and `partitions` those to compare, if not all.
    """

    names: tuple[ObjectName, ObjectName]
    tables: tuple[Source | None, Source | None] = (None, None)
    like: tuple[Query, ...] = ()
    masked: Collection[Path] = ()
    partitions: Collection[str] | None = None
    problem: str | None = None


def named_pair(session: Session, names: tuple[ObjectName, ObjectName]) -> TablePair:
    """Read two tables or views. Raises PreflightError if one does not exist."""
    settings, connection = session.settings, session.connection
    tables, like = [], []
    for number, (name, side) in enumerate(zip(names, (connection.source, connection), strict=True)):
        if (resource := side.catalog.table(name)) is None:
            raise PreflightError(f"{name} does not exist; check its name")
        table = Source(name, Kind.of_table(resource["type"]), resource, row_policies=None)
        key = settings.destination_query_key if number else settings.source_query_key
        tables.append(table)
        like.append(Query("", resource["location"], key, table.key, reads_source=not number))
    rules = (rule for name in names for rule in settings.rules_matching(name, True))
    return TablePair(
        names=names, tables=(tables[0], tables[1]), like=tuple(like), masked=masked_paths(rules)
    )


def dataset_pairs(session: Session, purpose: Purpose) -> tuple[list[TablePair], list[str]]:
    """Read the selected tables of the session's pairs, through their rules, and any warnings."""
    datasets = preflight(session, moves_rows=False, needs_destination=False)
    fix_instant(session, datasets.sides[0])
    inventory = read_inventory(session, datasets, with_ledger=False)
    inventory = with_readings(session, inventory, purpose)
    pairs: list[TablePair] = []
    for sides in inventory.sides:
        if sides.problem:
            names = sides.source.name.child("*"), sides.destination.name.child("*")
            pairs.append(TablePair(names=names, problem=sides.problem))
        else:
            pairs += (p for match in match_objects(sides) for p in _selected(session, match))
    return pairs, [*inventory.warnings, *filter_warnings(session.settings, inventory.sides)]


def _selected(session: Session, match: Match) -> Iterator[TablePair]:
    settings, source, sides = session.settings, match.source, match.sides
    is_kept = source is None and not (settings.remove_deleted_tables or match.pruned)
    if match.kind is not Kind.TABLE or is_kept or not settings.selects(match):
        return
    copy = Source.of(match.destination) if match.destination else None
    rules = settings.rules_matching(match.source_name, sides.source.case_insensitive)
    pair = TablePair(
        names=(match.source_name, match.destination_name),
        tables=(source, copy),
        like=tuple(settings.query(sides, d.name, "") for d in (sides.source, sides.destination)),
        masked=masked_paths(rules),
        problem=match.problem or (source.refusal[1] if source and source.refusal else None),
    )
    layout = match.objects[0].partitioning
    is_alike = partitioned_alike(layout, match.objects[-1].partitioning)
    # Time travel still reads the partitions that have expired since, which no copy can hold.
    expires = source and source.is_past and partition_expiry_ms(source.resource)
    if settings.window and not is_alike and not pair.problem:
        pair = replace(pair, problem="rows cannot be compared by day, as the partitioning differs")
    elif (settings.window or (expires and is_alike)) and layout and layout.by_time:
        pair = replace(pair, partitions={n for t in match.objects for n in _covered(session, t)})
    yield pair


def _covered(session: Session, table: Object) -> Iterator[str]:
    window = session.settings.window
    return (n for n in table.partitions if window is None or window.covers(table.partitioning, n))
