"""The vision transformers of open_clip, timm and transformers, under open_clip's names for their weights."""

import re
from dataclasses import dataclass

from acclimate.models.checkpoint import Checkpoint
from acclimate.models.formats.transformers import GELUS
from acclimate.models.weight_names import standard_names
from acclimate.models.weights import Weights

_TRANSFORMERS_DEFAULTS = {"clip": ("quick_gelu", 1e-5), "siglip": ("gelu_pytorch_tanh", 1e-6)}

# open_clip's configuration only names a SigLIP tower, and timm's code defines it.
_SIGLIP_HEADS = {"base": 12, "large": 16, "so400m": 16, "giantopt": 16}
_SIGLIP_WITH_TANH = re.compile(r"vit_(base_patch32|large_patch16_siglip_512|so400m_patch16|giantopt)")


@dataclass(frozen=True)
class VitWeights:
    tensors: Weights
    heads: int
    activation: str
    epsilon: float

    @classmethod
    def of(cls, checkpoint: Checkpoint) -> VitWeights:
        """What a configuration leaves out has its library's default."""
        config = checkpoint.config
        if "model_cfg" not in config:
            weights = checkpoint.tensors()
            tensors = standard_names(weights.only("vision_model.") | weights.only("visual_projection."))
            vision = config.get("vision_config", {})
            activation, epsilon = _TRANSFORMERS_DEFAULTS[config["model_type"]]
            activation, epsilon = vision.get("hidden_act", activation), vision.get("layer_norm_eps", epsilon)
            return cls(tensors, vision.get("num_attention_heads", 12), GELUS[activation], epsilon)
        tensors, vision = standard_names(checkpoint.tensors("visual.")), config["model_cfg"]["vision_cfg"]
        if name := vision.get("timm_model_name"):
            _, scale, *_ = name.split("_")
            return cls(tensors, _SIGLIP_HEADS[scale], "tanh" if _SIGLIP_WITH_TANH.match(name) else "erf", 1e-6)
        heads = vision.get("width", 768) // vision.get("head_width", 64)
        vit = cls(tensors, heads, "quick" if config["model_cfg"].get("quick_gelu") else "erf", 1e-5)
        if (vit.width, len(vit.blocks)) != (vision.get("width", 768), vision.get("layers", 12)):
            raise ValueError("its weights do not fit its configuration")
        return vit

    @property
    def width(self) -> int:
        return self.tensors.shape("conv1.weight")[0]

    @property
    def blocks(self) -> list[str]:
        count = sum(name.endswith("ln_1.weight") for name in self.tensors)
        return [f"transformer.resblocks.{index}." for index in range(count)]
