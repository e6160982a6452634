"""The options of `tda-l` that go beyond its paper."""

import numpy as np
import pytest
import torch
from support import COLOURS, feature_stream

from acclimate import Classifier
from acclimate.methods import create
from acclimate.methods.confident_images import ConfidentImages
from acclimate.methods.low_rank import DECAY, SCALE, LowRank
from acclimate.methods.packed_cache import STALE, PackedCache
from acclimate.types import InputError, normalise, softmax

HEAD, FEATURES = feature_stream(300, width=64)
OPTIONS = [{"online": True}, {"max_bytes": 2_000}, {"online": True, "max_bytes": 2_000}]


def test_a_step_follows_the_gradient_of_its_loss():
    random = np.random.default_rng(0)
    start = LowRank(*(0.1 * random.normal(size=shape) for shape in ((64, 4), (4, 64))))
    adapter = LowRank(start.down + 0.05, start.up.copy())
    labels, weights = np.array([1, 4, 4, 2]), np.array([0.4, 0.1, 0.2, 0.3])
    down, up = (torch.tensor(matrix, requires_grad=True) for matrix in (adapter.down, adapter.up))
    features, head = torch.tensor(FEATURES[:4]).double(), torch.tensor(HEAD[[1, 2, 4]]).double()
    logits = SCALE * torch.nn.functional.normalize(features + features @ down @ up) @ head.T
    losses = torch.nn.functional.cross_entropy(logits, torch.tensor([0, 2, 2, 1]), reduction="none")
    (losses @ torch.tensor(weights) + DECAY / 2 * (down - torch.tensor(start.down)).square().sum()).backward()
    adapter.step(FEATURES[:4], labels, weights, HEAD, 0.5, start)
    np.testing.assert_allclose(adapter.down, (down - 0.5 * down.grad).detach(), atol=1e-6)
    np.testing.assert_allclose(adapter.up, (up - 0.5 * up.grad).detach(), atol=1e-6)


def test_the_surer_half_of_each_class_is_learned_from():
    recent = ConfidentImages(100, 64)
    for feature in np.repeat(FEATURES[:130], 2, axis=0):  # A repeated frame counts once.
        recent.add(feature)
    np.testing.assert_allclose(recent.features, np.roll(FEATURES[30:130], 30, axis=0), atol=1e-3)

    logits = 20 * recent.features @ HEAD.T
    probabilities = softmax(logits - 0.4 * logits.mean(axis=0))
    features, labels = recent.surest(logits)
    for label in range(len(HEAD)):
        members = [row for row in range(100) if probabilities[row].argmax() == label]
        members.sort(key=lambda row: -probabilities[row, label])
        surer = members[: max(1, len(members) // 2)]
        np.testing.assert_array_equal(features[labels == label], recent.features[surer])


@pytest.mark.parametrize("budget", [0, 2_000])
def test_entries_are_compared_under_the_matrices_as_they_now_are(budget):
    method = create("tda-l", HEAD, online=True, online_rate=0.1, max_bytes=budget)
    method.step(FEATURES[:-1])
    assert np.abs(method.adapter.down).max() > 0.01

    def adapt(features):
        return normalise(features + features @ method.adapter.down @ method.adapter.up)

    feature = adapt(FEATURES[-1])
    expected = 100 * HEAD @ feature
    for cache, weight, beta in ((method.positive, 2, 5), (method.negative, -0.117, 1)):
        slots, labels = cache.entries()
        for key, label in zip(adapt(cache.keys_in(slots)), labels, strict=True):
            expected[label] += weight * np.exp(beta * (key @ feature - 1))
    np.testing.assert_allclose(method.step(FEATURES[-1:], learn=False)[0], expected, atol=1e-3)


@pytest.mark.parametrize("options", OPTIONS)
def test_a_restored_method_goes_on_identically(options):
    first, second = (create("tda-l", HEAD, **options) for _ in range(2))
    first.step(FEATURES[:150])
    first.take_lesson(FEATURES[0], 3)
    second.load_state_dict(first.state_dict())
    np.testing.assert_array_equal(first.step(FEATURES[150:]), second.step(FEATURES[150:]))


@pytest.mark.parametrize("source", ["examples", "teacher"])
def test_labels_reach_the_matrices(model, files, source):
    def learned(taught):
        settings = {"teacher": model, "teacher_share": 0.5} if taught and source == "teacher" else {}
        classifier = Classifier(list(COLOURS), model, "tda-l", options={"online": True}, **settings)
        for file in files[:8] if taught and source == "examples" else ():
            classifier.teach(file, file.parent.name)
        list(classifier.predict_many(files))
        return classifier.method.adapter.down

    assert np.abs(learned(True) - learned(False)).max() > 1e-4


def test_a_roomy_packed_cache_answers_as_the_plain_one_and_a_tight_one_fits():
    weights = {"down": np.zeros((64, 2)), "up": np.zeros((2, 64))}
    plain = create("tda-l", HEAD, weights=weights).step(FEATURES[:60])
    np.testing.assert_allclose(create("tda-l", HEAD, max_bytes=10**6).step(FEATURES[:60]), plain, atol=0.05)
    assert sum(array.nbytes for array in create("tda-l", HEAD, max_bytes=1_500).arrays().values()) <= 1_500
    with pytest.raises(InputError, match="trained weights"):
        create("tda-l", HEAD)


def test_slots_go_to_the_classes_that_appear():
    cache = PackedCache(1_000, 3, 64, 4 * 80)
    for label, entropy in ((7, 0.1), (7, 0.3), (7, 0.2), (900, 0.5), (12, 0.9)):
        cache.offer(label, FEATURES[0], entropy)
    held = sorted(zip(cache.labels.tolist(), cache.entropies.tolist(), strict=True))
    np.testing.assert_allclose(held, [(7, 0.1), (7, 0.2), (12, 0.9), (900, 0.5)])


def test_a_new_scene_takes_the_slots_of_the_old_one():
    day, night = (normalise(FEATURES + 2 * np.eye(64, dtype=np.float32)[axis]) for axis in (0, 1))
    method = create("tda-l", HEAD, max_bytes=10**6)
    method.step(day)
    assert STALE not in method.positive.entropies
    method.step(np.tile(night, (2, 1)))
    slots, _ = method.positive.entries()
    fresh = slots[method.positive.entropies[slots] < STALE]
    assert len(fresh) >= 3
    assert (method.positive.keys_in(fresh)[:, 1] > 0.5).all()
