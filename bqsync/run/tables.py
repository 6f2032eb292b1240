"""Carry out the steps that create, patch and drop tables and views."""

from collections.abc import Callable

from bqsync.compare import diff
from bqsync.errors import BqsyncError, Failure, ServiceError
from bqsync.gcp.failures import etag_attempts
from bqsync.gcp.rest import CREATE_RATE
from bqsync.kinds import handler
from bqsync.model import actions
from bqsync.model.actions import Piece, Query
from bqsync.model.names import ObjectName
from bqsync.model.objects import Kind, key_of
from bqsync.model.schema import Json, without
from bqsync.planning.security import keeping_new_tags
from bqsync.read.resources import for_insert
from bqsync.session.jobs import JobOrder
from bqsync.session.scheduler import Work
from bqsync.session.session import Session
from bqsync.sql.metadata import named_view_statement
from bqsync.state.labels import NOT_READY_PATCH, is_ready, leftover_labels, ready_patch

_STAGING_SECONDS = 7 * 24 * 3600
# Time enough to rename a table and to clear the expiry that this gives it.
_SWAP_SECONDS = 600


class TableWriter:
    """Writes tables and views. `patched_ms` holds the time that its last API call gave each."""

    def __init__(self, session: Session) -> None:
        self._session, self._jobs = session, session.jobs
        self._catalog = session.connection.catalog
        self._read: dict[ObjectName, Json] = {}
        self._as_planned: dict[ObjectName, Json] = {}
        self._unmarked: set[ObjectName] = set()
        self.patched_ms: dict[ObjectName, int] = {}
        self.warnings: list[str] = []

    def latest(self, table: ObjectName) -> Json | None:
        """Return a table as it was when it last needed no patch, or else as it is now."""
        return self._as_planned.get(table) or self._catalog.table(table)

    def record_read(self, table: ObjectName, resource: Json) -> None:
        """Save the table's next update a read. Its etag shows whether it has changed since."""
        self._read[table] = resource

    def create(self, action: actions.CreateTable) -> Work[None]:
        name, desired = action.table, action.resource
        if action.staging:
            expires = self._session.bigquery_time() + _STAGING_SECONDS
            desired = desired | {"expirationTime": str(int(expires * 1000))}
        yield from self._jobs.pace(Piece(name))
        # The call is paced again as it is sent, but waiting here holds no thread.
        yield from self._jobs.wait(self._jobs.pacer.reserve("tables.insert", CREATE_RATE))
        try:
            created = self._catalog.create_table(name, for_insert(action.kind, desired))
        except ServiceError as error:
            if needs_ddl(desired, error):
                yield from create_by_ddl(self._session, name, desired)
            # A lost reply, or another writer: either way it is there, and can be checked.
            elif error.failure is not Failure.EXISTS:
                raise
            created = self._get(name)
            if int(created.get("numRows") or 0) or "streamingBuffer" in created:
                raise BqsyncError("someone else created it during the run; run again") from error
        if action.kind is Kind.TABLE:
            _check_shape(created, desired)
        yield from self._patch(
            name, lambda table: _patch_towards(action.kind, table, desired), created
        )

    def create_ledger(self, action: actions.CreateLedger) -> Work[None]:
        """Create the ledger, unless another pair just has, and clear any inherited expiry."""
        yield from self._jobs.wait(self._jobs.pacer.reserve("tables.insert", CREATE_RATE))
        try:
            table = self._catalog.create_table(action.table, action.resource)
        except ServiceError as error:
            if error.failure is not Failure.EXISTS:
                raise
            table = self._get(action.table)
        if "expirationTime" in table:
            self._catalog.patch_table(action.table, {"expirationTime": None}, etag=None)

    def update(self, action: actions.UpdateTable) -> Work[None]:
        name, desired = action.table, action.resource
        table = self._read.pop(name, None) or self._get(name)
        if key_of(desired) and not key_of(table):
            raise BqsyncError(
                f"it is not encrypted with {key_of(desired)}; run again to rebuild it"
            )
        if "view" in action.changes and "view" not in _patch_towards(action.kind, table, desired):
            # The query is the same; saving it again renews the view's columns.
            yield from self._jobs.pace(Piece(name))
            table = self._catalog.patch_table(name, {"view": desired["view"]}, etag=None)

        def next_patch(table: Json) -> Json:
            wanted = keeping_new_tags(desired, planned=action.before, now=table)
            patch = _patch_towards(action.kind, table, wanted)
            if labels := leftover_labels(table):
                patch["labels"] = patch.get("labels", {}) | labels
            return patch

        yield from self._patch(name, next_patch, table)

    def set_foreign_keys(self, action: actions.SetForeignKeys) -> Work[None]:
        def next_patch(table: Json) -> Json:
            wanted = list(action.foreign_keys)
            constraints = (table.get("tableConstraints") or {}) | {"foreignKeys": wanted or None}
            return {} if diff.foreign_keys(table) == wanted else {"tableConstraints": constraints}

        yield from self._patch(action.table, next_patch, self._get(action.table))

    def mark_ready(self, action: actions.MarkReady) -> Work[None]:
        self._unmarked.discard(action.staging)
        is_table = action.kind is Kind.TABLE
        if is_table:
            self.check_rename(action.staging)
        if action.is_new or self._copy_iam(action.replaces, action.staging) or is_table:
            patch = ready_patch(action.replaces) | {"expirationTime": None}
            # A table with keys cannot be renamed.
            patch |= {"tableConstraints": None} if is_table else {}
            yield from self._jobs.pace(Piece(action.staging))
            self._catalog.patch_table(action.staging, patch, etag=None)

    def restore_iam(self, action: actions.RestoreIam) -> None:
        if is_ready(self._catalog.table(action.staging)):
            self._copy_iam(action.staging, action.table)
            self._catalog.patch_table(action.staging, NOT_READY_PATCH, etag=None)

    def check_rename(self, staging: ObjectName) -> None:
        """Raise if a rename would apply a default expiry that has passed, or soon will."""
        dataset = self._catalog.dataset(staging.parent) or {}
        if lifetime_ms := int(dataset.get("defaultTableExpirationMs") or 0):
            ends = (int(self._get(staging)["creationTime"]) + lifetime_ms) / 1000
            if ends < self._session.bigquery_time() + _SWAP_SECONDS:
                raise BqsyncError(
                    f"its replacement {staging.name} is too old for the default table expiry of "
                    f"{staging.parent}, so renaming would delete it; lengthen or remove that "
                    "default, and run again"
                )

    def drop(self, action: actions.Drop) -> None:
        if action.successor and not is_ready(self._catalog.table(action.successor)):
            raise BqsyncError(f"its replacement {action.successor} has gone; run again")
        if action.successor:
            self.check_rename(action.successor)
        handler(action.kind).delete(self._session, action.piece)
        name = action.piece.table
        if action.piece.partition and name.parent.is_hidden:
            # There all partitions share the table's time, which no job's end accounts for now.
            self.patched_ms[name] = int(self._get(name).get("lastModifiedTime", 0))

    def record_clone(self, table: ObjectName) -> None:
        """Save the table's removal a read: only `mark_ready` can make it worth keeping."""
        self._unmarked.add(table)

    def drop_staging(self, table: ObjectName) -> None:
        if table in self._unmarked or (
            (found := self._catalog.table(table)) and not is_ready(found)
        ):
            self._catalog.delete_table(Piece(table))

    def _patch(
        self, name: ObjectName, next_patch: Callable[[Json], Json], table: Json
    ) -> Work[None]:
        """Patch under the etag until nothing is left to change."""
        sent: Json = {}
        known: Json | None = table
        for attempt in etag_attempts(name):
            with attempt:
                table, known = known or self._get(name), None
                patch = next_patch(table)
                if not patch:
                    self._as_planned[name] = table
                    return
                if patch == sent:
                    what = diff.describe(patch)
                    raise BqsyncError(f"BigQuery did not keep the change to its {what}")
                yield from self._jobs.pace(Piece(name))
                known, sent = self._catalog.patch_table(name, patch, table.get("etag")), patch
                self.patched_ms[name] = int(known.get("lastModifiedTime", 0))

    def _copy_iam(self, origin: ObjectName, table: ObjectName) -> bool:
        """Tell whether there was a policy to copy."""
        if bindings := self._catalog.table_iam(origin).get("bindings"):
            self._catalog.set_table_iam(table, bindings)
        return bool(bindings)

    def _get(self, name: ObjectName) -> Json:
        found = self._catalog.table(name)
        if found is None:
            raise BqsyncError(f"{name} was dropped during the run; run again")
        return found


def _patch_towards(kind: Kind, table: Json, desired: Json) -> Json:
    return diff.table_patch(kind, destination=table, desired=desired)


def _check_shape(created: Json, desired: Json) -> None:
    """Raise unless a table was created as asked. A key from a default does no harm."""
    table = created if key_of(desired) else without(created, "encryptionConfiguration")
    for reason in diff.replacement_reasons(Kind.TABLE, destination=table, desired=desired):
        raise BqsyncError(f"it was not created as asked, so no rows were put in it: {reason}")


def needs_ddl(desired: Json, refusal: ServiceError) -> bool:
    """Whether tables.insert may have refused a view only for its column names."""
    return refusal.reason == "invalid" and bool(diff.explicit_names(desired))


def create_by_ddl(session: Session, view: ObjectName, desired: Json) -> Work[None]:
    """Create the view with its names and query alone. A patch has to add the rest."""
    location = (session.connection.catalog.dataset(view.parent) or {}).get("location", "")
    sql = named_view_statement(view, diff.explicit_names(desired), diff.definition_sql(desired))
    order = JobOrder(step=f"create {view}", dataset=view.parent, location=location)
    yield from session.jobs.query(order, lambda _: Query(sql, location))
