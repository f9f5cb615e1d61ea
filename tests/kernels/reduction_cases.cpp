// Reductions, softmax, norms, pools and resizes.
#include <utility>

#include "core/text.h"
#include "kernels/case.h"

namespace kiln::testing {
namespace {

using enum Values::Kind;

std::vector<Bindings> open_sizes() {
  return {{{"batch", 2}, {"length", 16}}, {{"batch", 3}, {"length", 3}}, {{"batch", 1}, {"length", 45}}};
}

void add_reductions(Cases& table) {
  using enum Reduce::Kind;
  const auto reduce = [&](std::string_view name, Reduce::Kind kind, const Array& x, Ints axes) -> Case& {
    return table.emplace_back(strf("reduce_{}", name), Reduce{kind, std::move(axes)}, std::vector{x});
  };
  reduce("global_mean", mean, nhwc({2, 2048, 7, 7}), {2, 3});
  reduce("global_mean_large", mean, nhwc({2, 32, 56, 56}).between(0, 4), {2, 3});
  reduce("global_mean_odd", mean, nhwc({3, 21, 5, 9}), {2, 3}).then(Fn::sigmoid);
  reduce("global_mean_slice", mean, nhwc({2, 40, 6, 6}).inside(1, 8, 16), {2, 3}).into(Array{}.inside(1, 8, 0));
  reduce("global_mean_plain", mean, {2, 19, 13, 11}, {2, 3});
  reduce("global_max", max, nhwc({2, 72, 9, 9}).holding(spoilt), {2, 3});
  reduce("rows", sum, {37, 1000}, {1}).then(Fn::mul, Array{});
  reduce("short_rows", sum, {700, 3}, {1});
  reduce("columns", sum, {333, 70}, {0});
  reduce("everything", sum, {7, 101, 103}, {0, 1, 2}).into(Array{}.of(DType::f32));
  reduce("apart", mean, {5, 6, 7, 8}, {0, 2});
  reduce("no_axes", sum, {5, 6}, {});
  reduce("reversed", sum, Array{9, 40}.stepping(1, -2), {1});
  reduce("product", product, Array{11, 23}.between(0.5, 1.5), {1});
  reduce("min", min, Array{40, 130}.holding(spoilt), {1});
  reduce("max_of_negatives", max, Array{9, 77}.between(-9, -1), {1});
  reduce("sum_of_nothing", sum, {4, 0}, {1});
  reduce("max_of_nothing", max, {4, 0}, {1});
  reduce("arg_max_ties", arg_max, Array{9, 1000}.holding(whole), {1});
  reduce("arg_max_channels", arg_max, nhwc({1, 21, 9, 9}).holding(spoilt), {1});
  reduce("arg_min_columns", arg_min, Array{150, 33}.holding(whole), {0}).cast(DType::i32);
  reduce("f64", sum, Array{5, 301}.of(DType::f64), {1});
  reduce("any", max, Array{40, 3}.of(DType::boolean), {1});
  reduce("all", min, Array{3, 40}.of(DType::boolean), {0});
  for (const DType dtype : {DType::u8, DType::i32, DType::i64}) {
    const Array x = Array{7, 130}.of(dtype).between(-200, 200);
    reduce(strf("sum_{}", name_of(dtype)), sum, x, {1});
    reduce(strf("mean_{}", name_of(dtype)), mean, x, {1});
    reduce(strf("product_{}", name_of(dtype)), product, x, {0});
    reduce(strf("min_{}", name_of(dtype)), min, x.holding(edges), {1});
    reduce(strf("arg_max_{}", name_of(dtype)), arg_max, x.holding(edges), {1});
  }
  const Dim length = Dim::symbol("length");
  reduce("open", mean, nhwc({Dim::symbol("batch"), 64, length, length}), {2, 3}).at(open_sizes());
}

void add_softmaxes(Cases& table) {
  const auto softmax = [&](std::string_view name, const Array& x, int64_t axis, bool logarithm = false) -> Case& {
    return table.emplace_back(strf("softmax_{}", name), Softmax{axis, logarithm}, std::vector{x});
  };
  for (const int64_t width : {1, 10, 128, 197, 1000, 30522}) {
    softmax(std::to_string(width), Array{width < 1000 ? 37 : 3, width}.between(-8, 8), 1);
  }
  softmax("large_values", Array{9, 64}.between(990, 1000), 1);
  softmax("masked", Array{2, 3, 20, 200}.holding(masked), 3);
  softmax("channels", nhwc({2, 21, 9, 7}).between(-8, 8), 1).into(Array{});
  softmax("middle", Array{3, 16, 50}.between(-8, 8), 1).then(Fn::mul, Array{1, 16, 1}.constant());
  softmax("slice", Array{12, 80}.inside(1, 5, 0).between(-8, 8), 1);
  softmax("logarithm", Array{5, 333}.between(-60, 60), 1, true);
  softmax("logarithm_with_ties", Array{7, 40}.between(-3, 3).holding(whole), 1, true);
  softmax("logarithm_masked", Array{6, 200}.holding(masked), 1, true);
  softmax("logarithm_spoilt", Array{60, 50}.holding(spoilt), 0, true);
  softmax("f64", Array{5, 33}.of(DType::f64).between(-8, 8), 1);
  const Dim length = Dim::symbol("length");
  softmax("open", Array{Dim::symbol("batch"), length, length * length}.between(-8, 8), 2).at(open_sizes());
}

void add_norms(Cases& table) {
  const auto norm = [&](std::string_view name, const Array& x, Ints axes, bool centred = true) -> Case& {
    return table.emplace_back(strf("norm_{}", name), Norm{std::move(axes), 1e-5, centred}, std::vector{x});
  };
  const auto affine = [](Case& layer) -> Case& { return layer.then(Fn::mul, layer.per_channel()).bias(); };
  for (const int64_t width : {1, 37, 96, 768, 1000, 8200}) {
    affine(norm(std::to_string(width), {2, width < 1000 ? 25 : 2, width}, {2}));
  }
  norm("far_from_zero", Array{6, 256}.between(29, 31), {1});
  norm("beyond_f16_squares", Array{6, 128}.between(-3000, 3000), {1});
  norm("tiny", Array{6, 128}.between(-0.004, 0.004), {1});
  affine(norm("wide_input", Array{33, 384}.of(DType::f32), {1}));
  affine(norm("first_token", Array{4, 192}.stepping(0, 50), {1})).residual();
  norm("rms", {19, 512}, {1}, false).then(Fn::mul, Array{1, 512}.constant());
  norm("channels", nhwc({2, 96, 7, 5}), {1}).then(Fn::mul, Array{1, 96, 1, 1}.constant());
  norm("instance", nhwc({2, 24, 19, 17}), {2, 3}).relu();
  norm("instance_plain", {2, 5, 19, 17}, {2, 3});
  norm("groups", Array{2, 8, 4, 90}.ordered({0, 3, 1, 2}), {2, 3}).into(Array{}.ordered({0, 3, 1, 2})).then(Fn::silu);
  norm("f64", Array{5, 33}.of(DType::f64), {1});
  affine(norm("open_rows", {Dim::symbol("batch"), Dim::symbol("length"), 128}, {2})).at(open_sizes());
  norm("open_width", {Dim::symbol("batch"), 4, Dim::symbol("length") * 5}, {2}).at(open_sizes());
}

void add_pools(Cases& table) {
  using enum Pool::Kind;
  const auto pool = [&](std::string_view name, const Array& x, const Pool& op) -> Case& {
    return table.emplace_back(strf("pool_{}", name), op, std::vector{x});
  };
  pool("max_3x3", nhwc({2, 64, 28, 27}).between(-9, 1), {max, window(2, 3, 2, 1)});
  pool("max_2x2", nhwc({1, 32, 16, 18}).holding(spoilt), {max, window(2, 2, 2, 0)});
  pool("max_5x5_slices", nhwc({1, 32, 13, 13}).inside(1, 0, 96), {max, window(2, 5, 1, 2)})
      .into(Array{}.channels_last().inside(1, 32, 64));
  pool("max_13x13", nhwc({1, 16, 10, 10}), {max, window(2, 13, 1, 6)});
  pool("max_ceil", nhwc({2, 5, 8, 10}), {max, window(2, 3, 2, 0), true}).relu();
  pool("max_dilated_plain", {2, 3, 11, 12}, {max, {{2, 3}, {1, 2}, {3, 2}, {0, 1}, {1, 2}}});
  pool("max_u8", Array{1, 3, 9, 9}.of(DType::u8).between(0, 255), {max, window(2, 3, 2, 1)});
  pool("max_i8", nhwc({1, 16, 9, 9}).of(DType::i8).between(-128, -1), {max, window(2, 3, 2, 1)});
  pool("max_1d", {2, 8, 31}, {max, window(1, 4, 3, 1)});
  pool("mean", nhwc({2, 40, 9, 9}), {mean, window(2, 3, 1, 1)}).bias();
  pool("mean_2x2", nhwc({1, 128, 14, 14}), {mean, window(2, 2, 2, 0)});
  pool("mean_with_padding", nhwc({1, 24, 10, 8}), {mean_with_padding, window(2, 3, 2, 1), true});
  pool("mean_ceil_plain", {2, 3, 10, 8}, {mean, window(2, 3, 2, 1), true});
  pool("mean_3d", nhwc({1, 8, 5, 6, 7}), {mean, window(3, 2, 2, 1)});
  pool("open", nhwc({Dim::symbol("batch"), 16, Dim::symbol("length"), 9}), {max, window(2, 3, 2, 1)}).at(open_sizes());
}

void add_resizes(Cases& table) {
  enum class Grid : uint8_t { nearest, centres, corners };
  const auto resize = [&](std::string_view name, const Array& x, const Shape& shape, Grid grid) -> Case& {
    Resize op{.shape = shape, .linear = grid != Grid::nearest};
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      const Dim& from = x.shape[axis];
      const Dim& to = shape[axis];
      Shape rule{from, 0, to};
      if (grid == Grid::centres) rule = {from * 2, from - to, to * 2};
      if (grid == Grid::corners) rule = {from - 1, 0, to - 1};
      if (from == to) rule = {1, 0, 1};
      op.step.push_back(rule[0]);
      op.offset.push_back(rule[1]);
      op.divisor.push_back(rule[2]);
    }
    return table.emplace_back(strf("resize_{}", name), op, std::vector{x});
  };
  resize("nearest_twice", nhwc({2, 64, 7, 9}), {2, 64, 14, 18}, Grid::nearest).residual();
  resize("nearest_slice", nhwc({1, 32, 5, 5}).holding(spoilt), {1, 32, 10, 10}, Grid::nearest)
      .into(Array{}.channels_last().inside(1, 0, 16));
  resize("nearest_odd", {1, 3, 11, 7}, {1, 3, 5, 17}, Grid::nearest);
  resize("nearest_i32", Array{4, 5}.of(DType::i32).holding(edges), {7, 9}, Grid::nearest);
  resize("linear_twice", nhwc({2, 32, 7, 9}), {2, 32, 14, 18}, Grid::centres);
  resize("linear_21_to_plain", nhwc({1, 21, 9, 9}), {1, 21, 65, 72}, Grid::centres).into(Array{}.of(DType::f32));
  resize("linear_21", nhwc({2, 21, 9, 9}), {2, 21, 35, 40}, Grid::centres).bias();
  resize("linear_from_one_pixel", nhwc({2, 64, 1, 1}), {2, 64, 5, 5}, Grid::centres);
  resize("linear_smaller", {1, 3, 23, 19}, {1, 3, 8, 9}, Grid::centres).bias();
  resize("linear_corners", nhwc({1, 8, 9, 9}).holding(spoilt), {1, 8, 17, 17}, Grid::corners);
  resize("linear_3d", {1, 2, 3, 4, 5}, {1, 2, 5, 7, 4}, Grid::centres);
  const Dim batch = Dim::symbol("batch");
  const Dim length = Dim::symbol("length");
  resize("open", nhwc({batch, 16, length, 4}), {batch, 16, length * 2 + 1, 8}, Grid::centres).at(open_sizes());
}

}  // namespace

void add_reduction_cases(Cases& table) {
  add_reductions(table);
  add_softmaxes(table);
  add_norms(table);
  add_pools(table);
  add_resizes(table);
}

}  // namespace kiln::testing
