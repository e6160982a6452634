"""Measure `auto` against the frozen model and its peers, and print the tables in Markdown.

python benchmarks/auto_tables.py real REAL [--plot docs/peers.png]
python benchmarks/auto_tables.py features FEATURES
python benchmarks/auto_tables.py clip car-detection.mp4
python benchmarks/auto_tables.py pixels FEATURES DATA
python benchmarks/auto_tables.py mint FEATURES DATA
python benchmarks/auto_tables.py sensors DATA/caltech101-test
python benchmarks/auto_tables.py sound DATA

REAL holds camera.SET.npz, photos.SET.npz and peers.csv. FEATURES holds MODEL.DATASET.CORRUPTION.npz and peers.csv.
DATA holds the sets of images, each with a folder per class.
"""

import argparse
import csv
import io
from collections import defaultdict
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from acclimate import Classifier
from acclimate.imaging.corruptions import corrupt
from acclimate.imaging.filters import describe
from acclimate.imaging.picture import Picture
from acclimate.live.monitor import Monitor
from acclimate.methods import create
from acclimate.types import Head, VideoFrame

PEERS = {"tda": "TDA", "dota": "DOTA", "moon": "MOON", "oga": "OGA", "stata": "StatA"}
TASKS = {
    "camera": "Cameras",
    "photos": "Shuffled photos",
    "rare: rare": "Rare images",
    "rare: common": "The common class",
}
CARS = ((4.3, 8.3), (14.4, 18.7), (25.3, 27.6))  # In seconds, model-labelled.


def print_table(columns, rows):
    print(f"\n| {' | '.join(columns)} |\n|---{'|--:' * (len(columns) - 1)}|")
    for row in rows:
        print(f"| {' | '.join(cell if isinstance(cell, str) else f'{cell:.1f}' for cell in row)} |", flush=True)


def read_rows(path):
    with open(path, encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def mean_and_worst(gains):
    return f"{np.mean(gains):+.1f} ({min(gains):+.1f})"


def hits(arrays, streams):
    """(2, frames): whether frozen and auto were right. Each stream of rows goes to a fresh method."""
    return np.array(
        [
            np.concatenate(
                [
                    create(name, arrays["head"]).step(arrays["features"][rows]).argmax(1) == arrays["labels"][rows]
                    for rows in streams
                ]
            )
            for name in ("frozen", "auto")
        ]
    )


def rare_streams(labels, classes):
    """Up to 300 images of one class, among which one image in 20 is of another."""
    for common in range(min(classes, 5)):
        for seed in range(2):
            random, usual = np.random.default_rng(seed), np.flatnonzero(labels == common)[:300]
            others = random.choice(np.flatnonzero(labels != common), len(usual) // 19, replace=False)
            yield common, random.permutation(np.concatenate([usual, others]))


def real_tasks(kind, arrays):
    """Each task that a set takes part in, with its hits."""
    labels, classes = arrays["labels"], len(arrays["head"])
    yield kind, hits(arrays, [np.flatnonzero(arrays["episode"] == number) for number in np.unique(arrays["episode"])])
    if kind == "photos" and len(labels) > 90 * classes:
        commons, streams = zip(*rare_streams(labels, classes), strict=True)
        usual = np.concatenate([labels[rows] == common for common, rows in zip(commons, streams, strict=True)])
        right = hits(arrays, streams)
        yield "rare: rare", right[:, ~usual]
        yield "rare: common", right[:, usual]


def real(folder, plot=None):
    percent = defaultdict(dict)
    for row in read_rows(folder / "peers.csv"):
        percent[row["task"], row["peer"]][row["set"]] = float(row["percent"])
    for path in sorted(folder.glob("*.npz")):
        kind, name = path.stem.split(".")
        for task, right in real_tasks(kind, dict(np.load(path))):
            percent[task, "frozen"][name], percent[task, "auto"][name] = 100 * right.mean(axis=1)

    names = {key: name for key, name in PEERS.items() if percent["camera", key]} | {"auto": "auto"}
    gains = {
        (task, name): [percent[task, key][data] - frozen for data, frozen in percent[task, "frozen"].items()]
        for task in TASKS
        for key, name in names.items()
    }
    print_table(
        ["Gain (worst set)", *TASKS.values()],
        [[name, *(mean_and_worst(gains[task, name]) for task in TASKS)] for name in names.values()],
    )
    for task, title in TASKS.items():
        sets = percent[task, "frozen"]
        print_table([title, *sets], [[name, *(percent[task, name][s] for s in sets)] for name in ("frozen", "auto")])
    if plot:
        draw(gains, list(names.values()), plot)


def draw(gains, names, path):
    from matplotlib.figure import Figure

    figure = Figure((10, 2.6), layout="constrained")
    for axes, task in zip(figure.subplots(1, 3, sharey=True), list(TASKS)[:3], strict=True):
        for place, name in enumerate(names):
            values, colour = gains[task, name], "#1f6fb2" if name == "auto" else "#8a939c"
            axes.barh(place, np.mean(values), 0.7, color=colour, alpha=0.45)
            axes.plot(values, [place] * len(values), ".", color=colour, markersize=5)
            label = f"{np.mean(values):+.1f}"
            axes.text(
                1.01, place, label, transform=axes.get_yaxis_transform(), va="center", color=colour, weight="bold"
            )
        axes.axvline(0, color="black", linewidth=0.8)
        labels = [f"{name} (sees ahead)" if name == "MOON" else name for name in names]
        axes.set(title=TASKS[task], yticks=range(len(names)), yticklabels=labels)
        axes.spines[["top", "right"]].set_visible(False)
    figure.supxlabel("Points over the frozen model: the mean, and a dot for each real set", size=10)
    figure.savefig(path, dpi=110)


def features(folder):
    orders, gains, other_model = ("shuffled", "few"), defaultdict(list), []
    for row in read_rows(folder / "peers.csv"):
        if row["order"] not in orders:
            continue
        arrays = dict(np.load(folder / f"{row['stream']}.npz"))
        frozen, auto = 100 * hits(arrays, [arrays[row["order"]]]).mean(axis=1)
        if not row["stream"].startswith("ViT-B-32"):
            other_model.append([f"{row['stream']}, {row['order']}", frozen, auto])
            continue
        for key in (key for key in PEERS if key in row):
            gains[PEERS[key], row["order"]].append(float(row[key]) - float(row["frozen"]))
        gains["auto", row["order"]].append(auto - frozen)
    names = dict.fromkeys(name for name, _ in gains)
    print_table(["Gain (worst)", *orders], [[n, *(mean_and_worst(gains[n, o]) for o in orders)] for n in names])
    print_table(["Accuracy (%)", "frozen", "auto"], other_model)


def clip(path, rates=(1, 2, 4, 5, None)):
    """The car clip through the monitor that `watch` uses, change gate included."""
    import av

    with av.open(str(path)) as video:
        frames = [VideoFrame(str(path), frame.time, frame.to_image) for frame in video.decode(video=0)]
    times, rows = np.array([frame.time for frame in frames]), []
    empty = np.array([not any(start <= time <= end for start, end in CARS) for time in times])
    for framing in ("whole", "centre"):
        for method in ("frozen", "auto"):
            classifier = Classifier(["a car", "an empty road"], method=method, framing=framing)
            rows.append([f"{method}, {framing}"])
            for rate in rates:
                classifier.reset()
                monitor = Monitor(classifier)
                taken = np.searchsorted(times, np.arange(0, times[-1], 1 / rate) - 1e-6) if rate else range(len(times))
                right = [monitor.observe(frames[index]).prediction.index == empty[index] for index in taken]
                rows[-1].append(100 * np.mean(right))
    print_table(["Frames a second", *(str(rate or "All") for rate in rates)], rows)


def accuracy(classifier, images, labels):
    classifier.reset()
    return 100 * np.mean([p.index == label for p, label in zip(classifier.predict_many(images), labels, strict=True)])


def corrupted_cifar(folder, data, corruptions, settings):
    """The images behind the stored CIFAR-10 features, with that file's head, at severity 5."""
    arrays = np.load(folder / "ViT-B-32.cifar10.clean.npz")
    images = [Image.open(data / "cifar10-test" / name).convert("RGB") for name in arrays["files"]]
    head, rows = Head(arrays["head"].astype(np.float32)), []
    for setting in settings:
        classifier = Classifier(arrays["classes"].tolist(), head=head, **setting)
        scores = []
        for name in corruptions:
            damaged = (
                corrupt(image, name, 5, seed, classifier.encoder.preprocessing) for seed, image in enumerate(images)
            )
            scores.append(accuracy(classifier, damaged, arrays["labels"]))
        rows.append([setting["method"], *scores, np.mean(scores)])
    print_table(["Accuracy (%)", *corruptions, "Mean"], rows)


def pixels(folder, data, methods=("auto", "frozen")):
    corruptions = ["gaussian_noise", "pixelate", "jpeg_compression", "contrast"]
    corrupted_cifar(folder, data, corruptions, [{"method": method} for method in methods])


def mint(folder, data):
    setting = {"method": "mint", "options": {"preset": "paper"}, "batch_size": 20}
    corrupted_cifar(folder, data, ["gaussian_noise"], [setting])


def sample(folder, count):
    """The classes of a set, and the paths and labels of some of its images."""
    classes, paths = sorted(path.name for path in folder.iterdir()), sorted(folder.glob("*/*"))
    taken = [paths[index] for index in np.random.default_rng(1).permutation(len(paths))[:count]]
    return [name.replace("_", " ") for name in classes], taken, [classes.index(path.parent.name) for path in taken]


def damage(path, size, fault, seed):
    """An image enlarged to a sensor's size, and damaged there."""
    image, random = ImageOps.fit(Image.open(path).convert("RGB"), size), np.random.default_rng(seed)
    if fault == "JPEG at quality 5":
        image.save(file := io.BytesIO(), "JPEG", quality=5)
        return Image.open(file)
    values = np.asarray(image)
    if fault == "Gaussian noise":
        return (values + 0.38 * 255 * random.standard_normal(values.shape, np.float32)).clip(0, 255).astype(np.uint8)
    draws = random.random(values.shape, np.float32)
    return np.select([draws < 0.135, draws > 0.865], [np.uint8(0), np.uint8(255)], values)


def sensors(folder, count=100, sizes=((640, 480), (1920, 1080))):
    classes, paths, labels = sample(folder, count)
    frozen, auto = (Classifier(classes, method=method) for method in ("frozen", "auto"))

    def row(size, fault):
        scores = [
            accuracy(classifier, (damage(path, size, fault, seed) for seed, path in enumerate(paths)), labels)
            for classifier in (frozen, auto)
        ]
        return [f"{fault}, {size[0]} x {size[1]}", *scores, describe(auto.method.plan()[0])]

    faults = ("Impulse noise", "Gaussian noise", "JPEG at quality 5")
    print_table(["Accuracy (%)", "frozen", "auto", "Filter"], (row(size, fault) for size in sizes for fault in faults))


def sound(data, count=200):
    """What the input stage costs and does on undamaged images."""

    def row(folder):
        classes, paths, _ = sample(folder, count)
        classifier, encodes = Classifier(classes), 0
        for path in paths:
            image = Image.open(path).convert("RGB")
            picture = Picture.of(image, classifier.encoder.preprocessing)
            encodes += len({picture.needed(chain) for chain in classifier.method.plan()})
            classifier.predict(image)
        return [folder.name, f"{encodes / len(paths):.2f}", str(classifier.method.activity()["filter changes"])]

    folders = (folder for folder in sorted(data.glob("*/")) if not folder.name.endswith("-train"))
    print_table(["Set", "Encodes per image", "Filter changes"], map(row, folders))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (real, features, clip, pixels, mint, sensors, sound)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=parts)
    parser.add_argument("paths", type=Path, nargs="+")
    parser.add_argument("--plot", type=Path)
    arguments = parser.parse_args()
    parts[arguments.part](*arguments.paths, *filter(None, [arguments.plot]))
