"""The report: its advice, and the page in real Chromium, on a phone and on paper."""

import base64
import re
import shutil
import subprocess

import numpy as np
import pytest
from playwright.sync_api import sync_playwright
from support import COLOURS, needs_program, read_rows

from acclimate.evaluation import evaluate, metrics, timing
from acclimate.evaluation.results import Comparison, Entry, Evaluation, Run

LONG_NAME = "Donaudampfschifffahrtsgesellschaftskapitänsmütze" * 2
A4_TEXT_WIDTH = 688  # In pixels, inside the margins.
CLIPPED = """() => [...document.querySelectorAll("body *")].filter((element) => {
    const box = element.getBoundingClientRect();
    const overflows = element.clientWidth && element.scrollWidth > element.clientWidth + 1;
    return box.right > document.documentElement.clientWidth || overflows;
}).map((element) => element.outerHTML.slice(0, 80))"""
SMALLEST_TEXT = """() => Math.min(...[...document.querySelectorAll("body *")].map((element) => {
    const isFigure = element.src?.startsWith("data:image/svg");
    // A figure's text is 9 points, which is 12 pixels at its natural width.
    return isFigure ? 12 * element.width / element.naturalWidth : parseFloat(getComputedStyle(element).fontSize);
}))"""


def made_up(groups, methods=("auto",), seeds=3, classes=("road", "car", "deer"), name_of_set="lane", points=()):
    """Each group is a number of images, their label, frozen's answer, and each method's."""
    counts, *columns = zip(*groups, strict=True)
    labels, *answers = (np.repeat(column, counts) for column in columns)
    images, rare = np.arange(len(labels)), np.zeros(len(labels), bool)
    entries = []
    for name, predicted in zip(["frozen", *methods], answers, strict=True):
        row = dict.fromkeys(["weights", "examples", "teacher", "severity"]) | metrics.score(predicted, labels, rare)
        row |= {"method": name, "batch_size": 1, "order": "shuffled", "images": len(labels), "scenes": len(labels)}
        row |= {"dataset": name_of_set, "corruption": "clean"}
        run = Run(labels, images, rare, predicted, row, images, predicted, np.ones(len(labels)))
        entries.append(Entry([run] * seeds, entries[0] if entries else None))
    protocol = {"reads_text": True, "teacher": None, "examples": None, "model": "ViT-B-32"}
    account = {"name": name_of_set, "accuracy_by_labels": list(points)}
    return Evaluation(protocol | {"datasets": [account]}, [Comparison(classes, entries)])


def test_the_advice_names_the_best_method_how_sure_and_what_next():
    groups = (500, 0, 0, 0, 0), (100, 0, 1, 0, 0), (100, 0, 1, 1, 0), (40, 2, 0, 0, 0), (10, 2, 2, 2, 2)
    advice = made_up(groups, ["auto", "collection"]).advice
    assert advice.headline == "Use a collection."
    assert "94.7%" in advice.reasons[0]
    assert advice.reasons[-1].endswith("use auto.")
    assert advice.certainty[0].startswith("Very sure")
    assert re.match("Describe “deer” better. Its recall is 20%, .* taken for “road”", advice.steps[0])
    assert "--examples" in advice.steps[1]
    assert "--teacher" in advice.steps[2]
    assert "one seed" not in str(advice)
    assert "Only one seed" in str(made_up(groups, ["auto", "collection"], seeds=1).advice)


def test_the_advice_on_examples_quotes_the_set_that_needs_them():
    def with_labels(name, right, taught):
        points = [{"labels": 0, "accuracy": right / 100, "folder_accuracy": right / 100}]
        points.append({"labels": 20, "accuracy": taught / 100, "folder_accuracy": taught / 100})
        return made_up([(right, 0, 0, 0), (100 - right, 0, 1, 1)], name_of_set=name, points=points)

    easy, hard = with_labels("easy", 97, 99), with_labels("hard", 60, 85)
    accounts = easy.protocol["datasets"] + hard.protocol["datasets"]
    both = Evaluation(easy.protocol | {"datasets": accounts}, easy.comparisons + hard.comparisons)
    assert "from 60.0% to 85.0%" in both.advice.steps[1]


def test_the_advice_tells_too_few_images_from_no_difference():
    few, many = (made_up([(90 * n, 0, 0, 0), (6 * n, 0, 1, 0), (5 * n, 0, 0, 1)]).advice for n in (1, 100))
    assert few.certainty[0].startswith("Not sure")
    assert few.steps[0] == "Evaluate on more images. About 20 times as many should settle it."
    assert many.headline == "Use auto."
    alike = made_up([(2000, 0, 0, 0), (10, 0, 1, 0), (10, 0, 0, 1)]).advice
    assert (alike.headline, alike.certainty[0][:5]) == ("Use the model as it is.", "Sure:")


@pytest.mark.parametrize(
    ("groups", "objection"),
    [
        ([(800, 0, 0, 0), (150, 0, 1, 0), (30, 2, 2, 0), (20, 2, 2, 2)], "finds fewer images of “deer”"),
        ([(500, 0, 0, 0), (20, 0, 1, 1), (200, 0, -1, 0), (40, 0, -1, 1)], "gives more wrong answers"),
    ],
)
def test_a_higher_accuracy_is_not_advised_at_any_price(groups, objection):
    advice = made_up(groups).advice
    assert advice.choice is None
    assert advice.reasons[1].endswith(f"but {objection}.")


def test_classes_are_ranked_by_evidence():
    entry = made_up([(1, 0, 1), (30, 1, 2), (10, 1, 1), (5, 2, 2)], methods=[]).comparisons[0].entries[0]
    assert [(each.label, each.recall, each.mistaken_for) for each in entry.classes.values()] == [
        (1, 0.25, 2),
        (0, 0, 1),
        (2, 1, None),
    ]


def test_wrong_pictures_are_shown_unless_they_are_to_be_left_out(compare, tmp_path):
    (comparison,) = compare(output=tmp_path, methods=[]).comparisons
    assert comparison.mistakes
    assert all(each.name.startswith(each.label) and each.answer != each.label for each in comparison.mistakes)
    assert (tmp_path / "report.html").read_text().count("data:image/jpeg") == len(comparison.mistakes)
    recalls = [float(row["recall"]) for row in read_rows((tmp_path / "classes.csv").read_text())]
    assert np.mean(recalls) == pytest.approx(comparison.row["accuracy"])

    compare(output=tmp_path, methods=[], pictures=False)
    assert not re.search(r"image/jpeg|\.png", (tmp_path / "report.html").read_text())


def test_accuracy_against_labels(compare):
    result = compare(methods=["collection"], label_counts=[14, 4, 500])
    points = result.protocol["datasets"][0]["accuracy_by_labels"]
    assert [point["labels"] for point in points] == [0, 4, 14]
    assert points[0]["accuracy"] == result.rows[1]["accuracy"] < 0.9 < points[-1]["accuracy"]
    assert result.rows[1]["saw_labels"] == "no"


@pytest.fixture(scope="module")
def crowded(model, colours, tmp_path_factory):
    """The output of an evaluation with every section and column, and long names."""
    folder = tmp_path_factory.mktemp("crowded")
    images = shutil.copytree(colours, folder / LONG_NAME)
    (images / "red").rename(images / LONG_NAME)
    grid = {"methods": ["collection", "dota", "etage"], "corruptions": ["clean", "fog"], "batch_sizes": [4, 16]}
    grid |= {"orders": ["rare", "continual"], "min_confidence": 0.7, "label_counts": [4], "limit": 40}
    cost = dict.fromkeys(["ms_per_image", "latency_median_ms", "latency_p99_ms", "gpu_memory_mb"], 1234.5)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(timing, "measure", lambda *_: cost)
        evaluate(images, folder, model=model, **grid)
    return folder


@pytest.fixture(scope="module")
def page(crowded):
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto((crowded / "report.html").as_uri())
        yield page


@needs_program("chromium")
@pytest.mark.parametrize(("media", "width"), [("screen", 390), ("screen", 760), ("print", A4_TEXT_WIDTH)])
def test_nothing_is_clipped_or_tiny(page, media, width):
    page.emulate_media(media=media)
    page.set_viewport_size({"width": width, "height": 844})
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.evaluate(CLIPPED) == []
    assert page.evaluate(SMALLEST_TEXT) >= 9.5
    assert page.locator("h2").first.bounding_box()["y"] < 150


@needs_program("chromium")
@needs_program("pdftotext")
def test_the_printed_pages_lose_no_heading_column_or_class(page, crowded):
    page.emulate_media(media="print")
    page.pdf(path=crowded / "report.pdf", prefer_css_page_size=True)
    printed = subprocess.run(["pdftotext", "-raw", crowded / "report.pdf", "-"], capture_output=True, text=True).stdout
    expected = page.locator("h2, h3, h4, th, dt").all_text_contents()
    assert {"Answered", "Rare images found", "GPU MiB", *COLOURS.keys() - {"red"}} <= set(expected)
    letters = re.sub(r"\s", "", printed).replace("ﬀ", "ff").replace("ﬁ", "fi")
    assert [text for text in expected if LONG_NAME not in text and re.sub(r"\s", "", text) not in letters] == []


def test_each_figure_can_be_read_alone(crowded):
    encoded = re.findall(
        r'alt="([^"]*)" src="data:image/svg\+xml;base64,([^"]*)', (crowded / "report.html").read_text()
    )
    figures = {alt: base64.b64decode(svg).decode() for alt, svg in encoded}
    with_methods = [svg for svg in figures.values() if ">dota<" in svg]
    assert len(with_methods) == 3 * 3 + 1
    # In a legend, a method's line or mark comes just before its name.
    assert len({re.findall(r"stroke: (#\w+)", svg.partition(">dota<")[0])[-1] for svg in with_methods}) == 1
    along = [svg for alt, svg in figures.items() if alt.startswith("Accuracy along")]
    assert ">a fresh classifier<" in along[0]
    assert ">fog 5<" in along[-1]
    assert "Sure, by shape: kept" in figures["Entropy against PLPD, with the four areas and the gradient gate"]


def test_a_papers_table_has_a_gradient_methods_own_baseline(crowded):
    assert re.search(
        r"\| frozen \(batch 4\) \(\w+, squash\) \|.*\n\| etage \(batch 4\)", (crowded / "table.md").read_text()
    )
