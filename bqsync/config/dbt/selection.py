"""dbt's selection syntax: which of a project's relations a run covers."""

import logging
import re
from collections.abc import Sequence
from pathlib import Path

from bqsync.config import values
from bqsync.config.dbt.graph import Manifest
from bqsync.config.dbt.manifest import read_manifest
from bqsync.config.dbt.methods import named_nodes
from bqsync.errors import UsageError
from bqsync.model.names import ObjectName
from bqsync.model.words import suggestion

_log = logging.getLogger(__name__)

_TERM = re.compile(
    r"(?P<at>@)?(?:(?P<up>[0-9]{0,6})\+)?(?:(?P<method>[\w.]+):)?(?P<value>.*?)"
    r"(?:\+(?P<down>[0-9]{0,6}))?"
)


def dbt_relations(
    manifest: str | Path, select: str | Sequence[str] = (), exclude: str | Sequence[str] = ()
) -> list[str]:
    """Return the names that `dbt ls --select --exclude` stands for, to give as `Spec.only`.

    Raises UsageError for an unusable manifest or selector.
    """
    project = read_manifest(values.path(str(manifest)))
    selectors, excluded = _words("select", select), _words("exclude", exclude)
    for warning in exclusion_warnings(project, excluded):
        _log.warning(warning)
    return [str(name) for name in select_relations(project, selectors, excluded)]


def _words(argument: str, given: str | Sequence[str]) -> list[str]:
    texts = [given] if isinstance(given, str) else given
    if not all(text.strip() for text in texts):
        # An empty variable must not widen a run to the whole project.
        raise UsageError(f"{argument} holds an empty selector")
    return " ".join(texts).split()


def select_relations(
    manifest: Manifest, selectors: Sequence[str], excluded: Sequence[str] = ()
) -> tuple[ObjectName, ...]:
    """Return the relations that any selector matches, or all of them, less the excluded nodes.

    Raises UsageError for a selector that is not supported or that matches no node, of which dbt
    only warns, and if no relation is left.
    """
    chosen = set() if selectors else set(manifest.nodes)
    for selector in selectors:
        if not (found := _nodes(manifest, "--dbt-select", selector)):
            raise UsageError(f"--dbt-select: {_why_empty(manifest, selector)}")
        chosen |= found
    if selectors and not manifest.relations(chosen):
        raise UsageError(f"--dbt-select: {' '.join(selectors)!r} selects no table or view")
    for selector in excluded:
        chosen -= _nodes(manifest, "--dbt-exclude", selector)
    relations = manifest.relations(chosen)
    if excluded and not relations:
        raise UsageError(f"--dbt-exclude: {' '.join(excluded)!r} leaves no table or view")
    if manifest.renames_pointers and any(manifest.nodes[each].pointer for each in chosen):
        _log.warning(
            "this dbt project names its latest-version views with a macro, so they may not be "
            "selected; put each name in its model's latest_version_pointer.alias"
        )
    return relations


def exclusion_warnings(manifest: Manifest, excluded: Sequence[str]) -> list[str]:
    """Name the exclusions that match nothing. That is no error: a tag may be unused for now."""
    return [
        f"--dbt-exclude: {_why_empty(manifest, selector)}"
        for selector in excluded
        if not _nodes(manifest, "--dbt-exclude", selector)
    ]


def _nodes(manifest: Manifest, flag: str, selector: str) -> set[str]:
    """Return the nodes that one selector matches. As in dbt, a comma in it means "and"."""
    try:
        return set.intersection(*(_term(manifest, term) for term in selector.split(",")))
    except ValueError as error:
        raise UsageError(f"{flag}: {selector!r} is not supported; {error}") from error


def _parse(term: str) -> re.Match[str]:
    match = _TERM.fullmatch(term)
    if not match or not match["value"]:
        raise ValueError("a name or a value is missing")
    if match["at"] and match["down"] is not None:
        raise ValueError("@ already includes the children, so remove the last +")
    return match


def _term(manifest: Manifest, term: str) -> set[str]:
    match = _parse(term)
    named = named_nodes(manifest, match["method"], match["value"])
    if match["at"]:
        return manifest.ancestors(manifest.descendants(named))
    walks = ((manifest.ancestors, match["up"]), (manifest.descendants, match["down"]))
    return named.union(
        *(walk(named, int(count) if count else None) for walk, count in walks if count is not None)
    )


def _why_empty(manifest: Manifest, selector: str) -> str:
    for term in selector.split(","):
        if not _term(manifest, term):
            return f"nothing in the manifest matches {term!r}{_hint(manifest, term)}"
    return f"{selector!r} selects no table or view (a comma means and, a space means or)"


def _hint(manifest: Manifest, term: str) -> str:
    method, value = _parse(term).group("method", "value")
    nodes = manifest.nodes.values()
    if method == "tag":
        return suggestion(value, {tag for node in nodes for tag in node.tags})
    if method in (None, "fqn") and any(n.kind == "source" and n.name == value for n in nodes):
        return f"; for a source's table, write source:*.{value}"
    return suggestion(value, {node.name for node in nodes} - {value})
