"""Find a model's files and say exactly which model they are."""

import functools
import logging
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from acclimate import extras
from acclimate.imaging.preprocess import Preprocessing
from acclimate.models import compact, files, hub
from acclimate.models.formats import Format, TimmFormat, format_of
from acclimate.models.prompts import Classes, distinct_labels
from acclimate.models.tokenizer import Tokenizer
from acclimate.models.weights import Weights, damaged
from acclimate.storage import Stored, cache_folder, file_sha256, fingerprint, read_cached
from acclimate.types import AcclimateError, ModelError, Tensors

logger = logging.getLogger(__name__)

MODELS = {
    "ViT-B-32": "timm/vit_base_patch32_clip_224.openai",
    "RN50": "timm/resnet50_clip.openai",
    "ViT-B-16": "timm/vit_base_patch16_clip_224.openai",
    "ViT-B-16-SigLIP": "timm/ViT-B-16-SigLIP",
}
REVISIONS = {
    "ViT-B-32": "a6f597a30f7b82c51704746581f9a4e41421e878",
    "RN50": "ec3d92cf63a5f9d591f0d611b736895966c73076",
    "ViT-B-16": "977e3dd0ec55ab8da155f2fbeb6b5f54948b6e3d",
    "ViT-B-16-SigLIP": "41f575766f40e752fdd1383e9565b7f02388c1c4",
}
"""A built-in name means the same weights everywhere, so that a state opens on any machine."""
DEFAULT_MODEL = "ViT-B-32"
BUNDLED = "converted"
"""The subfolder of an exported model that stands in for the cache."""


@dataclass(frozen=True, eq=False)
class Checkpoint:
    """An open_clip, timm or transformers model on disk, perhaps with a fine-tuned image `tower` in place of its own.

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

    @property
    def format(self) -> Format:
        return format_of(self.config)

    @functools.cached_property
    def own_classes(self) -> Classes | None:
        """A supervised model's classes. A CLIP model has none."""
        if not isinstance(self.format, TimmFormat):
            return None
        if self.format.class_count < 2:
            raise ModelError(f"{self.name} has no classifier. Choose a timm model that was trained on labels.")
        numbers = map(str, range(self.format.class_count))
        return distinct_labels(self.format.class_names() or {number: number for number in numbers})

    @property
    def architecture(self) -> str:
        """`vit` or `resnet` for the plain image towers that we build ourselves, else `other`."""
        return self.format.architecture()

    @functools.cached_property
    def preprocessing(self) -> Preprocessing:
        try:
            return self.format.preprocessing()
        except (KeyError, TypeError, ValueError) as error:
            raise ModelError(
                f"The configuration of {self.name} must give a square image size, preprocess_cfg.mean and "
                "preprocess_cfg.std (for timm, a pretrained_cfg; for transformers, an image processor). "
                "Add what is missing."
            ) from error

    def tensors(self, prefix: str = "") -> Weights:
        """The weights whose names in the file begin with `prefix`, under the rest of their names."""
        return self._weights.under(prefix)

    @functools.cached_property
    def _weights(self) -> Weights:
        return Weights.read(self.weights) | Weights.of(self.tower or {}).renamed(self.format.name_in_file)

    @functools.cached_property
    def network(self) -> Any:
        """The frozen float32 PyTorch model. Its image tower is `visual`."""
        extras.require(self.format.extra, f"Running {self.name} in PyTorch")
        logger.info("Loading %s in PyTorch", self.name)
        import torch

        with loading(self.weights), hub.without_telemetry(), compact.expanded(self.weights) as weights:
            model = self.format.network(weights)
        if self.tower:
            model.visual.load_state_dict({name: torch.tensor(array) for name, array in self.tower.items()})
        return model.eval().requires_grad_(False)

    @functools.cached_property
    def visual(self) -> Any:
        """The frozen float32 image tower in PyTorch. Alone, it loads in a fraction of `network`'s time and memory."""
        extras.require(self.format.extra, f"Running {self.name} in PyTorch")
        import torch

        with loading(self.weights):
            tower = self.format.empty_image_tower()
            if tower is None:
                return self.network.visual
            for name, tensor in tower.state_dict().items():
                stored = self._weights[self.format.name_in_file(name)]
                if stored.size != tensor.numel():
                    raise ValueError(f"{name} does not fit its configuration")
                tensor.copy_(torch.tensor(stored).view_as(tensor))
        return tower.eval().requires_grad_(False)

    @functools.cached_property
    def tokenizer(self) -> Tokenizer:
        self._fetch_tokenizer()
        with loading(f"the tokenizer in {self.weights.parent}"):
            return self.format.tokenizer(self.weights.parent)

    def unload(self) -> None:
        """Let go of the weights in memory, once everything that is made from them has been cached."""
        for name in ("network", "visual", "_weights"):
            self.__dict__.pop(name, None)

    def files(self) -> list[Path]:
        """All that a copy of the model needs."""
        self._fetch_tokenizer()
        return [self.weights.with_name(self.format.config_name), self.weights, *files.companions(self.weights.parent)]

    def cached(self, kind: str, name: str) -> Path:
        """Where something that is made from the model is kept: with it if it was exported, else in the cache."""
        bundled = self.weights.parent / BUNDLED / kind / name
        return bundled if bundled.exists() else cache_folder() / kind / name

    def _fetch_tokenizer(self) -> None:
        if self.format.has_tokenizer_files() and (repository := _repository(self.name)):
            hub.download_tokenizer(repository, self.weights.parent)


@contextmanager
def loading(what: object) -> Iterator[None]:
    """Explain a failure to use a model's files."""
    try:
        yield
    except AcclimateError:
        raise
    except ImportError as error:
        extras.require("transformers", f"Loading {what}")  # Some of open_clip's models build on that library.
        raise damaged(what, error) from error
    except Exception as error:  # A damaged or mismatched checkpoint fails in many ways.
        raise damaged(what, error) from error


def resolve(model: str | os.PathLike[str]) -> Checkpoint:
    """A built-in name, `hf-hub:ID`, `timm:NAME` or a folder. Once seen, it needs no network and no hashing."""
    name = os.fspath(model)
    if name in MODELS:
        config_names = [files.OPEN_CLIP_CONFIG]
    else:
        config_names = [files.CONFIG] if name.startswith("timm:") else [files.OPEN_CLIP_CONFIG, files.CONFIG]
    if repository := _repository(name):
        config = _downloaded(name) or hub.download(repository, config_names, REVISIONS.get(name))
    else:
        folder = Path(name).expanduser().resolve()
        if not folder.is_dir():
            raise ModelError(
                f"Unknown model {name!r}. Choose from: {', '.join(MODELS)}, hf-hub:ID, timm:NAME or a folder."
            )
        name, config = str(folder), files.find_config(folder, config_names)
    weights, record = files.find_weights(config), _record(name)
    status = weights.stat()
    seen = {"config": str(config), "weights": str(weights)}
    stamp = [status.st_size, status.st_mtime_ns, status.st_ctime_ns]
    if any(record.get(key) != value for key, value in (*seen.items(), ("stamp", stamp))):
        record = {**seen, "stamp": stamp, "sha256": file_sha256(weights)}
        Stored("model", {}, record).write(_record_path(name))
    return Checkpoint(name, weights, compact.original_sha256(weights, record["sha256"]), files.read_config(config))


def resolve_known(name: str) -> Checkpoint | None:
    """A built-in model, if that needs no download."""
    return resolve(name) if _downloaded(name) else None


def _repository(name: str) -> str | None:
    kind, _, rest = name.partition(":")
    if kind == "timm" and rest:
        return rest if "/" in rest else f"timm/{rest}"
    return rest if kind == "hf-hub" else MODELS.get(name)


def _record_path(name: str) -> Path:
    return cache_folder() / "models" / f"{fingerprint(name)}.safetensors"


def _record(name: str) -> Mapping[str, Any]:
    return known.metadata if (known := read_cached(_record_path(name))) else {}


def _downloaded(name: str) -> Path | None:
    """The configuration of a model that was fetched before, if its files are still there."""
    record = _record(name)
    if not (record and all(Path(record[key]).exists() for key in ("config", "weights"))):
        return None
    config = Path(record["config"])
    return None if _is_bare_image_tower(name, config) else config


def _is_bare_image_tower(name: str, config: Path) -> bool:
    """timm's CLIP repositories also hold the image tower alone, which version 0.1 took when a request failed."""
    if not (name in MODELS or name.startswith("hf-hub:timm/")) or config.name != files.CONFIG:
        return False
    found = format_of(files.read_config(config))
    return isinstance(found, TimmFormat) and found.class_names() is None
