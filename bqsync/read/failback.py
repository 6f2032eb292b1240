"""Read what `--reverse` needs to know beyond the options."""

from contextlib import suppress
from dataclasses import replace

from bqsync.config.settings import Settings
from bqsync.errors import ServiceError
from bqsync.model.names import DatasetName, same_location
from bqsync.read.destinations import read_destinations
from bqsync.session.session import Session


def failback_settings(session: Session) -> Settings:
    """Return a sync's settings with the pairs to reverse, and a backup dataset that fits those.

    A `*` stands for the copies that it has made, and for no other dataset that matches.
    """
    settings = session.settings
    if any(pair.is_pattern for pair in settings.patterns):
        pairs = tuple(sides.pair for sides in read_destinations(session).sides)
        settings = replace(settings, pairs=pairs)
    backups, source = settings.backup_dataset, settings.pairs[0].source
    if backups and not _can_hold(session, backups, source):
        beside = DatasetName(source.project, f"{backups.dataset}_failback")
        settings = replace(settings, backup_dataset=beside)
    return settings


def _can_hold(session: Session, backups: DatasetName, source: DatasetName) -> bool:
    """Whether the old source can be backed up there. What cannot be read is left to the run."""
    connection = session.connection
    if session.settings.two_identities and backups.project != source.project:
        return False
    with suppress(ServiceError):
        one, other = connection.catalog.dataset(backups), connection.source.catalog.dataset(source)
        return not (one and other) or same_location(one["location"], other["location"])
    return True
