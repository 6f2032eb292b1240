"""The text of the config file that `bqsync init` writes, and the steps that it calls for."""

import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import tomlkit

from bqsync.config.rules import SALT_VARIABLE
from bqsync.config.spec import FILTERS, OPTIONS
from bqsync.model import commands
from bqsync.model.names import DatasetName
from bqsync.model.setup import Setup

_BACKUPS = "bqsync_backups"
_LONGEST_BUCKET = 63
# Each job's heading, and its settings with their comments.
_JOBS: dict[str, tuple[str, dict[str, tuple[object, str]]]] = {
    "replica": (
        "A replica. Run `bqsync sync` on a schedule; `bqsync restore` undoes a run.",
        {"keep_backups": ("7d", "How long a run can be undone.")},
    ),
    "migration": (
        "A migration. Run `bqsync sync` until the day of the move, and then `bqsync cutover`.",
        {},
    ),
    "staging": (
        "Staging. `bqsync scan --write` adds the rules that mask personal data; review them.",
        {
            "require_rules": (True, "No column is copied until a rule masks or keeps it."),
            "access": ("none", "The source's grants stay behind."),
            "allow_overwrite": (True, "Edits in staging are undone, and extra tables dropped."),
        },
    ),
}
# These differ by location, or are never saved.
_NOT_SHARED = ("pairs", "src_location", "dst_location", "endpoint")


@dataclass
class Starter:
    """A config file's `lines`, the `steps` to take before a run, and the targets that it has."""

    lines: list[str] = field(default_factory=list)
    steps: list[str] = field(default_factory=list)
    targets: list[str] = field(default_factory=list)

    @property
    def text(self) -> str:
        return "\n".join(self.lines) + "\n"

    def set(self, name: str, value: object, comment: str = "", *, on: bool = True) -> None:
        line = f"{OPTIONS[name].key if name in FILTERS else name} = {_toml(value)}"
        self.lines += ["", f"# {comment}"] if comment else []
        self.lines.append(line if on else f"# {line}")

    def step(self, what: str, *commands: str) -> None:
        self.steps.append("\n    ".join([what, *commands]))


def starter(
    job: str, setups: Sequence[Setup], given: Mapping[str, Any], manifest: Path | None
) -> Starter:
    """`given` are the options that the user has set. `manifest` is that of a dbt project here."""
    heading, defaults = _JOBS[job]
    file = Starter([f"# {heading}", "# Any option of `bqsync sync --help-all` can be a key here."])
    if len(setups) == 1:
        _add_group(file, job, setups[0], given, is_alone=True)
    for name, (value, comment) in defaults.items():
        if name not in given:
            file.set(name, value, comment)
    if shared := {name: value for name, value in given.items() if name not in _NOT_SHARED}:
        file.lines.append("")
        for name, value in shared.items():
            file.set(name, value)
    patterns = [pair for each in setups for pair in each.group.patterns if pair.is_pattern]
    if job == "replica" and patterns and "exclude_datasets" not in given:
        file.set("exclude_datasets", [f"^{_BACKUPS}_"], "Backups are not copied.")
    if manifest and "dbt_manifest" not in given:
        file.set("dbt_manifest", manifest, "To copy only the dbt project's relations:", on=False)
    if "table_or_views_to_exclude" not in given:
        file.set("table_or_views_to_exclude", ["^tmp_"], "To leave objects out:", on=False)
    for setup in setups if len(setups) > 1 else ():
        ends = dict.fromkeys((setup.group.source, setup.group.destination))
        file.targets.append("-to-".join(ends).lower())
        file.lines += ["", f"[targets.{file.targets[-1]}]"]
        _add_group(file, job, setup, given, is_alone=False)
    if job == "staging":
        file.step(
            "Hashed masks need a secret. Make one, and keep it for every run:",
            f"export {SALT_VARIABLE}=$(openssl rand -hex 16)",
        )
    return file


def _add_group(
    file: Starter, job: str, setup: Setup, given: Mapping[str, Any], *, is_alone: bool
) -> None:
    group, first = setup.group, setup.group.pairs[0]
    file.lines += [""] if is_alone else []
    file.set("pairs", [str(pair) for pair in group.patterns])
    if "src_location" in given or (not is_alone and group.patterns != group.pairs):
        file.set("src_location", group.source)
    file.set("dst_location", group.destination)
    if setup.needs_buckets and not given.keys() & {"src_bucket", "dst_bucket"}:
        _add_buckets(file, setup)
    if job == "replica" and "backup_dataset" not in given:
        name = f"{_BACKUPS}_{group.destination.lower().replace('-', '_')}"
        comment = "What a run changes or drops is kept here first. bqsync creates the dataset."
        file.set("backup_dataset", str(DatasetName(first.destination.project, name)), comment)
    _add_mappings(file, setup, given)
    for name in map(str, setup.occupied):
        if job == "staging":
            file.step(f"{name} is not empty: a sync replaces or drops ALL that it holds.")
        else:
            file.step(f"{name} is not empty: `bqsync plan` shows what needs --allow-overwrite.")


def _add_buckets(file: Starter, setup: Setup) -> None:
    group, first = setup.group, setup.group.pairs[0]
    sides = {"src_bucket": (first.source.project, group.source)}
    if group.source != group.destination:
        sides["dst_bucket"] = (first.destination.project, group.destination)
    comment = "Rows pass through Cloud Storage, and are then removed from it."
    creations: list[str] = []
    for option, (project, location) in sides.items():
        suffix = f"-bqsync-{location.lower()}"
        bucket = re.sub(r"[^a-z0-9]+", "-", project.lower())[: _LONGEST_BUCKET - len(suffix)]
        file.set(option, bucket + suffix, "" if creations else comment)
        creations.append(f"{commands.create_bucket(bucket + suffix, location)} --project={project}")
    file.step("Create the buckets, or name your own in the file:", *creations)


def _add_mappings(file: Starter, setup: Setup, given: Mapping[str, Any]) -> None:
    for name, what, mapping, creations in _mappings(setup):
        place = f"in {setup.group.destination}"
        comment = f"The sources use {what}. Name the counterpart of each {place}:"
        file.set(name, [f"{old}={new}" for old, new in mapping.items()], comment, on=False)
        verb = "add them to" if name in given else "fill in"
        file.step(f"Provide the {what} {place}, and {verb} `{name}` in the file:", *creations)


def _mappings(setup: Setup) -> Iterator[tuple[str, str, dict[str, str], list[str]]]:
    """Yield each option that is needed, what it maps, a proposal, and the commands for that."""
    project, location = setup.group.pairs[0].destination.project, setup.group.destination.lower()
    if setup.kms_keys:
        # Cloud KMS has another name for the EU.
        region = "europe" if location == "eu" else location
        ring = f"projects/{project}/locations/{region}/keyRings/bqsync"
        keys = {key: f"{ring}/cryptoKeys/{key.rpartition('/')[2]}" for key in setup.kms_keys}
        creations = [f"gcloud kms keyrings create {ring}"]
        for key in dict.fromkeys(keys.values()):
            creations.append(f"gcloud kms keys create {key} --purpose=encryption")
        yield "kms_keys", "keys", keys, [*creations, "bqsync doctor  # prints the grants"]
    if setup.policy_tags:
        tag = f"projects/{project}/locations/{location}/taxonomies/ID/policyTags/ID"
        listing = f"gcloud data-catalog taxonomies list --project={project} --location={location}"
        yield "policy_tags", "policy tags", dict.fromkeys(setup.policy_tags, tag), [listing]
    if setup.connections:
        names = {old: re.split(r"[./]", old)[-1] for old in setup.connections}
        make = "bq mk --connection --connection_type=CLOUD_RESOURCE"
        make += f" --project_id={project} --location={location}"
        mapping = {old: f"{project}.{location}.{name}" for old, name in names.items()}
        yield "connections", "connections", mapping, [f"{make} {n}" for n in names.values()]
    if setup.uris:
        mapping = {uri: f"{uri[:-1]}-{location}/" for uri in setup.uris}
        creations = [
            line
            for old, new in mapping.items()
            for line in (
                f"gcloud storage buckets create {new} --location={location} --project={project}",
                shlex.join(["gcloud", "storage", "rsync", "--recursive", old, new]),
            )
        ]
        yield "uris", "files of external tables", mapping, creations
    if setup.refs:
        suffix = location.replace("-", "_")
        mapping = {old: f"{project}.{old.rpartition('.')[2]}_{suffix}" for old in setup.refs}
        syncs = [f"add {old}={new} to pairs, if it has no copy yet" for old, new in mapping.items()]
        yield "refs", "other datasets that views read", mapping, syncs


def _toml(value: object) -> str:
    if isinstance(value, Mapping):
        value = [f"{old}={new}" for old, new in value.items()]
    if isinstance(value, list | tuple):
        items = [_toml(item or "") for item in value]
        return f"[{', '.join(items)}]"
    if isinstance(value, bool | int | float):
        return tomlkit.item(value).as_string()
    text = value.as_posix() if isinstance(value, Path) else str(value)
    is_literal = "\\" in text and "'" not in text and text.isprintable()
    return tomlkit.string(text, literal=is_literal).as_string()
