"""An estate moves from the US to the EU, but not while a writer runs."""

from pathlib import Path

from bqsync.demo.warehouse import Shop

PAIR = "shop-us.sales=shop-eu.sales"
MOVE = (PAIR, "--dst-location", "EU", "--src-bucket", "shop-us-staging")
MOVE += ("--dst-bucket", "shop-eu-staging")
CUSTOMERS, WRITER = "shop-us.sales.customers", "etl@shop-us.iam.gserviceaccount.com"
INSERT = f"INSERT `{CUSTOMERS}` (id) VALUES (0)"


def test_an_estate_moves_once_its_writer_has_stopped(sandbox, on_sandbox, clock):
    Shop(sandbox.url).open()
    assert on_sandbox("cutover", *MOVE, "--rehearse").code == 0

    def write(job):
        if "INFORMATION_SCHEMA.PARTITIONS" in str(job) and "shop-us" in str(job["configuration"]):
            sandbox.append_rows(CUSTOMERS, [{"id": 0}])
            sandbox.seed_job(project="shop-us", user=WRITER, query=INSERT, destination=CUSTOMERS)

    sandbox.after_job.append(write)
    failed = on_sandbox("cutover", *MOVE, "--json")
    sandbox.after_job.clear()

    assert (failed.code, failed.document["detached"]) == (1, False)
    assert [(o["name"], o["writers"]) for o in failed.document["obstacles"]] == [
        (CUSTOMERS, [WRITER])
    ]

    clock.sleep(2 * 86_400)
    done = on_sandbox("cutover", *MOVE, "--report", "proof.html")

    assert done.code == 0, done.out
    assert WRITER in done.out
    assert "Checked " in Path("proof.html").read_text(encoding="utf-8")
    verified = on_sandbox("verify", *MOVE, "--json")
    assert (verified.code, verified.document["out_of_scope"]) == (0, [])
    assert on_sandbox("sync", *MOVE).code == 1
    gate = on_sandbox("impact", PAIR, "--since", "1d", "--exit-code")
    assert gate.code == 0, gate.out
