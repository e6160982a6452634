"""What every registered method promises."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import feature_stream

from acclimate.methods import METHODS, create
from acclimate.types import InputError

HEAD, FEATURES = feature_stream()
RANDOM = np.random.default_rng(1)
WEIGHTS = {
    "adapter": {"down": RANDOM.normal(0, 0.1, (24, 2)), "up": RANDOM.normal(0, 0.1, (2, 24))},
    "tip-adapter": {"keys": FEATURES[:12], "labels": np.arange(12) % 6},
}

pytestmark = pytest.mark.parametrize("name", METHODS)


def fresh(name, **options):
    return create(name, HEAD, weights=WEIGHTS.get(METHODS[name].trained_kind), **options)


@pytest.mark.parametrize("batch", [1, 2, 7, 64])
def test_answers_are_causal_and_ignore_the_batch_size(name, batch):
    method = fresh(name)
    logits = np.concatenate([method.step(FEATURES[start : start + batch]) for start in range(0, 130, batch)])
    assert logits.shape == (130, 6)
    assert logits.dtype == np.float32
    assert np.isfinite(logits).all()
    np.testing.assert_array_equal(logits, fresh(name).step(FEATURES))


@given(cut=st.integers(0, 130))
def test_a_saved_state_continues_exactly(name, cut):
    first, second = fresh(name), fresh(name)
    first.step(FEATURES[:cut])
    state = first.state_dict()
    expected = first.step(FEATURES[cut:])
    second.load_state_dict(state)
    np.testing.assert_array_equal(second.step(FEATURES[cut:]), expected)


@given(seed=st.integers(0, 1000))
def test_masked_images_leave_no_trace(name, seed):
    mask = np.random.default_rng(seed).random(130) < 0.6
    np.testing.assert_array_equal(fresh(name).step(FEATURES, mask)[mask], fresh(name).step(FEATURES[mask]))


def test_reset_equals_a_fresh_instance(name):
    method = fresh(name)
    method.step(FEATURES[::-1])
    method.reset()
    np.testing.assert_equal(method.state_dict(), fresh(name).state_dict())
    np.testing.assert_array_equal(method.step(FEATURES), fresh(name).step(FEATURES))


def test_the_state_does_not_grow(name):
    method = fresh(name)
    size = sum(array.nbytes for array in method.state_dict().values())
    method.step(feature_stream(3000)[1])
    assert sum(array.nbytes for array in method.state_dict().values()) == size


def test_identical_views_are_one_view_and_inputs_are_not_changed(name):
    views = FEATURES[:, None].repeat(10, axis=1)
    views.flags.writeable = False
    np.testing.assert_allclose(fresh(name).step(views), fresh(name).step(FEATURES), atol=0.01)


def test_bad_features_are_refused_before_anything_is_learned(name):
    method = fresh(name)
    with pytest.raises(InputError, match="NaN"):
        method.step(np.r_[FEATURES[:9], np.full((1, 24), np.nan)])
    with pytest.raises(InputError, match=r"\(n, 24\)"):
        method.step(FEATURES[:, :5])
    np.testing.assert_equal(method.state_dict(), fresh(name).state_dict())


def test_options_are_checked(name):
    with pytest.raises(InputError, match=f"Unknown {name} option 'speed'"):
        fresh(name, speed=1)
    defaults = METHODS[name].defaults()
    assert fresh(name, **{key: str(value) for key, value in defaults.items()}).options() == defaults
    for key in defaults:
        for bad in ("nan", -1, "fast"):
            with pytest.raises(InputError, match=key):
                fresh(name, **{key: bad})
