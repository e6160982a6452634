"""The smaller file of weights that an export holds.

The image tower keeps every bit, so features are the same as the original's in every precision. The text tower's
matrices become float16, which is exact for OpenAI's weights, and its table of tokens is rounded to 8 bits, with a
scale for each short group. Large float16 arrays are compressed without loss.
"""

import shutil
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import safetensors.numpy

from acclimate.models.weights import HIGH_BYTES, SCALES, Weights
from acclimate.storage import Stored, cache_folder, file_sha256
from acclimate.types import Floats, ModelError, Tensors

ORIGIN = "origin.safetensors"
"""Beside compact weights, it says which file they were made from, so that the model keeps its identity."""
_IMAGE_TOWER = ("visual.", "vision_model.", "visual_projection.")

_GROUP = 64
_SMALLEST_MATRIX = 2**18


def write_compact(source: Path, sha256: str, target: Path) -> None:
    """From a CLIP model's weights, whose digest is `sha256`."""
    weights = Weights.read(source)
    stored: Tensors = {}
    for name, array in weights.items():
        large = array.ndim >= 2 and array.size >= _SMALLEST_MATRIX
        if large and name.endswith("token_embedding.weight") and array.shape[1] % _GROUP == 0:
            stored[name], stored[name + SCALES] = _rounded(array)
            continue
        narrow = array.astype(np.float16) if large and not name.startswith(_IMAGE_TOWER) else _narrowest(array)
        if large and narrow.dtype == np.float16:
            stored[name], stored[name + HIGH_BYTES] = _packed(narrow)
        else:
            stored[name] = narrow
    safetensors.numpy.save_file(stored, target, {"format": "pt"})
    compact_sha256 = file_sha256(target)
    origin = target.with_name(ORIGIN)
    Stored("origin", {}, {"original": sha256, "compact": compact_sha256}).write(origin)
    shutil.copymode(origin, target)  # The library makes its file private.


def is_compact(weights: Path) -> bool:
    return weights.with_name(ORIGIN).exists()


def original_sha256(weights: Path, sha256: str) -> str:
    """The digest that identifies the model, given that of its file."""
    if not is_compact(weights):
        return sha256
    origin = Stored.read(weights.with_name(ORIGIN)).metadata
    if origin["compact"] != sha256:
        raise ModelError(f"{weights} has changed since it was exported. Copy or export it again.")
    return str(origin["original"])


@contextmanager
def expanded(weights: Path) -> Iterator[Path]:
    """The weights as other libraries read them, beside the model's configuration, for the length of the block."""
    if not is_compact(weights):
        yield weights
        return
    cache_folder().mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=cache_folder(), ignore_cleanup_errors=True) as scratch:
        for settings in weights.parent.glob("*.json"):
            shutil.copyfile(settings, Path(scratch, settings.name))
        safetensors.numpy.save_file(dict(Weights.read(weights)), Path(scratch, weights.name), {"format": "pt"})
        yield Path(scratch, weights.name)


def _rounded(matrix: Floats) -> tuple[np.ndarray, Floats]:
    groups = matrix.reshape(len(matrix), -1, _GROUP)
    # Rounded up, so that none is zero and no level passes 127.
    scales = np.nextafter((np.abs(groups).max(axis=2) / 127).astype(np.float16), np.float16(np.inf))
    levels = np.rint(groups / scales[:, :, None]).astype(np.int8)
    return levels.reshape(matrix.shape), scales


def _packed(halves: Floats) -> tuple[np.ndarray, np.ndarray]:
    """The low bytes, which are noise, and the high ones deflated: weights have few exponents."""
    pairs = np.ascontiguousarray(halves, "<f2")[..., None].view(np.uint8)
    deflater = zlib.compressobj(strategy=zlib.Z_HUFFMAN_ONLY)
    high = deflater.compress(pairs[..., 1].tobytes()) + deflater.flush()
    return pairs[..., 0].copy(), np.frombuffer(high, np.uint8)


def _narrowest(array: Floats) -> Floats:
    with np.errstate(over="ignore"):
        half = array.astype(np.float16, order="C")
    return half if np.array_equal(half, array) else np.asarray(array, order="C")
