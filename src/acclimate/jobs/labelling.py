"""Choose how a job's files are answered: as a collection or as a stream, here or on a cluster."""

import functools
import threading
from collections.abc import Generator, Iterable
from dataclasses import dataclass

from acclimate.classifier import Classifier
from acclimate.classifier.collection import Collection
from acclimate.classifier.encoded_folder import EncodedFolder
from acclimate.classifier.settings import Settings
from acclimate.cluster import Cluster
from acclimate.imaging.filters import NO_FILTER, describe
from acclimate.jobs.rows import After, Labelled, RowSettings, label_collection, label_stream
from acclimate.jobs.shards import encode_shards, label_shards
from acclimate.methods import DEFAULT_METHOD
from acclimate.sources.video import is_video_name
from acclimate.tracking import Track


def suits_a_collection(settings: Settings) -> bool:
    """The papers' methods are defined on streams, and so are views and the options that shape `auto`'s memory."""
    if settings.method_name != DEFAULT_METHOD or settings.views > 1:
        return False
    defaults = settings.method_class.defaults()
    return all(value == defaults[key] for key, value in settings.method_options.items() if key != "input_stage")


@dataclass(eq=False)
class Labelling:
    classifier: Classifier
    settings: RowSettings
    cluster: Cluster | None
    shard_size: int
    collection: Collection | None = None

    def collect(self, files: Iterable[str], track: Track) -> None:
        """Encode all the still images, so that `rows` answers each in the light of the others."""
        stills = [path for path in files if not is_video_name(path)]
        if not stills:
            return
        elsewhere = None
        if self.cluster:
            elsewhere = functools.partial(encode_shards, self.cluster, self.classifier, self.shard_size)
        self.collection = Collection(self.classifier, EncodedFolder(self.classifier, stills, track, elsewhere))

    def rows(self, paths: Iterable[str], after: After, stop: threading.Event) -> Generator[Labelled]:
        """The rows of the files that are still to do. `after` continues inside the first."""

        def as_stream(paths: Iterable[str], after: After) -> Generator[Labelled]:
            if self.cluster:
                return label_shards(self.cluster, self.classifier, paths, self.settings, self.shard_size, stop)
            return label_stream(self.classifier, paths, self.settings, after)

        if self.collection:
            return label_collection(self.collection, paths, self.settings.top, as_stream, after)
        return as_stream(paths, after)

    def account(self) -> list[str]:
        """What was done to adapt, in a line or two."""
        lines = []
        if self.collection and self.collection.folder.chain != NO_FILTER:
            lines.append(f"Filter: {describe(self.collection.folder.chain)}")
        activity = self.classifier.method.activity()
        if not self.cluster and any(activity.values()):
            lines.append("Adaptation: " + ", ".join(f"{name} {count:,}" for name, count in activity.items()))
        return lines
