"""Decides how far to believe the head. `docs/folder-method.md` has the equations."""

import numpy as np

from acclimate.methods.auto.correction import class_spreads
from acclimate.teaching.clusters import Clusters, Images, Labelled, classes_in_use
from acclimate.types import Floats, Head, Integers, softmax

LABEL_NOISE = 0.1  # The share of labels that nothing could explain. It bounds what one label can prove.

# The log odds that the classes are about equally common.
EVEN_ODDS = 2.9
PER_AGREEMENT = 20.0
PER_EVENNESS = 4.0
PER_LABEL_EVIDENCE = 0.65
PER_REACH = 3.0
PER_MONOTONY = 6.0

VARIED = 0.025  # A typical class's spread, times the root of the number of classes, where all are present.

TRUSTS = np.linspace(0, 1, 11, dtype=np.float32)
TRUST_PRIOR = 0.6
TRUST_SHARPNESS = 1.5


def agreement(answers: Integers, neighbours: Integers) -> float:
    """Cohen's kappa between the answers of images and of their neighbours. It is 1 if there is only one answer."""
    differing = np.mean(answers[neighbours] != answers[:, None]) if neighbours.size else 0.0
    shares = np.bincount(answers) / len(answers)
    by_chance = 1 - shares @ shares
    return float(1 - differing / (by_chance + 0.01))


def monotony(features: Floats, head: Head) -> float:
    """0 if the images differ in the ways that the classes do, and more the less they do, as in one camera's frames."""
    spreads = class_spreads(features - features.mean(axis=0), head)
    typical = np.exp(np.log(spreads).mean()) * np.sqrt(len(spreads))
    return max(0.0, float(np.log(VARIED / typical)))


def log_likelihood(logits: Floats, targets: Floats) -> float:
    """Of the one-hot `targets`."""
    right = (softmax(logits) * targets).sum(axis=1)
    return float(np.log((1 - LABEL_NOISE) * right + LABEL_NOISE / targets.shape[1]).sum())


def trust_in_head(sample: Images, labelled: Labelled) -> float:
    """The posterior mean of a factor on the head's logits, over its prior mean. Near 0 if the names say nothing."""
    logits = TRUST_SHARPNESS * (labelled.images.logits - sample.logits.mean(axis=0) / 2)
    prior = -TRUST_PRIOR * (1 - TRUSTS) ** 2
    evidence = np.array([log_likelihood(trust * logits, labelled.targets) for trust in TRUSTS])
    return min(1.0, float(softmax(prior + evidence) @ TRUSTS / (softmax(prior) @ TRUSTS)))


class Balance:
    """Weighs two readings of a class that the head seldom names: it is rare, or the head is biased against it.

    Both are fitted without labels. The wrong one cuts through clusters, so neighbours agree less under it.
    The frames of one scene have near copies as neighbours, which agree under any cut, so `monotony` counts too.
    """

    def __init__(self, sample: Images, unlabelled: Labelled, level: float, monotony: float) -> None:
        self._uneven = Clusters(sample, unlabelled, level, balance=0, trust=1)
        self._even = Clusters(sample, unlabelled, level, balance=1, trust=1)
        uneven, even = (agreement(fit.answers.argmax(axis=1), sample.neighbours) for fit in (self._uneven, self._even))
        classes = sample.logits.shape[1]
        evenness = (classes_in_use(sample.logits.argmax(axis=1)) - 1) / max(classes - 1, 1)
        self._log_odds = EVEN_ODDS + PER_AGREEMENT * (even - uneven) + PER_EVENNESS * np.log(evenness + 0.02)
        self._monotony = monotony

    def given(self, labelled: Labelled) -> float:
        """The probability that the classes are about equally common."""
        uneven, even = (
            log_likelihood(fit.logits(labelled.images) / 2, labelled.targets) for fit in (self._uneven, self._even)
        )
        log_odds = self._log_odds + PER_LABEL_EVIDENCE * (even - uneven) + PER_REACH * labelled.reach
        log_odds -= PER_MONOTONY * self._monotony * (1 - labelled.reach)
        return float(softmax(np.array([0, log_odds]))[1])
