"""Time each method and kind of input through Python, the command line and HTTP, from small jobs to large ones.

python benchmarks/interfaces.py caltech101-test
"""

import http.client
import itertools
import re
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from harness import ACCLIMATE, Harness, command, forget_features, seconds_each, show
from PIL import Image

from acclimate import Classifier
from acclimate.models.checkpoint import resolve
from acclimate.models.imagenet import imagenet_names
from acclimate.types import Head, normalise

CLIENTS = 8


def print_row(name, *milliseconds):
    print(f"| {name} | {' | '.join('-' if ms is None else f'{ms:,.1f}' for ms in milliseconds)} |", flush=True)


class Interfaces(Harness):
    parts = ("methods", "gradients", "inputs", "images", "many_classes", "head", "ray")

    def in_python(self, classifier, images):
        list(classifier.predict_many(self.files[:8], learn=False))
        start = time.perf_counter()
        count = sum(1 for _ in classifier.predict_many(images))
        return 1000 * (time.perf_counter() - start) / count

    def on_command_line(self, *arguments):
        """By the rate in its summary, which leaves out the start of the process."""
        forget_features()
        words = *ACCLIMATE, "classify", *arguments, *self.settings, "-o", self.work / "out.csv"
        summary = subprocess.run(list(map(str, words)), capture_output=True, text=True, check=True).stderr
        return 1000 / float(re.search(r"([\d.]+) images/s", summary)[1])

    def over_http(self, files, *arguments):
        """Eight clients, each with a connection of its own."""
        from support import serving

        def send(bodies):
            connection = http.client.HTTPConnection(process.address.removeprefix("http://"))
            for body in bodies:
                connection.request("POST", "/streams/default/predict", body)
                if (response := connection.getresponse()).status != 200:
                    raise RuntimeError(response.read())
                response.read()

        def all_send(bodies):
            list(pool.map(send, (bodies[client::CLIENTS] for client in range(CLIENTS))))

        with serving(*self.settings, *arguments) as process, ThreadPoolExecutor(CLIENTS) as pool:
            all_send([file.read_bytes() for file in self.every_file[-CLIENTS:]])
            return 1000 * seconds_each(all_send, [[file.read_bytes() for file in files]]) / len(files)

    def methods(self):
        from acclimate.training import Source, train_adapter, train_tip_adapter

        source, files = Source(model=self.model), {"tda-l": self.work / "adapter", "tip-adapter": self.work / "tip"}
        train_adapter(self.dataset, source, fraction=0.05).save(files["tda-l"])
        train_tip_adapter(self.dataset, source, shots=1, crops=0).save(files["tip-adapter"])
        print("| ms per image | Python | Command line | HTTP |")
        for method in ("frozen", "auto", "tda", "tda-l", "tip-adapter", "dota"):
            weights = [files[method]] if method in files else []
            options = "--method", method, *(f"--weights={file}" for file in weights)
            python = self.in_python(self.classifier(method, weights=weights), self.files)
            print_row(method, python, self.on_command_line(*self.files, *options), self.over_http(self.files, *options))

    def gradients(self):
        """One update's worth of images."""
        for method in ("tent", "eata", "sar", "deyo", "etage", "mint"):
            print_row(method, self.in_python(self.classifier(method), self.files[: 60 if method == "mint" else 64]))

    def inputs(self):
        from cameras import write_video
        from pillow_heif import register_heif_opener
        from plain_loop import PlainLoop

        from acclimate.sources.video import read_video

        register_heif_opener()
        classifier = self.classifier("tda")
        loop = PlainLoop(resolve(self.model).weights.parent, classifier.head.weights, self.device)
        kinds = {
            "32-pixel PNG": ((Image.open(f).convert("RGB").resize((32, 32)) for f in self.files[:96]), "png", 96, {}),
            "12-megapixel JPEG": (self.large_photos(3), "jpg", 48, {"quality": 92}),
            "12-megapixel HEIC": (self.large_photos(3), "heic", 9, {"enc_params": {"preset": "ultrafast"}}),
        }
        print("| ms per image | Plain loop | Python | Command line | HTTP |")
        for name, (images, suffix, count, settings) in kinds.items():
            for index, image in enumerate(images):
                image.save(self.work / f"{index}.{suffix}", **settings)
            files = list(itertools.islice(itertools.cycle(self.work.glob(f"*.{suffix}")), count))
            ours = self.in_python(classifier, files), self.on_command_line(self.folder_of(name, files), "--method=tda")
            # The service would not encode a picture that follows itself, as these few may.
            served = self.over_http(files, "--method=tda", "--every-frame")
            print_row(name, 1000 * seconds_each(loop.predict, files[: count // 3]), *ours, served)
        (wide,) = map(np.asarray, self.large_photos(1, (2304, 1080)))
        pan = (wide[:, 4 * step : 4 * step + 1920] for step in range(96))
        video = str(write_video(self.work / "pan.mp4", pan, preset="veryfast"))
        first = itertools.islice(read_video(video), 24)
        plain = seconds_each(lambda frames: [loop.predict(frame.image()) for frame in frames], [first]) / 24
        ours = (
            self.in_python(classifier, read_video(video)),
            self.on_command_line(video, "--method=tda", "--every-frame"),
        )
        print_row("1080p H.264", 1000 * plain, *ours, None)

    def images(self):
        settings = *self.settings, "--model", self.tiny_model(), "-o", self.work / "out.csv"
        thumbnails = [self.work / f"{index}.jpg" for index in range(len(self.files))]
        for file, thumbnail in zip(self.files, thumbnails, strict=True):
            Image.open(file).resize((32, 32)).save(thumbnail)
        command(*ACCLIMATE, "classify", thumbnails[0], *settings)
        files = list(itertools.islice(itertools.cycle(thumbnails), 1_000))
        folders = [self.folder_of(f"part {number}", files) for number in range(100)]
        print("| Files, with a tiny model | The default | `--stream` |")
        for count in (10, 100):
            runs = (command(*ACCLIMATE, "classify", *folders[:count], *settings, *mode) for mode in ([], ["--stream"]))
            cells = " | ".join(f"{seconds:.1f} s, {peak:.0f} MiB" for seconds, peak in runs)
            print(f"| {count * len(files):,} | {cells} |", flush=True)

    def many_classes(self):
        width = self.classifier().head.weights.shape[1]
        for count in (2, 1_000, 10_000):
            head = Head(normalise(np.random.default_rng(0).standard_normal((count, width), np.float32)))
            classifiers = (
                Classifier(map(str, range(count)), self.model, method, head=head) for method in ("frozen", "auto")
            )
            print_row(f"{count:,} classes: frozen, auto", *(self.in_python(c, self.files) for c in classifiers))

    def head(self):
        """One template. The model and the tokenizer are loaded beforehand on both sides."""
        import open_clip

        from acclimate.models.heads import build_head

        checkpoint, names, templates = resolve(self.model), list(imagenet_names().values()), ["a photo of a {}."]
        network, tokenizer = checkpoint.network, open_clip.get_tokenizer(f"local-dir:{checkpoint.weights.parent}")
        build_head(checkpoint, {"cat": ["cat"]}, templates)

        def ours(count):
            classes = {str(index): [names[index % len(names)]] for index in range(count)}
            return seconds_each(lambda named: build_head(checkpoint, named, templates), [classes])

        def stock(named):
            open_clip.build_zero_shot_classifier(network, tokenizer, named, templates)

        show("Text head for 1,000 classes, against open_clip's builder", "s", seconds_each(stock, [names]), ours(1_000))
        print(f"| Text head for 100 and 10,000 classes | {ours(100):.2f} s | {ours(10_000):.1f} s |")

    def ray(self):
        """Four shards and one image, so that the cost of starting can be told from the cost per image."""
        one, many = self.folder_of("one", self.files[:1]), self.folder_of("many", self.every_file[:1_000])
        base = *ACCLIMATE, "classify", *self.settings, "--method=frozen", "-o", self.work / "out.csv"

        def seconds(*arguments):
            forget_features()
            return command(*base, *arguments)[0]

        on_ray = "--ray=local", "--shard-size=250"
        first, whole = (np.array([seconds(folder), seconds(folder, *on_ray)]) for folder in (one, many))
        show("One image, in one process against on Ray", "s", *first)
        show("Each further image", "ms", *1000 * (whole - first) / 999)


if __name__ == "__main__":
    Interfaces.main(__doc__)
