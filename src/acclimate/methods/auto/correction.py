"""The feature stage: correct an image's logits in the light of the remembered images. See docs/auto.md.

    answer = logits + trust * (VOTE * votes - FAIRNESS * log(share) + PRESENCE * log(spread)
                               + variety * (LOOKS * looks - BALANCE * log(share)))

The answer depends on which images are remembered, and never on which of them came last.
"""

from dataclasses import dataclass

import numpy as np

from acclimate.types import Floats, Head, Integers, softmax

NEIGHBOURS = 12

# The weights are in logits.
VOTE = 4.0  # For a class that all the neighbours belong to.
FAIRNESS = 0.7  # A common class wins votes by its numbers alone. This takes that back, and so protects the rare one.
LOOKS = 14.0  # Per unit of cosine with a class's surest members.
BALANCE = 0.6  # Where many classes are present, a large share is partly the head's bias.
PRESENCE = 0.2  # A class whose logit hardly varies over the stream is probably absent.
LEAST_SHARE = 0.05  # Of an even share. It limits what a class can gain by being absent.

STRANGE = 2.5  # An image this many times as far from its neighbours as they are from theirs gets half the trust.
VARIED = 0.0085  # The share of variance along a typical class's direction, beyond chance, that counts as half varied.
IMAGES_FOR_VARIETY = 150  # Class means need more images than votes do.
SHARPNESS = 2.0  # The head is less sure than it has reason to be, once neighbours agree with it.

DIRECTIONS = 32
WHITENING, LARGE_VARIANCE = 0.35, 0.01  # Directions with more than this share of the variance are damped.
_ROWS_AT_ONCE = 512


@dataclass(frozen=True)
class Neighbours:
    """For each of n images, (n, NEIGHBOURS): its neighbours' rows in the memory, and weights that sum to 1."""

    rows: Integers
    weights: Floats

    @classmethod
    def of(cls, cosines: Floats) -> Neighbours:
        rows = np.argpartition(cosines, -NEIGHBOURS, axis=1)[:, -NEIGHBOURS:].copy()
        closeness = np.maximum(np.take_along_axis(cosines, rows, axis=1), 1e-4)
        return cls(rows, closeness / closeness.sum(axis=1, keepdims=True))

    def average(self, values: Floats) -> Floats:
        """From (remembered, classes) to (n, classes)."""
        if len(self.rows) == 1:
            single: Floats = self.weights @ values[self.rows[0]]
            return single
        total = np.zeros((len(self.rows), values.shape[1]), np.float32)
        for rows, weights in zip(self.rows.T, self.weights.T, strict=True):  # All at once would take too much memory.
            total += weights[:, None] * values[rows]
        return total


class Correction:
    """Fitted to (n, d) features. Up to `room` more can be added: they vote, and the rest of the fit stays."""

    def __init__(self, features: Floats, head: Head, room: int) -> None:
        count = len(features)
        self._head, self._count = head, count
        self._centre = features.mean(axis=0)
        centred = features - self._centre
        self._directions, self._damping = _large_directions(centred)
        spreads = class_spreads(centred, head)
        self._variety, self._log_spreads = _variety(spreads, *features.shape), np.log(spreads / spreads.mean())
        self._experience = count / (count + NEIGHBOURS)

        keys = self._whiten(features)
        neighbours = _neighbours_among(keys)
        radii = np.array(
            [_radius(feature, features[rows]) for feature, rows in zip(features, neighbours.rows, strict=True)]
        )
        trust = self._trust(radii, radii[neighbours.rows])

        logits = head.logits(features)
        self._mean_logits = logits.mean(axis=0)
        members = self._first_guess(logits, neighbours.average(logits))
        self._fit_classes(keys, members)
        members = softmax(SHARPNESS * (logits + trust * self._evidence(keys, neighbours, members)))
        self._fit_classes(keys, members)

        self._features, self._keys = _with_room(features, room), _with_room(keys, room)
        self._radii, self._members = _with_room(radii, room), _with_room(members, room)
        self._logits = _with_room(logits, room)

    def answer(self, feature: Floats, logits: Floats) -> Floats:
        keys, neighbours, radius = self._place(feature)
        change = self._trust(radius, self._radii[neighbours.rows]) * self._evidence(keys, neighbours, self._members)
        corrected: Floats = logits + change[0]
        return corrected

    def add(self, feature: Floats) -> None:
        """A newcomer votes with its first guess. Its answer holds earlier votes, so a camera would lock on to it."""
        keys, neighbours, radius = self._place(feature)
        row, logits = self._count, self._head.logits(feature)
        self._features[row], self._keys[row], self._radii[row], self._logits[row] = feature, keys[0], radius, logits
        self._members[row] = self._first_guess(logits, neighbours.average(self._logits)[0])
        self._count += 1

    def _place(self, feature: Floats) -> tuple[Floats, Neighbours, Floats]:
        """One image's key, (1, d), its neighbours and its radius."""
        keys = self._whiten(feature[None])
        neighbours = Neighbours.of(keys @ self._keys[: self._count].T)
        return keys, neighbours, _radius(feature, self._features[neighbours.rows[0]])

    def _first_guess(self, logits: Floats, neighbours_logits: Floats) -> Floats:
        return softmax(SHARPNESS * (logits + neighbours_logits - self._variety * self._mean_logits) / 2)

    def _evidence(self, keys: Floats, neighbours: Neighbours, members: Floats) -> Floats:
        votes, looks = neighbours.average(members), keys @ self._class_means.T
        in_any_stream = VOTE * votes - FAIRNESS * self._log_shares + PRESENCE * self._log_spreads
        in_a_varied_one = LOOKS * looks - BALANCE * self._log_shares
        evidence: Floats = in_any_stream + self._variety * in_a_varied_one
        return evidence

    def _trust(self, radii: Floats, neighbours_radii: Floats) -> Floats:
        """(n, 1). Near 0 for an outlier, which then keeps its own answer."""
        strangeness = radii / neighbours_radii.mean(axis=1)
        trust: Floats = self._experience / (1 + (strangeness[:, None] / STRANGE) ** 3)
        return trust

    def _fit_classes(self, keys: Floats, members: Floats) -> None:
        count, classes = members.shape
        # Cubes let only sure members count. Tiny ones are dropped, as they would slow the product many times over.
        sums = (np.where(members > 1e-4, members, 0) ** 3).T @ keys
        self._class_means = sums / np.sqrt(np.square(sums).sum(axis=1, keepdims=True) + 1)
        self._log_shares = np.log((members.sum(axis=0) + 1) * classes / count + LEAST_SHARE)

    def _whiten(self, features: Floats) -> Floats:
        """Unit keys, in which what all images share, and the few largest changes among them, count for less."""
        centred = features - self._centre
        whitened = centred - (centred @ self._directions * self._damping) @ self._directions.T
        keys: Floats = whitened / (np.linalg.norm(whitened, axis=1, keepdims=True) + 1e-9)
        return keys


def _large_directions(centred: Floats) -> tuple[Floats, Floats]:
    """The largest principal directions, (d, DIRECTIONS), and the share of each that whitening takes away."""
    seeds = np.linspace(0, len(centred) - 1, min(len(centred), DIRECTIONS)).astype(int)
    directions = centred[seeds].T
    for _ in range(2):  # Subspace iteration, which costs far less than the full covariance of a wide feature.
        directions = np.linalg.qr(centred.T @ (centred @ directions))[0]
    projected = centred @ directions
    variances, rotation = np.linalg.eigh(projected.T @ projected)
    shares = np.maximum(variances, 0) / (np.square(centred).sum() + 1e-12)
    return directions @ rotation, 1 - (1 + shares / LARGE_VARIANCE) ** -WHITENING


def class_spreads(centred: Floats, head: Head) -> Floats:
    """For each class, the share of the features' variance that lies along its direction."""
    class_directions = head.weights - head.weights.mean(axis=0)
    along_each = np.square(centred @ class_directions.T).sum(axis=0)
    in_all = np.square(class_directions).sum(axis=1).mean() * np.square(centred).sum()
    spreads: Floats = along_each / (in_all + 1e-9) + 1e-7
    return spreads


def _variety(spreads: Floats, images: int, width: int) -> float:
    """From 0 to 1: whether the images differ in the ways that the classes do, so that most must be present."""
    typical = float(np.exp(np.log(spreads).mean()))  # A few classes cannot raise a geometric mean far.
    excess = max(typical - 1 / width, 0)  # A random direction gets one part in `width`.
    return excess**3 / (excess**3 + VARIED**3) * images / (images + IMAGES_FOR_VARIETY)


def _neighbours_among(keys: Floats) -> Neighbours:
    parts = []
    for start in range(0, len(keys), _ROWS_AT_ONCE):
        cosines = keys[start : start + _ROWS_AT_ONCE] @ keys.T
        np.fill_diagonal(cosines[:, start:], -np.inf)
        parts.append(Neighbours.of(cosines))
    return Neighbours(np.concatenate([part.rows for part in parts]), np.concatenate([part.weights for part in parts]))


def _radius(feature: Floats, neighbours: Floats) -> Floats:
    """The mean squared distance to the neighbours. It is taken before whitening, which hides how far an outlier is."""
    radius: Floats = np.square(neighbours - feature).sum() / NEIGHBOURS + 1e-6
    return radius


def _with_room(rows: Floats, room: int) -> Floats:
    return np.concatenate([rows, np.zeros((room, *rows.shape[1:]), rows.dtype)])
