from pathlib import Path
from typing import Annotated

from typer import Option

from acclimate.cli import options as shared
from acclimate.cli.terminal import print_table, say, track
from acclimate.storage import require_writable
from acclimate.types import InputError


def demo(
    output: Annotated[Path, Option("--output", "-o", help="The PNG to write.")] = Path("demo.png"),
    method: Annotated[str, Option(help="The method to show beside frozen.")] = "auto",
    frames: Annotated[int, Option(min=2, max=2_000, help="Frames in each of the four stages.")] = 64,
    weights: shared.Weights = None,
    model: shared.Model = None,
    precision: shared.Precision = None,
    device: shared.Device = None,
    threads: shared.Threads = None,
) -> None:
    """Run the real model on built-in photos under worsening light and noise."""
    from acclimate import demo as scene
    from acclimate.classifier import Classifier

    if output.suffix.lower() != ".png":
        raise InputError(f"The picture is a PNG, so end its name in .png, not {output.name!r}.")
    require_writable(output)
    settings = shared.given(model=model, precision=precision, device=device, threads=threads)
    adapted = Classifier(scene.SUBJECTS, method=method, weights=weights or (), **settings)
    classifiers = {"frozen": Classifier(scene.SUBJECTS, method="frozen", **settings), method: adapted}
    stream = scene.make_stream(adapted.encoder.preprocessing, frames)
    outcomes = {name: scene.play(classifier, *stream, track) for name, classifier in classifiers.items()}
    if not adapted.settings.gradients:
        adapted.reset()
        outcomes["taught"] = scene.play(adapted, *stream, track, corrects=True)

    rows = [
        (
            name,
            *(f"{100 * share:.1f}" for share in (*outcome.by_stage, float(outcome.correct.mean()))),
            f"{outcome.images_per_second:.1f}",
        )
        for name, outcome in outcomes.items()
    ]
    title = f"Accuracy (%) on {len(stream[0]):,} frames, {adapted.checkpoint.name} in {adapted.encoder.precision}"
    print_table(title, ("Method", *(f">{stage}" for stage in scene.STAGES), ">all", ">images/s"), rows)
    if "taught" in outcomes:
        print(f"taught is {method}, with {len(adapted.examples)} of its wrong answers put right by `teach` on the way.")
    scene.draw(*stream, outcomes, output)
    say(f"Wrote {output}. This is only an illustration: `acclimate evaluate` measures on your own data.")
