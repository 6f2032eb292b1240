"""What a table's rules take from other tables: the masks of its keys, and its parents' filters."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache

from bqsync.config.rules import SQL
from bqsync.config.settings import Settings
from bqsync.model.links import KeyPair, Link
from bqsync.model.names import ObjectName
from bqsync.model.objects import Kind
from bqsync.model.partitioning import Shard
from bqsync.model.plan import UnsyncableError
from bqsync.model.schema import Json, Path, folded, walk
from bqsync.model.source import SUBSET, UNIQUE, Reading, Source
from bqsync.read import rules
from bqsync.read.links import Tables, primary_key
from bqsync.read.rule_sql import columns_read
from bqsync.read.rules import Inherited, dotted, is_inside
from bqsync.sql import joins, masks

_Column = tuple[ObjectName, Path]
# A hash is cut to the width of a column that merely has a like name only if it stays this long.
_SAFE_WIDTH = 16


class Relations:
    """The references among some tables and all that these depend on, and what follows from them.

    `instant` is called only under `--as-of`, or if a filter follows a reference. Without one,
    tables are read as now.
    """

    def __init__(
        self, settings: Settings, tables: Tables, instant: Callable[[], int | None]
    ) -> None:
        self._settings, self._tables = settings, tables
        self._links: dict[ObjectName, list[Link]] = {}
        self._faults: dict[ObjectName, UnsyncableError] = {}
        self._keys: dict[ObjectName, set[tuple[Path, ...]]] = defaultdict(set)
        self._own_masks = cache(lambda name: rules.given_masks(tables.rules(name)))
        self._fields = cache(lambda name: {folded(p): f for p, f in walk(tables.get(name).fields)})
        self._readings: dict[ObjectName, Reading | None] = {}
        namesakes = [*self._namesakes()]
        tables.load([*tables.read, *(name for group in namesakes for name, _ in group)])
        for name, table in tables.read.items():
            try:
                self._links[name] = tables.links(table)
            except UnsyncableError as error:
                self._faults[name] = error
        for link in (link for links in self._links.values() for link in links):
            self._keys[link.parent].add(tuple(sorted(pair.key for pair in link.pairs)))
        self._filtered = self._find_filtered()
        self._limits = self._find_limits(namesakes)
        joined = [(n, link.parent) for n in self._links for link in self._followed(n)]
        self._subset = {name for pair in joined for name in pair}
        at = instant() if self._subset or settings.as_of else None
        self.as_of_ms = at if settings.as_of else None
        self.instants = {n: at for n in self._subset if at and _can_travel(tables.read[n])}

    def links(self, name: ObjectName) -> tuple[Link, ...]:
        """Return a table's references. A column that is masked by `null` refers to nothing."""
        own = self._own_masks(name)
        nulled = {path for path, mask in own.items() if mask == "null"}
        return tuple(
            replace(link, filters=False)
            if any(is_inside(pair.column, nulled) for pair in link.pairs)
            else link
            for link in self._links.get(name, ())
        )

    def keys_at_risk(self, table: Source) -> list[tuple[Path, ...]]:
        """Return the primary key and the referenced keys, if a mask could merge their values."""
        keys = {tuple(sorted(primary_key(table))), *self._keys.get(table.name, ())}
        return sorted(key for key in keys if any(self._may_merge(table, path) for path in key))

    def reading(self, table: Source, below: tuple[ObjectName, ...] = ()) -> Reading | None:
        """Return a table as its own rules and its parents' show it. Raises UnsyncableError."""
        name = table.name
        if name in self._faults:
            raise self._faults[name]
        if name in below:
            raise self._cycle([*below[below.index(name) :], name])
        inherited = Inherited(
            masks={
                p.column: m for k in self.links(name) for p in k.pairs if (m := self._of(name, p))
            },
            limits=self._limits.get(name, {}),
            joins=dict(self._join(link, (*below, name)) for link in self._followed(name)),
            instants=self.instants,
            as_of_ms=self.as_of_ms,
        )
        own = [rule for rule in self._tables.rules(name) if rule.changes_rows]
        reading = rules.reading_of(self._settings, own, table, inherited)
        if reading is None:
            return None
        traits = {SUBSET: name in self._subset, UNIQUE: self.keys_at_risk(table)}
        return replace(reading, traits=(*reading.traits, *(t for t, has in traits.items() if has)))

    def ancestors(self, name: ObjectName) -> set[ObjectName]:
        """Return the tables whose filters reach this one."""
        found, waiting = set[ObjectName](), [name]
        while waiting:
            parents = {link.parent for link in self._followed(waiting.pop())} - found
            found |= parents
            waiting += parents
        return found

    def _join(self, link: Link, below: tuple[ObjectName, ...]) -> tuple[str, str]:
        parent = self._tables.get(link.parent)
        if link.parent not in self._readings:
            try:
                self._readings[link.parent] = self.reading(parent, below)
            except UnsyncableError as error:
                if link.parent in below or isinstance(error, _CycleError):
                    raise
                raise _misfit(f"its parent {link.parent} is refused: {error}") from error
        reading = self._readings[link.parent]
        assert reading
        reading = replace(reading, as_of_ms=self.instants.get(link.parent))
        return f"kept by {link}", joins.has_parent(link, reading, parent.partitioning)

    def _followed(self, name: ObjectName) -> list[Link]:
        return [link for link in self.links(name) if link.filters and link.parent in self._filtered]

    def _find_filtered(self) -> set[ObjectName]:
        children = defaultdict(list)
        for name in self._links:
            for link in (link for link in self.links(name) if link.filters):
                children[link.parent].append(name)
        tables = self._tables
        found = [n for n in tables.read if any(r.where or r.sample for r in tables.rules(n))]
        for name in found:
            found += children.pop(name, ())
        return set(found)

    def _cycle(self, names: list[ObjectName]) -> UnsyncableError:
        link = next(link for link in self._followed(names[-2]) if link.parent == names[-1])
        column = dotted(link.pairs[0].column)
        return _CycleError(
            "rule",
            f"a filter cannot follow the cycle {' -> '.join(name.name for name in names)}; break "
            f'it in a rule for {names[-2].name}, with references = {{ "{column}" = false }}, which '
            f'may leave orphans, or with mask = {{ "{column}" = "null" }}',
        )

    def _mask(self, column: _Column, seen: Collection[_Column] = ()) -> tuple[_Column, str] | None:
        """Return a column's mask, with the column whose rule gives it."""
        name, path = column
        if mask := self._own_masks(name).get(path):
            return column, mask
        if name in self._faults:
            raise _misfit(f"its parent {name} is refused: {self._faults[name]}")
        keys = [(k.parent, p.key) for k in self.links(name) for p in k.pairs if p.column == path]
        found = (self._mask(key, {*seen, column}) for key in keys if key not in seen)
        return next(filter(None, found), None)

    def _of(self, name: ObjectName, pair: KeyPair) -> tuple[str, Path] | None:
        """Return the mask that a column takes from its keys, and the path that its SQL reads."""
        own, path = self._own_masks(name), pair.column
        keys = [(k.parent, p.key) for k in self.links(name) for p in k.pairs if p.column == path]
        found = {given[1]: given[0] for key in keys if (given := self._mask(key))}
        if not found or own.get(path) == "null" or is_inside(path[:-1], own):
            return None
        mask, (parent, key) = next(iter(found.items()))
        if mask.startswith(SQL) and own.get(path, "").startswith(SQL):
            return None
        what = f"{dotted(path)} refers to {parent.name}.{dotted(key)}, whose mask"
        if len({*found, own.get(path, mask)}) > 1:
            raise _misfit(f"{what} is {mask}, but it is given another; use one mask for both")
        if mask.startswith(SQL) and columns_read(mask.removeprefix(SQL)) - {key}:
            raise _misfit(f"{what} reads other columns; give it a sql: mask of its own")
        return None if path in own else (mask, key)

    def _may_merge(self, table: Source, path: Path) -> bool:
        found, field = self._mask((table.name, path)), self._fields(table.name).get(path)
        if not (found and field):
            return False
        limits = self._limits.get(table.name, {}).get(path, {})
        return masks.may_merge(found[1], field | limits, table.rows)

    def _namesakes(self) -> Iterator[list[_Column]]:
        """Group hashed columns by name. `users.id` goes with `user_id`."""
        groups: dict[str, list[_Column]] = defaultdict(list)
        names = self._tables.names
        # The last shard stands for those of its series that this run need not read.
        last = {(n.parent, s.prefix if (s := Shard.of(n.name)) else n.name): n for n in names}
        for name in sorted({*last.values(), *self._tables.read}):
            for path in (path for path, mask in self._own_masks(name).items() if mask == "hash"):
                word = f"{name.name.lower().removesuffix('s')}_id" if path == ("id",) else path[-1]
                groups[word].append((name, path))
        is_read = self._tables.read.__contains__
        return (g for g in groups.values() if len(g) > 1 and any(is_read(name) for name, _ in g))

    def _find_limits(
        self, namesakes: Iterable[list[_Column]]
    ) -> dict[ObjectName, dict[Path, Json]]:
        """Give masked columns that join the narrowest width among them, and the same case."""
        groups: dict[_Column, list[_Column]] = {}

        def unite(one: _Column, other: _Column) -> None:
            both = (groups.setdefault(each, [each]) for each in (one, other))
            small, large = sorted(both, key=len)
            if small is not large:
                large += small
                groups.update(dict.fromkeys(small, large))

        for name, links in self._links.items():
            for link, pair in ((each, pair) for each in links for pair in each.pairs):
                with suppress(UnsyncableError):
                    masked = (self._mask(c) for c in ((name, pair.column), (link.parent, pair.key)))
                    if all(found and masks.is_fitted(found[1]) for found in masked):
                        unite((name, pair.column), (link.parent, pair.key))
        linked = {c: [*group] for c, group in groups.items() if c == group[0]}
        for group in namesakes:
            wide = [column for column in group if _is_wide(self._field(column))]
            for column in wide[1:]:
                unite(wide[0], column)
        limits: dict[ObjectName, dict[Path, Json]] = defaultdict(dict)
        for shared, found in ((masks.shared_case, linked), (masks.shared_width, groups)):
            for group in (group for column, group in found.items() if column == group[0]):
                fields = [self._field(column) for column in group]
                for (name, path), limit in zip(group, shared(fields), strict=True):
                    if limit:
                        limits[name][path] = limits[name].get(path, {}) | limit
        return limits

    def _field(self, column: _Column) -> Json:
        name, path = column
        fields: Mapping[Path, Json] = self._fields(name) if name in self._tables.read else {}
        return fields.get(path, {})


class _CycleError(UnsyncableError):
    """References that a filter would have to follow for ever."""


def _is_wide(field: Json) -> bool:
    return field.get("type") == "STRING" and int(field.get("maxLength", 64)) >= _SAFE_WIDTH


def _can_travel(table: Source) -> bool:
    """Time travel on a table with row policies needs a permission that few callers have."""
    return table.kind is Kind.TABLE and table.row_policies == ()


def _misfit(reason: str) -> UnsyncableError:
    return UnsyncableError("rule", reason)
