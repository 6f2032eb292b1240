"""Apply the rules to one table. Whatever does not fit refuses the table: rules fail closed."""

from bisect import bisect_left
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace

from bqsync.config.rules import HASH, NULL, SQL, Rule, RuleIndex, Sample
from bqsync.config.settings import Settings
from bqsync.errors import SqlError
from bqsync.model.matches import Match
from bqsync.model.names import ObjectName
from bqsync.model.objects import Dataset, Kind, Object
from bqsync.model.plan import UnsyncableError
from bqsync.model.readings import Reading
from bqsync.model.schema import Fields, Json, Path, folded, policy_tags, walk
from bqsync.model.shards import Shard
from bqsync.sql import masks
from bqsync.sql.expressions import ROW, member
from bqsync.state.rules import (
    MaskedColumns,
    filter_count,
    is_masked,
    rules_digest,
    rules_of,
    was_read_as,
)

# The kinds that hold rows of their own. A view shows what its tables hold.
RULED_KINDS = (Kind.TABLE, Kind.EXTERNAL)
WAY_OUT = "give the config file or target with its rules, or --allow-unmasked"
_NO_TEXT = ("RECORD", "JSON", "GEOGRAPHY")


def unmatched(rules: Sequence[Rule], sources: Sequence[Dataset]) -> Iterator[str]:
    """Yield a problem for each rule that matches no table, which is probably a typing error."""
    index = RuleIndex(rules)
    kinds: dict[Rule, set[Kind]] = {rule: set() for rule in rules}
    for dataset in sources:
        for found in dataset.objects:
            for rule in index.matching(found.name.name, dataset.case_insensitive):
                kinds[rule].add(found.kind)
    for rule, matched in kinds.items():
        if matched.isdisjoint(RULED_KINDS) and (rule.changes_rows or Kind.MODEL not in matched):
            hint = "; a view cannot be masked, so name the tables that it reads" if matched else ""
            yield f"{rule} matches no source table{hint}"


def rules_for(settings: Settings, match: Match) -> list[Rule]:
    """Return the rules that filter or mask an object. One that only keeps changes nothing."""
    name, ignore_case = match.source_name.name, match.sides.source.case_insensitive
    return [rule for rule in settings.rules_matching(name, ignore_case) if rule.changes_rows]


def reading_of(settings: Settings, rules: Sequence[Rule], source: Object) -> Reading | None:
    """Return the table as its rules show it, if they change it. Raises UnsyncableError."""
    chosen = _chosen_masks(rules, source)
    _require_masks(settings, source, chosen)
    if not any(rule.changes_rows for rule in rules):
        return None
    if source.kind is not Kind.TABLE:
        raise _misfit(f"{rules[0]} cannot apply to an external table, whose files are not copied")
    by_path = {path: _mask(source, path, mask) for path, mask in chosen.items()}
    replaced = tuple(
        (field["name"], masks.masked(member(ROW, field["name"]), field, inside))
        for field in source.fields
        if (inside := masks.below(by_path, field))
    )
    wheres, samples = _filters(rules)
    conditions = [*(_sql(source, w) for w in wheres), *(_sampled(source, s) for s in samples)]
    return replace(
        label_reading(settings, rules, source.name),
        condition=" AND ".join(conditions) or None,
        replaced=replaced,
        volatile=any(rule.volatile for rule in rules),
    )


def label_reading(
    settings: Settings,
    rules: Sequence[Rule],
    table: ObjectName,
    only: Collection[Path] | None = None,
) -> Reading:
    """Return the part of a reading that its label records, perhaps with `only` some masks."""
    given = ((folded(path), mask) for rule in rules for path, mask in rule.masks)
    chosen = {path: mask for path, mask in given if only is None or path in only}
    wheres, samples = _filters(rules)
    words = [
        *(f"where {where}" for where in wheres),
        *(f"{sample.percent:g}% by {dotted(sample.by)}" for sample in samples),
        *(f"{dotted(path)} as {mask}" for path, mask in sorted(chosen.items())),
    ]
    salt = settings.salt if HASH in chosen.values() else None
    return Reading(
        table=table,
        rules=", ".join(words),
        digest=rules_digest([*words, salt or ""], chosen),
        filters=len(wheres) + len(samples),
    )


def masked_paths(rules: Iterable[Rule]) -> set[Path]:
    return {folded(path) for rule in rules for path, _ in rule.masks}


def check_types(source: Object, read: Fields) -> None:
    """Refuse a table whose masks give other types than its columns have."""
    found = {folded(path): field for path, field in walk(read)}
    for path, field in reversed([*walk(source.fields)]):
        given = found.get(folded(path))
        if given and _shape(given) != _shape(field):
            wanted = masks.type_name(field)
            raise _misfit(
                f"the mask of {dotted(path)} gives {masks.type_name(given)}, but the column is "
                f"{wanted}; write CAST(... AS {wanted})"
            )


def check_masks_kept(settings: Settings, match: Match) -> None:
    """Refuse a run that lacks a mask or a filter of the copy, or for a new shard of its series."""
    source, copy = match.source, match.destination
    if source is None or settings.spec.allow_unmasked:
        return
    if source.backup_of:
        masked = MaskedColumns.read(source.backup_of.labels).among(paths_of(source))
        fault = "is masked, and its backup is not; give --allow-unmasked if that is meant"
        if copy and (lost := _lost_masks(source, copy, masked, is_own=True)):
            raise UnsyncableError("unmasked", f"{lost} {fault}")
        return
    earlier = copy or _latest_shard(match)
    if earlier is None or rules_of(earlier.labels) is None:
        return
    rules = rules_for(settings, match) if source.reading else []
    where = "" if copy else f" in {earlier.name.name}"
    if lost := _lost_masks(source, earlier, masked_paths(rules), is_own=copy is not None):
        reason = f"{lost} was masked{where}, and this run has no mask for it; {WAY_OUT}"
        raise UnsyncableError("unmasked", reason)
    filters, before = source.reading.filters if source.reading else 0, filter_count(earlier.labels)
    if before is not None and filters < before:
        reason = f"it was filtered{where} by a where or sample that this run lacks; {WAY_OUT}"
        raise UnsyncableError("unmasked", reason)
    if before is None and not filters:
        # The label does not say, but its digest may be that of these masks alone.
        same = MaskedColumns.read(earlier.labels).among(masked_paths(rules))
        if not was_read_as(earlier.labels, label_reading(settings, rules, source.name, same)):
            reason = (
                f"its rules or salt have changed{where}, and the older label there does not say "
                f"whether it had a filter; {WAY_OUT} once"
            )
            raise UnsyncableError("unmasked", reason)


def rule_warnings(settings: Settings, source: Object) -> Iterator[str]:
    """Yield what a user would not expect of a table's rules."""
    if source.reading and source.reading.volatile and settings.as_of:
        yield "--as-of does not apply to the other tables, functions or time that its rules read"


def rules_changed(*, destination: Json, desired: Json) -> bool:
    return rules_of(destination.get("labels")) != rules_of(desired.get("labels"))


def _lost_masks(source: Object, copy: Object, masked: set[Path], *, is_own: bool) -> str | None:
    """Name what is masked in the copy, and would no longer be."""
    if not is_masked(copy.labels):
        return None
    if not masked:
        return "it"
    before = MaskedColumns.read(copy.labels)
    bare = {path for path in paths_of(source) if not _is_inside(path, masked)}
    # Counting what stays masked or has gone means that a wrong guess of the filter refuses nothing.
    if len(before.among((paths_of(source) | paths_of(copy)) - bare)) >= before.count:
        return None
    # Another shard may have had a column that this one lacks.
    return " or ".join(sorted(map(dotted, before.among(bare)))) or ("a column" if is_own else None)


def _latest_shard(match: Match) -> Object | None:
    """Return the last copy in the series of a shard. A dataset's objects are sorted by name."""
    if match.kind is not Kind.TABLE or not (shard := Shard.of(match.destination_name.name)):
        return None
    copies = match.sides.destination.objects
    first, end = (
        bisect_left(copies, shard.prefix + year, key=lambda found: found.name.name)
        for year in ("19", "21")
    )
    for copy in reversed(copies[first:end]):
        if (other := Shard.of(copy.name.name)) and other.prefix == shard.prefix:
            return copy
    return None


def _filters(rules: Sequence[Rule]) -> tuple[list[str], list[Sample]]:
    wheres = sorted({rule.where for rule in rules if rule.where})
    return wheres, sorted({rule.sample for rule in rules if rule.sample}, key=repr)


def _sql(source: Object, expression: str) -> str:
    """Prepare a rule's SQL for a job, which may run in any project."""
    records = {folded(path) for path, _ in walk(source.fields) if len(path) == 2}
    try:
        return masks.enclosed(masks.qualified(expression, source.name.project, records))
    except SqlError as error:
        raise _misfit(f"the SQL of its rule could not be read: {error}") from error


def _chosen_masks(rules: Iterable[Rule], source: Object) -> dict[Path, str]:
    """Return the masks by path, in lower case."""
    chosen: dict[Path, str] = {}
    for rule in rules:
        for path, mask in rule.masks:
            _field(source, path, f"{rule} masks")
            if chosen.setdefault(folded(path), mask) != mask:
                raise _misfit(f"two rules give {dotted(path)} different masks")
    for path in (path for path in chosen if _is_inside(path[:-1], chosen)):
        raise _misfit(f"{dotted(path)} is masked, and so is the record around it; keep one")
    return chosen


def _require_masks(settings: Settings, source: Object, chosen: dict[Path, str]) -> None:
    tagged = policy_tags(source.fields) if settings.spec.require_masks else {}
    if bare := [dotted(path) for path in tagged if not _is_inside(folded(path), chosen)]:
        reason = f"--require-masks: no rule masks its policy-tagged {', '.join(bare)}"
        raise UnsyncableError("unmasked", reason)


def _mask(source: Object, path: Path, mask: str) -> masks.Mask:
    field, name = _field(source, path, "a rule masks"), dotted(path)
    partitioned_by = source.partitioning and source.partitioning.column
    if partitioned_by and path == (partitioned_by.lower(),):
        raise _misfit(f"{name} cannot be masked, as the table is partitioned by it")
    if mask == NULL and field["mode"] == "REQUIRED":
        raise _misfit(f'{name} is REQUIRED, so it cannot be "null"; use "hash" or "sql:"')
    if mask == HASH and field["type"] not in masks.HASHABLE:
        raise _misfit(f'{name} is {field["type"]}, which "hash" cannot keep; use "null" or "sql:"')
    if mask.startswith(SQL):
        return lambda *_: _sql(source, mask.removeprefix(SQL))
    return masks.hashed if mask == HASH else masks.null


def _sampled(source: Object, sample: Sample) -> str:
    value, field = ROW, _field(source, sample.by, "a rule samples by")
    for depth, name in enumerate(sample.by, 1):
        value = member(value, name)
        if _field(source, sample.by[:depth], "")["mode"] == "REPEATED" or field["type"] in _NO_TEXT:
            raise _misfit(f"a sample needs one plain value a row, which {dotted(sample.by)} is not")
    return masks.sampled(value, field, sample.percent)


def _field(source: Object, path: Path, user: str) -> Json:
    for known, field in walk(source.fields):
        if folded(known) == folded(path):
            return field
    raise _misfit(f"{user} {dotted(path)}, which it does not have; was the column renamed?")


def paths_of(table: Object) -> set[Path]:
    return {folded(path) for path, _ in walk(table.fields)}


def _is_inside(path: Path, masked: Collection[Path]) -> bool:
    return any(path[:length] in masked for length in range(1, len(path) + 1))


def _shape(field: Json) -> object:
    members = [child["name"].lower() for child in field.get("fields", ())]
    return field["type"], field["mode"] == "REPEATED", members


def dotted(path: Path) -> str:
    return ".".join(path)


def _misfit(reason: str) -> UnsyncableError:
    return UnsyncableError("rule", reason)
