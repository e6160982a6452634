"""A file of weights as float32 NumPy arrays, read one at a time so that memory stays low."""

import json
import zlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from acclimate import extras
from acclimate.types import Floats, Integers, ModelError

# NumPy has no bfloat16, so those values are read as their bits.
_TYPES = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "BF16": "<u2", "I64": "<i8", "I32": "<i4", "I8": "i1", "U8": "u1"}
_ALL = slice(None)
SCALES = ".group_scales"
"""In an export, it ends the name of the array that says what a matrix of 8-bit levels is multiplied by."""
HIGH_BYTES = ".high_bytes"
"""In an export, it ends the name of the deflated high bytes of a float16 array, which holds only its low ones."""


@dataclass(frozen=True, eq=False)
class Weights(Mapping[str, Floats]):
    """Arrays by name. Each look-up reads its array anew, and the result must not be written to.

    `readers` give the arrays as they are stored. A mapped file takes memory only while its array is held.
    """

    readers: Mapping[str, Callable[[], NDArray[Any]]]

    @classmethod
    def read(cls, path: Path) -> Weights:
        return cls(_reassembled(_map_safetensors(path))) if path.suffix == ".safetensors" else cls.of(_unpickle(path))

    @classmethod
    def of(cls, arrays: Mapping[str, NDArray[Any]]) -> Weights:
        return cls({name: array.view for name, array in arrays.items()})

    def __getitem__(self, name: str) -> Floats:
        return _as_float32(self.readers[name]())

    def __contains__(self, name: object) -> bool:
        return name in self.readers

    def __iter__(self) -> Iterator[str]:
        return iter(self.readers)

    def __len__(self) -> int:
        return len(self.readers)

    def __or__(self, other: Weights) -> Weights:
        return Weights({**self.readers, **other.readers})

    def shape(self, name: str) -> tuple[int, ...]:
        return self.readers[name]().shape

    def rows(self, name: str, indices: Integers) -> Floats:
        """Some rows of an array, without reading the others."""
        reader = self.readers[name]
        return reader(indices) if isinstance(reader, _ScaledArray) else _as_float32(reader()[indices])

    def under(self, prefix: str) -> Weights:
        """The arrays whose names begin with `prefix`, under the rest of their names."""
        return Weights({name.removeprefix(prefix): self.readers[name] for name in self if name.startswith(prefix)})

    def only(self, prefix: str) -> Weights:
        """The arrays whose names begin with `prefix`, under their whole names."""
        return Weights({name: self.readers[name] for name in self if name.startswith(prefix)})

    def renamed(self, rename: Callable[[str], str]) -> Weights:
        return Weights({rename(name): reader for name, reader in self.readers.items()})


@dataclass(frozen=True)
class _MappedArray:
    path: Path
    offset: int
    kind: str
    shape: tuple[int, ...]

    def __call__(self) -> NDArray[Any]:
        if self.kind not in _TYPES:
            raise ModelError(f"{self.path} holds {self.kind} weights. Save it in float32, float16 or bfloat16.")
        return np.asarray(np.memmap(str(self.path), _TYPES[self.kind], "r", self.offset, self.shape))


@dataclass(frozen=True)
class _ScaledArray:
    levels: _MappedArray
    scales: _MappedArray

    def __call__(self, rows: Integers | slice = _ALL) -> Floats:
        levels, scales = self.levels()[rows], self.scales()[rows]
        groups = levels.reshape(*scales.shape, -1).astype(np.float32)
        groups *= scales.astype(np.float32)[:, :, None]
        return groups.reshape(levels.shape)


@dataclass(frozen=True)
class _PackedArray:
    low: _MappedArray
    high: _MappedArray

    def __call__(self) -> Floats:
        high = np.frombuffer(zlib.decompress(self.high().data), np.uint8).reshape(self.low.shape)
        return np.stack([self.low(), high], axis=-1).view("<f2").reshape(self.low.shape)


def _map_safetensors(path: Path) -> dict[str, _MappedArray]:
    try:
        # The library checks the layout, but cannot hand bfloat16 to NumPy.
        with safe_open(path, framework="numpy"), path.open("rb") as file:
            header_size = int.from_bytes(file.read(8), "little")
            header = json.loads(file.read(header_size))
    except (OSError, SafetensorError) as error:
        raise damaged(path, error) from error
    header.pop("__metadata__", None)
    start = 8 + header_size
    return {
        name: _MappedArray(path, start + entry["data_offsets"][0], entry["dtype"], tuple(entry["shape"]))
        for name, entry in header.items()
    }


def _reassembled(arrays: Mapping[str, _MappedArray]) -> dict[str, Callable[[], NDArray[Any]]]:
    """An export stores some arrays in two parts."""
    readers: dict[str, Callable[[], NDArray[Any]]] = {}
    for name, array in arrays.items():
        if name + SCALES in arrays:
            readers[name] = _ScaledArray(array, arrays[name + SCALES])
        elif name + HIGH_BYTES in arrays:
            readers[name] = _PackedArray(array, arrays[name + HIGH_BYTES])
        elif not name.endswith((SCALES, HIGH_BYTES)):
            readers[name] = array
    return readers


def _unpickle(path: Path) -> dict[str, NDArray[Any]]:
    extras.require("torch", f"Reading {path.name}, which is not a safetensors file,")
    import torch

    try:
        loaded = torch.load(path, map_location="cpu", weights_only=True)
        tensors = loaded.get("state_dict", loaded)
        return {name.removeprefix("module."): tensor.detach().float().numpy() for name, tensor in tensors.items()}
    except Exception as error:  # A damaged pickle fails in many ways.
        raise damaged(path, error) from error


def _as_float32(stored: NDArray[Any]) -> Floats:
    if stored.dtype == np.uint16:  # A bfloat16 is the upper half of a float32.
        return np.asarray(stored.astype(np.uint32) << 16).view(np.float32)
    return np.require(stored, np.float32, ["ALIGNED"])


def damaged(what: object, error: Exception) -> ModelError:
    cause = str(error).strip().partition("\n")[0]
    return ModelError(f"Cannot load {what} ({cause}). Download or export it again.")
