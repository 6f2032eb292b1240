"""`bqsync scan`."""

from bqsync.cli import exit_codes, insights, output
from bqsync.cli.options import MAPPING, MOVING, SELECTING, ConfigChoice, command
from bqsync.config.options import Topic, option
from bqsync.config.spec import Spec
from bqsync.errors import UsageError

_UNUSED = (
    *(*MOVING, *MAPPING, Topic.READING, Topic.COMPARISON, Topic.WRITING, Topic.BACKUPS),
    *("reverse", "dst_location", "state_dataset"),
    *("dst_credentials", "dst_impersonate_service_account"),
)


@command(unused=_UNUSED, common=(*SELECTING, "max_bytes_billed"))
def scan(
    spec: Spec,
    chosen: ConfigChoice,
    write: bool = option(
        False, Topic.OUTPUT, "Add a mask or a keep to the config file for each undecided column."
    ),
    dry_run: bool = option(False, Topic.OUTPUT, "Show the cost, and read no value."),
    as_json: bool = output.JSON,
) -> int:
    """Find the columns that hold personal data, in datasets or the sources of pairs.

    It goes by names, policy tags, lineage and a sample of values, which are counted in BigQuery and
    never downloaded. A scan can miss things. --max-bytes-billed is 100GiB unless it is set.

    Example:
        bqsync scan shop.sales
        bqsync scan --target staging --write
    """
    from bqsync import api
    from bqsync.config.load import DEFAULT_PATH
    from bqsync.report.insights import scan as report

    if write and dry_run:
        raise UsageError("--write and --dry-run do not go together; choose one")
    found = api.scan(
        spec,
        dry_run=dry_run,
        on_estimate=lambda cost: insights.print_lines([report.estimate_line(cost)], err=True),
    )
    file = chosen.file or DEFAULT_PATH
    written = api.write_rules(found, spec, file, target=chosen.target) if write else None
    ok = found.ok and not (written and written.undecided)
    if as_json:
        output.print_document(report.scan_document(found, written, ok=ok))
    elif not dry_run:
        insights.print_lines(report.scan_lines(found, written))
    return exit_codes.DONE if ok else exit_codes.FAILED
