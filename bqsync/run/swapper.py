"""Give a ready staging table the name of the table that it replaces."""

from bqsync.errors import BqsyncError, Failure, ServiceError
from bqsync.gcp.jobs import Job, encrypted_with
from bqsync.model.actions import Piece, Rename
from bqsync.model.objects import key_of
from bqsync.model.plan import Step
from bqsync.model.schema import Json
from bqsync.run.jobs import JobOrder
from bqsync.run.scheduler import Work
from bqsync.run.session import Session

_LASTING = (Failure.PERMANENT, Failure.QUOTA)


def swap_in(session: Session, step: Step, action: Rename, rename: Work[Job]) -> Work[Job]:
    """Rename it, or failing that copy it: the old table has gone, and must not stay absent.

    A rename is a query that takes no key, so a quota or a policy on keys can refuse it for good.
    """
    try:
        return (yield from rename)
    except ServiceError as error:
        staging = error.failure in _LASTING and session.connection.catalog.table(action.staging)
        if not staging or not _copies_whole(session, action, staging):
            raise
        return (yield from _copy(session, step, action, staging))


def _copies_whole(session: Session, action: Rename, staging: Json) -> bool:
    """A copy may inherit its dataset's partition expiry, and is not sure to keep row policies."""
    catalog = session.connection.catalog
    expiry = (catalog.dataset(action.table.parent) or {}).get("defaultPartitionExpirationMs")
    loses_rows = expiry and "timePartitioning" in staging
    return not loses_rows and not catalog.row_policies(action.staging)


def _copy(session: Session, step: Step, action: Rename, staging: Json) -> Work[Job]:
    catalog = session.connection.catalog
    settings = {
        "sourceTables": [action.staging.reference()],
        "destinationTable": action.table.reference(),
        "writeDisposition": "WRITE_EMPTY",
        **encrypted_with(key_of(staging)),
    }
    order = JobOrder(
        step=step.id,
        dataset=step.subject.dataset,
        location=action.query.location,
        writes=Piece(action.table),
    )
    job = yield from session.jobs.job(order, lambda _: {"copy": settings})
    if (catalog.table(action.table) or {}).get("numRows") != staging.get("numRows"):
        raise BqsyncError("the copy of its replacement lacks rows")
    if bindings := catalog.table_iam(action.staging).get("bindings"):
        catalog.set_table_iam(action.table, bindings)
    catalog.delete_table(Piece(action.staging))
    return job
