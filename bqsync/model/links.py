"""A reference from columns of one table to the key of another."""

from dataclasses import dataclass

from bqsync.model.names import ObjectName
from bqsync.model.schema import Json, Path


@dataclass(frozen=True, slots=True)
class KeyPair:
    """A column of the child, and the column of the parent that it refers to. Paths are folded."""

    column: Path
    key: Path
    column_field: Json
    key_field: Json


@dataclass(frozen=True, slots=True)
class Link:
    """A reference to `parent`. Masks always follow it, and the parent's filter if it `filters`."""

    parent: ObjectName
    pairs: tuple[KeyPair, ...]
    filters: bool = True

    def __str__(self) -> str:
        return f"{', '.join('.'.join(pair.column) for pair in self.pairs)} -> {self.parent.name}"
