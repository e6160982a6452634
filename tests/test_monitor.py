import itertools
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image
from support import COLOURS, colour_image

from acclimate import Classifier
from acclimate.classifier.teacher import Teacher
from acclimate.live import Monitor
from acclimate.types import Prediction, VideoFrame


@pytest.fixture
def monitor(model):
    return Monitor(Classifier(list(COLOURS), model))


def scene(seed=0, light=1.0, noise=0.0, frame=0):
    blotches = Image.fromarray(np.random.default_rng(seed).integers(0, 256, (4, 4, 3), np.uint8)).resize((32, 32))
    grain = np.random.default_rng(frame).normal(0, noise, (32, 32, 3))
    return (light * np.asarray(blotches) + grain).clip(0, 255).astype(np.uint8)


def events(monitor, frames, kinds):
    found = ((index, event) for index, frame in enumerate(frames) for event in monitor.observe(frame).events)
    return [(index, event.kind, event.detail) for index, event in found if event.kind in kinds]


@pytest.mark.parametrize("light", [1, 0.15])
def test_a_still_scene_is_reused_but_a_small_new_object_is_not_missed(monitor, light):
    frames = [scene(light=light, noise=0.7, frame=frame) for frame in range(12)]
    for frame in frames[8:]:
        frame[10:12, 10:12] += np.uint8(100 * light)
    statuses = [monitor.observe(frame).status for frame in frames]
    assert statuses == ["encoded"] * 2 + ["reused"] * 6 + ["encoded"] * 2 + ["reused"] * 2


@pytest.mark.parametrize(("rate", "encoded"), [(16, [0, 1, 5]), (1, [0, 1, 2]), (None, [0, 1, 2])])
def test_a_slight_change_waits_only_in_fast_video(monitor, rate, encoded):
    images = [scene()] * 2 + [np.pad(scene(), ((0, 0), (1, 0), (0, 0)), "edge")[:, :-1]] * 12
    if rate:
        images = [VideoFrame("clip", n / rate, Image.fromarray(image).copy) for n, image in enumerate(images)]
    assert [n for n, image in enumerate(images) if monitor.observe(image).status == "encoded"] == encoded


def test_a_slow_fade_is_seen(monitor):
    statuses = [monitor.observe(scene(light=1 - step / 300)).status for step in range(100)]
    assert 6 <= statuses.count("encoded") <= 50


@pytest.mark.parametrize("reuse", [True, False])
def test_black_flat_and_frozen_frames_teach_nothing_and_are_no_drift(monitor, reuse):
    monitor = Monitor(monitor.classifier, reuse=reuse)
    events(monitor, map(scene, range(70)), ())
    learned = monitor.classifier.method.state_dict()
    black, blue = np.ones((32, 32, 3), np.uint8), np.full((32, 32, 3), (0, 0, 200), np.uint8)
    found = events(
        monitor, [scene(69)] * 260 + [black] * 100 + [blue] * 100, ("drift", "picture lost", "picture restored")
    )
    assert found == [(249, "picture lost", "frozen"), (274, "picture lost", "black"), (360, "picture restored", "")]
    np.testing.assert_equal(monitor.classifier.method.state_dict(), learned)
    assert monitor.observe(black).prediction.label is None


@pytest.mark.parametrize(("change", "word"), [({"light": 0.15}, "darker"), ({"noise": 25}, "more noise")])
def test_drift_is_reported_once_within_100_frames(monitor, change, word):
    frames = [scene(seed, frame=seed, **(change if seed >= 200 else {})) for seed in range(500)]
    ((index, _, detail),) = events(monitor, frames, ["drift"])
    assert 200 < index < 300
    assert word in detail


def test_a_change_of_class_is_no_drift(monitor):
    random = np.random.default_rng(0)
    assert not events(monitor, (colour_image(name, random) for name in COLOURS for _ in range(100)), ["drift"])


def test_only_a_label_that_holds_is_announced(monitor, monkeypatch):
    labels = ["red"] * 6 + ["blue"] * 4 + ["red"] * 6 + [None] * 5 + ["blue"] * 5
    monkeypatch.setattr("acclimate.live.monitor.time", SimpleNamespace(monotonic=lambda: 0))
    answers = (Prediction(label=label) for label in labels)
    monkeypatch.setattr(monitor.classifier, "predict", lambda *_, **__: next(answers))
    found = events(monitor, map(scene, range(len(labels))), ["label changed"])
    assert [(index, detail) for index, _, detail in found] == [(4, "red"), (20, ""), (25, "blue")]


def test_a_reused_answer_hides_no_new_example(monitor):
    before = [monitor.observe(scene()) for _ in range(3)][-1]
    other = next(label for label in COLOURS if label != before.prediction.label)
    monitor.classifier.teach(scene(), other)
    after = [monitor.observe(scene()) for _ in range(2)]
    assert [seen.status for seen in (before, *after)] == ["reused", "encoded", "reused"]
    assert [seen.prediction.label for seen in after] == [other, other]


def test_a_reused_answer_hides_no_late_lesson(model):
    monitor = Monitor(Classifier(list(COLOURS), model, teacher=Teacher(model, in_background=True), teacher_share=0))
    assert [monitor.observe(scene()).status for _ in range(3)][-1] == "reused"
    monitor.classifier.tuition.asked += 1
    assert [monitor.observe(scene()).status for _ in range(2)] == ["encoded", "reused"]


@pytest.mark.parametrize(("hold_seconds", "apart", "settles_at"), [(None, 1, 1), (None, 0.01, 4), (2, 0.25, 8)])
def test_images_without_a_time_are_timed_by_their_arrival(monitor, monkeypatch, hold_seconds, apart, settles_at):
    clock = itertools.count(0, apart)
    monkeypatch.setattr("acclimate.live.monitor.time", SimpleNamespace(monotonic=lambda: next(clock)))
    monitor = Monitor(monitor.classifier, hold_seconds=hold_seconds)
    assert [index for index, *_ in events(monitor, [scene()] * 10, ["label changed"])] == [settles_at]


def test_in_a_hurry_a_slight_change_waits_a_second_but_a_clear_one_does_not(monitor):
    images = [scene()] * 2 + [np.pad(scene(), ((0, 0), (1, 0), (0, 0)), "edge")[:, :-1]] * 6 + [scene(1)]
    frames = [VideoFrame("clip", n / 4, Image.fromarray(image).copy) for n, image in enumerate(images)]
    assert [n for n, frame in enumerate(frames) if monitor.observe(frame, hurried=True).status == "encoded"] == [
        0,
        1,
        5,
        8,
    ]
