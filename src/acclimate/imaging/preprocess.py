"""Resize an image as a checkpoint expects. Standardisation is left to the encoder, so pixels stay uint8."""

from dataclasses import dataclass

import numpy as np
from PIL import Image

from acclimate.types import Pixels


@dataclass(frozen=True)
class Preprocessing:
    """The settings of open_clip's `preprocess_cfg`, for a square input of `size` pixels.

    timm models resize to `size` / `crop_share` before they crop. Where the margins cannot be equal,
    torchvision rounds the first, and transformers rounds it down.
    """

    size: int
    mean: tuple[float, ...]
    std: tuple[float, ...]
    interpolation: str = "bicubic"
    resize_mode: str = "shortest"
    fill_color: int = 0
    crop_share: float = 1.0
    rounds_crop: bool = True

    def pixels(self, image: Image.Image) -> Pixels:
        """(size, size, 3) RGB."""
        return np.asarray(self.resize(image))

    def resize(self, image: Image.Image) -> Image.Image:
        resample = Image.Resampling.BILINEAR if self.interpolation == "bilinear" else Image.Resampling.BICUBIC
        if self.resize_mode == "longest":
            width, height = (max(1, round(side * self.size / max(image.size))) for side in image.size)
            canvas = Image.new("RGB", (self.size, self.size), (self.fill_color,) * 3)
            corner = (self.size - width) // 2, (self.size - height) // 2
            canvas.paste(image.resize((width, height), resample), corner)
            return canvas
        # Resample the centre alone: the same pixels as resize-then-crop, at any aspect ratio in fixed memory.
        (left, right), (top, bottom) = (self._centre(side, min(image.size)) for side in image.size)
        return image.resize((self.size, self.size), resample, box=(left, top, right, bottom))

    def _centre(self, side: int, shortest: int) -> tuple[float, float]:
        target = int(self.size / self.crop_share + 1e-9)
        resized = target if self.resize_mode == "squash" else target * side // shortest
        start = round((resized - self.size) / 2) if self.rounds_crop else (resized - self.size) // 2
        return start * side / resized, (start + self.size) * side / resized
