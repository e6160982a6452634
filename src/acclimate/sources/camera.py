"""Read a webcam, a network stream or a file on a thread of its own, through outages."""

import math
import threading
import time
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from acclimate.imaging.decode import MAX_PIXELS
from acclimate.imaging.repair import is_cut_jpeg
from acclimate.sources.address import Address
from acclimate.sources.backlog import Backlog
from acclimate.sources.certificates import TLS_PORTS, Trust, trusted_file
from acclimate.sources.frames import USUAL_RATE, Decoder, pyav, slot, thin
from acclimate.sources.video import decode_recording, read_video
from acclimate.types import Event, ImageError, InputError, RefusedLoginError, VideoFrame, require_range

_FIRST_WAIT, _LONGEST_WAIT = 0.25, 8.0
# A camera that is starting up may refuse a right login, but many refusals would lock the account.
_LOGIN_WAITS = (5.0, 60.0)
_POLL_SECONDS = 0.1
_DEVICE_POLL_SECONDS = 0.005
_SNAPSHOTS_A_SECOND = 5
_FORMATS_WITH_A_CLOCK = ("rtsp", "flv", "live_flv", "mpegts")
_LOW_LATENCY = {"rtsp_flags": "prefer_tcp", "analyzeduration": "200000", "fpsprobesize": "0"}


class Camera:
    """Iterate for `(frame, when it arrived)` pairs and events.

    A live source gives its newest frame, and counts the others in `dropped`. A file drops none. A live source
    that gives no video for `timeout` seconds is reconnected for ever, after waits that double. An address that
    answers with one picture is asked `fps` times a second. `ca_file` holds the certificates to trust, in place
    of the public authorities. A recording that is `paced` plays at its own speed and drops frames as a camera
    would. With `loop`, a file then starts again at its end.
    """

    def __init__(
        self,
        source: str,
        *,
        fps: float | None = None,
        timeout: float = 5.0,
        ca_file: Path | None = None,
        paced: bool = False,
        loop: bool = False,
    ) -> None:
        require_range("fps", fps, 1e-6)
        require_range("timeout", timeout, 0.1)
        self.address, self._fps, self._timeout = Address.parse(source), fps, timeout
        self._av = pyav()
        self._scheme = self.address.target.partition("://")[0]
        self._trust = Trust(self.address.target, ca_file, timeout) if self._scheme in TLS_PORTS else None
        self._ca_file, self._format = ca_file, self.address.driver
        self._paced, self._loop = paced, loop
        self.dropped = 0
        self._items: deque[tuple[VideoFrame, float] | Event | BaseException | None] = deque()
        self._changed = threading.Condition()
        self._started = time.monotonic()
        self._last_frame = -math.inf
        self._lost = self._snapshots = False
        self._wait, self._login_waits = _FIRST_WAIT, list[float]()

    def follow(self, stop: threading.Event) -> Generator[tuple[VideoFrame, float] | Event]:
        """Until the source ends or `stop` is set."""
        closed = threading.Event()
        reader = threading.Thread(target=self._read, args=[closed], daemon=True)
        reader.start()
        try:
            while not stop.is_set():
                with self._changed:
                    if not self._changed.wait_for(lambda: self._items, _POLL_SECONDS):
                        continue
                    item = self._items.popleft()
                    self._changed.notify()
                if item is None:
                    return
                if isinstance(item, BaseException):
                    raise item
                yield item
        finally:
            closed.set()
            reader.join(5 * _POLL_SECONDS)  # It may be waiting for a silent source.

    def _read(self, closed: threading.Event) -> None:
        try:
            if self.address.is_file:
                self._offer_all(self._file_frames(), closed, live=False)
            else:
                self._read_through_outages(closed)
            self._put(None)
        except ImageError as error:
            self._put(InputError(f"Cannot read {self.address.name}: {error}. Check the source."))
        except Exception as error:
            self._put(error)

    def _file_frames(self) -> Iterator[VideoFrame]:
        """Times go on rising when the file starts again."""
        start = end = 0.0
        while True:
            for frame in read_video(self.address.target, self._fps):
                end = start + frame.time
                yield replace(frame, time=end)
            if not self._loop:
                return
            start = end + 1 / (self._fps or USUAL_RATE)

    def _read_through_outages(self, closed: threading.Event) -> None:
        interval = 1 / (self._fps or _SNAPSHOTS_A_SECOND)
        while not closed.is_set():
            asked = time.monotonic()
            cause, live, least_wait = "the stream ended", True, 0.0
            try:
                with self._connect() as container:
                    live = not self._is_recording(container)
                    self._play(container, closed, live)
                if not live:
                    return
            except (self._av.FFmpegError, ImageError) as error:
                untrusted = self._trust.refusal() if self._trust and isinstance(error, OSError) else None
                cause = untrusted or self._explain(error)
                if isinstance(error, self._av.HTTPUnauthorizedError | self._av.HTTPForbiddenError):
                    least_wait = self._wait_after_refusal(cause)
                elif not live or self._is_hopeless(error, bool(untrusted)):
                    raise ImageError(cause) from None
            if self._snapshots and not least_wait and time.monotonic() - self._last_frame < interval + self._timeout:
                closed.wait(max(0, asked + interval - time.monotonic()))
                continue
            if not self._lost:
                self._put(Event("source lost", cause))
            closed.wait(max(self._wait, least_wait))
            self._wait, self._lost = min(2 * self._wait, _LONGEST_WAIT), True

    def _connect(self) -> Any:
        options = {"framerate": "30"} if self.address.driver == "avfoundation" else _LOW_LATENCY
        # A plain address may redirect to a secure one.
        options = options | {"tls_verify": "1", "ca_file": trusted_file(self._ca_file)}
        if self._trust:
            options |= self._trust.options()
        container = self._av.open(self.address.target, format=self._format, options=options, timeout=self._timeout)
        if container.format.name != "image2":
            return container
        # FFmpeg chose this reader by the address's extension, but it needs a length, which many cameras do not send.
        container.close()
        self._format = "image2pipe"
        return self._connect()

    def _is_recording(self, container: Any) -> bool:
        return self._scheme.startswith("http") and bool(container.duration) and not _holds_pictures(container)

    def _play(self, container: Any, closed: threading.Event, live: bool) -> None:
        # Threads that each take a frame would hold several frames back.
        decoder = Decoder(container, self.address.name, "SLICE")
        frames = self._live_frames(container, decoder) if live else decode_recording(container, decoder)
        try:
            self._offer_all(thin(frames, self._fps), closed, live)
        finally:
            if decoder.frames:
                self._snapshots = decoder.frames == 1 and self._scheme.startswith("http") and _holds_pictures(container)

    def _live_frames(self, container: Any, decoder: Decoder) -> Iterator[VideoFrame]:
        last_video, taken_slot = time.monotonic(), None
        backlog = Backlog() if container.format.name in _FORMATS_WITH_A_CLOCK else None
        is_jpeg = decoder.codec.name == "mjpeg"
        for packet in self._packets(container):
            if packet is not None and packet.size and packet.stream_index == decoder.stream.index:
                # No other frame depends on a JPEG, so one that `fps` would leave out need not be decoded.
                if is_jpeg and decoder.frames > 1 and self._fps and slot(self._seconds(), self._fps) == taken_slot:
                    last_video = time.monotonic()
                    continue
                damaged = decoder.damaged
                for ready in self._keep_up(packet, decoder, backlog):
                    pictures = [] if _is_cut_short(ready, decoder) else decoder.decode(ready)
                    for frame in self._stamped(pictures, decoder):
                        taken_slot, last_video = slot(frame.time, self._fps or 1), time.monotonic()
                        yield frame
                if decoder.damaged == damaged and not is_jpeg:
                    last_video = time.monotonic()
            # FFmpeg's own timeout is content with sound, or with packets that cannot be decoded.
            if time.monotonic() - last_video > self._timeout:
                raise ImageError(f"no video for {self._timeout:g} seconds")
        yield from self._stamped(decoder.decode(None), decoder)

    def _keep_up(self, packet: Any, decoder: Decoder, backlog: Backlog | None) -> list[Any]:
        """The packets to decode now. Those that are skipped count as dropped, as far as `fps` would have taken them."""
        if backlog is None or packet.dts is None:
            return [packet]
        before = backlog.skipped
        ready = backlog.take(packet, decoder.seconds(packet.dts), time.monotonic())
        share = min(1, (self._fps or decoder.rate) / decoder.rate)
        self.dropped += round(share * (backlog.skipped - before))
        return ready

    def _seconds(self) -> float:
        return time.monotonic() - self._started

    def _packets(self, container: Any) -> Iterator[Any]:
        """Those of every stream, and None whenever a webcam has nothing yet."""
        while True:
            try:
                yield from container.demux()
                return
            except BlockingIOError:
                time.sleep(_DEVICE_POLL_SECONDS)
                yield None

    def _stamped(self, pictures: list[Any], decoder: Decoder) -> Iterator[VideoFrame]:
        """With the time of their arrival, since a stream's own clock starts again with each connection."""
        for picture in pictures:
            yield replace(decoder.frame(picture), time=self._seconds())

    def _wait_after_refusal(self, cause: str) -> float:
        if not self._login_waits:
            raise RefusedLoginError(
                f"{self.address.name} refuses the login: {cause}. Correct the user name and the password."
            ) from None
        return self._login_waits.pop(0)

    def _is_hopeless(self, error: Exception, untrusted: bool) -> bool:
        """A camera may be starting up too, but a wrong protocol, device or certificate will never work."""
        never_read = self._last_frame == -math.inf
        if isinstance(error, self._av.ProtocolNotFoundError):
            return True
        return never_read and (untrusted or self.address.driver is not None)

    def _explain(self, error: Any) -> str:
        """An FFmpeg error's own text holds the address, password and all."""
        if isinstance(error, ImageError):
            return str(error)
        if isinstance(error, self._av.ExitError):
            return f"no data for {self._timeout:g} seconds"
        if isinstance(error, self._av.ProtocolNotFoundError):
            return f"this build of PyAV cannot read {self._scheme}://; use the camera's RTSP address"
        return str(error.strerror)

    def _offer_all(self, frames: Iterable[VideoFrame], closed: threading.Event, live: bool) -> None:
        if self._paced and not live:
            frames, live = _at_own_pace(frames, closed), True
        for frame in frames:
            if self._lost:
                self._put(Event("source restored", self.address.name))
            self._lost, self._last_frame = False, time.monotonic()
            self._wait, self._login_waits = _FIRST_WAIT, list(_LOGIN_WAITS)
            with self._changed:
                while not live and self._items and not closed.is_set():
                    self._changed.wait(_POLL_SECONDS)
                if closed.is_set():
                    return
                kept = [item for item in self._items if not isinstance(item, tuple)]
                self.dropped += len(self._items) - len(kept)
                self._items = deque(kept)
                self._put((frame, time.monotonic()))

    def _put(self, item: tuple[VideoFrame, float] | Event | BaseException | None) -> None:
        with self._changed:
            self._items.append(item)
            self._changed.notify()


def _at_own_pace(frames: Iterable[VideoFrame], closed: threading.Event) -> Iterator[VideoFrame]:
    start = None
    for frame in frames:
        if start is None:
            start = time.monotonic() - frame.time
        closed.wait(start + frame.time - time.monotonic())
        yield frame


def _holds_pictures(container: Any) -> bool:
    """Whether it is image files, one or several, with no container around them."""
    return bool(container.format.name in ("image2pipe", "mjpeg") or container.format.name.endswith("_pipe"))


def _is_cut_short(packet: Any, decoder: Decoder) -> bool:
    """FFmpeg would fill in the rest of a JPEG without a word."""
    return decoder.codec.name == "mjpeg" and is_cut_jpeg(bytes(packet), MAX_PIXELS)
