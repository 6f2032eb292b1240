"""Choose the masks and `keep` lists that a scan calls for, beyond what the rules have decided."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from bqsync.config.rule_file import Addition
from bqsync.config.rules import Rule, RuleIndex
from bqsync.model.names import DatasetName, ObjectName
from bqsync.model.objects import Kind, Object
from bqsync.model.partitioning import Shard
from bqsync.model.scan import UNKNOWN, ColumnFinding, ScanResult
from bqsync.model.schema import Json, Path, folded, walk
from bqsync.read.rules import RULED_KINDS, is_inside
from bqsync.sql.masks import named

_BY_KIND = {
    "email": "email",
    "phone": "phone",
    "name": "name",
    "address": "address",
    "birth_date": "shift:30d",
    "card": "card",
    "ip": "ip",
}
# For REQUIRED columns that no named mask fits.
_CONSTANTS = {
    "JSON": "sql:JSON '{}'",
    "BOOLEAN": "sql:FALSE",
    "GEOGRAPHY": "sql:ST_GEOGPOINT(0, 0)",
    "INTERVAL": "sql:INTERVAL 0 DAY",
}
_KEEP = "keep"


@dataclass
class Proposal:
    """The additions to the rules, and the columns that the user must look at."""

    additions: list[Addition] = field(default_factory=list)
    undecided: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def propose(scan: ScanResult, rules: Sequence[Rule]) -> Proposal:
    """Decide each column of a stored table that no rule masks or keeps."""
    proposal, index = Proposal(), RuleIndex(rules)
    findings: dict[ObjectName, list[ColumnFinding]] = defaultdict(list)
    for found in scan.columns:
        findings[found.table].append(found)
    series: dict[tuple[DatasetName, str], list[Object]] = defaultdict(list)
    for table in sorted(scan.tables, key=lambda table: table.name):
        if table.kind in RULED_KINDS:
            series[table.name.parent, _pattern(table.name.name)].append(table)
    keys = {key for table in scan.tables for key in _keys(table)}
    for (dataset, pattern), tables in series.items():
        choices: dict[Path, dict[str, str]] = defaultdict(dict)
        spelling: dict[Path, Path] = {}
        for table in tables:
            matching = index.matching(table.name, scan.ignore_case[dataset])
            for path, choice in _choices(table, findings[table.name], matching, keys, proposal):
                choices[spelling.setdefault(folded(path), path)][table.name.name] = choice
        is_ambiguous = sum(n.dataset == dataset.dataset for n in scan.ignore_case) > 1
        scope = ("dataset", str(dataset) if is_ambiguous else dataset.dataset)
        proposal.additions += _additions(scope, pattern, [t.name.name for t in tables], choices)
    return proposal


def _choices(
    table: Object,
    findings: Sequence[ColumnFinding],
    rules: Sequence[Rule],
    keys: set[tuple[ObjectName, Path]],
    proposal: Proposal,
) -> Iterator[tuple[Path, str]]:
    masked = {folded(path) for rule in rules for path, _ in rule.masks}
    kept = {folded(path) for rule in rules for path in rule.keeps}
    fields = dict(walk(table.fields))
    partitioned_by = ((table.partitioning and table.partitioning.column) or "").lower()
    for found in findings:
        path, name = folded(found.path), f"{table.name}.{found.column}"
        if is_inside(path, masked):
            continue
        if () in kept or is_inside(path, kept):
            if found.is_personal:
                proposal.warnings.append(f"{name} is kept by a rule, but looks like {found.kind}")
            continue
        mask = found.is_personal and _mask(found, fields[found.path], (table.name, path) in keys)
        if found.kind is None:
            yield found.path, _KEEP
        elif mask and table.kind is Kind.TABLE and path != (partitioned_by,):
            yield found.path, mask
        else:
            why = (
                "its values are unknown" if found.kind == UNKNOWN
                else "an external table cannot be masked" if table.kind is not Kind.TABLE
                else "the table is partitioned by it" if mask
                else "no mask fits its type"
            )  # fmt: skip
            proposal.undecided.append(f"{name} ({found.kind}): {why}")
            yield found.path, ""


def _mask(found: ColumnFinding, column: Json, is_key: bool) -> str | None:
    """Return the first mask that fits. A key gets the one that keeps values apart."""
    if found.embedded or found.kind == "credentials":
        wanted = ["null", "hash"]
    elif found.derived or (is_key and found.kind != "email"):
        wanted = ["hash", "null"]
    else:
        wanted = [_BY_KIND.get(found.kind or "", "hash"), "hash", "null"]
    fitting = (name for name in wanted if (mask := named(name)) and not mask.why_unfit(column))
    return next(fitting, _CONSTANTS.get(column["type"]))


def _keys(table: Object) -> Iterator[tuple[ObjectName, Path]]:
    constraints = table.resource.get("tableConstraints") or {}
    names = [*(constraints.get("primaryKey") or {}).get("columns", ())]
    for key in constraints.get("foreignKeys") or ():
        names += (pair["referencingColumn"] for pair in key["columnReferences"])
    return ((table.name, (name.lower(),)) for name in names)


def _additions(
    scope: tuple[str, str], pattern: str, names: Sequence[str], choices: dict[Path, dict[str, str]]
) -> list[Addition]:
    """Give a series one rule. A mask that some shards cannot take needs one of its own."""
    additions: dict[str, Addition] = {}

    def addition(tables: str) -> Addition:
        return additions.setdefault(tables, Addition(scope, tables))

    for path, by_table in choices.items():
        column, wanted = ".".join(path), set(by_table.values())
        if wanted == {_KEEP}:
            addition(pattern).keep.append(column)
            continue
        masks = [mask for mask in by_table.values() if mask not in (_KEEP, "")]
        # What is personal in one shard is kept in none.
        if masks and len(set(masks)) == 1:
            by_table = {name: choice and masks[0] for name, choice in by_table.items()}
        for mask in dict.fromkeys(masks):
            chosen = [name for name, choice in by_table.items() if choice == mask]
            addition(_narrowed(pattern, names, chosen)).mask[column] = mask
    return [*additions.values()]


def _narrowed(pattern: str, names: Sequence[str], chosen: Sequence[str]) -> str:
    """Match only the `chosen` shards, and those to come if the last one is among them."""
    others = sorted({*names} - {*chosen})
    if not others:
        return pattern
    if names[-1] in chosen:
        return f"{pattern[:-1]}(?<!{'|'.join(name[-8:] for name in others)})$"
    return f"^({'|'.join(map(_escaped, chosen))})$"


def _pattern(name: str) -> str:
    shard = Shard.of(name)
    return rf"^{_escaped(shard.prefix)}\d{{8}}$" if shard else f"^{_escaped(name)}$"


def _escaped(text: str) -> str:
    return re.sub(r"[.^$*+?{}\[\]\\|()]", r"\\\g<0>", text)
