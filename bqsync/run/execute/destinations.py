"""Look at the destination again just before a step destroys something in it."""

from dataclasses import dataclass, replace

from bqsync.compare.resources import stored_partitions
from bqsync.errors import BqsyncError
from bqsync.model import actions
from bqsync.model.ledger import definition_digest
from bqsync.model.names import ObjectName
from bqsync.model.objects import Kind, Object, Sides
from bqsync.model.partitioning import WHOLE
from bqsync.model.plan import Step
from bqsync.run.partitions import list_partitions
from bqsync.run.scheduler import Work
from bqsync.run.session import Session

# The jobs of one table start together, and share one look at it for this long.
_FRESH_SECONDS = 10
_WAIT_SECONDS = 0.05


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
            (found.kind is Kind.ROUTINE, found.name): found
            for sides in all_sides.values()
            for found in sides.destination.objects
            if found.kind is not Kind.MODEL
        }
        self._looks: dict[ObjectName, _Look] = {}

    def check(self, step: Step) -> Work[None]:
        """Raises DestinationChangedError."""
        name, action = step.subject.name, step.action
        if not isinstance(name, ObjectName) or self._session.settings.spec.allow_overwrite:
            return
        planned = self._planned.get((step.subject.kind is Kind.ROUTINE, name))
        if planned is None or step.subject.kind is Kind.MODEL or not _destroys(action, planned):
            return
        if planned.kind is Kind.TABLE:
            names = actions.partitions_written(action, name)
            changed = yield from self._changed_partitions(planned)
            is_edited = bool(changed) if WHOLE in names else not changed.isdisjoint((WHOLE, *names))
        else:
            now = self._session.connection.catalog.resource(name, planned.kind)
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
        case actions.PutRoutine(exists=exists):
            return exists and planned.resource.get("routineType") == action.resource.get(
                "routineType"
            )
        case actions.UpdateTable(changes=changes):
            return "view" in changes
        case actions.Rename() | actions.CopyIntoPlace():
            return False
        case _:
            return bool(actions.partitions_written(action, planned.name))
