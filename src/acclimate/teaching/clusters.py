"""Fits the classes to a folder's sample, starting from the head's logits. `docs/folder-method.md` has the equations."""

from dataclasses import dataclass

import numpy as np

from acclimate.teaching.geometry import Points
from acclimate.types import Floats, Integers, softmax

ROUNDS = 6
FIRST_SHARPNESS = 1.4

# The weights of the evidence about an image, in logits.
HEAD = 0.6
DIRECTION = 6.5
DISCRIMINANT = 0.27

# What `balance` moves between. At 0, a class that the head seldom names is rare. At 1, the head is biased against it.
VOTE_IF_UNEVEN = 0.27
VOTE_IF_EVEN = 0.14
SIZE_IF_UNEVEN = 0.12
SIZE_IF_EVEN = -0.3
BIAS_KEPT = 0.54
SPREAD_LEVELLED = 0.6

HALF_CLASS_SIZE = 25.0  # With this many images to a class, the folder's evidence counts half.
DOUBLE_COUNTING = 0.55  # Self-training counts evidence twice. This brings the confidence back to the accuracy.
DISCRIMINANT_AXES = 96
SHORT_MEAN = 0.045  # Added to a class mean's squared length, so that a shapeless class has no direction.

# The prior variances of the correction that the examples make.
BROAD = 14.0
WHITE = 2.6
CONSTANT = 0.55
LOCAL = 10.0
HALF_LABELS = 0.6  # With this many labels to a class, the correction reaches half as far beyond lookalikes.
CURVATURE = 0.25  # The least for which the steps cannot diverge: the softmax's curvature is at most twice this.
STEPS = 4


@dataclass(frozen=True)
class Images:
    """Images as the fit sees them.

    `logits` are the head's. `neighbours` and `places` are indices in the sample; an image outside it has place -1.
    """

    points: Points
    logits: Floats
    neighbours: Integers
    places: Integers


@dataclass(frozen=True)
class Moments:
    """Sums over images, each weighted by its membership of a class. `scatter` is over all classes."""

    sizes: Floats
    white: Floats
    coordinates: Floats
    scatter: Floats

    @classmethod
    def of(cls, points: Points, memberships: Floats) -> Moments:
        leading = points.coordinates[:, :DISCRIMINANT_AXES]
        scatter = (leading.T * memberships.sum(axis=1)) @ leading
        return cls(memberships.sum(axis=0), memberships.T @ points.white, memberships.T @ leading, scatter)

    def __add__(self, other: Moments) -> Moments:
        return Moments(
            self.sizes + other.sizes,
            self.white + other.white,
            self.coordinates + other.coordinates,
            self.scatter + other.scatter,
        )


@dataclass(frozen=True)
class Labelled:
    """A person's labels.

    `images` and their one-hot `targets` are a bounded choice of the examples, and `moments` sums all of them.
    `sample_labels` has the label of each image of the sample, or -1.
    """

    images: Images
    targets: Floats
    moments: Moments
    sample_labels: Integers

    @property
    def reach(self) -> float:
        """From 0 to 1: how far the labels are enough to say anything about images unlike them."""
        per_class = float(self.moments.sizes.mean())
        return per_class / (per_class + HALF_LABELS)


def classes_in_use(answers: Integers) -> float:
    """The perplexity of the answers: k, if they fall evenly on k classes."""
    shares = np.unique(answers, return_counts=True)[1] / len(answers)
    return float(np.exp(-shares @ np.log(shares)))


class Correction:
    """A kernel logistic regression on the examples, of what the other evidence leaves wrong."""

    def __init__(self, labelled: Labelled) -> None:
        self._labelled = labelled
        self._gram = self.kernel(labelled.images.points)
        identity = np.eye(len(self._gram), dtype=np.float32)
        self._step = np.linalg.inv(identity + CURVATURE * self._gram)
        self.weights = np.zeros_like(labelled.targets)

    def kernel(self, points: Points) -> Floats:
        examples = self._labelled.images.points
        linear = CONSTANT + BROAD * (points.near @ examples.near.T) + WHITE * (points.white @ examples.white.T)
        return self._labelled.reach * linear + LOCAL * points.likeness(examples)

    def refine(self, logits: Floats) -> None:
        """Step towards weights = targets - probabilities. So no example, right or wrong, ever weighs more than 1."""
        for _ in range(STEPS):
            errors = self._labelled.targets - softmax(logits + self._gram @ self.weights)
            self.weights += self._step @ (errors - self.weights)


class Clusters:
    """The classes, fitted by rounds of soft self-training. `answers` are the logits of the sample.

    `level` is the geometry's. `balance` and `trust`, which is the head's weight, are from 0 to 1.
    """

    def __init__(self, sample: Images, labelled: Labelled, level: float, balance: float, trust: float) -> None:
        self._labelled, self._level, self._balance = labelled, level, balance
        class_size = len(sample.logits) / classes_in_use(sample.logits.argmax(axis=1))
        self._support = class_size / (class_size + HALF_CLASS_SIZE)

        # Dividing by this gives the head's own confidence if the folder adds nothing.
        self.temperature = HEAD + DOUBLE_COUNTING * self._support

        means = sample.logits.mean(axis=0)
        spreads = sample.logits.std(axis=0) + 0.1
        self._stretch = trust * (spreads.mean() / spreads) ** (balance * SPREAD_LEVELLED)
        # In an uneven folder the suggestions find the head's few errors, which say nothing against its usual answer.
        means_kept = self._between(1, trust * BIAS_KEPT)
        self._shift = (means_kept - self._stretch) * means

        self._correction = Correction(labelled)
        self._correction.refine(FIRST_SHARPNESS * self._head(labelled.images))
        kernel = self._correction.kernel(sample.points)
        self.answers = FIRST_SHARPNESS * self._head(sample) + kernel @ self._correction.weights
        # The weaker the folder's evidence, the sooner the rounds settle.
        for _ in range(min(ROUNDS, 2 + int(2 * ROUNDS * self._support))):
            self._fit_classes(sample)
            self._correction.refine(self._evidence(labelled.images, labelled.targets))
            self.answers = self._evidence(sample, self._memberships) + kernel @ self._correction.weights

    def logits(self, images: Images) -> Floats:
        own = self._memberships[images.places]
        own[images.places < 0] = 0
        return self._evidence(images, own) + self._correction.kernel(images.points) @ self._correction.weights

    def _fit_classes(self, sample: Images) -> None:
        labels = self._labelled.sample_labels
        taught = np.flatnonzero(labels >= 0)
        memberships = softmax(self.answers) + 1e-12  # Products of smaller numbers are denormal, and slow.
        memberships[taught] = 0
        self._moments = Moments.of(sample.points, memberships) + self._labelled.moments
        memberships[taught, labels[taught]] = 1
        self._memberships = memberships

        sizes = self._moments.sizes
        means = self._moments.coordinates / (sizes[:, None] + 1)
        within = (self._moments.scatter - (means.T * sizes) @ means) / sizes.sum()
        ridge = self._level * (1 + 2 * DISCRIMINANT_AXES / float(sizes.sum()))
        self._discriminants = np.linalg.inv(within + ridge * np.eye(len(within), dtype=np.float32)) @ means.T
        thresholds = (means * self._discriminants.T).sum(axis=1) / 2

        # Only the folder's own images say how common a class is in it.
        size_weight = self._between(SIZE_IF_UNEVEN, SIZE_IF_EVEN)
        self._offsets = size_weight * np.log1p(memberships.sum(axis=0)) - DISCRIMINANT * thresholds

    def _between(self, if_uneven: float, if_even: float) -> float:
        return if_uneven + self._balance * (if_even - if_uneven)

    def _head(self, images: Images) -> Floats:
        logits: Floats = images.logits * self._stretch + self._shift
        return logits

    def _evidence(self, images: Images, own: Floats) -> Floats:
        """The logits before the examples' correction. `own` is what each image adds to each class."""
        folder = images.points.coordinates[:, :DISCRIMINANT_AXES] @ (DISCRIMINANT * self._discriminants)
        folder += self._offsets
        folder += self._balance * DIRECTION * self._directions(images.points, own)
        votes = np.zeros_like(folder)
        for neighbour in images.neighbours.T:
            votes += self._memberships[neighbour]
        folder += self._between(VOTE_IF_UNEVEN, VOTE_IF_EVEN) * votes
        evidence: Floats = HEAD * self._head(images) + self._support * folder
        return evidence

    def _directions(self, points: Points, own: Floats) -> Floats:
        """The cosine with each class's mean, leaving the image itself out so that it cannot confirm its own answer."""
        sums = self._moments.white
        products = points.white @ sums.T - own
        squared_lengths = (sums**2).sum(axis=1) - own * (2 * products + own)
        others = self._moments.sizes + 1 - own
        cosines: Floats = products / np.sqrt(squared_lengths + SHORT_MEAN * others**2)
        return cosines
