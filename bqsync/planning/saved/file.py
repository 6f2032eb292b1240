"""A saved plan and its JSON file. It holds no steps, so later releases can apply it.

docs/reference/stored-formats.md describes every key.
"""

import json
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from bqsync.config import values
from bqsync.config.commands import Caller
from bqsync.config.files import SizeLimit, read_text
from bqsync.config.options import Option, options_of
from bqsync.config.spec import SPEC_OPTIONS, Spec
from bqsync.errors import BqsyncError, UsageError
from bqsync.model.names import DatasetName, ObjectName, Pair
from bqsync.model.objects import Kind, Partition, Partitions
from bqsync.model.partitioning import WHOLE, partition_order
from bqsync.model.plan import Loss, State, Subject
from bqsync.model.schema import Json
from bqsync.version import __version__

# The code of work that a saved plan does not hold, and that is left for the next plan.
NOT_IN_PLAN = "not-in-plan"
_FORMAT, _VERSION = "bqsync-plan", 1
_LIMIT = SizeLimit("a saved plan", 1024)
_SETTINGS = {
    name: option
    for name, option in SPEC_OPTIONS.items()
    if name not in options_of(Caller) and (not option.commands or "plan" in option.commands)
}
_ACTIONS = {
    State.CREATED: "create",
    State.COPIED: "copy",
    State.UPDATED: "update",
    State.REPLACED: "replace",
    State.REMOVED: "remove",
    State.UNDECIDED: "copy-if-different",
    State.UNCHANGED: "stamp",
    State.REFUSED: "refused",
    State.FAILED: "failed",
    State.BLOCKED: "blocked",
}
_STATES = {word: state for state, word in _ACTIONS.items()}
# The id of the one partition of a table that has none.
_ALL_ROWS = "all"
_TYPES = {
    str: "a text",
    int: "a whole number",
    bool: "true or false",
    list: "a list",
    dict: "an object",
}
_Value = TypeVar("_Value")


@dataclass(frozen=True, kw_only=True, slots=True)
class Assumed:
    """A destination object when the plan was made. `properties` has a digest of each property."""

    created_ms: int
    properties: Mapping[str, str]
    partitions: Partitions
    streaming: bool = False


@dataclass(frozen=True, kw_only=True, slots=True)
class Intention:
    """What may be done to one object or dataset. An unchanged one may only lose an old stamp.

    `definition` is the object as it is to be, and `assumed` is None if the destination lacked it.
    With `whole_table`, one job may rewrite every partition. `rows_lost` is by partition.
    """

    subject: Subject
    state: State
    reason: str = ""
    copy: frozenset[str] = frozenset()
    remove: frozenset[str] = frozenset()
    whole_table: bool = False
    definition: Json | None = None
    sql: tuple[str, str] | None = None
    loss: Loss = field(default_factory=Loss)
    rows_lost: Mapping[str, int] = field(default_factory=dict)
    assumed: Assumed | None = None
    grant: tuple[Json, ...] = ()
    revoke: tuple[Json, ...] = ()

    @property
    def is_work(self) -> bool:
        return self.state.is_change or self.state is State.UNDECIDED


# By `Subject.key`.
Intentions = Mapping[Subject, Intention]


@dataclass(frozen=True, kw_only=True)
class SavedPlan:
    """The resolved settings of a plan, and what it intends. `spec` names no caller."""

    spec: Spec
    intentions: tuple[Intention, ...]
    used_endpoint: bool


def write_plan(path: Path, saved: SavedPlan) -> None:
    document = {
        "format": _FORMAT,
        "version": _VERSION,
        "written_by": __version__,
        "used_endpoint": saved.used_endpoint,
        "settings": {n: _plain(each, getattr(saved.spec, n)) for n, each in _SETTINGS.items()},
        "objects": [_object(intention) for intention in saved.intentions],
    }
    try:
        path.write_text(json.dumps(document, indent=2, default=dict) + "\n", encoding="utf-8")
    except OSError as error:
        raise BqsyncError(f"the plan was not saved to {path}: {error.strerror}") from error


def read_plan(path: Path) -> SavedPlan:
    """Read a saved plan. Raises UsageError if it is none, is damaged or is of a later version."""
    text = read_text(path, _LIMIT)
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise UsageError(
            f"{path} is damaged, or is no saved plan: it is not JSON ({error})"
        ) from error
    if not isinstance(document, dict) or document.get("format") != _FORMAT:
        raise UsageError(f"{path} is no saved plan; make one with `bqsync plan --out FILE`")
    try:
        if (version := _get(document, "version", int)) > _VERSION:
            raise _LaterReleaseError(f"it has version {version}, and this bqsync reads {_VERSION}")
        if version < 1:
            raise ValueError(f"there is no version {version}")
        return _saved_plan(document)
    except _LaterReleaseError as error:
        raise UsageError(f"cannot apply {path}: {error}; use the bqsync that made it") from error
    except (ValueError, UsageError) as error:
        raise UsageError(f"{path} is damaged: {error}; make a new plan") from error


class _LaterReleaseError(Exception):
    """Something in the file that only a later release may know."""


def _plain(option: Option, value: Any) -> object:
    if value is None or isinstance(value, Mapping):
        return value
    if option.is_list:
        items = [value] if isinstance(value, str) else [item or "" for item in value]
        return sorted(items) if isinstance(value, set | frozenset) else items
    return value if isinstance(value, bool | int | float) else str(value)


def _object(intention: Intention) -> Json:
    sql, assumed = intention.sql, intention.assumed
    details = {
        "reason": intention.reason,
        "copy_partitions": _ids(intention.copy),
        "remove_partitions": _ids(intention.remove),
        "whole_table": intention.whole_table,
        "loss": intention.loss and asdict(intention.loss),
        "rows_lost": {name or _ALL_ROWS: rows for name, rows in intention.rows_lost.items()},
        "grant": intention.grant,
        "revoke": intention.revoke,
        "sql": sql and {"before": sql[0], "after": sql[1]},
        "definition": intention.definition,
        "assumed": assumed and _assumed(assumed),
    }
    return {
        "destination": str(intention.subject.name),
        "kind": intention.subject.kind.value,
        "action": _ACTIONS[intention.state],
        **{key: value for key, value in details.items() if value},
    }


def _assumed(assumed: Assumed) -> Json:
    ordered = sorted(assumed.partitions.items(), key=lambda item: partition_order(item[0]))
    return {
        "created_ms": assumed.created_ms,
        "streaming": assumed.streaming,
        "properties": assumed.properties,
        "partitions": {name or _ALL_ROWS: f"{p.rows}@{p.modified_ms}" for name, p in ordered},
    }


def _ids(names: Iterable[str]) -> list[str]:
    return [name or _ALL_ROWS for name in sorted(names, key=partition_order)]


def _saved_plan(document: Json) -> SavedPlan:
    settings = {n: _setting(n, value) for n, value in _get(document, "settings", dict).items()}
    pairs = [Pair.parse(text) for text in _items(settings, "pairs", str)]
    if not pairs:
        raise ValueError("it has no pairs")
    destinations = {pair.destination for pair in pairs}
    intentions: dict[Subject, Intention] = {}
    _get(document, "objects", list)
    for number, entry in enumerate(_items(document, "objects", dict), 1):
        try:
            intention = _intention(entry)
            if intention.subject.dataset not in destinations:
                raise ValueError(f"{intention.subject.name} is in none of the plan's destinations")
            if intentions.setdefault(intention.subject.key, intention) is not intention:
                raise ValueError(f"{intention.subject.name} is listed twice")
        except (ValueError, UsageError) as error:
            raise ValueError(f"object {number}: {error}") from error
    return SavedPlan(
        spec=Spec(**settings),
        intentions=tuple(intentions.values()),
        used_endpoint=_get(document, "used_endpoint", bool),
    )


def _setting(name: str, value: Any) -> Any:
    if name in options_of(Caller):
        raise ValueError(f"it sets {name}, which only the caller of apply may")
    if not (option := _SETTINGS.get(name)):
        raise _LaterReleaseError(f"it has the unknown setting {values.excerpt(name)}")
    if value is None and option.default is None:
        return None
    try:
        if isinstance(option.default, Mapping):
            return {key: _typed(v, str, key) for key, v in _typed(value, dict, "it").items()}
        if option.is_list:
            # Reading is only a check, since it takes an empty selection for none at all.
            option.read(_typed(value, list, "it"))
            return value
        if (found := option.read(value)) is None and option.default is not None:
            raise ValueError("is empty")
    except ValueError as error:
        raise ValueError(f"the setting {name}: {str(error).removeprefix('it ')}") from error
    return found


def _intention(entry: Json) -> Intention:
    kind, action = Kind(_get(entry, "kind", str)), _get(entry, "action", str)
    if action not in _STATES:
        raise ValueError(f"unknown action {values.excerpt(action)}")
    parse = DatasetName.parse if kind is Kind.DATASET else ObjectName.parse
    loss, sql = _get(entry, "loss", dict, {}), _get(entry, "sql", dict, {})
    return Intention(
        subject=Subject(kind, parse(_get(entry, "destination", str))),
        state=_STATES[action],
        reason=_get(entry, "reason", str, ""),
        copy=frozenset(map(_partition, _items(entry, "copy_partitions", str))),
        remove=frozenset(map(_partition, _items(entry, "remove_partitions", str))),
        whole_table=_get(entry, "whole_table", bool, False),
        definition=_get(entry, "definition", dict, {}) or None,
        sql=(_get(sql, "before", str), _get(sql, "after", str)) if sql else None,
        loss=Loss(**{key: _get(loss, key, int, 0) for key in asdict(Loss())}),
        rows_lost={
            _partition(name): _typed(rows, int, "rows_lost")
            for name, rows in _get(entry, "rows_lost", dict, {}).items()
        },
        assumed=_read_assumed(_get(entry, "assumed", dict)) if "assumed" in entry else None,
        grant=_access_entries(entry, "grant"),
        revoke=_access_entries(entry, "revoke"),
    )


def _access_entries(entry: Json, key: str) -> tuple[Json, ...]:
    found = tuple(_items(entry, key, dict))
    for name, value in (pair for each in found for pair in each.items()):
        if name in ("role", "domain") or name.endswith("Email"):
            _typed(value, str, f"a {name} in {key}")
    return found


def _read_assumed(entry: Json) -> Assumed:
    partitions = {}
    for name, text in _get(entry, "partitions", dict).items():
        rows, _, modified_ms = _typed(text, str, f"partition {name}").partition("@")
        if not (rows.isdecimal() and modified_ms.isdecimal()):
            raise ValueError(f"partition {name} is not ROWS@MILLISECONDS")
        partitions[_partition(name)] = Partition(int(rows), 0, int(modified_ms))
    return Assumed(
        created_ms=_get(entry, "created_ms", int),
        properties=_get(entry, "properties", dict),
        partitions=partitions,
        streaming=_get(entry, "streaming", bool),
    )


def _partition(name: str) -> str:
    return WHOLE if name == _ALL_ROWS else name


def _get(entry: Json, key: str, kind: type[_Value], default: _Value | None = None) -> _Value:
    if key not in entry and default is None:
        raise ValueError(f"{key} is missing")
    return _typed(entry.get(key, default), kind, key)


def _items(entry: Json, key: str, kind: type[_Value]) -> list[_Value]:
    return [_typed(item, kind, f"an item of {key}") for item in _get(entry, key, list, [])]


def _typed(value: object, kind: type[_Value], name: str) -> _Value:
    if not isinstance(value, kind) or (kind is int and isinstance(value, bool)):
        raise ValueError(f"{name} is not {_TYPES[kind]}")
    return value
