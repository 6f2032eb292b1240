"""Which protection and access bqsync gave a destination, and so may take away again.

The ledger holds a digest of each. A digest can only let a run remove what the source lacks.
"""

from collections.abc import Set
from dataclasses import dataclass
from typing import Self

from bqsync.config.settings import Settings
from bqsync.model.ledger import record_key
from bqsync.model.matches import Match
from bqsync.model.names import DatasetName, ObjectName
from bqsync.model.objects import Kind, Object, Sides
from bqsync.model.schema import folded, policy_tags
from bqsync.model.scratch import digest

# The first letter of a digest says what it stands for.
ENTRY, GRANT, KEY, POLICY, TAG = "egkpt"
# bqsync made this table and asked for no key, so any key that it has is a default of BigQuery's.
UNKEYED = "unkeyed"
# This pair began as a failback.
FAILBACK = "failback"


def item(kind: str, *parts: object) -> str:
    return kind + digest(*parts, length=12)


def items_of(found: Object | None) -> set[str]:
    """Return the digests of an object's key, tags, row policies and grants."""
    if found is None:
        return set()
    return {
        *(item(KEY, key) for key in [found.key] if key),
        *(item(TAG, folded(path), tag) for path, tag in policy_tags(found.fields).items()),
        *(item(POLICY, policy.name) for policy in found.row_policies or ()),
        *(item(GRANT, grant) for grant in found.grants),
    }


@dataclass(frozen=True)
class Given:
    """The `items` that the ledger says bqsync gave one object or dataset.

    If it `is_first`, nothing was recorded yet, and what both sides have counts as given.
    """

    items: frozenset[str]
    is_first: bool
    mirrors: bool

    @classmethod
    def to(
        cls, settings: Settings, sides: Sides, kind: Kind, name: ObjectName | DatasetName
    ) -> Self:
        record = sides.records.get(record_key(kind, name))
        # A record that was imported from stamps names no run.
        is_first = not (settings.is_restore or (record and (record.run or record.is_reversed)))
        return cls(record.given if record else frozenset(), is_first, settings.access == "mirror")

    @classmethod
    def of(cls, settings: Settings, match: Match) -> Self:
        return cls.to(settings, match.sides, match.kind, match.destination_name)

    def may_remove(self, kind: str, *parts: object) -> bool:
        return self.mirrors or item(kind, *parts) in self.items

    def after(self, *, before: Set[str], after: Set[str], offered: Set[str]) -> frozenset[str]:
        """Return what counts as given once `before` has become `after`. The source `offered`."""
        own = self.items | offered if self.is_first else self.items
        return frozenset(each for each in after if each in own or each not in before)


def given_after(
    settings: Settings, match: Match, result: Object, offered: Set[str]
) -> frozenset[str]:
    """Return what counts as given once the match's destination is like `result`."""
    given, old = Given.of(settings, match), match.destination
    items = given.after(before=items_of(old), after=items_of(result), offered=offered)
    if settings.is_restore and old is None:
        # Who gave these is forgotten with a dropped table, so no sync may remove them.
        return frozenset(each for each in items if each[0] not in (KEY, TAG))
    unread = [] if settings.table_access else [GRANT]
    unread += [POLICY] if old and old.row_policies is None else []
    return items | {each for each in given.items if old and each[0] in unread}
