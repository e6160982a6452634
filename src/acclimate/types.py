"""The values that pass between packages, and the errors."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Integers = NDArray[np.integer[Any]]
Pixels = NDArray[np.uint8]
Tensors = dict[str, NDArray[Any]]


class AcclimateError(Exception):
    """A problem that the user can fix. The message names the cause and the remedy."""


class InputError(AcclimateError, ValueError):
    """A bad argument, class list, data set or stored file."""


class ImageError(InputError):
    """One image cannot be read. A job goes on without it."""


class LimitError(ImageError):
    """An image is past the limit of size."""


class RefusedLoginError(InputError):
    """The camera refuses the login. Trying again may lock the account, so a supervisor should not restart."""


class ModelError(AcclimateError):
    """A model cannot be fetched, loaded or run as asked."""


def require_choice(what: str, value: object, valid: Iterable[object]) -> None:
    choices = list(valid)
    if value not in choices:
        listed = ", ".join(map(str, choices)) or "(there are none)"
        raise InputError(f"Unknown {what} {value!r}. Choose from: {listed}.")


def require_range(what: str, value: float | None, low: float, high: float = math.inf) -> None:
    if value is not None and not (low <= value <= high and math.isfinite(value)):
        bounds = f"at least {low:,}" if high == math.inf else f"from {low:,} to {high:,}"
        raise InputError(f"{what} must be {bounds}, not {value}.")


def normalise(vectors: Floats) -> Floats:
    """Scale to unit length along the last axis."""
    unit: Floats = vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)
    return unit


def softmax(logits: Floats) -> Floats:
    odds: Floats = np.exp(logits - logits.max(axis=-1, keepdims=True))
    odds /= odds.sum(axis=-1, keepdims=True)
    return odds


@dataclass(frozen=True, eq=False)
class Head:
    """A linear classifier on unit features. `weights` is (classes, d).

    A supervised model's logits depend on the feature's length, so its encoder appends a 1 before normalising.
    A `homogeneous` head divides by that entry to get the length back, and its last column is the bias.
    """

    weights: Floats
    scale: float = 100.0
    bias: float = 0.0
    homogeneous: bool = False

    def logits(self, features: Floats) -> Floats:
        features = features / features[..., -1:] if self.homogeneous else features
        return self.scale * (features @ self.weights.T) + self.bias

    def similarity(self, logits: Floats) -> float:
        """The cosine with the nearest class text, from one image's logits. A supervised head has none."""
        return math.nan if self.homogeneous else (float(logits.max()) - self.bias) / self.scale

    @property
    def settings(self) -> dict[str, Any]:
        return {"scale": self.scale, "bias": self.bias, "homogeneous": self.homogeneous}


@dataclass(frozen=True)
class VideoFrame:
    """One picture of a video, at `time` seconds. Calling `image` converts it to an upright PIL image."""

    source: str
    time: float
    image: Callable[[], Any]


@dataclass(frozen=True)
class Event:
    """Something that happened to a method or a source, such as a reset."""

    kind: str
    detail: str


@dataclass(frozen=True, eq=False)
class Prediction:
    """The answer for one image.

    `label` and `index` are None when the classifier abstains, or when `error` says why the image could not
    be read. `probabilities` follows the order of `classes`, and `confidence` is its largest entry.
    `similarity` is the cosine between the image and the nearest class text: before any adaptation for
    forward-only methods, and through the adapted network for gradient methods. `abstained` says why there is
    no label: `unsure` of which class, or `unknown` for none of them. `source` is the image's file, if it has one.
    """

    label: str | None = None
    index: int | None = None
    confidence: float = math.nan
    similarity: float = math.nan
    probabilities: Floats = field(default_factory=lambda: np.empty(0, np.float32), repr=False)
    classes: tuple[str, ...] = field(default=(), repr=False)
    error: str | None = None
    events: tuple[Event, ...] = field(default=(), repr=False)
    abstained: str | None = None
    source: str | None = None

    def top(self, count: int) -> list[tuple[str, float]]:
        """The likeliest classes with their probabilities, best first."""
        ranked = np.argsort(-self.probabilities, kind="stable")[:count]
        return [(self.classes[index], float(self.probabilities[index])) for index in ranked]
