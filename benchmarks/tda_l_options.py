"""Measure `tda-l`'s options `online` and `max_bytes` on stored features.

python benchmarks/tda_l_options.py online REAL
python benchmarks/tda_l_options.py budget REAL FEATURES/ViT-B-32.imagenet.clean.npz
python benchmarks/tda_l_options.py cost

REAL holds .npz files with `features`, `head`, `labels`, `episode` and `teacher_logits`. No adapter is trained.
"""

import sys
import time
from pathlib import Path

import numpy as np

from acclimate import Classifier
from acclimate.methods import create
from acclimate.models.imagenet import imagenet_names
from acclimate.types import normalise

CLASSES = 1_000
TEACHER_EVERY = 10
NO_ADAPTER = {"down": np.zeros((512, 16), np.float32), "up": np.zeros((16, 512), np.float32)}


def accuracy(data, method, head=None, teacher=False, **options):
    """Each camera is a fresh stream. The `teacher` labels every tenth frame, after its answer."""
    features, right = data["features"].astype(np.float32), 0
    for episode in np.unique(data["episode"]):
        adapting = create(method, data["head"] if head is None else head, **options)
        for place, row in enumerate(np.flatnonzero(data["episode"] == episode)):
            right += adapting.step(features[row : row + 1]).argmax() == data["labels"][row]
            if teacher and place % TEACHER_EVERY == 0:
                adapting.take_lesson(features[row], int(data["teacher_logits"][row].argmax()))
    return 100 * right / len(features)


def widened(head, others):
    """The set's classes, then as many of ImageNet's as make 1,000, leaving out those most like the set's."""
    unlike = np.argsort((others @ head.T).max(axis=1))
    return np.concatenate([head, others[unlike[: CLASSES - len(head)]]]).astype(np.float32)


def resident_bytes(method):
    return sum(array.nbytes for array in method.arrays().values())


def milliseconds_per_frame(classes, **options):
    """With full caches, on random features."""
    random = np.random.default_rng(0)
    head = normalise(random.standard_normal((classes, 512), np.float32))
    features = normalise(
        head[random.integers(classes, size=12_000)] + random.standard_normal((12_000, 512), np.float32)
    )
    method = create("tda-l", head, weights=NO_ADAPTER, min_entropy=0, max_entropy=1, **options)
    method.step(features[:10_000])
    start = time.perf_counter()
    method.step(features[10_000:])
    return (time.perf_counter() - start) / 2


def print_table(header, rows):
    print(f"\n| {' | '.join(header)} |\n|---{'|--:' * (len(header) - 1)}|")
    for name, values in (rows | {"Mean": np.mean(list(rows.values()), axis=0)}).items():
        print(f"| {name} |", " | ".join(f"{value:.1f}" for value in values), "|")


def read_sets(folder):
    return {f"`{path.stem.split('.')[-1]}`": dict(np.load(path)) for path in sorted(folder.glob("*.npz"))}


def online(folder):
    rows = {}
    for name, data in read_sets(folder).items():
        learning = [accuracy(data, "tda-l", teacher=teacher, online=True) for teacher in (False, True)]
        rows[name] = [accuracy(data, "frozen"), accuracy(data, "tda"), *learning]
    print_table(["Set", "Frozen", "`tda`", "`online`", "With a teacher"], rows)


def budget(folder, imagenet_file):
    others = Classifier({key: [name] for key, name in imagenet_names().items()}, templates="photo").head.weights
    full = resident_bytes(create("tda", others))
    quarter = full // 4
    print(f"`tda` holds {full:,} bytes, and a quarter {resident_bytes(create('tda-l', others, max_bytes=quarter)):,}")

    def compare(data, head):
        budgets = [accuracy(data, "tda-l", head, max_bytes=size) for size in (quarter, quarter // 10)]
        return [accuracy(data, "tda", head), accuracy(data, "tda-l", head, weights=NO_ADAPTER), *budgets]

    rows = {name: compare(data, widened(data["head"], others)) for name, data in read_sets(folder).items()}
    stored = np.load(imagenet_file)
    shuffled = {name: stored[name][stored["shuffled"]] for name in ("features", "labels")}
    rows["`imagenet`"] = compare(shuffled | {"episode": np.zeros(len(shuffled["labels"]))}, stored["head"])
    print_table(["Set", "`tda`", "`tda-l` with no budget", "A quarter of the bytes", "A fortieth"], rows)


def cost():
    for classes in (10, CLASSES):
        times = (milliseconds_per_frame(classes, **options) for options in ({}, {"online": True}, {"max_bytes": 2**22}))
        print(f"| {classes:,} classes |", " | ".join(f"{value:.2f} ms" for value in times), "|")


if __name__ == "__main__":
    part, *paths = sys.argv[1:]
    {"online": online, "budget": budget, "cost": cost}[part](*map(Path, paths))
