import itertools

import numpy as np
import pytest
from cameras import CARS
from hypothesis import given
from hypothesis import strategies as st

from acclimate import Classifier
from acclimate.live import Monitor
from acclimate.live.settling import Settling, Stretch, stretches
from acclimate.sources.video import read_video
from acclimate.types import Prediction

CLASSES = "road", "car", "van", "bus"


def answer(*probabilities):
    best = int(np.argmax(probabilities))
    return Prediction(CLASSES[best], best, probabilities[best], probabilities=np.array(probabilities), classes=CLASSES)


ROAD, CAR, VAN = answer(0.9, 0.1, 0, 0), answer(0.1, 0.9, 0, 0), answer(0.1, 0, 0.9, 0)


def changes(predictions, rate, **settings):
    settling = Settling(**settings)
    found = ((index / rate, settling.observe(index / rate, seen)) for index, seen in enumerate(predictions))
    return [(time, change.previous, change.begun.label) for time, change in found if change]


@pytest.mark.parametrize("rate", [1, 2, 10])
def test_a_label_settles_after_the_same_time_at_any_rate(rate):
    frames = [ROAD] * 4 * rate + [CAR] * 4 * rate
    assert changes(frames, rate, hold_seconds=2) == [(2, None, "road"), (6, "road", "car")]


def test_a_flicker_neither_settles_nor_starts_a_long_hold_again():
    assert changes([ROAD, CAR] * 50, 10, label="road") == []
    assert [label for *_, label in changes(([CAR] * 9 + [ROAD]) * 20, 10, hold_seconds=10, label="road")] == ["car"]


def test_two_rivals_that_take_turns_still_replace_the_label():
    assert [label for *_, label in changes([CAR, VAN] * 20, 10, label="road")] == ["car"]


def test_a_close_call_waits_longer_but_a_clear_lead_among_many_classes_does_not():
    assert changes([answer(0.45, 0.55, 0, 0)] * 10, 2, label="road") == [(3.5, "road", "car")]
    assert changes([answer(0.1, 0.4, 0.3, 0.2)] * 10, 2, label="road") == [(0.5, "road", "car")]


def test_stretches_have_the_mean_confidence_of_their_label():
    frames = [ROAD, ROAD, CAR, ROAD, CAR, answer(0.3, 0.7, 0, 0)]
    assert list(stretches(enumerate(frames))) == [Stretch(0, 4, "road", 0.9), Stretch(4, 5, "car", pytest.approx(0.8))]
    assert (list(stretches([(0, CAR)])), list(stretches([]))) == ([Stretch(0, 0, "car", 0.9)], [])


@given(st.lists(st.sampled_from([ROAD, CAR, VAN, Prediction()]), min_size=1, max_size=60), st.sampled_from([0, 2, 5]))
def test_stretches_follow_one_another_to_the_last_frame(frames, hold_seconds):
    found = list(stretches(enumerate(frames), hold_seconds))
    assert found[-1].end == len(frames) - 1
    assert all(frames[stretch.start].label == stretch.label for stretch in found)
    for first, second in itertools.pairwise(found):
        assert (first.start < first.end == second.start, first.label != second.label) == (True, True)


@pytest.fixture(scope="module")
def road_classifier(shared):
    return Classifier(["a car", "an empty road"])


@pytest.mark.parametrize("fps", [1, 2, 5, None])
def test_three_cars_give_three_alerts(shared, road_classifier, fps):
    road_classifier.reset()
    monitor = Monitor(road_classifier)
    found = (monitor.observe(frame).change for frame in read_video(str(shared / "data" / "car-detection.mp4"), fps))
    alerts = [change.begun.end for change in found if change and change.begun.label == "a car"]
    assert alerts == pytest.approx([half_in_view for _, half_in_view, _ in CARS], abs=2 if fps == 1 else 1)
