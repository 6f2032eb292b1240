"""Find the references between source tables: foreign keys, and the `references` of rules."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from bqsync.config.references import Reference
from bqsync.config.rules import Rule
from bqsync.model.links import KeyPair, Link
from bqsync.model.names import ObjectName
from bqsync.model.objects import Dataset, Kind
from bqsync.model.plan import UnsyncableError
from bqsync.model.schema import Json, Path, folded, walk
from bqsync.model.source import Source, sources_of
from bqsync.session.scheduler import Task
from bqsync.session.session import Session


class Tables:
    """The tables of a run's source datasets. Those that it skipped are read on demand."""

    def __init__(
        self, session: Session, datasets: Sequence[Dataset], read: Iterable[Source]
    ) -> None:
        self._session, self._datasets = session, {dataset.name: dataset for dataset in datasets}
        self._listed = {
            (dataset.name, dataset.identity(Kind.TABLE, table.name.name)): table
            for dataset in datasets
            for table in sources_of(dataset)
            if table.kind in (Kind.TABLE, Kind.EXTERNAL)
        }
        self.read = {table.name: table for table in read}
        self._errors: dict[ObjectName, str] = {}

    @property
    def names(self) -> list[ObjectName]:
        return [table.name for table in self._listed.values()]

    def rules(self, name: ObjectName) -> list[Rule]:
        ignore_case = self._datasets[name.parent].case_insensitive
        return self._session.settings.rules_matching(name, ignore_case)

    def get(self, name: ObjectName) -> Source:
        """Return a table that was loaded. Raises UnsyncableError if that failed."""
        if name not in self.read:
            raise _misfit(f"its rules depend on {name}, which is unreadable: {self._errors[name]}")
        return self.read[name]

    def load(self, names: Iterable[ObjectName]) -> None:
        """Read these tables, and all that they refer to."""
        seen: set[ObjectName] = set()
        wanted = set(names)
        while wanted:
            unread = {str(n): n for n in wanted if n not in self.read and n not in self._errors}
            tasks = [Task(id=text, work=partial(self._load, n)) for text, n in unread.items()]
            errors = self._session.run_all("reading", tasks) if tasks else {}
            self._errors |= {unread[text]: str(error) for text, error in errors.items() if error}
            seen |= wanted
            tables = (self.read[name] for name in wanted if name in self.read)
            found = (self._find(t, r) for t in tables for r, _ in self._references(t) if r.table)
            wanted = {name for names in found for name in names} - seen

    def links(self, table: Source) -> list[Link]:
        """Return a loaded table's references within the run's sources. Raises UnsyncableError."""
        given = [*self._references(table)]
        unfollowed = {column for each, _ in given if not each.table for column in each.columns}
        links: list[Link] = []
        for reference, is_optional in given:
            try:
                link = self._link(table, reference) if reference.table else None
            except _AbsentError as error:
                if not is_optional:
                    raise _misfit(str(error)) from None
                continue
            if link and link not in links:
                links.append(link)
        return [replace(k, filters=unfollowed.isdisjoint(p.column for p in k.pairs)) for k in links]

    def _load(self, name: ObjectName) -> None:
        catalog = self._session.connection.catalog
        if (resource := catalog.table(name)) is None:
            self._errors[name] = "it was dropped"
            return
        table = Source(name, Kind.of_table(resource["type"]), resource)
        policies = catalog.row_policies(name) if table.may_have_row_policies else ()
        self.read[name] = replace(table, row_policies=policies)

    def _references(self, table: Source) -> Iterator[tuple[Reference, bool]]:
        """Yield each reference, and whether what it names may be absent."""
        for key in (table.resource.get("tableConstraints") or {}).get("foreignKeys") or ():
            parent, pairs = key["referencedTable"], key["columnReferences"]
            columns = tuple((pair["referencingColumn"].lower(),) for pair in pairs)
            keys = tuple((pair["referencedColumn"].lower(),) for pair in pairs)
            name = parent["projectId"], parent["datasetId"], parent["tableId"]
            yield Reference(columns, name, keys), True
        for rule in self.rules(table.name):
            yield from ((each, rule.optional) for each in self._composed(table, rule.references))

    def _composed(self, table: Source, given: Sequence[Reference]) -> Iterator[Reference]:
        """Join a rule's references to different columns of one table, unless one is its key."""
        for name in dict.fromkeys(each.table for each in given):
            group = [each for each in given if each.table == name]
            keys = tuple(key for each in group for key in each.keys)
            parents = [self.read.get(n) for n in self._find(table, group[0])] if name else []
            has_key = any(primary_key(p) == each.keys for p in parents if p for each in group)
            if not keys or has_key or len(set(keys)) < len(keys):
                yield from group
            else:
                yield Reference(tuple(c for each in group for c in each.columns), name, keys)

    def _find(self, child: Source, reference: Reference) -> list[ObjectName]:
        """Return the tables that a name can mean. The child's own dataset or project wins."""
        *place, name = reference.table
        found = [
            table.name
            for at, dataset in self._datasets.items()
            if [at.project, at.dataset][2 - len(place) :] == place
            if (table := self._listed.get((at, dataset.identity(Kind.TABLE, name))))
        ]
        in_project = [each for each in found if each.project == child.name.project]
        return [each for each in found if each.parent == child.name.parent] or in_project or found

    def _link(self, table: Source, reference: Reference) -> Link:
        found, name = self._find(table, reference), ".".join(reference.table)
        if len(found) != 1:
            fault = "several datasets have; name one" if found else "is no table of the sources"
            raise _AbsentError(f"a rule refers to {name}, which {fault}")
        parent = self.get(found[0])
        pairs = (
            KeyPair(column, key, _key_field(table, column), _key_field(parent, key))
            for column, key in zip(reference.columns, reference.keys, strict=True)
        )
        return Link(parent.name, tuple(sorted(pairs, key=lambda pair: pair.column)))


class _AbsentError(Exception):
    """A reference names a table or a column that it cannot use."""


def primary_key(table: Source) -> tuple[Path, ...]:
    key = (table.resource.get("tableConstraints") or {}).get("primaryKey") or {}
    return tuple((column.lower(),) for column in key.get("columns", ()))


def _key_field(table: Source, path: Path) -> Json:
    fields = {folded(each): field for each, field in walk(table.fields)}
    name = f"{table.name.name}.{'.'.join(path)}"
    if path not in fields:
        raise _AbsentError(f"a reference names {name}, which does not exist; was it renamed?")
    is_repeated = any(fields[path[: n + 1]]["mode"] == "REPEATED" for n in range(len(path)))
    if is_repeated or fields[path]["type"] in ("RECORD", "JSON", "GEOGRAPHY"):
        raise _AbsentError(f"a reference needs one plain value a row, which {name} is not")
    return fields[path]


def _misfit(reason: str) -> UnsyncableError:
    return UnsyncableError("rule", reason)
