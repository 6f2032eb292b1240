"""The list of commands, and the one place where a failure becomes a message and an exit code."""

import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from itertools import pairwise, takewhile
from typing import Annotated, Any, cast

import typer
from typer.core import TyperOption

from bqsync.cli import exit_codes, older_syntax
from bqsync.cli.commands.apply import apply
from bqsync.cli.commands.cutover import cutover
from bqsync.cli.commands.dbt_sources import dbt_sources
from bqsync.cli.commands.demo import demo
from bqsync.cli.commands.destroy import destroy
from bqsync.cli.commands.detach import detach
from bqsync.cli.commands.diff import diff
from bqsync.cli.commands.doctor import doctor
from bqsync.cli.commands.impact import impact
from bqsync.cli.commands.init import init
from bqsync.cli.commands.lineage import lineage
from bqsync.cli.commands.plan import plan
from bqsync.cli.commands.profile import profile
from bqsync.cli.commands.render_sql import render_sql
from bqsync.cli.commands.restore import restore
from bqsync.cli.commands.rewrite import rewrite
from bqsync.cli.commands.sandbox import sandbox
from bqsync.cli.commands.scan import scan
from bqsync.cli.commands.status import status
from bqsync.cli.commands.sync import sync
from bqsync.cli.commands.usage import usage
from bqsync.cli.commands.verify import verify
from bqsync.cli.help import Command, Group, full_help
from bqsync.cli.logs import Logs
from bqsync.cli.output import print_result
from bqsync.cli.process import checked_streams
from bqsync.config import values
from bqsync.config.commands import why_refused
from bqsync.config.values import excerpt
from bqsync.errors import BqsyncError, PreflightError, UsageError
from bqsync.version import __version__

_COMMANDS: dict[str, list[Callable[..., None]]] = {
    "Start here": [demo, init, doctor, plan, sync, verify],
    "Replicas and migrations": [status, diff, apply, restore, cutover, detach],
    "Staging": [scan, destroy],
    "SQL and dbt": [render_sql, rewrite, dbt_sources],
    "Insights": [lineage, usage, profile, impact],
    "Testing": [sandbox],
}
# Typer turns a KeyboardInterrupt into this code.
_INTERRUPTED = 130
# A wrapper script may override these. None of them chooses datasets or limits a write.
_LAST_WINS = {
    *("--concurrency", "--endpoint", "--format", "--log-level", "--since", "--top", "--until"),
    *("--price-per-tib", "--transfer-price-per-gib"),
}
_ADVICE = {"--target": "run the command once for each target"}


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"bqsync {__version__}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Keep BigQuery datasets in sync across projects and regions, and prove the copy.

    Exit codes: 0 done or equal; 1 something failed, was refused or could not be checked;
    2 bad usage; 3 differences found.

    Example:
        bqsync demo
        bqsync init shop.sales=shop-dr.sales
        bqsync plan
        bqsync sync
    """


@cache
def build() -> Group:
    app = typer.Typer(
        cls=Group,
        callback=_root,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["--help", "-h"]},
    )
    for panel, commands in _COMMANDS.items():
        for command in commands:
            app.command(cls=Command, rich_help_panel=panel)(command)
    return cast(Group, typer.main.get_command(app))


def run(arguments: list[str]) -> int:
    group = build()
    with checked_streams(), Logs() as logs:
        try:
            typed = arguments
            arguments = older_syntax.translate(arguments, group.commands) or ["--help"]
            if chosen := group.commands.get(arguments[0]):
                # Translation drops some repeats, and adds the flags of flag files.
                _check_repeats(typed, chosen)
                _check_repeats(arguments, chosen)
            logs.arguments = arguments
            code = _invoke(group, arguments, logs)
            sys.stdout.flush()
            return code
        except Exception as raised:
            error = _explained(raised)
            logs.failure(error, unexpected=None if error is raised else raised)
            if _wants_json(arguments):
                command = next((word for word in arguments if word in group.commands), "sync")
                # Stdout may fail too, and one error is enough.
                with suppress(BqsyncError):
                    print_result(command, ok=False, error=_error_document(error))
            return exit_codes.BAD_USAGE if isinstance(error, UsageError) else exit_codes.FAILED


def _explained(error: Exception) -> BqsyncError:
    """Give any failure a message of one line."""
    if isinstance(error, BqsyncError):
        return error
    if isinstance(error, MemoryError):
        return BqsyncError("out of memory; allow more, or give smaller input")
    if isinstance(error, OSError) and error.filename:
        return BqsyncError(f"cannot use {values.excerpt(error.filename)}: {error.strerror}")
    return BqsyncError(
        f"unexpected {values.excerpt(error)} in bqsync {__version__}; please report this, "
        "with the traceback that --log-level DEBUG prints"
    )


def _invoke(group: Group, arguments: list[str], logs: Logs) -> int:
    if "--help-all" in takewhile("--".__ne__, arguments):
        typer.echo(full_help(group.commands.get(arguments[0], group)))
        return exit_codes.DONE
    if arguments[0] in group.commands and arguments[1:] in (["--help"], ["-h"]):
        # Parsing would first load Typer's validators, which doubles the time that help takes.
        command = group.commands[arguments[0]]
        typer.echo(command.get_help(typer.Context(command)))
        return exit_codes.DONE
    try:
        code = group.main(
            arguments, "bqsync", standalone_mode=False, windows_expand_args=False, obj=logs
        )
    except typer.TyperException as error:
        if arguments[0] == "apply" and (why := why_refused(getattr(error, "option_name", ""))):
            raise UsageError(why) from error
        name = f" {arguments[0]}" if arguments[0] in group.commands else ""
        message = error.format_message().replace("Value error, ", "").removesuffix(".")
        raise UsageError(f"{message} (see bqsync{name} --help)") from error
    if code == _INTERRUPTED:
        raise BqsyncError("interrupted")
    return code or exit_codes.DONE


def _wants_json(arguments: list[str]) -> bool:
    """Whether JSON was asked for. Reads the raw arguments, since parsing may have failed."""
    words = [word.lower() for word in arguments]
    return "--json" in words or "--format=json" in words or ("--format", "json") in pairwise(words)


def _error_document(error: BqsyncError) -> dict[str, object]:
    problems = error.problems if isinstance(error, UsageError | PreflightError) else [str(error)]
    return {
        "kind": "usage" if isinstance(error, UsageError) else "failure",
        "message": str(error),
        "problems": list(problems),
    }


def _check_repeats(arguments: Sequence[str], command: Any) -> None:
    """Raise UsageError if the arguments give one of the command's flags two different values."""
    takes_one = {
        each.opts[0]: not each.multiple and each.opts[0] not in _LAST_WINS
        for each in command.params
        if isinstance(each, TyperOption) and not each.is_flag
    }
    given: dict[str, str] = {}
    words = iter(arguments)
    for word in iter(lambda: next(words, "--"), "--"):
        flag, equals, value = word.partition("=")
        if flag not in takes_one:
            continue
        value = value if equals else next(words, "")
        if takes_one[flag] and given.setdefault(flag, value) != value:
            raise UsageError(
                f"{flag} takes one value, and was given {excerpt(given[flag])} and "
                f"{excerpt(value)}; {_ADVICE.get(flag, 'keep one')}"
            )
