"""Lee et al., Entropy is not Enough for Test-Time Adaptation, ICLR 2024."""

import math
from dataclasses import dataclass

from torch import Tensor

from acclimate.methods.gradient.base import GradientMethod
from acclimate.methods.gradient.batch import Batch
from acclimate.types import InputError, require_range


@dataclass(eq=False, kw_only=True)
class ShapeGated(GradientMethod):
    """Keeps images whose answer rests on shape: it must lose `min_plpd` when their tiles are shuffled."""

    entropy_margin: float = 0.5
    min_plpd: float = 0.2
    tiles: int = 4

    def __post_init__(self) -> None:
        super().__post_init__()
        require_range("tiles", self.tiles, 2)

    def _shape_gate(self, batch: Batch, selection: Tensor) -> tuple[Tensor, Tensor]:
        """Those of the selection that pass, and their PLPD."""
        if batch.inputs.ndim != 4 or min(batch.inputs.shape[2:]) < self.tiles:
            raise InputError(
                f"Shuffling tiles needs images of (n, channels, height, width) with sides of at least {self.tiles}, "
                f"not {tuple(batch.inputs.shape)}. Lower the option tiles, or use tent, eata or sar."
            )
        drops = batch.plpd(selection, self.tiles)
        passed = drops > self.min_plpd
        self.counts["entropy gate"] += len(selection)
        self.counts["plpd gate"] += int(passed.sum())
        return selection[passed], drops[passed]


@dataclass(eq=False, kw_only=True)
class Deyo(ShapeGated):
    """Weighted entropy of sure images whose answer rests on the object's shape."""

    freeze_top: bool = True
    weight_margin: float = 0.4

    def _update(self, batch: Batch) -> None:
        selection, plpd = self._shape_gate(batch, batch.below(self.entropy_margin))
        certainty = self.weight_margin * math.log(batch.classes) - batch.entropies[selection]
        batch.backward(selection, certainty.exp() + plpd.exp())
        self._descend()
