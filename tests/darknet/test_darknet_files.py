"""Cfgs as people save them, and files that must be refused."""

import random
import struct
from pathlib import Path

import kilnrt
import numpy as np
import pytest
from cfgs import ANCHORS, conv, head, maxpool, net, plain, route, section, shortcut, text_of, yolov4_tiny
from numpy.testing import assert_allclose
from oracle import Oracle


@pytest.fixture
def oracle():
    oracle = Oracle([net(8, 6), conv(4, 3), route(-1, 0), *head(0, classes=2, scale_x_y=1.1)])
    oracle.save()
    return oracle


def refusal(kiln, *options, model="model.cfg"):
    stderr = kiln("build", model, "-o", "m.plan", "--device", "cpu", *options, status=2).stderr
    assert f"error: {model}: " in stderr
    return stderr


@pytest.mark.parametrize(
    "change",
    [
        lambda text: "\ufeff# Größe\r\n" + text.replace("\n", "\r\n").rstrip(),
        lambda text: text.replace("\n", "\r"),
        lambda text: text.replace("=", " =\t").replace(",", ",  ").replace("\n", " \n  "),
        lambda text: text.replace("\n", " # a, b=c\n; [maxpool]\n"),
        lambda text: text.replace("[net]", "[network]").replace("[convolutional]", "[conv]"),
        lambda text: text.replace("325", "325,").replace("=4", "=+4.0").replace("1.1", ".11e1"),
        lambda text: text.replace("[net]", "[net]\nbatch=64\nsubdivisions=16\npolicy=steps\nmosaic=1\nnew_schedule=1"),
        lambda text: text.replace("thresh=0", "thresh=.9\nrandom=1\nnms_kind=diounms\nstopbackward=800\ndontload=0"),
        lambda text: text + "classes=9\n",
    ],
)
def test_the_form_of_a_cfg_and_its_training_options_change_nothing(run, oracle, change):
    Path("model.cfg").write_bytes(change(text_of(oracle.sections)).encode())
    assert_allclose(run()["detections"], oracle.output, rtol=1e-4, atol=1e-5)


def test_a_model_is_told_by_content_and_finds_its_weights(kiln, run, oracle):
    Path("model.cfg").rename("モデル.onnx")
    assert "--weights" in refusal(kiln, model="モデル.onnx")
    got = run("--weights", "model.weights", "--effort", 0, model="モデル.onnx")
    assert_allclose(got["detections"], oracle.output, rtol=1e-4, atol=1e-5)
    assert "give the cfg first" in refusal(kiln, model="model.weights")


def test_inspect_and_check_need_no_weights(kiln, oracle):
    whole = kiln.json("inspect", "model.cfg")
    assert whole["inputs"] == [{"name": "input", "type": "f32", "shape": ["batch", 3, 6, 8]}]
    assert whole["outputs"] == [{"name": "detections", "type": "f32", "shape": ["batch", 144, 7]}]
    Path("model.weights").unlink()
    without = kiln.json("inspect", "model.cfg")
    # Made-up weights that are alike are held once.
    assert without.pop("memory")["activation_bytes"] == whole.pop("memory")["activation_bytes"]
    assert without == whole
    assert kiln.json("check", "model.cfg") == {"unsupported": [], "warnings": []}


def test_check_lists_every_layer_that_cannot_run():
    layers = [conv(4, xnor=1), conv(4, wobble=1), section("lstm"), conv(4, coordconv=1), route(0), section("magic")]
    text = text_of([net(8, 8, novelty=1), *layers]).replace("[route]", "[route]\nlayers=1")
    report = kilnrt.check(text.encode())
    assert [(each.node, each.op) for each in report.unsupported] == [
        ("layer_0", "convolutional"),
        ("layer_1", "convolutional"),
        ("layer_2", "lstm"),
        ("layer_3", "convolutional"),
        ("layer_5", "magic"),
    ]
    assert [each.node for each in report.warnings] == ["input", "layer_4"]


YOLO = {"anchors": ANCHORS, "num": 9, "mask": (0,), "classes": 1}


@pytest.mark.parametrize(
    ("layers", "words"),
    [
        ([conv(4, wobble=1)], 'node "layer_0" (convolutional): line 13: wobble=1: this option is unknown'),
        ([conv(4, xnor=1)], "xnor=1: Kiln does not follow"),
        ([conv(4, dontload=1)], "dontload=1"),
        ([conv(4, activation="leeky")], "activation=leeky: give one of"),
        ([conv("4x")], "filters=4x: give a whole number"),
        ([conv(0)], "filters=0: give 1 or more"),
        ([conv(2**30, 3)], "more than Darknet can hold"),
        ([conv(4, groups=2)], "channels must be a multiple of 2, but is 3"),
        ([conv(4, 3, pad=0, dilation=2)], "dilation=2"),
        ([conv(4, 9, pad=0)], "line 6"),
        ([conv(4), conv(4, share_index=0)], "share_index=0: name a [convolutional] with the same"),
        ([conv(4), route(-2)], "-2 is no layer before this one"),
        ([conv(4), route(1)], "1 is no layer before this one"),
        ([conv(4), section("route")], 'needs a line "layers="'),
        ([conv(4), route(0, "")], "layers=0,: give whole numbers"),
        ([conv(4), route(0, groups=2, group_id=2)], "group_id=2"),
        ([conv(4), maxpool(2, 2), route(0, 1)], "8 x 6 x 4 and 4 x 3 x 4"),
        ([conv(4), maxpool(2, 1, stride_x=2), shortcut(0)], "same proportions"),
        ([conv(4), shortcut(0, alpha=0.5)], "alpha=0.5"),
        ([conv(4), conv(2), section("sam", **{"from": 0})], "must be 8 x 6 x 4"),
        ([maxpool(2, 1, padding=4)], "only padding"),
        ([section("reorg", stride=2)], "multiple of 4"),
        ([section("upsample", stride=2**14)], "too large"),
        ([section("softmax", tree="9k.tree")], "tree=9k.tree"),
        ([section("Gaussian_yolo")], "does not run this kind of layer"),
        ([section("convolution")], "no such layer"),
        ([plain(7), section("yolo", **YOLO)], "needs filters=6, but it gives 7"),
        ([plain(6), section("yolo", **YOLO | {"mask": 9})], "mask=9"),
        ([plain(6), section("yolo", **YOLO | {"num": 10})], "needs 20 numbers"),
        ([plain(6), section("yolo", **YOLO), conv(4)], "decoded boxes"),
        ([*head(0, 1), route(0), *head(0, 2)], "give every head the same"),
        ([], "no layer"),
    ],
)
def test_a_bad_layer_is_refused_by_its_line(kiln, oracle, layers, words):
    Path("model.cfg").write_text(text_of([net(8, 6), *layers]))
    assert words in refusal(kiln)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (b"[convolutional]\nfilters=1\n", "starts with [net]"),
        (b"[net]\nwidth=8\nchannels=3\n[avgpool]\n", '"height="'),
        (b"[net]\nwidth=8\n[convolu", 'line 3: "[convolu"'),
        (b"[net]\n\0\xff\n", r'line 2: "\x00\xff"'),
        (b"[net]\n" + b"[empty]\n" * (1 << 18), "may have 1.0 MiB"),
        ("[net]\nwidth=8\n".encode("utf-16"), "UTF-8"),
    ],
    ids=range(6),
)
def test_a_damaged_cfg_is_refused(kiln, oracle, text, words):
    Path("model.cfg").write_bytes(text)
    assert words in refusal(kiln)


def with_float(data, index, value):
    return data[: 20 + 4 * index] + struct.pack("<f", value) + data[24 + 4 * index :]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda data: data[:-1], 'too short: it has 1271 bytes and ends in node "layer_2" (convolutional)'),
        (lambda data: data[:20], 'ends in node "layer_0" (convolutional), but the cfg needs 1272'),
        (lambda data: data[:14], "cut short within its header"),
        (lambda data: data + bytes(4), "too long: it has 1276 bytes, but the cfg needs only 1272"),
        (lambda data: b"", "empty"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (lambda data: b"<!DOCTYPE html>", "web page"),
        (lambda data: b"PK\x03\x04" + data[4:], "zip"),
        (lambda data: b"\xff" * 12 + data[12:], "does not start as Darknet weights do"),
        (lambda data: with_float(data, 20, np.nan), 'NaN or infinity for node "layer_0"'),
        (lambda data: with_float(data, 12, -1), "negative variance"),
    ],
)
def test_damaged_weights_are_refused(kiln, oracle, change, words):
    weights = Path("model.weights")
    weights.write_bytes(change(weights.read_bytes()))
    message = refusal(kiln)
    assert "model.cfg: model.weights: " in message
    assert words in message


def test_options_that_do_not_fit_are_refused(kiln, oracle):
    assert "absent.weights" in refusal(kiln, "--weights", "absent.weights")
    assert '"detections", and "layer_0" to "layer_3"' in refusal(kiln, "--output", "layer_4")
    assert "3 channels" in refusal(kiln, "--shape", "input=1x1x8x8")
    assert "no boxes" in refusal(kiln, "--nms-threshold", 0.5, model=Oracle([net(4, 4), plain(2)]).save("plain"))
    digits = Path(__file__).parents[2] / "examples/digits/digits.onnx"
    assert "Darknet detectors" in refusal(kiln, "--score-threshold", 0.5, model=digits)
    assert "this model is ONNX" in refusal(kiln, "--weights", "model.weights", model=digits)
    for option in ("--score-threshold=1.5", "--nms-threshold=nan", "--max-detections=0"):
        assert " is from " in kiln("build", "model.cfg", "-o", "m.plan", option, status=2).stderr


def test_a_plan_is_not_written_over_the_weights(kiln, oracle):
    before = Path("model.weights").read_bytes()
    assert "being read" in kiln("build", "model.cfg", "-o", "model.weights", status=2).stderr
    assert Path("model.weights").read_bytes() == before


def test_mangled_cfgs_get_an_answer_or_a_refusal():
    extras = [
        section("reorg", stride=2, reverse=1),
        shortcut(-2, weights_type="per_channel"),
        section("upsample", stride=-2),
    ]
    lines = text_of([net(64, 64), *yolov4_tiny(classes=1, narrow=8), route(0), *extras]).splitlines()
    chance, refused = random.Random(0), 0
    for _ in range(100):
        mangled = lines.copy()
        for at in chance.sample(range(len(lines)), 2):
            value = chance.choice(["0", "-1", "2", "7", "", "-2147483647", "2147483647", "65536", "1e30", "1,1"])
            mangled[at] = f"{lines[at].partition('=')[0]}={value}" if "=" in lines[at] else ""
        try:
            refused += bool(kilnrt.check("\n".join(mangled).encode()).unsupported)
        except kilnrt.InputError:
            refused += 1
    assert 30 < refused < 100
