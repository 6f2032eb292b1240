"""Carry out the steps that move rows, and count the files and rows at each stage."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from bqsync.errors import BqsyncError, Failure, ServiceError
from bqsync.gcp.jobs import Job, encrypted_with
from bqsync.model import actions
from bqsync.model.actions import Expected, Piece, Query
from bqsync.model.names import Folder
from bqsync.model.objects import Kind, Object
from bqsync.model.plan import Step
from bqsync.model.schema import Json
from bqsync.model.scratch import RunId
from bqsync.read.partitions import list_partitions
from bqsync.session.jobs import MASKED, JobOrder
from bqsync.session.scheduler import Work
from bqsync.session.session import Session
from bqsync.sql.transfer import export_statement
from bqsync.transfer.files import FileMover, WrittenFiles, load_uris

# What BigQuery says of the kinds of statement for which a job may name no key.
_TAKES_NO_KEY = "cannot set kms key name"
_ENDINGS = {"AVRO": "avro", "NEWLINE_DELIMITED_JSON": "json.gz"}
_EXTRACTED_WITH: dict[str, Json] = {
    "AVRO": {"useAvroLogicalTypes": True, "compression": "DEFLATE"},
    "NEWLINE_DELIMITED_JSON": {"compression": "GZIP"},
}
_PIN_LIFETIME = timedelta(days=7)
_AS_PLANNED = ("fields", "key", "partitioning")
_CREATED_WITH = ("timePartitioning", "rangePartitioning", "clustering")


class ShortfallError(BqsyncError):
    """A job succeeded, but not with the rows that it should have had."""


class RowMover:
    """Runs the jobs that move rows. Each method returns its job, if it has one."""

    def __init__(self, session: Session, files: FileMover) -> None:
        self._session, self._jobs = session, session.jobs
        self._catalog, self._files = session.connection.catalog, files
        self._rows_loaded: Counter[Folder] = Counter()

    def copy(self, step: Step, action: actions.Copy) -> Work[Job]:
        """Run a copy job. A staging table that is copied whole first loses its expiry."""
        source = action.source
        if RunId.of_staging(source.table.name) and not (source.partition or action.append):
            # The copy may take the expiry along, and a killed run could not clear it afterwards.
            yield from self._jobs.pace(source)
            self._catalog.patch_table(source.table, {"expirationTime": None}, etag=None)
        settings = {"sourceTables": [source.decorated.reference()]}
        job = yield from self._write(step, action, "copy", settings)
        if action.expected:
            yield from self._check_copy(step, job, action.expected, action.destination)
        return job

    def copy_by_statement(self, step: Step, action: actions.Copy) -> Work[tuple[Job, Json]]:
        """Also return the new table, which shows what the source was when it was read."""
        assert action.statement and action.creates and action.expected
        job = yield from self.run_ddl(step, action.statement)
        name = action.destination.table
        resource = self._catalog.table(name) or {}
        made, planned = (Object(name, Kind.TABLE, each) for each in (resource, action.creates))
        if any(getattr(made, part) != getattr(planned, part) for part in _AS_PLANNED):
            raise ShortfallError("it was not created with the planned columns, key and partitions")
        self._check_rows(action.expected, int(resource.get("numRows", 0)), False)
        return job, resource

    def copy_to_staging(self, step: Step, action: actions.CopyToStaging) -> Work[None]:
        settings = {
            "sourceTables": [piece.decorated.reference() for piece in action.sources],
            "destinationTable": action.table.reference(),
            "createDisposition": "CREATE_IF_NEEDED" if action.creates else "CREATE_NEVER",
            "writeDisposition": "WRITE_APPEND" if action.sources[0].partition else "WRITE_TRUNCATE",
            **encrypted_with(action.key),
        }
        if action.creates and action.sources[0].partition:
            # A pin of a whole table would lose its expiry again in the next step.
            expires = datetime.fromtimestamp(self._session.bigquery_time(), UTC) + _PIN_LIFETIME
            settings["destinationExpirationTime"] = f"{expires:%Y-%m-%dT%H:%M:%SZ}"
        order = replace(_order(step, action.location, Piece(action.table)), listable=True)
        job = yield from self._jobs.job(order, lambda _: {"copy": settings})
        yield from self._check_copy(step, job, action.expected, Piece(action.table))

    def extract(self, step: Step, action: actions.Extract) -> Work[None]:
        pattern = ""

        def configure(attempt: int) -> Json:
            nonlocal pattern
            pattern = f"{attempt}/part-*.{_ENDINGS[action.format]}"
            settings = {
                "sourceTable": action.source.decorated.reference(),
                "destinationUris": [f"{action.folder}{pattern}"],
                "destinationFormat": action.format,
            }
            return {"extract": settings | _EXTRACTED_WITH[action.format]}

        order = replace(_order(step, action.location), reads_source=True)
        job = yield from self._jobs.job(order, configure)
        counts = job.statistics.get("extract", {}).get("destinationUriFileCounts", ())
        self._record_files(job, action.expected, action.folder, pattern, sum(map(int, counts)))

    def export(self, step: Step, action: actions.Export) -> Work[None]:
        pattern, select = "", action.select

        def statement(attempt: int) -> Query:
            nonlocal pattern
            pattern = f"{attempt}/part-*.avro"
            sql = export_statement(select.sql, f"{action.folder}{pattern}")
            return replace(select, sql=sql)

        order = replace(_order(step, select.location), reads_source=True)
        try:
            job = yield from self._jobs.query(order, statement, step.bytes_billed)
        except ServiceError as error:
            if not (select.key or select.key_on_demand) or _TAKES_NO_KEY not in str(error).lower():
                raise
            # An export leaves no table to encrypt, and its files take their bucket's key.
            select = replace(select, key=None, key_on_demand=None)
            job = yield from self._jobs.query(order, statement, step.bytes_billed)
        count = job.figure("query", "exportDataStatistics", "fileCount") or 0
        self._record_files(job, action.expected, action.folder, pattern, count)

    def load(self, step: Step, action: actions.Load) -> Work[Job | None]:
        """Run a load job, and count its files and rows. A share with no file takes no job."""
        written = {folder: self._files.written[folder] for folder in action.folders}
        shares = {folder: files.share(action.share) for folder, files in written.items()}
        job, first = None, action.folders[0]
        if count := sum(len(files.names) for files in shares.values()):
            job = yield from self._load(step, action, load_uris(shares))
            if (loaded := job.figure("load", "inputFiles")) not in (None, count):
                raise ShortfallError(f"{loaded} of {count} files were loaded; run again")
            self._rows_loaded[first] += job.figure("load", "outputRows") or 0
        if action.share.number == action.share.count:
            self._check_load(self._rows_loaded[first], action.expected, [*written.values()])
        return job

    def _load(self, step: Step, action: actions.Load, uris: list[str]) -> Work[Job]:
        avro = {"useAvroLogicalTypes": True, "decimalTargetTypes": ["NUMERIC", "BIGNUMERIC"]}
        settings = {
            "sourceUris": uris,
            "sourceFormat": action.format,
            "schema": {"fields": list(action.fields)},
            **(avro if action.format == "AVRO" else {}),
            **{key: value for key, value in (action.creates or {}).items() if key in _CREATED_WITH},
        }
        return (yield from self._write(step, action, "load", settings))

    def _write(
        self, step: Step, action: actions.Copy | actions.Load, kind: str, settings: Json
    ) -> Work[Job]:
        order = replace(_order(step, action.location, action.destination), listable=kind == "copy")
        settings = settings | _destination(action)
        try:
            return (yield from self._jobs.job(order, lambda _: {kind: settings}))
        except ServiceError as error:
            if action.creates and error.failure is Failure.EXISTS:
                raise BqsyncError("someone else created it during the run; run again") from error
            raise

    def change_rows(self, step: Step, action: actions.ChangeRows) -> Work[Job]:
        order = _order(step, action.query.location, Piece(action.table))
        job = yield from self._jobs.query(order, lambda _: action.query, step.bytes_billed)
        if action.expected:
            _check_unfiltered(job, action.expected)
            rows = job.figure("query", "numDmlAffectedRows")
            self._check_rows(action.expected, rows, job.row_filtered)
        return job

    def run_ddl(self, step: Step, query: Query) -> Work[Job]:
        """Run a statement that is not billed, and so needs no share of the budget."""
        settings = {"query": query.sql, "useLegacySql": False}
        renamed = Piece(step.action.staging) if isinstance(step.action, actions.Rename) else None
        order = replace(_order(step, query.location, renamed), listable=True)
        return (yield from self._jobs.job(order, lambda _: {"query": settings}))

    def copy_into_place(self, step: Step, action: actions.CopyIntoPlace) -> Work[Job]:
        settings = {
            "sourceTables": [action.staging.reference()],
            "destinationTable": action.table.reference(),
            "writeDisposition": "WRITE_EMPTY",
            **encrypted_with(action.key),
        }
        order = _order(step, action.location, Piece(action.table))
        job = yield from self._jobs.job(order, lambda _: {"copy": settings})
        staging, table = (self._catalog.table(n) or {} for n in (action.staging, action.table))
        if table.get("numRows") != staging.get("numRows"):
            raise BqsyncError("the copy of its replacement lacks rows")
        return job

    def _check_load(
        self, rows: int, expected: Expected, loaded_files: Sequence[WrittenFiles]
    ) -> None:
        for files in loaded_files:
            if files.rows not in (None, rows):
                raise ShortfallError(
                    f"{rows:,} of the {files.rows:,} exported rows were loaded; run again"
                )
        self._check_rows(expected, rows, any(files.row_filtered for files in loaded_files))

    def _record_files(
        self, job: Job, expected: Expected, folder: Folder, pattern: str, count: int
    ) -> None:
        _check_unfiltered(job, expected)
        names = self._files.listed(folder, pattern.partition("/")[0], count)
        rows = job.figure("query", "exportDataStatistics", "rowCount")
        self._files.written[folder] = WrittenFiles(names, job.row_filtered, rows)

    def _check_copy(self, step: Step, job: Job, expected: Expected, written: Piece) -> Work[None]:
        rows = job.figure("copy", "copiedRows")
        # A cross-region copy is not documented to report its rows.
        if rows is None and written.partition:
            like, table = Query("", job.id.location), written.table
            listed = yield from list_partitions(self._session, [table], like, step.subject.dataset)
            if error := listed[table].error:
                raise error
            found = listed[table].partitions.get(written.partition)
            rows = found.rows if found else 0
        elif rows is None:
            rows = int((self._catalog.table(written.table) or {}).get("numRows", 0))
        self._check_rows(expected, rows, False)

    def _check_rows(self, expected: Expected, rows: int | None, filtered: bool) -> None:
        """Raise unless the planned rows arrived, or more from a source that was written to."""
        if rows == expected.rows:
            return
        if rows and rows > expected.rows:
            source = self._catalog.table(expected.source) or {}
            modified = int(source.get("lastModifiedTime", 0)) != expected.modified_ms
            if modified or "streamingBuffer" in source:
                return
        hint = "grant the caller a row policy with the filter TRUE" if filtered else "run again"
        raise ShortfallError(
            f"{rows or 0:,} of the {expected.rows:,} rows of {expected.source} arrived; {hint}"
        )


def _check_unfiltered(job: Job, expected: Expected) -> None:
    if job.masked:
        raise BqsyncError(MASKED)
    if job.row_filtered and not expected.protected:
        raise BqsyncError(
            f"{expected.source} has row policies that were not read, so its rows would arrive "
            "filtered or unprotected; grant bigquery.rowAccessPolicies.list and .getIamPolicy"
        )


def _order(step: Step, location: str, writes: Piece | None = None) -> JobOrder:
    return JobOrder(step=step.id, dataset=step.subject.dataset, location=location, writes=writes)


def _destination(action: actions.Copy | actions.Load) -> Json:
    return {
        "destinationTable": action.destination.decorated.reference(),
        "createDisposition": "CREATE_IF_NEEDED" if action.creates else "CREATE_NEVER",
        "writeDisposition": _disposition(action),
        **encrypted_with(action.key),
    }


def _disposition(action: actions.Copy | actions.Load) -> str:
    if action.append:
        return "WRITE_APPEND"
    if action.creates:
        # Someone may have made the table since the plan.
        return "WRITE_EMPTY"
    whole = not action.destination.partition
    # This one leaves the schema and the constraints as they are. Copy jobs do not have it.
    return "WRITE_TRUNCATE_DATA" if whole and isinstance(action, actions.Load) else "WRITE_TRUNCATE"
