"""Features on disk, so that an image is encoded once however often it is used."""

import logging
import os
import sqlite3
import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from acclimate.encoders import Encoder
from acclimate.encoders.frames import Draw, PixelFrame
from acclimate.storage import cache_folder, fingerprint
from acclimate.types import Floats

logger = logging.getLogger(__name__)

_RECIPE = 3  # Raise it when decoding, a corruption, a filter or a view changes, so that features are made again.
_ROWS_PER_COMMIT = 64
_SECONDS_TO_WAIT = 10


class FeatureCache:
    """One SQLite file per encoder, so an interrupted pass keeps its work and any subset can be read back.

    A row is found by a `key`, which says what was done to the image, and a `digest`, which names the image.
    A cache that is full, locked or damaged is reported once, and the work goes on without it.
    """

    def __init__(self, encoder: Encoder) -> None:
        self.encoder = encoder
        self._path = cache_folder() / "features" / f"{encoder.identity}.sqlite"
        self._lock = threading.RLock()
        self._unwritten: dict[tuple[str, int], bytes] = {}
        self._database: sqlite3.Connection | None = None
        self._writable = True
        self._others: dict[str, FeatureCache] = {}
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._database = sqlite3.connect(self._path, timeout=_SECONDS_TO_WAIT, check_same_thread=False)
            self._database.execute(
                "CREATE TABLE IF NOT EXISTS features (treatment, digest, vectors, PRIMARY KEY (treatment, digest))"
            )
        except (OSError, sqlite3.Error) as error:
            self._give_up(error)

    def of(self, encoder: Encoder) -> FeatureCache:
        """Another model's cache, which is closed with this one."""
        with self._lock:
            if encoder.identity not in self._others:
                self._others[encoder.identity] = FeatureCache(encoder)
            return self._others[encoder.identity]

    def get(self, key: str, digest: int) -> Floats | None:
        """The features as they were put, in one dimension."""
        row = f"{_RECIPE}/{key}", digest
        with self._lock:
            vectors = self._unwritten.get(row) or self._read(row)
        return None if vectors is None else np.frombuffer(vectors, np.float32)

    def put(self, key: str, digest: int, features: Floats) -> None:
        with self._lock:
            self._unwritten[f"{_RECIPE}/{key}", digest] = features.astype(np.float32).tobytes()
            if len(self._unwritten) >= _ROWS_PER_COMMIT:
                self.flush()

    def flush(self) -> None:
        with self._lock:
            rows = [(*row, vectors) for row, vectors in self._unwritten.items()]
            self._unwritten = {}
            if not (rows and self._database and self._writable):
                return
            try:
                with self._database:
                    self._database.executemany("INSERT OR IGNORE INTO features VALUES (?, ?, ?)", rows)
            except sqlite3.Error as error:
                self._writable = False
                self._report(error)

    def close(self) -> None:
        with self._lock:
            self.flush()
            for other in self._others.values():
                other.close()
            if self._database:
                self._database.close()
            self._database = None

    def _read(self, row: tuple[str, int]) -> Any:
        if self._database is None:
            return None
        try:
            query = "SELECT vectors FROM features WHERE treatment = ? AND digest = ?"
            found = self._database.execute(query, row).fetchone()
        except sqlite3.Error as error:
            self._give_up(error)
            return None
        return found and found[0]

    def _give_up(self, error: Exception) -> None:
        self._report(error)
        if self._database:
            with suppress(sqlite3.Error):
                self._database.close()
        self._database = None

    def _report(self, error: Exception) -> None:
        logger.warning(
            "Cannot use the feature cache %s (%s), so images may be encoded again. Free some space, or delete it.",
            self._path,
            error,
        )


class CachedFrame(PixelFrame):
    """A frame that looks in the cache before it reads its image, and adds what it has to encode."""

    def __init__(self, cache: FeatureCache, draw: Draw, key: str, digest: int, views: int = 1) -> None:
        super().__init__(cache.encoder, draw)
        self._cache, self._key, self._digest, self._views = cache, key, digest, views

    def through(self, encoder: Encoder, read_ahead: bool = False) -> PixelFrame:
        return CachedFrame(self._cache.of(encoder), self._draw, self._key, self._digest, self._views)

    def is_cached(self, chain: int) -> bool:
        return not self._missing([chain])

    def keep(self, chain: int, features: Floats) -> None:
        super().keep(chain, features)
        self._cache.put(f"{self._key}/{chain}", self._digest, features)

    def _missing(self, chains: Sequence[int]) -> list[int]:
        for chain in super()._missing(chains):
            stored = self._cache.get(f"{self._key}/{chain}", self._digest)
            if stored is not None:
                super().keep(chain, stored.reshape(self._views, -1))
        return super()._missing(chains)


def file_frame(cache: FeatureCache, path: str | os.PathLike[str], draw: Draw, key: str) -> PixelFrame:
    """A file is named by its place, size and times, so that a cached one need not even be read."""
    try:
        status = os.stat(path)
    except OSError:  # Reading it will say why.
        return PixelFrame(cache.encoder, draw)
    stamp = fingerprint(os.path.abspath(path), status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    return CachedFrame(cache, draw, f"file/{key}", int(stamp[:15], 16))
