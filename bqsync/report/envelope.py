"""The keys that every JSON document starts with. Light, since `rewrite` needs it too."""

from bqsync.version import __version__

FORMAT_VERSION = 1


def envelope(command: str, *, ok: bool) -> dict[str, object]:
    return {"version": FORMAT_VERSION, "bqsync_version": __version__, "command": command, "ok": ok}
