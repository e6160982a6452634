"""One camera of a site: it decodes each frame once, and hands it to all of its regions."""

import math
import threading
import time
from collections.abc import Callable
from contextlib import closing
from typing import TYPE_CHECKING, Literal

from PIL import Image

from acclimate.imaging.thumbnails import thumbnail
from acclimate.live.watching import Row, event_row
from acclimate.service.site.config import CameraConfig
from acclimate.sources.camera import Camera
from acclimate.types import AcclimateError, Event, RefusedLoginError, VideoFrame

if TYPE_CHECKING:
    from acclimate.service.site.region import Region

Status = Literal["connecting", "live", "lost", "failed", "ended"]
_SECONDS_AFTER_FAILURE = 30
_PICTURE_SIDE = 720


class SharedFrame:
    """A camera's frame, converted to RGB and compressed at most once, however many regions look at it."""

    def __init__(self, frame: VideoFrame, arrived: float, jpeg_side: int) -> None:
        self.time, self.arrived = frame.time, arrived
        self._frame, self._jpeg_side = frame, jpeg_side
        self._image: Image.Image | None = None
        self._jpeg: bytes | None = None
        self._lock = threading.RLock()

    def image(self) -> Image.Image:
        with self._lock:
            if self._image is None:
                self._image = self._frame.image()
            return self._image

    def jpeg(self) -> bytes:
        with self._lock:
            if self._jpeg is None:
                self._jpeg = thumbnail(self.image(), self._jpeg_side)
            return self._jpeg


class Feed:
    """`report` gets the camera's events, and `on_status` is told whenever its `status` changes."""

    def __init__(
        self, name: str, config: CameraConfig, report: Callable[[Row], None], on_status: Callable[[Feed], None]
    ) -> None:
        self.name, self.fps, self._report, self._on_status = name, config.fps, report, on_status
        self._camera = Camera(
            config.source, fps=config.fps, timeout=config.timeout, ca_file=config.ca_file, paced=True, loop=config.loop
        )
        self.regions: dict[str, Region] = {}
        self.latest: SharedFrame | None = None
        self.status: Status = "connecting"
        self.problem: str | None = None
        self._received = 0

    @property
    def frames(self) -> int:
        """How many the camera has given, at its `fps`."""
        return self._received + self._camera.dropped

    @property
    def seconds_silent(self) -> float:
        return time.monotonic() - self.latest.arrived if self.latest else math.inf

    def run(self, stop: threading.Event) -> None:
        """A failure is tried again, as a webcam may be plugged in. A refused login is not: that locks accounts."""
        while not stop.is_set():
            try:
                self._follow(stop)
            except Exception as error:
                cause = str(error) if isinstance(error, AcclimateError) else f"Unexpected {type(error).__name__}"
                self._change("failed", Event("source failed", cause))
                if isinstance(error, RefusedLoginError) or self._camera.address.is_file:
                    return
                stop.wait(_SECONDS_AFTER_FAILURE)
            else:
                if not stop.is_set():
                    self._change("ended", Event("source ended", ""))
                return

    def _follow(self, stop: threading.Event) -> None:
        with closing(self._camera.follow(stop)) as items:
            for item in items:
                if not isinstance(item, Event):
                    self._hand_out(*item)
                elif item.kind == "source lost":
                    self._change("lost", item)

    def _hand_out(self, frame: VideoFrame, arrived: float) -> None:
        regions = list(self.regions.values())
        # A picture may become an example, so it keeps the detail that the smallest region needs.
        side = max([_PICTURE_SIDE, *(region.needed_side for region in regions)])
        self.latest = SharedFrame(frame, arrived, side)
        self._received += 1
        if self.status != "live":
            self._change("live", None if self.status == "connecting" else Event("source restored", self.name))
        for region in regions:
            region.offer(self.latest)

    def _change(self, status: Status, event: Event | None) -> None:
        problem = event.detail if event and status in ("lost", "failed") else None
        if (status, problem) == (self.status, self.problem):
            return
        self.status, self.problem = status, problem
        self._on_status(self)
        if event:
            seconds = self.latest.time if self.latest else 0
            self._report(event_row(event, self.name, seconds) | {"camera": self.name, "region": None})
