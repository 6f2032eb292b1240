"""An estate with one object of each kind, and a client for its scheduled queries."""

from google.cloud import bigquery

from tests.support.tables import DAYS, daily_rows

ALL_TYPES = [
    *("TABLE", "VIEW", "ROUTINE", "MATERIALIZEDVIEW"),
    *("SCHEDULEDQUERY", "INDEX", "SNAPSHOT", "ICEBERG"),
]
ICEBERG = {"storageUri": "gs://us-lake/ice/", "fileFormat": "PARQUET", "tableFormat": "ICEBERG"}
TEMPLATE = 'totals_{run_time+1h|"%Y%m%d"}'


def transfers(site, verb, path, body=None, **params):
    reply = site.bq._http.request(verb, f"{site.sandbox.url}/v1/{path}", json=body, params=params)
    assert reply.ok, reply.text
    return reply.json()


def _collection(site, side):
    dataset = site.name(side)
    location = site.sandbox.dataset(dataset)["location"].lower()
    return f"projects/{dataset.partition('.')[0]}/locations/{location}/transferConfigs"


def schedule(site, display_name, sql, side="{src}", params=None, **fields):
    config = {"displayName": display_name, "dataSourceId": "scheduled_query"}
    config |= {"schedule": "every 24 hours", "params": {"query": site.name(sql), **(params or {})}}
    return transfers(site, "POST", _collection(site, side), config | fields)


def schedules(site, side="{dst}"):
    return transfers(site, "GET", _collection(site, side)).get("transferConfigs", [])


def edit_schedule(site, config, **changes):
    return transfers(site, "PATCH", config["name"], changes, updateMask=",".join(changes))


def indexes(site, side="{dst}"):
    """The statement of each index, by its name."""
    views = (f"`{side}`.INFORMATION_SCHEMA.{kind}_INDEXES" for kind in ("SEARCH", "VECTOR"))
    found = site.sql(" UNION ALL ".join(f"SELECT index_name, ddl FROM {view}" for view in views))
    return {row["index_name"]: row["ddl"] for row in found}


def seed_estate(site):
    """Give the source one of each kind that can cross locations, and `site` the options for them.

    The table `orders` has the columns `DAYS`, and is the one to write to.
    """
    there = site.destination_location.lower()
    site.table("{src}.orders", DAYS, daily_rows(), timePartitioning={"type": "DAY", "field": "day"})
    site.table("{src}.notes", "id:INT64,text:STRING", [{"id": 1, "text": "late"}])
    site.table("{src}.ice", "id:INT64", biglakeConfiguration=ICEBERG)
    for statement in (
        "INSERT INTO `{src}.ice` VALUES (1), (2)",
        "CREATE VIEW `{src}.recent` AS SELECT * FROM `{src}.orders`",
        "CREATE MATERIALIZED VIEW `{src}.counts` AS SELECT COUNT(*) AS n FROM `{src}.notes`",
        "CREATE FUNCTION `{src}.twice`(x INT64) AS (2 * x)",
        "CREATE SEARCH INDEX words ON `{src}.notes`(text)",
        "CREATE SNAPSHOT TABLE `{src}.year_end` CLONE `{src}.orders`",
    ):
        site.sql(statement)
    for bucket, location in (("us-lake", "US"), ("new-lake", site.destination_location)):
        site.sandbox.create_bucket(bucket, location)
        site.gcs.bucket(bucket).blob("raw/1.csv").upload_from_string("1\n")
    files = {"sourceUris": ["gs://us-lake/raw/*.csv"], "sourceFormat": "CSV"}
    site.table("{src}.raw", "id:INT64", externalDataConfiguration=files)
    remote = {
        "endpoint": "https://f.example",
        "connection": "projects/old-p/locations/us/connections/c",
    }
    reference = bigquery.RoutineReference.from_string(site.name("{src}.score")).to_api_repr()
    routine = {"routineReference": reference, "routineType": "SCALAR_FUNCTION"}
    routine |= {"returnType": {"typeKind": "INT64"}, "remoteFunctionOptions": remote}
    site.bq.create_routine(bigquery.Routine.from_api_repr(routine))
    schedule(
        site,
        "Daily totals",
        "SELECT COUNT(*) AS n FROM `{src}.orders` WHERE day = @run_date",
        params={"destination_table_name_template": TEMPLATE, "write_disposition": "WRITE_APPEND"},
        destinationDatasetId=site.src.partition(".")[2],
    )
    site.options |= {
        "copy_types": ALL_TYPES,
        "uris": {"gs://us-lake": "gs://new-lake"},
        "connections": {"old-p.us.c": f"new-p.{there}.c"},
    }
