"""An element is right if it lies no further from the reference than rounding can move it (see shake.h)."""

import collections
from dataclasses import dataclass

import numpy as np

from .runtimes import KilnError, run_onnx_runtime

# An element on the edge of a step crosses it in about a third of the shaken runs, so it all but surely shows.
MOST_SHAKES = 48
MARGIN = 2


@dataclass(frozen=True)
class Fault:
    culprit: str  # "kiln", "error", "onnxruntime", or "invalid" for a model that neither runtime takes.
    message: str


def distance(a, b):
    with np.errstate(invalid="ignore", over="ignore"):
        if a.dtype.kind != "f":
            return np.where(a == b, 0, np.inf)
        gap = np.abs(a.astype(np.float64) - b)
        return np.where((a == b) | (np.isnan(a) & np.isnan(b)), 0, np.where(np.isnan(gap), np.inf, gap))


class Expectation:
    """The reference's outputs for one feed. Their tolerances start at one rounding, and are explored only on demand."""

    def __init__(self, server, feed, precision, want):
        self.server, self.feed, self.precision, self.want = server, feed, precision, want
        self.shakes = 0
        self.spread = {name: np.zeros(value.shape) for name, value in want.items()}
        self.unsettled = set()  # Outputs whose very shape depends on rounding.

    def shake(self):
        self.shakes += 1
        try:
            outputs = self.server.shaken(self.feed, self.precision, self.shakes)
        except KilnError:  # Rounding decides whether the model's own checks hold.
            outputs = {}
        for name, want in self.want.items():
            if name in outputs and outputs[name].shape == want.shape:
                self.spread[name] = np.maximum(self.spread[name], distance(outputs[name], want))
            else:
                self.unsettled.add(name)

    def allowed(self, name):
        want = self.want[name]
        if want.dtype.kind != "f":
            return self.spread[name]
        limits = np.finfo(want.dtype)
        least = limits.smallest_subnormal if want.dtype == np.float16 else limits.tiny
        return MARGIN * self.spread[name] + np.nan_to_num(np.abs(want, dtype=np.float64), posinf=0) * limits.eps + least

    def mismatch(self, name, got):
        want = self.want[name]
        if name in self.unsettled:
            return None
        if (got.dtype, got.shape) != (want.dtype, want.shape):
            return f'"{name}" is {got.dtype}{list(got.shape)}, not {want.dtype}{list(want.shape)}'
        allowed = self.allowed(name)
        wrong = np.flatnonzero(distance(got, want) > allowed)
        if wrong.size == 0:
            return None
        at = wrong[0]
        return (
            f'"{name}" {list(want.shape)} is wrong in {wrong.size} of {want.size} elements: number {at} is '
            f"{got.flat[at]!s}, not {want.flat[at]!s} give or take {allowed.flat[at]:.2g}"
        )

    def flaw(self, outputs):
        if list(outputs) != list(self.want):
            return f"the outputs are {list(outputs)}, not {list(self.want)}"
        for name, got in outputs.items():
            while message := self.mismatch(name, got):
                if self.shakes == MOST_SHAKES:
                    return message
                self.shake()
        return None


def judge(case, server, tally=None):
    """The first Fault, or None. `tally` counts what was compared."""
    tally = collections.Counter() if tally is None else tally
    try:
        theirs, refusal = run_onnx_runtime(case.model_for_onnx_runtime().SerializeToString(), case.feeds), None
    except Exception as error:  # Its errors have no base class of their own.
        theirs, refusal = None, str(error)
    try:
        server.load(case.model().SerializeToString(), case.flags())
        wants = [server.reference(feed) for feed in case.feeds]
    except KilnError as error:
        invalid = refusal and "NOT_IMPLEMENTED" not in refusal and "ended the process" not in str(error)
        return Fault("invalid", f"{error}\n{refusal}") if invalid else Fault("error", str(error))

    precision = case.options.get("precision", "fp32")
    expectations = [Expectation(server, feed, precision, want) for feed, want in zip(case.feeds, wants, strict=True)]
    try:
        server.build(case.reload)
        for run in (*range(len(case.feeds)), 0):  # The first again, from what the context has kept.
            if message := expectations[run].flaw(server.run(case.feeds[run])):
                return Fault("kiln", f"run {run}: {message}")
    except KilnError as error:
        return Fault("error", str(error))

    for run, (expectation, outputs) in enumerate(zip(expectations, theirs or (), strict=False)):
        in_full = expectation if precision == "fp32" else Expectation(server, expectation.feed, "fp32", wants[run])
        if message := in_full.flaw(outputs):
            return Fault("onnxruntime", f"run {run}: ONNX Runtime's {message}")
    tally["cases"] += 1
    tally["nodes"] += len(case.nodes)
    tally["cases that ONNX Runtime cannot run"] += theirs is None
    for expectation in expectations:
        for name, want in expectation.want.items():
            tally["elements"] += want.size
            undecided = name in expectation.unsettled or np.isinf(expectation.spread[name])
            tally["elements that rounding decides"] += int(np.sum(np.broadcast_to(undecided, want.shape)))
    return None
