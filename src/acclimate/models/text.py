"""Run a checkpoint's text tower in PyTorch."""

from collections.abc import Sequence
from typing import Any

import open_clip
import torch
from torch import Tensor
from torch.nn.functional import normalize

from acclimate.models.checkpoint import Checkpoint
from acclimate.models.prompts import Classes, fill
from acclimate.types import Floats, Head, InputError, ModelError

_PROMPTS_PER_BATCH = 128
_CLASSES_PER_PASS = 1_000


def build_head(
    checkpoint: Checkpoint, classes: Classes, templates: Sequence[str], context: Floats | None = None
) -> Head:
    vectors = None if context is None else torch.tensor(context)
    if vectors is not None:
        templates = [context_template(len(vectors))]
    entries = list(classes.items())
    rows = []
    for start in range(0, len(entries), _CLASSES_PER_PASS):
        tokens, owners = tokenize(checkpoint, dict(entries[start : start + _CLASSES_PER_PASS]), templates)
        with torch.no_grad():
            rows.append(class_weights(checkpoint.network, tokens, owners, vectors))
    network = checkpoint.network
    bias = 0.0 if network.logit_bias is None else network.logit_bias.item()
    return Head(torch.cat(rows).numpy(), network.logit_scale.exp().item(), bias)


def context_template(length: int) -> str:
    """A prompt with one placeholder token for each of CoOp's vectors."""
    return "x " * length + "{}."


def tokenize(checkpoint: Checkpoint, classes: Classes, templates: Sequence[str]) -> tuple[Tensor, Tensor]:
    """Every prompt's tokens, and the index of the class that it describes."""
    tokenizer = checkpoint.tokenizer
    prompts, owners = [], []
    for index, (label, descriptions) in enumerate(classes.items()):
        for prompt in (fill(template, text) for text in descriptions for template in templates):
            # The tokenizer would cut a long prompt short without a word.
            length = len(tokenizer.encode(prompt, add_special_tokens=True))
            if length > tokenizer.context_length:
                raise InputError(
                    f"A prompt for the class {label!r} takes {length} tokens, and the model reads only "
                    f"{tokenizer.context_length}. Shorten its name, its description or the template."
                )
            prompts.append(prompt)
            owners.append(index)
    return tokenizer(prompts), torch.tensor(owners)


def class_weights(network: Any, tokens: Tensor, owners: Tensor, context: Tensor | None = None) -> Tensor:
    """(classes, d) unit rows, differentiable in `context`."""
    by_length = tokens.argmax(dim=1).argsort(stable=True)
    batches = tokens[by_length].split(_PROMPTS_PER_BATCH)
    features = normalize(torch.cat([_encode(network, batch, context) for batch in batches]), dim=1)
    sums = features.new_zeros(int(owners.max()) + 1, features.shape[1])
    return normalize(sums.index_add(0, owners[by_length], features), dim=1)


def _encode(network: Any, tokens: Tensor, context: Tensor | None) -> Tensor:
    causal = type(network) is open_clip.CLIP and network.attn_mask is not None
    if not (causal and network.text_pool_type == "argmax" and isinstance(network.text_projection, Tensor)):
        if context is not None:
            raise ModelError("CoOp needs CLIP's own kind of text tower. Use ViT-B-32, RN50 or ViT-B-16.")
        return torch.as_tensor(network.encode_text(tokens))
    # Under a causal mask nothing after the end token matters, and prompts fill few of the 77 places.
    ends = tokens.argmax(dim=1)
    length = int(ends.max()) + 1
    states = network.token_embedding(tokens[:, :length])
    if context is not None:
        shared = context.expand(len(tokens), -1, -1)
        states = torch.cat([states[:, :1], shared, states[:, 1 + len(context) :]], dim=1)
    states = states + network.positional_embedding[:length]
    states = network.transformer(states, attn_mask=network.attn_mask[:length, :length])
    features: Tensor = network.ln_final(states[torch.arange(len(tokens)), ends]) @ network.text_projection
    return features
