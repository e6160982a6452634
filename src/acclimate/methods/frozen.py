from dataclasses import dataclass

from acclimate.methods.base import Method, ZeroShot
from acclimate.types import Floats


@dataclass(eq=False, kw_only=True)
class Frozen(Method):
    """The model as it is, with no adaptation."""

    def _answer(self, image: ZeroShot, learn: bool) -> Floats:
        return image.logits
