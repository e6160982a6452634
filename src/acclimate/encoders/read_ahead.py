"""Keep the pool busy with the frames that come next."""

import itertools
import math
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence

from acclimate.encoders.base import Encoder
from acclimate.encoders.frames import Frame
from acclimate.encoders.pool import POOL, Task
from acclimate.types import Floats, ImageError

Plan = Callable[[], tuple[Sequence[int], int | None]]
"""Gives the chains of filters that the next frames will need, and for how many frames, if there is a limit."""


def read_ahead(encoder: Encoder, frames: Iterable[Frame], plan: Plan, views: int = 1) -> Generator[Frame]:
    """The same frames in order, with up to two and a half batches of later ones being encoded meanwhile."""
    source = _Source(frames)
    waiting: deque[tuple[Frame, Task | None]] = deque()
    try:
        while waiting or not source.ended:
            chains, horizon = plan()
            batch_size = math.ceil(encoder.batch_size / (views * len(chains)))
            room = batch_size if horizon is None else min(batch_size, max(horizon, 1) - len(waiting))
            hungry = not source.ended and room > 0 and len(waiting) <= 1.5 * batch_size
            if hungry and not _slower_than_the_encoder(waiting):
                batch = [(frame, frame.request(chains)) for frame in source.take(room)]
                waiting.extend(batch)
                _share_among_lanes([task for _, task in batch if task], encoder.lanes)
            else:
                yield waiting.popleft()[0]
    finally:
        for _, task in waiting:
            if task:
                task.cancelled = True
    if source.failure:
        raise source.failure


def encode_frames(
    encoder: Encoder, frames: Iterable[Frame], chain: int, views: int = 1
) -> Iterator[Floats | ImageError]:
    """Each frame's features under one chain, (views, d), or its error."""
    for frame in read_ahead(encoder, frames, lambda: ([chain], None), views):
        try:
            yield frame.features([chain])[0]
        except ImageError as error:
            yield error


class _Source:
    """Holds back the error of a failing iterable, so that the frames which it did deliver are answered first."""

    def __init__(self, frames: Iterable[Frame]) -> None:
        self._frames = iter(frames)
        self.ended = False
        self.failure: Exception | None = None

    def take(self, count: int) -> list[Frame]:
        taken = []
        try:
            for frame in itertools.islice(self._frames, count):
                taken.append(frame)
        except Exception as error:
            self.failure = error
        self.ended = len(taken) < count
        return taken


def _slower_than_the_encoder(waiting: deque[tuple[Frame, Task | None]]) -> bool:
    """Whether all that was read has been encoded, as from a camera. Those answers should not wait for more."""
    return bool(waiting) and all(task is None or task.done for _, task in waiting)


def _share_among_lanes(tasks: list[Task], lanes: int) -> None:
    share = max(1, math.ceil(len(tasks) / lanes))
    for start in range(0, len(tasks), share):
        POOL.submit(tasks[start : start + share])
