import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage
from skimage import color

from acclimate.imaging.corruptions import CORRUPTIONS, blur, corrupt, digital
from acclimate.imaging.photos import photo
from acclimate.imaging.preprocess import Preprocessing
from acclimate.types import InputError

PREPROCESSING = Preprocessing(224, (0.5,) * 3, (0.5,) * 3)
PHOTO = PREPROCESSING.resize(photo("astronaut"))
SMALL = PHOTO.resize((32, 32))
X = digital.to_floats(SMALL)


def damaged(image, name, severity=5, seed=0):
    return np.asarray(corrupt(image, name, severity, seed, PREPROCESSING), float)


@pytest.mark.parametrize("name", CORRUPTIONS)
@pytest.mark.parametrize("image", [SMALL, PHOTO], ids=["cifar", "photo"])
def test_every_severity_is_seeded_and_damages(name, image):
    clean = np.asarray(PREPROCESSING.resize(image) if name == "night" else image)
    results = [damaged(image, name, severity) for severity in range(1, 6)]
    assert all(result.shape == clean.shape and (result != clean).any() for result in results)
    assert len({result.tobytes() for result in results}) >= 4  # Two of CIFAR's motion blurs all but coincide.
    np.testing.assert_array_equal(results[-1], damaged(image, name))
    if name not in ("elastic_transform", "saturate"):  # Their published levels differ in kind, not in amount.
        assert np.abs(results[-1] - clean).mean() > np.abs(results[0] - clean).mean()


@pytest.mark.parametrize("name", CORRUPTIONS)
@pytest.mark.filterwarnings("error")
def test_black_and_tiny_images_survive(name):
    for size in ((1, 1), (28, 5)):
        for severity in (1, 5):
            assert damaged(Image.new("RGB", size), name, severity).shape[2] == 3


@pytest.mark.parametrize(
    ("name", "side", "spread"),
    [
        ("gaussian_noise", 32, 0.10),
        ("shot_noise", 32, (0.5 / 50) ** 0.5),
        ("speckle_noise", 32, 0.5 * 0.2),
        ("impulse_noise", 32, 0.5 * 0.07**0.5),
        ("impulse_noise", 300, 0.5 * 0.27**0.5),
        ("night", 300, (0.075 / 120 + 0.02**2) ** 0.5),
    ],
)
def test_noise_has_the_published_strength(name, side, spread):
    grey = Image.new("RGB", (side, side), (128,) * 3)
    assert damaged(grey, name).std() / 255 == pytest.approx(spread, rel=0.08)
    assert (damaged(grey, name) != damaged(grey, name, seed=1)).any()


def test_colour_changes_equal_those_through_hsv():
    brighter, richer = color.rgb2hsv(X), color.rgb2hsv(X)
    brighter[..., 2] = (brighter[..., 2] + 0.3).clip(0, 1)
    richer[..., 1] = (richer[..., 1] * 2.5 + 0.2).clip(0, 1)
    np.testing.assert_allclose(damaged(SMALL, "brightness"), 255 * color.hsv2rgb(brighter), atol=1.01)
    np.testing.assert_allclose(damaged(SMALL, "saturate"), 255 * color.hsv2rgb(richer), atol=1.01)


def test_contrast_pixelate_and_jpeg_follow_their_definitions():
    means = X.mean(axis=(0, 1))
    np.testing.assert_allclose(damaged(SMALL, "contrast"), 255 * ((X - means) * 0.15 + means), atol=1.01)
    for severity, side in enumerate((30, 28, 27, 24, 20), start=1):
        expected = SMALL.resize((side, side), Image.Resampling.BOX).resize((32, 32), Image.Resampling.BOX)
        np.testing.assert_array_equal(damaged(SMALL, "pixelate", severity), expected)
    SMALL.save(file := io.BytesIO(), "JPEG", quality=40)
    np.testing.assert_array_equal(damaged(SMALL, "jpeg_compression"), Image.open(file))


def test_defocus_is_a_mirrored_disk():
    expected = ndimage.uniform_filter(X, (3, 3, 1), mode="mirror")  # A radius of 1.5 covers 3 x 3 points.
    np.testing.assert_allclose(damaged(SMALL, "defocus_blur"), 255 * expected, atol=1.01)


@pytest.mark.parametrize("factor", [1.0, 1.07, 1.25])
def test_zoom_equals_scipys(factor):
    side = int(np.ceil(32 / factor))
    top = (32 - side) // 2
    whole = ndimage.zoom(X[top : top + side, top : top + side], (factor, factor, 1), order=1, mode="nearest")
    trim = (len(whole) - 32) // 2
    np.testing.assert_allclose(blur.enlarge(SMALL, factor), 255 * whole[trim : trim + 32, trim : trim + 32], atol=1.01)


@given(st.integers(1, 4), st.integers(0, 1000))
def test_glass_equals_the_pixel_by_pixel_loop(reach, seed):
    offsets = np.random.default_rng(seed).integers(-reach, reach, (2, 20, 24))
    expected = np.arange(20 * 24).reshape(20, 24)
    for row in range(20 - reach, reach, -1):
        for column in range(24 - reach, reach, -1):
            expected[row, column] = expected[row + offsets[0, row, column], column + offsets[1, row, column]]
    np.testing.assert_array_equal(blur.copy_sources(offsets, reach), expected.ravel())


def test_unknown_names_list_the_valid_ones():
    with pytest.raises(InputError, match="gaussian_noise"):
        damaged(SMALL, "rain")
