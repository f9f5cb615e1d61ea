"""Image files and their preprocessing against Pillow's, and label files."""

import json
import re
import struct
import zlib
from contextlib import suppress
from pathlib import Path

import kilnrt
import numpy as np
import pytest
from models import CPU, echo_model, saved_outputs
from PIL import Image, ImageOps

BILINEAR = Image.Resampling.BILINEAR


def picture(width=37, height=23):
    return Image.fromarray(np.random.default_rng(width).integers(0, 256, (height, width, 3), np.uint8))


def planes(image):
    return np.atleast_3d(np.asarray(image, np.float32)).transpose(2, 0, 1)[None]


def seen(kiln, shape, *words, dtype=np.float32):
    return saved_outputs(kiln, echo_model(Path("m.onnx"), shape, dtype), *CPU, *words)["y"]


@pytest.fixture(scope="module")
def in_python():
    """What set_image makes of a file."""
    network = kilnrt.Network()
    network.output("y", network.input("x", np.float32, [1, 3, "h", "w"]))
    context = kilnrt.Context(kilnrt.build(network, device="cpu", effort=0, scale=1))

    def read(name):
        context.set_image("x", name)
        context.run()
        return context.output("y")

    return read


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
def test_files_decode_as_in_pillow(kiln, in_python, name, mode, settings):
    picture().convert(mode).save(name, **settings)
    got = seen(kiln, ["n", 3, "h", "w"], "--input", name, "--scale", 1)
    np.testing.assert_allclose(got, planes(Image.open(name).convert("RGB")), atol=1 if name == "a.jpg" else 0)
    np.testing.assert_array_equal(in_python(name), planes(Image.open(name).convert("RGB")))


@pytest.mark.parametrize(("name", "orientation"), [*[("a.jpg", n) for n in range(10)], ("写真.png", 6)])
def test_exif_turns_an_image_upright(kiln, in_python, name, orientation):
    exif = Image.Exif()
    exif.endian, exif[0x10F], exif[0x112] = "<>"[orientation % 2], "a camera", orientation
    picture(70, 9).save(name, exif=exif)
    want = planes(ImageOps.exif_transpose(Image.open(name)))
    np.testing.assert_allclose(seen(kiln, [1, 3, "h", "w"], "--input", name, "--scale", 1), want, atol=1)
    np.testing.assert_array_equal(in_python(name), want)


def patched(name, offset, form, *values):
    content = bytearray(Path(name).read_bytes())
    struct.pack_into(form, content, offset, *values)
    Path(name).write_bytes(content)
    return content


@pytest.mark.parametrize("mode", ["RGB", "P"])
def test_a_top_down_bmp(kiln, mode):
    picture().convert(mode).save("a.bmp")
    patched("a.bmp", 22, "<i", -23)
    got = seen(kiln, [1, 3, 23, 37], "--input", "a.bmp", "--scale", 1)
    np.testing.assert_array_equal(got, planes(picture().convert(mode).convert("RGB"))[:, :, ::-1])


@pytest.mark.parametrize(("side", "message"), [(20000, "20000x20000.*scale it down"), (9000, "cannot read")])
@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.bmp"])
def test_a_small_file_that_claims_a_large_size(kiln, name, side, message):
    picture().save(name)
    if name == "a.png":
        patched(name, 29, ">I", zlib.crc32(patched(name, 16, ">II", side, side)[12:29]))
    elif name == "a.jpg":
        patched(name, Path(name).read_bytes().index(b"\xff\xc0") + 5, ">HH", side, side)
    else:
        patched(name, 18, "<ii", side, side)
    done = kiln("run", echo_model(Path("m.onnx"), [1, 3, 4, 4]), *CPU, "--input", name, status=2)
    assert re.search(f"{name}: .*{message}", done.stderr)


@pytest.mark.filterwarnings("ignore")
def test_damage_anywhere_gives_an_answer_or_a_refusal(kiln, in_python):
    Path("in").mkdir()
    rng, exif = np.random.default_rng(0), Image.Exif()
    exif[0x112] = 6
    kinds = [("jpg", "RGB"), ("jpg", "CMYK"), ("png", "P"), ("png", "RGBA"), ("bmp", "P"), ("bmp", "RGBA")]
    for ending, mode in kinds:
        picture(9, 7).convert(mode).save(f"a.{ending}", exif=exif, progressive=mode == "RGB")
        whole = Path(f"a.{ending}").read_bytes()
        Path(f"in/cut {mode}.{ending}").write_bytes(whole[: len(whole) * 3 // 4])
        with pytest.raises(kilnrt.InputError, match=f"cut {mode}"):
            in_python(f"in/cut {mode}.{ending}")
        for trial in range(60):
            content = np.frombuffer(whole, np.uint8).copy()
            content[rng.integers(0, 60 if trial % 2 else len(whole), 2)] = rng.integers(0, 256, 2)
            content.tofile(f"in/{mode}{trial}.{ending}")
            with suppress(kilnrt.InputError):
                in_python(f"in/{mode}{trial}.{ending}")
    done = kiln("run", echo_model(Path("m.onnx"), [1, 3, 2, 2]), *CPU, "--input", "in", status=2)
    lines = list(map(json.loads, done.stdout.splitlines()))
    assert len(lines) == 61 * len(kinds)
    assert all("error" in line for line in lines if "cut" in line["file"])


@pytest.mark.parametrize(
    ("mode", "settings"),
    [("RGB", {}), ("L", {}), ("CMYK", {}), ("RGB", {"progressive": True}), ("RGB", {"restart_marker_rows": 1})],
)
def test_python_refuses_the_jpegs_that_the_command_does(kiln, in_python, mode, settings):
    pytest.importorskip("simplejpeg")
    Path("in").mkdir()
    picture(64, 48).convert(mode).save("a.jpg", **settings)
    whole = Path("a.jpg").read_bytes()
    middle = (whole.rindex(b"\xff\xda") + len(whole)) // 2
    versions = {
        "hole": whole[:middle] + whole[-20:],
        "marker": whole[:middle] + b"\xff\xd9" + whole[middle + 2 :],
        "padded": whole[:-2] + bytes(40) + whole[-2:],
        "trailer": whole + b"more",
    }
    for name, content in versions.items():
        Path(f"in/{name}.jpg").write_bytes(content)
    done = kiln("run", echo_model(Path("m.onnx"), [1, 3, 2, 2]), *CPU, "--input", "in", status=2)
    assert ["error" in json.loads(line) for line in done.stdout.splitlines()] == [True, True, False, False]
    for name in ("hole", "marker"):
        with pytest.raises(kilnrt.InputError, match=f"{name}.jpg: .*Corrupt JPEG data.*save it again"):
            in_python(f"in/{name}.jpg")
        with Image.open(f"in/{name}.jpg") as opened, pytest.raises(kilnrt.InputError, match="Corrupt JPEG data"):
            in_python(opened)
    for name in ("padded", "trailer"):
        np.testing.assert_array_equal(in_python(f"in/{name}.jpg"), in_python("a.jpg"))


def test_a_deep_png_keeps_its_high_bytes(kiln, in_python):
    levels = np.arange(12, dtype=np.uint16).reshape(3, 4) * 5000
    Image.fromarray(levels).save("a.png")
    np.testing.assert_array_equal(seen(kiln, [1, 1, 3, 4], "--input", "a.png", "--scale", 1)[0, 0], levels >> 8)
    np.testing.assert_array_equal(in_python("a.png")[0, 0], levels >> 8)


def test_a_plan_with_open_sizes_resizes_to_a_given_shape(kiln):
    picture().save("a.png")
    kiln("build", echo_model(Path("m.onnx"), [1, 3, "h", "w"]), "-o", "m.plan", *CPU, "--scale", 1)
    got = saved_outputs(kiln, "m.plan", "--input", "a.png", "--shape", "x=1x3x20x16")["y"]
    np.testing.assert_array_equal(got, planes(picture().resize((16, 20), BILINEAR)))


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
