"""Dataset access entries: which to grant, which to revoke, and which to grant again."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from bqsync.compare.scans import is_protected
from bqsync.config.settings import Settings
from bqsync.model.actions import ChangeAccess
from bqsync.model.ledger import record_key
from bqsync.model.names import DatasetName, ObjectName
from bqsync.model.objects import Dataset, Kind, Sides
from bqsync.model.plan import Risk, State, Subject, UnsyncableError
from bqsync.model.schema import Json
from bqsync.planning.builder import ObjectPlan, PlanBuilder, work_ids
from bqsync.planning.context import Context
from bqsync.planning.given import ENTRY, FAILBACK, Given, item
from bqsync.planning.saved.file import NOT_IN_PLAN

_ROLES = {
    "roles/bigquery.dataOwner": "OWNER",
    "roles/bigquery.dataEditor": "WRITER",
    "roles/bigquery.dataViewer": "READER",
}
_PROJECT_GROUPS = ("projectOwners", "projectWriters", "projectReaders")
PUBLIC = ("allUsers", "allAuthenticatedUsers")
# How long BigQuery goes on listing an authorization that has lapsed.
_LAPSED_ENTRY_SECONDS = 24 * 3600
_PROJECT_OWNERS = {"role": "OWNER", "specialGroup": "projectOwners"}

# By `Match.key`.
Plans = Mapping[Subject, ObjectPlan]


def plan_access(
    builder: PlanBuilder, context: Context, sides: Sides, plans: Plans, after: Sequence[str]
) -> tuple[str, ...]:
    """Add the changes to an access list. Return the steps that must come before any new row."""
    given = _given(context.settings, sides)
    builder.note(given=given.items)
    settings, existing = context.settings, _entries(sides.destination.resource)
    redefined = [entry for entry in existing if _is_redefined(entry, plans)]
    if settings.access != "none":
        redefined += lacking(
            (e for e in existing if _may_have_lapsed(context, sides, e)), redefined
        )
    if settings.access == "none":
        builder.warn(*(f"{granted(e)} changes, and must be authorized again" for e in redefined))
        _refuse_if_public(builder, context.settings, sides)
        return ()
    source = _source_entries(context.settings, sides)
    if not source:
        builder.warn(f"the access list of {sides.source.name} could not be read, so none is copied")
    offered = source
    if FAILBACK in given.items and not given.mirrors:
        offered = [entry for entry in source if _fails_back(sides, entry)]
    add = lacking((e for e in offered if _is_copied(context, sides, e, plans, builder)), existing)
    members = [plan for key, plan in plans.items() if key.dataset == sides.destination.name]
    if add and (exposed := next((plan for plan in members if plan.is_exposed), None)):
        builder.warn(f"new access waits, as {exposed.subject} may lack its source's protection")
        add = []
    remove = revocations(context.settings, sides, add)
    if context.saved is not None:
        add, remove = _as_saved(builder, context, sides, add, remove)
    name, renew = sides.destination.name, lacking(redefined, remove)
    stays = _caller_as_owner(sides, remove) if context.runner.calls_api else []
    parts = {"to grant": [*add, *lacking(stays, add)], "to revoke": remove, "to renew": renew}
    reason = ", ".join(f"{_count(entries)} {verb}" for verb, entries in parts.items() if entries)
    # The last owner can go only once the next has come.
    if first := _keeping_an_owner([*existing, *stays], remove):
        builder.then("revoke", ChangeAccess(name, tuple(stays), tuple(first)), reason, Risk.DESTROY)
    revoking = builder.ready if first else ()
    change = ChangeAccess(name, tuple(add), tuple(lacking(remove, first)), tuple(renew))
    if add or change.remove or renew:
        named = [plans[s] for e in (*add, *redefined) if (s := granted(e)) and s in plans]
        waits = (*after, *(step for other in named for step in other.ready))
        protected = (plan for plan in members if add and plan.match and is_protected(plan.match))
        builder.wait_for((*builder.ready, *work_ids(s for plan in protected for s in plan.steps)))
        builder.add(
            "access", change, reason, Risk.DESTROY if change.remove else Risk.ADD, after=waits
        )
    if reason:
        builder.note_change(f"access: {reason}")
    _refuse_if_public(builder, context.settings, sides)
    items = given.after(
        before=_items(existing),
        after=_items(lacking([*existing, *add], remove)),
        offered=_items(e for e in source if not _is_project_group(sides, e)),
    )
    builder.note(given=items | (given.items & {FAILBACK}))
    return revoking


def revocations(settings: Settings, sides: Sides, added: Sequence[Json] = ()) -> list[Json]:
    """Return the entries that the destination must lose, once it has the `added` ones."""
    source, existing = _source_entries(settings, sides), _entries(sides.destination.resource)
    if settings.access == "none" or not source:
        return []
    given = _given(settings, sides)
    unwanted = [
        entry
        for entry in lacking(existing, source)
        if given.may_remove(ENTRY, _identity(entry)) and not _is_project_group(sides, entry)
        if not is_caller(member_of(entry), sides.destination.caller)
    ]
    return _keeping_an_owner([*existing, *added], unwanted)


def first_entries(sides: Sides) -> list[Json]:
    """Return the access list of a new dataset. BigQuery's default would let its project in."""
    source = _entries(sides.source.resource)
    owner = owner_entry(sides.destination.caller)
    return [owner, *(entry for entry in [_PROJECT_OWNERS] if not lacking([entry], source))]


def owner_entry(account: str) -> Json:
    return {"role": "OWNER", "iamMember" if "://" in account else "userByEmail": account}


def _caller_as_owner(sides: Sides, remove: Sequence[Json]) -> list[Json]:
    """Return an entry for a caller that may own the dataset only through a group that is revoked.

    BigQuery does not say who is in a group. Only a caller with an owner's rights can add the entry.
    """
    caller = sides.destination.caller
    if not (caller and any(map(_is_owning_group, remove))):
        return []
    return lacking([owner_entry(caller)], _entries(sides.destination.resource))


def _is_owning_group(entry: Json) -> bool:
    is_group = not entry.keys().isdisjoint(("groupByEmail", "domain", "specialGroup"))
    is_group |= member_of(entry).startswith(("group:", "domain:", "principalSet:"))
    return is_group and _role(entry) in ("OWNER", "roles/bigquery.admin")


def depends_on_caller(settings: Settings, sides: Sides) -> bool:
    """Whether the plan for an access list needs to know who the caller is."""
    if sides.destination.resource is None:
        return bool(settings.dst_location)
    source = _source_entries(settings, sides)
    revoked = revocations(settings, sides, source)
    return any("userByEmail" in e or "iamMember" in e or _is_owning_group(e) for e in revoked)


def is_caller(member: str, caller: str) -> bool:
    return (
        member.lower().removeprefix("user:").removeprefix("serviceaccount:") == caller.lower() != ""
    )


def member_of(entry: Json) -> str:
    return str(entry.get("specialGroup") or entry.get("iamMember") or entry.get("userByEmail", ""))


def grantee(entry: Json) -> str:
    return str(
        granted(entry) or member_of(entry) or entry.get("groupByEmail") or entry.get("domain")
    )


def entry_text(entry: Json) -> str:
    return f"{entry.get('role', 'authorization')} for {grantee(entry)}"


def public_entries(dataset: Json | None) -> list[Json]:
    return [entry for entry in _entries(dataset) if member_of(entry) in PUBLIC]


def is_public(dataset: Dataset) -> bool:
    """Whether everyone can surely read a dataset's rows."""
    entries = public_entries(dataset.resource)
    return any(_role(entry) in _ROLES.values() and "condition" not in entry for entry in entries)


def check_private(settings: Settings, sides: Sides) -> None:
    """Refuse to put private rows into a dataset that is public, and will stay so."""
    public = public_entries(sides.destination.resource)
    if not public or settings.allow_public_access or is_public(sides.source):
        return
    if public := lacking(public, revocations(settings, sides)):
        raise UnsyncableError(
            "public",
            f"{sides.destination.name} is open to {member_of(public[0])}, and {sides.source.name} "
            "is not; revoke that, or give --allow-public-access",
        )


def _refuse_if_public(builder: PlanBuilder, settings: Settings, sides: Sides) -> None:
    try:
        if settings.copy_data:
            check_private(settings, sides)
    except UnsyncableError as error:
        builder.conclude(error.state, str(error), code=error.code)


def _given(settings: Settings, sides: Sides) -> Given:
    """Return the entries that bqsync gave. In a failback, shared ones are the old source's own."""
    given = Given.to(settings, sides, Kind.DATASET, sides.destination.name)
    if given.is_first and (sides.last_reversed_ms or _given_by_opposite(sides) is not None):
        return replace(given, items=frozenset([FAILBACK]), is_first=False)
    return given


def _given_by_opposite(sides: Sides) -> frozenset[str] | None:
    ledger = sides.source.ledger
    record = ledger.records.get(record_key(Kind.DATASET, sides.source.name)) if ledger else None
    return record.given if record and record.source == sides.destination.name else None


def _fails_back(sides: Sides, entry: Json) -> bool:
    """Whether a failback copies an entry: not an owner, a default, or one from the old source."""
    is_default = _role(entry) == "OWNER" or entry.get("specialGroup") in _PROJECT_GROUPS
    return not is_default and _items([entry]).isdisjoint(_given_by_opposite(sides) or ())


def _items(entries: Iterable[Json]) -> set[str]:
    return {item(ENTRY, _identity(entry)) for entry in entries}


def _source_entries(settings: Settings, sides: Sides) -> list[Json]:
    return [_mapped(settings, entry) for entry in _entries(sides.source.resource)]


def _as_saved(
    builder: PlanBuilder, context: Context, sides: Sides, add: list[Json], remove: list[Json]
) -> tuple[list[Json], list[Json]]:
    """Return those of the entries to grant and to revoke that the saved plan has."""
    dataset = sides.destination
    saved = (context.saved or {}).get(Subject(Kind.DATASET, dataset.name))
    later = lacking(add, saved.grant if saved else ())
    later += lacking(remove, saved.revoke if saved else ())
    if later:
        builder.describe(code=NOT_IN_PLAN)
        builder.warn(f"not in the saved plan: the changes to {_count(later)} of its access list")
    return lacking(add, later), lacking(remove, later)


def edited(existing: Sequence[Json], change: ChangeAccess) -> list[Json]:
    """Apply a change to the list as it is now."""
    entries = [*existing, *lacking([*change.add, *change.renew], existing)]
    return lacking(entries, _keeping_an_owner(entries, change.remove))


def granted(entry: Json) -> Subject | None:
    """Return the view, routine or dataset that an entry authorizes, if it is such an entry."""
    if "view" in entry:
        return Subject(Kind.TABLE, ObjectName.of(entry["view"]))
    if "routine" in entry:
        return Subject(Kind.ROUTINE, ObjectName.of(entry["routine"], "routineId"))
    if "dataset" in entry:
        return Subject(Kind.DATASET, DatasetName.of(entry["dataset"]["dataset"]))
    return None


def why_not_granted(settings: Settings, member: str) -> str | None:
    if member in PUBLIC and not settings.allow_public_access:
        return f"the public grant to {member} is not copied without --allow-public-access"
    return f"the grant to {member} is not copied" if member.startswith("deleted:") else None


def _count(entries: Sequence[Json]) -> str:
    return "1 entry" if len(entries) == 1 else f"{len(entries):,} entries"


def _entries(dataset: Json | None) -> list[Json]:
    return list((dataset or {}).get("access", ()))


def _mapped(settings: Settings, entry: Json) -> Json:
    subject = granted(entry)
    if subject is None:
        return entry
    dataset = settings.mapping.get(subject.dataset, subject.dataset).reference()
    if subject.kind is Kind.DATASET:
        return entry | {"dataset": entry["dataset"] | {"dataset": dataset}}
    key = "view" if "view" in entry else "routine"
    return entry | {key: entry[key] | dataset}


def _is_copied(
    context: Context, sides: Sides, entry: Json, plans: Plans, builder: PlanBuilder
) -> bool:
    if entry.get("specialGroup") in _PROJECT_GROUPS:
        return not _is_project_group(sides, entry)
    if not lacking([entry], _entries(sides.destination.resource)):
        return True
    obstacle = why_not_granted(context.settings, member_of(entry))
    if subject := granted(entry):
        obstacle = _why_not_authorized(context, subject, plans)
    if obstacle:
        builder.warn(obstacle)
    return obstacle is None


def _why_not_authorized(context: Context, subject: Subject, plans: Plans) -> str | None:
    dataset = subject.dataset
    if dataset not in context.settings.mapping.values():
        if not context.crosses:
            return None
        return (
            f"{subject.name} is not authorized, as it lies in the source's location; "
            f"add --ref {dataset}=PROJECT.DATASET"
        )
    home = next((s for s in context.inventory.sides if s.destination.name == dataset), None)
    if home is None or subject.kind is Kind.DATASET:
        return None
    if subject in plans:
        exists = plans[subject].usable and plans[subject].outcome.state is not State.REMOVED
    else:
        exists = any(existing.name == subject.name for existing in home.destination.objects)
    return None if exists else f"{subject.name} is not authorized, as it is not synced"


def _is_redefined(entry: Json, plans: Plans) -> bool:
    subject = granted(entry)
    if subject is None or subject not in plans:
        return False
    outcome = plans[subject].outcome
    # A view that is updated in place stays authorized.
    updated = outcome.state is State.UPDATED and subject.kind is Kind.ROUTINE
    return updated or outcome.state in (State.CREATED, State.REPLACED)


def _may_have_lapsed(context: Context, sides: Sides, entry: Json) -> bool:
    """Whether a run that did not finish may have redefined the object, and not renewed this."""
    subject = granted(entry)
    if subject is None or sides.destination.name not in context.taken_over:
        return False
    is_routine = subject.kind is Kind.ROUTINE
    return any(
        (found.modified_ms if is_routine else found.created_ms) / 1000
        > context.now - _LAPSED_ENTRY_SECONDS
        for home in context.inventory.sides
        if home.destination.name == subject.dataset
        for found in home.destination.objects
        if found.name == subject.name and (found.kind is Kind.ROUTINE) == is_routine
    )


def _is_project_group(sides: Sides, entry: Json) -> bool:
    """Whether an entry names a group like projectOwners, which on each side is other people."""
    changes_project = sides.source.name.project != sides.destination.name.project
    return changes_project and entry.get("specialGroup") in _PROJECT_GROUPS


def lacking(entries: Iterable[Json], others: Iterable[Json]) -> list[Json]:
    """Return the entries that `others` lacks."""
    known = {_identity(entry) for entry in others}
    return [*{i: entry for entry in entries if (i := _identity(entry)) not in known}.values()]


def _keeping_an_owner(existing: Sequence[Json], unwanted: Sequence[Json]) -> list[Json]:
    if any(map(_is_owner, lacking(existing, unwanted))):
        return list(unwanted)
    return lacking(unwanted, [entry for entry in existing if _is_owner(entry)][:1])


def _is_owner(entry: Json) -> bool:
    return _role(entry) == "OWNER" and "condition" not in entry


def _role(entry: Json) -> str | None:
    role: str | None = entry.get("role")
    return _ROLES.get(role or "", role)


def _identity(entry: Json) -> str:
    addresses = {k: v.lower() for k, v in entry.items() if k.endswith("Email") or k == "domain"}
    return json.dumps(entry | addresses | {"role": _role(entry)}, sort_keys=True)
