"""Find the datasets that a `*` matches at the destination, and that have no source."""

from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache

from bqsync.errors import PreflightError, ServiceError
from bqsync.model.names import DatasetName, Pair
from bqsync.model.words import listed
from bqsync.run.destinations import read_pairs
from bqsync.run.session import Session
from bqsync.state.records import was_synced

_DATASETS_NAMED = 20


@dataclass
class Orphans:
    """The pairs whose source does not exist, and the warnings that name them."""

    pairs: list[Pair] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def find_orphans(session: Session) -> Orphans:
    """List the destination project of each pair that has a `*`. Other pairs cost no call."""
    settings, found = session.settings, Orphans()
    in_use = {*settings.mapping, *settings.mapping.values()}

    @cache
    def datasets(project: str) -> set[DatasetName]:
        entries = session.connection.catalog.datasets(project)
        return {DatasetName(project, entry["datasetReference"]["datasetId"]) for entry in entries}

    for pattern in (pair for pair in settings.parsed["pairs"] if pair.is_pattern):
        try:
            pairs = [
                pair
                for pair in pattern.pairs_into(datasets(pattern.destination.project) - in_use)
                if pair.destination
                not in (settings.backup_dataset, settings.parsed["state_dataset"])
                if not settings.excludes_dataset(pair.source)
                if pair.source not in datasets(pair.source.project)
            ]
        except ServiceError as error:
            found.warnings.append(f"{pattern} was not checked for copies with no source: {error}")
            continue
        found.pairs += pairs
        if names := [str(pair.destination) for pair in pairs]:
            found.warnings.append(
                f"{pattern} has no source for {listed(names, _DATASETS_NAMED)}; "
                "bqsync never drops a dataset"
            )
    return found


def is_orphan(session: Session, pattern: Pair, source: DatasetName) -> bool:
    """Whether what seems a source is a copy. Within one project, `*` matches those too."""
    return any(is_copy(session, pair) for pair in pattern.pairs_into([source]))


def is_copy(session: Session, pair: Pair) -> bool:
    """Whether the destination can be seen to have been synced by this pair."""
    with suppress(PreflightError):
        return any(map(was_synced, read_pairs(session, [pair])))
    return False
