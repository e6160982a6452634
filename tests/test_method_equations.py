"""Each method against a plain version of its paper, and against the authors' outputs."""

import csv
import math

import numpy as np
import pytest
from scipy.special import softmax
from scipy.stats import entropy
from support import feature_stream

from acclimate.methods import create
from acclimate.types import InputError, normalise

HEAD, FEATURES = feature_stream(300)


def kernel(z, key, beta):
    return math.exp(-beta * (1 - z @ key))


def offer(entries, entry, capacity, fifo=False):
    entries.append(entry)
    if not fifo:
        entries.sort(key=lambda entry: entry[0])
    if len(entries) > capacity:
        entries.pop(0 if fifo else -1)


def plain_tda(features):
    positive, negative = [[] for _ in HEAD], [[] for _ in HEAD]
    for z in features.astype(float):
        logits = 100 * HEAD @ z
        p = softmax(logits)
        offer(positive[p.argmax()], (entropy(p), z), 3)
        if 0.2 < entropy(p) / math.log2(len(HEAD)) < 0.5:
            offer(negative[p.argmax()], (entropy(p), z, p), 2)
        for label in range(len(HEAD)):
            logits[label] += 2 * sum(kernel(z, key, 5) for _, key in positive[label])
            logits -= 0.117 * sum(kernel(z, key, 1) * (stored > 0.03) for _, key, stored in negative[label])
        yield logits


def plain_tda_l(features, down, up, eviction, base):
    positive, negative = [[] for _ in HEAD], [[] for _ in HEAD]
    for z in features.astype(float):
        adapted = normalise(z + z @ down @ up)
        logits = 100 * HEAD @ (adapted if base == "adapted" else z)
        p = softmax(logits)
        entry = np.float16(entropy(p)), adapted.astype(np.float16)
        offer(positive[p.argmax()], entry, 3, eviction == "fifo")
        if 0.2 < entropy(p) / math.log2(len(HEAD)) < 0.5:
            offer(negative[p.argmax()], entry, 2, eviction == "fifo")
        for label in range(len(HEAD)):
            logits[label] += 2 * sum(kernel(adapted, key, 5) for _, key in positive[label])
            logits[label] -= 0.117 * sum(kernel(adapted, key, 1) for _, key in negative[label])
        yield logits


def plain_dota(features):
    classes, width = HEAD.shape
    counts, means, pooled = np.ones(classes), np.full((classes, width), 0.001), 0.002 * np.eye(width)
    for start in range(0, len(features), 8):
        if start % 32 == 0:
            precision = np.linalg.inv((1 - 1e-4) * pooled + 1e-4 * np.eye(width))
        block = features[start : start + 8].astype(float)
        gaussian = np.array([[z @ precision @ mean - mean @ precision @ mean / 2 for mean in means] for z in block])
        yield from 100 * block @ HEAD.T + min(0.02 * counts.mean(), 0.3) * gaussian
        p = softmax(100 * block @ HEAD.T, axis=1)
        covariances = []
        for k in range(classes):
            scatter = sum(share * np.outer(z - means[k], z - means[k]) for z, share in zip(block, p[:, k], strict=True))
            covariances.append((counts[k] * pooled + scatter) / (counts[k] + p[:, k].sum()))
            means[k] = (counts[k] * means[k] + p[:, k] @ block) / (counts[k] + p[:, k].sum())
        counts, pooled = counts + p.sum(axis=0), np.mean(covariances, axis=0)


def test_tda():
    method = create("tda", HEAD)
    np.testing.assert_allclose(method.step(FEATURES), list(plain_tda(FEATURES)), atol=1e-4)
    assert np.isfinite(method.negative.entropies).all()


@pytest.mark.parametrize("eviction", ["entropy", "fifo"])
@pytest.mark.parametrize("base", ["adapted", "frozen"])
def test_tda_l(eviction, base):
    down, up = np.random.default_rng(0).normal(0, 0.1, (2, 24, 4))
    method = create("tda-l", HEAD, weights={"down": down, "up": up.T}, eviction=eviction, base=base)
    np.testing.assert_allclose(
        method.step(FEATURES), list(plain_tda_l(FEATURES, down, up.T, eviction, base)), atol=2e-3
    )


def test_tda_l_saves_under_half_the_bytes_of_tda():
    head = feature_stream(classes=1000, width=512)[0]
    adapter = {"down": np.zeros((512, 16), np.float16), "up": np.zeros((16, 512), np.float16)}
    light, full = create("tda-l", head, weights=adapter).state_dict() | adapter, create("tda", head).state_dict()
    assert sum(array.nbytes for array in light.values()) <= sum(array.nbytes for array in full.values()) / 2


def test_tda_l_without_an_adapter_names_the_command():
    with pytest.raises(InputError, match="acclimate train adapter"):
        create("tda-l", HEAD)


def test_dota():
    ours, plain = create("dota", HEAD).step(FEATURES), np.array(list(plain_dota(FEATURES)))
    np.testing.assert_allclose(ours, plain, atol=5e-3)


def test_tip_adapter():
    keys, labels = FEATURES[:20], np.arange(20) % 5
    logits = create("tip-adapter", HEAD, weights={"keys": keys, "labels": labels}, alpha=3, beta=2).step(FEATURES)
    expected = 100 * FEATURES @ HEAD.T + 3 * np.exp(-2 * (1 - FEATURES @ keys.T)) @ np.eye(6)[labels]
    np.testing.assert_allclose(logits, expected, atol=1e-4)


def test_the_six_most_certain_of_64_views_are_pooled_without_renormalising():
    views = FEATURES[:64]
    pooled = views[entropy(softmax(100 * views @ HEAD.T, axis=1), axis=1).argsort()[:6]].mean(axis=0)
    np.testing.assert_allclose(create("frozen", HEAD).step(views[None])[0], 100 * HEAD @ pooled, atol=1e-4)
    vote = create("tda", HEAD, negative_alpha=0).step(views[None])[0] - 100 * HEAD @ pooled
    assert vote.max() == pytest.approx(2 * kernel(pooled, pooled, 5), abs=1e-4)


@pytest.mark.parametrize("batch", [1, 64, 600])
def test_tda_gives_the_authors_logits(shared, batch):
    reference = np.load(shared / "features" / "tda-reference.npz")
    for name, expected in reference.items():
        stream = np.load(shared / "features" / f"{name}.npz")
        method, features = create("tda", stream["head"]), stream["features"][stream["shuffled"][:600]]
        logits = np.concatenate([method.step(features[start : start + batch]) for start in range(0, 600, batch)])
        np.testing.assert_allclose(logits, expected, atol=1e-3, rtol=0)


@pytest.mark.parametrize(("name", "tolerance"), [("frozen", 0.01), ("tda", 0.01), ("dota", 1.1)])
def test_accuracy_matches_the_peers_on_the_stored_orders(shared, name, tolerance):
    for row in csv.DictReader((shared / "features" / "peers.csv").read_text().splitlines()):
        stream = np.load(shared / "features" / f"{row['stream']}.npz")
        order = stream[row["order"]]
        correct = create(name, stream["head"]).step(stream["features"][order]).argmax(axis=1) == stream["labels"][order]
        assert 100 * correct.mean() == pytest.approx(float(row[name]), abs=tolerance), row
