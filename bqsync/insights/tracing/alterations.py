"""Read how a statement changes a table's columns."""

import re
from dataclasses import dataclass

from bqsync.model.schema import Fields

# These are matched against normalised text, which has one space between words.
_NAME = r"(`[^`]*`|[^ ]+)"
_ADD = re.compile(rf" ADD COLUMN (IF NOT EXISTS )?{_NAME}", re.IGNORECASE)
_DROP = re.compile(rf" DROP COLUMN (?:IF EXISTS )?{_NAME}", re.IGNORECASE)
_RENAME = re.compile(rf" RENAME COLUMN (?:IF EXISTS )?{_NAME} TO {_NAME}", re.IGNORECASE)
_ALTERS = re.compile(r"ALTER TABLE ", re.IGNORECASE)
_REPLACES = re.compile(r"(?:CREATE OR REPLACE|DROP) TABLE (?!FUNCTION )", re.IGNORECASE)


@dataclass(frozen=True, kw_only=True)
class Alteration:
    """One statement's change to a table's columns. `added` and `dropped` are in lower case.

    `may_add` means that it adds columns only if they are missing. `replaces` means that the table
    was dropped or made again, with any columns.
    """

    added: frozenset[str] = frozenset()
    dropped: frozenset[str] = frozenset()
    renamed: tuple[tuple[str, str], ...] = ()
    may_add: bool = False
    replaces: bool = False

    @property
    def moves_columns(self) -> bool:
        return self.replaces or bool(self.dropped)

    def path_after(self, path: str) -> str | None:
        """Return what a column or field is called afterwards, or None if it was dropped."""
        column, dot, rest = path.partition(".")
        if column.lower() in self.dropped:
            return None
        names = (new for old, new in self.renamed if old.lower() == column.lower())
        return next(names, column) + dot + rest

    def fields_before(self, fields: Fields) -> Fields:
        """Undo the additions and renames. Where a dropped column stood is not known."""
        names = {new.lower(): old for old, new in self.renamed}
        kept = (each for each in fields if each["name"].lower() not in self.added)
        return [{**each, "name": names.get(each["name"].lower(), each["name"])} for each in kept]


def read_alteration(normalized: str) -> Alteration | None:
    """Return None for a statement that leaves the columns as they are.

    >>> read_alteration("ALTER TABLE d.t RENAME COLUMN IF EXISTS a TO b").path_after("a.x")
    'b.x'
    """
    if _REPLACES.match(normalized):
        return Alteration(replaces=True)
    if not _ALTERS.match(normalized):
        return None
    added = _ADD.findall(normalized)
    found = Alteration(
        added=frozenset(name.strip("`").lower() for unsure, name in added if not unsure),
        dropped=frozenset(name.strip("`").lower() for name in _DROP.findall(normalized)),
        renamed=tuple((a.strip("`"), b.strip("`")) for a, b in _RENAME.findall(normalized)),
        may_add=any(unsure for unsure, _ in added),
    )
    return None if found == Alteration() else found
