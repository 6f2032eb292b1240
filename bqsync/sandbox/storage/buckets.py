"""The `buckets` methods."""

from __future__ import annotations

from bqsync.sandbox.cloud import Cloud
from bqsync.sandbox.errors import ApiError
from bqsync.sandbox.storage.store import StoredBucket
from bqsync.sandbox.web.messages import HttpRequest, Json, required
from bqsync.sandbox.web.paging import page
from bqsync.sandbox.web.routing import CallSubject, Routes

route = Routes[Cloud]("/storage/v1/b")

# What the default projection, noAcl, leaves out.
_ACLS = ("owner", "acl", "defaultObjectAcl")


def _new_bucket(request: HttpRequest) -> CallSubject:
    return CallSubject(f"gs://{request.body.get('name', '')}", mutates=True)


@route("POST", "buckets.insert", "storage.buckets.create", _new_bucket)
def insert(cloud: Cloud, request: HttpRequest) -> Json:
    return cloud.store.create_bucket(required(request.params, "project"), request.body).resource


@route("GET", "buckets.list", "storage.buckets.list")
def list_buckets(cloud: Cloud, request: HttpRequest) -> Json:
    project, prefix = required(request.params, "project"), request.params.get("prefix", "")
    buckets = cloud.store.buckets
    names = (n for n, b in buckets.items() if b.project == project and n.startswith(prefix))
    items = page(request, "items", names, lambda n: buckets[n].resource, cloud.settings.page_size)
    return {"kind": "storage#buckets", **items}


@route("GET /<bucket>", "buckets.get", "storage.buckets.get")
def get(cloud: Cloud, request: HttpRequest) -> Json:
    bucket = cloud.store.bucket(request.args["bucket"])
    if request.params.get("projection") == "full":
        cloud.permissions.require("storage.buckets.getIamPolicy", f"gs://{bucket.name}")
        return bucket.resource
    return {key: value for key, value in bucket.resource.items() if key not in _ACLS}


@route("PATCH /<bucket>", "buckets.patch", "storage.buckets.update")
def patch(cloud: Cloud, request: HttpRequest) -> Json:
    bucket = cloud.store.bucket(request.args["bucket"])
    current = bucket.resource["metageneration"]
    if request.params.get("ifMetagenerationMatch", current) != current:
        raise ApiError(412, "conditionNotMet", "The precondition ifMetagenerationMatch failed")
    cloud.store.patch_bucket(bucket, request.body)
    return bucket.resource


@route("DELETE /<bucket>", "buckets.delete", "storage.buckets.delete")
def delete(cloud: Cloud, request: HttpRequest) -> None:
    bucket = cloud.store.bucket(request.args["bucket"])
    if bucket.blobs:
        raise ApiError(409, "conflict", f"The bucket {bucket.name} is not empty")
    del cloud.store.buckets[bucket.name]


@route("GET /<bucket>/iam", "buckets.getIamPolicy", "storage.buckets.getIamPolicy")
def get_policy(cloud: Cloud, request: HttpRequest) -> Json:
    return _policy(cloud.store.bucket(request.args["bucket"]))


@route("PUT /<bucket>/iam", "buckets.setIamPolicy", "storage.buckets.setIamPolicy")
def set_policy(cloud: Cloud, request: HttpRequest) -> Json:
    bucket = cloud.store.bucket(request.args["bucket"])
    cloud.store.patch_bucket(bucket, {})
    bucket.bindings = request.body.get("bindings", [])
    return _policy(bucket)


def _policy(bucket: StoredBucket) -> Json:
    etag = bucket.resource["metageneration"]
    return {"kind": "storage#policy", "version": 1, "etag": etag, "bindings": bucket.bindings}


@route("GET /<bucket>/iam/testPermissions", "buckets.testIamPermissions")
def check_permissions(cloud: Cloud, request: HttpRequest) -> Json:
    bucket = cloud.store.bucket(request.args["bucket"])
    held = cloud.permissions.held(request.repeated("permissions"), f"gs://{bucket.name}")
    return {"kind": "storage#testIamPermissionsResponse", **({"permissions": held} if held else {})}
