"""Pieces of an OpenVINO graph, in float or int8.

Activations are (batch, channels, height, width) for convolutions, or (batch, tokens, channels) for matrix products.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from acclimate.models.openvino.nodes import dense, floats, integers
from acclimate.models.openvino.runtime import Node, ops
from acclimate.types import Floats

_LARGEST_PATCH_LEVEL = 125  # Rounding the sums moves a level by up to 2.


def is_for_products(x: Node) -> bool:
    return len(x.get_output_partial_shape(0)) == 3


def channel_axis(x: Node) -> int:
    return 2 if is_for_products(x) else 1


def other_axes(x: Node) -> tuple[int, ...]:
    return (0, 1) if is_for_products(x) else (0, 2, 3)


def per_channel(values: ArrayLike, x: Node) -> Node:
    """A constant that lines up with the channels of `x`."""
    return floats(np.expand_dims(np.ravel(values), other_axes(x)))


def first(x: Node, axis: int, count: int = 1) -> Node:
    return ops.slice(x, integers(0), integers(count), integers(1), integers(axis))


def resample(grid: Floats, size: Node) -> Node:
    """A position embedding of (side**2, width), bicubically, as (1, rows * columns, width) for that `size`."""
    side, width = math.isqrt(len(grid)), grid.shape[1]
    planes = floats(grid.T.reshape(1, width, side, side))
    resampled = ops.interpolate(planes, size, "cubic", "sizes", axes=integers(2, 3))
    return ops.transpose(ops.reshape(resampled, integers(1, width, -1), False), integers(0, 2, 1))


def sizes(x: Node, *axes: int) -> Node:
    return ops.gather(ops.shape_of(x), integers(*axes), ops.constant(0))


def convolve(x: Node, weight: Floats, bias: Floats, stride: int = 1) -> Node:
    y = _convolution(x, floats(weight), stride)
    return ops.add(y, per_channel(bias, y))


def project_patches(x: Node, kernel: Floats, bias: Floats) -> Node:
    """A linear layer in int8 over patches of pixels, 0 to 255. `kernel` is (outputs, height, width, 3).

    Plain rounding spoils smooth images. Here the kernel's running sums are rounded instead, along both sides. The
    errors of neighbouring weights then cancel, wherever neighbouring pixels are alike.
    """
    scales = np.maximum(np.abs(kernel).max(axis=(1, 2, 3), keepdims=True), 1e-20) / _LARGEST_PATCH_LEVEL
    sums = np.rint((kernel / scales).cumsum(axis=1).cumsum(axis=2))
    levels = np.diff(np.diff(sums, axis=1, prepend=0), axis=2, prepend=0)
    x = ops.fake_quantize(x, floats(0), floats(255), floats(0), floats(255), 256)
    return ops.add(_integer_layer(x, levels.reshape(len(kernel), -1, 1, 1), scales), floats(bias))


def balance(peaks: Floats, weight: Floats) -> Floats:
    """Ranges for the input channels that split their unevenness between the activations and the weights."""
    strength = np.linalg.norm(weight.reshape(*weight.shape[:2], -1), axis=(0, 2))
    ranges = np.sqrt(peaks / np.maximum(strength, 1e-3 * strength.max()))
    covering: Floats = ranges * (peaks / ranges).max()
    return covering


@dataclass(frozen=True)
class Seen:
    """Per-channel statistics of a layer's input on the calibration crops."""

    mean: Floats
    peak: Floats


@dataclass
class Quantiser:
    """Builds the layers that may run in int8.

    Without statistics it builds them in float, and notes their inputs so that those can be measured.
    `lean` puts the weights first in a float product. It runs slower, but OpenVINO makes no further copies of them.
    """

    seen: Mapping[str, Seen] = field(default_factory=dict)
    inputs: dict[str, Node] = field(default_factory=dict)
    lean: bool = False

    def convolve(
        self,
        name: str,
        x: Node,
        weight: Floats,
        bias: Floats,
        bounds: tuple[float, float | Floats],
        token_scale: Node | None = None,
        mean: Floats | None = None,
        stride: int = 1,
    ) -> Node:
        """A layer whose input, divided by `token_scale`, lies within `bounds`.

        `mean` replaces the measured one where the caller has rescaled the input since it was measured.
        """
        if not self.seen:
            self.inputs[name] = x
            if not is_for_products(x):
                return convolve(x, weight, bias, stride)
            return _lean_dense(x, weight, bias) if self.lean else dense(x, weight, bias)
        weight = weight.reshape(*weight.shape, 1, 1) if weight.ndim == 2 else weight
        low, high = bounds
        step = np.reshape((high - low) / 255, (1, -1, 1, 1)).astype(np.float32)
        weight = np.ascontiguousarray(weight)
        levels, scales = _round_weights(weight * step)
        rounded = _over_kernel(levels * scales / step)
        # Rounding the weights shifts each output by a constant, on average. Take that back.
        bias = bias + (_over_kernel(weight) - rounded) @ (self.seen[name].mean if mean is None else mean)

        x = x if token_scale is None else ops.divide(x, token_scale)
        lows = per_channel(np.full(np.shape(high), low), x)
        x = ops.fake_quantize(x, lows, per_channel(high, x), floats(0), floats(255), 256)
        y = _integer_layer(x, levels, scales, stride)
        offset = low * rounded.sum(axis=1)
        if token_scale is None:
            return ops.add(y, per_channel(offset + bias, y))
        y = ops.add(y, per_channel(offset, y)) if low else y
        return ops.add(ops.multiply(y, token_scale), per_channel(bias, y))


def _lean_dense(x: Node, weight: Floats, bias: Floats) -> Node:
    product = ops.matmul(floats(weight), x, False, True)
    return ops.add(ops.transpose(product, integers(0, 2, 1)), floats(bias))


def _over_kernel(weight: Floats) -> Floats:
    """The sum over a kernel's positions."""
    summed: Floats = np.einsum("oihw->oi", weight)
    return summed


def _round_weights(weight: Floats) -> tuple[Floats, Floats]:
    """Symmetric int8 levels and their scale, per output channel.

    CPUs without VNNI add the products of two neighbouring input channels in 16 bits, which saturate.
    Keeping each such pair's sum within 128 rules that out, and costs half a bit where 7-bit weights cost one.
    """
    pairs = weight[:, :-1:2] + weight[:, 1::2]
    largest = np.maximum(*(np.abs(part).max(axis=(1, 2, 3), keepdims=True) for part in (weight, pairs)))
    scales = np.maximum(largest, 1e-20) / 127
    return np.rint(weight / scales), scales


def _integer_layer(x: Node, levels: Floats, scales: Floats, stride: int = 1) -> Node:
    """OpenVINO makes an int8 kernel of this, when `x` has been quantised."""
    if is_for_products(x):
        levels, scales = levels[:, :, 0, 0], scales[:, :, 0, 0]
    kernel = ops.multiply(ops.convert(ops.constant(levels.astype(np.int8)), np.float32), floats(scales))
    return ops.matmul(x, kernel, False, True) if is_for_products(x) else _convolution(x, kernel, stride)


def _convolution(x: Node, kernel: Node, stride: int) -> Node:
    padding = [kernel.shape[2] // 2] * 2
    return ops.convolution(x, kernel, [stride] * 2, padding, padding, [1, 1])
