"""A float32 Cholesky factor and its solves, in blocks of matrix products.

NumPy's own routines work in float64, and it has no triangular solve.
"""

import numpy as np

from acclimate.types import Floats

_BLOCK = 64


class Cholesky:
    """The upper triangular `factor` U of a positive definite matrix U'U."""

    def __init__(self, factor: Floats, inverses: list[Floats] | None = None) -> None:
        self.factor = factor
        self._blocks = _blocks(len(factor))
        self._inverses = inverses or [np.linalg.inv(factor[block, block]) for block in self._blocks]

    @classmethod
    def of(cls, matrix: Floats) -> Cholesky:
        factor = np.zeros_like(matrix)
        inverses = []
        for block in _blocks(len(matrix)):
            start, stop = block.start, block.stop
            remaining = matrix[block, start:] - factor[:start, block].T @ factor[:start, start:]
            factor[block, block] = np.linalg.cholesky(remaining[:, : stop - start], upper=True)
            inverses.append(np.linalg.inv(factor[block, block]))
            factor[block, stop:] = inverses[-1].T @ remaining[:, stop - start :]
        return cls(factor, inverses)

    def solve(self, rows: Floats) -> Floats:
        """The x for which x U'U equals `rows`."""
        x = rows.copy()
        steps = list(zip(self._blocks, self._inverses, strict=True))
        for block, inverse in steps:
            before = slice(block.start)
            x[:, block] = (x[:, block] - x[:, before] @ self.factor[before, block]) @ inverse
        for block, inverse in reversed(steps):
            after = slice(block.stop, None)
            x[:, block] = (x[:, block] - x[:, after] @ self.factor[block, after].T) @ inverse.T
        return x


def _blocks(size: int) -> list[slice]:
    return [slice(start, min(start + _BLOCK, size)) for start in range(0, size, _BLOCK)]
