"""How two schemas differ, and which differences a patch can remove."""

from collections.abc import Iterator
from dataclasses import dataclass

from bqsync.model.schema import Fields, Json, folded, walk, without, without_default_collation
from bqsync.model.scratch import digest

# What a patch cannot change on an existing column.
_FIXED = ("name", "type", "maxLength", "precision", "scale", "collation", "rangeElementType")


@dataclass(frozen=True, kw_only=True, slots=True)
class ColumnDifference:
    """One column, by its dotted path, as it is and as it should be. None stands for absent.

    `needs_rebuild` says why no patch can remove the difference, if none can.
    """

    column: str
    destination: Json | None
    desired: Json | None
    needs_rebuild: str | None

    @property
    def keys(self) -> list[str]:
        """The properties that differ, of a column that both sides have."""
        old, new = self.destination or {}, self.desired or {}
        return [key for key in without(new | old, "fields") if old.get(key) != new.get(key)]


def column_differences(
    *, destination: Fields, desired: Fields, parent: str = ""
) -> Iterator[ColumnDifference]:
    """Yield each column that differs, at any depth."""
    existing, wanted = _by_name(destination), _by_name(desired)
    last_kept = max((at for at, name in enumerate(wanted) if name in existing), default=-1)
    places = {name: at for at, name in enumerate(wanted)}
    for name in (*(name for name in existing if name not in wanted), *wanted):
        old, new = existing.get(name), wanted.get(name)
        if old == new:
            continue
        if old and new:
            obstacle = _fixed_change(old, new)
        elif new is None:
            obstacle = "is gone"
        elif new["mode"] == "REQUIRED" and destination:
            obstacle = "is new and required"
        else:
            obstacle = "is new, and not at the end" if places[name] < last_kept else None
        column = parent + (new or existing[name])["name"]
        yield ColumnDifference(column=column, destination=old, desired=new, needs_rebuild=obstacle)
        if old and new and "fields" in old and "fields" in new:
            yield from column_differences(
                destination=old["fields"], desired=new["fields"], parent=f"{column}."
            )


def unpatchable(*, destination: Fields, desired: Fields) -> Iterator[str]:
    """Yield each difference that takes a rebuild."""
    for found in column_differences(destination=destination, desired=desired):
        if found.needs_rebuild:
            yield f"column {found.column} {found.needs_rebuild}"


def same_order(*, destination: Fields, desired: Fields) -> bool:
    existing = [folded(path) for path, _ in walk(destination)]
    shared = set(existing)
    return existing == [folded(path) for path, _ in walk(desired) if folded(path) in shared]


def in_order_of(*, destination: Fields, desired: Fields) -> list[Json]:
    """Return `desired` in the destination's order of columns, with new ones last."""
    existing = _by_name(destination)
    places = {name: at for at, name in enumerate(existing)}
    ordered = []
    for name, field in sorted(
        _by_name(desired).items(), key=lambda f: places.get(f[0], len(existing))
    ):
        inner = existing.get(name, {}).get("fields", ())
        nested = in_order_of(destination=inner, desired=field.get("fields", ()))
        ordered.append(field | {"fields": nested} if nested else field)
    return ordered


def patched_fields(*, destination: Fields, desired: Fields) -> list[Json]:
    """Return the whole schema to send in the next patch: old columns in their order, then new."""
    existing, wanted = _by_name(destination), _by_name(desired)
    kept = [_patched(field, wanted.get(name, field)) for name, field in existing.items()]
    # A new column takes its default in a second patch.
    new = [without(f, "defaultValueExpression") for n, f in wanted.items() if n not in existing]
    return [*kept, *without_default_collation(new)]


def columns_digest(fields: Fields) -> str:
    columns = sorted(f"{folded(path)} {field['type']}" for path, field in walk(fields))
    return digest(*columns, length=8)


def _by_name(fields: Fields) -> dict[str, Json]:
    return {field["name"].lower(): field for field in fields}


def _fixed_change(old: Json, new: Json) -> str | None:
    relaxed = (old["mode"], new["mode"]) == ("REQUIRED", "NULLABLE")
    for key in _FIXED if relaxed else (*_FIXED, "mode"):
        if old.get(key) != new.get(key):
            return f"changes {key} from {_spelled(old.get(key))} to {_spelled(new.get(key))}"
    return None


def _spelled(value: Json | str | None) -> str:
    return str(value["type"]) if isinstance(value, dict) else value or "none"


def _patched(old: Json, new: Json) -> Json:
    field = dict(new)
    if "fields" in new:
        field["fields"] = patched_fields(destination=old.get("fields", ()), desired=new["fields"])
    if "policyTags" in old:
        # Leaving the key out would keep the tag.
        field.setdefault("policyTags", {"names": []})
    return field
