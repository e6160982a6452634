"""Turn labels that flicker from frame to frame into stretches of one label."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from typing import Any

from acclimate.types import Prediction, require_range

HOLD_SECONDS = 0.5
_CLEAR_ODDS = 2  # A label that is never this much likelier than the settled one is a close call.
_CLOSE_CALL_SECONDS = 3.0  # What a close call waits beyond the hold time.
_JITTER_SECONDS = 0.05  # At two frames a second, the next frame may come a little early.


@dataclass(frozen=True)
class Stretch:
    """Times are in seconds. `confidence` is the mean over the frames that had the label, and NaN without one."""

    start: float
    end: float
    label: str | None
    confidence: float


@dataclass(frozen=True)
class Change:
    """A new label has settled. `begun` reaches to the frame that settled it. The first change has no `ended`."""

    previous: str | None
    ended: Stretch | None
    begun: Stretch


@dataclass
class _Run:
    """The frames of one label. `seconds` and `lead` are its time and its frames, less those of the settled label."""

    label: str | None
    start: float
    seconds: float = 0.0
    lead: int = 0
    clear: bool = False
    frames: int = 0
    total_confidence: float = 0.0

    def count(self, confidence: float) -> None:
        self.frames += 1
        self.total_confidence += confidence

    def until(self, end: float) -> Stretch:
        confidence = math.nan if self.label is None else self.total_confidence / self.frames
        return Stretch(self.start, end, self.label, confidence)


class Settling:
    """A label settles once it has been shown for `hold_seconds` longer than the settled one, since it appeared.

    A close call must hold for three seconds more. `label` is the settled label, and may be given from an earlier run.

    >>> settling = Settling()
    >>> frames = [(0, "road"), (1, "road"), (2, "car"), (3, "road"), (4, "car"), (5, "car")]
    >>> [(time, change.begun.start) for time, label in frames if (change := settling.add(time, label, 0.9))]
    [(1, 0), (5, 4)]
    """

    def __init__(self, hold_seconds: float = HOLD_SECONDS, label: str | None = None) -> None:
        require_range("hold_seconds", hold_seconds, 0)
        self.hold_seconds, self.label = hold_seconds, label
        self._settled: _Run | None = None
        self._rivals: dict[str | None, _Run] = {}
        self._time: float | None = None

    def observe(self, time: float, prediction: Prediction, enough_frames: float = math.inf) -> Change | None:
        """As `add`. With more than two classes, the whole prediction tells a close call better."""
        settled_confidence = 0.0
        if prediction.probabilities.size and self.label in prediction.classes:
            settled_confidence = float(prediction.probabilities[prediction.classes.index(self.label)])
        return self.add(time, prediction.label, prediction.confidence, settled_confidence, enough_frames)

    def add(
        self,
        time: float,
        label: str | None,
        confidence: float,
        settled_confidence: float | None = None,
        enough_frames: float = math.inf,
    ) -> Change | None:
        """Take the next frame. A lead of `enough_frames` settles a label too, however short a time they took.

        `settled_confidence` is this frame's probability of the settled label: by default, all that is left.
        """
        step = 0.0 if self._time is None else max(time - self._time, 0.0)
        self._time = time
        if label == self.label and (self._settled or label is not None):
            self._confirm(time, step, confidence)
            return None
        if label in self._rivals:
            self._rivals[label].seconds += step
        rival = self._rivals.setdefault(label, _Run(label, time))
        rival.count(confidence)
        rival.lead += 1
        against = 1 - confidence if settled_confidence is None else settled_confidence
        rival.clear |= label is None or self.label is None or confidence >= _CLEAR_ODDS * against
        needed = self.hold_seconds if rival.clear else self.hold_seconds + _CLOSE_CALL_SECONDS
        has_held = rival.seconds >= needed - _JITTER_SECONDS or rival.lead >= enough_frames
        return self._settle(rival, time) if has_held else None

    def last(self) -> Stretch | None:
        """The stretch that reaches to the latest frame. If nothing has settled, it is of the commonest label."""
        run = self._settled or max(self._rivals.values(), key=lambda rival: rival.frames, default=None)
        return None if run is None or self._time is None else run.until(self._time)

    def to_json(self) -> dict[str, Any]:
        return {
            "hold_seconds": self.hold_seconds,
            "label": self.label,
            "settled": self._settled and asdict(self._settled),
            "rivals": [asdict(rival) for rival in self._rivals.values()],
            "time": self._time,
        }

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Settling:
        settling = cls(stored["hold_seconds"], stored["label"])
        settling._settled = _Run(**stored["settled"]) if stored["settled"] else None
        settling._rivals = {rival["label"]: _Run(**rival) for rival in stored["rivals"]}
        settling._time = stored["time"]
        return settling

    def _confirm(self, time: float, step: float, confidence: float) -> None:
        self._settled = self._settled or _Run(self.label, time)
        self._settled.count(confidence)
        for rival in self._rivals.values():
            rival.seconds -= step
            rival.lead -= 1
        self._rivals = {label: rival for label, rival in self._rivals.items() if rival.lead > 0}

    def _settle(self, rival: _Run, time: float) -> Change:
        ended = self._settled.until(rival.start) if self._settled else None
        change = Change(self.label, ended, rival.until(time))
        self.label, self._settled, self._rivals = rival.label, rival, {}
        return change


def stretches(frames: Iterable[tuple[float, Prediction]], hold_seconds: float = HOLD_SECONDS) -> Iterator[Stretch]:
    """The stretches of one recording, from each frame's time and prediction. Each ends where the next starts."""
    settling = Settling(hold_seconds)
    for time, prediction in frames:
        change = settling.observe(time, prediction)
        if change and change.ended:
            yield change.ended
    if last := settling.last():
        yield last
