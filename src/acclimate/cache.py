"""Keep the cache folder within its bound. All that it holds can be made again."""

import functools
import os
import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from acclimate.storage import cache_folder
from acclimate.types import InputError

DEFAULT_GIGABYTES = 4.0
KINDS = ("encoders", "features", "heads", "models")
# Only names that we give, in case the folder is one that the user keeps other things in.
_OURS = re.compile(r"[0-9a-f]{24}(?=[.-])|\.[0-9a-f]{12}-[0-9a-f]{32}(?=\.tmp$)")


@dataclass
class Entry:
    """Files that are made and removed together, such as a converted encoder and the record of its check."""

    kind: str
    files: list[Path] = field(default_factory=list)
    size: int = 0
    last_used: float = 0

    def remove(self) -> None:
        for file in self.files:
            with suppress(OSError):  # A read-only cache stays as it is.
                file.unlink()


def entries() -> list[Entry]:
    found: dict[tuple[str, str], list[Path]] = defaultdict(list)
    for kind in KINDS:
        for file in (cache_folder() / kind).glob("*"):
            if name := _OURS.match(file.name):
                found[kind, name[0]].append(file)
    return [_describe(kind, files) for (kind, _), files in found.items()]


def bound() -> int:
    """In bytes."""
    typed = os.environ.get("ACCLIMATE_CACHE_GB") or DEFAULT_GIGABYTES
    try:
        return int(float(typed) * 1e9)
    except OverflowError, ValueError:
        raise InputError(f"ACCLIMATE_CACHE_GB is {typed!r}. Set it to a number, such as 10.") from None


def trim() -> None:
    """Remove what was used longest ago, until the rest fits."""
    room = bound()
    for entry in sorted(entries(), key=lambda entry: entry.last_used, reverse=True):
        if entry.size <= room:
            room -= entry.size
        else:
            entry.remove()


@functools.cache
def trim_once() -> None:
    """Before a process first uses the cache, so that nothing is taken from under its own work."""
    trim()


def _describe(kind: str, files: list[Path]) -> Entry:
    entry = Entry(kind, files)
    for file in files:
        with suppress(OSError):  # Another process may have just replaced it.
            status = file.stat()
            entry.size += status.st_size
            entry.last_used = max(entry.last_used, status.st_atime, status.st_mtime)
    return entry
