"""Compare a source that has been read with its record in the ledger."""

from bqsync.model.ledger import Entry, columns_digest, is_same
from bqsync.model.matches import Match
from bqsync.model.objects import Object
from bqsync.model.schema import added_columns
from bqsync.model.source import Source
from bqsync.sql.columns import leaves, prune
from bqsync.state.rules import rules_of, with_rules_label


def bare_rules_label(source: Source | None) -> str:
    """Return the label of the rules under which a source is read, or nothing."""
    return rules_of(with_rules_label({}, source.reading if source else None).get("labels")) or ""


def rules_label(source: Source | None) -> str:
    """Return the label with the reading's traits, as the ledger holds it."""
    traits = source.reading.traits if source and source.reading else ()
    return "+".join((bare_rules_label(source), *traits))


def is_recorded_source(match: Match, source: Source) -> bool:
    """Whether the source is the recorded table, under the same rules, but for new columns."""
    record, fields = match.record, source.fields
    if record is None or record.original.created_ms != source.created_ms:
        return False
    if record.rules != rules_label(source):
        return False
    if record.original.definition == columns_digest(fields):
        return True
    existing = match.destination.fields if match.destination else ()
    added = {*added_columns(destination=existing, desired=fields)}
    old = prune(fields, [path for path in leaves(fields) if path not in added])
    return record.original.definition == columns_digest(old)


def unchanged_sources(match: Match, source: Source) -> dict[str, Entry]:
    """Return the entries of the source's partitions that are as they were when last copied."""
    if source.is_volatile or source.is_iceberg or not is_recorded_source(match, source):
        return {}
    assert match.record
    entries = match.record.partitions
    return {
        name: entry
        for name, now in source.stored_partitions.items()
        if (entry := entries.get(name)) and is_same(entry.source, now, source)
    }


def recorded_fingerprints(match: Match, table: Object) -> dict[str, str]:
    """Return the recorded fingerprints of the copy, if they cover just the columns of `table`."""
    record = match.record
    if record is None or record.original.definition != columns_digest(table.fields):
        return {}
    return {name: e.fingerprint for name, e in record.partitions.items() if e.fingerprint}
