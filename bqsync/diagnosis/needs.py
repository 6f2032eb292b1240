"""The permissions that one run needs. docs/reference/permissions.md lists them for every run."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from bqsync.config.settings import Settings
from bqsync.model import actions
from bqsync.model.diagnosis import Permission, Side
from bqsync.model.names import DatasetName, Folder, Pair
from bqsync.model.objects import Dataset, Kind, Sides
from bqsync.model.plan import Plan, Step
from bqsync.model.schema import policy_tags

_VIEWER, _EDITOR, _OWNER = (f"roles/bigquery.data{name}" for name in ("Viewer", "Editor", "Owner"))
_TO_READ = "datasets.get tables.list tables.get tables.getData routines.list routines.get"
_TO_WRITE = "tables.create tables.update tables.updateData tables.delete"
_TO_SET_POLICIES = " ".join(
    f"rowAccessPolicies.{verb}"
    for verb in ("list", "create", "update", "delete", "getIamPolicy", "setIamPolicy")
)


def needed_permissions(
    settings: Settings, all_sides: Sequence[Sides], plan: Plan | None, *, creates_backups: bool
) -> list[Permission]:
    """Without a plan, or without a pair's datasets, only what the options show is listed."""
    read = {sides.pair: sides for sides in all_sides}
    needs: list[Permission] = []
    for pair in settings.pairs:
        sides = read.get(pair)
        steps = [s for s in plan.steps if s.subject.dataset == pair.destination] if plan else []
        needs += _for_jobs(settings, pair)
        needs += _for_schedules(settings, pair)
        needs += _on_source(settings, pair.source, sides)
        needs += _on_destination(settings, pair.destination, sides, steps)
        needs += _on_backups(settings, pair.destination, sides, is_new=creates_backups)
    if uses_buckets(settings, all_sides):
        needs += _on_buckets(settings)
    merged: dict[object, Permission] = {}
    for need in needs:
        need = need if settings.two_identities else replace(need, side="destination")
        key = need.side, need.resource, need.name
        if key not in merged or (need.required and not merged[key].required):
            merged[key] = need
    return list(merged.values())


def uses_buckets(settings: Settings, all_sides: Sequence[Sides]) -> bool:
    return settings.copy_data and (not all_sides or any(map(settings.needs_files, all_sides)))


class _Needs:
    """Makes the permissions of one side on one resource."""

    def __init__(self, side: Side, resource: str | DatasetName | Folder) -> None:
        self._side, self._resource = side, resource

    def __call__(
        self, names: str, purpose: str, role: str, *, required: bool = True
    ) -> Iterator[Permission]:
        service = "storage" if isinstance(self._resource, Folder) else "bigquery"
        for name in names.split():
            yield Permission(
                name=f"{service}.{name}",
                resource=self._resource,
                side=self._side,
                purpose=purpose,
                role=role,
                required=required,
            )


def _for_jobs(settings: Settings, pair: Pair) -> Iterator[Permission]:
    sides: tuple[Side, ...] = ("destination", "source")
    for side in sides:
        need = _Needs(side, settings.job_project(pair.destination, side == "source"))
        yield from need("jobs.create", "to run jobs", "roles/bigquery.user")
        purpose = "to wait for a killed run's jobs"
        yield from need("jobs.list", purpose, "roles/bigquery.user", required=False)


def _for_schedules(settings: Settings, pair: Pair) -> Iterator[Permission]:
    """With `jobs.create`, this also lets a caller create and change its own scheduled queries."""
    if Kind.SCHEDULED_QUERY in settings.copy_types:
        for need in (
            _Needs("source", pair.source.project),
            _Needs("destination", pair.destination.project),
        ):
            yield from need("transfers.get", "to copy scheduled queries", "roles/bigquery.user")


def _on_source(settings: Settings, name: DatasetName, sides: Sides | None) -> Iterator[Permission]:
    need = _Needs("source", name)
    yield from need(_TO_READ, "to read", _VIEWER)
    if sides and settings.buckets and uses_buckets(settings, [sides]):
        yield from need("tables.export", "to move rows through a bucket", _VIEWER)
    if Kind.MODEL in settings.copy_types:
        yield from need("models.list models.getMetadata models.getData", "to copy models", _VIEWER)
    if settings.table_access:
        yield from need("tables.getIamPolicy routines.getIamPolicy", "for --table-access", _VIEWER)
    names = "rowAccessPolicies.list rowAccessPolicies.getIamPolicy"
    yield from need(names, "to copy row policies", _OWNER, required=False)
    if settings.as_of and sides and _has_policies(sides.source):
        name_ = "rowAccessPolicies.overrideTimeTravelRestrictions"
        yield from need(name_, "for --as-of with row policies", "roles/bigquery.admin")


def _on_destination(
    settings: Settings, name: DatasetName, sides: Sides | None, steps: Sequence[Step]
) -> Iterator[Permission]:
    if sides and sides.destination.resource is None:
        # Its creator becomes its owner, which is enough for all else.
        purpose = f"to create {name}, and so own it"
        yield from _Needs("destination", name.project)(
            "datasets.create", purpose, "roles/bigquery.user"
        )
        return
    need, planned = _Needs("destination", name), [step.action for step in steps]
    yield from need(_TO_READ, "to read", _EDITOR)
    yield from need(_TO_WRITE, "to write tables and views", _EDITOR)
    if any(step.subject.kind is Kind.ROUTINE for step in steps):
        names = "routines.create routines.update routines.delete"
        yield from need(names, "to write routines", _EDITOR)
    if Kind.MODEL in settings.copy_types:
        verbs = ("list", "getMetadata", "create", "updateData", "updateMetadata", "delete")
        yield from need(" ".join(f"models.{verb}" for verb in verbs), "to copy models", _EDITOR)
    if any(step.subject.kind is Kind.INDEX for step in steps):
        yield from need("tables.createIndex", "to create indexes", _EDITOR, required=False)
    if any(step.subject.kind is Kind.SNAPSHOT for step in steps):
        yield from need("tables.createSnapshot tables.deleteSnapshot", "to copy snapshots", _OWNER)
    if sides and _has_policies(sides.source):
        yield from need(_TO_SET_POLICIES, "to set row policies", _OWNER)
    if sides and _sets_tags(settings, sides):
        yield from need("tables.setCategory", "to set policy tags", _OWNER)
    if settings.table_access:
        names = "tables.getIamPolicy tables.setIamPolicy routines.getIamPolicy"
        yield from need(f"{names} routines.setIamPolicy", "for --table-access", _OWNER)
    removes = any(isinstance(a, actions.ChangeAccess) and (a.remove or a.renew) for a in planned)
    yield from need("datasets.update", "to take the lease and set access", _OWNER, required=removes)
    purpose = "to see row policies, and so write by free jobs"
    yield from need("rowAccessPolicies.list", purpose, _OWNER, required=False)
    if any(isinstance(action, actions.RestoreIam) for action in planned):
        names = "tables.getIamPolicy tables.setIamPolicy"
        yield from need(names, "to keep a rebuilt table's grants", _OWNER, required=False)


def _on_backups(
    settings: Settings, name: DatasetName, sides: Sides | None, *, is_new: bool
) -> Iterator[Permission]:
    if not settings.backup_dataset:
        return
    need, purpose = _Needs("destination", settings.backup_dataset), "to make backups"
    if is_new:
        to_create = f"to create {settings.backup_dataset}, for backups"
        project = _Needs("destination", settings.backup_dataset.project)
        yield from project("datasets.create", to_create, "roles/bigquery.user")
    else:
        names = f"datasets.get tables.list {_TO_WRITE} rowAccessPolicies.list"
        yield from need(names, purpose, _OWNER)
        if sides and _has_policies(sides.destination):
            yield from need(_TO_SET_POLICIES, purpose, _OWNER)
    if not sides or sides.destination.resource:
        names = "tables.getIamPolicy rowAccessPolicies.list"
        yield from _Needs("destination", name)(names, purpose, _OWNER)


def _on_buckets(settings: Settings) -> Iterator[Permission]:
    role, buckets = "roles/storage.objectAdmin", [Folder(f.bucket) for f in settings.buckets]
    for bucket in buckets:
        need = _Needs("destination", bucket)
        yield from need("objects.create objects.get objects.list objects.delete", "for files", role)
        reader = "roles/storage.legacyBucketReader"
        is_loaded_from = bucket == buckets[-1]
        purpose = "to load files" if is_loaded_from else "to check its settings"
        required = is_loaded_from or not settings.allow_public_access
        yield from need("buckets.get", purpose, reader, required=required)
    if buckets:
        yield from _Needs("source", buckets[0])("objects.create objects.delete", "for files", role)


def _has_policies(dataset: Dataset) -> bool:
    return any(each.row_policies for each in dataset.objects)


def _sets_tags(settings: Settings, sides: Sides) -> bool:
    tags = {tag for each in sides.source.objects for tag in policy_tags(each.fields).values()}
    keeps = not (sides.crosses or settings.policy_tags or settings.on_unmapped_tag)
    return any(keeps or tag in settings.policy_tags for tag in tags)
