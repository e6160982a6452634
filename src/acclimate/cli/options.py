"""Options that several commands share. One that is left out gets the library's own default."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from acclimate.cli.terminal import say
from acclimate.models.checkpoint import DEFAULT_MODEL, MODELS
from acclimate.models.class_lists import parse_classes, read_classes
from acclimate.models.prompts import DEFAULT_ENSEMBLE, Classes
from acclimate.types import InputError

if TYPE_CHECKING:
    from acclimate.classifier import Classifier
    from acclimate.classifier.state import State

_CONTRADICTIONS_SHOWN = 5

ClassList = Annotated[list[str] | None, Option("--classes", help="Class names between commas: cat,dog.")]
ClassesFile = Annotated[
    Path | None, Option(help="One class per line, or a .json mapping from each label to its descriptions.")
]
Templates = Annotated[
    list[str] | None,
    Option(
        "--template",
        help="A prompt with {} for the class, or an ensemble: simple, imagenet, cifar, photo. Repeatable. "
        f"Default: {DEFAULT_ENSEMBLE}.",
    ),
]
Model = Annotated[
    str | None, Option(help=f"{', '.join(MODELS)}, hf-hub:ID, timm:NAME or a folder. Default: {DEFAULT_MODEL}.")
]
Method = Annotated[str | None, Option(help="See `acclimate info`. Default: auto.")]
Top = Annotated[int, Option(min=1, help="Report this many classes for each image.")]
Fps = Annotated[float | None, Option(help="At most this many frames for each second of video. Default: all.")]
StateFile = Annotated[Path | None, Option(help="Keep what is learned in this file, from run to run.")]
Host = Annotated[str, Option(help="The address to listen on. Any but loopback needs a token.")]
Port = Annotated[int, Option(min=0, max=65_535, help="0 takes a free one.")]
KeepScene = Annotated[
    bool, Option("--keep-scene", help="Accept a state with other classes, and keep its examples and its scene.")
]
CheckpointSeconds = Annotated[float, Option(min=0.1, max=86_400, help="Seconds between writes of the state.")]
Ray = Annotated[str | None, Option(metavar="local|ADDRESS", help="Work on a Ray cluster. --threads is per task.")]
EveryFrame = Annotated[bool, Option("--every-frame", help="Encode frames that have not changed, too.")]
MethodOptions = Annotated[
    list[str] | None, Option("--option", metavar="KEY=VALUE", help="A method's option. Repeatable.")
]
Weights = Annotated[list[Path] | None, Option(help="A file that `acclimate train` wrote. Repeatable.")]
Views = Annotated[int | None, Option(help="Augmented views per image; the TDA paper uses 64. Default: 1.")]
ExamplesPath = Annotated[
    Path | None, Option(help="Labelled images to learn from: a folder per class, or a CSV of paths and labels.")
]
TeacherModel = Annotated[
    str | None, Option(metavar="MODEL", help="A larger model to ask about a few images, such as ViT-B-16-SigLIP.")
]
TeacherShare = Annotated[float | None, Option(help="The share of images that the teacher may see. Default: 0.1.")]
RejectUnknown = Annotated[
    bool, Option("--reject-unknown", help="Give no label to a picture that shows none of the classes.")
]
Region = Annotated[
    str | None, Option(metavar="LEFT,TOP,RIGHT,BOTTOM", help="Look only there. Fractions of the frame, from 0 to 1.")
]
Framing = Annotated[
    str | None, Option(help="whole, centre for the central square, or squash. Default: whole, or that of a state.")
]
MinConfidence = Annotated[float | None, Option(help="Abstain below this probability.")]
MinSimilarity = Annotated[float | None, Option(help="Abstain below this cosine with the nearest class.")]
Precision = Annotated[str | None, Option(help="auto, int8, bf16, fp16 or fp32. Default: auto.")]
Device = Annotated[str | None, Option(help="auto, cpu, cuda or cuda:N. Default: auto.")]
Threads = Annotated[int | None, Option(help="CPU threads. Default: all cores.")]
BatchSize = Annotated[
    int | None, Option(help="Images encoded at once. Default: 4 per core, or 64 on a GPU or with gradients.")
]
DataRoot = Annotated[Path | None, Option(help="Where benchmarks given by name are. Default: this folder.")]


def _classifier_options(
    classes: ClassList = None,
    classes_file: ClassesFile = None,
    examples: ExamplesPath = None,
    teacher: TeacherModel = None,
    teacher_share: TeacherShare = None,
    reject_unknown: RejectUnknown = False,
    min_confidence: MinConfidence = None,
    min_similarity: MinSimilarity = None,
    region: Region = None,
    framing: Framing = None,
    method: Method = None,
    option: MethodOptions = None,
    weights: Weights = None,
    template: Templates = None,
    views: Views = None,
    model: Model = None,
    precision: Precision = None,
    device: Device = None,
    threads: Threads = None,
    batch_size: BatchSize = None,
) -> Chosen:
    settings = dict(locals())
    for name in ("classes_file", "option", "template"):
        del settings[name]
    settings["classes"] = chosen_classes(classes, classes_file)
    settings |= {"options": parse_options(option) or None, "templates": template}
    settings["reject_unknown"] = reject_unknown or None
    return Chosen(given(**settings), [path for path in (classes_file, examples, *(weights or ())) if path])


@dataclass(frozen=True)
class Chosen:
    """The Classifier's arguments that were given on the command line, and the files that they name."""

    settings: dict[str, Any]
    files: list[Path]

    def require_classes(self) -> None:
        """Only a model that may have classes of its own needs none."""
        if "classes" not in self.settings and self.settings.get("model", DEFAULT_MODEL) in MODELS:
            raise InputError("Name the classes, with --classes cat,dog or with --classes-file.")

    def with_live_teacher(self) -> Chosen:
        """For a camera, whose answers must never wait for the teacher."""
        from acclimate.classifier.teacher import Teacher

        if "teacher" not in self.settings:
            return self
        teacher = Teacher(self.settings["teacher"], in_background=True, device=self.settings.get("device", "auto"))
        return Chosen(self.settings | {"teacher": teacher}, self.files)

    def open(self, state: State | Path | None = None, keep_scene: bool = False, **more: Any) -> Classifier:
        """Afresh, or from a state. The command says how to run: what it leaves out is the default, not the state's."""
        from acclimate.classifier import Classifier
        from acclimate.classifier.settings import Settings

        if state is None:
            return Classifier(**self.settings, **more)
        defaults = {field.name: field.default for field in fields(Settings)}
        return Classifier.load(state, keep_scene=keep_scene, **(defaults | self.settings), **more)


def with_classifier_options(*left_out: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Give a command the options that set up a Classifier. They reach it as its first argument, a `Chosen`."""
    shared = inspect.signature(_classifier_options).parameters
    added = [parameter for name, parameter in shared.items() if name not in left_out]

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(command)
        def run(**arguments: Any) -> None:
            chosen = _classifier_options(**{parameter.name: arguments.pop(parameter.name) for parameter in added})
            command(chosen, **arguments)

        _, *own = inspect.signature(command).parameters.values()
        required = [parameter for parameter in own if parameter.default is parameter.empty]
        # The classes come first in the help, then what the command does, then the rest.
        parameters = [*required, *added[:2], *own[len(required) :], *added[2:]]
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return run

    return decorate


def given(**arguments: Any) -> dict[str, Any]:
    return {name: value for name, value in arguments.items() if value is not None}


def chosen_classes(typed: list[str] | None, file: Path | None) -> Classes | None:
    if typed and file:
        raise InputError("Give either --classes or --classes-file, not both.")
    return read_classes(file) if file else parse_classes(",".join(typed)) if typed else None


def require_apart(output: Path, *inputs: Path | None) -> None:
    if any(path and path.resolve() == output.resolve() for path in inputs):
        raise InputError(f"The output would replace {output}, which is also an input. Give it another name.")


def parse_options(pairs: list[str] | None) -> dict[str, str]:
    options = {}
    for pair in pairs or ():
        key, equals, value = pair.partition("=")
        if not equals:
            raise InputError(f"Write --option as KEY=VALUE, such as alpha=2, not {pair!r}.")
        options[key.strip()] = value.strip()
    return options


def names(typed: list[str] | None) -> list[str] | None:
    """Values between commas, from an option that may also be repeated."""
    return [name.strip() for name in ",".join(typed).split(",") if name.strip()] if typed else None


def whole_numbers(option: str, typed: list[str] | None) -> list[int] | None:
    try:
        return [int(name) for name in names(typed) or ()] if typed else None
    except ValueError as error:
        raise InputError(f"{option} takes whole numbers between commas, not {','.join(typed or ())!r}.") from error


def report_teaching(classifier: Classifier) -> None:
    if classifier.tuition:
        say(f"Teacher: {classifier.tuition}")
    if not classifier.examples:
        return
    say(f"Examples: {len(classifier.examples):,}")
    pairs = classifier.contradictions()
    for pair in pairs[:_CONTRADICTIONS_SHOWN]:
        first, second = (f"{example.path or example.id} is {example.label}" for example in pair)
        say(f"These look the same: {first}, but {second}")
    if len(pairs) > _CONTRADICTIONS_SHOWN:
        say(f"{len(pairs) - _CONTRADICTIONS_SHOWN:,} more pairs of examples contradict each other")
