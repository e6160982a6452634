"""TDA-L: TDA on features that a low-rank adapter has shifted (Real-Time-Lab/TDA-L)."""

from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from acclimate.methods.base import ZeroShot, entropy
from acclimate.methods.cache import Cache
from acclimate.methods.confident_images import ConfidentImages
from acclimate.methods.low_rank import LowRank
from acclimate.methods.packed_cache import PackedCache
from acclimate.methods.tda import TwoCaches
from acclimate.types import Floats, InputError, Integers, Tensors, require_choice, require_range, softmax

RANK = 16  # Where there is no trained adapter to say.
FRAMES_PER_STEP = 8
_ENTRIES_PER_FRAME = 64  # Each step measures every entry again, so a large cache steps less often.
_RECENT_IMAGES = 256
_EXAMPLES_PER_STEP = 128
_LESSONS = 64
_LABEL_WEIGHT = 3.0
_HALF_SUPPORT = 20  # With this many images for each class, a step has half its length.
_SCENE_FRAMES = 64
_STALE_DEVIATIONS = 4.0


@dataclass(eq=False, kw_only=True)
class TdaL(TwoCaches):
    """TDA with a low-rank adapter, half-precision caches and a one-hot negative lookup.

    z' = normalise(z + (zA)B), with `weights` holding A as `down` (d, rank) and B as `up` (rank, d). Entries
    are rounded to float16 and saved so, but held as float32 because NumPy has no fast float16 product.

    The defaults follow the paper. The authors' code is `eviction="fifo"` with `base="frozen"`, where the
    adapter affects only the cache similarities.

    Two options are the paper's future work, and need no trained adapter. With `online`, A and B go on learning
    from confident recent images, from examples and from a teacher. With `max_bytes`, the two caches share that many.
    """

    trained_kind: ClassVar[str] = "adapter"
    weights: Tensors | None = field(default=None, repr=False)
    eviction: str = "entropy"
    base: str = "adapted"
    online: bool = False
    online_rate: float = 0.01
    max_bytes: int = 0

    @classmethod
    def needs_weights(cls, options: dict[str, Any]) -> bool:
        return not (options.get("online") or options.get("max_bytes"))

    def __post_init__(self) -> None:
        require_choice("eviction", self.eviction, ("entropy", "fifo"))
        require_choice("base", self.base, ("adapted", "frozen"))
        if self.max_bytes and self.eviction == "fifo":
            raise InputError("A cache of max_bytes keeps the most certain images. Leave eviction out.")
        require_range("max_bytes", self.max_bytes or None, 8 * self.head.weights.shape[1])
        width = self.head.weights.shape[1]
        if self.weights:
            self._start = LowRank(*(np.asarray(self.weights[name], np.float32) for name in ("down", "up")))
        elif self.online:
            self._start = LowRank.identity(self.head.weights, RANK)
        else:
            self._start = LowRank(np.zeros((width, 0), np.float32), np.zeros((0, width), np.float32))
        self.set_examples(np.empty((0, width), np.float32), np.empty(0, int))
        super().__post_init__()

    def reset(self) -> None:
        width = self.head.weights.shape[1]
        self.adapter = self._start.copy()
        self.frames, self.next_step = np.array(0), np.array(FRAMES_PER_STEP)
        self.recent = ConfidentImages(_RECENT_IMAGES * self.online, width)
        self.lessons = np.zeros((_LESSONS * self.online, width), np.float32)
        self.lesson_labels, self.lessons_taken = np.zeros(len(self.lessons), np.int64), np.array(0)
        self.scene = np.zeros(width, np.float32)
        self.closeness = np.zeros(2)
        """The mean product of recent frames with `scene`, and its mean square."""
        super().reset()

    def arrays(self) -> Tensors:
        arrays = super().arrays()
        if self.online:
            arrays |= {"down": self.adapter.down, "up": self.adapter.up} | self.recent.arrays("recent")
            arrays |= self._own("frames", "next_step", "lessons", "lesson_labels", "lessons_taken")
            arrays |= {"positive.lengths": self.positive.lengths, "negative.lengths": self.negative.lengths}
        if self.max_bytes:
            arrays |= self._own("frames", "scene", "closeness")
        return arrays

    def state_dict(self) -> Tensors:
        state = super().state_dict()
        halved = [] if self.max_bytes else list(super().arrays())
        halved += ["recent.features"] if self.online else []
        return state | {name: state[name].astype(np.float16) for name in halved}

    def set_examples(self, features: Floats, labels: Integers) -> None:
        self._examples, self._example_labels = features, labels

    def take_lesson(self, feature: Floats, label: int) -> None:
        if self.online:
            slot = self.lessons_taken % _LESSONS
            self.lessons[slot], self.lesson_labels[slot] = feature, label
            self.lessons_taken += 1

    def _make_cache(self, capacity: int) -> Any:
        classes, width = self.head.weights.shape
        if not self.max_bytes:
            return Cache(classes, capacity, width)
        room = self.max_bytes - self.scene.nbytes
        return PackedCache(classes, capacity, width, room * capacity // max(self.capacity + self.negative_capacity, 1))

    def _answer(self, image: ZeroShot, learn: bool) -> Floats:
        feature = self.adapter.adapt(image.feature)
        base = self.head.logits(feature) if self.base == "adapted" else image.logits
        if learn:
            self._remember(image, feature, base)
        query = self.adapter.pull_back(feature) if self.online else feature
        support, doubt = self.positive.votes(query, self.beta), self.negative.votes(query, self.negative_beta)
        logits: Floats = base + self.alpha * support - self.negative_alpha * doubt
        if learn:
            self._after_frame(image.feature if self.online else feature)
        return logits

    def _remember(self, image: ZeroShot, adapted: Floats, base: Floats) -> None:
        """While the adapter learns, entries are kept as they came, and are chosen by the adapter that it began as.

        Otherwise it would learn from its own choices, and go wherever its first mistakes led.
        """
        if self.base == "frozen" or (self.online and not self.weights):
            logits, probabilities = image.logits, image.probabilities
        else:
            logits = self.head.logits(self._start.adapt(image.feature)) if self.online else base
            probabilities = softmax(logits)
        label, nats = int(logits.argmax()), float(entropy(probabilities))
        key = (image.feature if self.online else adapted).astype(np.float16).astype(np.float32)
        order = {"fifo": True} if self.eviction == "fifo" else {}
        for cache in (self.positive, self.negative) if self._doubtful(nats) else (self.positive,):
            if cache.offer(label, key, float(np.float16(nats)), **order) is not None and self.online:
                slots, labels = cache.entries()
                self._measure(cache, slots[labels == label])

    def _after_frame(self, key: Floats) -> None:
        self.frames += 1
        if self.max_bytes:
            self._follow_scene(key)
        if self.online:
            self.recent.add(key)
            if self.frames >= self.next_step:
                self._step_adapter()

    def _step_adapter(self) -> None:
        entries = len(self.positive.entries()[0])
        self.next_step[...] = self.frames + max(FRAMES_PER_STEP, entries // _ENTRIES_PER_FRAME)
        features, labels, weights = self._training_images()
        classes = len(np.unique(labels))
        if classes < 2:
            return
        # A few images say little about a class, so they make a short step.
        per_class = weights.sum() / classes
        support = per_class / (per_class + _HALF_SUPPORT)
        # Every class counts the same, so that a common one cannot take the others' images.
        shares = weights / np.bincount(labels, weights)[labels] / classes
        weights = (support * shares).astype(np.float32)
        self.adapter.step(features, labels, weights, self.head.weights, self.online_rate, self._start)
        for cache in (self.positive, self.negative):
            self._measure(cache, cache.entries()[0])

    def _training_images(self) -> tuple[Floats, Integers, Floats]:
        """Their features, labels and weights. Recent images are labelled by the adapter as it began."""
        sure, guesses = self.recent.surest(self.head.logits(self._start.adapt(self.recent.features)))
        examples = np.random.default_rng(int(self.frames)).permutation(len(self._examples))[:_EXAMPLES_PER_STEP]
        lessons = slice(0, min(int(self.lessons_taken), _LESSONS))
        features = np.concatenate([sure, self._examples[examples], self.lessons[lessons]])
        labels = np.concatenate([guesses, self._example_labels[examples], self.lesson_labels[lessons]])
        weights = np.where(np.arange(len(labels)) < len(sure), 1, _LABEL_WEIGHT)
        return features, labels, weights

    def _measure(self, cache: Any, slots: Integers) -> None:
        cache.lengths[slots] = self.adapter.lengths(cache.keys_in(slots))

    def _follow_scene(self, key: Floats) -> None:
        """An entry is stale when it lies much further from the recent frames' mean than they do themselves."""
        rate = 1 / min(int(self.frames), _SCENE_FRAMES)
        self.scene += rate * (key - self.scene)
        product = float(key @ self.scene)
        self.closeness += rate * (np.array([product, product**2]) - self.closeness)
        if self.frames % _SCENE_FRAMES == 0:
            mean, mean_square = self.closeness
            least = mean - _STALE_DEVIATIONS * np.sqrt(max(mean_square - mean**2, 0))
            for cache in (self.positive, self.negative):
                cache.mark_stale(self.scene, least)

    def _own(self, *names: str) -> Tensors:
        return {name: getattr(self, name) for name in names}
