"""`bqsync init`."""

import os
import shlex
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import typer

from bqsync.cli import exit_codes
from bqsync.cli.options import ConfigChoice, command
from bqsync.config import values
from bqsync.config.options import Topic, option
from bqsync.config.spec import SPEC_OPTIONS, DbtOptions, Spec
from bqsync.errors import BqsyncError, UsageError

_JOBS = ("replica", "migration", "staging")
_FOR = option(
    None,
    Topic.OPTIONS,
    "replica keeps backups, migration ends in a cutover, and staging masks. Default: replica.",
    "JOB",
    choices=_JOBS,
    alias="for",
)
_DBT_PROJECT, _MANIFEST = Path("dbt_project.yml"), Path("target/manifest.json")


@command(
    unused=(Topic.SETTINGS, "reverse"),
    common=("dst_location", "src_bucket", "dst_bucket", "table_or_views_to_exclude", "endpoint"),
)
def init(spec: Spec, dbt: DbtOptions, chosen: ConfigChoice, job: str | None = _FOR) -> int:
    """Write a bqsync.toml for a replica, a migration or staging.

    It looks at the datasets, and at a dbt project in this folder, and says which buckets and
    mappings are needed. Any option of a sync that you give is saved too. It asks questions only on
    a terminal, never overwrites a file, and changes nothing in BigQuery.

    Example:
        bqsync init shop.sales=shop-dr.sales
        bqsync init shop.sales=shop-eu.sales --for migration --dst-location EU
    """
    from bqsync import api
    from bqsync.config.load import DEFAULT_PATH
    from bqsync.config.starter import starter

    if os.path.lexists(DEFAULT_PATH):
        raise UsageError(f"{DEFAULT_PATH} exists already; edit it, or move it away first")
    if chosen.file:
        raise UsageError(f"init writes {DEFAULT_PATH}; leave out --config and BQSYNC_CONFIG")
    asks = sys.stdin is not None and sys.stdin.isatty() and sys.stdout.isatty()
    manifest = dbt.dbt_manifest or (_MANIFEST if _DBT_PROJECT.is_file() else None)
    spec = replace(spec, pairs=spec.pairs or _ask_pairs(manifest, asks=asks))
    while not job:
        answer = _ask(f"What is it for: {', '.join(_JOBS)}", _JOBS[0]) if asks else _JOBS[0]
        job = answer.lower() if answer.lower() in _JOBS else None
    if spec.reverse:
        raise UsageError("--reverse is for one run; write the file without it")
    if asks and not spec.dst_location:
        groups = api.location_groups(spec)
        if len(groups) == 1 and groups[0].missing:
            question = f"In which location is {groups[0].missing[0]} to be created"
            spec = replace(spec, dst_location=_ask(question, groups[0].destination))
    file = starter(job, api.setups(spec), _given(spec, dbt), manifest)
    try:
        with DEFAULT_PATH.open("x", encoding="utf-8") as stream:
            stream.write(file.text)
    except OSError as error:
        raise BqsyncError(f"cannot write {DEFAULT_PATH}: {error.strerror}") from error
    typer.echo(f"Wrote {DEFAULT_PATH}, for {'' if job == 'staging' else 'a '}{job}.")
    for step in file.steps:
        typer.echo(f"\n{step}")
    typer.echo("\nNext:")
    words = ["bqsync", *(["scan", "--write"] if job == "staging" else ["doctor"])]
    is_flag = spec.endpoint and spec.endpoint != os.environ.get("BQSYNC_ENDPOINT")
    endpoint = ["--endpoint", str(spec.endpoint)] if is_flag else []
    for target in [["--target", name] for name in file.targets] or [[]]:
        typer.echo(f"    {shlex.join([*words, *target, *endpoint])}")
    return exit_codes.DONE


def _ask(question: str, default: str | None = None) -> str:
    try:
        return str(typer.prompt(question, default)).strip()
    except typer.Abort as error:
        raise BqsyncError("interrupted") from error


def _ask_pairs(manifest: Path | None, *, asks: bool) -> Sequence[str]:
    """Ask for a destination for each dataset that dbt builds, or else for the pairs."""
    built = _dbt_datasets(manifest) if manifest and manifest.is_file() else []
    if not asks:
        pairs = [f"{name}=PROJECT.{name.rpartition('.')[2]}" for name in built]
        example = " ".join(pairs) or "PROJECT.DATASET=PROJECT.DATASET"
        raise UsageError(f"name each source and its destination: bqsync init {example}")
    if not built:
        return values.words(_ask("The datasets, as project.source=project.destination")) or ()
    answers = {name: _ask(f"Copy {name} to (project.dataset; empty to skip)", "") for name in built}
    return [f"{name}={answer}" for name, answer in answers.items() if answer]


def _dbt_datasets(manifest: Path) -> list[str]:
    from bqsync.config.dbt import read_manifest

    nodes = read_manifest(manifest).nodes.values()
    return sorted({str(n.relation.parent) for n in nodes if n.relation and n.kind != "source"})


def _given(spec: Spec, dbt: DbtOptions) -> Mapping[str, Any]:
    """Return the options that are not at their default."""
    given = {n: v for n, each in SPEC_OPTIONS.items() if (v := getattr(spec, n)) != each.default}
    if dbt.dbt_manifest:
        # The selection is saved, and not the relations that it names today.
        given.pop("only", None)
    return given | {name: value for name, value in vars(dbt).items() if value}
