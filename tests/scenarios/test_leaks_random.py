"""Protection changes on either side over several nights, and no value leaks after any call.

A value that was copied while a reader could see it stays visible until the next run takes that
away. So during a run no reader may gain a value that the source denies, and after it none has one.
"""

import os
import random
from itertools import count

import pytest

from tests.support.protection import access, policies, put_policy, set_tag
from tests.support.site import LEDGER
from tests.support.tables import BY_DAY, patch_dataset, tag, tags_of

READERS = ("ann@example.com", "bob@example.com", "cy@example.com")
# Someone at the destination lets this reader in.
GUEST = "guest@example.com"
SCHEMA = "id:INT64,day:DATE,secret:STRING,note:STRING"
FILTERS = {"TRUE": (0, 1), "MOD(id, 2) = 0": (0,), "MOD(id, 2) = 1": (1,)}
# Only the first reader may read what has these tags. Nobody may read the destination's own.
TAGS, OWN_TAGS = {"US": tag("us"), "EU": tag("eu")}, {"US": tag("us", 2), "EU": tag("eu", 2)}


def entry(reader):
    return {"role": "READER", "userByEmail": reader}


def visible(sandbox, dataset):
    """Return each reader and text value that the reader can get from any table of a dataset."""
    found = set()
    admitted = [reader for reader in READERS if entry(reader) in sandbox.access_in_force(dataset)]
    for name in (name for name in sandbox.tables(dataset) if not name.endswith(LEDGER)):
        fields, rules = sandbox.table(name)["schema"]["fields"], sandbox.row_policies(name)
        tags = [set(field.get("policyTags", {}).get("names", ())) for field in fields]
        rows = [list(row.values()) for row in sandbox.rows(name)]
        for reader in admitted:
            own = (p["filterPredicate"] for p in rules if f"user:{reader}" in p["grantees"])
            shown = {rest for text in own for rest in FILTERS[text]} if rules else {0, 1}
            allowed = set(TAGS.values()) if reader == READERS[0] else set()
            found |= {
                (reader, value)
                for row in rows
                for value, needed in zip(row, tags, strict=True)
                if int(row[0]) % 2 in shown and needed <= allowed and isinstance(value, str)
                if value.startswith(("secret", "note"))
            }
    return found


class Nights:
    """The changes of one history. `own` checks that the destination's protection stays."""

    def __init__(self, site, seed):
        self.site, self.random, self.ids, self.own = site, random.Random(seed), count(), {}
        site.table("{src}.t", SCHEMA, timePartitioning=BY_DAY)
        patch_dataset(site, "{src}", access=[*access(site, "{src}"), *map(entry, READERS)])

    def add_rows(self):
        day = f"2024-01-0{self.random.randint(1, 3)}"
        ids = [next(self.ids) for _ in range(2)]
        rows = [{"id": n, "day": day, "secret": f"secret {n}", "note": f"note {n}"} for n in ids]
        values = ", ".join("({id}, DATE '{day}', '{secret}', '{note}')".format(**r) for r in rows)
        self.site.sql(f"INSERT `{{src}}.t` (id, day, secret, note) VALUES {values}")

    def toggle_reader(self):
        listed, one = access(self.site, "{src}"), entry(self.random.choice(READERS))
        others = [each for each in listed if each != one]
        patch_dataset(self.site, "{src}", access=others if one in listed else [*listed, one])

    def toggle_tag(self):
        has_tag = "secret" in tags_of(self.site, "{src}.t")
        set_tag(self.site, "{src}.t", "secret", None if has_tag else TAGS["US"])

    def change_policy(self):
        site, name = self.site, self.random.choice(("one", "two"))
        put_policy(site, "{src}.t", "all_rows", "TRUE", site.sandbox.caller)
        if name in policies(site, "{src}.t") and self.random.random() < 0.6:
            site.sql(f"DROP ROW ACCESS POLICY {name} ON `{{src}}.t`")
        else:
            members = (f"user:{reader}" for reader in self.random.sample(READERS, 2))
            put_policy(site, "{src}.t", name, self.random.choice([*FILTERS]), *members)

    def force_rebuild(self):
        self.site.sql("ALTER TABLE `{src}.t` ADD COLUMN IF NOT EXISTS spare INT64")
        self.site.try_sync()
        self.site.sql("ALTER TABLE `{src}.t` DROP COLUMN spare")

    def edit_copy(self):
        self.site.sql("DELETE FROM `{dst}.t` WHERE id = 0")

    def tag_copy(self):
        site, own = self.site, OWN_TAGS[self.site.destination_location]
        set_tag(site, "{dst}.t", "note", own)
        self.own["tag"] = lambda: tags_of(site, "{dst}.t").get("note") == own

    def protect_copy(self):
        site = self.site
        put_policy(site, "{dst}.t", "own", "TRUE", site.sandbox.caller, f"user:{GUEST}")
        self.own["policy"] = lambda: "own" in policies(site, "{dst}.t")

    def admit_guest(self):
        patch_dataset(self.site, "{dst}", access=[*access(self.site, "{dst}"), entry(GUEST)])
        self.own["guest"] = lambda: entry(GUEST) in access(self.site, "{dst}")

    def change(self):
        at_source = [self.toggle_reader, self.toggle_tag, self.change_policy, self.change_policy]
        at_copy = [self.tag_copy, self.protect_copy, self.admit_guest, self.edit_copy]
        for step in self.random.choices([*at_source * 3, *at_copy, self.force_rebuild], k=3):
            step()


@pytest.mark.parametrize("seed", range(60 if os.environ.get("ALL_FAULTS") else 2))
def test_no_reader_gets_a_value_that_the_source_denies(make_site, sandbox, seed):
    site = make_site(crosses=seed % 2 == 1)
    site.options["policy_tags"] = {TAGS["US"]: TAGS[site.destination_location]}
    nights, leaks = Nights(site, seed), []
    nights.add_rows()
    site.sync()
    assert visible(sandbox, site.dst)

    for night in range(4):
        nights.change()
        nights.add_rows()
        allowed = visible(sandbox, site.src) | visible(sandbox, site.dst)
        # The readers can get at a bucket only if it is public, as it is on some nights.
        is_public = site.crosses and nights.random.random() < 0.25
        for bucket in map(site.gcs.bucket, site.buckets):
            policy = bucket.get_iam_policy()
            public = {"role": "roles/storage.objectViewer", "members": {"allUsers"}}
            policy.bindings = [public] * is_public
            bucket.set_iam_policy(policy)

        def look(moment, allowed=allowed, is_public=is_public):
            leaks.extend(visible(sandbox, site.dst) - allowed)
            leaks.extend(f for name in site.buckets if is_public for f in sandbox.objects(name))

        sandbox.after_call.append(look)
        sandbox.after_job.append(look)
        result = site.try_sync()
        sandbox.after_call.remove(look)
        sandbox.after_job.remove(look)

        assert (leaks, sandbox.hook_errors) == ([], []), night
        assert {o.code for o in result.outcomes if o.state.is_fault} <= {"edited", "public"}
        assert visible(sandbox, site.dst) <= visible(sandbox, site.src), night
        assert [name for name, stays in nights.own.items() if not stays()] == []
