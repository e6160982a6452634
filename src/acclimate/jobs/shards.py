"""Label contiguous shards of a job on a cluster, each as a stream of its own."""

import itertools
import os
import threading
from collections.abc import Generator, Iterable, Iterator
from dataclasses import replace

from acclimate.classifier import Classifier
from acclimate.cluster import Cluster, Recipe
from acclimate.jobs.rows import Labelled, label_files
from acclimate.sources.video import is_video_name
from acclimate.types import InputError


def label_shards(
    cluster: Cluster,
    classifier: Classifier,
    paths: Iterable[str],
    fps: float | None,
    top: int,
    size: int,
    stop: threading.Event,
) -> Generator[Labelled, None, None]:
    """The shards depend on the files alone, so any cluster gives the same rows."""
    recipe = cluster.send(classifier)
    calls = ((recipe, os.getcwd(), shard, _first_file(shard), fps, top) for shard in shards(paths, size))
    for *inner, last in cluster.map(_label_shard, calls, stop):
        yield from (replace(labelled, settled=False) for labelled in inner)
        yield replace(last, after=None, settled=True)


def shards(paths: Iterable[str], size: int) -> Iterator[list[str]]:
    """Up to `size` images each. A video is a shard by itself."""
    for videos, group in itertools.groupby(paths, is_video_name):
        while shard := list(itertools.islice(group, 1 if videos else size)):
            yield shard


def _first_file(paths: list[str]) -> str | None:
    return next(filter(os.path.isfile, paths), None)


def _label_shard(
    recipe: Recipe, folder: str, paths: list[str], known: str | None, fps: float | None, top: int
) -> list[Labelled]:
    if known and not os.path.isfile(os.path.join(folder, known)):
        raise InputError(f"There is no {known}. Every node must see the files at the same paths, on shared storage.")
    rows = label_files(recipe.classifier(), [os.path.join(folder, path) for path in paths], fps, top)
    typed = {os.path.join(folder, path): path for path in paths}
    return [replace(row, path=typed[row.path], row={**row.row, "source": typed[row.path]}) for row in rows]
