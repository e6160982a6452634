"""The per-class feature cache that TDA and TDA-L share."""

import numpy as np

from acclimate.types import Floats, Integers, Tensors


class Cache:
    """A few slots for each class, in fixed arrays. An empty slot has infinite entropy."""

    def __init__(self, classes: int, capacity: int, width: int) -> None:
        self.keys = np.zeros((classes, capacity, width), np.float32)
        self.entropies = np.full((classes, capacity), np.inf, np.float32)
        self.lengths = np.ones(classes * capacity, np.float32)
        """For whoever adapts the keys after they are stored: the length of each, by slot."""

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

    def affinities(self, query: Floats, beta: float) -> Floats:
        """(classes, capacity), with each key divided by its length. Zero for empty slots."""
        cosines = self.keys.reshape(-1, len(query)) @ query / self.lengths
        affinities: Floats = np.exp(beta * (cosines - 1)).reshape(self.entropies.shape)
        return affinities * np.isfinite(self.entropies)

    def votes(self, query: Floats, beta: float) -> Floats:
        """(classes,): the sum of each class's affinities."""
        votes: Floats = self.affinities(query, beta).sum(axis=1)
        return votes

    def entries(self) -> tuple[Integers, Integers]:
        """The slots in use, counted through all classes, and their classes."""
        slots = np.flatnonzero(np.isfinite(self.entropies))
        return slots, slots // max(self.entropies.shape[1], 1)

    def keys_in(self, slots: Integers) -> Floats:
        keys: Floats = self.keys.reshape(-1, self.keys.shape[2])[slots]
        return keys

    def arrays(self, name: str) -> Tensors:
        return {f"{name}.keys": self.keys, f"{name}.entropies": self.entropies}
