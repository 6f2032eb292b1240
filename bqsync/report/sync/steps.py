"""A description of each step, in words."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import assert_never

from bqsync.compare import diff
from bqsync.model import actions
from bqsync.model.names import ObjectName
from bqsync.model.objects import Kind
from bqsync.model.partitioning import WHOLE, partition_order
from bqsync.model.plan import Loss, Plan, Risk, Step, Subject
from bqsync.model.schema import Json
from bqsync.model.scratch import RunId
from bqsync.model.words import counted, listed
from bqsync.report.text import format_bytes

_FORMATS = {"AVRO": "Avro", "NEWLINE_DELIMITED_JSON": "JSON"}
_PRINCIPALS = {
    "userByEmail": "user ",
    "groupByEmail": "group ",
    "domain": "domain ",
    "specialGroup": "",
    "iamMember": "",
}
_BOOKKEEPING = (actions.Checkpoint, actions.RecordRun, actions.SetLabels, *actions.LEDGER_ACTIONS)
_PARTITIONS_NAMED = 4


@dataclass(frozen=True, slots=True)
class Description:
    """What an action does, in words.

    `name` is public, as the `action` of a step in JSON. `phrase` fills in `{rows}` in `wording`.
    """

    name: str
    wording: str
    partitions: tuple[str, ...] = ()
    details: tuple[str, ...] = ()
    sql: str | None = None

    def phrase(self, partitions: Sequence[str] | None = None) -> str:
        ids = self.partitions if partitions is None else partitions
        return self.wording.replace("{rows}", _rows(ids), 1)


@dataclass(frozen=True, slots=True)
class StepLine:
    """One step, or several that differ only in their partitions."""

    text: str
    details: tuple[str, ...]
    destructive: bool


def is_bookkeeping(step: Step) -> bool:
    """Tell whether a step only updates bqsync's own records."""
    action = step.action
    if isinstance(action, actions.UpdateTable):
        return not action.changes
    return isinstance(action, _BOOKKEEPING)


def loss_phrases(loss: Loss) -> list[str]:
    """Say what is lost, other than whole objects."""
    edits = f"overwrites {counted(loss.edits, 'partition')} edited at the destination"
    return [*([f"removes {loss.amount}"] if loss.amount else []), *([edits] if loss.edits else [])]


def steps_by_subject(plan: Plan) -> dict[Subject, list[Step]]:
    """Group the steps by object, in their order, without the bookkeeping steps."""
    grouped: dict[Subject, list[Step]] = {}
    for step in plan.steps:
        if not is_bookkeeping(step):
            grouped.setdefault(step.subject, []).append(step)
    return grouped


def step_lines(steps: Iterable[Step], object_reason: str) -> list[StepLine]:
    """Describe one object's steps. Steps that repeat for each partition share one line."""
    similar: dict[object, list[tuple[Step, Description]]] = {}
    for step in steps:
        description = describe(step.action)
        key = (description.wording, description.details, step.reason, step.risk, step.conditional)
        similar.setdefault(key, []).append((step, description))
    return [_line(group, object_reason) for group in similar.values()]


def describe(action: actions.Action) -> Description:
    match action:
        case actions.TakeFingerprints(table, query):
            return Description("fingerprint", f"fingerprint {table}", sql=query.sql)
        case actions.Checkpoint() | actions.WriteRecords():
            return Description("record", "record what is in sync")
        case actions.CreateLedger(table):
            return Description("record", f"create the ledger {table}")
        case actions.CompactLedger():
            return Description("record", "delete the ledger's superseded rows")
        case actions.SetLabels():
            return Description("update", "change bqsync's labels")
        case actions.CreateDataset(_, resource):
            place = f" in {resource['location']}" if "location" in resource else ""
            first = _grants(actions.ChangeAccess(action.dataset, resource.get("access", ())))
            return Description("create", f"create the dataset{place}", details=tuple(first))
        case actions.CreateTable(_, kind, _, staging):
            return Description(
                "create", f"create {'a staging table' if staging else f'the {kind}'}"
            )
        case actions.UpdateTable(changes=changes):
            return Description("update", f"update its {diff.describe(changes) or 'settings'}")
        case actions.SetForeignKeys():
            return Description("update", "set the foreign keys")
        case actions.PutRowPolicy(table, policy):
            grants = tuple(f"grant its rows to {grantee}" for grantee in policy.grantees)
            wording = f"set row access policy {policy.name}{_staged(table, 'on')}"
            return Description("set-row-policy", wording, details=grants)
        case actions.DropRowPolicy(_, name):
            return Description("drop-row-policy", f"drop row access policy {name}")
        case actions.Copy(statement=statement) if statement:
            return Description("copy", "copy the source into a new table", sql=statement.sql)
        case actions.Copy(source=source, destination=target):
            wording = f"copy {{rows}}{_staged(source.table, 'from')}{_into(action)}"
            return Description("copy", wording, _ids(source.partition or target.partition))
        case actions.Clone(query=query):
            return Description("clone", "clone the source into a staging table", sql=query.sql)
        case actions.CopyToStaging(sources=sources):
            partitions = _ids(*(piece.partition for piece in sources))
            return Description("copy", "copy {rows} into the staging table", partitions)
        case actions.Extract(source, _, file_format):
            wording = f"extract {{rows}} as {_FORMATS[file_format]}"
            return Description("extract", wording, _ids(source.partition))
        case actions.Export(select):
            return Description("export", "export rows as Avro, by a query", sql=select.sql)
        case actions.MoveFiles(destination=folder):
            return Description("move-files", f"move the files to gs://{folder.bucket}")
        case actions.Load(destination=target) if not target.partition:
            return Description("load", f"load the files{_into(action)}")
        case actions.Load(destination=target):
            return Description("load", f"load {{rows}}{_into(action)}", _ids(target.partition))
        case actions.ChangeRows(table, query, partitions):
            wording = f"run DML on {{rows}}{_staged(table, 'in')}"
            return Description("dml", wording, _ids(*partitions), sql=query.sql)
        case actions.MarkReady(kind=kind) if kind is not Kind.TABLE:
            return Description("mark-ready", "keep its IAM policy on the staging table")
        case actions.MarkReady():
            return Description("mark-ready", "mark the staging table as ready")
        case actions.RestoreIam() | actions.SetIam():
            return Description("restore-iam", "restore its IAM policy")
        case actions.CopyIntoPlace():
            return Description("copy", "copy the staging table into place")
        case actions.Rename(query=query):
            return Description("rename", "rename the staging table into place", sql=query.sql)
        case actions.Drop(piece, kind):
            wording = "delete {rows}" if piece.partition else f"drop the {kind}"
            return Description("drop", wording, _ids(piece.partition))
        case actions.DropStaging():
            return Description("drop-staging", "drop the staging table")
        case actions.RemoveFiles(folder):
            return Description("remove-files", f"remove the files from gs://{folder.bucket}")
        case actions.OwnAction():
            return Description(*action.describe())
        case actions.ChangeGrants(add=add, remove=remove):
            revoked = (f"revoke {grant.role} from {grant.member}" for grant in remove)
            details = (*(f"grant {grant}" for grant in add), *revoked)
            return Description("change-access", "change its grants", details=details)
        case actions.ChangeAccess():
            return Description("change-access", "change access", details=tuple(_grants(action)))
        case actions.RecordRun():
            return Description("record", "record the run")
        case actions.BackUp(record=record):
            return Description("back-up", f"back it up in {record.parent}")
        case _:
            assert_never(action)


def _line(group: list[tuple[Step, Description]], object_reason: str) -> StepLine:
    step, description = group[0]
    partitions = sorted({p for _, each in group for p in each.partitions}, key=partition_order)
    moved = sum(each.bytes_moved for each, _ in group)
    billed = sum(each.bytes_billed for each, _ in group)
    figures = [
        *loss_phrases(sum((each.loss for each, _ in group), Loss())),
        *([f"{len(group):,} steps"] if len(group) > max(1, len(partitions)) else []),
        *([f"{format_bytes(moved)} moved"] if moved else []),
        *([f"{format_bytes(billed)} billed"] if billed else []),
    ]
    text = description.phrase(partitions)
    text = f"if they differ, {text}" if step.conditional else text
    # The reason for a patch only names the same properties again.
    is_repeat = step.reason == object_reason or isinstance(step.action, actions.UpdateTable)
    text += f": {step.reason}" if step.reason and not is_repeat else ""
    text += f" [{', '.join(figures)}]" if figures else ""
    return StepLine(text, description.details, step.risk is Risk.DESTROY)


def _ids(*partitions: str) -> tuple[str, ...]:
    return tuple(partition for partition in partitions if partition != WHOLE)


def _rows(partitions: Sequence[str]) -> str:
    if not partitions:
        return "all rows"
    if len(partitions) == 1:
        return f"partition {partitions[0]}"
    return f"{counted(len(partitions), 'partition')} ({listed(partitions, _PARTITIONS_NAMED)})"


def _staged(table: ObjectName, preposition: str) -> str:
    return f" {preposition} the staging table" if RunId.of_staging(table.name) else ""


def _into(job: actions.Copy | actions.Load) -> str:
    return _staged(job.destination.table, "into") or (" into a new table" if job.creates else "")


def _grants(change: actions.ChangeAccess) -> Iterator[str]:
    for entry in change.add:
        yield _grant(entry, "grant {} to", "authorize")
    for entry in change.renew:
        yield _grant(entry, "grant {} again to", "reauthorize")
    for entry in change.remove:
        yield _grant(entry, "revoke {} from", "stop authorizing")


def _grant(entry: Json, for_role: str, for_resource: str) -> str:
    condition = (entry.get("condition") or {}).get("expression")
    when = f" when {condition}" if condition else ""
    for key, prefix in _PRINCIPALS.items():
        if key in entry:
            return f"{for_role.format(entry.get('role', 'access'))} {prefix}{entry[key]}{when}"
    for kind in ("view", "routine", "dataset"):
        if kind in entry:
            reference = entry[kind].get("dataset", entry[kind])
            keys = ("projectId", "datasetId", "tableId", "routineId")
            name = ".".join(reference[key] for key in keys if key in reference)
            return f"{for_resource} {kind} {name}{when}"
    return f"{for_resource} {entry}"
