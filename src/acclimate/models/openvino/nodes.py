"""Pieces of an OpenVINO graph that the text and image towers share."""

import numpy as np
from numpy.typing import ArrayLike

from acclimate.models.openvino.runtime import Node, ops
from acclimate.types import Floats


def floats(values: ArrayLike) -> Node:
    return ops.constant(np.asarray(values, np.float32, order="C"))


def integers(*values: int) -> Node:
    return ops.constant(np.array(values, np.int64))


def dense(x: Node, weight: Floats, bias: Floats) -> Node:
    """A float linear layer over the last axis."""
    return ops.add(ops.matmul(x, floats(weight), False, True), floats(bias))


def standardise(x: Node, epsilon: float) -> Node:
    """A LayerNorm over the last axis, without its scale and shift."""
    return ops.mvn(x, integers(-1), True, epsilon, "inside_sqrt")


def layer_norm(x: Node, scale: Floats, shift: Floats, epsilon: float) -> Node:
    return ops.add(ops.multiply(standardise(x, epsilon), floats(scale)), floats(shift))


def gelu(x: Node, kind: str) -> Node:
    return ops.swish(x, floats(1.702)) if kind == "quick" else ops.gelu(x, kind)


def attention(query: Node, key: Node, value: Node, heads: int, width: int, mask: Node | None = None) -> Node:
    """Over (batch, tokens, width). The caller has divided the queries by the root of a head's width.

    `mask` is added to the scores.
    """
    swap = 0, 2, 1, 3
    query, key, value = (
        ops.transpose(ops.reshape(x, integers(0, 0, heads, width // heads), True), integers(*swap))
        for x in (query, key, value)
    )
    scores = ops.matmul(query, key, False, True)
    shares = ops.softmax(scores if mask is None else ops.add(scores, mask), 3)
    mixed = ops.transpose(ops.matmul(shares, value, False, False), integers(*swap))
    return ops.reshape(mixed, integers(0, 0, width), True)
