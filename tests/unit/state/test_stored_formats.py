"""Tables out there carry these very texts. A test that fails here calls for a new version."""

from dataclasses import astuple, replace
from datetime import date

import pytest

from bqsync.errors import BqsyncError
from bqsync.model.ledger import Entry, Intent, Record, ShallowCheck, Version, Write
from bqsync.model.names import DatasetName, Folder
from bqsync.model.objects import Kind, Object, Partition
from bqsync.model.partitioning import Window
from bqsync.model.scratch import RunId
from bqsync.state.labels import Lease
from bqsync.state.ledger import ledger_resource, read_ledger, record_row
from bqsync.state.stamps import imported, stamps_of
from tests.support.edge_values import field

SOURCE = DatasetName("shop-us", "sales").child("orders")
COPY = DatasetName("shop-eu", "sales_eu").child("orders")
FIELDS = [field("id", "INT64"), field("Day", "DATE")]
IN_SOURCE = {
    "20240101": Partition(3, 48, 1704100000000),
    "20240102": Partition(2, 32, 1704200000000),
}
IN_COPY = {name: replace(found, modified_ms=1704300000000) for name, found in IN_SOURCE.items()}
LABELS = {
    "bqsync-stamp": "v1-6e7aaf8cd156-1700000000000-9ba14ceb-full",
    "bqsync-source": "1704200000000-2-e6e9e48872f2-ed43390d3644-bf9537797a8b959a",
    "bqsync-destination": "1704300000000-2-e6e9e48872f2-ed43390d3644-c61b48926eb07f36",
}
WINDOW = Window(date(2024, 1, 1), date(2024, 1, 7))
RUN = RunId("1704300000r0a1b2c3d")

LEDGER = COPY.parent.child("_bqsync_ledger")
NAMES = ("table", "shop-us.sales.orders", "shop-eu.sales_eu.orders")
RESULT_ROW = (
    *("id-1", "1704300001000000", "1", "result", "1704300000r0a1b2c3d", *NAMES),
    '{"rules":"v1-r","shallow":"5a","options":"0f","refused_ms":1,"intact_ms":2,"written_ms":3,'
    '"source":{"definition":"a1-b2","created_ms":1700000000000,"modified_ms":1704200000000,'
    '"rows":5},"destination":{"definition":"a1-b2","created_ms":1704000000000,'
    '"modified_ms":1704300000000,"rows":3},"given":["g1"],"behind":"eJyLVjIyMDI2BCKlWAAQfwKL"}',
    "eJxNjEsKgDAMRO+SdYRJWtC7lCyqbVfFhdr7W/ygsxl4zJsQSKEeAiEOjv3EMsILntgPug9SAVIXBmGCqIvzksj42Fru"
    "xnupfaHs9LL1s9dWKxPdXWLds9kJMwAg8g==",
)
RESULT = Record(
    kind=Kind.TABLE,
    source=SOURCE,
    destination=COPY,
    original=Version("a1-b2", 1700000000000, 1704200000000, 5),
    copy=Version("a1-b2", 1704000000000, 1704300000000, 3),
    partitions={
        "20240101": Entry(
            IN_SOURCE["20240101"], IN_COPY["20240101"], "f00d", ShallowCheck(-1, "0123abcd"), True
        ),
        "20240102": Entry(IN_SOURCE["20240102"]),
    },
    behind=("20231231",),
    rules="v1-r",
    shallow="5a",
    given=frozenset({"g1"}),
    options="0f",
    refused_ms=1,
    intact_ms=2,
    written_ms=3,
)
INTENT_ROW = (
    *("id-2", "1704300002000000", "1", "intent", "1704300000r0a1b2c3d", *NAMES),
    '{"intent":{"definition":"a1-b2","project":"shop-eu","partitions":'
    '"eJyLjlYyMjAyMTA0MFTSiTbWMbHQMTQ3MDE0gIJYkKCBDpBWUtLJK83J0UlLzClOjY0FAGf9DfQ=",'
    '"writes":"eJyLjlYySzNNVNKJVjIyMDIxMDQwVIqNjQUARA8FmQ=="}}',
    "",
)
INTENT = Record(
    kind=Kind.TABLE,
    source=SOURCE,
    destination=COPY,
    intent=Intent(
        definition="a1-b2",
        partitions={"20240101": Entry(IN_SOURCE["20240101"], Partition(3, 0, 0))},
        writes=(Write("6f5a", ("20240101",)),),
        project="shop-eu",
    ),
)
SCRIPT_END_ROW = ("id-3", "1704300003000000", "1", "script end", RUN.text, *NAMES, "{}", "")
END_ROW = (
    *("id-4", "1704300004000000", "1", "end", RUN.text),
    *("dataset", "shop-us.sales", "shop-eu.sales_eu", "{}", ""),
)


def opened(*rows):
    return read_ledger(LEDGER, COPY.parent, rows)


def test_the_columns_of_the_ledger():
    columns = [f"{f['name']} {f['type']}" for f in ledger_resource(None)["schema"]["fields"]]

    assert ", ".join(columns) == (
        "id STRING, recorded_at TIMESTAMP, version INTEGER, record STRING, run STRING, "
        "kind STRING, source STRING, destination STRING, details STRING, partitions STRING"
    )


@pytest.mark.parametrize(("row", "record"), [(RESULT_ROW, RESULT), (INTENT_ROW, INTENT)])
def test_a_row_of_version_1(row, record):
    written = (*row[:3], *astuple(record_row(record, RUN.text)))

    for each in (row, written):
        (found,) = opened(each).records.values()
        assert found == record
        assert (found.intact_ms, found.written_ms) == (record.intact_ms, record.written_ms)
        assert (found.run, found.recorded_ms) == (RUN.text, int(row[1]) // 1000)
    assert written[:8] == row[:8]


def test_the_latest_row_of_an_object_holds():
    ledger = opened(END_ROW, SCRIPT_END_ROW, INTENT_ROW, RESULT_ROW)

    assert ledger.records == {INTENT.key: INTENT}
    assert ledger.script_ends == {INTENT.key: 1704300003000}
    assert [*ledger.superseded] == ["id-1"]


@pytest.mark.parametrize(
    ("column", "text", "words"),
    [
        (2, "2", "a later bqsync"),
        (1, None, "damaged"),
        (5, "no such kind", "damaged"),
        (8, "{", "damaged"),
        (9, RESULT_ROW[9][:40], "damaged"),
    ],
)
def test_a_damaged_or_later_row_is_an_error(column, text, words):
    with pytest.raises(BqsyncError, match=words):
        opened((*RESULT_ROW[:column], text, *RESULT_ROW[column + 1 :]))


def table(name, partitions, **resource):
    resource |= {
        "schema": {"fields": FIELDS},
        "timePartitioning": {"type": "DAY", "field": "Day"},
        "creationTime": "1700000000000",
    }
    return Object(name, Kind.TABLE, resource, partitions)


def entries(labels, in_copy=IN_COPY, source=SOURCE):
    """Return the partitions that the import makes of these labels, or None if it ignores them."""
    copy = table(COPY, in_copy, labels=labels)
    record = imported(copy=copy, original=table(source, IN_SOURCE), source=source)
    return record and record.own_partitions(copy)


@pytest.mark.parametrize(
    ("head", "shallow", "reversals"),
    [
        ("v1-6e7aaf8cd156-1700000000000-9ba14ceb-full", None, 0),
        ("v1-6e7aaf8cd156-1700000000000-9ba14ceb--1_0123abcd", ShallowCheck(-1, "0123abcd"), 0),
        ("v2-6e7aaf8cd156-1700000000000-9ba14ceb-2--1_0123abcd", ShallowCheck(-1, "0123abcd"), 2),
    ],
)
def test_a_stamp_is_imported(head, shallow, reversals):
    labels = LABELS | {"bqsync-stamp": head}

    assert entries(labels) == {n: Entry(IN_SOURCE[n], IN_COPY[n], "", shallow) for n in IN_COPY}
    (stamp,) = stamps_of(table(COPY, IN_COPY, labels=labels), source=SOURCE)
    assert (stamp.reversals, stamp.window) == (reversals, None)


def test_a_stamp_claims_no_edit_and_no_copy_of_another_source():
    first = IN_COPY["20240101"]
    updated = IN_COPY | {"20240101": replace(first, modified_ms=first.modified_ms + 1)}

    assert [*entries(LABELS, updated)] == ["20240102"]
    assert "20240101" not in entries(LABELS, IN_COPY | {"20240101": replace(first, rows=2)})
    assert entries(LABELS, source=SOURCE.parent.child("other")) is None


@pytest.mark.parametrize(
    ("window", "text"),
    [(WINDOW, "2024-01-01_2024-01-07"), (replace(WINDOW, first=None), "_2024-01-07")],
)
def test_the_stamp_of_a_window_covers_only_its_days(window, text):
    labels = {key.replace("-", "-window-"): value for key, value in LABELS.items()}
    labels["bqsync-window"] = text
    in_copy = IN_COPY | {"20240108": IN_COPY["20240101"]}

    (stamp,) = stamps_of(table(COPY, in_copy, labels=labels), source=SOURCE)
    assert stamp.window == window
    assert entries(labels, in_copy) == entries(LABELS)


@pytest.mark.parametrize("key", LABELS)
@pytest.mark.parametrize("text", ["", "x", "v2-a-1-b-full", "1-2-3"])
def test_a_damaged_or_later_stamp_is_not_read(key, text):
    assert entries(LABELS | {key: text}) is None


def test_a_lease_that_took_over_unfinished_work():
    labels = {"bqsync-lease": f"v2-{RUN.text}-1704300060-1704200000"}

    assert Lease.read(labels) == Lease(RUN.text, 1704300060)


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
