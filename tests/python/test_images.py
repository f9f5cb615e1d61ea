"""Image files and their preprocessing against Pillow's, and label files."""

from pathlib import Path

import numpy as np
import pytest
from models import echo_model, saved_outputs
from PIL import Image, ImageOps

CPU = ("--device", "cpu", "--effort", 0)
BILINEAR = Image.Resampling.BILINEAR


def picture(width=37, height=23):
    return Image.fromarray(np.random.default_rng(width).integers(0, 256, (height, width, 3), np.uint8))


def planes(image):
    return np.atleast_3d(np.asarray(image, np.float32)).transpose(2, 0, 1)[None]


def seen(kiln, shape, *words, dtype=np.float32):
    return saved_outputs(kiln, echo_model(Path("m.onnx"), shape, dtype), *CPU, *words)["y"]


@pytest.mark.parametrize(
    ("name", "mode", "settings"),
    [
        *[("a.png", mode, {}) for mode in ["RGB", "RGBA", "L", "LA", "P", "1"]],
        *[("a.bmp", mode, {}) for mode in ["RGB", "RGBA", "P", "1"]],
        *[("a.jpg", mode, {}) for mode in ["RGB", "L", "CMYK"]],
        ("a.jpg", "RGB", {"progressive": True}),
        ("really a png.jpg", "RGB", {"format": "PNG"}),
    ],
)
def test_files_decode_as_in_pillow(kiln, name, mode, settings):
    picture().convert(mode).save(name, **settings)
    got = seen(kiln, ["n", 3, "h", "w"], "--input", name, "--scale", 1)
    np.testing.assert_allclose(got, planes(Image.open(name).convert("RGB")), atol=1 if name == "a.jpg" else 0)


def test_a_deep_png_keeps_its_high_bytes(kiln):
    levels = np.arange(12, dtype=np.uint16).reshape(3, 4) * 5000
    Image.fromarray(levels).save("a.png")
    np.testing.assert_array_equal(seen(kiln, [1, 1, 3, 4], "--input", "a.png", "--scale", 1)[0, 0], levels >> 8)


@pytest.mark.parametrize("size", [(16, 16), (5, 20), (64, 9), (80, 51), (37, 11), (1, 1)])
@pytest.mark.parametrize("resize", ["stretch", "crop"])
def test_resizing_is_within_a_level_of_pillow(kiln, resize, size):
    picture().save("a.png")
    want = ImageOps.fit(picture(), size, BILINEAR) if resize == "crop" else picture().resize(size, BILINEAR)
    got = seen(kiln, [1, 3, size[1], size[0]], "--input", "a.png", "--resize", resize, "--scale", 1)
    np.testing.assert_allclose(got, planes(want), atol=1)


def test_grey_and_channels_last_inputs(kiln):
    picture().save("a.png")
    grey = seen(kiln, [1, 1, 23, 37], "--input", "a.png")
    np.testing.assert_allclose(grey * 255, planes(picture().convert("L")), atol=1.001)
    np.testing.assert_array_equal(seen(kiln, [1, 23, 37, 3], "--input", "a.png", dtype=np.uint8)[0], picture())
    half = seen(kiln, [1, 3, 23, 37], "--input", "a.png", "--io-layout", "nhwc", "--io-type", "f16")
    np.testing.assert_array_equal(half[0], (np.asarray(picture()) / 255).astype(np.float16), strict=True)


def test_several_images_make_a_batch(kiln):
    picture().save("a.png")
    picture(20, 30).save("b.bmp")
    got = seen(kiln, ["n", 3, 8, 8], "--input", "a.png", "--input", "b.bmp", "--scale", 1)
    want = [planes(image.resize((8, 8), BILINEAR)) for image in (picture(), picture(20, 30))]
    np.testing.assert_allclose(got, np.concatenate(want), atol=1)


def test_preprocessing_is_kept_in_the_plan_and_can_be_overridden(kiln):
    picture().save("a.png")
    options = ["--channels", "bgr", "--scale", "1/128", "--mean", "-0.5,0.25,1", "--std", 2]
    kiln("build", echo_model(Path("m.onnx"), [1, 3, 23, 37]), "-o", "m.plan", *CPU, *options)
    centred = planes(picture())[:, ::-1] / 128 - np.reshape([-0.5, 0.25, 1], (3, 1, 1))
    np.testing.assert_allclose(saved_outputs(kiln, "m.plan", "--input", "a.png")["y"], centred / 2)
    np.testing.assert_allclose(saved_outputs(kiln, "m.plan", "--input", "a.png", "--std", 4)["y"], centred / 4)


def top_classes(kiln, scores):
    np.save("x.npy", np.float32(scores))
    model = echo_model(Path("m.onnx"), list(np.shape(scores)))
    return kiln.json("run", model, *CPU, "--input", "x.npy", "--labels", "labels.txt")["outputs"][0]["top"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_labels_as_people_save_them(kiln, encoding, ending):
    Path("labels.txt").write_bytes(ending.join(["crème brûlée", "cat, tabby ", "🐕", "", ""]).encode(encoding))
    top = top_classes(kiln, [[0.2, 0.1, 0.7], [3, 5, 4]])
    assert [[entry["label"] for entry in sample] for sample in top] == [
        ["🐕", "crème brûlée", "cat, tabby"],
        ["cat, tabby", "🐕", "crème brûlée"],
    ]


def test_only_scores_that_are_not_probabilities_get_a_softmax(kiln):
    Path("labels.txt").write_text("a\nb")
    top = top_classes(kiln, [[0.25, 0.75], [0, np.log(9)]])
    assert [sample[0]["probability"] for sample in top] == pytest.approx([0.75, 0.9])
