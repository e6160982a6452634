"""The per-class feature cache that TDA and TDA-L share."""

import numpy as np

from acclimate.methods.base import affinity
from acclimate.types import Floats, Tensors


class Cache:
    """A few slots for each class, in fixed arrays. An empty slot has infinite entropy."""

    def __init__(self, classes: int, capacity: int, width: int) -> None:
        self.keys = np.zeros((classes, capacity, width), np.float32)
        self.entropies = np.full((classes, capacity), np.inf, np.float32)

    def offer(self, label: int, key: Floats, entropy: float, fifo: bool = False) -> int | None:
        """Take the place of the class's least certain entry, if more certain than it. Returns the slot."""
        keys, entropies = self.keys[label], self.entropies[label]
        if not len(keys):
            return None
        if fifo:
            keys[1:], entropies[1:] = keys[:-1], entropies[:-1]
        slot = 0 if fifo else int(entropies.argmax())
        if not (fifo or entropy < entropies[slot]):
            return None
        keys[slot], entropies[slot] = key, entropy
        return slot

    def affinities(self, feature: Floats, beta: float) -> Floats:
        """(classes, capacity), zero for empty slots."""
        votes = affinity(self.keys.reshape(-1, len(feature)), feature, beta).reshape(self.entropies.shape)
        return votes * np.isfinite(self.entropies)

    def arrays(self, name: str) -> Tensors:
        return {f"{name}.keys": self.keys, f"{name}.entropies": self.entropies}
