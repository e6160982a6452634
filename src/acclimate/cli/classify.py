import os
import sys
import time
from collections.abc import Iterable
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from acclimate import extras
from acclimate.cli import options as shared
from acclimate.cli.terminal import say, stop_requests, track
from acclimate.types import InputError, require_range

if TYPE_CHECKING:
    from acclimate.classifier.settings import Settings
    from acclimate.jobs.labelling import Labelling
    from acclimate.jobs.progress import Progress

_LABELS_IN_SUMMARY = 8


@shared.with_classifier_options()
def classify(
    chosen: shared.Chosen,
    sources: Annotated[list[str], Argument(metavar="SOURCE...", help="Image files, videos, folders or globs.")],
    output: Annotated[
        Path | None, Option("--output", "-o", help="A .csv or .jsonl file. Default: CSV on stdout.")
    ] = None,
    top: shared.Top = 1,
    similarity: Annotated[bool, Option("--similarity", help="Add the cosine with the nearest class.")] = False,
    fps: shared.Fps = None,
    every_frame: shared.EveryFrame = False,
    segments: Annotated[Path | None, Option(help="Also write a row for each stretch of one label in a video.")] = None,
    hold_seconds: Annotated[float | None, Option(min=0, help="For --segments: how long a new label must hold.")] = None,
    sort_into: Annotated[Path | None, Option(help="Also copy each image into a folder per label here.")] = None,
    link: Annotated[bool, Option("--link", help="Sort by symbolic links, not copies.")] = False,
    stream: Annotated[bool, Option("--stream", help="Answer still images one by one, not as a collection.")] = False,
    clean_images: Annotated[Path | None, Option(help="A folder of clean images, for eata's Fisher term.")] = None,
    state: shared.StateFile = None,
    keep_scene: shared.KeepScene = False,
    resume: Annotated[bool, Option("--resume", help="Continue an interrupted run, or say why that fails.")] = False,
    ray: shared.Ray = None,
    shard_size: Annotated[int, Option(min=1, help="With --ray, the most images in one task.")] = 1_000,
) -> None:
    """Label image files, videos, folders and globs."""
    from acclimate.classifier.settings import Settings
    from acclimate.cluster import connect
    from acclimate.datasets.dataset import some
    from acclimate.jobs.job import Job
    from acclimate.jobs.labelling import Labelling, suits_a_collection
    from acclimate.jobs.progress import digest_of
    from acclimate.jobs.rows import RowSettings
    from acclimate.live.settling import HOLD_SECONDS
    from acclimate.outputs.sorting import Sorter, label_folders
    from acclimate.outputs.table import check_output
    from acclimate.sources.files import ImageFiles
    from acclimate.sources.video import estimate_frames, is_video_name

    chosen.require_classes()
    require_range("--fps", fps, 1e-6)
    if link and not sort_into:
        raise InputError("--link changes how --sort-into works. Give that too.")
    if resume and not output:
        raise InputError("--resume continues a file. Give the same --output as before.")
    if ray and state:
        raise InputError("Under --ray each shard adapts by itself, so there is no one state. Leave --state out.")
    if ray:
        extras.require("ray", "--ray")
    if output:
        check_output(output)
        shared.require_apart(output, state, *chosen.files)
    if segments:
        check_output(segments)
        shared.require_apart(segments, output, state, *chosen.files)
    settings = Settings(**{name: value for name, value in chosen.settings.items() if name != "examples"})
    written = [sort_into, *label_folders(sort_into, settings.descriptions).values()] if sort_into else []
    files = ImageFiles(sources, excluded=written, videos=True)
    if not any(map(os.path.isfile, files)):
        raise InputError(f"Found no images in {', '.join(sources)}. Check the path.")
    if segments and not any(map(is_video_name, files)):
        raise InputError("--segments finds stretches of time in videos, and none of the sources is one. Leave it out.")

    job_settings = _job_settings(chosen, settings, similarity, every_frame)
    job_settings |= {"top": top, "fps": fps, "shard size": ray and shard_size}
    job_settings["hold time"] = segments and (HOLD_SECONDS if hold_seconds is None else hold_seconds)
    collects = suits_a_collection(settings) and not (stream or state)
    # A collection's rows must be of the files that it encoded, whatever comes or goes meanwhile.
    paths: Iterable[str] = list(files) if collects else files
    job_settings["set of files"] = digest_of(paths) if collects else None
    job = Job(paths, job_settings, output, state, segments)
    more = shared.given(clean_images=clean_images and ImageFiles([clean_images]))

    with job.claim(), ExitStack() as stack:
        classifier, progress = job.start(lambda saved: chosen.open(saved, keep_scene, **more), resume)
        earlier = progress.labels.total() + progress.failed
        if earlier:
            say(f"Resuming after {earlier:,} rows")
        sorter = Sorter(sort_into, classifier.classes, link) if sort_into else None
        cluster = stack.enter_context(connect(ray, settings.threads, settings.device)) if ray else None
        start = time.perf_counter()
        row_settings = RowSettings(fps, top, bool(progress.settings.get("change gate")))
        labelling = Labelling(classifier, row_settings, cluster, shard_size)
        if progress.settings.get("set of files"):
            labelling.collect(paths, track)
        stop = stack.enter_context(stop_requests())
        rows = stack.enter_context(closing(labelling.rows(progress.remaining(paths), progress.after, stop)))
        # Rows on the terminal show the progress themselves, and a bar would be drawn through them.
        if output or not sys.stdout.isatty():
            total = sum(estimate_frames(path, fps) if is_video_name(path) else 1 for path in paths)
            rows = stack.enter_context(closing(track(rows, "Labelling", max(total - earlier, 1))))
        try:
            job.write(rows, classifier, progress, sorter, stop)
        except KeyboardInterrupt:
            if job.partial:
                say(f"Interrupted. {output} is as it was, and the rows so far are in {job.partial.name}.")
                say("To continue, run the same command again.")
            raise
        _summarise(progress, labelling, earlier, time.perf_counter() - start)

    if files.other_files:
        say(f"Ignored {files.other_files:,} files without an image or video extension")
    if files.skipped_folders:
        say(f"Skipped {some(files.skipped_folders)}, where --sort-into writes. Name a folder outright to label it.")
    for written_file in filter(None, (output, segments)):
        say(f"Wrote {written_file}")
    if progress.failed:
        say(f"See the error column. The first failure was {progress.first_failure}")
        raise typer.Exit(1)


def _job_settings(chosen: shared.Chosen, settings: Settings, similarity: bool, every_frame: bool) -> dict[str, Any]:
    """What must be the same for an interrupted run to go on. Each key completes "The run had another ..."."""
    columns = ["abstained"] if settings.abstains else []
    return {
        "list of columns": [*columns, "similarity"] if similarity else columns,
        "change gate": not (every_frame or settings.gradients),
        "source of examples": str(chosen.settings.get("examples", "")),
        "teacher": settings.teacher and [settings.teacher, settings.teacher_share],
        "choice of options": chosen.settings.get("options"),
        "framing": settings.framing,
    }


def _summarise(progress: Progress, labelling: Labelling, earlier: int, seconds: float) -> None:
    classifier, cluster = labelling.classifier, labelling.cluster
    counts, rows = progress.labels.copy(), progress.labels.total() + progress.failed
    runtime = f"{cluster.slots:,} Ray workers" if cluster else classifier.encoder
    method = classifier.method_name + (" as a collection" if labelling.collection else "")
    abstained = counts.pop(None, 0)
    say(
        f"{rows:,} image{'s' * (rows > 1)}: "
        f"{counts.total():,} labelled, {abstained:,} abstained, {progress.failed:,} failed, in {seconds:.1f} s "
        f"({(rows - earlier) / seconds:.1f} images/s; {method}, {runtime})"
    )
    if counts:
        common = [f"{label} {count:,}" for label, count in counts.most_common(_LABELS_IN_SUMMARY)]
        say("Labels: " + ", ".join(common) + ", ..." * (len(counts) > len(common)))
    for line in labelling.account():
        say(line)
    shared.report_teaching(classifier)
