from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from acclimate import extras
from acclimate.cli import options as shared
from acclimate.cli.terminal import print_table, say, track

if TYPE_CHECKING:
    from acclimate.evaluation.results import Comparison

_DATASET_HELP = "Class folders, zips, CSVs, labelled videos, benchmark names or NAME:PATH."
_METHODS_HELP = (
    "Between commas: those in `acclimate info`, collection, coop, or my_module:MyMethod. "
    "Default: frozen,auto,collection,tda,dota."
)
_ORDERS_HELP = (
    "shuffled, recorded, rare, runs, few, sorted, continual, biased. Default: shuffled; for a video, recorded."
)


@shared.with_classifier_options("method", "batch_size")
def evaluate(
    chosen: shared.Chosen,
    datasets: Annotated[list[str], Argument(metavar="DATASET...", help=_DATASET_HELP)],
    output: Annotated[Path, Option("--output", "-o", help="The folder for results and the report.")] = Path("results"),
    methods: Annotated[list[str] | None, Option("--methods", "--method", help=_METHODS_HELP)] = None,
    corruptions: Annotated[list[str] | None, Option(help="Names, clean, or all. Default: clean.")] = None,
    severity: Annotated[list[str] | None, Option(help="One or several of 1 to 5, such as 1,3,5. Default: 5.")] = None,
    sensor: Annotated[
        str | None, Option(metavar="SIZE", help="Damage images at this size, before the resize: 640x480, 1080p, own.")
    ] = None,
    orders: Annotated[list[str] | None, Option(help=_ORDERS_HELP)] = None,
    seeds: Annotated[
        list[str] | None, Option(help="The seeds themselves. Default: 0,1,2 where that takes seconds, else 0.")
    ] = None,
    limit: Annotated[int | None, Option(help="At most this many images of each set.")] = None,
    labels: Annotated[
        Path | None, Option(help="For a video, a CSV of start, end and label. Default: the video's name with .csv.")
    ] = None,
    fps: shared.Fps = None,
    label_counts: Annotated[
        list[str] | None, Option(help="Also show accuracy after this many labels from a person, such as 10,20,50.")
    ] = None,
    batch_sizes: Annotated[list[str] | None, Option("--batch-sizes", "--batch-size", help="Such as 1,8.")] = None,
    timing: Annotated[bool, Option(help="Measure time and memory in short real runs.")] = True,
    pictures: Annotated[bool, Option(help="Show wrongly labelled pictures in the report.")] = True,
    data_root: shared.DataRoot = None,
    ray: shared.Ray = None,
) -> None:
    """Compare methods on labelled images, and say which to use."""
    extras.require("evaluate", "Evaluation")
    from acclimate import evaluation

    settings = chosen.settings | shared.given(
        methods=shared.names(methods),
        corruptions=shared.names(corruptions),
        severity=shared.whole_numbers("--severity", severity),
        sensor=sensor,
        orders=shared.names(orders),
        seeds=shared.whole_numbers("--seeds", seeds),
        limit=limit,
        fps=fps,
        label_counts=shared.whole_numbers("--label-counts", label_counts),
        batch_sizes=shared.whole_numbers("--batch-sizes", batch_sizes),
        data_root=data_root,
    )
    settings |= {"timing": timing, "pictures": pictures}
    result = evaluation.evaluate(datasets, output, labels=labels, track=track, ray=ray, **settings)

    for comparison in result.comparisons:
        _print_comparison(comparison, timing)
    if any(entry.row["saw_labels"] != "no" for comparison in result.comparisons for entry in comparison.entries):
        print("* saw labelled images")
    for dataset in result.protocol["datasets"]:
        if points := dataset["accuracy_by_labels"]:
            rows = [
                (point["labels"], f"{point['folder_accuracy']:.1%}", f"{point['accuracy']:.1%}") for point in points
            ]
            title = f"{dataset['name']}: a collection, as a person labels its suggestions"
            print_table(title, (">Labels", ">Whole folder", ">Images not labelled"), rows)
    say(str(result.advice))
    say(f"Wrote {output / 'results.csv'} and {output / 'report.html'}")
    if any(dataset["unreadable"] for dataset in result.protocol["datasets"]):
        raise typer.Exit(1)


def _print_comparison(comparison: Comparison, timing: bool) -> None:
    """Each further column is a heading, and the measure with its digits and scale."""
    further = {">Worst class": ("worst_recall", 1, 100)}
    if comparison.row["rare_recall"] is not None:
        further[">Rare"] = "rare_recall", 1, 100
    if comparison.abstains:
        further |= {">Answered": ("answered", 1, 100), ">Right of those": ("answered_accuracy", 1, 100)}
    further[">ECE"] = "ece", 3, 1
    if timing:
        further |= {">ms": ("ms_per_image", 1, 1), ">MiB": ("peak_memory_mb", 0, 1)}
    rows = [
        (
            comparison.name(entry) + ("" if entry.row["saw_labels"] == "no" else "*"),
            entry.show("accuracy", 1, 100),
            entry.verdict or "",
            entry.verdict.word if entry.verdict else "",
            *(entry.show(*measure) for measure in further.values()),
        )
        for entry in comparison.entries
    ]
    title = f"{comparison.title} ({comparison.entries[0].show('images', 0)} images)"
    print_table(title, ("Method", ">Accuracy", ">Gain [95%]", "Verdict", *further), rows)
    for entry in comparison.entries:
        if entry.baseline and entry.baseline not in comparison.entries:
            accuracy = entry.baseline.show("accuracy", 1, 100)
            say(f"The gain of {comparison.name(entry)} is over its own unadapted network, which gets {accuracy}")
