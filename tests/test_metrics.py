import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import brier_score_loss, roc_auc_score

from acclimate.evaluation import orders
from acclimate.evaluation.metrics import Verdict, summarise

LABELS = np.arange(4000) % 10


@given(st.integers(0, 1000))
def test_metrics_equal_their_definitions(seed):
    random = np.random.default_rng(seed)
    probabilities = random.dirichlet([0.4] * 4, 30)[random.integers(30, size=200)]  # With ties.
    probabilities[:5] = [1, 0, 0, 0]
    labels = np.arange(200) % 4
    confidence, correct = probabilities.max(axis=1), probabilities.argmax(axis=1) == labels
    bins = [(confidence >= edge / 15) & ((confidence < (edge + 1) / 15) | (edge == 14)) for edge in range(15)]
    gaps = [(inside.mean(), abs(correct[inside].mean() - confidence[inside].mean())) for inside in bins if inside.any()]
    brier = brier_score_loss(labels, probabilities)
    assert summarise(probabilities, labels) == pytest.approx(
        {
            "ece": sum(share * gap for share, gap in gaps),
            "mce": max(gap for _, gap in gaps),
            "brier": brier,
            "brier_per_class": brier / 4,
            "auroc": roc_auc_score(labels, probabilities, multi_class="ovr"),
        }
    )


def test_auroc_covers_only_the_classes_that_appear():
    probabilities = np.array([[0.8, 0.1, 0.1], [0.1, 0.1, 0.8]])
    assert summarise(probabilities, np.array([0, 2]))["auroc"] == 1
    assert summarise(probabilities, np.array([0, 0]))["auroc"] is None


@pytest.mark.parametrize(
    ("fixed", "broken", "images", "word"),
    [
        (60, 20, 1000, "helps"),
        (20, 60, 1000, "hurts"),
        (24, 20, 1000, "too few"),
        (2, 0, 2, "too few"),
        (0, 0, 9, "too few"),
    ],
)
def test_verdicts_and_repeats_are_no_evidence(fixed, broken, images, word):
    differences = np.r_[np.ones(fixed), -np.ones(broken), np.zeros(images - fixed - broken)]
    once, repeated = (Verdict.paired([np.arange(images)] * seeds, [differences] * seeds) for seeds in (1, 20))
    assert once.word.startswith(word)
    assert once.gain == pytest.approx((fixed - broken) / images)
    assert (repeated.low, repeated.high) == pytest.approx((once.low, once.high))


@pytest.mark.parametrize("images", [30, 1000])
def test_the_interval_covers_the_true_gain_95_times_in_100(images):
    draws = np.random.default_rng(0).choice([1.0, -1.0, 0.0], (2000, images), p=[0.08, 0.05, 0.87])
    verdicts = [Verdict.paired([np.arange(images)], [draw]) for draw in draws]
    assert 0.935 < np.mean([verdict.low < 0.03 < verdict.high for verdict in verdicts]) < 0.99


@pytest.mark.parametrize("name", orders.SINGLE)
def test_orders_are_seeded_and_repeat_no_image(name):
    first, again, other = (orders.SINGLE[name](LABELS, np.random.default_rng(seed)).tolist() for seed in (0, 0, 1))
    assert first == again != other
    assert len(set(first)) == len(first) == (800 if name == "few" else 4000)


def test_runs_few_and_sorted():
    random = np.random.default_rng(0)
    assert 4000 / (np.diff(LABELS[orders.runs(LABELS, random)]) != 0).sum() == pytest.approx(16, abs=3)
    assert len(set(LABELS[orders.few(LABELS, random)])) == 2
    assert len(set(orders.few(np.arange(100), random))) == 20
    assert (np.diff(LABELS[orders.by_class(LABELS, random)]) >= 0).all()


def test_continual_shows_the_whole_set_under_each_corruption_in_turn():
    order, corruptions = orders.continual(LABELS, 3, np.random.default_rng(0))
    assert corruptions.tolist() == [0] * 4000 + [1] * 4000 + [2] * 4000
    assert all(sorted(part) == list(range(4000)) for part in np.split(order, 3))


def test_the_biased_cue_is_strong_and_then_changes():
    order, corruptions = orders.biased(LABELS, 5, np.random.default_rng(0))
    for label in range(10):
        halves = zip(np.split(order, 2), np.split(corruptions, 2), strict=True)
        before, after = (np.bincount(cues[LABELS[images] == label]) for images, cues in halves)
        assert before.max() / before.sum() == pytest.approx(0.9, abs=0.07)
        assert before.argmax() != after.argmax()
