from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from acclimate.cli import options as shared
from acclimate.cli.terminal import say, track
from acclimate.storage import read_cached, require_writable
from acclimate.types import InputError

if TYPE_CHECKING:
    from acclimate.models.trained import Trained
    from acclimate.training import Source

app = typer.Typer(help="Fit an adapter, a cache, prompts or the encoder, with labels.", no_args_is_help=True)

_DATASET_HELP = "A class folder, zip, CSV, benchmark name or NAME:PATH."
OneDataset = Annotated[str, Argument(help=_DATASET_HELP)]
Output = Annotated[Path, Option("--output", "-o", help="The file to write, for --weights.")]
Seed = Annotated[int | None, Option(help="Seeds the split and the training. Default: 0.")]
Split = Annotated[str | None, Option(help="train or test, for benchmarks that have both. Default: train.")]
TunedEncoder = Annotated[Path | None, Option(help="A file from `train encoder` to build on.")]
Shots = Annotated[int | None, Option(help="Training images per class, at most. Default: 16.")]
Framing = Annotated[
    str | None,
    Option(help="whole, centre or squash; the file remembers it. Default: whole, or centre for a benchmark."),
]
Crops = Annotated[int | None, Option(help="Random crops per image; 0 is the image itself. Default: 10.")]


@app.command()
def adapter(
    context: typer.Context,
    datasets: Annotated[list[str], Argument(metavar="DATASET...", help=_DATASET_HELP)],
    output: Output,
    rank: Annotated[int | None, Option(help="1 to 16. Default: 16.")] = None,
    fraction: Annotated[
        float | None, Option(help="The share of each set to use; the paper's is 0.1. Default: 1.")
    ] = None,
    validation: Annotated[float | None, Option(help="The share of that to validate on. Default: 0.2.")] = None,
    epochs: Annotated[int | None, Option(help="Default: 20.")] = None,
    learning_rate: Annotated[float | None, Option(help="Default: chosen on the validation images.")] = None,
    penalty: Annotated[float | None, Option(help="On the squared weights. Default: chosen likewise.")] = None,
    seed: Seed = None,
    split: Split = None,
    data_root: shared.DataRoot = None,
    classes: shared.ClassList = None,
    classes_file: shared.ClassesFile = None,
    template: shared.Templates = None,
    framing: Framing = None,
    model: shared.Model = None,
    weights: TunedEncoder = None,
    precision: shared.Precision = None,
    device: shared.Device = None,
    threads: shared.Threads = None,
    batch_size: shared.BatchSize = None,
) -> None:
    """Train TDA-L's low-rank adapter on one or several labelled sets."""
    source = _source(context.params, output)
    from acclimate.training import train_adapter

    settings = shared.given(rank=rank, fraction=fraction, validation=validation, epochs=epochs, seed=seed)
    settings |= shared.given(learning_rate=learning_rate, penalty=penalty)
    _save(train_adapter(datasets, source, **settings), output, "--method tda-l ")


@app.command()
def tip_adapter(
    context: typer.Context,
    dataset: OneDataset,
    output: Output,
    shots: Shots = None,
    crops: Crops = None,
    seed: Seed = None,
    split: Split = None,
    data_root: shared.DataRoot = None,
    classes: shared.ClassList = None,
    classes_file: shared.ClassesFile = None,
    template: shared.Templates = None,
    framing: Framing = None,
    model: shared.Model = None,
    weights: TunedEncoder = None,
    precision: shared.Precision = None,
    device: shared.Device = None,
    threads: shared.Threads = None,
    batch_size: shared.BatchSize = None,
) -> None:
    """Build Tip-Adapter's cache from a few labelled images per class."""
    source = _source(context.params, output)
    from acclimate.training import train_tip_adapter

    trained = train_tip_adapter(dataset, source, **shared.given(shots=shots, crops=crops, seed=seed))
    _save(trained, output, "--method tip-adapter ")


@app.command()
def coop(
    context: typer.Context,
    dataset: OneDataset,
    output: Output,
    prompt: Annotated[
        str | None,
        Option("--context", help='A number of vectors, or words to start from: "a photo of a". Default: 16.'),
    ] = None,
    epochs: Annotated[int | None, Option(help="Default: the paper's 50, 100 or 200, by --shots.")] = None,
    learning_rate: Annotated[float | None, Option(help="Default: 0.002.")] = None,
    shots: Shots = None,
    crops: Crops = None,
    seed: Seed = None,
    split: Split = None,
    data_root: shared.DataRoot = None,
    classes: shared.ClassList = None,
    classes_file: shared.ClassesFile = None,
    framing: Framing = None,
    model: shared.Model = None,
    weights: TunedEncoder = None,
    precision: shared.Precision = None,
    device: shared.Device = None,
    threads: shared.Threads = None,
    batch_size: shared.BatchSize = None,
) -> None:
    """Train CoOp's prompt vectors on a few labelled images per class."""
    source = _source(context.params, output)
    from acclimate.training import train_coop

    settings = shared.given(shots=shots, crops=crops, epochs=epochs, learning_rate=learning_rate, seed=seed)
    settings |= shared.given(context=int(prompt) if prompt and prompt.isdecimal() else prompt)
    _save(train_coop(dataset, source, **settings), output, "")


@app.command()
def encoder(
    context: typer.Context,
    dataset: OneDataset,
    output: Output,
    epochs: Annotated[int | None, Option(help="Default: 1.")] = None,
    learning_rate: Annotated[float | None, Option(help="Default: 0.001.")] = None,
    clip: Annotated[float | None, Option(help="The gradient's largest norm; 0 for none. Default: 10.")] = None,
    batch_size: Annotated[int | None, Option(help="Images per step. Default: 128.")] = None,
    validation: Annotated[float | None, Option(help="The share of the images to validate on. Default: 0.2.")] = None,
    seed: Seed = None,
    split: Split = None,
    data_root: shared.DataRoot = None,
    classes: shared.ClassList = None,
    classes_file: shared.ClassesFile = None,
    template: shared.Templates = None,
    framing: Framing = None,
    model: shared.Model = None,
    precision: shared.Precision = None,
    device: shared.Device = None,
    threads: shared.Threads = None,
) -> None:
    """Fine-tune the image encoder under its frozen head."""
    source = _source(context.params, output)
    from acclimate.training import train_encoder

    settings = shared.given(epochs=epochs, learning_rate=learning_rate, clip=clip, validation=validation, seed=seed)
    _save(train_encoder(dataset, source, **settings), output, "")


def _source(arguments: dict[str, Any], output: Path) -> Source:
    """The options that every training command ends with, read from the parsed arguments."""
    require_writable(output)
    if output.exists() and output.stat().st_size and ((kept := read_cached(output)) is None or kept.kind == "state"):
        raise InputError(f"{output} exists and does not hold trained weights. Choose another name.")
    from acclimate.training import Source

    file = arguments["classes_file"]
    names = "split", "data_root", "framing", "model", "precision", "device", "threads", "batch_size"
    return Source(
        classes=shared.chosen_classes(arguments["classes"], file and Path(file)),
        templates=arguments.get("template"),
        weights=arguments.get("weights"),
        track=track,
        **shared.given(**{name: arguments[name] for name in names}),
    )


def _save(trained: Trained, output: Path, method_option: str) -> None:
    trained.save(output)
    report = trained.report | trained.options
    before, after = report.pop("frozen_accuracy"), report.pop("validation_accuracy")
    say(f"Validation accuracy: {before:.1%} frozen, {after:.1%} trained")
    say(", ".join(f"{key} {value}" for key, value in report.items() if key != "datasets"))
    if report.get("epoch") == 0:
        say("No epoch beat the untrained start, so that was kept. Try more images or a lower --learning-rate.")
    say(f"Wrote {output}. Use it with --model {trained.model} {method_option}--weights {output}")
