"""Listen on an address, with Uvicorn."""

import socket

import uvicorn
from fastapi import FastAPI

from acclimate.service.access import is_loopback
from acclimate.types import InputError

_SHORTEST_TOKEN = 16
_SECONDS_TO_FINISH = 5


def listen(host: str, port: int, token: str | None) -> socket.socket:
    """Done first, so that a taken port is found before the model is loaded. Port 0 takes a free one."""
    remedy = "Set ACCLIMATE_TOKEN to a secret, such as the output of: openssl rand -hex 16"
    if token is None and not is_loopback(host):
        raise InputError(f"Other machines can reach {host or 'every address'}, so it needs a token. {remedy}")
    if token is not None and not (len(token) >= _SHORTEST_TOKEN and all("!" <= letter <= "~" for letter in token)):
        raise InputError(f"The token must be at least {_SHORTEST_TOKEN} ASCII characters, without spaces. {remedy}")
    try:
        server = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise InputError(
            f"Cannot listen on {host}:{port} ({error.strerror}). Choose another --port or --host."
        ) from error
    # Otherwise a response's body waits 40 ms for the client to acknowledge its headers.
    server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return server


def address(host: str, server: socket.socket) -> str:
    name = f"[{host}]" if ":" in host else host
    return f"http://{name}:{server.getsockname()[1]}"


def run(app: FastAPI, server: socket.socket) -> None:
    """Until Ctrl-C or SIGTERM. Requests that have begun are answered first."""
    settings = uvicorn.Config(
        app,
        proxy_headers=False,
        log_level="warning",
        lifespan="off",
        ws="none",
        server_header=False,
        timeout_graceful_shutdown=_SECONDS_TO_FINISH,
    )
    uvicorn.Server(settings).run([server])
