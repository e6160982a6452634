"""Turn image files and videos into rows."""

import itertools
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass

from acclimate.classifier import Classifier
from acclimate.classifier.collection import Collection
from acclimate.encoders.frames import FailedFrame, Frame
from acclimate.jobs.unchanged import VideoGate, ends_a_block
from acclimate.outputs.table import Row, prediction_row
from acclimate.sources.video import is_video_name, read_video
from acclimate.types import ImageError, Prediction

After = tuple[int, float] | None
"""A place inside a video: how many of its frames have rows, and the time of the last."""


@dataclass(frozen=True)
class Labelled:
    """A row of `path`. It `opens` the file if it is its first, and the job may stop after it if `settled`."""

    path: str
    opens: bool
    after: After
    label: str | None
    row: Row
    settled: bool = True
    prediction: Prediction | None = None
    """Only for a video's frame."""
    closes: bool = False
    """Whether it is known to be the file's last row."""


@dataclass(frozen=True)
class RowSettings:
    """With `skips_unchanged`, a video's frame that is like the last encoded one gets that one's answer."""

    fps: float | None
    top: int
    skips_unchanged: bool


@dataclass(frozen=True)
class _Place:
    """Where a row belongs. An `encoded` one has a prediction of its own on the way."""

    path: str
    opens: bool
    after: After = None
    encoded: bool = True
    may_stop: bool = True


def label_stream(
    classifier: Classifier, paths: Iterable[str], settings: RowSettings, after: After = None
) -> Generator[Labelled]:
    """A row for each image and each frame, which together form one stream. `after` continues inside the first file."""
    places: deque[_Place] = deque()

    def frames() -> Iterator[Frame]:
        for place, frame in _read(classifier, paths, settings, after):
            places.append(place)
            if frame:
                yield frame

    def row(place: _Place, prediction: Prediction) -> Labelled:
        cells = prediction_row(place.path, place.after[1] if place.after else None, prediction, settings.top)
        settled = place.may_stop and classifier.settled
        return Labelled(
            place.path, place.opens, place.after, prediction.label, cells, settled, prediction if place.after else None
        )

    last = Prediction()
    for prediction in classifier.predict_many(frames()):
        while not places[0].encoded:
            yield row(places.popleft(), last)
        yield row(places.popleft(), prediction)
        last = prediction
    for place in places:
        yield row(place, last)


def _read(
    classifier: Classifier, paths: Iterable[str], settings: RowSettings, after: After
) -> Iterator[tuple[_Place, Frame | None]]:
    for path in paths:
        if is_video_name(path):
            yield from _read_video(classifier, path, settings, after)
        else:
            yield _Place(path, opens=True), classifier.frame(path)
        after = None


def _read_video(
    classifier: Classifier, path: str, settings: RowSettings, after: After
) -> Iterator[tuple[_Place, Frame | None]]:
    gate = VideoGate(classifier.settings.viewport) if settings.skips_unchanged else None
    done = after[0] if after else 0
    try:
        for frame in read_video(path, settings.fps, after):
            encoded = gate is None or gate.passes(frame, done + 1)
            done += 1
            place = _Place(path, done == 1, (done, frame.time), encoded, gate is None or ends_a_block(done))
            yield place, classifier.frame(frame) if encoded else None
    except ImageError as error:
        yield _Place(path, opens=done == 0), FailedFrame(error)


def label_collection(
    collection: Collection,
    paths: Iterable[str],
    top: int,
    label_videos: Callable[[Iterable[str], After], Iterable[Labelled]],
    after: After = None,
) -> Generator[Labelled]:
    """`paths` are the files that still need rows. Their still images are the last ones of the collection."""
    paths = list(paths)
    stills = sum(not is_video_name(path) for path in paths)
    predictions = itertools.islice(collection, len(collection) - stills, None)
    for videos, group in itertools.groupby(paths, is_video_name):
        if videos:
            yield from label_videos(group, after)
        else:
            for path, prediction in zip(group, predictions, strict=False):
                yield Labelled(path, True, None, prediction.label, prediction_row(path, None, prediction, top))
        after = None
