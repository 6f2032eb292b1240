"""Backups as version 1 stored them. These values must never change."""

import base64
import gzip
import json
import random

import pytest

from bqsync.backups.store import Backup, BackupListing, read_record, record_name, record_resource
from bqsync.errors import BqsyncError
from bqsync.model.names import DatasetName, ObjectName
from bqsync.model.objects import Kind, Object, RowPolicy

DATASET, ORDERS = DatasetName("p", "backups"), ObjectName("p", "sales", "orders")
RUN = "1704300000r0a1b2c3d"
RECORD = "bqsync_backup_1704300000r0a1b2c3d_eeb6a49925f0_d1ebdadfd3872fbb"
TEXT = (
    "H4sIAAAAAAACA4WQTU/EIBCG/8pmzsb0Y3Xdnrx48GRi9GQ2zQDTFZcCDtRVm/53oVX3YiIneHmfZwgjvBEH7Sw0q/Js"
    "BRZ7StsRPLsXkvFWpRN4SFcKIwb6TgIaCnACwLFKIphSdNB27kQUhnKHKbiB5SJWFCRrH5eZcHfi2B1b74yWOqmb1dP4"
    "K6chazyT0hLjHD3cP97kcM9oIy0ADIG4wWt6x94bOpeuh920Sy2N/WJkZ2acM9tTL/LwjP40cYjPjvUnqVbbhfnnKxiP"
    "MKPSODvLxWv4sLIVKA+Db8tNsa6LvLjAUlSyVi2RuMT1dltddEWrShIKVafqq03VCfEXAcv/5LdW0xdNrtVrtQEAAA=="
)


def stored(text):
    return {"schema": {"fields": [{"name": "part_1", "type": "STRING", "description": text}]}}


def test_an_object_record_opens():
    policy = RowPolicy("eu", "TRUE", ("user:a@example.com",))

    assert record_name(DATASET, RUN, Kind.TABLE, ORDERS).name == RECORD
    assert read_record(DATASET.child(RECORD), stored(TEXT)) == Backup(
        original=Object(ORDERS, Kind.TABLE, {"description": "Orders"}, row_policies=(policy,)),
        clone=DATASET.child(f"{RECORD}_{RUN}"),
        rows=2,
        iam=({"role": "r", "members": ["m"]},),
        authorized_in=(DatasetName("p", "raw"),),
        predates_ledger=True,
    )


def test_a_listing_opens():
    run_record = {"friendlyName": "p.sales", "labels": {"bqsync-backup": f"v1-{RUN}-sync-ended"}}
    tables = {RECORD.rpartition("_")[0]: run_record, RECORD: {}, f"{RECORD}_{RUN}": {}, "mine": {}}
    entries = [
        entry | {"tableReference": {"tableId": name}, "creationTime": "1704300000000"}
        for name, entry in tables.items()
    ]

    (run,) = BackupListing.read(DATASET, entries).runs()

    assert (run.run, run.destinations, run.objects, run.ended) == (RUN, (ORDERS.parent,), 1, True)


def test_a_definition_of_a_megabyte_fits_the_limits_of_a_schema():
    body = random.Random(1).randbytes(2**19).hex()
    backup = Backup(original=Object(ORDERS, Kind.ROUTINE, {"definitionBody": body}))

    resource = record_resource(backup, 0)

    fields = resource["schema"]["fields"]
    assert len(fields) < 10_000
    assert max(len(field["description"]) for field in fields) == 1024
    assert read_record(DATASET.child(RECORD), resource) == backup


def test_a_later_version_is_refused():
    text = base64.b64encode(gzip.compress(json.dumps({"version": 2}).encode())).decode()

    with pytest.raises(BqsyncError, match="made by a later bqsync"):
        read_record(DATASET.child(RECORD), stored(text))
