import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import open_clip
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file, save_file
from support import VIT, make_model
from timm.data import ImageNetInfo, infer_imagenet_subset

from acclimate import Classifier
from acclimate.models import heads
from acclimate.models.checkpoint import Checkpoint, resolve
from acclimate.models.heads import build_head
from acclimate.models.imagenet import imagenet_names, wordnet_ids
from acclimate.models.openvino import text as compiled_text
from acclimate.models.prompts import check_classes, check_templates, ensembles
from acclimate.models.text import TextTower
from acclimate.models.weights import Weights
from acclimate.types import InputError, ModelError, normalise


def test_the_head_equals_open_clips_builder(model):
    network, tokenizer = open_clip.create_model(f"local-dir:{model}").eval(), open_clip.get_tokenizer("ViT-B-32")
    names = ["cat", "aquarium fish", "a rather long name for a class", "café"]
    expected = open_clip.build_zero_shot_classifier(network, tokenizer, names, open_clip.SIMPLE_IMAGENET_TEMPLATES)
    head = Classifier([name.replace(" ", "_") for name in names], model).head
    np.testing.assert_allclose(head.weights, expected.T, atol=1e-5)
    assert head.scale == pytest.approx(100)


def test_descriptions_and_templates_are_averaged(model):
    parts = [Classifier(["tabby", "kitten", "dog"], model, templates=text).head.weights for text in ("{}", "my {}")]
    classifier = Classifier({"cat": ["tabby", "kitten"], "pet": "dog"}, model, templates=["{}", "my {}"])
    assert classifier.classes == ("cat", "pet")
    expected = np.stack([sum(parts)[:2].sum(axis=0), sum(parts)[2]])
    np.testing.assert_allclose(classifier.head.weights, normalise(expected), atol=1e-5)


def test_ensembles_and_templates():
    sizes = {name: len(set(templates)) for name, templates in ensembles().items()}
    assert sizes == {"simple": 7, "imagenet": 80, "cifar": 18, "photo": 1}
    assert check_templates(["photo", "{odd} {}"]) == ["a photo of a {}.", "{odd} {}"]
    with pytest.raises(InputError, match=r"no \{\}"):
        check_templates(["a photo"])


def test_prompts_that_differ_only_past_the_context_are_refused(model):
    with pytest.raises(InputError, match=r"class 'very very .* takes \d+ tokens.* 77"):
        Classifier(["very " * 80 + "red", "very " * 80 + "blue"], model)


@pytest.mark.parametrize(
    ("classes", "cause"),
    [
        (["cat"], "from 2"),
        (["cat", "dog", " Cat"], "'cat' and 'Cat' are duplicates"),
        (["sea lion", "sea_lion"], "duplicates"),
        (["caf\u00e9", "cafe\u0301"], "duplicates"),
        (["cat", " "], "must be text"),
        (["cat", 3], "must be text"),
        ("cat,dog", "as a list"),
        ([str(index) for index in range(100_001)], "100,000"),
    ],
)
def test_bad_class_lists(classes, cause):
    with pytest.raises(InputError, match=cause):
        check_classes(classes)


@pytest.mark.parametrize("quick_gelu", [True, False])
def test_activation_and_preprocessing_come_from_the_checkpoint(tmp_path, files, quick_gelu):
    folder = make_model(tmp_path, VIT, quick_gelu, mean=[0.5] * 3, std=[0.5] * 3, resize_mode="squash")
    network, _, transform = open_clip.create_model_and_transforms(f"local-dir:{folder}")
    with torch.no_grad():
        expected = network.eval().encode_image(torch.stack([transform(Image.open(f)) for f in files[:8]]), True)
    np.testing.assert_allclose(Classifier(["a", "b"], folder, precision="fp32").embed(files[:8]), expected, atol=1e-5)


def test_identity_follows_the_content_not_the_place(model, tmp_path):
    copy = shutil.copytree(model, tmp_path / "copy")
    assert resolve(copy).identity == resolve(model).identity
    assert resolve(make_model(copy, VIT, seed=1)).identity != resolve(model).identity
    assert resolve(make_model(copy, VIT, quick_gelu=False)).identity != resolve(model).identity


def test_a_folder_without_whole_weights_or_statistics_is_an_error(model, tmp_path):
    copy = shutil.copytree(model, tmp_path / "copy")
    config = json.loads((model / "open_clip_config.json").read_text())
    (copy / "open_clip_config.json").write_text(json.dumps({"model_cfg": config["model_cfg"]}))
    with pytest.raises(ModelError, match=r"preprocess_cfg\.mean"):
        Classifier(["a", "b"], copy)
    (copy / "open_clip_model.safetensors").write_bytes(b"cut short")
    with pytest.raises(ModelError, match="Cannot load"):
        Classifier(["a", "b"], copy)
    (copy / "open_clip_model.safetensors").unlink()
    with pytest.raises(ModelError, match="no weights"):
        Classifier(["a", "b"], copy)


def test_an_unknown_model_lists_the_known_ones():
    with pytest.raises(ModelError, match="ViT-B-32, RN50"):
        resolve("ViT-Q")


@pytest.mark.parametrize("name", ["猫", "кошка", "قطة", "고양이", "T恤", "γάτα"])
def test_names_in_another_script_need_english_descriptions(model, name):
    with pytest.raises(InputError, match=f"cannot read '{name}'.*describe each in English.*multilingual"):
        Classifier([name, "dog"], model)
    described = Classifier({name: "cat", "dog": "dog"}, model)
    assert described.classes == (name, "dog")
    np.testing.assert_array_equal(described.head.weights, Classifier(["cat", "dog"], model).head.weights)


def test_accents_emoji_and_mixed_names_are_read(model):
    names = ["crème brûlée", "phở", "Straße", "🐈", "寿司 sushi", "β particle", "5 µm", "42"]
    assert Classifier(names, model).classes == tuple(names)


def test_an_edited_list_encodes_only_what_changed(model, monkeypatch):
    checkpoint, templates, built = resolve(model), ["an edited {}"], []
    first = {"cat": ["cat"], "dog": ["dog"], "fox": ["fox"]}
    edited = {"fox": ["fox"], "kitty": ["cat"], "dog": ["dog", "puppy"], "owl": ["owl"]}
    shortened = {"owl": ["owl"], "fox": ["fox"]}

    def build(checkpoint, classes, *arguments):
        built.append(list(classes))
        return build_head(checkpoint, classes, *arguments)

    monkeypatch.setattr(heads, "build_head", build)
    for classes, wording in ((first, templates), (edited, templates), (shortened, templates), (first, ["a new {}"])):
        head, expected = heads.class_head(checkpoint, classes, wording), build_head(checkpoint, classes, wording)
        np.testing.assert_allclose(head.weights, expected.weights, atol=1e-6)
        assert head.settings == expected.settings
    assert built == [["cat", "dog", "fox"], ["dog", "owl"], ["cat", "dog", "fox"]]


def test_a_head_is_the_same_across_batches_passes_and_threads(model):
    names = list(imagenet_names().values())[:300]
    classes = {str(index): [name] for index, name in enumerate(names)}
    network, tokenizer = open_clip.create_model(f"local-dir:{model}").eval(), open_clip.get_tokenizer("ViT-B-32")
    expected = open_clip.build_zero_shot_classifier(network, tokenizer, names, open_clip.SIMPLE_IMAGENET_TEMPLATES)
    checkpoint = resolve(model)
    with ThreadPoolExecutor(3) as pool:
        for head in pool.map(lambda _: build_head(checkpoint, classes, check_templates(None)), range(3)):
            np.testing.assert_allclose(head.weights, expected.T, atol=1e-5)


@pytest.mark.parametrize(
    ("settings", "in_numpy"),
    [
        ({}, True),
        ({"act_kwargs": {"approximate": "tanh"}, "norm_kwargs": {"eps": 0.01}}, True),
        ({"no_causal_mask": True, "pool_type": "last", "proj_bias": True, "context_length": 16}, True),
        ({"ls_init_value": 0.5}, False),
    ],
)
def test_each_kind_of_text_tower_equals_open_clips(model, tmp_path, settings, in_numpy):
    config = json.loads((model / "open_clip_config.json").read_text())
    config["model_cfg"] |= {"quick_gelu": False, "custom_text": True}
    config["model_cfg"]["text_cfg"] |= {"layers": 2, **settings}
    (tmp_path / "open_clip_config.json").write_text(json.dumps(config))
    torch.manual_seed(0)
    network = open_clip.create_model(f"local-dir:{tmp_path}", load_weights=False).eval().requires_grad_(False)
    for weight in network.text.parameters():
        weight += 0.2 * torch.randn_like(weight)
    save_file(network.state_dict(), tmp_path / "open_clip_model.safetensors")

    names, checkpoint = ["cat", "sea lion", "cat flap"], resolve(tmp_path)
    tokenizer = open_clip.get_tokenizer(f"local-dir:{tmp_path}")
    expected = open_clip.build_zero_shot_classifier(network, tokenizer, names, ["a {}"])
    np.testing.assert_allclose(build_head(checkpoint, check_classes(names), ["a {}"]).weights, expected.T, atol=1e-5)
    assert ("network" not in vars(checkpoint)) == in_numpy


@pytest.mark.parametrize("tower", ["model", "resnet"])
def test_the_image_tower_loads_without_the_rest_of_the_network(request, tower):
    checkpoint = resolve(request.getfixturevalue(tower))
    alone = checkpoint.visual
    assert "network" not in vars(checkpoint)
    images = torch.randn(2, 3, checkpoint.preprocessing.size, checkpoint.preprocessing.size)
    torch.testing.assert_close(alone(images), checkpoint.network.visual(images), atol=0, rtol=0)


@pytest.fixture
def padded_tower():
    """A tower like SigLIP's, and more prompts than fit one batch."""
    torch.manual_seed(0)
    network = open_clip.transformer.TextTransformer(16, 100, 64, heads=4, layers=3, output_dim=32)
    random = np.random.default_rng(0)
    arrays = {name: weight.numpy() for name, weight in network.state_dict().items()}
    arrays = {name: array + random.normal(0, 0.02, array.shape).astype(np.float32) for name, array in arrays.items()}
    tower = TextTower(Weights.of(arrays), blocks=3, heads=4, activation="erf", epsilon=1e-6, causal=False)
    return tower, random.integers(0, 100, (19, 16)).tolist()


@pytest.mark.parametrize("activation", ["erf", "tanh", "quick"])
def test_the_compiled_text_tower_computes_the_plain_ones_function(padded_tower, activation):
    tower, prompts = padded_tower
    tower = replace(tower, activation=activation)
    np.testing.assert_allclose(compiled_text._encode(tower, prompts, "fp32"), tower.encode(prompts), atol=1e-4)


def test_a_compiled_text_tower_is_used_only_while_it_is_faithful(padded_tower, monkeypatch):
    tower, prompts = padded_tower
    expected = tower.encode(prompts)
    monkeypatch.setattr(compiled_text, "_encode", lambda *_: expected + 1e-4)
    np.testing.assert_array_equal(compiled_text.encode(tower, prompts), expected + 1e-4)
    monkeypatch.setattr(compiled_text, "_encode", lambda *_: expected + 0.1)
    np.testing.assert_array_equal(compiled_text.encode(tower, prompts), expected)


def test_coops_context_stands_for_the_words_that_it_equals(model):
    checkpoint, classes = resolve(model), check_classes(["cat", "sea lion"])
    words = checkpoint.tokenizer.encode("a photo of")[1:-1]
    context = checkpoint.tensors()["token_embedding.weight"][words]
    expected = build_head(checkpoint, classes, ["a photo of {}."]).weights
    np.testing.assert_allclose(build_head(checkpoint, classes, [], context).weights, expected, atol=1e-6)


@pytest.mark.parametrize("kind", [torch.float16, torch.bfloat16, torch.float64])
@pytest.mark.parametrize("name", ["open_clip_model.safetensors", "open_clip_pytorch_model.bin"])
def test_weights_of_any_float_type_are_read_as_float32(model, tmp_path, kind, name):
    tensors = {key: tensor.to(kind) for key, tensor in load_file(model / "open_clip_model.safetensors").items()}
    (save_file if name.endswith("safetensors") else torch.save)(tensors, tmp_path / name)
    shutil.copy(model / "open_clip_config.json", tmp_path)
    read = resolve(tmp_path).tensors()
    assert read.keys() == tensors.keys()
    for key, tensor in tensors.items():
        np.testing.assert_array_equal(read[key], tensor.float().numpy(), strict=True)


def test_a_fine_tuned_tower_lies_over_the_files_weights(model):
    original = resolve(model)
    tuned = replace(original, tower={"proj": np.ones((64, 32), np.float32)}).tensors("visual.")
    assert (tuned["proj"] == 1).all()
    np.testing.assert_array_equal(tuned["conv1.weight"], original.tensors()["visual.conv1.weight"])


def test_weights_that_do_not_fit_the_configuration_are_an_error(model, tmp_path):
    copy = shutil.copytree(model, tmp_path / "copy")
    config = json.loads((model / "open_clip_config.json").read_text())
    config["model_cfg"]["text_cfg"]["layers"] = 2
    (copy / "open_clip_config.json").write_text(json.dumps(config))
    with pytest.raises(ModelError, match="Cannot load"):
        Classifier(["a", "b"], copy)


def test_the_shipped_names_and_templates_equal_their_sources():
    assert list(imagenet_names().values()) == list(open_clip.IMAGENET_CLASSNAMES)
    assert wordnet_ids() == ImageNetInfo().label_names()
    assert len(wordnet_ids("imagenet_a")) == len(wordnet_ids("imagenet_r")) == 200
    assert ensembles()["imagenet"] == [fill("{}") for fill in open_clip.OPENAI_IMAGENET_TEMPLATES]


def timm_checkpoint(count, **config):
    return Checkpoint("timm", None, "", {"architecture": "resnet18", "num_classes": count, **config})


@pytest.mark.parametrize("count", [11_221, 11_821, 21_841, 21_842, 21_843])
def test_large_imagenet_heads_have_timms_names(count):
    lemmas = ImageNetInfo(infer_imagenet_subset({"num_classes": count})).label_descriptions()
    classes = timm_checkpoint(count).own_classes
    assert [name for (name,) in classes.values()] == [lemma.split(",")[0] for lemma in lemmas]
    assert len(check_classes(classes)) == count


def test_label_names_may_be_a_mapping_with_gaps():
    assert list(timm_checkpoint(4, label_names={"3": "fox", "0": "cat"}).own_classes) == ["cat", "1", "2", "fox"]
