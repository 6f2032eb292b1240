"""Find the datasets and buckets, and list at once every problem that prevents the run."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial

from bqsync.config.settings import Settings
from bqsync.errors import Failure, PreflightError, Problem, ServiceError, UsageError
from bqsync.gcp.storage import Bucket
from bqsync.model import commands
from bqsync.model.names import DatasetName, Folder, Pair, same_location
from bqsync.model.objects import Dataset, Inventory, Sides
from bqsync.model.scratch import files_root
from bqsync.read.destinations import is_orphan
from bqsync.read.permissions import permission_problems
from bqsync.session.scheduler import Task
from bqsync.session.session import Session

_BUCKET_PERMISSIONS = [f"storage.objects.{verb}" for verb in ("create", "delete", "get", "list")]
_TO_EXTRACT = ("storage.objects.create", "storage.objects.delete")
_TO_SEE_READERS = "storage.buckets.getIamPolicy"
_SETTINGS_READER = "roles/storage.legacyBucketReader"
_EVERYONE = {"allUsers", "allAuthenticatedUsers"}
_OR_ALLOW = "or give --allow-public-access"
# The regions of each predefined dual-region bucket location.
_BUCKET_REGIONS = {
    "asia1": ("asia-northeast1", "asia-northeast2"),
    "eur4": ("europe-north1", "europe-west4"),
    "eur5": ("europe-west1", "europe-west2"),
    "eur7": ("europe-west2", "europe-west3"),
    "eur8": ("europe-west3", "europe-west6"),
    "nam4": ("us-central1", "us-east1"),
}
_CONTINENTS = {"us": "us-", "eu": "europe-"}


@dataclass
class _Report:
    problems: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    maybe_public: set[str] = field(default_factory=set)


def expand_patterns(session: Session) -> tuple[Settings, list[str]]:
    """Replace each pair that has a `*` by the pairs that it stands for, or by a problem."""
    settings, pairs, problems = session.settings, list[Pair](), list[str]()
    for given in settings.pairs:
        try:
            pairs += _expanded(given, session)
        except PreflightError as error:
            problems += error.problems
        except ServiceError as error:
            problems.append(f"the datasets of {given.source.project} could not be listed: {error}")
    return replace(settings, pairs=tuple(dict.fromkeys(pairs))), problems


def preflight(
    session: Session,
    *,
    moves_rows: bool,
    needs_destination: bool = True,
    misuses: Sequence[str] = (),
) -> Inventory:
    """Return an inventory of the datasets alone.

    Raises with all that is found wrong, after the `misuses` and the session's `problems`.
    """
    inventory, found = _survey(session, moves_rows, needs_destination)
    misuses, found = [*misuses, *_aliases(inventory.sides)], [*session.problems, *found]
    if moves_rows and (misuses or found):
        found += permission_problems(session, inventory.sides)
    if misuses:
        raise UsageError(*misuses, *found)
    if found:
        raise PreflightError(*found)
    return inventory


def survey(session: Session, *, moves_rows: bool) -> tuple[Inventory, list[str]]:
    """Return the datasets that could be read, and the problems. Raises only for bad usage."""
    inventory, problems = _survey(session, moves_rows, needs_destination=True)
    if misuses := list(_aliases(inventory.sides)):
        raise UsageError(*misuses, *problems)
    return inventory, problems


def _survey(
    session: Session, moves_rows: bool, needs_destination: bool
) -> tuple[Inventory, list[str]]:
    settings, report = session.settings, _Report()
    all_sides = _read_pairs(session, report, needs_destination)
    source = _one_location("source", (s.source for s in all_sides), settings, report)
    destination = _one_location("destination", (s.destination for s in all_sides), settings, report)
    keyless = frozenset[str]()
    together = source and destination and same_location(source, destination)
    if moves_rows and (settings.two_identities or not together):
        keyless = _check_buckets(session, report, source, destination)
    if moves_rows and settings.two_identities:
        report.problems += _shared_bucket_problems(session)
    if moves_rows:
        report.warnings += _egress_warnings(all_sides)
    found = Inventory(
        tuple(all_sides),
        state=_read_state_dataset(session, report, all_sides),
        keyless_buckets=keyless,
        public_buckets=frozenset(report.maybe_public),
        warnings=tuple(report.warnings),
    )
    return found, report.problems


def _expanded(pair: Pair, session: Session) -> list[Pair]:
    if not pair.is_pattern:
        return [pair]
    settings, state = session.settings, session.settings.state_dataset
    listed = session.connection.catalog.datasets(pair.source.project)
    pairs = pair.expanded(listed, settings.src_location, settings.excludes_dataset)
    if kept := [p for p in pairs if p.source != state and not is_orphan(session, pair, p.source)]:
        return kept
    raise PreflightError(f"{pair.source} matches only copies, whose sources have gone")


def _read_pairs(session: Session, report: _Report, needs_destination: bool) -> list[Sides]:
    settings = session.settings
    datasets = _read_datasets(session, report)
    all_sides = []
    for pair in settings.pairs:
        source, destination = datasets.get(pair.source), datasets.get(pair.destination)
        if source and source.resource is None:
            text = f"the source {pair.source} does not exist; check its name"
            report.problems.append(Problem(text, f"bq ls --project_id={pair.source.project}"))
        if destination and destination.resource is None:
            location = settings.dst_location
            destination = replace(destination, location=location or "")
            if needs_destination and not location:
                text = (
                    f"the destination {pair.destination} does not exist; "
                    "create it, or give --dst-location to have it created"
                )
                fix = commands.create_dataset(pair.destination, source.location if source else None)
                report.problems.append(Problem(text, fix))
        if source and destination:
            all_sides.append(Sides(source=source, destination=destination))
    return all_sides


def _read_state_dataset(
    session: Session, report: _Report, all_sides: Sequence[Sides]
) -> Dataset | None:
    if (name := session.settings.state_dataset) is None:
        return None
    try:
        resource = session.connection.catalog.dataset(name)
    except ServiceError as error:
        report.problems.append(f"the state dataset {name} could not be read: {error}")
        return None
    if resource is None:
        location = all_sides[0].destination.location if all_sides else None
        text = f"the state dataset {name} does not exist; create it"
        report.problems.append(Problem(text, commands.create_dataset(name, location)))
        return None
    is_source = any(sides.source.get("id") == resource["id"] for sides in all_sides)
    if is_source and not session.settings.is_restore:
        report.problems.append(f"the state dataset {name} is a source, which is never written to")
    return Dataset(name, resource["location"], resource)


def _read_datasets(session: Session, report: _Report) -> dict[DatasetName, Dataset]:
    found: dict[DatasetName, Dataset] = {}

    def read(name: DatasetName) -> None:
        resource = session.connection.catalog.dataset(name)
        found[name] = Dataset(name, (resource or {}).get("location", ""), resource)

    names = {name for pair in session.settings.pairs for name in (pair.source, pair.destination)}
    tasks = [Task(id=str(name), work=partial(read, name)) for name in sorted(names)]
    for name, error in sorted(session.run_all("reading", tasks).items()):
        if error:
            denied = isinstance(error, ServiceError) and error.failure is Failure.DENIED
            advice = "; grant bigquery.datasets.get" if denied else ""
            text = f"{name} could not be read: {error}{advice}"
            report.problems.append(Problem(text, is_denial=denied))
    return found


def _aliases(all_sides: Sequence[Sides]) -> Iterator[str]:
    """Find a dataset that has two names, as by a project number or another letter case."""
    names: dict[str, set[DatasetName]] = {}
    for dataset in (d for sides in all_sides for d in (sides.source, sides.destination)):
        if dataset.resource:
            names.setdefault(dataset.resource["id"], set()).add(dataset.name)
    for spellings in names.values():
        if len(spellings) > 1:
            yield f"{' and '.join(map(str, sorted(spellings)))} are one dataset; name it once"


def _one_location(
    side: str, datasets: Iterable[Dataset], settings: Settings, report: _Report
) -> str | None:
    located = {d.location.casefold(): d for d in datasets if d.location}
    option = "src" if side == "source" else "dst"
    stated = settings.src_location if side == "source" else settings.dst_location
    where = ", ".join(f"{dataset.name} is in {dataset.location}" for dataset in located.values())
    if len(located) > 1:
        text = (
            f"the {side}s lie in different locations ({where}); give each location a run of its own"
        )
        first = next(iter(located.values())).name
        pair = next(p for p in settings.pairs if first in (p.source, p.destination))
        report.problems.append(Problem(text, f"bqsync doctor {pair}"))
        return None
    if stated and located and stated.casefold() not in located:
        text = f"--{option}-location is {stated}, but {where}; correct or drop it"
        report.problems.append(Problem(text, f"add --{option}-location {next(iter(located))}"))
    return next(iter(located), None)


def _check_buckets(
    session: Session, report: _Report, source: str | None, destination: str | None
) -> frozenset[str]:
    """Return the buckets that have no default key. A lone bucket may lie on either side."""
    settings, storage = session.settings, session.connection.storage
    keyless = set()
    places = [[source], [destination]] if len(settings.buckets) == 2 else [[source, destination]]
    for folder, locations in zip(settings.buckets, places, strict=False):
        name, is_loaded_from = f"gs://{folder.bucket}", folder == settings.buckets[-1]
        wanted = [*_BUCKET_PERMISSIONS, *["storage.buckets.get"] * is_loaded_from]
        lacked = [_TO_SEE_READERS]
        try:
            lacked = storage.missing_permissions(folder.bucket, [*wanted, _TO_SEE_READERS])
            if missing := [permission for permission in lacked if permission in wanted]:
                text = f"{name} cannot be used; grant {', '.join(missing)}"
                report.problems.append(Problem(text, is_denial=True))
            bucket = storage.bucket(folder.bucket, with_acl=_TO_SEE_READERS not in lacked)
        except ServiceError as error:
            if error.failure is Failure.DENIED:
                report.warnings.append(f"the location of {name} was not checked: {error}")
                keyless.add(folder.bucket)
                if not settings.allow_public_access:
                    report.maybe_public.add(folder.bucket)
                    report.problems += _unseen_problems(folder, lacked, is_loaded_from)
            elif error.failure is Failure.NOT_FOUND:
                where = f" in {locations[-1].upper()}" if locations[-1] else ""
                text = f"the bucket {name} does not exist; create it{where}"
                fix = commands.create_bucket(folder.bucket, locations[-1])
                report.problems.append(Problem(text, fix))
            else:
                report.problems.append(f"the bucket {name} could not be read: {error}")
            continue
        if all(locations) and not any(_serves(bucket, str(where)) for where in locations):
            near = " or ".join(str(where).upper() for where in locations)
            text = f"the bucket {name} is in {bucket.location}, away from its datasets; use one in"
            fix = commands.create_bucket("NEW_BUCKET", locations[-1])
            report.problems.append(Problem(f"{text} {near}", fix))
        if not bucket.deletes_files:
            report.warnings.append(_lifecycle_advice(folder))
        report.warnings += _retention_warnings(name, bucket)
        if not (bucket.prevents_public_access or settings.allow_public_access):
            report.maybe_public.add(folder.bucket)
            report.problems += _exposure_problems(name, lacked, bucket.file_readers)
        if not bucket.has_key:
            keyless.add(folder.bucket)
    return frozenset(keyless)


def _exposure_problems(
    name: str, lacked: Sequence[str], file_readers: Iterable[str]
) -> Iterator[str]:
    """Check a bucket that does not prevent public access. Its IAM policy is read later."""
    fix = f"gcloud storage buckets update {name} --public-access-prevention"
    if _TO_SEE_READERS in lacked:
        text = f"{name} may be public, as its IAM policy cannot be read"
        yield Problem(f"{text}; run `{fix}`, grant {_TO_SEE_READERS}, {_OR_ALLOW}", fix)
    elif public := sorted(_EVERYONE.intersection(file_readers)):
        text = f"the default object ACL of {name} opens its new files to {public[0]}"
        yield Problem(f"{text}; run `{fix}`, {_OR_ALLOW}", fix)


def _unseen_problems(folder: Folder, lacked: Sequence[str], is_loaded_from: bool) -> Iterator[str]:
    """Check a bucket whose settings cannot be read. For loads, that is a problem already."""
    name = f"gs://{folder.bucket}"
    if not is_loaded_from:
        fix = commands.grant("MEMBER", _SETTINGS_READER, Folder(folder.bucket))
        yield Problem(f"{name} may be public; grant storage.buckets.get, {_OR_ALLOW}", fix)
    yield from _exposure_problems(name, lacked, ())


def _shared_bucket_problems(session: Session) -> Iterator[str]:
    """Check that the source's identity has a bucket to write files to."""
    if not session.settings.buckets:
        yield Problem(
            "with two identities no job can read one side and write the other, so rows need a "
            "bucket that admits both; add --src-bucket",
            "add --src-bucket BUCKET",
        )
        return
    bucket = session.settings.buckets[0].bucket
    # The check with the destination's identity reports a bucket that cannot be read.
    with suppress(ServiceError):
        if missing := session.connection.source.storage.missing_permissions(bucket, _TO_EXTRACT):
            who = session.connection.source.account or "the source's identity"
            text = f"{who} cannot write to gs://{bucket}; grant it {', '.join(missing)}"
            yield Problem(text, is_denial=True)


def _serves(bucket: Bucket, location: str) -> bool:
    """Accept a bucket within the dataset's multi-region, or one that spans its region."""
    place = bucket.location.casefold()
    regions = [place, *(r.casefold() for r in bucket.regions), *_BUCKET_REGIONS.get(place, ())]
    if location in regions or location.startswith(_CONTINENTS.get(place, "?")):
        return True
    return any(region.startswith(_CONTINENTS.get(location, "?")) for region in regions)


def _retention_warnings(name: str, bucket: Bucket) -> Iterator[str]:
    if bucket.soft_deletes:
        yield (
            f"{name} has Soft Delete, which keeps and bills removed staging files, and can fail "
            f"exports; run `gcloud storage buckets update {name} --clear-soft-delete`"
        )
    if bucket.retains_files:
        yield (
            f"{name} has a retention policy (Bucket Lock) or a default hold, so staging files "
            "cannot be removed, and exports can fail; use a bucket without one"
        )


def _egress_warnings(all_sides: Iterable[Sides]) -> Iterator[str]:
    for source in (sides.source for sides in all_sides):
        if (source.resource or {}).get("restrictions", {}).get("type") == "RESTRICTED_DATA_EGRESS":
            yield (
                f"the publisher of the linked dataset {source.name} restricts data egress, so "
                "BigQuery will refuse to copy or export its tables"
            )


def _lifecycle_advice(folder: Folder) -> str:
    condition = {"age": 1, "matchesPrefix": [files_root(folder).prefix]}
    rule = json.dumps({"rule": [{"action": {"type": "Delete"}, "condition": condition}]})
    return (
        f"gs://{folder.bucket} has no lifecycle rule to delete what a killed run leaves; save "
        f"{rule} as rule.json, and run `gcloud storage buckets update gs://{folder.bucket} "
        "--lifecycle-file=rule.json`, which replaces its other rules"
    )
