"""Pixels to features, on the fastest runtime and precision that stay faithful to the model."""

import logging
import re
import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

from acclimate import extras
from acclimate.cores import available_cores
from acclimate.encoders.base import Encoder, UnusableError
from acclimate.models.checkpoint import Checkpoint
from acclimate.models.forks import was_forked
from acclimate.types import AcclimateError, InputError, ModelError, require_choice, require_range

__all__ = ["PRECISIONS", "Encoder", "choose_device", "converted_files", "cpu_ladder", "open_encoder"]

logger = logging.getLogger(__name__)

PRECISIONS = ("auto", "int8", "bf16", "fp16", "fp32")
MAX_BATCH_SIZE = 1_024
MAX_THREADS = 1_024
_MAX_LANES = 16
_IMAGES_PER_LANE = 4
LARGE_BATCH_SIZE = 64
_RESNET_STRIDE = 32


def open_encoder(
    checkpoint: Checkpoint,
    precision: str = "auto",
    device: str = "auto",
    threads: int | None = None,
    batch_size: int | None = None,
    gradients: bool = False,
) -> Encoder:
    """`auto` steps down to the first precision that passes its check. A named one passes or is refused.

    With `gradients` the runtime is PyTorch, in bfloat16 where the hardware has it.
    """
    require_choice("precision", precision, PRECISIONS)
    require_range("threads", threads, 1, MAX_THREADS)
    require_range("batch_size", batch_size, 1, MAX_BATCH_SIZE)
    if gradients:
        extras.require("torch", "Training or a gradient method")
    if checkpoint.architecture == "other":
        extras.require("torch", f"The architecture of {checkpoint.name}")
    device = "cpu" if (device, precision) == ("auto", "int8") else choose_device(device)
    cores = threads or available_cores()
    lanes = 1 if was_forked() else min(cores, _MAX_LANES)
    usual_batch_size = _IMAGES_PER_LANE * lanes if device == "cpu" and not gradients else LARGE_BATCH_SIZE
    settings: dict[str, Any] = {
        "preprocessing": replace(checkpoint.preprocessing, patch=_patch(checkpoint)),
        "model_identity": checkpoint.identity,
        "device": device,
        "threads": cores,
        "batch_size": batch_size or usual_batch_size,
    }

    def attempt(runtime: str, precision: str) -> Encoder:
        if runtime == "OpenVINO":
            from acclimate.encoders.openvino.conversion import Conversion

            return Conversion(checkpoint, precision).open(lanes=lanes, **settings)
        import torch

        from acclimate.encoders.torch.opening import open_torch

        # The setting is the whole process's, so it is left alone unless asked for.
        if threads and not was_forked():
            torch.set_num_threads(threads)
        return open_torch(checkpoint, precision, **settings)

    problem = ""
    cause: Exception | None = None
    for runtime, step in _ladder(checkpoint, precision, device, gradients):
        if problem:
            logger.info("%s. Stepping down", problem)
        try:
            return attempt(runtime, step)
        except UnusableError as error:
            problem, cause = f"{checkpoint.name} cannot run in {step}: {error}", error
        except AcclimateError, OSError:
            raise
        except Exception as error:  # Converting and compiling fail in many ways.
            first_line = str(error).strip().partition("\n")[0]
            problem, cause = f"Cannot load {checkpoint.name} in {step} ({type(error).__name__}: {first_line})", error
    remedy = "Download or export the model again" if precision == "auto" else "Use precision auto"
    raise ModelError(f"{problem}. {remedy}.") from cause


def cpu_ladder(architecture: str) -> list[str]:
    """The precisions that `auto` tries on this CPU, in order."""
    from acclimate.models.openvino.runtime import cpu_precisions

    return [name for name in cpu_precisions() if name != "int8" or architecture != "other"]


def converted_files(checkpoint: Checkpoint) -> list[Path]:
    """The entries of the cache that shorten the model's conversion on any other machine."""
    from acclimate.encoders.reference import reference_file

    return [reference_file(checkpoint)]


def choose_device(device: str) -> str:
    """`auto` is CUDA where that works, and else the CPU."""
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", device):
        raise InputError(f"Unknown device {device!r}. Choose from: auto, cpu, cuda, cuda:N.")
    # Looking for the driver first spares machines without a GPU the import of PyTorch.
    if device == "cpu" or (device == "auto" and not (shutil.which("nvidia-smi") and extras.installed("torch"))):
        return "cpu"
    extras.require("torch", "CUDA")
    from acclimate.encoders.torch.opening import cuda_problem

    wanted = "cuda" if device == "auto" else device
    problem = cuda_problem(wanted)
    if problem is None:
        return wanted
    if device != "auto":
        raise ModelError(f"{problem}. Install a CUDA build of it that suits the driver, or use device cpu.")
    logger.warning("%s, so the CPU is used", problem)
    return "cpu"


def _ladder(checkpoint: Checkpoint, precision: str, device: str, gradients: bool) -> list[tuple[str, str]]:
    """The runtimes and precisions to try, in order."""
    if gradients and precision in ("int8", "fp16"):
        raise ModelError(f"Gradient methods cannot run in {precision}. Use precision auto, bf16 or fp32.")
    if device != "cpu" and precision == "int8":
        raise ModelError("int8 runs on the CPU only. Use device cpu, or precision auto.")
    if gradients or device != "cpu":
        if precision != "auto":
            return [("PyTorch", precision)]
        if device == "cpu" and "bf16" not in cpu_ladder("other"):
            return [("PyTorch", "fp32")]
        return [("PyTorch", "bf16" if gradients else "fp16"), ("PyTorch", "fp32")]

    offered = cpu_ladder(checkpoint.architecture)
    if precision not in ("auto", *offered):
        raise ModelError(
            f"{checkpoint.name} cannot run in {precision} on this CPU. Choose from: auto, {', '.join(offered)}."
        )
    ladder = [("OpenVINO", step) for step in offered if precision in ("auto", step)]
    if precision in ("auto", "fp32") and extras.installed("torch"):
        ladder.append(("PyTorch", "fp32"))
    return ladder


def _patch(checkpoint: Checkpoint) -> int | None:
    """The step in pixels of the grids that the tower takes, or None if it takes only its own square."""
    config = checkpoint.config
    if checkpoint.architecture != "vit":
        return _RESNET_STRIDE if checkpoint.architecture == "resnet" else None
    if "model_cfg" in config:
        vision = config["model_cfg"]["vision_cfg"]
        return None if "timm_model_name" in vision else int(vision.get("patch_size", 16))
    return int(config.get("vision_config", {}).get("patch_size", 32)) if config["model_type"] == "clip" else None
