"""A restore: a sync whose sources are a run's backups, under their original names."""

from collections.abc import Collection, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from bqsync.backups.beside import moved_to, read_origins
from bqsync.backups.dataset import check_backup_dataset
from bqsync.backups.protection import check_no_renamed_tag, protection_warnings, with_protection_of
from bqsync.backups.restore_point import RestorePoint, RestorePointReader
from bqsync.backups.store import Backup
from bqsync.compare import diff
from bqsync.config.settings import Settings
from bqsync.errors import BqsyncError, PreflightError, SqlError, UsageError
from bqsync.model import actions
from bqsync.model.matches import Match, match_objects
from bqsync.model.names import DatasetName, ObjectName, Pair
from bqsync.model.objects import Grant, Inventory, Kind, Object, Sides
from bqsync.model.plan import EDITED, NOT_OURS, Outcome, Plan, Risk, State, Step, Subject
from bqsync.model.schema import Json, without
from bqsync.model.scratch import NO_RUN, RunId
from bqsync.model.source import Source, sources_of
from bqsync.planning import security
from bqsync.planning.builder import work_ids
from bqsync.planning.context import Context
from bqsync.planning.desired import Desired, Translator, staleness_warnings, with_own_protection
from bqsync.planning.exposure import check_masks_kept
from bqsync.read.inventory import read_inventory
from bqsync.read.resources import normal_routine, normal_table
from bqsync.run.pipeline import Pipeline, make_context, with_audience
from bqsync.session.scheduler import Task
from bqsync.session.session import Session
from bqsync.sql.rewrite import Reference, rewrite_sql
from bqsync.state.stamps import stamps_of


class RestorePipeline(Pipeline):
    """Plans the rounds of a restore. It is made from a session whose settings have no pairs yet.

    Its own `session` pairs the backup dataset with each dataset that the restore may change.
    With `to`, that is only this dataset, in which nothing that differs is overwritten.
    """

    def __init__(self, unpaired: Session, run: str | None, to: str | None = None) -> None:
        if not run:
            raise UsageError("give the run to undo, or last")
        settings, dataset = unpaired.settings, unpaired.settings.backup_dataset
        assert dataset
        self._reader = RestorePointReader(run, settings.only)
        self._to = None if to is None else DatasetName.parse(to)
        self._point = self._read_point(unpaired)
        destinations = [self._to] if self._to else _destinations(unpaired, self._point)
        if self._to:
            location = (unpaired.connection.catalog.dataset(dataset) or {}).get("location")
            settings = replace(
                settings,
                dst_location=location,
                access="none",
                allow_overwrite=False,
                allow_reverse=False,
            )
        pairs = tuple(Pair(source=dataset, destination=name) for name in destinations)
        paired = replace(settings, pairs=pairs, only=None)
        super().__init__(Session(paired, unpaired.connection, unpaired.report))

    def _read_point(self, session: Session) -> RestorePoint:
        point = self._reader.read(session)
        return moved_to(point, self._to) if self._to else point

    def read(self, datasets: Inventory, run: RunId = NO_RUN) -> Context:
        session = self.session
        check_backup_dataset(session, datasets.sides)
        # The run may have been writing until this one got its leases.
        point = self._point = self._read_point(session)
        if point.started_ms.keys() - {pair.destination for pair in session.settings.pairs}:
            raise PreflightError(f"run {point.run} has gone on to more datasets; restore it again")
        all_sides = tuple(_read_sides(session, point, sides) for sides in datasets.sides)
        inventory = replace(datasets, sides=all_sides)
        # A copy job cannot remove the key that a clone took from the backup dataset.
        uncopyable = frozenset(
            clone.known_as
            for sides in all_sides
            for clone in sources_of(sides.source)
            if clone.key and clone.backup_of and not clone.backup_of.key
        )
        origins = read_origins(session, point)
        translator = BackupTranslator(session.settings, session.bigquery_time(), origins)
        context = make_context(session, inventory, run, translator)
        return replace(context, uncopyable=uncopyable, copy_of=dict(_copies(point, all_sides)))

    def _completed(self, context: Context, plan: Plan) -> Plan:
        session, point, inventory = self.session, self._point, context.inventory
        backups = {Subject(b.original.kind, b.original.name): b for b in point.backups.values()}
        finisher = RestoreFinisher(
            inventory=inventory,
            backups=backups,
            dropped=point.dropped,
            iam=_read_iam(session, inventory, backups),
            left=[*point.failed, *(o for s in inventory.sides for o in self._created_since(s))],
        )
        return finisher.finish(plan)

    def _created_since(self, sides: Sides) -> Iterator[Outcome]:
        point = self._point
        only, failed = self._reader.only, {outcome.subject.name for outcome in point.failed}
        backed_up = {backup.clone or record for record, backup in point.backups.items()}
        for match in match_objects(sides):
            found = match.destination
            if not found or match.source_name in backed_up or found.name in failed:
                continue
            if point.is_newer(found) and (only is None or found.name in only):
                yield Outcome(
                    subject=match.subject,
                    source=None,
                    state=State.SKIPPED,
                    reason=f"created by or after run {point.run}, so it is left in place",
                    code="created-since",
                )


def _copies(
    point: RestorePoint, all_sides: Sequence[Sides]
) -> Iterator[tuple[Subject, ObjectName]]:
    """Yield the source of each object that was a copy. An earlier release's backup has a stamp."""
    backups = {(b.original.kind, b.original.name): b for b in point.backups.values()}
    for match in (match for sides in all_sides for match in match_objects(sides)):
        if backup := backups.get((match.kind, match.destination_name)):
            recorded = match.record.source if match.record else None
            if backup.copy_of:
                yield match.key, backup.copy_of
            elif isinstance(recorded, ObjectName) and backup.predates_ledger:
                # Views and routines had no stamps, and every sync overwrote them.
                has_stamp = bool(stamps_of(backup.original, source=recorded))
                if has_stamp or match.kind is not Kind.TABLE:
                    yield match.key, recorded


def _destinations(session: Session, point: RestorePoint) -> list[DatasetName]:
    """Return the datasets that the run changed, and those that authorized something in them."""
    authorizing = (name for backup in point.backups.values() for name in backup.authorized_in)
    named = sorted({*point.started_ms, *authorizing})
    found = [name for name in named if session.connection.catalog.dataset(name)]
    if missing := sorted(point.started_ms.keys() - found):
        raise PreflightError(*(f"{name} no longer exists; create it again" for name in missing))
    return found


def _read_sides(session: Session, point: RestorePoint, sides: Sides) -> Sides:
    name = sides.destination.name
    backups = {n: b for n, b in point.backups.items() if b.original.name.parent == name}
    sources = [_as_source(b.clone or record, b.original) for record, b in backups.items()]
    if sides.destination.resource:
        sources += _other_materialized_views(session, sides, sources)
    # The destination keeps its own access list, and regains what it lost with a dropped object.
    authorized = (b.original for b in point.backups.values() if name in b.authorized_in)
    regained = (found for found in authorized if Subject(found.kind, found.name) in point.dropped)
    access = [*(sides.destination.resource or {}).get("access", ()), *map(authorization, regained)]
    source = replace(sides.source, resource=(sides.source.resource or {}) | {"access": access})
    alone = Inventory((replace(sides, source=source),))
    (read,) = with_audience(session, read_inventory(session, alone, backups=sources)).sides
    rows = {backup.clone: backup.rows for backup in backups.values() if backup.clone}
    objects = tuple(_checked(found, rows.get(found.name)) for found in read.source.objects)
    return replace(read, source=replace(read.source, objects=objects))


def _as_source(name: ObjectName, original: Object) -> Source:
    """Return a backup as a source. A clone is read as any table is; others are whole as given."""
    return replace(Source.of(original), name=name, backup_of=original)


def _other_materialized_views(
    session: Session, sides: Sides, sources: Sequence[Source]
) -> list[Source]:
    """Let each be its own source, so that it is made again if its base table is rebuilt."""
    catalog, dataset = session.connection.catalog, sides.destination.name
    known = {source.known_as for source in sources if source.kind is not Kind.ROUTINE}
    views = []
    for entry in catalog.tables(dataset):
        name = ObjectName.of(entry["tableReference"])
        wanted = entry.get("type") == Kind.MATERIALIZED_VIEW.name and name not in known
        if wanted and not RunId.of_staging(name.name) and (resource := catalog.table(name)):
            view = Object(name, Kind.MATERIALIZED_VIEW, resource)
            views.append(_as_source(sides.source.name.child(name.name), view))
    return views


def _checked(clone: Object, rows: int | None) -> Object:
    """Give a clone a problem if its rows have changed other than by partition expiry."""
    expires = "expirationMs" in clone.resource.get("timePartitioning", {})
    found = int(clone.resource.get("numRows", 0))
    if rows is None or clone.problem or found == rows or (expires and found < rows):
        return clone
    return replace(
        clone, problem=f"someone has changed it: it had {rows:,} rows, and has {found:,}"
    )


def _read_iam(
    session: Session, inventory: Inventory, wanted: Container[Subject]
) -> dict[Subject, Sequence[Json]]:
    """Return the IAM bindings of the wanted tables and views that exist."""
    found: dict[Subject, Sequence[Json]] = {}

    def read(match: Match) -> None:
        policy = session.connection.catalog.table_iam(match.destination_name)
        found[match.subject] = policy.get("bindings", ())

    tasks = [
        Task(id=str(match.subject), work=partial(read, match))
        for sides in inventory.sides
        for match in match_objects(sides)
        if match.subject in wanted and match.destination and match.kind is not Kind.ROUTINE
    ]
    for name, error in session.run_all("reading", tasks).items():
        if error:
            raise BqsyncError(f"the IAM policy of {name} could not be read: {error}") from error
    return found


class BackupTranslator(Translator):
    """Turns a backup into the object that it was made from. No name, key or tag is mapped.

    With `--to`, `origins` are the tables that were backed up, as they are now, by their new names.
    """

    def __init__(
        self, settings: Settings, now: float, origins: Mapping[ObjectName, Object]
    ) -> None:
        super().__init__(settings, ())
        self._now_ms, self._origins = now * 1000, origins

    def desired(self, match: Match, source: Source) -> Desired:
        assert source.backup_of
        if origin := self._origins.get(match.destination_name):
            check_masks_kept(self.settings, replace(match, destination=origin))
        if (now := origin or match.destination) and not self.settings.allow_unmasked:
            check_no_renamed_tag(now, source.backup_of)
        original = with_protection_of(now, source.backup_of)
        policies, warnings = security.without_deleted_grantees(original.row_policies or ())
        warnings += protection_warnings(restored=original, original=source.backup_of)
        warnings += staleness_warnings(match, original)
        texts = (diff.definition_sql(original.resource), *(p.predicate for p in policies))
        references = tuple(found for sql in texts for found in _references(original, sql))
        if original.kind is Kind.ROUTINE:
            return Desired(normal_routine(original.resource), references=references)
        if original.kind is Kind.EXTERNAL:
            security.check_external(match)
            security.check_external(replace(match, destination=origin))
        resource = _with_key(match, original, normal_table(original.resource))
        if match.destination is None:
            resource |= security.resource_tags(original)
        if "expirationTime" in resource and int(resource["expirationTime"]) < self._now_ms:
            resource = without(resource, "expirationTime")
            warnings.append("its expiry time has passed, so it is restored without one")
        desired = Desired(resource, tuple(policies), references, tuple(warnings))
        # Where the two differ, the destination's own protection stays.
        return replace(with_own_protection(self.settings, match, desired, {}), conflicts=())


@dataclass(frozen=True, kw_only=True)
class RestoreFinisher:
    """Completes the plan of a restore.

    `backups` are by the object that each was made from, and `iam` holds the bindings that those
    objects have now. Only the `dropped` regain theirs. `left` are the outcomes of what is not
    restored.
    """

    inventory: Inventory
    backups: Mapping[Subject, Backup]
    dropped: Container[Subject]
    iam: Mapping[Subject, Sequence[Json]]
    left: Collection[Outcome]

    def finish(self, plan: Plan) -> Plan:
        steps = list(plan.steps)
        work: dict[Subject, list[Step]] = {}
        for step in (step for step in steps if step.risk is not Risk.READ):
            work.setdefault(step.subject, []).append(step)
        outcomes = {outcome.subject: outcome for outcome in plan.outcomes}
        for match in (m for sides in self.inventory.sides for m in match_objects(sides)):
            subject, outcome = match.subject, outcomes.get(match.subject)
            if match.source and outcome and subject in self.backups and _is_restored(outcome):
                steps += self._last_steps(match, work_ids(work.get(subject, ())))
                outcomes[subject] = self._with_iam(match, outcome)
        # Materialized views that have no backup are planned only in case their table is rebuilt.
        outcomes = {s: o for s, o in outcomes.items() if s in self.backups or _is_notable(o)}
        outcomes |= {o.subject: o for o in self.left if o.subject not in work}
        reworded = tuple(map(_for_restore, outcomes.values()))
        # A plan's notes are about options of sync.
        return replace(plan, steps=tuple(steps), outcomes=reworded, notes=())

    def _lost_iam(self, match: Match) -> bool:
        """Whether the object had an IAM policy, was dropped since, and now has none."""
        subject = match.subject
        had_policy = bool(self.backups[subject].iam)
        return subject in self.dropped and had_policy and not self.iam.get(subject)

    def _with_iam(self, match: Match, outcome: Outcome) -> Outcome:
        """Note a lost IAM policy, or warn of a changed one, which stays since that may be meant."""
        if self._lost_iam(match):
            if outcome.state is not State.UNCHANGED:
                return outcome
            return replace(outcome, state=State.UPDATED, reason="its IAM policy is missing")
        then, now = (
            _grants(self.backups[match.subject].iam),
            _grants(self.iam.get(match.subject, ())),
        )
        changes = (
            *(
                f"the grant of {grant} is newer than its backup, and stays"
                for grant in sorted(now - then)
            ),
            *(
                f"the grant of {grant} was revoked, and is not restored"
                for grant in sorted(then - now)
            ),
        )
        return replace(outcome, warnings=(*outcome.warnings, *changes))

    def _last_steps(self, match: Match, needs: tuple[str, ...]) -> Iterator[Step]:
        subject = match.subject
        if self._lost_iam(match):
            yield Step(
                id=f"{subject}: set IAM",
                subject=subject,
                action=actions.SetIam(match.destination_name, self.backups[subject].iam),
                reason="as in its backup",
                risk=Risk.ADD,
                needs=needs,
            )


def authorization(original: Object) -> Json:
    """Return the entry of an access list that authorizes this view or routine."""
    if original.kind is Kind.ROUTINE:
        return {"routine": original.name.reference("routineId")}
    return {"view": original.name.reference()}


def _grants(bindings: Sequence[Json]) -> set[Grant]:
    return {Grant(b["role"], member) for b in bindings for member in b.get("members", ())}


def _for_restore(outcome: Outcome) -> Outcome:
    """Reword the refusals whose advice is for a sync."""
    if outcome.code in (NOT_OURS, EDITED) and outcome.state.is_fault:
        return replace(outcome, reason="it exists, and differs; give --to a new dataset")
    if outcome.code != "detached":
        return outcome
    reason = (
        "it was detached, and may hold newer data than its backups; to put those beside it, give "
        "--to DATASET; to overwrite it, first run "
        f"`bqsync detach SOURCE={outcome.subject.name} --undo`, with the source that it had"
    )
    return replace(outcome, reason=reason)


def _is_notable(outcome: Outcome) -> bool:
    return outcome.state is not State.UNCHANGED or bool(outcome.warnings)


def _is_restored(outcome: Outcome) -> bool:
    return not outcome.state.is_fault and outcome.state is not State.SKIPPED


def _with_key(match: Match, original: Object, resource: Json) -> Json:
    """Give a table its key, or a new one its dataset's default. Other kinds have none to set."""
    if original.kind is not Kind.TABLE:
        return without(resource, "encryptionConfiguration")
    default = match.sides.destination.default_key
    if default and not original.key and match.destination is None:
        return resource | {"encryptionConfiguration": {"kmsKeyName": default}}
    return resource


def _references(original: Object, sql: str) -> tuple[Reference, ...]:
    """Find what must be restored first. SQL that cannot be read is left for BigQuery to judge."""
    resource, project = original.resource, original.name.project
    if resource.get("language", "SQL") != "SQL":
        return ()
    legacy = "view" in resource and resource["view"].get("useLegacySql", True)
    try:
        read = rewrite_sql(
            sql, {}, source_project=project, destination_project=project, legacy=legacy
        )
    except SqlError:
        return ()
    return read.references
