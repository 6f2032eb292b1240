"""A table that is changed at the source while a run copies it."""

from collections import Counter, defaultdict

from bqsync.model.objects import key_of
from bqsync.model.schema import policy_tags
from tests.support.protection import key_buckets
from tests.support.tables import BY_DAY, daily_rows, encrypted, kms_key, tag, tagged

SECRET = "secret"
_EVERYONE = "GRANT TO ('allAuthenticatedUsers') FILTER USING (TRUE)"


def schema(note="note", id_type="INT64", **extra):
    return [
        {"name": "id", "type": id_type},
        {"name": "day", "type": "DATE"},
        {"name": note, "type": "STRING", **extra},
    ]


def row(day, note):
    return {"id": 100 + day, "day": f"2024-01-{day:02}", "note": note}


def at_call(sandbox, is_due, change):
    """Make a change once, just before the first call that `is_due`."""

    def hook(call):
        if is_due(call):
            sandbox.before_call.remove(hook)
            change()

    sandbox.before_call.append(hook)


def mid_run(sandbox, change):
    """Make a change after the plan is made, and before the first job."""
    at_call(sandbox, lambda call: call.mutates, change)


class MovingSource:
    """The table `t`, with 12 daily partitions, and `work` for the next run to do on it.

    `work` is "partitions", "whole table", "first copy", "rebuild" or "merge". Each change that adds
    protection also adds rows that hold SECRET. `exposures` lists every moment at which a table of
    the destination held one of them without that protection.
    """

    CHANGES = (
        "append",
        "update",
        "truncate",
        "reload_one_day",
        "drop",
        "recreate",
        "rename_column",
        "gain_tag",
        "gain_key",
        "gain_row_policy",
    )

    def __init__(self, site, work="partitions"):
        self.site, self.sandbox = site, site.sandbox
        self.source, self.copy = f"{site.src}.t", f"{site.dst}.t"
        self.exposures, self._is_protected = [], None
        if site.crosses:
            site.options["policy_tags"] = {tag("us"): tag("eu")}
            key_buckets(site)
        # With neighbours, dropping `t` is no mass deletion.
        for name in ("a", "b"):
            site.sandbox.create_view(f"{site.src}.{name}", "SELECT 1 AS one")
        self._arrange(work)
        self.sandbox.after_call.append(self._look)
        self.sandbox.after_job.append(self._look)

    def partitions(self, table):
        """A table's values by day, whatever its columns are called, or None if it is absent."""
        if not self.sandbox.table(table):
            return None
        found = defaultdict(Counter)
        for each in self.sandbox.rows(table):
            found[each["day"]][repr(sorted(map(str, each.values())))] += 1
        return dict(found)

    def append(self):
        self.sandbox.append_rows(self.source, [row(2, "late"), row(9, "late"), row(20, "late")])

    def update(self):
        self._sql("UPDATE `{src}.t` SET note = 'ODD' WHERE day IN ('2024-01-02', '2024-01-09')")

    def truncate(self):
        self._sql("TRUNCATE TABLE `{src}.t`")

    def reload_one_day(self):
        self.truncate()
        self.sandbox.append_rows(self.source, [row(2, "reloaded")])

    def drop(self):
        self._sql("DROP TABLE `{src}.t`")

    def recreate(self, fields=None, note="new", **settings):
        if self.sandbox.table(self.source):
            self.drop()
        rows = daily_rows(12, note=note)
        self.sandbox.create_table(
            self.source, fields or schema(), rows, timePartitioning=BY_DAY, **settings
        )

    def rename_column(self):
        # BigQuery renames no column of a table that has row policies.
        had_policy = self.sandbox.row_policies(self.source)
        self._sql("DROP ALL ROW ACCESS POLICIES ON `{src}.t`")
        self._sql("ALTER TABLE `{src}.t` RENAME COLUMN note TO remark")
        if had_policy:
            self._add_policy("everyone")

    def gain_tag(self):
        self._is_protected = lambda name: policy_tags(self.sandbox.table(name)["schema"]["fields"])
        self.recreate(schema(**tagged(tag("us"))), SECRET)

    def gain_key(self):
        self._is_protected = lambda name: key_of(self.sandbox.table(name))
        self.recreate(note=SECRET, **encrypted(kms_key("us")))

    def gain_row_policy(self):
        self._is_protected = self.sandbox.row_policies
        self._add_policy("added")
        self.sandbox.append_rows(self.source, [row(2, SECRET), row(13, SECRET)])

    def _arrange(self, work):
        self.recreate(schema(id_type="STRING") if work == "rebuild" else None, "old")
        if work == "merge":
            self._add_policy("everyone")
        if work != "first copy":
            self.site.sync()
        if work in ("whole table", "rebuild"):
            self.recreate(note="replaced")
        elif work != "first copy":
            self.sandbox.append_rows(self.source, [row(2, "added"), row(13, "added")])
            self._sql("DELETE FROM `{src}.t` WHERE day = '2024-01-01'")

    def _add_policy(self, name):
        self._sql(f"CREATE ROW ACCESS POLICY {name} ON `{{src}}.t` {_EVERYONE}")

    def _look(self, moment):
        for name in self.sandbox.tables(self.site.dst) if self._is_protected else ():
            is_open = self.sandbox.table(name)["type"] == "TABLE" and not self._is_protected(name)
            if is_open and any(SECRET in each.values() for each in self.sandbox.rows(name)):
                self.exposures.append((name, moment))

    def _sql(self, text):
        self.sandbox.query(self.site.name(text), project=self.site.source_project)
