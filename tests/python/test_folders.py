"""`kiln run` on a folder of images, and a detector's boxes."""

import json
import os
import pty
from pathlib import Path

import numpy as np
import pytest
from models import CPU, echo_model
from PIL import Image

# Finds each of its 4 by 4 cells that holds something red, as class 1.
CFG = """[net]
width=64
height=64
channels=3
[maxpool]
size=16
stride=16
padding=0
[convolutional]
filters=7
size=1
activation=linear
[yolo]
mask=0
anchors=16,16
classes=2
num=1
"""


@pytest.fixture
def detector():
    weights = np.zeros((7, 3), np.float32)
    weights[4, 0] = 40
    biases = np.float32([0, 0, 0, 0, -30, -10, 10])
    Path("d.weights").write_bytes(np.int32([0, 2, 0, 0, 0]).tobytes() + biases.tobytes() + weights.tobytes())
    Path("d.cfg").write_text(CFG)
    Path("labels.txt").write_text("nothing\nred\n")
    return ("d.cfg", "--weights", "d.weights", *CPU)


def save(name, size=(4, 2), level=0, red_at=None):
    image = Image.new("RGB", size, (level,) * 3)
    if red_at:
        image.paste((255, 0, 0), (red_at[0] - 8, red_at[1] - 8, red_at[0] + 8, red_at[1] + 8))
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    image.save(name)


def lines_of(done):
    return [json.loads(line) for line in done.stdout.splitlines()]


@pytest.mark.parametrize("shape", [["n", 1, 1, 2], [2, 1, 1, 2], [1, 1, 2], [1, 1, "h", "w"]])
def test_each_image_gets_a_line_and_a_damaged_one_stops_nothing(kiln, shape):
    names = ["in/b.PNG", "in/sub/猫 é.bmp", "in/صورة.png"]
    for level, name in enumerate(names):
        save(name, (4 + level, 2), level)
    for name in ["in/a.jpg", "in/notes.txt", "in/._b.png"]:
        Path(name).write_text("no image")
    done = kiln("run", echo_model(Path("m.onnx"), shape), *CPU, "--input", "in", "--scale", 1, status=2)
    damaged, *lines = lines_of(done)
    assert damaged["file"] == "in/a.jpg"
    assert "not a JPEG" in damaged["error"]
    assert "1 of 4 images" in done.stderr
    assert [(line["file"], line["width"]) for line in lines] == list(zip(names, [4, 5, 6], strict=True))
    for level, line in enumerate(lines):
        assert line["outputs"][0]["values"] == [level] * (2 * line["width"] if "w" in shape else 2)


def test_a_terminal_gets_a_progress_bar(kiln):
    save("in/a.png")
    reader, terminal = pty.openpty()
    done = kiln("run", echo_model(Path("m.onnx"), [1, 3, 2, 2]), *CPU, "--input", "in", stderr=terminal)
    assert b"images [" in os.read(reader, 1 << 16)
    assert len(lines_of(done)) == 1
    os.close(reader)
    os.close(terminal)


@pytest.mark.parametrize("selection", [(), ("--score-threshold", 0.5)])
@pytest.mark.parametrize(
    ("fit", "wide", "tall"),
    [
        ("stretch", [128, 32, 192, 64], [32, 128, 64, 192]),
        ("crop", [128, 32, 160, 64], [32, 128, 64, 160]),
        ("letterbox", [128, 0, 192, 64], [0, 128, 64, 192]),
    ],
)
def test_boxes_are_in_the_pixels_of_the_image(kiln, detector, selection, fit, wide, tall):
    save("in/a.png", (256, 128), red_at=(144, 48))
    save("in/b.png", (128, 256), red_at=(48, 144))
    save("in/c.png")
    done = kiln("run", *detector, *selection, "--input", "in", "--resize", fit, "--labels", "labels.txt")
    found = [line["detections"] for line in lines_of(done)]
    red = {"class": 1, "label": "red", "score": pytest.approx(1, abs=0.01)}
    assert found == [[{**red, "box": wide}], [{**red, "box": tall}], []]


def test_a_batch_of_files_is_answered_and_drawn(kiln, detector):
    save("a.png", (256, 128), red_at=(144, 48))
    save("b.jpg", (128, 256), red_at=(48, 144))
    words = ("run", *detector, "--input", "a.png", "--input", "b.jpg", "--draw", "out")
    assert "from 128,32 to 192,64" in kiln(*words).stdout
    assert [image["detections"][0]["box"] for image in kiln.json(*words)["images"]][1] == [32, 128, 64, 192]
    changed = (np.asarray(Image.open("out/a.png")) != np.asarray(Image.open("a.png"))).any(2)
    assert changed[32:64, [128, 191]].all()
    assert changed[[32, 63], 128:192].all()
    assert not changed[36:60, 132:188].any()
    assert Image.open("out/b.jpg").format == "JPEG"


def test_drawings_replace_no_image_and_are_not_read_back(kiln, detector):
    save("in/sub/a.png", (256, 128), red_at=(144, 48))
    original = Path("in/sub/a.png").read_bytes()
    assert "being read" in kiln("run", *detector, "--input", "in", "--draw", "in/.", status=2).stderr
    for _ in range(2):
        assert len(lines_of(kiln("run", *detector, "--input", "in/", "--draw", "in/out"))) == 1
    assert Path("in/out/sub/a.png").read_bytes() != original == Path("in/sub/a.png").read_bytes()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--input empty", "without JPEG"),
        ("--input in --save out.npz", "leave --save out"),
        ("--input in --draw out", "detector"),
        ("--input in --input in/a.png", "given by both"),
        ("--input in --fill 0.5", "0 to 255"),
    ],
)
def test_refusals(kiln, words, message):
    save("in/a.png")
    Path("empty").mkdir()
    assert message in kiln("run", echo_model(Path("m.onnx"), ["n", 3, 2, 2]), *CPU, *words.split(), status=2).stderr


def test_an_image_counts_whatever_its_name(kiln):
    save("in/a.png")
    Path("in/a.png").rename("in/a")
    Path("in/notes").write_text("no image")
    done = kiln("run", echo_model(Path("m.onnx"), ["n", 3, 2, 2]), *CPU, "--input", "in")
    assert [line["file"] for line in lines_of(done)] == ["in/a"]


def test_labels_in_an_unknown_encoding_are_refused(kiln, detector):
    save("a.png")
    Path("labels.txt").write_text("nothing\nrosé\n", encoding="latin-1")
    assert "save it as UTF-8" in kiln("run", *detector, "--input", "a.png", "--labels", "labels.txt", status=2).stderr


def test_pixels_of_any_shape_or_in_a_file_are_pointed_to_set_image(kiln):
    import kilnrt

    model = echo_model(Path("m.onnx"), ["n", 3, 2, 2])
    np.save("rows.npy", np.zeros((5, 7, 3), np.uint8))
    assert "set_image" in kiln("run", model, *CPU, "--input", "rows.npy", status=2).stderr
    engine = kilnrt.build(model, device="cpu", effort=0)
    for value in (b"\xff\xd8\xff", "cat.jpg"):
        with pytest.raises(kilnrt.InputError, match="set_image"):
            engine.run({engine.inputs[0].name: value})
