"""Whole YOLOs, and the selection of their boxes."""

import subprocess
from pathlib import Path

import kilnrt
import numpy as np
import pytest
from cfgs import ANCHORS, YOLOS, conv, head, net, plain, route, section, yolov2, yolov3_tiny, yolov4, yolov4_tiny
from numpy.testing import assert_allclose, assert_array_equal
from oracle import Oracle, select
from PIL import Image


def detector(width=48, height=40, batch=3, **more):
    return Oracle([net(width, height, **more), conv(8, 3, 4), *head(0, classes=4)], batch)


@pytest.mark.parametrize("layers", [yolov2, yolov3_tiny, yolov4, yolov4_tiny])
def test_a_yolo_equals_numpy(run, device, layers):
    oracle = Oracle([net(96, 64, batch=64, subdivisions=8), *layers(classes=3, narrow=8)])
    oracle.save()
    assert_allclose(run(device=device)["detections"], oracle.output, rtol=1e-3, atol=1e-4)


def test_a_yolo_stays_close_in_fp16(run, device):
    oracle = Oracle([net(96, 64), *yolov4_tiny(classes=80, narrow=2)])
    oracle.save()
    assert_allclose(run("--precision", "fp16", device=device)["detections"], oracle.output, rtol=5e-2, atol=1e-2)


@pytest.mark.large
@pytest.mark.parametrize("layers", YOLOS)
def test_a_yolo_equals_opencv(kiln, layers):
    import cv2

    oracle = Oracle([net(160, 128), *layers(classes=80, narrow=1)], batch=1)
    kiln("run", oracle.save(), "--input", "model.npy", "--save", "out.npz", "--effort", 0)
    # OpenCV adds 1e-6 to a variance, and Darknet 1e-5.
    for variances in oracle.variances:
        variances += 9e-6
    peer = cv2.dnn.readNetFromDarknet(str(oracle.save("peer")), "peer.weights")
    peer.setInput(oracle.input)
    want = np.concatenate(peer.forward(peer.getUnconnectedOutLayersNames()))
    got = np.load("out.npz")["detections"][0]
    if layers is yolov2:  # OpenCV always runs NMS on a [region], and zeroes the scores that lose.
        assert np.count_nonzero(want[:, 5:]) > want[:, 5:].size / 3
        got[:, 5:] *= want[:, 5:] > 0
    assert_allclose(got, want, rtol=1e-3, atol=1e-4)


def test_shape_gives_another_height_and_width(run):
    oracle = Oracle([net(64, 96), *yolov3_tiny(classes=1, narrow=8)])
    oracle.sections[0] = net(416, 416)
    oracle.save()
    assert_allclose(run("--shape", "input=2x3x96x64")["detections"], oracle.output, rtol=1e-3, atol=1e-4)


def expect_selection(got, detections, *limits):
    assert [(name, value.dtype, value.shape[1:]) for name, value in got.items()] == [
        ("boxes", np.float32, (limits[2], 4)),
        ("scores", np.float32, (limits[2],)),
        ("classes", np.int32, (limits[2],)),
        ("count", np.int32, ()),
    ]
    for image, rows in enumerate(detections):
        want = select(rows, *limits)
        empty = limits[2] - len(want)
        assert got["count"][image] == len(want)
        assert_array_equal(got["classes"][image], [label for _, label, _ in want] + [-1] * empty)
        assert_allclose(got["scores"][image], [score for score, _, _ in want] + [0] * empty, atol=1e-5)
        assert_allclose(got["boxes"][image], [rows[row, :4] for *_, row in want] + [[0] * 4] * empty, 1e-4, 1e-5)


@pytest.mark.parametrize(
    ("side", "limits"),
    [(48, (0.3, 0.45, 300)), (48, (0, 0.2, 7)), (48, (0.5, 1, 2000)), (48, (1, 0.45, 5)), (8, (0.1, 0.6, 300))],
)
def test_selection_equals_greedy_nms(run, device, side, limits):
    oracle = detector(side, side - 4)
    oracle.save()
    flags = zip(["--score-threshold", "--nms-threshold", "--max-detections"], limits, strict=True)
    expect_selection(run(*[word for pair in flags for word in pair], device=device), oracle.output, *limits)


def test_a_plan_keeps_the_selection_for_any_batch(device):
    oracle = detector()
    kilnrt.build(oracle.save(), device=device, effort=0, max_detections=50).save("model.plan")
    Path("model.weights").unlink()
    engine = kilnrt.load("model.plan", device=device)
    for images in (slice(3), slice(1, 2), slice(3)):
        expect_selection(engine.run({"input": oracle.input[images]}), oracle.output[images], 0.25, 0.45, 50)


def test_boxes_that_are_nan_crowd_out_no_others(run, device):
    oracle = Oracle([net(16, 16, 7), section("yolo", anchors=(1, 1), classes=2)], batch=1)
    oracle.input[:, 4, :12] = oracle.output[:, : 12 * 16, 4:] = np.nan
    oracle.save()
    got = run("--score-threshold", 0.45, "--precision", "fp16", device=device)
    expect_selection(got, oracle.output, 0.45, 0.45, 300)


@pytest.mark.parametrize("kind", ["yolo", "region"])
def test_boxes_keep_their_digits_in_fp16(run, device, kind):
    """The logits are exact in FP16, whose own steps near 1 are 5e-4, or half a pixel of this input."""
    oracle = Oracle([net(1000, 2, 75), section(kind, anchors=ANCHORS[:2], num=1, classes=70)], batch=1)
    oracle.input = np.float32(np.float16(oracle.input))
    oracle.heads.clear()
    want = getattr(oracle, kind)(oracle.input.astype(float), oracle.sections[1][1])
    oracle.save()
    got = run("--precision", "fp16", device=device)["detections"]
    assert_allclose(got[..., :5], want[..., :5], rtol=1e-5, atol=1e-6)


def test_a_head_is_one_pass_that_writes_fp32(kiln):
    cfg = Oracle([net(16, 8), *head(0, classes=4), route(0), *head(3, classes=4)]).save()
    done = kiln("build", cfg, "-o", "m.plan", "--effort=0", "--arch=sm_90a", "--precision=fp16", status=None)
    if done.returncode != 0 and "NVRTC" in done.stderr:
        pytest.skip("no NVRTC")
    tunings = {each["architecture"]: each["layers"] for each in kiln.json("inspect", "m.plan")["tunings"]}
    passes = [(layer["op"], layer["output"][:3]) for layer in tunings["sm_90a"]]
    assert passes == [("Conv", "f16"), ("Identity", "f32")] * 2


def test_routes_shortcuts_and_batch_norms_cost_no_pass(kiln):
    oracle = Oracle([net(64, 64), *yolov4_tiny(classes=3, narrow=2)], batch=1)
    kiln("build", oracle.save(), "-o", "m.plan", "--effort", 0, "--device", "cpu")
    passes = [layer["op"] for layer in kiln.json("inspect", "m.plan")["tunings"][0]["layers"]]
    # Two heads, and one map that two routes both hold.
    assert {op: passes.count(op) for op in passes} == {"Conv": 21, "Pool": 3, "Resize": 1, "Identity": 3}


def test_the_plan_has_darknets_preprocessing_unless_told_otherwise(kiln):
    def options(oracle, *more):
        kiln("build", oracle.save(), "-o", "m.plan", "--effort", 0, "--device", "cpu", *more)
        kept = kiln.json("inspect", "m.plan")["options"]
        return [kept.get(key) for key in ("detector", "image.resize", "image.filter", "image.fill")]

    assert options(detector(letter_box=1)) == ["darknet", "letterbox", "opencv-bilinear", "128"]
    assert options(detector(letter_box=1), "--resize=crop", "--output=layer_0")[:2] == [None, "crop"]
    assert options(Oracle([net(4, 4), plain(2)]))[:2] == [None, None]


def test_python_notices_weights_that_are_written_over():
    oracle = detector()
    oracle.save("other")
    for options, written in [({}, "model"), ({"weights": Path("other.weights")}, "other")]:
        network = kilnrt.Network.load(oracle.save(), **options)
        with Path(f"{written}.weights").open("ab") as file:
            file.write(bytes(4))
        with pytest.raises(kilnrt.InputError, match=f"{written}.weights has been written to"):
            network.build(device="cpu")


def test_a_cfg_in_memory_takes_named_weights():
    oracle = detector()
    text = oracle.save().read_bytes()
    with pytest.raises(kilnrt.InputError, match="holds no weights"):
        kilnrt.Network.load(text)
    engine = kilnrt.build(text, weights="model.weights", device="cpu", effort=0)
    assert_allclose(engine.run({"input": oracle.input})["detections"], oracle.output, rtol=1e-4, atol=1e-5)


def test_the_example_finds_a_square_in_a_letterboxed_image(kiln):
    program = kiln.path.with_name("detect")
    if not program.exists():
        pytest.skip("the command under test is not in a build folder")
    # A cell of 8 x 8 pixels holds an object of its own size and of class 1, if it is all red.
    oracle = Oracle(
        [net(64, 64, letter_box=1), plain(7, size=8, stride=8, pad=0), section("yolo", anchors=(8, 8), classes=2)]
    )
    bias, weights = oracle.weights
    bias[:], weights[:] = (0, 0, 0, 0, -30, -10, 10), 0
    weights[4, 0] = 40 / 64
    pixels = np.zeros((64, 128, 3), np.uint8)
    pixels[16:32, 80:96, 0] = 255
    Image.fromarray(pixels).save("image.png")
    words = [program, oracle.save(), "model.weights", "image.png"]
    done = subprocess.run(words, capture_output=True, text=True, check=True, env=kiln.env)
    assert done.stdout == "class 1, score 1.00: left 80, top 16, width 16, height 16\n"
