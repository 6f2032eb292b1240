"""A backup dataset beside a site's destination, and what a restore must give back."""

import bqsync
from bqsync.read.resources import normal_routine, normal_table
from tests.support.site import LEDGER
from tests.support.tables import BY_DAY, DAYS, daily_rows, recreate


class Backups:
    """Gives every sync of `site` a backup dataset, and restores from it."""

    def __init__(self, site, **resource):
        self.site, self.sandbox = site, site.sandbox
        project, location = site.destination_project, site.destination_location
        self.dataset = site.dataset(project, "backups", location, **resource)
        site.options["backup_dataset"] = self.dataset

    def spec(self, run="last", **options):
        endpoint = self.site.options.get("endpoint")
        return bqsync.RestoreSpec(
            **{"run": run, "backup_dataset": self.dataset, "endpoint": endpoint} | options
        )

    def runs(self):
        return bqsync.list_backups(self.spec(None))

    def try_restore(self, run="last", **options):
        self.sandbox.reset_usage()
        return bqsync.restore(self.spec(run, **options))

    def restore(self, run="last", **options):
        result = self.try_restore(run, **options)
        assert result.ok, [(str(o.subject), o.reason) for o in result.outcomes if o.state.is_fault]
        return result

    def tables(self):
        return self.sandbox.tables(self.dataset)

    def clones(self):
        return [name for name in self.tables() if self._is_clone(name)]

    def _is_clone(self, name):
        return len(name.rpartition(".")[2].split("_")) == 6

    def assert_restored(self, before, run="last"):
        """Each object of `before` is back, nothing is left over, and a rerun writes nothing."""
        now = contents(self.site)
        for name, found in before.items():
            assert now.get(name) == found, f"{name} was {found}, and is {now.get(name)}"
        assert not [name for name in now if name.startswith("_bqsync")]
        again = self.restore(run)
        assert [step.id for step in again.plan.steps] == []
        assert self.sandbox.writes == []


def contents(site):
    """Return the rows, metadata, labels and protection of each object of the destination."""
    sandbox, found = site.sandbox, {}
    for name in sandbox.tables(site.dst):
        if name.endswith(f".{LEDGER}"):
            continue
        table = sandbox.table(name)
        resource = normal_table(table)
        if table["type"] == "VIEW":
            # A view's stored columns go stale.
            resource.pop("schema", None)
        is_table = table["type"] == "TABLE"
        found[name.rpartition(".")[2]] = {
            "resource": resource,
            "rows": sorted(map(repr, sandbox.rows(name))) if is_table else None,
            "partitions": sandbox.partitions(name),
            "policies": sorted(p["filterPredicate"] for p in sandbox.row_policies(name)),
        }
    for routine in site.bq.list_routines(site.dst):
        resource = site.bq.get_routine(routine.reference).to_api_repr()
        found[f"{routine.routine_id}()"] = normal_routine(resource)
    return found


def seed_everything(site):
    """Sync one object for each way in which `change_everything` makes a run change one."""
    site.table("{src}.days", DAYS, daily_rows(), timePartitioning=BY_DAY, labels={"team": "a"})
    site.table("{src}.retyped", "id:INT64", [{"id": 1}], description="Prices")
    site.table("{src}.dropped", DAYS, daily_rows(2), clustering={"fields": ["id"]})
    site.sql("CREATE FUNCTION `{src}.f`(n INT64) AS (n + 1)")
    site.sql("CREATE VIEW `{src}.v` AS SELECT `{src}.f`(id) AS n FROM `{src}.dropped`")
    site.sql("CREATE MATERIALIZED VIEW `{src}.m` AS SELECT id FROM `{src}.retyped`")
    site.sync()


def change_everything(site):
    site.sql("UPDATE `{src}.days` SET id = 7 WHERE id = 1")
    site.sql("DELETE `{src}.days` WHERE id = 2")
    site.load("{src}.days", [{"id": 9, "day": "2024-01-09"}])
    site.sql("DROP MATERIALIZED VIEW `{src}.m`")
    recreate(site, "{src}.retyped", "id:STRING", [{"id": "a"}])
    site.sql("CREATE MATERIALIZED VIEW `{src}.m` AS SELECT id FROM `{src}.retyped`")
    site.table("{src}.fresh", DAYS, daily_rows(1))
    site.sql("CREATE OR REPLACE FUNCTION `{src}.f`(n INT64) AS (n + 2)")
    site.sql("CREATE OR REPLACE VIEW `{src}.v` AS SELECT id AS n FROM `{src}.fresh`")
    site.sql("DROP TABLE `{src}.dropped`")


def changed_by_a_run(site):
    """Return the backups of a run that changed everything, and the state before it."""
    seed_everything(site)
    backups, before = Backups(site), contents(site)
    change_everything(site)
    site.sync()
    return backups, before
