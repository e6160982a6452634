"""Accuracy and calibration of one stream, and the paired comparison of two methods."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from acclimate.types import Floats, Integers

BINS = 15
_Z_95 = 1.96


def summarise(probabilities: Floats, labels: Integers) -> dict[str, float | None]:
    """Calibration as ETAGE computes it. Its Brier score is the usual one divided by the number of classes."""
    confidence, rows = probabilities.max(axis=1), np.arange(len(labels))
    counts, mean_confidence, accuracy = reliability(confidence, probabilities.argmax(axis=1) == labels)
    gaps = np.abs(accuracy - mean_confidence)
    squares = np.einsum("ij,ij->i", probabilities, probabilities)
    brier = float((squares - 2 * probabilities[rows, labels] + 1).mean(dtype=np.float64))
    return {
        "ece": float(np.average(gaps, weights=counts)),
        "mce": float(gaps.max()),
        "brier": brier,
        "brier_per_class": brier / probabilities.shape[1],
        "auroc": auroc(probabilities, labels),
    }


def reliability(confidence: Floats, correct: NDArray[np.bool]) -> tuple[Integers, Floats, Floats]:
    """Size, mean confidence and accuracy of each equal-width bin that holds any image."""
    bins = np.minimum((confidence * BINS).astype(int), BINS - 1)
    counts = np.bincount(bins)
    used = counts > 0
    return (
        counts[used],
        np.bincount(bins, confidence)[used] / counts[used],
        np.bincount(bins, correct)[used] / counts[used],
    )


def auroc(probabilities: Floats, labels: Integers) -> float | None:
    """One-versus-rest, averaged over the classes that appear. Undefined with only one."""
    present = np.unique(labels)
    if len(present) < 2:
        return None
    areas = []
    for label in present:
        own = labels == label
        scores, others = probabilities[own, label], np.sort(probabilities[~own, label])
        below = (others.searchsorted(scores, "left") + others.searchsorted(scores, "right")) / 2
        areas.append(below.mean() / len(others))
    return float(np.mean(areas))


@dataclass(frozen=True)
class Verdict:
    """A gain in accuracy over frozen, from 0 to 1, with its 95% interval."""

    gain: float
    low: float
    high: float

    @classmethod
    def paired(cls, images: Sequence[Integers], differences: Sequence[Floats]) -> "Verdict":
        """Each seed gives its stream's images, and for each 1, 0 or -1: fixed, unchanged or broken.

        Seeing an image again is no new evidence, so its differences are averaged first. The variance over
        images gets Agresti and Min's pseudo-counts for small samples, and that over seeds is added to it.
        """
        _, image = np.unique(np.concatenate(images), return_inverse=True)
        per_image = np.bincount(image, np.concatenate(differences)) / np.bincount(image)
        per_seed = [difference.mean() for difference in differences]
        gain, size = float(np.mean(per_seed)), len(per_image) + 2
        variance = ((np.square(per_image).sum() + 1) / size - (per_image.sum() / size) ** 2) / size
        if len(per_seed) > 1:
            variance += np.var(per_seed, ddof=1) / len(per_seed)
        centre, margin = gain * len(per_image) / size, _Z_95 * float(np.sqrt(variance))
        return cls(gain, max(centre - margin, -1), min(centre + margin, 1))

    @property
    def word(self) -> str:
        return "helps" if self.low > 0 else "hurts" if self.high < 0 else "too few images to tell"

    def __str__(self) -> str:
        return f"{100 * self.gain:+.1f} [{100 * self.low:+.1f}, {100 * self.high:+.1f}]"
