"""One self-contained page that shows an evaluation."""

import json
from collections import Counter, defaultdict

from jinja2 import Environment, PackageLoader, StrictUndefined

from acclimate.evaluation import plots
from acclimate.evaluation.results import Evaluation


def render(evaluation: Evaluation) -> str:
    verdicts: dict[str, Counter[str]] = defaultdict(Counter)
    gains: dict[str, list[float]] = defaultdict(list)
    by_dataset = defaultdict(list)
    for comparison in evaluation.comparisons:
        by_dataset[comparison.entries[0].row["dataset"]].append(comparison)
        for entry in comparison.entries:
            if entry.verdict:
                verdicts[comparison.name(entry)][entry.verdict.word] += 1
                gains[comparison.name(entry)].append(100 * entry.verdict.gain)
    environment = Environment(
        loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    return environment.get_template("report.html").render(
        protocol=evaluation.protocol,
        record=json.dumps(evaluation.protocol, indent=1, ensure_ascii=False, default=str),
        verdicts=verdicts,
        gains=gains,
        by_dataset=by_dataset,
        plots=plots,
    )
