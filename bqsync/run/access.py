"""Carry out changes to a dataset's access list, and to the IAM policy of one object."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from bqsync.errors import BqsyncError, Failure, ServiceError
from bqsync.gcp.catalog import Catalog
from bqsync.gcp.failures import etag_attempts
from bqsync.model.actions import ChangeAccess, ChangeGrants
from bqsync.model.names import DatasetName, ObjectName
from bqsync.model.objects import Kind
from bqsync.model.schema import Json
from bqsync.planning import access


def change_access(catalog: Catalog, action: ChangeAccess) -> None:
    """Leave out grants to what is missing, for which BigQuery would refuse the whole list."""
    missing = [entry for entry in (*action.add, *action.renew) if not _exists(catalog, entry)]
    add, renew = (tuple(e for e in part if e not in missing) for part in (action.add, action.renew))
    if renew:
        # An entry that has lapsed stays listed, and sending it again does not revive it.
        _edit(catalog, action.dataset, lambda listed: access.lacking(listed, renew))
    change = replace(action, add=add, renew=renew)
    try:
        _edit(catalog, action.dataset, lambda listed: access.edited(listed, change))
    except BqsyncError as error:
        if isinstance(error, ServiceError) and add and not (renew or change.remove):
            lacks = ", ".join(map(access.entry_text, add))
            raise ServiceError(f"{error}; it lacks {lacks}", error.failure, error.reason) from error
        if not renew:
            raise
        raise BqsyncError(f"{error}; check that these are authorized: {_names(renew)}") from error
    if missing:
        raise BqsyncError(f"could not authorize what does not exist: {_names(missing)}")


def _edit(catalog: Catalog, name: DatasetName, edit: Callable[[list[Json]], list[Json]]) -> None:
    for attempt in etag_attempts(f"the access list of {name}"):
        with attempt:
            dataset = catalog.dataset(name) or {}
            listed = dataset.get("access", [])
            if (entries := edit(listed)) != listed:
                _send(catalog, name, entries, dataset.get("etag", ""))
            return


def _send(catalog: Catalog, name: DatasetName, entries: list[Json], etag: str) -> None:
    """Set an access list, without the entries of dropped views if those get it refused."""
    try:
        catalog.set_access(name, entries, etag)
    except ServiceError as error:
        if error.failure not in (Failure.PERMANENT, Failure.NOT_FOUND):
            raise
        live = [entry for entry in entries if _exists(catalog, entry)]
        if live == entries:
            raise
        catalog.set_access(name, live, etag)


def _exists(catalog: Catalog, entry: Json) -> bool:
    """Whether what an entry authorizes exists. What the caller may not read is taken to."""
    subject = access.granted(entry)
    try:
        if subject is None:
            return True
        if not isinstance(subject.name, ObjectName):
            return catalog.dataset(subject.name) is not None
        read = catalog.routine if subject.kind is Kind.ROUTINE else catalog.table
        return read(subject.name) is not None
    except ServiceError as error:
        if error.failure is not Failure.DENIED:
            raise
        return True


def _names(entries: Sequence[Json]) -> str:
    return ", ".join(str(subject.name) for entry in entries if (subject := access.granted(entry)))


def change_grants(catalog: Catalog, action: ChangeGrants) -> None:
    """Edit the policy as it is now, so that what others have granted since the plan stays."""
    for attempt in etag_attempts(f"the IAM policy of {action.name}"):
        with attempt:
            existing, etag = catalog.grants(action.name, action.kind)
            if (wanted := existing.union(action.add).difference(action.remove)) != existing:
                catalog.set_grants(action.name, action.kind, wanted, etag)
            return
