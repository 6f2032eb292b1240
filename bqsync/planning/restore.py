"""What a restore adds to the planner: objects as they were, with their IAM policies."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from bqsync.compare import diff
from bqsync.compare.resources import normal_routine, normal_table
from bqsync.config.settings import Settings
from bqsync.errors import SqlError
from bqsync.model import actions
from bqsync.model.backups import Backup
from bqsync.model.matches import Match, match_objects
from bqsync.model.objects import Grant, Inventory, Kind, Object
from bqsync.model.plan import Outcome, Plan, Risk, State, Step, Subject
from bqsync.model.schema import Json, without
from bqsync.planning import security
from bqsync.planning.builder import work_ids
from bqsync.planning.desired import Desired, Translator, staleness_warnings, with_own_protection
from bqsync.sql.rewrite import Reference, rewrite_sql


class BackupTranslator(Translator):
    """Turns a backup into the object that it was made from. No name, key or tag is mapped."""

    def __init__(self, settings: Settings, now: float) -> None:
        super().__init__(settings, ())
        self._now_ms = now * 1000

    def desired(self, match: Match, source: Object) -> Desired:
        original = source.backup_of
        assert original
        policies, warnings = security.without_deleted_grantees(original.row_policies or ())
        warnings += staleness_warnings(match, original)
        texts = (diff.definition_sql(original.resource), *(p.predicate for p in policies))
        references = tuple(found for sql in texts for found in _references(original, sql))
        if original.kind is Kind.ROUTINE:
            return Desired(normal_routine(original.resource), references=references)
        if original.kind is Kind.EXTERNAL:
            security.check_external(match)
        resource = _with_key(match, original, normal_table(original.resource))
        if match.destination is None:
            resource |= security.resource_tags(original)
        if "expirationTime" in resource and int(resource["expirationTime"]) < self._now_ms:
            resource = without(resource, "expirationTime")
            warnings.append("its expiry time has passed, so it is restored without one")
        desired = Desired(resource, tuple(policies), references, tuple(warnings))
        # Where the two differ, the destination's own protection stays.
        return replace(with_own_protection(self._settings, match, desired, {}), conflicts=())


@dataclass(frozen=True, kw_only=True)
class RestoreFinisher:
    """Completes the plan of a restore.

    `backups` are by the object that each was made from, and `iam` holds the bindings that those
    objects have now. `left` are the outcomes of what is not restored.
    """

    inventory: Inventory
    backups: Mapping[Subject, Backup]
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
        backup, now = self.backups[match.subject], match.destination
        was_dropped = now is None or now.created_ms != backup.original.created_ms
        return was_dropped and bool(backup.iam) and not self.iam.get(match.subject)

    def _with_iam(self, match: Match, outcome: Outcome) -> Outcome:
        """Any other policy stays, since someone may have revoked a grant on purpose."""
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
    """The planner's advice on a detached dataset would name the backup dataset as its source."""
    if outcome.code != "detached":
        return outcome
    reason = (
        "it was detached, and may hold newer data than its backups; to restore anyway, first run "
        f"`bqsync detach SOURCE={outcome.subject.name} --undo`, with the source that it had"
    )
    return replace(outcome, reason=reason)


def _is_notable(outcome: Outcome) -> bool:
    return outcome.state is not State.UNCHANGED or bool(outcome.warnings)


def _is_restored(outcome: Outcome) -> bool:
    return not outcome.state.is_fault and outcome.state is not State.SKIPPED


def _with_key(match: Match, original: Object, resource: Json) -> Json:
    """A materialized view has its base table's key. No new table escapes its dataset's default."""
    if original.kind is not Kind.TABLE:
        return without(resource, "encryptionConfiguration")
    default = match.sides.destination.default_key
    if default and not original.key and (match.destination is None or match.destination.key):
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
