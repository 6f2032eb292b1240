"""`bqsync dbt-sources`."""

import logging
from pathlib import Path

import typer

from bqsync.cli import exit_codes, output
from bqsync.cli.options import MAPPING, MOVING, SELECTING, command
from bqsync.config import values
from bqsync.config.options import Topic, option
from bqsync.config.spec import Spec
from bqsync.errors import BqsyncError

_log = logging.getLogger(__name__)

_OUT = option(None, Topic.OUTPUT, "Write this file instead of printing.", "FILE", values.path)
_UNUSED = (
    *(*MOVING, *MAPPING, Topic.READING, Topic.COMPARISON, Topic.PROTECTION, Topic.WRITING),
    *(Topic.BACKUPS, "dst_location", "price_per_tib", "concurrency"),
)


@command(unused=_UNUSED, common=SELECTING)
def dbt_sources(spec: Spec, out: Path | None = _OUT, as_json: bool = output.JSON) -> int:
    """Write a dbt sources.yml for the destination datasets.

    Tables, views, columns and descriptions are read from the source, so it can be written before
    the first sync.

    Example:
        bqsync dbt-sources shop.sales=shop-eu.sales --out models/sources.yml
    """
    from bqsync import api
    from bqsync.report.dbt_sources import sources_document, sources_yaml

    document = sources_document(api.read_sources(spec))
    if out:
        try:
            out.parent.mkdir(parents=True, exist_ok=True)
            out.write_bytes(sources_yaml(document).encode())
        except OSError as error:
            raise BqsyncError(f"cannot write {out}: {error.strerror}") from error
        _log.info("Wrote %s", out)
    if as_json:
        output.print_result("dbt-sources", ok=True, sources=document["sources"])
    elif not out:
        typer.echo(sources_yaml(document).encode(), nl=False)
    return exit_codes.DONE
