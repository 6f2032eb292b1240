"""Check that the files of external tables are where `--uri` says. A sync does not move them."""

import shlex
from collections.abc import Iterator, Sequence

from bqsync.errors import Failure, ServiceError
from bqsync.model.diagnosis import Finding
from bqsync.model.locations import moved_uri
from bqsync.model.matches import match_objects
from bqsync.model.objects import Kind, Sides
from bqsync.session.session import Session


def check_files(session: Session, all_sides: Sequence[Sides]) -> Iterator[Finding]:
    """Yield a finding for each mapped URI that matches no file, with a command that copies."""
    settings = session.settings
    uris = {
        uri: match.source_name
        for sides in all_sides
        for match in match_objects(sides)
        if match.source and match.kind is Kind.EXTERNAL and settings.selects(match)
        for uri in match.source.resource.get("externalDataConfiguration", {}).get("sourceUris", ())
    }
    for old, table in uris.items():
        new = moved_uri(old, settings.uris)
        if new is None or new == old or not new.startswith("gs://"):
            continue
        try:
            if not _has_file(session, new):
                yield Finding(f"no file matches {new}, which {table} needs", _copy(old, new))
        except ServiceError as error:
            fix = _copy(old, new) if error.failure is Failure.NOT_FOUND else None
            yield Finding(f"{new}, which {table} needs, could not be listed: {error}", fix)


def _has_file(session: Session, uri: str) -> bool:
    bucket, _, path = uri.removeprefix("gs://").partition("/")
    start, star, end = path.partition("*")
    names = session.connection.storage.names(bucket, start)
    if star:
        return any(name[len(start) :].endswith(end) for name in names)
    # A Delta Lake table is named by its folder.
    return any(name == path or name.startswith(f"{path.rstrip('/')}/") for name in names)


def _copy(old: str, new: str) -> str:
    """Copy the whole folder, since a manifest or a metadata file is of no use alone."""
    folders = [uri.partition("*")[0].rpartition("/")[0] for uri in (old, new)]
    if old.rpartition("/")[2] != new.rpartition("/")[2]:
        return shlex.join(["gcloud", "storage", "cp", "--recursive", old, new])
    return shlex.join(["gcloud", "storage", "rsync", "--recursive", *folders])
