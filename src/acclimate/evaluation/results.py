"""What an evaluation found."""

import json
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from acclimate.evaluation.metrics import Verdict
from acclimate.evaluation.protocol import BASELINE
from acclimate.types import Floats, Integers, Tensors

COLUMNS = (  # noqa: SIM905
    "dataset corruption severity order seed method batch_size images skipped accuracy ece mce brier brier_per_class "
    "auroc abstained gain gain_low gain_high verdict saw_labels ms_per_image latency_median_ms latency_p99_ms "
    "images_per_second peak_memory_mb gpu_memory_mb gpu_utilisation state_bytes timed_images model model_sha256 "
    "precision device views options counts weights stream version"
).split()


@dataclass(frozen=True, eq=False)
class Run:
    """One method on one stream. An abstention is predicted as -1, and so counts as wrong."""

    row: dict[str, Any]
    images: Integers
    labels: Integers
    predicted: Integers
    likeliest: Integers
    confidence: Floats

    @property
    def correct(self) -> Floats:
        correct: Floats = (self.predicted == self.labels).astype(np.float64)
        return correct


@dataclass(frozen=True, eq=False)
class Entry:
    """One method at one batch size, over the seeds. Frozen itself has no verdict."""

    runs: list[Run]
    verdict: Verdict | None

    @property
    def row(self) -> dict[str, Any]:
        return self.runs[0].row

    @property
    def counts(self) -> dict[str, int]:
        """A gradient method's images past each gate, updates and resets, in the first seed's run."""
        return dict(json.loads(self.row["counts"] or "{}"))

    def mean(self, column: str) -> float | None:
        values = [run.row[column] for run in self.runs if run.row.get(column) is not None]
        return float(np.mean(values)) if values else None

    def show(self, column: str, digits: int, scale: float = 1) -> str:
        value = self.mean(column)
        return "-" if value is None else f"{scale * value:,.{digits}f}"


@dataclass(frozen=True, eq=False)
class Comparison:
    """Every method on one data set, corruption and order. `survey` has ETAGE's measures of the first images."""

    classes: tuple[str, ...]
    entries: list[Entry]
    survey: Tensors | None = None

    @property
    def batch_sizes(self) -> list[int]:
        return sorted({entry.row["batch_size"] for entry in self.entries})

    @classmethod
    def of(cls, classes: tuple[str, ...], runs_by_method: list[list[Run]]) -> "Comparison":
        frozen = {runs[0].row["batch_size"]: runs for runs in runs_by_method if runs[0].row["method"] == BASELINE}
        entries = []
        for runs in runs_by_method:
            baseline = frozen[runs[0].row["batch_size"]]
            differences = [run.correct - base.correct for run, base in zip(runs, baseline, strict=True)]
            verdict = Verdict.paired([run.images for run in runs], differences)
            entries.append(Entry(runs, None if runs is baseline else verdict))
        return cls(classes, entries)

    @property
    def title(self) -> str:
        row = self.entries[0].row
        severity = f" at severity {row['severity']}" if row["severity"] else ""
        return f"{row['dataset']}: {row['corruption']}{severity}, {row['order']}"

    def name(self, entry: Entry) -> str:
        several = len(self.batch_sizes) > 1
        return str(entry.row["method"]) + f" (batch {entry.row['batch_size']})" * several

    def class_changes(self, entry: Entry) -> list[tuple[str, float, int]]:
        """Each class's gain over frozen and its number of images, best first, where it changed at all."""
        (frozen,) = (e for e in self.entries if e.verdict is None and e.row["batch_size"] == entry.row["batch_size"])
        labels, images = (np.concatenate([getattr(run, key) for run in entry.runs]) for key in ("labels", "images"))
        gains = np.concatenate([run.correct - base.correct for run, base in zip(entry.runs, frozen.runs, strict=True)])
        net, shown = np.bincount(labels, gains), np.bincount(labels)
        distinct = np.bincount(labels[np.unique(images, return_index=True)[1]])
        changes = [
            (self.classes[label], net[label] / shown[label], int(distinct[label])) for label in np.flatnonzero(net)
        ]
        return sorted(changes, key=lambda change: -change[1])


@dataclass(frozen=True, eq=False)
class Evaluation:
    """`protocol` is the record that `protocol.json` holds."""

    protocol: dict[str, Any]
    comparisons: list[Comparison] = field(default_factory=list)

    @property
    def rows(self) -> list[dict[str, Any]]:
        """One per run, as in `results.csv`. The gain, interval and verdict are those over all of its seeds."""
        rows = []
        for entry in (entry for comparison in self.comparisons for entry in comparison.entries):
            verdict = entry.verdict
            paired = (
                {"gain": verdict.gain, "gain_low": verdict.low, "gain_high": verdict.high, "verdict": verdict.word}
                if verdict
                else {}
            )
            rows += [dict.fromkeys(COLUMNS) | run.row | paired for run in entry.runs]
        return rows
