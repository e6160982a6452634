"""Random views of an image: TDA's AugMix views at test time, and plain crops for few-shot training."""

import math
import zlib
from dataclasses import replace

import numpy as np
from PIL import Image, ImageOps

from acclimate.imaging.preprocess import Preprocessing
from acclimate.types import Pixels

MAX_VIEWS = 256
_SMALLEST_AREA = 0.08


def needed_side(preprocessing: Preprocessing, views: int) -> int:
    """The short side that an image must keep for its smallest view to have full detail."""
    return preprocessing.size if views == 1 else math.ceil(preprocessing.size / math.sqrt(_SMALLEST_AREA))


def make_views(image: Image.Image, preprocessing: Preprocessing, views: int) -> Pixels:
    """(views, height, width, 3). The first is the plain image, which seeds the rest, so they are repeatable."""
    if views == 1:
        return preprocessing.pixels(image)[None]
    plain = replace(preprocessing, patch=None).pixels(image)  # Square, like the crops that it is stacked with.
    random = np.random.default_rng(zlib.crc32(plain.tobytes()))
    crops = (
        random_crop(image, preprocessing.size, random, _SMALLEST_AREA, Image.Resampling.BILINEAR)
        for _ in range(views - 1)
    )
    return np.stack([plain, *(_augmix(crop, random) for crop in crops)])


def random_crop(
    image: Image.Image,
    size: int,
    random: np.random.Generator,
    smallest_area: float = 0.5,
    resample: Image.Resampling = Image.Resampling.BICUBIC,
) -> Image.Image:
    """A random resized crop with an aspect ratio from 3/4 to 4/3, flipped half of the time."""
    for _ in range(10):
        area = image.width * image.height * random.uniform(smallest_area, 1)
        aspect = math.exp(random.uniform(math.log(3 / 4), math.log(4 / 3)))
        width, height = round(math.sqrt(area * aspect)), round(math.sqrt(area / aspect))
        if 0 < width <= image.width and 0 < height <= image.height:
            left, top = (int(random.integers(room + 1)) for room in (image.width - width, image.height - height))
            break
    else:
        width, height = min(image.width, image.height * 4 // 3), min(image.height, image.width * 4 // 3)
        left, top = (image.width - width) // 2, (image.height - height) // 2
    crop = image.crop((left, top, left + width, top + height)).resize((size, size), resample)
    return ImageOps.mirror(crop) if random.random() < 0.5 else crop


def _augmix(crop: Image.Image, random: np.random.Generator) -> Pixels:
    kept = random.random()
    mixed = kept * np.asarray(crop, np.float32)
    for weight in random.dirichlet([1, 1, 1]):
        chain = crop
        for _ in range(random.integers(1, 4)):
            chain = _random_operation(chain, random)
        mixed += float((1 - kept) * weight) * np.asarray(chain, np.float32)
    pixels: Pixels = np.rint(mixed).astype(np.uint8)
    return pixels


def _random_operation(image: Image.Image, random: np.random.Generator) -> Image.Image:
    strength, sign = random.uniform(0.1, 1), int(random.choice([-1, 1]))
    shear, shift = sign * 0.03 * strength, sign * int(image.width / 30 * strength)

    def affine(*matrix: float) -> Image.Image:
        return image.transform(image.size, Image.Transform.AFFINE, matrix, Image.Resampling.BILINEAR)

    operations = (
        lambda: ImageOps.autocontrast(image),
        lambda: ImageOps.equalize(image),
        lambda: ImageOps.posterize(image, 4),
        lambda: image.rotate(sign * int(3 * strength), Image.Resampling.BILINEAR),
        lambda: ImageOps.solarize(image, 256 - int(25.6 * strength)),
        lambda: affine(1, shear, 0, 0, 1, 0),
        lambda: affine(1, 0, 0, shear, 1, 0),
        lambda: affine(1, 0, shift, 0, 1, 0),
        lambda: affine(1, 0, 0, 0, 1, shift),
    )
    changed: Image.Image = operations[random.integers(len(operations))]()
    return changed
