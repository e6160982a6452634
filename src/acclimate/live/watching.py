"""Follow a camera, as rows: one for each frame and one for each event."""

import math
import threading
import time
from collections.abc import Generator
from datetime import UTC, datetime, timedelta
from typing import Any

from acclimate.live.monitor import LABEL_CHANGED, Monitor, Observation
from acclimate.live.settling import Change
from acclimate.outputs.table import prediction_row
from acclimate.sources.camera import Camera
from acclimate.types import Event

Row = dict[str, Any]


def follow(camera: Camera, monitor: Monitor, stop: threading.Event, top: int = 1) -> Generator[Row]:
    """An event's row has `event` and `detail`. `age_ms` runs from a frame's arrival to its answer."""
    source, seconds = camera.address.name, 0.0
    for item in camera.follow(stop):
        if isinstance(item, Event):
            yield event_row(item, source, seconds)
            continue
        frame, arrived = item
        observation, seconds = monitor.observe(frame), frame.time
        row = dict(prediction_row(source, seconds, observation.prediction, top))
        age = round(1000 * (time.monotonic() - arrived), 1)
        yield row | {"status": observation.status, "age_ms": age, "dropped": camera.dropped, "at": utc_time()}
        yield from event_rows(observation, source, seconds)


def event_row(event: Event, source: str | None, seconds: float) -> Row:
    return {"event": event.kind, "detail": event.detail, "source": source, "time": round(seconds, 3), "at": utc_time()}


def event_rows(observation: Observation, source: str, seconds: float) -> list[Row]:
    rows = [event_row(event, source, seconds) for event in observation.events]
    for row in rows:
        if row["event"] == LABEL_CHANGED and observation.change:
            row |= describe_change(observation.change) | {"began": round(observation.change.begun.start, 3)}
    return rows


def describe_change(change: Change) -> Row:
    begun = change.begun
    confidence = None if math.isnan(begun.confidence) else round(begun.confidence, 3)
    began_at = utc_time(seconds_ago=begun.end - begun.start)
    return {"label": begun.label, "previous": change.previous, "confidence": confidence, "began_at": began_at}


def utc_time(seconds_ago: float = 0.0) -> str:
    return (datetime.now(UTC) - timedelta(seconds=seconds_ago)).isoformat(timespec="milliseconds")
