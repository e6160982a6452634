"""Encode a lazy sequence of images in order, with decoding and inference overlapped."""

import atexit
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from queue import SimpleQueue
from typing import TypeVar

import numpy as np

from acclimate.encoders.base import Encoder
from acclimate.types import Floats, ImageError, Pixels

Render = Callable[[], Pixels] | Pixels | ImageError
"""One image's (views, size, size, 3) pixels or its error, or a function that a worker calls to get them."""

_Made = TypeVar("_Made")
_Reply = SimpleQueue[list[Floats | ImageError] | BaseException]
_MAX_WORKERS = 24


def encode_all(encoder: Encoder, renders: Iterable[Render], views: int = 1) -> Iterator[Floats | ImageError]:
    """Yield each image's (views, d) features, or its error. Reads a bounded number of batches ahead."""
    pending: deque[_Reply] = deque()
    batch: list[Render] = []
    source, failure = iter(renders), None
    workers = _Workers(encoder)
    try:
        while True:
            try:
                batch.append(next(source))
            except StopIteration:
                break
            except Exception as error:  # Answer what the source did deliver before passing its error on.
                failure = error
                break
            if len(batch) * views * encoder.lanes >= encoder.batch_size:  # A batch is shared among the lanes.
                pending.append(workers.submit(batch))
                batch = []
            while pending and (len(pending) > workers.count or not pending[0].empty()):
                yield from _receive(pending.popleft())
        share = -(-len(batch) // encoder.lanes) or 1
        pending.extend(workers.submit(batch[start : start + share]) for start in range(0, len(batch), share))
        while pending:
            yield from _receive(pending.popleft())
    finally:
        workers.stop()
    if failure:
        raise failure


def attempt(render: Callable[[], _Made] | _Made | ImageError) -> _Made | ImageError:
    try:
        return render() if callable(render) else render
    except ImageError as error:
        return error


class _Workers:
    """Not a ThreadPoolExecutor: Ctrl-C can leave a Future's lock held, and its worker then never ends."""

    def __init__(self, encoder: Encoder) -> None:
        self.count = min(encoder.threads + 1, _MAX_WORKERS)  # The spare one decodes while the others infer.
        self._encoder, self._stopping = encoder, False
        self._jobs: SimpleQueue[tuple[list[Render], _Reply] | None] = SimpleQueue()
        self._threads = [threading.Thread(target=self._work, daemon=True) for _ in range(self.count)]
        for thread in self._threads:
            thread.start()
        atexit.register(self.stop)  # A program may end with a stream half read.

    def submit(self, batch: list[Render]) -> _Reply:
        reply = _Reply()
        self._jobs.put((batch, reply))
        return reply

    def stop(self) -> None:
        self._stopping = True
        for _ in self._threads:
            self._jobs.put(None)
        for thread in self._threads:
            if thread is not threading.current_thread():  # The garbage collector may call from a worker.
                thread.join()
        atexit.unregister(self.stop)

    def _work(self) -> None:
        while (job := self._jobs.get()) and not self._stopping:
            batch, reply = job
            try:
                reply.put(_encode_batch(self._encoder, batch))
            except BaseException as error:
                reply.put(error)


def _receive(reply: _Reply) -> list[Floats | ImageError]:
    outcome = reply.get()
    if isinstance(outcome, BaseException):
        raise outcome
    return outcome


def _encode_batch(encoder: Encoder, batch: list[Render]) -> list[Floats | ImageError]:
    rendered = [attempt(render) for render in batch]
    readable = [pixels for pixels in rendered if not isinstance(pixels, ImageError)]
    ends = np.cumsum([len(pixels) for pixels in readable])
    remaining = iter(np.split(encoder.encode(np.concatenate(readable), concurrent=True), ends) if readable else [])
    return [item if isinstance(item, ImageError) else next(remaining) for item in rendered]
