"""`bqsync verify`."""

from dataclasses import replace
from pathlib import Path

from bqsync.cli import exit_codes, output
from bqsync.cli.advice import find_repair
from bqsync.cli.logs import Logs
from bqsync.cli.options import GUARDING, MOVING, SELECTING, command
from bqsync.config.spec import Spec
from bqsync.model.proof import Verdict


@command(
    unused=(*MOVING, *GUARDING, "dst_location", "do_day_partition_deep_check"),
    common=(*SELECTING, "only", "check_depth", "days_before_latest_day", "max_bytes_billed"),
)
def verify(
    spec: Spec, logs: Logs, report: Path | None = output.REPORT, as_json: bool = output.JSON
) -> int:
    """Prove that each destination equals its source, or say where not.

    Writes nothing, and works on a copy made by any tool. By default every column of every
    partition is hashed on both sides, which is billed. Exits 0 if all is equal, 3 if anything
    differs, and 1 if anything could not be checked.

    Example:
        bqsync verify shop.sales=shop-dr.sales --report proof.html
    """
    output.check_report_path(report)
    from bqsync import api
    from bqsync.cli.progress import showing_progress
    from bqsync.report.sync import documents, html, terminal

    with showing_progress(live=logs.has_terminal) as on_progress:
        proof = api.verify(spec, on_progress=on_progress)
    names = [each.source for each in proof.objects if each.verdict is Verdict.DIFFERENT]
    repair = find_repair(spec, logs.arguments, names, proof.cost)
    proof = replace(proof, cost=repair.cost)
    is_saved = not report or output.save_report(report, html.proof_page(proof))
    document = documents.proof_document(proof) | {"repair": repair.command}
    logs.totals(document)
    if as_json:
        output.print_document(document)
    else:
        terminal.show_proof(proof, output.console())
        repair.show()
    return exit_codes.OF_VERDICT[proof.verdict] if is_saved else exit_codes.FAILED
