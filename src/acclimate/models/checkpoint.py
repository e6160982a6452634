"""Find a model's files and say exactly which model they are."""

import functools
import hashlib
import json
import logging
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from acclimate.imaging.preprocess import Preprocessing
from acclimate.models.prompts import Classes, distinct_labels, imagenet_names
from acclimate.storage import Stored, cache_folder, fingerprint, read_cached
from acclimate.types import ModelError, Tensors

logger = logging.getLogger(__name__)

MODELS = {
    "ViT-B-32": "timm/vit_base_patch32_clip_224.openai",
    "RN50": "timm/resnet50_clip.openai",
    "ViT-B-16": "timm/vit_base_patch16_clip_224.openai",
}
DEFAULT_MODEL = "ViT-B-32"
_CONFIG_FILE, _TIMM_CONFIG_FILE = "open_clip_config.json", "config.json"
_WEIGHTS_FILES = (
    "open_clip_model.safetensors",
    "open_clip_pytorch_model.safetensors",
    "open_clip_pytorch_model.bin",
    "model.safetensors",
)


@dataclass(frozen=True, eq=False)
class Checkpoint:
    """An open_clip or timm model on disk, perhaps with a fine-tuned image `tower` in place of its own.

    `identity` covers the weights and the configuration, whatever the name.
    """

    name: str
    weights: Path
    sha256: str
    config: dict[str, Any]
    tower: Tensors | None = None
    tower_identity: str | None = None

    @property
    def base_identity(self) -> str:
        return fingerprint(self.sha256, self.config)

    @property
    def identity(self) -> str:
        return fingerprint(self.base_identity, self.tower_identity) if self.tower_identity else self.base_identity

    @functools.cached_property
    def own_classes(self) -> Classes | None:
        """A supervised model's classes. A CLIP model has none."""
        if "model_cfg" in self.config:
            return None
        count = self.config.get("num_classes", 0)
        if count < 2:
            raise ModelError(f"{self.name} has no classifier. Choose a timm model that was trained on labels.")
        if names := self.config.get("label_names"):
            return distinct_labels({str(index): str(name) for index, name in enumerate(names)})
        return distinct_labels(imagenet_names() if count == 1000 else {str(n): str(n) for n in range(count)})

    @property
    def architecture(self) -> str:
        """`vit` or `resnet` for CLIP's own image towers with none of open_clip's extensions, else `other`."""
        vision = self.config.get("model_cfg", {}).get("vision_cfg", {})
        if self.own_classes or not vision.keys() <= {
            "image_size",
            "layers",
            "width",
            "head_width",
            "patch_size",
            "mlp_ratio",
        }:
            return "other"
        return "resnet" if isinstance(vision.get("layers"), list) else "vit"

    @functools.cached_property
    def preprocessing(self) -> Preprocessing:
        try:
            if self.own_classes:
                return _timm_preprocessing(self.config["pretrained_cfg"])
            settings = self.config["preprocess_cfg"]
            size = self.config["model_cfg"]["vision_cfg"].get("image_size", 224)
            (side,) = set(size) if isinstance(size, list) else {size}
            extras = {key: settings[key] for key in ("interpolation", "resize_mode", "fill_color") if key in settings}
            return Preprocessing(side, tuple(settings["mean"]), tuple(settings["std"]), **extras)
        except (KeyError, TypeError, ValueError) as error:
            raise ModelError(
                f"The configuration of {self.name} must give a square image size, preprocess_cfg.mean and "
                "preprocess_cfg.std (for timm, a pretrained_cfg). Add what is missing."
            ) from error

    @functools.cached_property
    def network(self) -> Any:
        """The frozen float32 PyTorch model. Its image tower is `visual`."""
        logger.info("Loading %s in PyTorch", self.name)
        import open_clip
        import torch

        from acclimate.models.supervised import Supervised

        try:
            with without_hub_telemetry():
                model: Any = (
                    Supervised(self.config, self.weights)
                    if self.own_classes
                    else open_clip.create_model(f"local-dir:{self.weights.parent}", require_pretrained=True)
                )
        except Exception as error:  # A damaged or mismatched checkpoint fails in many ways.
            cause = str(error).strip().partition("\n")[0]
            raise ModelError(f"Cannot load {self.weights} ({cause}). Download or export it again.") from error
        if self.tower:
            model.visual.load_state_dict({name: torch.tensor(array) for name, array in self.tower.items()})
        return model.eval().requires_grad_(False)

    @functools.cached_property
    def tokenizer(self) -> Any:
        import open_clip

        on_hub = "hf_tokenizer_name" in self.config["model_cfg"].get("text_cfg", {})
        source = self.name if on_hub and self.name.startswith("hf-hub:") else f"local-dir:{self.weights.parent}"
        try:
            with without_hub_telemetry():
                return open_clip.get_tokenizer(source)
        except ImportError as error:
            raise ModelError(f"The tokenizer of {self.name} needs: pip install {error.name}") from error

    def unload(self) -> None:
        """Let go of the PyTorch model, once everything that is made from it has been cached."""
        self.__dict__.pop("network", None)


def resolve(model: str | os.PathLike[str]) -> Checkpoint:
    """A built-in name, `hf-hub:ID`, `timm:NAME` or a folder. Once seen, it needs no network and no hashing."""
    name = os.fspath(model)
    repository = MODELS.get(name) or (name.removeprefix("hf-hub:") if name.startswith("hf-hub:") else None)
    config_file = _CONFIG_FILE
    if name.startswith("timm:"):
        repository, config_file = name.removeprefix("timm:"), _TIMM_CONFIG_FILE
        repository = repository if "/" in repository else f"timm/{repository}"
    if repository is None:
        folder = Path(name).expanduser().resolve()
        if not folder.is_dir():
            raise ModelError(
                f"Unknown model {name!r}. Choose from: {', '.join(MODELS)}, hf-hub:ID, timm:NAME or a folder."
            )
        name = str(folder)
        if not (folder / _CONFIG_FILE).exists() and (folder / _TIMM_CONFIG_FILE).exists():
            config_file = _TIMM_CONFIG_FILE
    record_path = _record_path(repository or name, config_file)
    record = known.metadata if (known := read_cached(record_path)) else {}
    if repository is None:
        weights = _find_weights(Path(name))
    else:
        weights = _downloaded(record, config_file) or _download(repository, config_file)
    status = weights.stat()
    seen = {"weights": str(weights), "stamp": [status.st_size, status.st_mtime_ns, status.st_ctime_ns]}
    if any(record.get(key) != value for key, value in seen.items()):
        with weights.open("rb") as file:
            record = {**seen, "sha256": hashlib.file_digest(file, "sha256").hexdigest()}
        Stored("model", {}, record).write(record_path)
    return Checkpoint(name, weights, record["sha256"], _read_config(weights.with_name(config_file)))


def resolve_known(name: str) -> Checkpoint | None:
    """A built-in model, if that needs no download."""
    known = read_cached(_record_path(MODELS[name], _CONFIG_FILE))
    return resolve(name) if known and _downloaded(known.metadata, _CONFIG_FILE) else None


def _record_path(origin: str, config_file: str) -> Path:
    return cache_folder() / "models" / f"{fingerprint(origin, config_file)}.safetensors"


def _find_weights(folder: Path) -> Path:
    for name in _WEIGHTS_FILES:
        if (folder / name).is_file():
            return folder / name
    raise ModelError(f"{folder} holds no weights. Put {_WEIGHTS_FILES[0]} there, beside {_CONFIG_FILE}.")


def _read_config(path: Path) -> dict[str, Any]:
    try:
        config = dict(json.loads(path.read_bytes()))
        if not config.keys() & {"model_cfg", "architecture"}:
            raise ValueError("it names no architecture")
    except (OSError, TypeError, ValueError) as error:
        raise ModelError(f"Cannot read {path} ({error}). Export the model in open_clip's or timm's format.") from error
    return config


def _timm_preprocessing(settings: dict[str, Any]) -> Preprocessing:
    (side,) = set(settings["input_size"][1:])
    mode = {"center": "shortest", "squash": "squash"}[settings.get("crop_mode", "center")]
    statistics = tuple(settings["mean"]), tuple(settings["std"])
    return Preprocessing(side, *statistics, settings["interpolation"], mode, crop_share=settings["crop_pct"])


def _downloaded(record: Mapping[str, Any], config_file: str) -> Path | None:
    weights = Path(record["weights"]) if record else None
    return weights if weights and weights.exists() and weights.with_name(config_file).exists() else None


def _download(repository: str, config_file: str) -> Path:
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError

    logger.info("Downloading %s from huggingface.co, unless it is on disk already", repository)
    try:
        with without_hub_telemetry():
            revision = Path(hf_hub_download(repository, config_file)).parent.name
            for name in _WEIGHTS_FILES if config_file == _CONFIG_FILE else _WEIGHTS_FILES[-1:]:
                try:
                    return Path(hf_hub_download(repository, name, revision=revision))
                except EntryNotFoundError:
                    continue
        raise FileNotFoundError("no weights")
    except Exception as error:  # The hub client and its HTTP library share no base error.
        raise ModelError(
            f"Cannot download the model {repository} ({type(error).__name__}): check the name, the "
            f"connection and the disk, or give a folder with {config_file} and the weights as the model."
        ) from error


@contextmanager
def without_hub_telemetry() -> Iterator[None]:
    """Keep details of this machine out of the hub client's requests, for our calls alone."""
    from huggingface_hub import constants

    before, constants.HF_HUB_DISABLE_TELEMETRY = constants.HF_HUB_DISABLE_TELEMETRY, True
    try:
        yield
    finally:
        constants.HF_HUB_DISABLE_TELEMETRY = before
