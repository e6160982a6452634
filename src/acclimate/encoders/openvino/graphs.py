"""An image tower as an OpenVINO model: built from its weights where we have a recipe, else traced."""

import warnings
from typing import Any

import numpy as np

from acclimate.encoders.openvino import resnet, vit
from acclimate.encoders.openvino.layers import Quantiser
from acclimate.models.checkpoint import Checkpoint
from acclimate.models.openvino.runtime import arithmetic, core, ops, ov, threading_settings

RECIPE = 8  # Raise it when a graph or the set of shapes changes, so that all is made again.

_BUILDERS = {"vit": vit.build, "resnet": resnet.build}


def build(checkpoint: Checkpoint, quantiser: Quantiser) -> Any:
    pixels = ops.parameter([-1, -1, -1, 3], np.uint8)
    return ov.Model([_BUILDERS[checkpoint.architecture](checkpoint, pixels, quantiser)], [pixels])


def trace(checkpoint: Checkpoint) -> Any:
    import torch

    from acclimate.encoders.torch.encoder import PixelTower

    tower = PixelTower(checkpoint.visual, checkpoint.preprocessing).eval()
    image = checkpoint.preprocessing.size, checkpoint.preprocessing.size, 3
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        example = torch.zeros(2, *image, dtype=torch.uint8)
        program = torch.export.export(tower, (example,), dynamic_shapes=[{0: torch.export.Dim.DYNAMIC}])
        return ov.convert_model(program, input=(ov.PartialShape([-1, *image]), ov.Type.u8))


def compile_graph(model: Any, precision: str, threads: int) -> Any:
    return core().compile_model(model, "CPU", threading_settings(threads) | arithmetic(precision))
