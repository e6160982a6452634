"""Say labels through the system's speech engine, without ever holding up a frame."""

import logging
import shutil
import subprocess
import threading

from acclimate.types import InputError

logger = logging.getLogger(__name__)

_ENGINES = ("espeak-ng", "espeak", "say")
_LONGEST_SECONDS = 20


class Speaker:
    """Only the newest text waits its turn: a label that is out of date by then is never said."""

    def __init__(self) -> None:
        self._engine = next(filter(None, map(shutil.which, _ENGINES)), "")
        if not self._engine:
            raise InputError("Speech needs espeak-ng. Install it, on Debian with: apt install espeak-ng")
        self._text, self._closed = "", False
        self._changed = threading.Condition()
        self._thread = threading.Thread(target=self._keep_speaking, daemon=True)
        self._thread.start()

    def say(self, text: str) -> None:
        """Empty text withdraws what is waiting."""
        with self._changed:
            self._text = text
            self._changed.notify()

    def close(self) -> None:
        """Gives the last label a moment to be heard."""
        with self._changed:
            self._closed = True
            self._changed.notify()
        self._thread.join(2)

    def _keep_speaking(self) -> None:
        reported = False
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._text or self._closed)
                text, self._text = self._text, ""
            if not text:
                return
            try:
                # On standard input, a label cannot pass for an option.
                speech = text.encode(errors="replace")
                subprocess.run([self._engine], input=speech, capture_output=True, timeout=_LONGEST_SECONDS, check=True)
            except OSError, subprocess.SubprocessError:
                if not reported:
                    logger.warning("%s could not speak. Check the sound output.", self._engine)
                reported = True
