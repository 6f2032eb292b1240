"""The mark on a destination dataset, which spares a run from reading every table and view."""

from collections.abc import Mapping, Sequence
from dataclasses import fields

from bqsync.config.settings import Settings
from bqsync.model.actions import WriteMark
from bqsync.model.objects import Kind, Sides
from bqsync.model.stamps import Mark, Stamp, digest
from bqsync.planning.changes import origin
from bqsync.planning.context import destination_query, source_query
from bqsync.planning.drafts import Draft
from bqsync.planning.matches import Match
from bqsync.sql.metadata import modified_times_query
from bqsync.version import __version__

# Below this many tables and views, reading each is quicker than the queries that replace it.
MANY_OBJECTS = 20
_COVERED = (Kind.TABLE, Kind.VIEW)
# These change how a run goes, not what it takes for a table or view to be in sync.
_IMMATERIAL = (
    "allow_mass_delete",
    "analysis_project",
    "concurrency",
    "do_day_partition_deep_check",
    "dst_bucket",
    "dst_location",
    "endpoint",
    "max_bytes_billed",
    "max_delete",
    "price_per_tib",
    "src_bucket",
    "src_location",
    "transfer_price_per_gib",
)


def applies(settings: Settings, matches: Sequence[Match]) -> bool:
    covered = sum(match.kind in _COVERED and match.source is not None for match in matches)
    return covered >= MANY_OBJECTS and settings.spec.copy_data and settings.window is None


def usable_mark(settings: Settings, sides: Sides) -> Mark | None:
    mark = Mark.read(sides.destination.labels)
    trusted = not settings.spec.do_day_partition_deep_check
    return mark if mark and trusted and mark.settings == _settings_digest(settings, sides) else None


def is_quiet(match: Match, mark: Mark) -> bool:
    """Tell from a listing, with times and row counts added, that nothing has changed."""
    source, current = match.source, match.current
    if not (source and current and source.kind is current.kind and source.kind in _COVERED):
        return False
    if not (0 < source.modified_ms <= mark.source_ms):
        return False
    if not (0 < current.modified_ms <= mark.destination_ms):
        return False
    if source.kind is Kind.VIEW:
        return True
    # A rename may bring another table, with an old time, under this name.
    stamp = Stamp.read(current.labels)
    return (
        stamp is not None
        and stamp.origin == origin(source=source.name, destination=current.name)
        and stamp.source_created_ms == source.created_ms
        and source.resource["numRows"] == current.resource["numRows"]
    )


def write_mark(
    settings: Settings, sides: Sides, drafts: Sequence[tuple[Match, Draft]], others: Sequence[Match]
) -> WriteMark:
    """`others` are the objects that were not planned for."""
    times = {
        match.name.name: (
            match.source.modified_ms,
            match.current.modified_ms if match.current else 0,
        )
        for match, draft in drafts
        if match.source and match.kind in _COVERED and draft.settled
    }
    uncovered = (match for match, _ in drafts if match.kind not in _COVERED)
    listed = (m for m in (*uncovered, *others) if m.kind not in (Kind.ROUTINE, Kind.MODEL))
    return WriteMark(
        sides.destination.name,
        _settings_digest(settings, sides),
        times,
        frozenset(match.name.name for match in listed),
        source_query(settings, sides, modified_times_query(sides.source.name)),
        destination_query(settings, sides, modified_times_query(sides.destination.name)),
    )


def next_mark(
    action: WriteMark,
    expected: Mapping[str, tuple[int, int]],
    *,
    source: Mapping[str, int],
    destination: Mapping[str, int],
) -> Mark:
    """Take the newest times, but stay below any object that is not as this run left it."""
    doubtful = [
        source[name] - 1
        for name in source.keys() - action.ignored
        if expected.get(name) != (source[name], destination.get(name))
    ]
    source_ms = min([max(source.values(), default=0), *doubtful])
    return Mark(action.settings, max(source_ms, 0), max(destination.values(), default=0))


def _settings_digest(settings: Settings, sides: Sides) -> str:
    spec = settings.spec
    given = {f.name: getattr(spec, f.name) for f in fields(spec) if f.name not in _IMMATERIAL}
    parsed = {
        "pairs": sorted(settings.mapping.items()),
        "only": settings.only and sorted(settings.only),
        "copy_types": sorted(settings.kinds),
        "check_depth": settings.depth,
    }
    values = (list(v) if isinstance(v, tuple) else v for v in (given | parsed).values())
    created = sides.source.get("creationTime")
    return digest(__version__, sides.pair, created, sides.destination.default_key, *values)
