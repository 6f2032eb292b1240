"""Check what a copied view or routine would read and write, besides the copy."""

from collections.abc import Iterable, Iterator, Sequence

from bqsync.config.settings import Settings
from bqsync.errors import SqlError
from bqsync.model.names import DatasetName, ObjectName
from bqsync.model.objects import Kind, Sides
from bqsync.model.plan import UnsyncableError
from bqsync.sql.rewrite import Rewrite, TokenizedSql, find_references, unchecked

_OR_ALLOW = "or give --allow-unsafe-routines"


class Reach:
    """The checks of one run. Each takes the source's SQL as `text`, and its rewrite as `new`."""

    def __init__(self, settings: Settings, sides: Sequence[Sides]) -> None:
        self._settings = settings
        self._sources = {pair.source for pair in settings.pairs}
        self._destinations = set(settings.mapping.values()) - self._sources
        self._routines = {
            found.name for s in sides for found in s.source.objects if found.kind is Kind.ROUTINE
        }

    def check(self, sides: Sides, text: TokenizedSql, new: Rewrite) -> None:
        """Refuse SQL that would give a wrong answer, or show values that no mask covers."""
        self._check_names(sides, text)
        if not self._settings.has_masks:
            return
        for line, name in ((found.line, found.destination) for found in new.references):
            self._check_read(line, name)
        for line in () if self._settings.allow_unmasked else unchecked.federated_queries(text):
            reason = f"line {line} reads another database, which no mask covers"
            raise UnsyncableError("unmasked", f"{reason}; exclude it, or give --allow-unmasked")
        if not self._settings.allow_unsafe_routines:
            for dynamic in unchecked.dynamic_statements(text):
                self._check_dynamic_reads(sides, dynamic)

    def hazards(self, sides: Sides, text: TokenizedSql, new: Rewrite) -> Iterator[str]:
        """Yield the ways in which a procedure could write outside the destinations."""
        yield from (str(warning) for warning in new.warnings if warning.code == "dynamic-sql")
        targets = ((r.line, r.destination) for r in new.references if r.is_target)
        yield from self._writes(sides, text, targets)

    def _writes(
        self, sides: Sides, text: TokenizedSql, targets: Iterable[tuple[int, ObjectName]]
    ) -> Iterator[str]:
        for line, target in targets:
            if target.parent not in self._destinations:
                yield (
                    f"line {line}: it writes to or calls {target}, outside the destinations; "
                    f"add --ref {target.parent}={_likely_copy(sides, target.parent)}"
                )
        yield from (f"line {line}: it {what}" for line, what in unchecked.unnamed_writes(text))
        for dynamic in unchecked.dynamic_statements(text):
            if dynamic.is_query:
                continue
            try:
                inner = TokenizedSql(dynamic.sql) if dynamic.sql else None
                found = find_references(dynamic.sql or "", default_project=_project(sides))
            except SqlError:
                inner = None
            if inner is None:
                yield f"line {dynamic.line}: it runs a statement that is not known until then"
            else:
                named = ((1, each.name) for each in found if each.is_target)
                for hazard in self._writes(sides, inner, named):
                    yield f"line {dynamic.line}, in its dynamic SQL:{hazard.partition(':')[2]}"

    def _check_names(self, sides: Sides, text: TokenizedSql) -> None:
        mapping = self._settings.mapping
        for line, name in unchecked.old_names_in_metadata_queries(text, mapping):
            raise UnsyncableError(
                "old-name",
                f"it reads metadata, and a string on line {line} names {name}, which has another "
                "name at the destination; strings are not rewritten, so take the name out of the "
                "source's SQL, or exclude this object",
            )
        for line, prefix, name in unchecked.calls_like_built_ins(text):
            dataset = DatasetName(_project(sides), prefix)
            if dataset.child(name) in self._routines and mapping[dataset].dataset != prefix:
                raise UnsyncableError(
                    "old-name",
                    f"{prefix}.{name} on line {line} looks like a built-in function, so it is not "
                    f"renamed; write it as `{dataset}.{name}` at the source",
                )

    def _check_read(self, line: int, name: ObjectName) -> None:
        if (dataset := name.parent) not in self._destinations:
            raise UnsyncableError(
                "unmasked",
                f"line {line} names {dataset}, which no mask of this run covers; sync that "
                f"dataset too, add --ref {dataset}=ITS_MASKED_COPY, or accept its values with "
                f"--ref {dataset}={dataset}",
            )

    def _check_dynamic_reads(self, sides: Sides, dynamic: unchecked.DynamicSql) -> None:
        try:
            found = find_references(dynamic.sql or "", default_project=_project(sides))
            is_known = dynamic.sql and all(f.name.parent in self._destinations for f in found)
        except SqlError:
            is_known = False
        if not is_known:
            reason = f"the dynamic SQL on line {dynamic.line} could read what no mask covers"
            raise UnsyncableError("unmasked", f"{reason}; exclude it, {_OR_ALLOW}")


def _project(sides: Sides) -> str:
    return sides.source.name.project


def _likely_copy(sides: Sides, dataset: DatasetName) -> str:
    there = sides.destination.name.project
    moved = dataset.project == _project(sides) != there
    return f"{there}.{dataset.dataset}" if moved else "PROJECT.DATASET"
