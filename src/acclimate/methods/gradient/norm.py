"""Schneider et al., Improving robustness against common corruptions by covariate shift adaptation, NeurIPS 2020."""

from dataclasses import dataclass
from typing import Any, ClassVar

from acclimate.methods.gradient.base import AS_PUBLISHED, GradientMethod
from acclimate.methods.gradient.batch import Batch
from acclimate.types import InputError


@dataclass(eq=False, kw_only=True)
class Norm(GradientMethod):
    """BatchNorm statistics from the stream in place of the trained ones, with no gradients."""

    presets: ClassVar[dict[str, dict[str, Any]]] = {"paper": AS_PUBLISHED, "etage": AS_PUBLISHED}
    learning_rate: float = 0.0
    statistics: str = "batch"

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.coupled:
            raise InputError("The method norm needs BatchNorm layers and their batch statistics. For a ViT, use tent.")

    def _update(self, batch: Batch) -> None:
        self.counts["updates"] += 1  # The shared step has already taken the batch's statistics.
