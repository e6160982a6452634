"""Shamsi et al., ETAGE: Enhanced Test Time Adaptation with Integrated Entropy and Gradient Norms, 2024."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from acclimate.methods.gradient.base import AS_IN_ETAGE
from acclimate.methods.gradient.batch import Batch
from acclimate.methods.gradient.deyo import ShapeGated
from acclimate.types import Head, Tensors, require_range

_PLAIN_ENTROPY = {"balance": False, "pull": 0.0}
_AS_IN_ETAGE = AS_IN_ETAGE | _PLAIN_ENTROPY | {"optimiser": "sgd"}
_PAPER = _AS_IN_ETAGE | {"max_gradient": 2.56}
_RECENT_NORMS = 256
_TALLY_KEPT = 0.9
_LEAST_TALLY = 0.3  # Of the mean. It bounds the weight of a stray answer in a stream of few classes.


@dataclass(eq=False, kw_only=True)
class Etage(ShapeGated):
    """Mean entropy of sure images whose answer rests on shape and is not sensitive to small pixel changes.

    The gradient gate compares the norm of an image's own entropy gradient with `max_gradient`. The paper's
    values fit one checkpoint, so by default the limit is `gradient_ratio` times the median of recent norms,
    and a ratio of 0 turns the gate off. The gates run cheapest first, each on the survivors of the one before.
    `max_entropy`, in nats, replaces `entropy_margin` when it is set.

    Noise sends many images to a few classes, and plain entropy sends more after them. So, outside the presets,
    `balance` gives less weight to the classes that are answered most, and each update moves the parameters the
    share `pull` of the way back to the source, which bounds how far a long stream can take them.
    """

    presets: ClassVar[dict[str, dict[str, Any]]] = {
        "paper": _PAPER,
        "paper-cifar100": _PAPER | {"max_gradient": 10.24},
        "etage": _AS_IN_ETAGE,
        "code": _PAPER | {"max_entropy": 50.0},
        "first-code": _PAPER | {"max_entropy": 0.5},
    }
    optimiser: str = "auto"
    balance: bool = True
    pull: float = 0.02
    max_entropy: float | None = None
    max_gradient: float | None = None
    gradient_ratio: float = 2.0

    def __post_init__(self) -> None:
        super().__post_init__()
        require_range("pull", self.pull, 0, 1)

    @classmethod
    def from_format_1(cls, options: dict[str, Any], learned: Tensors, head: Head) -> tuple[dict[str, Any], Tensors]:
        return options | _PLAIN_ENTROPY, learned

    def _update(self, batch: Batch) -> None:
        selection, _ = self._shape_gate(batch, batch.below(self._margin(batch.classes)))
        weights = self._weights(batch, selection)
        if len(selection) and (self.max_gradient is not None or self.gradient_ratio):
            norms = batch.input_gradients(selection, weights)
            passed = norms < self._limit(norms)
            batch.narrow(selection, weights, passed)
            selection = selection[passed]
        else:
            batch.backward(selection, weights)
        self.counts["gradient gate"] += len(selection)
        self._descend()
        if len(selection):
            self.network.pull_to_source(self.pull)

    def _weights(self, batch: Batch, selection: Tensor) -> Tensor:
        """Weights that average 1, and are lower for the classes that were lately answered most."""
        if not self.balance:
            return torch.ones_like(batch.entropies[selection])
        labels = batch.logits.argmax(1)
        tally = _TALLY_KEPT * self.memory.get("tally", 0) + labels.bincount(minlength=batch.classes)
        self.memory["tally"] = tally
        weights = 1 / (tally[labels[selection]] + _LEAST_TALLY * tally.mean())
        return weights / weights.mean()

    def survey(self, images: ArrayLike) -> Tensors:
        """Each image's entropy, PLPD and gradient norm, and the three `limits`, without learning anything."""
        inputs = torch.as_tensor(images)
        logits = self._answer(inputs)
        batch = Batch(self.network, self.network.prepare(inputs), logits, self.coupled, self.seed)
        with torch.enable_grad():
            drops, norms = batch.plpd(batch.everything, self.tiles), batch.input_gradients(batch.everything)
        max_entropy = self._margin(batch.classes) * math.log(batch.classes)
        candidates = norms[(batch.entropies < max_entropy) & (drops > self.min_plpd)]
        relative = self.gradient_ratio * float(candidates.median()) if self.gradient_ratio else math.inf
        limits = max_entropy, self.min_plpd, relative if self.max_gradient is None else self.max_gradient
        measures = {"entropy": batch.entropies, "plpd": drops, "gradient": norms, "predicted": logits.argmax(1)}
        return {name: values.numpy(force=True) for name, values in measures.items()} | {"limits": np.array(limits)}

    def _margin(self, classes: int) -> float:
        return self.entropy_margin if self.max_entropy is None else self.max_entropy / math.log(classes)

    def _limit(self, norms: Tensor) -> float:
        if self.max_gradient is not None:
            return self.max_gradient
        recent = torch.cat([self.memory.get("norms", norms[:0]), norms[norms.isfinite()]])
        self.memory["norms"] = recent[-_RECENT_NORMS:]
        return self.gradient_ratio * float(self.memory["norms"].median())
