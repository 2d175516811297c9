"""The page, used in a real browser with no network."""

import re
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

pytestmark = [pytest.mark.slow, pytest.mark.skipif(CHROMIUM is None, reason="chromium is not on the PATH")]
expect.set_options(timeout=PATIENCE_MS)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=FLAGS)


@pytest.fixture
def viewing(browser):
    @contextmanager
    def viewing(path, width=760):
        page = browser.new_page(viewport={"width": width, "height": 560}, offline=True, has_touch=True)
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


def place_of(page, point):
    """plotly says where a point is on the screen only by putting a label there."""
    mark = {**dict(zip("xyz", point, strict=True)), "text": "here", "showarrow": False}
    page.evaluate("mark => Plotly.relayout('domain', {'scene.annotations': [mark]}).then(() => null)", mark)
    return label_place(page, "here")


def eye(page):
    settle(page)
    return page.evaluate(
        "Object.values(document.getElementById('domain')._fullLayout.scene._scene.getCamera().eye)"
    )


def scrub(page, step):
    page.locator("#step").fill(str(step))
    expect(page.locator("#now")).to_contain_text(f"t = {step}:")


@pytest.fixture(scope="module")
def cube(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cube")
    (folder / "cube.sure").write_text("""
        system ((i,j,k) | 0 <= i,j,k < 3) { x(i,j,k) = x(i,j,k-1); }
        input ((i,j,k) | 0 <= i,j < 3, k = -1) : x(i,j,k) = 1;
        output Y[3][3] ((i,j,k) | 0 <= i,j < 3, k = 2) : Y[i][j] = x(i,j,k);""")
    path = folder / "cube.html"
    assert run.main([str(folder / "cube.sure"), "--backend=reference", "--tau=1,1,1", f"--view={path}"]) == 0
    return path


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
        assert drawn(page, "firing") == ["x(2,1)\nt = 3", "x(3,0)\nt = 3"]
        assert drawn(page, "live") == ["x(2,0)\nt = 2"]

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

        page.mouse.move(*place_of(page, (3, 0, 0)), steps=2)
        expect(page.get_by_role("tooltip")).to_have_text("x(3,0) t = 3")


def test_systems_hidden_axes_and_names_that_look_like_markup(viewing, tmp_path):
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
        expect(page.locator("#faces")).to_contain_text("along l, hidden in this view", timeout=5000)
        page.locator("#axes select").last.select_option(label="l")
        expect(page.locator("#faces")).not_to_contain_text("hidden")
        expect(page.locator("#domain .annotation-text")).to_have_text([f"T → {name} (0,0,0,-1)"])
        heights = page.evaluate("document.getElementById('domain').data.flatMap(t => t.meta ? t.z : [])")
        assert {round(height) for height in heights} == set(range(5))
        assert page.locator("b, i").count() == 0


def touch(page):
    session = page.context.new_cdp_session(page)
    for kind, x in (("touchStart", 200), ("touchMove", 170), ("touchMove", 140), ("touchEnd", None)):
        points = [{"x": x, "y": 200}] if x else []
        session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
        settle(page)


def wheel(page):
    page.mouse.move(200, 200)
    page.mouse.wheel(0, 240)


def drag_out_of_the_plot(page):
    page.mouse.move(400, 200)
    page.mouse.down()
    for x in (440, 480, 600):
        page.mouse.move(x, 200)
        settle(page)
    page.mouse.up()


def arrow_key(page):
    page.locator("#domain").press("ArrowLeft")


def plus_key(page):
    page.locator("#domain").press("+")


@pytest.mark.parametrize("gesture", [touch, wheel, drag_out_of_the_plot, arrow_key, plus_key])
def test_the_camera_stays_where_a_gesture_left_it_until_it_is_reset(viewing, cube, gesture):
    with viewing(cube) as page:
        home = eye(page)
        gesture(page)
        moved = eye(page)
        assert moved != pytest.approx(home, abs=0.02)
        scrub(page, 1)
        assert eye(page) == pytest.approx(moved, abs=0.002)
        page.get_by_role("button", name="Reset view").click(timeout=20_000)
        assert eye(page) == pytest.approx(home, abs=0.002)


def test_hover_names_the_firing_point_behind_an_idle_one(viewing, cube):
    with viewing(cube) as page:
        scrub(page, 2)
        # The input face moves the middle of the scene, so the camera must rise to look along k = 1.
        scene = "document.getElementById('domain')._fullLayout.scene"
        (low, high), aspect = page.evaluate(f"[{scene}.zaxis.range, {scene}.aspectratio.z]")
        z = (1 - (low + high) / 2) / (high - low) * aspect
        along_i = {"eye": {"x": 2, "y": 0, "z": z}, "center": {"x": 0, "y": 0, "z": z}}
        page.evaluate(
            "camera => Plotly.relayout('domain', {'scene.camera': camera}).then(() => null)", along_i
        )
        assert place_of(page, (0, 1, 1)) == pytest.approx(place_of(page, (2, 1, 1)), abs=2)
        page.mouse.move(*place_of(page, (2, 1, 1)), steps=2)
        expect(page.locator("#tip, #domain .hovertext")).to_contain_text("x(0,1,1)", timeout=20_000)


def test_a_window_of_375_pixels(viewing, cube):
    with viewing(cube, width=375) as page:
        assert page.evaluate("document.documentElement.scrollWidth") == 375
        widths = {part: page.locator(part).bounding_box()["width"] for part in ("#domain", "#chart", "aside")}
        assert widths == dict.fromkeys(widths, 375)
        assert page.locator("#step").bounding_box()["width"] > 200


def contrast_with_white(colour, opacity):
    digits = (
        [int(colour[at : at + 2], 16) for at in (1, 3, 5)] if "#" in colour else re.findall(r"\d+", colour)
    )
    channels = [1 - opacity * (1 - int(value) / 255) for value in digits]
    linear = [((c + 0.055) / 1.055) ** 2.4 if c > 0.04045 else c / 12.92 for c in channels]
    return 1.05 / (0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2] + 0.05)


def test_live_is_explained_and_marks_and_text_stand_out(viewing, cube):
    with viewing(cube) as page:
        marks = page.evaluate("""['domain', 'chart'].flatMap(id => document.getElementById(id).data)
            .filter(t => t.marker).map(t => [t.marker.color, t.marker.opacity ?? 1])""")
        assert min(contrast_with_white(*mark) for mark in marks) >= 3
        inks = page.evaluate("""[...document.querySelectorAll('header *, aside *')]
            .map(node => getComputedStyle(node).color)
            .concat(PALETTE, document.getElementById('domain').layout.scene.xaxis.tickfont.color)""")
        assert min(contrast_with_white(ink, 1) for ink in inks) >= 4.5
        assert "live from when it is computed until it is last read" in page.locator("aside").inner_text()


def values_in_transit(page):
    """Each value's name, with its centre on the screen."""
    return dict(
        page.evaluate("""[...document.querySelectorAll('#array .value')].map(node => {
            const { x, y } = node.getBoundingClientRect();
            return [node.textContent, [x, y]];
        })""")
    )


def busy_cells(page):
    return sorted(page.locator("#array .busy title").all_text_contents())


def test_values_move_along_the_links_of_an_array(viewing, tmp_path):
    path = tmp_path / "array.html"
    flags = ["--backend=reference", "--tau=1,1,1", "--projection=0,0,1", f"--view={path}"]
    assert run.main([str(EXAMPLES / "matmul.sure"), *flags]) == 0
    with viewing(path) as page:
        expect(page.locator("#array .cell")).to_have_count(6)
        page.locator("#step").fill("0")
        expect(page.locator("#now")).to_have_text("cycle 0: 1 busy, 3 in transit")
        assert busy_cells(page) == ["cell (0,0): a(0,0,0) b(0,0,0) c(0,0,0)"]
        first = values_in_transit(page)
        page.locator("#step").fill("1")
        expect(page.locator("#now")).to_contain_text("cycle 1: 3 busy")
        second = values_in_transit(page)
        (x, y), (next_x, next_y) = first["a(0,0,0)"], second["a(0,1,0)"]
        assert next_x > x + 20 and next_y == pytest.approx(y, abs=1)

        page.get_by_label("Domain", exact=True).check()
        expect(page.locator("#array")).to_be_hidden()
        expect(page.locator("#now")).to_contain_text("t = ")


def test_a_folded_array_shows_every_word_on_its_way_in_and_out(viewing, tmp_path):
    path = tmp_path / "folded.html"
    flags = ["--backend=reference", "--dtype=i32", "--projection=0,0,1", "--size=2,2", f"--view={path}"]
    assert run.main([str(EXAMPLES / "matmul.sure"), *flags]) == 0
    with viewing(path, width=375) as page:
        expect(page.locator("#array .cell")).to_have_count(4)
        seen = set()
        for cycle in range(int(page.locator("#step").get_attribute("max")) + 1):
            page.locator("#step").fill(str(cycle))
            expect(page.locator("#now")).to_contain_text(f"cycle {cycle}:")
            seen |= values_in_transit(page).keys()
        shapes = {"A": (2, 4), "B": (4, 3), "C": (2, 3)}
        words = {f"{name}[{i}][{j}]" for name, (m, n) in shapes.items() for i in range(m) for j in range(n)}
        assert {name for name in seen if "[" in name} == words
        assert page.evaluate("document.documentElement.scrollWidth") == 375
