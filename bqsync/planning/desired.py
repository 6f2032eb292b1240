"""What a source object should look like at the destination."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from bqsync.config.settings import Settings
from bqsync.errors import SqlError
from bqsync.kinds import handler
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
from bqsync.planning.given import KEY, TAG, UNKEYED, Given, items_of
from bqsync.planning.reach import Reach
from bqsync.read.resources import fields_of
from bqsync.sql.rewrite import Reference, Rewrite, TokenizedSql, rewrite_sql
from bqsync.sql.templates import identifier, string
from bqsync.state.rules import is_masked

_ENCRYPTION = "encryptionConfiguration"
_EXPIRY = "expirationTime"
# An expiry that was renewed this recently stays, so that a repeated run writes nothing.
_FRESH_EXPIRY_MS, _FRESH_EXPIRY_SHARE = 3_600_000, 0.1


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
    # The ledger's digest of the copy, if `resource` does not show it.
    digest: str = ""
    # What else a saved plan must hold of it, to know it again.
    identity: Json | None = None

    @property
    def fields(self) -> list[Json]:
        return fields_of(self.resource)

    @property
    def key(self) -> str | None:
        return key_of(self.resource)


class Translator:
    """Turns source objects into desired ones. It caches rewritten SQL, as parsing is slow.

    --expire-after counts from `now`. Without that, a copy's expiry is right as it is.
    """

    def __init__(
        self, settings: Settings, sides: Sequence[Sides], now: float | None = None
    ) -> None:
        self.settings, self._now = settings, now
        self._sides, self._reach = sides, Reach(settings, sides)
        self._hazards: dict[tuple[DatasetName, str, bool], tuple[str, ...]] = {}
        self.case_insensitive = [s.source.name for s in sides if s.source.case_insensitive]
        self._rewrites: dict[tuple[DatasetName, str, bool, bool], Rewrite] = {}

    def desired(self, match: Match, source: Source) -> Desired:
        """Return what the copy should be. Raises UnsyncableError for what cannot be carried."""
        if source.refusal:
            raise UnsyncableError(*source.refusal)
        desired = handler(source.kind).desired(self, match, source)
        exposure.check_policy_definitions(self.settings, match, self._sides)
        if expires_ms := self._expiry_ms(match, source):
            return replace(desired, resource=desired.resource | {_EXPIRY: str(expires_ms)})
        return desired

    def _expiry_ms(self, match: Match, source: Source) -> int | None:
        """Return the expiry that --expire-after gives. No copy outlives its source's expiry."""
        lifetime, copy = self.settings.expire_after, match.destination
        if lifetime is None or source.kind.namespace not in (Kind.TABLE, Kind.MODEL):
            return None
        held_ms = int(copy.resource.get(_EXPIRY) or 0) if copy else 0
        if self._now is None:
            return held_ms
        lifetime_ms = int(lifetime.total_seconds() * 1000)
        wanted_ms = int(self._now * 1000) + lifetime_ms
        # BigQuery's clock is known only to the second, so a fresh expiry may lie either side.
        if abs(wanted_ms - held_ms) <= min(_FRESH_EXPIRY_MS, lifetime_ms * _FRESH_EXPIRY_SHARE):
            wanted_ms = held_ms
        return min(wanted_ms, int(source.resource.get(_EXPIRY) or wanted_ms))

    def named_by(self, match: Match) -> list[ObjectName]:
        """Return what the copy's SQL refers to, or nothing if the object cannot be carried."""
        assert match.source
        try:
            return [each.destination for each in self.desired(match, match.source).references]
        except UnsyncableError:
            return []

    def renamed(self, name: ObjectName) -> ObjectName:
        return self.settings.mapping.get(name.parent, name.parent).child(name.name)

    def checked(
        self,
        sides: Sides,
        sql: str,
        *,
        legacy: bool = False,
        qualify: bool = True,
        writes: bool = False,
    ) -> tuple[Rewrite, tuple[str, ...]]:
        """Rewrite a definition and check what it reads. If it `writes`, find its hazards too."""
        new, key = self.rewrite(sides, sql, legacy, qualify), (sides.source.name, sql, writes)
        if key not in self._hazards:
            text = TokenizedSql(sql, legacy=legacy)
            self._reach.check(sides, text, new)
            self._hazards[key] = tuple(self._reach.hazards(sides, text, new)) if writes else ()
        return new, self._hazards[key]

    def check_columns(self, match: Match, source: Source) -> None:
        """Refuse an object with a column that would arrive unmasked."""
        exposure.check_columns_kept(self.settings, match, source)
        if masked := self._masked_copies.get(match.sides.destination.name):
            exposure.check_nothing_new(match, source, masked)

    @cached_property
    def _masked_copies(self) -> dict[DatasetName, Object]:
        """For a run with no masks, a masked copy in each destination that has one in scope."""
        settings = self.settings
        if settings.has_masks or settings.allow_unmasked:
            return {}
        return {
            sides.destination.name: copy
            for sides in self._sides
            for copy in sides.destination.objects
            if is_masked(copy.labels)
            and settings.in_scope(copy.kind, sides.source.name.child(copy.name.name))
        }

    def rewrite(
        self, sides: Sides, sql: str, legacy: bool = False, qualify: bool = True
    ) -> Rewrite:
        key = (sides.source.name, sql, legacy, qualify)
        if key not in self._rewrites:
            try:
                self._rewrites[key] = rewrite_sql(
                    sql,
                    self.settings.mapping,
                    source_project=sides.source.name.project,
                    destination_project=sides.destination.name.project,
                    legacy=legacy,
                    qualify=qualify,
                    case_insensitive=self.case_insensitive,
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


def staleness_warnings(match: Match, source: Object) -> Iterator[str]:
    """Warn that a table's maxStaleness is not synced. Only DDL can set it."""
    wanted = source.resource.get("maxStaleness")
    held = match.destination.resource.get("maxStaleness") if match.destination else None
    if source.kind is Kind.TABLE and wanted != held:
        value = f"INTERVAL {string(wanted)} YEAR TO SECOND" if wanted else "NULL"
        yield (
            "its max_staleness is not synced; before you stream upserts to the copy, run: ALTER "
            f"TABLE {identifier(match.destination_name)} SET OPTIONS (max_staleness = {value})"
        )


def rewrite_warnings(sides: Sides, rewrite: Rewrite) -> Iterator[str]:
    here = sides.destination.location.lower()
    return (str(warning) for warning in rewrite.warnings if warning.region != here)
