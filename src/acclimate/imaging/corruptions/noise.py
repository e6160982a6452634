"""Sensor noise."""

import numpy as np
from numpy.random import Generator

from acclimate.types import Floats

_NIGHT_PHOTONS, _NIGHT_READ_NOISE = 120, 0.02


def gaussian(x: Floats, random: Generator, sigma: float) -> Floats:
    return x + sigma * random.standard_normal(x.shape, np.float32)


def speckle(x: Floats, random: Generator, sigma: float) -> Floats:
    return x + x * sigma * random.standard_normal(x.shape, np.float32)


def shot(x: Floats, random: Generator, photons: float) -> Floats:
    return np.asarray(random.poisson(x * photons) / photons, np.float32)


def impulse(x: Floats, random: Generator, share: float) -> Floats:
    draws = random.random(x.shape, np.float32)
    return np.where(draws < share, draws < share / 2, x)


def night(x: Floats, random: Generator, light: float) -> Floats:
    """Underexposure, then the shot noise of the few photons that are left, then read noise."""
    return gaussian(shot(x * light, random, _NIGHT_PHOTONS), random, _NIGHT_READ_NOISE)
