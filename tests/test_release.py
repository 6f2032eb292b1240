"""What the releases offered and stored, which every later one must keep.

In `fixtures/release`, `python.json` holds the names that the manual of commit dfd9f77 shows, with
the defaults that the changelog has changed since. The other files were recorded from commit
94d0198. Never record them again; additions pass. Only public names are used here, so that moving a
private module needs no change to this file.
"""

import inspect
import json
import os
import re
import shlex
import tomllib
from functools import reduce
from pathlib import Path

import pytest
from google.auth.credentials import AnonymousCredentials
from google.cloud import bigquery, storage

import bqsync
import bqsync.sandbox
from bqsync.cli import main

RELEASE = Path(__file__).parent / "fixtures" / "release"
CONFIG = RELEASE / "bqsync.toml"
PYTHON, COMMANDS, DOCUMENTS, SPEC, LABELS = (
    json.loads((RELEASE / f"{name}.json").read_text())
    for name in ("python", "commands", "documents", "spec", "labels")
)

START = 1704300000
PAIR = "us.sales=dr.sales"
DAILY = {"timePartitioning": {"type": "DAY", "field": "day"}}
ROWS = [{"id": 1, "day": "2024-01-01"}, {"id": 2, "day": "2024-01-02"}]
WINDOW = {"latest_date": "2024-01-02", "days_before_latest_day": 0}
MARK = {"bqsync-mark": "v1-0123456789ab-1704200000000-ba9876543210-10"}
STAGING = "dr.sales._bqsync_1704300000r0a1b2c3d_e6df940b31e3beb7"
FILE = "bqsync/5ee4bea1710e/1704300000r0a1b2c3d/6f5a6034e770acbf/1/part-000000000000.avro"
JOB = "bqsync_5ee4bea1710e_1704300000r0a1b2c3d_6f5a6034e770acbf_1"


@pytest.fixture(autouse=True)
def no_ambient_settings(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith("BQSYNC_")]:
        monkeypatch.delenv(name)


@pytest.fixture
def clock(clock):
    """Stamps hold times, so the tables must be made when the recorded ones were."""
    clock._now = START
    return clock


@pytest.fixture
def client(sandbox):
    options = {"api_endpoint": sandbox.url}
    with bigquery.Client("dr", AnonymousCredentials(), client_options=options) as client:
        yield client


@pytest.fixture
def copied(sandbox, clock):
    """A table and an equal copy with no stamp, both a day old."""
    for dataset in ("us.sales", "dr.sales"):
        sandbox.create_dataset(dataset)
        clock.sleep(60)
        sandbox.create_table(f"{dataset}.orders", "id:INT64,day:DATE", ROWS, **DAILY)
        clock.sleep(60)
    clock.sleep(24 * 3600)


@pytest.fixture
def warehouse(copied, sandbox, client, clock):
    """A copy by the release, with enough differences and history to fill each list of objects."""
    label_table(client, "dr.sales.orders", LABELS["full"])
    sandbox.append_rows("us.sales.orders", [{"id": 3, "day": "2024-01-02"}])
    sandbox.create_table("us.sales.unread", "id:INT64", [{"id": 1}])
    sandbox.create_model("us.sales.forecast")
    sandbox.create_dataset("us.bi")
    sandbox.create_table("us.bi.report", "id:INT64")
    sandbox.create_view("us.bi.ids", "SELECT id FROM `us.sales.orders`")
    sandbox.create_view("us.sales.outside", "SELECT id FROM `us.bi.report`")
    sandbox.create_view("us.sales.recent", "SELECT id FROM `us.sales.orders`")
    sandbox.create_view("dr.sales.recent", "SELECT 1 AS id")
    label_dataset(client, MARK)
    sandbox.create_dataset("shop-us.raw")
    sandbox.seed_job(
        project="us",
        user="ann@example.com",
        query="INSERT INTO bi.report (id) SELECT id FROM sales.orders",
        referenced_tables=["us.sales.orders"],
        created=int(clock.now()) - 3600,
    )
    Path("view.sql").write_text("SELECT 'us.sales.orders' FROM `us.sales.orders`\n")
    Path("broken.txt").write_text("SELECT 'unclosed")
    Path("manifest.json").write_bytes((RELEASE.parent / "dbt" / "manifest.json").read_bytes())
    Path("golden").mkdir()


def spec(sandbox, **options):
    return bqsync.Spec(pairs=[PAIR], endpoint=sandbox.url, **options)


def public(name):
    return reduce(getattr, name.split("."), bqsync)


def plain(value):
    """The value as JSON would hold it."""
    return json.loads(json.dumps(value, default=str))


def shown(default):
    return re.sub(r" at 0x\w+", "", repr(default))


def arguments(function):
    """The kind and default of each argument, by name and in order."""
    return {
        name: p.kind.name if p.default is p.empty else f"{p.kind.name} = {shown(p.default)}"
        for name, p in inspect.signature(function).parameters.items()
    }


def key_paths(value, path=""):
    """Each value's place and type, as in `.objects[].state: str`. A null has only a place."""
    if path and value is not None:
        number = type(value) in (int, float)
        yield f"{path}: {'number' if number else type(value).__name__}"
    if isinstance(value, dict):
        for key, item in value.items():
            yield from [f"{path}.{key}", *key_paths(item, f"{path}.{key}")]
    elif isinstance(value, list):
        for item in value:
            yield from key_paths(item, f"{path}[]")


# Python


def test_the_public_names_remain():
    assert set(PYTHON["names"]) <= set(bqsync.__all__)
    assert all(public(name) for name in PYTHON["names"])
    assert issubclass(bqsync.UsageError, bqsync.BqsyncError)
    assert issubclass(bqsync.SqlError, bqsync.BqsyncError)


def test_no_module_has_a_public_name():
    """Importing it would replace that name."""
    modules = {path.stem for path in Path(bqsync.__file__).parent.iterdir()}
    assert modules.isdisjoint(bqsync.__all__)


@pytest.mark.parametrize("name", PYTHON["arguments"])
def test_a_call_written_for_the_release_means_the_same(name):
    released, now = PYTHON["arguments"][name], arguments(public(name))
    positional = [argument for argument, kind in released.items() if kind.startswith("POSITIONAL")]

    assert {argument: now.get(argument) for argument in released} == released
    assert list(now)[: len(positional)] == positional
    added = [now[argument] for argument in now.keys() - released.keys()]
    assert all("=" in kind or kind.startswith("VAR") for kind in added)


@pytest.mark.parametrize("name", PYTHON["enums"])
def test_enum_members_keep_their_values(name):
    released = PYTHON["enums"][name]
    assert {member: public(name)[member] for member in released} == released


def results(sandbox):
    """One of each thing that a program gets from bqsync, by the name that the fixture gives it."""
    progress = []
    plan = bqsync.plan(spec(sandbox))
    proof = bqsync.verify(spec(sandbox, table_or_views_to_exclude=["forecast"]))
    script = bqsync.render_sql(spec(sandbox))
    result = bqsync.sync(spec(sandbox), on_progress=progress.append)
    rewrite = bqsync.rewrite_sql(
        Path("view.sql").read_text(),
        {"us.sales": "dr.sales"},
        source_project="us",
        destination_project="dr",
    )
    with pytest.raises(bqsync.UsageError) as usage_error:
        bqsync.plan(bqsync.Spec(pairs=[], endpoint=sandbox.url))
    with pytest.raises(bqsync.SqlError) as sql_error:
        bqsync.rewrite_sql("SELECT 'a", {}, source_project="us", destination_project="dr")
    return {
        "Plan": plan,
        "Plan.estimate": plan.estimate,
        "SyncResult": result,
        "SyncResult.outcomes[]": result.outcomes[0],
        "SyncResult.outcomes[].subject": result.outcomes[0].subject,
        "Proof": proof,
        "Progress": progress[0],
        "Script": script,
        "Rewrite": rewrite,
        "Rewrite.references[]": rewrite.references[0],
        "Rewrite.warnings[]": rewrite.warnings[0],
        "UsageError": usage_error.value,
        "SqlError": sql_error.value,
        "sandbox.Sandbox": sandbox,
        "sandbox.Sandbox.calls[]": sandbox.calls[0],
    }


def test_results_keep_their_attributes(warehouse, sandbox):
    found = results(sandbox)

    for name, attributes in PYTHON["attributes"].items():
        assert [a for a in attributes if not hasattr(found[name], a)] == [], name
        if name in bqsync.__all__:
            assert isinstance(found[name], public(name))


@pytest.mark.parametrize("name", PYTHON["fields"])
def test_other_results_keep_their_attributes(name):
    result = public(name)
    assert set(PYTHON["fields"][name]) <= {*dir(result), *result.__dataclass_fields__}


@pytest.mark.parametrize("effect", PYTHON["fault_effects"])
def test_fault_effects_remain(effect):
    assert bqsync.sandbox.Fault(effect, seconds=1).effect == effect


# The command line


@pytest.mark.parametrize("command", COMMANDS)
def test_a_command_accepts_its_flags(command, capsys):
    """An unknown flag is refused before --help is acted on."""
    assert main([command, *COMMANDS[command], "--help"]) == 0, capsys.readouterr().err
    assert main([command, "--no-such-flag", "--help"]) == 2


def test_the_flags_before_a_command_remain(capsys):
    assert main(["--version"]) == main(["-h"]) == 0
    out = capsys.readouterr().out
    assert out.startswith(f"bqsync {bqsync.__version__}\n")
    assert "--install-completion" in out
    assert "--show-completion" in out


@pytest.mark.parametrize("line", DOCUMENTS)
def test_exit_codes_and_json_keys_remain(line, warehouse, sandbox, monkeypatch, capsys):
    monkeypatch.setenv("BQSYNC_ENDPOINT", sandbox.url)

    code = main(shlex.split(line))

    out, err = capsys.readouterr()
    assert code == DOCUMENTS[line]["exit_code"], err
    if released := DOCUMENTS[line]["keys"]:
        document = json.loads(out)
        assert (document["version"], document["command"]) == (1, DOCUMENTS[line]["command"])
        assert set(released) - set(key_paths(document)) == set()


# Settings


@pytest.fixture
def fields_of(monkeypatch, capsys):
    """Return the released fields of the Spec that a command line makes, and run nothing."""
    made, make = [], bqsync.Spec.__init__

    def record(self, **fields):
        make(self, **fields)
        if self.pairs:
            made.append(self)
            raise bqsync.BqsyncError("recorded")

    def run(*words):
        main([str(word) for word in words])
        assert made, capsys.readouterr().err
        return plain({name: getattr(made[-1], name) for name in PYTHON["options"]})

    monkeypatch.setattr(bqsync.Spec, "__init__", record)
    return run


def settings_as_text():
    """The config file's target `eu`, with each value as a flag or a variable spells it."""
    settings = tomllib.loads(CONFIG.read_text())
    settings |= settings.pop("targets")["eu"]
    for key, value in settings.items():
        items = [f"{a}={b}" for a, b in value.items()] if isinstance(value, dict) else value
        yield key.replace("-", "_"), ",".join(items) if isinstance(items, list) else str(items)


@pytest.mark.parametrize("target", ["eu", "older", "dbt"])
def test_the_config_file_gives_the_same_spec(target, fields_of):
    assert fields_of("sync", "--config", CONFIG, "--target", target) == SPEC["eu"] | SPEC[target]


def test_variables_choose_the_config_file_and_target(fields_of, monkeypatch):
    monkeypatch.setenv("BQSYNC_CONFIG", str(CONFIG))
    monkeypatch.setenv("BQSYNC_TARGET", "eu")
    assert fields_of("sync") == SPEC["eu"]


def test_variables_give_the_same_spec(fields_of, monkeypatch):
    for key, value in settings_as_text():
        monkeypatch.setenv(f"BQSYNC_{key.upper()}", value)
    assert fields_of("sync") == SPEC["eu"]


def test_flags_give_the_same_spec(fields_of):
    settings = dict(settings_as_text())
    pairs = settings.pop("pairs")
    flags = [f"--{key.replace('_', '-')}={value}" for key, value in settings.items()]
    assert fields_of("sync", pairs, *flags) == SPEC["eu"]


def test_the_older_tools_flags_give_the_same_spec(fields_of):
    assert fields_of(f"--flagfile={RELEASE / 'older.flags'}") == SPEC["older.flags"]


# Labels and names at the destination


def label_table(client, name, labels):
    table = bigquery.Table(name)
    table.labels = labels
    client.update_table(table, ["labels"])


def label_dataset(client, labels):
    dataset = bigquery.Dataset("dr.sales")
    dataset.labels = labels
    client.update_dataset(dataset, ["labels"])


@pytest.mark.parametrize(
    ("stamp", "options"),
    [("shallow", {"time_columns": "day"}), ("full", {"check_depth": "all"}), ("window", WINDOW)],
)
def test_a_stamp_spares_the_scan(stamp, options, copied, sandbox, client):
    assert bqsync.plan(spec(sandbox, **options), scan=False).has_changes
    label_table(client, "dr.sales.orders", LABELS[stamp])

    assert not bqsync.plan(spec(sandbox, **options), scan=False).has_changes
    result = bqsync.sync(spec(sandbox, **options))
    assert (result.count(bqsync.State.UNCHANGED), result.cost.bytes_scanned) == (1, 0)

    sandbox.append_rows("us.sales.orders", ROWS[1:])
    assert bqsync.sync(spec(sandbox, **options)).count(bqsync.State.COPIED) == 1


def test_a_mark_hides_no_change(copied, sandbox, client):
    label_table(client, "dr.sales.orders", LABELS["full"])
    label_dataset(client, MARK)

    sandbox.append_rows("us.sales.orders", ROWS[1:])

    assert bqsync.sync(spec(sandbox)).ok
    assert sandbox.row_count("dr.sales.orders") == 3


def test_a_lease_is_waited_for(copied, sandbox, client, clock):
    label_dataset(client, {"bqsync-lease": "v1-1704386640r0a1b2c3d-1704386700"})
    writes = []
    sandbox.before_call.append(lambda call: call.mutates and writes.append(clock.now()))
    assert clock.now() == 1704386640

    assert bqsync.sync(spec(sandbox)).ok
    assert min(writes) >= 1704386700


def test_a_ready_table_is_swapped_in(copied, sandbox, client):
    """The source has lost a row since, so the rows at the destination show where they came from."""
    client.delete_table("dr.sales.orders")
    ready = {"labels": {"bqsync-ready": "true"}, "friendlyName": "orders"}
    sandbox.create_table(STAGING, "id:INT64,day:DATE", ROWS, **DAILY, **ready)
    sandbox.query("DELETE FROM `us.sales.orders` WHERE id = 1")

    assert bqsync.sync(spec(sandbox, copy_data=False)).ok

    assert list(sandbox.tables("dr.sales")) == ["dr.sales._bqsync_ledger", "dr.sales.orders"]
    assert sandbox.row_count("dr.sales.orders") == 2


def test_what_a_killed_run_left_is_waited_for_and_removed(sandbox, client, clock):
    sandbox.create_dataset("us.sales", "US")
    sandbox.create_dataset("dr.sales", "EU")
    sandbox.create_table("us.sales.orders", "id:INT64", [{"id": 1}])
    label_dataset(client, {"bqsync-lease": "v1-1704300000r0a1b2c3d-1704300060"})
    sandbox.create_table(STAGING, "id:INT64")
    sandbox.create_bucket("stage", "US")
    sandbox.create_bucket("eu-stage", "EU")
    sandbox.create_dataset("dr.other", "EU")
    clock.sleep(24 * 3600)
    options = {"api_endpoint": sandbox.url}
    bucket = storage.Client("dr", AnonymousCredentials(), client_options=options).bucket("stage")
    for name in (FILE, "bqsync/notes.txt"):
        bucket.blob(name).upload_from_string("")
    sandbox.inject(bqsync.sandbox.Fault("slow_job", job_kind="copy", seconds=900, times=1))
    client.copy_table(STAGING, "dr.other.late", job_id=JOB, location="EU")
    job_ends = clock.now() + 900

    assert bqsync.sync(spec(sandbox, src_bucket="stage", dst_bucket="eu-stage")).ok

    assert clock.now() >= job_ends
    assert STAGING not in sandbox.tables("dr.sales")
    assert [blob.name for blob in bucket.list_blobs()] == ["bqsync/notes.txt"]
