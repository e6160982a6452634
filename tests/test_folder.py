import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

from acclimate.teaching import clusters, distillation, folder, geometry
from acclimate.teaching.coverage import cover
from acclimate.teaching.folder import FolderModel
from acclimate.teaching.weighing import agreement, monotony
from acclimate.types import Head, InputError, normalise, softmax

WIDTH = 64


def make(sizes, seed=0, head_error=0.7, width=WIDTH):
    """Like CLIP's: clusters that share a large mean, and a head that points only roughly at them."""
    random = np.random.default_rng(seed)
    centres = normalise(random.normal(size=(len(sizes), width)))
    weights = normalise(centres + head_error * normalise(random.normal(size=centres.shape)))
    shared = normalise(random.normal(size=width))
    labels = random.permutation(np.repeat(np.arange(len(sizes)), sizes))
    noise = 1.8 * normalise(random.normal(size=(len(labels), width)))
    features = normalise(2 * shared + centres[labels] + noise).astype(np.float32)
    return features, labels, Head(weights.astype(np.float32), scale=15)


def answers(model):
    return model.logits(0, 10**9).argmax(axis=1)


def accuracy(model, labels):
    return np.mean(answers(model) == labels)


def frozen_accuracy(features, labels, head):
    return np.mean(head.logits(features).argmax(axis=1) == labels)


def teach_suggested(model, features, labels, count):
    rows = []
    while len(rows) < count:
        rows += model.suggest(10)
        model.set_examples(features[rows], labels[rows], rows)
    return rows


def place(features):
    return geometry.Geometry(features).place(features)


def test_the_axes_are_the_principal_ones(monkeypatch):
    monkeypatch.setattr(geometry, "AXES", 24)
    features, _, _ = make([100] * 6)
    centred = features - features.sum(axis=0) / (len(features) + geometry.CENTRE_PRIOR)
    expected = np.linalg.svd(centred, compute_uv=False)[:5] ** 2 / len(features)
    np.testing.assert_allclose(np.mean(place(features).coordinates[:, :5] ** 2, axis=0), expected, rtol=0.02)


def test_neighbours_are_the_nearest_others(monkeypatch):
    monkeypatch.setattr(geometry, "BLOCK", 16)
    points = place(make([25, 25])[0])
    found = geometry.neighbours(points, points, np.arange(50))
    expected = np.argsort(-points.near @ points.near.T, axis=1)[:, 1:11]
    np.testing.assert_array_equal(np.sort(found), np.sort(expected))


def test_agreement_is_cohens_kappa():
    # Two pairs in ten differ, where chance would make it half.
    nearest = np.array([[1], [2], [3], [4], [5], [6], [7], [8], [9], [0]])
    assert agreement(np.repeat([0, 1], 5), nearest) == pytest.approx(1 - 0.2 / 0.51)


def test_cover_is_the_plain_greedy_choice():
    points = place(make([30, 30, 30])[0])
    doubt = np.random.default_rng(0).random(90)
    likeness = np.exp(geometry.LIKENESS_DECAY * (points.near @ points.near.T - 1))
    asked = [0, 1]
    for _ in range(12):
        worth = np.sqrt(doubt) * (np.maximum(likeness - likeness[asked].max(axis=0), 0) @ doubt)
        asked.append(int(worth.argmax()))
    assert cover(points, points[np.arange(2)], doubt, np.arange(2, 90), 12) == asked[2:]


def plain_fit(sample, rows, labels, level, balance, trust):
    """The equations of docs/folder-method.md, an image and a class at a time."""
    c = clusters
    near, white, x = (np.float64(part) for part in (sample.points.near, sample.points.white, sample.points.coordinates))
    (images, classes), targets = sample.logits.shape, np.eye(sample.logits.shape[1])[labels]
    mean, spread = sample.logits.mean(axis=0), sample.logits.std(axis=0) + 0.1
    head = (sample.logits - mean) * (spread.mean() / spread) ** (c.SPREAD_LEVELLED * balance)
    head = trust * head + (1 - balance + balance * trust * c.BIAS_KEPT) * mean
    class_size = images / c.classes_in_use(sample.logits.argmax(axis=1))
    support = class_size / (class_size + c.HALF_CLASS_SIZE)
    vote = np.interp(balance, (0, 1), (c.VOTE_IF_UNEVEN, c.VOTE_IF_EVEN))
    size = np.interp(balance, (0, 1), (c.SIZE_IF_UNEVEN, c.SIZE_IF_EVEN))

    reach = len(rows) / (len(rows) + c.HALF_LABELS * classes)
    kernel = reach * (c.CONSTANT + c.BROAD * near @ near[rows].T + c.WHITE * white @ white[rows].T)
    kernel += c.LOCAL * np.exp(geometry.LIKENESS_DECAY * (near @ near[rows].T - 1))
    logits, weights = c.FIRST_SHARPNESS * head, np.zeros_like(targets)
    for _ in range(c.ROUNDS + 1):
        for _ in range(c.STEPS):
            errors = targets - softmax(logits[rows] + kernel[rows] @ weights)
            weights += np.linalg.solve(np.eye(len(rows)) + c.CURVATURE * kernel[rows], errors - weights)
        result = logits + kernel @ weights
        q = softmax(result)
        q[rows] = targets
        sizes = q.sum(axis=0)
        means = q.T @ x / (sizes[:, None] + 1)
        within = (x.T @ x - means.T @ np.diag(sizes) @ means) / images
        precision = np.linalg.inv(within + level * (1 + 2 * c.DISCRIMINANT_AXES / images) * np.eye(x.shape[1]))
        logits = c.HEAD * head.astype(float)
        for image, label in np.ndindex(images, classes):
            others = np.arange(images) != image
            centre = q[others, label] @ white[others] / (q[others, label].sum() + 1)
            evidence = balance * c.DIRECTION * white[image] @ centre / np.sqrt(centre @ centre + c.SHORT_MEAN)
            evidence += c.DISCRIMINANT * (x[image] - means[label] / 2) @ precision @ means[label]
            evidence += vote * q[sample.neighbours[image], label].sum() + size * np.log(sizes[label] + 1)
            logits[image, label] += support * evidence
    return result


@pytest.mark.parametrize("rows", [[], [3, 10, 11, 40, 41]])
def test_the_fit_follows_the_plain_equations(rows):
    features, labels, head = make([30, 25, 15])
    model = FolderModel(features, head)
    model.set_examples(features[rows], labels[rows], rows)
    sample, level = model._sample, model._geometry.level
    fit = clusters.Clusters(sample, model._labelled, level, balance=0.7, trust=0.9)
    expected = plain_fit(sample, model._places[rows], labels[rows], level, balance=0.7, trust=0.9)
    np.testing.assert_allclose(fit.answers, expected, atol=2e-3)
    np.testing.assert_allclose(fit.logits(sample), expected, atol=2e-3)


def test_the_correction_settles_on_the_logistic_optimum_even_for_random_labels():
    features, _, head = make([200, 200])
    model = FolderModel(features, head)
    model.set_examples(features, np.random.default_rng(0).integers(2, size=400), np.arange(400))
    labelled = model._labelled
    correction = clusters.Correction(labelled)
    for _ in range(30):
        correction.refine(labelled.images.logits)
    fitted = labelled.images.logits + correction.kernel(labelled.images.points) @ correction.weights
    np.testing.assert_allclose(correction.weights, labelled.targets - softmax(fitted), atol=1e-3)


@pytest.mark.parametrize("sample", [150, 2048])
def test_the_folder_beats_the_head_and_labels_beat_both(monkeypatch, sample):
    monkeypatch.setattr(folder, "SAMPLE", sample)
    features, labels, head = make([100] * 5, head_error=1.5)
    model = FolderModel(features, head)
    unlabelled = accuracy(model, labels)
    teach_suggested(model, features, labels, 40)
    assert frozen_accuracy(features, labels, head) + 0.05 < unlabelled < accuracy(model, labels)


def test_order_copies_and_blocks_change_no_answer(monkeypatch):
    monkeypatch.setattr(folder, "SAMPLE", 100)
    monkeypatch.setattr(folder, "BLOCK", 64)
    features, labels, head = make([80, 80, 80])
    order = np.random.default_rng(1).permutation(np.arange(600) % 240)
    first, second = FolderModel(features, head), FolderModel(features[order], head)
    rows = first.suggest(8)
    moved = second.suggest(8)
    assert order[moved].tolist() == rows
    first.set_examples(features[rows], labels[rows], rows)
    second.set_examples(features[rows[::-1]], labels[rows[::-1]], moved[::-1])
    in_blocks = np.concatenate([second.logits(start, start + 70) for start in range(0, 600, 70)])
    np.testing.assert_allclose(in_blocks, first.logits(0, 240)[order], atol=1e-4)


def test_taking_labels_back_restores_the_answers():
    features, labels, head = make([40, 40, 40])
    model = FolderModel(features[:100], head)
    before = model.logits(0, 100)
    model.set_examples(features[90:], labels[90:], [*range(90, 100), *[-1] * 20])
    assert not np.allclose(model.logits(0, 100), before, atol=0.1)
    model.set_examples([], [], [])
    np.testing.assert_array_equal(model.logits(0, 100), before)


def test_taught_images_and_their_copies_get_their_labels(monkeypatch):
    monkeypatch.setattr(folder, "SAMPLE", 50)
    monkeypatch.setattr(folder, "KERNEL_EXAMPLES", 10)
    features, labels, head = make([60, 60, 60])
    model = FolderModel(np.concatenate([features, features[:40]]), head)
    wrong = (labels[:40] + 1) % 3
    # The first image's copy is given another label, and the last ten examples come as if from elsewhere.
    model.set_examples(features[[*range(40), 0]], [*wrong, labels[0]], [*range(30), *[-1] * 10, 180])
    assert answers(model)[:40].tolist() == wrong.tolist()
    assert answers(model)[180:].tolist() == [labels[0], *wrong[1:]]
    assert softmax(model.logits(0, 40)).max(axis=1).min() > 0.999


def test_examples_beyond_the_kernels_limit_still_count(monkeypatch):
    monkeypatch.setattr(folder, "KERNEL_EXAMPLES", 4)
    monkeypatch.setattr(folder, "BLOCK", 50)
    features, labels, head = make([100] * 4)
    model = FolderModel(features, head)
    model.set_examples(features[:200], labels[:200], np.arange(200))
    assert model._labelled.targets.sum(axis=0).tolist() == [1, 1, 1, 1]
    expected = np.eye(4)[labels[:200]].T @ model._geometry.place(features[:200]).white
    np.testing.assert_allclose(model._labelled.moments.white, expected, atol=1e-4)


@pytest.mark.parametrize("right", [0, 10])
def test_one_wrong_example_does_not_ruin_a_class(right):
    features, labels, head = make([100] * 4)
    model = FolderModel(features, head)
    given = np.append(labels[:right], (labels[right] + 1) % 4)
    before = answers(model) == labels
    model.set_examples(features[: right + 1], given, np.arange(right + 1))
    after = answers(model) == labels
    assert all(after[labels == label].mean() > before[labels == label].mean() - 0.07 for label in range(4))


def test_a_class_without_examples_is_not_starved():
    features, labels, head = make([100] * 4)
    model = FolderModel(features, head)
    before = np.mean(answers(model)[labels == 3] == 3)
    rows = np.flatnonzero(labels != 3)[:60]
    model.set_examples(features[rows], labels[rows], rows)
    assert np.mean(answers(model)[labels == 3] == 3) > before - 0.1


def test_labelling_the_heads_few_errors_does_not_ruin_a_folder_of_one_class():
    features, labels, head = make([400, 0, 0, 0], seed=3)
    head = replace(head, scale=40)
    model = FolderModel(features, head)
    before = accuracy(model, labels)
    rows = np.flatnonzero(head.logits(features).argmax(axis=1) != labels)[:10]
    model.set_examples(features[rows], labels[rows], rows)
    assert len(rows) == 10
    assert accuracy(model, labels) >= before > 0.8


def test_labels_overrule_names_that_say_nothing():
    features, labels, head = make([100] * 4, head_error=100)
    model = FolderModel(features, head)
    assert accuracy(model, labels) < 0.6
    teach_suggested(model, features, labels, 30)
    assert accuracy(model, labels) > 0.9


@pytest.mark.parametrize("size", [1, 3, 20])
def test_examples_from_elsewhere_teach_a_tiny_folder(size):
    features, labels, head = make([50] * 4, head_error=100)
    right = []
    for start in range(100, 160, size):
        model = FolderModel(features[start : start + size], head)
        model.set_examples(features[:100], labels[:100], np.full(100, -1))
        right.append(accuracy(model, labels[start : start + size]))
    assert np.mean(right) > 0.88


@pytest.mark.parametrize("sizes", [[1, 0, 0], [1, 1, 0], [3, 3, 3], [200, 0, 0], [50, 50, *[0] * 198]])
def test_odd_folders_do_no_worse_than_frozen(sizes):
    changes = []
    for seed in range(8):
        features, labels, head = make(sizes, seed)
        changes.append(accuracy(FolderModel(features, head), labels) - frozen_accuracy(features, labels, head))
    assert np.mean(changes) >= 0


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("classes", [1, 3])
def test_a_folder_of_one_picture_many_times_keeps_the_heads_answer(classes):
    features, _, head = make([1] * classes)
    model = FolderModel(np.repeat(features[:1], 30, axis=0), head)
    model.ask_teacher(lambda rows: np.zeros((len(rows), classes)), 0.1)
    assert np.isfinite(model.logits(0, 30)).all()
    assert set(answers(model)) == {head.logits(features[0]).argmax()}
    assert sorted(model.suggest(50)) == list(range(30))


def test_a_folder_is_monotonous_where_most_classes_are_absent():
    every, _, head = make([100] * 4, head_error=0, width=512)
    one, _, _ = make([400, 0, 0, 0], width=512)
    assert monotony(every, head) == 0
    assert monotony(one, head) > 1


def test_a_heads_bias_changes_nothing():
    features, _, head = make([40, 40, 40])
    plain, biased = FolderModel(features, head), FolderModel(features, replace(head, bias=-12.9))
    np.testing.assert_allclose(biased.logits(0, 120), plain.logits(0, 120), atol=1e-3)


def test_a_wide_supervised_head_gains_too():
    features, labels, head = make([60] * 4, head_error=8, width=2048)
    features = normalise(np.column_stack([10 * features, np.ones(240)])).astype(np.float16)
    weights = np.column_stack([8 * head.weights, [1.5, 0, 0, -1.5]])
    supervised = Head(weights, scale=1, homogeneous=True)
    frozen = frozen_accuracy(features, labels, supervised)
    assert 0.5 < frozen < accuracy(FolderModel(features, supervised), labels) - 0.05


def test_suggestions_spread_over_the_classes_and_leave_out_what_is_done(monkeypatch):
    monkeypatch.setattr(folder, "SAMPLE", 100)
    features, labels, head = make([30] * 5)
    model = FolderModel(np.concatenate([features, features]), head)
    first = model.suggest(12)
    assert np.bincount(labels[first]).max() <= 6
    assert model.suggest(0) == []
    model.set_examples(features[first[:5]], labels[first[:5]], first[:5])
    rest = model.suggest(1000, skipped=set(first[5:]))
    assert sorted(rest + first) == list(range(300))
    assert not {row % 150 for row in rest[:138]} & set(first)


def test_memory_does_not_follow_the_folders_size(tmp_path, monkeypatch):
    monkeypatch.setattr(folder, "SAMPLE", 200)
    peaks = []
    for size in (20, 200):
        features, _, head = make([size] * 100, width=256)
        np.save(tmp_path / f"{size}.npy", features.astype(np.float16))
        tracemalloc.start()
        model = FolderModel(np.load(tmp_path / f"{size}.npy", mmap_mode="r"), head)
        for start in range(0, len(features), 1000):
            model.logits(start, start + 1000)
        model.suggest(10)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert (peaks[1] - peaks[0]) / 18_000 < 100  # A row's features are 512 bytes, and its logits 400.


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model, features, head: FolderModel(features[:0], head), "shape"),
        (lambda model, features, head: FolderModel(features[:, :5], head), "shape"),
        (lambda model, features, head: FolderModel(features * np.nan, head), "finite"),
        (lambda model, features, head: model.set_examples(features[:2], [0], [0]), "one label"),
        (lambda model, features, head: model.set_examples(features[:1], [2], [0]), "label must be"),
        (lambda model, features, head: model.set_examples(features[:1], [0], [20]), "row must be"),
        (lambda model, features, head: model.ask_teacher(lambda rows: np.zeros((len(rows), 3)), 0.5), "2 logits"),
        (lambda model, features, head: model.ask_teacher(np.zeros, 1.5), "share"),
    ],
)
def test_bad_input_is_refused(call, message):
    features, _, head = make([10, 10])
    with pytest.raises(InputError, match=message):
        call(FolderModel(features, head), features, head)


def test_distillation_is_kernel_ridge_regression():
    features, _, head = make([20, 20, 20])
    features = features[np.argsort(geometry.fingerprints(features))]
    points, prints, logits = place(features), geometry.fingerprints(features), head.logits(features)
    teacher = np.random.default_rng(0).normal(size=(20, 3))
    fitted = distillation.Distillation(points[np.arange(20)], prints[:20], logits[:20], teacher)

    wanted = teacher * logits[:20].std() / teacher.std() - logits[:20]
    wanted -= (1 - distillation.BIAS_KEPT) * wanted.mean(axis=0)
    products = points.coordinates @ points.coordinates[:20].T
    kernel = distillation.CONSTANT + products / products.diagonal().mean() + points.likeness(points)[:, :20]
    expected = kernel[20:] @ np.linalg.inv(kernel[:20] + distillation.NOISE * np.eye(20)) @ wanted
    np.testing.assert_allclose(fitted.differences(points, prints), np.concatenate([wanted, expected]), atol=1e-3)


class Teacher:
    def __init__(self, logits):
        self.logits, self.asked = logits, []

    def __call__(self, rows):
        self.asked += rows.tolist()
        return self.logits[rows]


def test_a_teacher_helps_within_its_share_and_need_not_be_asked_again():
    features, labels, head = make([101] * 5, head_error=4)
    model, teacher = FolderModel(features, head), Teacher(np.eye(5)[labels])
    alone = accuracy(model, labels)
    model.ask_teacher(teacher, 0.1)
    assert accuracy(model, labels) > alone + 0.1

    later = FolderModel(features[::-1], head)
    later.set_teacher_answers(*model.teacher_answers)
    later.ask_teacher(teacher, 0.1)
    np.testing.assert_allclose(later.logits(0, 505)[::-1], model.logits(0, 505), atol=1e-4)
    assert len(teacher.asked) == 50
    model.ask_teacher(teacher, 0.2)
    assert len(set(teacher.asked)) == len(teacher.asked) == 101


def test_a_teacher_that_fails_or_guesses_does_no_harm():
    features, labels, head = make([150] * 4)
    model = FolderModel(features, head)
    before, alone = model.logits(0, 600), accuracy(model, labels)
    model.ask_teacher(Teacher(np.full((600, 4), np.nan)), 0.1)
    np.testing.assert_array_equal(model.logits(0, 600), before)

    guesses = np.random.default_rng(0).normal(size=(600, 4))
    guesses[::3] = np.nan
    teacher = Teacher(guesses)
    model.ask_teacher(teacher, 0.1)
    assert len(model.teacher_answers[0]) == sum(row % 3 != 0 for row in teacher.asked)
    assert accuracy(model, labels) > alone - 0.02


def test_a_persons_labels_outrank_the_teacher():
    features, labels, head = make([100] * 4)
    model, teacher = FolderModel(features, head), Teacher(np.roll(head.logits(features), 1, axis=1))
    model.ask_teacher(teacher, 0.5)
    assert accuracy(model, labels) < 0.7
    rows = teacher.asked[:15]
    model.set_examples(features[rows], labels[rows], rows)
    assert answers(model)[rows].tolist() == labels[rows].tolist()
    assert accuracy(model, labels) > frozen_accuracy(features, labels, head)


def test_real_folders_gain_from_each_other_from_a_teacher_and_from_labels(shared):
    scores = []
    for path in sorted((shared / "real").glob("*.npz")):
        arrays = np.load(path)
        rows = np.random.default_rng(0).permutation(len(arrays["labels"]))[:1500]
        features, labels, head = arrays["features"][rows], arrays["labels"][rows], Head(arrays["head"])
        model, pupil = FolderModel(features, head), FolderModel(features, head)
        unlabelled = accuracy(model, labels)
        assert unlabelled > frozen_accuracy(np.float32(features), labels, head) - 0.015, path.stem
        pupil.ask_teacher(Teacher(arrays["teacher_logits"][rows]), 0.1)
        teach_suggested(model, features, labels, 20)
        scores.append([unlabelled, accuracy(pupil, labels), accuracy(model, labels)])
    assert np.all(np.mean(scores, axis=0) > [0.81, 0.84, 0.875])
