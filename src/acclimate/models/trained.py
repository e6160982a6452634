"""The files that `acclimate train` writes, and the checks that one fits a model and its classes."""

import functools
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from acclimate.models.checkpoint import Checkpoint
from acclimate.models.prompts import label_key
from acclimate.storage import Stored, checksum
from acclimate.types import InputError, Tensors

KINDS = ("adapter", "tip-adapter", "coop", "encoder")


@dataclass(frozen=True, eq=False)
class Trained:
    """Trained arrays, with what they were trained on.

    `classes` has one list per training set. `options` are method options that training chose, and `report`
    is its settings and validation accuracy. `seen` holds the content digests of every image that it used.
    """

    kind: str
    tensors: Tensors
    model: str
    model_identity: str
    classes: list[list[str]]
    options: dict[str, Any]
    report: dict[str, Any]
    seen: frozenset[int] = frozenset()
    name: str = "the trained weights"
    framing: str = "centre"
    """How its images were framed. Files of format 1 do not say, and all used the central square."""

    @functools.cached_property
    def identity(self) -> str:
        return checksum(self.tensors, self.kind, self.classes, self.options)

    def save(self, path: str | os.PathLike[str]) -> None:
        self.to_stored().write(path)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Trained:
        stored = Stored.read(path)
        if stored.kind not in KINDS:
            raise InputError(f"{path} is a {stored.kind} file. Pass one that `acclimate train` wrote.")
        return cls.from_stored(stored, Path(path).name)

    def to_stored(self) -> Stored:
        described_by = "model", "model_identity", "classes", "options", "report", "framing"
        metadata = {key: getattr(self, key) for key in described_by}
        return Stored(self.kind, self.tensors | {"seen": np.array(sorted(self.seen), np.int64)}, metadata)

    @classmethod
    def from_stored(cls, stored: Stored, name: str) -> Trained:
        tensors = dict(stored.tensors)
        seen = frozenset(tensors.pop("seen").tolist())
        return cls(stored.kind, tensors, **stored.metadata, seen=seen, name=name)

    def trained_on(self, labels: Iterable[str]) -> bool:
        keys = set(map(label_key, labels))
        return any(set(map(label_key, classes)) == keys for classes in self.classes)

    def tensors_for(self, labels: Sequence[str]) -> Tensors:
        """The arrays, with any class indices in them following the order of `labels`."""
        if "labels" not in self.tensors:
            return self.tensors
        (own,) = self.classes
        if not self.trained_on(labels):
            difference = describe_difference(own, labels)
            raise InputError(f"{self.name} was trained on other classes: {difference}. Use those, or train again.")
        places = {label_key(label): index for index, label in enumerate(labels)}
        return self.tensors | {"labels": np.array([places[label_key(label)] for label in own])[self.tensors["labels"]]}


TrainedInput = str | os.PathLike[str] | Trained


def load_all(weights: TrainedInput | Iterable[TrainedInput]) -> list[Trained]:
    entries = [weights] if isinstance(weights, str | os.PathLike | Trained) else weights
    return [entry if isinstance(entry, Trained) else Trained.load(entry) for entry in entries]


def one_of_each_kind(weights: Iterable[Trained]) -> dict[str | None, Trained]:
    by_kind: dict[str | None, Trained] = {}
    for trained in weights:
        if (other := by_kind.setdefault(trained.kind, trained)) is not trained:
            raise InputError(f"{other.name} and {trained.name} are both {trained.kind} files. Pass one.")
    return by_kind


def fit_model(checkpoint: Checkpoint, weights: Sequence[Trained]) -> Checkpoint:
    """Put a fine-tuned encoder into the checkpoint, and check that every file was trained for the result."""
    encoder = one_of_each_kind(trained for trained in weights if trained.kind == "encoder").get("encoder")
    if encoder and checkpoint.tower_identity != encoder.identity:
        checkpoint = replace(checkpoint, tower=encoder.tensors, tower_identity=encoder.identity)
    for trained in weights:
        identity = checkpoint.base_identity if trained.kind == "encoder" else checkpoint.identity
        if trained.model_identity != identity:
            raise InputError(
                f"{trained.name} was trained for the model {trained.model} ({trained.model_identity[:8]}), not "
                f"{checkpoint.name} ({identity[:8]}). Use that model, with the same encoder, or train again."
            )
    return checkpoint


def describe_difference(stored: Iterable[str], given: Iterable[str]) -> str:
    """How two class lists differ, in a few words."""
    before, now = set(stored), set(given)
    sides = ("it has", sorted(before - now)), ("it lacks", sorted(now - before))
    parts = [f"{verb} {', '.join(names[:5])}{' and more' * (len(names) > 5)}" for verb, names in sides if names]
    return "; ".join(parts) or "their order or descriptions differ"
