"""What is known about one object, gathered until it can be given a verdict."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime

from bqsync.config.settings import Settings
from bqsync.kinds import handler
from bqsync.model.matches import Match
from bqsync.model.objects import Kind, Object
from bqsync.model.partitioning import WHOLE
from bqsync.model.plan import State, UnsyncableError
from bqsync.model.proof import ObjectProof, PartitionProof, QueryRecord, Verdict
from bqsync.model.source import Source
from bqsync.model.words import counted, listed
from bqsync.planning.desired import Translator
from bqsync.planning.exposure import rules_changed
from bqsync.planning.given import Given
from bqsync.planning.protection import GrantDifference
from bqsync.planning.security import row_policies_to_keep
from bqsync.verification.rows import RowCheck, buffer_obstacle

_NAMES_SHOWN = 8


@dataclass
class Findings:
    """What is known about one object. Any obstacle makes it "not checked", whatever differs."""

    match: Match
    differences: list[str] = field(default_factory=list)
    obstacles: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    rows: RowCheck | None = None
    partitions: list[PartitionProof] = field(default_factory=list)
    queries: list[QueryRecord] = field(default_factory=list)

    def add_rows(self, later: Match | None, problem: str | None) -> None:
        """Add what the scans show. `later` is the pair as read after them, unless `problem`."""
        if self.rows is None:
            return
        self.queries = list(self.rows.records())
        if problems := self.rows.problems():
            self.obstacles += problems
            return
        self.partitions = self.rows.partitions()
        differing = {p.id for p in self.partitions if p.verdict is Verdict.DIFFERENT}
        if differing and self.rows.source.streaming:
            self._mark_not_checked(differing, buffer_obstacle(self.rows.source))
        if problem:
            # Equal fingerprints are proof. A difference may be a write in progress.
            if unsure := {p.id for p in self.partitions if p.verdict is Verdict.DIFFERENT}:
                self._mark_not_checked(
                    unsure, f"its rows differ, but may have been changing: {problem}"
                )
        else:
            self._check_unchanged(self.rows, self.rows.source, later.source if later else None)
            self._check_unchanged(
                self.rows, self.rows.destination, later.destination if later else None
            )
        self.differences += _row_differences(self.partitions)

    def proof(self) -> ObjectProof:
        match = self.match
        known = match.source or match.destination
        verdict = Verdict.DIFFERENT if self.differences else Verdict.EQUAL
        return ObjectProof(
            kind=match.kind,
            source=match.source_name,
            destination=match.destination_name,
            verdict=Verdict.NOT_CHECKED if self.obstacles else verdict,
            reasons=(*self.obstacles, *self.differences),
            description=known.resource.get("description", "") if known else "",
            partitions=tuple(self.partitions),
            queries=tuple(self.queries),
        )

    def _check_unchanged(self, rows: RowCheck, before: Object, after: Object | None) -> None:
        moved = rows.changed(Source.of(before), after)
        if moved is None or moved:
            names = moved or {partition.id for partition in self.partitions}
            self._mark_not_checked(
                names, f"{before.name} changed during the check; verify it again"
            )

    def _mark_not_checked(self, names: set[str], obstacle: str) -> None:
        self.obstacles.append(obstacle)
        self.partitions = [
            replace(p, verdict=Verdict.NOT_CHECKED, columns=()) if p.id in names else p
            for p in self.partitions
        ]


def examine(
    settings: Settings, translator: Translator, match: Match, started: datetime, *, reuses: bool
) -> Findings:
    """Compare all that metadata shows, and prepare the comparison of rows."""
    source, destination = match.source, match.destination
    if match.problem:
        return Findings(match, obstacles=[match.problem])
    if match.pruned:
        return Findings(match, differences=["it is outside the date window, and not yet pruned"])
    if source is None:
        return Findings(match, differences=["it is only at the destination"])
    try:
        desired = translator.desired(match, source)
    except UnsyncableError as error:
        advice = "; or leave it out with --exclude"
        return Findings(
            match, obstacles=[f"{error}{advice if error.state is State.SKIPPED else ''}"]
        )
    if destination is None:
        advice = "; sync with INDEX among --copy-types" if source.kind is Kind.INDEX else ""
        return Findings(match, differences=[f"it is missing at the destination{advice}"])
    if destination.kind is not source.kind:
        return Findings(match, differences=[f"its kind at the destination is {destination.kind}"])
    kind = handler(source.kind)
    findings = Findings(match, differences=kind.differences(source, destination, desired))
    findings.warnings += [kind.caveat] if kind.caveat else []
    findings.differences += (text for text in desired.conflicts if text not in findings.differences)
    kept = row_policies_to_keep(Given.of(settings, match), desired.row_policies, destination)
    due = {p.name for p in destination.row_policies or ()} - {p.name for p in kept}
    findings.differences += (f"row policy {name} is due to be dropped" for name in sorted(due))
    grants = GrantDifference.of(settings, match)
    findings.warnings += grants.warnings
    findings.differences += (f"the grant of {grant} is missing" for grant in sorted(grants.missing))
    findings.differences += (f"only the destination grants {g}" for g in sorted(grants.extra))
    if rules_changed(destination=destination.resource, desired=desired.resource):
        findings.warnings.append("it was copied under other rules, or another salt")
        window, copies = settings.window, destination.partitions
        unseen = window and not all(window.covers(destination.partitioning, p) for p in copies)
        if unseen and source.reading and source.reading.digest:
            findings.differences.append("its rows outside the date window lack this run's rules")
    elif not findings.differences and (minor := kind.minor_differences(destination, desired)):
        findings.warnings.append(f"differs in {minor}, which does not count as a difference")
    if source.kind is Kind.TABLE:
        findings.warnings += desired.warnings
        if destination.row_policies is None and desired.row_policies:
            findings.obstacles.append("its row policies could not be read, and were not compared")
    if pruned := settings.pruned(destination.partitioning, destination.partitions):
        findings.differences.append(
            f"it has {counted(len(pruned), 'partition')} outside the date window "
            f"({listed(sorted(pruned), _NAMES_SHOWN)})"
        )
    # BigQuery cannot query a table that has no schema.
    has_rows = source.kind in (Kind.TABLE, Kind.SNAPSHOT)
    if has_rows and settings.copy_data and source.fields and destination.fields:
        rows = RowCheck(
            settings=settings,
            match=match,
            source=source,
            destination=destination,
            started=started,
            reuses=reuses,
        )
        findings.obstacles += rows.obstacles
        findings.rows = None if rows.obstacles else rows
    return findings


def _row_differences(partitions: Sequence[PartitionProof]) -> Iterator[str]:
    groups: dict[str, list[PartitionProof]] = {}
    for partition in partitions:
        if partition.verdict is Verdict.DIFFERENT:
            groups.setdefault(_symptom(partition), []).append(partition)
    for symptom, group in groups.items():
        names = [partition.id for partition in group]
        where = (
            ""
            if names == [WHOLE]
            else f" in {counted(len(names), 'partition')} ({listed(names, _NAMES_SHOWN)})"
        )
        columns = sorted({column for partition in group for column in partition.columns})
        yield f"{symptom}{where}{f': {listed(columns, _NAMES_SHOWN)}' if columns else ''}"


def _symptom(partition: PartitionProof) -> str:
    if partition.destination is None:
        return "the destination has no rows"
    if partition.source is None:
        return "only the destination has rows"
    if partition.source.rows != partition.destination.rows:
        return "row counts differ"
    return "columns differ" if partition.columns else "rows differ"
