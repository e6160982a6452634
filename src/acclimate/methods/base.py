"""The contract of a forward-only method: features in, logits out, one image after another."""

from abc import ABC, abstractmethod
from collections import deque
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from acclimate.blas import one_blas_thread
from acclimate.imaging.filters import NO_FILTER
from acclimate.methods.options import Configurable, Kind
from acclimate.types import Event, Floats, Head, InputError, Integers, Tensors, softmax

_CONFIDENT_SHARE = 0.1


@dataclass(frozen=True)
class ZeroShot:
    """What the head alone makes of one image."""

    feature: Floats
    logits: Floats
    probabilities: Floats

    @classmethod
    def of(cls, views: Floats, head: Head) -> ZeroShot:
        """Several views are pooled as in TDA: the plain mean of the tenth with the lowest entropy."""
        logits = head.logits(views)
        probabilities = softmax(logits)
        if len(views) == 1:
            return cls(views[0], logits[0], probabilities[0])
        kept = entropy(probabilities).argsort(kind="stable")[: max(1, int(len(views) * _CONFIDENT_SHARE))]
        return cls(views[kept].mean(axis=0), logits[kept].mean(axis=0), probabilities[kept].mean(axis=0))


def entropy(probabilities: Floats) -> Floats:
    """In nats, along the last axis."""
    nats: Floats = -(probabilities * np.log(np.maximum(probabilities, 1e-30))).sum(axis=-1)
    return nats


def affinity(keys: Floats, feature: Floats, beta: float) -> Floats:
    """exp(-beta (1 - cosine)): 1 for the feature itself, falling off with distance."""
    closeness: Floats = np.exp(beta * (keys @ feature - 1))
    return closeness


@dataclass(eq=False)
class Method(Configurable, ABC):
    """A subclass is a keyword-only dataclass whose fields are its options.

    Answers are causal: each depends only on the images before it, so never on the batch size.
    """

    kind: ClassVar[Kind] = "forward"
    head: Head

    def __post_init__(self) -> None:
        super().__post_init__()
        self.events: deque[Event] = deque(maxlen=100)
        self.reset()

    def step(self, features: ArrayLike, learn: ArrayLike = True) -> Floats:
        """From unit features, (n, d) or (n, views, d), to logits, (n, classes).

        `learn` is a flag, or one per image. An image without it is answered and leaves no trace.
        """
        images = np.asarray(features, np.float32)
        classes, width = self.head.weights.shape
        if images.ndim not in (2, 3) or images.shape[-1] != width:
            raise InputError(f"Expected features of (n, {width}) or (n, views, {width}), not {images.shape}.")
        if not np.isfinite(images).all():
            raise InputError("The features hold NaN or infinity. Leave those images out.")
        logits = np.empty((len(images), classes), np.float32)
        with one_blas_thread():
            for row, allowed in enumerate(np.broadcast_to(learn, len(images))):
                logits[row] = self._answer(ZeroShot.of(images[row].reshape(-1, width), self.head), bool(allowed))
        return logits

    def plan(self) -> tuple[int, ...]:
        """The chains of filters under which the next frame should be encoded. The first one answers."""
        return (NO_FILTER,)

    def horizon(self) -> int | None:
        """For how many frames the plan is worth encoding ahead, if there is a limit."""
        return None

    def compare(self, versions: Floats) -> None:
        """After a frame's answer, take its features under each chain of the plan, (chains, d), to choose filters."""

    def set_examples(self, features: Floats, labels: Integers) -> None:
        """All of a person's examples, after each change. They correct the answers anyway, so few methods look."""

    def take_lesson(self, feature: Floats, label: int) -> None:
        """A teacher's label for one frame. The same holds."""

    def similarity(self, feature: Floats) -> float:
        """The cosine with the nearest class text, which no adaptation changes."""
        with one_blas_thread():
            return self.head.similarity(self.head.logits(feature))

    def reset(self) -> None:
        """Forget everything that was learned."""

    def arrays(self) -> Tensors:
        """The live arrays that hold everything learned. Their shapes never change."""
        return {}

    def state_dict(self) -> Tensors:
        return {name: array.copy() for name, array in self.arrays().items()}

    def load_state_dict(self, state: Tensors) -> None:
        arrays = self.arrays()
        expected, given = ({name: array.shape for name, array in side.items()} for side in (arrays, state))
        if expected != given:
            raise InputError(f"The state holds {given}, but the method needs {expected}.")
        for name, array in arrays.items():
            array[...] = state[name]

    def load_scene(self, state: Tensors) -> None:
        """Keep whatever still has a meaning in a state that was saved with other classes."""

    @abstractmethod
    def _answer(self, image: ZeroShot, learn: bool) -> Floats:
        """One image's logits."""
