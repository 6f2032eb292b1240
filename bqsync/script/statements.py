"""The SQL of each action, with a gap for what has none, and the ASSERTs that check it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import assert_never

from bqsync.errors import SqlError
from bqsync.kinds import handler
from bqsync.model import actions
from bqsync.model.actions import Ddl, Expected, Gap
from bqsync.model.names import ObjectName
from bqsync.model.objects import Kind
from bqsync.model.partitioning import Partitioning
from bqsync.model.plan import NoRowPolicy, Precondition, SourceAbsent, SourceAsPlanned
from bqsync.model.source import Reading
from bqsync.model.words import counted
from bqsync.report.sync.steps import describe
from bqsync.sql.ddl import tables
from bqsync.sql.partitions import partition_filter
from bqsync.sql.readings import Rows
from bqsync.sql.templates import render
from bqsync.sql.transfer import export_statement

_ADVICE = "render the script again"


def sql_of(action: actions.Action) -> Ddl:
    match action:
        case actions.TakeFingerprints() | actions.ChangeRows() | actions.Rename() | actions.Clone():
            return [action.query.sql]
        case actions.Export(select, folder):
            return [export_statement(select.sql, f"{folder}1/part-*.avro")]
        case actions.CreateDataset(name, resource):
            return tables.create_schema(name, resource)
        case actions.CreateTable(table, kind, resource):
            return tables.create_table(table, kind, resource)
        case actions.UpdateTable(table, kind, resource, changes, before) if changes:
            return tables.alter_table(table, kind, before=before, after=resource, changed=changes)
        case actions.UpdateTable():
            return []
        case actions.SetForeignKeys(table, keys):
            return tables.add_foreign_keys(table, keys)
        case actions.OwnAction():
            return action.sql(repeatable=False)
        case actions.PutRowPolicy(table, policy, exists):
            return tables.create_row_policy(table, policy, replace=exists)
        case actions.DropRowPolicy(table, policy_name):
            return tables.drop_row_policy(table, policy_name)
        case actions.Drop(piece, kind):
            return [Gap(f"delete {piece}")] if piece.partition else handler(kind).drop_sql(action)
        case actions.DropStaging(table, kind):
            return tables.drop_table(table, kind)
        case actions.Copy(source=source, destination=destination):
            return [*_created(action), Gap(f"copy job from {source} to {destination}")]
        case actions.CopyToStaging(sources=sources, table=table):
            return [Gap(f"copy job from {', '.join(map(str, sources))} to {table}")]
        case actions.Load(folders=folders, destination=destination):
            files = ", ".join(map(str, folders))
            return [*_created(action), Gap(f"load job from {files} to {destination}")]
        case actions.Extract(source, folder, file_format):
            return [Gap(f"extract job from {source} to {folder} as {file_format}")]
        case actions.MoveFiles(source=origin, destination=target):
            return [Gap(f"move the files in {origin} to {target}")]
        case actions.RemoveFiles(folder):
            return [Gap(f"remove the files in {folder}")]
        case actions.CopyIntoPlace(staging=staging, table=table):
            return [Gap(f"copy job from {staging} to {table}")]
        case actions.RestoreIam(table=table) | actions.SetIam(table=table):
            return [Gap(f"give {table} the IAM policy that it had before it was dropped")]
        case actions.MarkReady(kind=kind) if kind is not Kind.TABLE:
            return []
        case actions.MarkReady(staging=staging, replaces=table):
            return [Gap(f"give {staging} the IAM policy of {table}, and mark it as ready")]
        case actions.ChangeGrants(name, Kind.TABLE | Kind.VIEW | Kind.EXTERNAL as kind):
            return tables.change_grants(name, kind, add=action.add, remove=action.remove)
        case actions.ChangeAccess() | actions.ChangeGrants():
            return [Gap(grant) for grant in describe(action).details]
        case (
            actions.Checkpoint()
            | actions.CreateLedger()
            | actions.WriteRecords()
            | actions.CompactLedger()
            | actions.SetLabels()
        ):
            return []
        case actions.RecordRun() | actions.BackUp():
            return [Gap(describe(action).phrase())]
        case _:
            assert_never(action)


def _created(job: actions.Copy | actions.Load) -> Ddl:
    return (
        tables.create_table(job.destination.table, Kind.TABLE, job.creates) if job.creates else []
    )


def rows_arrived(
    staging: ObjectName, expected: Expected, partitioning: Partitioning | None = None
) -> str:
    """Return the ASSERT that staging has the expected rows."""
    message = (
        f"fewer than the {counted(expected.rows, 'row')} of {expected.source} arrived; {_ADVICE}"
    )
    return _count(staging, partitioning, None, f">= {expected.rows}", message)


def source_checks(assumed: Precondition | None) -> list[str]:
    """Return the checks that what is to be deleted has not come back at the source."""
    match assumed:
        case NoRowPolicy(table):
            raise SqlError(f"SQL cannot show that {table} has no row policy to lose")
        case SourceAbsent(name, kind) if kind.namespace not in (Kind.TABLE, Kind.ROUTINE):
            raise SqlError(f"SQL cannot show that {name} is still absent")
        case SourceAbsent(name, kind):
            noun = kind.namespace.value
            message = f"{name} is back at the source; {_ADVICE}"
            return [render("script/assert_absent", name=name, noun=noun, message=message)]
        case SourceAsPlanned(planned=source, absent=absent) if absent:
            read = replace(source.reading, replaced=()) if source.reading else source.name
            ids = absent if source.partitioning and source.partitions else None
            message = f"{source.name} has rows again where it had none; {_ADVICE}"
            return [_count(read, source.partitioning, ids, "= 0", message)]
        case _:
            return []


def _count(
    table: ObjectName | Reading,
    partitioning: Partitioning | None,
    ids: Sequence[str] | None,
    comparison: str,
    message: str,
) -> str:
    return render(
        "script/assert_rows",
        rows=Rows.of(table, partitioning),
        condition=partition_filter(partitioning, ids),
        comparison=comparison,
        message=message,
    )
