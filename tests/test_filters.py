import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageFilter

from acclimate.imaging import filters
from acclimate.imaging.corruptions import corrupt
from acclimate.imaging.photos import PHOTOS, photo
from acclimate.imaging.preprocess import Preprocessing

PREPROCESSING = Preprocessing(224, (0.5,) * 3, (0.5,) * 3)


@pytest.fixture(scope="module")
def sound():
    return PREPROCESSING.resize(photo(next(iter(PHOTOS))))


def error(image, reference):
    return np.sqrt(np.mean((np.asarray(image, float) - np.asarray(reference, float)) ** 2))


@pytest.mark.parametrize(
    ("name", "corruption", "severity", "share"),
    [
        ("median", "impulse_noise", 5, 0.3),
        ("denoise", "gaussian_noise", 2, 0.5),
        ("deblock", "jpeg_compression", 5, 0.98),
        ("levels", "contrast", 5, 0.6),
        ("gamma", "night", 3, 0.6),
        ("soften", "gaussian_noise", 2, 0.7),
        ("blur", "gaussian_noise", 5, 0.6),
        ("sharpen", "gaussian_blur", 4, 0.97),
    ],
)
def test_each_filter_mends_its_fault(sound, name, corruption, severity, share):
    damaged = corrupt(sound, corruption, severity, 0, PREPROCESSING)
    assert error(filters.FILTERS[name](damaged), sound) < share * error(damaged, sound)


def test_a_filter_with_nothing_to_mend_returns_its_argument():
    ramp = Image.linear_gradient("L").convert("RGB")
    assert all(filters.FILTERS[name](ramp) is ramp for name in ("median", "denoise", "levels", "gamma"))


def test_the_parts_equal_their_plain_versions():
    noise = np.random.default_rng(0).normal(128, 20, (61, 83, 3)).astype(np.uint8)
    plain = np.asarray(Image.fromarray(noise).filter(ImageFilter.MedianFilter(3)))
    np.testing.assert_array_equal(filters._median_of_nine(noise)[1:-1, 1:-1], plain[1:-1, 1:-1])
    np.testing.assert_array_equal(filters._shrink_spectrum(Image.fromarray(noise), 1e-3, 0), noise)
    assert filters.noise_level(noise) == pytest.approx(20, rel=0.05)


@given(st.integers(1, 300), st.integers(1, 300), st.integers(0, 255), st.sampled_from([0, 1, 255]))
def test_any_chain_takes_any_picture(width, height, chain, brightest):
    pixels = np.random.default_rng(0).integers(0, brightest, (height, width, 3), np.uint8, endpoint=True)
    filtered = filters.Picture.of(Image.fromarray(pixels), PREPROCESSING).filtered(chain)
    assert (filtered.shape, filtered.dtype) == ((1, 224, 224, 3), np.uint8)
