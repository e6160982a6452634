"""The default method: restore the input, and correct each answer from similar images that the stream has shown."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from acclimate.blas import one_blas_thread
from acclimate.imaging.filters import describe
from acclimate.methods.auto.appearance import Appearance
from acclimate.methods.auto.restoration import Restoration
from acclimate.methods.base import Method, ZeroShot
from acclimate.types import Event, Floats, Head, Tensors, require_range

MAX_MEMORY = 16_384


@dataclass(eq=False, kw_only=True)
class Auto(Method):
    """Adapts with no gradients and no tuning, in two stages that can each be turned off. See docs/auto.md.

    The input stage needs pixels, so it rests when the method is stepped on features alone. `memory` is how
    many images the feature stage keeps.
    """

    input_stage: bool = True
    feature_stage: bool = True
    memory: int = 1_024

    @classmethod
    def from_format_1(cls, options: Mapping[str, Any], learned: Tensors, head: Head) -> tuple[dict[str, Any], Tensors]:
        """Convert the options and arrays of a state in format 1. The filter and the remembered images are kept."""
        kept = {name: value for name, value in options.items() if name != "time_stage"}
        method = cls(head, **kept)
        method.restoration.take_over(int(learned["restoration.chain"]))
        method.filter_changes[...] = learned["counts"][1]
        method._remember_only(learned["appearance.features"][: learned["appearance.filled"]])
        return method.options(), method.state_dict()

    def reset(self) -> None:
        require_range("memory", self.memory, 16, MAX_MEMORY)
        self.restoration = Restoration(self.head.weights.shape[1])
        self.appearance = Appearance(self.head, self.memory)
        self.filter_changes = np.array(0)

    def arrays(self) -> Tensors:
        stages = {"restoration": self.restoration.arrays(), "appearance": self.appearance.arrays()}
        arrays = {f"{stage}.{name}": array for stage, named in stages.items() for name, array in named.items()}
        return arrays | {"filter_changes": self.filter_changes}

    def load_state_dict(self, state: Tensors) -> None:
        super().load_state_dict(state)
        with one_blas_thread():
            self.appearance.refit()

    def load_scene(self, state: Tensors) -> None:
        """Take the filter and the remembered images from a state that was saved with other classes."""
        self.reset()
        self.restoration.take_over(int(state["restoration.chain"]))
        self._remember_only(state["appearance.features"][: state["appearance.filled"]])

    def activity(self) -> dict[str, int]:
        return {"filter changes": int(self.filter_changes)}

    def plan(self) -> tuple[int, ...]:
        return self.restoration.plan() if self.input_stage else super().plan()

    def horizon(self) -> int | None:
        return self.restoration.horizon() if self.input_stage else None

    def compare(self, versions: Floats) -> None:
        if not self.input_stage:
            return
        before = int(self.restoration.chain)
        with one_blas_thread():
            self.restoration.learn(versions, self.head)
        chain = int(self.restoration.chain)
        if chain != before:
            self.appearance.forget()  # Its features are of other pixels.
            self.filter_changes += 1
            self.events.append(Event("filter changed", describe(chain)))

    def _answer(self, image: ZeroShot, learn: bool) -> Floats:
        if not self.feature_stage:
            return image.logits
        logits = self.appearance.correct(image.feature, image.logits)
        if learn:
            self.appearance.learn(image.feature)
        return logits

    def _remember_only(self, features: Floats) -> None:
        with one_blas_thread():
            self.appearance.replace(features)
