"""One review: what the person can do. Each change is in the journal before it is in force."""

import logging
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from acclimate.classifier.collection import Collection
from acclimate.classifier.example_files import class_named
from acclimate.models.prompts import Classes, check_classes
from acclimate.service.limits import RefusedError
from acclimate.service.review import spot_check
from acclimate.service.review.given import Given
from acclimate.service.review.journal import Entry
from acclimate.service.review.learner import Answers, Learner
from acclimate.service.review.ledger import Ledger, Mark
from acclimate.service.review.pictures import Pictures
from acclimate.service.review.results import Results
from acclimate.service.review.workspace import Workspace
from acclimate.teaching.examples import Example, require_room
from acclimate.types import InputError, Prediction

logger = logging.getLogger(__name__)


class Review:
    """`collection` holds the workspace's images. `given` is replaced, whole, by each change. Any thread may call."""

    def __init__(self, collection: Collection, workspace: Workspace) -> None:
        if not len(collection.folder.readable):
            first_error = next(iter(collection.folder.errors.values()))
            raise InputError(f"None of the images in {workspace.folder} can be read: {first_error}. Check the files.")
        self.workspace, self._journal = workspace, workspace.journal
        workspace.home.mkdir(exist_ok=True)
        self._journal.start(workspace.folder, collection.classifier.settings.descriptions)
        self.pictures = Pictures(workspace.folder, collection.folder, self._journal.seed)
        self._outset = Ledger(self._journal.starts[0]["classes"], _marks_of(collection.classifier.examples))
        ledger = self._outset.after(self._journal.actions)
        self.pictures.locate(ledger.marks)
        self.given = Given(ledger, self.pictures)
        self._changing = threading.Lock()
        self._learner = Learner(collection, self.pictures)
        self.results = Results(workspace, self.pictures, self.answers)

    @contextmanager
    def running(self) -> Iterator[Review]:
        if len(self._journal.starts) > 1:
            logger.info("Carrying on, with %s pictures labelled", f"{self.given.labelled.sum():,}")
        with self.results.following():
            yield self

    @property
    def can_undo(self) -> bool:
        return bool(self._journal.actions)

    def answers(self) -> Answers:
        return self._learner.answers(self.given)

    def suggest(self, count: int) -> list[tuple[int, Prediction]]:
        return self._learner.suggest(self.given, count)

    def label(self, indices: Sequence[int], label: str | None) -> None:
        """An empty label says that the pictures show none of the classes. None takes their labels away."""
        with self._changing:
            self._do(self._labelling("label", indices, label))

    def check(self, index: int, label: str) -> None:
        """Answer the spot check's question."""
        with self._changing:
            _, upcoming = spot_check.draw(self.given, self.pictures, 1)
            if upcoming != [index]:
                raise RefusedError(409, "The spot check has moved on to another picture. Answer that one.")
            self._do(self._labelling("check", [index], label))

    def skip(self, index: int) -> None:
        with self._changing:
            self._do({"do": "skip", "path": self.pictures.names[index]})

    def edit_classes(self, entries: Sequence[tuple[str, list[str], str | None]]) -> None:
        """Each entry is a class's name, its descriptions, and the name that it had, unless it is new."""
        names = check_classes([name for name, _, _ in entries])
        classes = check_classes({name: texts for name, (_, texts, _) in zip(names, entries, strict=True)})
        renamed = {old: new for new, (_, _, old) in zip(names, entries, strict=True) if old and old != new}
        self._learner.try_classes(classes)
        with self._changing:
            _require_current(renamed, self.given.ledger.classes)
            if list(classes.items()) != list(self.given.ledger.classes.items()):
                self._do({"do": "classes", "classes": classes, "renamed": renamed})

    def undo(self) -> Entry:
        """Take back the last action, also one of an earlier run, and return it."""
        with self._changing:
            if not self.can_undo:
                raise RefusedError(409, "There is nothing to undo.")
            *kept, undone = self._journal.actions
            self._record({"do": "undo"}, self._outset.after(kept))
            return undone

    def _labelling(self, kind: str, indices: Sequence[int], label: str | None) -> Entry:
        pictures = self.pictures
        label = label and class_named(label, self.given.classes)
        files = [
            {"path": pictures.names[index], "id": pictures.identify(index), "size": pictures.size(index)}
            for index in indices
        ]
        return {"do": kind, "label": label, "pictures": files}

    def _do(self, action: Entry) -> None:
        ledger = self.given.ledger.after([action])
        if action.get("label"):
            require_room(sum(bool(mark.label) for mark in ledger.marks.values()))
        self._record(action, ledger)

    def _record(self, entry: Entry, ledger: Ledger) -> None:
        self._journal.add(entry)
        self.given = Given(ledger, self.pictures)
        self.results.note_change()


def _marks_of(examples: Iterable[Example]) -> dict[str, Mark]:
    """The examples that the command was given count as labels that came before all others."""
    return {example.id: Mark(example.label, size=len(example.content() or b"")) for example in examples}


def _require_current(renamed: Mapping[str, str], classes: Classes) -> None:
    if not renamed.keys() <= classes.keys():
        raise RefusedError(409, "The classes have been changed on another page. Reload this one.")
