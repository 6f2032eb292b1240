"""Which objects a run removes, and warnings about filters that match nothing."""

from collections.abc import Iterator, Sequence

from bqsync.config.settings import Settings
from bqsync.model.matches import Match, match_objects
from bqsync.model.objects import Sides
from bqsync.model.words import listed, suggestion
from bqsync.state.stamps import stamps_of

_NAMES_SHOWN = 10


def filter_warnings(settings: Settings, all_sides: Sequence[Sides]) -> list[str]:
    """Name each filter that matches no object on either side, or say that none is selected."""
    if any(sides.problem for sides in all_sides):
        return []
    matches = [match for sides in all_sides for match in match_objects(sides)]
    warnings = list(_unknown_objects(settings, {str(match.source_name) for match in matches}))
    for flag, patterns in (
        ("include", settings.table_or_views_to_copy),
        ("exclude", settings.table_or_views_to_exclude),
    ):
        warnings += [
            f"--{flag} {pattern.text} matches no object"
            for pattern in patterns
            if not any(pattern.search(match.source_name.name) for match in matches)
        ]
    if matches and not warnings and not any(map(settings.selects, matches)):
        warnings.append("the filters and --copy-types together select no object")
    return warnings


def _unknown_objects(settings: Settings, known: set[str]) -> Iterator[str]:
    def exists(name: str) -> bool:
        is_prefix = name.endswith("*")
        return any(each.startswith(name[:-1]) for each in known) if is_prefix else name in known

    if unknown := sorted(name for name in map(str, settings.only or ()) if not exists(name)):
        hint = suggestion(unknown[0], known, likeness=0.9) if len(unknown) == 1 else ""
        yield f"selected by name, but not found: {listed(unknown, _NAMES_SHOWN)}{hint}"


def is_removed(settings: Settings, match: Match) -> bool:
    """Whether to drop an object. Kinds that bqsync does not copy are never dropped."""
    copied = settings.copies(match.kind)
    deleted = match.source is None and copied and settings.remove_deleted_tables
    return deleted or is_pruned_shard(settings, match)


def is_pruned_shard(settings: Settings, match: Match) -> bool:
    """Whether to drop a shard. One that neither is nor was a copy counts as any extra table."""
    if match.source or not (match.destination and settings.prune_outside_window):
        return False
    is_copy = (
        match.pruned or match.is_own or bool(stamps_of(match.destination, source=match.source_name))
    )
    return is_copy and settings.is_outside_shard(match.kind, match.source_name)
