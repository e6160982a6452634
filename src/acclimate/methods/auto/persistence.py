"""The time stage: expect the last frames' class again, if neighbours in the stream agree more than chance.

Each of a few forward filters assumes one probability of staying on the same class. They are mixed by how well
each has foretold the frames. Chance is the stream's own mix of answers, so a biased head is no evidence.
"""

import numpy as np

from acclimate.methods.auto.stage import Stage
from acclimate.types import Floats, softmax

_STAYS = np.array([[0.0], [0.5], [0.85], [0.95]], np.float32)
_FIRST_EVIDENCE = (0, -3, -3, -3)
_LEAST_EVIDENCE = -10  # No filter falls so far behind that a few frames cannot bring it back.
_PRIOR_FRAMES = 16
_SCEPTICISM = 0.05  # In nats per frame: where the past foretells nothing, the stage turns itself off.
_SHARED_ERRORS = 0.2  # Frames of one class tend to err alike, so together they prove less than they seem to.
_ODDS_AT_REST = 2
_FADING = 1 - 1 / 1_024


class Persistence(Stage):
    def __init__(self, classes: int) -> None:
        self.beliefs = np.full((len(_STAYS), classes), 1 / classes, np.float32)
        self.evidence = np.array(_FIRST_EVIDENCE, np.float32)
        self.mass = np.zeros(classes, np.float32)

    def correct(self, logits: Floats, novel: bool) -> Floats:
        weights = softmax(self.evidence)
        odds = weights @ self._odds()
        if not novel:  # A scene at rest brings no new evidence, so the frames before it would rule for ever.
            odds = np.maximum(odds, odds.max() / _ODDS_AT_REST)
        corrected: Floats = (logits + np.log(odds)) * (1 - _SHARED_ERRORS * weights @ _STAYS)
        return corrected

    def learn(self, logits: Floats) -> None:
        """`logits` are the frame's own, before the correction."""
        probabilities = softmax(logits)
        joint = probabilities * self._odds()
        foretold = joint.sum(axis=1)
        self.beliefs[:] = joint / foretold[:, None]
        self.evidence += np.log(foretold) - _SCEPTICISM * _STAYS[:, 0]
        self.evidence[:] = np.maximum(self.evidence - self.evidence.max(), _LEAST_EVIDENCE)
        self.mass[:] = _FADING * self.mass + probabilities

    def _odds(self) -> Floats:
        """For each filter, how much likelier each class is now than in the stream at large."""
        usual = self.mass + _PRIOR_FRAMES / len(self.mass)
        odds: Floats = _STAYS * (self.beliefs * (usual.sum() / usual)) + 1 - _STAYS
        return odds
