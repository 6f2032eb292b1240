"""Backups, and the tables that store them: run records, object records and clones."""

import base64
import gzip
import json
import re
import zlib
from collections.abc import Iterable
from dataclasses import astuple, dataclass, replace
from datetime import datetime
from typing import Literal, Self, cast

from bqsync.errors import BqsyncError
from bqsync.model.names import DatasetName, ObjectName
from bqsync.model.objects import Kind, Object, RowPolicy
from bqsync.model.plan import Loss
from bqsync.model.schema import Json
from bqsync.model.scratch import RunId, dataset_token, digest
from bqsync.model.times import from_ms

RunCommand = Literal["sync", "restore"]
_LABEL = "bqsync-backup"
_LOSS_LABEL = "bqsync-loss"
_LOSS = re.compile(r"([0-9]+)-([0-9]+)-([0-9]+)-([0-9]+)")
_RUN = r"[0-9]{10}r[0-9a-f]{8}"
_NAME = re.compile(rf"bqsync_backup_({_RUN})_([0-9a-f]{{12}})(?:_([0-9a-f]{{16}}))?")
_RUN_STATE = re.compile(rf"v1-({_RUN})-(sync|restore)-(open|ended)")
# BigQuery's limit on a column's description.
_PART_LENGTH = 1024


@dataclass(frozen=True, kw_only=True)
class Backup:
    """An object as it was before a run changed it.

    A table's rows are in `clone`, which had `rows` of them when it was made. `iam` holds the
    bindings of the object's own IAM policy. `authorized_in` names the datasets whose access lists
    authorized it. `copy_of` is its source, if all of it was as a sync had left it. A backup that
    `predates_ledger` does not say.
    """

    original: Object
    clone: ObjectName | None = None
    rows: int = 0
    iam: tuple[Json, ...] = ()
    authorized_in: tuple[DatasetName, ...] = ()
    copy_of: ObjectName | None = None
    predates_ledger: bool = False


@dataclass(frozen=True, kw_only=True)
class BackupRun:
    """A run whose backups can be restored.

    `first_run` is its own id, unless it finished the work of a run that was killed or interrupted.
    It has not `ended` if it is still running, or was cut short and no other run has followed it.
    `loss` is what it removed, or until then what it planned to. An earlier release recorded none.
    """

    run: str
    first_run: str
    command: RunCommand
    destinations: tuple[DatasetName, ...]
    objects: int
    started: datetime
    expires: datetime | None
    ended: bool
    loss: Loss | None = None


@dataclass(frozen=True, kw_only=True)
class RunRecord:
    """The empty table that says that `run` has begun to change `destination`."""

    run: str
    first_run: str
    command: RunCommand
    destination: DatasetName
    ended: bool = False
    created_ms: int = 0
    expires_ms: int | None = None
    loss: Loss | None = None

    def name(self, dataset: DatasetName) -> ObjectName:
        return dataset.child(f"bqsync_backup_{self.run}_{dataset_token(self.destination)}")

    def labels(self) -> dict[str, str]:
        labels = {_LABEL: f"v1-{self.first_run}-{self.command}-{'ended' if self.ended else 'open'}"}
        if self.loss is not None:
            labels[_LOSS_LABEL] = "-".join(map(str, astuple(self.loss)))
        return labels

    def resource(self) -> Json:
        return {
            "friendlyName": str(self.destination),
            "description": f"bqsync {self.command} changed {self.destination} in run {self.run}.",
            "labels": self.labels(),
            "expirationTime": str(self.expires_ms),
        }


@dataclass(frozen=True, kw_only=True)
class ListedRecord:
    """An object record, as tables.list shows it. `key` is the same for each backup of an object."""

    name: ObjectName
    run: str
    token: str
    key: str
    title: str


@dataclass(frozen=True, kw_only=True)
class BackupListing:
    """What a backup dataset holds, oldest first.

    `unreadable` names the runs whose records are damaged or of a later version.
    """

    dataset: DatasetName
    run_records: tuple[RunRecord, ...]
    records: tuple[ListedRecord, ...]
    unreadable: frozenset[str]

    @classmethod
    def read(cls, dataset: DatasetName, entries: Iterable[Json]) -> Self:
        """Sort the reply of tables.list. Clones, and tables with other names, are left out."""
        oldest_first = sorted(entries, key=lambda entry: int(entry.get("creationTime", 0)))
        tables = {entry["tableReference"]["tableId"]: entry for entry in oldest_first}
        run_records, records, unreadable = [], [], set()
        for match in filter(None, map(_NAME.fullmatch, tables)):
            name, entry = dataset.child(match[0]), tables[match[0]]
            run, token, key = match.groups()
            if key:
                title = entry.get("friendlyName") or name.name
                records.append(ListedRecord(name=name, run=run, token=token, key=key, title=title))
            elif found := _read_run_record(run, token, entry):
                run_records.append(found)
            else:
                unreadable.add(run)
        return cls(
            dataset=dataset,
            run_records=tuple(run_records),
            records=tuple(records),
            unreadable=frozenset(unreadable),
        )

    def runs(self) -> list[BackupRun]:
        by_run: dict[str, list[RunRecord]] = {}
        for record in self.run_records:
            by_run.setdefault(record.run, []).append(record)
        return [
            BackupRun(
                run=run,
                # Once the first run's backups have expired, this run stands alone.
                first_run=parts[0].first_run if parts[0].first_run in by_run else run,
                command=parts[0].command,
                destinations=tuple(sorted(part.destination for part in parts)),
                objects=sum(record.run == run for record in self.records),
                started=from_ms(parts[0].created_ms),
                expires=from_ms(parts[0].expires_ms) if parts[0].expires_ms else None,
                ended=all(part.ended for part in parts),
                loss=_total([part.loss for part in parts]),
            )
            for run, parts in by_run.items()
        ]

    def parts_of(self, run: str) -> list[RunRecord]:
        """Return the records of a run, and of the runs that finished its work."""
        return [record for record in self.run_records if run in (record.run, record.first_run)]

    def first_records(self, run: str, destination: DatasetName) -> list[ListedRecord]:
        """Return each object's oldest backup, among those of `parts_of(run)`."""
        runs, token = {part.run for part in self.parts_of(run)}, dataset_token(destination)
        found = (r for r in reversed(self.records) if r.run in runs and r.token == token)
        return list({record.key: record for record in found}.values())


def _total(losses: list[Loss | None]) -> Loss | None:
    return None if None in losses else sum(filter(None, losses), Loss())


def object_key(kind: Kind, name: ObjectName) -> str:
    """Return the digest that names an object's backups. A routine may share a table's name."""
    return digest("routine" if kind is Kind.ROUTINE else "table", name.name)


def record_name(dataset: DatasetName, run: str, kind: Kind, name: ObjectName) -> ObjectName:
    token = dataset_token(name.parent)
    return dataset.child(f"bqsync_backup_{run}_{token}_{object_key(kind, name)}")


def clone_name(record: ObjectName, this_round: RunId) -> ObjectName:
    return replace(record, name=f"{record.name}_{this_round}")


def record_resource(backup: Backup, expires_ms: int) -> Json:
    """Return an object record: an empty table whose column descriptions hold the backup.

    One call writes it whole, it expires as a table does, and it has room for any definition.
    """
    original = backup.original
    document = {
        "version": 1,
        "name": original.name.reference("name"),
        "kind": original.kind.value,
        "resource": original.resource,
        "row_policies": [
            {"name": p.name, "predicate": p.predicate, "grantees": list(p.grantees)}
            for p in original.row_policies or ()
        ],
        "iam": list(backup.iam),
        "authorized_in": [dataset.reference() for dataset in backup.authorized_in],
        "clone": backup.clone.name if backup.clone else None,
        "rows": backup.rows,
        "copy_of": backup.copy_of and backup.copy_of.reference("name"),
    }
    text = base64.b64encode(gzip.compress(json.dumps(document).encode(), mtime=0)).decode()
    fields = [
        {"name": f"part_{n}", "type": "STRING", "description": text[at : at + _PART_LENGTH]}
        for n, at in enumerate(range(0, len(text), _PART_LENGTH), 1)
    ]
    return {
        "friendlyName": original.name.name,
        "description": f"bqsync's backup of the {original.kind} {original.name}.",
        "schema": {"fields": fields},
        "expirationTime": str(expires_ms),
    }


def read_record(name: ObjectName, resource: Json) -> Backup:
    """Return a record's backup. Raises BqsyncError if it is damaged or of a later version."""
    try:
        text = "".join(field["description"] for field in resource["schema"]["fields"])
        document = json.loads(gzip.decompress(base64.b64decode(text)))
        if document["version"] != 1:
            raise BqsyncError(f"its backup {name} was made by a later bqsync; upgrade")
        original = Object(
            ObjectName.of(document["name"], "name"),
            Kind(document["kind"]),
            document["resource"],
            row_policies=tuple(
                RowPolicy(p["name"], p["predicate"], tuple(p["grantees"]))
                for p in document["row_policies"]
            ),
        )
        return Backup(
            original=original,
            clone=name.parent.child(document["clone"]) if document["clone"] else None,
            rows=document["rows"],
            iam=tuple(document["iam"]),
            authorized_in=tuple(map(DatasetName.of, document["authorized_in"])),
            copy_of=ObjectName.of(source, "name") if (source := document.get("copy_of")) else None,
            predates_ledger="copy_of" not in document,
        )
    except (KeyError, TypeError, ValueError, EOFError, OSError, zlib.error) as error:
        raise BqsyncError(f"its backup {name} is damaged") from error


def _read_run_record(run: str, token: str, entry: Json) -> RunRecord | None:
    state = _RUN_STATE.fullmatch((entry.get("labels") or {}).get(_LABEL, ""))
    project, _, dataset = entry.get("friendlyName", "").rpartition(".")
    destination = DatasetName(project, dataset)
    if not state or dataset_token(destination) != token:
        return None
    loss = None
    if figures := _LOSS.fullmatch(entry["labels"].get(_LOSS_LABEL, "")):
        rows, partitions, objects, edits = map(int, figures.groups())
        loss = Loss(rows=rows, partitions=partitions, objects=objects, edits=edits)
    return RunRecord(
        run=run,
        first_run=state[1],
        command=cast(RunCommand, state[2]),
        destination=destination,
        ended=state[3] == "ended",
        created_ms=int(entry["creationTime"]),
        expires_ms=int(entry.get("expirationTime") or 0) or None,
        loss=loss,
    )
