"""The images of a collection, each encoded once, with their features on disk."""

import heapq
import itertools
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from acclimate.classifier.inputs import Input, check_features, is_features, read_later, require_several, to_frame
from acclimate.classifier.mapped_rows import MappedRows
from acclimate.datasets.feature_cache import CachedFrame, FeatureCache, file_frame
from acclimate.encoders.frames import Frame
from acclimate.encoders.read_ahead import encode_frames, read_ahead
from acclimate.imaging.filters import NO_FILTER
from acclimate.methods.auto.restoration import choose_chain, common_faults
from acclimate.sources.files import ImageFiles
from acclimate.storage import fingerprint
from acclimate.tracking import Track
from acclimate.types import Floats, ImageError, InputError, Integers

if TYPE_CHECKING:
    from acclimate.classifier.classifier import Classifier

EncodeElsewhere = Callable[[Sequence[str], int], Iterable[Floats | ImageError]]
"""Encodes files under a chain of filters, such as on a cluster."""

_ROWS_PER_CHECK = 4_096
_GLANCED_AT, _TRIED = 12, 32  # Images. Each is held at its sensor's size until the main pass reaches it.
_FAULT_AT_A_GLANCE = 0.5


class EncodedFolder:
    """`images` are as they were given. `features` has a row for each readable one, whose index is in `readable`.

    The features are under the one `chain` of filters that was chosen for the whole folder.
    """

    def __init__(
        self,
        classifier: Classifier,
        images: str | os.PathLike[str] | Iterable[Input],
        track: Track,
        elsewhere: EncodeElsewhere | None = None,
    ) -> None:
        self.track = track
        self.encoder, self._width = classifier.encoder, classifier.head.weights.shape[1]
        self._viewport = replace(classifier.settings.viewport, views=1)
        self.errors: dict[int, str] = {}
        self.chain = NO_FILTER
        self._sampled: dict[int, Frame] = {}
        self.images: Sequence[Any] = _listed(images)
        if is_features(self.images):
            self.features = self._given_features(np.asarray(self.images))
        else:
            with closing(FeatureCache(self.encoder)) as cache:
                self.chain = self._choose_chain(classifier, cache)
                outcomes = self._from_elsewhere(cache, elsewhere) if elsewhere else self._from_here(cache)
                self.features = self._write_features(track(outcomes, "Encoding", len(self.images)))
                self._sampled.clear()
        self.readable: Integers = np.setdiff1d(np.arange(len(self.images)), list(self.errors)).astype(int)

    def source(self, index: int) -> str | None:
        image = self.images[index]
        return os.fspath(image) if isinstance(image, str | os.PathLike) else None

    def frame(self, index: int, cache: FeatureCache) -> Frame:
        if path := self.source(index):
            return file_frame(cache, path, read_later(path, self._viewport), self._viewport.key)
        return to_frame(self.images[index], self.encoder, self._viewport, self._width)

    def _choose_chain(self, classifier: Classifier, cache: FeatureCache) -> int:
        """Try filters on a sample, if the method has an input stage and a glance at a few images shows a fault."""
        if not classifier.settings.method_options.get("input_stage"):
            return NO_FILTER
        indices = self._sample(_TRIED)
        frames = self._read_sample(indices[:_GLANCED_AT], cache)
        if not frames or not common_faults([frame.picture() for frame in frames], _FAULT_AT_A_GLANCE).any():
            return NO_FILTER
        frames += self._read_sample(indices[_GLANCED_AT:], cache)

        def features(chain: int) -> Floats:
            ready = read_ahead(self.encoder, frames, lambda: ([chain], None))
            return np.concatenate([frame.features([chain])[0] for frame in ready])

        return choose_chain(features, [frame.picture() for frame in frames], classifier.head)

    def _sample(self, count: int) -> list[int]:
        """Files are drawn by their names, so that neither their order nor a few new ones change the sample much."""

        def lot(index: int) -> str:
            path = self.source(index)
            return fingerprint(Path(path).parts[-2:] if path else index)

        return heapq.nsmallest(count, range(len(self.images)), key=lot)

    def _read_sample(self, indices: list[int], cache: FeatureCache) -> list[Frame]:
        """Those that have pixels and can be read. They are kept for the main pass, which need not decode them again."""
        frames = {index: self.frame(index, cache) for index in indices}
        with ThreadPoolExecutor(self.encoder.lanes) as decoders:
            readable = list(decoders.map(_has_picture, frames.values()))
        self._sampled |= dict(itertools.compress(frames.items(), readable))
        return list(itertools.compress(frames.values(), readable))

    def _given_features(self, features: Floats) -> Floats:
        if features.ndim != 2:
            raise InputError(f"Expected features of (n, {self._width}), not {features.shape}. Use those from `embed`.")
        for start in range(0, len(features), _ROWS_PER_CHECK):
            check_features(features[start : start + _ROWS_PER_CHECK], self._width)
        return features

    def _from_here(self, cache: FeatureCache) -> Iterator[Floats | ImageError]:
        def frame(index: int) -> Frame:
            return self._sampled.pop(index) if index in self._sampled else self.frame(index, cache)

        return encode_frames(self.encoder, map(frame, range(len(self.images))), self.chain)

    def _from_elsewhere(self, cache: FeatureCache, encode: EncodeElsewhere) -> Iterator[Floats | ImageError]:
        """Only the files that the cache lacks are sent away."""

        def is_new(frame: Frame) -> bool:
            return isinstance(frame, CachedFrame) and not frame.is_cached(self.chain)

        new = [index for index in range(len(self.images)) if is_new(self.frame(index, cache))]
        encoded = iter(encode([os.fspath(self.images[index]) for index in new], self.chain))
        sent_away = set(new)
        for index in range(len(self.images)):
            frame = self.frame(index, cache)
            if index not in sent_away:
                yield from encode_frames(self.encoder, [frame], self.chain)
                continue
            outcome = next(encoded)
            if isinstance(frame, CachedFrame) and not isinstance(outcome, ImageError):
                frame.keep(self.chain, outcome)
            yield outcome

    def _write_features(self, outcomes: Iterable[Floats | ImageError]) -> Floats:
        """Into a nameless file, in float16: its rounding is far below that of the int8 encoder."""
        with tempfile.TemporaryFile() as file:
            for index, outcome in enumerate(outcomes):
                if isinstance(outcome, ImageError):
                    self.errors[index] = str(outcome)
                else:
                    file.write(outcome[0].astype(np.float16).tobytes())
            file.flush()
            if not file.tell():
                return np.empty((0, self._width), np.float16)
            return cast(Floats, MappedRows(file, self._width))


def _has_picture(frame: Frame) -> bool:
    try:
        frame.picture()
    except InputError:
        return False
    return True


def _listed(images: Any) -> Any:
    if isinstance(images, str | os.PathLike):
        listed: Any = list(ImageFiles([images]))
        if not any(map(os.path.isfile, listed)):
            raise InputError(f"Found no images in {images}. Check the path.")
        return listed
    require_several(images)
    if isinstance(images, Sequence | np.ndarray):
        listed = images
    else:  # A generator may reuse its array.
        listed = [
            image.copy() if hasattr(image, "copy") and not isinstance(image, os.PathLike) else image for image in images
        ]
    if not len(listed):
        raise InputError("There are no images to collect. Give at least one.")
    return listed
