"""Copy or link files into a folder per label. Nothing that is already there is replaced."""

import filecmp
import itertools
import os
import re
import shutil
from collections.abc import Iterable
from pathlib import Path

from acclimate.storage import fingerprint, replacing, require_writable

UNSURE = "_unsure"
_MAX_NAME_BYTES = 200


class Sorter:
    def __init__(self, folder: Path, labels: Iterable[str], link: bool = False) -> None:
        require_writable(folder / UNSURE / "image")
        self._link = link
        self._folders: dict[str | None, Path] = {None: folder / UNSURE}
        taken = {UNSURE}
        for label in labels:
            name = re.sub(r'[\x00-\x1f<>:"/\\|?*]|^\.|\.$', "_", label)
            name = name.encode(errors="replace")[:_MAX_NAME_BYTES].decode(errors="ignore")
            if name.casefold() in taken:
                name += f"-{fingerprint(label)[:6]}"
            taken.add(name.casefold())
            self._folders[label] = folder / name

    def place(self, file: Path, label: str | None) -> Path:
        folder = self._folders[label]
        folder.mkdir(parents=True, exist_ok=True)
        # Numbering clashes 1, 2, 3 would compare each of many `frame.jpg` with all the earlier ones.
        tag = fingerprint(str(file.resolve()))[:8]
        names = itertools.chain([file.name], (f"{file.stem}-{tag}{'+' * extra}{file.suffix}" for extra in range(255)))
        for target in (folder / name for name in names):
            if not os.path.lexists(target):
                self._create(file, target)
                break
            if target.exists() and filecmp.cmp(file, target, shallow=False):
                break
        return target

    def _create(self, file: Path, target: Path) -> None:
        if self._link:
            target.symlink_to(file.resolve())
        else:
            with replacing(target) as temporary:
                shutil.copyfile(file, temporary)
            shutil.copystat(file, target)
