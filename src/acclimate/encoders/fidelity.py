"""How closely an encoder, run as it will be used, follows the float32 model."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image

from acclimate.encoders.base import Encoder, OverflowedError
from acclimate.imaging.preprocess import Preprocessing
from acclimate.types import Floats, Pixels, normalise

MIN_COSINE = 0.995
MIN_WORST_COSINE = 0.985

_SQUARES = 8
_OF_EACH_OTHER_SHAPE = 2
_LARGEST_BATCH = 64  # Larger ones run the same kernels.


@dataclass(frozen=True)
class Probe:
    """Images of one shape, and the features that the float32 model gives them."""

    pixels: Pixels
    features: Floats


@dataclass(frozen=True)
class Fidelity:
    """The mean cosine with the float32 features, and the lowest."""

    cosine: float
    worst: float

    @classmethod
    def measure(cls, encoder: Encoder, probes: Sequence[Probe]) -> Fidelity:
        """A runtime picks its kernels by shape, batch size and share of the cores, so each kind of call is tried."""
        cosines = []
        for concurrent in (False, True) if encoder.lanes > 1 else (False,):
            for batch in _batches(probes, min(encoder.batch_size, _LARGEST_BATCH)):
                try:
                    features = encoder.encode(batch.pixels, concurrent=concurrent)
                except OverflowedError:
                    return cls(0.0, 0.0)
                cosines.append((features * normalise(batch.features)).sum(axis=1))
        every = np.concatenate(cosines)
        return cls(float(every.mean()), float(every.min()))

    @property
    def faithful(self) -> bool:
        return self.cosine >= MIN_COSINE and self.worst >= MIN_WORST_COSINE

    @property
    def complaint(self) -> str:
        return f"it strays from float32 ({self}, where {MIN_COSINE} and {MIN_WORST_COSINE} are needed)"

    def __str__(self) -> str:
        return f"mean cosine {self.cosine:.4f}, worst {self.worst:.4f}"


def probe_images(preprocessing: Preprocessing) -> list[Pixels]:
    """A batch for each shape that the encoder may get, the square first. Calibration sees other crops."""
    from acclimate.imaging.photos import varied_crops

    _, *others = replace(preprocessing, framing="whole").shapes
    crops = varied_crops(_SQUARES + _OF_EACH_OTHER_SHAPE * len(others), preprocessing.size, seed=1)
    batches = [crops[:_SQUARES]]
    for index, (height, width) in enumerate(others):
        start = _SQUARES + index * _OF_EACH_OTHER_SHAPE
        chosen = crops[start : start + _OF_EACH_OTHER_SHAPE]
        batches.append(np.stack([np.asarray(Image.fromarray(crop).resize((width, height))) for crop in chosen]))
    return batches


def _batches(probes: Sequence[Probe], batch_size: int) -> Iterator[Probe]:
    """Each shape alone and in company, and the squares in full batches."""
    squares, *others = probes
    for probe in probes:
        yield Probe(probe.pixels[:1], probe.features[:1])
    if batch_size > 1:
        yield from others
    for start in range(0, len(squares.pixels), batch_size):
        rows = np.arange(start, start + batch_size) % len(squares.pixels)
        yield Probe(squares.pixels[rows], squares.features[rows])
