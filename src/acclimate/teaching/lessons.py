"""Ask a larger model about a few frames of a stream, and learn from it. docs/stream-method.md has the equations."""

import numpy as np

from acclimate.teaching import regression
from acclimate.teaching.recent import Recent
from acclimate.types import Floats, Head, Integers, Tensors, require_range, softmax

LESSONS = 512
# How far the teacher is followed, with no trust and with full trust.
LEAST_WEIGHT = 0.4
MOST_WEIGHT = 0.85
# A lead is how much surer the teacher is than the student, in nats, where they differ.
USUAL_LEAD = 1.0
STEEPNESS = 3.0
VERDICT = 4.0
# When to ask.
STILL = 0.015
PATIENCE = 2.0
CURIOSITY = 0.2
SHOT_DISCOUNT = 0.7
MAX_CREDIT = 8
_NEED_FRAMES = 50


class Lessons:
    """A teacher's answers, which go on correcting the logits when the teacher is gone.

    For each frame that the stream learns from, call `wants`. If it is true, pass the teacher's logits to `learn`, at
    once or some frames later. Give the result of `correct` to `Corrections`, so that a person has the last word.
    """

    def __init__(self, head: Head, share: float = 0.1) -> None:
        require_range("The teacher's share", share, 0, 1)
        self._head = head
        self._share = share
        classes, width = head.weights.shape
        self._recent = Recent(width)
        # One row for each lesson, in a ring.
        self._features = np.zeros((LESSONS, width), np.float32)
        self._differences = np.zeros((LESSONS, classes), np.float32)
        self._places = np.zeros(LESSONS)
        self._place_costs = np.zeros(LESSONS)
        self._choices = np.zeros((LESSONS, 2), np.int64)  # The student's class and the teacher's.
        self._leads = np.zeros(LESSONS)
        self._checked_leads = np.zeros(LESSONS)
        self._learned = np.zeros((), np.int64)
        # The last questions, whose answers may be on their way.
        self._questions = np.zeros((MAX_CREDIT, width), np.float32)
        self._asked = np.zeros((), np.int64)
        self._credit = np.zeros(())
        self._usual_need = np.zeros(())
        self.set_examples(np.empty((0, width)), np.empty(0, int))

    @property
    def asked(self) -> int:
        """How many frames were wanted so far."""
        return int(self._asked)

    @property
    def trust(self) -> float:
        """From 0 to 1: how far the teacher is believed in favouring some classes throughout."""
        leads = self._checked_leads[self._disputed]
        excess = (leads - USUAL_LEAD).sum() / (len(leads) + 1)
        return float(1 + np.tanh(STEEPNESS * excess / 2)) / 2

    def set_examples(self, features: Floats, labels: Integers) -> None:
        """A person's examples, oldest first. They help to settle which model is right where the two differ."""
        self._examples = np.array(features[-LESSONS:], np.float32)
        self._labels = np.array(labels[-LESSONS:], np.intp)
        self._check(self._disputed)

    def wants(self, feature: Floats, logits: Floats) -> bool:
        """Note a frame, and say whether to ask the teacher about it. True for at most `share` of the frames so far."""
        self._recent.add(feature)
        self._credit[...] = min(float(self._credit) + self._share, MAX_CREDIT)
        cosines = np.append(self._features @ feature, self._questions @ feature)
        nearest = cosines.max()
        novelty = 1 - regression.closeness(np.asarray(nearest))
        doubt = 1 - softmax(logits).max()
        need = novelty * (1 - SHOT_DISCOUNT * self._in_last_shot(feature)) * (CURIOSITY + doubt)
        if self._asked:
            self._usual_need += (need - self._usual_need) / _NEED_FRAMES
        # The more questions have been saved up, the less it takes to spend one.
        worthwhile = need * self._credit >= PATIENCE * self._usual_need
        if self._credit < 1 or 1 - nearest < STILL or not worthwhile:
            return False
        self._credit -= 1
        self._questions[self._asked % MAX_CREDIT] = feature
        self._asked += 1
        return True

    def learn(self, feature: Floats, teacher_logits: Floats) -> None:
        """Keep the teacher's (classes,) logits for a frame, in place of the oldest lesson if there is no room."""
        slot = int(self._learned % LESSONS)
        own_logits = self._head.logits(feature)
        difference = teacher_logits - own_logits
        own, taught = own_logits.argmax(), teacher_logits.argmax()
        teacher_margin = teacher_logits[taught] - teacher_logits[own]
        own_margin = own_logits[own] - own_logits[taught]
        self._features[slot] = feature
        self._differences[slot] = difference - difference.mean()
        self._places[slot], self._place_costs[slot] = self._recent.locate(feature)
        self._choices[slot] = own, taught
        self._leads[slot] = teacher_margin - own_margin
        self._learned += 1
        self._check(np.array([slot]))

    def correct(self, feature: Floats, logits: Floats) -> Floats:
        """A frame's (classes,) logits in the light of the lessons. It changes nothing."""
        if not self._count:
            return logits
        features, differences = self._features[: self._count], self._differences[: self._count]
        near = regression.nearest(features @ feature)
        similarities = regression.kernel(np.vstack([feature, features[near]]), features.mean(axis=0))
        similarities += self._shot_kernel(feature, near)
        trust = self.trust
        distrusted = (1 - trust) * differences.mean(axis=0)
        weight = LEAST_WEIGHT + trust * (MOST_WEIGHT - LEAST_WEIGHT)
        gains = weight * regression.weights(similarities) @ (differences[near] - distrusted)
        corrected: Floats = (logits + gains).astype(logits.dtype)
        return corrected

    def arrays(self) -> Tensors:
        """All that was seen and learned, as live arrays of fixed shape."""
        return {
            **{f"recent_{name}": array for name, array in self._recent.arrays().items()},
            "features": self._features,
            "differences": self._differences,
            "places": self._places,
            "place_costs": self._place_costs,
            "choices": self._choices,
            "leads": self._leads,
            "checked_leads": self._checked_leads,
            "learned": self._learned,
            "questions": self._questions,
            "asked": self._asked,
            "credit": self._credit,
            "usual_need": self._usual_need,
        }

    @property
    def _count(self) -> int:
        return min(int(self._learned), LESSONS)

    @property
    def _disputed(self) -> Integers:
        """The lessons in which the two models chose different classes."""
        return np.flatnonzero(self._choices[:, 0] != self._choices[:, 1])

    def _check(self, slots: Integers) -> None:
        """Move these lessons' leads towards the verdict of the person's nearest example."""
        self._checked_leads[slots] = self._leads[slots]
        if not len(self._labels):
            return
        cosines = self._features[slots] @ self._examples.T
        labels = self._labels[cosines.argmax(axis=1)]
        own, taught = self._choices[slots].T
        verdicts = np.select([labels == taught, labels == own], [VERDICT, -VERDICT], self._leads[slots])
        self._checked_leads[slots] += regression.closeness(cosines.max(axis=1)) * (verdicts - self._leads[slots])

    def _in_last_shot(self, feature: Floats) -> float:
        """The chance that no cut lies between the last lesson and this frame."""
        if not self._count:
            return 0.0
        last = (int(self._learned) - 1) % LESSONS
        return float(self._shot_kernel(feature, np.array([last]))[0, 1])

    def _shot_kernel(self, feature: Floats, slots: Integers) -> Floats:
        """For every pair among the frame (row 0) and these lessons, the chance that no cut lies between them."""
        place, cost = self._recent.locate(feature)
        places = np.append(place, self._places[slots])
        costs = np.append(cost, self._place_costs[slots])
        chances: Floats = np.exp(-costs - costs[:, None] - np.abs(places - places[:, None]))
        np.fill_diagonal(chances, 1)
        return chances
