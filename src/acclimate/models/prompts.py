"""Class names, their descriptions, and the templates that turn them into prompts."""

import functools
import runpy
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from acclimate.types import InputError

ClassesInput = Iterable[str] | Mapping[str, str | Iterable[str]]
Classes = dict[str, list[str]]

MAX_CLASSES = 100_000
MAX_TEXT_LENGTH = 2_000
DEFAULT_ENSEMBLE = "simple"
_CIFAR_QUALITIES = ("", "blurry ", "black and white ", "low contrast ", "high contrast ", "bad ", "good ")


def package_folder(name: str) -> Path:
    """Where a package's data is, found without importing the package and so PyTorch."""
    package = find_spec(name)
    if package is None or package.origin is None:
        raise ModuleNotFoundError(f"No module named {name!r}", name=name)
    return Path(package.origin).parent


@functools.cache
def open_clip_metadata() -> dict[str, Any]:
    """open_clip's templates and ImageNet class names."""
    return runpy.run_path(str(package_folder("open_clip") / "zero_shot_metadata.py"))


def distinct_labels(names: Mapping[str, str]) -> Classes:
    """Classes from names by id. A name that is used twice, as ImageNet's "missile" is, gets its id too."""
    uses = Counter(map(label_key, names.values()))
    return {name if uses[label_key(name)] == 1 else f"{name} ({key})": [name] for key, name in names.items()}


@functools.cache
def wordnet_ids(subset: str = "imagenet") -> list[str]:
    return (package_folder("timm") / "data" / "_info" / f"{subset}_synsets.txt").read_text().split()


def imagenet_names() -> dict[str, str]:
    return dict(zip(wordnet_ids(), open_clip_metadata()["IMAGENET_CLASSNAMES"], strict=True))


def ensembles() -> dict[str, list[str]]:
    """OpenAI's sets of templates, by name."""
    metadata = open_clip_metadata()
    return {
        "simple": [fill("{}") for fill in metadata["SIMPLE_IMAGENET_TEMPLATES"]],
        "imagenet": [fill("{}") for fill in metadata["OPENAI_IMAGENET_TEMPLATES"]],
        "cifar": [
            *(f"a {quality}photo of {article} {{}}." for article in ("a", "the") for quality in _CIFAR_QUALITIES),
            *(f"a photo of {article} {size} {{}}." for article in ("a", "the") for size in ("small", "big")),
        ],
        "photo": ["a photo of a {}."],
    }


def check_templates(templates: str | Iterable[str] | None) -> list[str]:
    """Each entry is an ensemble's name, or a text with `{}` where the class goes."""
    named = ensembles()
    expanded = []
    for template in [templates] if isinstance(templates, str) else list(templates or [DEFAULT_ENSEMBLE]):
        if template not in named and "{}" not in template:
            raise InputError(
                f"The template {template!r} has no {{}} for the class name. "
                f"Add one, or name an ensemble: {', '.join(named)}."
            )
        expanded += named.get(template) or [_tidy(template)]
    return expanded


def check_classes(classes: ClassesInput) -> Classes:
    """Map each label to its descriptions. A bare label describes itself."""
    if isinstance(classes, str):
        raise InputError(f"Give the classes as a list, such as ['cat', 'dog'], not as the text {classes!r}.")
    entries = list(classes.items() if isinstance(classes, Mapping) else ((label, label) for label in classes))
    if not 2 <= len(entries) <= MAX_CLASSES:
        raise InputError(
            f"Name from 2 to {MAX_CLASSES:,} classes, not {len(entries):,}. "
            "To find one kind of thing, add a class for what else may appear."
        )
    checked: Classes = {}
    seen: dict[str, str] = {}
    for typed, texts in entries:
        label = _tidy(typed)
        if (key := label_key(label)) in seen:
            raise InputError(f"The classes {seen[key]!r} and {label!r} are duplicates. Remove one of them.")
        seen[key] = label
        several = isinstance(texts, Iterable) and not isinstance(texts, str)
        checked[label] = [_tidy(text) for text in (texts if several else [texts])] or [label]
    return checked


def label_key(label: str) -> str:
    """What is left of a label for the model, which reads it without regard to case, width or underscores."""
    return " ".join(unicodedata.normalize("NFKC", label).replace("_", " ").casefold().rstrip(". ").split())


def fill(template: str, description: str) -> str:
    return template.replace("{}", description.replace("_", " "))


def _tidy(text: object) -> str:
    tidied = " ".join(text.replace("\ufeff", "").replace("\u200b", "").split()) if isinstance(text, str) else ""
    if not 0 < len(tidied) <= MAX_TEXT_LENGTH:
        raise InputError(
            f"Classes, descriptions and templates must be text of 1 to {MAX_TEXT_LENGTH:,} characters, "
            f"which allows for any prompt within the model's tokens. Change {text!r:.60}."
        )
    return unicodedata.normalize("NFC", tidied)
