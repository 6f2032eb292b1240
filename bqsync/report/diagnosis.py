"""A diagnosis, as text for a terminal and as a JSON document."""

from collections.abc import Sequence
from dataclasses import asdict

from rich.console import Console

from bqsync.model.diagnosis import Diagnosis, Finding, Permission, Quota
from bqsync.model.plan import Subject
from bqsync.model.schema import Json
from bqsync.model.words import counted
from bqsync.report.fields import cost_fields, envelope, pair_fields
from bqsync.report.sync.terminal import TerminalText
from bqsync.report.text import format_bytes, format_dollars

_HELD = {True: ("held", "green"), False: ("missing", "bold red"), None: ("not tested", "dim")}
_USABLE = _HELD | {True: ("no fault", "green"), False: ("unusable", "bold red")}
_OBJECTS_SHOWN = 20


def show_diagnosis(found: Diagnosis, console: Console, *, verbose: bool = False) -> None:
    """Print the problems and warnings with their fixes, and if `verbose` all that was checked."""
    page = TerminalText(console)
    _findings(page, "problem", found.problems, "red")
    _findings(page, "warning", found.warnings, "yellow")
    page.gap()
    for caller in found.callers:
        title = f"Caller at the {caller.side}" if len(found.callers) > 1 else "Caller"
        page.line(
            (f"{title}: ", "bold"), (caller.member or "unknown, as it could run no query", "")
        )
    if verbose:
        _checks(page, found)
        page.gap()
    page.prose(_totals(found), style="bold")
    if not verbose:
        page.prose("--verbose shows each permission, cost and quota.", style="dim")
    page.show()


def _checks(page: TerminalText, found: Diagnosis) -> None:
    _permissions(page, found)
    _heading(page, "Buckets, keys and policy tags", found.resources)
    for each in found.resources:
        _row(page, _USABLE[each.usable], f"{each.kind} {each.name}", each.use)
    if found.estimate:
        _objects(page, found)
        _heading(page, "Daily quotas, at Google's defaults", found.quotas)
        for quota in found.quotas:
            state = ("exceeded", "bold red") if quota.exceeded else ("within", "green")
            _row(page, state, f"{quota.name}: {_share(quota)}", quota.scope)


def diagnosis_document(found: Diagnosis) -> Json:
    return envelope("doctor", ok=found.ok) | {
        "self_test": False,
        "pairs": pair_fields(found.pairs),
        "callers": [asdict(caller) for caller in found.callers],
        "permissions": [asdict(p) | {"resource": str(p.resource)} for p in found.permissions],
        "resources": [asdict(resource) for resource in found.resources],
        "skipped": [_named(o.subject) | {"reason": o.reason} for o in found.skipped],
        "billed": [
            _named(each.subject)
            | {
                "bytes_billed": each.bytes_billed,
                "bytes_moved": each.bytes_moved,
                "dollars": round(each.dollars, 6),
                "route": each.route or None,
            }
            for each in found.billed
        ],
        "quotas": [asdict(quota) | {"exceeded": quota.exceeded} for quota in found.quotas],
        "problems": [asdict(finding) for finding in found.problems],
        "warnings": [asdict(finding) for finding in found.warnings],
        "estimate": cost_fields(found.estimate) if found.estimate else None,
        "cost": cost_fields(found.spent),
    }


def _named(subject: Subject) -> Json:
    return {"kind": subject.kind.value, "name": str(subject.name)}


def _permissions(page: TerminalText, found: Diagnosis) -> None:
    groups: dict[str, list[Permission]] = {}
    for each in found.permissions:
        whose = f", for the {each.side}'s caller" if len(found.callers) > 1 else ""
        groups.setdefault(f"Permissions on {each.resource}{whose}", []).append(each)
    for title, permissions in groups.items():
        _heading(page, title, permissions)
        for each in permissions:
            word, style = _HELD[each.held]
            style = "yellow" if each.held is False and not each.required else style
            purpose = each.purpose if each.required else f"optional, {each.purpose}"
            _row(page, (word, style), each.name, purpose)


def _objects(page: TerminalText, found: Diagnosis) -> None:
    _heading(page, "Would be skipped", found.skipped)
    for outcome in found.skipped[:_OBJECTS_SHOWN]:
        page.prose(f"{outcome.subject}: {outcome.reason}", 2)
    _rest(page, found.skipped)
    _heading(page, "Would be billed, at most", found.billed)
    for each in found.billed[:_OBJECTS_SHOWN]:
        sizes = f"{format_bytes(each.bytes_billed)} queried, {format_bytes(each.bytes_moved)} moved"
        _row(page, (format_dollars(each.dollars), ""), str(each.subject), sizes)
        page.prose(each.route, 14, "dim")
    _rest(page, found.billed)


def _rest(page: TerminalText, items: Sequence[object]) -> None:
    if len(items) > _OBJECTS_SHOWN:
        page.prose(f"and {len(items) - _OBJECTS_SHOWN:,} more, which --json lists", 2, "dim")


def _heading(page: TerminalText, title: str, items: Sequence[object]) -> None:
    page.gap()
    page.line((title, "bold"), ("" if items else ": none", ""))


def _row(page: TerminalText, state: tuple[str, str], name: str, note: str) -> None:
    page.line((f"  {state[0]:<12}", state[1]), (name, ""), (f" ({note})", "dim"))


def _share(quota: Quota) -> str:
    spell = format_bytes if quota.is_bytes else "{:,}".format
    return f"{spell(quota.needed)} of {spell(quota.limit)}"


def _findings(page: TerminalText, kind: str, findings: Sequence[Finding], style: str) -> None:
    page.gap()
    for finding in findings:
        page.prose(finding.message, style=style, bullet=f"{kind}: ")
        if finding.fix:
            # One line, so that it can be copied.
            page.line(("    fix: ", "dim"), (finding.fix, ""))


def _totals(found: Diagnosis) -> str:
    untested = sum(each.held is None for each in found.permissions)
    counts = [counted(len(found.problems), "problem"), counted(len(found.warnings), "warning")]
    counts += [f"{counted(untested, 'permission')} not tested"] if untested else []
    if not found.estimate:
        cost = "Objects, keys, tags and quotas are checked once a plan can be made."
    else:
        cost = f"Highest cost of the sync: {format_dollars(found.estimate.dollars)}."
    counts += [f"{counted(len(found.skipped), 'object')} skipped"] if found.skipped else []
    return f"{', '.join(counts)}. {cost} Nothing was written."
