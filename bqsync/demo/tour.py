"""The tour that `bqsync demo` gives. It calls what the commands call, against a sandbox."""

import os
import textwrap
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from rich.console import Console

from bqsync import api
from bqsync.config.spec import Spec
from bqsync.demo import history, warehouse
from bqsync.errors import BqsyncError
from bqsync.model.proof import Verdict
from bqsync.model.words import counted
from bqsync.report.diff.views import show_diff
from bqsync.report.sync import terminal
from bqsync.sandbox import Sandbox

_PAIR = f"{warehouse.SOURCE}={warehouse.DESTINATION}"
_BUCKETS = f"--src-bucket {warehouse.SOURCE_BUCKET} --dst-bucket {warehouse.DESTINATION_BUCKET}"
_WIDTH = 80
_NO_PROXY = "no_proxy"


def give_tour(*, keep: bool) -> None:
    """Run the demo. Raises BqsyncError if a sync fails or the copy is not equal."""
    with _loopback_without_proxy(), Sandbox() as sandbox:
        tour = _Tour(sandbox)
        tour.give()
        if keep:
            history.seed(sandbox, time.time())
            tour.suggest_commands()
            with suppress(KeyboardInterrupt):
                threading.Event().wait()
        else:
            tour.say("To try your own commands on this warehouse: bqsync demo --keep")


class _Tour:
    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox = sandbox
        self._shop = warehouse.Shop(sandbox.url)
        self._console = Console(highlight=False, markup=False, emoji=False)
        self._spec = Spec(
            pairs=[_PAIR],
            src_bucket=warehouse.SOURCE_BUCKET,
            dst_bucket=warehouse.DESTINATION_BUCKET,
            dst_location="EU",
            endpoint=sandbox.url,
        )

    def give(self) -> None:
        self.say(
            "This is a simulation: bqsync's real code and Google's real clients, talking to a "
            "local sandbox. Nothing reaches Google, and the costs shown are not real.",
            "yellow",
        )
        self._step("1. A warehouse in the US")
        self._shop.open()
        self.say(
            f"{warehouse.SOURCE} holds {warehouse.DAYS * warehouse.ORDERS_A_DAY:,} orders in "
            f"{warehouse.DAYS} daily partitions, {warehouse.CUSTOMERS} customers, and a view."
        )

        self._step("2. Copy it to the EU")
        self._command(f"bqsync sync {_PAIR} --dst-location EU \\\n    {_BUCKETS}")
        self._sync()
        self.say("The view now reads the EU tables. Only the names in it have changed:")
        self._show_view()

        self._step("3. Change one row, find it, and sync again")
        self._shop.refund_an_order()
        self.say(f"An order from {warehouse.REFUND_DAY} is refunded. No row count changes.")
        self._diff()
        self._sync()
        written = {call.resource for call in self._sandbox.writes if call.job_kind}
        orders = sorted(n for n in written if n.startswith(f"{warehouse.DESTINATION}.orders"))
        self.say(f"The sandbox saw orders written to {', '.join(orders)} only.")

        self._step("4. Sync once more")
        self._sync()
        writes, scanned = len(self._sandbox.writes), self._sandbox.usage.table_bytes_scanned
        self.say(f"The sandbox saw {counted(writes, 'write')}, and {scanned:,} table bytes read.")

        self._step("5. Prove the copy")
        self._command(f"bqsync verify {_PAIR}")
        self._verify()

    def suggest_commands(self) -> None:
        self._step("Your turn")
        self.say("The sandbox stays up until Ctrl-C. In another terminal, try:")
        for line in (
            f"export BQSYNC_ENDPOINT={self._sandbox.url}",
            f"bqsync plan {warehouse.SOURCE}=shop-dr.sales --dst-location US",
            f"bqsync render-sql {warehouse.SOURCE}=shop-dr.sales --dst-location US",
            f"bqsync sync {warehouse.SOURCE}=shop-dr.sales --dst-location US",
            f"bqsync verify {_PAIR} --report proof.html",
            f"bqsync diff {_PAIR} --report diff.html",
            f"bqsync impact {history.PAIRS} --since 7d --report move.html",
            f"bqsync lineage {warehouse.SOURCE} --report lineage.html",
            f"bqsync dbt-sources {_PAIR}",
        ):
            self._console.print(f"  {line}", style="cyan", soft_wrap=True)

    def say(self, text: str, style: str | None = None) -> None:
        wrapped = textwrap.fill(text, min(self._console.width, _WIDTH), break_on_hyphens=False)
        self._console.print(f"{wrapped}\n", style=style, soft_wrap=True)

    def _step(self, title: str) -> None:
        self._console.print(f"{title}\n{'-' * len(title)}", style="bold")

    def _command(self, line: str) -> None:
        self._console.print(f"$ {line}\n", style="cyan", soft_wrap=True)

    def _sync(self) -> None:
        self._sandbox.reset_usage()
        with self._console.status("Syncing"):
            result = api.sync(self._spec)
        terminal.show_sync(result, self._console)
        self._console.print()
        if not result.ok:
            raise BqsyncError("the demo's sync failed, as shown above")

    def _diff(self) -> None:
        tables = [f"{dataset}.orders" for dataset in (warehouse.SOURCE, warehouse.DESTINATION)]
        self._command(f"bqsync diff {' '.join(tables)} \\\n    --key id --ignore items,update_time")
        with self._console.status("Comparing"):
            spec = Spec(pairs=tables, endpoint=self._sandbox.url)
            found = api.diff(spec, key=["id"], ignore=["items", "update_time"])
        show_diff(found, self._console)
        self._console.print()
        if found.counts.changed != 1:
            raise BqsyncError("the demo's diff did not find the changed row, as shown above")

    def _verify(self) -> None:
        with self._console.status("Verifying"):
            proof = api.verify(self._spec)
        terminal.show_proof(proof, self._console)
        self._console.print()
        if proof.verdict is not Verdict.EQUAL:
            raise BqsyncError("the demo's copy is not equal to its source, as shown above")

    def _show_view(self) -> None:
        sql = self._console.render_str(textwrap.indent(self._shop.copied_view(), "    ") + "\n")
        sql.highlight_words(warehouse.DESTINATION.split("."), "bold green")
        self._console.print(sql, soft_wrap=True)


@contextmanager
def _loopback_without_proxy() -> Iterator[None]:
    """A company's proxy cannot reach a sandbox on this machine."""
    before = os.environ.get(_NO_PROXY, "")
    os.environ[_NO_PROXY] = "127.0.0.1"
    try:
        yield
    finally:
        os.environ[_NO_PROXY] = before
        if not before:
            del os.environ[_NO_PROXY]
