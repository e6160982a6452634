"""Keep events and their snapshots on disk, under a bound, and find them again."""

import json
import logging
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from itertools import islice
from pathlib import Path

from acclimate.live.monitor import LABEL_CHANGED
from acclimate.live.watching import Row
from acclimate.storage import append_to_disk

logger = logging.getLogger(__name__)

REGION_REMOVED = "region removed"
_FILES = 10  # The oldest file is deleted whole, so the disk holds up to a tenth more events than are kept.


class EventLog:
    """The newest `keep` events, in JSON Lines files that are only appended to, which spares a flash card.

    Each file is named by its first event's id. It opens with every region's last change of label, so that a region
    which has been quiet for long still has its label after a restart.
    """

    def __init__(self, folder: Path, keep: int, snapshot_bytes: float) -> None:
        self._folder, self._keep, self._snapshot_bytes = folder, keep, snapshot_bytes
        self._lock = threading.RLock()
        self._events: deque[Row] = deque(maxlen=keep)
        self._last_changes: dict[tuple[str, str], Row] = {}
        self._room_in_file = 0
        self.problem: str | None = None
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._files = deque(self._numbered("jsonl"))
        for first in self._files:
            self._read(self._path(first, "jsonl"))
        self._snapshots = {number: self._path(number, "jpg").stat().st_size for number in self._numbered("jpg")}
        self._snapshots_size = sum(self._snapshots.values())
        last_event = self._events[-1]["id"] if self._events else 0
        self._last_id = max([last_event, *self._files, *self._snapshots])
        self._trim()

    def add(self, row: Row, snapshot: bytes | None = None) -> Row:
        """The row with its `id` and `snapshot`. If the disk fails, that is reported and the event stays in memory."""
        with self._lock:
            self._last_id += 1
            row = {"id": self._last_id, **row}
            try:
                self._append(row)
                if snapshot:
                    self._store_snapshot(row["id"], snapshot)
                self.problem = None
            except OSError as error:
                problem = (
                    f"Cannot store events in {self._folder}: {error.strerror}. Free some space, or check the disk."
                )
                if problem != self.problem:
                    logger.error("%s", problem)
                self.problem, self._room_in_file = problem, 0
            self._remember(row)
            self._trim()
            return self._with_snapshot(row)

    def find(self, wanted: Callable[[Row], bool], limit: int) -> list[Row]:
        """Newest first."""
        with self._lock:
            events = list(self._events)
        return [self._with_snapshot(row) for row in islice(filter(wanted, reversed(events)), limit)]

    def last_change(self, camera: str, region: str) -> Row | None:
        row = self._last_changes.get((camera, region))
        return row and self._with_snapshot(row)

    def snapshot(self, event_id: int) -> bytes | None:
        with self._lock, suppress(OSError):
            if event_id in self._snapshots:
                return self._path(event_id, "jpg").read_bytes()
        return None

    def _with_snapshot(self, row: Row) -> Row:
        return row | {"snapshot": f"/events/{row['id']}/snapshot" if row["id"] in self._snapshots else None}

    def _remember(self, row: Row) -> None:
        self._events.append(row)
        if row["event"] == LABEL_CHANGED:
            self._last_changes[row["camera"], row["region"]] = row
        elif row["event"] == REGION_REMOVED:
            self._last_changes.pop((row["camera"], row["region"]), None)

    def _read(self, path: Path) -> None:
        for line in path.read_bytes().splitlines():
            try:
                record = json.loads(line)
            except ValueError:  # A full disk or a power cut left half a line.
                continue
            if "last_changes" in record:
                self._last_changes = {(row["camera"], row["region"]): row for row in record["last_changes"]}
            else:
                self._remember(record)

    def _append(self, row: Row) -> None:
        records = [row]
        if not self._room_in_file:
            self._files.append(row["id"])
            self._room_in_file = max(1, self._keep // _FILES)
            records.insert(0, {"last_changes": list(self._last_changes.values())})
        lines = "".join(f"{json.dumps(record)}\n" for record in records)
        append_to_disk(self._path(self._files[-1], "jsonl"), lines.encode("ascii"))
        self._room_in_file -= 1

    def _store_snapshot(self, event_id: int, snapshot: bytes) -> None:
        path = self._path(event_id, "jpg")
        try:
            append_to_disk(path, snapshot)
        except OSError:
            path.unlink(missing_ok=True)
            raise
        self._snapshots[event_id] = len(snapshot)
        self._snapshots_size += len(snapshot)

    def _trim(self) -> None:
        oldest = self._events[0]["id"] if self._events else 0
        with suppress(OSError):
            while len(self._files) > 1 and self._files[1] <= oldest:
                self._path(self._files.popleft(), "jsonl").unlink(missing_ok=True)
            while self._snapshots:
                first = next(iter(self._snapshots))
                if first >= oldest and self._snapshots_size <= self._snapshot_bytes:
                    break
                self._snapshots_size -= self._snapshots.pop(first)
                self._path(first, "jpg").unlink(missing_ok=True)

    def _numbered(self, suffix: str) -> list[int]:
        return sorted(int(path.stem) for path in self._folder.glob(f"{'[0-9]' * 12}.{suffix}"))

    def _path(self, number: int, suffix: str) -> Path:
        return self._folder / f"{number:012}.{suffix}"
