"""What stands between "no use was seen" and "the source is unused"."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from weakref import WeakKeyDictionary

from bqsync.config.history import Unseen
from bqsync.insights.history.effects import JobEffect
from bqsync.insights.history.jobs import Coverage, HistoryJob
from bqsync.insights.history.reader import HistoryReader
from bqsync.insights.tracing.normalize import normalize
from bqsync.model.names import DatasetName, ObjectName
from bqsync.model.objects import Kind
from bqsync.model.schema import Json
from bqsync.model.words import counted, listed

# These are matched against text without backticks.
_DOT = re.compile(r"\s*+\.\s*+")
_PATH = re.compile(r"[\w.:*-]++")
_FULL_NAME = re.compile(r"((?:[\w.-]+:)?[\w-]+)[.:](\w+)\.([\w*-]*)")
_SHORT_NAME = re.compile(r"(\w+)\.([\w*-]*)")
_DYNAMIC_SQL = re.compile(r"\bEXECUTE\s+IMMEDIATE\b", re.IGNORECASE)
_SERVICE_ACCOUNT = re.compile(r"@([a-z][a-z0-9-]+)\.iam\.gserviceaccount\.com$")


class SignsOfUse:
    """Finds what suggests that the source is in use, though no read or write of it was seen."""

    def __init__(self, reader: HistoryReader) -> None:
        self._reader, self._metadata = reader, reader.metadata
        self._tables = [name for each in reader.datasets for name in reader.metadata.listed(each)]
        self._by_bare_name: dict[str, list[ObjectName]] = {}
        for name in self._tables:
            self._by_bare_name.setdefault(name.name, []).append(name)
        self._checked: WeakKeyDictionary[JobEffect, bool] = WeakKeyDictionary()
        self._count = 0
        self._example = ""

    def add(self, job: HistoryJob, effect: JobEffect) -> None:
        """Check a job that was not seen to use the source."""
        if job.is_script or job.has_failed:
            is_sign = self._names_the_source(job, is_parsed=True)
        elif (known := self._checked.get(effect)) is None:
            is_sign = self._names_the_source(job, is_parsed=effect.is_parsed)
            self._checked[effect] = is_sign
        else:
            is_sign = known
        if is_sign or any(self._may_be_in_source(name, job) for name in effect.unresolved):
            self._count += 1
            failed = ", which failed" * job.has_failed
            self._example = f"{job.project}:{job.id} by {job.user}{failed}"

    def gaps(self) -> Iterator[str]:
        if self._count:
            yield (
                f"{counted(self._count, 'job')} may use the source: the SQL names it, or one of "
                f"its tables without a dataset; check {self._example}"
            )
        # A user who is filtered out may have made the change.
        if not self._reader.coverage.user_filters and (
            modified := [str(name) for name in self._tables if self._was_modified(name)]
        ):
            yield (
                f"{listed(modified, 3)} changed in the window, by no job that was read; look for "
                "a writer in another project or on the Storage API, or for an edit of metadata"
            )

    def _was_modified(self, name: ObjectName) -> bool:
        """BigQuery refreshes a materialized view by itself, so that is no sign."""
        milliseconds = int((self._metadata.table(name) or {}).get("lastModifiedTime", 0))
        time, coverage = datetime.fromtimestamp(milliseconds / 1000, UTC), self._reader.coverage
        is_automatic = self._metadata.kind(name) is Kind.MATERIALIZED_VIEW
        return coverage.since <= time < coverage.until and not is_automatic

    def _names_the_source(self, job: HistoryJob, *, is_parsed: bool) -> bool:
        """In parsed SQL the object must exist, since `sales.id` may be a column of an alias."""
        is_dynamic = job.is_script and _DYNAMIC_SQL.search(job.sql)
        text = job.sql if is_dynamic else normalize(job.sql)
        return any(
            not is_parsed or self._metadata.kind(self._metadata.matches(name)[0]) != Kind.UNKNOWN
            for path in {*_PATH.findall(_DOT.sub(".", text.replace("`", "")))}
            for name in self._meanings(path, job)
            if name.parent in self._reader.datasets
        )

    def _meanings(self, path: str, job: HistoryJob) -> Iterator[ObjectName]:
        if full := _FULL_NAME.match(path):
            yield self._metadata.stored_name(ObjectName(*full.groups()))
        if not (short := _SHORT_NAME.match(path)):
            return
        project = job.default_dataset[0] if job.default_dataset else job.project
        yield (name := self._metadata.stored_name(ObjectName(project, *short.groups())))
        # JOBS does not give a job's default project, which may be the source's.
        for other in () if job.default_dataset else self._by_bare_name.get(name.name, ()):
            if other.dataset == name.dataset and not self._metadata.table(name):
                yield other

    def _may_be_in_source(self, bare_name: str, job: HistoryJob) -> bool:
        """A view over the source's tables would have been reported as those, unless cached."""
        return any(
            job.is_cached or not self._reads_source_tables(name)
            for name in self._by_bare_name.get(bare_name, ())
        )

    def _reads_source_tables(self, view: ObjectName) -> bool:
        return any(
            name.parent in self._reader.datasets and self._metadata.kind(name) is Kind.TABLE
            for name in self._reader.definitions.dependencies([view])
        )


def unseen_projects(
    coverage: Coverage, sources: Mapping[DatasetName, Json], related: Iterable[str]
) -> tuple[str, ...]:
    """Return the projects that are likely to use the source, and whose jobs were not read.

    Those are the `related` ones, and those of the views and service accounts with access.
    """
    found = set(related)
    for grant in (grant for resource in sources.values() for grant in resource.get("access", ())):
        member = grant.get("userByEmail") or grant.get("iamMember") or ""
        if (account := _SERVICE_ACCOUNT.search(member)) and not account[1].startswith("gcp-sa-"):
            found.add(account[1])
        elif reference := grant.get("view") or grant.get("routine"):
            found.add(reference["projectId"])
    is_read = coverage.is_exhaustive and Unseen.OTHER_PROJECTS not in dict(coverage.unseen)
    is_covered = is_read or coverage.organization or coverage.source != "jobs"
    return () if is_covered else tuple(sorted(found - {*coverage.projects}))


@dataclass(frozen=True, kw_only=True)
class BlindSpot:
    """A kind of use that the history could not show, and whether the caller accepts that."""

    kind: Unseen
    description: str
    is_accepted: bool


def find_blind_spots(
    coverage: Coverage, likely_projects: Collection[str], accepted: Collection[Unseen]
) -> Iterator[BlindSpot]:
    reasons: defaultdict[Unseen, list[str]] = defaultdict(list)
    for kind, reason in (*_not_looked_for(coverage), *coverage.unseen):
        reasons[kind].append(reason)
    if coverage.user_filters:
        reasons[Unseen.FILTERED_USERS].append("; ".join(coverage.user_filters))
    likely = f", such as {', '.join(likely_projects)}" if likely_projects else ""
    subjects = {
        Unseen.OTHER_PROJECTS: f"jobs in any project but {', '.join(coverage.projects)}{likely}",
        Unseen.STORAGE_API: "Storage API use, tabledata.list, cross-region copies, and jobs on "
        "replicas or outside the organization",
        Unseen.FILTERED_USERS: "jobs of the users that are filtered out",
    }
    for kind in (kind for kind in Unseen if kind in reasons):
        why = listed(list(dict.fromkeys(reasons[kind])), 3)
        description = "; ".join(filter(None, (subjects.get(kind), why)))
        yield BlindSpot(kind=kind, description=description, is_accepted=kind in accepted)


def _not_looked_for(coverage: Coverage) -> Iterator[tuple[Unseen, str]]:
    if coverage.is_exhaustive:
        return
    if coverage.source == "jobs":
        yield Unseen.STORAGE_API, "add --exit-code, or use --source logging"
    if coverage.source == "jobs" and not coverage.organization:
        yield Unseen.OTHER_PROJECTS, "add --organization or --project"
    else:
        yield (
            Unseen.OTHER_PROJECTS,
            "only those that read its tables are seen; add --exit-code",
        )
