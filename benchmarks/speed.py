"""Time acclimate beside the plain loop and stock runtimes, taking turns within one run.

python benchmarks/speed.py caltech101-test                  # everything
python benchmarks/speed.py caltech101-test folder --model RN50
python benchmarks/speed.py cifar10-test latency gradients --device cuda
"""

import csv
import functools
import sys
import time

import numpy as np
import torch
from harness import ACCLIMATE, HERE, Harness, command, forget_features, seconds_each, show
from PIL import Image
from plain_loop import ListTda, PlainLoop

from acclimate import Classifier
from acclimate.encoders import open_encoder
from acclimate.encoders.torch.encoder import PixelTower
from acclimate.imaging.corruptions import corrupt
from acclimate.imaging.filters import describe
from acclimate.methods import create
from acclimate.models.checkpoint import resolve
from acclimate.models.openvino.runtime import core, cpu_precisions, ov
from acclimate.storage import cache_folder
from acclimate.training import Source, train_adapter
from acclimate.types import normalise

SAME_WORK = "--method=tda", "--framing=centre"


def show_both(what, unit, plain, *ours):
    cells = " | ".join(f"{figure:,.2f} {unit} ({plain / figure:.1f}x)" for figure in ours)
    print(f"| {what} | {plain:,.2f} {unit} | {cells} |", flush=True)


class Speed(Harness):
    parts = ("folder", "large", "latency", "encoder", "caches", "auto", "evaluation", "gradients")

    @functools.cached_property
    def tda(self):
        """The plain loop's own work."""
        return Classifier(self.classes, self.model, "tda", device=self.device, framing="centre")

    @functools.cached_property
    def model_folder(self):
        return resolve(self.model).weights.parent

    def ours(self, folder, *options):
        forget_features()
        words = "classify", folder, *self.runtime, *self.class_list, *options, "-o", self.work / "out.csv"
        return command(*ACCLIMATE, *words)

    def plain(self, folder):
        np.save(self.work / "head.npy", self.tda.head.weights)
        files = self.work / "head.npy", folder, self.work / "out.csv"
        return command(sys.executable, HERE / "plain_loop.py", self.model_folder, *files, self.device)

    def accuracy(self, files):
        """Of the last run. The plain loop writes a class's number."""
        with (self.work / "out.csv").open() as table:
            labels = [row["label"] for row in csv.DictReader(table)]
        names = [self.classes[int(label)] if label.isdigit() else label for label in labels]
        return 100 * np.mean([name == file.parent.name for name, file in zip(names, files, strict=True)])

    def compare_folders(self, what, files):
        """A rate is the difference between a run on the folder and a run on its first image."""
        one, many = self.folder_of(f"{what} one", files[:1]), self.folder_of(what, files)

        def measure(run, *options):
            first, _ = run(one, *options)
            whole, peak = run(many, *options)
            return 1000 * (whole - first) / (len(files) - 1), first, peak, self.accuracy(files)

        self.ours(one)  # Fills the cache.
        each, first, peak, accuracy = self.in_turns(
            lambda: measure(self.plain), lambda: measure(self.ours, *SAME_WORK), lambda: measure(self.ours)
        ).T
        print(f"| {what} | Plain loop | `tda`, central square | Defaults |")
        show_both("To CSV, per image", "ms", *each)
        show_both("Start to first answer", "s", *first)
        show_both("Peak memory", "MiB", *peak)
        print(f"| Accuracy | {' | '.join(f'{percent:.1f}%' for percent in accuracy)} |")

    def folder(self):
        self.compare_folders("Folder", self.files)

    def large(self):
        photos = [self.work / file.parent.name / f"{index}.jpg" for index, file in enumerate(self.files[:64])]
        for image, path in zip(self.large_photos(64), photos, strict=True):
            path.parent.mkdir(exist_ok=True)
            image.save(path, quality=92)
        self.compare_folders("12-megapixel JPEGs", photos)

    def latency(self):
        contenders = PlainLoop(self.model_folder, self.tda.head.weights, self.device), self.tda, self.classifier()

        def median(contender):
            time.sleep(0.5)  # Lets the other's threads fall asleep.
            return 1000 * np.median([seconds_each(contender.predict, [file]) for file in self.files[:40]])

        show_both("One image at a time", "ms", *self.in_turns(*(lambda c=c: median(c) for c in contenders)))

    def encoder(self):
        checkpoint = resolve(self.model)
        encoder, tower = open_encoder(checkpoint, device="cpu"), checkpoint.network.visual
        pixels = np.stack([encoder.preprocessing.pixels(Image.open(file).convert("RGB")) for file in self.files[:8]])
        floats = PixelTower(tower, encoder.preprocessing).standardise(torch.tensor(pixels)).contiguous()
        with torch.no_grad():
            program = torch.export.export(tower, (floats,))
        stock = core().compile_model(ov.convert_model(program, input=list(floats.shape)), "CPU")
        cosine = (normalise(stock(floats.numpy())[0]) * encoder.encode(pixels)).sum(axis=1).mean()
        times = self.in_turns(
            lambda: seconds_each(stock, [floats.numpy()] * 8), lambda: seconds_each(encoder.encode, [pixels] * 8)
        )
        hint = stock.get_property("INFERENCE_PRECISION_HINT").get_type_name()
        show(f"{encoder} at batch 8 against stock OpenVINO ({hint}), cosine {cosine:.4f}", "ms", *1000 * times / 8)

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
        preprocessing = self.tda.encoder.preprocessing
        noisy = (corrupt(Image.open(f).convert("RGB"), "gaussian_noise", 5, 0, preprocessing) for f in self.files[:128])
        np.save(pixels := self.work / "pixels.npy", np.stack([preprocessing.pixels(image) for image in noisy]))
        script = sys.executable, HERE / "etage_loop.py", self.model, ",".join(self.classes), self.device, pixels
        has_bfloat16 = "bf16" in cpu_precisions() or self.device != "cpu"
        for precision in ("fp32", "bf16") if has_bfloat16 else ("fp32",):
            peaks = [command(*script, side, precision, self.work / side)[1] for side in ("literal", "ours")]
            literal, ours = (np.load(self.work / f"{side}.npz") for side in ("literal", "ours"))
            show(f"`etage` in {precision}, per image", "ms", literal["ms"], ours["ms"])
            show(f"`etage` in {precision}, peak memory", "MiB", *peaks)
            same = (literal["labels"] == ours["labels"]).mean()
            print(f"| Images past all gates; same label {same:.0%} | {literal['kept']} | {ours['kept']} | |")

    def auto(self):
        """2,000 noisy photos, which need the costliest filter. The two methods take turns every 200."""
        methods = [self.classifier(name) for name in ("frozen", "auto")]
        seconds, preprocessing = np.zeros(2), methods[0].encoder.preprocessing
        for start in range(0, 2000, 200):
            images = (Image.open(file).convert("RGB") for file in self.every_file[start : start + 200])
            noisy = [corrupt(image, "gaussian_noise", 3, start, preprocessing) for image in images]
            seconds += [seconds_each(lambda c, noisy=noisy: list(c.predict_many(noisy)), [c]) for c in methods]
        show(f"`auto` against `frozen`, ending on {describe(methods[1].method.plan()[0])}", "ms", *seconds / 2)
        generator = np.random.default_rng(0)
        head, features = (normalise(generator.standard_normal((count, 512), np.float32)) for count in (1000, 4000))
        times = [1000 * seconds_each(create(name, head).step, features[:, None]) for name in ("frozen", "auto")]
        show("Its later stages against the head alone, at 1,000 classes", "ms", *times)

    def evaluation(self):
        """The grid starts with no cached features, so it includes its own pass of the encoder."""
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
    Speed.main(__doc__)
