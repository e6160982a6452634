"""From the verdicts to one recommendation, how sure it is, and what to try next."""

from collections import Counter
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from acclimate.evaluation.protocol import BASELINE, COLLECTION, COOP
from acclimate.evaluation.results import Comparison, Entry, Evaluation
from acclimate.evaluation.verdicts import NEGLIGIBLE, Interval, Verdict

_FACTORS = 2, 3, 5, 10, 20, 50
_GOOD_ENOUGH = 0.97
_POOR_RECALL = 0.8
_TEACHER = "ViT-B-16-SigLIP"


@dataclass(frozen=True, eq=False)
class Standing:
    """One method over all the streams."""

    name: str
    results: list[tuple[Comparison, Entry, Verdict]]

    @property
    def method(self) -> str:
        return str(self.results[0][1].row["method"])

    @property
    def accuracy(self) -> float:
        return fmean(entry.accuracy for _, entry, _ in self.results)

    @property
    def gain(self) -> Interval:
        """Streams share their images, so averaging them is taken to add no evidence."""
        verdicts = [verdict for *_, verdict in self.results]
        return Interval(*(fmean(getattr(verdict, part) for verdict in verdicts) for part in ("gain", "low", "high")))

    @property
    def worst_gain(self) -> float:
        return min(verdict.gain for *_, verdict in self.results)

    @property
    def changes_answers(self) -> bool:
        return any(
            (run.predicted != baseline.predicted).any()
            for _, entry, _ in self.results
            for run, baseline in zip(entry.runs, (entry.baseline or entry).runs, strict=True)
        )

    @property
    def words(self) -> Counter[str]:
        return Counter(verdict.word for *_, verdict in self.results)

    @property
    def objection(self) -> str | None:
        """Why it should not be used, whatever its mean gain."""
        for comparison, entry, verdict in self.results:
            where = f" on {comparison.title}" if len(self.results) > 1 else ""
            baseline_recall = entry.baseline and entry.baseline.mean("mean_recall")
            if verdict.errs_more:
                return f"gives more wrong answers{where}"
            if verdict.high < 0:
                return f"gets fewer images right{where}"
            if verdict.misses_rare:
                return f"finds fewer of the rare images{where}"
            if verdict.lost_classes and (entry.mean("mean_recall") or 0) < (baseline_recall or 0):
                return f"finds fewer images of {_quoted(comparison, verdict.lost_classes[0])}{where}"
        return None


@dataclass(frozen=True, eq=False)
class Advice:
    """`choice` is the method to use, or None for frozen. `standings` are the best first."""

    choice: Standing | None
    standings: list[Standing]
    headline: str
    reasons: list[str]
    certainty: list[str]
    steps: list[str]

    def __str__(self) -> str:
        return " ".join([self.headline, *self.reasons, *self.certainty, *(f"Next: {step}" for step in self.steps[:1])])

    def entry_in(self, comparison: Comparison) -> Entry:
        return _chosen_entry(self.choice, comparison)


def advise(evaluation: Evaluation) -> Advice:
    comparisons = evaluation.comparisons
    standings = _standings(comparisons)
    frozen = fmean(comparison.entries[0].accuracy for comparison in comparisons)
    acceptable = [each for each in standings if len(each.results) == len(comparisons) and not each.objection]
    proven = [each for each in acceptable if each.gain.low > 0 and each.accuracy > frozen]
    choice = proven[0] if proven else None
    hopeful = None if choice else next((each for each in acceptable if each.gain.high >= NEGLIGIBLE), None)

    bar = choice.accuracy if choice else frozen
    passed_over = [each for each in standings if each.objection and each.accuracy > bar]

    on_average = f", on average over {len(comparisons)} streams" if len(comparisons) > 1 else ""
    if choice:
        headline = f"Use {_title(choice)}."
        reasons = [
            f"It labels {choice.accuracy:.1%} of the images correctly{on_average}, "
            f"where the model as it is (frozen) gets {frozen:.1%}."
        ]
        reasons += _how_to_use(choice, proven) + _prices(choice)
    else:
        headline = "For now, use the model as it is." if hopeful else "Use the model as it is."
        finding = "No method was shown to do better" if standings else "No other method was tried"
        finding += " without doing harm" if passed_over else ""
        reasons = [f"{finding}. With --method frozen, {frozen:.1%} of the images are labelled correctly{on_average}."]
    reasons += [f"{each.name} gets {each.accuracy:.1%} right, but {each.objection}." for each in passed_over[:2]]

    certainty = _certainty(choice, hopeful, proven) if standings else []
    shuffled = [each for each in comparisons if each.row["order"] != "recorded"]
    if standings and any(len(each.entries[0].runs) == 1 for each in shuffled):
        certainty.append("Only one seed was run, so the luck of the order is not counted: add --seeds 0,1,2.")
    steps = [_more_images(hopeful)] if hopeful else []
    return Advice(choice, standings, headline, reasons, certainty, steps + _improvements(evaluation, choice))


def _standings(comparisons: list[Comparison]) -> list[Standing]:
    by_name: dict[str, Standing] = {}
    for comparison in comparisons:
        for entry in comparison.entries:
            if entry.verdict:
                name = comparison.name(entry)
                by_name.setdefault(name, Standing(name, [])).results.append((comparison, entry, entry.verdict))
    return sorted(by_name.values(), key=lambda standing: -standing.accuracy)


def _chosen_entry(choice: Standing | None, comparison: Comparison) -> Entry:
    return (choice and comparison.entry(choice.name)) or comparison.entries[0]


def _title(standing: Standing) -> str:
    row = standing.results[0][1].row
    name = standing.name.replace(COLLECTION, "a collection") if standing.method == COLLECTION else standing.name
    helpers = ["your examples"] if row["examples"] else []
    helpers += [f"the teacher {row['teacher']}"] if row["teacher"] else []
    if not helpers:
        return name
    return f"{BASELINE if name.startswith(f'{BASELINE}+') else name} with {' and '.join(helpers)}"


def _how_to_use(choice: Standing, proven: list[Standing]) -> list[str]:
    if choice.method == COLLECTION:
        causal = next((each.name for each in proven if each.method != COLLECTION), None)
        on_a_camera = f"use {causal}" if causal else "no method was shown to beat frozen"
        return [
            "A collection answers each image in the light of all the others, as acclimate classify does with a folder.",
            f"For images that come one by one, {on_a_camera}.",
        ]
    if choice.results[0][1].row["weights"] or choice.method.startswith((COOP, BASELINE)):
        return []
    return [f"Pass --method {choice.method}" + (" --stream to classify." if choice.method == "auto" else ".")]


def _prices(choice: Standing) -> list[str]:
    """A class that is lost, although the classes gain on average."""
    losses = [
        (verdict.recalls[label].gain, _quoted(comparison, label))
        for comparison, _, verdict in choice.results
        for label in verdict.lost_classes
    ]
    if not losses:
        return []
    gain, name = min(losses)
    return [f"The price is {name}, whose recall falls by {-100 * gain:.0f} points."]


def _certainty(choice: Standing | None, hopeful: Standing | None, proven: list[Standing]) -> list[str]:
    if choice:
        gain = choice.gain
        word = "Very sure" if gain.low >= gain.gain / 2 else "Fairly sure"
        sentences = [f"{word}: its gain is between {100 * gain.low:.1f} and {100 * gain.high:.1f} points."]
        close = [each.name for each in proven[1:] if each.gain.gain >= gain.low]
        return sentences + ([f"{' and '.join(close[:3])} may be as good."] if close else [])
    if hopeful and not hopeful.changes_answers:
        return [f"Not sure: {hopeful.name} changed no answer, but it may need a longer stream to learn from."]
    if hopeful:
        gain = hopeful.gain
        return [
            f"Not sure: {hopeful.name} scored {100 * gain.gain:+.1f} points, but its true gain may be anywhere from "
            f"{100 * gain.low:+.1f} to {100 * gain.high:+.1f}."
        ]
    return [f"Sure: every method either does some harm, or gains less than {100 * NEGLIGIBLE:.0f} points."]


def _more_images(hopeful: Standing) -> str:
    """Imagine more scenes like those of the least certain stream, until the interval is narrow enough to decide."""
    if not hopeful.changes_answers:
        return "Evaluate on more images, so that there is more to learn from."
    _, entry, verdict = max(hopeful.results, key=lambda result: result[2].high - result[2].low)
    run, baseline = entry.runs[0], (entry.baseline or entry).runs[0]
    differences = run.correct - baseline.correct
    wanted_width = 2 * max(verdict.gain, NEGLIGIBLE)
    amount = f"Even {_FACTORS[-1]} times as many may not settle it."
    for factor in _FACTORS:
        scenes = np.concatenate([run.scenes * factor + copy for copy in range(factor)])
        imagined = Interval.paired([scenes], [np.tile(differences, factor)])
        if imagined.high - imagined.low < wanted_width:
            amount = f"About {factor} times as many should settle it."
            break
    advice = f"Evaluate on more images. {amount}"
    if run.row["scenes"] < run.row["images"] / 2:
        advice += f" They must differ: these {run.row['images']:,} show only {run.row['scenes']:,} distinct scenes."
    return advice


def _improvements(evaluation: Evaluation, choice: Standing | None) -> list[str]:
    """For the stream on which the chosen method does worst."""
    protocol = evaluation.protocol
    comparison = min(evaluation.comparisons, key=lambda each: _chosen_entry(choice, each).accuracy)
    entry = _chosen_entry(choice, comparison)
    worst = next(iter(entry.classes.values()))
    steps = []
    if worst.at_best < _POOR_RECALL and worst.mistaken_for is not None and protocol["reads_text"]:
        steps.append(
            f"Describe {_quoted(comparison, worst.label)} better. Its recall is {worst.recall:.0%}, "
            f"and it is most often taken for {_quoted(comparison, worst.mistaken_for)}. Say what each of the two looks "
            "like, in a .json file for --classes-file."
        )
    if entry.accuracy >= _GOOD_ENOUGH and not steps:
        return ["Look through the few wrong pictures: some may have the wrong label in your set."]
    steps.append(_examples_step(evaluation, comparison.row["dataset"]))
    if not protocol["teacher"] and protocol["reads_text"] and protocol["model"] != _TEACHER:
        steps.append(
            f"Try --teacher {_TEACHER}, a larger model that is asked about one image in ten. It needs no labels."
        )
    return steps


def _examples_step(evaluation: Evaluation, dataset: str) -> str:
    account = next(each for each in evaluation.protocol["datasets"] if each["name"] == dataset)
    points = account["accuracy_by_labels"]
    best = max(points, key=lambda point: point["folder_accuracy"], default=None)
    if best and best["folder_accuracy"] > points[0]["accuracy"]:
        return (
            f"Give examples. {best['labels']:,} labels took the collection from {points[0]['accuracy']:.1%} to "
            f"{best['folder_accuracy']:.1%} right. Label them with acclimate review, and pass them as --examples."
        )
    how_many = "more" if evaluation.protocol["examples"] else "about 20"
    measure = "" if points else " --label-counts 10,20,50 shows what they would gain."
    return f"Give {how_many} examples: label them with acclimate review, and pass them as --examples.{measure}"


def _quoted(comparison: Comparison, label: int) -> str:
    return f"“{comparison.classes[label]}”"
