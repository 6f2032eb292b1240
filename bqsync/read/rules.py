"""Turn a table's rules into a filter and masks. A rule that does not fit refuses the table."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from bqsync.config.expressions import check_expression
from bqsync.config.rules import SQL, Rule, RuleIndex, Sample, uses_salt
from bqsync.config.settings import Settings
from bqsync.errors import SqlError
from bqsync.model.matches import Match
from bqsync.model.names import ObjectName
from bqsync.model.objects import Dataset, Kind
from bqsync.model.plan import UnsyncableError
from bqsync.model.schema import Fields, Json, Path, folded, policy_tags, walk
from bqsync.model.source import CASELESS, Reading, Source
from bqsync.read import rule_sql
from bqsync.sql import masks
from bqsync.sql.expressions import ROW, member, member_at, struct
from bqsync.sql.rewrite import find_references
from bqsync.sql.templates import identifier
from bqsync.state.rules import rules_digest

# The kinds that hold rows of their own. A view shows what its tables hold.
RULED_KINDS = (Kind.TABLE, Kind.EXTERNAL)
_NO_TEXT = ("RECORD", "JSON", "GEOGRAPHY")


@dataclass(frozen=True, kw_only=True)
class Inherited:
    """What other tables add to a table's rules.

    `masks` are those of the keys that its columns refer to, each with the key's path. `limits`
    override parts of a field, so that it is masked as those that it joins. `joins` are conditions,
    by their description. `instants` say when to read the tables that its SQL may name.
    `as_of_ms` is the instant of every such table, and of the clock.
    """

    masks: Mapping[Path, tuple[str, Path]]
    limits: Mapping[Path, Json]
    joins: Mapping[str, str]
    instants: Mapping[ObjectName, int]
    as_of_ms: int | None = None


_NOTHING = Inherited(masks={}, limits={}, joins={}, instants={})


def unmatched(rules: Sequence[Rule], sources: Sequence[Dataset]) -> Iterator[str]:
    """Yield a problem for each rule that matches no table, which is probably a typing error."""
    index = RuleIndex(rules)
    kinds: dict[Rule, set[Kind]] = {rule: set() for rule in rules}
    for dataset in sources:
        for found in dataset.objects:
            for rule in index.matching(found.name, dataset.case_insensitive):
                kinds[rule].add(found.kind)
    for rule, matched in kinds.items():
        if rule.optional:
            continue
        if matched.isdisjoint(RULED_KINDS) and (rule.changes_rows or Kind.MODEL not in matched):
            hint = "; a view cannot be masked, so name the tables that it reads" if matched else ""
            yield f"{rule} matches no source table{hint}"


def rules_for(settings: Settings, match: Match) -> list[Rule]:
    """Return the rules that filter or mask an object. One that only keeps changes nothing."""
    name, ignore_case = match.source_name, match.sides.source.case_insensitive
    return [rule for rule in settings.rules_matching(name, ignore_case) if rule.changes_rows]


def reading_of(
    settings: Settings, rules: Sequence[Rule], source: Source, inherited: Inherited = _NOTHING
) -> Reading | None:
    """Return the table as its rules show it, if they change it. Raises UnsyncableError."""
    chosen = _chosen_masks(rules, source) | {p: mask for p, (mask, _) in inherited.masks.items()}
    _require_masks(settings, source, chosen)
    if not (chosen or inherited.joins or any(rule.changes_rows for rule in rules)):
        return None
    if source.kind is not Kind.TABLE:
        cause = rules[0] if rules else "the rule of a table that it refers to"
        raise _misfit(f"{cause} cannot apply to an external table, whose files are not copied")
    by_path = {path: _mask(source, path, mask, inherited) for path, mask in chosen.items()}
    replaced = tuple(
        (field["name"], masks.masked(member(ROW, field["name"]), field, inside))
        for field in source.fields
        if (inside := masks.below(by_path, field))
    )
    wheres, samples = _filters(rules)
    conditions = [
        *(_sql(source, where, inherited) for where in wheres),
        *(_sampled(source, sample) for sample in samples),
        *inherited.joins.values(),
    ]
    is_caseless = any(
        m == "hash" and _field(source, p, "").get("collation") for p, m in chosen.items()
    )
    foreign = (m.removeprefix(SQL) for m, _ in inherited.masks.values() if m.startswith(SQL))
    return replace(
        label_reading(settings, rules, source.name, inherited=inherited),
        condition=" AND ".join(conditions) or None,
        replaced=replaced,
        volatile=any(rule.volatile for rule in rules)
        or any(check_expression("", m) for m in foreign),
        traits=(CASELESS,) if is_caseless else (),
    )


def label_reading(
    settings: Settings,
    rules: Sequence[Rule],
    table: ObjectName,
    only: Collection[Path] | None = None,
    inherited: Inherited = _NOTHING,
) -> Reading:
    """Return the part of a reading that its label records, perhaps with `only` some masks."""
    given = given_masks(rules) | {path: mask for path, (mask, _) in inherited.masks.items()}
    chosen = {path: mask for path, mask in given.items() if only is None or path in only}
    wheres, samples = _filters(rules)
    words = [
        *(f"where {where}" for where in wheres),
        *(f"{sample.percent:g}% by {dotted(sample.by)}" for sample in samples),
        *(f"{dotted(path)} as {mask}" for path, mask in sorted(chosen.items())),
        *(_limit_words(path, limit) for path, limit in sorted(inherited.limits.items())),
    ]
    expressions = [*wheres, *(m.removeprefix(SQL) for m in chosen.values() if m.startswith(SQL))]
    salt = settings.salt if uses_salt(chosen.values(), expressions) else None
    return Reading(
        table=table,
        # Joins stay out of the digest: their rows are compared by every run, and need no rebuild.
        rules=", ".join([*words, *inherited.joins]),
        digest=rules_digest([*words, salt or ""], chosen),
        filters=len(wheres) + len(samples) + len(inherited.joins),
        masked=frozenset(chosen),
    )


def given_masks(rules: Iterable[Rule]) -> dict[Path, str]:
    return {folded(path): mask for rule in rules for path, mask in rule.masks}


def masked_paths(rules: Iterable[Rule]) -> set[Path]:
    return set(given_masks(rules))


def masked_key(
    source: Source, reading: Reading, key: Sequence[Path]
) -> list[tuple[Path, Json, str]]:
    """Return each column of a key with its field, and the SQL of its value in the reading."""
    replaced: dict[Path, str] = {(name.lower(),): value for name, value in reading.replaced}
    return [(p, _field(source, p, "a key has"), replaced.get(p, member_at(p))) for p in key]


def _limit_words(path: Path, limit: Json) -> str:
    width = limit.get("maxLength") or limit.get("precision")
    words = [f"cut to {width}" if width else "", "in lower case" if masks.FOLDED in limit else ""]
    return " ".join([dotted(path), *filter(None, words)])


def check_types(source: Source, read: Fields) -> None:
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


def _filters(rules: Sequence[Rule]) -> tuple[list[str], list[Sample]]:
    wheres = sorted({rule.where for rule in rules if rule.where})
    return wheres, sorted({rule.sample for rule in rules if rule.sample}, key=repr)


def named_by_rules(rules: Iterable[Rule], source: Source, kind: str) -> set[ObjectName]:
    """Return each "table" or "routine" that the SQL of a table's rules names."""
    texts = []
    for rule in rules:
        texts += [rule.where] if rule.where else []
        texts += (mask.removeprefix(SQL) for _, mask in rule.masks if mask.startswith(SQL))
    return {name for text in texts for name in _named(source, text, kind)}


def _named(source: Source, expression: str, kind: str) -> set[ObjectName]:
    # A subquery may read an array of the row, whose path looks like a table's name.
    records, project = _records(source), source.name.project
    sql = f"SELECT ({_with_own_table(source, expression)}\n) FROM t AS {ROW}"
    names = (f.name for f in find_references(sql, default_project=project) if f.kind == kind)
    return {
        name
        for name in names
        if records.isdisjoint(
            map(folded, [(name.project, name.dataset), (name.dataset, name.name)])
        )
    }


def _records(source: Source) -> set[Path]:
    return {folded(path) for path, _ in walk(source.fields) if len(path) == 2}


def _with_own_table(source: Source, expression: str) -> str:
    if any(record[0] == source.name.name.lower() for record in _records(source)):
        return expression
    return rule_sql.with_own_table(expression, source.name.name)


def _sql(source: Source, expression: str, inherited: Inherited) -> str:
    """Prepare a rule's SQL for a job, which may run in any project."""
    project, instants, as_of_ms = source.name.project, inherited.instants, inherited.as_of_ms
    try:
        if as_of_ms:
            instants = dict.fromkeys(_named(source, expression, "table"), as_of_ms)
            expression = rule_sql.with_clock(expression, as_of_ms)
        expression = rule_sql.with_instants(_with_own_table(source, expression), project, instants)
        hashed = rule_sql.with_hashes(expression)
        return masks.enclosed(masks.qualified(hashed, project, _records(source)))
    except SqlError as error:
        raise _misfit(f"the SQL of its rule could not be read: {error}") from error


def _chosen_masks(rules: Iterable[Rule], source: Source) -> dict[Path, str]:
    """Return the masks by path, in lower case."""
    chosen: dict[Path, str] = {}
    for rule in rules:
        for path, mask in rule.masks:
            _field(source, path, f"{rule} masks")
            if chosen.setdefault(folded(path), mask) != mask:
                raise _misfit(f"two rules give {dotted(path)} different masks")
    for path in (path for path in chosen if is_inside(path[:-1], chosen)):
        raise _misfit(f"{dotted(path)} is masked, and so is the record around it; keep one")
    return chosen


def _require_masks(settings: Settings, source: Source, chosen: dict[Path, str]) -> None:
    tagged = policy_tags(source.fields) if settings.require_masks else {}
    if bare := [dotted(path) for path in tagged if not is_inside(folded(path), chosen)]:
        reason = f"--require-masks: no rule masks its policy-tagged {', '.join(bare)}"
        raise UnsyncableError("unmasked", reason)


def _mask(source: Source, path: Path, mask: str, inherited: Inherited) -> masks.Mask:
    field, name = _field(source, path, "a rule masks"), dotted(path)
    name += ", which refers to a masked key," if path in inherited.masks else ""
    partitioned_by = source.partitioning and source.partitioning.column
    if partitioned_by and path == (partitioned_by.lower(),):
        raise _misfit(f"{name} cannot be masked, as the table is partitioned by it")
    if (named := masks.named(mask)) is None:
        sql = _sql(source, mask.removeprefix(SQL), inherited)
        if path not in inherited.masks:
            return lambda *_: sql
        # The SQL is the parent's, so it gets this column under the key's name.
        value = member_at(path)
        row = struct([(value, identifier(inherited.masks[path][1][0]))])
        return lambda *_: f"IF({value} IS NULL, NULL, (SELECT {sql} FROM UNNEST([{row}])))"
    if why := named.why_unfit(field):
        raise _misfit(f"{name} is {why}")
    limit = inherited.limits.get(path, {})
    return lambda value, field, level: named.sql(value, field | limit, level)


def _sampled(source: Source, sample: Sample) -> str:
    value, field = ROW, _field(source, sample.by, "a rule samples by")
    for depth, name in enumerate(sample.by, 1):
        value = member(value, name)
        if _field(source, sample.by[:depth], "")["mode"] == "REPEATED" or field["type"] in _NO_TEXT:
            raise _misfit(f"a sample needs one plain value a row, which {dotted(sample.by)} is not")
    return masks.sampled(value, field, sample.percent)


def _field(source: Source, path: Path, user: str) -> Json:
    for known, field in walk(source.fields):
        if folded(known) == folded(path):
            return field
    raise _misfit(f"{user} {dotted(path)}, which it does not have; was the column renamed?")


def is_inside(path: Path, masked: Collection[Path]) -> bool:
    return any(path[:length] in masked for length in range(1, len(path) + 1))


def _shape(field: Json) -> object:
    members = [child["name"].lower() for child in field.get("fields", ())]
    return field["type"], field["mode"] == "REPEATED", members


def dotted(path: Path) -> str:
    return ".".join(path)


def _misfit(reason: str) -> UnsyncableError:
    return UnsyncableError("rule", reason)
