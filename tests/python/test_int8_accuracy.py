"""Trained networks keep their answers in INT8; see bench/int8_accuracy.py."""

from pathlib import Path

import pytest
from models import MODELS

pytestmark = pytest.mark.large


def measured(kiln, case, device="cpu"):
    import int8_accuracy

    figures = getattr(int8_accuracy, case)(int8_accuracy.Bench(kiln.path, MODELS, device, Path.cwd()))
    print(figures)
    assert figures["share"] >= 0.9
    return figures


def test_fashion_mnist_loses_at_most_half_a_point(kiln, device):
    figures = measured(kiln, "fashion", device)
    assert figures["fp32"] > 88
    assert figures["int8"] >= figures["fp32"] - 0.5


def test_resnet50_agrees_with_fp32_as_often_as_onnx_runtimes_int8(kiln):
    figures = measured(kiln, "resnet50")
    assert figures["int8"] >= figures["peer"]


def test_detr_keeps_its_confident_boxes(kiln):
    figures = measured(kiln, "detr")
    assert figures["boxes"] >= 20
    assert figures["least_iou"] >= 0.9
