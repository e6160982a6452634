"""TDA-L's adapter, z' = normalise(z + zAB), and one step of learning for it."""

from dataclasses import dataclass

import numpy as np

from acclimate.types import Floats, Integers, normalise, softmax

# At the head's own scale of 100, an image that it is sure of gives no gradient. At a quarter, margins still grow.
SCALE = 25.0
DECAY = 0.1


@dataclass(eq=False)
class LowRank:
    """A is `down`, (d, rank), and B is `up`, (rank, d)."""

    down: Floats
    up: Floats

    @classmethod
    def identity(cls, head: Floats, rank: int) -> LowRank:
        """It changes nothing yet. B starts along the directions in which the classes differ most."""
        centred = head - head.mean(axis=0)
        directions = np.linalg.eigh(centred.T @ centred)[1][:, ::-1][:, :rank]
        return cls(np.zeros(directions.shape, np.float32), np.array(directions.T, np.float32, order="C"))

    def copy(self) -> LowRank:
        return LowRank(self.down.copy(), self.up.copy())

    def shift(self, features: Floats) -> Floats:
        """z + zAB, not yet normalised."""
        shifted: Floats = features + features @ self.down @ self.up
        return shifted

    def adapt(self, features: Floats) -> Floats:
        return normalise(self.shift(features))

    def lengths(self, features: Floats) -> Floats:
        lengths: Floats = np.linalg.norm(self.shift(features), axis=-1)
        return lengths

    def pull_back(self, adapted: Floats) -> Floats:
        """The q for which z·q = (z + zAB)·z', so that stored features need not be shifted to be compared."""
        query: Floats = adapted + self.down @ (self.up @ adapted)
        return query

    def step(
        self, features: Floats, labels: Integers, weights: Floats, head: Floats, rate: float, start: LowRank
    ) -> None:
        """Descend the weighted cross-entropy among the classes that are present. A decays towards its `start`."""
        present, columns = np.unique(labels, return_inverse=True)
        shifted = self.shift(features)
        lengths = np.linalg.norm(shifted, axis=1, keepdims=True)
        adapted = shifted / lengths
        errors = softmax(SCALE * adapted @ head[present].T)
        errors[np.arange(len(labels)), columns] -= 1

        by_adapted = SCALE * (weights[:, None] * errors) @ head[present]
        along = (by_adapted * adapted).sum(axis=1, keepdims=True)
        by_shifted = (by_adapted - along * adapted) / lengths
        by_down = features.T @ (by_shifted @ self.up.T) + DECAY * (self.down - start.down)
        by_up = (features @ self.down).T @ by_shifted
        self.down -= rate * by_down
        self.up -= rate * by_up
