"""Everything that an evaluation is asked to do, checked before any work starts."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from importlib.metadata import entry_points
from typing import Any

from acclimate.classifier.example_files import ExamplesInput
from acclimate.classifier.settings import Settings
from acclimate.datasets.dataset import Dataset
from acclimate.datasets.features import CLEAN
from acclimate.evaluation import orders as stream_orders
from acclimate.imaging.corruptions import CORRUPTIONS, SEVERITIES
from acclimate.imaging.sensors import Sensor
from acclimate.methods import DEFAULT_METHOD, REGISTRY, MethodInput, check_options, lookup, name_of, require_weights
from acclimate.methods.options import Configurable
from acclimate.methods.registry import ENTRY_POINTS
from acclimate.models.trained import Trained, TrainedInput, load_all
from acclimate.teaching.examples import MAX_EXAMPLES
from acclimate.types import InputError, require_choice, require_range

BASELINE = "frozen"
COOP = "coop"
"""Not a method of its own, but frozen with trained prompts. The others keep the plain ones."""
COLLECTION = "collection"
"""What `classify` does with a folder: each image is answered in the light of all the others."""

_RUNS_AS = {COOP: BASELINE, COLLECTION: DEFAULT_METHOD}
_USUAL_METHODS = DEFAULT_METHOD, COLLECTION, "tda", "dota"
_USUAL_SEEDS = 0, 1, 2
_QUICK_IMAGES = 10_000  # Over all the streams of one seed. Forward-only methods answer that many in seconds.

Damage = tuple[str, int]
"""A corruption and its severity, which is 0 for clean."""


@dataclass(frozen=True, eq=False)
class Contender:
    """A method as it is run on one data set. `entered_as` is its name among the protocol's methods."""

    name: str
    entered_as: str
    method: type[Configurable]
    options: dict[str, Any]
    trained: Trained | None = None

    @property
    def guided(self) -> bool:
        """Whether it gets the examples and the teacher, if there are any."""
        return self.name != BASELINE


@dataclass(eq=False, kw_only=True)
class Protocol:
    """Each data set is run under every combination of corruption, severity, order, seed, method and batch size.

    Args:
        methods: Names, `module:Class`, classes, `coop` or `collection`. `frozen` is always included.
        corruptions: Names, `clean`, or `all` for the 19. By default clean, or those that a set comes with.
        severity: One or several, from 1 to 5.
        sensor: Damage images at this size, such as `640x480`, `1080p` or `own`, and not after the resize.
        orders: By default `shuffled`, or `recorded` for a video.
        seeds: By default three where they take only seconds, and otherwise one.
        limit: At most this many images of each set, the same ones for every seed.
        fps: At most this many frames for each second of a video.
        label_counts: Also measure a collection after a person has labelled this many of its suggestions.
        options: For every method that has the option, or for one as `tda.alpha`.
        weights: Trained files. A method runs once with each of its own, and an encoder serves all.
        examples: Labelled images for every method but frozen. Like those that a file was trained on, they are
            left out of the scored images for all methods.
        timing: Measure time and memory in a separate process per set, method and batch size.
        pictures: Show wrongly labelled pictures, and their names, in the report.
        data_root: Where benchmarks that are given by name are looked for.
        settings: Any other arguments of a Classifier.
    """

    methods: Sequence[MethodInput] | None = None
    corruptions: Sequence[str] = ()
    severity: int | Sequence[int] = 5
    sensor: str | None = None
    orders: Sequence[str] | None = None
    seeds: Sequence[int] | None = None
    batch_sizes: Sequence[int] = ()
    limit: int | None = None
    fps: float | None = None
    label_counts: Sequence[int] = ()
    options: Mapping[str, Any] = field(default_factory=dict)
    weights: TrainedInput | Iterable[TrainedInput] = ()
    examples: ExamplesInput | None = None
    timing: bool = True
    pictures: bool = True
    data_root: str | os.PathLike[str] = "."
    settings: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, arguments: Mapping[str, Any]) -> Protocol:
        """From its own fields and a Classifier's settings, mixed."""
        own = {field.name for field in fields(cls)} - {"settings"}
        shared = {field.name for field in fields(Settings)} - own - {"method", "batch_size"}
        for name in arguments:
            require_choice("setting", name, sorted(own | shared))
        settings = {name: value for name, value in arguments.items() if name in shared}
        return cls(**{name: value for name, value in arguments.items() if name in own}, settings=settings)

    def __post_init__(self) -> None:
        self._check_streams()
        self.shared = Settings(method=BASELINE, **self.settings)
        """What all the contenders have in common."""
        self.trained = load_all(self.weights)
        self.encoders = [trained for trained in self.trained if trained.kind == "encoder"]
        if self.examples is not None and not isinstance(self.examples, str | os.PathLike):
            self.examples = list(self.examples)
        self._classes = self._look_up_methods()
        self._options = self._share_options()
        self._check_weights()

    @property
    def gradients(self) -> bool:
        return any(method.kind == "gradient" for method in self._classes.values())

    @property
    def method_names(self) -> list[str]:
        return list(self._classes)

    @property
    def guidance(self) -> list[str]:
        given = {"examples": self.examples, "teacher": self.shared.teacher}
        return [name for name, value in given.items() if value is not None]

    def orders_for(self, dataset: Dataset) -> Sequence[str]:
        return self.orders or [stream_orders.RECORDED if dataset.is_video else "shuffled"]

    def damages_for(self, dataset: Dataset) -> list[Damage]:
        names = self.corruptions or dataset.corruptions or [CLEAN]
        if dataset.corrupted:
            for name in names:
                require_choice(f"corruption for {dataset.name}", name, dataset.corruptions)
        if self.sensor and (dataset.corrupted or names == [CLEAN]):
            raise InputError(
                "A sensor's size matters only where we damage the images. Name a corruption, and a clean set."
            )
        damages = [(name, severity) for name in names for severity in ([0] if name == CLEAN else self.severities)]
        mixed = [order for order in self.orders_for(dataset) if order in stream_orders.MIXED]
        if mixed and len(damages) < 2:
            raise InputError(f"The order {mixed[0]} mixes corruptions. Name at least 2, such as clean,night.")
        return damages

    def seeds_for(self, dataset: Dataset) -> Sequence[int]:
        if self.seeds:
            return self.seeds
        images = min(len(dataset.samples), self.limit or len(dataset.samples))
        streams = len(self.damages_for(dataset)) * len(self.orders_for(dataset))
        encodes_anew = self.gradients or self.shared.teacher is not None
        return _USUAL_SEEDS[:1] if encodes_anew or images * streams > _QUICK_IMAGES else _USUAL_SEEDS

    def names_for(self, dataset: Dataset) -> list[str]:
        """A camera's frames cannot wait for each other, so a recording is a collection only on request."""
        if self.methods is None and (stream_orders.RECORDED in self.orders_for(dataset) or self.shared.views > 1):
            return [name for name in self._classes if name != COLLECTION]
        return self.method_names

    def contenders_for(self, dataset: Dataset) -> list[Contender]:
        """Frozen comes first. A method whose files all belong to other classes is left out."""
        contenders = []
        for name in self.names_for(dataset):
            method = self._classes[name]
            options = (dataset.tda_options if name in ("tda", "tda-l") else {}) | self._options[name]
            kind = self._trained_kind(name)
            files = [trained for trained in self.trained if trained.kind == kind]
            if not files:
                contenders.append(Contender(name, name, method, options))
                continue
            own = [trained for trained in files if trained.trained_on(dataset.classes)]
            # A cache of labelled images fits only its own classes. Prompts and adapters transfer.
            files = own if kind == "tip-adapter" or (kind == COOP and own) else files
            for trained in files:
                label = name if len(files) == 1 else f"{name}:{trained.name.removesuffix('.safetensors')}"
                contenders.append(Contender(label, name, method, options, trained))
        if len({contender.name for contender in contenders}) < len(contenders):
            raise InputError("Two trained files for one method have the same name. Rename one of them.")
        if self.guidance and len(contenders) == 1:  # The baseline takes none, so nothing else would measure it.
            contenders.append(Contender("+".join([BASELINE, *self.guidance]), BASELINE, self._classes[BASELINE], {}))
        return contenders

    def _check_streams(self) -> None:
        self.orders = None if self.orders is None else _distinct(self.orders)
        self.seeds = None if self.seeds is None else _distinct(self.seeds)
        self.severities: list[int] = _distinct(self.severity)
        self.batch_sizes, self.label_counts = _distinct(self.batch_sizes), sorted(_distinct(self.label_counts))
        standard = [name for name in CORRUPTIONS if name != "night"]
        self.corruptions = _distinct(
            name for entry in _distinct(self.corruptions) for name in (standard if entry == "all" else [entry])
        )
        for what, values, valid in (
            ("corruption", self.corruptions, [CLEAN, "all", *CORRUPTIONS]),
            ("order", self.orders or (), stream_orders.NAMES),
            ("severity", self.severities, SEVERITIES),
        ):
            for value in values:
                require_choice(what, value, valid)
        if [] in (self.orders, self.seeds, self.severities):
            raise InputError("Give at least one order, one seed and one severity.")
        require_range("A seed", min(self.seeds or [0]), 0)
        require_range("A batch size", min(self.batch_sizes, default=1), 1)
        for count in self.label_counts:
            require_range("A number of labels", count, 0, MAX_EXAMPLES)
        require_range("limit", self.limit, 1)
        require_range("fps", self.fps, 1e-6)
        self.sensor_size = Sensor.parse(self.sensor) if self.sensor else None

    def _look_up_methods(self) -> dict[str, type[Configurable]]:
        installed = [point.name for point in entry_points(group=ENTRY_POINTS)]
        classes: dict[str, type[Configurable]] = {}
        for method in [BASELINE, *_distinct(_USUAL_METHODS if self.methods is None else self.methods)]:
            if isinstance(method, str) and ":" not in method:
                require_choice("method", method, [*REGISTRY, *_RUNS_AS, *installed])
            found = lookup(_RUNS_AS.get(method, method) if isinstance(method, str) else method)
            if classes.setdefault(name_of(method), found) is not found:
                raise InputError(f"Two of the methods are called {name_of(method)}. Rename one of them.")
        if self.methods is not None and COLLECTION in classes and self.shared.views > 1:
            raise InputError(
                "A collection takes one view of each image. Leave it out of the methods, or leave out views."
            )
        return classes

    def _trained_kind(self, name: str) -> str | None:
        return COOP if name == COOP else self._classes[name].trained_kind

    def _check_weights(self) -> None:
        given = {trained.kind for trained in self.trained}
        needed = {name: self._trained_kind(name) for name in self._classes}
        for name, kind in needed.items():
            method = self._classes[name]
            options = check_options(method, self._options[name])
            optional = name != COOP and not method.needs_weights(options)
            require_weights(name, kind, kind in given or optional)
        for trained in self.trained:
            if trained.kind not in ("encoder", *needed.values()):
                user = "tda-l" if trained.kind == "adapter" else trained.kind
                raise InputError(f"No chosen method uses {trained.name}. Add {user} to the methods.")

    def _share_options(self) -> dict[str, dict[str, Any]]:
        """Presets are left unexpanded, since a Classifier takes its framing from them."""
        shared: dict[str, dict[str, Any]] = {name: {} for name in self._classes}
        known = {name: method.option_names() for name, method in self._classes.items() if name != COOP}
        if COLLECTION in known:
            known[COLLECTION] = ["input_stage"]
        # Options for one method come last, so that they win over those for all.
        for typed, value in sorted(self.options.items(), key=lambda option: "." in option[0]):
            owner, _, key = typed.rpartition(".")
            key = key.replace("-", "_")
            if owner:
                require_choice("method for an option", owner, known)
                require_choice(f"{owner} option", key, known[owner])
            else:
                require_choice("option", key, sorted({key for defaults in known.values() for key in defaults}))
            for name in [owner] if owner else [name for name in known if key in known[name]]:
                shared[name][key] = value
        return shared


def _distinct(values: Any) -> list[Any]:
    is_several = isinstance(values, Iterable) and not isinstance(values, str)
    # NumPy's numbers could not be written as JSON.
    plain = values.tolist() if is_several and hasattr(values, "tolist") else values
    return list(dict.fromkeys(plain)) if is_several else [values]
