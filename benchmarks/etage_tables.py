"""Print the tables of docs/etage.md. A second call continues where the first was stopped.

python benchmarks/etage_tables.py DATA OUT [--parts defaults paper]

DATA holds the class folders cifar10-train and cifar10-test.
"""

import argparse
import itertools
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from acclimate import Classifier
from acclimate.datasets.benchmarks import open_dataset
from acclimate.datasets.features import Treatment
from acclimate.training import Source, train_encoder

BATCH_SIZE, PER_SEVERITY = 128, 1_280
FROZEN = "tent", {"learning_rate": 0}
"""The gradient methods' own network, in their precision. It is never asked to learn."""
PAPER_ROW = {
    "Frozen": FROZEN,
    "ETAGE": ("etage", {"preset": "code"}),
    "ETAGE without its gradient gate": ("etage", {"preset": "code", "max_gradient": None, "gradient_ratio": 0}),
    "Tent": ("tent", {"preset": "etage"}),
    "DeYO": ("deyo", {"preset": "etage"}),
}
NOISE, CLEAN, TWO_CLASSES = Treatment("gaussian_noise", 5), Treatment(), ("dog", "ship")
RISING_NOISE = [Treatment("gaussian_noise", severity) for severity in (1, 2, 3, 4, 5)]
STREAMS = [
    ("Fine-tuned, noise at severities 1 to 5", True, RISING_NOISE, PER_SEVERITY, None),
    ("Fine-tuned, noise, two classes", True, [NOISE], 896, TWO_CLASSES),
    ("Fine-tuned, clean, two classes", True, [CLEAN], 896, TWO_CLASSES),
    ("Zero-shot, noise", False, [NOISE], 1_024, None),
    ("Zero-shot, clean, one class", False, [CLEAN], 768, ("cat",)),
]


@dataclass
class Bench:
    data: Path
    output: Path
    threads: int | None = None

    def __post_init__(self):
        self.output.mkdir(parents=True, exist_ok=True)
        self.dataset = open_dataset(self.data / "cifar10-test", "test")

    def fine_tuned(self):
        path = self.output / "cifar10-encoder.safetensors"
        if not path.exists():
            source = Source(threads=self.threads, batch_size=32)
            train_encoder(self.data / "cifar10-train", source, validation=0.04).save(path)
        return [path]

    def stream(self, treatments, count, classes=None):
        """The same `count` images under each treatment in turn. Their order is fixed, and repeats if they run out."""
        order = np.random.default_rng(0).permutation(len(self.dataset.samples))
        shuffled = [self.dataset.samples[index] for index in order]
        names = list(self.dataset.classes)
        chosen = [sample for sample in shuffled if classes is None or names[sample.label] in classes]
        samples = list(itertools.islice(itertools.cycle(chosen), count))
        return [(sample, treatment) for treatment in treatments for sample in samples]

    def play(self, name, stream, method, options, weights):
        """100 for each right answer, and 0 for each wrong one. Progress is stored after each batch."""
        path = self.output / f"{name}.npz"
        learned = dict(np.load(path)) if path.exists() else {}
        right = learned.pop("right").tolist() if learned else []
        if len(right) == len(stream):
            return 100 * np.array(right)
        settings = {"options": options, "weights": weights, "threads": self.threads, "batch_size": BATCH_SIZE}
        classifier = Classifier(self.dataset.classes, method=method, **settings)
        if learned:
            classifier.method.load_state_dict(learned)
        while batch := stream[len(right) : len(right) + BATCH_SIZE]:
            images = [treatment.pixels(sample, classifier.encoder.preprocessing)[0] for sample, treatment in batch]
            predictions = classifier.predict_many(images, learn=(method, options) != FROZEN)
            right += [found.index == sample.label for found, (sample, _) in zip(predictions, batch, strict=True)]
            np.savez(path.with_suffix(".tmp.npz"), right=right, **classifier.method.state_dict())
            path.with_suffix(".tmp.npz").replace(path)
        return 100 * np.array(right)


def defaults(bench):
    print("\n| Source and stream | Images | Frozen | `etage` | Gain | Gain in the last quarter |")
    print("|---|--:|--:|--:|--:|--:|")
    for name, tuned, treatments, count, classes in STREAMS:
        stream = bench.stream(treatments, count, classes)
        weights = bench.fine_tuned() if tuned else []
        frozen = bench.play(f"{name}, frozen", stream, *FROZEN, weights)
        adapted = bench.play(name, stream, "etage", {}, weights)
        gains = adapted - frozen
        accuracies = f"{frozen.mean():.1f} | {adapted.mean():.1f}"
        last_quarter = np.array_split(gains, 4)[-1]
        print(f"| {name} | {len(stream):,} | {accuracies} | {gains.mean():+.1f} | {last_quarter.mean():+.1f} |")


def paper(bench):
    """As the authors' code reads CIFAR-10-C: the same images in the same order, at each severity in turn."""
    stream = bench.stream(RISING_NOISE, PER_SEVERITY)
    print("\n| Severity | 1 | 2 | 3 | 4 | 5 | All |\n|---" + "|--:" * 6 + "|")
    for name, (method, options) in PAPER_ROW.items():
        right = bench.play(name, stream, method, options, bench.fine_tuned())
        accuracies = [*right.reshape(len(RISING_NOISE), -1).mean(axis=1), right.mean()]
        print(f"| {name} | {' | '.join(f'{accuracy:.1f}' for accuracy in accuracies)} |", flush=True)


if __name__ == "__main__":
    parts = {"defaults": defaults, "paper": paper}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--threads", type=int)
    arguments = parser.parse_args()
    for part in arguments.parts:
        parts[part](Bench(arguments.data, arguments.output, arguments.threads))
