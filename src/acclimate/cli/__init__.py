"""The `acclimate` command. Each file parses, calls the library and prints; heavy imports wait for use."""

import io
import os
import signal
import sys
from typing import Annotated

import typer
from PIL import Image

from acclimate.cli import cache, classify, demo, evaluate, examples, export, info, review, serve, terminal, train, watch
from acclimate.types import AcclimateError, RefusedLoginError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
app.command()(demo.demo)
app.command()(classify.classify)
app.command()(review.review)
app.command()(watch.watch)
app.command()(serve.serve)
app.command()(evaluate.evaluate)
app.add_typer(train.app, name="train")
app.command()(examples.examples)
app.command()(export.export)
app.command()(info.info)
app.command()(cache.cache)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"acclimate {version('acclimate')}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    """Label images, and keep the labels right when the pictures change."""


def main() -> None:
    """Exit status: 0 done, 1 done but some inputs failed, 2 nothing done, 3 login refused, 130 interrupted."""
    Image.MAX_IMAGE_PIXELS = None  # Our own limit applies, which admits 200-megapixel phone photos.
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")  # A failed download gets our one sentence, not each retry.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    terminal.show_logs()
    try:
        app(prog_name="acclimate")
    except AcclimateError as error:
        terminal.say(f"Error: {error}")
        sys.exit(3 if isinstance(error, RefusedLoginError) else 2)
    except OSError as error:
        terminal.say(f"Error: {error}. Check the path, its permissions and the free disk space.")
        sys.exit(2)
