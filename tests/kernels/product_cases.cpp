// Fast paths want channels in multiples of 8 or 64, so the table has both those and sizes that divide by nothing.
#include <utility>

#include "core/text.h"
#include "kernels/case.h"

namespace kiln::testing {
namespace {

void add_matmuls(Cases& table) {
  const auto product = [&](std::string_view name, const Array& a, const Array& b) -> Case& {
    return table.emplace_back(strf("matmul_{}", name), MatMul{}, std::vector{a, b});
  };
  const auto linear = [&](std::string_view name, const Dim& m, int64_t k, int64_t n) -> Case& {
    return product(name, {m, k}, Array{k, n}.constant());
  };
  linear("one_element", 1, 1, 1);
  linear("odd", 37, 53, 29).bias().then(Fn::tanh);
  linear("one_tile", 128, 64, 128);
  linear("ragged_tiles", 300, 136, 584).bias().relu();
  linear("residual", 197, 192, 192).bias().residual();
  linear("residual_relu", 130, 72, 264).bias().residual().relu();
  linear("gelu", 197, 128, 512).bias().then(Fn::gelu);
  linear("long_sum", 49, 4616, 136).bias();
  linear("one_row", 1, 2048, 1000).bias();
  linear("few_rows", 5, 520, 21).bias();
  linear("one_column", 67, 128, 1);
  linear("three_columns_apart", 67, 128, 3).into(Array{}.ordered({1, 0}));
  linear("short_sum", 260, 8, 72);
  linear("more_tiles_than_blocks", 4500, 128, 1032).bias().residual();
  linear("large", 6200, 1096, 2312).bias().then(Fn::gelu);
  product("nan_through_relu", Array{136, 64}.holding(Values::Kind::spoilt, -1, 1), Array{64, 72}.constant())
      .bias()
      .relu();
  linear("scaled_rows", 70, 64, 96).then(Fn::mul, Array{70, 1}).then(Fn::add, Array{1, 1}).then(Fn::sigmoid);
  linear("transposed_output", 72, 64, 136).into(Array{}.ordered({1, 0})).bias();
  linear("transposed_residual", 72, 64, 136).then(Fn::add, Array{72, 136}.transposed());
  linear("wide_output", 33, 256, 1000).bias().into(Array{}.of(DType::f32));
  linear("masked", 40, 64, 48).where(Array{40, 1}, Array{});
  Case& wide_bias = linear("wide_bias", 140, 64, 72);
  wide_bias.then(Fn::add, wide_bias.per_channel().of(DType::f32)).relu();
  product("transposed_weights", {150, 192}, Array{192, 200}.transposed().constant()).bias();
  product("wide_input", Array{66, 96}.of(DType::f32), Array{96, 80}.constant()).bias();
  product("slices", Array{150, 64}.inside(1, 64, 8), Array{64, 72}.inside(1, 8, 16).constant())
      .into(Array{}.inside(1, 16, 40))
      .residual();
  product("odd_slices", Array{45, 64}.inside(1, 3, 2), Array{64, 40}.constant()).into(Array{}.inside(1, 1, 2)).bias();
  product("first_token", Array{4, 192}.stepping(0, 50), Array{192, 104}.constant()).bias();
  product("tokens", {3, 50, 128}, Array{1, 128, 384}.constant()).bias().residual();
  product("positions", {3, 49, 64}, Array{1, 64, 96}.constant()).then(Fn::add, Array{1, 49, 96}.constant());
  product("into_heads", {2, 1, 49, 128}, Array{1, 4, 128, 32}.ordered({0, 2, 1, 3}).constant());
  product("variable", {136, 72}, {72, 200});
  product("variable_transposed", Array{136, 72}.transposed(), Array{72, 200}.transposed());
  product("constant_left", Array{64, 96}.constant(), {96, 200}).then(Fn::add, Array{64, 1}.constant());
  product("batched", {6, 70, 64}, {6, 64, 88}).residual();
  product("batched_constant", {3, 40, 64}, Array{3, 64, 48}.constant());
  product("batched_odd", {2, 3, 17, 19}, {2, 1, 19, 23});
  product("scores", Array{2, 3, 49, 32}.ordered({0, 2, 1, 3}), Array{2, 3, 32, 49}.ordered({0, 3, 1, 2}))
      .then(Fn::mul, 0.125);
  product("reversed", Array{21, 32}.stepping(0, -1), Array{32, 24}.stepping(1, 2));
  product("empty_sum", {5, 0}, {0, 7}).bias();
  product("bf16", Array{40, 64}.of(DType::bf16), Array{64, 48}.of(DType::bf16).constant())
      .into(Array{}.of(DType::bf16));
  product("f64", Array{9, 33}.of(DType::f64), Array{33, 7}.of(DType::f64));
  for (const DType dtype : {DType::i32, DType::i64}) {
    product(name_of(dtype), Array{9, 33}.of(dtype).between(-1e5, 1e5), Array{33, 7}.of(dtype).between(-1e5, 1e5));
  }

  const Dim batch = Dim::symbol("batch");
  const Dim length = Dim::symbol("length");
  linear("open_rows", batch, 128, 136).bias().relu().at({{{"batch", 200}}, {{"batch", 1}}, {{"batch", 515}}});
  product("open_tokens", {batch, length, 64}, Array{1, 64, 192}.constant())
      .bias()
      .residual()
      .at({{{"batch", 2}, {"length", 128}}, {{"batch", 3}, {"length", 7}}});
  product("open_sum", {batch, 24, length}, {batch, length, 32})
      .at({{{"batch", 2}, {"length", 64}}, {{"batch", 1}, {"length", 13}}});
}

void add_convolutions(Cases& table) {
  const auto conv = [&](std::string_view name, const Array& x, int64_t filters, const Window& taps,
                        int64_t groups = 1) -> Case& {
    Shape weights{filters, x.shape[1].value() / groups};
    weights.insert(weights.end(), taps.size.begin(), taps.size.end());
    return table.emplace_back(strf("conv_{}", name), Conv{taps, groups}, std::vector{x, Array(weights).constant()});
  };
  const Window point = window(2, 1, 1, 0);
  const Window three = window(2, 3, 1, 1);
  const Window halving = window(2, 3, 2, 1);
  const Array last = Array{}.channels_last();

  conv("1x1", nhwc({2, 64, 14, 14}), 256, point).bias().residual().relu();
  conv("1x1_ragged", nhwc({3, 72, 9, 11}), 328, point).bias().then(Fn::silu);
  conv("1x1_long_sum", nhwc({1, 2048, 7, 7}), 128, point).bias().relu();
  conv("1x1_strided", nhwc({2, 128, 15, 14}), 192, window(2, 1, 2, 0)).bias();
  conv("1x1_padded", nhwc({1, 64, 6, 5}), 64, window(2, 1, 1, 1)).bias();
  conv("1x1_one_pixel", nhwc({3, 96, 1, 1}), 4, point).bias().then(Fn::silu);
  conv("1x1_from_4", nhwc({3, 4, 1, 1}), 96, point).bias().then(Fn::sigmoid);
  conv("1x1_16_channels", nhwc({1, 16, 28, 28}), 96, point).bias().relu().then(Fn::min, 6);
  conv("1x1_to_24", nhwc({2, 144, 14, 14}), 24, point).bias().residual();
  conv("1x1_to_255", nhwc({2, 128, 13, 13}), 255, point).bias();
  conv("1x1_to_255_plain", nhwc({2, 128, 13, 13}), 255, point).bias().into(Array{}.of(DType::f32));
  conv("1x1_to_21", nhwc({1, 256, 17, 17}), 21, point).bias();
  conv("1x1_to_21_padded", nhwc({1, 64, 17, 17}), 21, point).bias().into(last.inside(1, 0, 3));
  conv("1x1_plain", {2, 40, 8, 12}, 56, point).bias().relu();
  conv("1x1_more_tiles_than_blocks", nhwc({6, 64, 56, 56}), 256, point).bias().residual().relu();

  conv("3x3", nhwc({2, 64, 14, 14}), 64, three).bias().relu();
  conv("3x3_bare", nhwc({1, 64, 8, 16}), 128, three);
  conv("3x3_residual", nhwc({3, 128, 13, 11}), 264, three).bias().residual().relu();
  conv("3x3_mish_then_residual", nhwc({1, 32, 19, 19}), 64, three).bias().then(Fn::mish).residual();
  conv("3x3_long_sum", nhwc({1, 512, 7, 7}), 192, three).bias().relu();
  conv("3x3_strided", nhwc({2, 64, 28, 27}), 128, halving).bias().relu();
  conv("3x3_dilated", nhwc({1, 64, 17, 17}), 72, window(2, 3, 1, 2, 2)).bias().relu();
  conv("3x3_dilated_past_the_edge", nhwc({2, 64, 9, 9}), 64, window(2, 3, 1, 12, 12)).bias();
  conv("3x3_dilated_deep", nhwc({2, 256, 33, 33}), 256, window(2, 3, 1, 18, 18)).bias().relu();
  conv("3x3_padded_on_one_side", nhwc({2, 64, 11, 13}), 64, {{3, 3}, {1, 1}, {1, 1}, {2, 0}, {0, 2}}).bias();
  conv("3x3_padded_past_the_window", nhwc({1, 64, 7, 9}), 64, window(2, 3, 1, 5)).bias();
  conv("3x3_tiles_of_kept_weights", nhwc({16, 32, 75, 77}), 96, three).bias().residual();
  conv("3x3_unpadded", nhwc({2, 64, 12, 10}), 48, window(2, 3, 1, 0)).bias();
  conv("3x3_uneven_padding", nhwc({2, 64, 16, 16}), 64, {{3, 3}, {2, 2}, {1, 1}, {0, 0}, {1, 1}}).bias();
  conv("3x3_16_channels", nhwc({1, 16, 40, 36}), 32, three).bias().then(Fn::silu);
  conv("3x3_16_channels_strided", nhwc({2, 16, 21, 21}), 16, halving).bias().relu();
  conv("3x3_24_channels", nhwc({1, 24, 15, 15}), 40, three).bias();
  conv("3x3_96_channels", nhwc({1, 96, 10, 10}), 96, three).bias();
  conv("3x3_one_pixel", nhwc({5, 64, 1, 1}), 64, three).bias();
  conv("3x3_to_1", nhwc({1, 32, 20, 20}), 1, three).bias().then(Fn::sigmoid);
  conv("3x3_odd", nhwc({2, 5, 9, 7}), 11, three).bias().relu();
  conv("3x3_plain", {2, 19, 13, 10}, 23, three).bias().residual();
  conv("3x3_slices", nhwc({2, 64, 12, 12}).inside(1, 32, 32), 64, three).bias().into(last.inside(1, 64, 8)).residual();
  conv("3x3_odd_slices", nhwc({1, 32, 9, 9}).inside(1, 1, 2), 32, three).bias().into(last.inside(1, 3, 0));
  conv("3x3_cropped", nhwc({2, 64, 10, 10}).inside(2, 1, 2).inside(3, 2, 1), 64, three).into(last.inside(3, 1, 1));
  conv("3x3_gated", nhwc({3, 64, 7, 7}), 64, three).then(Fn::mul, Array{3, 64, 1, 1}).then(Fn::add, Array{1, 1, 7, 7});
  conv("3x3_more_tiles_than_blocks", nhwc({6, 64, 56, 56}), 64, three).bias().relu();
  conv("3x3_large", nhwc({9, 256, 38, 37}), 520, three).bias().residual();
  // Strided, since Winograd spreads a NaN over its whole tile.
  conv("nan_through_relu", nhwc({1, 16, 24, 24}).holding(Values::Kind::spoilt, -1, 1), 64, halving).bias().relu();
  conv("3x3_thin_wide_frame", nhwc({1, 12, 20, 150}), 16, three).bias().relu().residual();
  conv("3x3_thin_into_planes", nhwc({1, 8, 26, 70}), 20, window(2, 3, 1, 3, 3)).bias().into(Array{}.of(DType::f32));
  conv("5x5", nhwc({1, 32, 14, 14}), 48, window(2, 5, 1, 2)).bias();
  conv("1x7", nhwc({1, 64, 9, 17}), 64, {{1, 7}, {1, 1}, {1, 1}, {0, 3}, {0, 3}}).bias();
  conv("uneven", nhwc({2, 64, 13, 15}), 40, {{3, 2}, {1, 3}, {2, 1}, {1, 2}, {3, 0}}).bias();
  conv("2x2_patches", nhwc({2, 96, 14, 14}), 192, window(2, 2, 2, 0)).bias();

  for (const bool plain : {false, true}) {
    const auto stem = [&](std::string_view name, const Shape& shape, int64_t filters, const Window& taps) -> Case& {
      const Array image = plain ? Array(shape).of(DType::f32) : nhwc(shape);
      return conv(strf("stem_{}_{}", name, plain ? "nchw" : "nhwc"), image, filters, taps).into(last).bias();
    };
    stem("3x3", {1, 3, 33, 40}, 32, three).then(Fn::mish);
    stem("3x3_strided", {2, 3, 64, 64}, 16, halving).then(Fn::silu);
    stem("7x7", {2, 3, 64, 64}, 64, window(2, 7, 2, 3)).relu();
    stem("7x7_odd", {1, 3, 45, 51}, 64, window(2, 7, 2, 3)).relu();
    stem("4x4", {2, 3, 32, 32}, 96, window(2, 4, 4, 0));
    stem("16x16", {2, 3, 64, 80}, 192, window(2, 16, 16, 0));
  }
  conv("stem_grey_patches", {2, 1, 32, 48}, 64, window(2, 16, 16, 0)).into(last).bias();
  conv("stem_patches_of_a_taller_image", nhwc({1, 3, 37, 32}), 64, window(2, 16, 16, 0)).bias();
  conv("stem_padded_channels", nhwc({1, 3, 32, 32}).inside(1, 0, 5), 32, halving).bias().relu();
  conv("stem_long_lines", {1, 3, 3, 531}, 40, window(2, 3, 1, 2, 2)).into(last).bias().residual().relu();
  conv("stem_grey", {2, 1, 28, 28}, 8, window(2, 5, 1, 2)).into(last).bias().relu();

  conv("depthwise_3x3", nhwc({2, 96, 14, 14}), 96, three, 96).bias().relu().then(Fn::min, 6);
  conv("depthwise_3x3_strided", nhwc({1, 144, 29, 27}), 144, halving, 144).bias().then(Fn::silu);
  conv("depthwise_3x3_dilated", nhwc({1, 32, 11, 11}), 32, window(2, 3, 1, 2, 2), 32).bias().residual();
  conv("depthwise_5x5", nhwc({2, 240, 7, 7}), 240, window(2, 5, 1, 2), 240).bias().then(Fn::silu);
  conv("depthwise_5x5_strided", nhwc({1, 72, 14, 14}), 72, {{5, 5}, {2, 2}, {1, 1}, {1, 1}, {2, 2}}, 72).bias();
  conv("depthwise_7x7", nhwc({1, 96, 14, 14}), 96, window(2, 7, 1, 3), 96).bias();
  conv("depthwise_slices", nhwc({1, 24, 9, 9}).inside(1, 8, 8), 24, three, 24).into(last.inside(1, 24, 0));
  conv("depthwise_odd", nhwc({2, 13, 9, 7}), 13, three, 13).bias();
  conv("depthwise_plain", {1, 16, 10, 12}, 16, three, 16).bias();
  conv("depthwise_doubling", nhwc({1, 16, 9, 9}), 32, three, 16).bias();
  conv("grouped", nhwc({2, 128, 9, 9}), 256, three, 2).bias().relu();
  conv("grouped_thin", nhwc({1, 128, 9, 9}), 128, halving, 32).bias().relu();
  conv("grouped_odd", {2, 15, 7, 6}, 9, three, 3).bias();

  conv("1d", nhwc({2, 64, 75}), 80, window(1, 5, 2, 2)).bias().then(Fn::gelu);
  conv("1d_causal", {2, 7, 33}, 9, {{3}, {1}, {4}, {8}, {0}}).bias();
  conv("1d_depthwise", nhwc({2, 32, 41}), 32, window(1, 9, 1, 4), 32);
  conv("3d", nhwc({1, 32, 5, 8, 9}), 40, window(3, 3, 1, 1)).bias().relu();
  conv("3d_plain", {2, 3, 6, 7, 5}, 5, window(3, 3, 2, 1)).bias();
  conv("variable_weights", nhwc({1, 32, 9, 9}), 40, three).inputs[1] = nhwc({40, 32, 3, 3});
  table.emplace_back("conv_f64", Conv{three},
                     std::vector{Array{1, 3, 5, 6}.of(DType::f64), Array{4, 3, 3, 3}.of(DType::f64).constant()});

  const Dim batch = Dim::symbol("batch");
  const Dim height = Dim::symbol("height");
  const Dim width = Dim::symbol("width");
  const std::vector<Bindings> batches{{{"batch", 3}}, {{"batch", 1}}, {{"batch", 8}}};
  const std::vector<Bindings> images{{{"batch", 2}, {"height", 16}, {"width", 16}},
                                     {{"batch", 1}, {"height", 7}, {"width", 23}},
                                     {{"batch", 3}, {"height", 1}, {"width", 2}}};
  conv("open_batch_1x1", nhwc({batch, 64, 7, 7}), 136, point).bias().residual().relu().at(batches);
  conv("open_batch_3x3", nhwc({batch, 64, 7, 7}), 64, three).bias().relu().at(batches);
  conv("open_image_unstrided", nhwc({batch, 64, height, width}), 72, three).bias().at(images);
  conv("open_image", nhwc({batch, 64, height, width}), 72, halving).bias().relu().at(images);
  conv("open_image_stem", Array{batch, 3, height, width}.of(DType::f32), 32, window(2, 7, 2, 3)).into(last).at(images);
  conv("open_image_depthwise", nhwc({batch, 32, height, width}), 32, three, 32).bias().at(images);
  const Window same{{3, 3}, {2, 2}, {1, 1}, {floor_mod(height, 2), floor_mod(width, 2)}, {1, 1}};
  conv("open_padding", nhwc({batch, 64, height, width}), 32, same).bias().at(images);
}

void add_transposed_convolutions(Cases& table) {
  const auto conv = [&](std::string_view name, const Array& x, int64_t filters, const Window& taps,
                        int64_t groups = 1) -> Case& {
    Shape weights{x.shape[1], filters / groups};
    weights.insert(weights.end(), taps.size.begin(), taps.size.end());
    return table.emplace_back(strf("transposed_{}", name), ConvTranspose{taps, groups},
                              std::vector{x, Array(weights).constant()});
  };
  conv("2x2", nhwc({2, 128, 9, 11}), 64, window(2, 2, 2, 0)).bias();
  conv("2x2_slice", nhwc({1, 64, 8, 8}), 32, window(2, 2, 2, 0)).bias().into(Array{}.channels_last().inside(1, 32, 0));
  conv("4x4", nhwc({1, 64, 10, 7}), 72, window(2, 4, 2, 1)).bias().relu();
  conv("3x3_longer", nhwc({2, 32, 7, 7}), 24, {{3, 3}, {2, 2}, {1, 1}, {1, 1}, {0, 0}}).bias().residual();
  conv("3x3_unstrided", nhwc({1, 64, 8, 8}), 64, window(2, 3, 1, 1));
  conv("with_gaps", nhwc({1, 16, 5, 4}), 16, {{2, 1}, {3, 2}, {1, 1}, {0, 0}, {-2, -1}}).bias();
  conv("dilated_grouped", {2, 6, 5, 7}, 9, window(2, 3, 2, 1, 2), 3).bias();
  conv("1d", {2, 16, 21}, 5, window(1, 8, 4, 2)).then(Fn::tanh);
  conv("3d", nhwc({1, 16, 3, 4, 5}), 8, window(3, 2, 2, 0)).bias();
  conv("open", nhwc({Dim::symbol("batch"), 64, Dim::symbol("height"), 6}), 32, window(2, 2, 2, 0))
      .bias()
      .at({{{"batch", 2}, {"height", 8}}, {{"batch", 3}, {"height", 1}}});
}

void add_attention(Cases& table) {
  // Queries are large enough that a few keys matter most.
  const auto attend = [&](std::string_view name, std::vector<Array> operands) -> Case& {
    operands[0] = operands[0].between(-6, 6);
    const double scale = operands[0].shape[3].value() < 64 ? 0.17 : 0.125;
    return table.emplace_back(strf("attention_{}", name), Attention{scale}, std::move(operands));
  };
  const Array by_token = Array{}.ordered({0, 2, 1, 3});
  // Queries, keys and values as thirds of one projection.
  const auto projected = [&](const Dim& batch, int64_t heads, const Dim& length, int64_t size) {
    const Array all = Array{batch, heads, length, size}.ordered(by_token.order);
    return std::vector{all.inside(1, 0, 2 * heads), all.inside(1, heads, heads), all.inside(1, 2 * heads, 0)};
  };
  const auto with = [](std::vector<Array> operands, const Array& bias) {
    operands.push_back(bias);
    return operands;
  };
  const auto mask = [](const Array& bias) { return bias.holding(Values::Kind::masked, -2, 2); };

  for (const DType dtype : {DType::f16, DType::bf16}) {
    attend(strf("of_{}", name_of(dtype)), std::vector(3, Array{2, 2, 77, 64}.of(dtype))).into(Array{}.of(DType::f32));
  }
  for (const int64_t size : {32, 64, 128}) {
    for (const int64_t length : {49, 128, 197}) {
      attend(strf("{}_by_{}", length, size), projected(2, 2, length, size)).into(by_token);
    }
  }
  attend("dense", {{1, 3, 130, 64}, {1, 3, 130, 64}, {1, 3, 130, 64}});
  attend("padding_mask", with(projected(2, 3, 128, 64), mask({2, 1, 1, 128}))).into(by_token);
  attend("wide_mask", with(projected(2, 2, 197, 64), mask({2, 1, 197, 197}).of(DType::f32))).into(by_token);
  attend("window_bias", with(projected(8, 3, 49, 32), Array{1, 3, 49, 49}.constant())).into(by_token);
  attend("constant_bias", with(projected(3, 2, 196, 32), Array{1, 2, 196, 196}.constant())).into(by_token);
  attend("constant_mask", with(projected(2, 2, 70, 64), mask({2, 1, 70, 70}).of(DType::f32).constant()));
  const Array shared = Array{2, 4, 150, 64}.stepping(1, 0);
  attend("shared_keys", {{2, 4, 90, 64}, shared, shared});
  attend("size_256", {{1, 2, 70, 256}, {1, 2, 140, 256}, {1, 2, 140, 256}});
  attend("size_40", projected(1, 2, 300, 40));
  attend("full_mask", with(projected(2, 2, 72, 128), mask({2, 2, 72, 72})));
  attend("row_bias", with(projected(1, 2, 40, 64), {1, 2, 40, 1}));
  attend("cross", {{2, 2, 70, 64}, {2, 2, 333, 64}, {2, 2, 333, 64}}).residual();
  attend("one_query", {{3, 4, 1, 64}, {3, 4, 150, 64}, {3, 4, 150, 64}});
  attend("one_key", {{1, 2, 20, 32}, {1, 2, 1, 32}, {1, 2, 1, 32}});
  attend("narrow_values", {{1, 2, 100, 32}, {1, 2, 100, 32}, {1, 2, 100, 64}});
  attend("size_80", projected(1, 2, 77, 80));
  attend("channels_first",
         {Array{1, 2, 96, 32}.transposed(), Array{1, 2, 96, 32}.transposed(), Array{1, 2, 96, 32}.transposed()});
  attend("odd", {{2, 3, 11, 7}, {2, 3, 13, 7}, {2, 3, 13, 5}, mask({1, 1, 11, 13})}).then(Fn::mul, 2);
  attend("more_tiles_than_blocks", projected(12, 12, 128, 64)).into(by_token);
  const Dim batch = Dim::symbol("batch");
  const Dim length = Dim::symbol("length");
  attend("open", with(projected(batch, 2, length, 64), mask({batch, 1, 1, length})))
      .into(by_token)
      .at({{{"batch", 2}, {"length", 128}}, {{"batch", 3}, {"length", 9}}, {{"batch", 1}, {"length", 261}}});
}

}  // namespace

void add_product_cases(Cases& table) {
  add_matmuls(table);
  add_convolutions(table);
  add_transposed_convolutions(table);
  add_attention(table);
}

}  // namespace kiln::testing
