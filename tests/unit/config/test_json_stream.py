import json
import tracemalloc
from pathlib import Path

import pytest

from bqsync.config.dbt import read_manifest
from bqsync.config.json_stream import JsonStream, TooLongError
from bqsync.errors import UsageError

TEXT = """ {"a": 1e+10, "b\\"": {"c": [1, "}"]}, "d": -Infinity, "e": 123456789012345678901234,
"f": "\\ud83d\\ude00", "g": {}, "h": 1.25} """
MANIFEST = Path(__file__).parents[2] / "fixtures" / "dbt" / "manifest.json"


def members(text, size):
    stream = JsonStream(text[at : at + size] for at in range(0, len(text), size))
    return {key: stream.value() for key in stream.keys()}  # noqa: SIM118


def test_the_size_of_the_chunks_changes_nothing():
    assert all(members(TEXT, size) == json.loads(TEXT) for size in range(1, len(TEXT)))


def test_a_text_that_is_cut_anywhere_is_refused():
    for end in range(len(TEXT.rstrip())):
        with pytest.raises(ValueError):
            members(TEXT[:end], 7)


def test_an_error_names_its_line():
    with pytest.raises(ValueError, match="line 2 "):
        members(TEXT.replace("{}", "{,}"), 5)


def test_a_misspelt_kind_does_not_hide_a_model(tmp_path):
    (path := tmp_path / "m.json").write_text(MANIFEST.read_text().replace('"model"', '"Model"'))
    with pytest.raises(UsageError, match="resource_type"):
        read_manifest(path)


def test_a_value_has_a_limit(monkeypatch):
    monkeypatch.setattr("bqsync.config.json_stream.LONGEST_VALUE", 100)
    with pytest.raises(TooLongError):
        members(json.dumps({"a": "x" * 200}), 10)


def test_a_manifest_is_read_in_less_memory_than_its_size_and_in_any_order(tmp_path):
    document = json.loads(MANIFEST.read_text())
    for node in document["nodes"].values():
        node["compiled_code"] = "x" * (30_000_000 // len(document["nodes"]) // 2)
    document["padding"] = {str(number): "x" * 100_000 for number in range(300)}
    (path := tmp_path / "manifest.json").write_text(json.dumps(dict(reversed(document.items()))))

    tracemalloc.start()
    found = read_manifest(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()

    assert found == read_manifest(MANIFEST)
    assert peak < path.stat().st_size / 3


def test_a_manifest_may_hold_the_infinity_that_dbt_writes(tmp_path):
    document = json.loads(MANIFEST.read_text())
    for node in document["nodes"].values():
        node["meta"] = {"upper": float("inf")}
    (path := tmp_path / "manifest.json").write_text(json.dumps(document))

    assert read_manifest(path) == read_manifest(MANIFEST)
