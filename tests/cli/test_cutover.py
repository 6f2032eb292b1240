"""What `bqsync cutover` prints, and how it exits."""

from pathlib import Path


def test_a_rehearsal_a_failure_and_a_cutover(shop, sandbox, on_sandbox):
    rehearsal = on_sandbox("cutover", shop, "--rehearse", "--json")
    assert (rehearsal.code, rehearsal.document["detached"]) == (0, False)

    sandbox.create_table("dr.shop.stray", "id:INT64")
    failed = on_sandbox("cutover", shop, "--report", "failed.html")
    assert failed.code == 1
    assert "us.shop.stray: it is only at the destination" in failed.out
    assert "Not cut over" in Path("failed.html").read_text(encoding="utf-8")

    done = on_sandbox("cutover", shop, "--no-remove-deleted-tables", "--report", "proof.html")
    assert done.code == 0
    assert "Not hashed again: 2 of 2 partitions" in done.out
    assert "left out of the cutover: dr.shop.stray" in done.out
    assert "Repoint writers and readers from us.shop to dr.shop" in done.out
    assert "UTC: 2 partitions (20250101, 20250102)" in Path("proof.html").read_text("utf-8")
    assert on_sandbox("sync", shop).code == 1
