"""Spread a job over a cluster: shards of a stream, or the encoding of a collection."""

import itertools
import os
import threading
from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import replace

from acclimate.classifier import Classifier
from acclimate.cluster import Cluster, SentClassifier
from acclimate.encoders.read_ahead import encode_frames
from acclimate.jobs.rows import Labelled, RowSettings, label_stream
from acclimate.sources.video import is_video_name
from acclimate.types import Floats, ImageError, InputError


def label_shards(
    cluster: Cluster,
    classifier: Classifier,
    paths: Iterable[str],
    settings: RowSettings,
    size: int,
    stop: threading.Event,
) -> Generator[Labelled]:
    """Each shard is a stream of its own. They depend on the files alone, so any cluster gives the same rows."""
    sent = cluster.send(classifier)
    calls = ((sent, os.getcwd(), shard, _first_file(shard), settings) for shard in shards(paths, size))
    for (*inner, last), asked, changed in cluster.map(_label_shard, calls, stop):
        if classifier.tuition:
            classifier.tuition.asked += asked
            classifier.tuition.changed += changed
        yield from (replace(labelled, settled=False) for labelled in inner)
        yield replace(last, settled=True, closes=True)


def encode_shards(
    cluster: Cluster, classifier: Classifier, size: int, paths: Sequence[str], chain: int
) -> Iterator[Floats | ImageError]:
    """Each still image's features under a chain of filters, or its error."""
    sent = cluster.send(classifier)
    size = max(1, min(size, len(paths) // max(cluster.slots, 1)))
    calls = ((sent, os.getcwd(), shard, _first_file(shard), chain) for shard in shards(paths, size))
    for outcomes in cluster.map(_encode_shard, calls):
        yield from outcomes


def shards(paths: Iterable[str], size: int) -> Iterator[list[str]]:
    """Up to `size` images each. A video is a shard by itself."""
    for videos, group in itertools.groupby(paths, is_video_name):
        yield from map(list, itertools.batched(group, 1 if videos else size, strict=False))


def _first_file(paths: list[str]) -> str | None:
    return next(filter(os.path.isfile, paths), None)


def _on_this_node(folder: str, paths: list[str], known: str | None) -> list[str]:
    """`known` is a file that the driver can see."""
    if known and not os.path.isfile(os.path.join(folder, known)):
        raise InputError(f"There is no {known}. Every node must see the files at the same paths, on shared storage.")
    return [os.path.join(folder, path) for path in paths]


def _label_shard(
    sent: SentClassifier, folder: str, paths: list[str], known: str | None, settings: RowSettings
) -> tuple[list[Labelled], int, int]:
    """The rows, how often a teacher was asked, and how many labels it changed."""
    full_paths = _on_this_node(folder, paths, known)
    typed = dict(zip(full_paths, paths, strict=True))
    classifier = sent.open()
    rows = [
        replace(row, path=typed[row.path], row={**row.row, "source": typed[row.path]})
        for row in label_stream(classifier, full_paths, settings)
    ]
    tuition = classifier.tuition
    return (rows, tuition.asked, tuition.changed) if tuition else (rows, 0, 0)


def _encode_shard(
    sent: SentClassifier, folder: str, paths: list[str], known: str | None, chain: int
) -> list[Floats | ImageError]:
    classifier = sent.open()
    frames = map(classifier.frame, _on_this_node(folder, paths, known))
    return list(encode_frames(classifier.encoder, frames, chain))
