"""Tell from a frame's pixels whether it is worth encoding."""

from dataclasses import dataclass

import numpy as np
from PIL import Image

from acclimate.types import Floats, Pixels

_CELLS = 28  # Along each side. An object that fills one cell, an 800th of the picture, counts as a change.
_BLACK = 6
_FLAT = 3
_CHANGE_OF_CONTRAST, _LEAST_CHANGE = 0.05, 2.0
_CHANGE_OF_NOISE = 9  # Times the median cell's change, which is six standard deviations of the noise.


@dataclass(frozen=True, eq=False)
class Glance:
    """The mean colour of each cell of a frame, which averages the sensor's noise away."""

    cells: Floats
    darkest: float
    brightest: float

    @classmethod
    def at(cls, pixels: Pixels) -> "Glance":
        small = Image.fromarray(pixels).resize((_CELLS, _CELLS), Image.Resampling.BOX)
        cells = np.asarray(small, np.float32)
        # The extremes are left out, so that a dead camera which prints its clock still counts as flat.
        ranked = np.sort(cells.mean(axis=2), axis=None)
        return cls(cells, float(ranked[len(ranked) // 50]), float(ranked[-len(ranked) // 50]))

    @property
    def black(self) -> bool:
        return float(self.cells.max()) < _BLACK

    @property
    def flat(self) -> bool:
        return self.brightest - self.darkest < _FLAT

    def differs_from(self, earlier: "Glance") -> bool:
        """Whether any one cell changed by more than noise explains, or all of them by a visible amount."""
        change = np.abs(self.cells - earlier.cells)
        visible = max(_CHANGE_OF_CONTRAST * (self.brightest - self.darkest), _LEAST_CHANGE)
        usual = float(np.median(change))
        return usual > visible / 2 or float(change.max()) > max(visible, _CHANGE_OF_NOISE * usual)
