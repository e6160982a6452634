"""The optional parts of an install, and the error that names a missing one."""

from importlib.util import find_spec

from acclimate.types import AcclimateError

EXTRAS = {
    "video": ("av",),
    "heic": ("pillow_heif",),
    "serve": ("fastapi", "jinja2", "paho", "prometheus_client", "uvicorn"),
    "evaluate": ("jinja2", "matplotlib", "scipy", "skimage"),
    "torch": ("open_clip", "timm", "torch"),
    "transformers": ("sentencepiece", "torch", "transformers"),
    "ray": ("ray",),
}
"""The modules that each extra of pyproject.toml brings."""


class MissingExtraError(AcclimateError):
    """A feature needs packages that are not installed."""


def installed(extra: str) -> bool:
    """Whether an extra's packages are there. None of them is imported."""
    return all(find_spec(module) for module in EXTRAS[extra])


def require(extra: str, purpose: str) -> None:
    """`purpose` begins the message, as in `require("torch", "Training")`."""
    if not installed(extra):
        raise MissingExtraError(missing_message(extra, purpose))


def missing_message(extra: str, purpose: str) -> str:
    return f'{purpose} needs the `{extra}` extra. In a checkout of acclimate, run: pip install ".[{extra}]"'
