"""A cache of schemas and definitions, so that each is fetched at most once."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from copy import copy

from bqsync.insights import table_names
from bqsync.insights.tracing.values import TracedValue, stored_row
from bqsync.model.names import DatasetName, ObjectName
from bqsync.model.objects import Kind
from bqsync.model.schema import Fields, Json, normal_fields

# Gives an object's API JSON, or None if it is absent or may not be read.
Fetch = Callable[[ObjectName], Json | None]
EditSchema = Callable[[ObjectName, Fields], Fields]

VIEWS = (Kind.VIEW, Kind.MATERIALIZED_VIEW)


class MetadataCache:
    """Tables and routines by name, fetched on first use.

    A dataset's listing is optional. It saves calls, and wildcards are matched against it.
    """

    def __init__(self, fetch_table: Fetch, fetch_routine: Fetch = lambda _: None) -> None:
        self._fetch_table, self._fetch_routine = fetch_table, fetch_routine
        self._tables: dict[ObjectName, Json | None] = {}
        self._routines: dict[ObjectName, Json | None] = {}
        self._rows: dict[ObjectName, TracedValue] = {}
        self._listings: dict[DatasetName, dict[ObjectName, Kind]] = {}
        self._latest_shards: dict[ObjectName, ObjectName] = {}
        self._stored_names: dict[tuple[str, str, str], ObjectName] = {}
        self._edit_schema: EditSchema = lambda _, fields: fields

    def with_schemas(self, edit: EditSchema) -> "MetadataCache":
        """Return a view of this cache, in which each table has the schema that `edit` gives."""
        view = copy(self)
        view._rows, view._edit_schema = {}, edit
        return view

    def add_listing(
        self, dataset: DatasetName, types: Mapping[str, str], *, ignore_case: bool = False
    ) -> None:
        """Record a dataset's tables. `types` maps each table's name to its type in the API."""
        listing = {dataset.child(n): Kind.of_table(types[n]) for n in sorted(types)}
        self._listings[dataset] = listing
        for name in listing:
            if table_names.shard_date(name):
                self._latest_shards[table_names.shard_group(name)] = name
            if ignore_case:
                self._stored_names[_caseless(name)] = name

    def listed(self, dataset: DatasetName) -> Mapping[ObjectName, Kind]:
        return self._listings.get(dataset, {})

    def table(self, name: ObjectName) -> Json | None:
        if name not in self._tables:
            self._tables[name] = self._fetch_table(name) if self._may_exist(name) else None
        return self._tables[name]

    def routine(self, name: ObjectName) -> Json | None:
        if name not in self._routines:
            self._routines[name] = self._fetch_routine(name)
        return self._routines[name]

    def stored_name(self, name: ObjectName) -> ObjectName:
        """Return the name as it is stored. That differs only in a case-insensitive dataset."""
        return self._stored_names.get(_caseless(name), name)

    def matches(self, name: ObjectName) -> list[ObjectName]:
        """Return the listed tables that a wildcard matches, or else the name itself."""
        if not table_names.is_wildcard(name):
            return [name]
        return [each for each in self.listed(name.parent) if table_names.covers(name, each)] or [
            name
        ]

    def fields(self, name: ObjectName) -> Fields | None:
        """Return the schema. All date shards use the latest one's, which saves a call each."""
        latest = self._latest_shards.get(table_names.shard_group(name)) or self.matches(name)[-1]
        return self._edit_schema(name, self.own_fields(latest)) or None

    def own_fields(self, name: ObjectName) -> Fields:
        return normal_fields((self.table(name) or {}).get("schema", {}).get("fields", ()))

    def group(self, name: ObjectName, others: Iterable[ObjectName] = ()) -> ObjectName:
        """Return the name to show. Date shards share one, with a wildcard that matches only them.

        `others` are more tables that a wildcard may match, besides the listed ones.
        """
        if not table_names.is_wildcard(name):
            return name if name.is_bucket else table_names.shard_group(name)
        covered = [
            each
            for each in (*self.listed(name.parent), *others)
            if table_names.covers(name, each) and not table_names.is_wildcard(each)
        ]
        groups = set(map(table_names.shard_group, covered))
        is_sharded = len(groups) == 1 and table_names.shard_date(covered[0])
        return groups.pop() if is_sharded else name

    def row(self, name: ObjectName) -> TracedValue:
        if name not in self._rows:
            self._rows[name] = stored_row(name, self.fields(name))
        return self._rows[name]

    def kind(self, name: ObjectName) -> Kind:
        """Return the object's kind from what is cached. Makes no call."""
        if name.is_bucket:
            return Kind.BUCKET
        if self._routines.get(name):
            return Kind.ROUTINE
        if resource := self._tables.get(name):
            return Kind.of_table(resource.get("type", "TABLE"))
        if table_names.is_wildcard(name) or table_names.shard_group(name) in self._latest_shards:
            return Kind.TABLE
        return self.listed(name.parent).get(name, Kind.UNKNOWN)

    def exists(self, name: ObjectName) -> bool:
        return bool(self.fields(name) or self.routine(name) or self.kind(name) is Kind.TABLE)

    def defined(self) -> set[ObjectName]:
        """The views and routines that have been fetched."""
        views = {name for name in self._tables if self.kind(name) in VIEWS}
        return views | {name for name, resource in self._routines.items() if resource}

    def origins(self) -> Iterator[tuple[ObjectName, ObjectName]]:
        """Yield (base table, snapshot) and (bucket, external table), of those fetched."""
        for name, table in self._tables.items():
            if base := (table or {}).get("snapshotDefinition", {}).get("baseTableReference"):
                yield ObjectName.of(base), name
            for uri in (table or {}).get("externalDataConfiguration", {}).get("sourceUris", ()):
                yield ObjectName.of_bucket(uri), name

    def _may_exist(self, name: ObjectName) -> bool:
        if name.is_bucket:
            return False
        if name.parent in self._listings:
            return name in self._listings[name.parent]
        return not (table_names.is_wildcard(name) or table_names.is_metadata(name))


def _caseless(name: ObjectName) -> tuple[str, str, str]:
    return name.project, name.dataset.casefold(), name.name.casefold()
