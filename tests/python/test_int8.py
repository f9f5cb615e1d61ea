"""--precision int8: calibration, the choice of layers, saved ranges and bad samples."""

import logging
import subprocess
from pathlib import Path

import kilnrt
import numpy as np
import pytest
from models import expected, save_model, saved_outputs
from onnx.helper import make_node
from PIL import Image

# Estimates rather than timings, so that the same layers are chosen on every machine. A GPU gains only on large batches.
INT8 = ("--precision", "int8", "--effort", 0)
RANDOM = np.random.default_rng(0)
SAMPLES, FRESH = ({"x": RANDOM.standard_normal((count, 3, 32, 32), np.float32)} for count in (18, 2))


class Network:
    def __init__(self):
        self.nodes, self.weights, self.random = [], {}, np.random.default_rng(1)

    def add(self, op, name, *inputs, **attributes):
        self.nodes.append(make_node(op, inputs, [name], name, **attributes))
        return name

    def constant(self, value):
        self.weights[name := f"c{len(self.weights)}"] = value
        return name

    def normal(self, *shape, fan=1):
        return self.constant(self.random.standard_normal(shape, np.float32) / np.float32(fan**0.5))

    def conv(self, name, x, channels, filters, size=1, activation="Relu", stride=1, group=1):
        fan = channels // group * size * size
        weights = self.normal(filters, channels // group, size, size, fan=fan / 2), self.normal(filters, fan=25)
        y = self.add("Conv", name, x, *weights, pads=[size // 2] * 4, strides=[stride] * 2, group=group)
        return self.add(activation, f"{name}/out", y) if activation else y

    def save(self, outputs, shape):
        return save_model(Path("m.onnx"), self.nodes, {"x": list(shape)}, outputs, self.weights)


def detector(shape=("batch", 3, 32, 32)):
    """Residuals, a shortcut, pooling, upsampling, a Concat, a depthwise layer and a head."""
    net = Network()
    stem = net.conv("stem", "x", 3, 128, 3)
    block = net.conv("expand", net.conv("reduce", stem, 128, 64), 64, 128, 1, "LeakyRelu")
    joined = net.add("Add", "joined", block, stem)
    wide = net.conv("wide", joined, 128, 256, 3, None, 2)
    deep = net.add("Relu", "deep", net.add("Add", "sum", wide, net.conv("shortcut", joined, 128, 256, 1, None, 2)))
    pooled = net.add("MaxPool", "pooled", net.conv("side", deep, 256, 128), kernel_shape=[3, 3], pads=[1] * 4)
    up = net.add("Resize", "up", pooled, "", net.constant(np.float32([1, 1, 2, 2])))
    neck = net.conv("neck", net.add("Concat", "both", up, joined, axis=1), 256, 256)
    head = net.conv("head", net.conv("depthwise", neck, 256, 256, 3, group=256), 256, 128, 1, "Sigmoid")
    return net.save([head, net.conv("boxes", neck, 256, 4, 1, None)], shape)


def perceptron(change=lambda net, x: x):
    net, x = Network(), "x"
    for i in range(4):
        x = net.add("MatMul", f"layer{i}", x, net.normal(512, 512, fan=256))
        x = net.add("Relu", f"layer{i}/out", x) if i < 3 else x
        x = change(net, x) if i == 1 else x
    np.savez("samples.npz", x=np.random.default_rng(2).standard_normal((256, 512), np.float32))
    return net.save([x], ("batch", 512))


def relative_error(got, want):
    return max(np.linalg.norm(got[name] - want[name]) / np.linalg.norm(want[name]) for name in want)


def on(device):
    return "--device", device, *(["--dim", "batch=1:256:256"] if device == "cuda" else [])


def built(kiln, *words, device="cpu", plan="m.plan"):
    """Gives the choice for each product, and the layers."""
    kiln("build", "m.onnx", "-o", plan, *INT8, *on(device), *words)
    report = kiln.json("inspect", plan, "--device", device)
    return {each["nodes"][0]: each["choice"] for each in report["int8"]}, report["tunings"][0]["layers"]


@pytest.fixture
def calibrated():
    np.savez("samples.npz", **SAMPLES)
    return "--calibrate", "samples.npz"


def test_tensors_stay_bytes_between_layers_and_the_answers_stay_near(kiln, device, calibrated):
    model = detector()
    choices, layers = built(kiln, *calibrated, device=device)
    thin = {"stem", "depthwise", "boxes"}
    assert choices == {name: "thin" if name in thin else "int8" for name in choices}
    assert len(choices) == 10
    stored = {node: layer["output"].split("[")[0] for layer in layers for node in layer["nodes"]}
    assert [stored[name] for name in ("stem", "reduce", "expand", "side", "pooled", "up")] == ["u8", "u8", *["i8"] * 4]
    assert not [layer for layer in layers if layer["op"] == "Identity" and "8[" in layer["output"]]
    got = saved_outputs(kiln, "m.plan", "--device", device, inputs=FRESH)
    assert 1e-4 < relative_error(got, expected(model, FRESH)) < 0.04


def test_a_cpu_that_builds_for_a_gpu_chooses_for_that(kiln):
    """One row is worth bytes on a CPU. On a GPU the launch that rounds the input costs more than they save."""
    net = Network()
    net.save([net.add("MatMul", "only", "x", net.normal(256, 256))], (1, 256))
    np.savez("samples.npz", x=SAMPLES["x"].reshape(-1, 256))
    assert built(kiln, "--calibrate", "samples.npz")[0] == {"only": "int8"}
    assert built(kiln, "--calibrate", "samples.npz", "--arch", "sm_86")[0] == {"only": "slower"}


def test_one_plan_takes_other_sizes(kiln, device, calibrated):
    model = detector(("batch", 3, "side", "side"))
    choices, _ = built(kiln, *calibrated, "--dim", "side=2:32:64", device=device)
    assert choices["wide"] == "int8"
    odd = {"x": FRESH["x"][:1, :, :10, :10]}
    assert relative_error(saved_outputs(kiln, "m.plan", "--device", device, inputs=odd), expected(model, odd)) < 0.04


def test_an_input_with_outliers_stays_in_floats(kiln):
    gains = np.ones(512, np.float32)
    gains[0] = 3000
    perceptron(lambda net, x: net.add("Mul", "spiked", net.add("Tanh", "bent", x), net.constant(gains)))
    choices, _ = built(kiln, "--calibrate", "samples.npz")
    assert choices["layer2"] == "outliers"
    assert choices["layer0"] == "int8"


def two_branches():
    """`x` has a product to itself, and shares another with `h`, which is a thousand times larger."""
    net, x = Network(), SAMPLES["x"].reshape(-1, 512)
    both = net.add("MatMul", "both", net.add("Concat", "joined", "x", "h", axis=1), net.normal(1024, 512))
    outputs = [net.add("MatMul", "own", "x", net.normal(512, 512)), both]
    samples = {"x": x, "h": x[::-1] * 1000}
    np.savez("samples.npz", **samples)
    shapes = {name: ["batch", 512] for name in samples}
    return save_model(Path("m.onnx"), net.nodes, shapes, outputs, net.weights), samples


def test_a_shared_scale_spoils_no_other_product(kiln):
    model, samples = two_branches()
    assert built(kiln, "--calibrate", "samples.npz")[0] == {"both": "outliers", "own": "int8"}
    assert relative_error(saved_outputs(kiln, "m.plan", inputs=samples), expected(model, samples)) < 0.02


def test_diff_blames_the_bytes_of_a_tensor_that_stays_in_floats_too(kiln):
    net = Network()
    net.save([net.add("MatMul", "own", "x", net.normal(512, 512)), net.add("Tanh", "other", "x")], (108, 512))
    np.savez("in.npz", x=SAMPLES["x"].reshape(-1, 512))
    Path("r.txt").write_text('kiln ranges 1\n-4 4 4000 - "x"\nend\n')
    said = kiln("diff", "m.onnx", *INT8, "--device", "cpu", "--ranges", "r.txt", "--inputs", "in.npz", status=1).stdout
    assert 'int8_rounding in node "own"' in said


def test_a_large_error_gets_a_warning(kiln):
    perceptron(lambda net, x: net.add("Sin", "wave", net.add("Mul", "fast", x, net.constant(np.float32(30)))))
    words = ("build", "m.onnx", "-o", "m.plan", *INT8, "--device", "cpu", "--calibrate", "samples.npz")
    assert "warning: INT8 changes the outputs" in kiln(*words).stderr
    assert "warning" not in kiln(*words, "--tolerance", 0.1).stderr


def test_a_tolerance_gives_up_layers_until_it_holds(kiln, device):
    model, x = perceptron(), dict(np.load("samples.npz"))
    want = expected(model, x)["layer3"]

    def given_up_and_error(tolerance):
        choices, _ = built(kiln, "--calibrate", "samples.npz", "--tolerance", tolerance, device=device)
        got = saved_outputs(kiln, "m.plan", "--device", device, inputs=x)["layer3"]
        error = np.abs(got - want).max() / np.abs(want).max()
        assert error <= tolerance
        return list(choices.values()).count("tolerance"), error

    count, error = given_up_and_error(0.2)
    assert count == 0
    assert 0 < given_up_and_error(1.25 * error)[0] < 4  # The search aims at 0.7 of the tolerance.
    assert given_up_and_error(0.002)[0] == 4


def test_a_pinned_layer_stays_in_fp32(kiln):
    perceptron()
    choices, _ = built(kiln, "--calibrate", "samples.npz", "--keep-fp32", "layer1")
    assert list(choices.values()) == ["int8", "kept", "int8", "int8"]


def test_diff_calls_it_rounding_and_shows_the_choices(kiln, device, calibrated):
    np.savez("in.npz", **FRESH)
    words = ("diff", detector(), *INT8, *calibrated, *on(device), "--inputs", "in.npz")
    report = kiln.json(*words)
    assert report["ok"]
    reading = next(each for each in report["tensors"] if each["name"] == "stem/out")  # Two readers: never fused away.
    assert (reading["dtype"], reading["verdict"]) == ("u8", "rounding")
    assert 0 < reading["error"] < 0.25
    assert sum(each["int8"] for each in report["int8"]) == 7

    np.savez("in.npz", x=FRESH["x"] * 3)
    said = kiln(*words, status=1).stdout
    assert 'int8_rounding in node "stem"' in said
    assert "saturate" in said
    assert "too few channels" in said


def test_saved_ranges_give_the_same_plan(kiln, calibrated):
    detector()
    built(kiln, *calibrated, "--save-ranges", "r.txt")
    text = Path("r.txt").read_text()
    for variant in (text, "\ufeff" + text.replace("\n", " \r\n") + "\r\n"):
        Path("r.txt").write_bytes(variant.encode())
        built(kiln, "--ranges", "r.txt", plan="again.plan")
        assert Path("again.plan").read_bytes() == Path("m.plan").read_bytes()


def test_ranges_of_the_first_format_are_followed(kiln):
    net = Network()
    eye = net.constant(np.eye(512, dtype=np.float32))
    net.save([net.add("MatMul", "b", net.add("Relu", "r", net.add("MatMul", "a", "x", eye)), eye)], (512, 512))
    lines = ['-4 4 4 - "x"', '-4 4 0 outliers "a"', '0 4 2.55 - "r"', '0 4 0 - "b"']
    Path("r.txt").write_text("\n".join(["kiln ranges 1", *lines, "end"]))
    assert built(kiln, "--ranges", "r.txt")[0] == {"a": "outliers", "b": "int8"}
    x = np.resize(np.float32([-1, 0.123, 1.007, 3]), (512, 512))
    got = saved_outputs(kiln, "m.plan", inputs={"x": x})["b"]
    np.testing.assert_allclose(got[0, :4], [0, 0.12, 1.01, 2.55], 1e-5)


def test_a_verdict_reaches_the_product_behind_a_bias(kiln):
    net = Network()
    net.save([net.conv("second", net.conv("first", "x", 64, 64, 3), 64, 64, 3, None)], (1, 64, 32, 32))
    lines = ['-4 4 4 outliers "x"', '0 4 4 - "first/out"', '-4 4 0 tolerance "second"']
    Path("r.txt").write_text("\n".join(["kiln ranges 1", *lines, "end"]))
    assert built(kiln, "--ranges", "r.txt")[0] == {"first": "int8", "second": "tolerance"}
    said = kiln("build", "m.onnx", "-o", "m.plan", *INT8, "--device", "cpu", "--ranges", "r.txt").stderr
    assert '"x" is no product\'s result' in said


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda text: text[: text.rindex("end")], "cut short"),
        (lambda text: text.replace("ranges 1", "ranges 2"), "later format"),
        (lambda text: text.replace(" - ", " maybe ", 1), '"maybe" is no verdict'),
        (lambda text: text.replace("tensor\n", "tensor\nnan 1 1 - x\n"), "line 3"),
        (lambda text: text.replace('"x"', "x"), "line 3"),
        (lambda text: text.replace('"x"', '"x" # mine'), "line 3"),
        (lambda text: text.replace("layer", "other"), "another model"),
        (lambda _: "1 2 3", "no file of ranges"),
    ],
)
def test_bad_ranges_are_refused(kiln, spoil, message):
    perceptron()
    built(kiln, "--calibrate", "samples.npz", "--save-ranges", "r.txt")
    Path("r.txt").write_text(spoil(Path("r.txt").read_text()))
    complaint = kiln("build", "m.onnx", "-o", "m.plan", *INT8, "--ranges", "r.txt", status=2).stderr
    assert "r.txt" in complaint
    assert message in complaint


def test_saving_ranges_replaces_no_other_file(kiln, calibrated):
    before = detector().read_bytes()
    assert (
        "no file of ranges"
        in kiln("build", "m.onnx", "-o", "m.plan", *INT8, *calibrated, "--save-ranges", "m.onnx", status=2).stderr
    )
    assert Path("m.onnx").read_bytes() == before
    words = ("build", "m.onnx", "-o", "m.plan", *INT8, *calibrated, "--save-ranges")
    assert "a file of its own" in kiln(*words, "./m.plan", status=2).stderr
    said = kiln(*words, "nowhere/r.txt", status=2).stderr
    assert "nowhere/r.txt" in said
    assert "calibrated" not in said


def pictures(count, folder="pictures", colour=None):
    Path(folder).mkdir()
    for number in range(count):
        pixels = np.random.default_rng(number).integers(0, 256, (32, 32, 3), np.uint8)
        Image.fromarray(pixels if colour is None else np.full_like(pixels, colour)).save(f"{folder}/{number}.png")
    return folder


def test_bad_samples_are_named(kiln):
    def said(*words, status=2):
        return kiln("build", "m.onnx", "-o", "m.plan", *INT8, "--device", "cpu", *words, status=status).stderr

    detector((1, 3, 32, 32))
    assert "needs samples" in said()
    assert "without JPEG" in said("--calibrate", pictures(0, "none"))
    assert "constant" in said("--calibrate", pictures(20, "blank", 77), "--mean", "0.4,0.5,0.6")
    assert "3 different samples are too few" in said("--calibrate", pictures(3, "few"), status=0)
    Path("none/a.png").write_text("not a picture")
    Path("none/b.png").write_bytes(Path("few/0.png").read_bytes()[:200])
    assert "no sample" in said("--calibrate", "none")
    Path("broken.npz").write_text("not an archive")
    assert "broken.npz" in said("--calibrate", "broken.npz")


@pytest.mark.parametrize(
    ("shape", "op"),
    [((1, 2, 16, 16), "Flatten"), ((1, 16, 32, 1), "Flatten"), ((512,), "Identity"), ((1, 1), "Identity")],
)
def test_samples_are_judged_as_they_are_given(kiln, shape, op):
    def said(samples, status):
        np.savez("samples.npz", x=samples)
        words = ("build", "m.onnx", "-o", "m.plan", *INT8, "--device", "cpu", "--calibrate", "samples.npz")
        return kiln(*words, status=status).stderr

    net = Network()
    net.save([net.add("MatMul", "y", net.add(op, "flat", "x"), net.normal(int(np.prod(shape)), 512))], shape)
    x = np.random.default_rng(0).standard_normal((20, *shape), np.float32)
    assert "samples" not in said(x, 0).replace("on the samples", "")
    assert 'input "x" has NaN' in said(np.where(x > 0.5, np.nan, x), 0)
    assert "NaN or infinite all through" in said(x * np.inf, 2)
    assert "every sample is constant" in said(np.zeros_like(x) if x.size == len(x) else x * 0, 2)


def test_a_constant_input_among_others_is_named(kiln):
    _, samples = two_branches()
    np.savez("samples.npz", x=samples["x"], h=np.ones_like(samples["h"]))
    said = kiln("build", "m.onnx", "-o", "m.plan", *INT8, "--device", "cpu", "--calibrate", "samples.npz").stderr
    assert 'input "h" is constant' in said
    assert 'input "x"' not in said


def test_the_command_and_python_find_the_same_samples(kiln, caplog):
    model = detector((1, 3, 32, 32))
    np.save(Path(pictures(20), "labels.npy"), np.arange(20))
    Path("nest/inner").mkdir(parents=True)
    np.savez("nest/inner/samples.npz", **SAMPLES)
    for folder in ("pictures", "nest"):
        assert (
            "warning"
            not in kiln("build", model, "-o", "m.plan", *INT8, "--device", "cpu", "--calibrate", folder).stderr
        )
    with caplog.at_level(logging.WARNING, "kilnrt"):
        for samples in ("pictures", "nest", tuple(SAMPLES["x"][:, None])):
            kilnrt.build(model, precision="int8", calibrate=samples, device="cpu", effort=0)
    assert not caplog.text


@pytest.mark.parametrize("batch", [1, 3])
def test_a_bad_image_is_reported_once_and_skipped(kiln, batch, caplog):
    model, folder = detector((batch, 3, 32, 32)), pictures(20)
    Path(folder, "10.png").write_bytes(Path(folder, "10.png").read_bytes()[:200])
    said = kiln("build", model, "-o", "m.plan", *INT8, "--calibrate", folder, "--device", "cpu").stderr
    assert said.count("10.png") == said.count("skipped") == 1
    assert "too few" not in said
    with caplog.at_level(logging.WARNING, "kilnrt"):
        engine = kilnrt.build(
            model, precision="int8", calibrate=folder, device="cpu", effort=0, save_ranges=Path("r.txt")
        )
    assert caplog.text.count("10.png") == 1
    x = {"x": np.random.default_rng(0).random((batch, 3, 32, 32), np.float32)}
    assert relative_error(engine.run(x), expected(model, x)) < 0.04
    again = kilnrt.build(model, precision="int8", ranges="r.txt", device="cpu", effort=0)
    assert relative_error(again.run(x), engine.run(x)) == 0


@pytest.mark.large
@pytest.mark.parametrize("form", ["pictures", "archive"])
def test_ten_times_the_samples_take_no_more_memory(kiln, form):
    def peak_kilobytes(count):
        if form == "pictures":
            samples = pictures(count, f"pictures{count}")
        else:
            np.savez(samples := "samples.npz", x=np.random.default_rng(0).random((count, 3, 32, 32), np.float32))
        words = ["build", "m.onnx", "-o", "m.plan", *map(str, INT8), "--device", "cpu", "--calibrate", samples]
        words += ["--threads", "1"]  # With more, chance decides whose heap holds what.
        timed = subprocess.run(
            ["/usr/bin/time", "-f", "%M", kiln.path, *words], check=True, stderr=subprocess.PIPE, text=True
        )
        return int(timed.stderr.split()[-1])

    net = Network()
    net.save([net.conv("second", net.conv("first", "x", 3, 32, 3, stride=2), 32, 32, 3)], (1, 3, 32, 32))
    few, many = peak_kilobytes(500), peak_kilobytes(5000)
    print(f"{few} and {many} kB")
    assert many <= few + 1024  # The names of the files.
