"""`--reverse`: turn the options of a sync into those of its failback."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from bqsync.config.settings import Settings
from bqsync.config.spec import SPEC_OPTIONS, Spec
from bqsync.errors import UsageError
from bqsync.model.names import Pair

_IDENTITIES = ("impersonate_service_account", "credentials")
_SIDED = ("bucket", "location", *_IDENTITIES)
# These would leave an edit behind, or make the old source less than it was.
_NOT_IN_REVERSE = (
    *("days_before_latest_day", "latest_date", "window_shards", "prune_outside_window"),
    *("check_depth", "time_columns", "rules", "require_masks", "clone", "exclude_datasets"),
    "require_rules",
)


def reversed_spec(spec: Spec, settings: Settings) -> Spec:
    """Return the spec of the opposite sync. `settings` are the spec's, with no `*` left."""
    changes: dict[str, Any] = {name: SPEC_OPTIONS[name].default for name in _NOT_IN_REVERSE}
    for name in _SIDED:
        source, destination = f"src_{name}", f"dst_{name}"
        changes |= {source: getattr(spec, destination), destination: getattr(spec, source)}
    for name, option in SPEC_OPTIONS.items():
        if isinstance(option.default, Mapping):
            changes[name] = _inverted(option.flag, getattr(spec, name))
    if settings.two_identities or spec.src_analysis_project:
        changes["analysis_project"] = spec.src_analysis_project
        changes["src_analysis_project"] = spec.analysis_project
    if settings.only is not None:
        names = (settings.mapping.get(n.parent, n.parent).child(n.name) for n in settings.only)
        changes["only"] = sorted(map(str, names))
    return replace(
        spec,
        pairs=[*map(_swapped, settings.pairs)],
        refs=[*map(_swapped, settings.refs)],
        backup_dataset=str(settings.backup_dataset) if settings.backup_dataset else None,
        query_cmek=settings.query_cmek[::-1],
        # A mirror would take away the old source's own owners, tags, keys and row policies.
        access="merge" if spec.access == "mirror" else spec.access,
        **changes,
    )


def reversed_options(options: Mapping[str, Any], *, two_identities: bool) -> dict[str, Any]:
    """Swap the sides of the options of `apply`, as `reversed_spec` did for its plan."""
    names = [(f"src_{name}", f"dst_{name}") for name in _IDENTITIES]
    if two_identities or options.get("src_analysis_project"):
        names.append(("src_analysis_project", "analysis_project"))
    other = dict(names) | {destination: source for source, destination in names}
    return {other.get(name, name): value for name, value in options.items()}


def _swapped(pair: Pair) -> str:
    return f"{pair.destination}={pair.source}"


def _inverted(flag: str, mapping: Mapping[str, str]) -> dict[str, str]:
    inverse: dict[str, str] = {}
    for source, destination in mapping.items():
        if inverse.setdefault(destination, source) != source:
            raise UsageError(
                f"--reverse: {flag} maps both {inverse[destination]} and {source} to "
                f"{destination}; give {flag} with the one to go back to"
            )
    return inverse
