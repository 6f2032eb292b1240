"""Load a run's options. Flags win over variables, those over a target, and that over the file."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import zip_longest
from pathlib import Path
from typing import Any

from bqsync.config import values
from bqsync.config.dbt import exclusion_warnings, read_manifest, reference_rules, select_relations
from bqsync.config.files import read_toml
from bqsync.config.history import INSIGHT_OPTIONS
from bqsync.config.options import Option, options_of
from bqsync.config.rules import SALT_VARIABLE
from bqsync.config.spec import OPTIONS, SPEC_OPTIONS, LogOptions, Spec
from bqsync.config.variables import expand, has_variable
from bqsync.errors import UsageError
from bqsync.model.names import DatasetName, ObjectName, Pair
from bqsync.model.words import suggestion

DEFAULT_PATH = Path("bqsync.toml")
_PREFIX = "BQSYNC_"
# Some other TOML file, given by mistake, would otherwise get a line for each of its keys.
_MOST_PROBLEMS = 100
_PAIRED_LISTS = {
    "pairs": ("src_project_datasets", "dst_project_datasets"),
    "refs": ("src_ref_project_datasets", "dst_ref_project_datasets"),
    "policy_tags": ("src_policy_tags", "dst_policy_tags"),
}
# One file serves every command, so it may hold the options of any of them.
_KNOWN = INSIGHT_OPTIONS | OPTIONS
_BY_NAME_OR_ALIAS = _KNOWN | {each.key: each for each in _KNOWN.values()}

# The options that one place sets, by name.
Layer = dict[str, Any]


@dataclass(frozen=True)
class Merged:
    """The options that are set anywhere, by name, and the config file that was read, if any."""

    settings: Layer
    origin: str
    warnings: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class Invocation(LogOptions):
    """A run as the command line asks for it: the `Spec`, and where the logs go."""

    spec: Spec
    warnings: tuple[str, ...] = ()

    @property
    def job_project(self) -> str | None:
        """The project that pays for the first pair's jobs, if the pairs can be read."""
        first = (pair.destination.project for pair in _readable(self.spec.pairs))
        return self.spec.analysis_project or next(first, None)


@dataclass(frozen=True)
class _ConfigFile:
    """`bqsync.toml`: options at the top for every run, and named targets that add to them."""

    path: Path
    shared: dict[str, object]
    targets: dict[str, dict[str, object]]


def merge(
    flags: Mapping[str, object],
    environ: Mapping[str, str],
    config: str | None,
    target: str | None,
    *,
    takes: Collection[str],
) -> Merged:
    """Read and merge every layer. Raises UsageError listing each bad value, in any target.

    `takes` names the command's options. Variables such as BQSYNC_SOURCE may be a script's own, so
    those of the insights are read only for a command that takes them.
    """
    wanted = {*OPTIONS, *takes}
    problems: list[str] = []
    path, target = chosen_file(config, target, environ)
    file = _find_file(path, target)
    variables = {n: v for n, v in environ.items() if n.startswith(_PREFIX) and v.strip()}
    layers = [
        *(_file_layers(file, target, environ, problems) if file else ()),
        _read({n: v for n, v in variables.items() if _option_of(n) in wanted}, "", problems),
        _read(flags, "", problems),
    ]
    # A None is kept until here so that it can unset what a lower layer set.
    merged: Layer = {}
    for layer in layers:
        merged = {name: v for name, v in merged.items() if not _is_overruled(name, layer)} | layer
    # A target's rules add to those at the top, so that it cannot drop a mask by accident.
    merged["rules"] = [rule for layer in layers for rule in layer.get("rules") or ()] or None
    settings = {name: value for name, value in merged.items() if value is not None}
    if "pairs" in takes and file and file.targets and not target and "pairs" not in settings:
        problems.append(f"choose one of {file.path}'s targets: --target {'|'.join(file.targets)}")
    if problems:
        raise UsageError(*problems)
    origin = f"{file.path}{f', target {target}' if target else ''}" if file else ""
    return Merged(settings, origin, tuple(_misspelt(variables, wanted)))


def chosen_file(
    config: str | None, target: str | None, environ: Mapping[str, str]
) -> tuple[Path | None, str]:
    """Return the config file that is named, if one is, and the target."""
    named = config or environ.get(f"{_PREFIX}CONFIG", "").strip()
    target = target or environ.get(f"{_PREFIX}TARGET", "").strip()
    return values.path(named) if named else None, target


def make_invocation(merged: Merged) -> Invocation:
    """Build the `Spec`. Raises UsageError for a bad mapping or dbt selection."""
    given = {"pairs": [], **merged.settings}
    for name, option in SPEC_OPTIONS.items():
        if isinstance(option.default, Mapping):
            given[name] = _mapping(option.flag, given.get(name, ()))
    warnings = (*merged.warnings, *_narrow_to_dbt(given))
    spec = Spec(**{name: given[name] for name in SPEC_OPTIONS if name in given})
    logs = {name: given[name] for name in options_of(LogOptions) if name in given}
    return Invocation(spec=spec, warnings=warnings, **logs)


def _find_file(named: Path | None, target: str) -> _ConfigFile | None:
    if named:
        return _read_config(named)
    if DEFAULT_PATH.is_file():
        return _read_config(DEFAULT_PATH)
    if target:
        raise UsageError(f"--target needs a {DEFAULT_PATH} in this folder, or --config FILE")
    return None


def _read_config(path: Path) -> _ConfigFile:
    shared = read_toml(path)
    targets = shared.pop("targets", {})
    if not isinstance(targets, dict) or not all(isinstance(t, dict) for t in targets.values()):
        raise UsageError(f"{path}: write each target as a table, headed [targets.NAME]")
    return _ConfigFile(path, shared, targets)


def _file_layers(
    file: _ConfigFile, target: str, environ: Mapping[str, str], problems: list[str]
) -> list[Layer]:
    def read(table: Mapping[str, object], place: str, *, is_used: bool) -> Layer:
        filled = {}
        for key, value in table.items():
            option = _find(key)
            if not (option and has_variable(value)):
                filled[key] = value
            # Another target's variables need not be set.
            elif is_used:
                try:
                    filled[key] = expand(value, option, environ)
                except ValueError as error:
                    problems.append(f"{place}{key}: {error}")
        return _read(filled, place, problems)

    layers = [read(file.shared, f"{file.path}: ", is_used=True)]
    targets = {
        name: read(table, f"{file.path}, target {name}: ", is_used=name == target)
        for name, table in file.targets.items()
    }
    if target and target not in targets:
        known = f"it has {', '.join(targets)}" if targets else "add [targets.NAME]"
        hint = suggestion(target, targets) or f"; {known}"
        raise UsageError(f"{file.path} has no target {target!r}{hint}")
    if target:
        layers.append(targets[target])
    return [
        {name: file.path.parent / v if isinstance(v, Path) else v for name, v in layer.items()}
        for layer in layers
    ]


def _is_overruled(name: str, higher: Layer) -> bool:
    """Whether a higher layer makes a choice that this option does not go with."""
    if not (partner := _KNOWN[name].goes_with):
        return False
    other, needed = partner
    return other in higher and (higher[other] or _KNOWN[other].default) != needed


def _find(spelling: str) -> Option | None:
    """Return the option that a flag, key or variable names."""
    name = spelling.removeprefix(_PREFIX).lstrip("-")
    return _BY_NAME_OR_ALIAS.get(name.strip().lower().replace("-", "_"))


def _option_of(variable: str) -> str | None:
    option = _find(variable)
    return option.name if option and not option.file_only else None


def _read(given: Mapping[str, object], place: str, problems: list[str]) -> Layer:
    """Read one layer, whose keys are spelt as the user wrote them, for use in messages."""
    layer: Layer = {}
    for spelling, value in given.items():
        if len(problems) >= _MOST_PROBLEMS:
            break
        option = _find(spelling)
        if option is None:
            hint = suggestion(spelling.lower(), [*_BY_NAME_OR_ALIAS, "targets"])
            problems.append(f"{place}unknown key {values.excerpt(spelling)}{hint}")
            continue
        if option.name in layer:
            problems.append(f"{place}{spelling} is set twice, in two spellings; keep one")
        shown = ",".join(value) if isinstance(value, values.Repeated) else value
        try:
            layer[option.name] = None if values.is_unset(value) else option.read(value)
            if not option.allow_empty and not layer[option.name] and shown != "None":
                raise ValueError("is empty; give a value, or None to do without")
        except ValueError as error:
            problems.append(f"{place}{spelling}: {values.excerpt(shown)} {error}")
    problems.extend(f"{place}{problem}" for problem in _fold_older_options(layer))
    return layer


def _fold_older_options(layer: Layer) -> Iterator[str]:
    """Replace the older tool's options by ours, and yield any contradictions."""
    for name, sides in _PAIRED_LISTS.items():
        if any(side in layer for side in sides):
            lists = [layer.pop(side, None) or () for side in sides]
            paired = [f"{a}={b}" for a, b in zip_longest(*lists, fillvalue="") if a or b]
            layer[name] = [*(layer.get(name) or ()), *paired] or None
    if "copy_access" in layer:
        copy = layer.pop("copy_access")
        access = layer.setdefault("access", "none" if copy is False else "merge")
        if copy is not None and access is not None and copy == (access == "none"):
            yield f"copy_access={copy} contradicts access={access}; keep one"


def _misspelt(variables: Mapping[str, str], wanted: Collection[str]) -> Iterator[str]:
    """Warn only of near misses, since an unknown variable may belong to another program."""
    own = [f"{_PREFIX}CONFIG", f"{_PREFIX}TARGET", SALT_VARIABLE]
    known = [*own, *(_PREFIX + _KNOWN[name].key.upper() for name in sorted(wanted))]
    for name in variables:
        if name not in own and not _option_of(name) and (hint := suggestion(name, known, 0.9)):
            yield f"{name} is not a setting and was ignored{hint}"


def _mapping(flag: str, texts: Sequence[str]) -> dict[str, str]:
    mapping: dict[str, str] = {}
    for text in texts:
        source, _, destination = (part.strip() for part in text.partition("="))
        if not (source and destination):
            raise UsageError(
                f"{flag}: {source or destination!r} has no counterpart; write SRC=DST, "
                "or give lists of equal length"
            )
        if mapping.setdefault(source, destination) != destination:
            raise UsageError(f"{flag}: {source} is mapped twice; keep one mapping")
    return mapping


def _narrow_to_dbt(fields: Layer) -> list[str]:
    """Replace the dbt settings by `only`, and return warnings about what has no effect."""
    path, selectors = fields.pop("dbt_manifest", None), fields.pop("dbt_select", ())
    excluded = fields.pop("dbt_exclude", ())
    if path is None:
        if selectors or excluded:
            flag = "--dbt-select" if selectors else "--dbt-exclude"
            raise UsageError(f"{flag} needs --dbt-manifest target/manifest.json")
        return []
    manifest = read_manifest(path)
    if fields.get("rules"):
        fields["rules"] = [*fields["rules"], *reference_rules(manifest)]
    selected = select_relations(manifest, selectors, excluded)
    if "only" in fields:
        named = {ObjectName.parse(text) for text in fields["only"]}
        selected = tuple(name for name in selected if name in named)
    sources = [pair.source for pair in _readable(fields["pairs"])]
    covered = [name for name in selected if any(_covers(s, name.parent) for s in sources)]
    others = ", ".join(sorted({str(name.parent) for name in {*selected} - {*covered}}))
    if sources and not covered:
        raise UsageError(
            f"no selected relation of {path} is in a source dataset"
            + (f"; they are in {others}" if others else "")
            + ". Make the manifest with the dbt target that builds the source"
        )
    fields["only"] = [str(name) for name in covered]
    left_out = [f"dbt relations in {others} are left out: no pair has that source"]
    return [*exclusion_warnings(manifest, excluded), *(left_out if others else ())]


def _covers(source: DatasetName, dataset: DatasetName) -> bool:
    return source.project == dataset.project and fnmatchcase(dataset.dataset, source.dataset)


def _readable(pairs: Sequence[str]) -> Iterator[Pair]:
    """Skip invalid pairs, which `check` reports later with all the other problems."""
    for text in pairs:
        try:
            yield Pair.parse(text, pattern=True)
        except UsageError:
            continue
