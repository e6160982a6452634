import os
import sys
import time
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from acclimate.cli import options as shared
from acclimate.cli.terminal import say, stop_requests, track
from acclimate.types import InputError, require_range

if TYPE_CHECKING:
    from acclimate.classifier import Classifier
    from acclimate.jobs.progress import Progress

_LABELS_IN_SUMMARY = 8


def classify(
    sources: Annotated[list[str], Argument(metavar="SOURCE...", help="Image files, videos, folders or globs.")],
    classes: shared.ClassList = None,
    classes_file: shared.ClassesFile = None,
    output: Annotated[
        Path | None, Option("--output", "-o", help="A .csv or .jsonl file. Default: CSV on stdout.")
    ] = None,
    top: shared.Top = 1,
    fps: shared.Fps = None,
    sort_into: Annotated[Path | None, Option(help="Also copy each image into a folder per label here.")] = None,
    link: Annotated[bool, Option("--link", help="Sort by symbolic links, not copies.")] = False,
    method: shared.Method = None,
    option: shared.MethodOptions = None,
    weights: shared.Weights = None,
    clean_images: Annotated[Path | None, Option(help="A folder of clean images, for eata's Fisher term.")] = None,
    state: shared.StateFile = None,
    keep_scene: shared.KeepScene = False,
    resume: Annotated[bool, Option("--resume", help="Continue this command where it was interrupted.")] = False,
    min_confidence: shared.MinConfidence = None,
    min_similarity: shared.MinSimilarity = None,
    template: shared.Templates = None,
    views: shared.Views = None,
    model: shared.Model = None,
    precision: shared.Precision = None,
    device: shared.Device = None,
    threads: shared.Threads = None,
    batch_size: shared.BatchSize = None,
    ray: shared.Ray = None,
    shard_size: Annotated[int, Option(min=1, help="With --ray, the images that adapt as one stream.")] = 1_000,
) -> None:
    """Label image files, videos, folders and globs."""
    from acclimate.classifier import Classifier
    from acclimate.cluster import connect
    from acclimate.jobs.job import Job
    from acclimate.jobs.rows import label_files
    from acclimate.jobs.shards import label_shards
    from acclimate.outputs.sorting import Sorter
    from acclimate.outputs.table import check_output
    from acclimate.sources.files import ImageFiles
    from acclimate.sources.video import estimate_frames, is_video_name

    labels = shared.required_classes(classes, classes_file, model)
    require_range("--fps", fps, 1e-6)
    if link and not sort_into:
        raise InputError("--link changes how --sort-into works. Give that too.")
    if resume and not output:
        raise InputError("--resume continues a file. Give the same --output as before.")
    if ray and state:
        raise InputError("Under --ray each shard adapts by itself, so there is no one state. Leave --state out.")
    if output:
        check_output(output)
        shared.require_apart(output, classes_file, state)
    files = ImageFiles(sources, excluded=sort_into, videos=True)
    if not any(map(os.path.isfile, files)):
        raise InputError(f"Found no images in {', '.join(sources)}. Check the path.")
    settings = shared.given(model=model, method=method, weights=weights, templates=template, views=views)
    settings |= shared.given(min_confidence=min_confidence, min_similarity=min_similarity)
    settings |= shared.given(precision=precision, device=device, threads=threads, batch_size=batch_size)
    settings |= shared.given(clean_images=clean_images and ImageFiles([clean_images]))

    job = Job(output, state)
    with job.claim(), ExitStack() as stack:
        classifier = Classifier(labels, options=shared.parse_options(option), **settings)
        top = min(top, len(classifier.classes))
        progress = job.start(classifier, {"top": top, "fps": fps, "shard size": ray and shard_size}, resume, keep_scene)
        earlier = progress.labels.total() + progress.failed
        if earlier:
            say(f"Resuming after {earlier:,} rows")
        paths = progress.remaining(files)
        cluster = stack.enter_context(connect(ray, threads, device or "auto")) if ray else None
        stop = stack.enter_context(stop_requests())
        rows = stack.enter_context(
            closing(
                label_shards(cluster, classifier, paths, fps, top, shard_size, stop)
                if cluster
                else label_files(classifier, paths, fps, top, progress.after)
            )
        )
        # Rows on the terminal show the progress themselves, and a bar would be drawn through them.
        if output or not sys.stdout.isatty():
            total = sum(estimate_frames(path, fps) if is_video_name(path) else 1 for path in files)
            rows = stack.enter_context(closing(track(rows, "Labelling", max(total - earlier, 1))))
        sorter = Sorter(sort_into, classifier.classes, link) if sort_into else None
        start = time.perf_counter()
        try:
            job.write(rows, classifier, progress, sorter, stop)
        except KeyboardInterrupt:
            if job.partial:
                say(f"Interrupted. {output} is as it was, and the rows so far are in {job.partial.name}.")
                say("To continue, run the same command with --resume.")
            raise

    _summarise(progress, classifier, earlier, time.perf_counter() - start, cluster.slots if cluster else None)
    if files.other_files:
        say(f"Ignored {files.other_files:,} files without an image or video extension")
    if output:
        say(f"Wrote {output}")
    if progress.failed:
        say(f"See the error column. The first failure was {progress.first_failure}")
        raise typer.Exit(1)


def _summarise(
    progress: "Progress", classifier: "Classifier", earlier: int, seconds: float, workers: int | None
) -> None:
    counts, rows = progress.labels.copy(), progress.labels.total() + progress.failed
    runtime = f"{workers:,} Ray workers" if workers else classifier.encoder
    abstained = counts.pop(None, 0)
    say(
        f"{rows:,} image{'s' * (rows > 1)}: "
        f"{counts.total():,} labelled, {abstained:,} abstained, {progress.failed:,} failed, in {seconds:.1f} s "
        f"({(rows - earlier) / seconds:.1f} images/s; {classifier.method_name}, {runtime})"
    )
    if counts:
        common = [f"{label} {count:,}" for label, count in counts.most_common(_LABELS_IN_SUMMARY)]
        say("Labels: " + ", ".join(common) + ", ..." * (len(counts) > len(common)))
    if not workers and (passed := classifier.method.activity()):
        say("Adaptation: " + ", ".join(f"{name} {count:,}" for name, count in passed.items()))
