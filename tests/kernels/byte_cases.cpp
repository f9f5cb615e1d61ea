// Products of bytes, and the conversions around them. Scales are powers of two and the other numbers are whole, so that
// FP32 is exact and every byte must be the reference's.
#include <cmath>
#include <utility>

#include "core/text.h"
#include "kernels/case.h"

namespace kiln::testing {
namespace {

using enum Values::Kind;

Array bytes_of(const Array& array, DType dtype) {
  return dtype == DType::u8 ? array.of(dtype).between(0, 255) : array.of(dtype).between(-128, 127);
}

Array pixels_of(Shape shape, DType dtype = DType::u8) { return bytes_of(nhwc(std::move(shape)), dtype); }

Array whole_numbers(const Array& array, double least, double greatest) {
  return array.of(DType::f32).holding(whole, least, greatest);
}

Array one_number(const Case& source, double value) {
  return Array(Shape(source.inputs[0].shape.size(), 1)).of(DType::f32).constant().between(value, value);
}

/// Brings the sums to about the range of a byte, with a scale and a bias for each channel.
Case& rescaled(Case& source, int64_t depth) {
  const double scale = std::exp2(-std::round(std::log2(128 * std::sqrt(depth))));
  return source.cast(DType::f32)
      .then(Fn::mul, source.per_channel().of(DType::f32).between(scale, scale))
      .then(Fn::add, whole_numbers(source.per_channel(), -20, 20));
}

Case& rounded(Case& source, DType dtype = DType::u8) {
  return source.then(Fn::mul, one_number(source, 2)).then(Fn::round).cast(dtype);
}

void add_byte_matmuls(Cases& table) {
  const auto product = [&](std::string_view name, const Array& a, const Array& b) -> Case& {
    return table.emplace_back(strf("bytes_matmul_{}", name), MatMul{}, std::vector{a, bytes_of(b, DType::i8)});
  };
  for (const DType dtype : {DType::u8, DType::i8}) {
    const auto linear = [&](std::string_view name, const Dim& m, int64_t k, int64_t n) -> Case& {
      return product(strf("{}_{}", name, name_of(dtype)), bytes_of({m, k}, dtype), Array{k, n}.constant());
    };
    linear("odd", 37, 53, 29);
    linear("small_weights", 37, 53, 29).inputs[1].values = {uniform, -64, 64};
    rounded(rescaled(linear("ragged_tiles", 150, 144, 328), 144).relu(), dtype);
    rescaled(linear("long_sum", 17, 4624, 72), 4624);
    product(strf("variable_{}", name_of(dtype)), bytes_of({3, 40, 80}, dtype), Array{3, 80, 48}.transposed());
  }
  // Around where `vpmaddubsw` starts to saturate.
  for (const double weight : {-128, -65, -64, 64, 65}) {
    const std::string name = strf("extremes_{}{}", weight < 0 ? "minus_" : "", std::abs(weight));
    product(name, Array{9, 64}.of(DType::u8).between(255, 255), Array{64, 24}.constant()).inputs[1].values = {
        uniform, weight, weight};
  }
  rescaled(product("gelu", bytes_of({2, 50, 128}, DType::i8), Array{1, 128, 96}.constant()), 1 << 17).then(Fn::gelu);
  Case& offset = product("zero_points", bytes_of({33, 96}, DType::u8), Array{96, 40}.transposed().constant());
  rescaled(offset.then(Fn::add, offset.per_channel().of(DType::i32).between(-9000, 9000)), 96);
  offset.then(Fn::div, 4).then(Fn::round).then(Fn::add, -7).cast(DType::i8);
  product("slices", bytes_of(Array{45, 64}.inside(1, 3, 2), DType::u8), Array{64, 40}.constant())
      .into(Array{}.inside(1, 1, 2));
  rounded(rescaled(product("transposed_output", bytes_of({72, 64}, DType::u8), Array{64, 40}.constant())
                       .into(Array{}.ordered({1, 0})),
                   64));
  product("empty_sum", bytes_of({5, 0}, DType::i8), {0, 7});
  rounded(
      rescaled(product("open_rows", bytes_of({Dim::symbol("batch"), 128}, DType::u8), Array{128, 136}.constant()), 128))
      .at({{{"batch", 200}}, {{"batch", 1}}});
}

void add_byte_convolutions(Cases& table) {
  const auto sums = [&](std::string_view name, const Array& x, int64_t filters, const Window& taps,
                        int64_t groups = 1) -> Case& {
    Shape weights{filters, x.shape[1].value() / groups};
    weights.insert(weights.end(), taps.size.begin(), taps.size.end());
    return table.emplace_back(strf("bytes_conv_{}", name), Conv{taps, groups},
                              std::vector{x, bytes_of(Array(weights).constant(), DType::i8)});
  };
  const auto conv = [&](std::string_view name, const Array& x, int64_t filters, const Window& taps,
                        int64_t groups = 1) -> Case& {
    return rescaled(sums(name, x, filters, taps, groups), x.shape[1].value() / groups * element_count(taps.size));
  };
  const Window point = window(2, 1, 1, 0);
  const Window three = window(2, 3, 1, 1);
  const Array last = Array{}.channels_last();

  for (const DType dtype : {DType::u8, DType::i8}) {
    const auto named = [&](std::string_view name) { return strf("{}_{}", name, name_of(dtype)); };
    rounded(conv(named("1x1_residual"), pixels_of({2, 64, 14, 14}, dtype), 256, point)
                .then_add_bytes(bytes_of(last, dtype), 3, 0.25)
                .relu(),
            dtype);
    rounded(conv(named("3x3"), pixels_of({2, 64, 14, 13}, dtype), 72, three)
                .relu()
                .then_add_bytes(bytes_of(last, dtype), 0, 0.5),
            dtype);
    rounded(conv(named("3x3_small_weights"), pixels_of({1, 40, 9, 8}, dtype), 24, three)).inputs[1].values = {uniform,
                                                                                                              -64, 64};
    sums(named("3x3_odd"), pixels_of({2, 13, 9, 7}, dtype), 11, three);
    sums(named("3x3_dilated"), pixels_of({1, 32, 17, 17}, dtype), 40, window(2, 3, 1, 2, 2));
    rounded(conv(named("3x3_strided"), pixels_of({1, 128, 14, 15}, dtype), 128, window(2, 3, 2, 1)), dtype);
    sums(named("grouped_odd"), bytes_of({2, 15, 7, 6}, dtype), 9, three, 3);
    rounded(conv(named("depthwise"), pixels_of({2, 48, 9, 9}, dtype), 48, three, 48), dtype);
    sums(named("stem"), bytes_of({1, 3, 21, 21}, dtype), 16, window(2, 7, 2, 3));
  }
  rounded(conv("3x3_long_sum", pixels_of({1, 512, 7, 7}), 64, three).relu());
  rounded(conv("3x3_dilated_residual", pixels_of({1, 48, 11, 13}), 24, window(2, 3, 1, 3, 3))
              .then_add_bytes(bytes_of(last, DType::u8), 0, 0.5));
  // Too much for Winograd's wider tile.
  sums("3x3_extremes", pixels_of({1, 256, 6, 6}).between(255, 255), 16, three).inputs[1].values = {uniform, -128, -128};
  sums("3x3_extremes_that_fit", pixels_of({1, 112, 6, 6}).between(255, 255), 16, three).inputs[1].values = {uniform,
                                                                                                            -128, -128};
  rounded(conv("3x3_slices", pixels_of({2, 64, 12, 12}).inside(1, 32, 32), 64, three).into(last.inside(1, 64, 16)));
  rounded(conv("1x1_float_residual", pixels_of({1, 128, 9, 9}), 40, point)
              .then(Fn::add, whole_numbers(last, -50, 50))
              .relu()
              .then(Fn::min, 90));
  conv("1x1_to_255", pixels_of({2, 128, 13, 13}), 255, point).into(last.of(DType::f16));
  rounded(conv("1x1_strided", pixels_of({2, 256, 15, 14}), 96, window(2, 1, 2, 0)), DType::i8);
  rounded(conv("1x1_more_tiles_than_blocks", pixels_of({4, 32, 56, 56}), 96, point).relu());
  rounded(conv("quantised_twice", pixels_of({1, 32, 9, 9}), 48, point), DType::i8)
      .cast(DType::f32)
      .then(Fn::mul, 0.75)
      .then(Fn::round)
      .cast(DType::u8);
  rounded(conv("grouped", pixels_of({2, 128, 9, 9}), 96, three, 2));
  sums("1d", pixels_of({2, 64, 75}), 40, window(1, 5, 2, 2));
  const Shape open{Dim::symbol("batch"), 64, Dim::symbol("height"), Dim::symbol("width")};
  rounded(conv("open_image", pixels_of(open), 48, three))
      .at({{{"batch", 2}, {"height", 16}, {"width", 16}}, {{"batch", 3}, {"height", 1}, {"width", 2}}});
}

void add_byte_conversions(Cases& table) {
  for (const DType dtype : {DType::u8, DType::i8}) {
    const auto add = [&](std::string_view name, const Op& op, const Array& x) -> Case& {
      return table.emplace_back(strf("bytes_{}_{}", name, name_of(dtype)), op, std::vector{x});
    };
    const Array edge_values = Array{3, 347}.of(DType::f32).holding(edges, -300, 300);
    rounded(add("rounded", Identity{}, edge_values), dtype);
    add("truncated", Identity{}, edge_values).cast(dtype);
    add("widened", Identity{}, bytes_of({5, 203}, dtype)).cast(DType::f32).then(Fn::mul, 0.5);
    add("max_pool", Pool{Pool::Kind::max, window(2, 3, 2, 1)}, pixels_of({2, 40, 9, 11}, dtype));
  }
}

}  // namespace

void add_byte_cases(Cases& table) {
  add_byte_matmuls(table);
  add_byte_convolutions(table);
  add_byte_conversions(table);
}

}  // namespace kiln::testing
