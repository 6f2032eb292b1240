"""Assumptions about indexes, snapshots, scheduled queries, connections and Iceberg tables."""

from bqsync.diagnosis.assumptions.registry import assumption, expect
from bqsync.diagnosis.assumptions.scratch import BY_DAY, Scratch
from bqsync.kinds.routine import routine_connection
from bqsync.kinds.scheduled_query import changed_keys
from bqsync.model.locations import connection_id
from bqsync.sql.indexes import extras_query
from bqsync.sql.templates import string


@assumption("index-statement", if_wrong="The index is skipped, or made again on each run")
def index_statement(scratch: Scratch) -> None:
    """An index's `ddl` makes the same index again, and its view joins `PROPERTY_GRAPHS`."""
    scratch.table("t", "text STRING", "('a')")
    scratch.run("CREATE SEARCH INDEX IF NOT EXISTS `words` ON {t}(text)")
    scratch.sync(scratch.destination)
    made = scratch.rows(extras_query(scratch.destination, with_graphs=True))
    expect([row["index_name"] for row in made] == ["words"], "the index was not made")
    scratch.verify(scratch.destination)


@assumption("snapshot-of-staging", if_wrong="The snapshot fails, or is refused as edited")
def snapshot_of_staging(scratch: Scratch) -> None:
    """A snapshot shows its rows, and still names its base table once that is dropped."""
    scratch.table("t", "id INT64", "(1), (2)")
    scratch.run("CREATE SNAPSHOT TABLE {s} CLONE {t}")
    scratch.sync(scratch.destination, copy_types=["SNAPSHOT"])
    copy = scratch.read(scratch.destination.child("s")).resource
    expect(copy.get("numRows") == "2", "it does not show its rows")
    base = copy.get("snapshotDefinition", {}).get("baseTableReference")
    expect(base, "it does not name its base table")


@assumption(
    "schedule-reads-back", if_wrong="Each run patches it again, or it runs before you enable it"
)
def schedule_reads_back(scratch: Scratch) -> None:
    """A scheduled query reads back as it was sent, and stays disabled when its schedule is set."""
    params = {
        "query": "SELECT @run_date AS day",
        "destination_table_name_template": "days_{run_date}",
        "write_disposition": "WRITE_TRUNCATE",
    }
    sent, listed = scratch.schedule({"schedule": "every 24 hours", "params": params})
    expect(listed.get("disabled"), "it is enabled")
    expect(not changed_keys(listed, sent), "it reads back with other settings")


@assumption("connection-reads-back", if_wrong="Each run replaces it")
def connection_reads_back(scratch: Scratch) -> None:
    """An external table or routine names its connection as it was sent."""
    connection = scratch.cloud_connection
    scratch.needs(scratch.folder)
    uris = scratch.extract(scratch.table("t", "id INT64", "(1)"))
    files = {"sourceUris": uris, "sourceFormat": "AVRO", "connectionId": connection}
    table = scratch.table("files", "id INT64", externalDataConfiguration=files)
    named = scratch.read(table).resource["externalDataConfiguration"].get("connectionId", "")
    # A copy is sent the form that its source reads back in, so either form will do.
    expect(connection_id(named) == connection, "the table names it otherwise")
    named = routine_connection(scratch.remote_function("f")) or ""
    expect(connection_id(named) == connection, "the routine names it otherwise")


@assumption("iceberg-by-query", if_wrong="The table fails")
def iceberg_by_query(scratch: Scratch) -> None:
    """A query can count, hash and export an Iceberg table by partition."""
    settings = {
        "connectionId": scratch.cloud_connection,
        "storageUri": str(scratch.folder.child("iceberg")),
        "fileFormat": "PARQUET",
        "tableFormat": "ICEBERG",
    }
    values = "(1, DATE '2024-01-01'), (2, DATE '2024-01-02')"
    scratch.table(
        "t", "id INT64, day DATE", values, timePartitioning=BY_DAY, biglakeConfiguration=settings
    )
    kinds = ["TABLE", "ICEBERG"]
    scratch.sync(scratch.destination, copy_types=kinds)
    expect(scratch.read(scratch.destination.child("t")).rows == 2, "other rows arrived")
    scratch.verify(scratch.destination, copy_types=kinds)
    exported = scratch.folder.child("exported")
    options = f"OPTIONS (uri = {string(f'{exported}*.avro')}, format = 'AVRO')"
    scratch.run(f"EXPORT DATA {options} AS SELECT * FROM {{t}} WHERE day = DATE '2024-01-01'")
    expect(scratch.connection.storage.files(exported), "no file was written")
