"""Turn the contenders into classifiers, and give each its baseline."""

import functools
from dataclasses import dataclass
from typing import Any

from acclimate.classifier import Classifier
from acclimate.classifier.teacher import Teacher
from acclimate.datasets.dataset import Dataset
from acclimate.encoders import LARGE_BATCH_SIZE, Encoder
from acclimate.evaluation.identity import identify
from acclimate.evaluation.protocol import BASELINE, COLLECTION, Contender, Protocol
from acclimate.methods import lookup
from acclimate.models.checkpoint import Checkpoint
from acclimate.storage import fingerprint


@dataclass(eq=False)
class Entrant:
    """A contender at one batch size. It is judged against its `baseline`: the same network, left unadapted."""

    contender: Contender
    classifier: Classifier
    baseline: Entrant | None = None

    @property
    def collects(self) -> bool:
        return self.contender.entered_as == COLLECTION

    @property
    def network(self) -> tuple[object, ...]:
        """What its baseline must share. In low precision, even the cut of the batches can tip a close call."""
        settings = self.classifier.settings
        update_size = settings.method_options["update_size"] if settings.gradients else None
        return settings.viewport, self.classifier.encoder.batch_size, update_size

    @functools.cached_property
    def identity(self) -> str:
        return fingerprint(identify(self.classifier), self.collects)


class Lineup:
    """Makes the entrants of each data set. They share one frozen encoder and one teacher."""

    def __init__(self, protocol: Protocol, checkpoint: Checkpoint, encoder: Encoder) -> None:
        self._protocol, self._checkpoint, self._encoder = protocol, checkpoint, encoder
        shared = protocol.shared
        self._teacher = shared.teacher
        if self._teacher is not None and not isinstance(self._teacher, Teacher):
            self._teacher = Teacher(self._teacher, device=shared.device, threads=shared.threads)

    def entrants(self, dataset: Dataset) -> list[Entrant]:
        """By contender, and then by batch size. Frozen comes first, and has no baseline."""
        usual_batch_size = LARGE_BATCH_SIZE if self._protocol.gradients else self._encoder.batch_size
        batch_sizes = self._protocol.batch_sizes or [usual_batch_size]
        frozen, *contenders = self._protocol.contenders_for(dataset)
        others = [Entrant(each, self.classifier(dataset, each, size)) for each in contenders for size in batch_sizes]
        # Where every method brings one framing, from a paper's preset or a trained file, frozen takes it too.
        framings = {entrant.classifier.settings.viewport.framing for entrant in others}
        brought = all(each.trained or "preset" in each.options for each in contenders)
        changes = {"framing": framings.pop()} if brought and len(framings) == 1 else {}
        first = [Entrant(frozen, self.classifier(dataset, frozen, size, **changes)) for size in batch_sizes]

        baselines = {entrant.network: entrant for entrant in first}
        for entrant in others:
            if entrant.network not in baselines:
                baselines[entrant.network] = self._unadapted(dataset, entrant.classifier)
            entrant.baseline = baselines[entrant.network]
        return first + others

    def classifier(self, dataset: Dataset, contender: Contender, batch_size: int, **changes: Any) -> Classifier:
        """As the user would deploy it. A benchmark's presets fill in what the user and trained files leave open."""
        protocol, shared = self._protocol, self._protocol.shared
        weights = [*filter(None, [contender.trained]), *protocol.encoders]
        arguments: dict[str, Any] = shared.arguments() | {
            "classes": dataset.classes,
            "model": self._checkpoint,
            "method": contender.method,
            "options": contender.options,
            "weights": weights,
            "framing": shared.framing or (None if weights else dataset.framing),
            "batch_size": batch_size,
            "teacher": self._teacher if contender.guided else None,
            "examples": protocol.examples if contender.guided else None,
        }
        if not protocol.settings.get("templates") and not self._checkpoint.own_classes:
            arguments["templates"] = dataset.templates
        if contender.method.kind == "forward" and batch_size == self._encoder.batch_size:
            arguments["encoder"] = self._encoder
        return Classifier(**arguments | changes)

    def _unadapted(self, dataset: Dataset, like: Classifier) -> Entrant:
        if like.settings.gradients:
            from acclimate.evaluation.unadapted import Unadapted

            options = {"update_size": like.settings.method_options["update_size"]}
            contender = Contender(BASELINE, BASELINE, Unadapted, options)
        else:
            contender = Contender(BASELINE, BASELINE, lookup(BASELINE), {})
        framing = like.settings.viewport.framing
        return Entrant(contender, self.classifier(dataset, contender, like.encoder.batch_size, framing=framing))
