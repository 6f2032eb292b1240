"""Run the stages of a cutover in order, and stop at the first that fails."""

from collections.abc import Callable, Iterator
from dataclasses import astuple, replace
from datetime import datetime

from bqsync.config.settings import Settings
from bqsync.config.spec import Spec
from bqsync.errors import BqsyncError, UsageError
from bqsync.migration.buffers import LastSyncPipeline
from bqsync.migration.history import SourceHistory
from bqsync.migration.proofs import record_proofs
from bqsync.migration.schedules import schedules_of
from bqsync.migration.writes import writes_since
from bqsync.model.cutover import Cutover, Obstacle, Stage
from bqsync.model.names import DatasetName, ObjectName
from bqsync.model.plan import Cost, Prices
from bqsync.model.proof import Verdict
from bqsync.model.results import SyncResult
from bqsync.model.words import listed
from bqsync.read.preflight import preflight
from bqsync.run.detach import run_detach
from bqsync.run.sync import Sync
from bqsync.session.session import Session
from bqsync.state.labels import is_detached
from bqsync.verification.findings import Findings
from bqsync.verification.verifier import examine_all

_NAMES_SHOWN = 10


def cutover_spec(spec: Spec) -> Spec:
    """Return the spec with every column compared. Raises UsageError if it would leave rows out."""
    if not spec.copy_data:
        raise UsageError("a cutover proves the rows, so it does not go with --no-copy-data")
    if spec.as_of is not None and str(spec.as_of).strip().lower() != "now":
        raise UsageError("a cutover copies the source as it is now; leave out --as-of")
    # The proof looks for every index, so the last sync must too.
    kinds = [spec.copy_types] if isinstance(spec.copy_types, str) else spec.copy_types
    kinds = [*kinds, "INDEX"] if any(str(kind).upper() == "TABLE" for kind in kinds) else kinds
    return replace(spec, as_of=None, check_depth=None, time_columns=None, copy_types=kinds)


def run_cutover(session: Session, *, rehearse: bool) -> Cutover:
    """Run a cutover. It raises only if it fails before there is anything to report."""
    return _Stages(session, rehearse).run()


class _Stages:
    """One cutover. Each stage has a session of its own, so that none adopts another's jobs."""

    def __init__(self, session: Session, rehearse: bool) -> None:
        self._first, self._settings = session, session.settings
        all_sides = preflight(session, moves_rows=True).sides
        self._detached = {
            s.destination.name for s in all_sides if is_detached(s.destination.labels)
        }
        self._findings: list[Findings] = []
        self._costs: list[Cost] = []
        self._warnings = [
            f"{name} is already detached, so it is checked but not synced"
            for name in sorted(self._detached)
        ]
        self._result = Cutover(
            pairs=self._settings.pairs,
            is_rehearsal=rehearse,
            started=session.started,
            ended=session.started,
            cost=Cost(),
        )

    def run(self) -> Cutover:
        stages: dict[Stage, Callable[[Session], list[Obstacle]]] = {
            Stage.SYNC: self._sync,
            Stage.VERIFY: self._verify,
            Stage.CHECK: lambda session: writes_since(session, self._findings),
        }
        if not self._result.is_rehearsal:
            stages[Stage.DETACH] = self._detach
        for stage, work in stages.items():
            session = self._session(self._settings if stage is Stage.SYNC else self._in_full)
            try:
                obstacles = work(session)
            except BqsyncError as error:
                if stage is Stage.SYNC:
                    raise
                obstacles = [Obstacle(name=p.source, reason=str(error)) for p in self._result.pairs]
            synced = self._result.sync if stage is Stage.SYNC else None
            self._costs.append(synced.cost if synced else session.spent)
            if obstacles:
                self._result = replace(self._result, failed=stage, obstacles=tuple(obstacles))
                break
        if self._result.ok:
            self._result = replace(self._result, schedules=tuple(schedules_of(self._findings)))
        if not self._first.stopping():
            self._ask_history()
        cost = Cost(*map(sum, zip(*map(astuple, self._costs), strict=True)))
        warnings = tuple(self._warnings)
        return replace(self._result, ended=self._first.now(), cost=cost, warnings=warnings)

    def _sync(self, session: Session) -> list[Obstacle]:
        settings = session.settings
        done = tuple(pair for pair in settings.pairs if pair.destination in self._detached)
        if not (pairs := tuple(pair for pair in settings.pairs if pair not in done)):
            return []
        session.settings = replace(settings, pairs=pairs, refs=(*settings.refs, *done))
        result = Sync(session, LastSyncPipeline(session)).run()
        self._result = replace(self._result, sync=result)
        return list(_faults(result))

    def _verify(self, session: Session) -> list[Obstacle]:
        reuses = not session.settings.do_day_partition_deep_check
        proof, inventory, self._findings = examine_all(session, reuses=reuses)
        self._result = replace(self._result, proof=proof)
        self._warnings += record_proofs(session, inventory, self._findings, self._detached)
        if left_out := [str(each.name) for each in proof.out_of_scope]:
            self._warnings.append(f"left out of the cutover: {listed(left_out, _NAMES_SHOWN)}")
        if not proof.objects:
            return [Obstacle(name=p.source, reason="no object was compared") for p in proof.pairs]
        return [
            Obstacle(name=each.source, reason="; ".join(each.reasons))
            for each in proof.objects
            if each.verdict is not Verdict.EQUAL
        ]

    def _detach(self, session: Session) -> list[Obstacle]:
        # Only what was proved is detached, whatever else a `*` has copied.
        session.settings = replace(session.settings, patterns=session.settings.pairs)
        result = run_detach(session, undo=False, dry_run=False)
        self._result = replace(self._result, detach=result)
        self._warnings += result.warnings
        return list(_faults(result))

    def _ask_history(self) -> None:
        """Name the writers after a failure, or else what to repoint. Neither changes the result."""
        result, history = self._result, SourceHistory(self._session(self._settings))
        try:
            if result.ok:
                self._result = replace(result, repoint=tuple(history.users()))
            else:
                obstacles = _with_writers(history, result.obstacles, result.started)
                self._result = replace(result, obstacles=obstacles)
        except BqsyncError as error:
            history.warnings.append(str(error))
        self._warnings += (f"job history may be incomplete: {text}" for text in history.warnings)
        self._costs.append(history.session.budget.cost(Prices(self._settings.price_per_tib, 0)))

    @property
    def _in_full(self) -> Settings:
        """The settings of the proof. A date window counts only if the copy is pruned to it."""
        settings = self._settings
        return settings if settings.prune_outside_window else replace(settings, window=None)

    def _session(self, settings: Settings) -> Session:
        if settings.max_bytes_billed is not None:
            left = settings.max_bytes_billed - sum(cost.bytes_billed for cost in self._costs)
            settings = replace(settings, max_bytes_billed=max(left, 0))
        return Session(settings, self._first.connection, self._first.report)


def _faults(result: SyncResult) -> Iterator[Obstacle]:
    for outcome in (outcome for outcome in result.outcomes if outcome.state.is_fault):
        name: ObjectName | DatasetName = outcome.source or outcome.subject.name
        yield Obstacle(name=name, reason=f"{outcome.state}: {outcome.reason}")
    if result.interrupted:
        yield from (Obstacle(name=p.source, reason="interrupted") for p in result.plan.pairs)


def _with_writers(
    history: SourceHistory, obstacles: tuple[Obstacle, ...], since: datetime
) -> tuple[Obstacle, ...]:
    names = [each.name for each in obstacles if isinstance(each.name, ObjectName)]
    writers = history.writers(names, since) if names else {}
    return tuple(replace(o, writers=tuple(sorted(writers.get(o.name, ())))) for o in obstacles)
