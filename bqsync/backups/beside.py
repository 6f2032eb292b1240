"""`restore --to`: turn a run's backups into those of objects in another dataset."""

from collections.abc import Container
from dataclasses import replace
from functools import partial

from bqsync.backups.protection import PROTECTED_KINDS
from bqsync.backups.restore_point import RestorePoint
from bqsync.backups.store import Backup
from bqsync.compare.diff import definition_sql
from bqsync.errors import BqsyncError, SqlError, UsageError
from bqsync.model.names import DatasetName, ObjectName
from bqsync.model.objects import Kind, Object
from bqsync.model.schema import Json
from bqsync.session.scheduler import Task
from bqsync.session.session import Session
from bqsync.sql.rewrite import rewrite_sql


def moved_to(point: RestorePoint, dataset: DatasetName) -> RestorePoint:
    """Return the backups as if made in `dataset`, with no grant. Raises UsageError."""
    if dataset in point.started_ms:
        raise UsageError(f"--to: run {point.run} changed {dataset}; name another dataset")
    names = {backup.original.name for backup in point.backups.values()}
    if len(homes := sorted({name.parent for name in names})) > 1:
        raise UsageError(
            f"--to: run {point.run} has backups of {', '.join(map(str, homes))}; "
            "choose objects of one dataset with --only"
        )

    def moved(backup: Backup) -> Backup:
        old = backup.original
        new = replace(
            old, name=dataset.child(old.name.name), resource=_renamed(old, dataset, names)
        )
        return Backup(original=new, clone=backup.clone, rows=backup.rows)

    backups = {record: moved(backup) for record, backup in point.backups.items()}
    tables = (b.original for b in point.backups.values() if b.original.kind in PROTECTED_KINDS)
    origins = {dataset.child(table.name.name): table.name for table in tables}
    return replace(point, started_ms={}, backups=backups, origins=origins)


def read_origins(session: Session, point: RestorePoint) -> dict[ObjectName, Object]:
    """Return the tables whose backups are moved, with the protection that they have now."""
    catalog, found = session.connection.catalog, dict[ObjectName, Object]()

    def read(moved: ObjectName, name: ObjectName) -> None:
        if resource := catalog.table(name):
            table = Object(name, Kind.of_table(resource["type"]), resource)
            policies = catalog.row_policies(name) if table.may_have_row_policies else ()
            found[moved] = replace(table, row_policies=policies)

    tasks = [Task(id=str(n), work=partial(read, moved, n)) for moved, n in point.origins.items()]
    for name, error in session.run_all("reading", tasks).items() if tasks else ():
        if error:
            raise BqsyncError(f"the protection of {name} could not be read: {error}") from error
    return found


def _renamed(found: Object, dataset: DatasetName, restored: Container[ObjectName]) -> Json:
    """Point a definition at `dataset`, if all that it names in its own is restored there."""
    resource, origin, sql = found.resource, found.name.parent, definition_sql(found.resource)
    if not sql or resource.get("language", "SQL") != "SQL":
        return resource
    try:
        new = rewrite_sql(
            sql,
            {origin: dataset},
            source_project=origin.project,
            destination_project=dataset.project,
            legacy="view" in resource and resource["view"].get("useLegacySql", True),
        )
    except SqlError:
        return resource
    if any(r.source.parent == origin and r.source not in restored for r in new.references):
        return resource
    for section in ("view", "materializedView"):
        if section in resource:
            return resource | {section: resource[section] | {"query": new.sql}}
    return resource | {"definitionBody": new.sql}
