"""`--report` on `impact` and `lineage`."""

import random
import re
from itertools import combinations

import pytest

import bqsync as library
from bqsync.demo import history, warehouse
from bqsync.report.insights.picture import MOST_BOXES, Node, draw

MOVE = "shop.sales=shop-eu.sales_eu"


@pytest.mark.parametrize("command", [("impact", MOVE), ("lineage", "shop.sales")])
def test_names_and_sql_stay_text(bqsync, shop, ran, tmp_path, command):
    ran("CREATE TABLE `shop.bi.<b>t` AS SELECT '<script>' AS s FROM sales.big", user="<u>@x.org")
    path = tmp_path / "page.html"
    assert bqsync(*command, "--report", str(path), "--no-redact").code == 0
    page = path.read_text()
    assert "&lt;script&gt;" in page
    assert "&lt;b&gt;t" in page
    assert not re.search("<script|<b>|<u>|https?://", page)
    links = set(re.findall(r'href="#([^"]*)"', page))
    assert {"d0", "d1"} <= links <= set(re.findall(r' id="([^"]*)"', page))

    bqsync(*command, "--report", str(path), "--redact")
    assert "&lt;script" not in path.read_text()
    assert bqsync(*command, "--report", str(tmp_path / "no" / "page.html")).code == 2
    assert bqsync(*command, "--report", str(path), "--sql-only").code == 2


@pytest.mark.parametrize("seed", range(20))
def test_a_picture_of_any_graph_is_bounded_and_has_no_overlap(seed):
    dice = random.Random(seed)
    nodes = [Node(f"n{n}", "", "", "") for n in range(dice.choice([2, 5, 20, 2_000]))]
    links = {tuple(dice.sample(nodes, 2)): dice.randint(1, 9) for _ in range(2 * len(nodes))}
    picture = draw(links)
    assert len(picture.boxes) <= MOST_BOXES
    assert picture.is_partial == (len(picture.arrows) < len(links))
    for a, b in combinations(picture.boxes, 2):
        assert abs(a.x - b.x) > picture.box_width or abs(a.y - b.y) > picture.box_height
    for box in picture.boxes:
        assert 0 <= box.x <= picture.width - picture.box_width
        assert 0 <= box.y <= picture.height - picture.box_height
    for arrow in picture.arrows:
        source, target = picture.boxes[arrow.source], picture.boxes[arrow.target]
        assert (source.node, target.node) in links
        start, end = int(arrow.path[1:].split()[0]), int(arrow.path.split()[-2])
        assert start - source.x in (0, picture.box_width)
        assert end - target.x in (0, picture.box_width)


def test_the_demo_fills_each_section(bqsync, sandbox, clock, tmp_path):
    sandbox.create_dataset(warehouse.SOURCE)
    sandbox.create_table(f"{warehouse.SOURCE}.revenue", "country:STRING,revenue:NUMERIC")
    history.seed(sandbox, clock.now())
    path = tmp_path / "move.html"
    document = bqsync("impact", *history.PAIRS.split(), "--json", "--report", str(path)).json
    assert len({each["kind"] for each in document["systems"]}) == 8
    assert [len(wave["pairs"]) for wave in document["waves"]] == [1, 2]
    assert len(document["blockers"]) == 2
    assert document["size"]["quietest_hour"] in (3, 4)
    assert 'class="moved' in path.read_text()


SSN = "078-05-1120"


@pytest.fixture
def lookup(shop, ran):
    ran(f"INSERT sales.totals (who) SELECT id FROM sales.orders WHERE ssn = '{SSN}'")


@pytest.mark.usefixtures("lookup")
@pytest.mark.parametrize(
    "command",
    [
        "usage shop.sales",
        "usage shop.sales --json",
        "usage shop.sales --format csv",
        "lineage shop.sales --queries",
        "lineage shop.sales --json",
        "lineage shop.sales --format openlineage",
        "lineage shop.sales --report page.html",
        f"impact {MOVE} --verbose",
        f"impact {MOVE} --json",
        f"impact {MOVE} --report page.html",
    ],
)
def test_literals_are_redacted_unless_asked_for(bqsync, tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)

    def output(*flags):
        result = bqsync(*command.split(), *flags)
        return result.out + result.err + "".join(page.read_text() for page in tmp_path.iterdir())

    hidden = output()
    assert ("ssn = ?" in hidden, SSN in hidden) == (True, False)
    assert SSN in output("--no-redact")


@pytest.mark.usefixtures("lookup")
def test_literals_are_redacted_in_python(shop):
    spec = library.HistorySpec(datasets=["shop.sales"], endpoint=shop.url)
    impact = library.impact(spec, pairs=[MOVE])
    for found in (library.usage(spec), library.lineage(spec), impact.usage, impact.lineage):
        assert ("ssn = ?" in repr(found.queries), SSN in repr(found.queries)) == (True, False)
