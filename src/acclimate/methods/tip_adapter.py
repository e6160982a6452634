"""Zhang et al., Tip-Adapter: Training-free Adaption of CLIP for Few-shot Classification, ECCV 2022."""

from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from acclimate.methods.base import Method, ZeroShot, affinity
from acclimate.types import Floats, Tensors


@dataclass(eq=False, kw_only=True)
class TipAdapter(Method):
    """Votes from a fixed cache of labelled images. Few-shot: it learns nothing from the stream.

    `weights` holds unit `keys` (n, d) and their `labels`. Training stores the `alpha` and `beta` that it
    chose on validation images, and a Classifier passes those in place of the defaults.
    """

    trained_kind: ClassVar[str] = "tip-adapter"
    weights: Tensors = field(repr=False)
    alpha: float = 1.17
    beta: float = 1.0

    def _answer(self, image: ZeroShot, learn: bool) -> Floats:
        votes = affinity(self.weights["keys"], image.feature, self.beta)
        logits: Floats = image.logits + self.alpha * np.bincount(self.weights["labels"], votes, len(image.logits))
        return logits
