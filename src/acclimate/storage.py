"""Atomic writes, the cache folder, and the safetensors container of everything that we store."""

import hashlib
import json
import os
import shutil
import uuid
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs
import safetensors.numpy
from safetensors import SafetensorError, safe_open

from acclimate.types import InputError, Tensors

FORMAT_VERSION = 2


def cache_folder() -> Path:
    return Path(os.environ.get("ACCLIMATE_CACHE") or platformdirs.user_cache_dir("acclimate")).expanduser()


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def fingerprint(*parts: object) -> str:
    """A short name for a combination of JSON values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:24]


def require_writable(path: Path) -> None:
    """Fail before the work, not after it, when a result could not be written."""
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give the name of a file to write.")
    folder = next(parent for parent in path.resolve().parents if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise InputError(f"Cannot write {path}: {folder} is not a writable folder. Choose another place.")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path that takes the place of `path` only if the block succeeds."""
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f"{_temporary_prefix(path)}{uuid.uuid4().hex}.tmp")
    try:
        temporary.touch()
        if path.exists():
            shutil.copymode(path, temporary)
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        temporary.replace(path)
        sync_folder(path.parent)
    finally:
        temporary.unlink(missing_ok=True)


def append_to_disk(path: Path, content: bytes) -> None:
    """When it returns, a power cut no longer loses the content."""
    is_new = not path.exists()
    with path.open("ab") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    if is_new:
        sync_folder(path.parent)


def sync_folder(folder: Path) -> None:
    """A rename survives a power cut only once its folder is on disk. Windows and some shares cannot be asked."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


@contextmanager
def sole_writer(path: Path) -> Iterator[None]:
    """The operating system lets go of the lock when a process dies, so a stale one cannot block a restart."""
    from filelock import FileLock, Timeout

    require_writable(path)
    lock = FileLock(f"{path.resolve()}.lock", timeout=0)
    try:
        lock.acquire()
    except Timeout as error:
        raise InputError(f"Another run is using {path}. Wait for it, or use another file.") from error
    try:
        remove_leftovers(path)
        yield
    finally:
        lock.release()


def remove_leftovers(path: Path) -> None:
    """Delete the temporary files of writers of `path` that were killed. Only its sole writer may call this."""
    path = path.resolve()
    for leftover in path.parent.glob(f"{_temporary_prefix(path)}*.tmp"):
        leftover.unlink(missing_ok=True)


def remove_all_leftovers(folder: Path) -> None:
    """The same for every file of a folder."""
    for leftover in folder.glob(f".{'[0-9a-f]' * 12}-{'[0-9a-f]' * 32}.tmp"):
        leftover.unlink(missing_ok=True)


def _temporary_prefix(path: Path) -> str:
    return f".{fingerprint(path.name)[:12]}-"


def write_text(path: Path, text: str) -> None:
    with replacing(path) as temporary:
        temporary.write_text(text, encoding="utf-8", errors="backslashreplace", newline="")


@dataclass(frozen=True, eq=False)
class Stored:
    """The content of one of our files: what it is, its arrays, and JSON values that describe them."""

    kind: str
    tensors: Tensors
    metadata: Mapping[str, Any]
    version: int = FORMAT_VERSION
    """The format in which it was read. It is always written in today's."""

    def write(self, path: str | os.PathLike[str]) -> None:
        tensors = {name: np.asarray(array, order="C") for name, array in self.tensors.items()}
        header = {key: json.dumps(value) for key, value in self.metadata.items()}
        header |= {"kind": self.kind, "format_version": str(FORMAT_VERSION)}
        header["checksum"] = checksum(tensors, header)
        with replacing(Path(path)) as temporary:
            temporary.write_bytes(safetensors.numpy.save(tensors, header))

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> Stored:
        if not Path(path).is_file():
            raise InputError(f"There is no file {path}. Check the path.")
        damaged = InputError(f"{path} is damaged, or acclimate did not write it. Use another copy.")
        try:
            with safe_open(path, framework="numpy") as file:
                header = dict(file.metadata() or {})
                version = int(header["format_version"])
                tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        except (SafetensorError, KeyError, TypeError, ValueError) as error:
            raise damaged from error
        if version > FORMAT_VERSION:
            raise InputError(f"{path} has format version {version}. Upgrade acclimate to open it.")
        if header.pop("checksum", None) != checksum(tensors, header):
            raise damaged
        kind = header.pop("kind")
        del header["format_version"]
        return cls(kind, tensors, {key: json.loads(value) for key, value in header.items()}, version)


def read_cached(path: Path) -> Stored | None:
    """A cache entry, or None where it is missing or damaged and so must be made again."""
    try:
        return Stored.read(path)
    except InputError:
        return None


def checksum(tensors: Tensors, *described_by: object) -> str:
    return fingerprint(*described_by, {name: zlib.crc32(array.tobytes()) for name, array in tensors.items()})
