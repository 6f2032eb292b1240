"""A scan from start to end: connect, sample, follow lineage, and write rules."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from bqsync.config.history import HistorySettings, HistorySpec
from bqsync.config.rule_file import add_rules
from bqsync.config.rules import parse_rule
from bqsync.config.settings import check_options
from bqsync.config.spec import Spec
from bqsync.errors import BqsyncError, UsageError
from bqsync.gcp.connection import connect, today
from bqsync.gcp.credentials import AnyCredentials, identities
from bqsync.insights.history.reader import HistoryReader
from bqsync.insights.lineage import find_lineage
from bqsync.insights.personal.derived import with_derived
from bqsync.insights.personal.rules import propose
from bqsync.insights.personal.scanner import Scanner, parse_sources
from bqsync.model.plan import Cost, Prices
from bqsync.model.scan import ScanResult, WrittenRules
from bqsync.session.session import BaseSession

_DEFAULT_CAP = 100 * 2**30


def run_scan(
    spec: Spec,
    credentials: AnyCredentials | None,
    on_estimate: Callable[[Cost], None],
    *,
    dry_run: bool,
) -> ScanResult:
    """Scan the spec's sources, as the identity that reads them and in their own projects."""
    # The rules are not applied, so they need no salt.
    settings, problems = check_options(vars(spec) | {"pairs": (), "rules": ()}, today())
    if problems:
        raise UsageError(*problems)
    sources = parse_sources(spec.pairs)
    payer = spec.src_analysis_project or spec.analysis_project
    cap = _DEFAULT_CAP if spec.max_bytes_billed is None else spec.max_bytes_billed
    writer, reader = identities(spec, credentials)
    with connect(payer or sources[0].project, spec.endpoint, reader or writer) as connection:
        session = BaseSession(
            connection, lambda dataset, _: payer or dataset.project, cap, settings.concurrency
        )
        scan = Scanner(session, settings).run(sources, on_estimate, dry_run=dry_run)
        if dry_run:
            return scan
        history = HistorySpec(
            datasets=[str(name) for name in scan.ignore_case],
            analysis_project=payer,
            max_bytes_billed=cap,
        )
        try:
            found = find_lineage(
                HistoryReader(session, HistorySettings.of(history)), upstream=None, downstream=None
            )
            scan = with_derived(scan, found)
            why = None if found.coverage.is_complete else "`bqsync lineage` says what was not read"
        except BqsyncError as error:
            why = str(error)
        warnings = (
            (f"derived columns may be missed, as lineage is incomplete: {why}",) if why else ()
        )
        cost = session.budget.cost(Prices(settings.price_per_tib, 0))
        return replace(scan, cost=cost, warnings=warnings)


def write_rules(scan: ScanResult, spec: Spec, file: Path, target: str) -> WrittenRules:
    """Add to the file what the spec's rules have not decided."""
    proposal = propose(scan, [parse_rule(rule) for rule in spec.rules])
    add_rules(file, target, proposal.additions)
    return WrittenRules(
        file=str(file),
        masked=sum(len(addition.mask) for addition in proposal.additions),
        kept=sum(len(addition.keep) for addition in proposal.additions),
        undecided=tuple(proposal.undecided),
        warnings=tuple(proposal.warnings),
    )
