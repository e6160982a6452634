import itertools
import os
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from acclimate.cli import options as shared
from acclimate.cli.terminal import say, track
from acclimate.models.checkpoint import MODELS
from acclimate.outputs.sorting import Sorter
from acclimate.outputs.table import check_output, open_table, partial_path, prediction_columns, prediction_row
from acclimate.sources.files import ImageFiles
from acclimate.storage import require_writable
from acclimate.types import InputError

_LABELS_IN_SUMMARY = 8


def classify(
    sources: Annotated[list[str], Argument(metavar="SOURCE...", help="Image files, folders or globs.")],
    classes: shared.ClassList = None,
    classes_file: shared.ClassesFile = None,
    output: Annotated[
        Path | None, Option("--output", "-o", help="A .csv or .jsonl file. Default: CSV on stdout.")
    ] = None,
    top: Annotated[int, Option(min=1, help="Report this many classes for each image.")] = 1,
    sort_into: Annotated[Path | None, Option(help="Also copy each file into a folder per label here.")] = None,
    link: Annotated[bool, Option("--link", help="Sort by symbolic links, not copies.")] = False,
    method: Annotated[str | None, Option(help="See `acclimate info`. Default: auto.")] = None,
    option: shared.MethodOptions = None,
    weights: shared.Weights = None,
    clean_images: Annotated[Path | None, Option(help="A folder of clean images, for eata's Fisher term.")] = None,
    state: Annotated[Path | None, Option(help="Keep what is learned in this file, from run to run.")] = None,
    min_confidence: shared.MinConfidence = None,
    min_similarity: shared.MinSimilarity = None,
    template: shared.Templates = None,
    views: shared.Views = None,
    model: shared.Model = None,
    precision: shared.Precision = None,
    device: shared.Device = None,
    threads: shared.Threads = None,
    batch_size: shared.BatchSize = None,
) -> None:
    """Label image files, folders and globs."""
    from acclimate.classifier import Classifier

    labels = shared.chosen_classes(classes, classes_file)
    if labels is None and (model is None or model in MODELS):
        raise InputError("Name the classes, with --classes cat,dog or with --classes-file.")
    if link and not sort_into:
        raise InputError("--link changes how --sort-into works. Give that too.")
    if output:
        check_output(output)
        if any(path and path.resolve() == output.resolve() for path in (classes_file, state)):
            raise InputError(f"The output would replace {output}, which is also an input. Give it another name.")
    files = ImageFiles(sources, excluded=sort_into)
    if not any(map(os.path.isfile, files)):
        raise InputError(f"Found no images in {', '.join(sources)}. Check the path.")
    total = sum(1 for _ in files)
    settings = shared.given(model=model, method=method, weights=weights, templates=template, views=views)
    settings |= shared.given(min_confidence=min_confidence, min_similarity=min_similarity)
    settings |= shared.given(precision=precision, device=device, threads=threads, batch_size=batch_size)
    settings |= shared.given(clean_images=clean_images and ImageFiles([clean_images]))

    with ExitStack() as stack:
        if state:
            stack.enter_context(_sole_writer(state))
        classifier = Classifier(labels, options=shared.parse_options(option), **settings)
        if state and state.exists():
            classifier.restore(state)
        top = min(top, len(classifier.classes))
        sorter = Sorter(sort_into, classifier.classes, link) if sort_into else None
        counts: Counter[str | None] = Counter()
        failed, first_failure = 0, ""
        start = time.perf_counter()
        stack.enter_context(_explain_interruption(output))
        paths, ahead = itertools.tee(files)
        answers = zip(paths, classifier.predict_many(ahead), strict=True)
        # Rows on the terminal show the progress themselves, and a bar would be drawn through them.
        quiet = output is None and sys.stdout.isatty()
        steps = answers if quiet else stack.enter_context(closing(track(answers, "Labelling", total)))
        with open_table(output, prediction_columns(top)) as write:
            for path, prediction in steps:
                write(prediction_row(path, prediction, top))
                if prediction.error:
                    failed, first_failure = failed + 1, first_failure or f"{path}: {prediction.error}"
                    continue
                counts[prediction.label] += 1
                if sorter:
                    sorter.place(Path(path), prediction.label)
            if not counts:
                raise InputError(f"None of the {failed:,} files could be read. The first was {first_failure}.")
        if state:
            classifier.save(state)

    seconds, encoder = time.perf_counter() - start, classifier.encoder
    answered, abstained = counts.total(), counts.pop(None, 0)
    say(
        f"{answered + failed:,} image{'s' * (answered + failed > 1)}: "
        f"{answered - abstained:,} labelled, {abstained:,} abstained, {failed:,} failed, "
        f"in {seconds:.1f} s ({answered / seconds:.1f} images/s; {classifier.method_name}, {encoder})"
    )
    if counts:
        common = [f"{label} {count:,}" for label, count in counts.most_common(_LABELS_IN_SUMMARY)]
        say("Labels: " + ", ".join(common) + ", ..." * (len(counts) > len(common)))
    if passed := classifier.method.activity():
        say("Adaptation: " + ", ".join(f"{name} {count:,}" for name, count in passed.items()))
    if files.other_files:
        say(f"Ignored {files.other_files:,} files without an image extension")
    if output:
        say(f"Wrote {output}")
    if failed:
        say(f"See the error column. The first failure was {first_failure}")
        raise typer.Exit(1)


@contextmanager
def _sole_writer(state: Path) -> Iterator[None]:
    from filelock import FileLock, Timeout

    require_writable(state)
    lock = FileLock(f"{state.resolve()}.lock", timeout=0)
    try:
        lock.acquire()
    except Timeout as error:
        raise InputError(f"Another run is using {state}. Wait for it, or use another state file.") from error
    try:
        yield
    finally:
        lock.release()


@contextmanager
def _explain_interruption(output: Path | None) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        if output and partial_path(output).exists():
            say(f"Interrupted. {output} is as it was, and the rows so far are in {partial_path(output).name}")
        raise
