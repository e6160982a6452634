"""The recent images of a stream, and which of them are sure enough to learn from."""

import numpy as np

from acclimate.types import Floats, Integers, Tensors, softmax

_REPEAT = 0.985  # A frame with this cosine to the last one adds nothing.
_BIAS_SHARE = 0.4  # Of a class's mean logit. The rest may be how common the class is.


class ConfidentImages:
    """A ring of features, rounded to float16."""

    def __init__(self, size: int, width: int) -> None:
        self._ring = np.zeros((size, width), np.float32)
        self._added = np.array(0)

    @property
    def features(self) -> Floats:
        return self._ring[: int(self._added)]

    def add(self, feature: Floats) -> None:
        size = len(self._ring)
        if self._ring[(self._added - 1) % size] @ feature < _REPEAT:
            self._ring[self._added % size] = feature.astype(np.float16)
            self._added += 1

    def surest(self, logits: Floats) -> tuple[Floats, Integers]:
        """From the logits of `features`: the surer half of each class, and their classes."""
        balanced = logits - _BIAS_SHARE * logits.mean(axis=0)
        labels = balanced.argmax(axis=1)
        confidences = softmax(balanced).max(axis=1)
        order = np.lexsort((-confidences, labels))
        ordered_labels = labels[order]
        ranks = np.arange(len(order)) - np.searchsorted(ordered_labels, ordered_labels)
        quotas = np.maximum(np.bincount(labels) // 2, 1)
        kept = order[ranks < quotas[ordered_labels]]
        return self.features[kept], labels[kept]

    def arrays(self, name: str) -> Tensors:
        return {f"{name}.features": self._ring, f"{name}.added": self._added}
