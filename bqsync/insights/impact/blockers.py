"""The objects that a sync carries only with an option or not at all, and what each is tied to."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass

from bqsync.insights.history.reader import HistoryReader
from bqsync.insights.impact.schedules import Schedules
from bqsync.insights.metadata import MetadataCache
from bqsync.kinds.routine import routine_connection
from bqsync.kinds.scheduled_query import datasets_of
from bqsync.model.names import DatasetName, ObjectName
from bqsync.model.objects import Kind
from bqsync.model.schema import Json


@dataclass(frozen=True, kw_only=True)
class Blocker:
    """An object that needs an option. `needs` are its buckets, connection, base or datasets."""

    name: ObjectName
    kind: Kind
    needs: tuple[str, ...] = ()
    advice: str


def find_blockers(
    reader: HistoryReader, leaving: Collection[DatasetName], schedules: Schedules
) -> Iterator[Blocker]:
    """Files and connections block only the datasets that are `leaving` their location."""
    metadata = reader.metadata
    for dataset in reader.datasets:
        yield from _tables(metadata, dataset, is_leaving=dataset in leaving)
        for name in reader.models(dataset) or ():
            yield Blocker(name=name, kind=Kind.MODEL, advice="train it again, or use bq cp")
    for name in sorted(metadata.defined()):
        is_routine = name.parent in leaving and metadata.kind(name) is Kind.ROUTINE
        if is_routine and (connection := routine_connection(metadata.routine(name) or {})):
            needs, advice = (f"connection {connection}",), "make a connection; add --connection"
            yield Blocker(name=name, kind=Kind.ROUTINE, needs=needs, advice=advice)
    yield from _scheduled_queries(reader, schedules)
    for name in reader.property_graphs():
        advice = "no sync copies it; pass its ddl through bqsync rewrite, and run that"
        yield Blocker(name=name, kind=Kind.PROPERTY_GRAPH, advice=advice)


def _scheduled_queries(reader: HistoryReader, schedules: Schedules) -> Iterator[Blocker]:
    """Yield, by display name, those that write to or name a moved dataset."""
    places = {(name.project, found["location"]) for name, found in reader.datasets.items()}
    for project, location in sorted(places):
        for config in schedules.listed(project, location):
            if moved := [name for name in datasets_of(config, project) if name in reader.datasets]:
                yield Blocker(
                    name=moved[0].child(config["displayName"]),
                    kind=Kind.SCHEDULED_QUERY,
                    needs=tuple(map(str, moved)),
                    advice="add SCHEDULEDQUERY to --copy-types",
                )


def _tables(
    metadata: MetadataCache, dataset: DatasetName, *, is_leaving: bool
) -> Iterator[Blocker]:
    for name, kind in metadata.listed(dataset).items():
        resource = metadata.table(name) or {}
        if kind is Kind.EXTERNAL and is_leaving:
            settings = resource.get("externalDataConfiguration", {})
            needs = _storage(settings.get("sourceUris", ()), settings)
            yield Blocker(name=name, kind=kind, needs=needs, advice="copy its files; add --uri")
        elif settings := resource.get("biglakeConfiguration"):
            needs = _storage([settings.get("storageUri", "")], settings)
            yield Blocker(name=name, kind=kind, needs=needs, advice="add ICEBERG to --copy-types")
        elif kind is Kind.SNAPSHOT:
            base = resource.get("snapshotDefinition", {}).get("baseTableReference")
            needs = (str(ObjectName.of(base)),) if base else ()
            yield Blocker(name=name, kind=kind, needs=needs, advice="add SNAPSHOT to --copy-types")


def _storage(uris: Iterable[str], settings: Json) -> tuple[str, ...]:
    buckets = {"/".join(uri.split("/")[:3]) if uri.startswith("gs://") else uri for uri in uris}
    connection = [f"connection {settings['connectionId']}"] if "connectionId" in settings else []
    return (*sorted(filter(None, buckets)), *connection)
