"""The `transferConfigs` methods of the Data Transfer API, for scheduled queries. None ever runs."""

from __future__ import annotations

import re
import zlib

from bqsync.sandbox.cloud import Cloud
from bqsync.sandbox.errors import invalid, not_found
from bqsync.sandbox.web.messages import HttpRequest, Json, omit, required
from bqsync.sandbox.web.paging import page
from bqsync.sandbox.web.routing import Routes

route = Routes[Cloud]("/v1/projects/<project>/locations/<location>/transferConfigs")

_OUTPUT_ONLY = ("name", "state", "error", "nextRunTime", "updateTime", "datasetRegion", "ownerInfo")
_HIDDEN = ("project", "ownerInfo")


@route("POST", "transferConfigs.create", "bigquery.transfers.update")
def create(cloud: Cloud, request: HttpRequest) -> Json:
    project, location = request.args["project"], request.args["location"].lower()
    number, own_id = zlib.crc32(project.encode()), f"{len(cloud.transfer_configs):08x}"
    config = omit(request.body, *_OUTPUT_ONLY) | {
        "name": f"projects/{number}/locations/{location}/transferConfigs/{own_id}",
        "project": project,
        "datasetRegion": location,
        "ownerInfo": {"email": cloud.settings.caller_email},
    }
    return _store(cloud, config)


@route("GET", "transferConfigs.list")
def list_configs(cloud: Cloud, request: HttpRequest) -> Json:
    place = request.args["project"], request.args["location"].lower()
    cloud.permissions.require("bigquery.transfers.get", place[0])
    found = {
        name: omit(config, *_HIDDEN)
        for name, config in cloud.transfer_configs.items()
        if config and (config["project"], config["datasetRegion"]) == place
        if request.params.get("dataSourceIds") in (None, config["dataSourceId"])
    }
    return page(request, "transferConfigs", found, found.__getitem__, cloud.settings.page_size)


@route("GET /<config>", "transferConfigs.get")
def get(cloud: Cloud, request: HttpRequest) -> Json:
    return omit(_find(cloud, request, "get"), "project")


@route("PATCH /<config>", "transferConfigs.patch")
def patch(cloud: Cloud, request: HttpRequest) -> Json:
    old = _find(cloud, request, "update")
    if not (mask := request.params.get("updateMask")):
        raise invalid("updateMask is required")
    keys = [re.sub("_(.)", lambda found: found[1].upper(), key) for key in mask.split(",")]
    if fixed := {*keys} & {*_OUTPUT_ONLY, "dataSourceId"}:
        raise invalid(f"{min(fixed)} cannot be updated")
    if "encryptionConfiguration" in keys and "encryptionConfiguration" not in old:
        raise invalid("A key cannot be added to a transfer that was created without one")
    is_owner = old["ownerInfo"]["email"] == cloud.settings.caller_email
    if not is_owner and {*keys} & {"params", "destinationDatasetId"}:
        raise invalid("Only its owner may change a scheduled query's text or destination")
    return _store(cloud, omit(old, *keys) | {k: v for k, v in request.body.items() if k in keys})


@route("DELETE /<config>", "transferConfigs.delete")
def delete(cloud: Cloud, request: HttpRequest) -> Json:
    cloud.transfer_configs[_find(cloud, request, "update")["name"]] = None
    return {}


def _find(cloud: Cloud, request: HttpRequest, verb: str) -> Json:
    end = f"/locations/{request.args['location'].lower()}/transferConfigs/{request.args['config']}"
    for name, config in cloud.transfer_configs.items():
        projects = (name.split("/")[1], config["project"]) if config else ()
        if config and name.endswith(end) and request.args["project"] in projects:
            cloud.permissions.require(f"bigquery.transfers.{verb}", config["project"])
            return config
    raise not_found(f"Transfer config {request.args['config']}")


def _store(cloud: Cloud, config: Json) -> Json:
    if not (config.get("displayName") and config.get("dataSourceId")):
        raise invalid("A transfer needs a displayName and a dataSourceId")
    if config["dataSourceId"] == "scheduled_query" and not required(config, "params").get("query"):
        raise invalid("A scheduled query needs the parameter query")
    if "scheduleOptionsV2" in config and config.keys() & {"schedule", "scheduleOptions"}:
        raise invalid("scheduleOptionsV2 cannot be used with schedule or scheduleOptions")
    if name := config.get("destinationDatasetId"):
        location = cloud.warehouse.dataset(config["project"], name).location
        if location.lower() != config["datasetRegion"]:
            raise invalid(f"The destination dataset is in {location}, and the transfer is not")
    stored = {key: value for key, value in config.items() if value not in (None, False, "")}
    cloud.transfer_configs[config["name"]] = stored
    return omit(stored, *_HIDDEN)
