"""Arrays as NumPy and people save them."""

import zipfile
from pathlib import Path

import numpy as np
import pytest
from models import CPU, assert_same, echo_model, normal, save_model, saved_outputs
from onnx import helper


@pytest.mark.parametrize("code", ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8"])
def test_every_type_comes_back(kiln, code):
    x = np.arange(6).reshape(2, 3).astype(code)
    assert_same(saved_outputs(kiln, echo_model(Path("m.onnx"), [2, 3], code), *CPU, inputs={"x": x}), {"y": x}, 0)


@pytest.mark.parametrize("shape", [(), (5,), (0, 3), (1,) * 8])
def test_every_rank_comes_back(kiln, shape):
    x = np.asarray(normal(*shape))
    assert_same(saved_outputs(kiln, echo_model(Path("m.onnx"), list(shape)), *CPU, inputs={"x": x}), {"y": x}, 0)


def write_second_version(x):
    with Path("x.npy").open("wb") as file:
        np.lib.format.write_array(file, x, (2, 0))


def write_zip64(x):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(zipfile, "ZIP64_LIMIT", 16)
        np.savez("x.npz", x=x)


@pytest.mark.parametrize(
    ("write", "words"),
    [
        (lambda x: np.savez_compressed("x.npz", x=x), "--inputs x.npz"),
        (write_zip64, "--inputs x.npz"),
        (lambda x: np.save("x.npy", x), "--input x=x.npy"),
        (lambda x: np.save("a=b.npy", x), "--input a=b.npy"),
        (lambda x: np.save("x.npy", np.asfortranarray(x)), "--input x.npy"),
        (lambda x: np.save("x.npy", x.astype(">f4")), "--input x.npy"),
        (write_second_version, "--input x.npy"),
        (lambda x: x.tofile("x.bin"), "--input x=x.bin"),
    ],
    ids=["deflated", "zip64", "npy", "equals sign", "Fortran order", "big-endian", "version 2", "raw"],
)
def test_each_form_gives_the_same_elements(kiln, write, words):
    x = normal(2, 3, 5)
    write(x)
    assert_same(saved_outputs(kiln, echo_model(Path("m.onnx"), ["n", 3, 5]), *CPU, *words.split()), {"y": x}, 0)


def test_saved_archives_are_sound_and_can_be_read_back(kiln):
    model = save_model(Path("m.onnx"), [helper.make_node("Neg", ["x"], ["y"])], {"x": [3]}, ["y"])
    np.save("x.npy", normal(3))
    kiln("run", model, *CPU, "--input", "x.npy", "--save", "y.npz")
    with zipfile.ZipFile("y.npz") as archive:
        assert archive.testzip() is None
    back = save_model(Path("m.onnx"), [helper.make_node("Neg", ["y"], ["x"])], {"y": [3]}, ["x"])
    assert_same(saved_outputs(kiln, back, *CPU, "--inputs", "y.npz"), {"x": normal(3)}, 0)


def test_no_changed_byte_of_an_archive_changes_the_answer(kiln):
    model, x = echo_model(Path("m.onnx"), [4]), normal(4)
    np.savez_compressed("x.npz", x=x)
    content = Path("x.npz").read_bytes()
    want = kiln("run", model, *CPU, "--inputs", "x.npz").stdout
    for place in range(0, len(content), 2):
        Path("x.npz").write_bytes(content[:place] + b"\xff" + content[place + 1 :])
        done = kiln("run", model, *CPU, "--inputs", "x.npz", status=None)
        assert (done.returncode, done.stdout) in [(0, want), (2, "")]


def test_names_in_any_script(kiln):
    source, result = "入力/x=0", 'résumé "1"'
    model = save_model(Path("модель.onnx"), [helper.make_node("Neg", [source], [result])], {source: [2]}, [result])
    assert_same(saved_outputs(kiln, model, *CPU, inputs={source: normal(2)}), {result: -normal(2)}, 0)
    assert kiln.json("inspect", model)["outputs"][0]["name"] == result


def test_a_network_without_inputs_takes_an_empty_archive(kiln):
    model = save_model(Path("m.onnx"), [helper.make_node("Neg", ["w"], ["y"])], {}, ["y"], {"w": normal(3)})
    assert_same(saved_outputs(kiln, model, *CPU, inputs={}), {"y": -normal(3)}, 0)
