from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from acclimate.cli import options as shared
from acclimate.cli.terminal import say, stop_requests, track
from acclimate.extras import require


@shared.with_classifier_options("views", "method")
def review(
    chosen: shared.Chosen,
    folder: Annotated[Path, Argument(help="The images. They are never changed.")],
    output: Annotated[
        Path, Option("--output", "-o", help="The table of labels. Give the same one to carry on with a review.")
    ] = Path("labels.csv"),
    host: shared.Host = "127.0.0.1",
    port: shared.Port = 8000,
    token: Annotated[str | None, Option(envvar="ACCLIMATE_TOKEN", help="The secret that the page asks for.")] = None,
) -> None:
    """Get a folder's labels right on a page: label a few pictures, look through the rest, and check a sample."""
    require("serve", "The review page")
    from acclimate.classifier import Classifier
    from acclimate.service import server
    from acclimate.service.review.routes import create_app
    from acclimate.service.review.session import Review
    from acclimate.service.review.workspace import open_workspace

    with server.listen(host, port, token) as listening, open_workspace(folder, output) as workspace:
        for table in (workspace.output, workspace.examples):
            shared.require_apart(table, *chosen.files)
        settings = shared.given(classes=workspace.journal.given_classes) | chosen.settings
        shared.Chosen(settings, chosen.files).require_classes()
        paths = workspace.images()
        collection = Classifier(**settings).collect(paths, track=track)
        # Uvicorn raises the signal again once it has stopped.
        with Review(collection, workspace).running() as session, stop_requests():
            say(f"Labels go to {output}, and the review is kept in {workspace.home}")
            say(f"Serving on {server.address(host, listening)}")
            server.run(create_app(session, token), listening)
