"""Heads, built once and then read from the disk cache."""

import difflib
import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from acclimate.models.checkpoint import Checkpoint
from acclimate.models.prompts import Classes, label_key
from acclimate.storage import Stored, fingerprint, read_cached
from acclimate.types import Floats, Head, InputError

logger = logging.getLogger(__name__)


def class_head(
    checkpoint: Checkpoint, classes: Classes, templates: Sequence[str], context: Floats | None = None
) -> Head:
    """One unit row per class: the mean of its prompts. CoOp's trained `context` replaces the templates.

    A supervised model has rows of its own, from which the classes select.
    """
    path = head_path(checkpoint, classes, templates, context)
    if cached := read_cached(path):
        head = Head(cached.tensors["weights"], **cached.metadata)
    else:
        head = checkpoint.network.head() if checkpoint.own_classes else _build(checkpoint, classes, templates, context)
        Stored("head", {"weights": head.weights}, head.settings).write(path)
    return _select(head, checkpoint, classes) if checkpoint.own_classes else head


def head_path(checkpoint: Checkpoint, classes: Classes, templates: Sequence[str], context: Floats | None) -> Path:
    prompting = list(templates) if context is None else context.tolist()
    asked = None if checkpoint.own_classes else [list(classes.values()), prompting]
    return checkpoint.cached("heads", f"{fingerprint(checkpoint.base_identity, asked)}.safetensors")


def _build(checkpoint: Checkpoint, classes: Classes, templates: Sequence[str], context: Floats | None) -> Head:
    logger.info("Building the text head for %s classes (once for this list)", f"{len(classes):,}")
    from acclimate.models.text import build_head

    return build_head(checkpoint, classes, templates, context)


def _select(head: Head, checkpoint: Checkpoint, classes: Classes) -> Head:
    places = {label_key(label): index for index, label in enumerate(checkpoint.own_classes or ())}
    rows = []
    for label in classes:
        if label_key(label) not in places:
            close = difflib.get_close_matches(label_key(label), places, cutoff=0.5) or list(places)[:3]
            raise InputError(
                f"{checkpoint.name} knows only its own {len(places):,} classes, and {label!r} is not one. "
                f"Leave the classes out, use its names (such as {', '.join(close)}), or use a CLIP model."
            )
        rows.append(places[label_key(label)])
    return replace(head, weights=head.weights[rows])
