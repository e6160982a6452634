import io
import os
import struct
import sys
import zlib

import numpy as np
import open_clip
import pillow_heif
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps
from support import encoded

from acclimate.imaging import decode as decoding
from acclimate.imaging.decode import decode
from acclimate.imaging.photos import photo
from acclimate.imaging.preprocess import Preprocessing
from acclimate.imaging.views import make_views
from acclimate.types import ImageError

PREPROCESSING = Preprocessing(224, (0.5,) * 3, (0.5,) * 3)
RED = Image.new("RGB", (32, 32), (255, 0, 0))
TURN = Image.Transpose
STORED_AS = {
    2: TURN.FLIP_LEFT_RIGHT,
    3: TURN.ROTATE_180,
    4: TURN.FLIP_TOP_BOTTOM,
    5: TURN.TRANSPOSE,
    6: TURN.ROTATE_90,
    7: TURN.TRANSVERSE,
    8: TURN.ROTATE_270,
}


def difference(first, second):
    return np.abs(np.asarray(first, float) - np.asarray(second, float))


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_is_turned_upright_once(orientation, kind):
    upright = photo("cat").resize((60, 40))
    exif = Image.Exif()
    exif[0x0112] = orientation
    stored = upright.transpose(STORED_AS[orientation]) if orientation > 1 else upright
    content = encoded(stored, kind, exif=exif, **({} if kind == "TIFF" else {"quality": 95}))
    opened = Image.open(io.BytesIO(content))
    for source in (content, opened, opened, ImageOps.exif_transpose(opened), decode(content)):
        assert difference(decode(source), upright).mean() < 4


def test_cmyk_is_red_not_inverted():
    assert difference(decode(encoded(RED.convert("CMYK"), "JPEG")), RED).max() < 5


@pytest.mark.parametrize("white", [4095, 65535])
@pytest.mark.parametrize(("kind", "order"), [("PNG", "<u2"), ("TIFF", "<u2"), ("TIFF", ">u2")])
def test_deep_grey_matches_its_eight_bit_twin(white, kind, order):
    ramp = np.linspace(0, 1, 256)[None].repeat(8, axis=0)
    content = encoded(Image.fromarray(np.rint(ramp * white).astype(order)), kind)
    assert difference(decode(content), ramp[..., None] * 255).max() <= 1


def test_a_float_tiff_is_scaled():
    ramp = np.linspace(0, 1, 256, dtype=np.float32)[None]
    assert difference(decode(encoded(Image.fromarray(ramp), "TIFF")), ramp[..., None] * 255).max() <= 1


def test_transparency_shows_white_so_that_black_drawings_stay_visible():
    drawing = Image.new("RGBA", (2, 1))
    drawing.putpixel((0, 0), (0, 0, 0, 255))
    assert np.asarray(decode(encoded(drawing))).tolist() == [[[0, 0, 0], [255, 255, 255]]]


def test_red_is_red_in_every_form(tmp_path):
    RED.save(tmp_path / "red.png")
    array = np.asarray(RED)
    for image in (decode(tmp_path / "red.png"), decode(array), decode(array[..., ::-1], bgr=True)):
        assert image.getpixel((0, 0)) == (255, 0, 0)


def test_a_fine_checkerboard_gives_one_tensor_in_every_form(tmp_path):
    board = (np.indices((1080, 1920)).sum(axis=0) % 2 * 255).astype(np.uint8)[..., None].repeat(3, axis=2)
    Image.fromarray(board).save(path := tmp_path / "board.png")
    forms = path, path.read_bytes(), Image.fromarray(board), board
    tensors = [PREPROCESSING.pixels(decode(form, needed_side=224)) for form in forms]
    assert all(np.array_equal(tensor, tensors[0]) for tensor in tensors)
    assert tensors[0].std() < 2


@given(st.integers(20, 500), st.integers(20, 500), st.sampled_from(["shortest", "squash", "longest"]))
def test_preprocessing_equals_open_clips_transform(width, height, mode):
    image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8))
    expected = open_clip.image_transform(64, False, (0, 0, 0), (1, 1, 1), resize_mode=mode)(image)
    ours = Preprocessing(64, (0,) * 3, (1,) * 3, resize_mode=mode).pixels(image)
    assert difference(ours, 255 * expected.permute(1, 2, 0).numpy()).max() < 2.01


def test_a_sliver_is_not_enlarged_whole():
    assert make_views(Image.new("RGB", (2_000_000, 1)), PREPROCESSING, 3).shape == (3, 224, 224, 3)


def test_only_large_jpegs_decode_at_reduced_size():
    assert decode(encoded(RED.resize((4000, 3000)), "JPEG"), needed_side=224).size == (500, 375)
    assert decode(encoded(RED.resize((640, 480)), "JPEG"), needed_side=224).size == (640, 480)


def test_heic_decodes_or_names_its_extra(monkeypatch):
    pillow_heif.from_pillow(RED).save(file := io.BytesIO())
    assert difference(decode(file.getvalue()), RED).max() < 8
    decoding._enable_heif.cache_clear()
    monkeypatch.setitem(sys.modules, "pillow_heif.as_plugin", None)
    with pytest.raises(ImageError, match="`heic` extra"):
        decode(file.getvalue())


@pytest.mark.parametrize("pillow_limit", [None, Image.MAX_IMAGE_PIXELS])
def test_too_many_pixels_are_refused_from_the_header(monkeypatch, pillow_limit):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", pillow_limit)
    content = bytearray(encoded(RED))
    content[16:24] = struct.pack(">II", 20_000, 20_000)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    with pytest.raises(ImageError, match="limit"):
        decode(bytes(content))


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (b"", "empty"),
        (b"just some text", "not an image"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n", "not an image"),
        (encoded(photo("cat"), "JPEG")[:5000], "truncated"),
        ("absent.jpg", "No such file"),
        (np.zeros((8, 8, 3)), "uint8"),
        (np.zeros((3, 8, 8), np.uint8), "height, width, 3"),
        (np.zeros((0, 8, 3), np.uint8), "limit"),
        (None, "NoneType"),
    ],
    ids=range(9),
)
def test_bad_images_name_their_cause(source, cause):
    with pytest.raises(ImageError, match=cause):
        decode(source)


def test_a_pipe_does_not_block(tmp_path):
    os.mkfifo(tmp_path / "pipe.jpg")
    with pytest.raises(ImageError, match="regular"):
        decode(tmp_path / "pipe.jpg")


def test_views_start_with_the_centre_and_repeat():
    views = make_views(photo("cat"), PREPROCESSING, 16)
    np.testing.assert_array_equal(views[0], PREPROCESSING.pixels(photo("cat")))
    np.testing.assert_array_equal(views, make_views(photo("cat"), PREPROCESSING, 16))
    assert len({view.tobytes() for view in views}) == 16
