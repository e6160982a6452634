"""Where images lie among the others of their folder. `docs/folder-method.md` has the equations."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from acclimate.types import Floats, InputError, Integers

Fingerprints = NDArray[np.uint64]

BLOCK = 1024  # Rows handled at once, which bounds the temporary arrays.
AXES = 192
LEVEL_AXIS = 20  # Whitening levels the axes above this one, and leaves the noise below it small.
NEAR_POWER = 0.25
WHITE_POWER = 0.7
NEIGHBOURS = 10
LIKENESS_DECAY = 4.0
CENTRE_PRIOR = 2.0  # The mean of very few images is no centre: it would make them each other's opposites.
TINY = 1e-9


def fingerprints(features: Floats) -> Fingerprints:
    """A hash of each row's content. Sorting by it gives a shuffle that does not depend on the rows' order."""
    multipliers = np.random.PCG64(0).random_raw(features.shape[1]) | np.uint64(1)
    hashes = np.empty(len(features), np.uint64)
    for start in range(0, len(features), BLOCK):
        block = np.ascontiguousarray(features[start : start + BLOCK], np.float32)
        if not np.isfinite(block).all():
            raise InputError("Features must be finite. Leave out the rows that hold NaN or infinity.")
        hashes[start : start + BLOCK] = block.view(np.uint32).astype(np.uint64) @ multipliers
    return hashes


def find(wanted: Fingerprints, known: Fingerprints) -> Integers:
    """The index of each wanted fingerprint in the sorted `known`, or -1."""
    if not len(known):
        return np.full(len(wanted), -1)
    places = np.searchsorted(known, wanted).clip(max=len(known) - 1)
    return np.where(known[places] == wanted, places, -1)


@dataclass(frozen=True)
class Points:
    """Images on the folder's principal axes, one to a row.

    `near` and `white` are `coordinates` whitened a little and a lot, at unit length. `near` says which images are
    alike. `white` discounts what varies most, which is often the background or the light.
    """

    coordinates: Floats
    near: Floats
    white: Floats

    def likeness(self, others: Points) -> Floats:
        """(points, others): 1 for the same image, and about 0.02 for unrelated ones."""
        likeness: Floats = self.near @ others.near.T
        likeness -= 1
        likeness *= LIKENESS_DECAY
        return np.exp(likeness, out=likeness)

    def __getitem__(self, rows: Integers) -> Points:
        return Points(self.coordinates[rows], self.near[rows], self.white[rows])


class Geometry:
    """The principal axes of some (n, d) features."""

    def __init__(self, features: Floats) -> None:
        self._centre = features.sum(axis=0) / (len(features) + CENTRE_PRIOR)
        self._axes, variances = _principal_axes(features - self._centre)
        self.level = float(variances[min(LEVEL_AXIS, len(variances) // 2)]) + TINY
        self._variances = variances + self.level

    def place(self, features: Floats) -> Points:
        coordinates = (features - self._centre) @ self._axes
        return Points(coordinates, self._whiten(coordinates, NEAR_POWER), self._whiten(coordinates, WHITE_POWER))

    def _whiten(self, coordinates: Floats, power: float) -> Floats:
        scaled = coordinates / self._variances**power
        unit: Floats = scaled / (np.linalg.norm(scaled, axis=1, keepdims=True) + TINY)
        return unit


def neighbours(points: Points, sample: Points, places: Integers, count: int = NEIGHBOURS) -> Integers:
    """Each point's nearest images in `sample`, other than itself. `places` is its own index there, or -1."""
    count = min(count, len(sample.near) - 1)
    nearest = np.empty((len(places), count), np.int16)
    for start in range(0, len(places), BLOCK):
        block = slice(start, start + BLOCK)
        distances = -points.near[block] @ sample.near.T
        sampled = np.flatnonzero(places[block] >= 0)
        distances[sampled, places[block][sampled]] = np.inf
        nearest[block] = np.argpartition(distances, count, axis=1)[:, :count]
    return nearest


def _principal_axes(centred: Floats) -> tuple[Floats, Floats]:
    """The axes as columns, and their variances, largest first.

    Subspace iteration from the first rows costs a tenth of a full decomposition at a width of 2,048.
    """
    basis = centred[:AXES].T
    for _ in range(2):
        basis = np.linalg.qr(centred.T @ (centred @ basis)).Q
    projected = centred @ basis
    variances, rotation = np.linalg.eigh(projected.T @ projected / len(centred))
    return basis @ rotation[:, ::-1], variances[::-1].clip(min=0)
