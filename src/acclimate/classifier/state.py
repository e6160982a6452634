"""A classifier as a file: how it was set up, its head, its trained weights, its examples and what it has learned."""

import os
from dataclasses import dataclass
from typing import Any

from acclimate import methods
from acclimate.classifier.settings import Settings
from acclimate.models.trained import Trained, describe_difference
from acclimate.storage import Stored, checksum
from acclimate.teaching.examples import Example, from_arrays, to_arrays
from acclimate.types import Head, InputError, Tensors

_KIND = "state"


@dataclass(frozen=True, eq=False)
class State:
    """`settings` are a Classifier's keyword arguments. `progress` is a job's place in its input and output.

    `learned` is the method's own. `guidance` is what examples and a teacher need to know of the stream.
    """

    settings: dict[str, Any]
    model_identity: str
    head: Head
    weights: list[Trained]
    learned: Tensors
    guidance: Tensors
    examples: list[Example]
    progress: dict[str, Any] | None = None
    name: str = "The state"

    @property
    def content(self) -> str:
        """Changes whenever the file would."""
        taught = [(example.id, example.label, example.path) for example in self.examples]
        return checksum(self.learned, checksum(self.guidance), taught, self.settings, self.progress)

    def save(self, path: str | os.PathLike[str]) -> None:
        files = [trained.to_stored() for trained in self.weights]
        example_arrays, example_records = to_arrays(self.examples)
        groups = {"head": {"weights": self.head.weights}, "learned": self.learned, "guidance": self.guidance}
        groups |= {"examples": example_arrays} | {file.kind: file.tensors for file in files}
        tensors = {f"{group}/{name}": array for group, arrays in groups.items() for name, array in arrays.items()}
        metadata = self.settings | {
            "model_identity": self.model_identity,
            "progress": self.progress,
            "head": self.head.settings,
            "weights": {file.kind: file.metadata for file in files},
            "examples": example_records,
        }
        Stored(_KIND, tensors, metadata).write(path)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> State:
        stored = Stored.read(path)
        if stored.kind != _KIND:
            raise InputError(f"{path} holds trained weights ({stored.kind}), not a state. Pass it as weights.")

        def group(name: str) -> Tensors:
            prefix = f"{name}/"
            return {key.removeprefix(prefix): array for key, array in stored.tensors.items() if key.startswith(prefix)}

        settings = dict(stored.metadata)
        model_identity, progress = settings.pop("model_identity"), settings.pop("progress", None)
        head = Head(group("head")["weights"], **settings.pop("head"))
        weights = [
            Trained.from_stored(Stored(kind, group(kind), metadata), str(path))
            for kind, metadata in settings.pop("weights").items()
        ]
        examples = from_arrays(group("examples"), settings.pop("examples", []))
        learned = group("learned")
        if stored.version == 1:
            settings, learned = _from_format_1(settings, learned, head)
        return cls(settings, model_identity, head, weights, learned, group("guidance"), examples, progress, str(path))

    def settings_with(self, changes: dict[str, Any]) -> Settings:
        """The stored settings under the caller's changes.

        An option or a framing that is not named is the state's own.
        """
        if "method" not in changes and self.settings["method"] not in methods.REGISTRY:
            raise InputError(
                f"{self.name} was saved with the method {self.settings['method']:.200}, which is not built in. "
                "A state never imports code by itself, so name that method to open it."
            )
        merged: dict[str, Any] = {**self.settings, "weights": self.weights, **changes}
        named_options = methods.check_options(merged["method"], dict(changes.get("options") or {}))
        same_method = methods.name_of(merged["method"]) == self.settings["method"]
        merged["options"] = self.settings["options"] | named_options if same_method else named_options
        merged["framing"] = merged["framing"] or self.settings["framing"]
        return Settings(**merged)

    def has_classes_of(self, settings: Settings) -> bool:
        return list(self.settings["classes"].items()) == list(settings.descriptions.items())

    def require_fit(self, settings: Settings, keep_scene: bool) -> None:
        """Refuse settings under which what was learned would mean something else."""
        if difference := self._difference(settings):
            raise InputError(f"{self.name} was saved with {difference}. Use the same settings, or another file.")
        if self.has_classes_of(settings) or (keep_scene and not settings.gradients):
            return
        difference = describe_difference(self.settings["classes"], settings.descriptions)
        keeping = ", or keep its examples and what it learned about the scene with --keep-scene"
        raise InputError(
            f"{self.name} was saved with other classes: {difference}. "
            f"Use the same classes or another file{'' if settings.gradients else keeping}."
        )

    def _difference(self, settings: Settings) -> str | None:
        mine, theirs = self.settings, settings.stored()
        if self.model_identity != settings.checkpoint.identity:
            return (
                f"the model {mine['model']} ({self.model_identity[:8]}), "
                f"not {theirs['model']} ({settings.checkpoint.identity[:8]})"
            )
        for key in ("method", "templates", "views", "framing", "region"):
            if mine[key] != theirs[key]:
                return f"{key} {mine[key]!s:.200}, not {theirs[key]!s:.200}"
        for key, value in mine["options"].items():
            if value != theirs["options"].get(key):
                return f"the option {key}={value}, not {theirs['options'].get(key)}"
        if {file.identity for file in self.weights} != {file.identity for file in settings.trained}:
            return "other trained weights"
        return None


def _from_format_1(settings: dict[str, Any], learned: Tensors, head: Head) -> tuple[dict[str, Any], Tensors]:
    """Its features came from the central square."""
    options, learned = methods.lookup(settings["method"]).from_format_1(settings["options"], learned, head)
    return settings | {"options": options, "framing": "centre", "region": None, "reject_unknown": False}, learned
