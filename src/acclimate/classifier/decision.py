"""From probabilities to a Prediction: a label, or an abstention with its reason."""

import numpy as np
from numpy.typing import NDArray

from acclimate.classifier.settings import Settings
from acclimate.classifier.unknown import BACKGROUND_TEMPLATES, Unknown, background
from acclimate.models.heads import class_head
from acclimate.teaching.examples import Examples, stack_features
from acclimate.types import Floats, Head, Prediction


class Decision:
    def __init__(self, settings: Settings, head: Head, examples: Examples) -> None:
        self.min_confidence, self._min_similarity = settings.min_confidence, settings.min_similarity
        self._classes = tuple(settings.descriptions)
        self._examples, self._examples_revision = examples, -1
        self._unknown = None
        if settings.reject_unknown:
            self._unknown = Unknown(head, class_head(settings.checkpoint, background(), BACKGROUND_TEMPLATES))

    def unknown(self, features: Floats) -> NDArray[np.bool_]:
        """For each of (n, d), whether `reject_unknown` turns it away."""
        if self._unknown is None:
            return np.zeros(len(features), bool)
        if self._examples_revision != self._examples.revision:
            self._examples_revision = self._examples.revision
            taught, _ = self._examples.among(self._classes)
            self._unknown.set_examples(stack_features(taught, features.shape[1]))
        return self._unknown.rejects(features)

    def dissimilar(self, similarity: float | Floats) -> bool | NDArray[np.bool_]:
        return self._min_similarity is not None and similarity < self._min_similarity

    def unsure(self, confidence: float | Floats) -> bool | NDArray[np.bool_]:
        return self.min_confidence is not None and confidence < self.min_confidence

    def predict(self, probabilities: Floats, similarity: float, unknown: bool = False) -> Prediction:
        index = int(probabilities.argmax())
        confidence = float(probabilities[index])
        if unknown or self.dissimilar(similarity):
            abstained = "unknown"
        elif self.unsure(confidence):
            abstained = "unsure"
        else:
            abstained = None
        return Prediction(
            label=None if abstained else self._classes[index],
            index=None if abstained else index,
            confidence=confidence,
            similarity=similarity,
            probabilities=probabilities,
            classes=self._classes,
            abstained=abstained,
        )
