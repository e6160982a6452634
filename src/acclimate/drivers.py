"""How a Classifier takes pixels through each of the two kinds of method."""

import itertools
import logging
import threading
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from acclimate.encoders import Encoder
from acclimate.encoders.pipeline import Render, attempt, encode_all
from acclimate.methods import Method
from acclimate.types import Event, Floats, Head, ImageError, InputError, Pixels, Prediction, softmax

if TYPE_CHECKING:
    from acclimate.methods.gradient import GradientMethod

logger = logging.getLogger(__name__)

_MAX_CLEAN_IMAGES, _CLEAN_BATCH_SIZE = 2_000, 64  # As in EATA, whose estimate depends on the batch size.


@dataclass(frozen=True)
class Judge:
    """Turns probabilities into a prediction, abstaining below the thresholds."""

    classes: tuple[str, ...]
    min_confidence: float | None
    min_similarity: float | None

    def accepts(self, confidence: float, similarity: float) -> bool:
        pairs = (confidence, self.min_confidence), (similarity, self.min_similarity)
        return all(least is None or value >= least for value, least in pairs)

    def predict(self, probabilities: Floats, similarity: float, events: tuple[Event, ...] = ()) -> Prediction:
        index, confidence = int(probabilities.argmax()), float(probabilities.max())
        accepted = self.accepts(confidence, similarity)
        return Prediction(
            label=self.classes[index] if accepted else None,
            index=index if accepted else None,
            confidence=confidence,
            similarity=similarity,
            probabilities=probabilities,
            classes=self.classes,
            events=events,
        )


class FeatureDriver:
    """Encodes with the frozen encoder, and steps a forward-only method once per image."""

    def __init__(self, method: Method, encoder: Encoder, judge: Judge, views: int) -> None:
        self.method, self._encoder, self._judge, self._views = method, encoder, judge, views
        self.lock = threading.RLock()

    def one(self, pixels: Pixels, learn: bool) -> Prediction:
        return self.from_features(self._encoder.encode(pixels), learn)

    def many(self, renders: Iterable[Render], learn: bool) -> Iterator[Prediction]:
        for features in encode_all(self._encoder, renders, self._views):
            failed = isinstance(features, ImageError)
            yield Prediction(error=str(features)) if failed else self.from_features(np.asarray(features), learn)

    def from_features(self, features: Floats, learn: bool) -> Prediction:
        views, judge = np.atleast_2d(features), self._judge
        similarity = self.method.similarity(views[0])

        def step(learn: bool) -> Prediction:
            return judge.predict(softmax(self.method.step(views[None], learn)[0]), similarity)

        with self.lock:
            if judge.min_confidence is None:
                return step(learn and judge.accepts(1, similarity))
            # Whether to learn depends on the answer, so read first.
            read = step(learn=False)
            updated = step(learn=True) if learn and read.label is not None else read
            return read if updated.label is None else updated


class PixelDriver:
    """Hands batches of pixels to a gradient method, which runs its own copy of the network."""

    def __init__(self, method: "GradientMethod", head: Head, judge: Judge, batch_size: int) -> None:
        self.method, self._head, self._judge, self._batch_size = method, head, judge, batch_size
        self.lock = threading.RLock()

    @classmethod
    def over(cls, encoder: Any, head: Head, judge: Judge, name: str, options: dict[str, Any]) -> "PixelDriver":
        """Adapt the tower of a PyTorch encoder, under the head."""
        from acclimate.encoders.pytorch import DTYPES, HeadedTower
        from acclimate.methods.gradient import GRADIENT_METHODS, Network

        module = HeadedTower(encoder.tower.tower, head).to(encoder.device)
        network = Network(module, encoder.tower.standardise, DTYPES[encoder.precision])
        return cls(GRADIENT_METHODS[name](network, **options), head, judge, encoder.batch_size)

    def use_clean_images(self, renders: Iterable[Render]) -> None:
        import torch

        def tensors() -> Iterator[Any]:
            for batch in batches(itertools.islice(renders, _MAX_CLEAN_IMAGES), _CLEAN_BATCH_SIZE):
                if error := next((pixels for pixels in batch if isinstance(pixels, ImageError)), None):
                    raise ImageError(f"One of the clean images is unreadable ({error}). Remove it.")
                yield torch.from_numpy(np.concatenate([np.asarray(pixels) for pixels in batch]))

        cast(Any, self.method).use_clean_images(tensors())

    def one(self, pixels: Pixels, learn: bool) -> Prediction:
        (prediction,) = self._answer([pixels], learn)
        return prediction

    def many(self, renders: Iterable[Render], learn: bool) -> Iterator[Prediction]:
        """Decoding is not overlapped: it is a few hundredths of a gradient method's time."""
        for batch in batches(renders, self._batch_size):
            answers = self._answer([pixels for pixels in batch if not isinstance(pixels, ImageError)], learn)
            for pixels in batch:
                yield Prediction(error=str(pixels)) if isinstance(pixels, ImageError) else next(answers)

    def from_features(self, features: Floats, learn: bool) -> Prediction:
        raise InputError("A gradient method needs pixels, not features. Use `predict` or `predict_many`.")

    def _answer(self, images: list[Pixels], learn: bool) -> Iterator[Prediction]:
        import torch

        def allowed(logits: Any) -> Any:
            return torch.tensor([learn and self._predict(row).label is not None for row in logits])

        answers = self.method.answers(torch.from_numpy(np.concatenate(images)), allowed)
        for _ in images:
            with self.lock:
                logits = next(answers)
                events = tuple(self.method.events)
                self.method.events.clear()
            for event in events:
                logger.warning("%s: %s", event.kind.capitalize(), event.detail)
            yield self._predict(logits, events)

    def _predict(self, row: Any, events: tuple[Event, ...] = ()) -> Prediction:
        logits = row.numpy(force=True)
        return self._judge.predict(softmax(logits), self._head.similarity(logits), events)


def batches(renders: Iterable[Render], size: int) -> Iterator[list[Pixels | ImageError]]:
    """Lists with `size` readable images each, so that an unreadable one does not shift the batch boundaries."""
    batch: list[Pixels | ImageError] = []
    readable = 0
    for outcome in map(attempt, renders):
        batch.append(outcome)
        readable += not isinstance(outcome, ImageError)
        if readable in (0, size):
            yield batch
            batch, readable = [], 0
    if batch:
        yield batch
