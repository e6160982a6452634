"""The input stage: choose a chain of restoring filters, without labels.

The score of an image is its margin, the largest logit less the mean one. A filter that brings an image closer
to what the model knows raises it, whichever classes are present. A rival differs from the chain in use by one
filter, and is tried on the same frames. Where the pixels do not show that filter's fault it changes nothing,
so it needs no pass of the encoder and leaves the trial after one round.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from acclimate.imaging.filters import FILTERS, NO_FILTER, chain_of
from acclimate.imaging.picture import Picture
from acclimate.methods.auto.stage import Stage, is_repeat
from acclimate.types import Floats, Head, Integers

ROUND, LONGEST_TRIAL = 8, 64  # In frames.
SHORTEST_REST = 256
_REST_PER_ENCODE = 12  # Frames of rest for each extra encode, which holds trials under a tenth of the work.
_FEWEST_FRAMES = 6
_USUALLY = 0.75  # The share of frames that must show a fault for it to be the camera's.
_NO_CHANGE = 1e-3  # In logits.
_LEAST_SPREAD = 0.05  # Of the margin. Similar frames can agree by chance.
_CLEAR, _LIKELY = 3.0, 1.0  # In standard errors.

_BITS = np.array([chain_of(name) for name in FILTERS])
_OFFERED = np.array([step.offered for step in FILTERS.values()])
# A natural look can be the subject, and mending it raises the margin a little without making answers more right.
_NATURAL = np.array([step.natural for step in FILTERS.values()])
_WORTHWHILE = np.where(_NATURAL, 0.1, 0.0)
# On one plain scene, such as an empty road, it brings out marks that the model is wrongly sure of in every frame.
_ONE_SCENE = 0.95  # The mean cosine between the mended frames.


@dataclass(frozen=True)
class Verdict:
    """The chain to use, and for each filter whether its rival may yet win."""

    chain: int
    hopeful: NDArray[np.bool_]


def weigh(chain: int, margins: Floats, gains: Floats, mended: Floats, tried: NDArray[np.bool_], last: bool) -> Verdict:
    """Judge a trial by the chain's `margins`, (frames,), and its rivals' `gains` over them, (frames, filters).

    `mended`, (filters, d), sums each rival's features over the frames that it changed.
    When no more frames will come (`last`), a filter that probably mends a sure fault is better than none.
    """
    in_use = (chain & _BITS) > 0
    changed = _changed(gains).mean(axis=0)
    relative = gains / max(float(margins.mean()), _NO_CHANGE)
    surplus = relative.mean(axis=0) - np.where(in_use, -_WORTHWHILE, _WORTHWHILE)
    error = np.maximum(relative.std(axis=0), _LEAST_SPREAD) / np.sqrt(len(margins))

    contending = tried & (changed >= _USUALLY)
    proof = np.where(last & ~in_use & ~_NATURAL, _LIKELY, _CLEAR)
    unproven = _NATURAL & ~in_use & (_likeness(mended, _changed(gains).sum(axis=0)) > _ONE_SCENE)
    winning = contending & ~unproven & (surplus > proof * error)
    idle = tried & in_use & (changed == 0)
    if len(margins) >= _FEWEST_FRAMES:
        if winning.any():
            chain ^= int(_BITS[np.where(winning, surplus, 0).argmax()])
        chain &= ~int(_BITS[idle].sum())
    return Verdict(chain, contending & (surplus + _LIKELY * error > 0))


def _changed(gains: Floats) -> NDArray[np.bool_]:
    return np.abs(gains) > _NO_CHANGE


def _likeness(sums: Floats, counts: Integers) -> Floats:
    """The mean cosine between two of the unit vectors that make up each sum."""
    likeness: Floats = (np.square(sums).sum(axis=1) - counts) / np.maximum(counts * (counts - 1), 1)
    return likeness


def margin(logits: Floats) -> Floats:
    lead: Floats = logits.max(axis=-1) - logits.mean(axis=-1)
    return lead


def common_faults(pictures: Sequence[Picture], share: float) -> NDArray[np.bool_]:
    """For each filter, whether it may be adopted and at least that share of the pictures shows its fault."""
    shown = np.array([[picture.needed(bit) > 0 for bit in _BITS.tolist()] for picture in pictures])
    common: NDArray[np.bool_] = _OFFERED & (shown.mean(axis=0) >= share)
    return common


def choose_chain(features: Callable[[int], Floats], pictures: Sequence[Picture], head: Head) -> int:
    """The chain for a whole folder, from a sample of it.

    `features` gives the sample's (n, d) features under a chain. It is called at most once for each, and never
    for a sample that shows no common fault.
    """
    if len(pictures) < _FEWEST_FRAMES:
        return NO_FILTER
    chain, untaken = NO_FILTER, common_faults(pictures, _USUALLY)
    if not untaken.any():
        return chain
    margins = margin(head.logits(features(chain)))
    while untaken.any():
        gains = np.zeros((len(pictures), len(_BITS)), np.float32)
        mended = np.zeros((len(_BITS), head.weights.shape[1]), np.float32)
        for index in np.flatnonzero(untaken):
            rival = features(chain | int(_BITS[index]))
            gains[:, index] = margin(head.logits(rival)) - margins
            mended[index] = _changed(gains[:, index]) @ rival
        added = weigh(chain, margins, gains, mended, untaken, last=True).chain ^ chain
        if not added:
            break
        winner = _BITS.tolist().index(added)
        chain, margins, untaken[winner] = chain | added, margins + gains[:, winner], False
    return chain


class Restoration(Stage):
    """Runs a trial, rests, and runs the next, so that it follows a camera into the night and back."""

    def __init__(self, width: int) -> None:
        self.chain = np.array(NO_FILTER)
        self.trying = _OFFERED.copy()
        self.margins = np.zeros(LONGEST_TRIAL, np.float32)
        self.gains = np.zeros((LONGEST_TRIAL, len(_BITS)), np.float32)
        self.mended = np.zeros((len(_BITS), width), np.float32)
        self.last = np.zeros(width, np.float32)
        self.frames, self.distinct_frames = np.array(0), np.array(0)
        self.extra_encodes, self.rest = np.array(0), np.array(0)

    def take_over(self, chain: int) -> None:
        """Start from a chain that was chosen elsewhere. It has had its trial, so a rest comes first."""
        if chain != NO_FILTER:
            self.chain[...], self.rest[...], self.trying[:] = chain, SHORTEST_REST, False

    def plan(self) -> tuple[int, ...]:
        """The chains to encode for the next frame. The first one answers."""
        rivals: Integers = self.chain ^ _BITS[self.trying]
        return int(self.chain), *rivals.tolist()

    def horizon(self) -> int:
        """For how many frames the plan holds."""
        return int(self.rest) or ROUND - int(self.frames) % ROUND

    def learn(self, versions: Floats, head: Head) -> None:
        """`versions` has the frame's feature under each chain of the plan. A repeated frame is no new evidence."""
        if self.rest:
            self.rest -= 1
            self.trying[:] = self._candidates() & (self.rest == 0)
            return
        margins = margin(head.logits(versions))
        gains = margins[1:] - margins[0]
        self.extra_encodes += np.count_nonzero(_changed(gains))
        if not (self.distinct_frames and is_repeat(versions[0], self.last)):
            self.last[:] = versions[0]
            self.margins[self.distinct_frames] = margins[0]
            self.gains[self.distinct_frames, self.trying] = gains
            self.mended[self.trying] += _changed(gains)[:, None] * versions[1:]
            self.distinct_frames += 1
        self.frames += 1
        if self.frames % ROUND == 0:
            self._end_round()

    def _candidates(self) -> NDArray[np.bool_]:
        """The filters that may be added to the chain, or dropped from it."""
        candidates: NDArray[np.bool_] = _OFFERED | ((self.chain & _BITS) > 0)
        return candidates

    def _end_round(self) -> None:
        chain, count, last = int(self.chain), int(self.distinct_frames), bool(self.frames == LONGEST_TRIAL)
        verdict = weigh(chain, self.margins[:count], self.gains[:count], self.mended, self.trying, last)
        if verdict.chain != chain:  # Another filter may help on top of this change, which is not itself tried again.
            self.chain[...] = verdict.chain
            self._end_trial(next_rivals=self._candidates() & (((verdict.chain ^ chain) & _BITS) == 0))
        elif verdict.hopeful.any() and not last:
            self.trying[:] = verdict.hopeful
        else:
            self.rest[...] = max(SHORTEST_REST, _REST_PER_ENCODE * int(self.extra_encodes))
            self.extra_encodes[...] = 0
            self._end_trial(next_rivals=np.zeros_like(self.trying))

    def _end_trial(self, next_rivals: NDArray[np.bool_]) -> None:
        self.trying[:] = next_rivals
        self.gains[:] = self.mended[:] = 0
        self.frames[...] = self.distinct_frames[...] = 0
