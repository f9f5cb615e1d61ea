"""TensorFlow's files, with no TensorFlow. tests/with_tensorflow compares the operators with its own."""

import json
import os
import re
import zipfile
from pathlib import Path

import kilnrt
import numpy as np
import pytest
from models import saved_outputs
from tf_graphs import Graph, binary, save_checkpoint, text

RANDOM = np.random.default_rng(0)
IMAGE = RANDOM.normal(size=(2, 5, 6, 3)).astype(np.float32)
FILTERS = RANDOM.normal(size=(3, 3, 3, 8)).astype(np.float32)
BIAS = RANDOM.normal(size=8).astype(np.float32)
ROWS, WEIGHTS = IMAGE[0, :, 0], FILTERS[0, 0]


def run(kiln, model, feed, *options):
    return saved_outputs(kiln, model, "--effort", 0, *options, inputs=feed)


def refusal(kiln, model, *options):
    return kiln("build", model, "-o", "m.plan", "--device", "cpu", "--effort", 0, *options, status=2).stderr


def saved(graph, name="model.pb"):
    Path(name).write_bytes(binary(graph.message()))
    return name


def close(got, want):
    np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-5)


def convolved(image):
    padded = np.pad(image, [(0, 0), (1, 1), (1, 1), (0, 0)])
    return np.einsum("nhwcij,ijcf->nhwf", np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (1, 2)), FILTERS)


def convolution(g, x, filters):
    return g.Conv2D(g.Pad(x, [[0, 0], [1, 1], [1, 1], [0, 0]]), filters, strides=[1, 1, 1, 1], padding="VALID")


def frozen():
    g = Graph()
    x = g.BiasAdd(convolution(g, g.input("image", [None, 5, 6, 3]), FILTERS), BIAS)
    x = g.FusedBatchNormV3(x, BIAS, BIAS, BIAS, BIAS**2, epsilon=0.25, is_training=False)
    x = g.Relu(x, name="features")
    rows = g.Pack(g.StridedSlice(g.Shape(x), [0], [1], [1], shrink_axis_mask=1), -1)
    g.Reshape(g.Mean(x, [1]), rows, name="flat")
    features = np.maximum(convolved(IMAGE) / np.sqrt(BIAS**2 + 0.25) * BIAS + BIAS, 0)
    return g, features


def test_a_frozen_graph(kiln, device):
    g, features = frozen()
    got = run(kiln, saved(g), {"image": IMAGE}, "--device", device)
    assert list(got) == ["flat"]
    close(got["flat"], features.mean(1).reshape(2, -1))


def test_padding_bias_norm_and_layout_leave_one_layer(kiln):
    kiln("build", saved(frozen()[0]), "-o", "m.plan", "--output", "features:0", "--device", "cpu", "--effort", 0)
    report = kiln.json("inspect", "m.plan")
    assert [layer["op"] for layer in report["tunings"][0]["layers"]] == ["Conv"]
    assert report["outputs"] == [{"name": "features", "type": "f32", "shape": ["batch", 5, 6, 8]}]


@pytest.mark.parametrize(
    "spell",
    [
        lambda words: words.encode(),
        lambda words: b"\xef\xbb\xbf# edited\r\n" + words.replace("\n", "\r\n").encode(),
        lambda words: (
            re.sub(r"(i: \d\n){4}", "i: [1, 1, 1, 1]; ", words).replace(" {", ": <").replace("}", ">").encode()
        ),
    ],
    ids=["plain", "Windows", "compact"],
)
def test_the_text_form_and_names_with_a_port(spell):
    g, features = frozen()
    engine = kilnrt.build(spell(text(g.message())), outputs=["features:0"], shapes={"image:0": IMAGE.shape}, effort=0)
    close(engine.run({"image:0": IMAGE})["features"], features)


def test_any_tensor_can_be_the_input(kiln):
    g = Graph()
    g.Relu(g.Cast(g.DecodeJpeg(np.array([b"a picture"])), DstT=np.dtype("f4"), name="pixels"), name="y")
    assert "--shape NAME=" in refusal(kiln, saved(g))
    close(run(kiln, "model.pb", {"pixels:0": ROWS}, "--shape", "pixels=5x3")["y"], np.maximum(ROWS, 0))


def test_resizing_and_transposed_convolution(kiln, device):
    g = Graph()
    x = g.input("image", [None, 5, 6, 3])
    g.ResizeNearestNeighbor(x, [10, 12], half_pixel_centers=True, name="nearest")
    g.ResizeBilinear(x, [5, 12], name="legacy")
    filters = FILTERS[:2, :2].swapaxes(2, 3).copy()
    g.Conv2DBackpropInput([9, 12], filters, x, strides=[1, 2, 2, 1], padding="SAME", name="grown")
    got = run(kiln, saved(g), {"image": IMAGE}, "--device", device)
    close(got["nearest"], IMAGE.repeat(2, 1).repeat(2, 2))
    close(got["legacy"][:, :, 1::2], (IMAGE + IMAGE[:, :, [1, 2, 3, 4, 5, 5]]) / 2)
    close(got["grown"], np.einsum("nhwc,ijfc->nhiwjf", IMAGE, filters).reshape(2, 10, 12, 8)[:, :9])


def in_training():
    """A layer with dropout as TensorFlow 1 wrote it, a loss by hand, an accuracy, an optimiser and a saver."""
    g = Graph()
    x, labels, keep = g.input("x", [None, 3]), g.input("Placeholder", [None, 8]), g.input("keep_prob", [])
    weights, bias = g.variable("weights", [3, 8]), g.variable("bias", [8])
    noise = g.Add(g.Mul(g.RandomUniform(g.Shape(x), dtype=np.dtype("f4")), g.Sub(1.0, 0.0)), 0.0)
    x = g.Mul(g.RealDiv(x, keep), g.Floor(g.Add(keep, noise)))
    y = g.Softmax(g.Add(g.MatMul(x, g.Identity(weights)), bias, name="logits"))
    g.Mean(g.Mul(labels, g.Log(y)), [0, 1], name="loss")
    g.Equal(g.ArgMax(y, 1), g.ArgMax(labels, 1), name="correct")
    g.ApplyGradientDescent(weights, 0.1, g.MatMul(x, y, transpose_a=True, name="gradients/logits_grad/MatMul"))
    g.SaveV2(g.input("save/filename", [], "S"), weights, bias)
    save_checkpoint(Path("run/model.ckpt-7"), {"weights": WEIGHTS, "bias": BIAS})
    Path("run/checkpoint").write_text('model_checkpoint_path: "C:\\\\elsewhere\\\\model.ckpt-7"\n')
    Path("run/model.ckpt-7.meta").write_bytes(binary(g.meta()))
    scores = np.exp(ROWS @ WEIGHTS + BIAS)
    return g, y, scores / scores.sum(1, keepdims=True)


def test_a_checkpoint_without_its_training(kiln, device):
    _, name, want = in_training()
    got = run(kiln, "run/model.ckpt-7.meta", {"x": ROWS}, "--set", "keep_prob=1", "--device", device)
    assert list(got) == [name]
    close(got[name], want)


@pytest.mark.parametrize(
    "path",
    ["run", "run/checkpoint", "run/model.ckpt-7", "run/model.ckpt-7.index", "run/model.ckpt-7.data-00001-of-00002"],
)
def test_the_ways_to_name_a_checkpoint(path):
    g, name, want = in_training()
    for model, weights in ((path, None), (saved(g), path)):
        close(kilnrt.build(model, weights=weights, constants={"keep_prob": 1}, effort=0).run(ROWS)[name], want)


def test_inspect_lists_the_likely_ends_of_what_cannot_be_built_yet(kiln):
    g, name, _ = in_training()
    report = kiln.json("inspect", saved(g))
    assert [end["name"] for end in report["likely_inputs"]] == ["x", "keep_prob"]
    assert report["likely_outputs"] == [{"name": name, "op": "Softmax"}]
    assert "--set keep_prob=1" in report["obstacle"]


def test_what_is_missing_is_named(kiln):
    g, name, _ = in_training()
    assert "--set keep_prob=1" in refusal(kiln, "run")
    assert "--set keep_prob=1" in refusal(kiln, "run", "--set", "keep_prob=0.5")
    assert "--weights" in refusal(kiln, saved(g), "--set", "keep_prob=1")
    assert name in refusal(kiln, "run", "--output", "scores")
    g.Sigmoid("logits", name="other")
    assert f'"{name}" and "other". Choose with --output' in refusal(kiln, saved(g), "--weights", "run")
    save_checkpoint(Path("wrong"), {"weights": WEIGHTS.T.copy()})
    assert "f32[8, 3] in the checkpoint" in refusal(kiln, "run", "--weights", "wrong", "--set", "keep_prob=1")
    Path("run/model.ckpt-7.meta").unlink()
    for path in ("run", "run/model.ckpt-7", "run/model.ckpt-7.index", "run/model.ckpt-7.data-00000-of-00002"):
        assert "weights but no graph" in refusal(kiln, path)


@pytest.mark.parametrize("functional", [False, True], ids=["Switch", "If"])
def test_a_setting_chooses_the_branch(kiln, functional):
    g = Graph()
    x, training = g.input("x", [None, 3]), g.input("is_training", [], bool)
    if functional:
        train = g.function("train", ["x"], lambda f, x: f.Unheard(x))
        g.If(training, x, then_branch=train, else_branch=g.function("infer", ["x"], lambda f, x: f.Neg(x)), name="y")
    else:
        switch = g.Switch(x, training)
        g.Merge(g.Neg(switch), g.Add(f"{switch}:1", g.Unheard(g.input("noise", None))), name="y")
    assert "--set is_training=false" in refusal(kiln, saved(g))
    assert "Unheard" in refusal(kiln, "model.pb", "--set", "is_training=true")
    close(run(kiln, "model.pb", {"x": ROWS}, "--set", "is_training=false")["y"], -ROWS)


@pytest.mark.parametrize("form", [binary, lambda message: text(message).encode()], ids=["pb", "pbtxt"])
def test_a_saved_model(kiln, device, form):
    def restore(f, variable):
        values = f.RestoreV2("prefix", np.array([b"other", b"layer/kernel"]), np.array([b"", b""]))
        return f.AssignVariableOp(variable, f.Identity(f"{values}:tensors:1"))

    g = Graph()
    x, kernel = g.input("serving_default_image", [None, 5, 6, 3]), g.variable("kernel", FILTERS.shape, "VarHandleOp")
    g.function("layer", ["x", "w"], lambda f, x, w: convolution(f, x, f.ReadVariableOp(w)))
    g.function("serve", ["x", "w"], lambda f, x, w: f.Tanh(f.Neg(f.layer(x, w), name="net/inner")))
    g.function("restore", ["prefix", "v"], lambda f, _, variable: restore(f, variable))
    y = g.StatefulPartitionedCall(x, kernel, f="serve", name="StatefulPartitionedCall")
    g.StatefulPartitionedCall(g.input("saver_filename", [], "S"), kernel, f="restore")
    save_checkpoint(Path("saved/variables/variables"), {"other": -FILTERS, "layer/kernel": FILTERS})
    Path("saved", "saved_model.pb" if form is binary else "saved_model.pbtxt").write_bytes(
        form(g.saved_model({"image": x}, {"scores": y}))
    )
    got = run(kiln, "saved", {"image": IMAGE}, "--device", device, "--output", "scores", "--output", "net/inner")
    close(got["scores"], np.tanh(-convolved(IMAGE)))
    close(got["net/inner"], -convolved(IMAGE))


def test_check_lists_every_unsupported_node(kiln):
    g = Graph()
    x = g.FFT(g.input("x", [None, 4, 4, 4]), name="first")
    x = g.MaxPool(g.Relu(x), ksize=[1] * 4, strides=[1] * 4, padding="SAME", data_format="NCHW_VECT_C", name="second")
    x = g.PartitionedCall(
        g.Relu(x, novelty=1, name="third"), f=g.function("f", ["x"], lambda f, x: f.Svd(x, name="fourth")), name="call"
    )
    g.Relu(g.Qr(x, name="fifth"))
    report = json.loads(kiln("check", saved(g), "--json", status=1).stdout)
    assert [each["node"] for each in report["unsupported"]] == ["first", "second", "third", "call/fourth", "fifth"]


def test_files_that_only_keras_reads_are_refused(kiln):
    Path("model.h5").write_bytes(b"\x89HDF\r\n\x1a\n" + bytes(100))
    with zipfile.ZipFile("model.keras", "w") as archive:
        for name in ("metadata.json", "config.json", "model.weights.h5"):
            archive.writestr(name, "{}")
    for name in ("model.h5", "model.keras"):
        assert all(word in refusal(kiln, name) for word in ("kilnrt.build", "SavedModel"))


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ('node { name: "a" op: "Relu" input: "a" }', "cycle"),
        ('node { name: "a" op: "Relu" input: "b" }', 'reads "b", which no node makes'),
        ('node { name: "a" op: "NoOp" } node { name: "a" op: "NoOp" }', "two nodes"),
        ('node {\n name: "a"\n inptu: "b" }', 'line 3: there is no field "inptu"'),
        ('node { name: "a" op: "Rel', "ends too early"),
        ("node { attr { value { " + "list { " * 100, "nested too deeply"),
    ],
)
def test_broken_text(words, cause):
    with pytest.raises(kilnrt.InputError, match=cause):
        kilnrt.Network.load(words.encode())


def test_a_plan_does_not_replace_a_file_of_the_checkpoint(kiln):
    in_training()
    for name in ("run/model.ckpt-7.meta", "run/model.ckpt-7.index", "run/model.ckpt-7.data-00000-of-00002"):
        assert "being read" in kiln("build", "run", "-o", name, "--set", "keep_prob=1", status=2).stderr


def test_the_documented_operators_take_any_operands_without_harm():
    page = (
        (Path(__file__).parents[2] / "docs/tensorflow.md").read_text().partition("| Layers |")[2].partition("\n\n")[0]
    )
    operators = set(re.findall(r"[,|] ([A-Z]\w+)(?=,| \(| \|\n| \|$)", f"| {page}")) - {"V3"}
    assert len(operators) > 150
    random = np.random.default_rng(0)
    operands = [
        "image",
        "rows",
        0,
        1,
        -1,
        0.5,
        [1],
        [2, 2],
        [0, -9, 2**31 - 1, 1],
        [[0, 1], [1, 0]],
        FILTERS,
        BIAS,
        True,
    ]
    windows = {"strides": [1, 2, 2, 1], "padding": "SAME", "ksize": [1, 3, 3, 1]}
    for op in sorted(operators):
        for count in [0, *random.integers(1, 6, int(os.environ.get("KILN_TRIES", 4)))]:
            g = Graph()
            g.input("image", [None, 5, 6, 3]), g.input("rows", [None, 3], np.int32)
            chosen = [operands[i] for i in random.integers(len(operands), size=count)]
            getattr(g, op)(*chosen, name="y", **(windows if "Conv" in op or "Pool" in op else {}))
            try:
                kilnrt.Network.load(binary(g.message()), outputs=["y"])
            except kilnrt.InputError as error:
                assert "the operator is not supported" not in str(error)


def test_functions_that_never_end():
    g = Graph()
    g.function("again", ["x"], lambda f, x: f.again(x))
    g.again(g.input("x", [1]))
    with pytest.raises(kilnrt.InputError, match="must not call itself"):
        kilnrt.Network.load(binary(g.message()))


@pytest.mark.parametrize("file", ["meta", "index", "data-00000-of-00002"])
def test_damaged_files_of_a_checkpoint(file):
    in_training()
    path = Path(f"run/model.ckpt-7.{file}")
    whole = path.read_bytes()
    flipped = whole[:20] + bytes([whole[20] ^ 1]) + whole[21:]
    for damaged in [whole[: len(whole) // 2], whole[:-1], *[flipped][: file != "meta"]]:
        path.write_bytes(damaged)
        with pytest.raises(kilnrt.InputError, match="damaged"):
            kilnrt.Network.load("run", constants={"keep_prob": 1})


def test_no_changed_byte_gets_past_a_clear_error():
    whole = binary(frozen()[0].message())
    random, refused = np.random.default_rng(0), 0
    for _ in range(300):
        damaged = bytearray(whole)
        damaged[random.integers(len(whole))] = random.integers(256)
        try:
            kilnrt.Network.load(damaged)
        except kilnrt.InputError:
            refused += 1
    assert refused > 50
