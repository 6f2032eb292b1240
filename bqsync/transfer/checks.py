"""Check, just before a step runs, that both sides are still as the plan assumed."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from bqsync.errors import BqsyncError
from bqsync.kinds import handler
from bqsync.model import actions
from bqsync.model.ledger import definition_digest
from bqsync.model.names import ObjectName
from bqsync.model.objects import Kind, Object, Partition, Partitions, Sides
from bqsync.model.partitioning import WHOLE
from bqsync.model.plan import (
    NoNewRowPolicy,
    NoRowPolicy,
    SourceAbsent,
    SourceAsPlanned,
    SourcePrecondition,
    Step,
)
from bqsync.model.schema import Json, policy_tags
from bqsync.model.source import Source
from bqsync.read.partitions import list_partitions
from bqsync.read.resources import has_expired, partition_expiry_ms, stored_partitions
from bqsync.session.scheduler import Work
from bqsync.session.session import Session

# The jobs of one table start together, and share one look at it for this long.
_FRESH_SECONDS = 10
_WAIT_SECONDS = 0.05


class SourceChangedError(BqsyncError):
    """The source is no longer what the plan assumed, so its object must be planned again."""

    def __init__(self, source: ObjectName, change: str) -> None:
        super().__init__(f"{source} changed during the run: {change}")


class UnlikeSourceError(BqsyncError):
    """A clone lacks something that its source has, and so must not be published."""


def check_clone(clone: Object, table: Object, *, is_exact: bool, has_rows: bool = True) -> None:
    """Raise UnlikeSourceError unless a clone kept what its table has. Not all is documented.

    Unless it `is_exact`, it may gain a key, and its columns need only keep their names and tags.
    """
    ours, theirs = ([f if is_exact else f["name"] for f in t.fields] for t in (clone, table))
    expiries = (None, partition_expiry_ms(table.resource))
    kept = {
        "columns": ours == theirs,
        "policy tags": policy_tags(clone.fields) == policy_tags(table.fields),
        "partitioning": clone.partitioning == table.partitioning,
        "partition expiry": partition_expiry_ms(clone.resource) in expiries,
        "key": clone.key == table.key or not (is_exact or table.key),
        "row policies": {*(clone.row_policies or ())} == {*(table.row_policies or ())},
        "rows": has_rows,
    }
    if lost := [what for what, is_kept in kept.items() if not is_kept]:
        raise UnlikeSourceError(f"its clone did not keep its {' and '.join(lost)}")


class SourceChecker:
    """Checks preconditions. While a table is unchanged, that takes no query."""

    def __init__(self, session: Session) -> None:
        self._session, self._catalog = session, session.connection.catalog
        self._listings: dict[tuple[ObjectName, str], Partitions] = {}

    def check(self, sides: Sides, precondition: SourcePrecondition) -> Work[None]:
        """Raise SourceChangedError if the precondition does not hold."""
        if isinstance(precondition, SourceAbsent):
            if handler(precondition.kind).get(self._session, precondition.name):
                raise SourceChangedError(precondition.name, "it exists again")
            return
        planned = precondition.planned.current
        now = self._same_object(planned)
        if planned.kind is not Kind.TABLE or precondition.planned.is_past:
            return
        if self._rows_changed(planned, now):
            if self._session.as_of_ms is not None:
                raise SourceChangedError(planned.name, "it was written to after the instant")
            # A partition that a filter leaves empty may well have rows.
            absent = tuple(name for name in precondition.absent if name not in planned.partitions)
            assumed = replace(precondition, planned=planned, absent=absent)
            yield from self._check_partitions(sides, assumed, now)
        if precondition.staged and precondition.alike:
            self._check_alike(planned, now, precondition.staged)

    def check_unchanged(self, planned: Source, *, rows: bool) -> None:
        """Raise SourceChangedError if the table changed. With `rows`, added rows count too."""
        live = planned.current
        now = self._same_object(live)
        if rows and not planned.is_past and self._rows_changed(live, now):
            raise SourceChangedError(planned.name, "its rows changed")

    def _same_object(self, planned: Source) -> Source:
        """Return the source as it is now, if its definition and protection are as planned."""
        resource = handler(planned.kind).get(self._session, planned.name)
        if resource is None:
            raise SourceChangedError(planned.name, "it was dropped")
        now = replace(planned, resource=resource)
        for change in _definition_changes(planned, now):
            raise SourceChangedError(planned.name, change)
        known = planned.kind is Kind.TABLE and planned.row_policies is not None
        if known and {*self._catalog.row_policies(planned.name)} != {*(planned.row_policies or ())}:
            raise SourceChangedError(planned.name, "its row policies changed")
        return now

    def _check_alike(self, planned: Source, now: Source, name: ObjectName) -> None:
        resource = self._catalog.table(name) or {}
        policies = self._catalog.row_policies(name) if planned.row_policies else ()
        clone = Object(name, Kind.TABLE, resource, row_policies=policies)
        has_rows = clone.rows >= planned.rows or self._rows_changed(planned, now)
        check_clone(clone, planned, is_exact=True, has_rows=has_rows)

    def _rows_changed(self, planned: Source, now: Object) -> bool:
        # Neither deleting rows nor their expiry is sure to change the modified time.
        moment = self._session.bigquery_time()
        expired = (has_expired(now.resource, now.partitioning, p, moment) for p in now.partitions)
        return _version(now.resource) != _version(planned.resource) or any(expired)

    def _check_partitions(self, sides: Sides, assumed: SourceAsPlanned, now: Object) -> Work[None]:
        planned = assumed.planned
        found = moved = yield from self._partitions(sides, now)
        if assumed.staged:
            staged = Object(assumed.staged, Kind.TABLE, self._catalog.table(assumed.staged) or {})
            moved = yield from self._partitions(sides, staged)
        for name in assumed.moved:
            if name not in moved or moved[name].rows < planned.partitions[name].rows:
                raise SourceChangedError(planned.name, f"{_called(name)} lost rows")
        for name in sorted(planned.partitions.keys() - found.keys()):
            raise SourceChangedError(planned.name, f"{_called(name)} lost its rows")
        for name in sorted(found.keys() & assumed.absent):
            raise SourceChangedError(planned.name, f"{_called(name)} has rows again")

    def _partitions(self, sides: Sides, table: Object) -> Work[Partitions]:
        if table.partitioning is None:
            rows = int(table.resource.get("numRows", 0))
            return {WHOLE: Partition(rows, 0, table.modified_ms)} if rows else {}
        session, dataset = self._session, table.name.parent
        key = table.name, _version(table.resource)
        if key not in self._listings:
            like = session.settings.query(sides, dataset, "")
            listed = yield from list_partitions(session, [table.name], like, sides.destination.name)
            if error := listed[table.name].error:
                raise error
            self._listings[key] = listed[table.name].partitions
        return stored_partitions(table.resource, self._listings[key], session.bigquery_time())


def _definition_changes(planned: Source, now: Object) -> Iterator[str]:
    if now.created_ms != planned.created_ms:
        yield "it was recreated"
    if now.fields != planned.fields:
        yield "its schema or policy tags changed"
    if now.key != planned.key:
        yield "its key changed"
    if now.resource.get("clustering") != planned.resource.get("clustering"):
        yield "its clustering changed"


def _version(table: Json) -> str:
    return f"{table.get('lastModifiedTime')} {table.get('numRows')}"


def _called(partition: str) -> str:
    return "it" if partition == WHOLE else f"partition {partition}"


def check_no_new_row_policy(session: Session, assumed: NoNewRowPolicy) -> None:
    found = {policy.name for policy in session.connection.catalog.row_policies(assumed.table)}
    if added := sorted(found - assumed.known):
        raise BqsyncError(
            f"{assumed.table} gained the row policy {added[0]} during the run, and replacing its "
            "rows would remove it; run again, and it is kept"
        )


def check_no_row_policy(session: Session, assumed: NoRowPolicy) -> Work[None]:
    """Raise unless a query of the table runs with no row policy applied, even a TRUE one."""
    table = assumed.table
    result = yield from session.jobs.read(f"row policies of {table}", table.parent, assumed.query)
    if result.problem or result.row_filtered:
        found = f"could not be checked ({result.problem}) for" if result.problem else "has"
        raise BqsyncError(
            f"{table} {found} row policies that the caller may not list, and replacing it would "
            f"remove them; run once with BigQuery Data Owner on {table.parent}"
        )


class DestinationChangedError(BqsyncError):
    """Someone wrote to the destination after it was read, so its object must be planned again."""


@dataclass
class _Look:
    """One reading of a table, begun `at`. `changed` is None while it is under way."""

    at: float
    changed: set[str] | None = None


class DestinationChecker:
    """Checks that what a step replaces or removes is still what the guards saw."""

    def __init__(self, session: Session, all_sides: dict[object, Sides]) -> None:
        self._session, self._sides = session, all_sides
        self._planned = {
            (found.kind.namespace, found.name): found
            for sides in all_sides.values()
            for found in sides.destination.objects
        }
        self._looks: dict[ObjectName, _Look] = {}

    def check(self, step: Step) -> Work[None]:
        """Raise DestinationChangedError if what the step destroys was edited since the plan."""
        name, action = step.subject.name, step.action
        if not isinstance(name, ObjectName) or self._session.settings.allow_overwrite:
            return
        planned = self._planned.get((step.subject.kind.namespace, name))
        if planned is None or not _destroys(action, planned):
            return
        if planned.kind is Kind.TABLE:
            names = actions.partitions_written(action, name)
            changed = yield from self._changed_partitions(planned)
            is_edited = bool(changed) if WHOLE in names else not changed.isdisjoint((WHOLE, *names))
        else:
            now = handler(planned.kind).get(self._session, name)
            found = now and replace(planned, resource=now)
            is_edited = bool(found and definition_digest(found) != definition_digest(planned))
        if is_edited:
            raise DestinationChangedError(f"{name} was edited during the run")

    def _changed_partitions(self, planned: Object) -> Work[set[str]]:
        clock = self._session.connection.clock
        while (look := self._looks.get(planned.name)) and look.changed is None:
            yield _WAIT_SECONDS
        if look and look.changed is not None and clock.now() < look.at + _FRESH_SECONDS:
            return look.changed
        look = self._looks[planned.name] = _Look(clock.now())
        try:
            look.changed = changed = yield from self._read(planned)
        finally:
            if look.changed is None:
                self._looks.pop(planned.name, None)
        return changed

    def _read(self, planned: Object) -> Work[set[str]]:
        """Return the partitions that are not as planned, or `WHOLE`. Our own writes count too."""
        session, name = self._session, planned.name
        resource = session.connection.catalog.table(name)
        if resource is None:
            return set()
        now = Object(name, Kind.TABLE, resource)
        if now.created_ms != planned.created_ms or (now.streaming and not planned.streaming):
            return {WHOLE}
        if (now.modified_ms, now.rows) == (planned.modified_ms, planned.rows):
            return set()
        like = session.settings.query(self._sides[name.parent], name.parent, "")
        listing = (yield from list_partitions(session, [name], like, name.parent))[name]
        if listing.error:
            raise listing.error
        found = stored_partitions(resource, listing.partitions, session.bigquery_time())

        def figures(table: Object | None, id_: str) -> object:
            partition = (table.partitions if table else found).get(id_)
            # Where partitions share the table's time, our own patch moves it.
            return partition and (partition.rows, planned.has_one_time or partition.modified_ms)

        return {id_ for id_ in found if figures(None, id_) != figures(planned, id_)}


def _destroys(action: actions.Action, planned: Object) -> bool:
    match action:
        case actions.OwnAction():
            return action.overwrites(planned)
        case actions.UpdateTable(changes=changes):
            return "view" in changes
        case actions.Rename() | actions.CopyIntoPlace():
            return False
        case _:
            return bool(actions.partitions_written(action, planned.name))
