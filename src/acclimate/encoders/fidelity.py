"""How closely a converted encoder follows the float32 one."""

from dataclasses import dataclass

import numpy as np

from acclimate.types import Floats, Head, normalise

MIN_COSINE = 0.995


@dataclass(frozen=True)
class Fidelity:
    cosine: float
    agreement: float

    @classmethod
    def measure(cls, features: Floats, reference: Floats, head: Head) -> "Fidelity":
        cosine = np.nan_to_num((normalise(features) * normalise(reference)).sum(axis=1)).mean()
        agreement = (head.logits(features).argmax(axis=1) == head.logits(reference).argmax(axis=1)).mean()
        return cls(float(cosine), float(agreement))

    @property
    def faithful(self) -> bool:
        return self.cosine >= MIN_COSINE

    def __str__(self) -> str:
        return f"mean cosine {self.cosine:.4f}, top-1 agreement {self.agreement:.0%}"
