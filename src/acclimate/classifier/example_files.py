"""Make examples from images, read them from a folder, a CSV or a state, and write them back."""

import difflib
import logging
import os
from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from acclimate.classifier.inputs import is_features, read_later
from acclimate.classifier.state import State
from acclimate.datasets.dataset import file_reader, some
from acclimate.datasets.feature_cache import FeatureCache, file_frame
from acclimate.datasets.table import labelled_paths
from acclimate.encoders.frames import Frame, PixelFrame
from acclimate.encoders.read_ahead import encode_frames
from acclimate.imaging.filters import NO_FILTER
from acclimate.imaging.thumbnails import thumbnail
from acclimate.models.prompts import label_key
from acclimate.outputs.sorting import UNSURE, folder_names
from acclimate.outputs.table import open_table
from acclimate.sources.files import ImageFiles, is_hidden
from acclimate.storage import replacing, require_writable
from acclimate.teaching.examples import Example, content_id, require_room
from acclimate.types import Floats, ImageError, InputError

if TYPE_CHECKING:
    from acclimate.classifier.classifier import Classifier

logger = logging.getLogger(__name__)

ExamplesInput = str | os.PathLike[str] | Iterable[Example]


def class_named(label: str, classes: Sequence[str]) -> str:
    """The class's own spelling of a label, which may differ in case or spacing."""
    if label in classes:
        return label
    by_key = {label_key(name): name for name in classes}
    key = label_key(str(label))
    if key not in by_key:
        close = difflib.get_close_matches(key, by_key, cutoff=0.4) or list(by_key)[:3]
        raise InputError(
            f"{label!r:.80} is not one of the classes. Use one of them, such as "
            f"{', '.join(by_key[name] for name in close)}, or add it to them."
        )
    return by_key[key]


def make_example(image: Any, label: str, feature: Floats, classifier: Classifier, bgr: bool = False) -> Example:
    if isinstance(image, str | os.PathLike):
        return _file_example(Path(image), label, feature)
    if is_features(image) or isinstance(image, Frame):
        return Example(content_id(feature.tobytes()), label, feature)
    side = classifier.settings.viewport.needed_side(classifier.encoder.preprocessing)
    jpeg = thumbnail(image, side, bgr)
    return Example(content_id(jpeg), label, feature, jpeg=jpeg)


def read(source: ExamplesInput, classifier: Classifier) -> list[Example]:
    """Examples of other classes are kept and reported, since the class list may change again."""
    if not isinstance(source, str | os.PathLike):
        return _require_examples(source)
    path = Path(source).expanduser()
    if path.suffix == ".safetensors":
        examples = _from_state(State.load(path), classifier)
    elif path.is_dir():
        examples = _from_files(_in_class_folders(path, classifier.classes), classifier)
    elif path.is_file():
        examples = _from_files(labelled_paths(path), classifier)
    else:
        raise InputError(f"There is no {path}. Give the examples as a folder per class, or a CSV of paths and labels.")
    _check_labels(path, examples, classifier.classes)
    return examples


def write(examples: Sequence[Example], path: Path) -> int:
    """Nothing that is already in a folder is replaced. Returns how many examples had a picture to write."""
    if path.suffix.lower() == ".csv":
        return _write_table(list(examples), path)
    return len(_write_pictures(list(examples), path))


def _file_example(path: Path, label: str, feature: Floats) -> Example:
    content = file_reader(path)()
    return Example(content_id(content), label, feature, path=os.path.abspath(path))


def _require_examples(source: Any) -> list[Example]:
    examples = list(source) if isinstance(source, Iterable) else [source]
    if not all(isinstance(example, Example) for example in examples):
        raise InputError("Give examples as the path of a folder, a CSV or a state. For images in memory, use `teach`.")
    return examples


def _in_class_folders(folder: Path, classes: Sequence[str]) -> list[tuple[Path, str]]:
    """Folders are named as `--sort-into` names them, so a sorted folder that was put right can be read back."""
    labels = {name: label for label, name in folder_names(classes).items()}
    labelled = []
    for subfolder in sorted(folder.iterdir()):
        if subfolder.is_dir() and subfolder.name != UNSURE and not is_hidden(subfolder.name):
            label = labels.get(subfolder.name, subfolder.name)
            labelled += [(Path(file), label) for file in ImageFiles([subfolder]) if os.path.isfile(file)]
    if not labelled:
        raise InputError(f"{folder} holds no examples. Put each class's images in a subfolder with its name.")
    return labelled


def _from_files(labelled: list[tuple[Path, str]], classifier: Classifier) -> list[Example]:
    require_room(len(labelled))
    viewport = replace(classifier.settings.viewport, views=1)
    examples, unreadable = [], []
    with closing(FeatureCache(classifier.encoder)) as cache:
        frames = (file_frame(cache, path, read_later(path, viewport), viewport.key) for path, _ in labelled)
        for (path, label), outcome in zip(labelled, encode_frames(cache.encoder, frames, NO_FILTER), strict=True):
            if isinstance(outcome, ImageError):
                unreadable.append(f"{path} ({outcome})")
            else:
                examples.append(_file_example(path, label, outcome[0]))
    if not examples:
        raise InputError(f"None of the examples can be read: {some(unreadable)}. Check the paths.")
    if unreadable:
        logger.warning("Skipped %s unreadable examples: %s", f"{len(unreadable):,}", some(unreadable))
    _report_double_labels(examples)
    return examples


def _report_double_labels(examples: Sequence[Example]) -> None:
    """Only the last label of a file is kept, so such a contradiction would otherwise go unseen."""
    first_seen: dict[str, Example] = {}
    doubled = []
    for example in examples:
        first = first_seen.setdefault(example.id, example)
        if label_key(first.label) != label_key(example.label):
            doubled.append(f"{first.path} is {first.label}, but {example.path} is {example.label}")
    if doubled:
        logger.warning("Examples contradict each other, and the last label of each counts: %s", some(doubled))


def _from_state(state: State, classifier: Classifier) -> list[Example]:
    """Under another model, framing or region, the examples are encoded again from their pictures."""
    own = classifier.settings.stored()
    same_view = all(state.settings[key] == own[key] for key in ("framing", "region"))
    if same_view and state.model_identity == classifier.checkpoint.identity:
        return state.examples
    return encode_again(state.examples, classifier)


def encode_again(examples: Sequence[Example], classifier: Classifier) -> list[Example]:
    """The same examples, with the features that this classifier gives their pictures."""
    lost = [example.path or example.id for example in examples if example.content() is None]
    if lost:
        raise InputError(
            f"These examples have no picture to encode for another model, framing or region: {some(lost)}. "
            "Put their files back, or remove them."
        )
    features = classifier.embed(example.content() or b"" for example in examples)
    return [replace(example, feature=feature) for example, feature in zip(examples, features, strict=True)]


def example_frame(example: Example, classifier: Classifier) -> PixelFrame | None:
    """A frame of the example's picture, if it has one."""
    content = example.content()
    return (
        None if content is None else PixelFrame(classifier.encoder, read_later(content, classifier.settings.viewport))
    )


def _check_labels(path: Path, examples: Sequence[Example], classes: Sequence[str]) -> None:
    keys = set(map(label_key, classes))
    labels = sorted({example.label for example in examples})
    strangers = [label for label in labels if label_key(label) not in keys]
    if labels and strangers == labels:
        raise InputError(
            f"None of the labels in {path} is one of the classes: {some(strangers)}. Rename them, or add those classes."
        )
    if strangers:
        logger.warning("The examples of %s do not count, as those are not among the classes", some(strangers))


def _write_pictures(examples: list[Example], folder: Path) -> dict[str, Path]:
    """The file that each example became, by id."""
    require_writable(folder / UNSURE / "image")
    names = folder_names(dict.fromkeys(example.label for example in examples))
    written = {}
    for example in examples:
        if (content := example.content()) is None:
            continue
        original = Path(example.path or "frame.jpg")
        target = folder / names[example.label] / f"{original.stem[:40]}-{example.id}{original.suffix}"
        if not target.exists():
            with replacing(target) as temporary:
                temporary.write_bytes(content)
        written[example.id] = target
    return written


def _write_table(examples: list[Example], path: Path) -> int:
    """Examples from files are listed by their paths. The others' pictures go into a folder beside the table."""
    require_writable(path)
    from_memory = _write_pictures([example for example in examples if example.jpeg], path.with_suffix(""))
    count = 0
    with open_table(path, ["source", "label"]) as write_row:
        for example in examples:
            if example.id in from_memory:
                source = os.path.relpath(from_memory[example.id], path.parent)
            elif example.path:
                source = example.path
            else:
                continue
            write_row({"source": source, "label": example.label})
            count += 1
    return count
