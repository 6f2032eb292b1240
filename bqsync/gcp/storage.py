"""Cloud Storage: the buckets through which rows move between locations."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from threading import Event
from urllib.parse import quote

import google.cloud.storage as storage
from google.api_core.exceptions import NotFound
from google.auth.transport.requests import AuthorizedSession

from bqsync.errors import Failure, ServiceError
from bqsync.gcp import failures, replies
from bqsync.gcp.clock import Clock
from bqsync.gcp.endpoint import Endpoint
from bqsync.model.names import Folder
from bqsync.model.ordering import batches
from bqsync.model.schema import Json

_BATCH_SIZE = 100
_PAGE_SIZE = 1000


@dataclass(frozen=True, slots=True)
class Bucket:
    """A bucket's settings.

    `regions` are those of a custom dual-region. `deletes_files` means a Delete lifecycle rule.
    `soft_deletes` means Soft Delete, and `retains_files` a retention policy or a default hold.
    `file_readers` are the entities of the default object ACL, if that was read and applies.
    """

    location: str
    regions: tuple[str, ...]
    has_key: bool
    deletes_files: bool
    soft_deletes: bool = False
    retains_files: bool = False
    prevents_public_access: bool = False
    file_readers: frozenset[str] = frozenset()


class Storage:
    """The API calls on buckets and files. They use our retries, not the client's."""

    def __init__(
        self, client: storage.Client, session: AuthorizedSession, clock: Clock, stop: Event
    ) -> None:
        self._client = client
        self._endpoint = Endpoint(session, f"{client.api_endpoint}/storage/v1")
        self._clock = clock
        self._stop = stop

    def bucket(self, name: str, *, with_acl: bool = False) -> Bucket:
        """Return a bucket's settings. `with_acl` needs storage.buckets.getIamPolicy."""
        found = self._call(
            "buckets.get", "GET", _path(name), projection="full" if with_acl else None
        )
        rules = found.get("lifecycle", {}).get("rule", ())
        iam = found.get("iamConfiguration", {})
        is_uniform = iam.get("uniformBucketLevelAccess", {}).get("enabled")
        acl = () if is_uniform else found.get("defaultObjectAcl", ())
        return Bucket(
            location=found["location"],
            regions=tuple(found.get("customPlacementConfig", {}).get("dataLocations", ())),
            has_key=bool(found.get("encryption", {}).get("defaultKmsKeyName")),
            deletes_files=any(rule["action"]["type"] == "Delete" for rule in rules),
            soft_deletes=bool(
                int(found.get("softDeletePolicy", {}).get("retentionDurationSeconds", 0))
            ),
            retains_files=bool(found.get("retentionPolicy") or found.get("defaultEventBasedHold")),
            prevents_public_access=iam.get("publicAccessPrevention") == "enforced",
            file_readers=frozenset(entry["entity"] for entry in acl),
        )

    def members(self, name: str) -> set[str]:
        """Return all to whom a bucket's IAM policy gives any role."""
        path = f"{_path(name)}/iam"
        policy = self._call("buckets.getIamPolicy", "GET", path, optionsRequestedPolicyVersion=3)
        return {m for binding in policy.get("bindings", ()) for m in binding.get("members", ())}

    def missing_permissions(self, name: str, wanted: Sequence[str]) -> list[str]:
        path = f"{_path(name)}/iam/testPermissions"
        reply = self._call("buckets.testIamPermissions", "GET", path, permissions=list(wanted))
        return [p for p in wanted if p not in reply.get("permissions", ())]

    def files(self, folder: Folder) -> list[str]:
        """Return the full names of the objects below a folder."""
        return [*self.names(folder.bucket, folder.prefix)]

    def names(self, bucket: str, prefix: str) -> Iterator[str]:
        """Yield the names that start with a prefix. Pages are read only as they are needed."""
        path, token = f"{_path(bucket)}/o", None
        read = partial(self._call, "objects.list", "GET", path, prefix=prefix)
        while True:
            page = read(maxResults=_PAGE_SIZE, pageToken=token)
            yield from (item["name"] for item in page.get("items", ()))
            if not (token := page.get("nextPageToken")):
                return

    def rewrite(
        self, name: str, token: str | None, *, source: Folder, destination: Folder
    ) -> str | None:
        """Copy part of one file. Return the token to continue with, or None when it is done."""
        path = f"{_file_path(source, name)}/rewriteTo{_file_path(destination, name)}"
        reply = self._call("objects.rewrite", "POST", path, rewriteToken=token)
        return None if reply["done"] else str(reply["rewriteToken"])

    def batches_to_delete(self, folder: Folder) -> Iterator[list[Sequence[str]]]:
        """Yield a folder's files in batches, again and again, until it lists as empty.

        Only a listing shows that they have gone, since a batch reports one failure at most.
        """
        for _ in range(failures.ATTEMPTS):
            if not (names := self.files(folder)):
                return
            yield [*batches(names, _BATCH_SIZE)]
        raise ServiceError(f"files remain in {folder} after deleting them", Failure.PERMANENT)

    def delete(self, bucket: str, batch: Sequence[str]) -> None:
        failures.retrying(self._clock, partial(self._delete, bucket, batch), self._stop)

    def _delete(self, bucket: str, names: Sequence[str]) -> None:
        try:
            with suppress(NotFound), self._client.batch():
                for name in names:
                    self._client.bucket(bucket).delete_blob(
                        name, timeout=failures.TIMEOUT_SECONDS, retry=None
                    )
        except ValueError as error:
            raise replies.BadReplyError("a batch", "does not answer each call") from error

    def _call(self, method: str, verb: str, path: str, **params: object) -> Json:
        def attempt() -> Json:
            given = {name: value for name, value in params.items() if value is not None}
            whole = replies.checked(method, self._endpoint.request(verb, path, given))
            if whole.get("done") is False:
                replies.require(method, whole, "rewriteToken")
            return whole

        return failures.retrying(self._clock, attempt, self._stop)


def _path(bucket: str) -> str:
    return f"/b/{quote(bucket, safe='')}"


def _file_path(folder: Folder, name: str) -> str:
    return f"{_path(folder.bucket)}/o/{quote(folder.prefix + name, safe='')}"
