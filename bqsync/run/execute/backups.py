"""Carry out the steps that write to the backup dataset."""

from datetime import UTC, datetime

from bqsync.compare.resources import normal_table, partition_expiry_ms
from bqsync.errors import BqsyncError, Failure, ServiceError
from bqsync.gcp.jobs import encrypted_with
from bqsync.gcp.rest import CREATE_RATE
from bqsync.model import actions
from bqsync.model.actions import Piece
from bqsync.model.backups import Backup
from bqsync.model.names import ObjectName
from bqsync.model.objects import Kind, Object
from bqsync.model.plan import Step
from bqsync.model.schema import Json, policy_tags
from bqsync.run.jobs import JobOrder
from bqsync.run.scheduler import StoppedError, Work
from bqsync.run.session import Session
from bqsync.state.backups import record_resource

# A backup must not expire before the change that it is made for has ended.
_SHORTEST_LIFE_SECONDS = 600


class BackupWriter:
    """Makes backups. An object's record is written last, so a backup with a record is complete."""

    def __init__(self, session: Session, warnings: list[str]) -> None:
        self._session, self._jobs, self._warnings = session, session.jobs, warnings
        self._catalog = session.connection.catalog

    def create_table(self, name: ObjectName, resource: Json) -> Work[None]:
        yield from self._jobs.wait(self._jobs.pacer.reserve("tables.insert", CREATE_RATE))
        try:
            self._catalog.create_table(name, resource)
        except ServiceError as error:
            # Only this run uses the name, so the reply to an earlier attempt was lost.
            if error.failure is not Failure.EXISTS:
                raise

    def back_up(self, step: Step, action: actions.BackUp) -> Work[None]:
        try:
            yield from self._back_up(step, action)
        except StoppedError:
            raise
        except BqsyncError as error:
            reason = f"it was not touched, as no backup could be made: {error}"
            raise BqsyncError(reason) from error

    def _back_up(self, step: Step, action: actions.BackUp) -> Work[None]:
        if action.expires_ms / 1000 < self._session.bigquery_time() + _SHORTEST_LIFE_SECONDS:
            raise BqsyncError("the run has lasted as long as --keep-backups; raise that")
        original = self._read(action)
        if original is None:
            return
        iam = {} if action.is_routine else self._catalog.table_iam(action.name)
        clone = None
        if original.kind is Kind.TABLE:
            yield from self._clone(step, action, original)
            clone = self._checked_clone(action, original)
        backup = Backup(
            original=original,
            clone=clone.name if clone else None,
            rows=int(clone.resource.get("numRows", 0)) if clone else 0,
            iam=tuple(iam.get("bindings", ())),
            authorized_in=action.authorized_in,
            copy_of=action.copy_of,
        )
        yield from self.create_table(action.record, record_resource(backup, action.expires_ms))

    def _read(self, action: actions.BackUp) -> Object | None:
        name, catalog = action.name, self._catalog
        resource = catalog.routine(name) if action.is_routine else catalog.table(name)
        if resource is None:
            return None
        kind = Kind.ROUTINE if action.is_routine else Kind.of_table(resource["type"])
        has_policies = Object(name, kind, resource).may_have_row_policies
        policies = catalog.row_policies(name) if has_policies else ()
        return Object(name, kind, resource, row_policies=policies)

    def _clone(self, step: Step, action: actions.BackUp, table: Object) -> Work[None]:
        if table.streaming:
            raise BqsyncError(
                "a clone lacks the rows in its streaming buffer; run again once they are stored"
            )
        if not table.fields:
            # No job takes a table that has no columns, and so no rows.
            expiry = {"expirationTime": str(action.expires_ms)}
            yield from self.create_table(action.clone, normal_table(table.resource) | expiry)
            return
        order = JobOrder(step=step.id, dataset=step.subject.dataset, location=action.query.location)
        statement = {"query": action.query.sql, "useLegacySql": False}
        try:
            yield from self._jobs.job(order, lambda _: {"query": statement})
        except ServiceError as error:
            # A clone of a clone can go only so deep, and cannot leave its organization.
            if error.failure not in (Failure.PERMANENT, Failure.QUOTA):
                raise
            yield from self._jobs.job(order, lambda _: {"copy": _full_copy(action, table)})
            self._warnings.append(
                f"the backup of {table.name} is a full copy, billed as storage, since BigQuery "
                f"refused a clone: {error}"
            )

    def _checked_clone(self, action: actions.BackUp, table: Object) -> Object:
        """Name the clone's table, set the expiry that a copy job may ignore, and check the rest."""
        patch = {"expirationTime": str(action.expires_ms), "friendlyName": table.name.name}
        resource = self._catalog.patch_table(action.clone, patch, etag=None)
        clone = Object(action.clone, Kind.TABLE, resource)
        policies = self._catalog.row_policies(clone.name)
        expiries = (None, partition_expiry_ms(table.resource))
        kept = {
            "columns": [f["name"] for f in clone.fields] == [f["name"] for f in table.fields],
            "partitioning": clone.partitioning == table.partitioning,
            "partition expiry": partition_expiry_ms(resource) in expiries,
            "key": table.key in (None, clone.key),
            "policy tags": policy_tags(clone.fields) == policy_tags(table.fields),
            "row policies": {*policies} == {*(table.row_policies or ())},
        }
        if lost := [what for what, is_kept in kept.items() if not is_kept]:
            self._catalog.delete_table(Piece(action.clone))
            raise BqsyncError(f"its clone did not keep its {' and '.join(lost)}")
        return clone


def _full_copy(action: actions.BackUp, table: Object) -> Json:
    expires = datetime.fromtimestamp(action.expires_ms // 1000, UTC)
    return {
        "sourceTables": [table.name.reference()],
        "destinationTable": action.clone.reference(),
        "destinationExpirationTime": f"{expires:%Y-%m-%dT%H:%M:%SZ}",
        "writeDisposition": "WRITE_EMPTY",
        **encrypted_with(table.key),
    }
