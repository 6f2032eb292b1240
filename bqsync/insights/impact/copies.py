"""Check that every object of the sources has a copy, before the sources are retired."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from bqsync.config.settings import Settings
from bqsync.insights.history.reader import HistoryReader
from bqsync.model.names import DatasetName, ObjectName, Pair
from bqsync.model.objects import Kind

_STORES_ROWS = (Kind.TABLE, Kind.SNAPSHOT)


@dataclass(frozen=True, kw_only=True)
class Uncopied:
    """A source object or dataset with no copy. `is_excluded` if the sync's filters leave it out."""

    name: ObjectName | DatasetName
    kind: Kind
    reason: str
    is_excluded: bool = False


def find_uncopied(
    reader: HistoryReader, pairs: Sequence[Pair], selection: Settings
) -> Iterator[Uncopied]:
    """Yield what has no copy, by metadata alone. `selection` holds the sync's filters."""
    for pair in pairs:
        if pair not in selection.pairs and selection.excludes_dataset(pair.source):
            reason = "matched by --exclude-datasets"
            yield Uncopied(name=pair.source, kind=Kind.DATASET, reason=reason, is_excluded=True)
        elif not reader.location(pair.destination):
            reason = f"{pair.destination} does not exist, or cannot be read"
            yield Uncopied(name=pair.source, kind=Kind.DATASET, reason=reason)
        else:
            yield from _uncopied_objects(reader, pair, selection)


def _uncopied_objects(reader: HistoryReader, pair: Pair, selection: Settings) -> Iterator[Uncopied]:
    models = reader.models(pair.source)
    if models is None:
        yield Uncopied(name=pair.source, kind=Kind.DATASET, reason="its models were not listed")
    reader.load_tables(pair.destination)
    copied_models = (reader.models(pair.destination) if models else None) or ()
    # A table, a routine and a model may share a name, so each group is matched by itself.
    groups = zip(
        _objects(reader, pair.source, models or ()),
        _objects(reader, pair.destination, copied_models),
        strict=True,
    )
    for objects, copies in groups:
        for name, kind in objects.items():
            if not (reason := _problem(reader, name, kind, pair.destination, copies)):
                continue
            why = selection.why_out_of_scope(kind, name)
            yield Uncopied(name=name, kind=kind, reason=why or reason, is_excluded=bool(why))


def _objects(
    reader: HistoryReader, dataset: DatasetName, models: Collection[ObjectName]
) -> list[Mapping[ObjectName, Kind]]:
    return [
        reader.metadata.listed(dataset),
        dict.fromkeys(reader.routines.get(dataset, ()), Kind.ROUTINE),
        dict.fromkeys(models, Kind.MODEL),
    ]


def _problem(
    reader: HistoryReader,
    name: ObjectName,
    kind: Kind,
    destination: DatasetName,
    copies: Mapping[ObjectName, Kind],
) -> str | None:
    copy, metadata = destination.child(name.name), reader.metadata
    if copy not in copies:
        return f"not found in {destination}"
    if kind in _STORES_ROWS:
        if copies[copy] not in _STORES_ROWS:
            return f"{copy} stores no rows"
        if (resource := metadata.table(copy)) is None:
            return f"{copy} cannot be read"
        is_empty = resource.get("numRows") == "0" and "streamingBuffer" not in resource
        has_rows = int((metadata.table(name) or {}).get("numRows", 0))
        return f"{copy} is empty" if has_rows and is_empty else None
    needs = () if kind is Kind.MODEL else reader.definitions.dependencies([copy])
    if old := sorted(each for each in needs if each.parent in reader.datasets):
        return f"{copy} still uses {old[0]}"
    return None
