"""Read destinations without their sources, and find the copies whose source has gone."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache

from bqsync.errors import PreflightError, ServiceError
from bqsync.kinds import handler
from bqsync.model.names import DatasetName, Pair
from bqsync.model.objects import Dataset, Inventory, Kind, Sides
from bqsync.model.words import listed
from bqsync.read.ledger import with_ledgers
from bqsync.session.session import Session
from bqsync.state.labels import is_detached
from bqsync.state.records import was_synced

_DATASETS_NAMED = 20


def read_destinations(session: Session) -> Inventory:
    """Return the run's pairs with empty sources. A `*` stands for the copies that it has made."""
    settings, found = session.settings, list[Sides]()
    for given in settings.patterns:
        if not given.is_pattern:
            found += read_pairs(session, [given])
            continue
        try:
            listed = session.connection.catalog.datasets(given.destination.project)
            names = [DatasetName.of(entry["datasetReference"]) for entry in listed]
        except ServiceError as error:
            project = given.destination.project
            raise PreflightError(
                f"the datasets of {project} could not be listed: {error}"
            ) from error
        pairs = [p for p in given.pairs_into(names) if not settings.excludes_dataset(p.source)]
        copies = [
            sides
            for sides in read_pairs(session, pairs)
            if was_synced(sides) or sides.problem or is_detached(sides.destination.labels)
        ]
        if not copies:
            raise PreflightError(
                f"no dataset that {given.destination} matches was synced by {given}"
            )
        found += copies
    return Inventory(tuple({sides.pair: sides for sides in found}.values()))


def read_pairs(session: Session, pairs: list[Pair]) -> list[Sides]:
    """List the tables and read the ledger of each destination. Raises if one does not exist."""
    all_sides = [
        Sides(source=Dataset(pair.source, ""), destination=_destination(session, pair.destination))
        for pair in pairs
    ]
    return with_ledgers(session, all_sides)


def _destination(session: Session, name: DatasetName) -> Dataset:
    catalog = session.connection.catalog
    try:
        if (resource := catalog.dataset(name)) is None:
            raise PreflightError(f"the destination {name} does not exist; check its name")
    except ServiceError as error:
        raise PreflightError(f"{name} could not be read: {error}") from error
    dataset = Dataset(name, resource["location"], resource)
    try:
        found = [*handler(Kind.TABLE).listing(session, name)]
    except ServiceError as error:
        return replace(dataset, problem=f"the tables of {name} could not be listed: {error}")
    return dataset.holding(found)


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

    for pattern in (pair for pair in settings.patterns if pair.is_pattern):
        try:
            pairs = [
                pair
                for pair in pattern.pairs_into(datasets(pattern.destination.project) - in_use)
                if pair.destination not in (settings.backup_dataset, settings.state_dataset)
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
