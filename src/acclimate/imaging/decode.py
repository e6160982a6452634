"""Turn whatever users call an image into upright 8-bit sRGB."""

import functools
import io
import math
import os
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageFile, UnidentifiedImageError

from acclimate.extras import missing_message
from acclimate.imaging.colour import Conversion, from_code_points, from_profile, to_eight_bits
from acclimate.imaging.repair import DECODING_ERRORS, repairs
from acclimate.types import ImageError, LimitError, Pixels, VideoFrame

ImageInput = str | os.PathLike[str] | bytes | Image.Image | Pixels | VideoFrame

MAX_PIXELS = 250_000_000
SUFFIXES = frozenset(
    """.avif .bmp .gif .heic .heif .hif .j2k .jfif .jp2 .jpe .jpeg .jpg .mpo
    .pbm .pgm .png .pnm .ppm .tif .tiff .webp""".split()  # noqa: SIM905
)
# Pillow knows more formats, but some of them start other programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "AVIF", "JPEG2000")
_HEIF_BRANDS = (b"heic", b"heix", b"hevc", b"heim", b"heis", b"mif1", b"msf1")
# Leave the last step of the shrinking to the model's own filter.
_REDUCED_DECODE_MARGIN = 1.5
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_OTHER_BYTE_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}


@dataclass(frozen=True)
class ReducibleFrame(VideoFrame):
    """A frame whose `image` also takes a short side, down to which it may shrink the picture as it converts it.

    `preview` always shrinks it to that side, which costs far less than converting all of it.
    """

    image: Callable[..., Image.Image]
    preview: Callable[[int], Image.Image]


def decode(
    source: ImageInput, *, needed_side: int | None = None, bgr: bool = False, max_pixels: int = MAX_PIXELS
) -> Image.Image:
    """Read an image into memory that nobody else holds.

    A photo or a frame far larger than `needed_side` may come at reduced size; without it, every pixel comes.
    `bgr` declares an array's channel order.
    """
    try:
        if isinstance(source, ReducibleFrame):
            return source.image(needed_side and _with_margin(needed_side))
        if isinstance(source, VideoFrame):
            image: Image.Image = source.image()
            return image
        if isinstance(source, np.ndarray):
            return _upright_rgb(_from_array(source, bgr), needed_side)
        if isinstance(source, Image.Image):
            require_size(*source.size)
            return _upright_rgb(source, needed_side)
        if isinstance(source, bytes):
            return _read_or_repair(io.BytesIO(source), needed_side, max_pixels)
        if isinstance(source, str | os.PathLike):
            with open_file(Path(source)) as file:
                return _read_or_repair(file, needed_side, max_pixels)
    except ImageError:
        raise
    except UnidentifiedImageError as error:
        raise ImageError("not an image in a supported format") from error
    except Exception as error:  # Decoders raise many types on damaged data.
        raise ImageError(f"cannot decode the image: {str(error).strip()}") from error
    raise ImageError(f"expected a path, bytes, a PIL image or a uint8 array, not {type(source).__name__}")


def open_file(path: Path) -> BinaryIO:
    try:
        if path.is_dir():
            os.scandir(path).close()  # Tells why, if the folder cannot be listed.
            raise ImageError("it is a folder, not an image; give the image files in it, if it has any")
        if path.exists() and not path.is_file():  # Opening a pipe would block for ever.
            raise ImageError("not a regular file")
        return path.open("rb")
    except OSError as error:
        raise ImageError(f"cannot open the file: {error.strerror}") from error


def require_size(width: int, height: int, max_pixels: int = MAX_PIXELS) -> None:
    if not 0 < width * height <= max_pixels:
        raise LimitError(f"{width} x {height} pixels is outside the limit of 1 to {max_pixels:,} pixels")


def _read_or_repair(file: BinaryIO, needed_side: int | None, max_pixels: int) -> Image.Image:
    try:
        return _read(file, needed_side, max_pixels)
    except ImageError:
        raise
    except DECODING_ERRORS:
        for repaired in repairs(file, max_pixels):
            with suppress(*DECODING_ERRORS):
                return _read(io.BytesIO(repaired), needed_side, max_pixels)
        raise  # The first error says best what is wrong.


def _read(file: BinaryIO, needed_side: int | None, max_pixels: int) -> Image.Image:
    start = file.read(12)
    if not start:
        raise ImageError("the file is empty")
    heif = start[4:8] == b"ftyp" and start[8:12] in _HEIF_BRANDS
    if heif:
        _enable_heif()
    image = Image.open(file, formats=(*_FORMATS, "HEIF") if heif else _FORMATS)
    require_size(*image.size, max_pixels)
    if needed_side:
        # A HEIF draft is the preview that the camera has already shrunk with care, so it needs no margin.
        side = needed_side if heif else _with_margin(needed_side)
        image.draft(None, (side, side))
    return _upright_rgb(_with_all_bits(image, file), needed_side)


def _with_margin(side: int) -> int:
    return math.ceil(side * _REDUCED_DECODE_MARGIN)


@functools.cache
def _enable_heif() -> None:
    try:
        from pillow_heif.as_plugin import register_heif_opener
    except ImportError as error:
        raise ImageError(missing_message("heic", "HEIC")) from error
    register_heif_opener()


def _with_all_bits(image: ImageFile.ImageFile, file: BinaryIO) -> Image.Image:
    """Pillow keeps only the high byte of 16-bit colour, which leaves 12-bit data nearly black."""
    if image.mode not in ("RGB", "RGBA") or not image.tile:
        return image
    first = image.tile[0]
    samples: NDArray[Any]
    if first.codec_name == "ppm" and first.args == ("RGB", 65535):
        file.seek(first.offset)
        samples = np.frombuffer(file.read(6 * image.width * image.height), ">u2").reshape(image.height, image.width, 3)
    elif re.fullmatch("RGB[AX]?;16[BLN]", str(_arguments(first)[0])):
        high_bytes = np.asarray(image, np.uint16)
        samples = high_bytes * 256 + _low_bytes(file)
    else:
        return image
    scaled = to_eight_bits(samples[..., :3])
    if image.mode == "RGBA":
        scaled.putalpha(to_eight_bits(samples[..., 3]))
    scaled.info = image.info
    return scaled


def _low_bytes(file: BinaryIO) -> Pixels:
    """Decode 16-bit colour again, as if its bytes were in the other order."""
    image = Image.open(file, formats=_FORMATS)
    for index, tile in enumerate(image.tile):
        layout, *others = _arguments(tile)
        swapped = layout[:-1] + _OTHER_BYTE_ORDER[layout[-1]]
        image.tile[index] = tile._replace(args=(swapped, *others))
    return np.asarray(image)


def _arguments(tile: Any) -> tuple[Any, ...]:
    return tile.args if isinstance(tile.args, tuple) else (tile.args,)


def _from_array(array: Pixels, bgr: bool) -> Image.Image:
    if array.dtype != np.uint8 or array.ndim < 2 or array.shape[2:] not in ((), (1,), (3,), (4,)):
        raise ImageError(f"expected a uint8 array of (height, width, 3), not {array.dtype} {array.shape}")
    require_size(array.shape[1], array.shape[0])
    if array.shape[2:] == (1,):
        array = array[..., 0]
    if bgr and array.ndim == 3:
        array = array[..., [2, 1, 0, 3][: array.shape[2]]]
    return Image.fromarray(array)


def _upright_rgb(original: Image.Image, needed_side: int | None) -> Image.Image:
    """Always a new image."""
    original.load()
    image, turn = original, _turn(original)
    if image.mode.startswith(("I", "F")):
        image = to_eight_bits(np.asarray(image))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    stored_mode = "CMYK" if image.mode == "CMYK" else "RGB"
    to_srgb = _colour_conversion(original.info, stored_mode)
    mode = stored_mode if to_srgb else "RGB"
    if image.mode != mode:
        image = image.convert(mode)
    if to_srgb:
        # Converting the colours of every pixel would cost more than decoding them.
        factor = min(image.size) // (2 * needed_side) if needed_side else 1
        image = to_srgb(image.reduce(factor) if factor > 1 else image)
    if turn is not None:
        image = image.transpose(turn)
    if image is original:
        image = image.copy()
    image.info = {}
    return image


def _turn(image: Image.Image) -> Image.Transpose | None:
    try:
        return _TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # Junk in the metadata raises many types, and the pixels are whole.
        return None


def _colour_conversion(info: dict[Any, Any], mode: str) -> Conversion | None:
    if isinstance(profile := info.get("icc_profile"), bytes) and profile:
        return from_profile(profile, mode)
    if (named := info.get("nclx_profile")) and mode == "RGB":
        return from_code_points(named["color_primaries"], named["transfer_characteristics"])
    return None
