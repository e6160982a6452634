"""The published weights on real images. These download the models."""

import io
import json
import zipfile

import av
import httpx
import numpy as np
import open_clip
import pytest
import torch
from cameras import CARS, write_video
from PIL import Image
from support import encoded, read_rows, serving

from acclimate import Classifier
from acclimate.encoders import open_encoder
from acclimate.imaging.photos import photo
from acclimate.models.checkpoint import resolve
from acclimate.sources.video import read_video

pytestmark = pytest.mark.usefixtures("shared")


@pytest.fixture(scope="module")
def pets():
    return Classifier(["cat", "dog"])


def sample_images(archive, count):
    with zipfile.ZipFile(archive) as opened:
        names = sorted(name for name in opened.namelist() if not name.endswith("/"))
        return [opened.read(name) for name in np.random.default_rng(0).choice(names, count, replace=False)]


def central_squares(checkpoint, images):
    return np.stack([checkpoint.preprocessing.pixels(Image.open(io.BytesIO(image)).convert("RGB")) for image in images])


@pytest.mark.parametrize(("name", "plain_name"), [("ViT-B-32", "ViT-B-32-quickgelu"), ("RN50", "RN50-quickgelu")])
def test_both_paths_follow_open_clip_on_every_set(shared, name, plain_name):
    checkpoint = resolve(name)
    network, _, transform = open_clip.create_model_and_transforms(plain_name, str(checkpoint.weights))
    default, exact = (open_encoder(checkpoint, precision, "cpu") for precision in ("auto", "fp32"))
    archives = sorted((shared / "data").glob("*-[tv][ea]*.zip"))
    assert len(archives) >= 6
    for archive in archives:
        images = sample_images(archive, 12)
        with torch.no_grad():
            batch = torch.stack([transform(Image.open(io.BytesIO(image))) for image in images])
            expected = network.eval().encode_image(batch, normalize=True).numpy()
        pixels = central_squares(checkpoint, images)
        assert (default.encode(pixels) * expected).sum(axis=1).mean() >= 0.995, archive.name
        assert (exact.encode(pixels[:2]) * expected[:2]).sum(axis=1).min() > 0.9999, archive.name


@pytest.mark.parametrize("name", ["ViT-B-32", "RN50"])
def test_an_image_alone_gets_the_features_that_it_gets_in_a_batch(shared, name):
    images = sample_images(shared / "data" / "caltech101-test.zip", 8)
    encoder = Classifier(["cat", "dog"], name, precision="int8").encoder
    pixels = central_squares(resolve(name), images)
    alone = np.concatenate([encoder.encode(image[None]) for image in pixels])
    assert (alone * encoder.encode(pixels, concurrent=True)).sum(axis=1).min() > 0.998


@pytest.mark.parametrize("name", ["ViT-B-32", "RN50"])
def test_every_way_in_gives_the_same_frozen_labels(shared, run, tmp_path, name):
    classes = ["person", "animal", "plant", "vehicle", "tool"]
    video = write_video(
        tmp_path / "photos.mp4",
        [
            Image.open(io.BytesIO(image)).convert("RGB").resize((298, 224))
            for image in sample_images(shared / "data" / "caltech101-test.zip", 100)
        ],
    )
    files = [tmp_path / f"{index:03}.png" for index in range(100)]
    with av.open(video) as container:  # Its own frames, so that compression makes no difference.
        for file, frame in zip(files, container.decode(video=0), strict=True):
            frame.to_image().save(file)
    settings = "--classes", ",".join(classes), "--model", name, "--method", "frozen", "--precision", "int8"

    classifier = Classifier(classes, name, "frozen", precision="int8")
    alone = [classifier.predict(file).label for file in files]
    assert len(set(alone)) > 3
    assert [prediction.label for prediction in classifier.predict_many(files)] == alone
    assert [row["label"] for row in read_rows(run("classify", *files, *settings).out)] == alone
    watched = map(json.loads, run("watch", video, "--every-frame", *settings).out.splitlines())
    assert [row["label"] for row in watched if "event" not in row] == alone
    with serving(*settings) as process, httpx.Client(base_url=process.address, timeout=60) as client:
        client.put("/streams/photos", json={"classes": classes}).raise_for_status()
        served = [client.post("/streams/photos/predict", content=file.read_bytes()).json() for file in files]
    assert [answer["label"] for answer in served] == alone


def test_siglip_follows_open_clip_end_to_end(shared):
    checkpoint = resolve("ViT-B-16-SigLIP")
    assert checkpoint.tokenizer  # Fetches its files, which a cached head would not.
    name, images = f"local-dir:{checkpoint.weights.parent}", sample_images(shared / "data" / "caltech101-test.zip", 4)
    exact = Classifier(["Cat", "a dog's toy"], checkpoint, "frozen", templates="photo", precision="fp32")
    network, _, transform = open_clip.create_model_and_transforms(name)
    tokens = open_clip.get_tokenizer(name)(["a photo of a Cat.", "a photo of a a dog's toy."])
    with torch.no_grad():
        batch = torch.stack([transform(Image.open(io.BytesIO(image))) for image in images])
        expected = network.eval().get_logits(batch, tokens)[0]
    np.testing.assert_allclose(exact.head.logits(exact.embed(images)), expected, atol=0.02)


def test_rn50_reaches_the_known_caltech_accuracies(shared):
    stream = np.load(shared / "features" / "RN50.caltech101.clean.npz")
    order, classes = stream["shuffled"], stream["classes"].tolist()
    with zipfile.ZipFile(shared / "data" / "caltech101-test.zip") as archive:
        features = Classifier(classes, "RN50", framing="centre").embed(
            archive.read(f"caltech101-test/{f}") for f in stream["files"][order]
        )
    for method, expected in {"frozen": 88.6, "tda": 89.6}.items():
        classifier = Classifier(classes, "RN50", method)
        predicted = [classifier.predict(row).index for row in features]
        assert 100 * (predicted == stream["labels"][order]).mean() == pytest.approx(expected, abs=0.7)


def test_only_similarity_rejects_an_astronaut_among_cats_and_dogs(pets):
    assert pets.predict(photo("astronaut")).label is not None
    picky = Classifier(["cat", "dog"], method="tda", min_similarity=0.23)
    assert picky.predict(photo("astronaut")).label is None
    assert not picky.method.positive.keys.any()
    assert picky.predict(photo("cat")).label == "cat"


def test_a_reduced_jpeg_decode_keeps_the_features(pets):
    for subject, scale in (("cat", 9), ("cup of coffee", 2), ("retina", 1), ("galaxies", 1), ("grass", 3)):
        image = photo(subject)
        content = encoded(image.resize((image.width * scale, image.height * scale)), "JPEG", quality=90)
        reduced, full = pets.embed([content, Image.open(io.BytesIO(content))])
        assert reduced @ full >= 0.99, subject


@pytest.mark.parametrize("sides", [0, 0.2], ids=["the whole view", "the lanes"])
def test_a_plain_road_is_neither_mended_nor_shared_among_absent_classes(shared, sides):
    frames = [(frame.time, frame.image()) for frame in read_video(str(shared / "data" / "car-detection.mp4"))]
    images = [image.crop((sides * image.width, 0, (1 - sides) * image.width, image.height)) for _, image in frames]
    truth = [int(not any(car[0] <= time <= car[-1] for car in CARS)) for time, _ in frames]
    classes = ["a car", "an empty road", "a person", "a bicycle"]

    def accuracy(predictions):
        return np.mean([prediction.index == label for prediction, label in zip(predictions, truth, strict=True)])

    frozen = accuracy(Classifier(classes, method="frozen").predict_many(images))
    assert accuracy(Classifier(classes).predict_many(images)) > frozen - 0.06
    assert accuracy(Classifier(classes).collect(images)) > frozen - 0.06
