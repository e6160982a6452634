import errno
import os
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from acclimate.live import doubts
from acclimate.live.events import EventLog
from acclimate.types import Prediction


def change(label, region="gate"):
    return {"event": "label changed", "camera": "drive", "region": region, "label": label}


def everything(log):
    return log.find(lambda row: True, 1_000)


def test_events_and_snapshots_stay_under_their_bounds_and_a_quiet_region_keeps_its_label(tmp_path):
    log = EventLog(tmp_path, keep=20, snapshot_bytes=350)
    log.add(change("shut", "door"), b"door")
    for number in range(99):
        log.add(change(str(number)), bytes(100))
    for opened in (log, EventLog(tmp_path, keep=20, snapshot_bytes=350)):
        assert [row["id"] for row in everything(opened)] == list(range(100, 80, -1))
        assert [row["id"] for row in everything(opened) if row["snapshot"]] == [100, 99, 98]
        assert (opened.last_change("drive", "door")["label"], opened.snapshot(1)) == ("shut", None)
    assert len(list(tmp_path.glob("*.jpg"))) == 3
    assert sum(len(file.read_text().splitlines()) - 1 for file in tmp_path.glob("*.jsonl")) <= 22


def test_half_a_line_loses_no_other_event(tmp_path):
    EventLog(tmp_path, 100, 0).add(change("car"))
    with next(tmp_path.glob("*.jsonl")).open("a") as file:
        file.write('{"id": 2, "event": "label cha')
    EventLog(tmp_path, 100, 0).add(change("road"))
    assert [row["label"] for row in everything(EventLog(tmp_path, 100, 0))] == ["road", "car"]


def test_an_event_is_on_disk_before_it_is_handed_on(tmp_path, monkeypatch):
    synced_sizes = {}

    def note(descriptor):
        status = os.fstat(descriptor)
        synced_sizes[status.st_ino] = status.st_size

    monkeypatch.setattr(os, "fsync", note)
    log = EventLog(tmp_path, 100, 1_000)
    for label in ("car", "road"):
        log.add(change(label), b"picture")
    files = [path.stat() for path in (tmp_path, *tmp_path.iterdir())]
    assert len(files) == 4
    assert synced_sizes == {status.st_ino: status.st_size for status in files}


def test_a_full_disk_is_reported_once_and_stops_no_event(tmp_path, monkeypatch, caplog):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    log = EventLog(tmp_path, 100, 1_000)
    with monkeypatch.context() as patch:
        patch.setattr(Path, "open", full)
        assert [log.add(change(label), b"x")["snapshot"] for label in ("car", "road")] == [None, None]
    assert (caplog.text.count("No space"), len(everything(log))) == (1, 2)
    log.add(change("bus", "yard"))
    assert (log.problem, EventLog(tmp_path, 100, 0).last_change("drive", "gate")["label"]) == (None, "road")


def test_the_least_sure_frames_are_kept_but_only_one_of_each_moment(monkeypatch):
    clock, kept = SimpleNamespace(now=0), doubts.Doubts()
    monkeypatch.setattr(doubts, "time", SimpleNamespace(monotonic=lambda: clock.now))
    frames = {0: 0.7, 1: 0.55, 2: 0.6, 100: 0.95, 200: 0.75, 300: 0.65, 400: 0.7, 500: 0.51, 600: 0.78}
    for clock.now, confidence in frames.items():
        prediction = Prediction(probabilities=np.array([confidence, 1 - confidence]), classes=("car", "road"))
        kept.consider(prediction, lambda: b"jpeg")
    assert [doubt.confidence for doubt in kept.least_sure_first()] == [0.51, 0.55, 0.65, 0.7]
    clock.now = 86_400 + 450
    assert [doubt.confidence for doubt in kept.least_sure_first()] == [0.51]
