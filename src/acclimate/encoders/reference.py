"""What the float32 model makes of the built-in photos: the answers for the check, and the statistics for int8."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from acclimate.encoders.fidelity import Probe, probe_images
from acclimate.encoders.openvino import graphs
from acclimate.encoders.openvino.layers import Quantiser, Seen, other_axes
from acclimate.imaging.photos import varied_crops
from acclimate.imaging.preprocess import Preprocessing
from acclimate.models.checkpoint import Checkpoint
from acclimate.models.openvino.nodes import integers
from acclimate.models.openvino.runtime import Node, ops, ov
from acclimate.storage import Stored, fingerprint, read_cached
from acclimate.types import Pixels, Tensors

_CALIBRATION_CROPS = {"vit": 16, "resnet": 32}  # A ResNet clips at the peaks that were seen. A ViT does not.
_BATCH_SIZE = 2  # Little memory, yet never one image alone, which is where kernels have gone wrong.


@dataclass(frozen=True)
class Reference:
    probes: list[Probe]
    seen: dict[str, Seen]

    @classmethod
    def of(cls, checkpoint: Checkpoint, preprocessing: Preprocessing, threads: int) -> Reference:
        """Computed once for a model, whatever the precision and the device."""
        path = reference_file(checkpoint)
        if stored := read_cached(path):
            return cls._from_tensors(stored.tensors)
        images = probe_images(preprocessing)
        traced = checkpoint.architecture == "other"
        reference = _run_pytorch(checkpoint, images) if traced else _run_graph(checkpoint, images, threads)
        Stored("reference", reference._tensors(), {}).write(path)
        return reference

    def _tensors(self) -> Tensors:
        tensors: Tensors = {}
        for index, probe in enumerate(self.probes):
            tensors |= {f"pixels/{index}": probe.pixels, f"features/{index}": probe.features}
        return tensors | {f"seen/{name}": np.stack([seen.mean, seen.peak]) for name, seen in self.seen.items()}

    @classmethod
    def _from_tensors(cls, tensors: Tensors) -> Reference:
        count = sum(name.startswith("pixels/") for name in tensors)
        probes = [Probe(tensors[f"pixels/{index}"], tensors[f"features/{index}"]) for index in range(count)]
        seen = {name.removeprefix("seen/"): Seen(*rows) for name, rows in tensors.items() if name.startswith("seen/")}
        return cls(probes, seen)


def reference_file(checkpoint: Checkpoint) -> Path:
    return checkpoint.cached("encoders", f"{fingerprint(checkpoint.identity, graphs.RECIPE)}.safetensors")


def _run_graph(checkpoint: Checkpoint, images: list[Pixels], threads: int) -> Reference:
    """One float32 graph gives the features, and beside them the statistics of every layer's input."""
    quantiser = Quantiser(lean=True)
    model = graphs.build(checkpoint, quantiser)
    statistics = [_mean_and_peak(x) for x in quantiser.inputs.values()]
    outputs = [*model.get_results(), *map(ops.result, statistics)]
    compiled = graphs.compile_graph(ov.Model(outputs, model.get_parameters()), "fp32", threads)

    def run(pixels: Pixels) -> list[np.ndarray]:
        """Each output, with the batches end to end."""
        batches = [compiled(batch).to_tuple() for batch in np.split(pixels, len(pixels) // _BATCH_SIZE)]
        return [np.vstack(rows) for rows in zip(*batches, strict=True)]

    probes = [Probe(pixels, run(pixels)[0]) for pixels in images]
    count = _CALIBRATION_CROPS[checkpoint.architecture]
    _, *measured = run(varied_crops(count, checkpoint.preprocessing.size, seed=0))
    seen = {}
    for name, rows in zip(quantiser.inputs, measured, strict=True):
        means, peaks = np.split(rows, 2, axis=1)
        seen[name] = Seen(means.mean(axis=0), peaks.max(axis=0))
    return Reference(probes, seen)


def _mean_and_peak(x: Node) -> Node:
    axes = integers(*other_axes(x))
    return ops.concat([ops.reduce_mean(x, axes), ops.reduce_max(x, axes)], 0)


def _run_pytorch(checkpoint: Checkpoint, images: list[Pixels]) -> Reference:
    import torch

    from acclimate.encoders.torch.encoder import PixelTower

    tower = PixelTower(checkpoint.visual, checkpoint.preprocessing).eval()
    with torch.no_grad():
        return Reference([Probe(pixels, tower(torch.tensor(pixels)).numpy()) for pixels in images], {})
