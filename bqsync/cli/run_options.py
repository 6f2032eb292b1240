"""Give a command every option of a run, from the one table in `bqsync.config.options`."""

import functools
import inspect
import logging
import os
from collections.abc import Callable, Collection, Iterator
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import typer

from bqsync.cli.logs import Logs
from bqsync.config.options import OPTIONS, Option, Topic
from bqsync.config.values import Repeated

if TYPE_CHECKING:
    from bqsync.config.spec import Spec

SETTINGS = "Saved settings"

_log = logging.getLogger(__name__)
_FILE_OPTIONS = {
    "config": ("FILE", "Read settings from this file. Default: bqsync.toml, if it is here."),
    "target": ("NAME", "Use the file's [targets.NAME] too."),
}


class Run(NamedTuple):
    spec: "Spec"
    logs: Logs


_Command = Callable[..., None]


def with_run_options(*, unused: Collection[str] = ()) -> Callable[[_Command], _Command]:
    """Replace a command's first parameter, a `Run`, by the options that it is made from.

    `unused` names options and topics to leave out of the help. They are still accepted, so that
    one set of flags serves every command.
    """

    def decorate(command: _Command) -> _Command:
        @functools.wraps(command)
        def wrapper(context: typer.Context, **given: Any) -> None:
            flags = {name: given.pop(name) for name in OPTIONS}
            run = _start(context.obj, flags, given.pop("config"), given.pop("target"))
            command(run, **given)

        own = list(inspect.signature(command).parameters.values())[1:]
        parameters = [
            _parameter("context", typer.Context, inspect.Parameter.empty),
            *(parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in own),
            *_run_parameters(unused),
        ]
        wrapper.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return wrapper

    return decorate


def _start(logs: Logs, flags: dict[str, Any], config: str | None, target: str | None) -> Run:
    from bqsync.config.layers import merge
    from bqsync.config.request import make_request

    given = {
        OPTIONS[name].flag: Repeated(value) if isinstance(value, list) else value
        for name, value in flags.items()
        if value not in (None, [])
    }
    request = make_request(merge(given, os.environ, config, target))
    logs.configure(request)
    if request.origin:
        _log.info("Using the settings in %s", request.origin)
    for warning in request.warnings:
        _log.warning("%s", warning)
    return Run(request.spec, logs)


def _run_parameters(unused: Collection[str]) -> Iterator[inspect.Parameter]:
    for option in OPTIONS.values():
        hidden = option.topic in (Topic.OLDER, *unused) or option.name in unused
        yield _parameter(option.name, _annotation(option, hidden))
    for name, (metavar, text) in _FILE_OPTIONS.items():
        info = typer.Option(f"--{name}", metavar=metavar, help=text, rich_help_panel=SETTINGS)
        yield _parameter(name, Annotated[str | None, info])


def _annotation(option: Option, hidden: bool) -> object:
    """Values arrive as text, or None if not given, and are read with those of the other layers."""
    details: dict[str, Any] = {"help": option.help, "rich_help_panel": option.topic}
    if option.name == "pairs":
        return Annotated[
            list[str] | None, typer.Argument(metavar=f"{option.metavar}...", **details)
        ]
    if option.is_switch:
        both = f"{option.flag}/--no-{option.flag[2:]}"
        return Annotated[bool | None, typer.Option(both, hidden=hidden, **details)]
    info = typer.Option(option.flag, metavar=option.metavar, hidden=hidden, **details)
    return Annotated[list[str] | None, info] if option.is_list else Annotated[str | None, info]


def _parameter(name: str, annotation: object, default: object = None) -> inspect.Parameter:
    kind = inspect.Parameter.KEYWORD_ONLY
    return inspect.Parameter(name, kind, default=default, annotation=annotation)
