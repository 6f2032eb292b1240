"""Choose the columns of two tables that are compared, their key, and those that stay hidden."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from bqsync.config.diff import DiffOptions
from bqsync.model.schema import Fields, Json, Path, folded, policy_tag, walk
from bqsync.sql.cells import Column, columns_of
from bqsync.sql.columns import leaves, prune


@dataclass(frozen=True)
class Shared:
    """The columns that both sides have, in one order, and how the schemas differ."""

    source: Sequence[Column]
    destination: Sequence[Column]
    differences: tuple[str, ...]

    def positions(self, names: Sequence[str]) -> list[int]:
        """Return where these columns are, a record's fields for it. Empty if one is missing."""
        found = [
            [n for n, column in enumerate(self.source) if is_under(column.path, [path_of(name)])]
            for name in names
        ]
        return list(dict.fromkeys(n for each in found for n in each)) if all(found) else []


def shared_columns(
    *, source: Fields, destination: Fields, options: DiffOptions, protected: Collection[Path]
) -> Shared:
    """Pair the columns by name. The empty path in `protected` hides every column."""
    ignored = [path_of(name) for name in options.ignore]
    ours, theirs = (
        {folded(path): (path, field) for path, field in walk(fields) if not is_under(path, ignored)}
        for fields in (source, destination)
    )
    differences: list[str] = []
    unshared: list[Path] = []
    for name, (path, field) in (theirs | ours).items():
        if is_under(name, unshared):
            continue
        dotted = ".".join(path)
        if name not in ours or name not in theirs:
            side = "source" if name in ours else "destination"
            differences.append(f"column {dotted} is only in the {side}")
            unshared.append(name)
        elif _type(field) != _type(other := theirs[name][1]):
            text = f"column {dotted} is {_type(field)} in the source, and {_type(other)} in the "
            is_alike = _shape(field) == _shape(other)
            differences.append(f"{text}destination{'' if is_alike else '; it was not compared'}")
            unshared += [] if is_alike else [name]

    def kept(fields: Fields) -> list[Column]:
        paths = [path for path in leaves(fields) if not is_under(path, [*ignored, *unshared])]
        return list(columns_of(prune(fields, paths)))

    copies = {folded(column.path): column for column in kept(destination)}

    def marked(column: Column, other: Column) -> Column:
        inside = (path for path, _ in walk([column.field], column.path[:-1]))
        return replace(
            column,
            is_hidden=not options.show_protected and any(is_under(p, protected) for p in inside),
            has_tolerance=bool(options.tolerance) and column.is_number and other.is_number,
        )

    pairs = [(column, copies[folded(column.path)]) for column in kept(source)]
    return Shared(
        [marked(one, other) for one, other in pairs],
        [marked(other, one) for one, other in pairs],
        tuple(differences),
    )


def protected_paths(fields: Fields) -> Iterator[Path]:
    """Yield the fields that have a policy tag or a data policy."""
    for path, field in walk(fields):
        if policy_tag(field) or field.get("dataPolicies") or field.get("dataPolicyList"):
            yield folded(path)


def path_of(name: str) -> Path:
    return folded(tuple(name.replace("`", "").strip().split(".")))


def is_under(path: Path, others: Collection[Path]) -> bool:
    """Whether a path is one of these, which are in lower case, or lies inside one."""
    return any(folded(path)[: len(other)] == other for other in others)


def _shape(field: Json) -> tuple[bool, bool]:
    return "fields" in field, field["mode"] == "REPEATED"


def _type(field: Json) -> str:
    element = field.get("rangeElementType", {}).get("type")
    name = f"RANGE<{element}>" if element else str(field["type"])
    return f"ARRAY<{name}>" if field["mode"] == "REPEATED" else name
