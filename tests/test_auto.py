import numpy as np
import pytest
from PIL import Image
from support import COLOURS

from acclimate import Classifier
from acclimate.datasets.benchmarks import open_dataset
from acclimate.datasets.features import Treatment
from acclimate.evaluation import evaluate
from acclimate.imaging.filters import NO_FILTER, chain_of, describe
from acclimate.imaging.picture import Picture
from acclimate.imaging.preprocess import Preprocessing
from acclimate.methods import create
from acclimate.methods.auto import Auto, correction
from acclimate.methods.auto.restoration import ROUND, SHORTEST_REST, choose_chain
from acclimate.types import Head, InputError, normalise, softmax

CLASSES, WIDTH = 10, 64
HEAD = normalise(1 + 0.3 * np.random.default_rng(0).normal(size=(CLASSES, WIDTH))).astype(np.float32)
LOOKS = normalise(HEAD - HEAD.mean(axis=0))
DENOISE, LEVELS = chain_of("denoise"), chain_of("levels")


def world(labels, shift=0.0, signal=0.14, seed=0, noise=0.06):
    """Features of which the head reads about 70% right, in a scene that `shift` moves."""
    scatter = noise * np.random.default_rng(seed).normal(size=(len(labels), WIDTH))
    return normalise(HEAD.mean(axis=0) + shift + signal * LOOKS[labels] + scatter).astype(np.float32)


def shuffled(count, seed=0, classes=CLASSES):
    return np.random.default_rng(seed).integers(classes, size=count)


def gain(logits, features, labels, head=HEAD):
    return 100 * ((logits.argmax(1) == labels).mean() - ((features @ head.T).argmax(1) == labels).mean())


def plain_answer(bank, feature):
    """The equations of docs/auto.md in float64, one image at a time, with an exact eigendecomposition."""
    count, head = len(bank), HEAD.astype(float)
    centre, covariance = bank.mean(axis=0), np.cov(bank.T, bias=True)
    variances, directions = np.linalg.eigh(covariance)
    whitening = directions @ np.diag((1 + 100 * variances / variances.sum()) ** -0.35) @ directions.T
    images = [*bank, feature]
    keys = [normalise((image - centre) @ whitening) for image in images]
    logits = [100 * head @ image for image in images]

    apart = head - head.mean(axis=0)
    spread = np.diag(apart @ covariance @ apart.T) / np.mean(np.diag(apart @ apart.T)) / np.trace(covariance)
    excess = np.prod(spread) ** (1 / CLASSES) - 1 / WIDTH
    variety = count / (count + 150) / (1 + (correction.VARIED / excess) ** 3)

    nearest, weights, radii = [], [], []
    for i, key in enumerate(keys):
        nearest.append(sorted((j for j in range(count) if j != i), key=lambda j: -key @ keys[j])[:12])
        closeness = np.array([max(key @ keys[j], 1e-4) for j in nearest[i]])
        weights.append(closeness / closeness.sum())
        radii.append(np.mean([np.sum((images[i] - images[j]) ** 2) for j in nearest[i]]))

    def average(i, values):
        return sum(weight * values[j] for weight, j in zip(weights[i], nearest[i], strict=True))

    def answer(i, members):
        sums = sum(np.outer(members[j] ** 3, keys[j]) for j in range(count))
        looks = sums @ keys[i] / np.sqrt((sums**2).sum(axis=1) + 1)
        share = (sum(members) + 1) * CLASSES / count + correction.LEAST_SHARE
        strangeness = radii[i] / np.mean([radii[j] for j in nearest[i]])
        trust = count / (count + 12) / (1 + (strangeness / correction.STRANGE) ** 3)
        votes = correction.VOTE * average(i, members) - correction.FAIRNESS * np.log(share)
        votes += correction.PRESENCE * np.log(spread / spread.mean())
        return logits[i] + trust * (votes + variety * (correction.LOOKS * looks - correction.BALANCE * np.log(share)))

    mean_logits = np.mean(logits[:count], axis=0)
    first = [softmax(logits[i] + average(i, logits) - variety * mean_logits) for i in range(count)]
    return answer(count, [softmax(2 * answer(i, first)) for i in range(count)])


def test_the_feature_stage_equals_its_plain_equations():
    count = 30  # A fit falls here, and so few images have no more directions than are kept.
    features = world(shuffled(count + 20, classes=8), noise=0.03).astype(np.float16).astype(np.float32)
    method = create("auto", HEAD)
    method.step(features[:count])
    assert method.appearance.fitted == count
    expected = [plain_answer(features[:count].astype(float), feature) for feature in features[count:]]
    np.testing.assert_allclose(method.step(features[count:], learn=False), expected, atol=2e-3)
    assert np.ptp(expected - 100 * features[count:] @ HEAD.T, axis=1).min() > 0.5


@pytest.mark.parametrize(
    ("labels", "shift", "least"),
    [(shuffled(1000), 0.1 * LOOKS[0], 3), (shuffled(1000, classes=2), 0, 0)],
    ids=["a biased head", "few classes"],
)
def test_the_feature_stage_gains(labels, shift, least):
    unnamed_looks = np.linalg.svd(HEAD)[2][CLASSES:]  # As with CLIP, most of what a class shares is in no text.
    features = world(labels, shift + 0.25 * unnamed_looks[labels])
    assert gain(create("auto", HEAD).step(features), features, labels) > least


def test_with_both_stages_off_it_is_frozen():
    features, method = world(shuffled(300)), create("auto", HEAD, input_stage=False, feature_stage=False)
    np.testing.assert_array_equal(method.step(features), create("frozen", HEAD).step(features))
    assert method.plan() == (NO_FILTER,)


@pytest.mark.parametrize("last_class", [0, 1])
def test_a_camera_does_not_change_the_answers_for_unrelated_images(last_class):
    camera = 0.08 * np.random.default_rng(1).normal(size=WIDTH)
    method = create("auto", HEAD)
    method.step(world(np.repeat([1 - last_class, last_class], 150), camera, signal=0.3, noise=0.025))
    assert method.appearance.filled > 100
    unrelated = world(shuffled(200), seed=5)
    change = method.step(unrelated, learn=False) - 100 * unrelated @ HEAD.T
    assert np.ptp(change, axis=1).max() < 0.2  # In logits.


def test_an_answer_is_the_same_whether_or_not_the_image_is_learned():
    method = create("auto", HEAD)
    for feature in world(shuffled(10).repeat(10))[:, None]:
        np.testing.assert_array_equal(method.step(feature, learn=False), method.step(feature))


def test_a_clear_event_shows_on_its_first_frame_after_a_long_quiet():
    method = create("auto", HEAD)
    method.step(world(np.zeros(1500, int), signal=0.3, noise=0.03))
    events = np.arange(1, CLASSES)
    assert method.step(world(events, signal=0.3, noise=0.03, seed=1)).argmax(1).tolist() == events.tolist()


def test_a_still_scene_does_not_fill_the_memory():
    method = create("auto", HEAD)
    method.step(world(shuffled(40)))
    method.step(world(np.zeros(500, int), noise=0.002))
    assert method.appearance.filled == 41


def test_two_pictures_in_turn_keep_their_answers():
    features = np.tile(world([0, 1], signal=0.4), (100, 1))
    logits = create("auto", HEAD, memory=16).step(features)
    assert np.isfinite(logits).all()
    assert logits.argmax(1).tolist() == [0, 1] * 100


def choose(method, strengths, frames, seed=0, still=False, learn=True):
    """Play frames whose signal under a chain is `strengths(chain)`. Returns the number of encodes."""
    encodes = 0
    for index, label in enumerate(shuffled(frames, seed) * (not still)):
        signals = [strengths(chain) for chain in method.plan()]
        versions = np.concatenate([world([label], signal=s, seed=seed + index * (not still)) for s in signals])
        method.step(versions[:1], learn)
        method.compare(versions)
        encodes += len(set(signals))
    return encodes


def noisy_and_flat(chain):
    return 0.1 + 0.15 * bool(chain & DENOISE) + 0.1 * bool(chain & LEVELS)


@pytest.mark.parametrize("learn", [True, False], ids=["answering", "abstaining"])
def test_the_input_stage_soon_builds_the_chain_that_helps_and_then_costs_little(learn):
    method = create("auto", HEAD)
    choose(method, noisy_and_flat, 3 * ROUND, learn=learn)
    assert [event.detail for event in method.events] == ["denoise", "denoise+levels"]
    assert choose(method, noisy_and_flat, 1500, learn=learn) < 1.1 * 1500
    assert method.activity() == {"filter changes": 2}


@pytest.mark.parametrize(
    ("strengths", "still"),
    [
        (lambda chain: 0.205 if chain & LEVELS else 0.2, False),
        (lambda chain: 0.4 if chain & chain_of("gamma") else 0.1, False),
        (lambda chain: 0.18 if chain & DENOISE else 0.2, False),
        (lambda chain: 0.4 if chain & DENOISE else 0.1, True),
    ],
    ids=["a slight gain on a natural look", "a filter that is not offered", "a loss", "one picture"],
)
def test_without_clear_evidence_there_is_no_filter(strengths, still):
    method = create("auto", HEAD)
    assert choose(method, strengths, 800, still=still) < 1.1 * 800
    assert (method.plan()[0], list(method.events)) == (NO_FILTER, [])


@pytest.mark.parametrize(("chain", "chosen"), [(LEVELS, NO_FILTER), (DENOISE, DENOISE)], ids=["levels", "denoise"])
def test_one_scene_is_no_evidence_against_a_natural_look(chain, chosen):
    method = create("auto", HEAD)
    for seed in range(200):
        # Too unlike each other to be repeats.
        versions = [world([0], signal=0.4 if tried & chain else 0.1, seed=seed, noise=0.022) for tried in method.plan()]
        method.compare(np.concatenate(versions))
    assert method.plan()[0] == chosen


def test_a_filter_comes_and_goes_with_its_fault_and_each_change_empties_the_memory():
    method = create("auto", HEAD)
    assert choose(method, lambda chain: 0.2, ROUND + SHORTEST_REST) == ROUND + SHORTEST_REST
    choose(method, lambda chain: 0.3 if chain & DENOISE else 0.1, ROUND)
    assert (method.plan()[0], method.appearance.filled) == (DENOISE, 0)
    choose(method, lambda chain: 0.2, 2 * ROUND + SHORTEST_REST)
    assert (method.plan()[0], method.appearance.filled) == (NO_FILTER, 0)


@pytest.mark.parametrize(("noise", "helps", "chosen"), [(0, True, 0), (15, False, 0), (15, True, DENOISE)])
def test_a_folder_gets_a_filter_only_for_a_fault_that_shows_and_if_it_helps(noise, helps, chosen):
    random, asked = np.random.default_rng(0), []
    stripes = np.tile(np.repeat([100.0, 160.0], 13), 3)[None, :, None] + np.zeros((40, 1, 3))
    images = [Image.fromarray(random.normal(stripes, noise + 1).clip(0, 255).astype(np.uint8)) for _ in range(20)]
    pictures = [Picture.of(image, Preprocessing(32, (0.5,) * 3, (0.5,) * 3)) for image in images]

    def features(chain):
        asked.append(chain)
        return world(shuffled(20), signal=0.3 if bool(chain) == helps else 0.1)

    assert choose_chain(features, pictures, Head(HEAD)) == chosen
    assert asked == ([NO_FILTER, DENOISE] if noise else [])


def test_a_state_of_format_1_keeps_its_filter_and_its_images():
    features = world(shuffled(80)).astype(np.float16)
    options = {"input_stage": True, "feature_stage": True, "time_stage": False, "memory": 64}
    learned = {
        "restoration.chain": np.array(LEVELS),
        "appearance.features": np.concatenate([features, np.zeros((112, WIDTH), np.float16)]),
        "appearance.filled": np.array(80),
        "counts": np.array([5, 3]),
    }
    options, learned = Auto.from_format_1(options, learned, Head(HEAD))
    method = create("auto", HEAD, **options)
    method.load_state_dict(learned)
    assert (method.plan()[0], method.activity()) == (LEVELS, {"filter changes": 3})
    np.testing.assert_array_equal(method.appearance.features[: method.appearance.filled], features[-64:])


def test_the_state_is_small_for_a_wide_model_with_many_classes():
    head = normalise(np.random.default_rng(0).normal(size=(10_000, 2_049)))
    assert sum(array.nbytes for array in create("auto", head).state_dict().values()) < 5e6


@pytest.fixture(scope="module")
def specked(model, files):
    """Images with dead pixels, and a head made from the sound ones, so that restoring them helps a random encoder."""
    sound = [Image.open(file) for file in files]
    features = Classifier(list(COLOURS), model, "frozen").embed(sound)
    centred = features - features.mean(axis=0)
    head = normalise(np.stack([centred[[f.parent.name == name for f in files]].mean(axis=0) for name in COLOURS]))
    alive = np.random.default_rng(0).random(np.shape(sound[0])) > 0.25
    return [Image.fromarray(np.asarray(image) * alive) for image in sound], Head(head)


def test_every_way_through_the_classifier_gives_the_same_answers(model, specked, tmp_path):
    images, head = specked
    single = Classifier(list(COLOURS), model, head=head)
    expected = [single.predict(image) for image in images]
    assert any(event.kind == "filter changed" for prediction in expected for event in prediction.events)
    for batch_size in (1, 7, 64):
        first = Classifier(list(COLOURS), model, head=head, batch_size=batch_size)
        predictions = first.predict_many([*images[:3], b"", *images[3:]])
        answers = [next(predictions) for _ in range(5)]  # In the middle of a trial.
        first.save(tmp_path / "state")
        answers += Classifier.load(tmp_path / "state", batch_size=batch_size).predict_many(images[4:])
        assert answers.pop(3).error
        assert [p.events for p in answers] == [p.events for p in expected]
        np.testing.assert_allclose([p.probabilities for p in answers], [p.probabilities for p in expected], atol=1e-3)


def test_only_filters_whose_fault_shows_are_encoded_and_reading_encodes_once(model, specked, monkeypatch):
    images, head = specked
    classifier, sizes = Classifier(list(COLOURS), model, head=head), []
    encode = classifier.encoder.encode
    monkeypatch.setattr(classifier.encoder, "encode", lambda p, **k: sizes.append(len(p)) or encode(p, **k))
    list(classifier.predict_many(images, learn=False))
    assert sum(sizes) == len(images)
    sizes.clear()
    for image in images:
        classifier.predict(image)
    assert len(images) < sum(sizes) < 3 * len(images)


def test_evaluate_filters_as_the_classifier_does(model, colours):
    result = evaluate(colours, model=model, methods=["auto"], corruptions=["contrast"], framing="centre", timing=False)
    run = result.comparisons[0].entries[1].runs[0]
    dataset, classifier = open_dataset(colours, "test"), Classifier(list(COLOURS), model)
    pixels = (Treatment("contrast", 5).pixels(dataset.samples[i], classifier.encoder.preprocessing) for i in run.images)
    np.testing.assert_allclose(
        [p.confidence for p in classifier.predict_many(image for (image,) in pixels)], run.confidence, atol=1e-3
    )


def test_other_classes_keep_the_scene_only_on_request(model, files, tmp_path):
    first = Classifier(["red", "green"], model)
    list(first.predict_many(files))
    first.method.restoration.chain[...] = chain_of("gamma")
    first.save(tmp_path / "state")
    second = Classifier(["red", "green", "blue"], model)
    with pytest.raises(InputError, match=r"other classes.*--keep-scene"):
        Classifier.load(tmp_path / "state", classes=second.classes)
    loaded = Classifier.load(tmp_path / "state", classes=second.classes, keep_scene=True)
    assert describe(loaded.method.plan()[0]) == "gamma"
    assert loaded.method.appearance.filled == first.method.appearance.filled > 0
    assert len(loaded.predict(files[0]).probabilities) == 3


def play(arrays, rows):
    """Whether auto and frozen were right on each of the rows."""
    answers = [create(name, arrays["head"]).step(arrays["features"][rows]).argmax(1) for name in ("auto", "frozen")]
    return np.equal(answers, arrays["labels"][rows])


@pytest.mark.parametrize(("kind", "least"), [("camera", 1), ("photos", 4)])
def test_it_gains_on_real_sets_and_loses_on_none(shared, kind, least):
    gains = []
    for path in (shared / "real").glob(f"{kind}.*.npz"):
        arrays = dict(np.load(path))
        right = np.hstack([play(arrays, arrays["episode"] == number) for number in np.unique(arrays["episode"])])
        gains.append(100 * np.subtract(*right.mean(axis=1)))
    assert np.mean(gains) >= least
    assert min(gains) >= -0.5


def test_it_finds_rare_images_as_often_as_frozen(shared):
    random, rare, usual = np.random.default_rng(7), [], []
    for name in ("cifar10", "eurosat", "thermal", "trailcam", "weather"):
        arrays = dict(np.load(shared / "real" / f"photos.{name}.npz"))
        for common in [0, 1, 2] * 4:
            many = np.flatnonzero(arrays["labels"] == common)
            few = random.choice(np.flatnonzero(arrays["labels"] != common), len(many) // 19, replace=False)
            rows = random.permutation(np.concatenate([many, few]))
            right, is_rare = play(arrays, rows), np.isin(rows, few)
            rare.append(np.subtract(*right[:, is_rare].mean(axis=1)))
            usual.append(np.subtract(*right[:, ~is_rare].mean(axis=1)))
    assert np.mean(rare) >= -0.015
    assert np.mean(usual) >= 0
