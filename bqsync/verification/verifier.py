"""Read both sides, scan their rows, scan what differs by column, and read both sides again."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial

from bqsync.compare.scans import conclude, run_scans, together
from bqsync.config.settings import Settings
from bqsync.model.fingerprints import depth_name
from bqsync.model.matches import Match, match_objects
from bqsync.model.names import Pair
from bqsync.model.objects import Inventory, Kind, Sides
from bqsync.model.partitioning import Window
from bqsync.model.plan import Outcome, State, Subject
from bqsync.model.proof import Exclusion, ObjectProof, Proof, Verdict
from bqsync.planning import access
from bqsync.planning.builder import ObjectPlan, PlanBuilder
from bqsync.planning.context import Context
from bqsync.planning.datasets import plan_metadata
from bqsync.planning.desired import Translator
from bqsync.planning.exposure import why_stale_shard
from bqsync.read.destinations import Orphans, find_orphans, is_copy
from bqsync.read.inventory import read_inventory
from bqsync.read.ledger import with_ledgers
from bqsync.read.preflight import preflight
from bqsync.read.selection import filter_warnings, is_pruned_shard
from bqsync.read.source import Purpose, fix_instant, with_readings
from bqsync.run.pipeline import with_caller
from bqsync.session.session import Session
from bqsync.state.labels import is_detached
from bqsync.verification.findings import Findings, examine
from bqsync.verification.orphans import add_orphaned_rows


def verify(session: Session) -> Proof:
    """Give every object in scope a verdict. Raises only if the datasets cannot be found."""
    return examine_all(session, reuses=False)[0]


def examine_all(session: Session, *, reuses: bool) -> tuple[Proof, Inventory, list[Findings]]:
    """Return the proof and what it rests on. With `reuses`, that may be an earlier cutover's."""
    settings = session.settings
    datasets = preflight(session, moves_rows=False, needs_destination=False)
    fix_instant(session, datasets.sides[0])
    inventory = read_inventory(session, datasets, with_ledger=False)
    inventory = with_readings(session, inventory, Purpose.VERIFY)
    inventory, unread = _with_given(session, inventory)
    translator = Translator(settings, inventory.sides)
    findings, excluded, started = [], [], session.started
    for match in _matches(sides for sides in inventory.sides if not sides.problem):
        if reason := why_stale_shard(settings, match):
            findings.append(Findings(match, differences=[reason]))
        elif reason := _why_excluded(settings, match):
            name = match.source_name if match.source else match.destination_name
            excluded.append(Exclusion(kind=match.kind, name=name, reason=reason))
        else:
            findings.append(examine(settings, translator, match, started, reuses=reuses))
    _compare_rows(session, datasets, findings)
    add_orphaned_rows(session, findings, [*_matches(inventory.sides)])
    warnings = [
        f"{found.match.destination_name}: {text}" for found in findings for text in found.warnings
    ]
    orphans = find_orphans(session)
    warnings += [*filter_warnings(settings, inventory.sides), *orphans.warnings]
    if not settings.copy_data:
        warnings.append("no rows were compared, because of --no-copy-data")
    if not findings:
        warnings.append("no object was compared")
    context = Context(
        settings=settings, inventory=inventory, translator=translator, run=session.run, now=0
    )
    proof = Proof(
        started=started,
        ended=session.now(),
        pairs=settings.pairs,
        depth=depth_name(settings.depth),
        objects=(
            *_dataset_proofs(context, unread),
            *_orphan_proofs(session, orphans),
            *(found.proof() for found in findings),
        ),
        out_of_scope=tuple(excluded),
        cost=session.spent,
        window=_days(settings.window),
        as_of=session.as_of,
        warnings=(*inventory.warnings, *warnings),
    )
    return proof, inventory, findings


def _with_given(session: Session, inventory: Inventory) -> tuple[Inventory, dict[Pair, str]]:
    """Add the ledgers, which only say whose protection is whose, and why any cannot be read."""
    read = with_caller(session, with_ledgers(session, inventory.sides))
    all_sides = (
        old if new.problem else new for old, new in zip(inventory.sides, read, strict=True)
    )
    unread = {sides.pair: sides.problem for sides in read if sides.problem}
    return replace(inventory, sides=tuple(all_sides)), unread


def _compare_rows(session: Session, datasets: Inventory, findings: list[Findings]) -> None:
    checks = [found.rows for found in findings if found.rows]
    if not checks:
        return
    conclude(together([check.compare() for check in checks]), partial(run_scans, session))
    again = read_inventory(session, datasets, with_ledger=False).sides
    problems = {sides.pair: sides.problem for sides in again}
    later = {(match.kind, match.destination_name): match for match in _matches(again)}
    for found in findings:
        now = later.get((found.match.kind, found.match.destination_name))
        problem = problems[found.match.sides.pair] or (now.problem if now else None)
        found.add_rows(now, problem)


def _matches(all_sides: Iterable[Sides]) -> Iterator[Match]:
    return (match for sides in all_sides for match in match_objects(sides))


def _why_excluded(settings: Settings, match: Match) -> str | None:
    extra = match.source is None and not is_pruned_shard(settings, match)
    if extra and not settings.remove_deleted_tables:
        return "only at the destination, and kept by --no-remove-deleted-tables"
    return settings.why_not_selected(match)


def _dataset_proofs(context: Context, unread: dict[Pair, str]) -> Iterator[ObjectProof]:
    """Give a verdict, as `dataset.*`, on one that is unreadable, absent or different."""
    for sides in context.inventory.sides:
        problem = unread.get(sides.pair)
        reasons = [problem] if problem else [*_dataset_differences(context, sides)]
        if reasons:
            yield ObjectProof(
                kind=Kind.DATASET,
                source=sides.source.name.child("*"),
                destination=sides.destination.name.child("*"),
                verdict=Verdict.NOT_CHECKED if problem else Verdict.DIFFERENT,
                reasons=tuple(reasons),
            )


def _dataset_differences(context: Context, sides: Sides) -> Iterator[str]:
    name = sides.destination.name
    if sides.destination.resource is None:
        yield f"{name} does not exist"
        return
    for entry in access.revocations(context.settings, sides):
        yield f"{entry.get('role', 'access')} for {access.grantee(entry)} is due to be revoked"
    # No sync updates a detached dataset, whose settings are its own.
    if not is_detached(sides.destination.labels):
        subject = Subject(Kind.DATASET, name)
        outcome = Outcome(subject=subject, source=sides.source.name, state=State.UNCHANGED)
        builder = PlanBuilder(ObjectPlan(outcome=outcome))
        plan_metadata(builder, context, sides, after=())
        yield from (f"the dataset's {step.reason}" for step in builder.steps)


def _orphan_proofs(session: Session, orphans: Orphans) -> Iterator[ObjectProof]:
    """Yield a verdict on each copy whose source has gone, if its ledger shows it is one."""
    for pair in orphans.pairs if session.settings.remove_deleted_tables else ():
        if is_copy(session, pair):
            yield ObjectProof(
                kind=Kind.DATASET,
                source=pair.source.child("*"),
                destination=pair.destination.child("*"),
                verdict=Verdict.DIFFERENT,
                reasons=(f"it is a copy of {pair.source}, which no longer exists",),
            )


def _days(window: Window | None) -> str:
    if window is None:
        return ""
    return f"{window.first} to {window.last}" if window.first else f"up to {window.last}"
