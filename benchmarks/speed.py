"""Time acclimate beside its baselines, taking turns within one run. Linux only; keep the machine idle.

    python benchmarks/speed.py caltech101-test                  # everything
    python benchmarks/speed.py caltech101-test folder --model RN50

The data set is a folder with a subfolder per class. Each figure is the median of its rounds.
"""

import argparse
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from plain_loop import ListTda, PlainLoop

from acclimate import Classifier
from acclimate.encoders.runtime import core, cpu_precisions, ov
from acclimate.imaging.corruptions import CORRUPTIONS, corrupt
from acclimate.methods import create
from acclimate.models.checkpoint import resolve
from acclimate.training import Source, train_adapter
from acclimate.types import normalise

HERE = Path(__file__).parent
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


def seconds_each(work, items):
    start = time.perf_counter()
    for item in items:
        work(item)
    return (time.perf_counter() - start) / len(items)


def show(what, unit, baseline, ours):
    print(f"| {what} | {baseline:,.2f} {unit} | {ours:,.2f} {unit} | {baseline / ours:.2f}x |", flush=True)


class Bench:
    def __init__(self, arguments, work):
        self.dataset, self.model, self.rounds, self.work = arguments.dataset, arguments.model, arguments.rounds, work
        self.files = random.Random(0).sample(sorted(self.dataset.resolve().glob("*/*")), arguments.images)
        self.classes = sorted(folder.name for folder in self.dataset.iterdir())
        self.classifier = Classifier(self.classes, self.model, "tda")
        self.model_folder = resolve(self.model).weights.parent
        np.save(work / "head.npy", self.classifier.head.weights)

    def in_turns(self, *contenders):
        return np.median([[contender() for contender in contenders] for _ in range(self.rounds)], axis=0)

    def folder_of(self, name, files):
        (folder := self.work / name).mkdir()
        for index, file in enumerate(files):
            (folder / f"{index:06}{file.suffix}").symlink_to(file)
        return folder

    def ours(self, folder, model=None):
        settings = "--model", model or self.model, "--method", "tda", "--output", self.work / "out.csv"
        return command(*ACCLIMATE, "classify", folder, "--classes", ",".join(self.classes), *settings)

    def plain(self, folder):
        files = self.work / "head.npy", folder, self.work / "out.csv"
        return command(sys.executable, HERE / "plain_loop.py", self.model_folder, *files)

    def compare_folders(self, what, files):
        """A rate is the difference between a run on the folder and a run on its first image."""
        one, many = self.folder_of(f"{what} one", files[:1]), self.folder_of(what, files)
        first, whole = self.in_turns(
            lambda: self.plain(one), lambda: self.ours(one), lambda: self.plain(many), lambda: self.ours(many)
        ).reshape(2, 2, 2)
        show(f"{what} to CSV, per image", "ms", *1000 * (whole - first)[:, 0] / (len(files) - 1))
        show(f"{what}, {len(files)} images, whole command", "s", *whole[:, 0])
        show(f"{what}, peak memory", "MiB", *whole[:, 1])
        show(f"{what}, start to first answer", "s", *first[:, 0])

    def folder(self):
        self.compare_folders("Folder", self.files)

    def large(self):
        noise = np.random.default_rng(0).normal(0, 4, (3000, 4000, 1))  # Enlarged photos alone compress too well.
        photos = [self.work / f"large{index}.jpg" for index in range(8)]
        for file, photo in zip(self.files, photos, strict=False):
            enlarged = np.asarray(Image.open(file).convert("RGB").resize((4000, 3000))) + noise
            Image.fromarray(enlarged.clip(0, 255).astype(np.uint8)).save(photo, quality=92)
        self.compare_folders("12-megapixel JPEGs", photos * 8)

    def latency(self):
        contenders = PlainLoop(self.model_folder, self.classifier.head.weights), self.classifier

        def median(contender):
            time.sleep(0.5)  # Lets the other's threads fall asleep.
            return 1000 * np.median([seconds_each(contender.predict, [file]) for file in self.files[:40]])

        show("One image at a time", "ms", *self.in_turns(*(lambda c=c: median(c) for c in contenders)))

    def encoder(self):
        loop, encoder = PlainLoop(self.model_folder, self.classifier.head.weights), self.classifier.encoder
        images = [Image.open(file).convert("RGB") for file in self.files[:8]]
        pixels = np.stack([encoder.preprocessing.pixels(image) for image in images])
        floats = torch.stack([loop.transform(image) for image in images])
        exported = ov.convert_model(loop.model.visual, example_input=floats, input=list(floats.shape))
        stock = core().compile_model(exported, "CPU")
        stock(floats.numpy()), encoder.encode(pixels)
        times = self.in_turns(
            lambda: seconds_each(stock, [floats.numpy()] * 8), lambda: seconds_each(encoder.encode, [pixels] * 8)
        )
        hint = stock.get_property("INFERENCE_PRECISION_HINT").get_type_name()
        show(f"Encoder at batch 8 against stock OpenVINO ({hint}), per image", "ms", *1000 * times / 8)

    def caches(self):
        generator = np.random.default_rng(0)
        head, keys = (normalise(generator.standard_normal((count, 512), np.float32)) for count in (1000, 5000))
        adapter = {"down": np.zeros((512, 16), np.float16), "up": np.zeros((16, 512), np.float16)}
        lists = ListTda(head)
        for index, key in enumerate(torch.tensor(keys)):
            cache = lists.positive if index < 3000 else lists.negative
            cache.setdefault(index % 1000, []).append((torch.tensor(1.0), key, (100 * lists.head @ key).softmax(0)))
        for name, weights in (("tda", None), ("tda-l", adapter)):
            method = create(name, head, weights=weights)
            for index, key in enumerate(keys):
                (method.positive if index < 3000 else method.negative).offer(index % 1000, key, 1.0)
            times = self.in_turns(
                lambda: seconds_each(lists.step, torch.tensor(keys[:100])),
                lambda method=method: seconds_each(method.step, keys[:500, None]),
            )
            show(f"`{name}` alone, 1,000 classes, full caches", "ms", *1000 * times)
            saved, resident = (sum(a.nbytes for a in part.values()) for part in (method.state_dict(), method.arrays()))
            extra = sum(matrix.nbytes for matrix in (weights or {}).values())
            print(f"| `{name}` bytes | | {saved + extra:,} saved, {resident + 3 * extra:,} resident | |")

    def gradients(self):
        """ETAGE on noisy images, with the same gates on both sides. Each side is a process of its own."""
        preprocessing = self.classifier.encoder.preprocessing
        noisy = (corrupt(Image.open(f).convert("RGB"), "gaussian_noise", 5, 0, preprocessing) for f in self.files[:128])
        np.save(pixels := self.work / "pixels.npy", np.stack([preprocessing.pixels(image) for image in noisy]))
        script = sys.executable, HERE / "etage_loop.py", self.model, ",".join(self.classes), pixels
        sides = ["fp32", "ours", *["bf16"] * ("bf16" in cpu_precisions())]
        peaks = {side: command(*script, side, self.work / f"{side}.npz")[1] for side in sides}
        runs = {side: np.load(self.work / f"{side}.npz") for side in sides}
        for side in set(sides) - {"ours"}:
            show(f"`etage` against the literal loop in {side}, per image", "ms", runs[side]["ms"], runs["ours"]["ms"])
            show(f"`etage` against the literal loop in {side}, peak memory", "MiB", peaks[side], peaks["ours"])
            same = (runs[side]["labels"] == runs["ours"]["labels"]).mean()
            print(f"| Images past all gates; same label {same:.0%} | {runs[side]['kept']} | {runs['ours']['kept']} | |")

    def memory(self):
        """With a tiny random model, since the real one would take most of an hour."""
        sys.path.append(str(HERE.parent / "tests"))
        from support import VIT, make_model

        model = make_model(self.work / "tiny", VIT)
        Image.open(self.files[0]).resize((32, 32)).save(thumbnail := self.work / "thumbnail.jpg")
        few, many = (self.folder_of(str(count), [thumbnail] * count) for count in (1_000, 100_000))
        self.ours(few, model)
        for folder in (few, many):
            seconds, peak = self.ours(folder, model)
            print(f"| {int(folder.name):,} files in one folder, tiny model | | {peak:.0f} MiB, {seconds:.1f} s | |")

    def corruptions(self):
        encoder = self.classifier.encoder
        images = [Image.open(file).convert("RGB") for file in self.files[:16]]
        pixels = np.stack([encoder.preprocessing.pixels(image) for image in images])
        costs = {
            (name, severity): seconds_each(
                lambda image, name=name, severity=severity: corrupt(image, name, severity, 0, encoder.preprocessing),
                images,
            )
            for name in CORRUPTIONS
            for severity in (1, 3, 5)
        }
        worst = max(costs, key=costs.get)
        encoding = self.in_turns(lambda: seconds_each(encoder.encode, [pixels]) / len(pixels))[0]
        show(f"Encoding against the slowest corruption {worst}", "ms", 1000 * encoding, 1000 * costs[worst])

    def evaluation(self):
        """The grid starts with no cached features, so it includes its own pass of the encoder."""
        from acclimate.storage import cache_folder

        adapter, cache = self.work / "adapter", self.work / "tip"
        for kind, file, share in (("adapter", adapter, "--fraction=0.05"), ("tip-adapter", cache, "--shots=1")):
            command(
                *ACCLIMATE,
                "train",
                kind,
                self.dataset,
                "--model",
                self.model,
                "--output",
                file,
                share,
                *["--crops=0"] * (file == cache),
            )
        start = time.perf_counter()
        train_adapter(self.dataset, Source(model=self.model), fraction=0.05)
        print(f"| Training an adapter on encoded features, with its search | | {time.perf_counter() - start:.1f} s | |")

        def evaluate(name, *settings):
            (fresh := self.work / name).mkdir()
            for part in ("models", "encoders", "heads"):
                (fresh / part).symlink_to(cache_folder() / part)
            common = "--model", self.model, "--limit", 2000, "--no-timing", "--output", fresh / "results"
            return command(*ACCLIMATE, "evaluate", self.dataset, *common, *settings, ACCLIMATE_CACHE=str(fresh))[0]

        grid = "--methods=tda,tda-l,tip-adapter,dota", "--orders=shuffled,runs,sorted", "--seeds=0,1,2"
        frozen = evaluate("frozen", "--methods=frozen")
        whole = evaluate("grid", *grid, "--weights", adapter, "--weights", cache)
        show("One frozen pass against 5 methods x 3 orders x 3 seeds", "s", frozen, whole)


if __name__ == "__main__":
    parts = ["folder", "large", "latency", "encoder", "caches", "memory", "corruptions", "evaluation", "gradients"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("parts", nargs="*", help=", ".join(parts))
    parser.add_argument("--model", default="ViT-B-32")
    parser.add_argument("--images", type=int, default=300)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as work:
        bench = Bench(arguments, Path(work))
        print(f"{arguments.model}, {bench.classifier.encoder}; this CPU has {', '.join(cpu_precisions())}")
        print("| Measure | Baseline | acclimate | Ratio |")
        for part in arguments.parts or parts:
            getattr(bench, part)()
