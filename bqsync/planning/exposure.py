"""Refuse a table whose copy would show values or rows that the rules are meant to hide."""

from bisect import bisect_left
from collections.abc import Collection, Iterator, Sequence

from bqsync.config.settings import Settings
from bqsync.errors import SqlError
from bqsync.model.matches import Match, match_objects
from bqsync.model.names import ObjectName
from bqsync.model.objects import Kind, Object, Sides
from bqsync.model.partitioning import Shard
from bqsync.model.plan import Outcome, State, UnsyncableError
from bqsync.model.schema import Fields, Json, Path, folded, walk
from bqsync.model.source import Reading, Source
from bqsync.model.words import listed
from bqsync.read.policy_reads import definitions_under, named_in, sql_of
from bqsync.read.rules import (
    RULED_KINDS,
    dotted,
    is_inside,
    label_reading,
    masked_paths,
    named_by_rules,
    rules_for,
)
from bqsync.sql.rewrite import Reference, TokenizedSql, unchecked
from bqsync.state.rules import MaskedColumns, filter_count, is_masked, rules_of, was_read_as

_NAMES_SHOWN = 20
WAY_OUT = "give the config file or target with its rules, or --allow-unmasked"


def check_columns_kept(settings: Settings, match: Match, source: Source) -> None:
    """In a run with masks, refuse a table or model with a column that no rule masks or keeps."""
    if not settings.has_masks:
        return
    rules = settings.rules_matching(source.name, match.sides.source.case_insensitive)
    rules = [rule for rule in rules if rule.changes_rows or rule.keeps]
    allowed = (
        _masked(source)
        | masked_paths(rules)
        | {folded(path) for rule in rules for path in rule.keeps}
    )
    if () in allowed:
        return
    names = [dotted(path) for path in _bare(source.fields, (), allowed)]
    shown = listed(names, _NAMES_SHOWN)
    if not rules:
        reason = f"this run has masks, and no rule matches it{f' ({shown})' if names else ''}"
        way_out = 'add one that masks or keeps its columns, such as keep = ["*"], or exclude it'
        way_out += f"; {_scan_advice(match)}"
        raise UnsyncableError("unmasked", f"{reason}; {way_out}")
    if names:
        reason = (
            f"no rule masks or keeps {shown}; add each to mask or to keep; {_scan_advice(match)}"
        )
        raise UnsyncableError("unmasked", reason)
    if not source.fields and source.kind is not Kind.TABLE:
        raise UnsyncableError("unmasked", 'its columns are not known, so it needs keep = ["*"]')


def _scan_advice(match: Match) -> str:
    pair = f"{match.sides.source.name}={match.sides.destination.name}"
    return f"`bqsync scan --write {pair}` adds them, given this run's --config or --target"


def _masked(source: Source | None) -> set[Path]:
    """Return the paths that are masked, by a table's own rules or by those of its keys."""
    return set(source.reading.masked) if source and source.reading else set()


def check_nothing_new(match: Match, source: Source, masked_copy: Object) -> None:
    """Refuse a new table or column in a run that has lost all the masks of its dataset."""
    copy = match.destination
    if copy and (is_masked(copy.labels) or paths_of(source) <= paths_of(copy)):
        return
    reason = (
        f"it {'has new columns' if copy else 'is new'}, and this run has no masks although "
        f"{masked_copy.name.name} was masked; {WAY_OUT}"
    )
    raise UnsyncableError("unmasked", reason)


def check_row_policy(
    settings: Settings,
    match: Match,
    name: str,
    predicate: str,
    references: Sequence[tuple[Reference, bool]],
) -> None:
    """Refuse a row policy that would test other values at the destination, and so show other rows.

    Each of `references` comes with whether its dataset ignores case.
    """
    if not settings.rules:
        return
    paths = _paths_in(predicate)
    table = match.source_name.name.lower()
    own = [*paths, *(path[path.index(table) + 1 :] for path in paths if table in path)]
    if found := _overlap(own, _masked(match.source)):
        raise _policy_refusal(name, f"the masked column {found}", "keep that column")
    tables = [(reference.source, ignore_case) for reference, ignore_case in references]
    _check_tables_read(settings, match, name, predicate, tables)


def check_policy_definitions(settings: Settings, match: Match, all_sides: Sequence[Sides]) -> None:
    """Refuse a row policy that reads masked or filtered rows through a view or a routine."""
    if not (settings.changes_rows and match.source):
        return
    ignores_case = {sides.source.name: sides.source.case_insensitive for sides in all_sides}
    for policy in match.source.row_policies or ():
        texts = [(policy.predicate, match.source_name.project)]
        try:
            for found in definitions_under(*texts[0], all_sides):
                if (sql := sql_of(found)) is None:
                    raise SqlError(f"the definition of {found.name} could not be read")
                texts.append((sql, found.name.project))
            for sql, project in texts:
                named = (o.name for o in named_in(sql, project, all_sides) if o.kind in RULED_KINDS)
                tables = [(name, ignores_case[name.parent]) for name in named]
                _check_tables_read(settings, match, policy.name, sql, tables)
        except SqlError as error:
            reason = f"the row policy {policy.name} may read what a rule changes: {error}"
            raise UnsyncableError("rule", reason) from error


def _paths_in(sql: str) -> list[Path]:
    words = TokenizedSql(sql).words
    calls = {at - 1 for at, word in enumerate(words) if word.key == "("}
    return [
        path
        for at, word in enumerate(words)
        if at not in calls and (path := folded(tuple(unchecked.names_in(word))))
    ]


def _check_tables_read(
    settings: Settings,
    match: Match,
    policy: str,
    sql: str,
    tables: Sequence[tuple[ObjectName, bool]],
) -> None:
    # Any part of a path may be an alias, and a star reads every column.
    read = [path[at:] for path in _paths_in(sql) for at in range(len(path))]
    read += [()] if any(word.key == "*" for word in TokenizedSql(sql).words) else []
    for table, ignore_case in tables:
        if table.parent not in {pair.source for pair in settings.pairs}:
            continue
        rules = settings.rules_matching(table, ignore_case)
        reading = match.source.others.get(table) if match.source else None
        if any(rule.where or rule.sample for rule in rules) or (reading and reading.filters):
            raise _policy_refusal(policy, f"the filtered {table}", "copy all its rows")
        if found := _overlap(read, reading.masked if reading else masked_paths(rules)):
            what = f"the masked column {found} of {table}"
            raise _policy_refusal(policy, what, "keep that column")


def why_stale_shard(settings: Settings, match: Match) -> str | None:
    """Say why the copy of a shard outside the date window must not stay as it is."""
    copy, name = match.destination, match.source_name
    if not (settings.rules and copy and settings.is_outside_shard(copy.kind, name)):
        return None
    if settings.prune_outside_window or not settings.in_scope(copy.kind, name):
        return None
    rules = rules_for(settings, match)
    own = label_reading(settings, rules, name) if rules else None
    series = match.source.others.get(name) if match.source else None
    # What its series takes from other tables is known only if the two have the same rules.
    wanted = series if series and _extends(series, own) else own
    if wanted is None or was_read_as(copy.labels, wanted):
        return None
    return (
        "it is outside the date window, and was not copied under this run's masks and filters; "
        "run once without the window, or give --prune-outside-window"
    )


def _extends(reading: Reading, own: Reading | None) -> bool:
    return own is None or {*own.rules.split(", ")} <= {*reading.rules.split(", ")}


def stale_shards(settings: Settings, sides: Sides) -> Iterator[Outcome]:
    """Yield a refusal for each shard that the date window keeps from getting its rules."""
    for match in match_objects(sides) if settings.window_shards else ():
        if reason := why_stale_shard(settings, match):
            source = match.source.name if match.source else None
            yield Outcome(
                subject=match.subject,
                source=source,
                state=State.REFUSED,
                reason=reason,
                code="unmasked",
            )


def _bare(fields: Fields, parent: Path, allowed: Collection[Path]) -> Iterator[Path]:
    """Yield the fields that are not allowed, naming a record alone if none of it is."""
    for field in fields:
        path = (*parent, field["name"])
        if folded(path) in allowed:
            continue
        if field.get("fields") and any(each[: len(path)] == folded(path) for each in allowed):
            yield from _bare(field["fields"], path, allowed)
        else:
            yield path


def _overlap(read: Collection[Path], masked: Collection[Path]) -> str | None:
    """Name a masked path that is read, in whole or in part."""
    found = (m for m in sorted(masked) if any(m[: len(p)] == p[: len(m)] for p in read))
    return next(map(dotted, found), None)


def _policy_refusal(name: str, what: str, way_out: str) -> UnsyncableError:
    return UnsyncableError(
        "rule",
        f"the row policy {name} reads {what}, so it would show other rows than at the source; "
        f"{way_out}, or exclude this table",
    )


def check_masks_kept(settings: Settings, match: Match) -> None:
    """Refuse a run that lacks a mask or a filter of the copy, or for a new shard of its series."""
    source, copy = match.source, match.destination
    if source is None or settings.allow_unmasked:
        return
    if source.backup_of:
        if copy:
            _check_backup_has_rules(source, source.backup_of, copy)
        return
    earlier = copy or _latest_shard(match)
    if earlier is None or rules_of(earlier.labels) is None:
        return
    rules = rules_for(settings, match) if source.reading else []
    where = "" if copy else f" in {earlier.name.name}"
    if lost := _lost_masks(source, earlier, _masked(source), is_own=copy is not None):
        reason = f"{lost} was masked{where}, and this run has no mask for it; {WAY_OUT}"
        raise UnsyncableError("unmasked", reason)
    filters, before = source.reading.filters if source.reading else 0, filter_count(earlier.labels)
    if before is not None and filters < before:
        reason = (
            f"it was filtered{where} by a where, sample or reference that this run lacks; {WAY_OUT}"
        )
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


def _check_backup_has_rules(source: Source, original: Object, copy: Object) -> None:
    way_out = "give --allow-unmasked if that is meant"
    masked = MaskedColumns.read(original.labels).among(paths_of(source))
    if lost := _lost_masks(source, copy, masked, is_own=True):
        raise UnsyncableError("unmasked", f"{lost} is masked, and its backup is not; {way_out}")
    then, now = filter_count(original.labels), filter_count(copy.labels)
    if then is not None and now is not None and then < now:
        raise UnsyncableError("unmasked", f"it has a filter that its backup lacks; {way_out}")


def rule_warnings(settings: Settings, source: Source) -> Iterator[str]:
    """Yield what a user would not expect of a table's rules."""
    if not (source.is_volatile and settings.as_of):
        return
    if named_by_rules(settings.rules_matching(source.name, True), source, "routine"):
        yield "--as-of does not apply to the stored functions that its rules call"


def rules_changed(*, destination: Json, desired: Json) -> bool:
    return rules_of(destination.get("labels")) != rules_of(desired.get("labels"))


def _lost_masks(source: Source, copy: Object, masked: set[Path], *, is_own: bool) -> str | None:
    """Name what is masked in the copy, and would no longer be."""
    if not is_masked(copy.labels):
        return None
    if not masked:
        return "it"
    before = MaskedColumns.read(copy.labels)
    bare = {path for path in paths_of(source) if not is_inside(path, masked)}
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


def paths_of(table: Object) -> set[Path]:
    return {folded(path) for path, _ in walk(table.fields)}
