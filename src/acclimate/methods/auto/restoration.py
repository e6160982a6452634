"""The input stage: choose a chain of restoring filters, without labels.

The score of an image is its margin, the largest logit less the mean one. A filter that brings an image closer
to what the model knows raises it, whichever classes are present. Rivals differ from the chain in use by one
filter, and are tried on the same frames, two at a time.
"""

import numpy as np

from acclimate.imaging.filters import FILTERS, NO_FILTER, chain_of
from acclimate.methods.auto.stage import Stage
from acclimate.types import Floats, Integers

ROUND = 8
_RIVALS_PER_ROUND = 2
_ORDER = ("median", "denoise", "levels", "gamma", "soften", "blur", "sharpen", "deblock")
_WORTHWHILE = 0.04  # Of the margin: what a filter must gain to be added, or to stay.
_SHARPENING = 0.09  # It raises the margin of sound images too, without making them more right.
_LEAST_SPREAD = 0.2
_CLEAR, _CLEAR_AT_ONCE = 2.3, 3.0  # In standard errors, after and before every rival has had a round.
_MOST_FRAMES = 64  # For one rival.
_FRAMES_BETWEEN_TRIALS = 2_048
_MOST_CREDIT, _CREDIT_PER_FRAME = 256, 0.15  # In extra passes of the encoder.


class Restoration(Stage):
    def __init__(self) -> None:
        self.chain = np.array(NO_FILTER)
        self.rivals = np.zeros(len(FILTERS) + 1, np.int64)
        self.sums = np.zeros((len(self.rivals), 4))
        """For each rival: frames, gain, squared gain, and the margin of the chain in use."""
        self.trying = np.full(_RIVALS_PER_ROUND, -1)
        self.frames, self.novel_frames = np.array(0), np.array(0)
        self.credit = np.array(float(_MOST_CREDIT))
        self.restart()

    def restart(self) -> None:
        """In a new scene, a filter must prove itself again. The chain that was in use gets the first turn."""
        self._adopt(NO_FILTER, first=int(self.chain) or int(self.rivals[0]))

    def plan(self) -> tuple[int, ...]:
        """The chains to encode for the next frame. The first one answers."""
        return int(self.chain), *self.rivals[self.trying[self.trying >= 0]].tolist()

    def horizon(self) -> int | None:
        """After how many frames some chain of the plan may no longer be wanted."""
        return ROUND - int(self.frames) % ROUND if self.trying[0] >= 0 else None

    def learn(self, logits: Floats, novel: bool) -> None:
        """`logits` has a row for each chain of the plan. A repeated frame is no new evidence."""
        margins = logits.max(axis=1) - logits.mean(axis=1)
        gains = margins[1:] - margins[0]
        # A filter that changed nothing was not encoded.
        self.credit[...] = min(self.credit + _CREDIT_PER_FRAME - (abs(gains) > 1e-3).sum(), _MOST_CREDIT)
        if novel:
            for rival, gain in zip(self.trying, gains, strict=False):
                self.sums[rival] += 1, gain, gain**2, margins[0]
        self.novel_frames += novel
        self.frames += 1
        if self.frames % ROUND == 0:
            self._end_round()

    def _end_round(self) -> None:
        frames = np.maximum(self.sums[:, 0], 1)
        gain, square, margin = self.sums[:, 1:].T / frames
        error = np.sqrt(np.maximum(square - gain**2, 0) / frames)
        added = self.rivals & ~self.chain
        needed = np.select([added & chain_of("sharpen") > 0, added > 0], [_SHARPENING, _WORTHWHILE], -_WORTHWHILE)
        surplus = gain - needed * margin
        untried = (self.sums[:, 0] < ROUND / 2) & (self.rivals != self.chain)
        # A few frames, or similar ones, can agree by chance, so their spread has a floor.
        doubt = np.maximum(error, _LEAST_SPREAD * margin / np.sqrt(frames))
        clear = ~untried & (surplus > doubt * (_CLEAR_AT_ONCE if untried.any() else _CLEAR))
        if clear.any():
            self._adopt(int(self.rivals[np.where(clear, surplus, 0).argmax()]))
        elif self.frames >= _FRAMES_BETWEEN_TRIALS:  # Dusk falls too slowly to count as a new scene.
            self._adopt(int(self.chain))
        elif self.novel_frames > ROUND / 2:
            self._choose(np.where(untried, np.inf, (surplus + error) * (frames < _MOST_FRAMES)))
        else:  # Most passes would be spent on repeated frames, so wait for the scene to move.
            self._choose(np.zeros_like(gain))

    def _adopt(self, chain: int, first: int | None = None) -> None:
        rivals = [chain ^ chain_of(name) for name in _ORDER]
        if first in rivals:
            rivals[rivals.index(first)] = chain
        self.chain[...], self.rivals[:] = chain, [chain if first is None else first, *rivals]
        self.sums[:], self.frames[...] = 0, 0
        self._choose(np.ones(len(self.rivals)))

    def _choose(self, hope: Floats) -> None:
        """Give the next round to the rivals with the most hope, of those that have any."""
        hope = np.where(self.rivals == self.chain, 0, hope)
        best: Integers = np.argsort(-hope, kind="stable")[:_RIVALS_PER_ROUND]
        affordable = self.credit >= ROUND * _RIVALS_PER_ROUND
        self.trying[:] = np.where((hope[best] > 0) & affordable, best, -1)
        self.novel_frames[...] = 0
