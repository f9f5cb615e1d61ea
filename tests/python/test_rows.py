"""Rows as Ray's workers run them, with no Ray."""

from pathlib import Path

import kilnrt
import numpy as np
import pytest
from kilnrt._rows import RowRunner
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
