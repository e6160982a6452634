"""Encode a lazy sequence of images in order, with decoding and inference overlapped."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from acclimate.encoders.base import Encoder
from acclimate.types import Floats, ImageError, Pixels

Render = Callable[[], Pixels] | Pixels | ImageError
"""One image's (views, size, size, 3) pixels or its error, or a function that a worker calls to get them."""

_MAX_WORKERS = 24


def encode_all(encoder: Encoder, renders: Iterable[Render], views: int = 1) -> Iterator[Floats | ImageError]:
    """Yield each image's (views, d) features, or its error. Reads a bounded number of batches ahead."""
    workers = min(encoder.threads + 1, _MAX_WORKERS)  # The spare one decodes while the others infer.
    pending: deque[Future[list[Floats | ImageError]]] = deque()
    batch: list[Render] = []
    source, failure = iter(renders), None
    pool = ThreadPoolExecutor(workers, "acclimate")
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
                pending.append(pool.submit(_encode_batch, encoder, batch))
                batch = []
            while pending and (len(pending) > workers or pending[0].done()):
                yield from pending.popleft().result()
        share = -(-len(batch) // encoder.lanes) or 1
        for start in range(0, len(batch), share):
            pending.append(pool.submit(_encode_batch, encoder, batch[start : start + share]))
        while pending:
            yield from pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
    if failure:
        raise failure


def attempt(render: Render) -> Pixels | ImageError:
    try:
        return render() if callable(render) else render
    except ImageError as error:
        return error


def _encode_batch(encoder: Encoder, batch: list[Render]) -> list[Floats | ImageError]:
    rendered = [attempt(render) for render in batch]
    readable = [pixels for pixels in rendered if not isinstance(pixels, ImageError)]
    features = np.split(encoder.encode(np.concatenate(readable), concurrent=True), len(readable)) if readable else []
    remaining = iter(features)
    return [item if isinstance(item, ImageError) else next(remaining) for item in rendered]
