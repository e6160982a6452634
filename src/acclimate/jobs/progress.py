"""How far a job has come. It is stored inside the state, so that the two are committed together."""

import functools
import itertools
import os
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from acclimate.jobs.rows import After, Labelled
from acclimate.jobs.segments import Segments
from acclimate.storage import fingerprint
from acclimate.types import InputError


@dataclass
class Progress:
    """`settings` are all that shapes the rows beyond the state. `inputs` is a digest of the files so far."""

    settings: dict[str, Any]
    files: int = 0
    inputs: str = ""
    after: After = None
    output_bytes: int = 0
    finished: bool = False
    labels: Counter[str | None] = field(default_factory=Counter)
    failed: int = 0
    first_failure: str = ""
    continued: bool = False
    segments: Segments | None = None

    def advance(self, labelled: Labelled) -> None:
        if labelled.opens:
            self.files += 1
            self.inputs = _extend(self.inputs, labelled.path)
        self.after = None if labelled.closes else labelled.after
        if self.segments:
            self.segments.add(labelled)
        if error := labelled.row["error"]:
            self.failed += 1
            self.first_failure = self.first_failure or f"{labelled.path}: {error}"
        else:
            self.labels[labelled.label] += 1

    def remaining(self, paths: Iterable[str]) -> Iterator[str]:
        """The files that are still to do, from the video that the job stopped in."""
        rest, digest, path = iter(paths), "", ""
        for path in itertools.islice(rest, self.files):
            digest = _extend(digest, path)
        if digest != self.inputs:
            raise InputError(
                f"The first {self.files:,} files are not those that the earlier run labelled. "
                "Restore them, or start again without --resume."
            )
        return itertools.chain([path] if self.after else [], rest)

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"labels": list(self.labels.items()), "segments": self.segments and self.segments.to_json()}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Progress:
        segments = Segments.from_json(stored["segments"]) if stored.get("segments") else None
        return replace(cls(**stored), labels=Counter(dict(stored["labels"])), continued=True, segments=segments)


def digest_of(paths: Iterable[str]) -> str:
    return functools.reduce(_extend, paths, "")


def _extend(digest: str, path: str) -> str:
    return fingerprint(digest, path, os.path.getsize(path) if os.path.isfile(path) else None)
