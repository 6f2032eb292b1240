"""Add masks and `keep` lists to a config file, leaving its comments and its rules as they are."""

import os
import shutil
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError
from tomlkit.items import AoT, Array

from bqsync.config.files import BYTE_ORDER_MARK, CONFIG_FILE, encoding_of, read_bytes, read_text
from bqsync.errors import BqsyncError, UsageError


@dataclass(frozen=True)
class Addition:
    """Columns to add to the rule for some `tables`. `scope` is its dataset's key and value."""

    scope: tuple[str, str]
    tables: str
    mask: dict[str, str] = field(default_factory=dict)
    keep: list[str] = field(default_factory=list)


def add_rules(path: Path, target: str, additions: Sequence[Addition]) -> None:
    """Write the additions under a target, or at the top. The file is replaced in one step."""
    if not additions:
        return
    old = read_bytes(path, CONFIG_FILE) if path.exists() else b""
    text = read_text(path, CONFIG_FILE).replace("\xa0", " ") if old else ""
    try:
        document = tomlkit.parse(text if text.endswith("\n") or not text else f"{text}\n")
        holder: Any = document["targets"][target] if target else document
        _add(holder, additions)
        new = tomlkit.dumps(document)
        is_intact = _holds(tomllib.loads(new), tomllib.loads(text))
    except (TOMLKitError, ValueError, KeyError) as error:
        raise UsageError(f"rules cannot be added to {path} as it is laid out: {error}") from error
    if not is_intact:
        raise UsageError(f"adding rules would change {path}; head each target [targets.NAME]")
    _save(path.resolve(), new if old else new.lstrip("\n"), like=old)


def _add(holder: Any, additions: Sequence[Addition]) -> None:
    key = next((key for key in holder if key.strip().lower() == "rules"), "rules")
    is_inline = isinstance(holder, tomlkit.items.InlineTable)
    rules = holder.get(key)
    is_new = not isinstance(rules, AoT | Array)
    if is_new:
        rules = tomlkit.array() if is_inline else tomlkit.aot()
    known = {
        (rule.get("tables"), scope, rule.get(scope)): rule
        for rule in rules
        for scope in ("dataset", "datasets")
    }
    for addition in additions:
        if (rule := known.get((addition.tables, *addition.scope))) is not None:
            _extend(rule, addition)
            continue
        rule = tomlkit.table() if isinstance(rules, AoT) else tomlkit.inline_table()
        rule[addition.scope[0]] = _pattern(addition.scope[1])
        rule["tables"] = _pattern(addition.tables)
        _extend(rule, addition)
        if isinstance(rules, AoT):
            rule.add(tomlkit.nl())
        rules.append(rule)
    if is_new:
        holder[key] = rules


def _extend(rule: Any, addition: Addition) -> None:
    """Give each column a line of its own where the rule allows it, for a clear diff."""
    is_inline = isinstance(rule, tomlkit.items.InlineTable)
    for column, mask in addition.mask.items():
        if "mask" in rule and _is_braced(rule):
            rule["mask"][column] = mask
        elif is_inline:
            rule["mask"] = {column: mask}
        else:
            rule.append(tomlkit.key(["mask", column]), mask)
    if addition.keep and "keep" not in rule:
        rule["keep"] = tomlkit.array().multiline(not is_inline)
    for column in addition.keep:
        rule["keep"].append(column)


def _is_braced(rule: Any) -> bool:
    """Whether `mask` is a table of its own, and not a series of dotted keys."""
    return not any(key and key.key == "mask" and key.is_dotted() for key, _ in rule.value.body)


def _pattern(text: str) -> object:
    return tomlkit.string(text, literal="\\" in text and "'" not in text)


def _holds(new: object, old: object) -> bool:
    """Whether everything in the old document is in the new one, in its place."""
    if isinstance(new, dict) and isinstance(old, dict):
        return all(key in new and _holds(new[key], value) for key, value in old.items())
    if isinstance(new, list) and isinstance(old, list):
        return len(new) >= len(old) and all(map(_holds, new, old))
    return new == old


def _save(path: Path, text: str, *, like: bytes) -> None:
    """Write the text with the old file's encoding, line ends and permissions."""
    encoding = encoding_of(like)
    before = like.decode(encoding)
    text = text.rstrip("\n") + "\n"
    text = text.replace("\n", "\r\n") if "\r\n" in before else text
    mark = BYTE_ORDER_MARK if before.startswith(BYTE_ORDER_MARK) else ""
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        draft.write_bytes((mark + text).encode(encoding))
        if path.exists():
            shutil.copymode(path, draft)
        draft.replace(path)
    except OSError as error:
        draft.unlink(missing_ok=True)
        raise BqsyncError(f"cannot write {path}: {error.strerror}") from error
