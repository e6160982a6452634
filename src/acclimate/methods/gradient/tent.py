"""Wang et al., Tent: Fully Test-Time Adaptation by Entropy Minimization, ICLR 2021."""

from dataclasses import dataclass

from acclimate.methods.gradient.base import GradientMethod
from acclimate.methods.gradient.batch import Batch


@dataclass(eq=False, kw_only=True)
class Tent(GradientMethod):
    """Minimises the mean entropy of every image."""

    def _update(self, batch: Batch) -> None:
        batch.backward(batch.everything)
        self._descend()
