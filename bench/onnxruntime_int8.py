"""ONNX Runtime's static INT8, as its documentation advises for x86: Q/DQ, u8 activations, i8 weights by channel."""

from __future__ import annotations

from pathlib import Path

import numpy as np
from onnxruntime import quantization


class Reader:
    def __init__(self, samples: np.ndarray) -> None:
        self.rows = iter(samples)

    def get_next(self) -> dict[str, np.ndarray] | None:
        row = next(self.rows, None)
        return None if row is None else {"input": row[None]}


def quantized_by_onnxruntime(model: Path, samples: np.ndarray, folder: Path, seven_bit_weights: bool = False) -> Path:
    """Without VNNI its sums saturate, unless the weights have seven bits."""
    prepared, quantized = folder / "prepared.onnx", folder / "quantized.onnx"
    quantization.quant_pre_process(model, prepared, skip_symbolic_shape=True)
    quantization.quantize_static(
        prepared,
        quantized,
        Reader(samples),
        per_channel=True,
        reduce_range=seven_bit_weights,
        activation_type=quantization.QuantType.QUInt8,
        weight_type=quantization.QuantType.QInt8,
    )
    return quantized
