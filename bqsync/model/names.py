"""The names of datasets, of the objects in them, and of buckets."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from bqsync.errors import PreflightError, UsageError

# A project may be scoped by a domain, as in example.com:analytics.
_PROJECT = r"(?:[a-z0-9-]+(?:\.[a-z0-9-]+)+:)?[A-Za-z0-9][A-Za-z0-9_-]*"
_DATASET = re.compile(rf"({_PROJECT})[.:]([A-Za-z0-9_*]{{1,1024}})")
_DATASET_OR_PLACEHOLDER = re.compile(rf"(_*{_PROJECT})[.:]([A-Za-z0-9_*]{{1,1024}})")
_OBJECT = re.compile(rf"({_PROJECT})[.:]([A-Za-z0-9_]{{1,1024}})\.([^.]+)")
_BUCKET = re.compile(r"(?:gs://)?([a-z0-9][a-z0-9._-]*[a-z0-9])(?:/([^*\r\n]*))?")


@dataclass(frozen=True, order=True, slots=True)
class DatasetName:
    project: str
    dataset: str

    @classmethod
    def parse(cls, text: str, *, pattern: bool = False, offline: bool = False) -> Self:
        """Read a dataset as people type it. With `pattern`, its name may hold a `*`.

        `offline`, the project may be a placeholder such as _YOUR_PROJECT_.

        >>> str(DatasetName.parse("`example.com:shop`:sales"))
        'example.com:shop.sales'
        """
        form = _DATASET_OR_PLACEHOLDER if offline else _DATASET
        match = form.fullmatch(text.replace("`", "").strip())
        if not match or ("*" in match[2] and not pattern):
            raise UsageError(f"{text!r} is not a dataset; write it as project.dataset")
        return cls(match[1], match[2])

    @property
    def is_hidden(self) -> bool:
        """Whether BigQuery hides the dataset, from listings and from INFORMATION_SCHEMA."""
        return self.dataset.startswith("_")

    def child(self, name: str) -> "ObjectName":
        return ObjectName(self.project, self.dataset, name)

    @classmethod
    def of(cls, reference: Mapping[str, str]) -> Self:
        return cls(reference["projectId"], reference["datasetId"])

    def reference(self) -> dict[str, str]:
        return {"projectId": self.project, "datasetId": self.dataset}

    def __str__(self) -> str:
        return f"{self.project}.{self.dataset}"


@dataclass(frozen=True, order=True, slots=True)
class ObjectName:
    """A table, view, routine or model."""

    project: str
    dataset: str
    name: str

    @classmethod
    def parse(cls, text: str) -> Self:
        match = _OBJECT.fullmatch(text.replace("`", "").strip())
        if not match:
            raise UsageError(f"{text!r} is not a table; write it as project.dataset.table")
        return cls(match[1], match[2], match[3])

    @classmethod
    def of(cls, reference: Mapping[str, str], key: str = "tableId") -> Self:
        return cls(reference["projectId"], reference["datasetId"], reference[key])

    @classmethod
    def of_bucket(cls, uri: str) -> Self:
        """Return the name that stands for a URI's bucket in a lineage."""
        scheme, _, path = uri.partition("://")
        bucket = path.partition("/")[0]
        return cls(f"{scheme}://", bucket, bucket)

    @property
    def is_bucket(self) -> bool:
        return self.project.endswith("://")

    def reference(self, key: str = "tableId") -> dict[str, str]:
        return self.parent.reference() | {key: self.name}

    @property
    def parent(self) -> DatasetName:
        return DatasetName(self.project, self.dataset)

    def __str__(self) -> str:
        if self.is_bucket:
            return self.project + self.name
        return f"{self.project}.{self.dataset}.{self.name}"


@dataclass(frozen=True, kw_only=True, slots=True)
class Pair:
    source: DatasetName
    destination: DatasetName

    @classmethod
    def parse(cls, text: str, *, pattern: bool = False, offline: bool = False) -> Self:
        source, equals, destination = text.partition("=")
        if not equals:
            raise UsageError(
                f"{text!r} is not a pair; write it as SOURCE=DESTINATION, each project.dataset"
            )
        old, new = (
            DatasetName.parse(end, pattern=pattern, offline=offline)
            for end in (source, destination)
        )
        if {old.dataset.count("*"), new.dataset.count("*")} not in ({0}, {1}):
            raise UsageError(f"{text!r} needs exactly one * on each side, as in 'p.*=q.*_eu'")
        return cls(source=old, destination=new)

    @property
    def is_pattern(self) -> bool:
        return "*" in self.source.dataset

    def destination_of(self, source: DatasetName) -> DatasetName | None:
        """Return where this pattern sends a dataset, if it matches it.

        >>> str(Pair.parse("p.*=q.*_eu", pattern=True).destination_of(DatasetName("p", "hr")))
        'q.hr_eu'
        """
        match = re.fullmatch(self.source.dataset.replace("*", "(.*)"), source.dataset)
        if not match or source.project != self.source.project:
            return None
        return replace(self.destination, dataset=self.destination.dataset.replace("*", match[1]))

    def pairs_into(self, destinations: Iterable[DatasetName]) -> list["Pair"]:
        """Return the pair that this pattern has for each of these destinations that it matches."""
        back = Pair(source=self.destination, destination=self.source)
        sources = ((back.destination_of(name), name) for name in sorted(destinations))
        return [Pair(source=source, destination=name) for source, name in sources if source]

    def expanded(
        self,
        listed: Iterable[Mapping[str, Any]],
        location: str | None,
        is_excluded: Callable[[DatasetName], bool] = lambda _: False,
    ) -> list["Pair"]:
        """Give a pair for each dataset in a listing that this pattern matches, or raise."""
        names = (
            replace(self.source, dataset=entry["datasetReference"]["datasetId"])
            for entry in listed
            if not location or same_location(entry.get("location", ""), location)
        )
        found = {name: copy for name in names if (copy := self.destination_of(name))}
        # Within one project, earlier copies match the pattern too.
        copies = {copy for name, copy in found.items() if copy != name}
        sources = sorted(found.keys() - copies)
        if kept := [name for name in sources if not is_excluded(name)]:
            return [Pair(source=name, destination=found[name]) for name in kept]
        if sources:
            raise PreflightError(f"--exclude-datasets leaves out every dataset of {self.source}")
        where = f" in {location}" if location else ""
        raise PreflightError(f"no dataset{where} matches {self.source}; check the pattern")

    def __str__(self) -> str:
        return f"{self.source}={self.destination}"


@dataclass(frozen=True, slots=True)
class Folder:
    """A bucket and a prefix in it. The prefix is empty or ends in a slash."""

    bucket: str
    prefix: str = ""

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read `name`, `gs://name` or `gs://name/prefix/`.

        >>> str(Folder.parse("gs://staging//nightly"))
        'gs://staging/nightly/'
        """
        match = _BUCKET.fullmatch(text.strip())
        if not match:
            raise UsageError(f"{text!r} is not a bucket; write it as name or gs://name/prefix/")
        # BigQuery cannot read a path with a double slash.
        return cls(match[1], "".join(f"{part}/" for part in (match[2] or "").split("/") if part))

    def child(self, *parts: str) -> "Folder":
        return Folder(self.bucket, self.prefix + "".join(f"{part}/" for part in parts))

    def __str__(self) -> str:
        return f"gs://{self.bucket}/{self.prefix}"


def same_location(one: str, other: str) -> bool:
    return one.casefold() == other.casefold()
