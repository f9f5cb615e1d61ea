// DequantizePacked: weights in the block formats of GGUF. Every value here has a row for each block.
#include <algorithm>
#include <array>
#include <cmath>

#include "import/onnx/operators.h"

namespace kiln::onnx {
namespace {

Value operator<<(Value x, int64_t by) { return apply(Fn::shift_left, {x, size_scalar(x, by)}); }
Value operator>>(Value x, int64_t by) { return apply(Fn::shift_right, {x, size_scalar(x, by)}); }
Value low_bits(Value x, int64_t count) { return x & size_scalar(x, (int64_t{1} << count) - 1); }

/// Each run of `run` bytes stands for `repeats` runs, which `formula` makes of the bytes and the number of the repeat.
template <class Formula>
Value repeated_runs(Value bytes, int64_t run, int64_t repeats, Formula formula) {
  const Value runs = split_axis(bytes, 1, {bytes.dim(1).value() / run, 1, run});
  return merge_axes(formula(runs, cast(positions(bytes.graph(), repeats, 2, 4), DType::i32)), 1, 4);
}

/// Bytes as i32.
struct Blocks {
  Value all;

  Value bytes(int64_t offset, int64_t count) const { return slice(all, 1, offset, count); }
  Value signed_bytes(int64_t offset, int64_t count) const { return cast(bytes(offset, count), DType::i8); }

  /// A little-endian f16 or f32.
  Value real(int64_t offset, DType dtype = DType::f16) const {
    Value bits = bytes(offset, 1);
    for (int64_t i = 1; i < static_cast<int64_t>(size_of(dtype)); ++i) bits = bits | (bytes(offset + i, 1) << 8 * i);
    return widened(all.graph().add(BitCast{dtype}, {dtype == DType::f16 ? cast(bits, DType::u16) : bits}));
  }

  /// Of each run of bytes, first the lowest `bits` bits of every byte, then the next, and so on.
  Value fields(int64_t offset, int64_t count, int64_t bits, int64_t run) const {
    return repeated_runs(bytes(offset, count), run, 8 / bits, [&](Value runs, Value field) {
      return low_bits(apply(Fn::shift_right, {runs, field * size_scalar(field, bits)}), bits);
    });
  }

  /// A byte is a fraction of 256, whose first digits in base 3 are the codes.
  Value trits(int64_t offset, int64_t count, int64_t digits) const {
    return repeated_runs(bytes(offset, count), count, digits, [](Value runs, Value digit) {
      return (low_bits(runs * apply(Fn::pow, {scalar(digit, 3), digit}), 8) * 3) >> 8;
    });
  }
};

/// Each factor serves an equal share of the codes.
Value times(Value factors, Value codes) {
  const Dim share = floor_div(codes.dim(1), factors.dim(1));
  const Value shares = split_axis(cast(codes, DType::f32), 1, {factors.dim(1), share});
  return merge_axes(insert_axes(factors, {2}) * shares, 1, 3);
}

Value less_minimums(Value values, Value minimums) {
  const Dim share = floor_div(values.dim(1), minimums.dim(1));
  return merge_axes(split_axis(values, 1, {minimums.dim(1), share}) - insert_axes(minimums, {2}), 1, 3);
}

Value looked_up(const std::vector<double>& levels, Value codes) {
  return gather(constant(codes.graph(), Tensor::of_reals(DType::f32, {std::ssize(levels)}, levels)), codes, 0);
}

Value nonlinear_level(Value codes) {
  return looked_up({-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113}, codes);
}

/// Twice the value of a float with a sign, two bits of exponent and one of fraction.
Value doubled_fp4(Value codes) { return looked_up({0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12}, codes); }

template <class Formula>
Value of_each_byte(Value bytes, Formula formula) {
  std::vector<double> values(256);
  for (int byte = 0; byte < 256; ++byte) values[byte] = formula(byte);
  return looked_up(values, bytes);
}

Value five_bit_codes(Blocks b, int64_t offset) {
  return b.fields(offset + 4, 16, 4, 16) | (b.fields(offset, 4, 1, 1) << 4);
}

/// Eight scales and eight minimums of six bits each share twelve bytes.
Value with_six_bit_scales(Blocks b, Value codes) {
  const auto numbers = [&](int64_t offset, Value nibbles) {
    return concat({low_bits(b.bytes(offset, 4), 6), nibbles | ((b.bytes(offset, 4) >> 6) << 4)}, 1);
  };
  return less_minimums(times(times(b.real(0), numbers(4, low_bits(b.bytes(12, 4), 4))), codes),
                       times(b.real(2), numbers(8, b.bytes(12, 4) >> 4)));
}

Value q2_k(Blocks b) {
  return less_minimums(times(times(b.real(80), low_bits(b.bytes(0, 16), 4)), b.fields(16, 64, 2, 32)),
                       times(b.real(82), b.bytes(0, 16) >> 4));
}

Value q3_k(Blocks b) {
  const Value scales = (b.fields(96, 8, 4, 8) | (b.fields(104, 4, 2, 4) << 4)) - 32;
  return times(times(b.real(108), scales), (b.fields(32, 64, 2, 32) | (b.fields(0, 32, 1, 32) << 2)) - 4);
}

Value q6_k(Blocks b) {
  const Value codes = (b.fields(0, 128, 4, 64) | (b.fields(128, 64, 2, 32) << 4)) - 32;
  return times(times(b.real(208), b.signed_bytes(192, 16)), codes);
}

Value iq4_xs(Blocks b) {
  const Value scales = (b.fields(4, 4, 4, 1) | (b.fields(2, 2, 2, 1) << 4)) - 32;
  return times(times(b.real(0), scales), nonlinear_level(b.fields(8, 128, 4, 16)));
}

Value tq1_0(Blocks b) {
  return times(b.real(52), concat({b.trits(0, 32, 5), b.trits(32, 16, 5), b.trits(48, 4, 4)}, 1) - 1);
}

Value mxfp4(Blocks b) {
  const Value half_scale = of_each_byte(b.bytes(0, 1), [](int byte) { return std::ldexp(1, byte - 128); });
  return times(half_scale, doubled_fp4(b.fields(1, 16, 4, 16)));
}

/// A scale has four bits of exponent and three of fraction. Its NaN counts as 0.
Value nvfp4(Blocks b) {
  const Value half_scales = of_each_byte(b.bytes(0, 4), [](int byte) {
    const int exponent = byte / 8 % 16;
    return byte == 127 ? 0 : std::ldexp(byte % 8 + (exponent > 0 ? 8 : 0), std::max(exponent, 1) - 11);
  });
  return times(half_scales, doubled_fp4(b.fields(4, 32, 4, 8)));
}

struct BlockFormat {
  std::string_view name;
  int64_t elements, bytes;
  Value (*decode)(Blocks);
};

constexpr auto block_formats = std::to_array<BlockFormat>({
    {"gguf:q1_0", 128, 18, [](Blocks b) { return times(b.real(0), b.fields(2, 16, 1, 1) * 2 - 1); }},
    {"gguf:q2_0", 64, 18, [](Blocks b) { return times(b.real(0), b.fields(2, 16, 2, 1) - 1); }},
    {"gguf:q4_0", 32, 18, [](Blocks b) { return times(b.real(0), b.fields(2, 16, 4, 16) - 8); }},
    {"gguf:q4_1", 32, 20, [](Blocks b) { return times(b.real(0), b.fields(4, 16, 4, 16)) + b.real(2); }},
    {"gguf:q5_0", 32, 22, [](Blocks b) { return times(b.real(0), five_bit_codes(b, 2) - 16); }},
    {"gguf:q5_1", 32, 24, [](Blocks b) { return times(b.real(0), five_bit_codes(b, 4)) + b.real(2); }},
    {"gguf:q8_0", 32, 34, [](Blocks b) { return times(b.real(0), b.signed_bytes(2, 32)); }},
    {"gguf:q8_1", 32, 36, [](Blocks b) { return times(b.real(0), b.signed_bytes(4, 32)); }},
    {"gguf:q2_k", 256, 84, q2_k},
    {"gguf:q3_k", 256, 110, q3_k},
    {"gguf:q4_k", 256, 144, [](Blocks b) { return with_six_bit_scales(b, b.fields(16, 128, 4, 32)); }},
    {"gguf:q5_k", 256, 176,
     [](Blocks b) { return with_six_bit_scales(b, b.fields(48, 128, 4, 32) | (b.fields(16, 32, 1, 32) << 4)); }},
    {"gguf:q6_k", 256, 210, q6_k},
    {"gguf:q8_k", 256, 292, [](Blocks b) { return times(b.real(0, DType::f32), b.signed_bytes(4, 256)); }},
    {"gguf:iq4_nl", 32, 18, [](Blocks b) { return times(b.real(0), nonlinear_level(b.fields(2, 16, 4, 16))); }},
    {"gguf:iq4_xs", 256, 136, iq4_xs},
    {"gguf:tq1_0", 256, 54, tq1_0},
    {"gguf:tq2_0", 256, 66, [](Blocks b) { return times(b.real(64), b.fields(0, 64, 2, 32) - 1); }},
    {"gguf:mxfp4", 32, 17, mxfp4},
    {"gguf:nvfp4", 64, 36, nvfp4},
});

Value dequantize_packed(Call& c) {
  const std::string_view name = c.text("format");
  const auto format = std::ranges::find(block_formats, name, &BlockFormat::name);
  if (format == block_formats.end()) {
    fail("the format \"{}\" is not supported; export the weights as floats, or in one of {}", name,
         join(block_formats, ", ", [](const BlockFormat& each) { return each.name; }));
  }
  if (c[0].dtype() != DType::u8) fail("the input must be u8, not {}; export the model again", name_of(c[0].dtype()));
  const Ints shape = c.integers("shape");
  if (shape.empty() || shape.back() % format->elements != 0) {
    fail("the rows of [{}] must be whole blocks of {}; export the model again", join(shape, ", "), format->elements);
  }
  const Value bytes = reshape(c[0], {element_count(shape) / format->elements, format->bytes});
  const Value values = format->decode({cast(bytes, DType::i32)});
  return cast(reshape(values, to_shape(shape)), c.dtype("output_dtype", DType::f32));
}

constexpr auto gguf_table = std::to_array<Operator>({{"DequantizePacked", dequantize_packed}});

}  // namespace

Family gguf_operators() { return gguf_table; }

}  // namespace kiln::onnx
