"""Datasets, tables, routines and row policies, as the API's JSON."""

from collections.abc import Collection, Iterator, Sequence
from urllib.parse import quote

from bqsync.errors import Failure, ServiceError
from bqsync.gcp.replies import BadReplyError
from bqsync.gcp.rest import Rest, dataset_path, object_path, project_path
from bqsync.model.actions import Piece
from bqsync.model.names import DatasetName, ObjectName
from bqsync.model.objects import Grant, Kind, RowPolicy
from bqsync.model.schema import Json

# Without this, conditional grants are read without their conditions, and cannot be written.
_WITH_CONDITIONS = {"accessPolicyVersion": 3}
_ROWS_PER_PAGE = 100_000


class Catalog:
    """The API calls on metadata. A read returns None for a missing object.

    Every method may raise ServiceError.
    """

    def __init__(self, rest: Rest) -> None:
        self._rest = rest

    def datasets(self, project: str) -> Iterator[Json]:
        return self._rest.listing("datasets.list", f"{project_path(project)}/datasets")

    def dataset(self, name: DatasetName) -> Json | None:
        return self._rest.find("datasets.get", dataset_path(name), _WITH_CONDITIONS)

    def create_dataset(self, name: DatasetName, resource: Json) -> Json:
        body = resource | {"datasetReference": name.reference()}
        path = f"{project_path(name.project)}/datasets"
        return self._rest.call("datasets.insert", "POST", path, body, writes=name, leased=False)

    def delete_dataset(self, name: DatasetName) -> None:
        """Delete a dataset with all that is in it. Only the self-test does, to its own."""
        self._rest.delete("datasets.delete", dataset_path(name), name, {"deleteContents": "true"})

    def delete_empty_dataset(self, name: DatasetName) -> None:
        """Delete a dataset. BigQuery refuses one that holds anything."""
        self._rest.delete("datasets.delete", dataset_path(name), name)

    def label_dataset(self, name: DatasetName, labels: Json, etag: str | None) -> Json:
        """Set labels, or remove those given as None. No lease is needed: leases are labels."""
        return self._rest.call(
            "datasets.patch",
            "PATCH",
            dataset_path(name),
            {"labels": labels},
            params={"updateMode": "UPDATE_METADATA", **_WITH_CONDITIONS},
            etag=etag,
            writes=name,
            leased=False,
        )

    def patch_dataset(self, name: DatasetName, changes: Json) -> Json:
        """Change a dataset's own settings. What `changes` does not name stays as it is."""
        params = {"updateMode": "UPDATE_METADATA", **_WITH_CONDITIONS}
        path = dataset_path(name)
        return self._rest.call("datasets.patch", "PATCH", path, changes, params=params, writes=name)

    def set_access(self, name: DatasetName, access: Sequence[Json], etag: str) -> Json:
        return self._rest.call(
            "datasets.patch",
            "PATCH",
            dataset_path(name),
            {"access": list(access)},
            params={"updateMode": "UPDATE_ACL", **_WITH_CONDITIONS},
            etag=etag,
            writes=name,
        )

    def tables(self, dataset: DatasetName) -> Iterator[Json]:
        return self._rest.listing("tables.list", f"{dataset_path(dataset)}/tables")

    def table(self, name: ObjectName) -> Json | None:
        return self._rest.find("tables.get", object_path("tables", name))

    def table_rows(self, name: ObjectName) -> list[list[str | None]] | None:
        """Return the cells of a flat table, as texts. This is free, and takes no job."""
        rows: list[Json] = []
        params: Json = {"maxResults": _ROWS_PER_PAGE, "formatOptions.useInt64Timestamp": "true"}

        def check_length(page: Json) -> None:
            seen = len(rows) + len(page.get("rows", ()))
            if not page.get("pageToken") and seen != int(page["totalRows"]):
                raise BadReplyError("tabledata.list", f"has {seen:,} of {page['totalRows']} rows")

        path = f"{object_path('tables', name)}/data"
        while page := self._rest.find("tabledata.list", path, params, check_length):
            rows += page.get("rows", ())
            if not page.get("pageToken"):
                return [[cell["v"] for cell in row["f"]] for row in rows]
            params = params | {"pageToken": page["pageToken"]}
        return None

    def create_table(self, name: ObjectName, resource: Json) -> Json:
        body = resource | {"tableReference": name.reference()}
        path = f"{dataset_path(name.parent)}/tables"
        return self._rest.call("tables.insert", "POST", path, body, writes=name.parent)

    def patch_table(self, name: ObjectName, changes: Json, etag: str | None) -> Json:
        path = object_path("tables", name)
        return self._rest.call(
            "tables.patch", "PATCH", path, changes, etag=etag, writes=name.parent
        )

    def label_table(self, name: ObjectName, labels: Json, etag: str) -> Json:
        """Set a table's labels, as `label_dataset` does a dataset's."""
        path, body = object_path("tables", name), {"labels": labels}
        return self._rest.call(
            "tables.patch", "PATCH", path, body, etag=etag, writes=name.parent, leased=False
        )

    def delete_table(self, piece: Piece) -> None:
        path = object_path("tables", piece.decorated)
        self._rest.delete("tables.delete", path, piece.table.parent)

    def table_iam(self, name: ObjectName) -> Json:
        path = f"{object_path('tables', name)}:getIamPolicy"
        body = {"options": {"requestedPolicyVersion": 1}}
        return self._rest.call("tables.getIamPolicy", "POST", path, body)

    def set_table_iam(self, name: ObjectName, bindings: Sequence[Json]) -> None:
        path = f"{object_path('tables', name)}:setIamPolicy"
        body = {"policy": {"bindings": list(bindings)}}
        self._rest.call("tables.setIamPolicy", "POST", path, body, writes=name.parent)

    def grants(self, name: ObjectName, kind: Kind) -> tuple[frozenset[Grant], str]:
        """Return the grants on a table, view or routine, and their etag."""
        method, path = _iam_call(name, kind, "getIamPolicy")
        policy = self._rest.call(method, "POST", path, {"options": {"requestedPolicyVersion": 1}})
        bindings = policy.get("bindings", ())
        found = frozenset(Grant(b["role"], m) for b in bindings for m in b.get("members", ()))
        return found, policy["etag"]

    def set_grants(
        self, name: ObjectName, kind: Kind, grants: Collection[Grant], etag: str
    ) -> None:
        members: dict[str, list[str]] = {}
        for grant in sorted(grants):
            members.setdefault(grant.role, []).append(grant.member)
        bindings = [{"role": role, "members": names} for role, names in members.items()]
        method, path = _iam_call(name, kind, "setIamPolicy")
        body = {"policy": {"bindings": bindings, "etag": etag}}
        self._rest.call(method, "POST", path, body, writes=name.parent)

    def missing_permissions(
        self, name: ObjectName, wanted: Sequence[str], kind: Kind = Kind.TABLE
    ) -> list[str]:
        method, path = _iam_call(name, kind, "testIamPermissions")
        reply = self._rest.call(method, "POST", path, {"permissions": wanted})
        return [p for p in wanted if p not in reply.get("permissions", ())]

    def row_policies(self, table: ObjectName) -> tuple[RowPolicy, ...]:
        listed = self._rest.listing("rowAccessPolicies.list", _policies(table), size="pageSize")
        return tuple(self._row_policy(table, resource) for resource in listed)

    def put_row_policy(self, table: ObjectName, policy: RowPolicy, *, exists: bool) -> None:
        body = {
            "rowAccessPolicyReference": table.reference() | {"policyId": policy.name},
            "filterPredicate": policy.predicate,
            "grantees": list(policy.grantees),
        }
        if exists:
            path = _policies(table, policy.name)
            self._rest.call("rowAccessPolicies.update", "PUT", path, body, writes=table.parent)
            _check_grantees(wanted=policy, actual=self._row_policy(table, body))
        else:
            path = _policies(table)
            self._rest.call("rowAccessPolicies.insert", "POST", path, body, writes=table.parent)

    def delete_row_policy(self, table: ObjectName, name: str) -> None:
        self._rest.delete("rowAccessPolicies.delete", _policies(table, name), table.parent)

    def routines(self, dataset: DatasetName) -> Iterator[Json]:
        return self._rest.listing("routines.list", f"{dataset_path(dataset)}/routines")

    def routine(self, name: ObjectName) -> Json | None:
        return self._rest.find("routines.get", object_path("routines", name))

    def put_routine(self, name: ObjectName, resource: Json, *, exists: bool) -> None:
        body = resource | {"routineReference": name.reference("routineId")}
        if exists:
            path = object_path("routines", name)
            self._rest.call("routines.update", "PUT", path, body, writes=name.parent)
        else:
            path = f"{dataset_path(name.parent)}/routines"
            self._rest.call("routines.insert", "POST", path, body, writes=name.parent)

    def delete_routine(self, name: ObjectName) -> None:
        self._rest.delete("routines.delete", object_path("routines", name), name.parent)

    def models(self, dataset: DatasetName) -> Iterator[Json]:
        return self._rest.listing("models.list", f"{dataset_path(dataset)}/models")

    def model(self, name: ObjectName) -> Json | None:
        return self._rest.find("models.get", object_path("models", name))

    def patch_model(self, name: ObjectName, changes: Json) -> None:
        path = object_path("models", name)
        self._rest.call("models.patch", "PATCH", path, changes, writes=name.parent)

    def delete_model(self, name: ObjectName) -> None:
        self._rest.delete("models.delete", object_path("models", name), name.parent)

    def _row_policy(self, table: ObjectName, resource: Json) -> RowPolicy:
        # A policy's grantees can be read only through its IAM policy.
        name = resource["rowAccessPolicyReference"]["policyId"]
        path = f"{_policies(table, name)}:getIamPolicy"
        iam = self._rest.call("rowAccessPolicies.getIamPolicy", "POST", path, {"options": {}})
        members = {m for binding in iam.get("bindings", ()) for m in binding.get("members", ())}
        return RowPolicy(name, resource["filterPredicate"], tuple(sorted(members)))


def _check_grantees(*, wanted: RowPolicy, actual: RowPolicy) -> None:
    """Raise if an update left grantees as they were. The API documents only initial ones."""
    # IAM may change the letter case of an address.
    asked, held = ({g.casefold(): g for g in policy.grantees} for policy in (wanted, actual))
    kept = sorted(held[name] for name in held.keys() - asked.keys())
    absent = sorted(asked[name] for name in asked.keys() - held.keys())
    if kept or absent:
        fault = f"kept {', '.join(kept)} on" if kept else f"did not add {', '.join(absent)} to"
        raise ServiceError(
            f"BigQuery {fault} the row policy {wanted.name}; "
            "replace it with CREATE OR REPLACE ROW ACCESS POLICY",
            Failure.PERMANENT,
        )


def _iam_call(name: ObjectName, kind: Kind, verb: str) -> tuple[str, str]:
    collection = "routines" if kind is Kind.ROUTINE else "tables"
    return f"{collection}.{verb}", f"{object_path(collection, name)}:{verb}"


def _policies(table: ObjectName, policy: str = "") -> str:
    path = f"{object_path('tables', table)}/rowAccessPolicies"
    return f"{path}/{quote(policy, safe='')}" if policy else path
