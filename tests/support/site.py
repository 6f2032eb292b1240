"""A source and a destination to arrange, sync and read back, through Google's clients alone."""

import secrets
from collections import Counter
from dataclasses import dataclass, field

from google.cloud import bigquery, storage

import bqsync

LEDGER = "_bqsync_ledger"


def fields(schema):
    """Accept API fields, or the short form "id:INT64,day:DATE"."""
    if not isinstance(schema, str):
        return schema
    columns = (column.strip().split(":") for column in schema.split(","))
    return [{"name": name, "type": kind} for name, kind in columns]


def finished(job):
    """Wait for a job. The client's own wait sleeps a second between polls, which is slow."""
    for _ in range(3):
        if job.done():
            break
    return job.result()


@dataclass
class Site:
    """The source and destination of one test, with methods to arrange, sync and read them.

    Names may hold `{src}` and `{dst}`, which stand for the two datasets of the main pair.
    `sandbox` is None on real BigQuery, where every name gets a suffix and is deleted afterwards.
    `credentials` are those of bqsync's runs, and not of the clients that arrange and read.
    """

    bq: bigquery.Client
    gcs: storage.Client
    source_project: str
    destination_project: str
    crosses: bool
    sandbox: object = None
    credentials: object = None
    datasets: list = field(default_factory=list)
    buckets: list = field(default_factory=list)

    def __post_init__(self):
        self._suffix = "" if self.sandbox else f"_{secrets.token_hex(4)}"
        self.destination_location = "EU" if self.crosses else "US"
        self.src = self.dataset(self.source_project, "sales", "US")
        self.dst = self.dataset(self.destination_project, "sales_eu", self.destination_location)
        self.options = {"pairs": [f"{self.src}={self.dst}"]}
        if self.crosses:
            self.options["src_bucket"] = self.bucket("us-stage", "US")
            self.options["dst_bucket"] = self.bucket("eu-stage", "EU")
        if self.sandbox:
            self.options["endpoint"] = self.sandbox.url

    def name(self, text):
        return text.replace("{src}", self.src).replace("{dst}", self.dst)

    def dataset(self, project, name, location, **resource):
        reference = {"projectId": project, "datasetId": name + self._suffix}
        resource |= {"datasetReference": reference, "location": location}
        self.bq.create_dataset(bigquery.Dataset.from_api_repr(resource))
        self.datasets.append(f"{project}.{name}{self._suffix}")
        return self.datasets[-1]

    def bucket(self, name, location):
        bucket = self.gcs.bucket(name + self._suffix)
        bucket.add_lifecycle_delete_rule(age=1)
        bucket.soft_delete_policy.retention_duration_seconds = 0
        self.buckets.append(self.gcs.create_bucket(bucket, location=location).name)
        return self.buckets[-1]

    def table(self, name, schema, rows=(), **resource):
        """Create a table. `resource` is API JSON, and `rows` are as in a JSON load file."""
        reference = bigquery.TableReference.from_string(self.name(name)).to_api_repr()
        resource |= {"tableReference": reference, "schema": {"fields": fields(schema)}}
        self.bq.create_table(bigquery.Table.from_api_repr(resource))
        if rows:
            self.load(name, rows)

    def load(self, name, rows):
        """Append rows to a table, or to `table$partition`."""
        schema = self.get(name.partition("$")[0]).schema
        settings = bigquery.LoadJobConfig(schema=schema, write_disposition="WRITE_APPEND")
        finished(self.bq.load_table_from_json(list(rows), self.name(name), job_config=settings))

    def sql(self, text):
        """Run a statement in the project of the dataset that it names first."""
        text = self.name(text)
        named = sorted((text.find(d), d) for d in self.datasets if d in text)
        project = named[0][1].rpartition(".")[0] if named else self.source_project
        return [dict(row) for row in finished(self.bq.query(text, project=project))]

    def get(self, name):
        return self.bq.get_table(self.name(name))

    def patch(self, name, **changes):
        """Patch a table with API JSON."""
        reference = bigquery.TableReference.from_string(self.name(name)).to_api_repr()
        table = bigquery.Table.from_api_repr({"tableReference": reference} | changes)
        self.bq.update_table(table, list(changes))

    def names(self, dataset):
        listed = (table.table_id for table in self.bq.list_tables(self.name(dataset)))
        return sorted(name for name in listed if name != LEDGER)

    def rows(self, name):
        """A table's rows as a multiset. They are held as text, so that NaN equals NaN."""
        return Counter(repr(sorted(row.items())) for row in self.bq.list_rows(self.get(name)))

    def partitions(self, name):
        """Return (rows, last modified) by partition id."""
        dataset, _, table = self.name(name).rpartition(".")
        found = self.sql(
            "SELECT partition_id, total_rows, last_modified_time "
            f"FROM `{dataset}`.INFORMATION_SCHEMA.PARTITIONS WHERE table_name = '{table}'"
        )
        return {
            row["partition_id"]: (row["total_rows"], row["last_modified_time"])
            for row in found
            if row["total_rows"]
        }

    def files(self):
        return [blob.name for bucket in self.buckets for blob in self.gcs.list_blobs(bucket)]

    def spec(self, **options):
        return bqsync.Spec(**self.options | options)

    def plan(self, scan=True, **options):
        return bqsync.plan(self.spec(**options), self.credentials, scan=scan)

    def verify(self, **options):
        return bqsync.verify(self.spec(**options), self.credentials)

    def try_sync(self, **options):
        """Sync, and check that the source was not written to. The sandbox counts this run alone."""
        if not self.sandbox:
            return bqsync.sync(self.spec(**options))
        self.sandbox.reset_usage()
        try:
            return bqsync.sync(self.spec(**options), self.credentials)
        finally:
            written = {".".join(call.resource.split(".")[:2]) for call in self.sandbox.writes}
            assert self.src not in written

    def sync(self, **options):
        result = self.try_sync(**options)
        assert result.ok, [(str(o.subject), o.reason) for o in result.outcomes if o.state.is_fault]
        return result

    def assert_same_rows(self, *tables):
        listed = (t.table_id for t in self.bq.list_tables(self.src) if t.table_type == "TABLE")
        for table in tables or (name for name in listed if name != LEDGER):
            assert self.rows(f"{{dst}}.{table}") == self.rows(f"{{src}}.{table}"), table

    def assert_converged(self, **options):
        """No staging table or file is left, and another run finds nothing to write."""
        assert not [name for name in self.names("{dst}") if name.startswith("_bqsync")]
        assert self.files() == []
        again = self.sync(**options)
        assert [step.id for step in again.plan.steps] == []
        assert not self.sandbox or self.sandbox.writes == []
        return again

    def assert_synced(self, **options):
        """Sync; the sides then hold the same objects and rows, and stay that way."""
        result = self.sync(**options)
        assert self.names("{dst}") == self.names("{src}")
        self.assert_same_rows()
        self.assert_converged(**options)
        return result

    def clean_up(self):
        for dataset in self.datasets:
            self.bq.delete_dataset(dataset, delete_contents=True, not_found_ok=True)
        for bucket in self.buckets:
            self.gcs.bucket(bucket).delete(force=True)


def outcome(result, name):
    """The outcome for the object or dataset whose name ends like this."""
    (found,) = (o for o in result.outcomes if str(o.subject.name).endswith(f".{name}"))
    return found
