"""A decoded image, ready to be given to the encoder under any chain of filters."""

from dataclasses import dataclass, field

import numpy as np
from PIL import Image

from acclimate.imaging.filters import FILTERS, NO_FILTER, Scale, apply, chain_of, names_in
from acclimate.imaging.preprocess import Preprocessing
from acclimate.imaging.views import make_views
from acclimate.types import Pixels

# Many pictures are in flight at once. Past this size, shrinking averages a sensor's faults away.
_LARGEST_SENSOR = 1_920 * 1_200


@dataclass(frozen=True, eq=False)
class Picture:
    """An image as the encoder takes it. The `sensor`'s own pixels are kept too, since resizing smears their faults."""

    pixels: Pixels
    preprocessing: Preprocessing
    sensor: Image.Image | None = None
    _scaled: dict[Scale, Image.Image] = field(default_factory=dict, init=False, repr=False)
    _faults: dict[str, bool] = field(default_factory=dict, init=False, repr=False)
    _filtered: dict[int, Pixels] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def of(cls, image: Image.Image, preprocessing: Preprocessing, views: int = 1) -> Picture:
        kept = views == 1 and image.width * image.height <= _LARGEST_SENSOR
        return cls(make_views(image, preprocessing, views), preprocessing, image if kept else None)

    @property
    def thumbnail(self) -> Image.Image | None:
        """The sensor's pixels, if they were enlarged for the encoder."""
        size = self.preprocessing.size
        if self.sensor and min(self.sensor.size) < size and max(self.sensor.size) < 2 * size:
            return self.sensor
        return None

    def needed(self, chain: int) -> int:
        """The part of the chain whose faults this picture shows. Chains with the same part give the same pixels."""
        return chain_of(*(name for name in names_in(chain) if self._shows_fault(name)))

    def filtered(self, chain: int) -> Pixels:
        """(views, height, width, 3). Only a single view can be filtered."""
        chain = self.needed(chain)
        if chain == NO_FILTER:
            return self.pixels
        if chain not in self._filtered:
            self._filtered[chain] = self._mend(chain)
        return self._filtered[chain]

    def _mend(self, chain: int) -> Pixels:
        image = apply(chain, Scale.SENSOR, self._at(Scale.SENSOR))
        image = apply(chain, Scale.BINNED, self._bin(image))
        if self.thumbnail:
            image = self._frame(apply(chain, Scale.FRAMED, image))
        else:
            image = apply(chain, Scale.FRAMED, self._frame(image))
        return np.asarray(apply(chain, Scale.ENCODER, image))[None]

    def _frame(self, image: Image.Image) -> Image.Image:
        if not self.sensor:
            return image
        _, height, width, _ = self.pixels.shape
        # Binning rounds the sides, which can tip the choice between two of the encoder's shapes.
        return self.preprocessing.resize(image).resize((width, height))

    def _shows_fault(self, name: str) -> bool:
        if name not in self._faults:
            self._faults[name] = FILTERS[name].fault(self._at(FILTERS[name].shows_at))
        return self._faults[name]

    def _at(self, scale: Scale) -> Image.Image:
        """The unfiltered image, as the sensor gave it or binned."""
        if scale not in self._scaled:
            image = self.sensor or Image.fromarray(self.pixels[0])
            self._scaled[scale] = self._bin(image) if scale is Scale.BINNED else image
        return self._scaled[scale]

    def _bin(self, image: Image.Image) -> Image.Image:
        factor = min(image.size) // self.preprocessing.size
        return image.reduce(factor) if factor > 1 else image
