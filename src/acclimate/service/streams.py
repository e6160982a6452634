"""The named streams of a service, each with its own classes, examples and state."""

import math
import re
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from typing import Any, Literal

from acclimate.classifier import Classifier, example_files
from acclimate.classifier.autosave import SECONDS_BETWEEN_SAVES, StateFile, in_background
from acclimate.classifier.settings import Settings
from acclimate.classifier.state import State
from acclimate.encoders import open_encoder
from acclimate.imaging.decode import decode
from acclimate.imaging.viewport import check_region
from acclimate.live.monitor import Monitor
from acclimate.models.prompts import Classes, ClassesInput, check_classes
from acclimate.service.frames import RecentFrames
from acclimate.service.lanes import InLanes
from acclimate.service.limits import Limits, RefusedError
from acclimate.service.stream import Stream
from acclimate.storage import remove_leftovers, sole_writer
from acclimate.teaching.examples import Example
from acclimate.types import InputError

NAME = r"[a-z0-9][a-z0-9_-]{0,63}"  # Safe as a file's name on any system, in a topic, and as a metric's label.
OnChange = Literal["refuse", "keep-scene", "forget"]
OWN_SETTINGS = ("min_confidence", "min_similarity", "reject_unknown", "region")
"""What a stream can set for itself, beside its classes."""
_RUNTIME = ("precision", "device", "threads", "batch_size")


def check_name(name: str) -> str:
    if not re.fullmatch(NAME, name):
        raise InputError("A name is 1 to 64 small letters, digits, - and _. Choose another.")
    return name


def is_region(name: str) -> bool:
    """A camera's region is the stream CAMERA.REGION. No other stream's name has a dot."""
    return "." in name


class Streams:
    """`settings` are a Classifier's, for every stream. With a `folder`, each stream has a state file in it.

    A temporary stream has none, and gives way to newer ones. Each tab of the page tries its classes in one.
    """

    def __init__(
        self, folder: Path | None = None, limits: Limits | None = None, reuse: bool = True, **settings: Any
    ) -> None:
        self.folder, self.limits, self._reuse, self._settings = folder, limits or Limits(), reuse, settings
        self.defaults = Settings(**settings)
        self.method = self.defaults.method_name
        if self.defaults.gradients:
            raise InputError(f"Streams share one encoder, which {self.method} would change. Use `acclimate watch`.")
        self.checkpoint = self.defaults.checkpoint
        self.by_name: dict[str, Stream] = {}
        self.recent = RecentFrames(self.limits)
        self._changing = threading.RLock()

    @contextmanager
    def running(self, checkpoint_seconds: float = SECONDS_BETWEEN_SAVES, busy: bool = False) -> Iterator[Streams]:
        """Load the stored streams, save them on a timer, and save them once more at the end.

        `busy` says that cameras will keep the encoder at work.
        """
        with ExitStack() as stack:
            if self.folder:
                stack.enter_context(sole_writer(self.folder / "streams"))
            runtime = {key: self._settings[key] for key in _RUNTIME if key in self._settings}
            encoder = open_encoder(self.checkpoint, **runtime)
            self.encoder = InLanes(encoder) if busy else encoder
            for path in sorted(self.folder.glob("*.safetensors")) if self.folder else ():
                if re.fullmatch(NAME, path.stem):
                    self._load(path)
            stack.callback(self.save)
            stack.enter_context(in_background(self._save_those_due, checkpoint_seconds))
            yield self

    def get(self, name: str) -> Stream:
        if stream := self.by_name.get(name):
            return stream
        raise RefusedError(404, f"There is no stream {name}. Create it with PUT /streams/{name}.")

    def put(
        self,
        name: str,
        classes: ClassesInput | None = None,
        on_change: OnChange = "refuse",
        must_save: bool = True,
        examples: Path | None = None,
        temporary: bool = False,
        **own: Any,
    ) -> bool:
        """Create a stream, or change the settings that are named. Returns whether it is new."""
        check_name(name)
        named = self._check_classes(classes)
        with self._changing:
            old = self.by_name.get(name)
            if old is None and not temporary:
                self._require_room()
            state = old.classifier.state() if old else None
            other_classes = bool(state and named and list(named.items()) != list(state.settings["classes"].items()))
            if other_classes and on_change == "refuse":
                raise RefusedError(
                    409,
                    f"The stream {name} has other classes. To change them, set on_change to keep-scene or forget "
                    "(at the start of the service, pass --keep-scene).",
                )
            if state:
                own = {key: state.settings[key] for key in OWN_SETTINGS} | own
                named = named or state.settings["classes"]
            classifier = self._classifier(state, classes=named, examples=examples, **own)
            if other_classes and on_change == "forget":
                classifier.reset()
            temporary = old.temporary if old else temporary
            file = None if temporary else self._file(name)
            self._install(name, Stream(self._monitor(classifier), file, temporary=temporary), must_save)
            if temporary and old is None:
                self._admit_temporary(classifier)
        return old is None

    def put_region(
        self,
        name: str,
        classes: Classes | None,
        *,
        hold_seconds: float,
        bytes_a_day: float = math.inf,
        must_save: bool = True,
        **own: Any,
    ) -> Stream:
        """Make or replace a region's stream, from its state if it has one. All its settings come from the caller."""
        named = self._check_classes(classes)
        with self._changing:
            old, file = self.by_name.get(name), self._file(name)
            state = old.classifier.state() if old else _read(file.path) if file and file.path.exists() else None
            classifier = self._classifier(state, classes=named, **own)
            stream = Stream(self._monitor(classifier, hold_seconds), file, bytes_a_day)
            self._install(name, stream, must_save)
        return stream

    def reset(self, name: str) -> None:
        """The examples stay."""
        with self._changing:
            stream = self.get(name)
            stream.classifier.reset()
            stream.monitor = self._monitor(stream.classifier, stream.monitor.hold_seconds)
            stream.save()

    def delete(self, name: str) -> None:
        with self._changing, (stream := self.get(name)).lock:
            if stream.file:
                stream.file.path.unlink(missing_ok=True)
            stream.file = None
            del self.by_name[name]
            self.recent.forget(name)

    def teach(self, name: str, file: bytes, label: str) -> Example:
        with self._changing_examples(name) as classifier:
            label = example_files.class_named(label, classifier.classes)
            side = classifier.settings.viewport.needed_side(self.encoder.preprocessing)
            return classifier.teach(decode(file, needed_side=side, max_pixels=self.limits.pixels), label)

    def example(self, name: str, example_id: str) -> Example:
        if example := self.get(name).classifier.examples.get(example_id):
            return example
        raise RefusedError(404, f"There is no example {example_id:.80}. List them with GET /streams/{name}/examples.")

    def remove_example(self, name: str, example_id: str) -> None:
        with self._changing_examples(name) as classifier:
            classifier.examples.remove(self.example(name, example_id))

    def save(self) -> None:
        for stream in list(self.by_name.values()):
            stream.save_in_passing()

    def _save_those_due(self) -> None:
        for stream in list(self.by_name.values()):
            stream.save_if_due()

    @contextmanager
    def _changing_examples(self, name: str) -> Iterator[Classifier]:
        """The change is on disk when the block ends, or else it is undone."""
        with self._changing, (stream := self.get(name)).lock:
            examples = stream.classifier.examples
            before = list(examples)
            yield stream.classifier
            try:
                stream.save()
            except RefusedError:
                examples.clear()
                examples.add(before)
                raise

    def _require_room(self) -> None:
        lasting = [name for name, stream in self.by_name.items() if not (stream.temporary or is_region(name))]
        if len(lasting) >= self.limits.streams:
            raise RefusedError(429, f"There are {self.limits.streams} streams already. Delete one first.")

    def _admit_temporary(self, classifier: Classifier) -> None:
        """It gets the examples of the stream `default`, and the one that was used longest ago makes room."""
        default = self.by_name.get("default")
        if default and default.classifier.settings.viewport == classifier.settings.viewport:
            classifier.examples.add(default.classifier.examples)
        used = {name: stream.last_used for name, stream in self.by_name.items() if stream.temporary}
        if len(used) > self.limits.temporary_streams:
            self.delete(min(used, key=used.__getitem__))

    def _check_classes(self, classes: ClassesInput | None) -> Classes | None:
        named = None if classes is None else check_classes(classes)
        if named and sum(map(len, named.values())) > self.limits.classes:
            raise RefusedError(413, f"A stream takes at most {self.limits.classes:,} classes and descriptions.")
        return named

    def _load(self, path: Path) -> None:
        state = _read(path)
        # A setting on the command line wins over a stored one.
        stored = {key: state.settings[key] for key in OWN_SETTINGS if key not in self._settings}
        classifier = self._classifier(state, classes=state.settings["classes"], **stored)
        self.by_name[path.stem] = Stream(self._monitor(classifier), StateFile(path))

    def _classifier(self, state: State | None, examples: Path | None = None, **own: Any) -> Classifier:
        """It goes on from the state as far as the settings allow, and always with the state's examples."""
        settings: dict[str, Any] = {**self.defaults.arguments(), "model": self.checkpoint, "encoder": self.encoder}
        settings |= own
        try:
            if state is None:
                classifier = Classifier(**settings)
            elif check_region(settings["region"]) == check_region(state.settings["region"]):
                classifier = Classifier.load(state, keep_scene=True, **settings)
            else:
                classifier = Classifier(**settings)
                classifier.examples.add(example_files.encode_again(state.examples, classifier))
        finally:
            self.checkpoint.unload()
        if examples:
            classifier.examples.add(example_files.read(examples, classifier))
        return classifier

    def _file(self, name: str) -> StateFile | None:
        return StateFile(self.folder / f"{name}.safetensors") if self.folder else None

    def _monitor(self, classifier: Classifier, hold_seconds: float | None = None) -> Monitor:
        return Monitor(classifier, reuse=self._reuse, hold_seconds=hold_seconds, max_pixels=self.limits.pixels)

    def _install(self, name: str, new: Stream, must_save: bool = True) -> None:
        """The new stream is on disk before it is served, and the old one can no longer overwrite it.

        Without `must_save`, as when the service starts, a full disk is only reported.
        """
        old = self.by_name.get(name)
        with old.lock if old else nullcontext():
            if must_save:
                new.save()
            else:
                new.save_in_passing()
            if old:
                old.file = None
            self.by_name[name] = new


def _read(path: Path) -> State:
    remove_leftovers(path)
    return State.load(path)
