"""Tiny models and images that tests make for themselves."""

import csv
import io
import json
import math
import os
import shutil
import subprocess
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from cameras import wait_for
from PIL import Image

from acclimate.types import normalise

SHARED = Path(__file__).resolve().parents[2] / "shared"
COLOURS = {"blue": (40, 60, 220), "green": (40, 200, 60), "red": (220, 40, 40), "yellow": (230, 220, 40)}
VIT = {"image_size": 32, "layers": 2, "width": 64, "head_width": 16, "patch_size": 8}
RESNET = {"image_size": 64, "layers": [2, 1, 1, 1], "width": 16, "patch_size": None}


def make_model(folder, vision, quick_gelu=True, seed=0, **preprocessing):
    """Export a random CLIP in open_clip's format."""
    import open_clip
    import torch
    from safetensors.torch import save_file

    text = {"context_length": 77, "vocab_size": 49408, "width": 32, "heads": 2, "layers": 1}
    config = {"embed_dim": 32, "quick_gelu": quick_gelu, "vision_cfg": vision, "text_cfg": text}
    torch.manual_seed(seed)
    network = open_clip.CLIP(**config, init_logit_scale=math.log(100))
    weights = network.state_dict()
    # Fresh norms and biases are ones and zeros, which would hide mistakes in folding them.
    for name, tensor in weights.items():
        if name.startswith("visual.") and tensor.ndim == 1:
            tensor += 0.2 * torch.rand_like(tensor) - 0.05
    folder.mkdir(exist_ok=True)
    save_file(weights, folder / "open_clip_model.safetensors")
    preprocessing = {"mean": [0.48, 0.46, 0.41], "std": [0.27, 0.26, 0.28], **preprocessing}
    (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": config, "preprocess_cfg": preprocessing}))
    return folder


def colour_image(name, random, size=(48, 40)):
    blotches = np.array(COLOURS[name]) + random.normal(0, 30, (4, 4, 3))
    return Image.fromarray(blotches.clip(0, 255).astype(np.uint8)).resize(size)


def encoded(image, kind="PNG", **settings):
    image.save(file := io.BytesIO(), kind, **settings)
    return file.getvalue()


def feature_stream(count=130, classes=6, width=24, seed=0):
    """A head and features whose zero-shot answers range from sure to doubtful, as CLIP's do."""
    random = np.random.default_rng(seed)
    head = normalise(random.normal(size=width) + 0.06 * random.normal(size=(classes, width))).astype(np.float32)
    directions = normalise(head - head.mean(axis=0))[random.integers(classes, size=count)]
    return head, normalise(directions + 0.35 * random.normal(size=(count, width))).astype(np.float32)


def read_rows(text):
    return list(csv.DictReader(io.StringIO(text, newline="")))


def run_python(code, *arguments, **environment):
    command = [sys.executable, "-c", code, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def tiny_network(norm="layer", dropout=0.0):
    """A random five-class network on (n, 3, 8, 8) that is sure of some images and unsure of others."""
    import torch
    from torch import nn

    torch.manual_seed(0)
    layer = {"layer": nn.LayerNorm([6, 4, 4]), "group": nn.GroupNorm(2, 6), "batch": nn.BatchNorm2d(6)}[norm]
    module = nn.Sequential(nn.Conv2d(3, 6, 2, 2), layer, nn.GELU(), nn.Flatten(), nn.Dropout(dropout), nn.Linear(96, 5))
    module[-1].weight.data *= 8
    return module


@contextmanager
def started(*arguments, **environment):
    """The command in a process of its own. `lines` and `errors` fill with its output as it runs."""
    command = [sys.executable, "-m", "acclimate", *map(str, arguments)]
    pipes = dict.fromkeys(("stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, **pipes, text=True, env=os.environ | environment) as process:
        process.lines, process.errors = [], []
        pairs = (process.lines, process.stdout), (process.errors, process.stderr)
        readers = [threading.Thread(target=lines.extend, args=[pipe]) for lines, pipe in pairs]
        for reader in readers:
            reader.start()
        try:
            yield process
        finally:
            process.kill()
            for reader in readers:
                reader.join()


def needs_program(name):
    return pytest.mark.skipif(not shutil.which(name), reason=f"needs {name}, which .ci/run installs")


@contextmanager
def serving(*arguments, **environment):
    with started("serve", "--port", 0, *arguments, **environment) as process:
        line = wait_for(lambda: next((line for line in process.errors if line.startswith("Serving")), None))
        process.address = line.split()[-1]
        yield process
