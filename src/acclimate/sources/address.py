"""Tell what kind of camera a source names, and what of it may be shown."""

import os
import re
import sys
from dataclasses import dataclass
from urllib.parse import urlsplit

from acclimate.sources.frames import pyav
from acclimate.types import InputError

SCHEMES = ("rtsp", "rtsps", "http", "https", "rtmp", "rtmps", "srt", "tcp", "udp")
# A scheme; a login; a query; or a port.
_ADDRESS = re.compile(r"^\s*\w\w+://|^[^/\\]{2,}:[^/\\]*@|\?\w+=|^[\w.-]{2,}:\d+/")


@dataclass(frozen=True)
class Address:
    """`name` holds no secret, so it is the only part that may be shown or stored."""

    name: str
    target: str
    driver: str | None = None
    is_file: bool = False

    def __repr__(self) -> str:
        return f"Address({self.name!r})"

    @classmethod
    def parse(cls, source: str) -> Address:
        path = os.path.expanduser(source)
        if os.path.exists(path) and not (source.isdecimal() and os.path.isdir(path)):
            is_device = path.startswith(("/dev/video", "/dev/v4l/"))
            return cls(path, path, "v4l2") if is_device else cls(path, path, is_file=True)
        source = source.strip()
        if "://" in source:
            return cls._from_url(source)
        if source.startswith("video="):
            return cls(source, source, "dshow")
        if source.isdecimal():
            return cls._from_number(int(source))
        # Unless its folder exists, this may be an address whose scheme was left out, with a secret anywhere in it.
        is_path = os.path.isdir(os.path.dirname(path) or os.curdir) and not looks_like_address(path)
        raise InputError(
            f"There is no camera or file {path if is_path else 'by that name'}. "
            "Give a path, a camera's number, or an address with its scheme, such as rtsp://HOST/PATH."
        )

    @classmethod
    def _from_number(cls, number: int) -> Address:
        if sys.platform == "darwin":
            return cls(f"camera {number}", str(number), "avfoundation")
        if sys.platform == "win32":
            devices = pyav().enumerate_input_devices("dshow")
            cameras = [device.name for device in devices if "video" in device.media_types]
            if number >= len(cameras):
                raise InputError(f"There is no camera {number}. This machine has {len(cameras)}, counted from 0.")
            return cls(f"camera {number}", f"video={cameras[number]}", "dshow")
        return cls.parse(f"/dev/video{number}")

    @classmethod
    def _from_url(cls, url: str) -> Address:
        try:
            parts = urlsplit(url)
            if "@" in parts.path + parts.query + parts.fragment or not (parts.port or parts.hostname):
                raise ValueError
        except ValueError:
            raise InputError(
                "Cannot tell the host in the address. Write it as rtsp://USER:PASSWORD@HOST:PORT/PATH, with %2F, %3F, "
                "%23 and %40 for / ? # and @ in the password or the path."
            ) from None
        if parts.scheme not in SCHEMES:
            raise InputError(f"Unknown kind of address {parts.scheme!r}. Choose from: {', '.join(SCHEMES)}.")
        # Any part of the path or the query may be a key, so only the host is shown.
        host = parts.netloc.rpartition("@")[2]
        return cls(f"{parts.scheme}://{host}", parts.scheme + url[len(parts.scheme) :])


def looks_like_address(source: str) -> bool:
    return _ADDRESS.search(source) is not None
