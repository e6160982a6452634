"""A model's files, in open_clip's, timm's or transformers' format: on disk, or fetched from huggingface.co."""

import json
import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from acclimate.types import ModelError

logger = logging.getLogger(__name__)

OPEN_CLIP_CONFIG, CONFIG = "open_clip_config.json", "config.json"
_PLAIN_WEIGHTS = ("model.safetensors", "pytorch_model.bin")
_OPEN_CLIP_WEIGHTS = (
    "open_clip_model.safetensors",
    "open_clip_pytorch_model.safetensors",
    "open_clip_pytorch_model.bin",
)
_WEIGHTS = {OPEN_CLIP_CONFIG: (*_OPEN_CLIP_WEIGHTS, _PLAIN_WEIGHTS[0]), CONFIG: _PLAIN_WEIGHTS}
_PROCESSOR_FILES = ("preprocessor_config.json", "processor_config.json")
# The last one is fetched last, so it shows that the others are there.
_TOKENIZER_FILES = (
    *("tokenizer.json", "spiece.model", "vocab.json", "merges.txt", "special_tokens_map.json"),
    "tokenizer_config.json",
)


def find_config(folder: Path, names: Iterable[str]) -> Path:
    return next((folder / name for name in names if (folder / name).exists()), folder / OPEN_CLIP_CONFIG)


def find_weights(config: Path) -> Path:
    for name in _WEIGHTS[config.name]:
        if config.with_name(name).is_file():
            return config.with_name(name)
    raise ModelError(f"{config.parent} holds no weights. Put {_WEIGHTS[config.name][0]} there, beside {config.name}.")


def companions(folder: Path) -> list[Path]:
    """The files that a model may need besides its configuration and weights."""
    return [folder / name for name in (*_PROCESSOR_FILES, *_TOKENIZER_FILES) if (folder / name).exists()]


def read_config(path: Path) -> dict[str, Any]:
    """A transformers model's image settings are in a file of their own, and come back as `image_processor`."""
    try:
        config = dict(json.loads(path.read_bytes()))
        if not config.keys() & {"model_cfg", "architecture"}:
            if config.get("model_type") not in ("clip", "siglip"):
                raise ValueError("it names no architecture of open_clip or timm, and no CLIP or SigLIP")
            settings = dict(json.loads(_first(path.with_name(name) for name in _PROCESSOR_FILES).read_bytes()))
            config["image_processor"] = settings.get("image_processor", settings)
    except (OSError, TypeError, ValueError) as error:
        raise ModelError(
            f"Cannot read {path} ({error}). Export the model in open_clip's, timm's or transformers' format."
        ) from error
    return config


def download(repository: str, config_names: Iterable[str]) -> Path:
    """Fetch the first of the configurations that exists, and its weights. Returns the configuration's path."""
    logger.info("Downloading %s from huggingface.co, unless it is on disk already", repository)
    with _explaining(repository):
        config = _first(_fetch(repository, config_names))
        revision = config.parent.name
        if "model_type" in json.loads(config.read_bytes()):
            next(_fetch(repository, _PROCESSOR_FILES, revision), None)
            read_config(config)  # Refuses another kind of model before its weights are fetched.
        _first(_fetch(repository, _WEIGHTS[config.name], revision))
    return config


def download_tokenizer(repository: str, folder: Path) -> None:
    if not (folder / _TOKENIZER_FILES[-1]).exists():
        with _explaining(repository):
            list(_fetch(repository, _TOKENIZER_FILES, folder.name))


@contextmanager
def without_hub_telemetry() -> Iterator[None]:
    """Keep details of this machine out of the hub client's requests, for our calls alone."""
    from huggingface_hub import constants

    before, constants.HF_HUB_DISABLE_TELEMETRY = constants.HF_HUB_DISABLE_TELEMETRY, True
    try:
        yield
    finally:
        constants.HF_HUB_DISABLE_TELEMETRY = before


def _fetch(repository: str, names: Iterable[str], revision: str | None = None) -> Iterator[Path]:
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError

    for name in names:
        with suppress(EntryNotFoundError):
            yield Path(hf_hub_download(repository, name, revision=revision))


def _first(paths: Iterable[Path]) -> Path:
    for path in paths:
        if path.exists():
            return path
    raise FileNotFoundError("one of its files is missing")


@contextmanager
def _explaining(repository: str) -> Iterator[None]:
    try:
        with without_hub_telemetry():
            yield
    except ModelError:
        raise
    except Exception as error:  # The hub client and its HTTP library share no base error.
        raise ModelError(
            f"Cannot download the model {repository} ({type(error).__name__}): check the name, the "
            "connection and the disk, or give a folder with its configuration and weights as the model."
        ) from error
