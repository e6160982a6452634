"""Which part of an image the encoder is shown, and how."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

from PIL import Image

from acclimate.imaging.picture import Picture
from acclimate.imaging.preprocess import FRAMINGS, Preprocessing
from acclimate.imaging.views import MAX_VIEWS, needed_side
from acclimate.types import InputError, require_choice, require_range

Region = tuple[float, float, float, float]
"""Left, top, right and bottom, as fractions of the upright image."""


def check_region(region: str | Iterable[float] | None) -> Region | None:
    """From four numbers, or a text of them between commas. The whole image is None."""
    if region is None:
        return None
    problem = InputError(
        "A region is LEFT,TOP,RIGHT,BOTTOM as fractions of the frame, from 0 to 1, with left below right and "
        f"top below bottom. Write it like 0.1,0.2,0.6,0.9, not {region!s:.80}."
    )
    try:
        left, top, right, bottom = map(float, region.split(",") if isinstance(region, str) else region)
    except TypeError, ValueError:
        raise problem from None
    if not (0 <= left < right <= 1 and 0 <= top < bottom <= 1):
        raise problem
    box = left, top, right, bottom
    return None if box == (0, 0, 1, 1) else box


@dataclass(frozen=True)
class Viewport:
    """The region is cut out first, and then framed. It says nothing of a model, so a teacher can share it."""

    framing: str = "centre"
    region: Region | None = None
    views: int = 1

    def __post_init__(self) -> None:
        require_choice("framing", self.framing, FRAMINGS)
        require_range("views", self.views, 1, MAX_VIEWS)

    @property
    def key(self) -> str:
        return f"{self.framing}/{self.region}/{self.views}"

    @property
    def smallest_share(self) -> float:
        """Of the image's width or height, whichever the region takes less of."""
        left, top, right, bottom = self.region or (0, 0, 1, 1)
        return min(right - left, bottom - top)

    def needed_side(self, preprocessing: Preprocessing) -> int:
        """The short side that an image must keep, for the encoder to get full detail."""
        return math.ceil(needed_side(preprocessing, self.views) / self.smallest_share)

    def framed(self, preprocessing: Preprocessing) -> Preprocessing:
        return replace(preprocessing, framing=self.framing)

    def cut(self, image: Image.Image) -> Image.Image:
        if self.region is None:
            return image
        left, top, right, bottom = self.region
        left, right = _pixel_span(left, right, image.width)
        top, bottom = _pixel_span(top, bottom, image.height)
        return image.crop((left, top, right, bottom))

    def picture(self, image: Image.Image, preprocessing: Preprocessing) -> Picture:
        return Picture.of(self.cut(image), self.framed(preprocessing), self.views)


def _pixel_span(start: float, stop: float, side: int) -> tuple[int, int]:
    """At least one pixel, however small the image."""
    first = min(round(start * side), side - 1)
    return first, max(round(stop * side), first + 1)
