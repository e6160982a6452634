"""Running a site from the live page."""

import re
import signal

import httpx
import pytest
from browsing import chromium, opened, press, tab_to
from cameras import mjpeg_camera, wait_for
from playwright.sync_api import expect
from sites import Scene, site_file
from support import needs_program, serving

pytestmark = needs_program("chromium")
TOKEN = "0123456789abcdef"


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def process(model, tmp_path_factory):
    # A random model is in doubt between two classes that have the same description.
    more = '[cameras.drive.regions.whole]\nclasses = {"<i>a</i>" = "x", b = "x", c = "x"}\n'
    with mjpeg_camera([Scene("red", "blue")]) as address:
        config = site_file(tmp_path_factory.mktemp("site"), address, more)
        with serving("--config", config, "--model", model, ACCLIMATE_TOKEN=TOKEN) as process:
            yield process


@pytest.fixture
def page(browser, process):
    with opened(browser, process.address, TOKEN, has_touch=True) as page:
        expect(page.get_by_text("left: red")).to_be_visible()
        expect(page.get_by_role("img", name="The picture of drive")).to_have_js_property("naturalWidth", 96)
        yield page


def region(process, name):
    site = httpx.get(f"{process.address}/site", headers={"Authorization": f"Bearer {TOKEN}"}, trust_env=False).json()
    return next((found for found in site["cameras"][0]["regions"] if found["name"] == name), None)


def button(page, name):
    return page.get_by_role("button", name=name)


def drag_a_finger(page, points):
    touch = page.context.new_cdp_session(page)
    for kind, point in zip(("touchStart", "touchMove"), points, strict=True):
        touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [dict(zip("xy", point, strict=True))]})
    touch.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})


def drag_the_mouse(page, points):
    page.mouse.move(*points[0])
    page.mouse.down()
    page.mouse.move(*points[1])
    page.mouse.up()


@pytest.mark.parametrize("drag", [drag_a_finger, drag_the_mouse])
def test_a_region_is_drawn_and_deleted(page, process, drag):
    button(page, "Add region to drive").click()
    expect(page.locator("#canvas-picture")).to_have_js_property("naturalWidth", 96)
    area = page.locator("#canvas-picture").bounding_box()
    drag(page, [(area["x"] + x * area["width"], area["y"] + y * area["height"]) for x, y in ((0.8, 0.9), (0.2, 0.1))])
    page.get_by_label("Name", exact=True).fill("left")
    page.get_by_label("What it may show").fill("open, shut")
    button(page, "Save").click()
    expect(page.get_by_role("dialog")).to_contain_text("has a region left already")
    page.get_by_label("Name", exact=True).fill("Front door")
    button(page, "Save").click()
    expect(page.get_by_text(re.compile("front-door: (open|shut)"))).to_be_visible()
    assert region(process, "front-door")["box"] == pytest.approx([0.2, 0.1, 0.8, 0.9], abs=0.03)
    page.on("dialog", lambda dialog: dialog.accept())
    button(page, "Edit front-door").click()
    button(page, "Delete region").click()
    expect(button(page, "Edit front-door")).to_have_count(0)


def test_a_region_is_changed_by_keyboard_alone(page, process):
    press(page, button(page, "Edit right"))
    tab_to(page, page.get_by_label("Left", exact=True))
    page.keyboard.type("55")
    page.keyboard.press("Enter")
    expect(button(page, "Edit right")).to_be_focused()
    assert region(process, "right")["box"] == [0.55, 0, 1, 1]


def test_one_tap_teaches_the_other_class_and_can_be_undone(page, process):
    button(page, "Wrong label in left").tap()
    expect(page.get_by_text("Taught left: blue")).to_be_visible()
    expect(page.get_by_text("left: blue", exact=True)).to_be_visible()
    press(page, button(page, "Undo"))
    expect(page.get_by_text("left: red")).to_be_visible()
    assert region(process, "left")["examples"] == 2


def test_events_and_doubts_teach_by_keyboard_alone(page, process):
    settled = wait_for(lambda: region(process, "whole")["label"])  # Rounding decides which of the three it is.
    press(page, page.get_by_role("link", name="Teach"))
    tab_to(page, page.get_by_role("list", name="Least sure").get_by_role("button", name="<i>a</i>"))
    page.keyboard.press("2")
    expect(page.get_by_role("list", name="Examples of drive.whole")).to_contain_text("b")
    press(page, page.get_by_role("list", name="Examples of drive.whole").get_by_role("button"))
    wait_for(lambda: region(process, "whole")["examples"] == 0)

    press(page, page.get_by_role("link", name="Events"))
    page.get_by_label("Show", exact=True).select_option(label=f"drive, whole: {settled}")
    timeline = page.get_by_role("list", name="Timeline")
    expect(timeline).not_to_contain_text("left")
    expect(timeline.get_by_role("img").first).to_have_js_property("naturalWidth", 96)
    press(page, timeline.get_by_role("button").first)
    expect(page.get_by_role("dialog", name="What does it show?")).to_be_visible()
    page.keyboard.press("3")
    expect(page.get_by_text("Taught whole: c")).to_be_visible()


def test_labels_are_marked_as_old_when_the_service_stops(page, process):
    process.send_signal(signal.SIGSTOP)
    try:
        expect(page.get_by_text("these labels are old")).to_be_in_viewport()
        expect(page.get_by_text("left: red")).to_be_hidden()
    finally:
        process.send_signal(signal.SIGCONT)
    expect(page.get_by_text("left: red")).to_be_visible()
