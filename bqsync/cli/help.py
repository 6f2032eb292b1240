"""Help in panels.

Typer's own panels take longer to import than all the rest of `--help` takes to run, and cut long
option names short at 80 columns. So these are drawn here, from the commands' own descriptions.
"""

import inspect
import os
import re
import shutil
import sys
import textwrap
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import typer
from typer.core import TyperArgument, TyperCommand, TyperGroup, TyperOption

_WIDEST = 100
_WIDEST_TERM = 26
_EXAMPLE = re.compile(r"^Examples?:", re.MULTILINE)
_PLAIN_HELP = {
    "install_completion": "Install completion for the current shell.",
    "show_completion": "Print the completion script instead.",
}


class Page(NamedTuple):
    """A command's help. Each panel lists terms, with what they mean."""

    usage: str
    paragraphs: list[str]
    panels: dict[str, list[tuple[str, str]]]
    example: str


class Command(TyperCommand):
    def get_help(self, ctx: Any) -> str:
        page = describe(self, only=getattr(self.callback, "common", None))
        more = _count(describe(self)) - _count(page)
        last = f"\n`bqsync {self.name} --help-all` shows {more} more options." if more else ""
        return _drawn(page) + last


class Group(TyperGroup):
    def get_help(self, ctx: Any) -> str:
        return _drawn(describe(self))


def full_help(command: Any) -> str:
    return _drawn(describe(command))


def _count(page: Page) -> int:
    return sum(map(len, page.panels.values()))


def describe(command: Any, only: Collection[str] | None = None) -> Page:
    """With `only`, the page has just those parameters, and no panel for each topic."""
    prose, *rest = _EXAMPLE.split(inspect.cleandoc(command.help or ""), maxsplit=1)
    example = textwrap.dedent("".join(rest)).strip()
    paragraphs = [" ".join(part.split()) for part in prose.strip().split("\n\n")]
    panels: dict[str, list[tuple[str, str]]] = {}
    for name, child in getattr(command, "commands", {}).items():
        panels.setdefault(child.rich_help_panel, []).append((name, child.help.partition("\n")[0]))
    shown = [parameter for parameter in command.params if not parameter.hidden]
    shown = [parameter for parameter in shown if only is None or parameter.name in only]
    arguments = [parameter for parameter in shown if isinstance(parameter, TyperArgument)]
    for parameter in (*arguments, *(other for other in shown if other not in arguments)):
        topic = parameter.rich_help_panel if only is None else None
        title = topic or ("Arguments" if parameter in arguments else "Options")
        meaning = _PLAIN_HELP.get(parameter.name, parameter.help or "")
        panels.setdefault(str(title), []).append((_term(parameter), meaning))
    words = [command.name, *map(_term, arguments)] if command.name else ["COMMAND"]
    return Page(f"bqsync {' '.join(words)} [OPTIONS]", paragraphs, panels, example)


def _term(parameter: TyperArgument | TyperOption) -> str:
    if isinstance(parameter, TyperArgument):
        return parameter.metavar or parameter.name.upper()
    if parameter.is_flag:
        # The --no- form is shown only for a switch that is on by default.
        negatives = parameter.secondary_opts if "Default:" in (parameter.help or "") else []
        return ", ".join([*sorted(parameter.opts, key=len), *negatives])
    return f"{parameter.opts[0]} {parameter.metavar}"


def _drawn(page: Page) -> str:
    width = max(40, min(shutil.get_terminal_size().columns, _WIDEST))
    lines = [f"{_styled('Usage:', bold=True)} {page.usage}"]
    for paragraph in page.paragraphs:
        lines += ["", *_wrapped(paragraph, width)]
    if page.example:
        lines += ["", _styled("Example:", bold=True), textwrap.indent(page.example, "  ")]
    lines.append("")
    for title, rows in page.panels.items():
        lines += _panel(title, rows, width)
    return "\n".join(lines)


def _panel(title: str, rows: list[tuple[str, str]], width: int) -> Iterator[str]:
    is_unicode = "utf" in (sys.stdout.encoding or "").lower()
    top_left, top_right, bottom_left, bottom_right, rule, side = (
        "╭╮╰╯─│" if is_unicode else "++++-|"
    )
    inner = width - 4
    limit = min(_WIDEST_TERM, inner // 3 + 1)
    column = max((len(term) for term, _ in rows if len(term) <= limit), default=limit) + 2
    edge = _styled(side, dim=True)
    yield _styled(f"{top_left}{rule} {title} ".ljust(width - 1, rule) + top_right, dim=True)
    for term, meaning in rows:
        meanings = _wrapped(meaning, inner - column) or [""]
        if len(term) > limit:
            meanings.insert(0, "")
        for text in meanings:
            padded = term.ljust(column)
            yield f"{edge} {_styled(padded, fg='cyan')}{text.ljust(inner - len(padded))} {edge}"
            term = ""
    yield _styled(bottom_left + rule * (width - 2) + bottom_right, dim=True)


def _wrapped(text: str, width: int) -> list[str]:
    return textwrap.wrap(text, width, break_on_hyphens=False)


def _styled(text: str, **style: Any) -> str:
    return text if os.environ.get("NO_COLOR") else typer.style(text, **style)
