"""Turn declared options into a command's flags, and the flags back into its arguments."""

import inspect
import logging
import os
from collections.abc import Callable, Collection, Mapping, Set
from dataclasses import Field, dataclass, replace
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer

from bqsync.cli.locations import commands_by_location
from bqsync.cli.logs import Logs
from bqsync.config.commands import ApplyOptions, RestoreSpec
from bqsync.config.history import INSIGHT_OPTIONS, PROJECT, HistorySpec, ProfileSpec
from bqsync.config.options import REQUIRED, Option, Topic, declared_by, option, options_of
from bqsync.config.spec import FILTERS, OPTIONS, DbtOptions, LogOptions, Spec, run_option
from bqsync.config.values import Repeated, excerpt
from bqsync.errors import PreflightError, UsageError

_log = logging.getLogger(__name__)

_INSIGHT_SPECS = {HistorySpec, ProfileSpec}
_OWN = (Topic.OPTIONS, Topic.OUTPUT)
# Sets of options, for `common` and `unused`.
SELECTING = (*FILTERS, "config", "target")
COPYING = (*SELECTING, "dst_location", "src_bucket", "dst_bucket", "backup_dataset")
READING_HISTORY = ("datasets", "since", "until", "projects", "max_bytes_billed")
MOVING = (Topic.TRANSFER, "transfer_price_per_gib", "max_load_bytes", "extract_bytes_per_day")
GUARDING = (
    *("allow_overwrite", "allow_shrink", "allow_mass_delete", "max_delete", "max_shrink"),
    *("allow_reverse", Topic.BACKUPS),
)
MAPPING = ("refs", "uris", "connections", "kms_keys", "policy_tags", "on_unmapped_tag")
_CONFIG = option(
    None,
    Topic.SETTINGS,
    "Read settings from this file. Default: bqsync.toml, if it is here.",
    "FILE",
    str,
)
_TARGET = option(None, Topic.SETTINGS, "Use the file's [targets.NAME] too.", "NAME", str)
_LOG_LEVEL = run_option(
    "log_level", help="DEBUG shows the traceback of an unexpected failure.", is_saved=False
)


@dataclass(frozen=True)
class ConfigChoice:
    """The config file that was named, if one was, and the target."""

    file: Path | None
    target: str


def command(
    *, unused: Collection[str] = (), common: Collection[str] = ()
) -> Callable[[Callable[..., int]], Callable[..., None]]:
    """Make a command from a function that returns its exit code. The docstring is its help.

    A parameter is filled according to how it is declared:

    - with `option(...)` as its default: one flag;
    - typed as a dataclass of options: one flag for each field;
    - typed `Spec`: every option of a run, also from variables and the config file;
    - typed `HistorySpec`, `ProfileSpec`, `RestoreSpec` or `ApplyOptions`: its options and the
      logs', likewise;
    - typed `DbtOptions`, beside a `Spec`: those of its options;
    - typed `Logs`: the log handlers;
    - typed `ConfigChoice`: where the settings came from.

    `unused` names options and topics to leave out of the help. They are still accepted, so that
    one set of flags serves every command. `common` names the options that `--help` shows beside
    the arguments and the command's own; the rest are left to `--help-all`. By default it shows all.
    """

    def decorate(function: Callable[..., int]) -> Callable[..., None]:
        parameters = inspect.signature(function).parameters.values()
        name = function.__name__.replace("_", "-")
        options = [each for parameter in parameters for each in _options(parameter, name)]
        if any(each.is_saved for each in options):
            options += [declared_by(_CONFIG, "config"), declared_by(_TARGET, "target")]
        else:
            options.append(declared_by(_LOG_LEVEL, "log_level"))
        options.sort(key=lambda each: list(Topic).index(each.topic))
        kinds = {parameter.annotation for parameter in parameters}

        @wraps(function)
        def run(context: typer.Context, **flags: Any) -> None:
            texts = {
                name: Repeated(value) if isinstance(value, list) else value
                for name, value in flags.items()
                if value not in (None, [])
            }
            if level := texts.get("log_level") or os.environ.get("BQSYNC_LOG_LEVEL"):
                context.obj.set_level(level)
            given = _read_flags([each for each in options if not each.is_saved], texts)
            if saved := [each for each in options if each.is_saved]:
                given |= _read_saved(saved, texts, kinds, context.obj)
            arguments = {each.name: _argument(each, given, context.obj) for each in parameters}
            try:
                raise typer.Exit(function(**arguments))
            except PreflightError as error:
                spec, typed = given.get(Spec), context.obj.arguments
                if spec and (advice := commands_by_location(spec, typed, error.problems)):
                    *others, last = error.problems
                    raise PreflightError(*others, f"{last}\n  {advice}") from error
                raise

        kind = inspect.Parameter.KEYWORD_ONLY
        flags = [inspect.Parameter("context", kind, annotation=typer.Context)]
        flags += [_flag(each, () if each.name in common else unused) for each in options]
        run.__signature__ = inspect.Signature(flags)  # type: ignore[attr-defined]
        run.common = {  # type: ignore[attr-defined]
            each.name
            for each in options
            if not common or each.positional or each.topic in _OWN or each.name in common
        }
        run.__annotations__ = {flag.name: flag.annotation for flag in flags}
        return run

    return decorate


def _options(parameter: inspect.Parameter, command: str) -> list[Option]:
    """The options that fill one parameter."""
    if isinstance(parameter.default, Field):
        return [declared_by(parameter.default, parameter.name)]
    if parameter.annotation in (Logs, DbtOptions, ConfigChoice):
        return []
    group = OPTIONS if parameter.annotation is Spec else options_of(parameter.annotation)
    if parameter.annotation in _INSIGHT_SPECS:
        group = {name: replace(e, is_saved=name in INSIGHT_OPTIONS) for name, e in group.items()}
    if parameter.annotation in (*_INSIGHT_SPECS, RestoreSpec, ApplyOptions):
        group |= {name: OPTIONS[name] for name in options_of(LogOptions)}
    return [
        each
        for each in group.values()
        if not each.file_only and (not each.commands or command in each.commands)
    ]


def _flag(option: Option, unused: Collection[str]) -> inspect.Parameter:
    """Describe an option to Typer, which passes on its text unread, or None if it is not given."""
    hidden = option.topic in (Topic.OLDER, *unused) or option.name in unused
    details: dict[str, Any] = {"help": option.help, "rich_help_panel": option.topic}
    given: Any = list[str] if option.is_list else bool if option.is_switch else str
    if option.positional:
        info = typer.Argument(metavar=option.metavar + ("..." if option.is_list else ""), **details)
    elif option.is_switch:
        # A saved switch needs a negative form, to override a variable or the file.
        negative = f"/--no-{option.flag[2:]}" if option.is_saved or option.default else ""
        short = ["-n"] if option.name == "dry_run" else []
        info = typer.Option(option.flag + negative, *short, hidden=hidden, **details)
    else:
        # The filters are also known by their fields' names, which are the older tool's.
        older = [f"--{option.name.replace('_', '-')}"] if option.name in FILTERS else []
        info = typer.Option(option.flag, *older, metavar=option.metavar, hidden=hidden, **details)
    is_required = option.default is REQUIRED and not option.is_saved
    return inspect.Parameter(
        option.name,
        inspect.Parameter.KEYWORD_ONLY,
        default=inspect.Parameter.empty if is_required else None,
        annotation=Annotated[given if is_required else given | None, info],
    )


def _read_flags(options: list[Option], texts: Mapping[str, object]) -> dict[object, Any]:
    """Read the options that are flags only. Raises UsageError listing each bad value."""
    given: dict[object, Any] = {}
    problems: list[str] = []
    for each in options:
        if each.name not in texts:
            continue
        try:
            value = each.read(texts[each.name])
        except ValueError as error:
            problems.append(f"{each.flag}: {excerpt(texts[each.name])} {error}")
            continue
        if value is None and not each.is_list:
            problems.append(f"{each.flag} needs a value")
        problems += each.range_problems(value)
        given[each.name] = () if value is None else value
    if problems:
        raise UsageError(*problems)
    return given


def _read_saved(
    options: list[Option], texts: Mapping[str, Any], kinds: Set[object], logs: Logs
) -> dict[object, Any]:
    """Read the options that may also be variables or in the config file.

    `kinds` are the types of the command's parameters. A `Spec` is returned too, under its type.
    """
    from bqsync.config.load import chosen_file, make_invocation, merge

    names = {each.name for each in options}
    merged = merge(
        {each.flag: texts[each.name] for each in options if each.name in texts},
        os.environ,
        texts.get("config"),
        texts.get("target"),
        # The self-test needs no pairs, and so none of the file's targets.
        takes=names - {"pairs"} if "self_test" in texts else names,
    )
    given: dict[object, Any] = {n: v for n, v in merged.settings.items() if n in names}
    given[ConfigChoice] = ConfigChoice(
        *chosen_file(texts.get("config"), texts.get("target"), os.environ)
    )
    warnings = merged.warnings
    if Spec in kinds:
        invocation = make_invocation(merged)
        logs.configure(invocation, invocation.job_project, given)
        given[Spec], warnings = invocation.spec, invocation.warnings
    elif kinds & {*_INSIGHT_SPECS, RestoreSpec, ApplyOptions}:
        project = _paying_project(given, texts.get("subject") or given.get("backup_dataset"))
        logs.configure(_filled(LogOptions, given), project, given)
    if merged.origin:
        _log.info("Using the settings in %s", merged.origin)
    for warning in warnings:
        _log.warning("%s", warning)
    return given


def _paying_project(given: Mapping[object, Any], subject: str | None) -> str | None:
    """The project that runs an insight's jobs, if it can be told before the options' checks."""
    spec = _filled(HistorySpec, given)
    names = [subject] if subject else given.get("pairs") or spec.datasets
    first = next((PROJECT.match(name.strip("` ")) for name in [*spec.projects, *names]), None)
    return spec.analysis_project or (first[0] if first else None)


def _argument(parameter: inspect.Parameter, given: Mapping[object, Any], logs: Logs) -> object:
    kind = parameter.annotation
    if isinstance(parameter.default, Field):
        return given.get(parameter.name, declared_by(parameter.default, parameter.name).default)
    if kind in (Spec, ConfigChoice):
        return given[kind]
    if kind is Logs:
        return logs
    return _filled(kind, given)


def _filled(group: Any, given: Mapping[object, Any]) -> Any:
    return group(**{name: given[name] for name in options_of(group) if name in given})
