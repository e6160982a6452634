"""The loop over frames, for a forward-only method: plan, get features, step, correct, decide."""

import functools
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import replace

from acclimate.blas import one_blas_thread
from acclimate.classifier.decision import Decision
from acclimate.classifier.guidance import Guidance
from acclimate.encoders import Encoder
from acclimate.encoders.frames import Frame, PixelFrame
from acclimate.encoders.read_ahead import read_ahead
from acclimate.imaging.filters import NO_FILTER
from acclimate.methods import Method
from acclimate.types import Event, Floats, ImageError, Prediction, softmax


class Loop:
    """`lock` guards all that is learned. Several threads may ask for answers."""

    def __init__(self, method: Method, encoder: Encoder, views: int, guidance: Guidance, decision: Decision) -> None:
        self.method, self._encoder, self._views = method, encoder, views
        self._guidance, self._decision = guidance, decision
        self.lock = guidance.lock
        guidance.method = method

    @property
    def settled(self) -> bool:
        """Whether a state saved now would go on exactly as this loop will."""
        return True

    def answer_all(self, frames: Iterable[Frame], learn: bool) -> Iterator[Prediction]:
        """Later frames are encoded ahead, but a frame is learned from only as its prediction is handed out."""
        plan = functools.partial(self._plan, learn)
        with closing(read_ahead(self._encoder, frames, plan, self._views)) as ready:
            for frame in ready:
                try:
                    prediction = self.answer(frame, learn)
                except ImageError as error:
                    prediction = Prediction(error=str(error), source=frame.source)
                yield prediction

    def answer(self, frame: Frame, learn: bool) -> Prediction:
        """One frame's whole way. Raises ImageError, and learns nothing, if it cannot be read."""
        chains, _ = self._plan(learn)
        frame.features(chains)  # Outside the lock, so that other threads need not wait for the encoder.
        with self.lock:
            chains, _ = self._plan(learn)  # Another thread's frame may have changed it.
            versions = frame.features(self._method_chains(learn))
            # Examples and lessons are kept unfiltered, so that they outlast any filter.
            unfiltered = frame.features([NO_FILTER])[0, 0] if NO_FILTER in chains else None
            if learn and unfiltered is not None:
                self._guidance.consult(frame, unfiltered, chains[0])
            with one_blas_thread():
                self._guidance.catch_up()
                prediction = self._decide(versions[0], unfiltered, learn)
                if learn and isinstance(frame, PixelFrame):
                    self.method.compare(versions[:, 0])
                if learn and unfiltered is not None:
                    self._guidance.observe(frame, unfiltered, prediction)
            events = take_events(self.method.events) + take_events(self._guidance.events)
        return replace(prediction, source=frame.source, events=events)

    def _decide(self, views: Floats, unfiltered: Floats | None, learn: bool) -> Prediction:
        """Step the method, and let it learn only from a frame that gets a label."""
        feature = views[0] if unfiltered is None else unfiltered
        similarity = self.method.similarity(views[0])
        unknown = bool(self._decision.unknown(feature[None])[0] or self._decision.dissimilar(similarity))

        def predict(learn: bool) -> Prediction:
            logits = self.method.step(views[None], learn)[0]
            logits = self._guidance.correct(feature, logits)
            return self._decision.predict(softmax(logits), similarity, unknown)

        if unknown or not learn:
            return predict(learn=False)
        if self._decision.min_confidence is None:
            return predict(learn=True)
        # Whether to learn depends on the answer, so read first.
        read = predict(learn=False)
        if read.abstained:
            return read
        updated = predict(learn=True)
        return read if updated.abstained else updated

    def _plan(self, learn: bool) -> tuple[tuple[int, ...], int | None]:
        """The chains of filters that the next frame needs, and for how many frames that holds."""
        with self.lock:
            chains = self._method_chains(learn)
            if self._guidance.active and NO_FILTER not in chains:
                chains = (*chains, NO_FILTER)
            return chains, self.method.horizon() if learn else None

    def _method_chains(self, learn: bool) -> tuple[int, ...]:
        """The first chain answers. The others are on trial, which only a frame of the stream takes part in."""
        chains = self.method.plan()
        return chains if learn else chains[:1]


def take_events(events: deque[Event]) -> tuple[Event, ...]:
    taken = tuple(events)
    events.clear()
    return taken
