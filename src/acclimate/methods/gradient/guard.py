"""Notice, without labels, that adaptation has collapsed the model.

A collapsed model and a stream that really shows one class give the same answers. Only the frozen model can tell
them apart, so it is consulted when the variety of the answers falls, and now and then regardless.
"""

from collections.abc import Callable

import torch
from torch import Tensor

WINDOW = 64
_ROUTINE_EVERY = 8
_VARIETY_KEPT = 0.87
_ONE_CLASS_SHARE = 0.5
_TOLERATED_CHANGES = 0.12
_SURE = 0.9
_LARGEST_STEP = 0.25
_FEWEST_SURE = 8


def variety(labels: Tensor) -> float:
    """The effective number of classes among the labels: the exponential of their entropy."""
    return float(torch.special.entr(labels.bincount() / len(labels)).sum().exp())


def has_collapsed(labels: Tensor, frozen_logits: Callable[[], Tensor], memory: dict[str, Tensor]) -> bool:
    """Judge one window of answers. `memory` keeps the frozen model's last variety, and the windows since."""
    adapted = variety(labels)
    usual, windows = memory.get("guard", torch.tensor([0.0, _ROUTINE_EVERY])).tolist()
    if adapted >= _VARIETY_KEPT * usual and windows < _ROUTINE_EVERY:
        memory["guard"] = torch.tensor([usual, windows + 1])
        return False
    confidence, frozen = frozen_logits().softmax(1).max(1)
    usual = variety(frozen)
    memory["guard"] = torch.tensor([usual, 1.0])

    # Sound adaptation changes the answers that the frozen model doubted. A collapse changes the others too.
    surer = confidence >= confidence.median()
    one_class = _share(frozen[surer] == labels.mode().values) >= _ONE_CLASS_SHARE
    narrowed = adapted < _VARIETY_KEPT * usual and _share((labels != frozen)[surer]) > _TOLERATED_CHANGES
    # Overruling even the surest answers can be right, but then the answers spread out as well.
    sure = confidence > _SURE
    scrambled = int(sure.sum()) >= _FEWEST_SURE and _share((labels != frozen)[sure]) > 0.5 and adapted <= usual
    return (narrowed and not one_class) or scrambled


def has_leapt(before: Tensor, after: Tensor) -> bool:
    """Whether one update moved the parameters so far that it cannot have been a refinement."""
    return bool((after - before).norm() > _LARGEST_STEP * before.norm())


def _share(mask: Tensor) -> float:
    return float(mask.float().mean())
