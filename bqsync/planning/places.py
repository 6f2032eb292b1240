"""Apply `--uri` and `--connection`. What they leave in another location skips its object."""

from bqsync.config.settings import Settings
from bqsync.model.locations import connection_id, moved_uri
from bqsync.model.names import ObjectName, same_location
from bqsync.model.objects import Sides
from bqsync.model.plan import UnsyncableError, skipped


def mapped_uri(settings: Settings, sides: Sides, uri: str) -> str:
    """Return where an external table's files are at the destination."""
    if moved := moved_uri(uri, settings.uris):
        return moved
    if sides.crosses:
        bucket = ObjectName.of_bucket(uri)
        raise skipped(
            "regional",
            f"its files stay in the source's location; copy them, and add --uri {bucket}=NEW_URI",
        )
    return uri


def mapped_connection(settings: Settings, sides: Sides, text: str) -> str:
    """Return the destination's connection, written as a path if the source's is."""
    here, name = sides.destination.location, connection_id(text, sides.source.name.project)
    if name is None or name not in settings.connections:
        if sides.crosses:
            raise skipped(
                "regional",
                f"it needs the connection {text}, which stays in the source's location; "
                f"create one in {here}, and add --connection {name or text}=ITS_NAME",
            )
        return text
    project, location, own_name = (mapped := settings.connections[name]).rsplit(".", 2)
    if not same_location(location, here):
        reason = f"--connection gives it {mapped}, which is not in {here}; name one that is"
        raise UnsyncableError("other-location", reason)
    return (
        f"projects/{project}/locations/{location}/connections/{own_name}" if "/" in text else mapped
    )
