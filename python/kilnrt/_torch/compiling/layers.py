"""Rules for products, norms, pools, reductions and attention."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch

from .elementwise import HALVES, fixed, name_in_hand
from .movement import axis_of
from .sizes import Size
from .writer import Value, Writer, require, rule

REDUCTIONS = {"sum": "Sum", "mean": "Mean", "prod": "Prod", "amax": "Max", "amin": "Min", "max": "Max", "min": "Min"}


def spread(numbers: Any, rank: int) -> list[int]:
    """One number may stand for all spatial axes."""
    numbers = list(numbers) if isinstance(numbers, list | tuple) else [numbers]
    require(all(isinstance(number, int) for number in numbers), "its window follows an open size")
    return numbers * rank if len(numbers) == 1 else numbers


def expect_floating(x: Value) -> None:
    require(x.dtype.is_floating_point, "Kiln has it only for floating-point types")


@rule("convolution.default")
def convolution(
    w: Writer,
    x: Value,
    weight: Value,
    bias: Value | None,
    stride: Any,
    padding: Any,
    dilation: Any,
    transposed: bool,
    output_padding: Any,
    groups: int,
) -> Value:
    expect_floating(x)
    rank = len(spread(weight.shape[2:], 1))
    return w.op(
        "ConvTranspose" if transposed else "Conv",
        x,
        weight,
        bias,
        strides=spread(stride, rank),
        pads=spread(padding, rank) * 2,
        dilations=spread(dilation, rank),
        output_padding=spread(output_padding, rank) if transposed else None,
        group=spread(groups, 1)[0],
    )


@rule("mm.default", "bmm.default", "mv.default", "dot.default")
def product(w: Writer, a: Value, b: Value) -> Value:
    return w.op("MatMul", a, b)


@rule("addmm.default", "baddbmm.default", "addmv.default")
def product_with_bias(w: Writer, bias: Value, a: Value, b: Value, beta: Any, alpha: Any) -> Value:
    y = w.op("MatMul", a, b)
    y = y if alpha == 1 else w.op("Mul", y, w.cast(alpha))
    return y if beta == 0 else w.op("Add", y, bias if beta == 1 else w.op("Mul", bias, w.cast(beta)))


def or_filled(w: Writer, given: Value | None, number: int, shape: Sequence[Size], dtype: torch.dtype) -> Value:
    return w.cast(given, dtype) if given else w.expand(w.cast(number, dtype), shape)


@rule("_native_batch_norm_legit_no_training.default")
def batch_norm(
    w: Writer, x: Value, scale: Any, shift: Any, mean: Value, variance: Value, momentum: float, epsilon: float
) -> Value:
    scale, shift = or_filled(w, scale, 1, mean.shape, mean.dtype), or_filled(w, shift, 0, mean.shape, mean.dtype)
    return w.op("BatchNormalization", x, scale, shift, mean, variance, epsilon=fixed(epsilon))


@rule("native_layer_norm.default")
def layer_norm(w: Writer, x: Value, shape: Sequence[Size], scale: Any, shift: Any, epsilon: float) -> Value:
    scale, shift = or_filled(w, scale, 1, shape, x.dtype), shift and w.cast(shift)
    return w.op("LayerNormalization", x, scale, shift, axis=-len(shape), epsilon=fixed(epsilon))


@rule("native_group_norm.default")
def group_norm(
    w: Writer, x: Value, scale: Any, shift: Any, batch: Size, channels: Size, area: Size, groups: int, epsilon: float
) -> Value:
    scale, shift = or_filled(w, scale, 1, [channels], x.dtype), or_filled(w, shift, 0, [channels], x.dtype)
    return w.op("GroupNormalization", x, scale, shift, num_groups=spread(groups, 1)[0], epsilon=fixed(epsilon))


@rule("_softmax.default", "_log_softmax.default")
def softmax(w: Writer, x: Value, dim: int, widens: bool) -> Value:
    return w.op("Softmax" if name_in_hand(w) == "_softmax" else "LogSoftmax", w.cast(x), axis=axis_of(x, dim))


@rule("_safe_softmax.default")
def safe_softmax(w: Writer, x: Value, dim: int, dtype: Any) -> Value:
    """Zeros for a row that is all masked."""
    axis, x = axis_of(x, dim), w.cast(x)
    blind = w.op("Equal", w.op("ReduceMax", x, w.ints([axis])), w.cast(-math.inf))
    return w.op("Where", blind, w.cast(0), w.op("Softmax", x, axis=axis), gives=x.dtype)


def pool(w: Writer, kind: str, x: Value, rank: int, extent: Any, stride: Any, padding: Any, **more: Any) -> Value:
    expect_floating(x)
    window = {"kernel_shape": spread(extent, rank), "strides": spread(stride or extent, rank)}
    batch = x if x.rank == rank + 2 else w.reshape(x, (1, *x.shape))
    y = w.op(kind, batch, pads=spread(padding, rank) * 2, **window, **more)
    return y if batch is x else w.reshape(y, w.result.shape)


def spatial_rank(w: Writer) -> int:
    return next(int(letter) for letter in name_in_hand(w) if letter.isdigit())


@rule("max_pool2d_with_indices.default", "max_pool3d_with_indices.default", "max_pool2d.default")
def max_pool(w: Writer, x: Value, extent: Any, stride: Any, padding: Any, dilation: Any, ceil: bool) -> Value:
    rank = spatial_rank(w)
    return pool(w, "MaxPool", x, rank, extent, stride, padding, dilations=spread(dilation, rank), ceil_mode=int(ceil))


@rule("avg_pool2d.default", "avg_pool3d.default")
def average_pool(
    w: Writer, x: Value, extent: Any, stride: Any, padding: Any, ceil: bool, counts_padding: bool, divisor: Any
) -> Value:
    require(divisor is None, "it has a divisor of its own")
    settings = {"ceil_mode": int(ceil), "count_include_pad": int(counts_padding)}
    return pool(w, "AveragePool", x, spatial_rank(w), extent, stride, padding, **settings)


@rule("_adaptive_avg_pool2d.default", "_adaptive_avg_pool3d.default")
@rule("adaptive_max_pool2d.default", "adaptive_max_pool3d.default")
def adaptive_pool(w: Writer, x: Value, wanted: Any) -> Value:
    rank, kind = spatial_rank(w), "MaxPool" if "max" in name_in_hand(w) else "AveragePool"
    pairs = list(zip(spread(x.shape[-rank:], rank), spread(wanted, rank), strict=True))
    require(all(count > 0 and size % count == 0 for size, count in pairs), "its windows differ in size")
    return pool(w, kind, x, rank, [size // count for size, count in pairs], None, 0)


@rule("grid_sampler_2d.default")
def grid_sample(w: Writer, x: Value, grid: Value, mode: int, border: int, align_corners: bool) -> Value:
    modes = {"mode": ("linear", "nearest", "cubic")[mode], "padding_mode": ("zeros", "border", "reflection")[border]}
    return w.op("GridSample", x, grid, align_corners=int(align_corners), **modes)


def reduced(w: Writer, kind: str, x: Value, dims: Any, keep: bool = False) -> Value:
    """No axes stand for all."""
    if x.rank == 0:
        return x
    require(0 not in x.shape, "its input is empty")
    axes = [dims] if isinstance(dims, int) else dims or range(x.rank)
    return w.op(f"Reduce{kind}", x, w.ints([axis % x.rank for axis in axes]), keepdims=int(keep))


@rule("sum.dim_IntList", "mean.dim", "prod.dim_int", "amax.default", "amin.default")
def reduction(w: Writer, x: Value, dims: Any, keep: bool, dtype: Any = None) -> Value:
    require(w.result.dtype != torch.bool, "it reduces booleans as numbers")
    return reduced(w, REDUCTIONS[name_in_hand(w)], w.cast(x), dims, keep)


@rule("sum.default", "mean.default", "prod.default", "max.default", "min.default")
def whole_reduction(w: Writer, x: Value, dtype: Any = None) -> Value:
    return reduction(w, x, None, False)


@rule("any.default", "any.dim", "any.dims", "all.default", "all.dim", "all.dims")
def logical_reduction(w: Writer, x: Value, dims: Any = None, keep: bool = False) -> Value:
    flags = w.cast(w.cast(x, torch.bool), torch.int32)
    return flags if dims == [] else reduced(w, "Max" if name_in_hand(w) == "any" else "Min", flags, dims, keep)


@rule("argmax.default", "argmin.default")
def place_of_extreme(w: Writer, x: Value, dim: int | None, keep: bool) -> Value:
    require(x.dtype != torch.bool, "it reduces booleans as numbers")
    x = w.reshape(x, [math.prod(x.shape)]) if dim is None else x
    kind = "ArgMax" if "max" in name_in_hand(w) else "ArgMin"
    return w.reshape(w.op(kind, x, axis=axis_of(x, dim or 0), gives=torch.int64), w.result.shape)


@rule("max.dim", "min.dim")
def extreme_and_place(w: Writer, x: Value, dim: int, keep: bool) -> list[Value]:
    return [reduction(w, x, dim, keep), place_of_extreme(w, x, dim, keep)]


@rule("var.correction", "var_mean.correction")
def variance(w: Writer, x: Value, dims: Any, correction: Any, keep: bool) -> Value | list[Value]:
    require(x.rank > 0, "its input has no axes")
    x = w.cast(x, torch.float32) if x.dtype in HALVES else x
    mean = reduced(w, "Mean", x, dims, True)
    centred = w.op("Sub", x, mean)
    y = reduced(w, "Mean", Value(w.op("Mul", centred, centred).name, x.dtype, x.shape), dims, keep)
    if correction != 0:
        count = w.cast(math.prod(x.shape[axis] for axis in dims or range(x.rank)), x.dtype)
        freedom = w.op("Relu", w.op("Sub", count, w.cast(1 if correction is None else correction, x.dtype)))
        y = w.op("Mul", y, w.op("Div", count, freedom))
    return y if name_in_hand(w) == "var" else [y, w.reshape(mean, w.result.shape)]


@rule("cumsum.default")
def cumsum(w: Writer, x: Value, dim: int, dtype: Any) -> Value:
    require(w.result.dtype != torch.bool, "it adds booleans")
    return w.op("CumSum", w.cast(x), w.cast(axis_of(x, dim), torch.int64))


@rule("topk.default")
def top_k(w: Writer, x: Value, count: Size, dim: int, largest: bool, in_order: bool) -> list[Value]:
    return w.ops("TopK", [x, w.ints([count])], [x.dtype, torch.int64], axis=axis_of(x, dim), largest=int(largest))


@rule(
    *(
        f"_scaled_dot_product_{kind}.default"
        for kind in ("flash_attention_for_cpu", "flash_attention", "efficient_attention", "cudnn_attention")
    )
)
def attention(w: Writer, q: Value, k: Value, v: Value, *settings: Any) -> Value:
    named = dict(zip((argument.name for argument in w.node.target._schema.arguments[3:]), settings, strict=True))
    require(named["dropout_p"] == 0, "it draws random numbers")
    require(q.rank == 4, "its inputs do not have four axes")
    mask, scale = named.get("attn_mask") or named.get("attn_bias"), named["scale"]
    if mask and mask.shape[-1:] != k.shape[2:3]:  # ONNX would pad it rather than broadcast.
        mask = w.expand(mask, (*mask.shape[:-1], k.shape[2]))
    scale = None if scale is None else fixed(scale)
    return w.op("Attention", q, k, v, mask, is_causal=int(named["is_causal"]), scale=scale)
