"""The public object: images in, predictions out."""

from __future__ import annotations  # Or `inspect.signature` fails on names that only the type checker imports.

import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from acclimate import cache, methods
from acclimate.classifier import example_files
from acclimate.classifier.decision import Decision
from acclimate.classifier.export import STATE_FILE, write_bundle
from acclimate.classifier.guidance import Guidance, Tuition
from acclimate.classifier.inputs import Input, require_several, to_frame
from acclimate.classifier.loop import Loop
from acclimate.classifier.settings import ModelInput, Settings
from acclimate.classifier.state import State
from acclimate.classifier.teacher import Teacher
from acclimate.encoders import Encoder, converted_files, open_encoder
from acclimate.encoders.frames import Frame
from acclimate.encoders.read_ahead import encode_frames
from acclimate.imaging.decode import MAX_PIXELS
from acclimate.imaging.filters import NO_FILTER
from acclimate.methods import MethodInput
from acclimate.models.checkpoint import Checkpoint
from acclimate.models.heads import class_head, head_path
from acclimate.models.prompts import ClassesInput
from acclimate.teaching.examples import Example, Examples
from acclimate.tracking import Track, counted
from acclimate.types import Floats, Head, ImageError, InputError, Prediction

if TYPE_CHECKING:
    from acclimate.classifier.collection import Collection
    from acclimate.classifier.gradient_loop import GradientLoop


class Classifier:
    __doc__ = f"""Labels images from class names, adapts to them without labels, and learns from any that it is given.
    {Settings.__doc__}\
    examples: Labelled images: a folder per class, a CSV of paths and labels, or a saved state.
        clean_images: Unlabelled images like the model's training ones, for `eata`'s Fisher term.
        head: Class weights to use in place of those made from the text.
        encoder: The `.encoder` of another classifier of this model, to share in place of opening one.
    """

    def __init__(
        self,
        classes: ClassesInput | None = None,
        model: ModelInput = Settings.model,
        method: MethodInput = Settings.method,
        *,
        examples: example_files.ExamplesInput | None = None,
        clean_images: Iterable[Input] | None = None,
        head: Head | None = None,
        encoder: Encoder | None = None,
        **settings: Any,
    ) -> None:
        self.settings = Settings(classes=classes, model=model, method=method, **settings)
        if examples is not None:
            self.settings.require_forward("Teaching")
        if clean_images is not None and not hasattr(self.settings.method_class, "use_clean_images"):
            raise InputError(f"The method {self.method_name} would ignore the clean images. They are for eata.")
        cache.trim_once()
        self.checkpoint = self.settings.checkpoint
        self.classes = tuple(self.settings.descriptions)
        self.head = head or class_head(*self._head_recipe())
        if len(self.head.weights) != len(self.classes):
            raise InputError(f"The head has {len(self.head.weights)} rows for {len(self.classes)} classes.")
        if encoder and (self.settings.gradients or encoder.model_identity != self.checkpoint.identity):
            raise InputError("An encoder is shared only by forward-only methods on one model. Leave it out.")

        self.examples = Examples()
        self.decision = Decision(self.settings, self.head, self.examples)
        self.tuition = self._engage_teacher()
        self._guidance = Guidance(self.head, self.classes, self.examples, self.tuition)
        self._loop = self._gradient_loop(clean_images) if self.settings.gradients else self._forward_loop(encoder)
        self.method = self._loop.method
        if examples is not None:
            self.examples.add(example_files.read(examples, self))
        if not isinstance(model, Checkpoint):
            self.checkpoint.unload()

    @property
    def method_name(self) -> str:
        return self.settings.method_name

    @property
    def settled(self) -> bool:
        """Whether a state saved now would go on exactly as this classifier will."""
        return self._loop.settled

    def predict(self, image: Input, *, learn: bool = True, bgr: bool = False) -> Prediction:
        """Answer one image at the lowest latency. Raises ImageError if it cannot be read.

        The image is a path, a file's bytes, a PIL image, a row from `embed`, or a uint8 array: RGB, unless `bgr`
        says otherwise.
        """
        return self._loop.answer(self.frame(image, bgr=bgr), learn)

    def predict_many(self, images: Iterable[Input], *, learn: bool = True, bgr: bool = False) -> Iterator[Prediction]:
        """Answer images lazily and in order, at the highest throughput. A bad one gets `.error` set.

        Encoding reads ahead, but an image is learned from only as its prediction is handed out.
        """
        require_several(images)
        return self._loop.answer_all((self.frame(image, bgr=bgr) for image in images), learn)

    def embed(self, images: Iterable[Input], *, bgr: bool = False) -> Floats:
        """(n, d) float32 unit features from the frozen encoder. Raises ImageError on a bad image."""
        require_several(images)
        width, viewport = self.head.weights.shape[1], replace(self.settings.viewport, views=1)
        frames = (to_frame(image, self.encoder, viewport, width, bgr) for image in images)
        rows: list[Floats] = [np.empty((0, width), np.float32)]
        for index, features in enumerate(encode_frames(self.encoder, frames, NO_FILTER)):
            if isinstance(features, ImageError):
                raise ImageError(f"Image {index}: {features}") from features
            rows.append(features[:1])
        return np.concatenate(rows)

    def frame(self, image: Input, *, bgr: bool = False, max_pixels: int = MAX_PIXELS) -> Frame:
        """The image as the loop takes it. A file of more than `max_pixels` is refused undecoded."""
        return to_frame(image, self.encoder, self.settings.viewport, self.head.weights.shape[1], bgr, max_pixels)

    def teach(self, image: Input, label: str, *, bgr: bool = False) -> Example:
        """Give an example, or correct an answer. It counts from the next answer on, and is kept in `examples`."""
        self.settings.require_forward("Teaching")
        label = example_files.class_named(label, self.classes)
        feature = self._guidance.feature_of(self.frame(image, bgr=bgr))
        example = example_files.make_example(image, label, feature, self, bgr)
        self.examples.add([example])
        return example

    def contradictions(self) -> list[tuple[Example, Example]]:
        """Pairs of examples that look the same, but have different labels."""
        with self._loop.lock:
            return self._guidance.contradictions()

    def export_examples(self, path: str | os.PathLike[str]) -> int:
        """Write the examples as a folder per class, or as a `.csv` of paths. Returns how many had a picture."""
        return example_files.write(self.examples, Path(path))

    def collect(self, images: str | os.PathLike[str] | Iterable[Input], *, track: Track = counted) -> Collection:
        """Encode a folder, paths, images or (n, d) features once, to answer each in the light of all the others."""
        from acclimate.classifier.collection import Collection
        from acclimate.classifier.encoded_folder import EncodedFolder

        self.settings.require_forward("A collection")
        return Collection(self, EncodedFolder(self, images, track))

    def reset(self) -> None:
        """Forget what was learned from the stream. The examples stay."""
        with self._loop.lock:
            self.method.reset()
            self._guidance.reset()

    def state(self) -> State:
        """A copy of what `save` writes."""
        with self._loop.lock:
            guidance = self._guidance.state_dict()  # First, since the method too may take a last lesson.
            return State(
                self.settings.stored(),
                self.checkpoint.identity,
                self.head,
                self.settings.trained,
                self.method.state_dict(),
                guidance,
                list(self.examples),
            )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file that holds everything but the model, up to the last prediction handed out."""
        self.state().save(path)

    def export(self, folder: str | os.PathLike[str]) -> None:
        """Write a folder with the state and the model. `load` needs no network for it."""
        cached = [head_path(*self._head_recipe()), *converted_files(self.checkpoint)]
        write_bundle(Path(folder), self.checkpoint, self.state(), cached)

    @classmethod
    def load(cls, saved: str | os.PathLike[str] | State, *, keep_scene: bool = False, **changes: Any) -> Classifier:
        """Continue from what `save` or `export` wrote. `changes` are the constructor's arguments.

        They may set the runtime, the thresholds, more examples or a moved model. With `keep_scene` they may set
        other classes too: the examples stay, and `auto` keeps its filter and the images that it remembers.
        """
        if not isinstance(saved, State) and os.path.isdir(saved):
            changes.setdefault("model", Path(saved).resolve())
            saved = Path(saved) / STATE_FILE
        state = saved if isinstance(saved, State) else State.load(saved)
        parts = {name: changes.pop(name, None) for name in ("clean_images", "head", "encoder")}
        more_examples = changes.pop("examples", None)
        settings = state.settings_with(changes)
        state.require_fit(settings, keep_scene)
        same_classes = state.has_classes_of(settings)
        if same_classes:
            parts["head"] = parts["head"] or state.head

        classifier = cls(**settings.arguments(), **parts)
        if same_classes:
            classifier.method.load_state_dict(state.learned)
        elif isinstance(classifier.method, methods.Method):
            classifier.method.load_scene(state.learned)
        classifier._guidance.load_state_dict(state.guidance, same_classes)
        classifier.examples.add(state.examples)
        if more_examples is not None:
            settings.require_forward("Teaching")
            classifier.examples.add(example_files.read(more_examples, classifier))
        return classifier

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process gets the state, and opens the model for itself."""
        return _reopen, (self.state(), self.settings.unstored())

    def __repr__(self) -> str:
        shown = ", ".join(map(repr, self.classes[:5]))
        more = f" and {len(self.classes) - 5:,} more" if len(self.classes) > 5 else ""
        return (
            f"<Classifier of {shown}{more}: {self.checkpoint.name}, {self.method_name}, "
            f"{len(self.examples):,} examples, {self.encoder}>"
        )

    def _head_recipe(self) -> tuple[Checkpoint, dict[str, list[str]], list[str], Floats | None]:
        prompts = self.settings.trained_prompts
        context = prompts.tensors["context"] if prompts else None
        return self.checkpoint, self.settings.descriptions, self.settings.all_templates, context

    def _engage_teacher(self) -> Tuition | None:
        settings = self.settings
        if settings.teacher is None:
            return None
        teacher = settings.teacher
        if not isinstance(teacher, Teacher):
            teacher = Teacher(teacher, device=settings.device, threads=settings.threads)
        return Tuition(teacher, teacher.head(settings.descriptions, settings.all_templates), settings.teacher_share)

    def _open_encoder(self) -> Encoder:
        settings = self.settings
        runtime = settings.precision, settings.device, settings.threads, settings.batch_size
        return open_encoder(self.checkpoint, *runtime, gradients=settings.gradients)

    def _forward_loop(self, shared_encoder: Encoder | None) -> Loop:
        settings = self.settings
        weights = settings.method_weights.tensors_for(self.classes) if settings.method_weights else None
        # The method comes first, so that a bad option is found before any conversion.
        method = methods.create(settings.method, self.head, weights=weights, **settings.method_options)
        self.encoder = shared_encoder or self._open_encoder()
        return Loop(method, self.encoder, settings.views, self._guidance, self.decision)

    def _gradient_loop(self, clean_images: Iterable[Input] | None) -> GradientLoop:
        from acclimate.classifier.gradient_loop import GradientLoop

        self.encoder = self._open_encoder()
        loop = GradientLoop(self.settings, self.encoder, self.head, self.decision)
        if clean_images is not None:
            require_several(clean_images)
            loop.use_clean_images(map(self.frame, clean_images))
        return loop


def _reopen(state: State, changes: dict[str, Any]) -> Classifier:
    return Classifier.load(state, **changes)
