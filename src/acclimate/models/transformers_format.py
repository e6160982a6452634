"""CLIP and SigLIP checkpoints of the transformers library, with the interface of an open_clip model."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor, nn


class ImageTower(nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.vision_model = model.vision_model
        self.visual_projection = getattr(model, "visual_projection", nn.Identity())

    def forward(self, images: Tensor) -> Tensor:
        features: Tensor = self.visual_projection(self.vision_model(pixel_values=images).pooler_output)
        return features


class TransformersModel(nn.Module):
    def __init__(self, folder: Path) -> None:
        super().__init__()
        transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call]
        model, report = transformers.AutoModel.from_pretrained(
            folder, dtype=torch.float32, local_files_only=True, trust_remote_code=False, output_loading_info=True
        )
        if report["missing_keys"]:  # The library would leave them random.
            raise ValueError(f"it lacks {min(report['missing_keys'])}")
        self.visual, self.text_model = ImageTower(model), model.text_model
        self.text_projection = getattr(model, "text_projection", nn.Identity())
        self.logit_scale, self.logit_bias = model.logit_scale, getattr(model, "logit_bias", None)
        self._causal = model.config.model_type == "clip"

    def encode_text(self, tokens: Tensor) -> Tensor:
        if self._causal:  # Nothing after the end token matters. SigLIP reads its padding too.
            padded = (tokens == tokens[:, -1:]).all(dim=0).flip(0).cumprod(0).sum()
            tokens = tokens[:, : tokens.shape[1] - int(padded) + 1]
        features: Tensor = self.text_projection(self.text_model(input_ids=tokens).pooler_output)
        return features


class Tokenizer:
    def __init__(self, folder: Path, config: dict[str, Any]) -> None:
        if not any((folder / name).exists() for name in ("tokenizer.json", "spiece.model", "vocab.json")):
            raise FileNotFoundError("its vocabulary is missing")  # The library would make an empty one.
        self._tokenizer = transformers.AutoTokenizer.from_pretrained(
            folder, local_files_only=True, trust_remote_code=False
        )
        usual = 77 if config["model_type"] == "clip" else 64
        self.context_length = config.get("text_config", {}).get("max_position_embeddings", usual)

    def encode(self, text: str, add_special_tokens: bool) -> list[int]:
        return list(self._tokenizer.encode(text, add_special_tokens=add_special_tokens, verbose=False))

    def __call__(self, texts: Sequence[str]) -> Tensor:
        batch = self._tokenizer(list(texts), padding="max_length", max_length=self.context_length, return_tensors="pt")
        tokens: Tensor = batch["input_ids"]
        return tokens
