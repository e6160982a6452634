"""Compare methods on labelled images: stream orders, metrics, the runner and the report."""

from acclimate.evaluation.protocol import Protocol
from acclimate.evaluation.results import Evaluation
from acclimate.evaluation.runner import evaluate

__all__ = ["Evaluation", "Protocol", "evaluate"]
