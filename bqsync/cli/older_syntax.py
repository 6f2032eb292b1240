"""Translate a command line written for the older bqsync, in Abseil's syntax, into ours.

Only the syntax is handled here. What the values mean is in `bqsync.config`.
"""

import re
from collections import deque
from collections.abc import Collection, Iterator, Mapping
from itertools import count
from pathlib import Path
from typing import Any

from bqsync.config import values
from bqsync.config.files import FLAG_FILE, read_text
from bqsync.config.options import Option
from bqsync.config.spec import OPTIONS, find_option
from bqsync.errors import UsageError

_FLAG = re.compile(r"--?([A-Za-z][\w-]+)(?:=(.*))?", re.DOTALL)
_FILE_FLAG = re.compile(r"(--?[A-Za-z][\w-]+)(?:\s*=\s*|\s+)(.*)")
_OLDER_FLAG = re.compile(r"--?(flagfile|src-project-datasets|[a-z]+_\w+)(=|$)")
# The older tool's manual has this typo, so cron lines copied from it may too.
_MISSPELT = {"dst_project_datasset": "dst_project_datasets"}
_ABSEIL_HELP = {"helpshort": "--help", "helpfull": "--help-all"}
_ABSEIL_LISTS = (values.texts, values.slots)
_BOOLEAN_WORDS = ("true", "false")
_MOST_FLAG_FILES = 100


def is_run(command: Any) -> bool:
    """Whether a command takes every option of a run, the older tool's included."""
    return any(parameter.name == "src_project_datasets" for parameter in command.params)


def translate(arguments: list[str], commands: Mapping[str, Any]) -> list[str]:
    """Return the arguments in our syntax, command first. Ours pass through unchanged."""
    first = arguments[0] if arguments else ""
    runs = {name: command for name, command in commands.items() if is_run(command)}
    if first not in runs and not _FLAG.fullmatch(first):
        return arguments
    own_flags = {
        parameter.opts[0].removeprefix("--")
        for command in ([runs[first]] if first in runs else runs.values())
        for parameter in command.params
        if parameter.name not in OPTIONS and not getattr(parameter, "is_flag", True)
    }
    pending = deque(_with_flag_files(arguments, (), count(1)))
    words = [word for word in _translated(pending, own_flags) if word]
    if "--version" in words:
        return ["--version"]
    if command := next((word for word in words if word in commands), None):
        words.remove(command)
        return [command, *words]
    if {"--help", "--help-all"} & {*words} or words[:1] in (
        ["--install-completion"],
        ["--show-completion"],
    ):
        return words
    # One of our own options, with pairs from a config file, must not start a sync by accident.
    if not any(_OLDER_FLAG.match(argument) for argument in arguments):
        raise UsageError("name a command first, such as bqsync plan or bqsync sync")
    return ["sync", *words]


def _translated(pending: deque[str], own_flags: Collection[str]) -> Iterator[str]:
    """Yield the arguments in our syntax. `own_flags` are the commands' own that take a value."""
    # In Abseil a repeated flag replaces the earlier one, where ours adds to a list.
    replaceable: dict[str, str] = {}
    while pending:
        argument = pending.popleft()
        if argument == "--":
            yield from (*replaceable.values(), argument, *pending)
            return
        match = _FLAG.fullmatch(argument)
        if not match:
            yield argument
            continue
        name, value = _MISSPELT.get(match[1], match[1]), match[2]
        if name in ("version", "noversion"):
            yield from ["--version"] if name == "version" and _truth(name, value) else []
        elif name in _ABSEIL_HELP:
            yield _ABSEIL_HELP[name]
        elif name in own_flags:
            yield f"--{name}={_take_value(name, value, pending)}"
        elif found := _option_and_word(name, value, pending):
            option, word = found
            if option.is_list and not ("_" in name and option.read in _ABSEIL_LISTS):
                yield word
            else:
                replaceable[option.name] = word
        else:
            yield argument
    yield from replaceable.values()


def _option_and_word(
    name: str, value: str | None, pending: deque[str]
) -> tuple[Option, str] | None:
    option = find_option(name)
    if option is None:
        negated = find_option(re.sub(r"^no[-_]?", "", name))
        if negated and negated.is_switch and value is None:
            return negated, f"--no-{negated.flag[2:]}"
        return None
    if option is OPTIONS["pairs"]:
        return None
    if not option.is_switch:
        return option, f"{option.flag}={_take_value(name, value, pending)}"
    if value is None and pending and pending[0].lower() in _BOOLEAN_WORDS:
        value = pending.popleft()
    if value is not None and values.is_unset(value):
        return option, ""
    return option, option.flag if _truth(name, value) else f"--no-{option.flag[2:]}"


def _take_value(name: str, value: str | None, pending: deque[str]) -> str:
    if value is not None:
        return value
    # An empty shell variable would otherwise make the flag swallow, say, --dry-run.
    if not pending or pending[0].startswith("--") or pending[0] == "-n":
        raise UsageError(f"--{name} needs a value; to leave it unset, write --{name}=None")
    return pending.popleft()


def _truth(name: str, value: str | None) -> bool:
    try:
        return value is None or bool(values.switch(value))
    except ValueError as error:
        raise UsageError(f"--{name}: {value!r} {error}") from error


def _with_flag_files(
    arguments: list[str], reading: tuple[Path, ...], opened: Iterator[int]
) -> Iterator[str]:
    """Yield the arguments with each flag file's in its place. `opened` counts the files."""
    pending = deque(arguments)
    while pending:
        argument = pending.popleft()
        match = _FLAG.fullmatch(argument)
        if not match or match[1] != "flagfile":
            yield argument
        elif not values.is_unset(name := _take_value("flagfile", match[2], pending)):
            path = values.path(name)
            flags = list(_flags_in(path))
            if path.resolve() in reading:
                raise UsageError(f"{path} includes itself through --flagfile; remove that line")
            if next(opened) > _MOST_FLAG_FILES:
                raise UsageError(f"{path} is past the limit of {_MOST_FLAG_FILES} flag files")
            yield from _with_flag_files(flags, (*reading, path.resolve()), opened)


def _flags_in(path: Path) -> Iterator[str]:
    for raw in read_text(path, FLAG_FILE).split("\n"):
        line = re.sub(r"(^|\s)#.*|\s\\\s*$", "", raw).strip()
        if line and not line.startswith("//"):
            match = _FILE_FLAG.fullmatch(line)
            yield f"{match[1]}={values.unquoted(match[2])}" if match else line
