"""A frame is one image on its way through a classifier. It gives its features under any chain of filters."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import numpy as np

from acclimate.encoders.base import Encoder
from acclimate.encoders.pool import NO_FEATURES, POOL, Task
from acclimate.imaging.picture import Picture
from acclimate.imaging.preprocess import Preprocessing
from acclimate.types import Floats, ImageError, InputError, Pixels

Draw = Callable[[Preprocessing], Picture]
"""Reads an image and prepares it for a model. It raises ImageError if it cannot."""


class Frame(ABC):
    """`time` is the frame's place in a video, in seconds. `source` is its file, where it has one."""

    time: float | None = None
    source: str | None = None

    @abstractmethod
    def features(self, chains: Sequence[int]) -> Floats:
        """(chains, views, d). Raises ImageError if the image cannot be read."""

    @abstractmethod
    def picture(self) -> Picture:
        """The decoded and resized image. Raises ImageError if it cannot be read."""

    def request(self, chains: Sequence[int]) -> Task | None:
        """The work that `features` would need, for the pool to do ahead of time."""
        return None


class FeatureFrame(Frame):
    """Features that the caller already has, (views, d). No filter can change them."""

    def __init__(self, views: Floats) -> None:
        self._views = views

    def features(self, chains: Sequence[int]) -> Floats:
        return np.broadcast_to(self._views, (len(chains), *self._views.shape))

    def picture(self) -> Picture:
        raise InputError("This needs the image's pixels, and was given its features. Pass the image itself.")


class FailedFrame(Frame):
    """An image that is already known to be unreadable."""

    def __init__(self, error: ImageError) -> None:
        self._error = error

    def features(self, chains: Sequence[int]) -> Floats:
        raise self._error

    def picture(self) -> Picture:
        raise self._error


class PixelFrame(Frame):
    """An image that is read when it is first needed, and encoded once under each chain that is asked for."""

    def __init__(self, encoder: Encoder, draw: Draw) -> None:
        self._encoder, self._draw = encoder, draw
        self._picture: Picture | None = None
        self._features: dict[int, Floats] = {}
        self._task: Task | None = None
        self._needed: dict[int, int] = {}
        """For each chain that is being encoded, the part of it that changes this picture."""
        self._rendered: list[int] = []
        self._read_ahead = False

    @property
    def pixels_if_read(self) -> Pixels | None:
        return self._picture.pixels if self._picture else None

    def through(self, encoder: Encoder, read_ahead: bool = False) -> PixelFrame:
        """The same image, for another model."""
        frame = PixelFrame(encoder, self._draw)
        frame._read_ahead = read_ahead or self._read_ahead
        return frame

    def picture(self) -> Picture:
        if self._picture is None:
            self._picture = self._draw(self._encoder.preprocessing)
        return self._picture

    def request(self, chains: Sequence[int]) -> Task | None:
        self._read_ahead = True
        if missing := self._missing(chains):
            self._task = Task(self._encoder, lambda: self._render(missing))
        return self._task

    def features(self, chains: Sequence[int]) -> Floats:
        if task := self._task:
            self._task = None
            self._receive(task.result())
        if missing := self._missing(chains):
            self._receive(self._encode_now(self._render(missing)))
        return np.stack([self._features[chain] for chain in chains])

    def keep(self, chain: int, features: Floats) -> None:
        """Take the features under one chain, (views, d)."""
        self._features[chain] = features

    def _missing(self, chains: Sequence[int]) -> list[int]:
        return [chain for chain in dict.fromkeys(chains) if chain not in self._features]

    def _render(self, chains: Sequence[int]) -> Pixels:
        """The pixels that these chains still lack features for. Chains that give the same pixels share them."""
        picture = self.picture()
        self._needed = {chain: picture.needed(chain) for chain in chains}
        self._rendered = [chain for chain in dict.fromkeys(self._needed.values()) if chain not in self._features]
        nothing = picture.pixels[:0]
        return np.concatenate([nothing, *map(picture.filtered, self._rendered)])

    def _encode_now(self, pixels: Pixels) -> Floats:
        if not len(pixels):
            return NO_FEATURES
        if self._read_ahead:  # The other cores are busy with the frames that follow.
            return self._encoder.encode(pixels, concurrent=True)
        return POOL.encode(self._encoder, pixels)

    def _receive(self, features: Floats) -> None:
        views = len(self.picture().pixels)
        for place, chain in enumerate(self._rendered):
            self.keep(chain, features[place * views : (place + 1) * views])
        for chain, needed in self._needed.items():
            if chain != needed:
                self.keep(chain, self._features[needed])
