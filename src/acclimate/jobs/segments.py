"""Gather a job's video rows into stretches of one label, by the rule that gives a camera's alerts."""

import math
from pathlib import Path
from typing import Any

from acclimate.jobs.rows import Labelled
from acclimate.live.settling import Settling, Stretch
from acclimate.outputs.table import Row, open_table

COLUMNS = ("source", "start", "end", "label", "confidence")


class Segments:
    def __init__(self, hold_seconds: float) -> None:
        self._rows: list[Row] = []
        self._source = ""
        self._settling = Settling(hold_seconds)

    def add(self, labelled: Labelled) -> None:
        """Still images and unreadable frames are passed over."""
        if labelled.after is None or labelled.prediction is None or labelled.prediction.error:
            return
        if labelled.path != self._source:
            self._end_video()
            self._source = labelled.path
        change = self._settling.observe(labelled.after[1], labelled.prediction)
        if change and change.ended:
            self._keep(change.ended)

    def write(self, path: Path) -> None:
        self._end_video()
        with open_table(path, COLUMNS) as write_row:
            for row in self._rows:
                write_row(row)

    def to_json(self) -> dict[str, Any]:
        return {"rows": self._rows, "source": self._source, "settling": self._settling.to_json()}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Segments:
        settling = Settling.from_json(stored["settling"])
        segments = cls(settling.hold_seconds)
        segments._rows, segments._source, segments._settling = list(stored["rows"]), stored["source"], settling
        return segments

    def _end_video(self) -> None:
        if last := self._settling.last():
            self._keep(last)
        self._settling = Settling(self._settling.hold_seconds)

    def _keep(self, stretch: Stretch) -> None:
        confidence = None if math.isnan(stretch.confidence) else round(stretch.confidence, 6)
        cells = self._source, round(stretch.start, 3), round(stretch.end, 3), stretch.label, confidence
        self._rows.append(dict(zip(COLUMNS, cells, strict=True)))
