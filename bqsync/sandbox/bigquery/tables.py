"""The `tables` methods."""

from __future__ import annotations

import re

from bqsync.sandbox.bigquery.resources import (
    DATASET,
    OUTPUT_ONLY,
    check_parent,
    named_by,
    rewritten,
)
from bqsync.sandbox.bigquery.table_changes import apply_change, check_constraints
from bqsync.sandbox.cloud import Cloud
from bqsync.sandbox.conditions.keys import key_in, with_version
from bqsync.sandbox.errors import access_denied, invalid
from bqsync.sandbox.warehouse import StoredTable, TableId
from bqsync.sandbox.warehouse.rules import table_type
from bqsync.sandbox.warehouse.table import FINE_GRAINED
from bqsync.sandbox.web.messages import HttpRequest, Json, merge_patch, omit, pick, required
from bqsync.sandbox.web.paging import page
from bqsync.sandbox.web.routing import Routes, child_in_body

route = Routes[Cloud](f"{DATASET}/tables")

_DRIVE = re.compile(r"https://(docs|drive)\.google\.com/")
_SIZES = (
    "numRows",
    "numBytes",
    "numLongTermBytes",
    "numTotalLogicalBytes",
    "numActiveLogicalBytes",
    "numPartitions",
    "streamingBuffer",
)
_SET_BY_BIGQUERY = (
    "type",
    "location",
    "cloneDefinition",
    "snapshotDefinition",
    "policyMember",
    FINE_GRAINED,
    *_SIZES,
)
_LISTED = (
    *("kind", "id", "tableReference", "type", "friendlyName", "labels"),
    *("creationTime", "expirationTime"),
    *("timePartitioning", "rangePartitioning", "clustering", "requirePartitionFilter"),
)


@route(
    "POST", "tables.insert", "bigquery.tables.create", child_in_body("tableReference", "tableId")
)
def insert(cloud: Cloud, request: HttpRequest) -> Json:
    reference = required(request.body, "tableReference")
    check_parent(request, reference)
    uris = (request.body.get("externalDataConfiguration") or {}).get("sourceUris") or ()
    if any(map(_DRIVE.match, uris)) and not cloud.tokens.may_read_drive(request.headers):
        raise access_denied(
            "Access Denied: BigQuery BigQuery: Permission denied while getting Drive credentials."
        )
    cloud.quotas.spend("table_inserts_per_s", cloud.settings.caller_email)
    cloud.spend_table_update(TableId.of(reference), None)
    return describe(create_table(cloud, request.body))


def create_table(cloud: Cloud, body: Json) -> StoredTable:
    resource = merge_patch({}, omit(body, *OUTPUT_ONLY, *_SET_BY_BIGQUERY))
    if "view" in resource or "materializedView" in resource:
        if (resource.get("schema") or {}).get("fields"):
            raise invalid("Schema field shouldn't be used as input with a view")
        if "view" in resource:
            resource["view"].setdefault("useLegacySql", True)
    if table_type(resource) == "TABLE":
        # The API accepts it, but only DDL sets it.
        resource.pop("maxStaleness", None)
    if not resource.get("labels"):
        resource.pop("labels", None)
    check_constraints(cloud, resource)
    _add_hive_keys(resource)
    return cloud.engine.define_table(resource, caller=cloud.settings.caller_email)


def _add_hive_keys(resource: Json) -> None:
    """The keys that a prefix declares, as in gs://b/{day:DATE}, become the last columns."""
    hive = (resource.get("externalDataConfiguration") or {}).get("hivePartitioningOptions") or {}
    if keys := dict(re.findall(r"\{(\w+):(\w+)\}", hive.get("sourceUriPrefix") or "")):
        hive["fields"] = list(keys)
        fields = resource.setdefault("schema", {}).setdefault("fields", [])
        fields += [{"name": name, "type": type_} for name, type_ in keys.items()]


@route("GET", "tables.list", "bigquery.tables.list")
def list_tables(cloud: Cloud, request: HttpRequest) -> Json:
    dataset = cloud.warehouse.dataset(request.args["project"], request.args["dataset"])
    cloud.warehouse.tables(dataset)  # Drops those that have expired.

    def summary(name: str) -> Json:
        resource = dataset.tables[name].resource
        dialect = {"view": pick(resource["view"], "useLegacySql")} if "view" in resource else {}
        return pick(resource, *_LISTED) | dialect

    items = page(request, "tables", dataset.tables, summary, cloud.settings.page_size)
    return {"kind": "bigquery#tableList", "totalItems": len(dataset.tables), **items}


@route("GET /<name>", "tables.get", "bigquery.tables.get")
def get(cloud: Cloud, request: HttpRequest) -> Json:
    table_id, partition = named_by(request).split_decorator()
    if (rows := cloud.jobs.results.get(table_id)) is not None:
        size = {"numRows": str(len(rows)), "schema": {"fields": rows.fields}}
        return {"tableReference": table_id.reference(), "type": "TABLE", **size}
    table = cloud.warehouse.table(table_id)
    resource = describe(table)
    if partition is not None:
        rows = table.read(partition)
        resource |= {"numRows": str(len(rows)), "numBytes": str(rows.size_bytes)}
        # Client.list_rows reads from the name in this reply, so it must keep the decorator.
        resource["tableReference"] = named_by(request).reference()
    if request.params.get("view") == "BASIC":
        return omit(resource, "lastModifiedTime", *_SIZES)
    return resource


@route("PUT /<name>", "tables.update", "bigquery.tables.update")
@route("PATCH /<name>", "tables.patch", "bigquery.tables.update")
def update(cloud: Cloud, request: HttpRequest) -> Json:
    table = cloud.warehouse.table(named_by(request))
    cloud.spend_table_update(table.id, table)
    resource = rewritten(request, table.resource, ("tableReference", *_SET_BY_BIGQUERY))
    apply_change(cloud, table, resource, sent=request.body)
    return describe(table)


@route("DELETE /<name>", "tables.delete", "bigquery.tables.delete")
def delete(cloud: Cloud, request: HttpRequest) -> None:
    table_id, partition = named_by(request).split_decorator()
    table = cloud.warehouse.table(table_id)
    cloud.spend_table_update(table_id, table)
    if partition is None:
        cloud.warehouse.drop_table(table_id)
    elif table.type == "TABLE":
        table.delete_partition(partition)
    else:
        raise invalid(f"Cannot delete a partition of {table_id}, which is a {table.type}")


def describe(table: StoredTable) -> Json:
    resource = table.describe()
    if "biglakeConfiguration" in resource:
        resource |= {key: "0" for key in _SIZES if key in resource and key.startswith("num")}
    if key := key_in(resource):
        resource["encryptionConfiguration"] = {"kmsKeyName": with_version(key)}
    return resource
