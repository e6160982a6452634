import shutil
import sys

import numpy as np
import pytest
from cameras import write_video
from PIL import Image
from support import read_rows

from acclimate import Classifier
from acclimate.sources.video import read_video
from acclimate.types import ImageError


def test_every_frame_has_a_row_with_its_time_unless_fps_thins_them(run, model, clip, files, tmp_path):
    shutil.copy(clip, tmp_path / "a.MP4")
    shutil.copy(files[0], tmp_path / "b.png")
    command = "classify", ".", "--classes", "red,blue", "--model", model
    rows = read_rows(run(*command).out)
    assert [float(row["time"]) for row in rows[:-1]] == pytest.approx(np.arange(90) / 30, abs=1e-3)
    assert (rows[-1]["source"], rows[-1]["time"]) == ("./b.png", "")
    assert [row["time"] for row in read_rows(run(*command, "--fps", 1.5).out)] == [
        "0.0",
        "0.667",
        "1.333",
        "2.0",
        "2.667",
        "",
    ]
    assert "--fps must be" in run(*command, "--fps", 0).err


@pytest.mark.parametrize("rotation", [90, 180, -90])
def test_rotation_is_honoured_and_red_stays_red(tmp_path, rotation):
    stored = np.zeros((32, 64, 3), np.uint8)
    stored[:16, :16, 0] = 255
    (frame,) = read_video(str(write_video(tmp_path / "phone.mp4", [stored], rotation=rotation)))
    assert np.abs(np.asarray(frame.image(), int) - np.rot90(stored, rotation // 90)).mean() < 3


def test_a_lossless_video_gives_the_same_pixels_as_the_array(model, tmp_path):
    board = (255 * (np.indices((1080, 1920, 3)).sum(axis=0) // 3 % 2)).astype(np.uint8)
    (frame,) = read_video(str(write_video(tmp_path / "board.mkv", [board], codec="ffv1", pixels="bgr0")))
    classifier = Classifier(["red", "blue"], model)
    np.testing.assert_array_equal(classifier.prepare(frame).pixels, classifier.prepare(Image.fromarray(board)).pixels)


@pytest.mark.parametrize("name", ["clip.mp4", "clip.mkv", "clip.ts", "clip.avi"])
@pytest.mark.parametrize("fps", [None, 7])
def test_reading_continues_from_any_frame(clip, tmp_path, name, fps):
    path = str(write_video(tmp_path / name, (frame.image() for frame in read_video(str(clip)))))
    frames = list(read_video(path, fps))
    for done in (1, 4, 16, len(frames)):
        rest = list(read_video(path, fps, (done, frames[done - 1].time)))
        assert [(f.time, f.image().tobytes()) for f in rest] == [(f.time, f.image().tobytes()) for f in frames[done:]]


def test_a_title_in_another_encoding_is_no_error(tmp_path):
    path = write_video(tmp_path / "clip.mp4", [np.zeros((32, 32, 3), np.uint8)])
    assert b"Lavf" in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(b"Lavf", "café".encode("latin-1")))
    assert len(list(read_video(str(path)))) == 1


def test_a_damaged_video_keeps_its_good_frames_and_gets_an_error_row(run, model, clip, tmp_path):
    whole = write_video(tmp_path / "cut.mkv", (frame.image() for frame in read_video(str(clip))))
    whole.write_bytes(whole.read_bytes()[: whole.stat().st_size // 3])
    (tmp_path / "empty.mp4").touch()
    (tmp_path / "text.mov").write_text("no video")
    result = run("classify", ".", "--classes", "red,blue", "--model", model)
    rows = read_rows(result.out)
    assert result.status == 1
    assert 30 < sum(bool(row["label"]) for row in rows) < 90
    assert [row["source"] for row in rows if row["error"]] == ["./cut.mkv", "./empty.mp4", "./text.mov"]


def test_without_the_extra_the_error_names_it(clip, monkeypatch):
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(ImageError, match="`video` extra"):
        next(read_video(str(clip)))
