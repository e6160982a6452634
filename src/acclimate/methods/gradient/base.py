"""The step that all gradient methods share: answer, wait for a batch, update, and watch for collapse."""

from abc import ABC, abstractmethod
from collections import Counter, deque
from collections.abc import Callable, Iterator
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from acclimate.methods.gradient import guard
from acclimate.methods.gradient.batch import CHUNK, Batch
from acclimate.methods.gradient.network import Network
from acclimate.methods.options import Configurable
from acclimate.types import Event, InputError, Tensors, require_choice, require_range

Learn = bool | Tensor | Callable[[Tensor], Tensor]
"""Which images may be learned from: all or none, a mask, or a function from their logits to a mask."""

AS_PUBLISHED = {"update_size": 0, "guard": False, "statistics": "batch"}
AS_IN_ETAGE = AS_PUBLISHED | {"learning_rate": 0.05, "freeze_top": False}
MAX_UPDATE_SIZE = 1_024
_BACK_OFF = 0.1


@dataclass(eq=False)
class GradientMethod(Configurable, ABC):
    """Adapts the scales and shifts of a network's normalisation layers. A subclass gives its selection and loss.

    Each image is answered at once, and every `update_size` images make one update, so answers are causal and
    do not depend on the batch size. With `update_size` 0, each batch is one update, as in the papers.

    With `statistics` "batch", BatchNorm normalises an update by its own statistics, and answers by those of the
    last update (or of the batch itself, when unbuffered). With "source" it keeps the trained ones.

    When the `guard` sees a collapse, it restores the source model and divides the learning rate by ten.
    """

    presets: ClassVar[dict[str, dict[str, Any]]] = {"paper": AS_PUBLISHED, "etage": AS_IN_ETAGE}
    network: Network
    _: KW_ONLY
    learning_rate: float = 0.001
    optimiser: str = "sgd"
    momentum: float = 0.9
    update_size: int = 64
    statistics: str = "source"
    freeze_top: bool = False
    guard: bool = True
    seed: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choice("optimiser", self.optimiser, ("sgd", "adam"))
        require_choice("statistics", self.statistics, ("source", "batch"))
        require_range("momentum", self.momentum, 0, 0.999)
        self.coupled = self.statistics == "batch" and bool(self.network.batch_norms)
        require_range("update_size", self.update_size or None, 1 + self.coupled, MAX_UPDATE_SIZE)
        if self.freeze_top:
            self.network.freeze_top()
        if self.learning_rate and not self.network.parameters:
            raise InputError("The network has nothing to adapt: no normalisation layer has a free scale or shift.")
        self.reset()

    def reset(self) -> None:
        """Back to a fresh instance."""
        self.counts: Counter[str] = Counter()
        """Images learned from and past each gate; updates; skipped updates; resets."""
        self.events: deque[Event] = deque(maxlen=100)
        self._waiting: list[tuple[Tensor, Tensor]] = []
        self._watched: list[tuple[Tensor, Tensor]] = []
        self._restart()

    def activity(self) -> dict[str, int]:
        return dict(self.counts.most_common())

    def step(self, inputs: Tensor, learn: Learn = True) -> Tensor:
        """From a batch of inputs to logits, (n, classes)."""
        if not len(inputs):
            raise InputError("The batch is empty. Pass at least one image.")
        return torch.stack(list(self.answers(inputs, learn)))

    def answers(self, inputs: Tensor, learn: Learn = True) -> Iterator[Tensor]:
        """Each image's logits in turn. When buffering, an image is kept only as its answer is handed out."""
        if inputs.is_floating_point() and not inputs.isfinite().all():
            raise InputError("The batch holds NaN or infinity, so nothing was learned. Leave those images out.")
        done = 0
        while done < len(inputs):
            # Stop where the network may next change.
            room = self.update_size - len(self._waiting) if self.update_size else len(inputs)
            rows = slice(done, done + room)
            part = inputs[rows].detach()
            logits = self._answer(part)
            mask = learn(logits) if callable(learn) else torch.as_tensor(learn).expand(len(inputs))[rows]
            mask = mask.to(logits.device, torch.bool) & logits.isfinite().all(1)
            if self.update_size:
                for image, answer, allowed in zip(part, logits, mask, strict=True):
                    if allowed:
                        self._keep(image, answer)
                    yield answer
            else:
                yield from self._learn_at_once(part, logits, mask)
            done += len(part)

    @abstractmethod
    def _update(self, batch: Batch) -> None:
        """Select, take the loss's gradient, and call `_descend`."""

    @torch.no_grad()
    def _answer(self, inputs: Tensor) -> Tensor:
        if self.coupled and not self.update_size and len(inputs) > 1:
            return self.network(self.network.prepare(inputs), batch_statistics=True)
        return torch.cat([self.network(self.network.prepare(chunk)) for chunk in inputs.split(CHUNK)])

    def _keep(self, image: Tensor, logits: Tensor) -> None:
        with torch.inference_mode(False):
            self._waiting.append((image.clone(), logits.clone()))  # The caller may reuse its tensor.
        if len(self._waiting) == self.update_size:
            waiting, self._waiting = self._waiting, []
            self._learn(*map(torch.stack, zip(*waiting, strict=True)))

    def _learn_at_once(self, inputs: Tensor, logits: Tensor, mask: Tensor) -> Tensor:
        if self.coupled and len(inputs) == 1 and mask.any() and not self.counts["images"]:
            raise InputError("One image has no batch statistics. Pass larger batches, or set update_size to buffer.")
        if int(mask.sum()) > self.coupled:
            self._learn(inputs[mask.to(inputs.device)], logits[mask])
        return logits

    def _learn(self, inputs: Tensor, logits: Tensor) -> None:
        # Callers usually predict with gradients off.
        with torch.inference_mode(False), torch.enable_grad():
            inputs, logits = inputs.clone(), logits.clone()
            self.counts["images"] += len(inputs)
            if self.guard and self._collapsed(inputs, logits):
                self._back_off("the answers collapsed")
                return
            before, memory = self.network.vector(), self.memory  # A method's own reset replaces its memory.
            prepared = self.network.prepare(inputs)
            if self.coupled:
                with torch.no_grad():
                    logits = self.network(prepared, batch_statistics=True, remember=True)
            self._update(Batch(self.network, prepared, logits, self.coupled, self.seed + self.counts["images"]))
            if not all(tensor.isfinite().all() for tensor in [*self.network.tensors.values(), *self.memory.values()]):
                self.counts["overflow resets"] += 1
                self._restart("overflow reset", "an update overflowed, so the source model is back")
            elif self.guard and self.memory is memory and guard.has_leapt(before, self.network.vector()):
                self._back_off("one update moved the model too far")

    def _back_off(self, cause: str) -> None:
        self.counts["guard resets"] += 1
        self._restart("guard reset", f"{cause}, so the source model is back, at a tenth of the learning rate")

    def _descend(self) -> None:
        """Step on the gradients that have been added up. None at all, or a non-finite one, is a counted skip."""
        gradients = [weight.grad for weight in self.network.parameters.values() if weight.grad is not None]
        usable = bool(gradients) and all(gradient.isfinite().all() for gradient in gradients)
        if usable:
            self._optimiser.param_groups[0]["lr"] = self._rate
            self._optimiser.step()
        self.counts["updates" if usable else "skipped updates"] += 1
        self._optimiser.zero_grad()

    @property
    def _rate(self) -> float:
        return self.learning_rate * _BACK_OFF ** self.counts["guard resets"]

    def _collapsed(self, inputs: Tensor, logits: Tensor) -> bool:
        self._watched += zip(inputs, logits, strict=True)
        if len(self._watched) < guard.WINDOW:
            return False
        (images, answers), self._watched = map(torch.stack, zip(*self._watched, strict=True)), []

        @torch.no_grad()
        def frozen_logits() -> Tensor:
            with self.network.as_source():
                return torch.cat([self.network(self.network.prepare(chunk)) for chunk in images.split(CHUNK)])

        return guard.has_collapsed(answers.argmax(1), frozen_logits, self.memory)

    def _restart(self, *event: str) -> None:
        """Restore the source model, with a new optimiser and none of the method's own memory."""
        self.network.load(self.network.source)
        self.memory: dict[str, Tensor] = {}
        weights = [{"params": list(self.network.parameters.values())}]
        self._optimiser = (
            torch.optim.Adam(weights) if self.optimiser == "adam" else torch.optim.SGD(weights, momentum=self.momentum)
        )
        self._optimiser.zero_grad()
        if event:
            self.events.append(Event(*event))

    def state_dict(self) -> Tensors:
        """The adapted tensors, the optimiser, the images that wait for an update or for the guard, and the counts."""
        state = {f"network.{name}": tensor for name, tensor in self.network.tensors.items()}
        state |= {f"memory.{name}": tensor for name, tensor in self.memory.items()}
        state |= {f"counts.{name}": torch.tensor(count) for name, count in self.counts.items()}
        for index, slots in self._optimiser.state_dict()["state"].items():
            state |= {f"optimiser.{index}.{name}": tensor for name, tensor in slots.items() if tensor is not None}
        for name, kept in (("waiting", self._waiting), ("watched", self._watched)):
            for part, rows in zip(("inputs", "logits"), zip(*kept, strict=True), strict=False):
                state[f"{name}.{part}"] = torch.stack(rows)
        # NumPy has no bfloat16.
        return {
            name: np.array((tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy(force=True))
            for name, tensor in state.items()
        }

    def load_state_dict(self, state: Tensors) -> None:
        def group(name: str) -> dict[str, Tensor]:
            found = {key: array for key, array in state.items() if key.startswith(f"{name}.")}
            return {key.partition(".")[2]: torch.tensor(a, device=self.network.device) for key, a in found.items()}

        tensors = group("network")
        if {n: t.shape for n, t in tensors.items()} != {n: t.shape for n, t in self.network.tensors.items()}:
            raise InputError("The state belongs to a network with other normalisation layers. Use that network.")
        self.reset()
        self.network.load(tensors)
        self.memory = group("memory")
        self.counts.update({name: int(count) for name, count in group("counts").items()})
        slots: dict[int, dict[str, Tensor]] = {}
        for key, tensor in group("optimiser").items():
            index, name = key.split(".")
            slots.setdefault(int(index), {})[name] = tensor
        self._optimiser.load_state_dict(self._optimiser.state_dict() | {"state": slots})
        self._waiting, self._watched = (
            list(zip(kept["inputs"], kept["logits"], strict=True)) if kept else []
            for kept in map(group, ("waiting", "watched"))
        )
