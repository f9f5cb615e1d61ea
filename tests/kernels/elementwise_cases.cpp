// Copies, gathers, and every function of every type.
#include <algorithm>
#include <array>
#include <utility>

#include "core/text.h"
#include "kernels/case.h"

namespace kiln::testing {
namespace {

using enum Values::Kind;
using enum DType;

Case& add_map(Cases& table, std::string_view name, const Array& x) {
  return table.emplace_back(strf("map_{}", name), Identity{}, std::vector{x});
}

void add_copies(Cases& table) {
  const Array last = Array{}.channels_last();
  add_map(table, "scalar", Array{}).then(Fn::exp);
  add_map(table, "copy", {3, 4099});
  add_map(table, "large", {5, 300, 1024}).residual().relu();
  add_map(table, "to_channels_last", Array{2, 3, 33, 47}.of(f32))
      .into(last)
      .then(Fn::sub, Array{1, 3, 1, 1}.constant());
  add_map(table, "to_channels_last_64", {2, 64, 14, 14}).into(last);
  add_map(table, "to_padded_channels", {2, 3, 16, 16}).into(last.inside(1, 0, 5));
  add_map(table, "from_channels_last", Array{2, 255, 13, 13}.channels_last()).into(Array{}.of(f32));
  add_map(table, "from_channels_last_21", Array{1, 21, 40, 40}.channels_last().inside(1, 0, 3));
  add_map(table, "transpose", Array{130, 70}.transposed()).then(Fn::add, Array{});
  add_map(table, "heads", Array{2, 4, 49, 32}.ordered({0, 2, 1, 3}));
  add_map(table, "six_axes", Array{2, 3, 4, 5, 2, 8}.ordered({0, 1, 3, 2, 4, 5}));
  add_map(table, "shuffle", Array{2, 3, 4, 5, 2, 3}.ordered({5, 1, 3, 0, 4, 2}));
  add_map(table, "into_slice", Array{2, 32, 9, 9}.channels_last()).into(last.inside(1, 16, 24));
  add_map(table, "odd_slices", Array{17, 64}.inside(1, 1, 2)).into(Array{}.inside(1, 3, 2));
  add_map(table, "every_other", Array{2, 3, 8, 8}.stepping(2, 2).stepping(3, 2));
  add_map(table, "reversed", Array{9, 32}.stepping(0, -1).stepping(1, -1));
  add_map(table, "constant", Array{7, 24}.constant()).then(Fn::mul, Array{});
  add_map(table, "gate", Array{3, 96, 7, 7}.channels_last()).into(last).then(Fn::mul, Array{3, 96, 1, 1});
  add_map(table, "broadcasts", {5, 6, 16}).then(Fn::mul, Array{5, 1, 1}).then(Fn::add, Array{1, 6, 1}).bias();
  add_map(table, "hard_swish_gate", {7, 40}).then(Fn::mul, 4).then(Fn::add, 3).relu().then(Fn::min, 6).then(Fn::div, 6);
  add_map(table, "infinite_constant", Array{7, 40}.holding(spoilt)).then(Fn::max, -1 / 0.0).then(Fn::min, 1 / 0.0);
  add_map(table, "select", Array{9, 31}.holding(spoilt)).where(Array{}, Array{1, 31}.holding(spoilt));
  add_map(table, "rounded_midway", Array{999}.of(f32)).cast(f16).cast(f32).then(Fn::sub, Array{}.of(f32));
  add_map(table, "pixels", Array{1, 3, 9, 11}.channels_last().of(u8).between(0, 255)).cast(f32).then(Fn::div, 255);
  for (const DType dtype : {boolean, u8, i16, i64, bf16, f64}) {
    add_map(table, strf("transpose_{}", name_of(dtype)), Array{37, 66}.transposed().of(dtype).holding(edges))
        .into(Array{}.of(dtype));
  }

  const Dim batch = Dim::symbol("batch");
  const Dim length = Dim::symbol("length");
  const std::vector<Bindings> sizes{{{"batch", 2}, {"length", 64}}, {{"batch", 3}, {"length", 5}}};
  add_map(table, "open", {batch, length}).then(Fn::add, Array{batch, 1}).at(sizes);
  add_map(table, "open_transpose", {batch, 3, length, length}).into(last).at(sizes);
  add_map(table, "open_offset", Array{batch, 4, length}.inside(1, 1, 0)).into(Array{}.inside(1, 3, 1)).at(sizes);

  table.emplace_back("iota", Iota{1000, 7, -3}, std::vector<Array>{});
  table.emplace_back("iota_wide", Iota{33, int64_t{1} << 40, int64_t{1} << 33}, std::vector<Array>{});
  table.emplace_back("iota_open", Iota{length, batch, batch}, std::vector<Array>{}).cast(f32).at(sizes);
}

void add_gathers(Cases& table) {
  // Some indices count from the end, and a few are outside.
  const auto gather = [&](std::string_view name, const Array& data, int64_t axis, const Array& indices) -> Case& {
    const auto reach = static_cast<double>(data.shape[axis].value() + 2);
    return table.emplace_back(strf("gather_{}", name), Gather{axis}, std::vector{data, indices.between(-reach, reach)});
  };
  gather("embedding", Array{50, 128}.constant(), 0, Array{2, 40}.of(i64)).then(Fn::add, Array{1, 40, 128}.constant());
  gather("odd", {9, 7}, 0, Array{31}.of(i32));
  gather("middle", Array{3, 11, 16}.ordered({1, 0, 2}), 1, Array{4, 5}.transposed().of(i64).constant());
  gather("last", {6, 20}, 1, Array{45}.of(i32));
  gather("one", {4, 50, 24}, 1, Array{}.of(i64));
  gather("integers", Array{40}.of(i64).holding(edges), 0, Array{3, 30}.of(i64));
  gather("booleans", Array{12, 5}.of(boolean), 0, Array{30}.of(i32));
  table.emplace_back("gather_extreme_indices", Gather{0}, std::vector{Array{9, 8}, Array{60}.of(i64).holding(edges)});
  gather("open", Array{30, 64}.constant(), 0, Array{Dim::symbol("batch"), Dim::symbol("length")}.of(i64))
      .at({{{"batch", 2}, {"length", 16}}, {{"batch", 1}, {"length", 3}}});
}

bool is_defined(Fn fn, DType dtype) {
  const bool bitwise = fn == Fn::bit_not || (fn >= Fn::bit_and && fn <= Fn::bit_xor);
  const bool shifts = fn == Fn::shift_left || fn == Fn::shift_right;
  if (is_floating(dtype)) return !bitwise && !shifts;
  if (dtype == boolean) return bitwise || (fn >= Fn::min && !shifts);
  return fn < Fn::floor || fn > Fn::gelu_tanh;
}

void add_functions(Cases& table) {
  constexpr int64_t count = 1501;  // Room for every pair of edges, and some ordinary values.
  constexpr std::array delicate{Fn::abs, Fn::mul, Fn::div, Fn::mod, Fn::shift_right, Fn::less};
  for (auto fn = Fn::neg; fn < Fn::select; fn = static_cast<Fn>(static_cast<int>(fn) + 1)) {
    std::vector<Array> types{Array{count}};
    for (const DType dtype : {f64, boolean, u8, i32, i64}) types.push_back(Array{count}.of(dtype));
    if (std::ranges::count(delicate, fn) != 0) {
      for (const DType dtype : {i8, i16, u16, u32, u64}) types.push_back(Array{count}.of(dtype));
    }
    for (const Array& x : types) {
      if (!is_defined(fn, x.computed())) continue;
      Case& mapped = add_map(table, strf("{}_{}", name_of(fn), x.dtype ? name_of(*x.dtype) : "real"), x.holding(edges));
      if (arity(fn) == 1) {
        mapped.then(fn);
      } else {
        mapped.then(fn, x.holding(other_edges));
      }
    }
  }

  const auto cast = [&](DType from, DType to) {
    add_map(table, strf("cast_{}_to_{}", name_of(from), name_of(to)), Array{333}.of(from).holding(edges, -300, 300))
        .cast(to);
  };
  for (const DType dtype : {boolean, i8, i16, i32, i64, u8, u16, u32, u64, f16, bf16, f64}) {
    cast(f32, dtype);
    if (computed_as(dtype) != f32) cast(dtype, f32);
  }
  for (const DType dtype : {boolean, i8, u16, i32, u64, f64}) cast(i64, dtype);
  for (const DType dtype : {i32, i64, u64}) cast(f64, dtype);
  cast(i8, u64);
  cast(u32, i64);
  cast(f16, i32);
  cast(i32, f16);
}

}  // namespace

void add_elementwise_cases(Cases& table) {
  add_copies(table);
  add_gathers(table);
  add_functions(table);
}

}  // namespace kiln::testing
