"""Bao et al., Mint: A Simple Test-Time Adaptation of Vision-Language Models against Common Corruptions, 2025."""

from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, normalize

from acclimate.methods.gradient.base import AS_PUBLISHED, GradientMethod
from acclimate.methods.gradient.batch import Batch
from acclimate.types import InputError


@dataclass(eq=False, kw_only=True)
class Mint(GradientMethod):
    """Spreads the predicted classes' features apart, by one signed step from the source on the mean gradient.

    The features are the input of the network's last linear layer, whose rows also move towards the class means
    as `prior` images' worth of trust in them runs out. Unbuffered, a batch is answered after its own update, as
    in the paper. The step is not an optimiser's, so `optimiser` and `momentum` do not apply.
    """

    presets: ClassVar[dict[str, dict[str, Any]]] = {"paper": AS_PUBLISHED, "etage": AS_PUBLISHED}
    learning_rate: float = 0.007
    update_size: int = 20
    prior: float = 10_000.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.network.head is None:
            raise InputError("The method mint needs a network that ends in a linear layer. Use etage or tent.")
        self._head = self.network.head
        self._head.register_forward_pre_hook(self._note_features)

    def _note_features(self, layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        self._features = inputs[0].float()

    def _update(self, batch: Batch) -> None:
        with self.network.as_source():
            logits = self.network(batch.inputs, batch_statistics=self.coupled)
            if logits.shape[1] != self._head.out_features or self._features.ndim != 2:
                raise InputError("The method mint needs a network that ends in a linear layer. Use etage or tent.")
            features, labels = normalize(self._features), logits.argmax(1)
            sums, counts = self._tally("source", features.detach(), labels)
            overall, own = sums.sum(0) / counts.sum(), sums[labels] / counts[labels, None]
            sizes = labels.bincount()
            spread = (features - overall).square().sum(1) - (features - own).square().sum(1)
            (spread / (sizes.count_nonzero() * sizes[labels])).sum().backward()

        with torch.no_grad():
            for name, weight in self.network.parameters.items():
                if weight.grad is not None:
                    total = self.memory[f"gradient.{name}"] = self.memory.get(f"gradient.{name}", 0) + weight.grad
                    weight.copy_(self.network.source[name] + self._rate * total.sign())
            self._optimiser.zero_grad()
            labels = self.network(batch.inputs, batch_statistics=self.coupled).argmax(1)
            self._tally("adapted", normalize(self._features), labels)
        self.counts["updates"] += 1

    def _tally(self, name: str, features: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """Add to the running sum and count of each class."""
        empty = features.new_zeros(self._head.out_features, features.shape[1] + 1)
        counted = torch.cat([features, torch.ones_like(features[:, :1])], dim=1)
        totals = self.memory[name] = self.memory.get(name, empty).index_add(0, labels, counted)
        return totals[:, :-1], totals[:, -1]

    @torch.no_grad()
    def _answer(self, inputs: Tensor) -> Tensor:
        whole = self.coupled and not self.update_size
        parts = []
        for chunk in inputs.split(len(inputs) if whole else self.network.images_per_pass):
            logits = super()._answer(chunk)
            parts.append(self._against_class_means() if "adapted" in self.memory else logits)
        return torch.cat(parts)

    def _learn_at_once(self, inputs: Tensor, logits: Tensor, mask: Tensor) -> Tensor:
        super()._learn_at_once(inputs, logits, mask)
        return torch.where(mask[:, None], self._answer(inputs), logits)

    def _against_class_means(self) -> Tensor:
        sums, counts = self.memory["adapted"][:, :-1], self.memory["adapted"][:, -1:]
        share = counts.sum() / (counts.sum() + self.prior)
        rows, bias = self._head.weight.float(), self._head.bias
        moved = normalize((1 - share) * normalize(rows) + share * sums / counts.clamp(min=1))
        return linear(self._features, rows.norm(dim=1, keepdim=True) * moved, None if bias is None else bias.float())
