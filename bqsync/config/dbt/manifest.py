"""Read dbt's `manifest.json`.

A manifest is judged by the fields that bqsync needs, not by its version: dbt Fusion has given one
shape two labels. Fusion also omits fields that are null, and may leave `parent_map` empty.
"""

import gc
import hashlib
import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from bqsync.config.dbt.graph import Exposure, Manifest, Node, reachable
from bqsync.config.dbt.relationships import relationships
from bqsync.config.files import DBT_MANIFEST, read_text
from bqsync.errors import UsageError
from bqsync.model.names import ObjectName
from bqsync.model.schema import Json

_OTHER_ARTIFACT = re.compile(r"/dbt/(?!manifest/)[\w-]+/v\d")
# Tests, metrics and the like are not copied, but + and @ reach relations through them.
_SECTIONS = (
    *("nodes", "sources", "functions", "exposures"),
    *("metrics", "semantic_models", "saved_queries", "unit_tests"),
)
_RELATIONS = ("model", "seed", "snapshot", "source", "function")
_POINTER_MACRO = "generate_latest_version_pointer_alias"
# Later versions build a view over each model's latest version unless they are told not to.
_NO_DEFAULT_POINTERS = ("0.", "1.", "2.0.0-beta.")
_REMEDY = "run `dbt parse` and give target/manifest.json"


class _FieldError(Exception):
    """A needed field is absent or of the wrong type. The argument says which, and where."""


def read_manifest(path: Path) -> Manifest:
    """Read `target/manifest.json`. Raises UsageError, naming a needed field that is missing."""
    try:
        with _collector_paused():
            return _manifest(json.loads(read_text(path, DBT_MANIFEST)), path)
    except _FieldError as error:
        raise UsageError(f"{path} is not a dbt manifest that bqsync can use: {error}") from error
    except (ValueError, TypeError, AttributeError, RecursionError) as error:
        raise UsageError(f"{path} is not a dbt manifest; {_REMEDY}") from error


@contextmanager
def _collector_paused() -> Iterator[None]:
    """JSON has no cycles, and looking for them takes half the time of a large manifest."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _manifest(document: Json, path: Path) -> Manifest:
    metadata = document.get("metadata") or {}
    if _OTHER_ARTIFACT.search(metadata.get("dbt_schema_version") or ""):
        raise ValueError("another of dbt's artifacts")
    if (adapter := metadata.get("adapter_type")) not in (None, "bigquery"):
        raise UsageError(f"{path} was made for {adapter}; run `dbt parse` with a BigQuery target")
    for section in ("nodes", "sources"):
        if not isinstance(document.get(section), dict):
            raise _FieldError(_lacks("it", section))
    entries = {key: e for section in _SECTIONS for key, e in (document.get(section) or {}).items()}
    by_default = not str(metadata.get("dbt_version") or "1.").startswith(_NO_DEFAULT_POINTERS)
    nodes = {key: _node(key, e, entries, default_pointers=by_default) for key, e in entries.items()}
    exposures = (_exposure(n, entries[n.id], nodes) for n in nodes.values() if n.kind == "exposure")
    project = _project_name(metadata, {node.package for node in nodes.values()})
    missing = {} if project else {"project_name": _lacks("its metadata", "project_name")}
    missing |= {field: _lacks(key, field) for key, field in _absent_fields(nodes, entries)}
    return Manifest(
        nodes=nodes,
        exposures=tuple(sorted(exposures, key=lambda exposure: exposure.name)),
        project=project,
        relationships=tuple(sorted(set(relationships(nodes, entries)))),
        files=frozenset(_own_files(document, entries, project)),
        missing={field: f"{path}: {message}" for field, message in missing.items()},
        renames_pointers=any(
            key.endswith(f".{_POINTER_MACRO}") and not key.startswith("macro.dbt.")
            for key in document.get("macros") or ()
        ),
    )


def _lacks(owner: str, field: str) -> str:
    return f"{owner} has no usable field {field!r}; {_REMEDY}"


def _node(key: str, entry: Json, known: Mapping[str, object], *, default_pointers: bool) -> Node:
    def text(field: str) -> str:
        if not isinstance(value := entry.get(field), str) or not value:
            raise _FieldError(_lacks(key, field))
        return value

    kind, config = text("resource_type"), entry.get("config") or {}
    if not (fqn := _texts(key, "fqn", entry.get("fqn"))):
        raise _FieldError(_lacks(key, "fqn"))
    relation = None
    if kind in _RELATIONS and config.get("materialized") != "ephemeral":
        fields = ("database", "schema", "identifier" if kind == "source" else "alias")
        relation = ObjectName(*(text(field).strip("` ") for field in fields))
    parents = _texts(key, "depends_on.nodes", (entry.get("depends_on") or {}).get("nodes"))
    tags = entry.get("tags", config.get("tags"))
    return Node(
        id=key,
        kind=kind,
        name=text("name"),
        package=str(entry.get("package_name") or fqn[0]),
        source_name=text("source_name") if kind == "source" else "",
        fqn=fqn,
        path=_file(entry, "original_file_path"),
        properties_path=_file(entry, "patch_path"),
        tags=_texts(key, "tags", [tags] if isinstance(tags, str) else tags),
        config=config,
        access=entry.get("access") or config.get("access") or "protected",
        version=_version(entry.get("version")),
        latest_version=_version(entry.get("latest_version")),
        relation=relation,
        pointer=relation and _pointer(entry, relation, default_pointers=default_pointers),
        parents=tuple(parent for parent in parents if parent in known),
    )


def _pointer(entry: Json, relation: ObjectName, *, default_pointers: bool) -> ObjectName | None:
    """Return the view over a model's latest version, unless dbt cannot have built one.

    If the model does not say, a project flag decides, which the manifest does not record.
    """
    version, config = _version(entry.get("version")), entry.get("config") or {}
    if version is None or version != _version(entry.get("latest_version")):
        return None
    if "latest_version_pointer" not in config and not default_pointers:
        return None
    setting = config.get("latest_version_pointer")
    setting = setting if isinstance(setting, dict) else {"enabled": setting}
    if setting.get("enabled") is False:
        return None
    return relation.parent.child(str(setting.get("alias") or "").strip() or entry["name"])


def _texts(key: str, field: str, value: Any) -> tuple[str, ...]:
    if not isinstance(value, list | None) or not all(isinstance(v, str) for v in value or ()):
        raise _FieldError(_lacks(key, field))
    return tuple(value or ())


def _version(value: object) -> str | None:
    return None if value is None else str(value)


def _file(entry: Json, field: str) -> str:
    """Return a path with forward slashes, and without a leading `package://` or `./`."""
    path: str = entry.get(field) or ""
    return path.replace("\\", "/").rpartition("://")[2].removeprefix("./")


def _absent_fields(
    nodes: Mapping[str, Node], entries: Mapping[str, Json]
) -> Iterator[tuple[str, str]]:
    for key, node in nodes.items():
        if not node.path:
            yield key, "original_file_path"
        if node.kind not in ("source", "seed") and entries[key].get("depends_on") is None:
            yield key, "depends_on"


def _project_name(metadata: Json, packages: set[str]) -> str:
    """Return the root project's name, or "". Older manifests hold only its MD5 hash."""
    if name := metadata.get("project_name"):
        return str(name)
    hashes = {hashlib.md5(p.encode(), usedforsecurity=False).hexdigest(): p for p in packages}
    return min(packages) if len(packages) == 1 else hashes.get(metadata.get("project_id", ""), "")


def _own_files(document: Json, entries: Mapping[str, Json], project: str) -> Iterator[str]:
    disabled = (entry for group in (document.get("disabled") or {}).values() for entry in group)
    others = (
        e for part in ("macros", "docs", "groups") for e in (document.get(part) or {}).values()
    )
    for entry in (*entries.values(), *disabled, *others):
        if entry.get("package_name", project) == project:
            yield from filter(None, (_file(entry, f) for f in ("original_file_path", "patch_path")))


def _exposure(node: Node, entry: Json, nodes: Mapping[str, Node]) -> Exposure:
    read = reachable(node.parents, lambda i: () if nodes[i].relation else nodes[i].parents)
    owner = entry.get("owner") or {}
    emails = owner.get("email") or ""
    return Exposure(
        name=node.name,
        type=entry.get("type") or "",
        owner=(emails if isinstance(emails, str) else ", ".join(emails)) or owner.get("name") or "",
        url=entry.get("url") or "",
        parents=node.parents,
        relations=tuple(sorted({name for i in read if (name := nodes[i].relation)})),
    )
