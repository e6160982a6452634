from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from acclimate.cli import options as shared
from acclimate.cli.terminal import say


def export(
    state: Annotated[Path, Argument(help="A file that --state wrote.")],
    output: Annotated[Path, Option("--output", "-o", help="A new folder.")],
    model: Annotated[str | None, Option(help="Where the state's model is, if it has moved.")] = None,
    precision: shared.Precision = None,
) -> None:
    """Pack a state with its model, for a machine with no network."""
    from acclimate.classifier import Classifier
    from acclimate.classifier.export import STATE_FILE

    Classifier.load(state, device="cpu", **shared.given(model=model, precision=precision)).export(output)
    say(f"Wrote {output}. Use it with: --model {output} --state {output / STATE_FILE}")
