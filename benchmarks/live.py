"""Measure `watch` on real clips, and the drift detector on streams of real images.

python benchmarks/live.py caltech101-test rtsp month --clips bottle-detection.mp4 car-detection.mp4
python benchmarks/live.py cifar10-test drift

`rtsp` needs mediamtx.
"""

import json
import time

import numpy as np
import psutil
from harness import Harness
from PIL import Image

from acclimate import Classifier
from acclimate.evaluation import orders
from acclimate.imaging.corruptions import corrupt
from acclimate.imaging.picture import Picture
from acclimate.live import Monitor
from acclimate.live.drift import Drift
from acclimate.live.gate import Glance
from acclimate.models.checkpoint import resolve

SCENES = "--classes", "bottles on a table,a hand,a car,an empty road,a person"
SECONDS = 25


def frame_rows(lines):
    return [row for row in map(json.loads, lines) if "event" not in row]


class Live(Harness):
    parts = ("rtsp", "month", "drift")

    def rtsp(self):
        """Each clip is sent at 30 frames a second, by a server on the same two cores."""
        from cameras import free_port, rtsp_camera, wait_for
        from support import started

        print("| Clip | Frames/s | Dropped | Encoded | Median age | 99th percentile |")
        runs = [(clip, []) for clip in self.clips]
        runs += [(self.clips[0], ["--every-frame"]), (self.clips[-1], ["--teacher", "ViT-B-16-SigLIP"])]
        runs += [(self.clips[-1], ["--framing", "centre"])]
        for number, (clip, extra) in enumerate(runs):
            state = self.work / f"{number}.safetensors"
            with (
                rtsp_camera(clip, free_port(), self.work) as address,
                started("watch", address, *self.runtime, *SCENES, "--state", state, *extra) as process,
            ):
                wait_for(lambda: process.lines, 120)
                time.sleep(SECONDS)
                rows = frame_rows(process.lines[:])
            # The first second holds what arrived while the stream was being opened.
            rows = [row for row in rows if row["time"] > rows[0]["time"] + 1]
            ages, seconds = [row["age_ms"] for row in rows], rows[-1]["time"] - rows[0]["time"]
            encoded = np.mean([row["status"] == "encoded" for row in rows])
            print(
                f"| {clip.name} {' '.join(extra)} | {(len(rows) - 1) / seconds:.1f} | "
                f"{rows[-1]['dropped'] - rows[0]['dropped']} | {encoded:.0%} | {np.median(ages):.0f} ms | "
                f"{np.percentile(ages, 99):.0f} ms |",
                flush=True,
            )

    def month(self):
        monitor = Monitor(Classifier(self.classes, self.tiny_model()))
        frames = [Image.open(file).convert("RGB").resize((32, 32)) for file in self.every_file]
        for block in range(1, 11):
            start = time.perf_counter()
            for index in range(10_000):
                monitor.observe(frames[index % len(frames)])
            each, resident = (time.perf_counter() - start) / 10, psutil.Process().memory_info().rss / 2**20
            print(f"| To frame {block * 10_000:,} | {each:.2f} ms | {resident:.0f} MiB |", flush=True)

    def drift(self):
        """False alarms over the clean set in three orders, and the delay from 300 clean frames to damaged ones."""
        preprocessing, random = resolve(self.model).preprocessing, np.random.default_rng(0)
        labels = np.array([self.classes.index(file.parent.name) for file in self.every_file])

        def picture(index, *damage):
            image = Image.open(self.every_file[index]).convert("RGB")
            made = Picture.of(corrupt(image, *damage, index, preprocessing) if damage else image, preprocessing)
            return made, Glance.at(made.pixels[0])

        def alarms(frames):
            detector = Drift()
            return (place for place, frame in enumerate(frames) if detector.observe(*frame))

        clean = [picture(index) for index in range(len(labels))]
        cells = [self.dataset.name, f"{len(clean):,}"]
        for order in (orders.shuffled, orders.runs, orders.by_class):
            cells.append(str(sum(1 for _ in alarms(clean[index] for index in order(labels, random)))))
        for damage in (("night", 5), ("gaussian_noise", 5)):
            delays = []
            for order in (orders.shuffled, orders.runs) * 2:
                frames = (
                    picture(i, *damage) if n >= 300 else clean[i] for n, i in enumerate(order(labels, random)[:500])
                )
                delays.append(next((str(place - 299) for place in alarms(frames) if place >= 300), "missed"))
            cells.append(", ".join(delays))
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    Live.main(__doc__)
