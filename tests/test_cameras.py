"""Each kind of camera address, against servers on loopback."""

import itertools
import socket
import sys
import threading
import time
from contextlib import closing, suppress
from types import SimpleNamespace

import av
import numpy as np
import pytest
from cameras import LOGIN, free_port, jpeg, make_certificate, mjpeg_camera, rtsp_camera
from PIL import Image
from support import needs_program

from acclimate.sources import camera as cameras
from acclimate.sources.address import Address
from acclimate.sources.camera import Camera
from acclimate.sources.files import ImageFiles
from acclimate.types import Event, InputError, RefusedLoginError

NOISE = Image.fromarray(np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8))


def take(camera, count):
    """The first items: an event's kind, or a frame's size."""
    stop = threading.Event()
    (deadline := threading.Timer(20, stop.set)).start()
    try:
        with closing(camera.follow(stop)) as items:
            first = itertools.islice(items, count)
            return [item.kind if isinstance(item, Event) else item[0].image().size for item in first]
    finally:
        deadline.cancel()


@pytest.mark.parametrize("name", ["snap.jpg", "snapshot.cgi?channel=1"])
def test_a_snapshot_address_is_polled_and_only_a_real_outage_is_reported(name):
    picture = jpeg(NOISE)
    answers = itertools.cycle([picture, picture, picture[:900], picture, 503])
    with mjpeg_camera(answers) as address:
        assert take(Camera(address.replace("video", name), fps=50), 8) == [(64, 64)] * 8
    with mjpeg_camera([picture] * 4) as address:
        camera = Camera(address.replace("video", name), fps=20, timeout=1)
        assert next(item for item in camera.follow(threading.Event()) if isinstance(item, Event)).kind == "source lost"


@pytest.mark.parametrize("length", [20, 400, 1500])
def test_a_truncated_frame_is_skipped(length):
    frames = [NOISE] * 10 + [jpeg(NOISE.resize((80, 80)))[:length]] * 5
    with mjpeg_camera([itertools.cycle(frames)]) as address:
        assert take(Camera(address), 22) == [(64, 64)] * 22


def test_video_that_stalls_while_sound_goes_on_is_lost():
    def send(server):
        connection, _ = server.accept()
        with suppress(OSError, av.FFmpegError), connection, connection.makefile("wb", 0) as file:
            out = av.open(file, "w", "mpegts", container_options={"max_interleave_delta": "1", "flush_packets": "1"})
            video, sound = out.add_stream("mpeg2video", 25, width=64, height=64), out.add_stream("mp2", 32000)
            for index in range(1000):
                if index < 20:
                    out.mux(video.encode(av.VideoFrame.from_image(NOISE)))
                samples = av.AudioFrame.from_ndarray(np.zeros((1, 2560), np.int16), "s16", "stereo")
                samples.sample_rate, samples.pts = 32000, 1280 * index
                out.mux(sound.encode(samples))
                time.sleep(0.04)

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=send, args=[server], daemon=True).start()
        camera = Camera(f"tcp://127.0.0.1:{server.getsockname()[1]}", timeout=1.5)
        event = next(item for item in camera.follow(threading.Event()) if isinstance(item, Event))
    assert event == Event("source lost", "no video for 1.5 seconds")


@needs_program("mediamtx")
def test_rtsp_falls_back_to_udp(clip, tmp_path):
    with rtsp_camera(clip, free_port(), tmp_path, transport="udp") as address:
        assert take(Camera(address), 3) == [(48, 40)] * 3


@needs_program("openssl")
@pytest.mark.parametrize("name", ["IP:127.0.0.1", "DNS:camera.invalid"])
def test_a_cameras_own_certificate_is_trusted_only_by_its_file(tmp_path, name):
    own, other = (make_certificate(tmp_path / file, name) for file in ("own.pem", "other.pem"))
    with mjpeg_camera([itertools.repeat(NOISE)], own) as address:
        for ca_file in (None, other):
            with pytest.raises(InputError, match=r"certificate is not trusted .* --ca-file"):
                take(Camera(address, ca_file=ca_file), 1)
        assert take(Camera(address, ca_file=own), 2) == [(64, 64)] * 2
        with pytest.raises(InputError, match="PEM"):
            Camera(address, ca_file=tmp_path / "absent.pem")


@needs_program("openssl")
def test_the_systems_roots_are_trusted(tmp_path, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(root := make_certificate(tmp_path / "root.pem", "IP:127.0.0.1")))
    with mjpeg_camera([itertools.repeat(NOISE)], root) as address:
        assert take(Camera(address), 1) == [(64, 64)]


@needs_program("openssl")
@needs_program("mediamtx")
def test_rtsps(clip, tmp_path):
    own, port = str(make_certificate(tmp_path / "own.pem", "DNS:camera.invalid")), free_port()
    secure = {"rtspEncryption": "optional", "rtspsAddress": f"127.0.0.1:{port}"}
    address = f"rtsps://{':'.join(LOGIN)}@127.0.0.1:{port}/camera"
    with rtsp_camera(clip, free_port(), tmp_path, **secure, rtspServerKey=own, rtspServerCert=own):
        with pytest.raises(InputError, match="certificate is not trusted"):
            take(Camera(address), 2)  # On a busy machine, the first try may time out.
        assert take(Camera(address, ca_file=tmp_path / "own.pem"), 2) == [(48, 40)] * 2


def test_a_stream_whose_address_ends_like_a_picture_is_a_stream():
    with mjpeg_camera([itertools.repeat(NOISE)]) as address:
        assert take(Camera(f"{address}.jpg"), 5) == [(64, 64)] * 5


def test_an_address_may_have_capitals_and_spaces():
    with mjpeg_camera([itertools.repeat(NOISE)]) as address:
        assert take(Camera(f" {address.replace('http', 'HTTP')}\n"), 1) == [(64, 64)]


def test_a_protocol_that_pyav_lacks_is_refused(monkeypatch):
    def lacking(*_, **__):
        raise av.ProtocolNotFoundError(0, "Protocol not found")

    monkeypatch.setattr(av, "open", lacking)
    with pytest.raises(InputError, match="cannot read srt://"):
        take(Camera("srt://127.0.0.1:9"), 1)


@pytest.mark.parametrize("path", ["/live/SECRET", ":7441/SECRET", "/v.mjpg?pwd=SECRET", "?pwd=SECRET", "/SECRET"])
def test_no_part_of_a_path_is_shown(path):
    assert "SECRET" not in Address.parse(f"rtmp://127.0.0.1{path}").name
    for refuse in (lambda: Address.parse(f"127.0.0.1{path}"), lambda: ImageFiles([f"rtmp://127.0.0.1{path}"])):
        with pytest.raises(InputError) as refusal:
            refuse()
        assert "SECRET" not in str(refusal.value)


def test_a_refused_login_ends_at_once_or_after_few_tries(monkeypatch):
    monkeypatch.setattr(cameras, "_LOGIN_WAITS", (0.01, 0.01))
    with mjpeg_camera([403]) as address, pytest.raises(RefusedLoginError):
        take(Camera(address), 1)
    with mjpeg_camera([[NOISE] * 15, 403, 403, 403]) as address, pytest.raises(RefusedLoginError):
        take(Camera(address, timeout=0.5), 99)
    with mjpeg_camera([[NOISE] * 15, 403, itertools.repeat(NOISE)]) as address:
        assert "source restored" in take(Camera(address, timeout=0.5), 18)


def test_a_number_is_the_platforms_camera(monkeypatch):
    kinds = {"microphone": ["audio"], "front": ["video"]}
    devices = [SimpleNamespace(name=name, media_types=types) for name, types in kinds.items()]
    monkeypatch.setattr(av, "enumerate_input_devices", lambda _: devices)
    monkeypatch.setattr(sys, "platform", "win32")
    assert Address.parse("0") == Address("camera 0", "video=front", "dshow")
    with pytest.raises(InputError, match="no camera 1"):
        Address.parse("1")
    monkeypatch.setattr(sys, "platform", "darwin")
    assert Address.parse("0").driver == "avfoundation"


def test_a_webcam_that_has_no_frame_yet_is_not_lost(monkeypatch):
    class Hesitant:
        """Answers every other request for a packet as macOS does between frames."""

        def __init__(self, container):
            self.container, self.format, self.streams = container, container.format, container.streams
            self.duration = None

        def demux(self):
            yield next(self.container.demux())
            raise av.BlockingIOError(11, "Resource temporarily unavailable")

        def close(self):
            self.container.close()

    connect = Camera._connect
    monkeypatch.setattr(Camera, "_connect", lambda self: closing(Hesitant(connect(self))))
    with mjpeg_camera([itertools.repeat(NOISE)]) as address:
        assert take(Camera(address), 5) == [(64, 64)] * 5
