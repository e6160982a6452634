"""Adaptation methods, one per file, and their registry."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from acclimate.methods.auto import Auto
from acclimate.methods.base import Method
from acclimate.methods.dota import Dota
from acclimate.methods.frozen import Frozen
from acclimate.methods.options import Configurable
from acclimate.methods.tda import Tda
from acclimate.methods.tda_l import TdaL
from acclimate.methods.tip_adapter import TipAdapter
from acclimate.types import Head, InputError, Tensors, require_choice

__all__ = ["DEFAULT_METHOD", "METHODS", "Method", "all_methods", "check_options", "create", "lookup", "require_weights"]

METHODS: dict[str, type[Method]] = {
    "auto": Auto,
    "frozen": Frozen,
    "tda": Tda,
    "tda-l": TdaL,
    "tip-adapter": TipAdapter,
    "dota": Dota,
}
"""The forward-only methods. Those that need PyTorch are in `acclimate.methods.gradient`, which loads on use."""

DEFAULT_METHOD = "auto"


def all_methods() -> dict[str, type[Configurable]]:
    from acclimate.methods.gradient import GRADIENT_METHODS

    return {**METHODS, **GRADIENT_METHODS}


def lookup(name: str) -> type[Configurable]:
    if name in METHODS:
        return METHODS[name]
    require_choice("method", name, all_methods())
    return all_methods()[name]


def create(name: str, head: Head | ArrayLike, *, weights: Tensors | None = None, **options: Any) -> Method:
    """A fresh forward-only method. A bare (classes, d) array of unit rows is a head with scale 100 and no bias."""
    options = check_options(name, options)
    if name not in METHODS:
        raise InputError(f"The method {name} needs pixels and gradients. Use a Classifier, or `acclimate.adapt`.")
    require_weights(name, METHODS[name].trained_kind, weights is not None)
    if weights is not None:
        if METHODS[name].trained_kind is None:
            raise InputError(f"The method {name} takes no trained weights. Leave them out.")
        options["weights"] = weights
    if not isinstance(head, Head):
        head = Head(np.asarray(head, np.float32))
    if head.weights.ndim != 2 or len(head.weights) < 2:
        raise InputError(f"A head must be (classes, d) with at least 2 classes, not {head.weights.shape}.")
    return METHODS[name](head, **options)


def check_options(name: str, options: dict[str, Any]) -> dict[str, Any]:
    return lookup(name).parse(name, options)


def require_weights(name: str, kind: str | None, present: bool) -> None:
    if kind and not present:
        raise InputError(
            f"The method {name} needs trained weights. Make them with "
            f"`acclimate train {kind} DATASET --output FILE`, then pass `--weights FILE`."
        )
