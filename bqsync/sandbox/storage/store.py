"""Buckets and their objects."""

from __future__ import annotations

import base64
import hashlib
import re
from collections.abc import Callable
from dataclasses import dataclass, field

import google_crc32c

from bqsync.sandbox.conditions.keys import Keys, with_version
from bqsync.sandbox.errors import ApiError, invalid, not_found
from bqsync.sandbox.web.messages import Json, merge_patch, pick, required, timestamp

_BUCKET_NAME = re.compile(r"[a-z0-9]([a-z0-9._-]{0,220}[a-z0-9])?")
_WRITABLE = ("contentType", "contentEncoding", "cacheControl", "customTime", "metadata")


@dataclass
class Blob:
    resource: Json
    content: bytes


@dataclass
class StoredBucket:
    project: str
    resource: Json
    blobs: dict[str, Blob] = field(default_factory=dict)
    bindings: list[Json] = field(default_factory=list)

    @property
    def name(self) -> str:
        return str(self.resource["name"])

    @property
    def default_key(self) -> str | None:
        return (self.resource.get("encryption") or {}).get("defaultKmsKeyName") or None

    def blob(self, name: str) -> Blob:
        if name not in self.blobs:
            raise not_found(f"No such object: {self.name}/{name}")
        return self.blobs[name]


class Store:
    def __init__(self, clock: Callable[[], float], keys: Keys) -> None:
        self.buckets: dict[str, StoredBucket] = {}
        self._clock = clock
        self._keys = keys
        self._generation = 0

    def bucket(self, name: str) -> StoredBucket:
        if name not in self.buckets:
            raise not_found(f"The specified bucket does not exist: {name}")
        return self.buckets[name]

    def create_bucket(self, project: str, body: Json) -> StoredBucket:
        name = required(body, "name")
        if not _BUCKET_NAME.fullmatch(name):
            raise invalid(f"Invalid bucket name: {name!r}")
        if name in self.buckets:
            raise ApiError(409, "conflict", f"The bucket {name} already exists")
        location = (body.get("location") or "US").upper()
        resource = {
            "storageClass": "STANDARD",
            "softDeletePolicy": {"retentionDurationSeconds": "604800"},
            **merge_patch({}, body),
            "kind": "storage#bucket",
            "id": name,
            "location": location,
            "locationType": "multi-region" if location in ("US", "EU", "ASIA") else "region",
            "metageneration": "1",
            "timeCreated": self._timestamp(),
            "updated": self._timestamp(),
        }
        bucket = StoredBucket(project, resource)
        self._keys.check(bucket.default_key, location)
        self.buckets[name] = bucket
        return bucket

    def patch_bucket(self, bucket: StoredBucket, patch: Json) -> None:
        changed = StoredBucket(bucket.project, merge_patch(bucket.resource, patch))
        changed.resource |= pick(bucket.resource, "name", "id", "location", "timeCreated")
        self._keys.check(changed.default_key, changed.resource["location"])
        changed.resource["metageneration"] = str(int(bucket.resource["metageneration"]) + 1)
        changed.resource["updated"] = self._timestamp()
        bucket.resource = changed.resource

    def put(
        self,
        bucket: StoredBucket,
        name: str,
        content: bytes,
        metadata: Json,
        key: str | None = None,
    ) -> Blob:
        """Write a new generation, under `key` or else the bucket's default key."""
        key = key or bucket.default_key
        self._keys.check(key, bucket.resource["location"])
        self._generation = max(self._generation + 1, int(self._clock() * 1e6))
        resource = {
            "contentType": "application/octet-stream",
            **pick(metadata, *_WRITABLE),
            "kind": "storage#object",
            "id": f"{bucket.name}/{name}/{self._generation}",
            "bucket": bucket.name,
            "name": name,
            "generation": str(self._generation),
            "metageneration": "1",
            "size": str(len(content)),
            "storageClass": bucket.resource["storageClass"],
            "md5Hash": _base64(hashlib.md5(content, usedforsecurity=False).digest()),
            "crc32c": _base64(google_crc32c.value(content).to_bytes(4)),
            "timeCreated": self._timestamp(),
            "updated": self._timestamp(),
        }
        if key:
            resource["kmsKeyName"] = with_version(key)
        bucket.blobs[name] = Blob(resource, content)
        return bucket.blobs[name]

    def locate(self, uri: str) -> tuple[StoredBucket, str]:
        """The bucket and the object name, or pattern, in a job's `gs://` URI."""
        bucket, _, name = uri.removeprefix("gs://").partition("/")
        if not uri.startswith("gs://") or not name or "*" in bucket or "//" in f"/{name}":
            raise invalid(f"Invalid Cloud Storage URI: {uri}")
        if name.count("*") > 1:
            raise invalid(f"Using multiple asterisks in a URI is not supported: {uri}")
        if bucket not in self.buckets:
            raise not_found(f"Not found: URI {uri}")
        return self.buckets[bucket], name

    def matching(self, uri: str) -> list[Blob]:
        bucket, pattern = self.locate(uri)
        if "*" not in pattern:
            return [bucket.blobs[pattern]] if pattern in bucket.blobs else []
        prefix, suffix = pattern.split("*")
        names = (
            n for n in bucket.blobs if n.startswith(prefix) and n.endswith(suffix, len(prefix))
        )
        return [bucket.blobs[name] for name in sorted(names)]

    def _timestamp(self) -> str:
        return timestamp(int(self._clock() * 1000))


def _base64(digest: bytes) -> str:
    return base64.b64encode(digest).decode()
