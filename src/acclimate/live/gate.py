"""Tell from a frame's pixels whether it is worth encoding."""

from dataclasses import dataclass
from enum import Enum

import numpy as np
from PIL import Image

from acclimate.types import Floats, Pixels

_CELLS = 28  # Along each side. An object that fills one cell, an 800th of the picture, counts as a change.
_BLACK = 6
_FLAT = 3
_CHANGE_OF_CONTRAST, _LEAST_CHANGE = 0.05, 2.0
_CHANGE_OF_NOISE = 9  # Times the median cell's change, which is six standard deviations of the noise.
_CLEAR_CHANGE = 4  # Times a visible one.
_SECONDS_PER_LOOK, _SECONDS_PER_HURRIED_LOOK = 0.25, 1.0


class Change(Enum):
    """`SLIGHT` is a shadow, a drift of exposure, or a movement of less than a cell."""

    NONE, SLIGHT, CLEAR = range(3)


@dataclass(frozen=True, eq=False)
class Glance:
    """The mean colour of each cell of a frame, which averages the sensor's noise away."""

    cells: Floats
    darkest: float
    brightest: float

    @classmethod
    def at(cls, pixels: Pixels) -> Glance:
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

    def change_from(self, earlier: Glance) -> Change:
        """Some change, if one cell changed by more than noise explains, or all of them by a visible amount."""
        change = np.abs(self.cells - earlier.cells)
        visible = max(_CHANGE_OF_CONTRAST * (self.brightest - self.darkest), _LEAST_CHANGE)
        usual, largest = float(np.median(change)), float(change.max())
        if usual <= visible / 2 and largest <= max(visible, _CHANGE_OF_NOISE * usual):
            return Change.NONE
        if largest < _CLEAR_CHANGE * visible:  # No cell can then lie that far beyond its neighbours.
            return Change.SLIGHT
        new_colour = max(_beyond_neighbours(self.cells, earlier.cells), _beyond_neighbours(earlier.cells, self.cells))
        return Change.CLEAR if new_colour >= _CLEAR_CHANGE * visible else Change.SLIGHT


class Gate:
    """Lets a clear change through at once, and a slight one four times a second, or once if it is `hurried`.

    A clear change may be the start of a movement, so the frame after it passes too.
    """

    def __init__(self) -> None:
        self._passed: Glance | None = None
        self._moving, self._time = False, 0.0

    def passes(self, glance: Glance, time: float | None, hurried: bool = False) -> bool:
        """Images without a `time` may be separate photos of like things, so any change passes at once."""
        change = glance.change_from(self._passed) if self._passed else Change.CLEAR
        wait = _SECONDS_PER_HURRIED_LOOK if hurried else _SECONDS_PER_LOOK
        due = time is None or abs(time - self._time) >= wait
        if not (self._moving or change is Change.CLEAR or (change is Change.SLIGHT and due)):
            return False
        self._passed, self._moving, self._time = glance, change is Change.CLEAR, time or 0
        return True


def _beyond_neighbours(cells: Floats, others: Floats) -> float:
    """How far any cell lies outside the range of the nine other cells at and around its place."""
    padded = np.pad(others, ((1, 1), (1, 1), (0, 0)), "edge")
    around = np.stack([padded[y : y + _CELLS, x : x + _CELLS] for y in range(3) for x in range(3)])
    return float(np.maximum(cells - around.max(axis=0), around.min(axis=0) - cells).max())
