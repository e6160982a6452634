"""Text heads, built once and then read from the disk cache."""

import logging
from collections.abc import Sequence

from acclimate.models.checkpoint import Checkpoint
from acclimate.models.prompts import Classes
from acclimate.storage import Stored, cache_folder, fingerprint, read_cached
from acclimate.types import Floats, Head

logger = logging.getLogger(__name__)


def text_head(
    checkpoint: Checkpoint, classes: Classes, templates: Sequence[str], context: Floats | None = None
) -> Head:
    """One unit row per class: the mean of its prompts. CoOp's trained `context` replaces the templates."""
    prompting = list(templates) if context is None else context.tolist()
    key = fingerprint(checkpoint.identity, list(classes.values()), prompting)
    path = cache_folder() / "heads" / f"{key}.safetensors"
    if cached := read_cached(path):
        return Head(cached.tensors["weights"], **cached.metadata)

    logger.info("Building the text head for %s classes (once for this list)", f"{len(classes):,}")
    from acclimate.models.text import build_head

    head = build_head(checkpoint, classes, templates, context)
    Stored("head", {"weights": head.weights}, {"scale": head.scale, "bias": head.bias}).write(path)
    return head
