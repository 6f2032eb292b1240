"""Read dbt's `manifest.json`.

A manifest is judged by the fields that bqsync needs, not by its version: dbt Fusion has given one
shape two labels. Fusion also omits fields that are null, and may leave `parent_map` empty.

The file is read one entry at a time, since most of it is SQL and documentation that is not needed.
"""

import gc
import hashlib
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from sys import intern
from typing import Any

from bqsync.config.dbt.graph import Exposure, Manifest, Node, reachable
from bqsync.config.dbt.keys import relationships, unique_keys
from bqsync.config.files import DBT_MANIFEST, text_chunks
from bqsync.config.json_stream import LONGEST_VALUE, BadJsonError, JsonStream, TooLongError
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
_WITH_FILES = ("macros", "docs", "groups", "disabled")
_KEY_TESTS = ("relationships", "unique", "unique_combination_of_columns")
# What is kept of those tests, and of exposures, until every node is known.
_DETAILS = ("test_metadata", "column_name", "attached_node", "type", "owner", "url")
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
            return _manifest(_Parts(JsonStream(text_chunks(path, DBT_MANIFEST))), path)
    except TooLongError as error:
        raise UsageError(
            f"{path} is damaged, or has an entry past the limit of {LONGEST_VALUE >> 20} MiB; "
            f"{_REMEDY}"
        ) from error
    except _FieldError as error:
        raise UsageError(f"{path} is not a dbt manifest that bqsync can use: {error}") from error
    except BadJsonError as error:
        raise UsageError(
            f"{path} is not a dbt manifest, or is cut short: {error}; {_REMEDY}"
        ) from error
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


class _Parts:
    """What bqsync needs of a manifest, whose sections may come in any order.

    `fault` is the first bad entry's. It waits, since the metadata may tell a better reason.
    """

    def __init__(self, stream: JsonStream) -> None:
        self.metadata: Json = {}
        self.sections: set[str] = set()
        self.nodes: dict[str, Node] = {}
        self.details: dict[str, Json] = {}
        self.files: dict[str | None, set[str]] = {}
        self.absent: dict[str, str] = {}
        self.renames_pointers = False
        self.fault: Exception | None = None
        self._configs: dict[int, Json] = {}
        for section in stream.keys():  # noqa: SIM118
            if section == "metadata":
                self.metadata = stream.value() or {}
            elif stream.peek() == "{":
                self.sections.add(section)
                for key in stream.keys():  # noqa: SIM118
                    entry = stream.value()
                    try:
                        self._add(section, intern(key), entry)
                    except (_FieldError, TypeError, AttributeError) as error:
                        self.fault = self.fault or error
            elif stream.value() and section in (*_SECTIONS[2:], *_WITH_FILES):
                self.fault = self.fault or ValueError(f"{section} is no object")
        if stream.peek():
            raise stream.error("text after the end")

    def _add(self, section: str, key: str, entry: Any) -> None:
        if section in _SECTIONS:
            node = self.nodes[key] = _node(key, entry, self._shared(entry.get("config") or {}))
            test = (entry.get("test_metadata") or {}).get("name")
            if node.kind == "exposure" or test in _KEY_TESTS:
                self.details[key] = _compact({f: entry[f] for f in _DETAILS if f in entry})
            if not node.path:
                self.absent["original_file_path"] = key
            if node.kind not in ("source", "seed") and entry.get("depends_on") is None:
                self.absent["depends_on"] = key
        elif section not in _WITH_FILES:
            return
        if section == "macros" and key.endswith(f".{_POINTER_MACRO}"):
            self.renames_pointers |= not key.startswith("macro.dbt.")
        for each in entry if section == "disabled" else [entry]:
            files = (_file(each, field) for field in ("original_file_path", "patch_path"))
            self.files.setdefault(each.get("package_name"), set()).update(filter(None, files))

    def _shared(self, config: Json) -> Json:
        """Most nodes have the same config as many others, so one copy serves them."""
        digest = hash(repr(config))
        if self._configs.get(digest) != config:
            self._configs[digest] = _compact(config)
        return self._configs[digest]


def _compact(value: Any) -> Any:
    """Return an equal value whose texts are shared with other entries."""
    if isinstance(value, dict):
        return {intern(key): _compact(item) for key, item in value.items()}
    return intern(value) if isinstance(value, str) else value


def _manifest(parts: _Parts, path: Path) -> Manifest:
    metadata, nodes, entries = parts.metadata, parts.nodes, parts.details
    if _OTHER_ARTIFACT.search(metadata.get("dbt_schema_version") or ""):
        raise ValueError("another of dbt's artifacts")
    if (adapter := metadata.get("adapter_type")) not in (None, "bigquery"):
        raise UsageError(f"{path} was made for {adapter}; run `dbt parse` with a BigQuery target")
    for section in ("nodes", "sources"):
        if section not in parts.sections:
            raise _FieldError(_lacks("it", section))
    if parts.fault:
        raise parts.fault
    by_default = not str(metadata.get("dbt_version") or "1.").startswith(_NO_DEFAULT_POINTERS)
    for key, node in nodes.items():
        parents = tuple(parent for parent in node.parents if parent in nodes)
        pointer = _pointer(node, default_pointers=by_default)
        if pointer or parents != node.parents:
            nodes[key] = replace(node, parents=parents, pointer=pointer)
    exposures = (_exposure(n, entries[n.id], nodes) for n in nodes.values() if n.kind == "exposure")
    project = _project_name(metadata, {node.package for node in nodes.values()})
    missing = {} if project else {"project_name": _lacks("its metadata", "project_name")}
    missing |= {field: _lacks(key, field) for field, key in parts.absent.items()}
    return Manifest(
        nodes=nodes,
        exposures=tuple(sorted(exposures, key=lambda exposure: exposure.name)),
        project=project,
        relationships=tuple(sorted(set(relationships(nodes, entries)))),
        unique_keys=unique_keys(nodes, entries),
        files=frozenset().union(*(parts.files.get(package, ()) for package in (project, None))),
        missing={field: f"{path}: {message}" for field, message in missing.items()},
        renames_pointers=parts.renames_pointers,
    )


def _lacks(owner: str, field: str) -> str:
    return f"{owner} has no usable field {field!r}; {_REMEDY}"


def _node(key: str, entry: Json, config: Json) -> Node:
    """Return a node with no pointer yet, and with parents that may prove unknown."""

    def text(field: str) -> str:
        if not isinstance(value := entry.get(field), str) or not value:
            raise _FieldError(_lacks(key, field))
        return intern(value)

    kind, by_id = text("resource_type"), key.partition(".")[0]
    # An unknown kind is let through for later versions of dbt, but must not hide a relation.
    if by_id in (*_RELATIONS, "exposure") and kind != by_id:
        raise _FieldError(_lacks(key, "resource_type"))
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
        package=intern(str(entry.get("package_name") or fqn[0])),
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
        pointer=None,
        parents=parents,
    )


def _pointer(node: Node, *, default_pointers: bool) -> ObjectName | None:
    """Return the view over a model's latest version, unless dbt cannot have built one.

    If the model does not say, a project flag decides, which the manifest does not record.
    """
    relation, config = node.relation, node.config
    if relation is None or node.version is None or node.version != node.latest_version:
        return None
    if "latest_version_pointer" not in config and not default_pointers:
        return None
    setting = config.get("latest_version_pointer")
    setting = setting if isinstance(setting, dict) else {"enabled": setting}
    if setting.get("enabled") is False:
        return None
    return relation.parent.child(str(setting.get("alias") or "").strip() or node.name)


def _texts(key: str, field: str, value: Any) -> tuple[str, ...]:
    if not isinstance(value, list | None) or not all(isinstance(v, str) for v in value or ()):
        raise _FieldError(_lacks(key, field))
    return tuple(map(intern, value or ()))


def _version(value: object) -> str | None:
    return None if value is None else str(value)


def _file(entry: Json, field: str) -> str:
    """Return a path with forward slashes, and without a leading `package://` or `./`."""
    path: str = entry.get(field) or ""
    return intern(path.replace("\\", "/").rpartition("://")[2].removeprefix("./"))


def _project_name(metadata: Json, packages: set[str]) -> str:
    """Return the root project's name, or "". Older manifests hold only its MD5 hash."""
    if name := metadata.get("project_name"):
        return str(name)
    hashes = {hashlib.md5(p.encode(), usedforsecurity=False).hexdigest(): p for p in packages}
    return min(packages) if len(packages) == 1 else hashes.get(metadata.get("project_id", ""), "")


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
