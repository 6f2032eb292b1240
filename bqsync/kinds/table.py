"""Tables. `transfer/` plans and moves their rows."""

from collections.abc import Iterator
from dataclasses import replace

from bqsync.compare import diff, schema
from bqsync.compare.changes import Cause, Changes
from bqsync.compare.partitions import PartitionComparison
from bqsync.compare.scans import Comparing, conclude
from bqsync.kinds import Handler
from bqsync.kinds.index import restore_own_indexes
from bqsync.model.actions import Rename
from bqsync.model.matches import Match
from bqsync.model.names import ObjectName
from bqsync.model.objects import Kind, Object
from bqsync.model.partitioning import Partitioning, partitioned_alike
from bqsync.model.plan import PartitionState, skipped
from bqsync.model.schema import Fields, Json, policy_tag, without
from bqsync.model.source import Source
from bqsync.planning import exposure, security
from bqsync.planning.builder import PlanBuilder
from bqsync.planning.context import ObjectSync
from bqsync.planning.desired import Desired, Translator, staleness_warnings, with_own_protection
from bqsync.planning.exposure import rule_warnings
from bqsync.planning.kept_labels import with_kept_labels
from bqsync.read.resources import normal_table
from bqsync.read.rules import rules_for
from bqsync.state.rules import with_rules_label
from bqsync.transfer.tables import TablePlanner, check_table, why_rebuild, with_column_order

# These change neither what a query returns nor who may see it, and few copying tools carry them.
MINOR = ("description", "friendlyName", "labels", "expirationTime")
_COLUMN_WORDS = {"defaultValueExpression": "default", "policyTags": "policy tag"}


class Tables(Handler):
    def desired(self, translator: Translator, match: Match, source: Source) -> Desired:
        if source.is_iceberg and not translator.settings.copies(Kind.ICEBERG):
            reason = "Iceberg tables are not synced unless --copy-types names ICEBERG"
            raise skipped("unsupported", reason)
        if match.destination and match.destination.is_iceberg:
            raise skipped("unsupported", "the destination has an Iceberg table of this name")
        return desired_table(translator, match, source)

    def compare(self, sync: ObjectSync) -> Comparing[Changes | None]:
        """Compare the partitions of a table that can be brought up to date in place."""
        context, table = sync.context, sync.match.destination
        if not (table and table.kind is Kind.TABLE and context.settings.copy_data):
            return None
        check_table(sync)
        if why_rebuild(context, table, with_column_order(sync, table)):
            return None
        comparing = PartitionComparison(
            settings=context.settings,
            match=sync.match,
            source=sync.source,
            destination=table,
            prices=context.prices,
            now=context.now,
            unproven=sync.unproven,
        ).changes()
        if context.runner.trusts_fingerprints:
            return (yield from comparing)
        changes = replace(conclude(comparing, None), scans=[])
        for name in changes.having(PartitionState.UNDECIDED):
            changes.copy(name, Cause.MAY_DIFFER)
        return changes

    def plan(self, builder: PlanBuilder, sync: ObjectSync) -> None:
        TablePlanner(builder=builder, **vars(sync)).plan()
        if sync.source.is_iceberg:
            builder.leave_unfinished()
        if any(isinstance(step.action, Rename) for step in builder.steps):
            restore_own_indexes(builder, sync.match)

    def differences(self, source: Source, destination: Object, desired: Desired) -> list[str]:
        patch = without(patch_to(destination, desired), "schema", "encryptionConfiguration", *MINOR)
        found = list(_columns(destination.fields, desired.fields))
        partitioning = Partitioning.of(desired.resource)
        if not partitioned_alike(destination.partitioning, partitioning):
            found.append(_instead("its partitioning", destination.partitioning, partitioning))
            patch = without(patch, "timePartitioning")
        if destination.key != desired.key:
            found.append(_instead("its encryption key", destination.key, desired.key))
        if diff.foreign_keys(destination.resource) != diff.foreign_keys(desired.resource):
            found.append("its foreign keys differ")
        found += _row_policies(destination, desired)
        return [*found, *(f"its {diff.describe({key: None})} differs" for key in patch)]

    def minor_differences(self, destination: Object, desired: Desired) -> str:
        return minor_in(patch_to(destination, desired))


HANDLER = Tables()


def desired_table(translator: Translator, match: Match, source: Source) -> Desired:
    """Return what the copy of a table or external table should be."""
    settings = translator.settings
    resource = with_kept_labels(settings, match, normal_table(source.resource))
    resource = without(resource, "biglakeConfiguration", "managedTableType")
    sides, destination = match.sides, match.destination
    assert source.reading or not rules_for(settings, match), "rules were not applied"
    translator.check_columns(match, source)
    resource = with_rules_label(
        resource, source.reading, destination.labels if destination else None
    )
    fields, stripped = security.map_tags(settings, sides, source.fields)
    if fields:
        resource["schema"] = {"fields": fields}
    key = security.destination_key(settings, sides, source.key)
    if key and source.kind is Kind.TABLE:
        resource["encryptionConfiguration"] = {"kmsKeyName": key}
    if keys := diff.foreign_keys(resource):
        mapped = [_foreign_key(translator, key) for key in keys]
        resource["tableConstraints"] = resource["tableConstraints"] | {"foreignKeys": mapped}
    warnings = [*staleness_warnings(match, source), *rule_warnings(settings, source)]
    policies, left_out = security.without_deleted_grantees(source.row_policies or ())
    warnings += left_out
    rewrites = {p: translator.rewrite(sides, p.predicate) for p in policies}
    for policy, new in rewrites.items():
        named = [(r, r.source.parent in translator.case_insensitive) for r in new.references]
        exposure.check_row_policy(settings, match, policy.name, policy.predicate, named)
    desired = Desired(
        resource,
        tuple(replace(policy, predicate=new.sql) for policy, new in rewrites.items()),
        tuple(reference for new in rewrites.values() for reference in new.references),
        tuple(warnings),
    )
    return with_own_protection(settings, match, desired, stripped)


def patch_to(destination: Object, desired: Desired) -> Json:
    return diff.table_patch(
        destination.kind, destination=destination.resource, desired=desired.resource
    )


def minor_in(patch: Json) -> str:
    """Name the changes in a patch that `verify` does not count as differences."""
    keys = [key for key in patch if key in MINOR]
    return diff.describe(dict.fromkeys(keys + ["column descriptions"] * ("schema" in patch)))


def _foreign_key(translator: Translator, key: Json) -> Json:
    table = translator.renamed(ObjectName.of(key["referencedTable"]))
    return key | {"referencedTable": table.reference()}


def _columns(destination: Fields, desired: Fields) -> Iterator[str]:
    for found in schema.column_differences(destination=destination, desired=desired):
        if found.destination is None:
            yield f"column {found.column} is missing"
        elif found.desired is None:
            yield f"column {found.column} is only at the destination"
        else:
            fields = found.destination, found.desired
            for key in (key for key in found.keys if key != "description"):
                values = (policy_tag(f) if key == "policyTags" else f.get(key) for f in fields)
                what = _COLUMN_WORDS.get(key, key)
                yield _instead(f"the {what} of column {found.column}", *values)


def _row_policies(destination: Object, desired: Desired) -> Iterator[str]:
    if destination.row_policies is None:
        return
    existing = {policy.name: policy for policy in destination.row_policies}
    for wanted in desired.row_policies:
        policy = existing.get(wanted.name)
        if policy is None:
            yield f"row policy {wanted.name} is missing"
        elif (policy.predicate, set(policy.grantees)) != (wanted.predicate, set(wanted.grantees)):
            yield f"row policy {wanted.name} differs"


def _instead(subject: str, existing: object, wanted: object) -> str:
    return f"{subject} is {existing or 'not set'}, and should be {wanted or 'unset'}"
