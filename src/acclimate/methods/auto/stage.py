"""What the stages of `auto` share."""

import numpy as np

from acclimate.types import Tensors


class Stage:
    """All that a stage has learned is in its public arrays, which change only in place."""

    def arrays(self) -> Tensors:
        return {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray) and name[0] != "_"}
