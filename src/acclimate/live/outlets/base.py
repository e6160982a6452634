"""What every outlet has: a bounded queue, a thread that empties it, and a count of what was dropped."""

import logging
import ssl
import threading
from abc import ABC, abstractmethod
from collections import deque

from acclimate.live.watching import Row

logger = logging.getLogger(__name__)

MOST_WAITING = 1_000
_SECONDS_TO_FINISH = 2


class Outlet(ABC):
    """`name` holds no secret. `problem` says why it cannot deliver just now."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.problem: str | None = None
        self.delivered = self.dropped = 0
        self._events: deque[Row] = deque()
        self._changed = threading.Condition()
        self._closing = False
        self._thread = threading.Thread(target=self._keep_sending, name=name, daemon=True)

    @property
    def waiting(self) -> int:
        return len(self._events)

    def start(self) -> None:
        self._thread.start()

    def send(self, event: Row) -> None:
        """Never waits. When too many events are waiting, the oldest is dropped."""
        with self._changed:
            self._events.append(event)
            if len(self._events) > MOST_WAITING:
                self._events.popleft()
                self.dropped += 1
            self._changed.notify_all()

    def close(self) -> None:
        """Gives what is waiting a moment to leave."""
        with self._changed:
            self._closing = True
            self._changed.notify_all()
        self._thread.join(_SECONDS_TO_FINISH)
        with self._changed:
            self.dropped += len(self._events)
            self._events.clear()

    @abstractmethod
    def _keep_sending(self) -> None:
        """Deliver what is waiting, until the outlet is closed."""

    def _report(self, problem: str | None) -> None:
        """Each new cause is logged once."""
        if problem and problem != self.problem:
            logger.warning("%s: %s", self.name, problem)
        elif self.problem and not problem:
            logger.info("%s works again", self.name)
        self.problem = problem


def explain(error: BaseException | None) -> str:
    """Why a connection failed, in words that hold no part of its address."""
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"its certificate is not trusted ({error.verify_message}). Name it, or its authority, as ca_file"
    return getattr(error, "strerror", None) or type(error).__name__
