"""Turn the packets of a file or a camera into upright sRGB frames."""

import functools
import itertools
import math
import struct
from collections.abc import Iterable, Iterator
from typing import Any

from PIL import Image

from acclimate.cores import available_cores
from acclimate.extras import missing_message
from acclimate.imaging.colour import from_code_points, to_eight_bits
from acclimate.imaging.decode import ReducibleFrame, require_size
from acclimate.types import ImageError, VideoFrame

USUAL_RATE = 25
_MOST_THREADS = 16  # FFmpeg's own limit, when it chooses.
_RAW_FORMATS = ("h264", "hevc")
_SENSOR_FORMATS = ("gray16", "rgb48", "gbrp16")


def pyav() -> Any:
    try:
        import av
    except ImportError as error:
        raise ImageError(missing_message("video", "video")) from error
    return av


class Decoder:
    """Decodes a container's video. It passes over a damaged packet, and counts it in `damaged`."""

    def __init__(self, container: Any, source: str, threading: str) -> None:
        if not container.streams.video:
            raise ImageError("it holds no video")
        self.stream = container.streams.best("video") or container.streams.video[0]
        self.codec = self.stream.codec_context
        if self.codec is None:
            raise ImageError("FFmpeg has no decoder for its codec; convert it to H.264")
        self.codec.thread_type = threading
        self.codec.thread_count = min(available_cores(), _MOST_THREADS)
        # A stream without a container has no clock, and only its codec knows the rate.
        own_rate = self.codec.framerate if container.format.name in _RAW_FORMATS else None
        self.rate = float(own_rate or self.stream.average_rate or USUAL_RATE)
        self.start = float((self.stream.start_time or 0) * self.stream.time_base)
        self.frames = self.damaged = 0
        self._source, self._invalid = source, pyav().FFmpegError
        self._pixel_aspect = float(self.stream.sample_aspect_ratio or 1)
        self._orientation = False, 0.0

    def seconds(self, timestamp: int) -> float:
        return float(timestamp * self.stream.time_base) - self.start

    def decode(self, packet: Any) -> list[Any]:
        """PyAV's frames that this packet completes. None asks for those that the decoder still holds."""
        try:
            pictures: list[Any] = self.codec.decode(packet)
        except self._invalid:
            self.damaged += 1
            return []
        self.damaged += sum(picture.is_corrupt for picture in pictures)
        return pictures

    def frame(self, picture: Any) -> VideoFrame:
        """Conversion to RGB is left to whoever uses a frame, so one that is dropped costs only its decoding."""
        if not self.frames:
            self._orientation = _orientation(picture)
        time = self.frames / self.rate if picture.pts is None else self.seconds(picture.pts)
        self.frames += 1
        image = functools.partial(_upright, picture, self._pixel_aspect, *self._orientation)
        return ReducibleFrame(self._source, time, image, functools.partial(image, preview=True))


def slot(time: float, fps: float) -> int:
    """Which 1 / `fps` of a second a time falls in."""
    return math.floor(time * fps + 1e-3)


def thin(frames: Iterable[VideoFrame], fps: float | None) -> Iterator[VideoFrame]:
    """The first frame of each slot."""
    if fps is None:
        return iter(frames)
    return (next(group) for _, group in itertools.groupby(frames, lambda frame: slot(frame.time, fps)))


def _orientation(picture: Any) -> tuple[bool, float]:
    """Whether a player mirrors the picture, and by how many degrees it then turns it anticlockwise."""
    matrix = picture.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return False, 0
    a, b, _, c, d, *_ = struct.unpack("9i", bytes(matrix))
    mirrored = a * d < b * c
    if mirrored:
        a, b = -a, -b
    return mirrored, round(-math.degrees(math.atan2(b, a)))


def _upright(
    picture: Any, pixel_aspect: float, mirrored: bool, angle: float, side: int | None = None, preview: bool = False
) -> Image.Image:
    width, height = round(picture.width * pixel_aspect), picture.height
    require_size(width, height)
    to_srgb = from_code_points(picture.color_primaries, picture.color_trc)
    # Shrinking here changes close calls, so it is done only where the colours of every pixel would cost too much.
    if (to_srgb or preview) and side and min(width, height) >= 2 * side:
        scale = side / min(width, height)
        width, height = round(width * scale), round(height * scale)
    flags = pyav().video.reformatter.Interpolation
    # Going from HDR to sRGB magnifies the errors of FFmpeg's quick conversion.
    interpolation = flags.AREA | flags.ACCURATE_RND | flags.FULL_CHR_H_INT if to_srgb else flags.AREA
    # Frames are converted side by side, so each takes one thread.
    settings = {"width": width, "height": height, "interpolation": interpolation, "threads": 1}
    if picture.format.name.startswith(_SENSOR_FORMATS):
        image = to_eight_bits(picture.to_ndarray(format="rgb48le", **settings))
    else:
        image = Image.fromarray(picture.to_ndarray(format="rgb24", **settings))
    if to_srgb:
        image = to_srgb(image)
    if mirrored:
        image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    return image.rotate(angle, expand=True) if angle else image
