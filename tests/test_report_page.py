"""The report's page in headless Chromium, and its graph in Graphviz."""

import io
import os
import random
import shutil
import subprocess
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from rushlight.diagnose.report import dot
from rushlight.diagnose.report.page import render, render_framed

MIB = 2**20
KINDS = ["weights", "gradients", "optimizer state", "saved for backward", "other"]
AXIS_WIDTH = 62
MARKUP = """</script><!--<script>document.title=1</script><img src=x>"'&amp; $style \\N שלום \\"""
UNSHOWABLE, ESCAPED = "\u2028\ud800\0\u202e", r"\u2028\ud800\x00\u202e"


def program(name):
    path = shutil.which(name)
    if path is None:
        (pytest.fail if os.environ.get("RUSHLIGHT_REQUIRE_PROGRAMS") else pytest.skip)(f"{name} is not on PATH")
    return path


def timeline(saved, device="cpu", budget=None):
    """A moment each second, with 10 MiB of weights and `saved` MiB in the graph."""
    count = len(saved)
    return {
        "device": device,
        "time": [float(moment) for moment in range(count)],
        "exact": [1] * count,
        "bytes": [[10 * MIB] * count, [0] * count, [0] * count, [size * MIB for size in saved], [0] * count],
        "budget": [budget] * count,
        "evicted": [0] * count,
        "phase": [0] * count,
        "step": [0] * count,
        "line": [1] * count,
        "held": [[1, size * MIB, 0, 8 * MIB] for size in saved],
    }


def node(name, inputs=(), saved=0, leaf=False, module="net.fc"):
    return {
        "name": name,
        "leaf": leaf,
        "shape": [4, 8],
        "line": 1,
        "module": module,
        "saved_bytes": saved,
        "inputs": list(inputs),
    }


def sample(word="", **changes):
    """A small run, with `word` at the start of every string that comes from the user."""
    finding = {
        "kind": "leak",
        "file": word + "train.py",
        "line": 9,
        "holder": word + "total",
        "bytes": 3 * MIB,
        "message": word + "History piles up.",
        "fix": word + "Add loss.item().",
        "source": [(8, "optimizer.step()"), (9, word + "total += loss")],
    }
    device = {
        "name": "cpu",
        "peak_bytes": 100 * MIB,
        "peak_reserved_bytes": 110 * MIB,
        "peak_by_kind": {},
        "budget_bytes": 120 * MIB,
        "evicted_bytes": 7 * MIB,
        "spilled_bytes": 2 * MIB,
        "recomputed_bytes": 5 * MIB,
    }
    report = {
        "version": 1,
        "command": [word + "train.py", "--name", "a b"],
        "outcome": "failed",
        "error": word + "OutOfMemoryError: no room\n  second line",
        "seconds": 10.0,
        "operations": 1234,
        "steps": 1,
        "peak_bytes": 100 * MIB,
        "devices": [device],
        "findings": [finding],
    }
    nodes = [
        node(word + "net.fc.weight", leaf=True),
        node(word + "MmBackward0", [0], MIB, module=word + "net.fc"),
        node("TanhBackward0", [1], 4 * MIB, module="net.act"),
        node("AddBackward0", [1, 2]),
    ]
    return {
        "report": report,
        "kinds": KINDS,
        "lines": [
            {"file": "/home/" + word + "train.py", "line": 3, "source": word + "net = Net()"},
            {"file": "/home/" + word + "train.py", "line": 6, "source": word + "loss = net(x)"},
        ],
        "holdings": [
            {"kind": 0, "line": 0, "holder": word + "net.fc.weight"},
            {"kind": 3, "line": 1, "holder": "the graph"},
        ],
        "timelines": [timeline([10, 20, 30, 40, 50, 60, 90, 30, 20, 15, 12], budget=120 * MIB)],
        "graph": {"nodes": nodes, "omitted": 0, "saved_bytes": 5 * MIB},
    } | changes


@pytest.fixture(scope="module")
def browser():
    path = program("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def visit(browser, tmp_path):
    """Opens a page from a file. It must make no request and log no error."""
    tabs, problems = [], []

    def visit(page, width=1200, **options):
        file = tmp_path / f"report{len(tabs)}.html"
        file.write_text(render(page), encoding="utf-8")
        tab = browser.new_page(viewport={"width": width, "height": 1000}, **options)
        tabs.append(tab)
        tab.on("pageerror", problems.append)
        tab.on("console", lambda message: problems.append(message.text))
        tab.on("request", lambda request: request.url == file.as_uri() or problems.append(request.url))
        tab.goto(file.as_uri())
        tab.wait_for_selector("#graph")
        return tab

    visit.problems = problems
    yield visit
    for tab in tabs:
        tab.close()
    assert not problems


def point(tab, fraction):
    box = tab.locator("#chart").bounding_box()
    return box["x"] + AXIS_WIDTH + fraction * (box["width"] - AXIS_WIDTH), box["y"] + 100


def view_range(tab):
    start, _, _, end, _ = tab.inner_text("#range").split()
    return float(start), float(end)


def painted(tab, *colours):
    """For each of the style sheet's colours, where the plot has it."""
    pixels = np.asarray(Image.open(io.BytesIO(tab.locator("#chart").screenshot())).convert("RGB"))[:, AXIS_WIDTH:]
    read = "name => getComputedStyle(document.body).getPropertyValue('--' + name)"
    wanted = [list(bytes.fromhex(tab.evaluate(read, colour)[1:])) for colour in colours]
    return [(pixels == colour).all(axis=2) for colour in wanted]


def scrolls_sideways(tab):
    return tab.evaluate("document.documentElement.scrollWidth > document.documentElement.clientWidth")


def test_summary_findings_and_the_peak(visit):
    tab = visit(sample())
    assert tab.inner_text("h1") == "train.py --name 'a b'"
    assert tab.inner_text("#outcome") == "Failed"
    assert tab.inner_text("#error") == "OutOfMemoryError: no room\n  second line"
    figures = tab.locator("header dd").all_inner_texts()
    assert figures == ["cpu", "100.0 MiB", "110.0 MiB", "120.0 MiB", "7.0 MiB", "5.0 MiB", "2.0 MiB"]
    expect(tab.locator(".finding summary")).to_have_text("leak train.py:9 held by total 3.0 MiB")
    assert tab.inner_text(".culprit code") == "total += loss"
    assert tab.inner_text(".fix") == "Fix Add loss.item()."

    assert tab.inner_text("#moment-title") == "100.0 MiB at the peak"
    assert [row.locator("td").all_text_contents() for row in tab.locator("#holdings tbody tr").all()] == [
        ["90.0 MiB", "saved for backward", "the graph", "train.py:6", "loss = net(x)"],
        ["8.0 MiB", "weights", "net.fc.weight", "train.py:3", "net = Net()"],
        ["2.0 MiB", "all the rest", "", "", ""],
    ]


def test_the_policy_stops_foreign_scripts_and_loads(visit):
    tab = visit(sample())
    blocked = tab.evaluate("""() => new Promise((resolve) => {
        const seen = [];
        document.addEventListener("securitypolicyviolation", (event) => {
            if (seen.push(event.effectiveDirective) === 2) resolve(seen.sort());
        });
        setTimeout(resolve, 5000, seen);
        document.body.append(Object.assign(document.createElement("script"), {text: "1"}));
        new Image().src = "data:,";
    })""")
    assert blocked == ["img-src", "script-src-elem"]
    visit.problems.clear()


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_the_chart_is_drawn_to_scale(visit, scheme):
    moments = timeline([30, 30, 70, 70, 70], budget=120 * MIB)
    moments["exact"][3] = 0
    moments["evicted"][2] = MIB
    moments["phase"][1] = 2
    tab = visit(sample(timelines=[moments]), color_scheme=scheme)
    weights, saved, budget, evicted, optimizer = painted(tab, "kind-0", "kind-3", "bad", "evicted", "optimizer")
    width = weights.shape[1]
    first, second, third, coarse = (int(width * fraction) for fraction in (0.15, 0.3, 0.55, 0.85))
    per_mib = saved[:, third].sum() / 70
    assert per_mib > 1
    assert saved[:, first].sum() == pytest.approx(30 * per_mib, abs=2)
    assert weights[:, first].sum() == pytest.approx(10 * per_mib, abs=2)
    floor = weights[:, first].nonzero()[0].max()
    assert floor - budget.sum(axis=1).argmax() == pytest.approx(120 * per_mib, abs=4)
    assert 0 < saved[:, coarse].sum() < 0.9 * saved[:, third].sum()  # Hatched.
    assert evicted.nonzero()[1].mean() == pytest.approx(width / 2, abs=6)
    assert optimizer[floor:, second].sum() > 10 > optimizer[floor:, first].sum()


def test_a_far_budget_does_not_flatten_the_chart_and_devices_can_be_chosen(visit):
    tab = visit(sample(timelines=[timeline([90, 90], "cuda:0", 64 * 1024 * MIB), timeline([10, 20], "cuda:1")]))
    assert tab.inner_text("#budget-note") == "The budget, 64.0 GiB, is far above this chart."
    assert painted(tab, "kind-3")[0][:, 300].sum() > 180
    tab.select_option("#device", "cuda:1")
    assert tab.inner_text("#moment-title") == "30.0 MiB at the peak"
    expect(tab.locator("#budget-note")).to_be_hidden()


def test_phases_are_drawn_only_where_steps_are_wide_enough(visit):
    moments = timeline([20, 10] * 400) | {"phase": [2, 0] * 400, "step": [moment // 2 for moment in range(800)]}
    tab = visit(sample(timelines=[moments]))
    assert painted(tab, "optimizer")[0].sum() < 100
    for _ in range(2):
        tab.click("#zoom-in")
    assert painted(tab, "optimizer")[0].sum() > 5000


def test_mouse_and_keys(visit):
    tab = visit(sample())
    title = tab.locator("#moment-title")
    whole = view_range(tab)
    tab.mouse.click(*point(tab, 0.25))
    expect(title).to_have_text("40.0 MiB in use")
    expect(tab.locator("#holdings td").first).to_have_text("30.0 MiB")
    for key, size in [("ArrowRight", 50), ("End", 22), ("ArrowLeft", 25), ("Home", 20), ("p", 100)]:
        tab.keyboard.press(key)
        assert title.inner_text().startswith(f"{size}.0 MiB")

    tab.mouse.move(*point(tab, 0.4))
    tab.mouse.down()
    tab.mouse.move(*point(tab, 0.2))
    tab.mouse.up()
    assert view_range(tab) == pytest.approx((2, 4), abs=0.05)
    tab.keyboard.press("p")
    assert view_range(tab) == pytest.approx((5.5, 7.5), abs=0.05)
    tab.keyboard.press("+")
    assert view_range(tab) == pytest.approx((6, 7), abs=0.05)
    tab.click("#overview", position={"x": AXIS_WIDTH + 1, "y": 10})
    assert view_range(tab) == pytest.approx((0, 1), abs=0.05)
    tab.click("#zoom-reset")
    assert view_range(tab) == whole

    tab.mouse.move(*point(tab, 0.5))
    tab.mouse.wheel(0, -231)
    expect(tab.locator("#zoom-reset")).to_be_enabled()
    assert view_range(tab) == pytest.approx((2.5, 7.5), abs=0.1)
    tab.click("#by-moment")
    assert tab.inner_text("#range") == "moments 1 to 11"


def test_fingers_on_a_narrow_screen(visit):
    tab = visit(sample(), width=360, has_touch=True)
    assert not scrolls_sideways(tab)
    tab.locator("#chart").scroll_into_view_if_needed()
    tab.touchscreen.tap(*point(tab, 0.15))
    expect(tab.locator("#moment-title")).to_have_text("30.0 MiB in use")
    session = tab.context.new_cdp_session(tab)

    def swipe(before, after):
        for kind, fractions in (("touchStart", before), ("touchMove", after), ("touchEnd", [])):
            points = [dict(zip("xy", point(tab, fraction), strict=True)) for fraction in fractions]
            session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
        return view_range(tab)

    assert swipe([0.3, 0.7], [0.1, 0.9]) == pytest.approx((2.5, 7.5), abs=0.1)
    assert swipe([0.3], [0.7]) == pytest.approx((0.5, 5.5), abs=0.1)


def test_the_graph(visit):
    tab = visit(sample())
    names = tab.locator("#nodes .name > span")
    assert names.all_inner_texts() == ["MmBackward0", "TanhBackward0", "AddBackward0"]
    first = tab.locator("#node-0 > :not(svg)").all_text_contents()
    assert first == ["MmBackward0net.fc.weight", "4\u00d78", "1.0 MiB", "net.fc", "train.py:6"]
    # Two halves of each short edge, and the long one that leaves, passes and arrives.
    assert [tab.locator(f"#node-{row} path").count() for row in range(3)] == [2, 3, 2]
    tab.click("#node-2")
    assert tab.locator("#node-detail button").all_inner_texts() == ["AddBackward0", "MmBackward0", "TanhBackward0"]
    tab.keyboard.press("ArrowUp")
    expect(tab.locator("[aria-selected=true]")).to_contain_text("TanhBackward0")
    tab.click("#by-size")
    assert names.all_inner_texts() == ["TanhBackward0", "MmBackward0", "AddBackward0"]
    tab.fill("#filter", "NET.ACT")
    assert names.all_inner_texts() == ["TanhBackward0"]
    assert tab.locator("#graph-totals span").all_inner_texts() == ["4.0 MiB saved for backward", "1 of 3 nodes"]


def test_users_text_stays_text(visit):
    tab = visit(sample(MARKUP + UNSHOWABLE + "W" * 100_000), width=360)
    places = "#error, .finding .place, summary span code, .message, .fix span, .culprit code, #node-0 .module"
    cells = "#holdings tr:nth-child(2) td:is(:nth-child(3), :nth-child(5)), #node-0 .name > *"
    texts = tab.locator(f"{places}, {cells}").all_text_contents()
    assert len(texts) == 11
    for text in texts:
        assert text.startswith(MARKUP + ESCAPED + "WWW")
        assert text.removesuffix(":9").endswith("…")
    assert "</script><!--" in tab.inner_text("h1")
    assert tab.title().endswith("Rushlight")
    assert tab.locator("script").count() == 2
    assert tab.locator("img").count() == 0
    assert not scrolls_sideways(tab)


def test_a_run_that_did_nothing(visit):
    page = sample(timelines=[timeline([])], graph={"nodes": [], "omitted": 0, "saved_bytes": 0}, lines=[], holdings=[])
    page["report"] |= {"outcome": "finished", "error": None, "devices": [], "findings": []}
    assert visit(page).locator(".calm:visible, #error, canvas:visible, button:visible").all_inner_texts() == [
        "Rushlight noticed no mistake in this run.",
        "No memory was allocated.",
        "No backward pass ran, so there is no graph to show.",
    ]


def test_one_empty_moment_and_one_leaf(visit):
    moments = timeline([0]) | {"bytes": [[0]] * 5, "held": [[]], "line": [-1]}
    graph = {"nodes": [node("x", leaf=True) | {"line": -1, "shape": []}], "omitted": 0, "saved_bytes": 0}
    tab = visit(sample(timelines=[moments], graph=graph))
    tab.click("#zoom-in")
    assert tab.inner_text("#moment-title") == "0 B at the peak"
    assert tab.locator("#nodes .node").all_text_contents() == ["xscalarnet.fc"]


def test_the_largest_report_is_small_and_keeps_its_peak(visit, tmp_path):
    rng = random.Random(0)
    moments = timeline([rng.randrange(1000) for _ in range(12_000)])
    moments["bytes"][3][7777] = 2038 * MIB
    moments["held"] = [[part for _ in range(10) for part in (1, rng.getrandbits(30))] for _ in range(12_000)]
    nodes = [node(f"Op{index}", saved=MIB if index == 4321 else 1) for index in range(4999)]
    graph = {"nodes": [*nodes, node("Stack", range(4999))], "omitted": 17, "saved_bytes": 2 * MIB}
    tab = visit(sample(timelines=[moments] * 8, graph=graph))
    assert (tmp_path / "report0.html").stat().st_size < 6_000_000
    assert tab.inner_text("#moment-title") == "2.0 GiB at the peak"
    expect(tab.locator("#key-coarse")).to_be_visible()  # Eight such devices fit only by merging moments.
    assert "17 older nodes left out" in tab.inner_text("#graph-totals")
    tab.click("#node-detail button:text-is('Op4321')")
    expect(tab.locator("#node-4321")).to_be_in_viewport()
    assert tab.locator("#nodes .node").count() < 50


def drawn_by_graphviz(page):
    """The lines of text in each node and in the caption, and the edges."""
    result = subprocess.run([program("dot"), "-Tsvg"], input=dot.render(page).encode(), capture_output=True, check=True)
    groups = ElementTree.fromstring(result.stdout).findall(".//{*}g")
    return {group.findtext("{*}title"): [text.text for text in group.findall("{*}text")] for group in groups}


def test_dot_has_each_node_and_edge():
    drawn = drawn_by_graphviz(sample())
    assert drawn["step"] == ["5.0 MiB saved for backward"]
    assert drawn["n2"] == ["TanhBackward0", "[4, 8]", "saves 4.0 MiB", "net.act", "/home/train.py:6"]
    assert {name for name in drawn if "->" in name} == {"n0->n1", "n1->n2", "n1->n3", "n2->n3"}


def test_dot_keeps_users_text_as_text():
    page = sample(MARKUP + UNSHOWABLE + "W" * 100_000)
    page["graph"]["nodes"][2]["name"] = MARKUP
    drawn = drawn_by_graphviz(page)
    assert drawn["n1"][0].startswith(MARKUP + ESCAPED + "WWW")
    assert drawn["n2"][:2] == [MARKUP, "[4, 8]"]


def test_dot_without_a_graph():
    drawn = drawn_by_graphviz(sample(graph={"nodes": [], "omitted": 0, "saved_bytes": 0}))
    assert drawn == {"step": ["No backward pass ran"]}


def test_in_a_notebooks_cell_it_draws_and_cannot_reach_the_notebook(browser):
    page, problems = sample(MARKUP), []
    page["lines"][1]["file"] = "Cell In[7]"
    with browser.new_page(viewport={"width": 1000, "height": 1100}) as tab:
        tab.on("pageerror", problems.append)
        tab.on("console", lambda message: problems.append(message.text))
        tab.set_content(f"<title>notebook</title>{render_framed(page)}")
        frame = tab.frame_locator("iframe")
        expect(frame.locator("#holdings")).to_contain_text("Cell In[7], line 6")
        expect(frame.locator(".message")).to_have_text(MARKUP + "History piles up.")
        assert tab.evaluate("document.querySelector('iframe').contentDocument") is None
        assert tab.locator("body > *").count() == 1 and frame.locator("a").count() == 0 and not problems
