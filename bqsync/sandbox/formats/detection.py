"""Schema auto-detection for JSON and CSV loads."""

from __future__ import annotations

import re
from collections.abc import Iterable
from itertools import islice
from typing import Any

from bqsync.sandbox.web.messages import Json

SAMPLE_ROWS = 500

_PATTERNS = {
    "BOOLEAN": re.compile(r"true|false|t|f|yes|no|y|n", re.IGNORECASE),
    "INTEGER": re.compile(r"-?\d{1,18}"),
    "FLOAT": re.compile(r"-?\d+(\.\d*)?([eE][-+]?\d+)?"),
    "DATE": re.compile(r"\d{4}-\d\d-\d\d"),
    "TIME": re.compile(r"\d\d:\d\d:\d\d(\.\d+)?"),
    "TIMESTAMP": re.compile(r"\d{4}-\d\d-\d\d[ T]\d\d:\d\d(:\d\d(\.\d+)?)?(Z| UTC|[-+][\d:]+)?"),
}


def detect(documents: Iterable[Any]) -> list[Json]:
    """The narrowest schema that fits the first rows."""
    seen: dict[str, list[Any]] = {}
    for document in islice(documents, SAMPLE_ROWS):
        for name, value in document.items() if isinstance(document, dict) else ():
            seen.setdefault(name, []).extend([] if value is None else [value])
    return [_field(name, values) for name, values in seen.items()]


def _field(name: str, values: list[Any]) -> Json:
    field: Json = {"name": name, "mode": "NULLABLE"}
    if values and all(isinstance(value, list) for value in values):
        field["mode"] = "REPEATED"
        values = [element for value in values for element in value]
    if values and all(isinstance(value, dict) for value in values):
        return field | {"type": "RECORD", "fields": detect(values)}
    for kind, pattern in _PATTERNS.items():
        if values and all(pattern.fullmatch(str(value)) for value in values):
            return field | {"type": kind}
    return field | {"type": "STRING"}
