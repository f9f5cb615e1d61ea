"""Rules for elementwise operators. PyTorch promotes operands to one type; ONNX needs that spelled out."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch.fx.node import Node

from .writer import Value, Writer, example_of, require, rule

HALVES = (torch.float16, torch.bfloat16)
UNARY = {
    name.lower(): name
    for name in (
        *("Abs", "Neg", "Exp", "Expm1", "Log", "Log1p", "Sqrt", "Reciprocal", "Erf", "Relu", "Sigmoid", "Mish"),
        *("Sin", "Cos", "Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Tanh", "Asinh", "Acosh", "Atanh", "HardSwish"),
    )
}
ROUNDING = {"floor": "Floor", "ceil": "Ceil", "round": "Round"}
COMPARISONS = {"eq": "Equal", "ne": "Equal", "lt": "Less", "le": "LessOrEqual", "gt": "Greater", "ge": "GreaterOrEqual"}
LOGIC = ("and", "or", "xor", "not")


def name_in_hand(w: Writer) -> str:
    return str(w.node.target).split(".")[1]


def promoted(w: Writer, *operands: Any) -> list[Value]:
    """To the result's type. PyTorch keeps a number, or a tensor without axes, in FP32 where the rest is in 16 bits."""
    dtype = w.result.dtype

    def fits(x: Any) -> bool:
        if isinstance(x, Value):
            return x.rank > 0 or x.dtype == dtype
        limits = torch.finfo(dtype)
        return isinstance(x, int | float) and (x == 0 or math.isinf(x) or limits.tiny <= abs(x) <= limits.max)

    wide = dtype in HALVES and not all(map(fits, operands))
    return [w.cast(x, torch.float32 if wide else dtype) for x in operands]


@rule(*(f"{name}.default" for name in UNARY))
def unary(w: Writer, x: Value) -> Value:
    return w.op(UNARY[name_in_hand(w)], w.cast(x))


@rule(*(f"{name}.default" for name in ROUNDING))
def rounding(w: Writer, x: Value) -> Value:
    return w.op(ROUNDING[name_in_hand(w)], x) if x.dtype.is_floating_point else x


@rule("trunc.default")
def trunc(w: Writer, x: Value) -> Value:
    if not x.dtype.is_floating_point:
        return x
    negative = w.op("Less", x, w.cast(0, x.dtype))
    return w.op("Where", negative, w.op("Ceil", x), w.op("Floor", x), gives=x.dtype)


@rule("sign.default", "sgn.default")
def sign(w: Writer, x: Value) -> Value:
    """That of NaN is 0."""
    if x.dtype == torch.bool:
        return x
    above, below = (w.cast(w.op(kind, x, w.cast(0), gives=torch.bool)) for kind in ("Greater", "Less"))
    return w.op("Sub", above, below)


@rule("rsqrt.default")
def rsqrt(w: Writer, x: Value) -> Value:
    return w.op("Reciprocal", w.op("Sqrt", w.cast(x)))


@rule("log2.default", "log10.default")
def logarithm(w: Writer, x: Value) -> Value:
    return w.op("Div", w.op("Log", w.cast(x)), w.cast(math.log(int(name_in_hand(w)[3:]))))


@rule("silu.default")
def silu(w: Writer, x: Value) -> Value:
    return w.op("Mul", x, w.op("Sigmoid", x))


@rule("gelu.default")
def gelu(w: Writer, x: Value, approximate: str) -> Value:
    return w.op("Gelu", x, approximate=approximate)


def fixed(number: Any) -> float:
    require(isinstance(number, int | float), "one of its settings follows an open size")
    return float(number)


@rule("leaky_relu.default")
def leaky_relu(w: Writer, x: Value, slope: float) -> Value:
    return w.op("LeakyRelu", x, alpha=fixed(slope))


@rule("_prelu_kernel.default")
def prelu(w: Writer, x: Value, slope: Value) -> Value:
    return w.op("PRelu", x, slope)


@rule("elu.default")
def elu(w: Writer, x: Value, alpha: float, scale: float, input_scale: float) -> Value:
    if input_scale != 1:
        require(scale == 1 and math.isclose(fixed(alpha) * fixed(input_scale), 1), "it is none of ELU, SELU and CELU")
        return w.op("Celu", x, alpha=fixed(alpha))
    return w.op("Selu", x, alpha=fixed(alpha), gamma=fixed(scale))


@rule("hardsigmoid.default")
def hardsigmoid(w: Writer, x: Value) -> Value:
    return w.op("HardSigmoid", x, alpha=1 / 6, beta=0.5)


@rule("softplus.default")
def softplus(w: Writer, x: Value, beta: float, threshold: float) -> Value:
    scaled = x if beta == 1 else w.op("Mul", x, w.cast(beta))
    y = w.op("Softplus", scaled)
    y = y if beta == 1 else w.op("Div", y, w.cast(beta))
    if fixed(threshold) >= 20 and x.dtype != torch.float64:  # From there on the two are the same number.
        return y
    return w.op("Where", w.op("Greater", scaled, w.cast(threshold)), x, y, gives=x.dtype)


@rule("clamp.default", "clamp.Tensor", "clamp_min.default", "clamp_min.Tensor", "hardtanh.default")
def clamp(w: Writer, x: Value, least: Any, greatest: Any = None) -> Value:
    x = w.cast(x)
    x = x if least is None else w.op("Max", x, w.cast(least))
    return x if greatest is None else w.op("Min", x, w.cast(greatest))


@rule("clamp_max.default", "clamp_max.Tensor")
def clamp_max(w: Writer, x: Value, greatest: Any) -> Value:
    return clamp(w, x, None, greatest)


def combined(w: Writer, kind: str, a: Any, b: Any, alpha: Any = 1) -> Value:
    if w.result.dtype == torch.bool:
        require(alpha == 1, "it scales booleans")
        return w.op("Or" if kind in ("Add", "Max") else "And", w.cast(a), w.cast(b))
    x, y, scale = promoted(w, a, b, alpha)
    return w.op(kind, x, y if alpha == 1 else w.op("Mul", y, scale))


@rule("add.Tensor", "add.Scalar", "sub.Tensor", "sub.Scalar", "mul.Tensor", "mul.Scalar", "div.Tensor", "div.Scalar")
@rule("minimum.default", "maximum.default")
def arithmetic(w: Writer, a: Any, b: Any, alpha: Any = 1) -> Value:
    return combined(w, name_in_hand(w)[:3].capitalize(), a, b, alpha)


@rule("rsub.Tensor", "rsub.Scalar")
def rsub(w: Writer, a: Any, b: Any, alpha: Any) -> Value:
    return combined(w, "Sub", b, a, alpha)


@rule("remainder.Tensor", "remainder.Scalar", "remainder.Scalar_Tensor", "fmod.Tensor", "fmod.Scalar")
def remainder(w: Writer, a: Any, b: Any) -> Value:
    x, y = promoted(w, a, b)
    if name_in_hand(w) == "fmod":
        return w.op("Mod", x, y, fmod=1)
    return floored_remainder(w, x, y)


def floored_remainder(w: Writer, x: Value, y: Value) -> Value:
    if not x.dtype.is_floating_point:
        return w.op("Mod", x, y)
    rest, zero = w.op("Mod", x, y, fmod=1), w.cast(0, x.dtype)
    signs_differ = w.op("Xor", w.op("Less", rest, zero), w.op("Less", y, zero))
    wraps = w.op("And", signs_differ, w.op("Not", w.op("Equal", rest, zero)))
    return w.op("Where", wraps, w.op("Add", rest, y), rest, gives=x.dtype)


@rule("div.Tensor_mode", "div.Scalar_mode", "floor_divide.default", "floor_divide.Scalar")
def rounded_quotient(w: Writer, a: Any, b: Any, mode: str | None = "floor") -> Value:
    x, y = promoted(w, a, b)
    if mode is None:
        return w.op("Div", x, y)
    require(not x.dtype.is_floating_point, "Kiln rounds only quotients of integers as PyTorch does")
    return w.op("Div", w.op("Sub", x, w.op("Mod", x, y)) if mode == "floor" else x, y)


@rule("pow.Tensor_Scalar", "pow.Tensor_Tensor", "pow.Scalar")
def power(w: Writer, a: Any, b: Any) -> Value:
    require(w.result.dtype != torch.bool, "it raises booleans to a power")
    return w.op("Pow", *promoted(w, a, b))


@rule(*(f"{name}.{overload}" for name in COMPARISONS for overload in ("Tensor", "Scalar")))
def compare(w: Writer, a: Value, b: Any) -> Value:
    left, right = (example_of(x) if isinstance(x, Node) else x for x in w.node.args)
    stand_in = {torch.SymInt: 0, torch.SymFloat: 0.0, torch.SymBool: False}.get(type(right), right)
    dtype = torch.result_type(left, stand_in)
    dtype = torch.uint8 if dtype == torch.bool else dtype
    y = w.op(COMPARISONS[name_in_hand(w)], w.cast(a, dtype), w.cast(b, dtype), gives=torch.bool)
    return w.op("Not", y) if name_in_hand(w) == "ne" else y


@rule(*(f"logical_{name}.default" for name in LOGIC), *(f"bitwise_{name}" for name in LOGIC))
def logic(w: Writer, *operands: Any) -> Value:
    kind = name_in_hand(w).split("_")[1].capitalize()
    return w.op(kind if w.result.dtype == torch.bool else f"Bitwise{kind}", *map(w.cast, operands))


@rule("isnan.default", "isinf.default", "isneginf.default", "isposinf.default")
def classify(w: Writer, x: Value) -> Value:
    x = x if x.dtype.is_floating_point else w.cast(x, torch.float32)
    if (name := name_in_hand(w)) == "isnan":
        return w.op("IsNaN", x, gives=torch.bool)
    signs = {"detect_negative": int(name != "isposinf"), "detect_positive": int(name != "isneginf")}
    return w.op("IsInf", x, gives=torch.bool, **signs)


@rule("where.self")
def where(w: Writer, condition: Value, a: Any, b: Any) -> Value:
    return w.op("Where", w.cast(condition, torch.bool), w.cast(a), w.cast(b), gives=w.result.dtype)


@rule("masked_fill.Scalar", "masked_fill.Tensor")
def masked_fill(w: Writer, x: Value, mask: Value, fill: Any) -> Value:
    return where(w, mask, fill, x)
