"""Save a state from time to time, such that a kill at any moment leaves a whole one."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from acclimate.classifier.classifier import Classifier
from acclimate.classifier.state import State
from acclimate.types import AcclimateError, InputError

logger = logging.getLogger(__name__)

SECONDS_BETWEEN_SAVES = 3.0
_WORK_PER_WRITE = 10  # A state that holds a fine-tuned encoder is slow to write, so it is written less often.


class StateFile:
    """Writes states to one file, and says when the next is due."""

    def __init__(self, path: Path, seconds: float = SECONDS_BETWEEN_SAVES) -> None:
        self.path, self._seconds = path, seconds
        self._due, self._written = time.monotonic() + seconds, ""
        self._turn = threading.Lock()
        self._reported: str | None = None

    @property
    def due(self) -> bool:
        return time.monotonic() >= self._due

    def write(self, state: State) -> None:
        """An unchanged state is not written again, which spares a flash card."""
        with self._turn:
            start = time.monotonic()
            try:
                content = state.content
                if content != self._written:
                    state.save(self.path)
                    self._written = content
            except OSError as error:
                raise InputError(
                    f"Cannot write {self.path}: {error.strerror}. It is as it was. Free some space, or check the disk."
                ) from error
            finally:
                now = time.monotonic()
                self._due = now + max(self._seconds, _WORK_PER_WRITE * (now - start))

    def try_write(self, state: Callable[[], State]) -> bool:
        """For a camera, whose labelling no failure may stop. Each new cause is reported once."""
        try:
            self.write(state())
        except Exception as error:
            known = isinstance(error, AcclimateError)
            message = str(error) if known else f"Cannot write {self.path} ({error!r}). It will be tried again."
            if message != self._reported:
                logger.error("%s", message)
            self._reported = message
            return False
        self._reported = None
        return True


@contextmanager
def in_background(action: Callable[[], None], seconds: float) -> Iterator[None]:
    """Call `action` on a timer for the length of the block. It must not raise."""
    stop = threading.Event()

    def repeat() -> None:
        while not stop.wait(seconds):
            action()

    thread = threading.Thread(target=repeat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


@contextmanager
def autosaving(classifier: Classifier, path: Path, seconds: float = SECONDS_BETWEEN_SAVES) -> Iterator[None]:
    """Save the classifier now, on a timer, and when the block ends. The caller is the file's `sole_writer`."""
    file = StateFile(path, seconds)

    def save_if_due() -> None:
        if file.due:
            file.try_write(classifier.state)

    file.try_write(classifier.state)
    try:
        with in_background(save_if_due, seconds / 4):
            yield
    except InputError, OSError:  # The source or the output failed, so the state is sound.
        file.try_write(classifier.state)
        raise
    file.write(classifier.state())
