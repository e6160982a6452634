"""Labelled images, wherever they came from."""

import functools
import hashlib
import io
import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from PIL import Image

from acclimate import extras
from acclimate.imaging.decode import decode, open_file
from acclimate.models.prompts import Classes, check_classes, label_key
from acclimate.types import ImageError, InputError, Pixels, VideoFrame

MAX_FILE_BYTES = 2**30
UNLABELLED = -1
"""The label of a video's frame that lies in no labelled stretch. It is played, and not scored."""

Reader = Callable[[], bytes | Pixels | VideoFrame]


@dataclass(frozen=True, eq=False)
class Sample:
    """One image. `read` returns a file's bytes or an array or a video's frame, or raises ImageError.

    In a recording, `camera` says which camera took it, and `time` when, in seconds.
    """

    name: str
    label: int
    read: Reader
    camera: str = ""
    time: float | None = None

    @functools.cached_property
    def digest(self) -> int:
        """Names the content, so that caches and training splits hold when files are moved or zipped."""
        content = self.read()
        return digest_of(content if isinstance(content, bytes) else np.ascontiguousarray(content).data)

    def image(self, needed_side: int | None = None) -> Image.Image:
        content = self.read()
        if isinstance(content, bytes) and self.name.lower().endswith(".avi"):
            return _middle_frame(content)
        return decode(content, needed_side=needed_side)


@dataclass(frozen=True, eq=False)
class Dataset:
    """`templates`, `framing` and `tda_options` are a benchmark's presets. `notes` say what was passed over.

    A set that is published already corrupted has `corrupted`, which gives the same images under each of its
    `corruptions` at a severity.
    """

    name: str
    classes: Classes
    samples: Sequence[Sample]
    notes: list[str] = field(default_factory=list)
    templates: str | None = None
    tda_options: dict[str, float] = field(default_factory=dict)
    corruptions: tuple[str, ...] = ()
    corrupted: Callable[[str, int], Sequence[Sample]] | None = None
    framing: str | None = None
    is_video: bool = False

    def with_classes(self, classes: Classes) -> Dataset:
        """The same images against the user's own class list, which must cover their labels."""
        places = {label_key(label): index for index, label in enumerate(classes)}
        labels = list(self.classes)
        used = {sample.label for sample in self.samples} - {UNLABELLED}
        unknown = [labels[index] for index in sorted(used) if label_key(labels[index]) not in places]
        if unknown and "0" in unknown and all(label.isdecimal() and int(label) < len(classes) for label in labels):
            places, unknown = {label: int(label) for label in labels}, []
        if unknown:
            raise InputError(
                f"{self.name} has labels that are not among the classes: {some(unknown)}. "
                "Add them to the classes, or correct the labels."
            )

        def relabel(samples: Iterable[Sample]) -> list[Sample]:
            return [
                sample if sample.label == UNLABELLED else replace(sample, label=places[label_key(labels[sample.label])])
                for sample in samples
            ]

        source = self.corrupted
        corrupted = (lambda name, severity: relabel(source(name, severity))) if source else None
        return replace(self, classes=classes, samples=relabel(self.samples), corrupted=corrupted)


def from_labels(
    name: str, images: Iterable[tuple[str, str, Reader]], labels: Iterable[str], notes: list[str]
) -> Dataset:
    """A data set from (name, label, reader). Labels that differ only in case or spacing are one class."""
    classes, places = gather_classes(name, labels)
    return Dataset(
        name, classes, [Sample(image, places[label_key(label)], read) for image, label, read in images], notes
    )


def gather_classes(name: str, labels: Iterable[str]) -> tuple[Classes, dict[str, int]]:
    """The classes in order, each under its first spelling, and the place of each `label_key`."""
    spellings = {label_key(label): label for label in reversed(list(labels))}
    if len(spellings) < 2:
        raise InputError(f"{name} has {len(spellings)} classes. It needs a subfolder, or a label, for at least 2.")
    places = {key: index for index, key in enumerate(sorted(spellings))}
    return check_classes(spellings[key] for key in places), places


def digest_of(content: bytes | memoryview) -> int:
    return digest_from_hash(hashlib.sha256(content).hexdigest())


def digest_from_hash(sha256: str) -> int:
    """The first 63 bits, which SQLite can hold. An example's id is the start of such a hash."""
    return int(sha256[:16], 16) >> 1


def file_reader(path: Path) -> Callable[[], bytes]:
    def read() -> bytes:
        with open_file(path) as file:
            require_file_size(path.stat().st_size)
            return file.read()

    return read


def require_file_size(size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise ImageError("the file is over the limit of 1 GB")


def some(names: Sequence[str]) -> str:
    """The first few names, for a message."""
    return ", ".join(names[:3]) + (f" and {len(names) - 3:,} more" if len(names) > 3 else "")


def _middle_frame(video: bytes) -> Image.Image:
    extras.require("video", "A data set of videos")
    import av

    try:
        with av.open(io.BytesIO(video), "r", format="avi") as container:
            frames = sum(packet.size > 0 for packet in container.demux(video=0))
        with av.open(io.BytesIO(video), "r", format="avi") as container:
            frame = next(itertools.islice(container.decode(video=0), frames // 2, None))
            return Image.fromarray(frame.to_ndarray(format="rgb24"))
    except (av.FFmpegError, IndexError, StopIteration) as error:
        raise ImageError(f"cannot decode the video: {error}") from error
