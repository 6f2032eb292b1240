"""Render an HTML template, with every value escaped."""

from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined

from bqsync.report.text import lines
from bqsync.version import __version__


def render_page(template: str, **values: object) -> str:
    """`page.html` needs `command`, `title`, `tone`, `counts` and `warnings`."""
    defaults = {"limits": (), "facts": {}, "footnote": "", "version": __version__}
    return _environment().get_template(template).render(defaults | values)


@cache
def _environment() -> Environment:
    found = Environment(
        loader=PackageLoader("bqsync", "templates/html"),
        autoescape=True,
        finalize=_escape_controls,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        auto_reload=False,
    )
    found.filters.update(thousands="{:,}".format)
    return found


def _escape_controls(value: object) -> object:
    """Escape control characters and direction marks. Markup, a subclass of str, is kept."""
    return "\n".join(lines(value)) if type(value) is str and not value.isprintable() else value
