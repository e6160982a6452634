from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

from typer import Option

from acclimate.cli import options as shared
from acclimate.cli.terminal import say, stop_requests
from acclimate.extras import require
from acclimate.types import InputError


@shared.with_classifier_options("views")
def serve(
    chosen: shared.Chosen,
    config: Annotated[Path | None, Option(help="Follow the cameras of this TOML file.")] = None,
    host: shared.Host = "127.0.0.1",
    port: shared.Port = 8000,
    token: Annotated[str | None, Option(envvar="ACCLIMATE_TOKEN", help="The secret that clients must send.")] = None,
    state: Annotated[
        Path | None, Option(help="Keep the streams in this folder. With --config cameras.toml: cameras.state.")
    ] = None,
    keep_scene: shared.KeepScene = False,
    checkpoint_seconds: Annotated[
        float | None,
        Option(min=0.1, max=86_400, help="Seconds between writes of a state. Default: 3, or hours for a region."),
    ] = None,
    max_streams: Annotated[int | None, Option(min=1, help="Default: 64.")] = None,
    max_queue: Annotated[int | None, Option(min=1, help="Requests under way at once. Default: 64.")] = None,
    every_frame: shared.EveryFrame = False,
) -> None:
    """Serve a site's cameras and named streams over HTTP, with a live page.

    The classes and the examples make the stream `default`.
    """
    require("serve", "The service")
    from acclimate.classifier.autosave import SECONDS_BETWEEN_SAVES
    from acclimate.service import server
    from acclimate.service.app import create_app
    from acclimate.service.limits import Limits
    from acclimate.service.site.config import read_config
    from acclimate.service.site.heap import share_heaps
    from acclimate.service.site.site import Site
    from acclimate.service.streams import Streams
    from acclimate.storage import require_writable

    site_config = None
    if config:
        require("video", "--config")
        site_config, state = read_config(config), state or config.with_suffix(".state")
        share_heaps()
    if state and state.is_file():
        raise InputError(f"{state} is a file, and the service keeps a file for each stream. Give a folder as --state.")
    limits = Limits(**shared.given(streams=max_streams, queue=max_queue))
    with ExitStack() as stack:
        listening = stack.enter_context(server.listen(host, port, token))
        if config and state:
            require_writable(state / "streams")
            state.mkdir(mode=0o700, parents=True, exist_ok=True)  # It will hold pictures of people's homes.
        settings = dict(chosen.with_live_teacher().settings)
        labels, examples = settings.pop("classes", None), settings.pop("examples", None)
        streams = Streams(state, limits, reuse=not every_frame, **settings)
        stack.enter_context(streams.running(checkpoint_seconds or SECONDS_BETWEEN_SAVES, busy=config is not None))
        if labels or examples or (streams.checkpoint.own_classes and "default" not in streams.by_name):
            streams.put("default", labels, "keep-scene" if keep_scene else "refuse", must_save=False, examples=examples)
        streams.encoder.warm_up()
        site = None
        if site_config and state:
            site = stack.enter_context(Site(site_config, streams, state, checkpoint_seconds is None).running())
            say(f"Regions, examples and events are kept in {state}")
        elif not state:
            say("Streams are kept in memory only. To keep them from run to run, pass --state FOLDER.")
        stack.enter_context(stop_requests())  # Uvicorn raises the signal again once it has stopped.
        say(f"Serving on {server.address(host, listening)}")
        server.run(create_app(streams, token, site), listening)
    for name, stream in streams.by_name.items():
        if stream.classifier.tuition:
            say(f"Teacher of {name}: {stream.classifier.tuition}")
