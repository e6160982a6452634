"""Measure the folder model on stored features, and print the tables in Markdown.

python benchmarks/folder_tables.py labels REAL [--plot docs/labels.png]
python benchmarks/folder_tables.py shapes REAL
python benchmarks/folder_tables.py teacher REAL
python benchmarks/folder_tables.py shifted FEATURES

REAL holds KIND.NAME.npz for each set, and peers.csv. FEATURES holds MODEL.DATASET.CORRUPTION.npz.
"""

import argparse
import csv
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from acclimate.teaching.folder import FolderModel
from acclimate.types import Head, normalise, softmax

BUDGETS = (0, 10, 20, 50, 100)
PEERS = {"anchored probe, k-means": "Probe anchored to the names", "probe, random": "Logistic regression"}
BLOCK = 1000


@dataclass(frozen=True)
class Folder:
    name: str
    features: np.ndarray
    labels: np.ndarray
    weights: np.ndarray
    teacher_logits: np.ndarray

    @classmethod
    def load(cls, path):
        arrays = np.load(path)
        features, weights = arrays["features"].astype(np.float32), arrays["head"].astype(np.float32)
        teacher_logits = arrays.get("teacher_logits", np.empty((len(features), 0)))
        return cls(path.stem, features, arrays["labels"].astype(int), weights, teacher_logits)

    def __getitem__(self, rows):
        return Folder(self.name, self.features[rows], self.labels[rows], self.weights, self.teacher_logits[rows])

    def sample(self, count=1500, seed=0):
        return self[np.random.default_rng(seed).permutation(len(self.labels))[:count]]

    def model(self):
        return FolderModel(self.features, Head(self.weights))

    def frozen_right(self):
        return (self.features @ self.weights.T).argmax(axis=1) == self.labels

    def right(self, model):
        return model.logits(0, len(self.labels)).argmax(axis=1) == self.labels

    def accuracies(self, model, budgets):
        """A person labels what is suggested, ten at a time. Those images count as right."""
        rows, found = [], []
        for budget in budgets:
            while len(rows) < min(budget, len(self.labels)):
                rows += model.suggest(10)
                model.set_examples(self.features[rows], self.labels[rows], rows)
            found.append(percent(self.right(model)))
        return found


def percent(right):
    return 100 * float(np.mean(right))


def load(directory):
    return [Folder.load(path) for path in sorted(directory.glob("*.npz"))]


def print_table(columns, rows):
    print(f"\n| {' | '.join(columns)} |\n|---{'|--:' * (len(columns) - 1)}|")
    for row in rows:
        print(f"| {' | '.join(cell if isinstance(cell, str) else f'{cell:.1f}' for cell in row)} |", flush=True)


def print_sets(columns, scores):
    means = np.mean(list(scores.values()), axis=0)
    rows = [[f"`{name.partition('.')[2]}`", *row] for name, row in scores.items()]
    print_table(["Set", *columns], [*rows, ["Mean", *means]])
    return means


def calibration_error(logits, labels):
    probabilities = softmax(logits)
    confidence, right = probabilities.max(axis=1), probabilities.argmax(axis=1) == labels
    gaps = np.bincount((confidence * 10).astype(int).clip(max=9), confidence - right)
    return 100 * np.abs(gaps).sum() / len(labels)


def labels(directory, plot=None):
    scores, errors = {}, []
    for whole in load(directory):
        folder = whole.sample()
        model = folder.model()
        both = Head(folder.weights).logits(folder.features), model.logits(0, len(folder.labels))
        errors.append([calibration_error(logits, folder.labels) for logits in both])
        scores[folder.name] = [percent(folder.frozen_right()), *folder.accuracies(model, BUDGETS)]
    frozen, *ours = print_sets(["Frozen", *map(str, BUDGETS)], scores)
    print_table(["", "Frozen", "No labels"], [["Calibration error", *np.mean(errors, axis=0)]])

    peers = defaultdict(list)
    with open(directory / "peers.csv", encoding="utf-8", newline="") as file:
        for row in csv.DictReader(file):
            peers[row["peer"], row["task"]].append(float(row["percent"]))
    curves = {name: [np.mean(peers[peer, f"folder {given}"]) for given in BUDGETS[1:]] for peer, name in PEERS.items()}
    print_table(["Peer", *map(str, BUDGETS[1:])], [[name, *curve] for name, curve in curves.items()])
    if plot:
        draw(plot, ours, curves, {"TransCLIP": np.mean(peers["transclip", "folder 0"]), "Frozen CLIP": frozen})


def draw(path, ours, curves, unlabelled):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7.2, 4), layout="constrained")
    axes = figure.subplots()
    lines = [("acclimate", BUDGETS, ours), *((name, BUDGETS[1:], curve) for name, curve in curves.items())]
    for (name, budgets, curve), colour in zip(lines, ("#0b6bcb", "#c2570c", "#7a4fa3"), strict=True):
        axes.plot(budgets, curve, "o-", color=colour, linewidth=2)
        axes.annotate(name, (100, curve[-1]), (8, 0), textcoords="offset points", color=colour, va="center")
    for budget, accuracy in zip(BUDGETS, ours, strict=True):
        axes.annotate(f"{accuracy:.1f}", (budget, accuracy), (0, 8), textcoords="offset points", ha="center")
    for name, accuracy in unlabelled.items():
        axes.plot((0, 100), (accuracy, accuracy), ":", color="#666666")
        text = f"{name}, no labels"
        axes.annotate(text, (100, accuracy), (8, 0), textcoords="offset points", color="#666666", va="center")
    axes.set(xlabel="Images labelled", ylabel="Mean accuracy on 14 real sets (%)")
    axes.set(xticks=BUDGETS, xlim=(-7, 105), ylim=(50, 100))
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=120)


def rare_folders(whole):
    """Up to 300 images of one class, among which one image in 20 is of another."""
    for common in range(min(len(whole.weights), 5)):
        for seed in range(2):
            random, usual = np.random.default_rng(seed), np.flatnonzero(whole.labels == common)[:300]
            others = random.choice(np.flatnonzero(whole.labels != common), len(usual) // 19, replace=False)
            yield common, whole[np.concatenate([usual, others])]


def odd_folders(whole):
    """Folders of other shapes, cut from one set, each with the name of its shape."""
    classes, random = len(whole.weights), np.random.default_rng(1)
    for label in random.permutation(classes)[:3]:
        yield "One class", whole[whole.labels == label].sample(800)
    for seed, count in enumerate((1, 2, 5, 5, 10, 10, 20, 20)):
        yield "1 to 20 images", whole.sample(count, seed)
    if classes >= 9:
        present = random.permutation(classes)[: max(2, classes // 5)]
        yield "A fifth of the classes present", whole[np.isin(whole.labels, present)].sample()
    kept = np.geomspace(1, 0.1, classes)[random.permutation(classes)]
    yield "Class sizes from 1 to 10", whole[random.random(len(whole.labels)) < kept[whole.labels]].sample()
    if classes < 15:
        weights = normalise(normalise(whole.weights.mean(axis=0)) + 0.01 * random.normal(size=whole.weights.shape))
        yield "Names that say nothing", replace(whole, weights=weights.astype(np.float32)).sample()
    for _ in range(3 if 4 <= classes < 15 else 0):
        present = random.permutation(classes)[: classes // 2]
        yield "Half of the classes present", whole[np.isin(whole.labels, present)].sample(600)


def shapes(directory):
    scores, recalls = defaultdict(list), defaultdict(list)
    for whole in load(directory):
        for shape, folder in odd_folders(whole):
            scores[shape].append([percent(folder.frozen_right()), *folder.accuracies(folder.model(), (0, 20))])
        if whole.name.startswith("photos") and len(whole.labels) > 90 * len(whole.weights):
            for common, folder in rare_folders(whole):
                both, usual = (folder.frozen_right(), folder.right(folder.model())), folder.labels == common
                recalls["The common class", whole.name].append([percent(right[usual]) for right in both])
                recalls["The others", whole.name].append([percent(right[~usual]) for right in both])

    rows = []
    for shape, found in scores.items():
        frozen, unlabelled, taught = np.transpose(found)
        rows.append([shape, str(len(found)), frozen.mean(), unlabelled.mean(), min(unlabelled - frozen), taught.mean()])
    print_table(["Folder", "Folders", "Frozen", "No labels", "Worst change", "20 labels"], rows)

    rows = []
    for part in ("The common class", "The others"):
        frozen, ours = np.transpose([np.mean(found, axis=0) for (name, _), found in recalls.items() if name == part])
        rows.append([part, frozen.mean(), ours.mean(), min(ours - frozen)])
    print_table(["Recall when 95% are of one class", "Frozen", "No labels", "Worst set's change"], rows)


def teacher(directory):
    scores = {}
    for whole in load(directory):
        folder = whole.sample()
        alone = [percent(folder.frozen_right()), percent(folder.teacher_logits.argmax(axis=1) == folder.labels)]
        model = folder.model()
        model.ask_teacher(folder.teacher_logits.__getitem__, 0.1)
        with_teacher, with_both = folder.accuracies(model, (0, 20))
        scores[folder.name] = [*alone, with_teacher, *folder.accuracies(folder.model(), (20,)), with_both]
    print_sets(["Frozen", "Teacher on all", "Teacher on a tenth", "20 labels", "Both"], scores)


def shifted(directory):
    scores = {}
    for path in sorted(directory.glob("*.*.*.npz")):
        whole = Folder.load(path)
        folder, few = whole.sample(), whole[np.load(path)["few"]]
        row = [percent(folder.frozen_right()), *folder.accuracies(folder.model(), (0, 20, 50))]
        scores[f".{whole.name}"] = [*row, percent(few.frozen_right()), percent(few.right(few.model()))]
    print_sets(["Frozen", "0", "20", "50", "Few classes: frozen", "Few classes: 0"], scores)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(required=True)
    for function in (labels, shapes, teacher, shifted):
        command = commands.add_parser(function.__name__)
        command.set_defaults(function=function)
        command.add_argument("directory", type=Path)
        if function is labels:
            command.add_argument("--plot", type=Path)
    arguments = vars(parser.parse_args())
    arguments.pop("function")(**arguments)
