"""Tell when the stream has left the scene that was learned.

Every yardstick comes from the scene itself. Where classes arrive in runs, the features wander far in the
ordinary course of things, so a change of class is not taken for a change of scene.
"""

import numpy as np

from acclimate.methods.auto.stage import Stage
from acclimate.types import Floats

_SAME_FRAME = 0.985  # The cosine above which a frame repeats the one before.
_BLOCK, _BLOCKS = 8, 128
_SPANS = (1, 2, 6, 16)  # In blocks: a large change shows in a short span, a small one in a long span.
_FURTHER = 2.5  # Than any earlier span, in squared distance from the scene's mean.
_STRANGE, _STRANGE_IN_A_ROW = 3.0, 3


class Scene(Stage):
    def __init__(self, width: int) -> None:
        self.blocks = np.zeros((_BLOCKS, width), np.float32)
        """Sums of features, the newest last."""
        self.last, self.mean = np.zeros((2, width), np.float32)
        self.frames, self.strange = np.array(0), np.array(0)

    def is_novel(self, feature: Floats) -> bool:
        return bool(feature @ self.last < _SAME_FRAME * (feature @ feature))

    def is_strange(self, feature: Floats) -> bool:
        """Whether the frame lies far outside the scene, so that what was learned says nothing about it."""
        spread = self.last @ self.last - self.mean @ self.mean
        return bool(self.frames >= _BLOCK and np.square(feature - self.mean).sum() > _STRANGE * spread)

    def learn(self, feature: Floats) -> bool:
        """Take in a frame, and say whether the scene has changed."""
        self.strange[...] = self.strange + 1 if self.is_strange(feature) else 0
        if self.strange >= _STRANGE_IN_A_ROW or not self.is_novel(feature):
            return bool(self.strange >= _STRANGE_IN_A_ROW)
        if self.frames % _BLOCK == 0:
            self.blocks[:-1], self.blocks[-1] = self.blocks[1:], 0
        self.blocks[-1] += feature
        self.last[:] = feature
        self.frames += 1
        self.mean += (feature - self.mean) / min(int(self.frames), _BLOCK * _BLOCKS)
        return bool(self.frames % _BLOCK == 0 and self._has_moved())

    def _has_moved(self) -> bool:
        blocks = self.blocks[-min(int(self.frames) // _BLOCK, _BLOCKS) :]
        for span in (span for span in _SPANS if len(blocks) >= 8 + 2 * span):
            centred = blocks - blocks[:-span].mean(axis=0)
            distances = np.square(sum(centred[start : len(centred) - span + 1 + start] for start in range(span)))
            distances = distances.sum(axis=1)
            # The earlier spans are part of the mean, which draws it towards them.
            if distances[-1] > _FURTHER * distances[:-span].max() * len(blocks) / (len(blocks) - 2 * span):
                return True
        return False
