"""The feature stage: learn the head's bias, which classes are present, and what they look like here.

A popular class may be favoured by the head, or really be common. The test between the two is to balance the
classes: that leaves the answers as certain as before if it removes a bias, but splits a real class in two.
"""

import math

import numpy as np

from acclimate.methods.auto.stage import Stage
from acclimate.methods.base import entropy
from acclimate.types import Floats, Head, Integers, softmax

_CANDIDATES = 48  # Classes kept for each image, so that a refit costs the same at any number of classes.
_FEWEST_WAITING, _MOST_WAITING = 8, 128
_DIRECTIONS = 64
_PRIOR_IMAGES = 2.0
_BALANCE_SLOPE, _BALANCE_OFFSET = 26.0, 3.0
_SHARPNESS, _UNCERTAIN_WEIGHT = 1.5, 1.3
_BIAS_WEIGHT, _PRESENCE_WEIGHT, _SKEWED_PRESENCE_WEIGHT = 2.15, 0.8, 0.65
_LARGEST_ABSENCE = 2.5  # In logits: a class that has not been seen yet must still be able to win.
_LOOKS_WEIGHT, _LOOKS_OFFSET = 0.6, 0.18
_SKEWED_LOOKS = 0.25
_ONE_CLASS = 0.95


class Appearance(Stage):
    """Remembers the last `size` features. New ones wait for the next refit, so the fit need not be saved."""

    def __init__(self, head: Head, size: int) -> None:
        self._head, self._size = head, size
        classes, width = head.weights.shape
        rows, candidates = size + _MOST_WAITING, min(classes, _CANDIDATES)
        self.features = np.zeros((rows, width), np.float16)
        self.candidates = np.zeros((rows, candidates), np.int32)
        self.logits = np.zeros((rows, candidates), np.float32)
        self.fitted, self.filled = np.array(0), np.array(0)
        self._fit: tuple[Floats, Floats] | None = None

    def forget(self) -> None:
        for array in self.arrays().values():
            array[...] = 0
        self._fit = None

    def correct(self, feature: Floats, logits: Floats) -> Floats:
        if self._fit is None:
            return logits
        slopes, offsets = self._fit
        return logits + slopes @ feature + offsets

    def learn(self, feature: Floats, logits: Floats) -> None:
        self.features[self.filled] = feature
        self._note(int(self.filled), logits)
        self.filled += 1
        if self.filled - self.fitted >= np.clip(self.fitted // 6, _FEWEST_WAITING, _MOST_WAITING):
            kept = min(int(self.filled), self._size)
            for rows in (self.features, self.candidates, self.logits):
                rows[:kept] = rows[self.filled - kept : self.filled]
            self.fitted[...] = self.filled[...] = kept
            self.refit()

    def take_over(self, features: Floats) -> None:
        """Remember images that were seen under other classes."""
        kept = features[-self._size :]
        self.features[: len(kept)], self.fitted[...], self.filled[...] = kept, len(kept), len(kept)
        for row, logits in enumerate(self._head.logits(kept.astype(np.float32))):
            self._note(row, logits)
        self.refit()

    def _note(self, row: int, logits: Floats) -> None:
        count = self.candidates.shape[1]
        best = np.argpartition(logits, -count)[-count:]
        self.candidates[row], self.logits[row] = best, logits[best]

    def refit(self) -> None:
        images, classes = int(self.fitted), len(self._head.weights)
        if not images:
            self._fit = None
            return
        candidates, logits = self.candidates[:images], self.logits[:images]

        def excess(shares: Floats) -> Floats:
            """For each class, the log of its total share over the average class's."""
            mass = np.bincount(candidates.ravel(), shares.ravel(), classes).astype(np.float32) + _PRIOR_IMAGES
            ratio: Floats = np.log(mass / mass.mean())
            return ratio

        guesses, balancing = softmax(logits), np.zeros(classes, np.float32)
        for _ in range(4):
            balancing += excess(softmax(logits - balancing[candidates]))
        before, after = (float(entropy(p).mean()) for p in (guesses, softmax(logits - balancing[candidates])))
        doubt = (after - before) / math.sqrt(before + 0.01)
        balanced = 1 / (1 + (10 / classes) ** 1.3 * math.exp(min(_BALANCE_SLOPE * doubt - _BALANCE_OFFSET, 50)))
        bias = balanced * excess(guesses)

        rough_bias = _UNCERTAIN_WEIGHT * excess(guesses * (1 - guesses))
        members = softmax(_SHARPNESS * (logits - rough_bias[candidates]))
        presence = (_PRESENCE_WEIGHT + _SKEWED_PRESENCE_WEIGHT * (1 - balanced)) * excess(members**2)
        offsets = presence - _BIAS_WEIGHT * bias
        offsets = np.maximum(offsets, offsets[presence.argmax()] - _LARGEST_ABSENCE)
        slopes, centres = _discriminant(self.features[:images].astype(np.float32), candidates, members, classes)
        looks = _LOOKS_WEIGHT * (10 / classes) ** 0.44 * (1 - _SKEWED_LOOKS * (1 - balanced))

        trust = _trust(candidates[np.arange(images), members.argmax(axis=1)])
        self._fit = trust * looks * slopes, trust * (offsets + looks * centres)


def _trust(labels: Integers) -> float:
    """Low while most images are the first of their class, and when one class is all that has been seen."""
    counts = np.bincount(labels)
    repeats = 1 - (counts == 1).sum() / (len(labels) + 1)
    return float(repeats**2 * np.clip((_ONE_CLASS - counts.max() / len(labels)) / 0.1, 0, 1))


def _discriminant(features: Floats, candidates: Integers, members: Floats, classes: int) -> tuple[Floats, Floats]:
    """Slopes and offsets of a Gaussian per class, under one covariance: its largest directions, and a ridge."""
    images, width = features.shape
    centre = features.mean(axis=0)
    features -= centre
    present, columns = np.unique(candidates[members > 1e-3], return_inverse=True)
    shares = np.zeros((len(present), images), np.float32)
    shares[columns, np.nonzero(members > 1e-3)[0]] = members[members > 1e-3]
    means = shares @ features / (shares.sum(axis=1, keepdims=True) + _PRIOR_IMAGES)

    directions = features[-_DIRECTIONS:].T
    for _ in range(2):  # Subspace iteration, which costs far less than the full covariance of a wide feature.
        directions = np.linalg.qr(features.T @ (features @ directions))[0]
    projected = features @ directions
    variances, rotation = np.linalg.eigh(projected.T @ projected / images)
    directions = directions @ rotation
    ridge = (2 / 512 + 0.5 / images) * float(np.vdot(features, features)) / images + 1e-9
    solved = (means - (means @ directions * (variances / (variances + ridge))) @ directions.T) / ridge

    slopes, offsets = np.zeros((classes, width), np.float32), np.zeros(classes, np.float32)
    slopes[present], offsets[present] = solved, -(solved * (centre + _LOOKS_OFFSET * means)).sum(axis=1)
    return slopes, offsets
