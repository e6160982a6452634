"""One encoder for many threads, whose images are gathered into batches while the cores are busy."""

import threading
from concurrent.futures import Future
from dataclasses import dataclass, fields
from queue import Empty, SimpleQueue

import numpy as np

from acclimate.encoders.base import Encoder
from acclimate.types import Floats, Pixels

_Request = tuple[Pixels, Future[Floats]]


@dataclass(eq=False, kw_only=True)
class SharedEncoder(Encoder):
    """Nothing waits for a batch to fill: a lone image gets every core at once."""

    inner: Encoder

    @classmethod
    def around(cls, inner: Encoder) -> "SharedEncoder":
        return cls(inner=inner, **{field.name: getattr(inner, field.name) for field in fields(Encoder)})

    def __post_init__(self) -> None:
        self._requests: SimpleQueue[_Request | None] = SimpleQueue()
        self._callers: set[int] = set()
        self._workers = [threading.Thread(target=self._work, daemon=True) for _ in range(self.lanes)]
        for worker in self._workers:
            worker.start()

    def close(self) -> None:
        self._requests.put(None)
        for worker in self._workers:
            worker.join()

    def _forward(self, pixels: Pixels, concurrent: bool) -> Floats:
        self._callers.add(threading.get_ident())
        try:
            self._requests.put((pixels, reply := Future[Floats]()))
            return reply.result()
        finally:
            self._callers.discard(threading.get_ident())

    def _work(self) -> None:
        while batch := self._gather():
            images, replies = zip(*batch, strict=True)
            try:
                features = self.inner.encode(np.concatenate(images), concurrent=len(self._callers) > len(batch))
                for reply, part in zip(replies, np.split(features, np.cumsum(list(map(len, images)))), strict=False):
                    reply.set_result(part)
            except Exception as error:
                for reply in replies:
                    reply.set_exception(error)

    def _gather(self) -> list[_Request]:
        """What is waiting, up to this lane's share. Nothing once the encoder is closed."""
        batch: list[_Request] = []
        while not batch or len(batch) * self.lanes < min(len(self._callers), self.batch_size):
            try:
                request = self._requests.get(block=not batch)
            except Empty:
                break
            if request is None:
                self._requests.put(None)  # For the other lanes.
                break
            batch.append(request)
        return batch
