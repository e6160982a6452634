"""The paired comparison of a method with its baseline."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from acclimate.types import Floats, Integers

NEGLIGIBLE = 0.02
"""A difference in accuracy that is not worth a change of method."""

HELPS, HURTS = "helps", "hurts"
NO_DIFFERENCE, UNDECIDED = "no real difference", "too few images to tell"
_RISK = 0.05


@dataclass(frozen=True, eq=False)
class Answers:
    """One seed's stream, image by image. An abstention is predicted as -1.

    Images with the same number in `scenes` are alike. `rare` marks the strangers of the order `rare`.
    """

    labels: Integers
    scenes: Integers
    rare: NDArray[np.bool]
    predicted: Integers

    @property
    def correct(self) -> Floats:
        correct: Floats = (self.predicted == self.labels).astype(np.float64)
        return correct

    @property
    def wrong(self) -> Floats:
        """An abstention is neither correct nor wrong."""
        wrong: Floats = (self.predicted >= 0) - self.correct
        return wrong


@dataclass(frozen=True)
class Interval:
    """A mean difference, from -1 to 1, with its bounds."""

    gain: float
    low: float
    high: float

    @classmethod
    def paired(cls, scenes: Sequence[Integers], differences: Sequence[Floats], risk: float = _RISK) -> Interval:
        """Each seed gives its images' scenes, and for each image 1, 0 or -1: fixed, unchanged or broken.

        Seeing a scene again is no new evidence, so the variance is taken over the scenes' totals. It gets Agresti
        and Min's pseudo-counts for small samples, and the variance over seeds is added to it.
        """
        from scipy.special import stdtrit

        _, scene = np.unique(np.concatenate(scenes), return_inverse=True)
        totals, sizes = np.bincount(scene, np.concatenate(differences)), np.bincount(scene)
        gain = float(totals.sum() / sizes.sum())
        count = float(sizes.sum() ** 2 / np.square(sizes).sum())  # As many equal scenes would tell as much.
        # Two more scenes of the usual size are imagined: one unchanged, half a one fixed and half a one broken.
        centre = gain * count / (count + 2)
        deviations = (totals - centre * sizes) / (sizes.sum() / count)
        variance = float(np.square(deviations).sum() + 1 + 2 * centre**2) / (count + 2) ** 2
        per_seed = [difference.mean() for difference in differences if len(difference)]
        if len(per_seed) > 1:
            variance += float(np.var(per_seed, ddof=1)) / len(per_seed)
        margin = float(stdtrit(count + 1, 1 - risk / 2)) * math.sqrt(variance)
        return cls(gain, max(centre - margin, -1), min(centre + margin, 1))

    def __str__(self) -> str:
        return f"{100 * self.gain:+.1f} [{100 * self.low:+.1f}, {100 * self.high:+.1f}]"


@dataclass(frozen=True)
class Verdict(Interval):
    """The gain in accuracy with its 95% interval, and what accuracy alone would hide.

    `recalls` has the gain in each class's recall, with intervals that hold all together 95 times in 100. `rare` is
    the gain on the rare images. `errors` is the change in the share of wrong answers, where there are abstentions.
    """

    recalls: dict[int, Interval]
    rare: Interval | None
    errors: Interval | None

    @classmethod
    def of(cls, runs: Sequence[Answers], baselines: Sequence[Answers]) -> Verdict:
        pairs = list(zip(runs, baselines, strict=True))
        scenes = [run.scenes for run in runs]
        gains = [run.correct - baseline.correct for run, baseline in pairs]

        def among(chosen: Sequence[NDArray[np.bool]], risk: float = _RISK) -> Interval:
            own_scenes = [each[mask] for each, mask in zip(scenes, chosen, strict=True)]
            return Interval.paired(own_scenes, [each[mask] for each, mask in zip(gains, chosen, strict=True)], risk)

        present = np.unique(np.concatenate([run.labels for run in runs])).tolist()
        recalls = {label: among([run.labels == label for run in runs], _RISK / len(present)) for label in present}
        rare = among([run.rare for run in runs]) if runs[0].rare.any() else None
        errors = None
        if any((run.predicted != baseline.predicted)[_either_abstains(run, baseline)].any() for run, baseline in pairs):
            errors = Interval.paired(scenes, [run.wrong - baseline.wrong for run, baseline in pairs])
        overall = Interval.paired(scenes, gains)
        return cls(overall.gain, overall.low, overall.high, recalls, rare, errors)

    @property
    def lost_classes(self) -> list[int]:
        """Those whose recall has surely fallen, the worst first."""
        lost = [label for label, change in self.recalls.items() if change.high < 0]
        return sorted(lost, key=lambda label: self.recalls[label].high)

    @property
    def misses_rare(self) -> bool:
        return self.rare is not None and self.rare.high < 0

    @property
    def errs_more(self) -> bool:
        return self.errors is not None and self.errors.low > 0

    @property
    def word(self) -> str:
        if self.errs_more:
            return "more right and more wrong answers" if self.low > 0 else "more wrong answers"
        if self.high < 0:
            return "fewer right and fewer wrong answers" if self.errors and self.errors.high < 0 else HURTS
        if self.misses_rare or self.lost_classes:
            harm = "misses rare images" if self.misses_rare else "hurts a class"
            return f"helps, but {harm}" if self.low > 0 else harm
        if self.low > 0:
            return HELPS
        return NO_DIFFERENCE if max(-self.low, self.high) < NEGLIGIBLE else UNDECIDED


def _either_abstains(run: Answers, baseline: Answers) -> NDArray[np.bool]:
    return (run.predicted < 0) | (baseline.predicted < 0)
