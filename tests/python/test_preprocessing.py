"""set_image against Pillow and OpenCV on the CPU, and the GPU against the CPU."""

import functools
import itertools
import subprocess
from pathlib import Path

import kilnrt
import numpy as np
import pytest
from models import DEMO, DIGITS, save_model
from onnx import helper
from PIL import Image, ImageOps

FILTERS = ["pillow-bilinear", "pillow-bicubic", "opencv-bilinear"]
FITS = ["stretch", "crop", "letterbox"]
FORMATS = ["rgb", "bgr", "rgba", "bgra", "grey", "palette", "nv12"]
WIDTH, HEIGHT, FILL = 35, 18, (10, 120, 250)
# Both ways larger and smaller, the same, twice, tiny, and more than a block of the GPU holds at once.
SIZES = [(37, 23), (11, 7), (21, 64), (101, 9), (35, 18), (70, 36), (1, 1), (3, 2), (613, 171)]
PALETTE = np.random.default_rng(1).integers(0, 256, (200, 3), np.uint8)


@functools.cache
def echo_plan(device, shape=("n", 3, HEIGHT, WIDTH), dtype=np.float32):
    network = kilnrt.Network()
    network.output("y", network.input("x", dtype, shape))
    return network.build(device=device, effort=0)


def echo(device="cpu", shape=("n", 3, HEIGHT, WIDTH), dtype=np.float32, **how):
    return kilnrt.Context(kilnrt.Engine(echo_plan(device, shape, dtype), device=device, **{"scale": 1, **how}))


def seen(context, images, form="rgb"):
    order = form[:3] if form[:3] in ("rgb", "bgr") else "nv12" if form == "nv12" else "rgb"
    context.set_images("x", images, order, palette=PALETTE if form == "palette" else None)
    context.run()
    return context.output("y")


def frame(form, width, height):
    """Noise within a larger image, whose rows are stored bottom-up if the width is odd."""
    step = -1 if width % 2 else 1
    if form == "nv12":
        width, height = width + width % 2, (height + 1) // 2 * 3
    channels = (len(form),) if form[:3] in ("rgb", "bgr") else ()
    whole = np.random.default_rng(width).integers(0, 256, (height + 2, width + 5, *channels), np.uint8)
    return whole[1:-1, 3:-2][::step]


def as_rgb(pixels, form):
    if form == "nv12":
        cv2 = pytest.importorskip("cv2")
        return cv2.cvtColor(np.ascontiguousarray(pixels), cv2.COLOR_YUV2RGB_NV12)
    if form == "palette":
        return np.pad(PALETTE, [(0, 56), (0, 0)])[pixels]
    if form == "grey":
        return np.dstack([pixels] * 3)
    return np.ascontiguousarray(pixels[..., 2::-1] if form.startswith("bgr") else pixels[..., :3])


class AcrossFirst:
    """From release 13 on, Pillow resizes some tall images down first."""

    def __init__(self, image):
        self.image, self.size, self.width, self.height = image, image.size, image.width, image.height

    def resize(self, size, resample, box=None):
        left, top, right, bottom = box or (0, 0, *self.size)
        narrowed = self.image.resize((size[0], self.height), resample, (left, 0, right, self.height))
        return narrowed.resize(size, resample, (0, top, size[0], bottom))


def by_pillow(rgb, resampling, fit, grey):
    image = AcrossFirst(Image.fromarray(rgb).convert("L" if grey else "RGB"))
    method, size = Image.Resampling[resampling.removeprefix("pillow-").upper()], (WIDTH, HEIGHT)
    if fit == "letterbox":
        resized = ImageOps.pad(image, size, method, FILL[0] if grey else FILL)
    else:
        resized = ImageOps.fit(image, size, method) if fit == "crop" else image.resize(size, method)
    return np.atleast_3d(resized).transpose(2, 0, 1)


def by_opencv(rgb, _, fit, grey):
    cv2 = pytest.importorskip("cv2")
    how = cv2.dnn.Image2BlobParams()
    how.size, how.borderValue = (WIDTH, HEIGHT), FILL
    how.paddingmode = [cv2.dnn.DNN_PMODE_NULL, cv2.dnn.DNN_PMODE_CROP_CENTER, cv2.dnn.DNN_PMODE_LETTERBOX][
        FITS.index(fit)
    ]
    return cv2.dnn.blobFromImageWithParams(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY) if grey else rgb, how)[0]


def cases(resampling, fit, *devices):
    """Batches of mixed sizes in every format, for an input in colour and a grey one."""
    for grey in (False, True):
        how = {"filter": resampling, "resize": fit, "fill": FILL[0] if grey else FILL}
        contexts = [echo(device, ("n", 1 if grey else 3, HEIGHT, WIDTH), **how) for device in devices]
        for form in FORMATS:
            yield grey, form, [frame(form, *size) for size in SIZES], contexts


@pytest.mark.parametrize("fit", FITS)
@pytest.mark.parametrize("resampling", FILTERS)
def test_every_format_gives_the_levels_of_pillow_or_opencv(resampling, fit):
    peer = by_opencv if resampling == "opencv-bilinear" else by_pillow
    for grey, form, frames, (context,) in cases(resampling, fit, "cpu"):
        for pixels, got in zip(frames, seen(context, frames, form), strict=True):
            want = peer(as_rgb(pixels, form), resampling, fit, grey)
            np.testing.assert_array_equal(got, want, f"{form} {pixels.shape}, grey: {grey}")


@pytest.mark.usefixtures("gpu")
@pytest.mark.parametrize("fit", FITS)
@pytest.mark.parametrize("resampling", FILTERS)
def test_a_gpu_gives_the_same_bits(resampling, fit):
    for _, form, frames, (cpu, cuda) in cases(resampling, fit, "cpu", "cuda"):
        np.testing.assert_array_equal(seen(cuda, frames, form), seen(cpu, frames, form), form)


@pytest.mark.large
@pytest.mark.usefixtures("gpu")
def test_every_run_reads_a_frame_on_the_gpu_after_its_producer():
    torch = pytest.importorskip("torch")
    pixels, context = frame("bgr", 1920, 1080), echo("cuda")
    want = seen(echo(), [pixels[7:, 5:-2]], "bgr")
    source = torch.from_numpy(pixels.copy()).cuda()
    with torch.cuda.stream(torch.cuda.Stream()):
        resident = torch.zeros_like(source)
        assert not seen(context, [resident[7:, 5:-2]], "bgr").any()
        torch.cuda._sleep(200_000_000)
        resident.copy_(source)
        context.enqueue()
        np.testing.assert_array_equal(context.output("y"), want)


@pytest.mark.parametrize("dtype", [np.float16, np.float64, np.uint8])
def test_order_scale_layout_and_type(device, dtype):
    pixels, mean, std = frame("rgb", 7, 5), np.array([-1, -2, -3]), np.array([1, 2, 4])
    context = echo(device, (5, 7, 3), dtype, channels="bgr", scale=0.5, mean=mean, std=std)
    np.testing.assert_array_equal(seen(context, [pixels]), ((pixels[..., ::-1] / 2 - mean) / std).astype(dtype))


def test_grey_in_three_channels_and_pixels_that_lie_apart():
    pixels = frame("rgb", 2 * WIDTH, HEIGHT)[:, ::2]
    np.testing.assert_array_equal(seen(echo(channels="grey"), [pixels])[0], [Image.fromarray(pixels).convert("L")] * 3)


def test_a_context_follows_changes_of_size_palette_and_kind(device):
    context = echo(device)
    for form, size in itertools.product(["rgb", "palette"], [*SIZES[:3], SIZES[0]]):
        np.testing.assert_array_equal(
            seen(context, [frame(form, *size)], form), seen(echo(), [frame(form, *size)], form)
        )
    context.set_image("x", frame("grey", *SIZES[0]), "bgr", palette=np.full((256, 4), [1, 2, 3, 4], np.uint8))
    context.run()
    np.testing.assert_array_equal(context.output("y")[0, :, 0, 0], [3, 2, 1])
    context.set_input("x", np.zeros((1, 3, HEIGHT, WIDTH), np.float32))
    context.run()
    assert not context.output("y").any()
    with pytest.raises(kilnrt.InputError, match="holds no images"):
        context.image_region("x")


def test_a_model_that_is_specialised_on_first_use_takes_images(device):
    nodes = [helper.make_node("ReduceSum", ["x", "axes"], ["y"], keepdims=0)]
    model = save_model(Path("m.onnx"), nodes, {"x": [1, 3, 5, 7], "axes": (np.int64, ["count"])}, ["y"])
    context, pixels = kilnrt.Context(kilnrt.build(model, device=device, effort=0, scale=1)), frame("rgb", 7, 5)
    context.set_input("axes", [0, 1])
    np.testing.assert_array_equal(seen(context, [pixels]), pixels.sum(2))


@pytest.mark.parametrize("fit", FITS)
@pytest.mark.parametrize("resampling", FILTERS)
def test_the_region_says_where_each_position_came_from(resampling, fit):
    context = echo(filter=resampling, resize=fit)
    places = [np.dstack([*np.indices(size)[::-1], np.ones(size)]).astype(np.uint8) for size in [(90, 250), (200, 170)]]
    for index, got in enumerate(seen(context, places)):
        left, top, width, height = context.image_region("x", index)
        for x, y in [(12, 5), (21, 12)]:
            centre = [left + (x + 0.5) / WIDTH * width, top + (y + 0.5) / HEIGHT * height]
            assert got[:2, y, x] + 0.5 == pytest.approx(centre, abs=1)


@pytest.mark.parametrize(
    ("image", "settings", "message"),
    [
        (np.zeros((1, 65536), np.uint8), {}, "65536x1.*scale it down"),
        (np.zeros((0, 4), np.uint8), {}, "no pixels"),
        (np.zeros((4, 4), np.uint8), {"order": "nv12"}, "3 rows for every 2"),
        (np.zeros((4, 4), np.uint8), {"palette": np.zeros((257, 3), np.uint8)}, "1 to 256 colours"),
        (np.zeros((4, 4, 3), np.uint8), {"palette": PALETTE}, "a palette goes with"),
        ("missing.png", {}, "missing.png"),
    ],
)
def test_images_that_are_refused(image, settings, message):
    with pytest.raises(kilnrt.InputError, match=f'input "x".*{message}'):
        echo().set_image("x", image, **settings)


def test_bytes_for_floats_point_to_set_image(kiln):
    with pytest.raises(kilnrt.InputError, match="set_image"):
        echo().set_input("x", np.zeros((HEIGHT, WIDTH, 3), np.uint8))
    np.save("x.npy", np.zeros((1, 1, 16, 16), np.uint8))
    assert "set_image" in kiln("run", DIGITS, "--input", "x.npy", status=2).stderr


def test_a_plan_holds_the_kernel(kiln):
    nodes = [helper.make_node("Identity", ["x"], ["y"])]
    model = save_model(Path("m.onnx"), nodes, {"x": [1, 3, 5, 7]}, ["y"])
    kiln("build", model, "-o", "m.plan", "--device", "cpu", "--effort", 0, "--arch", "sm_80")
    assert b"kiln_preprocess" in Path("m.plan").read_bytes()


@pytest.mark.large
def test_the_opencv_example(kiln):
    root, libraries = DEMO.parents[1], kiln.path.parents[1] / "lib"
    flags = [f"-I{root}/include", "-I/usr/include/opencv4", f"-L{libraries}", f"-Wl,-rpath,{libraries}"]
    linked = ["-lkiln", "-lopencv_imgcodecs", "-lopencv_core"]
    subprocess.run(["g++", "-std=c++20", root / "examples/opencv.cpp", *flags, *linked, "-o", "example"], check=True)
    lines = subprocess.check_output(["./example", DIGITS, DEMO / "seven.png"], text=True).splitlines()
    assert lines[0].endswith("class 7")
    assert len(lines) == 2
