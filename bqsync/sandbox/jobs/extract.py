"""Extract jobs. They skip buffered rows, and are filtered and masked with no error."""

from __future__ import annotations

from bqsync.sandbox.cloud import Cloud, dotted
from bqsync.sandbox.errors import invalid
from bqsync.sandbox.jobs.destination import dataset_for_job
from bqsync.sandbox.jobs.query import security_flags
from bqsync.sandbox.jobs.queue import Effect, StoredJob
from bqsync.sandbox.storage.exports import FileFormat, write_files
from bqsync.sandbox.warehouse import TableId
from bqsync.sandbox.web.messages import Json, required, unsupported


def prepare(cloud: Cloud, job: StoredJob) -> Effect:
    """Read the table now; the files appear when the job ends."""
    settings = job.settings
    table_id, partition = TableId.of(required(settings, "sourceTable")).split_decorator()
    dataset_for_job(cloud, job, table_id)
    if "@" in table_id.name:
        raise unsupported("time travel")
    uris = settings.get("destinationUris") or [required(settings, "destinationUri")]
    for permission in ("bigquery.tables.export", "bigquery.tables.getData"):
        cloud.permissions.require(permission, dotted(table_id))
    for uri in uris:
        cloud.permissions.require("storage.objects.create", uri)
    cloud.warehouse.check_egress(table_id)
    table = cloud.warehouse.table(table_id)
    is_iceberg = "biglakeConfiguration" in table.resource
    if table.type not in ("TABLE", "SNAPSHOT") or is_iceberg or not table.fields:
        raise invalid(f"{table_id} cannot be extracted: it is not a table with a schema")
    visible = cloud.engine.read_as(table, cloud.settings.caller_email, partition)
    rows = visible.rows
    assert rows is not None
    cloud.quotas.spend("extract_jobs_per_day", job.project)
    cloud.quotas.spend("extract_bytes_per_day", job.project, rows.size_bytes)
    file_format = FileFormat(
        settings.get("destinationFormat") or "CSV",
        settings.get("compression"),
        avro_logical_types=bool(settings.get("useAvroLogicalTypes")),
        header=settings.get("printHeader") is not False,
        delimiter=settings.get("fieldDelimiter") or ",",
    )

    def write() -> Json:
        counts = write_files(cloud.store, uris, rows, file_format, cloud.settings.rows_per_file)
        details = {
            "destinationUriFileCounts": [str(count) for count in counts],
            "inputBytes": str(rows.size_bytes),
        }
        return {"extract": details, **security_flags(visible)}

    return write
