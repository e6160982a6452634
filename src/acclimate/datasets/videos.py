"""Videos with a CSV of labelled stretches, such as `classify --segments` writes."""

import bisect
import functools
import itertools
import threading
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from acclimate import extras
from acclimate.datasets import table
from acclimate.datasets.dataset import UNLABELLED, Dataset, Sample, digest_of, gather_classes
from acclimate.models.prompts import label_key
from acclimate.sources.files import is_image_name
from acclimate.sources.video import read_video
from acclimate.storage import file_sha256
from acclimate.textfile import read_text
from acclimate.types import ImageError, InputError, VideoFrame

_SOURCE_HEADERS = ("source", "video", "path", "file")
_FRAMES_KEPT = 32  # The encoder's lanes ask for frames a little out of order.
_ROUNDING = 0.0005  # Our own rows give times to the millisecond.


@dataclass(frozen=True, order=True)
class _Stretch:
    start: float
    end: float
    label: str
    line: int


@dataclass(frozen=True, eq=False)
class _FrameSample(Sample):
    video_hash: str = ""

    @functools.cached_property
    def digest(self) -> int:
        """From the file and the time, so that a cached frame need not be decoded."""
        return digest_of(f"{self.video_hash} {self.time}".encode())


def lists_stretches(path: Path) -> bool:
    """Whether a CSV has the columns start and end, and no image in its first row."""
    header, rows = _header_and_rows(path)
    first_row = next(iter(rows.values()), {})
    return bool(header) and not any(map(is_image_name, first_row.values()))


def read_stretches(path: Path, video: Path | None = None, fps: float | None = None) -> Dataset:
    """Every frame of each video that the CSV names, or of `video` alone. Each video is one camera."""
    extras.require("video", "A labelled video")
    if not path.is_file():
        raise InputError(
            f"There is no {path}. A video needs a CSV of start, end and label: put it there, or name it with --labels."
        )
    by_video = _stretches_by_video(path, video)
    name = (video or path).stem
    classes, places = gather_classes(name, (each.label for stretches in by_video.values() for each in stretches))
    samples: list[Sample] = []
    notes = []
    for file, stretches in by_video.items():
        reel = _Reel(file, fps)
        if reel.damage:
            notes.append(f"{file.name}: {reel.damage}.")
        labels = _labels_at(reel.times, stretches, places)
        for index, (time, label) in enumerate(zip(reel.times, labels, strict=True)):
            read = functools.partial(reel.frame, index)
            samples.append(_FrameSample(f"{file.name} at {time:.2f} s", label, read, str(file), time, reel.hash))
    unlabelled = sum(sample.label == UNLABELLED for sample in samples)
    if unlabelled == len(samples):
        raise InputError(f"No frame lies in a stretch of {path}. Give start and end in seconds from the video's start.")
    if unlabelled:
        notes.append(f"Frames that lie in no labelled stretch are not scored: {unlabelled:,} of {len(samples):,}.")
    return Dataset(name, classes, samples, notes, is_video=True)


def _header_and_rows(path: Path) -> tuple[table.Row, dict[int, table.Row]]:
    """The first row that names start and end, and those below it. Both are empty if there is none."""
    text = read_text(path)
    for delimiter in table.DELIMITERS:
        rows = table.read_rows(text, delimiter, path)
        for header_line, header in itertools.islice(rows.items(), 10):
            if {"start", "end"} <= set(map(label_key, header.values())):
                return header, {line: row for line, row in rows.items() if line > header_line}
    return {}, {}


def _stretches_by_video(path: Path, video: Path | None) -> dict[Path, list[_Stretch]]:
    header, rows = _header_and_rows(path)
    headings = ("start",), ("end",), table.LABEL_HEADERS, _SOURCE_HEADERS
    start_column, end_column, label_column, source_column = (table.column_named(header, names) for names in headings)
    if label_column < 0:
        raise InputError(f"{path} does not list stretches of a video. Head its columns start, end and label.")
    folder = table.base_folder(path, [row.get(source_column, "") for row in rows.values()])
    by_video: dict[Path, list[_Stretch]] = {}
    for line, row in rows.items():
        start, end = (table.seconds(row.get(column, "")) for column in (start_column, end_column))
        if start is None or end is None or end < start:
            raise InputError(f"Line {line} of {path} needs a start and a later end, such as 4.5 or 1:02:03.")
        named = table.locate(folder, row[source_column]) if source_column in row else video
        if named is None:
            raise InputError(
                f"Line {line} of {path} names no video. Add a column `source`, or give VIDEO --labels CSV."
            )
        if label_column in row and (video is None or named.name == video.name):
            stretch = _Stretch(start, end, table.unguarded(row[label_column]), line)
            by_video.setdefault(video or named, []).append(stretch)
    if not by_video:
        raise InputError(f"{path} has no labelled stretch of {video or 'a video'}. Add rows of start, end and label.")
    for stretches in by_video.values():
        stretches.sort()
        for earlier, later in itertools.pairwise(stretches):
            if later.start < earlier.end:
                raise InputError(
                    f"The stretches on lines {earlier.line} and {later.line} of {path} overlap. Shorten one."
                )
    return by_video


def _labels_at(times: list[float], stretches: list[_Stretch], places: dict[str, int]) -> Iterator[int]:
    """A stretch includes its end, unless the next one starts there."""
    starts = [stretch.start for stretch in stretches]
    for time in times:
        begun = bisect.bisect_right(starts, time + _ROUNDING)
        if begun and time - _ROUNDING <= stretches[begun - 1].end:
            yield places[label_key(stretches[begun - 1].label)]
        else:
            yield UNLABELLED


class _Reel:
    """A video's frames by number. It holds only the latest few, so it is quickest when they are read in order."""

    def __init__(self, path: Path, fps: float | None) -> None:
        self._path, self._fps = str(path), fps
        self.times: list[float] = []
        self.damage: str | None = None
        try:
            for frame in read_video(self._path, fps):
                self.times.append(frame.time)
        except ImageError as error:
            if not self.times:
                raise InputError(f"Cannot read the video {path} ({error}). Check the file.") from error
            self.damage = str(error)
        self.hash = file_sha256(path)
        self._lock = threading.Lock()
        self._latest: deque[VideoFrame] = deque(maxlen=_FRAMES_KEPT)
        self._seek(0)

    def frame(self, index: int) -> VideoFrame:
        with self._lock:
            if not self._next - len(self._latest) <= index < self._next + _FRAMES_KEPT:
                self._seek(index)
            while self._next <= index:
                frame = next(self._frames, None)
                if frame is None:
                    raise ImageError("the video has changed since it was opened")
                self._latest.append(frame)
                self._next += 1
            return self._latest[index - self._next]

    def _seek(self, index: int) -> None:
        after = (index, self.times[index - 1]) if index else None
        self._frames = read_video(self._path, self._fps, after)
        self._next = index
        self._latest.clear()
