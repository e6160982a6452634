"""Answers each image of a folder in the light of all the others. `docs/folder-method.md` has the equations."""

from collections.abc import Callable, Collection
from dataclasses import replace
from functools import cached_property

import numpy as np

from acclimate.teaching.clusters import Clusters, Images, Labelled, Moments
from acclimate.teaching.coverage import cover
from acclimate.teaching.distillation import Distillation
from acclimate.teaching.geometry import BLOCK, Fingerprints, Geometry, find, fingerprints, neighbours
from acclimate.teaching.weighing import Balance, monotony, trust_in_head
from acclimate.types import Floats, Head, InputError, Integers, require_range, softmax

SAMPLE = 2048
KERNEL_EXAMPLES = 1024
TEACHER_ANSWERS = 1024
TAUGHT_MARGIN = 15.0
DOUBT_SHARPNESS = 0.8
LEAST_DOUBT = 0.04
FIRST_DOUBT = 0.2  # Until there are labels, a confident answer may be wrong too.

# The cached parts of the model. Each depends only on earlier ones.
STAGES = (
    "_geometry",
    "_graph",
    "_neighbours",
    "_distillation",
    "_teacher_share",
    "_sample",
    "_balance",
    "_labelled",
    "_clusters",
)


class FolderModel:
    """`features` is (n, d) with unit rows, and may be a read-only memory map.

    The fit is on a sample of distinct images, chosen by content, so that the order of the rows changes no answer. It is
    made when an answer is first needed. Calls must not overlap.
    """

    def __init__(self, features: Floats, head: Head) -> None:
        self._classes, width = head.weights.shape
        if features.ndim != 2 or not len(features) or features.shape[1] != width:
            raise InputError(f"Features must have the shape (images, {width}), not {features.shape}.")
        self._features, self._head = features, head
        self._prints = fingerprints(features)
        distinct, first_rows = np.unique(self._prints, return_index=True)
        self._sample_prints, self._sample_rows = distinct[:SAMPLE], first_rows[:SAMPLE]
        self._places = find(self._prints, self._sample_prints)

        self._outsiders = self._read(slice(0, 0))
        self.set_teacher_answers(self._outsiders, np.empty((0, self._classes)))
        self.set_examples(self._outsiders, np.empty(0, int), np.empty(0, int))

    def set_examples(self, features: Floats, labels: Integers, rows: Integers) -> None:
        """Replace all the labelled images. `rows[i]` is an example's row in the folder, or -1 if it is not there."""
        labels, rows = np.asarray(labels, int), np.asarray(rows, int)
        features = np.asarray(features) if len(labels) else self._read(slice(0, 0))
        self._check_examples(features, labels, rows)
        prints = np.where(rows >= 0, self._prints[rows], fingerprints(features))
        order = np.lexsort((labels, prints))
        self._examples, self._example_prints = features[order], prints[order]
        self._labels, self._rows = labels[order], rows[order]
        self._chosen = _choose_evenly(self._labels, KERNEL_EXAMPLES)
        self._forget_from("_teacher_share" if len(self._answer_prints) else "_labelled")

        # A small folder alone would lack the axes along which examples from elsewhere differ.
        elsewhere = np.flatnonzero(self._rows < 0)
        chosen = elsewhere[_choose_evenly(self._labels[elsewhere], KERNEL_EXAMPLES)]
        outsiders = self._examples[chosen].astype(np.float32)
        if not np.array_equal(outsiders, self._outsiders):
            self._outsiders = outsiders
            self._forget_from("_geometry")

    def logits(self, start: int, stop: int) -> Floats:
        """(stop - start, classes), for those rows. Their softmax is the confidence."""
        stop = min(stop, len(self._features))
        logits = np.empty((max(stop - start, 0), self._classes), np.float32)
        for first in range(start, stop, BLOCK):
            last = min(first + BLOCK, stop)
            logits[first - start : last - start] = self._clusters.logits(self._block(first, last))
        logits /= self._clusters.temperature

        labels = self._labels_of(self._prints[start:stop])
        # Copies of one image may have been given different labels. Each keeps its own.
        inside = (self._rows >= start) & (self._rows < stop)
        labels[self._rows[inside] - start] = self._labels[inside]
        taught = np.flatnonzero(labels >= 0)
        logits[taught, labels[taught]] = logits[taught].max(axis=1) + TAUGHT_MARGIN
        return logits

    def suggest(self, count: int, skipped: Collection[int] = ()) -> list[int]:
        """The unlabelled rows most worth labelling next, best first. Fewer than `count` only if no more are left."""
        available = np.ones(len(self._features), bool)
        available[self._rows[self._rows >= 0]] = False
        available[list(skipped)] = False
        seen = np.isin(self._prints, self._prints[~available]) | (self._labels_of(self._prints) >= 0)

        doubt = self._doubt() + FIRST_DOUBT * (1 - self._labelled.reach)
        candidates = np.flatnonzero(~seen[self._sample_rows])
        places = cover(self._sample.points, self._labelled.images.points, doubt, candidates, count)
        chosen: list[int] = self._sample_rows[places].tolist()
        if len(chosen) >= count:
            return chosen

        # The sample is used up. Images outside it come next, and copies last.
        available[chosen] = False
        rest = np.flatnonzero(available)
        copies = seen[rest] | (self._places[rest] >= 0)
        order = np.lexsort((self._prints[rest], copies))
        return [*chosen, *rest[order[: count - len(chosen)]].tolist()]

    def ask_teacher(self, ask: Callable[[Integers], Floats], share: float) -> None:
        """Learn from a teacher, until it has answered for `share` of the images, or for TEACHER_ANSWERS of them.

        `ask(rows)` is called at most once, and returns the teacher's logits, (rows, classes). A row of NaN is no
        answer. Answers that are already held for this folder's images count towards the share.
        """
        require_range("The teacher's share", share, 0, 1)
        answered = int(np.isin(self._answer_prints, self._prints).sum())
        count = min(int(share * len(self._features)) - answered, TEACHER_ANSWERS - len(self._answer_prints))
        candidates = np.flatnonzero(find(self._sample_prints, self._answer_prints) < 0)
        if count <= 0 or not len(candidates):
            return
        features, logits = self.teacher_answers
        places = cover(self._sample.points, self._geometry.place(features), self._doubt(), candidates, count)
        rows = np.sort(self._sample_rows[places])
        answers = np.asarray(ask(rows))
        self._check_answers(self._read(rows), answers)
        self.set_teacher_answers(np.concatenate([features, self._read(rows)]), np.concatenate([logits, answers]))

    def set_teacher_answers(self, features: Floats, logits: Floats) -> None:
        """Replace what the teacher has said, as with the `teacher_answers` of an earlier run."""
        features, logits = np.asarray(features, np.float32), np.asarray(logits, np.float32)
        self._check_answers(features, logits)
        answered = np.flatnonzero(np.isfinite(logits).all(axis=1))
        prints, firsts = np.unique(fingerprints(features[answered]), return_index=True)
        kept = answered[firsts[:TEACHER_ANSWERS]]
        self._answer_prints = prints[:TEACHER_ANSWERS]
        self.teacher_answers: tuple[Floats, Floats] = (features[kept], logits[kept])
        self._forget_from("_distillation")

    def _forget_from(self, stage: str) -> None:
        for name in STAGES[STAGES.index(stage) :]:
            vars(self).pop(name, None)

    @cached_property
    def _geometry(self) -> Geometry:
        return Geometry(np.concatenate([self._read(self._sample_rows), self._outsiders]))

    @cached_property
    def _graph(self) -> Images:
        """The sample, with the head's logits alone."""
        features = self._read(self._sample_rows)
        points, places = self._geometry.place(features), np.arange(len(features))
        return Images(points, _centre(self._head.logits(features)), neighbours(points, points, places), places)

    @cached_property
    def _neighbours(self) -> Integers:
        """Each row's neighbours in the sample, or -1 until they are needed. Labels do not change them."""
        found: Integers = self._graph.neighbours[self._places]
        found[self._places < 0] = -1
        return found

    @cached_property
    def _distillation(self) -> Distillation | None:
        features, logits = self.teacher_answers
        if not len(features):
            return None
        points = self._geometry.place(features)
        return Distillation(points, self._answer_prints, _centre(self._head.logits(features)), _centre(logits))

    @cached_property
    def _teacher_share(self) -> float:
        if self._distillation is None:
            return 0.0
        features = self._examples[self._chosen].astype(np.float32)
        logits = self._head.logits(features) - self._graph.logits.mean(axis=0) / 2
        differences = self._distillation.differences(self._geometry.place(features), self._example_prints[self._chosen])
        return self._distillation.share(logits, differences, self._one_hot(self._labels[self._chosen]))

    @cached_property
    def _sample(self) -> Images:
        return self._with_teacher(self._graph, self._sample_prints)

    @cached_property
    def _balance(self) -> Balance:
        nothing = np.empty(0, int)
        sameness = monotony(self._read(self._sample_rows), self._head)
        return Balance(self._sample, self._summarise(nothing, nothing), self._geometry.level, sameness)

    @cached_property
    def _labelled(self) -> Labelled:
        return self._summarise(self._chosen, np.arange(len(self._labels)))

    @cached_property
    def _clusters(self) -> Clusters:
        trust = trust_in_head(self._sample, self._labelled)
        balance = self._balance.given(self._labelled)
        return Clusters(self._sample, self._labelled, self._geometry.level, balance, trust)

    def _doubt(self) -> Floats:
        doubt: Floats = 1 - softmax(DOUBT_SHARPNESS * self._clusters.answers).max(axis=1) + LEAST_DOUBT
        return doubt

    def _read(self, rows: Integers | slice) -> Floats:
        return np.asarray(self._features[rows], np.float32)

    def _block(self, start: int, stop: int) -> Images:
        rows = slice(start, stop)
        return self._images(self._read(rows), self._prints[rows], self._neighbours[rows])

    def _images(self, features: Floats, prints: Fingerprints, nearest: Integers) -> Images:
        """Rows of `nearest` that hold -1 are filled in."""
        points, places = self._geometry.place(features), find(prints, self._sample_prints)
        missing = np.flatnonzero((nearest < 0).any(axis=1))
        nearest[missing] = neighbours(points[missing], self._graph.points, places[missing])
        return self._with_teacher(Images(points, _centre(self._head.logits(features)), nearest, places), prints)

    def _with_teacher(self, images: Images, prints: Fingerprints) -> Images:
        if self._distillation is None:
            return images
        differences = self._distillation.differences(images.points, prints)
        return replace(images, logits=images.logits + self._teacher_share * differences)

    def _summarise(self, chosen: Integers, counted: Integers) -> Labelled:
        """From the examples with the indices `counted`, of which `chosen` make the kernel correction."""
        unknown = np.full((len(chosen), self._graph.neighbours.shape[1]), -1)
        images = self._images(self._examples[chosen].astype(np.float32), self._example_prints[chosen], unknown)
        targets = self._one_hot(self._labels[chosen])

        moments = Moments.of(images.points, targets)
        others = np.setdiff1d(counted, chosen)
        for start in range(0, len(others), BLOCK):
            block = others[start : start + BLOCK]
            points = self._geometry.place(self._examples[block].astype(np.float32))
            moments += Moments.of(points, self._one_hot(self._labels[block]))
        sample_labels = _look_up(self._sample_prints, self._example_prints[counted], self._labels[counted])
        return Labelled(images, targets, moments, sample_labels)

    def _one_hot(self, labels: Integers) -> Floats:
        targets: Floats = (labels[:, None] == np.arange(self._classes)).astype(np.float32)
        return targets

    def _labels_of(self, prints: Fingerprints) -> Integers:
        return _look_up(prints, self._example_prints, self._labels)

    def _check_examples(self, features: Floats, labels: Integers, rows: Integers) -> None:
        images, width = self._features.shape
        if features.shape != (len(labels), width) or rows.shape != labels.shape:
            raise InputError(f"Give each example {width} features, one label and one row.")
        if np.any((labels < 0) | (labels >= self._classes)):
            raise InputError(f"An example's label must be from 0 to {self._classes - 1}.")
        if np.any((rows < -1) | (rows >= images)):
            raise InputError(f"An example's row must be from 0 to {images - 1}, or -1 if it is from elsewhere.")

    def _check_answers(self, features: Floats, logits: Floats) -> None:
        width = self._features.shape[1]
        if features.shape != (len(logits), width) or logits.shape != (len(features), self._classes):
            raise InputError(
                f"Each of the teacher's answers needs {width} features and {self._classes} logits, but their shapes "
                f"are {features.shape} and {logits.shape}. Ask it again with these classes."
            )


def _centre(logits: Floats) -> Floats:
    centred: Floats = (logits - logits.mean(axis=1, keepdims=True)).astype(np.float32, copy=False)
    return centred


def _look_up(wanted: Fingerprints, known: Fingerprints, labels: Integers) -> Integers:
    """The label given to each wanted image or to a copy of it, or -1."""
    return np.append(labels, -1)[find(wanted, known)]


def _choose_evenly(labels: Integers, count: int) -> Integers:
    """Up to `count` indices: each class's first, then each class's second, and so on."""
    by_class = np.argsort(labels, kind="stable")
    turns = np.arange(len(labels)) - np.searchsorted(labels[by_class], labels[by_class])
    return by_class[np.argsort(turns, kind="stable")[:count]]
