"""What the timing scripts share. Linux only; keep the machine idle."""

import argparse
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

from acclimate import Classifier
from acclimate.encoders.openvino.runtime import cpu_precisions
from acclimate.storage import cache_folder

HERE = Path(__file__).parent
sys.path.append(str(HERE.parent / "tests"))  # For their tiny models and loopback cameras.
ACCLIMATE = [sys.executable, "-m", "acclimate"]
# A small parent, since a child's peak memory starts at its parent's.
MEASURED = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, capture_output=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)
"""


def command(*words, **environment):
    """Seconds and peak MiB of a whole process."""
    printed = subprocess.check_output([sys.executable, "-c", MEASURED, *map(str, words)], env=os.environ | environment)
    return np.array(printed.split(), float)


def use_own_cache(folder):
    """The user's conversions and heads, but features of its own, which a timing may delete."""
    folder.mkdir()
    for kind in ("models", "encoders", "heads"):
        (cache_folder() / kind).mkdir(parents=True, exist_ok=True)
        (folder / kind).symlink_to(cache_folder() / kind)
    os.environ["ACCLIMATE_CACHE"] = str(folder)


def forget_features():
    shutil.rmtree(cache_folder() / "features", ignore_errors=True)


def seconds_each(work, items):
    start = time.perf_counter()
    for item in items:
        work(item)
    return (time.perf_counter() - start) / len(items)


def show(what, unit, baseline, ours):
    print(f"| {what} | {baseline:,.2f} {unit} | {ours:,.2f} {unit} | {baseline / ours:.2f}x |", flush=True)


class Harness:
    """A subclass's own public methods, listed in `parts`, are what can be timed."""

    parts = ()

    def __init__(self, arguments, work):
        self.dataset, self.model, self.rounds, self.work = arguments.dataset, arguments.model, arguments.rounds, work
        self.device = arguments.device
        self.every_file = sorted(self.dataset.resolve().glob("*/*"))
        random.Random(0).shuffle(self.every_file)
        self.files = self.every_file[: arguments.images]
        self.classes = sorted(folder.name for folder in self.dataset.iterdir())
        self.framing, self.baseline = arguments.framing, arguments.baseline
        self.runtime = ["--model", self.model, "--device", self.device]
        self.class_list = ["--classes", ",".join(self.classes)]
        self.settings = [*self.runtime, *self.class_list, "--framing", self.framing]

    def classifier(self, method="auto", **settings):
        return Classifier(self.classes, self.model, method, device=self.device, framing=self.framing, **settings)

    def in_turns(self, *contenders):
        return np.median([[contender() for contender in contenders] for _ in range(self.rounds)], axis=0)

    def folder_of(self, name, files):
        (folder := self.work / name).mkdir()
        for index, file in enumerate(files):
            (folder / f"{index:06}{file.suffix}").symlink_to(file)
        return folder

    def large_photos(self, count, size=(4000, 3000)):
        noise = np.random.default_rng(0).normal(0, 4, (*size[::-1], 1))  # Enlarged photos alone compress too well.
        for file in self.files[:count]:
            enlarged = np.asarray(Image.open(file).convert("RGB").resize(size)) + noise
            yield Image.fromarray(enlarged.clip(0, 255).astype(np.uint8))

    def tiny_model(self):
        """A random one, where the real model would take most of an hour and hide all other costs."""
        from support import VIT, make_model

        return make_model(self.work / "tiny", VIT)

    @classmethod
    def main(cls, description):
        parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
        parser.add_argument("dataset", type=Path, help="a folder with a subfolder per class")
        parser.add_argument("parts", nargs="*", help=f"by default all of: {', '.join(cls.parts)}")
        parser.add_argument("--model", default="ViT-B-32")
        parser.add_argument("--device", default="cpu")
        parser.add_argument("--framing", default="whole", help="the plain loop sees only the centre")
        parser.add_argument("--baseline", type=Path, help="the src folder of an earlier checkout, to compare with")
        parser.add_argument("--images", type=int, default=200)
        parser.add_argument("--rounds", type=int, default=3, help="each figure is the median of its rounds")
        parser.add_argument("--clips", type=Path, nargs="+", default=[], help="H.264 videos")
        arguments = parser.parse_args()
        with tempfile.TemporaryDirectory() as work:
            use_own_cache(Path(work) / "warm cache")
            bench = cls(arguments, Path(work))
            bench.clips = arguments.clips
            print(f"{arguments.model} on {arguments.device}; this CPU has {', '.join(cpu_precisions())}")
            for part in arguments.parts or cls.parts:
                getattr(bench, part)()
