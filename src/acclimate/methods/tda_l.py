"""TDA-L: TDA on features that a low-rank adapter has shifted (Real-Time-Lab/TDA-L)."""

from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from acclimate.methods.base import ZeroShot, entropy
from acclimate.methods.tda import TwoCaches
from acclimate.types import Floats, Tensors, normalise, require_choice, softmax


@dataclass(eq=False, kw_only=True)
class TdaL(TwoCaches):
    """TDA with a trained low-rank adapter, half-precision caches and a one-hot negative lookup.

    z' = normalise(z + (zA)B), with `weights` holding A as `down` (d, rank) and B as `up` (rank, d). Entries
    are rounded to float16 and saved so, but held as float32 because NumPy has no fast float16 product.

    The defaults follow the paper. The authors' code is `eviction="fifo"` with `base="frozen"`, where the
    adapter affects only the cache similarities.
    """

    trained_kind: ClassVar[str] = "adapter"
    weights: Tensors = field(repr=False)
    eviction: str = "entropy"
    base: str = "adapted"

    def __post_init__(self) -> None:
        require_choice("eviction", self.eviction, ("entropy", "fifo"))
        require_choice("base", self.base, ("adapted", "frozen"))
        self._down, self._up = (np.asarray(self.weights[name], np.float32) for name in ("down", "up"))
        super().__post_init__()

    def state_dict(self) -> Tensors:
        return {name: array.astype(np.float16) for name, array in self.arrays().items()}

    def _answer(self, image: ZeroShot, learn: bool) -> Floats:
        feature = normalise(image.feature + image.feature @ self._down @ self._up)
        base = self.head.logits(feature) if self.base == "adapted" else image.logits
        if learn:
            probabilities = softmax(base) if self.base == "adapted" else image.probabilities
            label, nats = int(base.argmax()), float(entropy(probabilities))
            entry = label, feature.astype(np.float16), float(np.float16(nats)), self.eviction == "fifo"
            self.positive.offer(*entry)
            if self._doubtful(nats):
                self.negative.offer(*entry)

        support = self.positive.affinities(feature, self.beta).sum(axis=1)
        doubt = self.negative.affinities(feature, self.negative_beta).sum(axis=1)
        logits: Floats = base + self.alpha * support - self.negative_alpha * doubt
        return logits
