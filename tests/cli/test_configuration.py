import dataclasses
from pathlib import Path

import pytest

from bqsync.cli.app import build
from bqsync.config.spec import OPTIONS, Spec

FILE = """\
# Réplicas
src-bucket = "shared"
concurrency = 1
max_delete = 1
max_bytes_billed = "10GB"
latest_date = 2025-01-31
table_or_views_to_copy = ["größe", "[ab]"]

[targets.dr]
pairs = ["a.b=c.d"]
concurrency = 2
copy_data = false

[targets.eu]
pairs = { a.b = "e.f", "g.h" = "i.j" }
"""


@pytest.fixture
def file():
    Path("bqsync.toml").write_text(FILE, encoding="utf-8")


def test_every_field_of_the_spec_is_an_option():
    assert {field.name for field in dataclasses.fields(Spec)} <= set(OPTIONS)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_target_adds_to_the_top_of_the_file(spec_of, encoding):
    Path("other.toml").write_bytes(FILE.replace("\n", " \r\n").encode(encoding))
    assert spec_of("sync", "--config", "other.toml", "--target", "dr") == Spec(
        pairs=["a.b=c.d"],
        src_bucket="shared",
        concurrency=2,
        max_delete=1,
        max_bytes_billed=10**10,
        latest_date="2025-01-31",
        table_or_views_to_copy=["größe", "[ab]"],
        copy_data=False,
    )


def test_flags_beat_variables_which_beat_the_file(spec_of, file, monkeypatch):
    monkeypatch.setenv("BQSYNC_TARGET", "dr")
    monkeypatch.setenv("BQSYNC_CONCURRENCY", "3")
    monkeypatch.setenv("BQSYNC_MAX_DELETE", "3")
    monkeypatch.setenv("BQSYNC_REF", "r.a=r.b,r.c=r.d")
    monkeypatch.setenv("BQSYNC_SRC_BUCKET", "")
    spec = spec_of("sync", "--max-delete", "0", "--copy-data", "--latest-date=None")
    assert (spec.concurrency, spec.max_delete, spec.copy_data) == (3, 0, True)
    assert (spec.src_bucket, spec.latest_date) == ("shared", None)
    assert spec.refs == ["r.a=r.b", "r.c=r.d"]


def test_pairs_on_the_command_line_replace_the_files(spec_of, file):
    assert spec_of("sync", "--target=eu").pairs == ["a.b=e.f", "g.h=i.j"]
    assert spec_of("sync", "--target=eu", "x.y=z.w").pairs == ["x.y=z.w"]
    older = ("--src_project_datasets=x.y", "--dst_project_datasets=z.w")
    assert spec_of(*older, "--target=eu").pairs == ["x.y=z.w"]


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        ("src_buckit = 'b'", [], "unknown key 'src_buckit'; did you mean src_bucket?"),
        (
            "[targets.unused]\npair = []",
            [],
            "target unused: unknown key 'pair'; did you mean pairs?",
        ),
        ("[target.dr]", [], "did you mean targets?"),
        ("copy_data = 'maybe'", [], "bqsync.toml: copy_data: 'maybe' is not true or false"),
        ("max_delete = 1\nmax-delete = 2", [], "set twice"),
        ("targets = ['dr']", [], "[targets.NAME]"),
        ("pairs = [", [], "is not valid TOML"),
        ('dbt_manifest = "target\\manifest.json"', [], "single quotes"),
        (FILE, [], "--target dr|eu"),
        (FILE, ["--target", "dr2"], "has no target 'dr2'; did you mean dr?"),
        ("", ["--config", "absent.toml"], "cannot read absent.toml"),
        ("only = []", [], "only: [] is empty"),
        ("", ["--dbt-select", ""], "--dbt-select: '' is empty"),
        ("", ["--kms-key", "a=b", "--kms-key", "a=c"], "a is mapped twice"),
    ],
)
def test_mistakes_are_named(on_sandbox, text, flags, message):
    Path("bqsync.toml").write_text(text, encoding="utf-8")
    ran = on_sandbox("plan", *flags)
    assert ran.code == 2
    assert message in ran.err


def test_a_target_needs_a_file(on_sandbox):
    assert "--target needs a bqsync.toml" in on_sandbox("plan", "--target", "dr").err


def test_a_misspelt_variable_is_pointed_out(on_sandbox, shop, monkeypatch):
    monkeypatch.setenv("BQSYNC_MAX_DELETES", "1")
    monkeypatch.setenv("BQSYNC_IMAGE", "someone else's")
    ran = on_sandbox("plan", shop)
    assert ran.code == 0
    assert "did you mean BQSYNC_MAX_DELETE?" in ran.err
    assert "BQSYNC_IMAGE" not in ran.err


@pytest.mark.parametrize(
    "command",
    [name for name, each in build().commands.items() if "target" in {p.name for p in each.params}],
)
def test_two_targets_are_refused(on_sandbox, sandbox, file, command):
    ran = on_sandbox(command, "--target", "dr", "--target=eu")
    assert (ran.code, sandbox.calls) == (2, [])
    assert "'dr' and 'eu'; run the command once for each target" in ran.err


@pytest.mark.parametrize(
    "flags",
    [
        "--config bqsync.toml --config other.toml",
        "--max-delete 0 --max-delete 100",
        "--backup-dataset=a.b --backup-dataset None",
        "--access none --access mirror",
        "--target dr --flagfile flags",
    ],
)
def test_no_flag_drops_an_earlier_value(on_sandbox, file, flags):
    Path("flags").write_text("--target=eu")
    ran = on_sandbox("sync", "a.b=c.d", *flags.split())
    assert ran.code == 2
    assert "takes one value" in ran.err


def test_a_repeat_that_drops_nothing_is_accepted(spec_of, file):
    flags = "--target dr --target dr --concurrency 3 --concurrency 4 --ref r.a=r.b --ref r.c=r.d"
    spec = spec_of("sync", *flags.split())
    assert (spec.pairs, spec.concurrency, len(spec.refs)) == (["a.b=c.d"], 4, 2)
