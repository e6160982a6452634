"""Videos, and cameras on loopback, that tests and benchmarks make for themselves."""

import base64
import io
import itertools
import json
import os
import socket
import ssl
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import av
import numpy as np

LOGIN = "viewer", "s3cr@t-word"

# Model-labelled, in seconds: when each car of the clip appears, is half in view, and has gone.
CARS = [(4.3, 5.0, 8.3), (14.4, 15.25, 18.7), (25.3, 25.85, 27.6)]


def write_video(
    path, frames, rate=30, codec="libx264", pixels="yuv420p", rotation=0, mirror=False, colours=None, **options
):
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, rate, options={"g": "15", "threads": "1", **options})
        frames = iter(frames)
        first = np.asarray(next(frames))
        context = stream.codec_context
        context.height, context.width, context.pix_fmt = *first.shape[:2], pixels
        if rotation or mirror:
            stream.set_display_rotation(rotation, hflip=mirror)
        if colours:
            context.color_primaries, context.color_trc, context.colorspace = colours
        for frame in itertools.chain([first], frames):
            picture = av.VideoFrame.from_ndarray(np.asarray(frame), "rgb48le" if first.itemsize == 2 else "rgb24")
            if colours:
                picture = picture.reformat(format=pixels, dst_colorspace=colours[2], dst_color_range=1)
            container.mux(stream.encode(picture))
        container.mux(stream.encode())
    return path


def zero_packet(path, index):
    with av.open(str(path)) as container:
        packet = list(container.demux(video=0))[index]
    content = bytearray(path.read_bytes())
    content[packet.pos : packet.pos + packet.size] = bytes(packet.size)
    path.write_bytes(content)
    return path


def make_certificate(path, name):
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=camera"
    files = "-keyout", path, "-out", path, "-addext", f"subjectAltName={name}"
    subprocess.run([*command.split(), *files], check=True, capture_output=True)
    return path


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def wait_for(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return found


def jpeg(image):
    image.save(file := io.BytesIO(), "JPEG")
    return file.getvalue()


@contextmanager
def mjpeg_camera(sessions, certificate=None):
    """An HTTP camera with a login. Each connection plays the next of `sessions` at 30 frames a second.

    A session is an HTTP status to refuse with, the bytes of one picture to answer with, or images. After the images
    it goes silent, without hanging up. `certificate` is a file with a certificate and its key, for HTTPS.
    """
    remaining, closing = iter(sessions), threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            known = self.headers["Authorization"] == "Basic " + base64.b64encode(":".join(LOGIN).encode()).decode()
            session = next(remaining, 503) if known else 401
            self.send_response(session if isinstance(session, int) else 200)
            self.send_header("WWW-Authenticate", 'Basic realm="camera"')
            if isinstance(session, bytes):
                self.send_header("Content-Type", "image/jpeg")
                self.end_headers()
                self.wfile.write(session)
                return
            self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
            self.end_headers()
            if not isinstance(session, int):
                with suppress(OSError):
                    self.play(session)
                    closing.wait()

        def play(self, images):
            start = time.monotonic()
            for index, image in enumerate(images):
                content = image if isinstance(image, bytes) else jpeg(image)
                head = f"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: {len(content)}\r\n\r\n"
                if closing.wait(max(0, start + index / 30 - time.monotonic())):
                    return
                self.wfile.write(head.encode() + content + b"\r\n")

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield f"{'https' if certificate else 'http'}://{':'.join(LOGIN)}@127.0.0.1:{server.server_port}/video"
        finally:
            closing.set()
            server.shutdown()


@contextmanager
def rtsp_camera(clip, port, folder, rate=30, transport="tcp", **more_settings):
    """MediaMTX, fed an H.264 clip in a loop. The server is killed when the block ends."""
    settings = {
        "rtspAddress": f"127.0.0.1:{port}",
        "rtspTransports": [transport],
        "rtpAddress": f"127.0.0.1:{(rtp_port := free_port() // 2 * 2)}",
        "rtcpAddress": f"127.0.0.1:{rtp_port + 1}",
        **more_settings,
        "paths": {"camera": {}},
        "authInternalUsers": [
            {"user": "any", "permissions": [{"action": "publish"}]},
            {"user": LOGIN[0], "pass": LOGIN[1], "permissions": [{"action": "read"}]},
        ],
    }
    (folder / "mediamtx.yml").write_text(json.dumps(settings))
    publishing = threading.Event()

    def listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    def publish():
        address = f"rtsp://127.0.0.1:{port}/camera"
        with suppress(av.FFmpegError), av.open(address, "w", "rtsp", {"rtsp_transport": transport}) as out:
            with av.open(str(clip)) as source:
                stream = out.add_stream_from_template(source.streams.video[0])
                packets = [(bytes(p), p.pts - p.dts, p.is_keyframe) for p in source.demux(video=0) if p.size]
                base = source.streams.video[0].time_base
                step = round(1 / source.streams.video[0].average_rate / base)
            start = time.monotonic()
            for index, (data, delay, key) in enumerate(itertools.cycle(packets)):
                packet = av.Packet(data)
                packet.stream, packet.time_base, packet.is_keyframe = stream, base, key
                packet.dts, packet.pts = index * step, index * step + delay
                time.sleep(max(0, start + index / rate - time.monotonic()))
                out.mux(packet)
                publishing.set()

    # In the environment, a protocol that this version lacks is no error.
    only_rtsp = os.environ | {f"MTX_{name}": "no" for name in ("RTMP", "HLS", "WEBRTC", "SRT", "MOQ")}
    with subprocess.Popen(["mediamtx", "mediamtx.yml"], cwd=folder, env=only_rtsp, stdout=subprocess.DEVNULL) as server:
        try:
            wait_for(listening, 10)
            threading.Thread(target=publish, daemon=True).start()
            wait_for(publishing.is_set, 10)
            yield f"rtsp://{':'.join(LOGIN)}@127.0.0.1:{port}/camera"
        finally:
            server.kill()
