"""A synced copy whose source has since changed in every way, for tests that disturb a run."""

import os
import random
from collections import Counter, defaultdict

from tests.support.site import LEDGER

BY_DAY = {"type": "DAY", "field": "day"}
_READY = "bqsync-ready"


def sample(cases, size):
    """A seeded sample of the cases, or all of them under `make faults`."""
    cases = list(cases)
    return cases if os.environ.get("ALL_FAULTS") else random.Random(1).sample(cases, size)


def is_job(call, kind):
    return call.method == "jobs.insert" and call.job_kind == kind


def lease_of(site, dataset=None):
    return site.sandbox.dataset(dataset or site.dst).get("labels", {}).get("bqsync-lease")


def leftovers(site):
    tables = [name for name in site.sandbox.tables() if "._bqsync_" in name and LEDGER not in name]
    return tables + [name for bucket in site.buckets for name in site.sandbox.objects(bucket)]


def days(*numbers):
    return [{"id": n, "day": f"2024-01-{n:02}"} for n in numbers]


class ChangedSource:
    """New tables and views, changed partitions, a protected table, a rebuild and deletions."""

    def __init__(self, site):
        self.site, self.sandbox = site, site.sandbox
        self._seed()
        site.sync()
        self._old = self.contents(site.dst)
        self._change()
        self._new = self.contents(site.src)
        self._source = self._resources(site.src)

    def contents(self, dataset):
        """Rows by table and partition. A ready staging table counts as the table it replaces."""
        found = {}
        for name, resource in self._resources(dataset).items():
            if _READY in resource.get("labels", {}) and name.startswith("_bqsync"):
                found.setdefault(resource["friendlyName"], self._partitions(f"{dataset}.{name}"))
            elif resource["type"] == "TABLE" and not name.startswith("_bqsync"):
                found[name] = self._partitions(f"{dataset}.{name}")
        return found

    def assert_old_or_new(self, _event=None):
        held = self.contents(self.site.dst)
        assert self._old.keys() & self._new.keys() <= held.keys()
        for table, partitions in held.items():
            old, new = self._old.get(table, {}), self._new.get(table, {})
            for day in {*partitions, *old, *new}:
                assert partitions.get(day) in (old.get(day), new.get(day)), (table, day)
        for name, resource in self._resources(self.site.dst).items():
            if "salaries" in (name, resource.get("friendlyName")):
                assert self.sandbox.row_policies(f"{self.site.dst}.{name}")

    def assert_finished(self):
        """The sides are equal, the source is as it was, and nothing is left over or left to do."""
        site = self.site
        assert self.contents(site.dst) == self.contents(site.src) == self._new
        assert self._resources(site.src) == self._source
        assert self._resources(site.dst).keys() == self._source.keys()
        assert "id > 2" in self.sandbox.table(f"{site.dst}.recent")["view"]["query"]
        assert (leftovers(site), lease_of(site)) == ([], None)
        assert not site.sync().plan.steps
        assert self.sandbox.writes == []

    def _seed(self):
        src, table = self.site.src, self.sandbox.create_table
        table(f"{src}.orders", "id:INT64,day:DATE", days(1, 2, 3, 4, 5, 6), timePartitioning=BY_DAY)
        table(f"{src}.prices", "id:INT64", [{"id": 1}, {"id": 2}])
        table(f"{src}.salaries", "id:INT64", [{"id": 1}])
        table(f"{src}.retired", "id:INT64")
        self._sql(
            "CREATE ROW ACCESS POLICY everyone ON `{src}.salaries` "
            "GRANT TO ('allAuthenticatedUsers') FILTER USING (TRUE)"
        )
        self._sql("CREATE VIEW `{src}.recent` AS SELECT id FROM `{src}.orders`")

    def _change(self):
        src, sandbox = self.site.src, self.sandbox
        sandbox.append_rows(f"{src}.orders", days(2, 7))
        sandbox.append_rows(f"{src}.salaries", [{"id": 2}])
        self._sql("DELETE FROM `{src}.orders` WHERE day = '2024-01-01'")
        self._sql("DROP TABLE `{src}.retired`")
        self._sql("DROP TABLE `{src}.prices`")
        sandbox.create_table(f"{src}.prices", "id:DATE", [{"id": "2024-01-01"}])
        sandbox.create_table(f"{src}.shops", "city:STRING", [{"city": "Köln"}])
        self._sql("CREATE VIEW `{src}.cities` AS SELECT city FROM `{src}.shops`")
        self._sql(
            "CREATE OR REPLACE VIEW `{src}.recent` AS SELECT id FROM `{src}.orders` WHERE id > 2"
        )

    def _sql(self, text):
        self.sandbox.query(self.site.name(text), project=self.site.source_project)

    def _resources(self, dataset):
        names = (name for name in self.sandbox.tables(dataset) if LEDGER not in name)
        return {name.rpartition(".")[2]: self.sandbox.table(name) for name in names}

    def _partitions(self, table):
        found = defaultdict(Counter)
        for row in self.sandbox.rows(table):
            found[row.get("day")][repr(row)] += 1
        return dict(found)
