"""Rows as Ray's workers run them, with no Ray."""

from pathlib import Path

import kilnrt
import numpy as np
import pytest
from kilnrt._rows import RowRunner
from kilnrt.ray import _as_json, _Replica, _worker_options
from models import echo_model, normal, save_model
from onnx import helper


def runner_of(model, **options):
    return RowRunner(kilnrt.build(model, device="cpu", effort=0, **options))


@pytest.mark.parametrize("batch", ["batch", 1, 4])
def test_rows_of_any_count_and_shape_come_back_in_order(batch):
    runner = runner_of(echo_model(Path("m.onnx"), [batch, "length"]))
    rows = [{"x": normal(length) + number} for number, length in enumerate([3, 5, 3, 3, 3, 5, 3, 1])]
    results = runner.run([runner.checked(row) for row in rows])
    assert [result["y"].tolist() for result in results] == [row["x"].tolist() for row in rows]


@pytest.mark.parametrize("count", [1, 5, 9])
def test_batches_keep_within_the_range_of_the_plan(count):
    runner = runner_of(echo_model(Path("m.onnx"), ["batch", 2]), dims={"batch": (4, 4, 8)})
    rows = [{"x": normal(2) + number} for number in range(count)]
    assert [result["y"].tolist() for result in runner.run(rows)] == [row["x"].tolist() for row in rows]


@pytest.mark.parametrize(
    ("values", "mention"),
    [
        ([1, 2], "by name"),
        ({"image": [1, 2]}, "there are image"),
        ({"x": [1, 2, 3]}, r"float32\[3\]"),
        ({"x": np.zeros(2)}, "float64"),
        ({"x": [[1], [2, 3]]}, "no array"),
    ],
)
def test_a_bad_row_is_refused_before_it_joins_a_batch(values, mention):
    with pytest.raises(kilnrt.InputError, match=mention):
        runner_of(echo_model(Path("m.onnx"), ["batch", 2])).checked(values)


def test_an_output_without_a_batch_is_named():
    mean = helper.make_node("ReduceMean", ["x"], ["y"], axes=[0])
    with pytest.raises(kilnrt.InputError, match='output "y"'):
        runner_of(save_model(Path("m.onnx"), [mean], {"x": ["batch", 2]}, ["y"])).run([{"x": normal(2)}] * 3)


def test_a_worker_gets_paths_that_hold_in_any_folder():
    options = _worker_options({"plugins": ["libmine.so"], "timing_cache": "times"}, gpus=0)
    assert (options["plugins"], options["timing_cache"]) == ([f"{Path.cwd()}/libmine.so"], f"{Path.cwd()}/times")
    assert _worker_options({"timing_cache": ""}, gpus=0)["timing_cache"] == ""


def test_bfloat16_becomes_json():
    bits = np.array([0x3FC0, 0x7FC0], np.uint16)
    assert _as_json(bits.view([("bfloat16", np.uint16)])) == [1.5, None]


def test_a_row_that_fails_its_run_fails_alone():
    nodes = [helper.make_node("ConstantOfShape", ["x"], ["filled"]), helper.make_node("Size", ["filled"], ["count"])]
    nodes.append(helper.make_node("Mul", ["x", "count"], ["y"]))
    engine = kilnrt.build(save_model(Path("m.onnx"), nodes, {"x": (np.int64, [2])}, ["y"]), device="cpu", effort=0)
    good, bad = _Replica(engine.plan, {"device": "cpu"}).run_apart_if_need_be([{"x": np.array(n)} for n in (3, -1)])
    assert good["y"] == 27
    assert isinstance(bad, kilnrt.InputError)
