"""Tables out there carry these very texts. A test that fails here calls for a new version."""

import re
from dataclasses import replace
from datetime import date

import pytest
from bqsync.compare.history import columns_layout
from bqsync.state.checksums import checksum
from bqsync.state.marks import Mark

from bqsync.model.digests import DataState, ShallowCheck, Stamp, origin
from bqsync.model.names import DatasetName, Folder
from bqsync.model.objects import Partition
from bqsync.model.partitioning import Partitioning, Window
from bqsync.model.scratch import RunId
from bqsync.state.labels import OUR_LABELS, Lease
from bqsync.state.stamps import RETRIES_REMEMBERED, has_inherited_key, read_stamp, stamp_labels
from tests.support.edge_values import field

SOURCE = DatasetName("shop-us", "sales").child("orders")
COPY = DatasetName("shop-eu", "sales_eu").child("orders")
FIELDS = [field("id", "INT64"), field("Day", "DATE")]
IN_SOURCE = {
    "20240101": Partition(3, 48, 1704100000000),
    "20240102": Partition(2, 32, 1704200000000),
}
IN_COPY = {name: replace(found, modified_ms=1704300000000) for name, found in IN_SOURCE.items()}
STAMP = Stamp(
    origin=origin(source=SOURCE, destination=COPY),
    source_created_ms=1700000000000,
    schema=columns_layout(FIELDS, destination=FIELDS, in_order=True),
    source=DataState.of(IN_SOURCE),
    destination=DataState.of(IN_COPY),
)
LABELS = {
    "bqsync-stamp": "v1-6e7aaf8cd156-1700000000000-9ba14ceb-full",
    "bqsync-source": "1704200000000-2-e6e9e48872f2-ed43390d3644-bf9537797a8b959a",
    "bqsync-destination": "1704300000000-2-e6e9e48872f2-ed43390d3644-c61b48926eb07f36",
}
WINDOW = Window(date(2024, 1, 1), date(2024, 1, 7))
RUN = RunId("1704300000r0a1b2c3d")


def test_a_stamp():
    assert stamp_labels(STAMP) == LABELS
    assert read_stamp(LABELS) == STAMP
    assert read_stamp(LABELS, windowed=True) is None


def test_a_stamp_after_the_tables_have_changed_roles():
    stamp = replace(STAMP, reversals=2, shallow=ShallowCheck(-1, "0123abcd"))
    labels = LABELS | {"bqsync-stamp": "v2-6e7aaf8cd156-1700000000000-9ba14ceb-2--1_0123abcd"}

    assert (stamp_labels(stamp), read_stamp(labels)) == (labels, stamp)


def test_a_lease_that_took_over_unfinished_work():
    lease, text = Lease(RUN.text, 1704300060, 1704200000), f"v2-{RUN.text}-1704300060-1704200000"

    assert (str(lease), Lease.read({"bqsync-lease": text})) == (text, lease)


def test_a_shallow_stamp_with_notes():
    stamp = replace(
        STAMP, shallow=ShallowCheck(-1, "0123abcd"), inherited_key=True, retried=("1f2e3",)
    )
    labels = LABELS | {
        "bqsync-stamp": LABELS["bqsync-stamp"].replace("-full", "--1_0123abcd"),
        "bqsync-notes": "key-1f2e3",
    }

    assert stamp_labels(stamp) == labels
    assert read_stamp(labels) == stamp
    assert has_inherited_key(labels)
    assert not has_inherited_key(stamp_labels(replace(stamp, inherited_key=False)))


@pytest.mark.parametrize(
    ("window", "text"),
    [(WINDOW, "2024-01-01_2024-01-07"), (replace(WINDOW, first=None), "_2024-01-07")],
)
def test_the_stamp_of_a_window_is_no_stamp_of_the_table(window, text):
    stamp = replace(STAMP, window=window)
    labels = {key.replace("-", "-window-"): value for key, value in LABELS.items()}
    labels["bqsync-window"] = text

    assert stamp_labels(stamp) == labels
    assert (read_stamp(labels, windowed=True), read_stamp(labels)) == (stamp, None)
    assert stamp_labels(replace(stamp, earlier=STAMP)) == labels | LABELS


@pytest.mark.parametrize("key", LABELS)
@pytest.mark.parametrize("text", ["", "x", "v2-a-1-b-full", "1-2-3"])
def test_a_damaged_or_later_stamp_is_not_read(key, text):
    assert read_stamp(LABELS | {key: text}) is None


def test_the_longest_stamp_fits_its_labels():
    state = replace(STAMP.source, newest_ms=10**13 - 1, partitions=10_000)
    stamp = replace(
        STAMP,
        source=state,
        shallow=ShallowCheck(-2, "0123abcd"),
        inherited_key=True,
        retried=("1f2e3",) * RETRIES_REMEMBERED,
    )

    labels = stamp_labels(replace(stamp, window=WINDOW, earlier=stamp))

    assert len(labels) == 8
    assert labels.keys() <= {*OUR_LABELS}
    assert all(re.fullmatch(r"[a-z0-9_-]{1,63}", value) for value in labels.values())


def test_a_finished_stamp_leaves_out_what_others_did():
    planned = replace(STAMP, source_partitions=IN_SOURCE)
    days = Partitioning("DAY")
    shrunk = IN_COPY | {"20240101": replace(IN_COPY["20240101"], rows=2)}

    assert planned.after_writes(days, IN_COPY, None) == STAMP
    assert planned.after_writes(days, IN_COPY, 1704250000000).destination.newest_ms == 1704249999999
    assert (
        read_stamp(stamp_labels(planned.after_writes(days, shrunk, None))).destination.counts == ""
    )


def test_a_mark():
    copies = checksum({"orders": "1700000000000 1704300000000 _2024-01-07"})
    labels = {
        "bqsync-mark": "v2-0123456789ab-1704200000000-1704300000000-10",
        "bqsync-copies": "2d225d0f3b9dbafc545bd7e1693b8cef2143953a51ba6ec45cc20f50",
        "bqsync-window": "_2024-01-07",
    }
    window = Window(None, date(2024, 1, 7))
    mark = Mark("0123456789ab", 1704200000000, 1704300000000, 16, copies, window)

    assert Mark.read(labels) == mark
    assert mark.labels() == labels


def test_a_mark_of_version_1_is_read():
    labels = {"bqsync-mark": "v1-0123456789ab-1704200000000-ba9876543210-10"}

    assert Mark.read(labels) == Mark("0123456789ab", 1704200000000, must_reread=16)


def test_a_lease_of_any_version_is_honoured():
    lease = Lease(RUN.text, 1704300060)

    assert str(lease) == "v1-1704300000r0a1b2c3d-1704300060"
    assert Lease.read({"bqsync-lease": str(lease)}) == lease
    assert Lease.read({"bqsync-lease": "v2-1704300000r0a1b2c3d-1704300060-more"}) == lease


def test_the_names_of_staging_tables_folders_and_jobs():
    staging = RUN.staging(COPY, "rebuild").name
    folder = RUN.folder(Folder("shop-eu-staging", ""), COPY.parent)
    job = RUN.job(COPY.parent, "copy", 1)

    assert staging == "_bqsync_1704300000r0a1b2c3d_e6df940b31e3beb7"
    assert str(folder) == "gs://shop-eu-staging/bqsync/b087b4ac214f/1704300000r0a1b2c3d/"
    assert job == "bqsync_b087b4ac214f_1704300000r0a1b2c3d_6f5a6034e770acbf_1"
    assert RunId.of_staging(staging) == RunId.of_folder(folder) == RUN
