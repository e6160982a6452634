"""Where a review writes: its table, and beside it a folder of its own. It replaces only what it wrote itself."""

import itertools
import json
import logging
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from acclimate.outputs.table import check_output, open_text
from acclimate.service.review.journal import Journal
from acclimate.sources.files import ImageFiles
from acclimate.storage import file_sha256, remove_all_leftovers, replacing, sole_writer, write_text
from acclimate.types import InputError

logger = logging.getLogger(__name__)

_JOURNAL = "journal.jsonl"


class Workspace:
    def __init__(self, folder: Path, output: Path, home: Path) -> None:
        self.folder, self.output, self.home = folder, output, home
        self.examples, self.classes = home / "examples.csv", home / "classes.json"
        self.journal = Journal(home / _JOURNAL)
        self._record = home / "written.json"
        try:
            self._written: dict[str, list[str]] = json.loads(self._record.read_bytes())
        except OSError, ValueError:  # Then every file is taken for the user's, and a copy is kept.
            self._written = {}

    def images(self) -> list[str]:
        paths = list(ImageFiles([self.folder], excluded=self.home))
        if not any(map(os.path.isfile, paths)):
            raise InputError(f"Found no images in {self.folder}. Check the path.")
        return paths

    @contextmanager
    def rewriting(self, path: Path) -> Iterator[TextIO]:
        """The file appears whole. If someone has edited it since it was last written, their version is kept."""
        with replacing(path) as temporary:
            with open_text(temporary, "w") as file:
                yield file
            old, new = _digest(path), _digest(temporary)
            if old and old not in (new, *self._written.get(path.name, [])):
                kept = self._unused(f"edited-{{}}-{path.name}")
                with replacing(kept) as copy:
                    shutil.copyfile(path, copy)
                logger.warning("%s was changed outside the review. That version is kept as %s", path, kept)
            if [new] != self._written.get(path.name, [])[-1:]:
                # Both count as ours, since the process may be killed on either side of the replacement.
                self._written[path.name] = [old, new]
                write_text(self._record, json.dumps(self._written))

    @contextmanager
    def new_folder(self, kind: str) -> Iterator[tuple[Path, Path]]:
        """Yield a hidden folder to fill, and the name that it gets if the block succeeds."""
        draft, final = self.home / ".draft", self._unused(f"{kind}-{{}}")
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir()
        try:
            yield draft, final
            draft.rename(final)
        finally:
            shutil.rmtree(draft, ignore_errors=True)

    def _unused(self, pattern: str) -> Path:
        paths = (self.home / pattern.replace("{}", str(number), 1) for number in itertools.count(1))
        return next(path for path in paths if not os.path.lexists(path))


@contextmanager
def open_workspace(folder: Path, output: Path) -> Iterator[Workspace]:
    """Everything that can be refused is refused here, before the model is loaded."""
    folder, output = folder.expanduser().resolve(), Path(os.path.abspath(output.expanduser()))
    if not folder.is_dir():
        raise InputError(f"There is no folder {folder}. Give the folder that holds the images.")
    check_output(output)
    home = output.with_name(f"{output.name}.review")
    if output.exists() and output.stat().st_size and not (home / _JOURNAL).exists():
        raise InputError(
            f"{output} exists, and no review wrote it. Give another --output. "
            "To start from labels that a person gave there, also pass it as --examples."
        )
    with sole_writer(output):
        workspace = Workspace(folder, output, home)
        if workspace.journal.starts:
            _require_same_folder(Path(workspace.journal.starts[-1]["folder"]), folder, output)
        remove_all_leftovers(home)
        yield workspace


def _require_same_folder(earlier: Path, folder: Path, output: Path) -> None:
    """A folder that is no longer where it was has been moved, and its labels follow it."""
    if earlier.is_dir() and not earlier.samefile(folder):
        raise InputError(f"{output} holds the review of {earlier}. Give another --output for {folder}.")


def _digest(path: Path) -> str:
    """Empty if there is nothing in the file to lose."""
    if not path.exists() or not path.stat().st_size:
        return ""
    return file_sha256(path)
