"""Which columns a fingerprint hashes."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Protocol

from bqsync.model.fingerprints import COUNTS_ONLY
from bqsync.model.schema import Fields, Json, Path, folded, walk
from bqsync.model.scratch import digest


class _Searchable(Protocol):
    """A regular expression."""

    def search(self, name: str, /) -> object: ...


@dataclass(frozen=True, slots=True)
class Selection:
    """The columns that a fingerprint hashes.

    `fields` is the schema pruned to them, and `complete` is true if nothing was left out.
    """

    fields: tuple[Json, ...]
    complete: bool
    digest: str


def choose_columns(
    fields: Fields, depth: int, time_columns: _Searchable, *, also: Collection[Path] = ()
) -> Selection:
    """Choose the time columns, the paths in `also`, and every field nested at most `depth` deep.

    Choosing a record by name or by path chooses everything in it.

    >>> import re
    >>> schema = [{"name": "id", "type": "INTEGER"}, {"name": "Version", "type": "INTEGER"}]
    >>> leaves(choose_columns(schema, -1, re.compile("version")).fields)
    [('Version',)]
    """
    wanted = {folded(path) for path in also}

    def is_chosen(path: Path) -> bool:
        names = folded(path)
        return (
            len(path) - 1 <= depth
            or any(time_columns.search(name) for name in names)
            or any(names[: end + 1] in wanted for end in range(len(names)))
        )

    every = leaves(fields)
    chosen = [] if depth == COUNTS_ONLY else [path for path in every if is_chosen(path)]
    return Selection(
        fields=tuple(prune(fields, chosen)),
        complete=len(chosen) == len(every),
        digest=digest(*sorted(".".join(folded(path)) for path in chosen), length=8),
    )


def leaves(fields: Fields) -> list[Path]:
    """Return the path of every field that is not a record."""
    return [path for path, field in walk(fields) if "fields" not in field]


def prune(fields: Fields, paths: Collection[Path]) -> list[Json]:
    """Keep the leaves at `paths`, and the records that lead to them."""
    inside: dict[str, list[Path]] = {}
    for path in paths:
        inside.setdefault(path[0], []).append(path[1:])
    return [
        field | {"fields": prune(field["fields"], inside[field["name"]])}
        if "fields" in field
        else field
        for field in fields
        if field["name"] in inside
    ]
