"""The manual's links resolve, and its commands run as printed on the demo's warehouse."""

import re
import shlex
import shutil
from itertools import pairwise
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import yaml
from markdown_it import MarkdownIt

from bqsync.demo.warehouse import Shop

ROOT = Path(__file__).resolve().parents[2]
INDEX = ROOT / "docs/README.md"
STAGING = ROOT / "docs/guides/stage.md"
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
# These serve until they are stopped, and have tests of their own.
ENDLESS = ("sandbox", "demo")


def name(page):
    return page.relative_to(ROOT).as_posix()


def commands(language, text):
    """Yield the arguments of each bqsync command. In a transcript, they follow a prompt."""
    prompt = r"\$ " if language == "console" else ""
    for line in re.findall(rf"^{prompt}bqsync (.*)", text.replace("\\\n", " "), re.MULTILINE):
        arguments = shlex.split(line, comments=True)
        if arguments[0] not in ENDLESS:
            yield arguments


def examples(page):
    """Yield what a reader would save, run or paste, in order."""
    for language, text in BLOCK.findall(page.read_text(encoding="utf-8")):
        if language in ("sh", "console"):
            yield from (("command", arguments) for arguments in commands(language, text))
        elif language == "toml" or (language == "python" and "import " in text):
            yield language, text


@pytest.fixture
def workplace(sandbox, monkeypatch):
    Shop(sandbox.url).open()
    sandbox.create_dataset("shop-eu.sales_eu", "EU")
    monkeypatch.setenv("BQSYNC_ENDPOINT", sandbox.url)
    monkeypatch.setenv("BQSYNC_MASK_SALT", "a long secret text, for the examples")
    sandbox.create_dataset("nyc-us.flights")
    for table in ("flights", "planes"):
        sandbox.create_table(f"nyc-us.flights.{table}", "tailnum:STRING", [{"tailnum": "N14228"}])
    Path("views").mkdir()
    Path("views/orders.sql").write_text("SELECT * FROM shop.sales.orders\n")
    Path("target").mkdir()
    shutil.copy(ROOT / "tests/fixtures/dbt/manifest.json", "target")


@pytest.mark.parametrize("page", [p for p in PAGES if any(examples(p)) and p != STAGING], ids=name)
def test_the_examples_run(page, workplace, bqsync, on_sandbox):
    if page.name == "compare.md":
        assert on_sandbox("sync", "nyc-us.flights=nyc-eu.flights_eu", "--dst-location=EU").code == 0
    for kind, example in examples(page):
        if kind == "toml":
            Path("bqsync.toml").write_text(example, encoding="utf-8")
        elif kind == "python":
            exec(example, {})
        else:
            if example[0] in ("init", "diff"):
                Path("bqsync.toml").unlink(missing_ok=True)  # Each job starts in an empty folder.
            # The last --endpoint wins, so no example can reach another server.
            online = example[0] != "rewrite"
            ran = (on_sandbox if online else bqsync)(*example)
            allowed = (0, 3) if "--exit-code" in example else (0,)
            assert ran.code in allowed, f"bqsync {shlex.join(example)}\n{ran.out}{ran.err}"


def production(sandbox):
    """Create three related tables, and return the personal values planted in them."""
    people = [
        {"id": n, "contact": f"planted{n}@corp.com", "c2": f"+44 7911 1234{n:02}", "plan": "pro"}
        for n in range(16)
    ]
    orders = [{"id": n, "customer_id": n, "note": f"ask {people[n]['contact']}"} for n in range(16)]
    items = [{"order_id": n % 16, "quantity": 1} for n in range(32)]
    sandbox.create_dataset("store.prod")
    for table, schema, rows in (
        ("customers", "id:INT64,contact:STRING,c2:STRING,plan:STRING", people),
        ("orders", "id:INT64,customer_id:INT64,note:STRING", orders),
        ("order_items", "order_id:INT64,quantity:INT64", items),
    ):
        sandbox.create_table(f"store.prod.{table}", schema, rows)
    sandbox.query(
        "ALTER TABLE `store.prod.orders` ADD PRIMARY KEY (id) NOT ENFORCED; "
        "ALTER TABLE `store.prod.order_items` "
        "ADD FOREIGN KEY (order_id) REFERENCES `store.prod.orders` (id) NOT ENFORCED",
        "store",
    )
    return [person[column] for person in people for column in ("contact", "c2")]


def test_the_staging_guide_keeps_its_joins_and_leaks_nothing(
    workplace, sandbox, on_sandbox, monkeypatch
):
    planted, leaks, looked_at = production(sandbox), set(), set()

    def look(_=None, printed=""):
        tables = [t for t in sandbox.tables() if t.startswith("store") and ".prod." not in t]
        looked_at.update(tables)
        held = [printed, sandbox.jobs(), *((sandbox.table(t), sandbox.rows(t)) for t in tables)]
        text = str(held)
        leaks.update(value for value in planted if value in text)

    def run(arguments):
        ran = on_sandbox(*arguments)
        assert ran.code == 0, ran.out + ran.err
        look(printed=ran.out + ran.err + Path("bqsync.toml").read_text(encoding="utf-8"))

    def follow(text):
        for language, block in BLOCK.findall(text):
            if language == "toml":
                Path("bqsync.toml").write_text(block, encoding="utf-8")
            for arguments in commands(language, block) if language == "sh" else ():
                run(arguments)

    # The demo's shop has no personal data, so the guide runs on a store that has.
    text = STAGING.read_text(encoding="utf-8")
    text = text.replace("shop-us.sales", "store.prod").replace("shop-dev", "store-dev")
    guide, _, rolling = text.partition("## A rolling week")
    steps = yaml.safe_load(dict(BLOCK.findall(guide))["yaml"])["jobs"]["data"]["steps"]
    create, destroy = (a for step in steps for a in commands("sh", step.get("run", "")))
    sandbox.after_call.append(look)
    follow(guide)
    with monkeypatch.context() as job:
        job.setenv("PR", "7")
        job.delenv("BQSYNC_MASK_SALT")
        run(create)
        names = [f"store-dev.pr_7.{table}" for table in ("customers", "orders", "order_items")]
        customers, orders, items = map(sandbox.rows, names)
        assert all({"cloneDefinition", "expirationTime"} <= {*sandbox.table(n)} for n in names)
        run(destroy)
    sandbox.after_call.remove(look)

    assert 0 < len(customers) < 16
    assert {row["id"] for row in customers} == {row["customer_id"] for row in orders}
    assert {row["id"] for row in orders} == {row["order_id"] for row in items}
    assert sandbox.dataset("store-dev.pr_7") is None
    assert "expirationTime" in sandbox.table("store-dev.base.customers")
    assert (leaks, sandbox.hook_errors) == (set(), []) and looked_at >= {*names}
    follow(rolling)


def parse(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def links(page):
    """Yield the file and the anchor of each relative link."""
    for block in parse(page):
        for token in block.children or ():
            url = urlsplit(token.attrGet("href") or token.attrGet("src") or "")
            if not url.scheme and (url.path or url.fragment):
                yield (page.parent / (url.path or page.name)).resolve(), url.fragment


def anchors(page):
    """Yield the anchor that GitHub gives each heading."""
    for opening, heading in pairwise(parse(page)):
        if opening.type == "heading_open":
            text = "".join(token.content for token in heading.children)
            yield re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-")


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_links_and_anchors_resolve(page):
    broken = [
        f"{file}#{anchor}"
        for file, anchor in links(page)
        if not file.exists() or (anchor and anchor not in anchors(file))
    ]

    assert broken == []


def test_the_index_lists_every_page():
    listed = {file for file, _ in links(INDEX)}

    assert set(ROOT.glob("docs/**/*.md")) - listed == {INDEX}
