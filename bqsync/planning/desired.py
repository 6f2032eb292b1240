"""What a source object should look like at the destination."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from bqsync.compare import diff
from bqsync.config.settings import Settings
from bqsync.errors import SqlError
from bqsync.kinds.model import descriptive
from bqsync.model.matches import Match
from bqsync.model.names import DatasetName, ObjectName
from bqsync.model.objects import Kind, Object, RowPolicy, Sides, key_of
from bqsync.model.plan import State, UnsyncableError
from bqsync.model.schema import (
    Json,
    Path,
    folded,
    map_fields,
    policy_tag,
    policy_tags,
    walk,
    without,
)
from bqsync.model.source import Source
from bqsync.planning import exposure, security
from bqsync.planning.exposure import rule_warnings
from bqsync.planning.given import KEY, TAG, UNKEYED, Given, items_of
from bqsync.planning.kept_labels import with_kept_labels
from bqsync.planning.reach import Reach
from bqsync.read.resources import fields_of, normal_routine, normal_table
from bqsync.read.rules import rules_for
from bqsync.sql.rewrite import Reference, Rewrite, TokenizedSql, rewrite_sql
from bqsync.sql.templates import identifier, string
from bqsync.state.rules import is_masked, with_rules_label

_NOT_CARRIED = {
    Kind.MODEL: "models are not synced unless --copy-types names MODEL",
    Kind.SNAPSHOT: "snapshots are not synced; restore it to a table to have it copied",
    Kind.UNKNOWN: "bqsync does not know this kind of object",
}
_ENCRYPTION = "encryptionConfiguration"
_NOT_SQL = "its code is not SQL, so what it writes can be neither checked nor renamed"
_CONNECTIONS = {
    "remoteFunctionOptions": "connection",
    "sparkOptions": "connection",
    "externalRuntimeOptions": "runtimeConnection",
}


@dataclass(frozen=True)
class Desired:
    """An object as it should be at the destination, with every name, key and tag mapped.

    `hazards` are the ways in which a procedure could write outside the destinations.
    `offered` has the digests of the protection that comes from the source, and `conflicts` says
    where the destination's own stands in its way.
    """

    resource: Json
    row_policies: tuple[RowPolicy, ...] = ()
    references: tuple[Reference, ...] = ()
    warnings: tuple[str, ...] = ()
    hazards: tuple[str, ...] = ()
    offered: frozenset[str] = frozenset()
    conflicts: tuple[str, ...] = ()
    has_forced_key: bool = False

    @property
    def fields(self) -> list[Json]:
        return fields_of(self.resource)

    @property
    def key(self) -> str | None:
        return key_of(self.resource)


class Translator:
    """Turns source objects into desired ones. It caches rewritten SQL, as parsing is slow."""

    def __init__(self, settings: Settings, sides: Sequence[Sides]) -> None:
        self._settings = settings
        self._sides, self._reach = sides, Reach(settings, sides)
        self._hazards: dict[tuple[DatasetName, str, bool], tuple[str, ...]] = {}
        self._case_insensitive = [s.source.name for s in sides if s.source.case_insensitive]
        self._rewrites: dict[tuple[DatasetName, str, bool, bool], Rewrite] = {}

    def desired(self, match: Match, source: Source) -> Desired:
        """Raises UnsyncableError for what cannot be carried."""
        if source.refusal:
            raise UnsyncableError(*source.refusal)
        if source.kind is Kind.MODEL and Kind.MODEL in self._settings.copy_types:
            self._check_columns(match, source)
            return Desired(with_kept_labels(self._settings, match, descriptive(source.resource)))
        if source.kind in _NOT_CARRIED:
            raise _skip("unsupported", _NOT_CARRIED[source.kind])
        if source.kind is Kind.ROUTINE:
            return self._routine(match.sides, normal_routine(source.resource))
        resource = with_kept_labels(self._settings, match, normal_table(source.resource))
        if source.kind in (Kind.VIEW, Kind.MATERIALIZED_VIEW):
            return self._view(match.sides, resource)
        if "biglakeConfiguration" in resource:
            raise _skip("unsupported", "Iceberg tables keep their rows in a bucket of their own")
        if source.kind is Kind.EXTERNAL and match.sides.crosses:
            raise _skip(
                "regional",
                "its files and connection stay in the source's location; "
                "copy the files, and define the table over them",
            )
        if source.kind is Kind.EXTERNAL:
            security.check_external(match)
        return self._table(match, source, resource)

    def renamed(self, name: ObjectName) -> ObjectName:
        return self._settings.mapping.get(name.parent, name.parent).child(name.name)

    def _table(self, match: Match, source: Source, resource: Json) -> Desired:
        sides, destination = match.sides, match.destination
        assert source.reading or not rules_for(self._settings, match), "rules were not applied"
        self._check_columns(match, source)
        resource = with_rules_label(
            resource, source.reading, destination.labels if destination else None
        )
        fields, stripped = security.map_tags(self._settings, sides, source.fields)
        if fields:
            resource["schema"] = {"fields": fields}
        key = security.destination_key(self._settings, sides, source.key)
        if key and source.kind is Kind.TABLE:
            resource["encryptionConfiguration"] = {"kmsKeyName": key}
        if keys := diff.foreign_keys(resource):
            mapped = [self._foreign_key(key) for key in keys]
            resource["tableConstraints"] = resource["tableConstraints"] | {"foreignKeys": mapped}
        warnings = [*staleness_warnings(match, source), *rule_warnings(self._settings, source)]
        policies, left_out = security.without_deleted_grantees(source.row_policies or ())
        warnings += left_out
        rewrites = {p: self._rewrite(sides, p.predicate) for p in policies}
        for policy, new in rewrites.items():
            named = [(r, r.source.parent in self._case_insensitive) for r in new.references]
            exposure.check_row_policy(self._settings, match, policy.name, policy.predicate, named)
        desired = Desired(
            resource,
            tuple(replace(policy, predicate=new.sql) for policy, new in rewrites.items()),
            tuple(reference for new in rewrites.values() for reference in new.references),
            tuple(warnings),
        )
        return with_own_protection(self._settings, match, desired, stripped)

    def _foreign_key(self, key: Json) -> Json:
        table = self.renamed(ObjectName.of(key["referencedTable"]))
        return key | {"referencedTable": table.reference()}

    def _view(self, sides: Sides, resource: Json) -> Desired:
        section = "view" if "view" in resource else "materializedView"
        view = resource[section]
        legacy = view.get("useLegacySql", False)
        new, _ = self._checked(sides, view["query"], legacy=legacy, qualify=False)
        # A materialized view takes the key of its base table.
        resource = without(resource, "encryptionConfiguration")
        resource[section] = view | {"query": new.sql}
        return Desired(resource, (), new.references, tuple(_warnings(sides, new)))

    def _routine(self, sides: Sides, resource: Json) -> Desired:
        if sides.crosses and (connection := routine_connection(resource)):
            raise _skip(
                "regional",
                f"it needs the connection {connection}, which stays in the source's "
                f"location; create it by hand over one in {sides.destination.location}",
            )
        body, procedure = resource.get("definitionBody", ""), _is_procedure(resource)
        if resource.get("language", "SQL") != "SQL":
            return Desired(resource, hazards=(_NOT_SQL,) if procedure else ())
        if not body:
            return Desired(resource)
        new, hazards = self._checked(sides, body, writes=procedure)
        return Desired(
            resource | {"definitionBody": new.sql},
            references=new.references,
            warnings=tuple(_warnings(sides, new)),
            hazards=hazards,
        )

    def _checked(
        self,
        sides: Sides,
        sql: str,
        *,
        legacy: bool = False,
        qualify: bool = True,
        writes: bool = False,
    ) -> tuple[Rewrite, tuple[str, ...]]:
        """Rewrite a definition and check what it reads. If it `writes`, find its hazards too."""
        new, key = self._rewrite(sides, sql, legacy, qualify), (sides.source.name, sql, writes)
        if key not in self._hazards:
            text = TokenizedSql(sql, legacy=legacy)
            self._reach.check(sides, text, new)
            self._hazards[key] = tuple(self._reach.hazards(sides, text, new)) if writes else ()
        return new, self._hazards[key]

    def _check_columns(self, match: Match, source: Source) -> None:
        exposure.check_columns_kept(self._settings, match, source)
        if masked := self._masked_copies.get(match.sides.destination.name):
            exposure.check_nothing_new(match, source, masked)

    @cached_property
    def _masked_copies(self) -> dict[DatasetName, Object]:
        """For a run with no masks, a masked copy in each destination that has one in scope."""
        settings = self._settings
        if settings.has_masks or settings.allow_unmasked:
            return {}
        return {
            sides.destination.name: copy
            for sides in self._sides
            for copy in sides.destination.objects
            if is_masked(copy.labels)
            and settings.in_scope(copy.kind, sides.source.name.child(copy.name.name))
        }

    def _rewrite(
        self, sides: Sides, sql: str, legacy: bool = False, qualify: bool = True
    ) -> Rewrite:
        key = (sides.source.name, sql, legacy, qualify)
        if key not in self._rewrites:
            try:
                self._rewrites[key] = rewrite_sql(
                    sql,
                    self._settings.mapping,
                    source_project=sides.source.name.project,
                    destination_project=sides.destination.name.project,
                    legacy=legacy,
                    qualify=qualify,
                    case_insensitive=self._case_insensitive,
                )
            except SqlError as error:
                reason = f"its SQL could not be read: {error}"
                raise UnsyncableError("unreadable-sql", reason, State.FAILED) from error
        return self._rewrites[key]


def with_own_protection(
    settings: Settings, match: Match, desired: Desired, stripped: Mapping[Path, str]
) -> Desired:
    """Add the tags and the key that the destination has, and that bqsync may not remove.

    A column whose source tag is `stripped` keeps whichever tag it has.
    """
    assert match.source
    given, old = Given.of(settings, match), match.destination
    wanted = {folded(path): tag for path, tag in policy_tags(desired.fields).items()}
    bare, conflicts = {folded(path) for path in stripped}, []
    # A dataset's default key does not come from the source.
    offered = desired.resource if match.source.key else without(desired.resource, _ENCRYPTION)
    items = items_of(Object(match.destination_name, match.kind, offered, {}, desired.row_policies))

    def own(path: Path, field: Json) -> Json:
        tag, name = policy_tag(field), folded(path)
        if name not in bare and given.may_remove(TAG, name, tag):
            return without(field, "policyTags")
        if tag and wanted.get(name, tag) != tag:
            column = ".".join(path)
            conflicts.append(
                f"the policy tag of column {column} is {tag}, and should be {wanted[name]}"
            )
        return field

    resource = security.with_tags(desired.resource, map_fields(old.fields if old else [], own))
    kept = security.row_policies_to_keep(given, desired.row_policies, old)
    conflicts += (f"row policy {p.name} differs" for p in desired.row_policies if p not in kept)
    is_forced = False
    if old and old.key and old.kind is match.kind is Kind.TABLE:
        is_intact = match.is_own and old.partitions.keys() <= match.own_partitions.keys()
        is_forced = UNKEYED in given.items and is_intact and not desired.key
        is_mapped = match.source.key in settings.kms_keys
        if is_forced or not (is_mapped or given.may_remove(KEY, old.key)):
            resource = resource | {_ENCRYPTION: {"kmsKeyName": old.key}}
    tagged = {folded(path) for path in policy_tags(fields_of(resource))}
    warnings = [
        f"column {'.'.join(path)} arrives without its policy tag; "
        f"map it with --policy-tag {tag}=TAG"
        for path, tag in stripped.items()
        if folded(path) not in tagged
    ]
    untagged = {folded(path) for path, _ in walk(desired.fields)} - tagged
    warnings += (
        f"column {'.'.join(path)} loses its policy tag, as the source has none"
        for path in policy_tags(old.fields if old else [])
        if folded(path) in untagged
    )
    return replace(
        desired,
        resource=resource,
        warnings=(*warnings, *desired.warnings),
        offered=frozenset(items),
        conflicts=tuple(conflicts),
        has_forced_key=is_forced,
    )


def routine_connection(resource: Json) -> str | None:
    found = (resource.get(section, {}).get(key) for section, key in _CONNECTIONS.items())
    return next(filter(None, found), None)


def _is_procedure(routine: Json) -> bool:
    return routine.get("routineType") == "PROCEDURE"


def staleness_warnings(match: Match, source: Source) -> Iterator[str]:
    """Only DDL sets maxStaleness on a table, and it has no effect until upserts are streamed."""
    wanted = source.resource.get("maxStaleness")
    held = match.destination.resource.get("maxStaleness") if match.destination else None
    if source.kind is Kind.TABLE and wanted != held:
        value = f"INTERVAL {string(wanted)} YEAR TO SECOND" if wanted else "NULL"
        yield (
            "its max_staleness is not synced; before you stream upserts to the copy, run: ALTER "
            f"TABLE {identifier(match.destination_name)} SET OPTIONS (max_staleness = {value})"
        )


def _warnings(sides: Sides, rewrite: Rewrite) -> Iterator[str]:
    here = sides.destination.location.lower()
    return (str(warning) for warning in rewrite.warnings if warning.region != here)


def _skip(code: str, reason: str) -> UnsyncableError:
    return UnsyncableError(code, reason, State.SKIPPED)
