"""The SQL that does each step in full, rows included, and does no harm when it runs again.

Its plan is made for a `Runner` that has only SQL, and so keeps to the routes that have a SQL form.
"""

from collections.abc import Mapping, Sequence

from bqsync.errors import SqlError
from bqsync.kinds.routine import noun_of
from bqsync.model import actions
from bqsync.model.actions import Ddl, Load
from bqsync.model.names import DatasetName, Folder, ObjectName
from bqsync.model.objects import Grant, Inventory, Kind
from bqsync.model.plan import Plan, SourceAsPlanned, Step
from bqsync.model.schema import Json, normal_fields, policy_tags
from bqsync.model.scratch import NO_RUN, RunId
from bqsync.model.source import sources_of
from bqsync.planning.context import Context
from bqsync.script.statements import rows_arrived, source_checks, sql_of
from bqsync.sql.ddl import options, tables
from bqsync.sql.ddl.parts import column
from bqsync.sql.templates import render, string
from bqsync.sql.transfer import export_statement

# The grants on each table or view that is replaced, or why they could not be read.
Iam = Mapping[ObjectName, Sequence[Grant] | str]
_EXPIRY = "expiration_timestamp"
_STAGING_OPTIONS = {_EXPIRY: "TIMESTAMP_ADD(CURRENT_TIMESTAMP(), INTERVAL 7 DAY)"}
_EXPORTED_AT = {"name": "_bqsync_exported_at", "type": "INTEGER", "mode": "NULLABLE"}
_TABLE_TYPES = {Kind.TABLE: ["BASE TABLE", "CLONE"], Kind.MATERIALIZED_VIEW: ["MATERIALIZED VIEW"]}
_GRANTABLE = (Kind.TABLE, Kind.VIEW, Kind.EXTERNAL)


class DataStatements:
    """Gives the SQL of a plan's steps, which must come in the plan's order.

    `unmovable` names the source tables that no statement may read, each with the reason.
    """

    def __init__(self, inventory: Inventory, iam: Iam, unmovable: Mapping[ObjectName, str]) -> None:
        destinations = [sides.destination for sides in inventory.sides]
        self._iam, self._unmovable = iam, unmovable
        self._datasets: dict[DatasetName, Json] = {d.name: d.resource or {} for d in destinations}
        self._tables = {
            found.name: found.resource
            for dataset in destinations
            for found in dataset.objects
            if found.kind is Kind.TABLE
        }
        # Tables that were copied or swapped in, and lack their own options and primary key.
        self._unsettled: set[ObjectName] = set()

    def of(self, step: Step) -> Ddl:
        """Return a step's SQL. Raises SqlError if it has no form that is safe."""
        # This raises for a precondition that SQL cannot check.
        source_checks(step.precondition)
        if (source := _table_read(step.action)) and source in self._unmovable:
            raise SqlError(self._unmovable[source])
        match action := step.action:
            case actions.CreateDataset(name, resource):
                self._datasets[name] = resource
                return sql_of(action)
            case actions.CreateTable():
                return self._create(action)
            case actions.CreateLedger(table, resource):
                return self._create(actions.CreateTable(table, Kind.TABLE, resource))
            case actions.UpdateTable():
                return self._update(action)
            case actions.SetForeignKeys(table, keys):
                return tables.set_foreign_keys(table, self._tables.get(table, {}), keys)
            case actions.OwnAction():
                return action.sql(repeatable=True)
            case actions.PutRowPolicy(table, policy):
                return tables.create_row_policy(table, policy, replace=True)
            case actions.Copy():
                return self._copy(action)
            case actions.Checkpoint():
                return _check_copy(step)
            case actions.Export(select, folder):
                dated = render("script/dated_rows", select=select.sql, column=_EXPORTED_AT["name"])
                return [export_statement(dated, _uri(folder))]
            case actions.Load():
                return _load(action)
            case actions.ChangeRows(table, query, expected=expected) if expected:
                return [query.sql, rows_arrived(table, expected)]
            case actions.MarkReady():
                return self._mark_ready(action)
            case actions.RestoreIam(staging=trial, table=table):
                _require_own(trial)
                return self._grants(table, table, step.subject.kind)
            case actions.Rename(staging=staging, table=table):
                _require_own(staging)
                self._unsettled.add(table)
                return sql_of(action)
            case actions.Drop():
                return _drop(action, step.subject.kind)
            case actions.DropStaging(table) if not _is_own(table):
                # A script takes no lease, so it cannot know that the table's run has ended.
                return []
            case actions.RemoveFiles():
                return []
            case _:
                return sql_of(action)

    def _create(self, action: actions.CreateTable) -> Ddl:
        name, kind, resource = action.table, action.kind, action.resource
        if policy_tags(tables.fields_of(resource)):
            raise SqlError("DDL cannot set its policy tags")
        dataset, changes = self._datasets[name.parent], dict[str, str]()
        # Setting a staging table's expiry as it is created saves one of its five updates.
        at_once = _STAGING_OPTIONS if action.staging and kind is Kind.TABLE else {}
        if action.staging:
            changes |= {} if at_once else _STAGING_OPTIONS
        elif dataset.get("defaultTableExpirationMs") and "expirationTime" not in resource:
            changes[_EXPIRY] = "NULL"
        timed = resource.get("timePartitioning")
        if timed and dataset.get("defaultPartitionExpirationMs") and "expirationMs" not in timed:
            changes["partition_expiration_days"] = "NULL"
        if kind is Kind.EXTERNAL and changes.pop(_EXPIRY, None) == "NULL":
            raise SqlError("DDL cannot keep its dataset's default expiry from it")
        return [
            *(tables.drop_table(name, kind) if action.staging else ()),
            *tables.create_table(name, kind, resource, repeatable=True, more=at_once),
            *tables.set_options(name, kind, changes),
        ]

    def _copy(self, action: actions.Copy) -> Ddl:
        """Return a table copy without the source's labels, which may hold bqsync's own."""
        name, is_staging = action.destination.table, action.creates is None
        copy = render(
            "script/copy_table",
            name=name,
            source=action.source.table,
            replace=is_staging,
            options={"labels": "[]"} | (_STAGING_OPTIONS if is_staging else {}),
        )
        self._unsettled.add(name)
        # A table with a primary key cannot be renamed.
        return [copy, *(tables.set_primary_key(name, {}) if is_staging else ())]

    def _update(self, action: actions.UpdateTable) -> Ddl:
        name, resource = action.table, action.resource
        wanted = {"labels": "[]", _EXPIRY: "NULL"} | options.option_values(resource, options.TABLE)
        if name in self._unsettled:
            self._unsettled.remove(name)
            wanted.pop("kms_key_name", None)
            return [
                *tables.set_options(name, Kind.TABLE, wanted),
                *(tables.set_primary_key(name, resource) if "tableConstraints" in resource else ()),
            ]
        found: Ddl = []
        if action.changes:
            found += tables.alter_table(
                name,
                action.kind,
                before=action.before,
                after=resource,
                changed=action.changes,
                repeatable=True,
            )
        return found

    def _mark_ready(self, action: actions.MarkReady) -> Ddl:
        """Return a replacement's grants. One that SQL cannot give fails here, before any drop."""
        grants = self._grants(action.replaces, action.staging, action.kind)
        if action.kind is not Kind.TABLE:
            return []
        return [*grants, *tables.set_options(action.staging, Kind.TABLE, {_EXPIRY: "NULL"})]

    def _grants(self, old: ObjectName, name: ObjectName, kind: Kind) -> Ddl:
        grants = self._iam.get(old, ())
        if isinstance(grants, str):
            raise SqlError(f"its IAM policy could not be read: {grants}")
        if any(kind not in _GRANTABLE or "_withcond_" in grant.role for grant in grants):
            raise SqlError("GRANT cannot restore its IAM policy")
        kept = [grant for grant in grants if not grant.member.startswith("deleted:")]
        return tables.change_grants(name, kind, add=kept, remove=())


def _table_read(action: actions.Action) -> ObjectName | None:
    if isinstance(action, actions.Export | actions.ChangeRows):
        return action.expected.source if action.expected else None
    return action.source.table if isinstance(action, actions.Copy) else None


def _check_copy(step: Step) -> Ddl:
    assumed = step.precondition
    if not isinstance(assumed, SourceAsPlanned) or not assumed.staged:
        return []
    source = assumed.planned
    expected = actions.Expected(source.name, source.modified_ms, source.rows)
    return [rows_arrived(assumed.staged, expected, source.partitioning)]


def _load(action: actions.Load) -> Ddl:
    name, (folder,) = action.destination.table, action.folders
    return [
        render("ddl/add_columns", name=name, columns=[column(_EXPORTED_AT)], if_missing=False),
        render(
            "script/load_rows",
            name=name,
            columns=[column(field) for field in (*normal_fields(action.fields), _EXPORTED_AT)],
            options={"kms_key_name": string(action.key)} if action.key else {},
            uri=_uri(folder),
        ),
        render("script/keep_newest_rows", name=name, column=_EXPORTED_AT["name"]),
        rows_arrived(name, action.expected),
    ]


def _drop(action: actions.Drop, becomes: Kind) -> Ddl:
    """Return a DROP that checks the type first, as a second run meets the new object."""
    name, kind = action.piece.table, action.kind
    if action.successor:
        _require_own(action.successor)
    (statement,) = sql_of(action)
    if kind is Kind.ROUTINE:
        noun, types = "routine", [noun_of(action.routine_type)]
    elif kind is not becomes:
        noun, types = "table", _TABLE_TYPES.get(kind, [kind.name])
    else:
        return [statement]
    guarded = render("script/if_of_type", name=name, noun=noun, types=types, statement=statement)
    return [guarded, *(tables.drop_table(name, Kind.TABLE) if action.successor else ())]


def _uri(folder: Folder) -> str:
    return f"{folder}part-*.avro"


def _is_own(staging: ObjectName) -> bool:
    return RunId.of_staging(staging.name) == NO_RUN


def _require_own(staging: ObjectName) -> None:
    if not _is_own(staging):
        raise SqlError("a sync was stopped while replacing it, and only a sync can finish that")


def unmovable(context: Context, plan: Plan) -> dict[ObjectName, str]:
    """Say of each source table whose rows a script cannot move why that is."""
    found = {}
    for step in plan.steps:
        if isinstance(step.action, Load) and step.bytes_moved > context.settings.max_load_bytes:
            found[step.action.expected.source] = "one load would take more than --max-load-bytes"
    if context.settings.as_of:
        for table in (o for sides in context.inventory.sides for o in sources_of(sides.source)):
            if table.kind is Kind.TABLE and not table.is_past:
                found[table.name] = "time travel cannot read it as of that instant"
    return found
