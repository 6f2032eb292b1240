"""Which tables and views the ledger shows to be in sync, so that a run need not read them."""

from bqsync.config.settings import Settings
from bqsync.config.spec import SPEC_OPTIONS
from bqsync.model.digests import digest
from bqsync.model.ledger import Record, Version
from bqsync.model.matches import Match
from bqsync.model.objects import Kind, Object, Sides

# Below this many tables and views, reading each is quicker than the queries that replace it.
MANY_OBJECTS = 20
SKIPPED_KINDS = (Kind.TABLE, Kind.VIEW)
# Raised when "in sync" becomes stricter, so that every object is read once more.
_STRICTNESS = 1
_DEFINING = [
    n for n, each in SPEC_OPTIONS.items() if each.defines_copy and n not in ("pairs", "refs")
]


def applies(settings: Settings, sides: Sides) -> bool:
    """Whether a run with these settings skips what is unchanged in this pair."""
    spec = settings.spec
    # A grant changes no modified time.
    if settings.as_of or settings.is_restore or spec.table_access or not spec.copy_data:
        return False
    selected = (o for o in sides.source.objects if settings.in_scope(o.kind, o.name))
    return sum(found.kind in SKIPPED_KINDS for found in selected) >= MANY_OBJECTS


def options_digest(settings: Settings, sides: Sides, record: Record) -> str:
    """Return a digest of the options that decide what this object's copy should be.

    A kind that every run reads has none.
    """
    if record.kind not in SKIPPED_KINDS:
        return ""
    values = [getattr(settings.spec, name) for name in _DEFINING]
    values = [list(value) if isinstance(value, tuple) else value for value in values]
    if record.kind is Kind.VIEW:
        values.append(sorted(settings.mapping.items()))
    datasets = sides.source.case_insensitive, sides.destination.default_key
    return digest(_STRICTNESS, settings.salt, *datasets, *values, length=12)


def may_be_unchanged(settings: Settings, match: Match) -> bool:
    """Whether the object is in sync if both sides still have the recorded times and rows."""
    record, source, copy = match.record, match.source, match.destination
    if not (record and source and copy and source.kind is copy.kind and copy.kind in SKIPPED_KINDS):
        return False
    if record.intent or record.options != options_digest(settings, match.sides, record):
        return False
    window, layout = settings.window, source.partitioning
    if any(window is None or window.covers(layout, name) for name in record.behind):
        return False
    if record.shallow and record.shallow != shallow_digest(settings):
        return False
    stored = (name for name, entry in record.partitions.items() if entry.destination)
    return not (settings.spec.prune_outside_window and settings.pruned(layout, stored))


def shallow_digest(settings: Settings) -> str:
    """Return a digest of the options that make a check shallow."""
    return digest(settings.depth, settings.spec.time_columns, length=8)


def has_version(found: Object, version: Version) -> bool:
    """Whether an object has these times and rows. Deleting rows need not change a time."""
    now = found.created_ms, found.modified_ms, int(found.resource.get("numRows") or 0)
    return found.modified_ms > 0 and now == (version.created_ms, version.modified_ms, version.rows)
