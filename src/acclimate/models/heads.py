"""Heads, built once and then read from the disk cache."""

import difflib
import itertools
import logging
import math
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from acclimate.cores import available_cores
from acclimate.models.checkpoint import Checkpoint, loading
from acclimate.models.compact import is_compact
from acclimate.models.prompts import Classes, fill, label_key
from acclimate.models.text import TextTower
from acclimate.models.tokenizer import Tokenizer, has_other_script
from acclimate.storage import Stored, fingerprint, read_cached
from acclimate.types import Floats, Head, InputError, ModelError, normalise

logger = logging.getLogger(__name__)

_PROMPTS_PER_PASS = 256  # Bounds the memory, whatever the number of classes.
_WORTH_COMPILING = 4e8  # Multiplications in a square layer: about ten prompts of SigLIP's base model.
_LATIN_WORD = re.compile("[a-z]{3}", re.IGNORECASE | re.ASCII)


def class_head(
    checkpoint: Checkpoint, classes: Classes, templates: Sequence[str], context: Floats | None = None
) -> Head:
    """One unit row per class: the mean of its prompts. CoOp's trained `context` replaces the templates.

    A supervised model has rows of its own, from which the classes select.
    """
    if not checkpoint.own_classes:
        _require_readable(checkpoint, classes)
    path = head_path(checkpoint, classes, templates, context)
    if cached := read_cached(path):
        head = Head(cached.tensors["weights"], **cached.metadata)
    else:
        head = _own_head(checkpoint) if checkpoint.own_classes else _edit_head(checkpoint, classes, templates, context)
        Stored("head", {"weights": head.weights}, head.settings).write(path)
    return _select(head, checkpoint, classes) if checkpoint.own_classes else head


def head_path(checkpoint: Checkpoint, classes: Classes, templates: Sequence[str], context: Floats | None) -> Path:
    prompting = list(templates) if context is None else context.tolist()
    asked = None if checkpoint.own_classes else [list(classes.values()), prompting]
    exact = checkpoint.cached("heads", f"{fingerprint(checkpoint.base_identity, asked)}.safetensors")
    if exact.exists() or not is_compact(checkpoint.weights):
        return exact
    # What an export's rounded text tower makes must not pass for the original model's.
    return checkpoint.cached("heads", f"{fingerprint(checkpoint.base_identity, asked, 'compact')}.safetensors")


def _edit_head(checkpoint: Checkpoint, classes: Classes, templates: Sequence[str], context: Floats | None) -> Head:
    """Most new lists are the last one with a few changes, so the rows of that one are kept and used again."""
    path = head_path(checkpoint, {}, templates, context)
    rows: dict[str, Floats] = {}
    if last := read_cached(path):
        rows.update(zip(last.metadata["keys"], last.tensors["weights"], strict=True))
        settings = last.metadata["settings"]
    if new := {label: texts for label, texts in classes.items() if fingerprint(texts) not in rows}:
        built = build_head(checkpoint, new, templates, context)
        rows.update(zip(map(fingerprint, new.values()), built.weights, strict=True))
        settings = built.settings
    keys = list(map(fingerprint, classes.values()))
    weights = np.stack([rows[key] for key in keys])
    Stored("rows", {"weights": weights}, {"keys": keys, "settings": settings}).write(path)
    return Head(weights, **settings)


def build_head(
    checkpoint: Checkpoint, classes: Classes, templates: Sequence[str], context: Floats | None = None
) -> Head:
    """A CLIP model's head, computed anew."""
    logger.info("Building the text head (new classes: %s)", f"{len(classes):,}")
    if context is not None:
        templates = [context_template(len(context))]
    # Every prompt is checked before the slow part starts.
    prompts, owners = tokenize(checkpoint.tokenizer, classes, templates)
    with loading(checkpoint.weights), _blas_within_quota():
        sums = _sum_by_class(checkpoint, prompts, owners, context)
        weights = checkpoint.tensors()
        scale = math.exp(weights["logit_scale"].item())
        bias = weights["logit_bias"].item() if "logit_bias" in weights else 0.0
    return Head(normalise(sums), scale, bias)


def context_template(length: int) -> str:
    """A prompt with one placeholder token for each of CoOp's vectors."""
    return "x " * length + "{}."


def tokenize(tokenizer: Tokenizer, classes: Classes, templates: Sequence[str]) -> tuple[list[list[int]], list[int]]:
    """Every prompt's tokens, and the index of the class that it describes. A template's prompts come together."""
    prompts, owners = [], []
    for template, (index, (label, descriptions)) in itertools.product(templates, enumerate(classes.items())):
        for description in descriptions:
            tokens = tokenizer.encode(fill(template, description))
            if len(tokens) > tokenizer.length:
                raise InputError(
                    f"A prompt for the class {label!r} takes {len(tokens)} tokens, and the model reads only "
                    f"{tokenizer.length}. Shorten its name, its description or the template."
                )
            prompts.append(tokens)
            owners.append(index)
    return prompts, owners


def _blas_within_quota() -> Any:
    """NumPy starts a thread for each core of the host, even in a container that may use few of them."""
    cores = available_cores()
    blas = ThreadpoolController().select(user_api="blas")
    too_many = [library["num_threads"] for library in blas.info() if library["num_threads"] > cores]
    return blas.select(num_threads=too_many).limit(limits=cores)


def _sum_by_class(
    checkpoint: Checkpoint, prompts: list[list[int]], owners: list[int], context: Floats | None
) -> Floats:
    """(classes, d) sums of the prompts' unit features."""
    sums = np.empty(0, np.float32)
    for start in range(0, len(prompts), _PROMPTS_PER_PASS):
        part = slice(start, start + _PROMPTS_PER_PASS)
        features = normalise(_encode(checkpoint, prompts[part], context))
        if start == 0:
            sums = np.zeros((owners[-1] + 1, features.shape[1]), np.float32)
        np.add.at(sums, owners[part], features)
    return sums


def _encode(checkpoint: Checkpoint, prompts: list[list[int]], context: Floats | None) -> Floats:
    tower = checkpoint.format.text_tower(checkpoint.tensors())
    if tower and tower.causal:
        return tower.encode(prompts, context)
    if context is not None:
        raise ModelError("CoOp needs CLIP's own kind of text tower. Use ViT-B-32, RN50 or ViT-B-16.")
    padded = [checkpoint.tokenizer.padded(tokens) for tokens in prompts]
    if tower:
        return _encode_padded(tower, padded)
    network = checkpoint.network
    import torch

    features: Floats = network.encode_text(torch.tensor(padded)).numpy()
    return features


def _encode_padded(tower: TextTower, prompts: list[list[int]]) -> Floats:
    length, width = tower.weights.shape("positional_embedding")
    if len(prompts) * length * width**2 < _WORTH_COMPILING:
        return tower.encode(prompts)
    from acclimate.models.openvino import text

    return text.encode(tower, prompts)


def _require_readable(checkpoint: Checkpoint, classes: Classes) -> None:
    """A model that learned English gives confident wrong answers for other scripts."""
    for label, descriptions in classes.items():
        unreadable = [text for text in descriptions if has_other_script(text) and not _LATIN_WORD.search(text)]
        if unreadable and checkpoint.tokenizer.latin_only:
            raise InputError(
                f"{checkpoint.name} reads English, and cannot read {unreadable[0]!r}. Keep your labels and describe "
                f'each in English, as in {{"{label}": "its English name"}} in a JSON classes file or a Python dict, '
                "or use a multilingual model such as hf-hub:timm/ViT-B-16-SigLIP2."
            )


def _own_head(checkpoint: Checkpoint) -> Head:
    if checkpoint.architecture == "resnet":
        with loading(checkpoint.weights):
            layer = checkpoint.tensors("fc.")
            weight, bias = layer["weight"], layer["bias"]
    else:
        weight, bias = checkpoint.network.last_layer()
    return Head(np.column_stack([weight, bias]), 1.0, homogeneous=True)


def _select(head: Head, checkpoint: Checkpoint, classes: Classes) -> Head:
    """Classes choose among the model's own, by name or by number."""
    names = [label_key(label) for label in checkpoint.own_classes or ()]
    places = {str(index): index for index in range(len(names))} | {name: index for index, name in enumerate(names)}
    rows = []
    for label in classes:
        if label_key(label) not in places:
            close = difflib.get_close_matches(label_key(label), names, cutoff=0.5) or names[:3]
            raise InputError(
                f"{checkpoint.name} knows only its own {len(names):,} classes, and {label!r} is not one. "
                f"Leave the classes out, use its names (such as {', '.join(close)}), or use a CLIP model."
            )
        rows.append(places[label_key(label)])
    return replace(head, weights=head.weights[rows])
