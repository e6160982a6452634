"""Rows as CSV or JSON Lines."""

import csv
import json
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from acclimate.storage import replacing, require_writable
from acclimate.types import InputError, Prediction

Row = Mapping[str, object]

_JSON_SUFFIXES = (".jsonl", ".ndjson")
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")


def prediction_columns(top: int) -> list[str]:
    runners_up = [f"{column}_{rank}" for rank in range(2, top + 1) for column in ("label", "confidence")]
    return ["source", "time", "label", "confidence", "error", *runners_up]


def prediction_row(source: str, prediction: Prediction, top: int) -> Row:
    confidence = None if prediction.error else round(prediction.confidence, 6)
    row: dict[str, object] = {"source": source, "label": prediction.label, "confidence": confidence}
    for rank, (label, probability) in enumerate(prediction.top(top)[1:] if top > 1 else [], start=2):
        row |= {f"label_{rank}": label, f"confidence_{rank}": round(probability, 6)}
    return row | {"error": prediction.error}


def check_output(path: Path) -> None:
    if path.suffix.lower() not in (".csv", *_JSON_SUFFIXES):
        raise InputError(f"Cannot tell which format {path} should have. End its name in .csv or .jsonl.")
    require_writable(path)


@contextmanager
def open_table(path: Path | None, columns: Sequence[str]) -> Iterator[Callable[[Row], object]]:
    """Yield a function that writes one row. The file appears, whole, only if the block succeeds.

    After an interruption, the rows so far are kept beside it as NAME.partial. No path means CSV on stdout.
    """
    if path is None:
        yield _csv_writer(sys.stdout, columns)
        return
    with replacing(path) as temporary:
        try:
            with temporary.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
                yield (_json_writer if path.suffix.lower() in _JSON_SUFFIXES else _csv_writer)(file, columns)
        except KeyboardInterrupt:
            temporary.replace(partial_path(path))
            raise


def partial_path(path: Path) -> Path:
    return path.resolve().with_name(f"{path.name}.partial")


def _json_writer(file: TextIO, columns: Sequence[str]) -> Callable[[Row], object]:
    return lambda row: file.write(
        json.dumps({column: row.get(column) for column in columns}, ensure_ascii=False) + "\n"
    )


def _csv_writer(file: TextIO, columns: Sequence[str]) -> Callable[[Row], object]:
    plain = csv.writer(file, lineterminator="\n")
    quoting = csv.writer(file, lineterminator="\n", quoting=csv.QUOTE_ALL)
    plain.writerow(columns)

    def write(row: Row) -> None:
        cells = [_as_text(column, row.get(column)) for column in columns]
        # With this line ending, the csv module would leave a carriage return unquoted.
        (quoting if any("\r" in cell for cell in cells if isinstance(cell, str)) else plain).writerow(cells)

    return write


def _as_text(column: str, value: object) -> object:
    """Keep a spreadsheet from running a name as a formula. A path stays a working path."""
    if isinstance(value, str) and value.lstrip(" ").startswith(_FORMULA_STARTS):
        return ("./" if column == "source" else "'") + value
    return value
