"""What a journal's actions add up to: the classes, and what the person has said about each picture."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from acclimate.models.prompts import Classes, label_key
from acclimate.service.review.journal import Entry

NONE_OF_THESE = ""


@dataclass(frozen=True)
class Mark:
    """A label on a file's content, so that it follows the file when that moves. None is a label that was removed.

    `paths` are where it was given, from the folder. An example from `--examples` has none. Once a picture is
    `checked`, it never teaches the model.
    """

    label: str | None
    paths: frozenset[str] = frozenset()
    size: int = 0
    checked: bool = False


@dataclass(frozen=True, eq=False)
class Ledger:
    """`marks` are by the content's id. One whose class was removed is kept, and counts again when that returns."""

    classes: Classes
    marks: Mapping[str, Mark]
    skipped: frozenset[str] = frozenset()

    def after(self, actions: Iterable[Entry]) -> Ledger:
        classes, marks, skipped = self.classes, dict(self.marks), set(self.skipped)
        for action in actions:
            if action["do"] == "classes":
                classes = action["classes"]
                _rename(marks, action["renamed"])
            elif action["do"] == "skip":
                skipped.add(action["path"])
            else:
                _label(marks, action)
        return Ledger(classes, marks, frozenset(skipped))


def _label(marks: dict[str, Mark], action: Entry) -> None:
    for picture in action["pictures"]:
        earlier = marks.pop(picture["id"], Mark(None))
        checked = earlier.checked or action["do"] == "check"
        marks[picture["id"]] = Mark(action["label"], earlier.paths | {picture["path"]}, picture["size"], checked)


def _rename(marks: dict[str, Mark], renamed: Mapping[str, str]) -> None:
    new_names = {label_key(old): new for old, new in renamed.items()}
    for content, mark in marks.items():
        if mark.label and label_key(mark.label) in new_names:
            marks[content] = replace(mark, label=new_names[label_key(mark.label)])
