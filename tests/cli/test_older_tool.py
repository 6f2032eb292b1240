import json
from pathlib import Path

import pytest

from bqsync.config.spec import Spec

LISTS = ("--src_project_datasets=a.b", "--dst_project_datasets=c.d")
KEY = "projects/k/locations/us/keyRings/r/cryptoKeys/a"
US_TAG, EU_TAG = (
    f"projects/t/locations/{place}/taxonomies/1/policyTags/2" for place in ("us", "eu")
)


def test_every_flag_at_once_syncs_three_pairs(on_sandbox, sandbox):
    sandbox.create_bucket("from", "US")
    sandbox.create_bucket("into", "EU")
    fields = [
        {"name": "day", "type": "DATE"},
        {"name": "email", "type": "STRING", "policyTags": {"names": [US_TAG]}},
    ]
    for name in ("one", "two", "three", "shared"):
        sandbox.create_dataset(f"us.{name}", "US")
        sandbox.create_dataset(f"eu.{name}", "EU")
        for table in ("a_orders", "a_xxx", "c_unmatched"):
            sandbox.create_table(
                f"us.{name}.{table}",
                fields,
                [{"day": f"2025-01-0{day}", "email": name} for day in range(1, 6)],
                timePartitioning={"type": "DAY", "field": "day"},
            )
    sandbox.create_table("eu.shared.a_orders", "day:DATE")
    sandbox.create_table("eu.one.b_extra", "id:INT64")
    sandbox.create_view("us.one.b_view", "SELECT day FROM `us.shared.a_orders`")
    Path("flags").write_text("# Buckets\n--src_bucket=from\n")

    ran = on_sandbox(
        "--noversion",
        "--flagfile=flags",
        "--src_project_datasets=[us.one,us.two,us.three]",
        *("--dst_project_datasets", "[eu.one,eu.two,eu.three]"),
        "--src_ref_project_datasets=[us.shared]",
        "--dst_ref_project_datasets=[eu.shared]",
        *("--dst_bucket", "into"),
        "--copy_data=TRUE",
        "--copy_types=[TABLE,VIEW,ROUTINES,MATERIALIZEDVIEW]",
        "--copy_access",
        "--noremove_deleted_tables",
        "--table_or_views_to_copy=[[ab]_.*]",
        "--table_or_views_to_exclude=[_x{1,3}$,^tmp]",
        *("--check_depth", "-1"),
        "--days_before_latest_day=1",
        "--latest_date=2025-01-04",
        "--do_day_partition_deep_check=False",
        "--analysis_project=",
        "--query_cmek=None",
        f"--src_policy_tags=[{US_TAG}]",
        f"--dst_policy_tags=[{EU_TAG}]",
        "--log_level=INFO",
        "--structured_logging=true",
        "--gcp_logging_monitoring=True",
    )

    assert ran.code == 0, ran
    assert sorted(sandbox.tables("eu.one")) == [
        "eu.one._bqsync_ledger",
        "eu.one.a_orders",
        "eu.one.b_extra",
        "eu.one.b_view",
    ]
    assert "`eu.shared.a_orders`" in sandbox.table("eu.one.b_view")["view"]["query"]
    for name in ("one", "two", "three"):
        table = f"eu.{name}.a_orders"
        assert sandbox.partitions(table) == {"20250103": 1, "20250104": 1}
        assert {row["email"] for row in sandbox.rows(table)} == {name}
        assert sandbox.table(table)["schema"]["fields"][1]["policyTags"]["names"] == [EU_TAG]
    logged = [json.loads(line) for line in ran.err.splitlines()]
    assert logged[-1]["ok"] is True
    assert [entry["jsonPayload"]["message"] for entry in sandbox.log_entries] == [
        entry["message"] for entry in logged
    ]


def test_the_defaults_are_the_specs_own(spec_of):
    assert spec_of(*LISTS) == Spec(pairs=["a.b=c.d"])


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["--nocopy_data"], {"copy_data": False}),
        (["--copy_data=fAlSe"], {"copy_data": False}),
        (["--copy_data", "False"], {"copy_data": False}),
        (["-copy_data=0"], {"copy_data": False}),
        (["--nocopy_data", "--copy_data"], {}),
        (["--copy_data=", "--check_depth=None", "--table_or_views_to_exclude="], {}),
        (["--table_or_views_to_exclude", ""], {}),
        (["--version=false"], {}),
        (["--nocopy_access"], {"access": "none"}),
        (["--copy_access", "--access=mirror"], {"access": "mirror"}),
        (["--check_depth", "-2"], {"check_depth": "-2"}),
        (["--days_before_latest_day=0"], {"days_before_latest_day": 0}),
        ([f"--query_cmek=[None,{KEY}]"], {"query_cmek": ["", KEY]}),
        ([f"--query_cmek={KEY},None"], {"query_cmek": [KEY, ""]}),
        (["--copy_types=TABLE", "--copy_types=VIEW"], {"copy_types": ["VIEW"]}),
        (["--copy-types=TABLE", "--copy-types=VIEW"], {"copy_types": ["TABLE", "VIEW"]}),
        (["--kms_key=a=b", "--kms_key", "c=d"], {"kms_keys": {"a": "b", "c": "d"}}),
        (["--dst_project_datasset=e.f"], {"pairs": ["a.b=e.f"]}),
    ],
)
@pytest.mark.parametrize("command", [[], ["sync"]])
def test_spellings(spec_of, command, flags, expected):
    assert spec_of(*command, *LISTS, *flags) == Spec(**{"pairs": ["a.b=c.d"]} | expected)


def test_a_gap_in_a_list_does_not_shift_the_pairs(on_sandbox):
    ran = on_sandbox("--src_project_datasets=,a.two", "--dst_project_datasets=b.one,")
    assert ran.code == 2
    assert "'b.one' has no source" in ran.err
    assert "'a.two' has no destination" in ran.err


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_flag_file_as_people_save_it(spec_of, encoding):
    lines = [
        "--src_project_datasets = a.b  ",
        "",
        "  # Übersicht",
        "// also a comment",
        "\t--dst_project_datasets c.d  # the copy",
        '--table_or_views_to_copy="größe" \\',
        "--flagfile=more",
        "--src_bucket=first",
    ]
    Path("flags").write_bytes("\r\n".join(lines).encode(encoding))
    Path("more").write_text("--nocopy_data")
    assert spec_of("--flagfile", "flags", "--src_bucket=second") == Spec(
        pairs=["a.b=c.d"], table_or_views_to_copy=["größe"], copy_data=False, src_bucket="second"
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--flagfile=absent"], "cannot read absent"),
        (["--flagfile=loop"], "includes itself"),
        (["--flagfile=latin"], "latin, line 2: this is not UTF-8"),
        ([*LISTS, "--copy_data=maybe"], "'maybe' is not true or false"),
        ([*LISTS, "--src_buckit=b"], "--src-bucket"),
        ([*LISTS, "--table_or_views_to_exclude", "--dry-run"], "needs a value"),
        ([*LISTS, "--nocopy_access", "--access=mirror"], "contradicts"),
        ([*LISTS, f"--src_policy_tags={US_TAG}"], "has no counterpart"),
        (["--target", "dr"], "name a command first"),
    ],
)
def test_bad_usage(on_sandbox, sandbox, arguments, message):
    Path("loop").write_text("--flagfile=loop")
    Path("latin").write_bytes("#\n--table_or_views_to_copy=größe".encode("latin-1"))
    ran = on_sandbox(*arguments)
    assert (ran.code, ran.out, sandbox.calls) == (2, "", [])
    assert message in ran.err


@pytest.mark.parametrize("command", ["plan", "verify", "render-sql"])
def test_the_other_commands_take_the_same_flags(on_sandbox, sandbox, shop, command):
    flags = ("--src_project_datasets=[us.shop]", "--dst_project_datasets=[dr.shop]", "--copy_data")
    ran = on_sandbox(*flags, command)
    assert ran.code == (3 if command == "verify" else 0), ran
    assert "orders" in ran.out
    assert sandbox.writes == []
