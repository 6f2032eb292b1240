"""The ledger as the rows of a table. docs/reference/stored-formats.md describes the format."""

import base64
import json
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, astuple, dataclass, replace
from functools import cached_property
from typing import Any

from bqsync.errors import BqsyncError
from bqsync.model.ledger import (
    Checked,
    Checks,
    Entry,
    Intent,
    Ledger,
    Record,
    RecordKey,
    ShallowCheck,
    Version,
    Write,
    record_key,
)
from bqsync.model.names import DatasetName, ObjectName, Pair
from bqsync.model.objects import Kind, Partition
from bqsync.model.schema import Json
from bqsync.sql.templates import render

Cells = Sequence[Sequence[str | None]]

VERSION = 1
INTENT, RESULT, END, SCRIPT_END, PROOF = "intent", "result", "end", "script end", "proof"
_TEXTS = ("record", "run", "kind", "source", "destination", "details", "partitions")
_COLUMNS = {"id": "STRING", "recorded_at": "TIMESTAMP", "version": "INTEGER"} | dict.fromkeys(
    _TEXTS, "STRING"
)
_PLAIN = (
    *("rules", "shallow", "options", "refused_ms", "stamped_ms"),
    *("intact_ms", "written_ms", "recovery_ms"),
)
_ENDS_KEPT = 100
# A query may have 1 MiB.
_STATEMENT_BYTES, _ROW_SQL_BYTES, _MOST_DELETED = 800_000, 100, 20_000
# Less than this is quicker to read than to delete, and reading is free.
_LEAST_WASTE_BYTES = 1_000_000


@dataclass(frozen=True, slots=True)
class Row:
    """The text columns of a row. BigQuery gives it its id and its time."""

    record: str
    run: str
    kind: str
    source: str
    destination: str
    details: str = "{}"
    partitions: str = ""

    @property
    def size_bytes(self) -> int:
        return sum(map(len, astuple(self)))


def ledger_resource(key: str | None) -> Json:
    """Return the table to create. Creating a table clears the expiry that it inherits."""
    resource: Json = {
        "description": "bqsync's record of what it wrote. Without it, changed tables are held.",
        "schema": {
            "fields": [{"name": n, "type": t, "mode": "NULLABLE"} for n, t in _COLUMNS.items()]
        },
    }
    return resource | ({"encryptionConfiguration": {"kmsKeyName": key}} if key else {})


def record_row(record: Record, run: str) -> Row:
    details: Json = {name: getattr(record, name) for name in _PLAIN}
    details |= {
        "source": record.original and asdict(record.original),
        "destination": record.copy and asdict(record.copy),
        "given": sorted(record.given),
        "behind": _pack(record.behind),
    }
    if intent := record.intent:
        details["intent"] = {
            "definition": intent.definition,
            "project": intent.project,
            "partitions": _pack_entries(intent.partitions),
            "writes": _pack([astuple(write) for write in intent.writes]),
        }
    return Row(
        INTENT if intent else RESULT,
        run,
        record.kind.value,
        str(record.source),
        str(record.destination),
        _json({name: value for name, value in details.items() if value}),
        _pack_entries(record.partitions),
    )


def end_row(pair: Pair, run: str, details: Json) -> Row:
    return Row(END, run, Kind.DATASET, str(pair.source), str(pair.destination), _json(details))


def script_end_row(record: Record, run: str) -> Row:
    return Row(SCRIPT_END, run, record.kind, str(record.source), str(record.destination))


def checks_row(checks: Checks, run: str) -> Row:
    details = {"source": asdict(checks.original), "destination": asdict(checks.copy)}
    return Row(
        PROOF,
        run,
        Kind.TABLE.value,
        str(checks.source),
        str(checks.destination),
        _json(details | {"rules": checks.rules}),
        _pack([(name, *astuple(each)) for name, each in sorted(checks.partitions.items())]),
    )


def insert_statements(ledger: ObjectName, rows: Sequence[Row]) -> Iterator[str]:
    """Yield the fewest INSERT statements that append these rows, in order."""
    batches: list[list[Row]] = []
    room = 0
    for row in rows:
        if (size := row.size_bytes + _ROW_SQL_BYTES) > room:
            batches.append([])
            room = _STATEMENT_BYTES
        batches[-1].append(row)
        room -= size
    for batch in batches:
        yield render("insert_records", ledger=ledger, version=VERSION, rows=map(astuple, batch))


def compaction_statement(ledger: Ledger) -> str | None:
    """Return the DELETE of superseded rows, once they are a third of the ledger.

    The oldest go first, so that no older record can outlive the one that replaced it.
    """
    waste = sum(ledger.superseded.values())
    if waste < max(ledger.size_bytes // 3, _LEAST_WASTE_BYTES):
        return None
    return render("delete_records", ledger=ledger.table, ids=[*ledger.superseded][:_MOST_DELETED])


def read_ledger(
    table: ObjectName, dataset: DatasetName, rows: Cells | None, earlier: Cells = ()
) -> Ledger:
    """Return what a ledger says of one dataset. Raises BqsyncError if it cannot be read.

    `rows` is None if the table does not exist. `earlier` are those of another ledger.
    """
    try:
        named = [dict(zip(_COLUMNS, row, strict=False)) for row in (*earlier, *(rows or ()))]
        for row in named[: len(earlier)]:
            row["id"] = None
        return replace(_read(table, dataset, named), exists=rows is not None, rows=len(rows or ()))
    except (AttributeError, LookupError, TypeError, ValueError, zlib.error) as error:
        raise BqsyncError(
            f"{table} is damaged; drop it, and the next run compares every table"
        ) from error


def _read(table: ObjectName, dataset: DatasetName, rows: Sequence[Json]) -> Ledger:
    if any(int(row["version"]) > VERSION for row in rows):
        raise BqsyncError(f"{table} was written by a later bqsync; upgrade")
    own = [row for row in rows if f"{row['destination']}.".startswith(f"{dataset}.")]
    own.sort(key=lambda row: int(row["recorded_at"]))
    latest: dict[RecordKey, Json] = {}
    script_ends: dict[RecordKey, Json] = {}
    proofs: dict[RecordKey, Json] = {}
    for row in (row for row in own if row["record"] != END):
        key = record_key(Kind(row["kind"]), _name(row, "destination"))
        if row["record"] == PROOF:
            proofs[key] = row
        elif row["record"] != SCRIPT_END:
            latest[key] = row
            script_ends.pop(key, None)
        elif key in latest and latest[key]["run"] == row["run"]:
            script_ends[key] = row
    ends = [row for row in own if row["record"] == END][-_ENDS_KEPT:]
    needed = {
        row["id"] for row in (*latest.values(), *script_ends.values(), *proofs.values(), *ends)
    }
    sizes = {row["id"]: sum(len(row[name] or "") for name in _TEXTS) for row in own if row["id"]}
    return Ledger(
        table=table,
        records={key: _record(row) for key, row in latest.items()},
        script_ends={key: _recorded_ms(row) for key, row in script_ends.items()},
        checks={key: _checks(row) for key, row in proofs.items()},
        superseded={id_: size for id_, size in sizes.items() if id_ not in needed},
        size_bytes=sum(sizes.values()),
    )


def _record(row: Json) -> Record:
    details, intent = json.loads(row["details"]), None
    if planned := details.get("intent"):
        intent = Intent(
            definition=planned["definition"],
            project=planned["project"],
            partitions=_PackedEntries(planned["partitions"]),
            writes=tuple(Write(job, tuple(ids)) for job, ids in _unpack(planned["writes"])),
        )
    return Record(
        kind=Kind(row["kind"]),
        source=_name(row, "source"),
        destination=_name(row, "destination"),
        original=Version(**details.get("source", {})),
        copy=Version(**details.get("destination", {})),
        partitions=_PackedEntries(row["partitions"]),
        behind=tuple(_unpack(details.get("behind", ""))),
        intent=intent,
        given=frozenset(details.get("given", ())),
        run=row["run"],
        recorded_ms=_recorded_ms(row),
        **{name: details[name] for name in _PLAIN if name in details},
    )


def _checks(row: Json) -> Checks:
    details = json.loads(row["details"])
    return Checks(
        source=ObjectName(*row["source"].rsplit(".", 2)),
        destination=ObjectName(*row["destination"].rsplit(".", 2)),
        original=Version(**details["source"]),
        copy=Version(**details["destination"]),
        rules=details["rules"],
        partitions={
            name: Checked(Partition(*source), Partition(*copy), rows, checked_ms)
            for name, source, copy, rows, checked_ms in _unpack(row["partitions"])
        },
    )


def _name(row: Json, column: str) -> ObjectName | DatasetName:
    if row["kind"] == Kind.DATASET:
        return DatasetName(*row[column].rsplit(".", 1))
    return ObjectName(*row[column].rsplit(".", 2))


def _recorded_ms(row: Json) -> int:
    return int(row["recorded_at"]) // 1000


class _PackedEntries(Mapping[str, Entry]):
    """Entries that are parsed at their first use, since most tables are skipped unread."""

    def __init__(self, text: str) -> None:
        # Its checksum shows any damage now.
        self._json = _inflate(text)

    @cached_property
    def _entries(self) -> dict[str, Entry]:
        return {
            name: Entry(
                source and Partition(*source),
                destination and Partition(*destination),
                fingerprint,
                shallow and ShallowCheck(*shallow),
                recopied,
            )
            for name, source, destination, fingerprint, shallow, recopied in json.loads(self._json)
        }

    def __getitem__(self, name: str) -> Entry:
        return self._entries[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)


def _pack_entries(entries: Mapping[str, Entry]) -> str:
    def figures(found: Partition | None) -> tuple[int, int, int] | None:
        return (found.rows, found.size_bytes, found.modified_ms) if found else None

    return _pack(
        [
            (
                *(name, figures(entry.source), figures(entry.destination), entry.fingerprint),
                *(entry.shallow and astuple(entry.shallow), entry.recopied),
            )
            for name, entry in sorted(entries.items())
        ]
    )


def _pack(items: Sequence[object]) -> str:
    """Return a list as compressed JSON, so that 10,000 partitions fit one statement."""
    return base64.b64encode(zlib.compress(_json(items).encode())).decode() if items else ""


def _unpack(text: str) -> list[Any]:
    return list(json.loads(_inflate(text)))


def _inflate(text: str) -> bytes:
    return zlib.decompress(base64.b64decode(text)) if text else b"[]"


def _json(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))
