"""The step that all gradient methods share: answer, wait for a batch, update, and watch for collapse."""

from abc import ABC, abstractmethod
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from acclimate.methods.gradient.batch import Batch
from acclimate.methods.gradient.guard import Guard, has_leapt
from acclimate.methods.gradient.network import Network
from acclimate.methods.options import Configurable
from acclimate.types import Event, InputError, Tensors, require_choice, require_range

Learn = bool | Tensor | Callable[[Tensor], Tensor]
"""Which images may be learned from: all or none, a mask, or a function from their logits to a mask."""

AS_PUBLISHED = {"update_size": 0, "guard": False, "statistics": "batch"}
AS_IN_ETAGE = AS_PUBLISHED | {"learning_rate": 0.05, "freeze_top": False}
MAX_UPDATE_SIZE = 1_024


@dataclass(eq=False)
class GradientMethod(Configurable, ABC):
    """Adapts the scales and shifts of a network's normalisation layers. A subclass gives its selection and loss.

    Each image is answered at once, and every `update_size` images make one update, so answers are causal and
    do not depend on the batch size. With `update_size` 0, each batch is one update, as in the papers.

    With `statistics` "batch", BatchNorm normalises an update by its own statistics, and answers by those of the
    last update (or of the batch itself, when unbuffered). With "source" it keeps the trained ones.

    The `optimiser` "auto" is Adam, or SGD for a network with BatchNorm.

    When the `guard` sees a collapse, it restores the source model and divides the learning rate by ten. The
    rate then recovers.

    A state leaves out the images that are `waiting` for an update, unless `save_images` is set.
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
    save_images: bool = False
    seed: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choice("optimiser", self.optimiser, ("sgd", "adam", "auto"))
        require_choice("statistics", self.statistics, ("source", "batch"))
        require_range("momentum", self.momentum, 0, 0.999)
        self.coupled = self.statistics == "batch" and bool(self.network.batch_norms)
        self._fewest_images = 2 if self.coupled else 1
        if self.update_size:
            require_range("update_size", self.update_size, self._fewest_images, MAX_UPDATE_SIZE)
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
        self._guard = Guard()
        self._restart()

    @property
    def waiting(self) -> int:
        """How many images are held for the next update. A state that is taken at 0 continues exactly."""
        return len(self._waiting)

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
            room = self.update_size - self.waiting if self.update_size else len(inputs)
            rows = slice(done, done + room)
            part = inputs[rows].detach()
            logits = self._answer(part)
            asked = learn(logits) if callable(learn) else torch.as_tensor(learn).expand(len(inputs))[rows]
            mask = asked.to(logits.device, torch.bool) & logits.isfinite().all(1)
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
        return self._logits(inputs)

    @torch.no_grad()
    def _logits(self, inputs: Tensor) -> Tensor:
        chunks = inputs.split(self.network.images_per_pass)
        return torch.cat([self.network(self.network.prepare(chunk)) for chunk in chunks])

    def _source_logits(self, inputs: Tensor) -> Tensor:
        with self.network.as_source():
            return self._logits(inputs)

    def _keep(self, image: Tensor, logits: Tensor) -> None:
        with torch.inference_mode(False):
            self._waiting.append((image.clone(), logits.clone()))  # The caller may reuse its tensor.
        if self.waiting == self.update_size:
            inputs, answers = self._stack_waiting()
            self._waiting = []
            self._learn(inputs, answers)

    def _stack_waiting(self) -> tuple[Tensor, Tensor]:
        images, logits = zip(*self._waiting, strict=True)
        return torch.stack(images), torch.stack(logits)

    def _learn_at_once(self, inputs: Tensor, logits: Tensor, mask: Tensor) -> Tensor:
        if self.coupled and len(inputs) == 1 and mask.any() and not self.counts["images"]:
            raise InputError("One image has no batch statistics. Pass larger batches, or set update_size to buffer.")
        if int(mask.sum()) >= self._fewest_images:
            self._learn(inputs[mask.to(inputs.device)], logits[mask])
        return logits

    def _learn(self, inputs: Tensor, logits: Tensor) -> None:
        # Callers usually predict with gradients off.
        with torch.inference_mode(False), torch.enable_grad():
            inputs, logits = inputs.clone(), logits.clone()
            self.counts["images"] += len(inputs)
            if self.guard and self._guard.sees_collapse(logits, lambda: self._source_logits(inputs)):
                self._back_off("the answers collapsed")
                return
            before = self.network.vector()
            prepared = self.network.prepare(inputs)
            if self.coupled:
                with torch.no_grad():
                    logits = self.network(prepared, batch_statistics=True, remember=True)
            self._update(Batch(self.network, prepared, logits, self.coupled, self.seed + self.counts["images"]))
            learned = [*self.network.tensors.values(), *self.memory.values()]
            if not all(tensor.isfinite().all() for tensor in learned):
                self._return_to_source("overflow", "an update overflowed, so the source model is back")
            elif self.guard and has_leapt(before, self.network.vector()) and not self.network.is_source():
                self._back_off("one update moved the model too far")

    def _back_off(self, cause: str) -> None:
        self._guard.raise_alarm()
        self._return_to_source("guard", f"{cause}, so the source model is back, with a lower learning rate for a while")

    def _return_to_source(self, who: str, why: str) -> None:
        self.counts[f"{who} resets"] += 1
        self.events.append(Event(f"{who} reset", why))
        self._restart()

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
        return self.learning_rate * self._guard.rate_share

    def _restart(self) -> None:
        """Restore the source model, with a new optimiser and none of the method's own memory."""
        self.network.load(self.network.source)
        self.memory: dict[str, Tensor] = {}
        weights = [{"params": list(self.network.parameters.values())}]
        adam = self.optimiser == "adam" or (self.optimiser == "auto" and not self.network.batch_norms)
        self._optimiser = torch.optim.Adam(weights) if adam else torch.optim.SGD(weights, momentum=self.momentum)
        self._optimiser.zero_grad()

    def state_dict(self) -> Tensors:
        """The adapted tensors, the method's memory, the optimiser, the guard and the counts."""
        groups = {
            "network": self.network.tensors,
            "memory": self.memory,
            "guard": self._guard.state_dict(),
            "counts": {name: torch.tensor(count) for name, count in self.counts.items()},
        }
        for index, slots in self._optimiser.state_dict()["state"].items():
            groups[f"optimiser.{index}"] = {name: tensor for name, tensor in slots.items() if tensor is not None}
        if self.save_images and self.waiting:
            inputs, logits = self._stack_waiting()
            groups["waiting"] = {"inputs": inputs, "logits": logits}
        return {f"{group}.{name}": _array(tensor) for group, named in groups.items() for name, tensor in named.items()}

    def load_state_dict(self, state: Tensors) -> None:
        groups: defaultdict[str, dict[str, Tensor]] = defaultdict(dict)
        for key, array in state.items():
            group, name = key.split(".", 1)
            groups[group][name] = torch.tensor(array, device=self.network.device)
        if _shapes(groups["network"]) != _shapes(self.network.tensors):
            raise InputError("The state belongs to a network with other normalisation layers. Use that network.")
        self.reset()
        self.network.load(groups["network"])
        self.memory = groups["memory"]
        self.counts.update({name: int(count) for name, count in groups["counts"].items()})

        slots: defaultdict[int, dict[str, Tensor]] = defaultdict(dict)
        for key, tensor in groups["optimiser"].items():
            index, name = key.split(".")
            slots[int(index)][name] = tensor
        self._optimiser.load_state_dict(self._optimiser.state_dict() | {"state": dict(slots)})
        if waiting := groups["waiting"]:
            self._waiting = list(zip(waiting["inputs"], waiting["logits"], strict=True))
        if groups["guard"]:
            self._guard.load_state_dict(groups["guard"])
        else:
            self._migrate_guard(groups["watched"])

    def _migrate_guard(self, watched: dict[str, Tensor]) -> None:
        """Format 1 kept the guard's unfinished window as pictures, and its lowered rate as a count of resets."""
        self.memory.pop("guard", None)
        for _ in range(self.counts["guard resets"]):
            self._guard.raise_alarm()
        if watched:
            self._guard.sees_collapse(watched["logits"], lambda: self._source_logits(watched["inputs"]))


def _array(tensor: Tensor) -> np.ndarray:
    if tensor.dtype == torch.bfloat16:  # NumPy has none.
        tensor = tensor.float()
    return tensor.numpy(force=True).copy()


def _shapes(tensors: dict[str, Tensor]) -> dict[str, torch.Size]:
    return {name: tensor.shape for name, tensor in tensors.items()}
