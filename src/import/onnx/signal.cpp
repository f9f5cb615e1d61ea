// Window functions, filter banks, and Fourier transforms as matrix products.
#include <array>
#include <numbers>

#include "import/onnx/operators.h"
#include "import/proofs.h"

namespace kiln::onnx {
namespace {

/// In f64: 2 pi * steps / period
Value angle(Value steps, const Dim& period) {
  const Value real = cast(steps, DType::f64);
  return real * (2 * std::numbers::pi) / size_scalar(real, period);
}

/// a - b cos(t) + d cos(2 t)
Value cosine_window(Call& c, double a, double b, double d = 0) {
  const Dim size = c.size(c[0], "the size");
  const Value t = angle(positions(c.graph(), size), c.flag("periodic", true) ? size : size - 1);
  return cast(a - apply(Fn::cos, {t}) * b + apply(Fn::cos, {t * 2}) * d, c.dtype("output_datatype", DType::f32));
}

Value hamming_window(Call& c) {
  if (c.opset() < 29) return cosine_window(c, 25.0 / 46, 21.0 / 46);
  return cosine_window(c, c.real("alpha", 0.54F), c.real("beta", 0.46F));
}

/// `x` is [..., samples, 1 or 2]: real, or real and imaginary. Gives [..., bins, 2]. Missing samples count as 0.
Value fourier(Value x, const Dim& length, const Dim& bins, bool inverse) {
  Graph& graph = x.graph();
  const int last = x.rank() - 1;
  if (x.dim(last) != 1 && x.dim(last) != 2)
    fail("the last axis must have size 1 or 2, but the input is {}", x.type().text());
  x = slice(x, last - 1, 0, known_min(graph, x.dim(last - 1), length));
  // The matrix is [samples, parts, bins, 2]. An imaginary part, in or out, is a quarter of a turn.
  const Value turns = positions(graph, x.dim(last - 1), 0, 4) * positions(graph, bins, 2, 4);
  const Value quarters = positions(graph, x.dim(last), 1, 4) - positions(graph, 2, 3, 4);
  const Value phase =
      angle(apply(Fn::mod, {inverse ? turns : -turns, size_scalar(turns, length)}), length) + angle(quarters, 4);
  Value matrix = apply(Fn::cos, {phase});
  if (inverse) matrix = matrix / size_scalar(matrix, length);
  matrix = merge_axes(merge_axes(cast(matrix, x.dtype()), 2, 4), 0, 2);
  return split_axis(matmul(merge_axes(x, last - 1, last + 1), matrix), last - 1, {bins, 2});
}

Value dft(Call& c) {
  Value x = c[0];
  expect_rank(x, 2, most_axes, "the input");
  const int last = x.rank() - 1;
  x = c.with_fixed_last_axis(x, "the size of the last axis");
  int64_t axis = c.opset() < 20 ? c.integer("axis", 1) : -2;
  if (c.has(2)) axis = c.fixed_integers(reshape(c[2], {}), "the axis")[0];
  axis = resolve_axis(axis, x.rank());
  if (axis == last) fail("the last axis holds the real and imaginary parts, and cannot be transformed");
  x = swap_axes(x, axis, last - 1);
  const bool inverse = c.flag("inverse");
  const bool half = c.flag("onesided");
  const Dim given = x.dim(last - 1);
  const Dim length = c.has(1) ? c.size(c[1], "the length") : (inverse && half ? (given - 1) * 2 : given);
  if (!inverse || !half)
    return swap_axes(fourier(x, length, half ? floor_div(length, 2) + 1 : length, inverse), axis, last - 1);

  // Half a spectrum stands for a real signal. Each bin also counts for its mirror image, unless it is its own.
  const Value doubled = positions(c.graph(), given, 0, 2) * 2;
  const Value end = size_scalar(doubled, length);
  const Value copies = cast(doubled <= end, x.dtype()) + cast((doubled > 0) & (doubled < end), x.dtype());
  return swap_axes(slice(fourier(x * copies, length, length, true), last, 0, 1), axis, last - 1);
}

Value stft(Call& c) {
  expect_rank(c[0], 2, 3, "the signal");
  const Value signal =
      c[0].rank() == 2 ? insert_axes(c[0], {2}) : c.with_fixed_last_axis(c[0], "the size of the last axis");
  const Dim step = c.size(c[1], "the frame step");
  const Dim length = c.has(3) ? c.size(c[3], "the frame length") : (c.has(2) ? product(c[2].shape()) : signal.dim(1));
  c.graph().require(Check::Relation::at_most, 1, step, "the frame step must be positive");
  c.graph().require(Check::Relation::at_most, length, signal.dim(1), "a frame must fit in the signal");
  const Value starts = c.graph().add(Iota{floor_div(signal.dim(1) - length, step) + 1, 0, step});
  Value frames = gather(signal, insert_axes(starts, {1}) + positions(c.graph(), length), 1);
  if (c.has(2)) frames = frames * fitted_to(along_axis(c[2], 0, 2), frames);
  return fourier(frames, length, c.flag("onesided", true) ? floor_div(length, 2) + 1 : length, false);
}

/// Triangles whose corners are evenly spaced in log(1 + hertz / 700), and then rounded down to bins.
Value mel_weights(Call& c) {
  const Dim bands = c.size(c[0], "the number of bands");
  const Dim length = c.size(c[1], "the length of the transform");
  const auto number = [&](size_t input) { return cast(reshape(c[input], {}), DType::f64); };
  const Value low = log(number(3) / 700 + 1);
  const Value step = (log(number(4) / 700 + 1) - low) / size_scalar(low, bands + 2);
  const auto corner = [&](int64_t which) {
    const Value hertz = (exp(cast(c.graph().add(Iota{bands, which}), DType::f64) * step + low) - 1) * 700;
    return floor(hertz * size_scalar(hertz, length + 1) / number(2));
  };
  const Value bin = cast(positions(c.graph(), floor_div(length, 2) + 1, 0, 2), DType::f64);
  const Value peak = corner(1);
  const Value foot = where(bin < peak, corner(0), corner(2));
  const Value weight = where(equal(bin, peak), scalar(bin, 1), (bin - foot) / abs(peak - foot));
  return cast(max(where(peak < bin, -weight, weight), scalar(bin, 0)), c.dtype("output_datatype", DType::f32));
}

constexpr auto signal_table = std::to_array<Operator>({
    {"BlackmanWindow", [](Call& c) { return cosine_window(c, 0.42, 0.5, 0.08); }},
    {"DFT", dft},
    {"HammingWindow", hamming_window},
    {"HannWindow", [](Call& c) { return cosine_window(c, 0.5, 0.5); }},
    {"MelWeightMatrix", mel_weights},
    {"STFT", stft},
});

}  // namespace

Family signal_operators() { return signal_table; }

}  // namespace kiln::onnx
