"""`bqsync.toml`: settings at the top for every run, and named targets that add to them."""

import tomllib
from dataclasses import dataclass
from pathlib import Path

from bqsync.config.files import read_text
from bqsync.config.spelling import suggestion
from bqsync.errors import UsageError

DEFAULT_PATH = Path("bqsync.toml")


@dataclass(frozen=True)
class ConfigFile:
    path: Path
    shared: dict[str, object]
    targets: dict[str, dict[str, object]]

    def check_target(self, name: str) -> None:
        if name not in self.targets:
            known = f"it has {', '.join(self.targets)}" if self.targets else "add [targets.NAME]"
            hint = suggestion(name, self.targets) or f"; {known}"
            raise UsageError(f"{self.path} has no target {name!r}{hint}")


def read_config(path: Path) -> ConfigFile:
    try:
        # Text pasted from a web page is often indented with no-break spaces.
        shared = tomllib.loads(read_text(path).replace("\xa0", " "))
    except tomllib.TOMLDecodeError as error:
        hint = "; put text with backslashes in 'single quotes'" if "\\" in str(error) else ""
        raise UsageError(f"{path} is not valid TOML: {error}{hint}") from error
    targets = shared.pop("targets", {})
    if not isinstance(targets, dict) or not all(isinstance(t, dict) for t in targets.values()):
        raise UsageError(f"{path}: write each target as a table, headed [targets.NAME]")
    return ConfigFile(path, shared, targets)
