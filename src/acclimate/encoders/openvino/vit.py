"""CLIP's or SigLIP's vision transformer as an OpenVINO graph that survives int8.

Stock int8 breaks CLIP, whose residual stream has outlier channels. Here the stream is centred and rotated
at random, which leaves the function unchanged and makes every normalised token near Gaussian, so one fixed
range serves. The two layers that write the stream scale their input per token.

Tokens are (batch, tokens, width), and linear layers are matrix products. But on AVX2 OpenVINO's int8 convolution
is twice as fast as its int8 product, so there they are 1x1 convolutions over (batch, width, 1, tokens).
"""

from dataclasses import dataclass

import numpy as np

from acclimate.encoders.openvino.layers import (
    Quantiser,
    balance,
    channel_axis,
    first,
    is_for_products,
    per_channel,
    project_patches,
    resample,
    sizes,
)
from acclimate.encoders.openvino.vit_weights import VitWeights
from acclimate.imaging.preprocess import Preprocessing
from acclimate.models.checkpoint import Checkpoint
from acclimate.models.openvino.nodes import attention, dense, floats, gelu, integers, layer_norm, standardise
from acclimate.models.openvino.runtime import Node, cpu_precisions, ops
from acclimate.models.weights import Weights
from acclimate.types import Floats

_SIGMAS = 4.2  # The int8 range of a near-Gaussian token.
_GELU_SHIFT = 0.17  # Lifts GELU's minimum above zero, so that it can use the unsigned range.
# The last block needs only the class token. But on AVX-512, OpenVINO computes a convolution wrongly when its
# input is a single position of a single image, so a second token comes along.
_LAST_TOKENS = 2
_HIDDEN = -1e4  # As an attention score.


def build(checkpoint: Checkpoint, pixels: Node, quantiser: Quantiser) -> Node:
    """From uint8 (batch, height, width, 3) to (batch, d)."""
    vit = VitWeights.of(checkpoint)
    weights, width = vit.tensors, vit.width
    graph = _Transformer(weights, quantiser, width, vit.heads, vit.activation, vit.epsilon)
    if quantiser.seen:
        random = np.random.default_rng(0)
        graph.rotation = _orthogonal_keeping_the_mean(width, random)
        graph.value_rotation = _orthogonal(width // vit.heads, random)
    pooled = "probe" in weights
    x = graph.embed(pixels, checkpoint.preprocessing)
    if quantiser.seen and not has_fast_integer_products():
        x = ops.transpose(ops.unsqueeze(x, integers(1)), integers(0, 3, 1, 2))
    elif quantiser.seen and not pooled:
        x, graph.mask = _with_even_tokens(x)
    for block in vit.blocks:
        x = graph.attend(x, block, class_token_only=block == vit.blocks[-1] and not pooled)
        x = graph.feed_forward(x, block)
    if pooled:
        return graph.pool(x)
    projection = weights["proj"].T
    x = ops.reshape(_first_tokens(graph.normalise(x), 1), integers(-1, width), False)
    return dense(x, *graph.after_norm("ln_post", projection, np.zeros(len(projection))))


def has_fast_integer_products() -> bool:
    """OpenVINO does not say whether a CPU has VNNI, but those with bfloat16 do."""
    return "bf16" in cpu_precisions()


def _first_tokens(x: Node, count: int) -> Node:
    return first(x, 1 if is_for_products(x) else 3, count)


def _largest_channel(x: Node) -> Node:
    return ops.reduce_max(x, integers(channel_axis(x)), True)


def _with_even_tokens(x: Node) -> tuple[Node, Node]:
    """Repeat the last token where their number is odd. Also returns the mask that hides it from attention.

    OpenVINO shares a product's rows between cores in blocks that divide their number, if it finds any. It cuts the
    71 tokens of a lone 16:9 frame into 64 and 7, which leaves a core idle.
    """
    count = sizes(x, 1)
    extra = ops.mod(count, integers(2))
    padded = ops.pad(x, integers(0, 0, 0), ops.multiply(integers(0, 1, 0), extra), "edge")
    mask = ops.concat([ops.broadcast(floats(0), count), ops.broadcast(floats(_HIDDEN), extra)], 0)
    return padded, ops.reshape(mask, integers(1, 1, 1, -1), False)


def _attention(query: Node, key: Node, value: Node, heads: int, width: int, mask: Node | None) -> Node:
    if is_for_products(query):
        return attention(query, key, value, heads, width, mask)
    query, key, value = (ops.reshape(x, integers(0, heads, width // heads, -1), True) for x in (query, key, value))
    shares = ops.softmax(ops.matmul(query, key, True, False), 3)
    return ops.reshape(ops.matmul(value, shares, False, True), integers(0, width, 1, -1), True)


def _patches(pixels: Node, size: int, patch: int) -> tuple[Node, Node]:
    """(batch, patches, a patch's values), and the rows and columns of their grid."""
    grid = ops.divide(sizes(pixels, 1, 2), integers(patch))
    if size % patch:  # The model's own convolution leaves the remainder out.
        pixels = ops.slice(pixels, integers(0, 0), ops.multiply(grid, integers(patch)), integers(1, 1), integers(1, 2))
    columns = ops.gather(grid, integers(1), ops.constant(0))
    x = ops.reshape(pixels, ops.concat([integers(0, -1, patch), columns, integers(patch * 3)], 0), True)
    x = ops.transpose(x, integers(0, 1, 3, 2, 4))
    return ops.reshape(x, integers(0, -1, patch * patch * 3), True), grid


def _orthogonal(size: int, random: np.random.Generator) -> Floats:
    return np.linalg.qr(random.normal(size=(size, size)))[0].astype(np.float32)


def _orthogonal_keeping_the_mean(size: int, random: np.random.Generator) -> Floats:
    """It rotates about the diagonal, so a centred token stays centred."""
    axes, _ = np.linalg.qr(np.ones((size, 1), np.float32), "complete")
    diagonal, across = axes[:, :1], axes[:, 1:]
    rotation: Floats = diagonal @ diagonal.T + across @ _orthogonal(size - 1, random) @ across.T
    return rotation


@dataclass
class _Transformer:
    """Only int8 gains from the rotations, so a float graph has none."""

    weights: Weights
    quantiser: Quantiser
    width: int
    heads: int
    activation: str
    epsilon: float
    rotation: Floats | None = None
    value_rotation: Floats | None = None
    mask: Node | None = None

    @property
    def unit_bounds(self) -> tuple[float, float]:
        return -_SIGMAS / self.width**0.5, _SIGMAS / self.width**0.5

    def rotate(self, rows: Floats) -> Floats:
        """Vectors in the stream's coordinates. Centring them turns every LayerNorm into a division by the length."""
        centred: Floats = rows - rows.mean(axis=-1, keepdims=True)
        return centred if self.rotation is None else centred @ self.rotation

    def rotate_values(self, rows: Floats) -> Floats:
        """The same rotation within each head."""
        if self.value_rotation is None:
            return rows
        return (rows.reshape(-1, len(self.value_rotation)) @ self.value_rotation).reshape(rows.shape)

    def linear(self, name: str, tokens: Node, weight: Floats, bias: Floats) -> Node:
        """A layer that reads normalised tokens."""
        seen = self.quantiser.seen.get(name)
        mean = self.rotate(seen.mean) if seen else None
        return self.quantiser.convolve(name, tokens, weight, bias, self.unit_bounds, mean=mean)

    def embed(self, pixels: Node, preprocessing: Preprocessing) -> Node:
        """(batch, tokens, width)."""
        kernel = self.weights["conv1.weight"].transpose(0, 2, 3, 1) / np.multiply(
            preprocessing.std, 255, dtype=np.float32
        )
        offset = self.weights.get("conv1.bias", 0) - (kernel * np.multiply(preprocessing.mean, 255)).sum(axis=(1, 2, 3))
        x, grid = _patches(pixels, preprocessing.size, kernel.shape[1])
        x, flat_kernel = ops.convert(x, np.float32), kernel.reshape(self.width, -1)
        positions = self.weights["positional_embedding"].reshape(-1, self.width)
        if "class_embedding" in self.weights:
            class_token = positions[0] + self.weights["class_embedding"]
            added = ops.concat([floats(class_token[None, None]), resample(positions[1:], grid)], 1)
            in_int8 = self.quantiser.seen and has_fast_integer_products()
            x = project_patches(x, kernel, offset) if in_int8 else dense(x, flat_kernel, offset)
            x = ops.pad(x, integers(0, 1, 0), integers(0, 0, 0), "constant")
            x = standardise(ops.add(x, added), self.epsilon)
            scale, shift = np.diag(self.weights["ln_pre.weight"]), self.weights["ln_pre.bias"]
            return dense(x, self.rotate(scale).T, self.rotate(shift))
        return dense(x, self.rotate(flat_kernel.T).T, self.rotate(positions + offset))

    def pool(self, x: Node) -> Node:
        """SigLIP's head. One constant query asks, so values are projected once per head, not once per token."""

        def layer(name: str) -> tuple[Floats, Floats]:
            return self.weights[f"pool.{name}weight"], self.weights[f"pool.{name}bias"]

        by_head = self.heads, self.width // self.heads, -1
        query, key, value = zip(*(np.split(part, 3) for part in layer("attn.in_proj_")), strict=True)
        (keys, _), (values, value_bias) = (self.after_norm("ln_post", *part) for part in (key, value))
        asked = (query[0] @ self.weights["probe"].ravel() + query[1]) / by_head[1] ** 0.5
        tokens = self.normalise(x)
        if not is_for_products(tokens):
            tokens = ops.transpose(ops.squeeze(tokens, integers(2)), integers(0, 2, 1))
        scores = ops.matmul(floats((asked.reshape(by_head) * keys.reshape(by_head)).sum(axis=1)), tokens, False, True)
        mixed = ops.unsqueeze(ops.matmul(ops.softmax(scores, 2), tokens, False, False), integers(2))
        x = ops.reshape(ops.matmul(mixed, floats(values.reshape(by_head)), False, True), integers(0, -1), True)
        x = dense(ops.add(x, floats(value_bias)), *layer("attn.out_proj."))

        hidden = dense(layer_norm(x, *layer("ln_2."), self.epsilon), *layer("mlp.c_fc."))
        return ops.add(x, dense(gelu(hidden, self.activation), *layer("mlp.c_proj.")))

    def normalise(self, x: Node) -> Node:
        """To unit length. Tokens are centred, so where channels come last, OpenVINO's one LayerNorm kernel does it."""
        if is_for_products(x):
            return ops.multiply(standardise(x, self.epsilon), floats(self.width**-0.5))
        return ops.normalize_l2(x, integers(channel_axis(x)), self.epsilon * self.width, "add")

    def after_norm(self, norm: str, weight: Floats, bias: Floats) -> tuple[Floats, Floats]:
        """Fold a LayerNorm's scale and shift, and the rotation, into the layer that reads it."""
        scale, shift = self.weights[f"{norm}.weight"], self.weights[f"{norm}.bias"]
        return self.rotate(weight * (scale * self.width**0.5)), bias + weight @ shift

    def into_stream(self, layer: str) -> tuple[Floats, Floats]:
        return self.rotate(self.weights[f"{layer}.weight"].T).T, self.rotate(self.weights[f"{layer}.bias"])

    def attend(self, x: Node, block: str, class_token_only: bool) -> Node:
        head_width = self.width // self.heads
        weight, bias = self.after_norm(
            f"{block}ln_1", self.weights[f"{block}attn.in_proj_weight"], self.weights[f"{block}attn.in_proj_bias"]
        )
        weights, biases = np.split(weight, 3), np.split(bias, 3)
        weights[0], biases[0] = weights[0] / head_width**0.5, biases[0] / head_width**0.5
        weights[2], biases[2] = self.rotate_values(weights[2].T).T, self.rotate_values(biases[2])
        tokens = self.normalise(x)
        sources = _first_tokens(tokens, _LAST_TOKENS) if class_token_only else tokens, tokens, tokens
        query, key, value = (
            self.linear(block + name, source, weight, bias)
            for name, source, weight, bias in zip("qkv", sources, weights, biases, strict=True)
        )
        mixed = _attention(query, key, value, self.heads, self.width, self.mask)

        weight, bias = self.into_stream(f"{block}attn.out_proj")
        largest = _largest_channel(ops.abs(mixed))
        seen = self.quantiser.seen.get(f"{block}out")
        mean = self.rotate_values(seen.mean) if seen else None
        weight = self.rotate_values(weight)
        update = self.quantiser.convolve(f"{block}out", mixed, weight, bias, (-1.0, 1.0), largest, mean)
        return ops.add(_first_tokens(x, _LAST_TOKENS) if class_token_only else x, update)

    def feed_forward(self, x: Node, block: str) -> Node:
        weight, bias = self.after_norm(
            f"{block}ln_2", self.weights[f"{block}mlp.c_fc.weight"], self.weights[f"{block}mlp.c_fc.bias"]
        )
        hidden = self.linear(f"{block}up", self.normalise(x), weight, bias)
        hidden = gelu(hidden, self.activation)

        name = f"{block}down"
        weight, bias = self.into_stream(f"{block}mlp.c_proj")
        seen = self.quantiser.seen.get(name)
        if seen is None:
            return ops.add(x, self.quantiser.convolve(name, hidden, weight, bias, (0.0, 1.0)))
        # Calibration measures the activation itself, and the int8 layer gets it shifted and rescaled.
        ranges = balance(seen.peak + _GELU_SHIFT, weight)
        hidden = ops.add(ops.multiply(hidden, per_channel(1 / ranges, x)), per_channel(_GELU_SHIFT / ranges, x))
        update = self.quantiser.convolve(
            name,
            hidden,
            weight * ranges,
            bias - _GELU_SHIFT * weight.sum(axis=1),
            (0.0, 1.0),
            _largest_channel(hidden),
            mean=(seen.mean + _GELU_SHIFT) / ranges,
        )
        return ops.add(x, update)
