"""--html: what the pages hold, and in the large tests what they show in Chromium."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from models import CPU, DIGITS, normal, save_model
from onnx import helper

COMMANDS = {"inspect": CPU, "bench": [*CPU, "--seconds", "0"], "diff": CPU}
MARKUP = [
    "</script><script>document.title = 'ran'</script>",
    "<!--<script><img src=x onerror=\"document.title = 'ran'\">",
    "&amp; {{data}} ${x} \\u003c \u2028 層",
]


def data_of(path="page.html"):
    return json.loads(re.search(r'<script id="data"[^>]*>([^<]*)</script>', Path(path).read_text())[1])


def chain_model(names, skip=2):
    """A product for each name, of which every third also adds an earlier result."""
    nodes, results = [], ["x"]
    for place, name in enumerate(names):
        added = [results[place - skip]] if place % 3 == 2 else []
        nodes.append(
            helper.make_node("Gemm", [results[-1], "w", *added], [f"{name} result"], name, alpha=0.7, beta=0.7)
        )
        results.append(f"{name} result")
    weights = {"w": np.linalg.qr(normal(8, 8))[0] * np.float32(1.3)}
    return save_model(Path("chain.onnx"), nodes, {"x": [2, 8]}, [results[-1]], weights)


@pytest.mark.parametrize("command", COMMANDS)
def test_a_page_holds_the_commands_json_and_needs_nothing_else(kiln, command):
    report = kiln.json(command, chain_model(MARKUP), *COMMANDS[command], "--html", "page.html")
    assert data_of() == {"command": command, "file": "chain.onnx", "report": report}
    assert json.dumps(MARKUP[0]) in json.dumps(report)
    page = Path("page.html").read_text()
    assert page.count("</script") == 2
    assert "default-src 'none'" in page


@pytest.mark.parametrize("command", COMMANDS)
def test_a_page_replaces_no_file_that_is_read(kiln, command):
    before = chain_model(["only"]).read_bytes()
    assert "being read" in kiln(command, "chain.onnx", "--html", "chain.onnx", status=2).stderr
    assert Path("chain.onnx").read_bytes() == before
    assert "nowhere/page.html" in kiln(command, "chain.onnx", "--html", "nowhere/page.html", status=2).stderr


def test_inspect_says_what_each_layer_reads(kiln):
    report = kiln.json("inspect", chain_model("abcdef"), *CPU, "--html", "page.html")
    wiring = [(layer["nodes"], layer["inputs"], layer["reads"]) for layer in report["tunings"][0]["layers"]]
    assert wiring == [
        (["a"], ["x"], []),
        (["b"], [], [0]),
        (["c"], ["x"], [1]),
        (["d"], [], [2]),
        (["e"], [], [3]),
        (["f"], [], [2, 4]),
    ]


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    path = shutil.which("chromium-headless-shell") or shutil.which("chromium")
    assert path, "Chromium is missing: run scripts/setup.sh large"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def opened(kiln, browser):
    """Runs a command, and opens its page. The test fails if that has an error or fetches anything."""
    page, troubles = browser.new_page(viewport={"width": 1400, "height": 900}), []
    page.on("pageerror", troubles.append)
    page.on("console", troubles.append)
    page.on("request", lambda request: request.is_navigation_request() or troubles.append(request))

    def open_page(command, model, *words):
        kiln(command, model, *words, "--html", "page.html", status=None)
        page.goto(Path("page.html").absolute().as_uri())
        return page

    yield open_page
    page.screenshot(path="page.png")
    page.close()
    assert troubles == []


@pytest.mark.large
@pytest.mark.parametrize("command", COMMANDS)
def test_names_stay_text(opened, command):
    model = chain_model(MARKUP).rename("<img src=x>.onnx")
    page = opened(command, model, *COMMANDS[command])
    for row, name in zip(page.locator("tbody tr").all(), MARKUP, strict=True):
        row.click()
        assert name in row.text_content()
        assert name in page.locator(".details").text_content()
    assert page.title() == page.locator("h1").text_content().replace(" <", ": <") == f"kiln {command}: {model}"
    assert (page.locator("img").count(), page.locator("script").count()) == (0, 2)


@pytest.mark.large
@pytest.mark.parametrize("command", COMMANDS)
def test_one_of_2000_layers_can_be_found_and_its_neighbours_seen(opened, command):
    page = opened(command, chain_model([f"layer.{place}" for place in range(2000)]), *COMMANDS[command])
    assert page.locator("tbody tr").count() == 2000
    page.get_by_label("Find").fill("LAYER.1777")
    page.locator("tbody tr", has_text="layer.1777").first.click()
    assert page.locator("tbody tr").count() < 5
    page.get_by_label("Find").fill("")
    page.locator(".rows").press("ArrowDown")
    assert "layer.1778" in page.locator(".details").text_content()
    row, frame = page.locator("tr.chosen").bounding_box(), page.locator(".rows").bounding_box()
    assert frame["y"] < row["y"] < frame["y"] + frame["height"]
    assert page.evaluate("document.documentElement.scrollWidth") <= 1400


@pytest.mark.large
def test_the_graph_shows_each_devices_precisions_and_kernels(opened):
    page = opened("inspect", chain_model("abcdef"), "--device", "cpu", "--precision", "fp16", "--arch", "sm_86")
    for place, (words, tuning) in enumerate(zip(["fp32", "fp16"], data_of()["report"]["tunings"], strict=True)):
        page.get_by_label("Device").select_option(index=place)
        cells = page.locator("tbody tr").nth(1).locator("td").all_text_contents()
        assert cells[3:6] == [words, f"f{words[2:]}[2, 8]", tuning["layers"][1]["kernels"][0]]
        edges = sum(path.get_attribute("d").count("M") for path in page.locator(".edge").all())
        assert edges == sum(len(layer["reads"]) for layer in tuning["layers"]) > 5


@pytest.mark.large
def test_layers_sort_by_time_and_the_chart_leads_to_them(opened):
    page = opened("bench", DIGITS, *COMMANDS["bench"])
    layers = data_of()["report"]["layers"]
    page.get_by_role("button", name="ms", exact=True).click()
    times = [float(text) for text in page.locator("td:nth-child(2)").all_text_contents()]
    assert times == pytest.approx(sorted((layer["ms"] for layer in layers), reverse=True), abs=1e-4)
    assert [path.get_attribute("d").count("M") for path in page.locator(".bars").all()] == [len(layers)] * 2
    page.locator(".chart").click(position={"x": page.locator(".chart").bounding_box()["width"] - 20, "y": 50})
    assert page.locator("tr.chosen td").first.text_content() == str(len(layers))
