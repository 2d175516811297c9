"""The page, used in a real browser with no network."""

import shutil
from contextlib import contextmanager
from dataclasses import replace

import pytest
from playwright.sync_api import expect, sync_playwright

from support import EXAMPLES, parse_function
from sure_ir.reference.figures import Timeline
from sure_ir.reference.graph import Graph
from sure_ir.tools import run
from sure_ir.view import Scene, render_page

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
FLAGS = [
    "--disable-gpu",
    "--enable-unsafe-swiftshader",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
PATIENCE_MS = 90_000

pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="chromium is not on the PATH")
expect.set_options(timeout=PATIENCE_MS)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=FLAGS)


@pytest.fixture
def viewing(browser):
    @contextmanager
    def viewing(path):
        page = browser.new_page(viewport={"width": 760, "height": 560}, offline=True)
        page.set_default_timeout(PATIENCE_MS)
        errors, requests = [], []
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda message: message.type == "error" and errors.append(message.text))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(path.as_uri())
        page.wait_for_selector("body[data-ready]")
        yield page
        page.close()
        assert (errors, requests) == ([], [path.as_uri()])

    return viewing


def drawn(page, phase):
    """The hover texts of the points that are drawn in this phase."""
    traces = page.evaluate("document.getElementById('domain').data.map(t => [t.meta?.phase, t.text])")
    return sorted(text for its_phase, texts in traces if its_phase == phase for text in texts)


def settle(page):
    page.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")


def label_place(page, text):
    settle(page)
    box = page.locator("#domain .annotation-text", has_text=text).bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def test_scrub_toggle_hover_orbit_and_play(viewing, tmp_path):
    path = tmp_path / "copy.html"
    assert run.main([str(EXAMPLES / "copy.sure"), "--backend=reference", "--tau=1,1", f"--view={path}"]) == 0
    with viewing(path) as page:
        expect(page.locator("#axes")).to_be_hidden()
        expect(page.locator("#domain .annotation-text")).to_have_text(["X → x (0,-1)", "Y (0,1)"])
        chart = page.evaluate("document.getElementById('chart').data.map(t => [t.name, t.y])")
        assert dict(chart) == {"parallelism": [1, 2, 2, 2, 1], "live values": [1, 2, 2, 2, 1]}

        page.locator("#step").fill("3")
        expect(page.locator("#now")).to_have_text("t = 3: 2 firing, 2 live")
        assert drawn(page, "firing") == ["x(2,1)<br>t = 3", "x(3,0)<br>t = 3"]
        assert drawn(page, "live") == ["x(2,0)<br>t = 2"]

        page.get_by_label("x", exact=True).uncheck()
        expect(page.locator("#now")).to_have_text("t = 3: 0 firing, 0 live")
        assert drawn(page, "firing") == drawn(page, "idle") == []
        page.get_by_label("x", exact=True).check()

        before = label_place(page, "Y (0,1)")
        page.mouse.move(120, 200)
        page.mouse.down()
        for x in (100, 80, 60):
            page.mouse.move(x, 200)
            settle(page)
        page.mouse.up()
        orbited = label_place(page, "Y (0,1)")
        assert orbited != pytest.approx(before, abs=5)

        page.get_by_role("button", name="Play").click()
        expect(page.locator("#now")).not_to_contain_text("t = 3")
        page.get_by_role("button", name="Pause").click()
        expect(page.locator("#play")).to_have_text("Play")
        assert label_place(page, "Y (0,1)") == pytest.approx(orbited, abs=2)

        # plotly says where a point is on the screen only by putting a label there.
        mark = "{x: 3, y: 0, z: 0, text: 'here', showarrow: false}"
        page.evaluate(f"Plotly.relayout('domain', {{'scene.annotations': [{mark}]}}).then(() => null)")
        page.mouse.move(*label_place(page, "here"), steps=2)
        expect(page.locator("#domain .hovertext")).to_have_text("x(3,0)t = 3")


def test_systems_axes_and_names_that_look_like_markup(viewing, tmp_path):
    function = parse_function("""
        system first ((i) | 0 <= i < 2) { x(i) = i; }
        output internal T[2] region ((i) | 0 <= i < 2) : T[i] = x(i);
        system second ((i,j,k,l) | 0 <= i,j,k < 2, 0 <= l < 5) { y(i,j,k,l) = l; }
        input ((i,j,k,l) | 0 <= i,j,k < 2, l = -1) : y(i,j,k,l) = T[i];""")
    name = "</script><b>$data&amp;"
    first, second = function.systems
    second = second.with_definitions(replace(definition, target=name) for definition in second.definitions)
    scenes = [
        Scene(system, Timeline.free(Graph(system, 100)), "free", [normal])
        for system, normal in ((first, None), (second, (0, 0, 0, -1)))
    ]
    path = tmp_path / "two.html"
    path.write_text(render_page("<i>two", scenes), encoding="utf-8")
    with viewing(path) as page:
        expect(page.locator("h1")).to_have_text("<i>two")
        page.get_by_label("System").select_option(label="second")
        expect(page.locator("#variables")).to_have_text(name)
        page.locator("#axes select").last.select_option(label="l")
        expect(page.locator("#domain .annotation-text")).to_have_text([f"T → {name} (0,0,0,-1)"])
        heights = page.evaluate("document.getElementById('domain').data.flatMap(t => t.meta ? t.z : [])")
        assert {round(height) for height in heights} == set(range(5))
        assert page.locator("b, i").count() == 0
