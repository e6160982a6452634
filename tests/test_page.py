"""The live page, in real Chromium with a fake camera."""

import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright
from support import needs_program, serving

from acclimate import Classifier

pytestmark = needs_program("chromium")
expect.set_options(timeout=60_000)
TOKEN = "0123456789abcdef"
CLASSES = ["red", "<b>blue</b>"]
LABEL = re.compile("^(red|<b>blue</b>)$")
FAKE_CAMERA = ["--use-fake-device-for-media-stream", "--use-fake-ui-for-media-stream"]
RECORD_SPEECH = "window.said = []; speechSynthesis.speak = (speech) => said.push(speech.text);"


@pytest.fixture(scope="module")
def browser(model):
    Classifier(CLASSES, model)
    with serving("--model", model, ACCLIMATE_TOKEN=TOKEN) as process, sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=FAKE_CAMERA), process.address


@pytest.fixture
def page(browser):
    page, addresses, errors = browser[0].new_page(viewport={"width": 320, "height": 640}), [], []
    page.on("request", lambda request: addresses.append(request.url))
    page.on("pageerror", lambda error: errors.append(error))
    page.add_init_script(RECORD_SPEECH)
    page.goto(browser[1])
    page.get_by_label("Token").fill(TOKEN)
    page.get_by_label("Classes, between commas").fill(", ".join(CLASSES))
    yield page
    assert page.evaluate("document.documentElement.scrollWidth") <= 320
    page.close()
    assert not errors
    assert all(address.removeprefix("blob:").startswith(browser[1]) for address in addresses)


def test_the_camera_works_by_keyboard_and_labels_are_announced_and_spoken(page):
    page.keyboard.press("Enter")
    expect(page.get_by_role("status")).to_have_text("Ready, with 2 classes")
    for key in ("Tab", "Tab", "Tab", "Tab", "Space", "Shift+Tab", "Shift+Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.get_by_role("switch", name="Speak labels")).to_be_checked()
    expect(page.get_by_role("list", name="Events")).to_contain_text("label changed")
    expect(page.get_by_role("status")).to_have_text(LABEL)
    expect(page.get_by_role("list", name="Likeliest classes")).to_contain_text("<b>blue</b>")
    assert LABEL.match(page.evaluate("said[0]"))
    page.get_by_role("button", name="Stop camera").press("Space")
    expect(page.get_by_text("Start the camera, or drop images here.")).to_be_visible()


def test_dropped_images_are_labelled_and_a_bad_one_is_explained(page, files):
    build = """(bytes) => {
        const transfer = new DataTransfer();
        transfer.items.add(new File(["text"], "notes.jpg"));
        transfer.items.add(new File([new Uint8Array(bytes)], "photo.png"));
        return transfer;
    }"""
    page.dispatch_event("#stage", "drop", {"dataTransfer": page.evaluate_handle(build, list(files[0].read_bytes()))})
    expect(page.locator("#label")).to_have_text(LABEL)
    expect(page.get_by_role("alert")).to_contain_text("notes.jpg: not an image")
    expect(page.get_by_role("img", name="photo.png")).to_be_visible()
    assert page.evaluate("said") == []


def test_a_mistake_in_the_classes_is_explained(page):
    page.get_by_label("Classes, between commas").fill("red")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("Name from 2")
