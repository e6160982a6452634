from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from acclimate.cli import options as shared
from acclimate.cli.terminal import print_table, say, track


def evaluate(
    datasets: Annotated[
        list[str], Argument(metavar="DATASET...", help="Class folders, zips, CSVs, benchmark names or NAME:PATH.")
    ],
    output: Annotated[Path, Option("--output", "-o", help="The folder for results and the report.")] = Path("results"),
    methods: Annotated[
        list[str] | None,
        Option(
            "--methods",
            "--method",
            help="Between commas; see `acclimate info`, plus coop. Default: frozen,auto,tda,dota.",
        ),
    ] = None,
    corruptions: Annotated[list[str] | None, Option(help="Names, clean, or all. Default: clean.")] = None,
    severity: Annotated[int | None, Option(help="1 to 5. Default: 5.")] = None,
    orders: Annotated[
        list[str] | None, Option(help="shuffled, runs, few, sorted, continual, biased. Default: shuffled.")
    ] = None,
    seeds: Annotated[list[str] | None, Option(help="The seeds themselves, such as 0,1,2. Default: 0.")] = None,
    limit: Annotated[int | None, Option(help="At most this many images of each set.")] = None,
    batch_sizes: Annotated[list[str] | None, Option("--batch-sizes", "--batch-size", help="Such as 1,8.")] = None,
    timing: Annotated[bool, Option(help="Measure time and memory in short real runs.")] = True,
    option: shared.MethodOptions = None,
    weights: shared.Weights = None,
    data_root: shared.DataRoot = None,
    classes: shared.ClassList = None,
    classes_file: shared.ClassesFile = None,
    min_confidence: shared.MinConfidence = None,
    min_similarity: shared.MinSimilarity = None,
    template: shared.Templates = None,
    views: shared.Views = None,
    model: shared.Model = None,
    precision: shared.Precision = None,
    device: shared.Device = None,
    threads: shared.Threads = None,
    ray: shared.Ray = None,
) -> None:
    """Compare methods on labelled images, and say which of them help."""
    from acclimate import evaluation

    settings = shared.given(
        methods=shared.names(methods),
        corruptions=shared.names(corruptions),
        severity=severity,
        orders=shared.names(orders),
        seeds=shared.whole_numbers("--seeds", seeds),
        batch_sizes=shared.whole_numbers("--batch-sizes", batch_sizes),
        limit=limit,
        options=shared.parse_options(option),
        classes=shared.chosen_classes(classes, classes_file),
    )
    settings |= shared.given(weights=weights, data_root=data_root, templates=template, views=views, model=model)
    settings |= shared.given(min_confidence=min_confidence, min_similarity=min_similarity)
    settings |= shared.given(precision=precision, device=device, threads=threads)
    result = evaluation.evaluate(datasets, output, timing=timing, track=track, ray=ray, **settings)

    for comparison in result.comparisons:
        rows = [
            (
                comparison.name(entry) + "*" * (entry.row["saw_labels"] != "no"),
                entry.show("accuracy", 1, 100),
                entry.verdict or "",
                entry.verdict.word if entry.verdict else "",
                entry.show("ece", 3),
                entry.show("ms_per_image", 1),
                entry.show("peak_memory_mb", 0),
            )
            for entry in comparison.entries
        ]
        title = f"{comparison.title} ({comparison.entries[0].show('images', 0)} images)"
        print_table(title, ("Method", ">Accuracy", ">Gain [95%]", "Verdict", ">ECE", ">ms", ">MiB"), rows)
    if result.protocol["weights"]:
        print("* was trained on labelled images")
    say(f"Wrote {output / 'results.csv'} and {output / 'report.html'}")
    if any(dataset["unreadable"] for dataset in result.protocol["datasets"]):
        raise typer.Exit(1)
