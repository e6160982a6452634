import logging
import math
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from support import RESNET, VIT, make_model, run_python
from towers import cosines_with_pytorch

from acclimate import cores, extras
from acclimate.encoders import choose_device, cpu_ladder, open_encoder
from acclimate.encoders.openvino import conversion, graphs, layers, vit
from acclimate.encoders.openvino.encoder import OpenVinoEncoder
from acclimate.imaging.photos import varied_crops
from acclimate.imaging.preprocess import Preprocessing
from acclimate.imaging.views import make_views
from acclimate.models.checkpoint import resolve
from acclimate.models.openvino.runtime import ops, ov
from acclimate.types import InputError, ModelError

TIMM = {"image_size": 32, "timm_model_name": "test_resnet", "timm_proj": "linear"}
WHOLE = Preprocessing(224, (0.5,) * 3, (0.5,) * 3, framing="whole", patch=32)


def cosines(folder, precision):
    return cosines_with_pytorch(resolve(folder), precision)


def break_int8(monkeypatch, axis, size):
    """Make the int8 graph negate its features, but only when its input has that size along that axis."""
    honest = graphs.build

    def build(checkpoint, quantiser):
        model = honest(checkpoint, quantiser)
        if not quantiser.seen:
            return model
        (pixels,), features = model.get_parameters(), model.get_result().input_value(0)
        struck = ops.equal(layers.sizes(pixels, axis), layers.integers(size))
        return ov.Model([ops.multiply(features, ops.select(struck, layers.floats(-1), layers.floats(1)))], [pixels])

    monkeypatch.setattr(graphs, "build", build)


@pytest.mark.parametrize("tower", ["model", "resnet"])
def test_int8_follows_float32(request, tower):
    assert cosines(request.getfixturevalue(tower), "int8").min() > 0.997


@pytest.mark.parametrize("products", [True, False])
def test_int8_follows_float32_in_the_layout_of_any_cpu(model, monkeypatch, empty_cache, products):
    monkeypatch.setattr(vit, "has_fast_integer_products", lambda: products)
    assert cosines(model, "int8").min() > 0.997


@pytest.mark.parametrize(
    ("vision", "quick_gelu"),
    [
        (VIT, True),
        (VIT, False),
        (VIT | {"image_size": 48, "patch_size": 14}, True),
        (RESNET | {"image_size": 96}, True),
    ],
    ids=["vit", "plain-gelu", "patches-leave-a-remainder", "resnet"],
)
def test_our_graphs_compute_open_clips_function(tmp_path, vision, quick_gelu):
    assert cosines(make_model(tmp_path, vision, quick_gelu), "fp32").min() > 0.999999


def test_a_conversion_imports_no_pytorch(model, resnet, empty_cache):
    code = """
import sys
from acclimate.encoders import open_encoder
from acclimate.encoders.openvino import vit
from acclimate.models.checkpoint import resolve
print(*(open_encoder(resolve(folder), device="cpu").precision for folder in sys.argv[1:]), "torch" in sys.modules)
"""
    assert run_python(code, model, resnet) == "int8 int8 False"


def test_what_needs_pytorch_names_the_extra(model, tmp_path, monkeypatch):
    traced = resolve(make_model(tmp_path, TIMM))
    monkeypatch.setattr(extras, "installed", lambda extra: False)
    for checkpoint, settings in (
        (traced, {}),
        (resolve(model), {"gradients": True}),
        (resolve(model), {"device": "cuda"}),
    ):
        with pytest.raises(extras.MissingExtraError, match="`torch` extra"):
            open_encoder(checkpoint, **settings)


@pytest.mark.parametrize("vision", [TIMM, VIT | {"pool_type": "avg"}], ids=["timm", "mean-pooled"])
def test_other_towers_are_traced_and_never_get_int8(tmp_path, vision):
    folder = make_model(tmp_path, vision)
    assert open_encoder(resolve(folder), device="cpu").runtime == "OpenVINO"
    assert cosines(folder, "auto").min() > 0.995
    with pytest.raises(ModelError, match="cannot run in int8"):
        open_encoder(resolve(folder), "int8")


def test_a_damaged_conversion_is_refused_and_auto_steps_down(model, monkeypatch, empty_cache, caplog):
    honest = layers._round_weights
    monkeypatch.setattr(layers, "_round_weights", lambda weight: (np.sign(honest(weight)[0]) * 60, honest(weight)[1]))
    with pytest.raises(ModelError, match=r"mean cosine 0\.\d+, worst -?0\.\d+.*Use precision auto"):
        open_encoder(resolve(model), "int8")
    assert not list(empty_cache.rglob("*.blob"))
    with caplog.at_level(logging.INFO, "acclimate"):
        assert open_encoder(resolve(model), device="cpu").precision == cpu_ladder("vit")[1]
    assert "Stepping down" in caplog.text


@pytest.mark.parametrize(("axis", "size"), [(0, 1), (0, 5), (1, 24)], ids=["alone", "full-batch", "one-shape"])
def test_a_graph_that_is_wrong_for_one_kind_of_input_is_caught(model, monkeypatch, empty_cache, axis, size):
    break_int8(monkeypatch, axis, size)
    assert open_encoder(resolve(model), device="cpu", batch_size=5).precision == cpu_ladder("vit")[1]
    with pytest.raises(ModelError, match=r"worst -"):
        open_encoder(resolve(model), "int8", batch_size=5)


def test_new_settings_are_checked_anew(model, monkeypatch, empty_cache):
    break_int8(monkeypatch, 0, 5)
    assert open_encoder(resolve(model), device="cpu", batch_size=4).precision == "int8"
    assert open_encoder(resolve(model), device="cpu", batch_size=5).precision != "int8"


def test_one_poor_image_on_one_lane_fails_the_check_though_the_mean_passes(model, monkeypatch, empty_cache):
    honest = OpenVinoEncoder._forward

    def forward(self, pixels, concurrent):
        features = honest(self, pixels, concurrent)
        if concurrent and pixels.shape == (1, 32, 32, 3):
            features += 0.25 * np.roll(features, 1)
        return features

    monkeypatch.setattr(OpenVinoEncoder, "_forward", forward)
    with pytest.raises(ModelError, match=r"mean cosine 0\.99[5-9]\d, worst 0\.9[5-8]"):
        open_encoder(resolve(model), "int8", threads=2)


def test_auto_steps_down_when_a_conversion_raises(model, monkeypatch, empty_cache):
    monkeypatch.setattr(layers, "_round_weights", lambda weight: 1 / 0)
    assert open_encoder(resolve(model), device="cpu").precision == cpu_ladder("vit")[1]
    with pytest.raises(ModelError, match=r"ZeroDivisionError.*Use precision auto"):
        open_encoder(resolve(model), "int8")


def test_int8_that_runs_in_float_kernels_is_passed_over(model, monkeypatch, empty_cache, caplog):
    honest = graphs.build
    monkeypatch.setattr(graphs, "build", lambda checkpoint, _: honest(checkpoint, layers.Quantiser()))
    with caplog.at_level(logging.INFO, "acclimate"):
        assert open_encoder(resolve(model), device="cpu").precision == cpu_ladder("vit")[1]
    assert "only simulates" in caplog.text


def test_gradients_step_down_where_bfloat16_cannot_go_backwards(model, monkeypatch):
    def refuse(*arguments):
        raise RuntimeError("DNNL does not support bf16/f16 backward")

    monkeypatch.setattr("acclimate.encoders.cpu_ladder", lambda architecture: ["bf16", "fp32"])
    assert open_encoder(resolve(model), device="cpu", gradients=True).precision == "bf16"
    monkeypatch.setattr(torch.autograd, "grad", refuse)
    assert open_encoder(resolve(model), device="cpu", gradients=True).precision == "fp32"


def test_neighbouring_weights_cannot_saturate_sixteen_bits():
    levels, _ = layers._round_weights(np.random.default_rng(0).normal(1, 0.2, (64, 32, 3, 3)))
    assert 255 * np.abs(levels[:, ::2] + levels[:, 1::2]).max() <= 32767
    assert np.abs(levels).max() > 64


def test_features_ignore_the_batch_size_and_concurrency(model):
    crops = varied_crops(7, 32, seed=5)
    single = open_encoder(resolve(model), device="cpu", batch_size=1, threads=1).encode(crops)
    batched = open_encoder(resolve(model), device="cpu", batch_size=4).encode(crops, concurrent=True)
    np.testing.assert_allclose(batched, single, atol=5e-3)
    np.testing.assert_allclose(np.linalg.norm(single, axis=1), 1, atol=1e-6)


@pytest.mark.parametrize("damage", ["cut", "zeroed", "foreign"])
def test_a_blob_that_cannot_serve_is_made_again(model, empty_cache, monkeypatch, damage):
    crops = varied_crops(2, 32, seed=5)
    expected = open_encoder(resolve(model), device="cpu").encode(crops)
    (blob,) = empty_cache.rglob("*.blob")
    content = blob.read_bytes()
    middle = len(content) // 2
    zeroed = content[:middle] + bytes(9999) + content[middle + 9999 :]
    blob.write_bytes({"cut": content[:100], "zeroed": zeroed, "foreign": b"for another CPU" * 99}[damage])
    if damage == "foreign":  # Its checksum fits, and only OpenVINO objects.
        monkeypatch.setattr(
            conversion.zlib,
            "crc32",
            lambda data, honest=conversion.zlib.crc32: honest(
                content if bytes(data).startswith(b"for another") else data
            ),
        )
    np.testing.assert_array_equal(open_encoder(resolve(model), device="cpu").encode(crops), expected)


def test_a_warm_start_neither_converts_nor_checks(model, monkeypatch):
    first = open_encoder(resolve(model), device="cpu")
    monkeypatch.delattr(conversion, "Reference")
    assert open_encoder(resolve(model), device="cpu").identity == first.identity


def test_a_changed_graph_has_another_identity(model, monkeypatch, empty_cache):
    before = open_encoder(resolve(model), device="cpu").identity
    monkeypatch.setattr(graphs, "RECIPE", graphs.RECIPE + 1)
    assert open_encoder(resolve(model), device="cpu").identity != before


@pytest.mark.parametrize("runtime", ["OpenVINO", "PyTorch"])
def test_a_forked_child_can_use_its_parents_encoder_and_convert_another(model, resnet, empty_cache, runtime):
    code = """
import os, signal, sys
from acclimate.encoders import open_encoder
from acclimate.imaging.photos import varied_crops
from acclimate.encoders.openvino import vit
from acclimate.models.checkpoint import resolve
settings = {"device": "cpu", "threads": 2, "gradients": sys.argv[3] == "PyTorch"}
encoder, crops = open_encoder(resolve(sys.argv[1]), **settings), varied_crops(64, 32, seed=0)
expected = encoder.encode(crops)
encoder.encode(crops, concurrent=True)
if os.fork() == 0:
    signal.alarm(60)
    reopened = open_encoder(resolve(sys.argv[1]), **settings)
    for one in (encoder, reopened):
        print((one.encode(crops, concurrent=True) * expected).sum(axis=1).min() > 0.998)
    del encoder, reopened, one
    other = open_encoder(resolve(sys.argv[2]), **settings)
    other.warm_up()
    print(other.runtime)
    sys.exit()
print(os.wait()[1])
"""
    assert run_python(code, model, resnet, runtime).split() == ["True", "True", runtime, "0"]


@pytest.mark.parametrize(
    ("membership", "quotas", "expected"),
    [
        ("0::/", {"cpu.max": "200000 100000"}, 2),
        ("0::/slice/unit", {"slice/cpu.max": "250000 100000", "slice/unit/cpu.max": "max 100000"}, 3),
        ("0::/", {"cpu.max": "max 100000"}, 64),
        (
            "4:cpu,cpuacct:/docker/a",
            {"cpu,cpuacct/cpu.cfs_quota_us": "50000", "cpu,cpuacct/cpu.cfs_period_us": "100000"},
            1,
        ),
    ],
)
def test_a_cpu_quota_limits_the_cores(tmp_path, monkeypatch, membership, quotas, expected):
    for name, content in {"membership": membership, **quotas}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content + "\n")
    monkeypatch.setattr(cores, "_CGROUPS", tmp_path)
    monkeypatch.setattr(cores, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(cores.os, "process_cpu_count", lambda: 64)
    assert cores.available_cores() == expected


@pytest.mark.parametrize("framing", ["whole", "squash"])
@pytest.mark.parametrize("size", [(1280, 720), (480, 640), (900, 600), (5000, 100), (30, 900), (301, 300)])
def test_no_corner_of_an_image_is_lost(framing, size):
    preprocessing = replace(WHOLE, framing=framing)
    marked = np.zeros((*size[::-1], 3), np.uint8)
    rows, columns = (math.ceil(side / 50) for side in marked.shape[:2])
    marked[:rows, :columns] = marked[-rows:, -columns:] = 255
    image = Image.fromarray(marked)
    for pixels in (preprocessing.pixels(image), make_views(image, preprocessing, 3)[0]):
        assert pixels.shape[:2] in preprocessing.shapes
        assert min(pixels[0, 0, 0], pixels[-1, -1, 0]) > 200


@pytest.mark.parametrize("patch", [14, 16, 32])
def test_whole_keeps_about_the_shape_within_its_area(patch):
    preprocessing = replace(WHOLE, patch=patch)
    for aspect in np.geomspace(1 / 3, 3, 25):
        height, width, _ = preprocessing.pixels(Image.new("RGB", (round(120 * aspect), 120))).shape
        assert height % patch == width % patch == 0
        assert 0.64 < width / height / aspect < 1 / 0.64
        assert 1 <= height * width / 224**2 <= 1.43


@pytest.mark.parametrize("settings", [{}, {"crop_share": 0.875}, {"resize_mode": "squash"}, {"resize_mode": "longest"}])
def test_a_square_has_the_same_pixels_under_every_framing(settings):
    square = Image.fromarray(varied_crops(1, 300, seed=0)[0])
    whole, centre = (replace(WHOLE, framing=framing, **settings).pixels(square) for framing in ("whole", "centre"))
    np.testing.assert_array_equal(whole, centre)


def test_a_listed_gpu_with_an_old_driver_gives_way_to_the_cpu(monkeypatch, caplog):
    def refuse(*arguments, **keywords):
        raise RuntimeError("The NVIDIA driver on your system is too old (found version 11040). Please update it.")

    monkeypatch.setattr(shutil, "which", lambda name: name)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch, "ones", refuse)
    assert choose_device("auto") == "cpu"
    (line,) = caplog.messages
    assert "too old" in line
    with pytest.raises(ModelError, match=r"too old.*use device cpu"):
        choose_device("cuda")


@pytest.mark.parametrize("setting", [{"precision": "int4"}, {"device": "tpu"}, {"threads": 0}, {"batch_size": 10**6}])
def test_bad_settings(model, setting):
    with pytest.raises(InputError, match=next(iter(setting))):
        open_encoder(resolve(model), **setting)


def test_a_missing_gpu_is_named(model):
    with pytest.raises(ModelError, match="no device cuda:99"):
        open_encoder(resolve(model), device="cuda:99")


def test_openvinos_telemetry_is_never_loaded(tmp_path):
    # A stand-in that only says that it was imported, so that the control sends nothing either.
    (tmp_path / "openvino_telemetry.py").write_text("print('loaded'); raise ImportError")
    assert "loaded" in run_python("import openvino", PYTHONPATH=str(tmp_path))
    code = "import sys, acclimate.encoders.openvino.conversion; print('openvino_telemetry' in sys.modules)"
    assert run_python(code, PYTHONPATH=str(tmp_path)) == "False"
