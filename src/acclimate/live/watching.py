"""Follow a camera, as rows: one for each frame and one for each event."""

import threading
import time
from collections.abc import Generator
from datetime import UTC, datetime
from typing import Any

from acclimate.live.monitor import Monitor
from acclimate.outputs.table import prediction_row
from acclimate.sources.camera import Camera
from acclimate.types import Event


def follow(
    camera: Camera, monitor: Monitor, stop: threading.Event, top: int = 1
) -> Generator[dict[str, Any], None, None]:
    """An event's row has `event` and `detail`. `age_ms` runs from a frame's arrival to its answer."""
    source, seconds = camera.address.name, 0.0

    def event_row(event: Event) -> dict[str, Any]:
        return {"event": event.kind, "detail": event.detail, "source": source, "time": seconds, "at": _now()}

    for item in camera.follow(stop):
        if isinstance(item, Event):
            yield event_row(item)
            continue
        frame, arrived = item
        observation, seconds = monitor.observe(frame), round(frame.time, 3)
        row = dict(prediction_row(source, frame.time, observation.prediction, top))
        age = round(1000 * (time.monotonic() - arrived), 1)
        yield row | {"status": observation.status, "age_ms": age, "dropped": camera.dropped, "at": _now()}
        yield from map(event_row, observation.events)


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")
