"""A sandbox in a process of its own, so that its work is never taken for a client's."""

import subprocess
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import requests

COMMAND = Path(sys.executable).with_name("bqsync")
# The Makefile installs this without the sandbox extra. That extra brings pyarrow, which Google's
# client then imports, adding to every run's time and memory.
MEASURED = Path(__file__).parents[1] / ".venv-bench/bin/bqsync"
LEDGER = "_bqsync_ledger"
_TABLES_PER_CALL = 200
_TABLES_PER_QUERY = 1000


@contextmanager
def sandbox() -> Iterator[str]:
    """Yield its URL."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
    with subprocess.Popen([COMMAND, "sandbox", "--port=0"], **pipes) as process:
        try:
            url = process.stdout.readline().strip()
            yield url or sys.exit("The sandbox did not start; `bqsync sandbox` will say why.")
        finally:
            process.terminate()


def check(holds: bool, claim: str) -> None:
    print(f"  {'ok' if holds else 'FAILED'}: {claim}")
    if not holds:
        sys.exit(1)


class Cloud:
    """Arranges and reads a sandbox over plain HTTP."""

    def __init__(self, url: str) -> None:
        self.url = url
        self._session = requests.Session()
        self._session.trust_env = False

    def control(self, verb: str, path: str, body: dict | None = None) -> dict:
        return self._call(verb, f"/sandbox/v1/{path}", body)

    def create_dataset(self, name: str, location: str = "US") -> None:
        project, dataset = name.split(".")
        reference = {"projectId": project, "datasetId": dataset}
        body = {"datasetReference": reference, "location": location}
        self._call("POST", f"/bigquery/v2/projects/{project}/datasets", body)

    def create_bucket(self, name: str, location: str) -> None:
        self._call("POST", "/storage/v1/b?project=bench", {"name": name, "location": location})

    def create_tables(self, tables: Sequence[dict]) -> None:
        for start in range(0, len(tables), _TABLES_PER_CALL):
            self.control("POST", "tables", {"tables": tables[start : start + _TABLES_PER_CALL]})

    def query(self, project: str, sql: str) -> list[tuple]:
        body = {"query": sql, "useLegacySql": False}
        reply = self._call("POST", f"/bigquery/v2/projects/{project}/queries", body)
        rows = reply.get("rows", [])
        if token := reply.get("pageToken"):
            job = reply["jobReference"]
            path = f"/bigquery/v2/projects/{project}/queries/{job['jobId']}"
            rows += self._pages(path, "rows", location=job["location"], pageToken=token)
        return [_values(row) for row in rows]

    def kinds(self, dataset: str) -> dict[str, str]:
        """Return each table's and view's type, by its name within the dataset."""
        listed = self._pages(f"{_path(dataset)}/tables", "tables", maxResults=1000)
        kinds = {table["tableReference"]["tableId"]: table["type"] for table in listed}
        return {name: kind for name, kind in kinds.items() if name != LEDGER}

    def table(self, name: str) -> dict:
        return self._call("GET", _path(name))

    def rows(self, table: str) -> Counter[tuple]:
        return Counter(map(_values, self._pages(f"{_path(table)}/data", "rows")))

    def partitions(self, dataset: str) -> dict[tuple[str, str | None], tuple[int, str]]:
        """Return bytes and modified time, by table and partition."""
        names, rows = [*self.kinds(dataset)], []
        for start in range(0, len(names), _TABLES_PER_QUERY):
            listed = ", ".join(f"'{name}'" for name in names[start : start + _TABLES_PER_QUERY])
            sql = f"""SELECT table_name, partition_id, total_logical_bytes, last_modified_time
                FROM `{dataset}`.INFORMATION_SCHEMA.PARTITIONS
                WHERE total_rows > 0 AND table_name IN ({listed})"""
            rows += self.query(dataset.partition(".")[0], sql)
        return {(table, partition): (int(size), at) for table, partition, size, at in rows}

    def job_times(self, project: str, since_ms: int) -> list[tuple[int, int]]:
        """Return when each finished job was created and when it ended."""
        path, wanted = f"/bigquery/v2/projects/{project}/jobs", {"minCreationTime": since_ms}
        jobs = self._pages(path, "jobs", stateFilter="done", maxResults=1000, **wanted)
        return [
            (int(j["statistics"]["creationTime"]), int(j["statistics"]["endTime"])) for j in jobs
        ]

    def _pages(self, path: str, key: str, **params: object) -> list[dict]:
        items = []
        while True:
            page = self._call("GET", path, params=params)
            items += page.get(key, [])
            if not (token := page.get("nextPageToken") or page.get("pageToken")):
                return items
            params["pageToken"] = token

    def _call(self, verb: str, path: str, body: dict | None = None, params: object = None) -> dict:
        reply = self._session.request(verb, self.url + path, params, json=body, timeout=600)
        if not reply.ok:
            raise RuntimeError(f"{verb} {path}: {reply.text}")
        return reply.json()


def _path(name: str) -> str:
    parts = zip(("projects", "datasets", "tables"), name.split("."), strict=False)
    return "/bigquery/v2" + "".join(f"/{collection}/{part}" for collection, part in parts)


def _values(row: dict) -> tuple:
    return tuple(cell["v"] for cell in row["f"])
