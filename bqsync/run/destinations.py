"""Read destinations and their ledgers without their sources, which may be gone."""

from dataclasses import replace

from bqsync.errors import PreflightError, ServiceError
from bqsync.model.names import DatasetName, Pair
from bqsync.model.objects import Dataset, Inventory, Kind, Object, Sides
from bqsync.run.ledger import with_ledgers
from bqsync.run.session import Session
from bqsync.state.detached import is_detached
from bqsync.state.records import was_synced


def read_destinations(session: Session) -> Inventory:
    """Return the run's pairs with empty sources. A `*` stands for the copies that it has made."""
    settings, found = session.settings, list[Sides]()
    for given in settings.parsed["pairs"]:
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
        found = [
            Object(name.child(e["tableReference"]["tableId"]), Kind.of_table(e.get("type", "")), e)
            for e in catalog.tables(name)
        ]
    except ServiceError as error:
        return replace(dataset, problem=f"the tables of {name} could not be listed: {error}")
    return dataset.holding(found)
