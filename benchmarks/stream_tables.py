"""The tables of docs/stream-method.md, from stored features.

    python benchmarks/stream_tables.py SETS [TABLE...]

SETS is a folder of KIND.NAME.npz files, where KIND is `camera` or `photos`. Each has `features`, `head`, `labels`,
`episode` and `teacher_logits`, for ViT-B-32. The tables are corrections, examples, teacher, unknown and held-out.
"""

import argparse
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

import numpy as np

from acclimate.classifier import unknown
from acclimate.models.checkpoint import resolve
from acclimate.models.heads import class_head
from acclimate.teaching import corrections, lessons, recent, regression
from acclimate.types import Floats, Head, Integers, softmax

FRAMES_BETWEEN_CORRECTIONS = 50
LIVE_DELAY = 3
OVERLAPPING = {"cifar10", "cifar100", "caltech101", "objects", "daynight", "sky", "weather"}
Row = dict[str, float]


@dataclass
class Set:
    kind: str
    name: str
    features: Floats
    head: Head
    labels: Integers
    episode: Integers
    teacher_logits: Floats

    @classmethod
    def read(cls, path: Path) -> Set:
        arrays = np.load(path)
        kind, name = path.stem.split(".")
        features, weights, teacher = (arrays[key].astype(np.float32) for key in ("features", "head", "teacher_logits"))
        return cls(kind, name, features, Head(weights), arrays["labels"].astype(int), arrays["episode"], teacher)

    def accuracy(self, logits: Floats, rows: Integers | slice = slice(None)) -> float:
        return 100 * float(np.mean(logits.argmax(axis=1) == self.labels[rows]))

    def frozen(self) -> float:
        return self.accuracy(self.head.logits(self.features))

    def sample(self, count: int) -> Floats:
        return self.features[np.random.default_rng(0).permutation(len(self.labels))[:count]]


def play(data: Set, *, person: bool = False, delay: int | None = None, backwards: bool = False) -> float:
    """Accuracy over the episodes. The teacher's answer comes `delay` frames after the question, or never."""
    answers = data.head.logits(data.features)
    for number in np.unique(data.episode):
        rows = np.flatnonzero(data.episode == number)[:: -1 if backwards else 1]
        taught, learned = corrections.Corrections(data.head), lessons.Lessons(data.head)
        examples: list[int] = []
        due: dict[int, int] = {}
        next_correction = 0
        for place, row in enumerate(rows):
            feature = data.features[row]
            if delay is not None and learned.wants(feature, answers[row]):
                due[place + delay] = row
            if place in due:
                learned.learn(data.features[due[place]], data.teacher_logits[due[place]])
            answers[row] = taught.correct(feature, learned.correct(feature, answers[row]))
            taught.observe(feature)
            if person and answers[row].argmax() != data.labels[row] and place >= next_correction:
                examples.append(row)
                taught.set_examples(data.features[examples], data.labels[examples])
                learned.set_examples(data.features[examples], data.labels[examples])
                next_correction = place + FRAMES_BETWEEN_CORRECTIONS
    return data.accuracy(answers)


def corrections_row(data: Set) -> Row:
    backwards = play(data, person=True, backwards=True)
    return {"Frozen": data.frozen(), "Corrected": play(data, person=True), "Played backwards": backwards}


def teacher_row(data: Set) -> Row:
    return {
        "Frozen": data.frozen(),
        "Teacher on all": data.accuracy(data.teacher_logits),
        "At once": play(data, delay=0),
        f"{LIVE_DELAY} frames late": play(data, delay=LIVE_DELAY),
        "At once, backwards": play(data, delay=0, backwards=True),
        "Corrections alone": play(data, person=True),
        "Both": play(data, person=True, delay=0),
    }


def anchored_probe(data: Set, examples: Integers, rows: Integers, variance: float = 10.0) -> Floats:
    """Logistic regression whose weights have a Gaussian prior about the text head."""
    features = data.features[examples]
    kernel = variance * features @ features.T
    targets = np.eye(len(data.head.weights))[data.labels[examples]]
    prior = data.head.logits(features)
    step = np.linalg.inv(np.eye(len(examples)) + kernel / 2)
    dual = np.zeros_like(targets)
    for _ in range(300):
        dual += step @ (targets - softmax(prior + kernel @ dual) - dual)
    return data.head.logits(data.features[rows]) + variance * data.features[rows] @ features.T @ dual


def examples_row(data: Set, draws: int = 10) -> Row:
    """Gains over frozen from random examples, with nothing observed, on 300 other pictures."""
    gains: dict[str, list[float]] = {}
    for seed in range(draws):
        order = np.random.default_rng(seed).permutation(len(data.labels))
        rows = order[-300:]
        logits = data.head.logits(data.features[rows])
        frozen = data.accuracy(logits, rows)
        for count in (5, 20, 50):
            taught = corrections.Corrections(data.head)
            taught.set_examples(data.features[order[:count]], data.labels[order[:count]])
            corrected = np.array(list(map(taught.correct, data.features[rows], logits, strict=True)))
            probed = anchored_probe(data, order[:count], rows)
            gains.setdefault(f"{count} examples", []).append(data.accuracy(corrected, rows) - frozen)
            gains.setdefault(f"Probe, {count}", []).append(data.accuracy(probed, rows) - frozen)
    return {column: float(np.mean(values)) for column, values in gains.items()}


def unknown_row(data: Set, sets: list[Set]) -> Row:
    words = class_head(resolve("ViT-B-32"), unknown.background(), unknown.BACKGROUND_TEMPLATES)
    judge = unknown.Unknown(data.head, words)
    strangers = np.concatenate([other.sample(60) for other in sets if other is not data])
    kept = ~judge.rejects(data.sample(500))
    return {"Kept": 100 * kept.mean(), "Turned away": 100 * judge.rejects(strangers).mean()}


def variants(*constants: tuple[object, str]) -> Iterator[None]:
    """Yields with the defaults in force, and then with each constant in turn a third lower and a half higher."""
    yield
    for module, name in constants:
        for factor in (2 / 3, 3 / 2):
            with patch.object(module, name, getattr(module, name) * factor):
                yield


def held_out(sets: list[Set], measure: Callable[[Set], float], *constants: tuple[object, str]) -> Row:
    """Each set's score under the variant that is best on the other sets."""
    scores = np.array([[measure(data) for data in sets] for _ in variants(*constants)])
    on_the_others = scores.sum(axis=1, keepdims=True) - scores
    chosen = on_the_others.argmax(axis=0)
    row = {data.name: scores[chosen[index], index] for index, data in enumerate(sets)}
    means = scores.mean(axis=1)
    return {**row, "Mean": np.mean(list(row.values())), "Worst variant": means.min(), "Best variant": means.max()}


def held_out_rows(cameras: list[Set]) -> dict[str, Row]:
    of_corrections = (corrections, "SURE"), (regression, "REACH"), (regression, "NOISE"), (recent, "CUT")
    of_lessons = (lessons, "MOST_WEIGHT"), (lessons, "USUAL_LEAD"), (lessons, "PATIENCE")
    return {
        "Corrections": held_out(cameras, lambda data: play(data, person=True), *of_corrections),
        "Teacher": held_out(cameras, lambda data: play(data, delay=0), *of_lessons),
    }


def show(rows: dict[str, Row]) -> None:
    columns = list(next(iter(rows.values())))
    print("\n| |", " | ".join(columns), "|")
    print("|---|" + "--:|" * len(columns))
    for name, row in rows.items():
        print(f"| {name} |", " | ".join(f"{value:.1f}" for value in row.values()), "|", flush=True)


def show_sets(sets: list[Set], measure: Callable[[Set], Row]) -> None:
    rows = {data.name: measure(data) for data in sets}
    means = {column: float(np.mean([row[column] for row in rows.values()])) for column in rows[sets[0].name]}
    show({**rows, "Mean": means})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sets", type=Path)
    parser.add_argument("tables", nargs="*", default=["corrections", "examples", "teacher", "unknown", "held-out"])
    arguments = parser.parse_args()
    sets = [Set.read(path) for path in sorted(arguments.sets.glob("*.npz"))]
    cameras = [data for data in sets if data.kind == "camera"]
    photos = [data for data in sets if data.kind == "photos"]
    distinct = [data for data in sets if data.name not in OVERLAPPING]
    if "corrections" in arguments.tables:
        show_sets(cameras, corrections_row)
    if "examples" in arguments.tables:
        show_sets(photos, examples_row)
    if "teacher" in arguments.tables:
        show_sets(cameras, teacher_row)
        show_sets(photos, teacher_row)
    if "unknown" in arguments.tables:
        show_sets(distinct, lambda data: unknown_row(data, distinct))
    if "held-out" in arguments.tables:
        show(held_out_rows(cameras))
        constants = (unknown, "SLACK"), (unknown, "KINSHIP")
        balanced = held_out(distinct, lambda data: np.mean(list(unknown_row(data, distinct).values())), *constants)
        show({"Mean of kept and turned away": balanced})


if __name__ == "__main__":
    main()
