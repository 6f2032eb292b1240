"""The names of files and connections, which belong to one location."""

import re
from collections.abc import Mapping

_CONNECTION = (
    re.compile(r"projects/([\w.:-]+)/locations/([\w-]+)/connections/([\w-]+)"),
    re.compile(r"(?:((?:[\w.-]+:)?[\w-]+)\.)?([\w-]+)\.([\w-]+)"),
)


def connection_id(text: str, project: str = "") -> str | None:
    """Return a connection as project.location.name. `project` serves if the text names none.

    >>> connection_id("projects/p/locations/US/connections/lake")
    'p.us.lake'
    """
    for form in _CONNECTION:
        if (found := form.fullmatch(text.strip().strip("`"))) and (found[1] or project):
            return f"{found[1] or project}.{found[2].lower()}.{found[3]}"
    return None


def moved_uri(uri: str, folders: Mapping[str, str]) -> str | None:
    """Return a URI under the longest folder that holds it, or None if none does.

    >>> moved_uri("gs://a/x/*.csv", {"gs://a": "gs://b/c"}), moved_uri("gs://ab/x", {"gs://a": ""})
    ('gs://b/c/x/*.csv', None)
    """
    holders = (folder for folder in folders if f"{uri}/".startswith(f"{folder}/"))
    folder = max(holders, key=len, default=None)
    return None if folder is None else folders[folder] + uri[len(folder) :]
