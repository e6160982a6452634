"""The size at which a camera takes its pictures."""

import re
from dataclasses import dataclass

from PIL import Image

from acclimate.types import InputError

_NAMED = {"480p": "640x480", "720p": "1280x720", "1080p": "1920x1080", "4k": "3840x2160"}
_OWN = "own"
_SMALLEST_SIDE, _LARGEST_SIDE = 32, 4_096


@dataclass(frozen=True)
class Sensor:
    """One that never `enlarges` leaves an image at its own size, as long as that fits."""

    long_side: int
    short_side: int
    enlarges: bool = True

    @classmethod
    def parse(cls, text: str) -> Sensor:
        name = str(text).strip().lower()
        if name == _OWN:
            return cls(_LARGEST_SIDE, _LARGEST_SIDE, enlarges=False)
        if match := re.fullmatch(r"(\d{1,9}) ?x ?(\d{1,9})", _NAMED.get(name, name)):
            short_side, long_side = sorted(map(int, match.groups()))
            if short_side >= _SMALLEST_SIDE and long_side <= _LARGEST_SIDE:
                return cls(long_side, short_side)
        raise InputError(
            f"Unknown sensor size {text!r:.80}. Give {_OWN}, {', '.join(_NAMED)}, or WIDTHxHEIGHT with sides from "
            f"{_SMALLEST_SIDE} to {_LARGEST_SIDE:,}."
        )

    def __str__(self) -> str:
        return f"{self.long_side}x{self.short_side}" if self.enlarges else _OWN

    def capture(self, image: Image.Image) -> Image.Image:
        """The whole image, as large as fits on the sensor, which is turned to suit it."""
        scale = min(self.long_side / max(image.size), self.short_side / min(image.size))
        if scale > 1 and not self.enlarges:
            return image
        size = max(1, round(image.width * scale)), max(1, round(image.height * scale))
        return image.resize(size, Image.Resampling.BICUBIC)
