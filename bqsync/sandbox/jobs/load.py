"""Load jobs, from a bucket or an upload. The files are read when the job ends."""

from __future__ import annotations

import gzip
from collections.abc import Iterator
from copy import deepcopy

from bqsync.sandbox.cloud import Cloud
from bqsync.sandbox.errors import ApiError, invalid, not_found
from bqsync.sandbox.formats import csv_files, json_lines
from bqsync.sandbox.formats.avro import AvroFile
from bqsync.sandbox.formats.detection import detect
from bqsync.sandbox.formats.parquet import ParquetFile
from bqsync.sandbox.jobs.defaults import with_defaults
from bqsync.sandbox.jobs.destination import (
    LAYOUT,
    JobDestination,
    check_fits,
    clustering_of,
    dataset_for_job,
)
from bqsync.sandbox.jobs.queue import Effect, StoredJob
from bqsync.sandbox.warehouse import PartitionScheme, Rows, StoredTable, TableId, normalise_fields
from bqsync.sandbox.warehouse.schema import walk_fields
from bqsync.sandbox.web.messages import Json, pick, required, unsupported

_DISPOSITIONS = ("WRITE_APPEND", "WRITE_EMPTY", "WRITE_TRUNCATE", "WRITE_TRUNCATE_DATA")
_JSON = "NEWLINE_DELIMITED_JSON"
_SELF_DESCRIBING = ("AVRO", "PARQUET")
_MOST_URIS = 10_000
_GZIP_MAGIC = b"\x1f\x8b"
_SHAPE = ("name", "type", "mode", "precision", "scale", "maxLength", "rangeElementType")


def prepare(cloud: Cloud, job: StoredJob, media: bytes | None) -> Effect:
    dataset_for_job(cloud, job, TableId.of(required(job.settings, "destinationTable")))
    return _LoadWrite(cloud, job.settings, JobDestination(cloud, job, _DISPOSITIONS), media).run


class _LoadWrite:
    """The write that a load job makes when it ends."""

    def __init__(
        self, cloud: Cloud, settings: Json, destination: JobDestination, media: bytes | None
    ) -> None:
        self._cloud, self._destination, self._media = cloud, destination, media
        self._settings = dict(settings)
        self._format = settings.get("sourceFormat") or "CSV"
        if self._format not in (*_SELF_DESCRIBING, "CSV", _JSON):
            raise unsupported(f"loading {self._format}")
        if settings.get("columnNameCharacterMap") and self._format not in ("CSV", "PARQUET"):
            raise invalid("columnNameCharacterMap is supported only for CSV and Parquet")

    def run(self) -> Json:
        files, table = self._files(), self._destination.existing()
        offered = self._load_fields(files[0], table)
        keeps_schema = table and table.fields and not self._destination.replaces_table
        fields = self._updated_fields(table, offered) if table and keeps_schema else offered
        if any("generatedColumn" in field for field in walk_fields(fields)):
            raise invalid("A table with a generated column cannot be loaded")
        batches = (with_defaults(self._cloud, fields, self._records(f, offered)) for f in files)
        try:
            rows = Rows.concat(fields, [Rows.from_dicts(fields, batch) for batch in batches])
        except ApiError as error:
            if int(self._settings.get("maxBadRecords") or 0):
                raise unsupported(f"skipping bad records: {error.message}") from error
            raise
        if table is None:
            with self._destination.created(self._definition(fields)) as created:
                self._write(created, rows, None)
        else:
            self._write_existing(table, rows)
        details = {
            "inputFiles": len(files),
            "inputFileBytes": sum(map(len, files)),
            "outputRows": len(rows),
            "outputBytes": rows.size_bytes,
            "badRecords": 0,
        }
        return {"load": {name: str(number) for name, number in details.items()}}

    def _files(self) -> list[bytes]:
        files = [] if self._media is None else [self._media]
        uris = [] if files else required(self._settings, "sourceUris")
        if not files and not 0 < len(uris) <= _MOST_URIS:
            raise invalid(f"A load job takes 1 to {_MOST_URIS} source URIs")
        for uri in uris:
            self._cloud.require_load_permissions(uri)
            if not (blobs := self._cloud.store.matching(uri)):
                raise not_found(f"URI {uri}")
            files += [blob.content for blob in blobs]
        self._cloud.quotas.spend("load_bytes_per_job", "The job", sum(map(len, files)))
        if self._format == "AVRO":
            return files
        return [gzip.decompress(f) if f.startswith(_GZIP_MAGIC) else f for f in files]

    def _load_fields(self, first_file: bytes, table: StoredTable | None) -> list[Json]:
        """The schema of the load: the job's own, else the file's, else the table's."""
        if fields := (self._settings.get("schema") or {}).get("fields"):
            return normalise_fields(fields)
        replaces = self._destination.replaces_table
        detects = self._format in _SELF_DESCRIBING or self._settings.get("autodetect")
        # Even a file that is added to a table has its header and delimiter detected.
        found = self._detect(first_file) if detects and self._format == "CSV" else None
        if table and table.fields and not (detects and (replaces or self._allows("ADDITION"))):
            return _bare(table.fields) if replaces else table.fields
        if self._format == "AVRO":
            return normalise_fields(self._avro(first_file).fields())
        if self._format == "PARQUET":
            return normalise_fields(self._parquet(first_file).fields())
        if detects and (fields := found or self._detect(first_file)):
            return normalise_fields(fields)
        raise invalid("No schema specified on job or table.")

    def _detect(self, file: bytes) -> list[Json]:
        if self._format == _JSON:
            return detect(json_lines.parse(file, []))
        fields, self._settings = csv_files.detected(file, self._settings)
        return fields

    def _updated_fields(self, table: StoredTable, offered: list[Json]) -> list[Json]:
        fields = table.fields
        if self._settings.get("schemaUpdateOptions"):
            fields = deepcopy(fields)
            self._widen(fields, offered)
        check_fits(offered, fields)
        return fields

    def _widen(self, fields: list[Json], offered: list[Json]) -> None:
        stored = {field["name"].lower(): field for field in fields}
        for field in offered:
            column = stored.get(field["name"].lower())
            if column is None:
                if self._allows("ADDITION") and field.get("mode") != "REQUIRED":
                    fields.append(field)
                continue
            relaxed = (column.get("mode"), field.get("mode", "NULLABLE")) == (
                "REQUIRED",
                "NULLABLE",
            )
            if relaxed and self._allows("RELAXATION"):
                column["mode"] = "NULLABLE"
            self._widen(column.get("fields", []), field.get("fields", []))

    def _allows(self, change: str) -> bool:
        return f"ALLOW_FIELD_{change}" in (self._settings.get("schemaUpdateOptions") or [])

    def _records(self, file: bytes, fields: list[Json]) -> Iterator[Json]:
        lenient = bool(self._settings.get("ignoreUnknownValues"))
        if self._format == "AVRO":
            return self._avro(file).records(fields, ignore_unknown=lenient)
        if self._format == "PARQUET":
            return self._parquet(file).records(fields)
        if self._format == _JSON:
            return json_lines.read(json_lines.parse(file, fields), fields, ignore_unknown=lenient)
        return csv_files.read(file, fields, self._settings)

    def _parquet(self, file: bytes) -> ParquetFile:
        options = self._settings.get("parquetOptions") or {}
        return ParquetFile(file, bool(options.get("enableListInference")))

    def _avro(self, file: bytes) -> AvroFile:
        targets = self._settings.get("decimalTargetTypes") or ["NUMERIC"]
        return AvroFile(file, bool(self._settings.get("useAvroLogicalTypes")), targets)

    def _definition(self, fields: list[Json]) -> Json:
        properties = self._settings.get("destinationTableProperties") or {}
        definition = pick(self._settings, *LAYOUT) | {"schema": {"fields": fields}}
        if self._destination.partition and not PartitionScheme.of(definition):
            definition["timePartitioning"] = {"type": "DAY"}
        return definition | pick(properties, "description", "friendlyName", "labels")

    def _write_existing(self, table: StoredTable, rows: Rows) -> None:
        if PartitionScheme.of(self._settings) not in (None, table.partitioning):
            raise invalid(f"Incompatible table partitioning specification for {table.id}")
        if clustering_of(self._settings) not in ([], clustering_of(table.resource)):
            raise invalid(f"Incompatible table clustering specification for {table.id}")
        if self._destination.replaces_table:
            with self._destination.truncating(table, rows.fields):
                self._write(table, rows, rows.fields)
            return
        self._write(table, rows, None if rows.fields is table.fields else rows.fields)
        # Google does not promise to keep row policies under either kind of truncate.
        if self._destination.disposition.startswith("WRITE_TRUNCATE"):
            table.row_policies = {}

    def _write(self, table: StoredTable, rows: Rows, fields: list[Json] | None) -> None:
        destination, usage = self._destination, self._cloud.usage
        if self._cloud.quotas.enabled:
            destination.spend_partitions(table, len(table.route(rows, destination.partition)))
        truncate = destination.disposition.startswith("WRITE_TRUNCATE")
        usage.partitions_moved += table.write(rows, destination.partition, truncate, fields)
        usage.bytes_moved += rows.size_bytes


def _bare(fields: list[Json]) -> list[Json]:
    """The columns without descriptions, defaults, collation or tags."""
    return [
        pick(field, *_SHAPE) | ({"fields": _bare(field["fields"])} if "fields" in field else {})
        for field in fields
    ]
