"""A private copy of a classifier in which only the normalisation layers can change."""

import copy
import functools
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from acclimate.types import InputError

_NORMS = (nn.LayerNorm, nn.GroupNorm, nn.RMSNorm, _BatchNorm)
# What SAR and DeYO leave alone: a ResNet's last stage, or a ViT-B's last three blocks and final norm.
_TOP = re.compile(r"(^|\.)(layer4|(res)?blocks\.(9|10|11)|ln_post|fc_norm)(\.|$)|(^|model\.)norm$")


class Network:
    """The caller's module is never changed: its other weights are shared, and only read.

    `prepare` turns what callers pass into the module's input. Frozen products run in `dtype`, by default the
    module's own. The adapted parameters and the head, which is the last linear layer, are float32 whatever it is.
    Dropout stays off.
    """

    def __init__(
        self, module: nn.Module, prepare: Callable[[Tensor], Tensor] | None = None, dtype: torch.dtype | None = None
    ) -> None:
        weights = list(module.parameters())
        if not any(isinstance(layer, _NORMS) for layer in module.modules()) or not weights:
            raise InputError("The network has nothing to adapt. It needs LayerNorm, GroupNorm or BatchNorm layers.")
        self.device = weights[0].device
        # It bounds the memory of a backward pass. More images are no faster on a CPU.
        self.images_per_pass = 8 if self.device.type == "cpu" else 16
        self.dtype = dtype or min((weight.dtype for weight in weights), key=lambda kind: kind.itemsize)
        self._prepare = prepare
        shared = {id(weight): nn.Parameter(weight.detach(), requires_grad=False) for weight in weights}
        self.module = copy.deepcopy(module, shared).eval()
        self.parameters: dict[str, Tensor] = {}
        self.statistics: dict[str, Tensor] = {}
        self._lowered = self.dtype.itemsize < 4
        linear_layers = [layer for layer in self.module.modules() if isinstance(layer, nn.Linear)]
        self.head = linear_layers[-1] if linear_layers else None
        for name, layer in self.module.named_modules():
            if isinstance(layer, _NORMS):
                self._make_adaptable(name, layer)
            elif self._lowered and self.head is not None and layer is self.head:
                self.head.forward = functools.partial(_in_float32, self.head)  # type: ignore[method-assign]
            elif self._lowered and isinstance(layer, nn.Linear | nn.Conv2d):
                layer.to(self.dtype)  # Once, where autocast would convert them in every pass.
        self.batch_norms = [layer for layer in self.module.modules() if isinstance(layer, _BatchNorm)]
        self.source = {name: tensor.detach().clone() for name, tensor in self.tensors.items()}

    @property
    def tensors(self) -> dict[str, Tensor]:
        return self.parameters | self.statistics

    def vector(self) -> Tensor:
        """A copy of all the adapted parameters, end to end."""
        return torch.cat(
            [torch.zeros(0, device=self.device), *(w.detach().flatten() for w in self.parameters.values())]
        )

    def _make_adaptable(self, name: str, layer: nn.Module) -> None:
        dtype = torch.float32 if self._lowered else self.dtype
        for key, weight in list(layer.named_parameters(recurse=False)):
            adapted = nn.Parameter(weight.to(dtype, copy=True))
            setattr(layer, key, adapted)
            self.parameters[f"{name}.{key}"] = adapted
        for key in ("running_mean", "running_var"):
            if (statistic := getattr(layer, key, None)) is not None:
                setattr(layer, key, statistic.to(dtype))
                self.statistics[f"{name}.{key}"] = getattr(layer, key)

    def freeze_top(self) -> None:
        for name in [name for name in self.parameters if _TOP.search(name.rpartition(".")[0])]:
            self.parameters.pop(name).requires_grad_(False)
            del self.source[name]

    def prepare(self, inputs: Tensor) -> Tensor:
        inputs = inputs.to(self.device)
        return self._prepare(inputs) if self._prepare else inputs

    def __call__(self, prepared: Tensor, *, batch_statistics: bool = False, remember: bool = False) -> Tensor:
        """Logits. BatchNorm uses the statistics that it holds, or the batch's, which it can `remember`."""
        for layer in self.batch_norms:
            layer.training = batch_statistics
            layer.momentum = 1.0 if remember else 0.0
        with torch.autocast(self.device.type, self.dtype if self._lowered else None, enabled=self._lowered):
            logits = self.module(prepared)
        if not isinstance(logits, Tensor) or logits.ndim != 2:
            raise InputError("The network must return one tensor of logits, (n, classes). Wrap it so that it does.")
        return logits.float() if self._lowered else logits

    @torch.no_grad()
    def load(self, tensors: dict[str, Tensor]) -> None:
        for name, tensor in self.tensors.items():
            tensor.copy_(tensors[name])

    @torch.no_grad()
    def pull_to_source(self, share: float) -> None:
        for name, weight in self.parameters.items():
            weight.lerp_(self.source[name], share)

    def is_source(self) -> bool:
        return all(torch.equal(weight, self.source[name]) for name, weight in self.parameters.items())

    @contextmanager
    def as_source(self) -> Iterator[None]:
        """The network as it was given, for the length of the block."""
        adapted = {name: tensor.detach().clone() for name, tensor in self.tensors.items()}
        self.load(self.source)
        try:
            yield
        finally:
            self.load(adapted)


def _in_float32(head: nn.Linear, features: Tensor) -> Tensor:
    """In bfloat16, logits near 25 would move in steps of 0.125."""
    bias = None if head.bias is None else head.bias.float()
    with torch.autocast(features.device.type, enabled=False):
        return nn.functional.linear(features.float(), head.weight.float(), bias)
