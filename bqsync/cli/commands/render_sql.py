"""`bqsync render-sql`."""

import logging
import re
from dataclasses import asdict
from pathlib import Path

import typer

from bqsync.cli import exit_codes, output, sql_files
from bqsync.cli.golden import OutputFolder
from bqsync.cli.options import SELECTING, command
from bqsync.config.options import Topic, option
from bqsync.config.spec import Spec
from bqsync.report.text import one_line

_log = logging.getLogger(__name__)

_WITH_DATA = option(
    False, Topic.OPTIONS, "Move the rows in SQL too. --out then writes numbered files to run."
)
_FULL = option(
    False, Topic.OPTIONS, "Print every definition, whatever the destination holds: golden files."
)
_NUMBERED = re.compile(r"[0-9]{2,}-[\w-]+\.sql")


@command(
    unused=("concurrency", "price_per_tib", "transfer_price_per_gib"),
    common=(*SELECTING, "dst_location"),
)
def render_sql(
    spec: Spec,
    folder: OutputFolder,
    with_data: bool = _WITH_DATA,
    full: bool = _FULL,
    as_json: bool = output.JSON,
) -> int:
    """Print the fingerprint queries and DDL of a sync, in order.

    Nothing is written to BigQuery. The same datasets give the same bytes, so the output can be
    reviewed in a pull request and held as golden files.

    Example:
        bqsync render-sql shop.sales=shop-dr.sales --with-data --out change/
        bqsync render-sql shop.sales=shop-dr.sales --full --check golden/
    """
    return print_sql(spec, folder, as_json=as_json, with_data=with_data, full=full)


def print_sql(
    spec: Spec, folder: OutputFolder, *, as_json: bool, with_data: bool = False, full: bool = False
) -> int:
    from bqsync import api

    script = api.render_sql(spec, with_data=with_data, full=full)
    differences = folder.apply({path: text.encode() for path, text in script.files.items()})
    if with_data and folder.out:
        for stale in (p for p in _earlier_files(folder.out) if p.name not in script.files):
            stale.unlink()
    if as_json:
        output.print_result(
            "render-sql",
            ok=script.ok,
            sql=script.text,
            files=[{"path": path, "sql": text} for path, text in script.files.items()],
            differences=[asdict(difference) for difference in differences],
            problems=script.problems,
            instructions=script.instructions,
        )
    elif folder.path:
        folder.report(len(script.files), differences)
        for line in script.instructions if folder.out else ():
            typer.echo(one_line(line), err=True)
    else:
        sql_files.echo(script.text.encode())
        if with_data and len(script.files) > 1:
            _log.warning("This is several scripts, which run one by one; --out DIR writes each")
    for problem in script.problems:
        _log.error("%s", problem)
    return folder.exit_code(differences) if script.ok else exit_codes.FAILED


def _earlier_files(folder: Path) -> list[Path]:
    """Find the numbered files that bqsync wrote, since someone would run a stale one too."""
    numbered = (path for path in folder.iterdir() if _NUMBERED.fullmatch(path.name))
    return [p for p in numbered if p.is_file() and p.read_bytes().startswith(b"-- bqsync: ")]
