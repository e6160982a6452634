"""A folder of images, each answered in the light of all the others."""

from __future__ import annotations  # Or `inspect.signature` fails on names that only the type checker imports.

import math
import operator
import os
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from acclimate.classifier import example_files
from acclimate.classifier.encoded_folder import EncodedFolder
from acclimate.classifier.folder_teacher import consult_teacher
from acclimate.datasets.feature_cache import FeatureCache
from acclimate.imaging.filters import NO_FILTER
from acclimate.outputs.table import prediction_row
from acclimate.teaching.examples import Example
from acclimate.teaching.folder import FolderModel
from acclimate.types import Floats, InputError, Integers, Prediction, softmax

if TYPE_CHECKING:
    from acclimate.classifier.classifier import Classifier

NO_LABEL = -1
_VALUES_PER_BLOCK = 2**20


class Collection:
    """Made by `Classifier.collect`. An image is named by its index, in the order in which the images were given.

    It shares its classifier's examples: what one of the two is taught, the other knows.
    Iterate over it for the predictions of a large folder without holding them all.
    """

    def __init__(self, classifier: Classifier, folder: EncodedFolder) -> None:
        self.classifier, self.folder = classifier, folder
        self._model = FolderModel(folder.features, classifier.head) if len(folder.readable) else None
        self._revision = -1
        self._index_of_example: dict[str, int] = {}
        self._index_of_path: dict[str, int] | None = None
        self._filtered_examples: dict[str, Floats] = {}
        self._taught: dict[int, Example] = {}
        if self._model and classifier.tuition:
            consult_teacher(classifier.tuition, self._model, folder)

    def __len__(self) -> int:
        return len(self.folder.images)

    def __repr__(self) -> str:
        classes = len(self.classifier.classes)
        return f"<Collection of {len(self):,} images in {classes:,} classes, {len(self.taught):,} labelled>"

    def __iter__(self) -> Iterator[Prediction]:
        answers = self._answers()
        for index in range(len(self)):
            source = self.folder.source(index)
            if index in self.folder.errors:
                yield Prediction(error=self.folder.errors[index], source=source)
            else:
                yield replace(next(answers), source=source)

    @property
    def taught(self) -> dict[int, Example]:
        """The images of this collection that have been labelled, by index."""
        self._follow_examples()
        return self._taught

    def source(self, index: int) -> str | None:
        """The image's path, if it was given as one."""
        return self.folder.source(index)

    def predictions(self) -> list[Prediction]:
        """One for every image, in order. An unreadable image's has `.error` set."""
        return list(self)

    def rows(self, top: int = 1) -> list[dict[str, Any]]:
        """The predictions as plain dictionaries with their sources, for `pandas.DataFrame(collection.rows())`."""
        taught, rows = self.taught, []
        for index, prediction in enumerate(self):
            row = dict(prediction_row(prediction.source, None, prediction, top))
            del row["time"]
            rows.append(row | {"taught": index in taught})
        return rows

    def suggest(self, count: int = 10, skipped: Iterable[int] = ()) -> list[int]:
        """The indices of the unlabelled images that are most worth labelling next, apart from those `skipped`."""
        if self._model is None or count < 1:
            return []
        self._follow_examples()
        skipped_rows = {self._row(index) for index in skipped if index not in self.folder.errors}
        return [int(self.folder.readable[row]) for row in self._model.suggest(count, skipped_rows)]

    def teach(self, index: int, label: str) -> Example:
        """Label one image. It becomes an example of the classifier, and counts from the next answer on."""
        example = self.example(index, label)
        self.classifier.examples.add([example])
        return example

    def example(self, index: int, label: str) -> Example:
        """What `teach` would add to the classifier's examples."""
        index = self._check_index(index)
        label = example_files.class_named(label, self.classifier.classes)
        example = example_files.make_example(self.folder.images[index], label, self._unfiltered(index), self.classifier)
        self._index_of_example[example.id] = index
        return example

    def under(self, classifier: Classifier) -> Collection:
        """The same images under a classifier with other classes, but the same encoder. Nothing is encoded again."""
        other = Collection(classifier, self.folder)
        other._index_of_example = dict(self._index_of_example)
        other._filtered_examples = dict(self._filtered_examples)
        return other

    def arrays(self) -> tuple[Integers, Floats]:
        """Every prediction's `index` and `confidence`, far sooner. An image without a label has the index -1."""
        labels, confidences = np.full(len(self), NO_LABEL), np.full(len(self), np.nan)
        decision = self.classifier.decision
        for indices, probabilities, similarities, unknown in self.blocks():
            confidences[indices] = probabilities.max(axis=1)
            abstains = unknown | decision.dissimilar(similarities) | decision.unsure(confidences[indices])
            labels[indices] = np.where(abstains, NO_LABEL, probabilities.argmax(axis=1))
        return labels, confidences

    def prediction(self, index: int) -> Prediction:
        """The answer for one readable image."""
        row = self._row(self._check_index(index))
        (prediction,) = self._answers(row, row + 1)
        return replace(prediction, source=self.folder.source(index))

    def blocks(self, first_row: int = 0, end_row: int | None = None) -> Iterator[tuple[Integers, Floats, Floats, Any]]:
        """The readable images, some at a time: their indices, probabilities, similarities, and which are unknown."""
        if self._model is None:
            return
        self._follow_examples()
        head = self.classifier.head
        size = math.ceil(_VALUES_PER_BLOCK / sum(head.weights.shape))
        end_row = len(self.folder.readable) if end_row is None else end_row
        for start in range(first_row, end_row, size):
            stop = min(start + size, end_row)
            indices = self.folder.readable[start:stop]
            features = np.asarray(self.folder.features[start:stop], np.float32)
            probabilities = softmax(self._model.logits(start, stop))
            similarities = (
                np.full(len(indices), np.nan) if head.homogeneous else (features @ head.weights.T).max(axis=1)
            )
            unknown = self.classifier.decision.unknown(features) & ~np.isin(indices, list(self._taught))
            yield indices, probabilities, similarities, unknown

    def _repr_html_(self) -> str:
        from acclimate.classifier.contact_sheet import contact_sheet

        return contact_sheet(self)

    def _answers(self, first_row: int = 0, end_row: int | None = None) -> Iterator[Prediction]:
        for _, probabilities, similarities, unknown in self.blocks(first_row, end_row):
            columns = probabilities, similarities.tolist(), unknown.tolist()
            yield from map(self.classifier.decision.predict, *columns, strict=True)

    def _check_index(self, index: int) -> int:
        try:
            index = operator.index(index)
        except TypeError:
            raise InputError(f"Name the image by its index, such as one from `suggest`, not {index!r:.80}.") from None
        if not 0 <= index < len(self):
            raise InputError(f"There is no image {index}. The indices run from 0 to {len(self) - 1:,}.")
        if index in self.folder.errors:
            raise InputError(f"Image {index} cannot be read ({self.folder.errors[index]}). Label another.")
        return index

    def _row(self, index: int) -> int:
        return int(np.searchsorted(self.folder.readable, index))

    def _unfiltered(self, index: int) -> Floats:
        if self.folder.chain == NO_FILTER:
            return np.array(self.folder.features[self._row(index)], np.float32)
        with closing(FeatureCache(self.classifier.encoder)) as cache:
            feature: Floats = self.folder.frame(index, cache).features([NO_FILTER])[0, 0]
            return feature

    def _follow_examples(self) -> None:
        examples = self.classifier.examples
        if self._model is None or self._revision == examples.revision:
            return
        self._revision = examples.revision
        known, labels = examples.among(self.classifier.classes)
        features = np.empty((len(known), self.folder.features.shape[1]), np.float32)
        rows = np.full(len(known), -1)
        self._taught = {}
        for place, example in enumerate(known):
            index = self._find(example)
            if index is None:
                features[place] = self._as_the_folder_is_filtered(example)
            else:
                self._taught[index] = example
                rows[place] = self._row(index)
                features[place] = self.folder.features[rows[place]]
        self._model.set_examples(features, labels, rows)

    def _find(self, example: Example) -> int | None:
        """The index of the image that an example was made from, if it is here and unchanged."""
        if example.id not in self._index_of_example and example.path:
            if self._index_of_path is None:
                sources = ((self.folder.source(index), index) for index in self.folder.readable.tolist())
                self._index_of_path = {os.path.abspath(source): index for source, index in sources if source}
            if example.path in self._index_of_path and example.content() is not None:
                self._index_of_example[example.id] = self._index_of_path[example.path]
        return self._index_of_example.get(example.id)

    def _as_the_folder_is_filtered(self, example: Example) -> Floats:
        if self.folder.chain == NO_FILTER:
            return example.feature
        if example.id not in self._filtered_examples:
            frame = example_files.example_frame(example, self.classifier)
            self._filtered_examples[example.id] = (
                frame.features([self.folder.chain])[0, 0] if frame else example.feature
            )
        return self._filtered_examples[example.id]
